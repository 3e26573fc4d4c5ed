"""The `labkit` command."""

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

FIRST = "00_start_here.ipynb"


def _notebooks() -> list[Path]:
    return sorted(files.bundled("notebooks").glob("*.ipynb"))


def copy_notebooks(folder: Path, solutions: bool) -> tuple[int, int]:
    """How many files were copied, and how many were there already and left alone."""
    wanted = [*_notebooks(), *[files.bundled("notebooks") / SOLUTIONS_FILE] * solutions]
    folder.mkdir(parents=True, exist_ok=True)
    new = [file for file in wanted if not os.path.lexists(folder / file.name)]
    for file in new:
        with files.replacing(folder / file.name) as scratch:
            scratch.write_bytes(file.read_bytes())  # not the permissions, which may be read-only
    return len(new), len(wanted) - len(new)


def compile_kernels() -> None:
    """Fill numba's cache with what the first panels need."""
    chain, briefly = lk.boyan_chain(), partial(lk.sweep, steps=1, seeds=1, progress=False)
    for task, features in ((chain, "tabular"), (lk.reacher(), "tailored"), (chain, "linear")):
        for methods in (PAPER_METHODS, *PAPER_METHODS):
            briefly(task, methods, features)
    for methods in (PAPER_METHODS, *PAPER_METHODS):  # in packs
        briefly(chain, methods, ["tabular", "linear"], lr=[0.1, 0.2, 0.3])


def _joined(arguments: list[str], own: set[str]) -> list[str]:
    """`--port 8899` as `--port=8899`, so that the value is not taken for DIR."""
    joined: list[str] = []
    for argument in arguments:
        option = joined[-1] if joined else ""
        bare = option.startswith("--") and "=" not in option and option not in own
        if bare and not argument.startswith("-") and option[2:] not in _lab().flags:
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def _lab() -> Any:
    from jupyterlab.labapp import LabApp  # slow, and not every command needs it

    return LabApp


def main(arguments: list[str] | None = None) -> None:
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
    given = sys.argv[1:] if arguments is None else arguments
    options, others = parser.parse_known_args(
        _joined(given, {"--no-solutions", "--copy-only", "--help"})
    )
    if others and (options.command == "compile" or options.copy_only):
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if options.command == "compile":
        return compile_kernels()

    folder = options.folder.expanduser().resolve()
    # A hand-out stays without solutions when a student later starts the lab in it.
    used = any((folder / notebook.name).exists() for notebook in _notebooks())
    solutions = not options.no_solutions and not used
    try:
        copied, kept = copy_notebooks(folder, solutions)
    except OSError as error:
        sys.exit(f"labkit: cannot copy the notebooks to {folder}: {error.strerror}")
    print(printable(f"{folder}: copied {copied} files, and left {kept} as they were."), flush=True)
    if options.no_solutions and (folder / SOLUTIONS_FILE).exists():
        print(f"{SOLUTIONS_FILE} was there already: delete it before you hand the folder out.")
    if options.copy_only:
        return None
    if copied:  # a first visit: compile while the reader is on the opening paragraphs
        subprocess.Popen([sys.executable, "-m", "labkit", "compile"], stderr=subprocess.DEVNULL)
    os.chdir(folder)
    as_root = ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    first = f"--LabApp.default_url=/lab/tree/{FIRST}"
    saving = "--ServerApp.jpserver_extensions=labkit_saving=True"  # if no config file says so
    return _lab().launch_instance([first, saving, "--ServerApp.root_dir=.", *as_root, *others])


if __name__ == "__main__":
    main()
