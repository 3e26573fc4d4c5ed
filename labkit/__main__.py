"""The `labkit` command, which copies and opens the notebooks, or compiles the solvers."""

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import labkit as lk
from labkit._util import files
from labkit._util.display import printable
from labkit.exercises import SOLUTIONS_FILE
from labkit.methods import PAPER_METHODS

FIRST_NOTEBOOK = "00_start_here.ipynb"
OWN_FLAGS = {"--no-solutions", "--copy-only", "--help"}  # our options, which take no value


def compile_solvers() -> None:
    """Fill numba's cache with the code that the first panels need."""
    one_step = partial(lk.sweep, steps=1, seeds=1, progress=False)
    chain = lk.boyan_chain()
    method_choices = [PAPER_METHODS, *PAPER_METHODS]  # the three together, and each alone
    for task, features in ((chain, "tabular"), (lk.reacher(), "tailored"), (chain, "linear")):
        for methods in method_choices:
            one_step(task, methods, features)
    # A sweep over several rates updates them together, in separately compiled SIMD code.
    for methods in method_choices:
        one_step(chain, methods, ["tabular", "linear"], lr=[0.1, 0.2, 0.3])


def _bundled_notebooks() -> list[Path]:
    return sorted(files.bundled("notebooks").glob("*.ipynb"))


def copy_notebooks(folder: Path, with_solutions: bool) -> tuple[int, int]:
    """Copy the files that the folder lacks. Return how many were copied, and how many it had."""
    sources = _bundled_notebooks()
    if with_solutions:
        sources.append(files.bundled("notebooks") / SOLUTIONS_FILE)
    folder.mkdir(parents=True, exist_ok=True)
    missing = [source for source in sources if not os.path.lexists(folder / source.name)]
    for source in missing:
        # Copy only the contents, because the installed files may be read-only.
        with files.replacing(folder / source.name) as temporary:
            temporary.write_bytes(source.read_bytes())
    return len(missing), len(sources) - len(missing)


def _prepare_folder(folder: Path, no_solutions: bool) -> int:
    """Copy the notebooks, tell the user what was done, and return how many files were copied."""
    # A teacher's folder without solutions must stay so when a student starts the lab in it.
    used_before = any((folder / notebook.name).exists() for notebook in _bundled_notebooks())
    with_solutions = not no_solutions and not used_before
    try:
        copied, kept = copy_notebooks(folder, with_solutions)
    except OSError as error:
        sys.exit(f"labkit: cannot copy the notebooks to {folder}: {error.strerror}")
    print(printable(f"{folder}: copied {copied} files, and left {kept} as they were."), flush=True)
    if no_solutions and (folder / SOLUTIONS_FILE).exists():
        print(f"{SOLUTIONS_FILE} was there already: delete it before you share the folder.")
    return copied


def _jupyterlab_app() -> Any:
    from jupyterlab.labapp import LabApp  # slow to import, and not every command needs it

    return LabApp


def _open_jupyterlab(folder: Path, user_options: list[str]) -> None:
    options = [
        f"--LabApp.default_url=/lab/tree/{FIRST_NOTEBOOK}",
        # Turn on the save hook even where its configuration file was not installed.
        "--ServerApp.jpserver_extensions=labkit_saving=True",
        "--ServerApp.root_dir=.",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--allow-root")
    os.chdir(folder)
    _jupyterlab_app().launch_instance([*options, *user_options])


def _needs_a_value(argument: str) -> bool:
    """Return whether this is a JupyterLab option, such as `--port`, whose value comes next."""
    if not argument.startswith("--") or "=" in argument or argument in OWN_FLAGS:
        return False
    return argument.removeprefix("--") not in _jupyterlab_app().flags


def _attach_option_values(arguments: list[str]) -> list[str]:
    """Return the arguments with `--port 8899` as `--port=8899`, so that 8899 is not read as DIR."""
    result: list[str] = []
    for argument in arguments:
        if result and not argument.startswith("-") and _needs_a_value(result[-1]):
            result[-1] += f"={argument}"
        else:
            result.append(argument)
    return result


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("labkit", description=lk.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    start = commands.add_parser(
        "start",
        help="copy the notebooks to a folder and open JupyterLab there",
        description="Copy the notebooks that DIR lacks, never overwriting, and open JupyterLab.",
        epilog="Other options go to JupyterLab, such as --port 8899 or --no-browser.",
        allow_abbrev=False,
    )
    start.add_argument("folder", metavar="DIR", nargs="?", type=Path, default="gradientdice")
    start.add_argument("--no-solutions", action="store_true", help="leave the solutions out")
    start.add_argument("--copy-only", action="store_true", help="do not open JupyterLab")
    commands.add_parser("compile", help="compile the solvers now, not at the first picture")
    return parser


def main(arguments: list[str] | None = None) -> None:
    """Run the command with these arguments, or by default with those of the command line."""
    if arguments is None:
        arguments = sys.argv[1:]
    parser = _make_parser()
    options, jupyterlab_options = parser.parse_known_args(_attach_option_values(arguments))
    opens_jupyterlab = options.command == "start" and not options.copy_only
    if jupyterlab_options and not opens_jupyterlab:
        parser.error(f"unrecognized arguments: {' '.join(jupyterlab_options)}")

    if options.command == "compile":
        compile_solvers()
        return

    folder = options.folder.expanduser().resolve()
    copied = _prepare_folder(folder, options.no_solutions)
    if not opens_jupyterlab:
        return
    if copied:  # probably the first start, so compile while the student reads the introduction
        subprocess.Popen([sys.executable, "-m", "labkit", "compile"], stderr=subprocess.DEVNULL)
    _open_jupyterlab(folder, jupyterlab_options)


if __name__ == "__main__":
    main()
