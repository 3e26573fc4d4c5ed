"""The notebooks' exercises: `check` an answer, or ask for the worked `solution`."""

import html
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labkit._util import checks
from labkit._util.display import Printable
from labkit._util.tracebacks import describe_error
from labkit.exercises.catalogue import EXERCISES
from labkit.exercises.kinds import Malformed, Praise, Unfinished

__all__ = ["check", "solution"]

SOLUTIONS = "solutions.md"
_LOOKS = {
    "right": ("✓ Right.", "#009E73"),
    "wrong": ("✗ Not yet.", "#D55E00"),
    "unfinished": ("○ Not done yet.", "#9a9a9a"),
}


@dataclass(frozen=True, repr=False)
class Feedback(Printable):
    status: str  # "right", "wrong" or "unfinished"
    message: str

    def __bool__(self) -> bool:
        return self.status == "right"

    def __repr__(self) -> str:
        return f"{_LOOKS[self.status][0]} {self.message}".strip()

    def _repr_html_(self) -> str:
        words, colour = _LOOKS[self.status]
        style = f"border-left:4px solid {colour};padding-left:8px"
        return f'<p role="status" style="{style}"><b>{words}</b> {html.escape(self.message)}</p>'


def check(exercise: str, answer: Any) -> Feedback:
    """Judge an answer to an exercise such as "1a". No answer, however wrong, raises an error."""
    name = checks.choice("exercise", exercise, EXERCISES)
    try:
        if answer is ... or answer is None:
            raise Unfinished
        hint = EXERCISES[name].hint(answer)
    except Malformed as error:
        hint = str(error)
    except Exception as error:
        blank = ... in getattr(getattr(answer, "__code__", None), "co_consts", ())
        if blank or isinstance(error, Unfinished | NotImplementedError):
            ask = f'lk.exercises.solution("{name}")'
            return Feedback("unfinished", f"Replace each ... and run the cell again. Stuck? {ask}")
        return Feedback("wrong", f"It stopped with {describe_error(error)}")
    return Feedback("right" if not hint or isinstance(hint, Praise) else "wrong", hint)


@dataclass(frozen=True, repr=False)
class Solution(Printable):
    text: str

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return self.text


def solution(exercise: str) -> Solution:
    """The worked solution, from the solutions.md beside the notebook. A hand-out may lack it."""
    name, path = checks.choice("exercise", exercise, EXERCISES), Path(SOLUTIONS)
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    for section in text.split("\n## ")[1:]:
        if section.startswith(f"{name}."):
            return Solution(f"#### {section.strip()}")
    return Solution(
        f"There is no {SOLUTIONS} with {name} in this folder: it may have been left out."
    )
