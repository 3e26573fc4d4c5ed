"""The students in a folder of submissions, their notebooks, and the files that each one may use.

A notebook runs in a copy of those files, so that its code does not change the originals.
"""

import errno
import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from labkit.teaching.grading.notebooks import MEGABYTE, UnusableSubmission, exercises_in

MAX_COPIED_BYTES = 2000 * MEGABYTE  # of the modules and data that go with one notebook
MAX_FILES = 100_000  # more means that this is not a folder of submissions
IGNORED_FOLDERS = ("__MACOSX", "__pycache__")
NOTEBOOK_NAME = re.compile(r"[^.].*\.ipynb(\.txt|\.json)?", re.I)  # a browser may add an ending
DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Submission:
    """One notebook to mark. Its paths are inside `root`, the folder of submissions."""

    root: Path
    notebook: Path
    visible: dict[Path, Path]  # each file's or folder's place in the copy, and where it is now

    def copy_files(self, folder: Path) -> Path:
        """Make the folder, with a copy of what the notebook may see. Return its working folder."""
        sources = {folder / place: self.root / path for place, path in self.visible.items()}
        files = {place: source for place, source in sources.items() if source.is_file()}
        try:
            if sum(source.stat().st_size for source in files.values()) > MAX_COPIED_BYTES:
                raise OSError(f"they have more than {MAX_COPIED_BYTES // MEGABYTE:,} MB")
            for place, source in sources.items():
                (place if source.is_dir() else place.parent).mkdir(parents=True, exist_ok=True)
            for place, source in files.items():
                shutil.copy(source, place)
        except OSError as error:
            if error.errno in DISK_IS_FULL:
                raise
            raise UnusableSubmission(
                f"The files beside this notebook could not be copied: {error}"
            ) from error
        return folder / self.notebook.parent


def _is_ignored(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists()
    return folder.name.startswith(".") or folder.name in IGNORED_FOLDERS or is_environment


def _raise(error: OSError) -> None:
    raise error


def _contents(root: Path) -> Iterator[Path]:
    """Yield the path inside `root` of each file and folder, except in hidden folders."""
    count = 0
    for folder, subfolders, names in os.walk(root, onerror=_raise, followlinks=True):
        subfolders[:] = [name for name in subfolders if not _is_ignored(Path(folder, name))]
        count += len(subfolders) + len(names)
        if count > MAX_FILES:
            raise ValueError(f"{root} has more than {MAX_FILES:,} files: name a smaller folder")
        for name in [*subfolders, *names]:
            yield Path(folder, name).relative_to(root)


def _own_paths(notebook: Path, paths: list[Path], exercises: dict[Path, set[str]]) -> list[Path]:
    """Return the paths in a student's folder that this notebook of theirs may see.

    The folder may really be a group's. So one beside the notebook's is left out, if it answers any
    of the same exercises.
    """
    others = set()
    for other in paths:
        if exercises.get(other, set()) & exercises[notebook]:
            branches = set(other.parents) - set(notebook.parents)
            others |= branches if notebook.parent not in other.parents else set()
    return [path for path in paths if others.isdisjoint([path, *path.parents])]


def find(root: Path, shared_folders: Collection[str], marks: Path) -> dict[str, list[Submission]]:
    """Return each student's submissions. A student is a notebook or a folder directly in `root`.

    The other files there are shared, except for the `marks`. So are the `shared_folders`, or every
    folder if none has a notebook. A notebook finds shared files both where they lie and beside it,
    where they replace any with the same names. So a teacher's module replaces a student's copy.
    """
    by_top: dict[str, list[Path]] = {}
    exercises: dict[Path, set[str]] = {}
    for path in sorted(_contents(root)):
        if (root / path).resolve() != marks.resolve():
            by_top.setdefault(path.parts[0], []).append(path)
        is_notebook = NOTEBOOK_NAME.fullmatch(path.name) and not (root / path).is_dir()
        if is_notebook and path.parts[0] not in shared_folders:
            exercises[path] = exercises_in(root / path)
    if not exercises:
        raise ValueError(f"{root} has no notebooks (.ipynb files)")

    students = {notebook.parts[0] for notebook in exercises}
    if any((root / name).is_dir() for name in students):
        students |= {name for name in by_top if (root / name).is_dir()} - set(shared_folders)
    shared = [path for name in by_top.keys() - students for path in by_top[name]]
    # A notebook at the top that checks nothing may be one that the others load.
    helpers = [path for path, names in exercises.items() if len(path.parts) == 1 and not names]

    found: dict[str, list[Submission]] = {name: [] for name in sorted(students)}
    for notebook in exercises:
        own = _own_paths(notebook, by_top[notebook.parts[0]], exercises)
        visible = {path: path for path in [*own, *shared, *helpers]}
        visible |= {notebook.parent / path: path for path in shared}
        found[notebook.parts[0]].append(Submission(root, notebook, visible))
    return found
