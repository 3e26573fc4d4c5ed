"""`define`, which checks an exercise's definition and adds it to the table of all exercises."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from labkit._util import checks
from labkit.teaching.exercises.kinds import (
    Choice,
    Exercise,
    Function,
    Judged,
    Number,
    are_close,
    spelling,
)

EXERCISES: dict[str, Exercise] = {}
# With no tolerance given, a number may differ only by the rounding of a calculation.
NUMBER_ROUNDING = 1e-7  # relative to the answer
WHOLE_NUMBER_ROUNDING = 1e-9  # absolute, so that the next whole number is never right


def define(
    name: str,
    *,
    answer: str | bool | float | None = None,
    solution: Callable[..., Any] | None = None,
    inputs: Callable[[np.random.Generator], Any] | None = None,
    judge: Callable[[Any], Any] | None = None,
    choices: Sequence[Any] | None = None,
    tolerance: float | None = None,
    hints: Mapping[Any, str] | None = None,
    general_hint: str = "",
) -> None:
    """Define an exercise for `check`, in place of any with the same name. Give one of these:

    - `answer`, as text, True or False, or one of `choices`: a choice. A student who answers with
      none of the `choices` is shown them.
    - `answer`, as a number: the student's number must be within `tolerance` of it.
    - `solution` and `inputs`: the student's function must return what `solution` does, within
      `tolerance`. `inputs(rng)` returns the arguments of one call, as a tuple.
    - `judge`: `judge(answer)` returns "" if the answer is right, and otherwise a hint.

    `hints` maps wrong answers, which for a `solution` are functions, to their hints. Any other
    wrong answer gets `general_hint`. With no `tolerance`, only rounding errors are allowed.
    """
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f'an exercise\'s name must be text, such as "q1", not {name!r}')
    if sum(given is not None for given in (answer, solution, judge)) != 1:
        raise ValueError("give exactly one of answer, solution and judge")
    hints = _checked_hints(hints or {}, general_hint)
    if tolerance is not None:
        tolerance = checks.number("tolerance", tolerance)

    exercise: Exercise
    if solution is not None:
        _refuse("a solution", choices=choices)
        exercise = _function(solution, inputs, tolerance, hints, general_hint)
    elif judge is not None:
        _refuse("a judge", choices=choices, inputs=inputs, tolerance=tolerance)
        exercise = Judged(_callable("judge", judge), hints, general_hint)
    elif isinstance(answer, str | bool | np.bool_) or choices is not None:
        _refuse("a choice", inputs=inputs, tolerance=tolerance)
        exercise = _choice(answer, choices or (), hints, general_hint)
    else:
        _refuse("a number", inputs=inputs)
        exercise = _number(answer, tolerance, hints, general_hint)

    # `check` ignores the letter case of a name, so two names may not differ only in that.
    for other in list(EXERCISES):
        if other.lower() == name.strip().lower():
            del EXERCISES[other]
    EXERCISES[name.strip()] = exercise


def _refuse(kind: str, **arguments: Any) -> None:
    """Raise an error if any of these arguments was given."""
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"an exercise with {kind} takes no {name}")


def _callable(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {value!r}")
    return value


def _checked_hints(hints: Any, general_hint: Any) -> dict[Any, str]:
    if not isinstance(hints, Mapping):
        raise TypeError("hints must be a dictionary from wrong answers to their hints")
    for hint in (*hints.values(), general_hint):
        if not isinstance(hint, str):
            raise TypeError(f"a hint must be text, not {hint!r}")
    return dict(hints)


def _choice(
    answer: Any, choices: Sequence[Any], hints: dict[Any, str], general_hint: str
) -> Choice:
    if isinstance(choices, str):
        raise TypeError(f"choices must be a list, not {choices!r}")
    if spelling(answer) in map(spelling, hints):
        raise ValueError(f"hints are for wrong answers, and {answer!r} is the right one")
    for named in (answer, *hints):
        if choices and spelling(named) not in map(spelling, choices):
            raise ValueError(f"{named!r} is not one of the choices")
    return Choice(answer, tuple(choices), hints, general_hint)


def _number(
    answer: Any, tolerance: float | None, hints: dict[Any, str], general_hint: str
) -> Number:
    if not isinstance(answer, numbers.Real):
        raise TypeError(
            f"answer must be text, True, False or one number, not {answer!r}. "
            "For any other answer, write a judge."
        )
    answer = checks.number("answer", answer, low=-math.inf)
    if tolerance is None:
        is_whole = float(answer).is_integer()
        tolerance = WHOLE_NUMBER_ROUNDING if is_whole else NUMBER_ROUNDING * abs(answer)
    for wrong_number in hints:
        checks.number("a wrong answer in hints", wrong_number, low=-math.inf)
        if are_close(wrong_number, answer, tolerance):
            raise ValueError(f"hints are for wrong answers, and {wrong_number} counts as right")
    return Number(answer, tolerance, hints, general_hint)


def _function(
    solution: Any, inputs: Any, tolerance: float | None, hints: dict[Any, str], general_hint: str
) -> Function:
    _callable("solution", solution)
    _callable("inputs", inputs)
    for mistaken_function in hints:
        _callable("a wrong answer in hints", mistaken_function)
    return Function(solution, inputs, tolerance, hints, general_hint)
