"""What a feature map is, and how one is whitened so that SGD can learn on it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from labkit._util import checks
from labkit._util.threads import serial_blas

MIN_RELATIVE_VARIANCE = 1e-7  # below this share of the largest, float32 holds only rounding error


class Pairs(NamedTuple):
    """A batch of n state-action pairs, with what is known of the target policy there."""

    observations: np.ndarray  # in the shape that the policy takes
    actions: np.ndarray  # [n, action size]
    steps: np.ndarray  # [n]: the step t in the episode, or 0 if there is no horizon
    states: Any = None  # [n]: each observation's number, if states are discrete
    means: Any = None  # the policy's mean action, or its probability of each discrete action
    from_policy: Any = False  # [n]: whether the target policy chose the action, and not the log


PairFunction = Callable[[Pairs], Any]  # returns [n, k], dense or sparse


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """The features x(s, a) of a linear model, ready to learn on."""

    function: PairFunction
    constant: np.ndarray  # the weights w for which x(s, a)·w = 1 on every pair
    description: str  # such as "26 tailored features"

    def __call__(self, pairs: Pairs) -> Any:
        return self.function(pairs)


def whitening_matrix(examples: np.ndarray, floor: float = 0.0) -> np.ndarray:
    """Return W such that the columns of `examples @ W` are uncorrelated, with mean square 1.

    Linearly dependent directions are dropped. `floor` is added to each direction's variance, so
    that directions of very low variance are not stretched fully.
    """
    variances, directions = np.linalg.eigh(examples.T @ examples / len(examples))
    # An eigenvector's sign differs between machines, and a network's run depends on it.
    directions *= np.sign(directions[abs(directions).argmax(axis=0), np.arange(len(variances))])
    independent = variances > MIN_RELATIVE_VARIANCE * variances[-1]
    return directions[:, independent] / np.sqrt(variances[independent] + floor)


def _transformed(function: PairFunction, matrix: np.ndarray, pairs: Pairs) -> np.ndarray:
    return function(pairs) @ matrix


def whiten(function: PairFunction, sample: Pairs, kind: str, floor: float = 0.0) -> FeatureMap:
    """Return the function as a feature map, whitened on a sample of the data.

    Some combination of the function's columns must be constant. `kind` is a word for the features.
    """
    with serial_blas():
        examples = function(sample)
        matrix = whitening_matrix(examples, floor)
        whitened = examples @ matrix
    constant = whitened.mean(axis=0) / np.square(whitened).mean(axis=0)
    description = f"{len(constant):,} {kind} features"
    return FeatureMap(partial(_transformed, function, matrix), constant, description)


def _check_rows(name: str, value: Any, row_shape: tuple[int, ...], n: int | None) -> np.ndarray:
    """Return the value as n rows of this shape. If n is None, any number of rows will do."""
    array = checks.finite(name, checks.numeric(name, value))
    n_rows = len(array) if array.ndim else 0
    if n_rows == 0 or n not in (None, n_rows) or array.size != n_rows * math.prod(row_shape):
        expected = ", ".join(["n", *map(str, row_shape)])
        raise ValueError(
            f"{name} must have a row for each pair, as in the log: shape [{expected}], "
            f"not {array.shape}"
        )
    return array.reshape(n_rows, *row_shape)


def _check_steps(steps: Any, n: int, horizon: int | None) -> np.ndarray:
    t = checks.finite("steps", checks.numeric("steps", 0 if steps is None else steps))
    if t.size not in (1, n) or (t % 1).any() or t.min() < 0 or t.max() >= (horizon or np.inf):
        below = f" and below {horizon}" if horizon else ""
        raise ValueError(f"steps must be a whole number from 0{below}, or one for each pair")
    return np.broadcast_to(t.ravel(), n).astype(np.int64)


def check_pairs(
    observations: Any,
    actions: Any,
    steps: Any,
    observation_shape: tuple[int, ...],
    action_size: int,
    horizon: int | None,
) -> Pairs:
    """Return a user's batch of pairs, checked. `steps` may be one number for all of them."""
    if horizon is not None and steps is None:
        raise ValueError("steps must be given: with a horizon, the step is part of the state")
    observations = _check_rows("observations", observations, observation_shape, None)
    n = len(observations)
    actions = _check_rows("actions", actions, (action_size,), n)
    return Pairs(observations, actions, _check_steps(steps, n, horizon))
