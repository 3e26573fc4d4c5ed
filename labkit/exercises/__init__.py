"""The notebooks' exercises: `check` an answer, or ask for the worked `solution`.

The questions are in the notebooks, and the worked solutions are in notebooks/solutions.md. The
checks and hints are in chain.py for notebooks 01 to 05, and in reacher.py for 06 and 07.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labkit._util import checks
from labkit._util.display import Printable
from labkit._util.tracebacks import describe_error
from labkit.exercises import chain, reacher
from labkit.exercises.kinds import Feedback, MalformedAnswer, UnfinishedAnswer, wrong

__all__ = ["check", "solution"]

EXERCISES = chain.EXERCISES | reacher.EXERCISES
SOLUTIONS_FILE = "solutions.md"


def _has_blank(answer: Any) -> bool:
    """Return whether the answer is a function whose code still has a `...` in it."""
    code = getattr(answer, "__code__", None)
    constants = getattr(code, "co_consts", ())
    return ... in constants


def _unfinished(exercise: str) -> Feedback:
    return Feedback(
        "unfinished",
        "Replace each ... with your answer, and run the cell again. "
        f'To see the solution, run lk.exercises.solution("{exercise}").',
    )


def check(exercise: str, answer: Any) -> Feedback:
    """Return feedback on an answer to an exercise such as "1a".

    Its `status` is "right", "wrong" or "unfinished". A wrong answer never raises an error.
    """
    name = checks.choice("exercise", exercise, EXERCISES)
    if answer is ... or answer is None:
        return _unfinished(name)
    try:
        return EXERCISES[name].check(answer)
    except MalformedAnswer as error:
        return wrong(str(error))
    except (UnfinishedAnswer, NotImplementedError):
        return _unfinished(name)
    except Exception as error:
        if _has_blank(answer):
            return _unfinished(name)
        return wrong(f"Your answer caused an error. {describe_error(error)}")


@dataclass(frozen=True, repr=False)
class Solution(Printable):
    """Markdown text, which a notebook shows formatted."""

    text: str

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return self.text


def solution(exercise: str) -> Solution:
    """Return an exercise's worked solution, from solutions.md in the working folder."""
    name = checks.choice("exercise", exercise, EXERCISES)
    path = Path(SOLUTIONS_FILE)
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    _introduction, *sections = text.split("\n## ")
    for section in sections:
        if section.startswith(f"{name}."):
            return Solution(f"#### {section.strip()}")
    return Solution(
        f"This folder has no {SOLUTIONS_FILE} with exercise {name}. "
        "Your teacher may have left out the solutions."
    )
