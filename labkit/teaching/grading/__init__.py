"""`labkit grade`: running students' notebooks, and writing a mark for each exercise.

1. `submissions` finds the students, and copies the files that each notebook needs.
2. `notebooks` reads a notebook's cells. `kernel` runs them, and reports what happened in each.
3. `marks` turns that into one mark for each student and exercise.
"""

import asyncio
import errno
import os
import shutil
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from tqdm import tqdm

from labkit._util import files
from labkit.teaching.grading import kernel, marks, notebooks, submissions
from labkit.teaching.grading.marks import Mark
from labkit.teaching.grading.submissions import Submission

MIN_FREE_BYTES = 10**6  # with less, a notebook may have failed for want of space


async def _mark(submission: Submission, timeout: int) -> list[Mark]:
    name = submission.notebook.as_posix()
    with tempfile.TemporaryDirectory(prefix="labkit-", ignore_cleanup_errors=True) as scratch:
        try:
            cells = notebooks.read_cells(submission.root / submission.notebook)
            folder = await asyncio.to_thread(submission.copy_files, Path(scratch, "work"))
            outcomes = await kernel.run_cells(cells, folder, Path(scratch, "record"), timeout)
            result = marks.from_outcomes(name, outcomes)
        except (notebooks.UnusableSubmission, kernel.StartError) as error:
            result = [Mark(name, "", "error", str(error))]
        if shutil.disk_usage(scratch).free < MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), tempfile.gettempdir())
    return result


async def _mark_all(found: Sequence[Submission], timeout: int, jobs: int) -> dict[str, list[Mark]]:
    free_places = asyncio.Semaphore(jobs)
    by_notebook = {}

    async def mark_in_turn(submission: Submission) -> None:
        async with free_places:
            by_notebook[submission.notebook.as_posix()] = await _mark(submission, timeout)
        bar.update()

    with tqdm(total=len(found), unit="notebook") as bar:
        try:
            async with asyncio.TaskGroup() as group:
                for submission in found:
                    group.create_task(mark_in_turn(submission))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    return by_notebook


def _check_marks_path(path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise ValueError(f"the name of the marks' file must end in .csv, unlike {path}")
    if path.is_file() and path.stat().st_size:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = file.readline().strip()
        if header != ",".join(Mark._fields):
            raise FileExistsError(
                f"{path} exists and is not a file of marks, so its data would be lost. Choose "
                "another name for --csv"
            )


def grade(
    folder: Path,
    csv_path: Path,
    exercises: Sequence[str],
    shared_folders: Collection[str],
    timeout: int,
    jobs: int,
) -> list[Mark]:
    """Mark every student in the folder. Write the marks, and return them."""
    _check_marks_path(csv_path)
    students = submissions.find(folder, shared_folders, csv_path)
    # This is entered first, so that a file that cannot be written is reported before the work.
    with files.replacing(csv_path) as temporary:
        found = [submission for own in students.values() for submission in own]
        by_notebook = asyncio.run(_mark_all(found, timeout, jobs))
        by_student = {}
        for student, own in students.items():
            names = [submission.notebook.as_posix() for submission in own]
            by_student[student] = {name: by_notebook[name] for name in names}
        all_marks = marks.for_the_class(by_student, exercises)
        files.write_csv(temporary, Mark._fields, map(Mark._asdict, all_marks))
    return all_marks
