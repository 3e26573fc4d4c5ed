"""The notebooks in a folder of submissions, and the other files that each one may use.

A notebook runs in a copy of those files, so that its code does not change the originals.
"""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import nbformat

MEGABYTE = 10**6
MAX_NOTEBOOK_BYTES = 200 * MEGABYTE  # ours are under 1 MB
MAX_COPIED_BYTES = 2000 * MEGABYTE  # of the modules and data that go with one notebook
MAX_FILES = 100_000  # more means that this is not a folder of submissions
IGNORED_FOLDERS = ("__MACOSX", "__pycache__")
# A student's install line would replace packages on the teacher's computer.
INSTALL_LINE = re.compile(
    r"""^([ \t]*)
    (?:[%!].*?\b)?                                # such as "%" or "!python -m "
    (?:pip3?|conda|mamba)\ +(?:-\S+\ +)*(?:un)?install\b
    (?:.*\\\n)*.*                                 # the rest, with any continued lines
    """,
    re.MULTILINE | re.VERBOSE,
)
NOTEBOOK_ENDINGS = (".ipynb", ".ipynb.txt", ".ipynb.json")  # a browser may add the second part


class UnusableSubmission(ValueError):
    """A notebook that cannot be run at all."""


@dataclass(frozen=True)
class Submission:
    """One notebook to mark."""

    name: str  # its path inside the folder of submissions
    path: Path
    other_files: dict[Path, Path]  # each file's place beside the notebook, and where it is now

    def code_cells(self) -> dict[int, str]:
        """Return the code of each code cell, by its number among all cells, from 1."""
        try:
            if self.path.stat().st_size > MAX_NOTEBOOK_BYTES:
                raise ValueError(f"it has more than {MAX_NOTEBOOK_BYTES // MEGABYTE} MB")
            notebook = nbformat.reader.reads(self.path.read_text(encoding="utf-8-sig"))
            code_cells = {}
            for number, cell in enumerate(nbformat.convert(notebook, 4).cells, start=1):
                if cell.cell_type == "code" and cell.source.strip():
                    code_cells[number] = INSTALL_LINE.sub(r"\1pass", cell.source)
        except Exception as error:  # nbformat raises many kinds
            raise UnusableSubmission(
                f"This file is damaged, or cannot be read as a notebook: {error}"
            ) from error
        return code_cells

    def copy_files(self, folder: Path) -> None:
        """Make the folder, with a copy of the other files in it."""
        folder.mkdir()
        try:
            if sum(file.stat().st_size for file in self.other_files.values()) > MAX_COPIED_BYTES:
                raise OSError(f"they have more than {MAX_COPIED_BYTES // MEGABYTE:,} MB")
            for place, file in self.other_files.items():
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, folder / place)
        except OSError as error:
            raise UnusableSubmission(
                f"The files beside this notebook could not be copied: {error}"
            ) from error


def _is_ignored(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists()
    return folder.name.startswith(".") or folder.name in IGNORED_FOLDERS or is_environment


def _raise(error: OSError) -> None:
    raise error


def _all_files(root: Path) -> Iterator[Path]:
    """Yield the path inside `root` of each file that is not hidden."""
    count = 0
    for folder, subfolders, names in os.walk(root, onerror=_raise, followlinks=True):
        subfolders[:] = [name for name in subfolders if not _is_ignored(Path(folder, name))]
        count += len(subfolders) + len(names)
        if count > MAX_FILES:
            raise ValueError(f"{root} has more than {MAX_FILES:,} files: name a smaller folder")
        for name in names:
            if not name.startswith("."):
                yield Path(folder, name).relative_to(root)


def _is_notebook(path: Path) -> bool:
    return path.name.lower().endswith(NOTEBOOK_ENDINGS)


def find(root: Path) -> list[Submission]:
    """Return a submission for each notebook in the folder and its subfolders, in order of name.

    A notebook gets the files of its own folder and of the folders above it, up to `root`. Where
    two have one name, the higher wins, so a teacher's module replaces a student's copy of it.
    """
    paths = sorted(_all_files(root))
    notebooks = list(filter(_is_notebook, paths))
    if not notebooks:
        raise ValueError(f"{root} has no notebooks (.ipynb files)")

    # A subfolder with no notebooks, such as data/, belongs to the folder above it.
    files_by_folder: dict[Path, dict[Path, Path]] = {}
    for notebook in notebooks:
        for folder in notebook.parents:
            files_by_folder[folder] = {}
    for path in paths:
        if not _is_notebook(path) and (root / path).is_file():
            folder = next(parent for parent in path.parents if parent in files_by_folder)
            files_by_folder[folder][path.relative_to(folder)] = root / path

    found = []
    for notebook in notebooks:
        other_files: dict[Path, Path] = {}
        for folder in notebook.parents:
            other_files |= files_by_folder[folder]
        found.append(Submission(notebook.as_posix(), root / notebook, other_files))
    return found
