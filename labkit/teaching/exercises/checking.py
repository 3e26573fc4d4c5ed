"""Checking an answer, and finding an exercise's worked solution."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any

from labkit._util import checks
from labkit._util.tracebacks import describe_error
from labkit.teaching.exercises import record
from labkit.teaching.exercises.answers import (
    Feedback,
    MalformedAnswer,
    UnfinishedAnswer,
    code_has_blank,
    has_blank,
    wrong,
)
from labkit.teaching.exercises.definitions import EXERCISES
from labkit.teaching.exercises.kinds import DefinitionError

SOLUTIONS_FILE = "solutions.md"


def _find(exercise: str) -> str:
    """Return the exercise's name as it was defined."""
    try:
        return checks.choice("exercise", exercise, EXERCISES)
    except ValueError as error:
        raise ValueError(f"{error}. For another, first run the code that defines it.") from None


def _unfinished(exercise: str) -> Feedback:
    return Feedback(
        "unfinished",
        "Replace each ... with your answer, and run the cell again. "
        f'To see the solution, run lk.exercises.solution("{exercise}").',
    )


def _students_traceback(error: Exception, answer: Any) -> TracebackType | None:
    """Return the error's traceback from the student's function down, if it passed through it."""
    answers_code = getattr(answer, "__code__", None)
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_frame.f_code is not answers_code:
        traceback = traceback.tb_next
    return traceback


def _feedback_on_error(error: Exception, answer: Any) -> Feedback:
    traceback = _students_traceback(error, answer)
    # No answer can make the judge's own code use an unknown name.
    is_plain_answer = inspect.isfunction(answer) or not callable(answer)
    if isinstance(error, NameError | ImportError) and traceback is None and is_plain_answer:
        raise DefinitionError(
            f"the exercise's judge failed, so the answer was not checked. {describe_error(error)}"
        ) from error
    # Only the student's own line is shown, as a line of the judge could show the answer.
    return wrong(f"Your answer caused an error. {describe_error(error.with_traceback(traceback))}")


def _feedback(name: str, answer: Any) -> Feedback:
    if answer is None or has_blank(answer):
        return _unfinished(name)
    try:
        return EXERCISES[name].check(answer)
    except DefinitionError:
        raise
    except MalformedAnswer as error:
        return wrong(str(error))
    except (UnfinishedAnswer, NotImplementedError):
        return _unfinished(name)
    except Exception as error:
        if code_has_blank(answer):
            return _unfinished(name)
        return _feedback_on_error(error, answer)


def check(exercise: str, answer: Any) -> Feedback:
    """Return feedback on an answer to an exercise such as "1a".

    Its `status` is "right", "wrong" or "unfinished". A wrong answer never raises an error.
    """
    name = _find(exercise)
    record.add(record.Entry(name, record.STARTED))
    feedback = _feedback(name, answer)
    record.add(record.Entry(name, feedback.status, feedback.message))
    return feedback


@dataclass(frozen=True, repr=False)
class Solution:
    """Markdown text, which a notebook shows formatted."""

    text: str

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return self.text


def solution(exercise: str) -> Solution:
    """Return an exercise's worked solution, from solutions.md in the working folder."""
    name = _find(exercise)
    path = Path(SOLUTIONS_FILE)
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    _introduction, *sections = f"\n{text}".split("\n## ")
    for section in sections:
        if section.lower().startswith(f"{name.lower()}."):
            return Solution(f"#### {section.strip()}")
    return Solution(
        f"This folder has no {SOLUTIONS_FILE} with exercise {name}. "
        "Your teacher may have left out the solutions."
    )
