"""Reading a student's answer as a function, a vector or a number, and the feedback on it."""

import html
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_HEADINGS = {"right": "✓ Right.", "wrong": "✗ Not yet.", "unfinished": "○ Not done yet."}
_COLOURS = {"right": "#009E73", "wrong": "#D55E00", "unfinished": "#9a9a9a"}


@dataclass(frozen=True, repr=False)
class Feedback:
    """The result of checking an answer. As a condition, it is true if the answer is right."""

    status: str  # "right", "wrong" or "unfinished"
    message: str

    def __bool__(self) -> bool:
        return self.status == "right"

    def __repr__(self) -> str:
        return f"{_HEADINGS[self.status]} {self.message}".strip()

    def _repr_html_(self) -> str:
        style = f"border-left:4px solid {_COLOURS[self.status]};padding-left:8px"
        heading = _HEADINGS[self.status]
        message = html.escape(self.message)
        return f'<p role="status" style="{style}"><b>{heading}</b> {message}</p>'


def right(message: str = "") -> Feedback:
    """Return the feedback on a right answer. A judge returns this to add a message."""
    return Feedback("right", message)


def wrong(hint: str) -> Feedback:
    """Return the feedback on a wrong answer."""
    return Feedback("wrong", hint)


class UnfinishedAnswer(Exception):
    """The student has not filled in every blank."""


class MalformedAnswer(Exception):
    """The answer does not have the form that was asked for. The message is shown as its hint."""


def has_blank(value: Any) -> bool:
    """Return whether the value is `...`, or is a list, tuple or dictionary that holds one."""
    if isinstance(value, Mapping):
        return any(map(has_blank, value.values()))
    if isinstance(value, tuple | list):
        return any(map(has_blank, value))
    return value is ...


def code_has_blank(answer: Any) -> bool:
    """Return whether the answer is a function whose code still has a `...` in it."""
    code = getattr(answer, "__code__", None)
    constants = getattr(code, "co_consts", ())
    return ... in constants


def describe_arguments(function: Callable[..., Any], arguments: Sequence[Any]) -> str:
    """Return a sentence on what a function was given. It shows sizes and no values."""
    names = getattr(getattr(function, "__code__", None), "co_varnames", ())
    parts = []
    for position, value in enumerate(arguments):
        name = names[position] if position < len(names) else f"argument {position + 1}"
        if isinstance(value, np.ndarray):
            parts.append(f"{name} is an array of shape {value.shape}")
        elif isinstance(value, numbers.Number):
            parts.append(f"{name} is one number")
        else:
            parts.append(f"{name} is a {type(value).__name__}")
    return f"(In this test, {'; '.join(parts)}. Take any sizes from the arguments.)"


def require_result(result: Any) -> None:
    """Raise an error if a student's function returned nothing, or returned a blank."""
    if result is None:
        raise MalformedAnswer("Your function returned nothing. Is its `return` missing?")
    if has_blank(result):
        raise UnfinishedAnswer


def as_function(answer: Any) -> Callable[..., Any]:
    """Return the answer, if it is a function."""
    if not callable(answer):
        raise MalformedAnswer("Pass the function itself, with no parentheses after its name.")
    return answer


def as_vector(result: Any) -> np.ndarray:
    """Return a number, an array, or a tuple or list of these, as one flat vector."""
    require_result(result)
    parts = result if isinstance(result, tuple | list) else [result]
    try:
        flat_parts = [np.asarray(part, dtype=float).ravel() for part in parts]
    except (TypeError, ValueError):
        raise MalformedAnswer("The answer must contain only numbers.") from None
    return np.concatenate([np.empty(0), *flat_parts])


def as_number(answer: Any) -> float:
    """Return the answer, if it is a single number."""
    vector = as_vector(answer)
    if len(vector) != 1:
        raise MalformedAnswer("Answer with one number.")
    return float(vector[0])
