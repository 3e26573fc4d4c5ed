"""From what happened in the notebooks' cells to a mark for each student and exercise.

An exercise's mark is the result of its last check. If that check was not reached, or did not end,
the mark is an error.
"""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from labkit.teaching.exercises import record
from labkit.teaching.grading.kernel import Outcome

STATUSES = ("right", "wrong", "unfinished", "error")
MAX_MESSAGE_LENGTH = 1000  # characters. An error's text can be longer than a spreadsheet allows
NOTHING_CHECKED = "No exercise was checked."
NO_NOTEBOOK = (
    "This folder has no notebook. If it is yours and not a student's, name it in --shared."
)


class Mark(NamedTuple):
    """The result of one exercise. `exercise` is empty if this is about the whole notebook."""

    notebook: str
    exercise: str
    status: str
    message: str


def _key(exercise: str) -> str:
    return exercise.strip().lower()  # as `check` compares names


def _describe(outcome: Outcome) -> str:
    return f"Cell {outcome.cell.number} {outcome.failure}".rstrip(".")


def _results(outcome: Outcome, earlier: Sequence[Outcome]) -> Iterator[tuple[str, str, str]]:
    """Yield the exercise, status and message of each check in a cell. A later one counts."""
    error = "The check did not finish."
    if outcome.failure:
        error = _describe(outcome)
        first_failure = next((each for each in earlier if each.failure), None)
        if first_failure:  # it is often the cause
            error += f". The notebook's first failure: {_describe(first_failure)}"
        for exercise in outcome.cell.exercises:
            yield exercise, "error", error
    cut_short = next((each for each in earlier if each.was_cut_short), None)
    for exercise, status, message in outcome.checks:
        if status == record.STARTED:
            yield exercise, "error", error
        elif status == "wrong" and cut_short:
            yield exercise, "error", f"{_describe(cut_short)}, so this may not be the real answer."
        else:
            yield exercise, status, message


def from_outcomes(notebook: str, outcomes: Sequence[Outcome]) -> list[Mark]:
    """Return a mark for each exercise that the notebook checks."""
    marks = {}
    for index, outcome in enumerate(outcomes):
        for exercise, status, message in _results(outcome, outcomes[:index]):
            marks[_key(exercise)] = Mark(notebook, exercise, status, message)
    failed = [outcome for outcome in outcomes if outcome.failure]
    if failed and not marks:
        return [Mark(notebook, "", "error", f"{NOTHING_CHECKED} {_describe(failed[0])}")]
    return list(marks.values())


def _shortened(mark: Mark) -> Mark:
    message = mark.message[: 2 * MAX_MESSAGE_LENGTH]
    return mark._replace(message=textwrap.shorten(message, MAX_MESSAGE_LENGTH))


def _student_marks(
    student: str, by_notebook: Mapping[str, list[Mark]], exercises: Mapping[str, str]
) -> list[Mark]:
    """Return a student's marks on any whole notebook, and then on each exercise."""
    given = [mark for marks in by_notebook.values() for mark in marks]
    marks = [mark for mark in given if not mark.exercise]
    could_not_run = [mark for mark in marks if not mark.message.startswith(NOTHING_CHECKED)]
    if given and could_not_run == given:  # they say why
        return marks
    place = given[0].notebook if given else next(iter(by_notebook), f"{student}/")
    message = "No check of it was run." if by_notebook else NO_NOTEBOOK
    for key, exercise in exercises.items():
        checked = [mark for mark in given if _key(mark.exercise) == key]
        marks += checked or [Mark(place, exercise, "unfinished", message)]
    no_exercise = "This notebook checks no exercise." if by_notebook else NO_NOTEBOOK
    return marks or [Mark(place, "", "unfinished", no_exercise)]


def for_the_class(
    by_student: Mapping[str, Mapping[str, list[Mark]]], wanted: Sequence[str]
) -> list[Mark]:
    """Return every student's marks on the wanted exercises, or else on all that anyone checked.

    An exercise that gave only errors may be a mistyped name, so it is not asked of the others.
    """
    given = {
        student: [mark for marks in by_notebook.values() for mark in marks if mark.exercise]
        for student, by_notebook in by_student.items()
    }
    known = [mark for own in given.values() for mark in own if mark.status != "error"]
    marks = []
    for student, by_notebook in by_student.items():
        names = wanted or [mark.exercise for mark in [*known, *given[student]]]
        marks += _student_marks(student, by_notebook, {_key(name): name for name in names})
    return list(map(_shortened, marks))
