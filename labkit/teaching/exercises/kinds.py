"""The four kinds of exercise.

- `Choice`: the student answers with a word or a phrase.
- `Number`: the student answers with a number, which may be a little off.
- `Function`: the student writes a function, which is compared with the solution.
- `Judged`: many answers are right, so a function of the teacher's tests the answer directly.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit._util.tracebacks import describe_error
from labkit.teaching.exercises.answers import (
    Feedback,
    UnfinishedAnswer,
    as_function,
    as_number,
    code_has_blank,
    describe_arguments,
    require_result,
    right,
    wrong,
)

TEST_INPUT_COUNT = 6  # enough random inputs that a wrong formula cannot match them all by chance
# With no tolerance given, these allow for the rounding of another correct formula.
RELATIVE_ROUNDING = 1e-5
ROUNDING_NEAR_ZERO = 1e-9  # of the largest number that the solution returns
FLOAT_ROUNDING = 1e-12  # so that 0.4 is within 0.1 of 0.3, although the floats' gap is larger
MAX_ROUNDED_DECIMALS = 5  # with more, an answer counts as right
ROUNDED_HINT = "Your formula seems right, but your result is rounded. Return it without rounding."


class DefinitionError(ValueError):
    """A mistake in an exercise itself. It is raised, and never counted against the student."""


def are_close(values: Any, expected: Any, tolerance: float, share: float = FLOAT_ROUNDING) -> bool:
    """Return whether each value is within the tolerance, and this share, of the expected one."""
    return np.allclose(values, expected, share, tolerance, equal_nan=True)


def spelling(choice: Any) -> str:
    """Return a choice in a form that ignores letter case and spacing. 0.0 is the choice "0"."""
    words = str(choice).casefold().split()
    return " ".join(words).removesuffix(".0")


def _named_hint(hints: Mapping[Any, str], answer: Any) -> str | None:
    """Return the hint for the wrong answer that is spelled like this one, if there is one."""
    for wrong_answer, hint in hints.items():
        if spelling(wrong_answer) == spelling(answer):
            return hint
    return None


@dataclass(frozen=True)
class Choice:
    """A question with one right choice."""

    answer: str | bool
    choices: Sequence[Any]  # shown to a student who answers with none of them. It may be empty
    hints: Mapping[Any, str]  # for wrong choices
    general_hint: str

    def check(self, answer: Any) -> Feedback:
        if spelling(answer) == spelling(self.answer):
            return right()
        if self.choices and spelling(answer) not in map(spelling, self.choices):
            listed = ", ".join(map(repr, self.choices))
            return wrong(f"Answer with one of {listed}.")
        return wrong(_named_hint(self.hints, answer) or self.general_hint)


@dataclass(frozen=True)
class Number:
    """A question whose answer is one number."""

    answer: float
    tolerance: float
    hints: Mapping[float, str]  # for wrong numbers, which have the same tolerance
    general_hint: str

    def check(self, answer: Any) -> Feedback:
        number = as_number(answer)
        if are_close(number, self.answer, self.tolerance):
            return right()
        for wrong_number, hint in self.hints.items():
            if are_close(number, wrong_number, self.tolerance):
                return wrong(hint)
        return wrong(self.general_hint)


def _flat_parts(result: Any) -> Iterator[np.ndarray]:
    """Yield the contents of a function's result as flat arrays, however it is nested."""
    if isinstance(result, Mapping):
        result = sorted(result.items(), key=lambda item: str(item[0]))
    if isinstance(result, tuple | list):
        for part in result:
            yield from _flat_parts(part)
        return
    flat = np.ravel(result)
    if flat.dtype == object and flat.size > 1:  # such as a table with both text and numbers
        yield from _flat_parts(flat.tolist())
    else:
        yield flat


class _Output:
    """What a function returned: its numbers in one vector, and any other values, such as text."""

    def __init__(self, result: Any) -> None:
        require_result(result)
        self.others: list[Any] = []
        vectors = [np.empty(0)]
        for part in _flat_parts(result):
            if part.dtype.kind in "biufc":
                vectors.append(part)
            else:
                self.others += part.tolist()
        self.numbers = np.concatenate(vectors)

    def matches(self, expected: "_Output", tolerance: float, share: float) -> bool:
        if self.others != expected.others or self.numbers.size != expected.numbers.size:
            return False
        return are_close(self.numbers, expected.numbers, tolerance, share)


def _is_rounded_from(output: _Output, expected: _Output) -> bool:
    """Return whether the output is the expected one, cut or rounded to a few decimals."""
    if output.others != expected.others or output.numbers.size != expected.numbers.size:
        return False
    if expected.numbers.dtype.kind != "f":
        return False
    for decimals in range(MAX_ROUNDED_DECIMALS + 1):
        scaled = expected.numbers * 10**decimals
        for rounding in (np.round, np.floor, np.ceil, np.trunc):
            if np.allclose(output.numbers * 10**decimals, rounding(scaled), rtol=0):
                return bool(output.numbers.any())  # a function that returns 0 has not rounded
    return False


@dataclass(frozen=True)
class Function:
    """A function to write, which must agree with `solution` on seeded random inputs."""

    solution: Callable[..., Any]
    inputs: Callable[[np.random.Generator], Any]  # returns the arguments of one call
    tolerance: float | None
    hints: Mapping[Callable[..., Any], str]  # for functions that each make one common mistake
    general_hint: str

    def check(self, answer: Any) -> Feedback:
        expected = self._teachers_outputs(self.solution)
        if self._count_matches(self._teachers_outputs(self.solution), expected) < TEST_INPUT_COUNT:
            raise DefinitionError(
                "the exercise's solution gave two different results, so the answer was not "
                "checked. `inputs(rng)` must take all its random numbers from `rng`."
            )
        outputs = self._outputs(as_function(answer))
        matches = self._count_matches(outputs, expected)
        if matches == TEST_INPUT_COUNT:
            return right()

        for mistaken_function, hint in self.hints.items():
            mistaken = self._teachers_outputs(mistaken_function)
            if self._count_matches(outputs, mistaken) == TEST_INPUT_COUNT:
                return wrong(hint)

        if all(map(_is_rounded_from, outputs, expected)):
            return wrong(ROUNDED_HINT)

        size = outputs[0].numbers.size
        expected_size = expected[0].numbers.size
        if size != expected_size:
            return wrong(
                f"On the first test input, the check expected {expected_size} number(s), "
                f"but your function returned {size}."
            )
        if matches:
            summary = f"It matches the solution on {matches} of the {TEST_INPUT_COUNT} test inputs."
        else:
            summary = "Your results differ from the solution's."
        return wrong(f"{summary} {self.general_hint}".strip())

    def _outputs(self, function: Callable[..., Any]) -> list[_Output]:
        """Return the function's output on each test input."""
        rng = np.random.default_rng(0)
        outputs = []
        for _ in range(TEST_INPUT_COUNT):
            drawn = copy.deepcopy(self.inputs(rng))  # a function may change its arguments
            arguments = drawn if isinstance(drawn, tuple) else (drawn,)
            try:
                with np.errstate(all="ignore"):
                    outputs.append(_Output(function(*arguments)))
            except (ValueError, TypeError, IndexError) as error:
                error.add_note(describe_arguments(function, arguments))
                raise
        return outputs

    def _teachers_outputs(self, function: Callable[..., Any]) -> list[_Output]:
        try:
            return self._outputs(function)
        except Exception as error:
            raise DefinitionError(
                "the exercise's own inputs, solution or hints failed, so the answer was not "
                f"checked. {describe_error(error)}"
            ) from error

    def _count_matches(self, outputs: list[_Output], expected: list[_Output]) -> int:
        tolerance, share = self.tolerance, FLOAT_ROUNDING
        if tolerance is None:
            sizes = abs(np.concatenate([output.numbers for output in expected]))
            tolerance = ROUNDING_NEAR_ZERO * (sizes[np.isfinite(sizes)].max(initial=0) or 1)
            share = RELATIVE_ROUNDING
        pairs = zip(outputs, expected, strict=True)
        return sum(output.matches(other, tolerance, share) for output, other in pairs)


@dataclass(frozen=True)
class Judged:
    """An exercise with its own checking function, such as a search for a setting or an example."""

    judge: Callable[[Any], Any]
    hints: Mapping[Any, str]  # for particular answers that the judge finds wrong
    general_hint: str

    def check(self, answer: Any) -> Feedback:
        feedback = self._feedback(self.judge(answer))
        if feedback:
            return feedback
        if code_has_blank(answer):
            raise UnfinishedAnswer
        return wrong(_named_hint(self.hints, answer) or feedback.message)

    def _feedback(self, verdict: Any) -> Feedback:
        if isinstance(verdict, Feedback):
            return verdict
        if isinstance(verdict, str):
            return wrong(verdict) if verdict else right()
        if isinstance(verdict, bool | np.bool_):
            return right() if verdict else wrong(self.general_hint)
        raise DefinitionError(
            f'the exercise\'s judge returned {verdict!r}. It must return "" or True for a right '
            "answer, and a hint or False for a wrong one."
        )


Exercise = Choice | Number | Function | Judged
