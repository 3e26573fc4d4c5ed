"""`labkit grade`: running students' notebooks, and writing a mark for each exercise.

1. `submissions` finds the notebooks, and copies the files that each one needs.
2. `kernel` runs a notebook's cells, and reports what happened in each.
3. `marks` turns that into one mark for each exercise.
"""

import asyncio
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from labkit._util import files
from labkit.teaching.grading import kernel, marks, submissions
from labkit.teaching.grading.marks import Mark
from labkit.teaching.grading.submissions import Submission

COLUMNS = ("notebook", "exercise", "status", "message")


async def _mark(submission: Submission, exercises: Sequence[str], timeout: int) -> list[Mark]:
    try:
        cells = submission.code_cells()
        with tempfile.TemporaryDirectory(prefix="labkit-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch, "work")
            await asyncio.to_thread(submission.copy_files, folder)
            outcomes = await kernel.run_cells(cells, folder, Path(scratch, "record"), timeout)
    except (submissions.UnusableSubmission, kernel.StartError) as error:
        return [Mark("", "error", str(error))]
    return marks.from_outcomes(outcomes, exercises)


async def _mark_all(
    found: Sequence[Submission], exercises: Sequence[str], timeout: int, jobs: int
) -> list[list[Mark]]:
    free_places = asyncio.Semaphore(jobs)

    async def mark_in_turn(submission: Submission) -> list[Mark]:
        async with free_places:
            submission_marks = await _mark(submission, exercises, timeout)
        bar.update()
        return submission_marks

    with tqdm(total=len(found), unit="notebook") as bar:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(mark_in_turn(submission)) for submission in found]
    return [task.result() for task in tasks]


def grade(
    folder: Path, csv_path: Path, exercises: Sequence[str], timeout: int, jobs: int
) -> list[dict[str, str]]:
    """Mark every notebook in the folder and its subfolders. Write the rows, and return them."""
    if csv_path.suffix.lower() != ".csv":
        raise ValueError(f"the name of the marks' file must end in .csv, unlike {csv_path}")
    found = submissions.find(folder)
    # This is entered first, so that a file that cannot be written is reported before the work.
    with files.replacing(csv_path) as temporary:
        all_marks = asyncio.run(_mark_all(found, exercises, timeout, jobs))
        rows = []
        for submission, submission_marks in zip(found, all_marks, strict=True):
            rows += [{"notebook": submission.name, **mark._asdict()} for mark in submission_marks]
        files.write_csv(temporary, COLUMNS, rows)
    return rows
