"""The three kinds of exercise. Each gives a hint for a wrong answer, and "" for a right one."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

CASES = 6


class Unfinished(Exception):
    """The reader has not filled in the blanks."""


def numbers(result: Any) -> np.ndarray:
    """An array, or a tuple of arrays, as one flat vector."""
    parts = result if isinstance(result, tuple | list) else [result]
    if any(part is ... or part is None for part in parts):
        raise Unfinished
    return np.concatenate([np.asarray(part, dtype=float).ravel() for part in parts])


class Prediction(NamedTuple):
    right: str
    hints: Mapping[str, str]  # for each wrong choice

    def hint(self, answer: Any) -> str:
        said, listed = str(answer).strip().lower(), sorted([self.right, *self.hints])
        if said == self.right:
            return ""
        return self.hints.get(said, f"Answer with one of {', '.join(map(repr, listed))}.")


class Formula(NamedTuple):
    """A function to write. `compute(slip, *arguments)` makes the named slip, or none for ""."""

    arguments: Callable[[np.random.Generator], tuple[Any, ...]]
    compute: Callable[..., Any]
    hints: Mapping[str, str]  # for each slip
    otherwise: str

    def hint(self, answer: Any) -> str:
        if not callable(answer):
            return "Pass the function itself, with no brackets after its name."
        rng = np.random.default_rng(0)
        cases = [self.arguments(rng) for _ in range(CASES)]
        with np.errstate(all="ignore"):
            given = [numbers(answer(*copy.deepcopy(case))) for case in cases]

        def matches(slip: str) -> int:
            wanted = (numbers(self.compute(slip, *copy.deepcopy(case))) for case in cases)
            pairs = zip(given, wanted, strict=True)
            return sum(a.shape == b.shape and np.allclose(a, b, atol=1e-7) for a, b in pairs)

        if (right := matches("")) == CASES:
            return ""
        if hint := next(
            (words for slip, words in self.hints.items() if matches(slip) == CASES), ""
        ):
            return hint
        if (size := numbers(self.compute("", *cases[0])).size) != given[0].size:
            return f"For my first input I expected {size} number(s), and got {given[0].size}."
        return f"It matches on {right} of {CASES} inputs. {self.otherwise}"


class Hunt(NamedTuple):
    """Something to find, which is judged by trying it."""

    hint: Callable[[Any], str]
