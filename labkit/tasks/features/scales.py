"""Standardising the states and actions of a dataset, which the generic features start from."""

from typing import Any

import numpy as np

from labkit.tasks.features import basis
from labkit.tasks.features.maps import Pairs

STATE_EMBEDDING_SIZE = 8  # numbers that stand for a discrete state beside a continuous action
ROUNDING_UNITS = 4  # a column that varies by no more units in the last place than this is constant
MIN_RESIDUAL_SIZE = 1e-6  # as a share of the actions' deviation; spares a division by zero
# The unit of a residual is at least this share of the logged residuals' size. A narrower radial
# basis function would cover too few rows.
MIN_RESIDUAL_UNIT = 0.25


def _rounding_error(columns: np.ndarray) -> np.ndarray:
    precision = np.finfo(columns.dtype if columns.dtype.kind == "f" else float).eps
    return ROUNDING_UNITS * precision * abs(columns[0].astype(float))


def mean_and_std(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation.

    A constant column gets an infinite deviation, so that standardising turns it into zeros.
    """
    mean = columns.mean(axis=0, dtype=float)
    std = columns.std(axis=0, dtype=float)
    column_range = columns.max(axis=0).astype(float) - columns.min(axis=0)
    return mean, np.where(column_range > _rounding_error(columns), std, np.inf)


def encode_actions(actions: np.ndarray, action_ids: np.ndarray | None) -> np.ndarray:
    """Return continuous actions as they are, and discrete ones one-hot."""
    return actions if action_ids is None else actions == action_ids


class Scales:
    """The means and scales of a dataset, measured on a `sample` of its logged pairs.

    A pair's *residual* is its action minus the target policy's mean action.
    """

    def __init__(
        self,
        sample: Pairs,
        has_horizon: bool,
        policy_std: Any,
        action_ids: np.ndarray | None = None,  # if actions are discrete
        n_states: int | None = None,  # if states are discrete
    ) -> None:
        self.sample = sample
        self.has_horizon = has_horizon
        self.action_ids = action_ids
        self._embeddings = basis.embeddings(n_states, STATE_EMBEDDING_SIZE) if n_states else None

        mean, std = mean_and_std(self.raw_states(sample))
        varies = np.isfinite(std)
        self._used_columns = np.flatnonzero(varies) if varies.any() else [0]
        self._state_mean = mean[self._used_columns]
        self._state_std = std[self._used_columns]
        self.state_size = len(self._used_columns)

        self.residual_unit = np.ones(1)
        self.typical_residual = np.ones(1)  # the size of the logged residuals, in that unit
        if action_ids is None:
            size = self._logged_residual_size()
            self.residual_unit = np.maximum(policy_std, MIN_RESIDUAL_UNIT * size)
            self.typical_residual = np.maximum(size / self.residual_unit, 1)

    def _logged_residual_size(self) -> np.ndarray:
        actions = self.sample.actions
        size = np.sqrt(np.square(self.residuals(self.sample)).mean(axis=0))
        floor = np.maximum(MIN_RESIDUAL_SIZE * actions.std(axis=0), _rounding_error(actions))
        return np.where(size + floor > 0, np.maximum(size, floor), 1)

    def raw_states(self, pairs: Pairs) -> np.ndarray:
        """Return each state as a row of numbers."""
        states = pairs.observations if self._embeddings is None else self._embeddings[pairs.states]
        return states.reshape(len(states), -1)

    def states(self, pairs: Pairs) -> np.ndarray:
        """Return the standardised states, without their constant columns."""
        return (self.raw_states(pairs)[:, self._used_columns] - self._state_mean) / self._state_std

    def steps(self, pairs: Pairs) -> np.ndarray:
        """Return the standardised step t as one column, or no columns if there is no horizon."""
        if not self.has_horizon:
            return np.empty((len(pairs.steps), 0))
        logged = self.sample.steps.astype(float)
        return (pairs.steps[:, None] - logged.mean()) / (logged.std() or 1)

    def actions(self, pairs: Pairs) -> np.ndarray:
        """Return the actions as rows of numbers."""
        return encode_actions(pairs.actions, self.action_ids)

    def residuals(self, pairs: Pairs) -> np.ndarray:
        """Return the residuals, in units of about the policy's standard deviation."""
        return (self.actions(pairs) - pairs.means) / self.residual_unit
