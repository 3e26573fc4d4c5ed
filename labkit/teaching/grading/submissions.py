"""The students in a folder of submissions, their notebooks, and the files that each one may use.

A notebook runs in a copy of those files, so that its code does not change the originals.
"""

import errno
import itertools
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from labkit.teaching.grading.notebooks import MEGABYTE, UnusableSubmission, code_in, exercises_in

MAX_COPIED_BYTES = 2000 * MEGABYTE  # of the modules and data that go with one notebook
MAX_FILES = 100_000  # more means that this is not a folder of submissions
IGNORED_FOLDERS = ("__MACOSX", "__pycache__")
NOTEBOOK_NAME = re.compile(r"[^.].*\.ipynb(\.txt|\.json)?", re.I)  # a browser may add an ending
DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

Exercises = Mapping[Path, set[str]]  # that each notebook checks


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


def _holds_several_students(folder: Path, exercises: Exercises, is_alone: bool) -> bool:
    """Return whether two of a folder's subfolders hold the same work, as in an unpacked archive.

    One student may have two copies of a notebook, so those count only if the folder `is_alone`.
    """
    inside = [notebook for notebook in exercises if folder in notebook.parents]
    work: dict[str, set[str]] = defaultdict(set)
    for notebook in inside:
        if is_alone or notebook.parent != folder:
            # If its checks were deleted, its name still shows which work it is.
            namesakes = [exercises[other] for other in inside if other.name == notebook.name]
            child = notebook.relative_to(folder).parts[0]
            work[child] |= exercises[notebook] or set().union(*namesakes)
    if len(work) == 1:
        return _holds_several_students(folder / next(iter(work)), exercises, is_alone)
    return any(one & other for one, other in itertools.combinations(work.values(), 2))


@dataclass(frozen=True)
class _Class:
    """Everything in the folder of submissions."""

    root: Path
    paths: list[Path]
    exercises: Exercises
    shared_folders: Collection[str]

    def students(
        self, folder: Path, shared: Mapping[Path, Path]
    ) -> Iterator[tuple[str, list[Submission]]]:
        """Yield each student in a folder. `shared` maps paths to their places beside a notebook."""
        by_child: dict[Path, list[Path]] = defaultdict(list)
        for path in self.paths:
            if folder in path.parents:
                by_child[folder / path.relative_to(folder).parts[0]].append(path)
        students = {child for child, own in by_child.items() if self.exercises.keys() & own}
        is_alone = len(students) == 1
        subfolders = {child for child in by_child if (self.root / child).is_dir()}
        if students & subfolders:
            students |= {child for child in subfolders if child.name not in self.shared_folders}
        for child in by_child.keys() - students:
            shared = {**shared, **{path: path.relative_to(folder) for path in by_child[child]}}

        for student in sorted(students):
            if _holds_several_students(student, self.exercises, is_alone):
                yield from self.students(student, shared)
                continue
            own = by_child[student]
            notebooks = [path for path in own if path in self.exercises]
            submissions = [self._submission(path, own, shared, folder) for path in notebooks]
            yield student.as_posix(), submissions

    def _submission(
        self, notebook: Path, own: list[Path], shared: Mapping[Path, Path], folder: Path
    ) -> Submission:
        # A notebook that checks nothing, and that this one names, is a helper that it loads.
        unchecked = [path for path, names in self.exercises.items() if not names]
        words = set(re.findall(r"\w+", code_in(self.root / notebook))) if unchecked else set()
        helpers = [
            path
            for path in unchecked
            if path.parent == folder and words >= set(re.findall(r"\w+", path.stem))
        ]
        visible = {path: path for path in [*own, *shared, *helpers]}
        visible |= {notebook.parent / place: path for path, place in shared.items()}
        return Submission(self.root, notebook, visible)


def find(root: Path, shared_folders: Collection[str], marks: Path) -> dict[str, list[Submission]]:
    """Return each student's submissions. A student is a notebook or a folder directly in `root`.

    The other files there are shared, except for the `marks`. So are the `shared_folders`, or every
    folder if none has a notebook. A folder that holds several students is read in the same way.

    A notebook finds shared files both where they lie and beside it, where they replace any with the
    same names. So a teacher's module replaces a student's copy.
    """
    paths = [path for path in sorted(_contents(root)) if (root / path).resolve() != marks.resolve()]
    exercises = {}
    for path in paths:
        is_notebook = NOTEBOOK_NAME.fullmatch(path.name) and not (root / path).is_dir()
        if is_notebook and path.parts[0] not in shared_folders:
            exercises[path] = exercises_in(root / path)
    if not exercises:
        raise ValueError(f"{root} has no notebooks (.ipynb files)")
    return dict(_Class(root, paths, exercises, shared_folders).students(Path(), {}))
