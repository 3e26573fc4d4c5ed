"""Whether a column says more about a step than its observation does.

Each row is matched with another that has the same observation, or the nearest one. If the column
differs between the two in step with the outcome, or with the action, the observation misses it.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import spatial

from labkit.ope.arrays import flatten_rows, is_whole
from labkit.ope.continuity import LARGE_SAMPLE, SMALL_SAMPLE
from labkit.ope.raw_log import RawLog

MAX_COLUMNS = 16  # of an observation, an action or an outcome, which limits the time
MAX_LEVELS = 12  # a column with no more values than this is also tested one value at a time
MIN_CORRELATION = 0.1  # a weaker link is not evident, and hardly biases an estimate
MIN_Z_SCORE = 6  # high, because many columns are tested against many outcomes
# Matched rows are only near each other. If the observation explains most of a column, the rest of
# the column may be that small difference and nothing new.
MIN_UNEXPLAINED_SHARE = 0.25


def _as_matrix(column: np.ndarray) -> np.ndarray:
    """Return a column as numbers: itself, and an indicator of each value if it has only a few."""
    if column.ndim > 1 and flatten_rows(column).shape[1] > 1:
        return np.nan_to_num(flatten_rows(column)[:, :MAX_COLUMNS].astype(float))
    column = column.ravel()
    codes, levels = pd.factorize(column)
    columns = [codes == level for level in range(len(levels)) if len(levels) <= MAX_LEVELS]
    if column.dtype.kind in "iuf":
        columns.append(np.nan_to_num(column.astype(float), posinf=0, neginf=0))
    return np.array(columns, dtype=float).reshape(-1, len(column)).T


class _Matching(NamedTuple):
    """Pairs of rows that agree in some inputs."""

    first: np.ndarray
    second: np.ndarray
    basis: np.ndarray  # orthonormal, for the differences that remain in the inputs

    def differences(self, matrix: np.ndarray) -> np.ndarray:
        """Return the pairs' differences, without the part that is linear in the inputs'."""
        gaps = matrix[self.first] - matrix[self.second]
        return gaps - self.basis @ (self.basis.T @ gaps)


def _match(inputs: np.ndarray, are_discrete: bool) -> _Matching:
    if are_discrete:
        order = np.lexsort(inputs.T)
        first = order[:-1:2]
        second = order[1::2]
        are_equal = (inputs[first] == inputs[second]).all(axis=1)
        return _Matching(first[are_equal], second[are_equal], np.zeros((are_equal.sum(), 0)))
    scaled = (inputs - inputs.mean(axis=0)) / np.where(
        np.ptp(inputs, axis=0), inputs.std(axis=0), 1
    )
    first, others = np.array_split(np.arange(len(inputs)), 2)
    second = others[spatial.KDTree(scaled[others]).query(scaled[first])[1]]
    basis, _ = np.linalg.qr(scaled[first] - scaled[second])
    return _Matching(first, second, basis)


def _are_correlated(a: np.ndarray, b: np.ndarray) -> bool:
    """Return whether some column of `a` evidently moves with some column of `b`."""
    products = a.T @ b
    sizes = np.outer(np.linalg.norm(a, axis=0), np.linalg.norm(b, axis=0))
    standard_errors = np.sqrt(np.square(a).T @ np.square(b))
    is_large = abs(products) > MIN_CORRELATION * sizes
    return bool((is_large & (abs(products) > MIN_Z_SCORE * standard_errors)).any())


class Matches:
    """A random sample of a log's rows, matched by observation, and by observation and action."""

    def __init__(self, log: RawLog) -> None:
        self._log = log

    @cached_property
    def _is_discrete(self) -> bool:
        return self._log.continuity.is_discrete

    @cached_property
    def _rows(self) -> np.ndarray:
        has_ids = self._is_discrete and is_whole(self._log["actions"][:SMALL_SAMPLE])
        size = LARGE_SAMPLE if has_ids else 2 * SMALL_SAMPLE
        return np.random.default_rng(0).permutation(len(self._log))[:size]

    @cached_property
    def _observations(self) -> np.ndarray:
        observations = flatten_rows(self._log["observations"][self._rows])
        return observations[:, : 4 * MAX_COLUMNS].astype(float)

    @cached_property
    def _actions(self) -> np.ndarray:
        return _as_matrix(self._log["actions"][self._rows])

    @cached_property
    def _by_observation(self) -> _Matching:
        return _match(self._observations, self._is_discrete)

    @cached_property
    def _by_pair(self) -> _Matching:
        inputs = np.hstack([self._observations, self._actions])
        return _match(inputs, self._is_discrete and is_whole(self._actions))

    @cached_property
    def _outcomes(self) -> dict[str, np.ndarray]:
        log = self._log
        rows = self._rows
        outcomes = {"the reward": log["rewards"][rows], "termination": log["terminals"][rows]}
        next_observations = log["observations"][rows]  # a step with no known successor stays put
        continues = ~log["is_last"][rows]
        next_observations[continues] = log["observations"][rows[continues] + 1]
        is_logged = log.has_next_observation[rows] & ~continues
        next_observations[is_logged] = log.next_observations[log["next_index"][rows[is_logged]]]
        outcomes["the next observation"] = next_observations
        is_known = continues | is_logged
        differences = {}
        for name, outcome in outcomes.items():
            differences[name] = self._by_pair.differences(_as_matrix(outcome))
        both_known = is_known[self._by_pair.first] & is_known[self._by_pair.second]
        differences["the next observation"] *= both_known[:, None]
        return differences

    def _unexplained(self, column: np.ndarray) -> np.ndarray:
        """Return the column as a matrix, without what the observation and the action explain."""
        matrix = _as_matrix(column[self._rows])
        gaps = self._by_pair.differences(matrix)
        unexplained = np.square(gaps).sum(axis=0) / 2
        share = 0 if len(self._by_pair.basis.T) == 0 else MIN_UNEXPLAINED_SHARE
        return matrix[:, unexplained > share * len(gaps) * matrix.var(axis=0)]

    def outcome_that_follows(self, column: np.ndarray) -> str:
        """Return the part of the outcome that moves with the column, or "" if none does."""
        gaps = self._by_pair.differences(self._unexplained(column))
        # A link can have another sign under each action, so each is also tested alone.
        is_indicator = np.isin(self._actions, (0, 1)).all(axis=0)
        under_actions = self._actions[self._by_pair.first][:, is_indicator].T
        for name, outcome_gaps in self._outcomes.items():
            for weights in (np.ones(len(gaps)), *under_actions):
                if _are_correlated(weights[:, None] * gaps, weights[:, None] * outcome_gaps):
                    return name
        return ""

    def action_follows(self, column: np.ndarray) -> bool:
        """Return whether the action moves with the column."""
        gaps = self._by_observation.differences(self._unexplained(column))
        return _are_correlated(gaps, self._by_observation.differences(self._actions))
