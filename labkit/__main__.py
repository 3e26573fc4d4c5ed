"""The `labkit` command, which hands out and opens the notebooks, and marks students' copies."""

import argparse
import os
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import labkit as lk
from labkit._util import files
from labkit._util.threads import cores
from labkit.method_registry import PAPER_METHODS
from labkit.teaching.exercises.checking import SOLUTIONS_FILE

FIRST_NOTEBOOK = "00_start_here.ipynb"
JUPYTER_CONFIG = Path(__file__).with_name("jupyter_config")  # turns on the save hook
CELL_SECONDS = 600  # for `grade`. Notebook 09's slowest cell takes over a minute on a free core
OWN_FLAGS = {"--no-solutions", "--copy-only", "--help"}  # our options, which take no value


def compile_solvers() -> None:
    """Fill numba's cache with the code that the first panels need."""
    one_step = partial(lk.sweep, steps=1, seeds=1, progress=False)
    chain = lk.boyan_chain()
    method_choices = [PAPER_METHODS, *PAPER_METHODS]  # the three together, and each alone
    for task, features in ((chain, "tabular"), (lk.reacher(), "inverse_model"), (chain, "linear")):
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
    if with_solutions:  # first, as a folder that has any notebook never gets them later
        sources.insert(0, files.bundled("notebooks") / SOLUTIONS_FILE)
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
    print(f"{folder}: copied {copied} files, and left {kept} as they were.", flush=True)
    if no_solutions and (folder / SOLUTIONS_FILE).exists():
        print(f"{SOLUTIONS_FILE} was there already: delete it before you share the folder.")
    return copied


def _jupyterlab_app() -> Any:
    from jupyterlab.labapp import LabApp  # slow to import, and not every command needs it

    return LabApp


def _open_jupyterlab(folder: Path, user_options: list[str]) -> None:
    # Turn on the save hook even where its configuration file was not installed. A file adds to the
    # user's own extensions, where a command-line option would replace them.
    config_folders = [os.environ.get("JUPYTER_CONFIG_PATH"), str(JUPYTER_CONFIG)]
    os.environ["JUPYTER_CONFIG_PATH"] = os.pathsep.join(filter(None, config_folders))
    options = [f"--LabApp.default_url=/lab/tree/{FIRST_NOTEBOOK}", "--ServerApp.root_dir=."]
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


def _start(options: argparse.Namespace, jupyterlab_options: list[str]) -> None:
    folder = options.folder.expanduser().resolve()
    copied = _prepare_folder(folder, options.no_solutions)
    if options.copy_only:
        return
    if copied:  # probably the first start, so compile while the student reads the introduction
        subprocess.Popen([sys.executable, "-m", "labkit", "compile"], stderr=subprocess.DEVNULL)
    _open_jupyterlab(folder, jupyterlab_options)


def _grade(options: argparse.Namespace) -> None:
    folder = options.folder.expanduser()
    csv_path = options.csv.expanduser()
    try:
        from labkit.teaching import grading  # slow to import, and not every command needs it

        shared = [Path(name).name for name in options.shared]
        marks = grading.grade(
            folder, csv_path, options.exercises, shared, options.timeout, options.jobs
        )
    except (OSError, ValueError) as error:
        sys.exit(f"labkit: {error}. No marks were written.")
    except KeyboardInterrupt:
        sys.exit("labkit: interrupted, so no marks were written")
    counts = Counter(mark.status for mark in marks)
    summary = ", ".join(f"{counts[status]} {status}" for status in grading.marks.STATUSES)
    places = list(dict.fromkeys(mark.notebook for mark in marks))
    empty_folders = [place for place in places if place.endswith("/")]
    print(f"Wrote {csv_path}, for {len(places) - len(empty_folders)} notebook(s): {summary}.")
    for place in empty_folders:
        print(f"{place} {grading.marks.NO_NOTEBOOK}")


def _positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def _add_grade_command(commands: Any) -> None:
    grade = commands.add_parser(
        "grade",
        help="run students' notebooks, and write a mark for each exercise",
        description="Run each notebook in DIR and its subfolders, and mark its exercises.",
        epilog="This runs the students' code with your permissions, and trusts it.",
    )
    grade.add_argument("folder", metavar="DIR", type=Path)
    grade.add_argument(
        "--csv", type=Path, default="marks.csv", help="the file to write (default: %(default)s)"
    )
    grade.add_argument(
        "--exercises",
        nargs="+",
        default=(),
        metavar="NAME",
        help="the exercises to mark for every student (default: those that anyone checks)",
    )
    grade.add_argument(
        "--shared",
        nargs="+",
        default=["data"],
        metavar="FOLDER",
        help="the folders in DIR that are yours, and that every notebook may use (default: data)",
    )
    grade.add_argument(
        "--timeout",
        type=_positive_integer,
        default=CELL_SECONDS,
        metavar="SECONDS",
        help="the time limit of each cell (default: %(default)s)",
    )
    grade.add_argument(
        "--jobs",
        type=_positive_integer,
        default=cores(),
        metavar="N",
        help="how many notebooks run at once (default: one for each core)",
    )


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("labkit", description=lk.__doc__)
    parser.add_argument("--version", action="version", version=lk.__version__)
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
    _add_grade_command(commands)
    return parser


def main(arguments: list[str] | None = None) -> None:
    """Run the command with these arguments, or by default with those of the command line."""
    if arguments is None:
        arguments = sys.argv[1:]
    if arguments[:1] == ["start"]:
        arguments = _attach_option_values(arguments)
    parser = _make_parser()
    options, jupyterlab_options = parser.parse_known_args(arguments)
    opens_jupyterlab = options.command == "start" and not options.copy_only
    if jupyterlab_options and not opens_jupyterlab:
        parser.error(f"unrecognized arguments: {' '.join(jupyterlab_options)}")

    if options.command == "compile":
        compile_solvers()
    elif options.command == "grade":
        _grade(options)
    else:
        _start(options, jupyterlab_options)


if __name__ == "__main__":
    main()
