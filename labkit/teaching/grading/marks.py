"""From what happened in a notebook's cells to one mark for each exercise.

An exercise's mark is the result of its last check. If that check was not reached, or did not end,
the mark is an error.
"""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from labkit.teaching.exercises import record
from labkit.teaching.grading.kernel import Outcome

STATUSES = ("right", "wrong", "unfinished", "error")
MAX_MESSAGE_LENGTH = 1000  # characters. An error's text can be longer than a spreadsheet allows
CHECK_CALL = re.compile(
    r"""(?:exercises\.|(?<![\w.]))check\(\s*(?:exercise\s*=\s*)?["']([^"'{}\n]+)["']"""
)
COMMENT_LINE = re.compile(r"^\s*#.*", re.M)


class Mark(NamedTuple):
    """The result of one exercise. `exercise` is empty if this is about the whole notebook."""

    exercise: str
    status: str
    message: str


def _key(exercise: str) -> str:
    return exercise.strip().lower()  # as `check` compares names


def _describe(outcome: Outcome) -> str:
    return f"Cell {outcome.number} {outcome.failure}".rstrip(".")


def _cell_marks(outcome: Outcome, error_message: str) -> Iterator[Mark]:
    """Yield marks for the checks in one cell. A later mark replaces an earlier one."""
    if outcome.failure:
        for exercise in CHECK_CALL.findall(COMMENT_LINE.sub("", outcome.code)):
            yield Mark(exercise, "error", error_message)
    for entry in outcome.checks:
        if entry.status == record.STARTED:
            yield Mark(entry.exercise, "error", error_message or "The check did not finish.")
        else:
            yield Mark(*entry)


def _shortened(mark: Mark) -> Mark:
    message = mark.message[: 2 * MAX_MESSAGE_LENGTH]
    return mark._replace(message=textwrap.shorten(message, MAX_MESSAGE_LENGTH))


def from_outcomes(outcomes: Sequence[Outcome], exercises: Sequence[str]) -> list[Mark]:
    """Return a mark for each of these exercises, or if there are none, for each in the notebook."""
    named = list(exercises)
    if not exercises:
        for outcome in outcomes:
            named += CHECK_CALL.findall(outcome.code)
    marks = {_key(name): Mark(name, "unfinished", "No check of it was run.") for name in named}

    failed = [outcome for outcome in outcomes if outcome.failure]
    for outcome in outcomes:
        error_message = _describe(outcome) if outcome.failure else ""
        if error_message and outcome is not failed[0]:  # the first failure is often the cause
            error_message += f". The notebook's first failure: {_describe(failed[0])}"
        for mark in _cell_marks(outcome, error_message):
            if not exercises or _key(mark.exercise) in marks:
                marks[_key(mark.exercise)] = mark

    if marks:
        return list(map(_shortened, marks.values()))
    if failed:
        return [_shortened(Mark("", "error", f"No exercise was checked. {_describe(failed[0])}"))]
    return [Mark("", "unfinished", "This notebook checks no exercise.")]
