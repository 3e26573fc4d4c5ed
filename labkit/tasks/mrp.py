"""All that a solver knows of a task: rows, how mass flows between them, and their features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from labkit._util.arrays import chunks, dense
from labkit.features.maps import Features


def after_ending(wait: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """For an episode that idles `wait` steps: the weight of its fresh start, and of the idling.

    An endless wait is an absorbing end, which at γ = 1 is read as an immediate restart.
    """
    if gamma == 1:
        return np.ones_like(wait), np.where(np.isinf(wait), 0.0, wait)
    restart = gamma**wait
    return restart, gamma * (1 - restart) / (1 - gamma)


@dataclass(frozen=True, eq=False)
class Flow:
    """A task's rows, whatever γ is. A row is a state-action pair, or one logged step."""

    sampling: np.ndarray  # d, [rows]
    start: np.ndarray  # μ₀, [rows]
    successors: sparse.csr_array  # P, [rows, rows]; a row sums to at most 1 − ending
    rewards: np.ndarray  # [rows]
    ending: np.ndarray  # the probability that the episode ends here, [rows]
    wait: np.ndarray  # the idle steps between that end and a fresh start, [rows]

    def restart_and_mass(self, gamma: float) -> tuple[np.ndarray, np.ndarray]:
        """Per row: the weight of a fresh start as its successor, and its share in E[τ] = 1."""
        ends, (restart, idle) = np.flatnonzero(self.ending > 0), np.zeros((2, len(self.ending)))
        restart[ends], idle[ends] = after_ending(self.wait[ends], gamma)
        return self.ending * restart, 1 + self.ending * idle

    def naive_ratio(self, gamma: float) -> float:
        """The constant ratio: 1, or less where some of the time is spent after terminations."""
        return float(1 / (1 + self.sampling @ (self.restart_and_mass(gamma)[1] - 1)))


class Moments(NamedTuple):
    """Expectations of the features X under the data, in the notation of docs/methods.md."""

    A: np.ndarray  # Xᵀ(I − γPᵀ)DX
    C: np.ndarray  # XᵀDX
    v: np.ndarray  # Xᵀd
    first: np.ndarray  # (1 − γ)Xᵀμ₀
    reward: np.ndarray  # XᵀDr

    def expected_update(self, lam: float, ridge: float) -> tuple[np.ndarray, np.ndarray]:
        """G and g of linear GradientDICE."""
        A, C, v, first, _ = self
        pull, zeros, shrink = lam * v[:, None], np.zeros((len(v), 1)), ridge * np.eye(len(v))
        G = np.block([[-C, -A, zeros], [A.T, -shrink, -pull], [zeros.T, pull.T, -lam]])
        return G, np.r_[first, zeros[:, 0], -lam]


@dataclass(frozen=True, eq=False)
class Design:
    """Features on a flow's rows. The pass over the data is made once and serves every γ."""

    mrp: Flow
    matrix: Any  # [rows, k]: a sparse array, or LazyMatrix
    features: Features | None = None  # on a log, the map that made the matrix
    is_table: bool = False  # each row has one feature, equal to 1, and the flow stays in the data

    @property
    def size(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def words(self) -> str:
        return self.features.words if self.features else f"{self.size:,} features"

    def total(self, weights: np.ndarray) -> np.ndarray:
        """Xᵀ weights."""
        parts = (weights[rows] @ self.matrix[rows] for rows in chunks(np.flatnonzero(weights)))
        return sum(parts, np.zeros(self.size))

    def outputs(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """X weights, on these rows."""
        return np.concatenate([self.matrix[part] @ weights for part in chunks(rows)])

    @cached_property
    def _sums(self) -> tuple[np.ndarray, ...]:
        flow, k = self.mrp, self.size
        waits = np.unique(flow.wait[flow.ending > 0])
        gram, onward, ends = np.zeros((k, k)), np.zeros((k, k)), np.zeros((len(waits), k))
        mean, reward = np.zeros((2, k))
        for rows in chunks(np.flatnonzero(flow.sampling)):
            here, moves = self.matrix[rows], flow.successors[rows]
            weighted = sparse.diags_array(flow.sampling[rows]) @ here
            reached, last = np.unique(moves.indices), np.flatnonzero(flow.ending[rows])
            gram += dense(here.T @ weighted)
            onward += dense((moves[:, reached] @ self.matrix[reached]).T @ weighted)
            groups = np.searchsorted(waits, flow.wait[rows[last]])
            np.add.at(ends, groups, flow.ending[rows[last], None] * dense(weighted[last]))
            mean, reward = mean + weighted.sum(axis=0), reward + flow.rewards[rows] @ weighted
        return gram, onward, waits, ends, mean, self.total(flow.start), reward

    @cached_property
    def reward(self) -> np.ndarray:
        """XᵀDr, which turns weights into a value."""
        if sparse.issparse(self.matrix):  # spares a large table its k × k sums
            return (self.mrp.sampling * self.mrp.rewards) @ self.matrix
        return self._sums[-1]

    @cached_property
    def reward_of_square(self) -> np.ndarray:
        """XᵀD diag(r) X, the quadratic form that does so where τ is the output squared."""
        weights, form = self.mrp.sampling * self.mrp.rewards, np.zeros((self.size, self.size))
        for rows in chunks(np.flatnonzero(weights)):
            here = self.matrix[rows]
            form += here.T @ (weights[rows, None] * here)
        return form

    def moments(self, gamma: float) -> Moments:
        gram, onward, waits, ends, mean, first, reward = self._sums
        restart, idle = after_ending(waits, gamma)
        balance = gram - gamma * (onward + np.outer(first, restart @ ends))
        return Moments(balance, gram, mean + idle @ ends, (1 - gamma) * first, reward)
