"""The three kinds of exercise, and the feedback that they give.

- `MultipleChoice`: the student picks one of a few answers.
- `FunctionExercise`: the student writes a function, which is compared with the solution.
- `OpenExercise`: many answers are right, so the student's answer is tested directly.
"""

import copy
import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit._util.display import Printable

TEST_INPUT_COUNT = 6  # enough random inputs that a wrong formula cannot match them all by chance
ABSOLUTE_TOLERANCE = 1e-7  # allows for the rounding of another correct formula

_HEADINGS = {"right": "✓ Right.", "wrong": "✗ Not yet.", "unfinished": "○ Not done yet."}
_COLOURS = {"right": "#009E73", "wrong": "#D55E00", "unfinished": "#9a9a9a"}


@dataclass(frozen=True, repr=False)
class Feedback(Printable):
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
    """Return the feedback on a right answer."""
    return Feedback("right", message)


def wrong(hint: str) -> Feedback:
    """Return the feedback on a wrong answer."""
    return Feedback("wrong", hint)


class UnfinishedAnswer(Exception):
    """The student has not filled in every blank."""


class MalformedAnswer(Exception):
    """The answer does not have the form that was asked for. The message names that form."""


def as_function(answer: Any) -> Callable[..., Any]:
    """Return the answer, if it is a function."""
    if not callable(answer):
        raise MalformedAnswer("Pass the function itself, with no parentheses after its name.")
    return answer


def as_vector(result: Any) -> np.ndarray:
    """Return a number, an array, or a tuple or list of these, as one flat vector."""
    if result is None:
        raise MalformedAnswer("Your function returned nothing. Is its `return` missing?")
    parts = result if isinstance(result, tuple | list) else [result]
    if any(part is ... for part in parts):
        raise UnfinishedAnswer
    flat_parts = [np.asarray(part, dtype=float).ravel() for part in parts]
    return np.concatenate(flat_parts)


def as_number(answer: Any) -> float:
    """Return the answer, if it is a single number."""
    vector = as_vector(answer)
    if len(vector) != 1:
        raise MalformedAnswer("Answer with one number.")
    return float(vector[0])


@dataclass(frozen=True)
class MultipleChoice:
    """A question with one right choice. Choices are written in lower case."""

    answer: str
    hints: Mapping[str, str]  # for each wrong choice

    def check(self, answer: Any) -> Feedback:
        choice = str(answer).strip().lower()
        choice = choice.removesuffix(".0")  # 0.0 is the choice "0"
        if choice == self.answer:
            return right()
        if choice in self.hints:
            return wrong(self.hints[choice])
        choices = sorted([self.answer, *self.hints])
        listed = ", ".join(map(repr, choices))
        return wrong(f"Answer with one of {listed}.")


def _outputs(function: Callable[..., Any], inputs: list[tuple], **options: str) -> list[np.ndarray]:
    """Return the function's output on each test input."""
    copies = copy.deepcopy(inputs)  # a student's function may change its arguments
    return [as_vector(function(*arguments, **options)) for arguments in copies]


def _count_matches(outputs: list[np.ndarray], expected_outputs: list[np.ndarray]) -> int:
    count = 0
    for output, expected in zip(outputs, expected_outputs, strict=True):
        same_shape = output.shape == expected.shape
        if same_shape and np.allclose(output, expected, atol=ABSOLUTE_TOLERANCE):
            count += 1
    return count


@dataclass(frozen=True)
class FunctionExercise:
    """A function to write, which must agree with `solution` on random test inputs.

    `solution(..., mistake=name)` makes one common mistake on purpose. An answer that agrees with
    that gets the hint for the mistake.
    """

    solution: Callable[..., Any]
    draw_input: Callable[[np.random.Generator], tuple]  # returns the arguments of one call
    hints: Mapping[str, str]  # for each common mistake, by name
    general_hint: str  # for any other mistake

    def check(self, answer: Any) -> Feedback:
        rng = np.random.default_rng(0)
        inputs = [self.draw_input(rng) for _ in range(TEST_INPUT_COUNT)]
        with np.errstate(all="ignore"):
            outputs = _outputs(as_function(answer), inputs)

        expected = _outputs(self.solution, inputs)
        matches = _count_matches(outputs, expected)
        if matches == TEST_INPUT_COUNT:
            return right()

        for mistake, hint in self.hints.items():
            mistaken = _outputs(self.solution, inputs, mistake=mistake)
            if _count_matches(outputs, mistaken) == TEST_INPUT_COUNT:
                return wrong(hint)

        if outputs[0].size != expected[0].size:
            return wrong(
                f"On the first test input, the check expected {expected[0].size} number(s), "
                f"but your function returned {outputs[0].size}."
            )
        if matches:
            summary = f"It matches the solution on {matches} of the {TEST_INPUT_COUNT} test inputs."
        else:
            summary = "Your numbers differ from the solution's."
        return wrong(f"{summary} {self.general_hint}")


@dataclass(frozen=True)
class OpenExercise:
    """An exercise with its own checking function, such as a search for a setting or an example."""

    check: Callable[[Any], Feedback]


Exercise = MultipleChoice | FunctionExercise | OpenExercise
