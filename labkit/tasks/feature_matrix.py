"""The feature matrix X of a task, and the expectations of it that linear methods need."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from labkit._util.arrays import chunks, dense
from labkit.tasks.features.maps import FeatureMap
from labkit.tasks.mrp import MarkovRewardProcess, after_termination


class Moments(NamedTuple):
    """Expectations of the features, as in "Linear GradientDICE" in docs/methods.md."""

    A: np.ndarray  # Xᵀ(I − γPᵀ)DX
    C: np.ndarray  # XᵀDX
    v: np.ndarray  # Xᵀd
    first: np.ndarray  # (1 − γ)Xᵀμ₀
    reward: np.ndarray  # XᵀDr

    def expected_update(self, lam: float, ridge: float) -> tuple[np.ndarray, np.ndarray]:
        """Return G and g. On average, a GradientDICE step moves θ = (κ, w, η) by α(Gθ + g)."""
        k = len(self.v)
        penalty = lam * self.v[:, None]
        zeros = np.zeros((k, 1))
        G = np.block(
            [
                [-self.C, -self.A, zeros],
                [self.A.T, -ridge * np.eye(k), -penalty],
                [zeros.T, penalty.T, -lam],
            ]
        )
        g = np.concatenate([self.first, np.zeros(k), [-lam]])
        return G, g


class _Sums(NamedTuple):
    """The parts of the moments that do not depend on γ."""

    gram: np.ndarray  # XᵀDX
    successor: np.ndarray  # XᵀPᵀDX
    mean: np.ndarray  # Xᵀd
    first: np.ndarray  # Xᵀμ₀
    reward: np.ndarray  # XᵀDr
    idle_steps: np.ndarray  # each different number of idle steps that follows a termination
    terminating: np.ndarray  # for each of those, the part of Xᵀd that terminates so


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """The features of every row of a process. One pass over the data serves every γ."""

    mrp: MarkovRewardProcess
    X: Any  # [rows, k]: a sparse array, or a LazyMatrix
    feature_map: FeatureMap | None = None  # on a dataset, the map that gave X
    is_table: bool = False  # the features are one-hot, and every pair that is visited has data
    is_partial_table: bool = False  # they are one-hot on the pairs with data, and else zero

    def on_the_data_of(self, mrp: MarkovRewardProcess) -> "FeatureMatrix":
        """Return these sparse features for some data. One that is zero on all of it is left out.

        Otherwise the critic's weight for it would grow for ever, with no −f²/2 to hold it back.
        """
        has_data = mrp.sampling @ abs(self.X) > 0
        if has_data.all():
            return replace(self, mrp=mrp)
        X = sparse.csr_array(self.X @ sparse.diags_array(has_data.astype(float)))
        return FeatureMatrix(mrp, X, is_partial_table=self.is_table or self.is_partial_table)

    @property
    def n_features(self) -> int:
        return int(self.X.shape[1])

    @property
    def entries_per_row(self) -> int:
        """The mean number of entries that a row stores."""
        n_rows, k = self.X.shape
        return int(max(1, self.X.nnz // n_rows) if sparse.issparse(self.X) else k)

    @property
    def description(self) -> str:
        if self.feature_map is None:
            return f"{self.n_features:,} features"
        return self.feature_map.description

    def weighted_sum(self, row_weights: np.ndarray) -> np.ndarray:
        """Return the sum of the rows of X, each times its weight."""
        total = np.zeros(self.n_features)
        for rows in chunks(np.flatnonzero(row_weights)):
            total += row_weights[rows] @ self.X[rows]
        return total

    def predict(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the linear model's output, Xw, on these rows."""
        return np.concatenate([self.X[chunk] @ weights for chunk in chunks(rows)])

    @cached_property
    def _sums(self) -> _Sums:
        mrp = self.mrp
        k = self.n_features
        idle_steps = np.unique(mrp.idle_steps[mrp.termination > 0])
        gram = np.zeros((k, k))
        successor = np.zeros((k, k))
        mean = np.zeros(k)
        reward = np.zeros(k)
        terminating = np.zeros((len(idle_steps), k))
        for rows in chunks(np.flatnonzero(mrp.sampling)):
            x = self.X[rows]
            weighted_x = sparse.diags_array(mrp.sampling[rows]) @ x
            gram += dense(x.T @ weighted_x)
            mean += weighted_x.sum(axis=0)
            reward += mrp.rewards[rows] @ weighted_x

            successors = mrp.successors[rows]
            reached = np.unique(successors.indices)
            x_next = successors[:, reached] @ self.X[reached]
            successor += dense(x_next.T @ weighted_x)

            ends = np.flatnonzero(mrp.termination[rows])
            groups = np.searchsorted(idle_steps, mrp.idle_steps[rows[ends]])
            ending_x = mrp.termination[rows[ends], None] * dense(weighted_x[ends])
            np.add.at(terminating, groups, ending_x)
        first = self.weighted_sum(mrp.start)
        return _Sums(gram, successor, mean, first, reward, idle_steps, terminating)

    @cached_property
    def reward_vector(self) -> np.ndarray:
        """XᵀDr. If τ = Xw, the estimated value is this vector times w."""
        if sparse.issparse(self.X):  # spares a large table its k × k sums
            return (self.mrp.sampling * self.mrp.rewards) @ self.X
        return self._sums.reward

    @cached_property
    def reward_matrix(self) -> np.ndarray:
        """XᵀD diag(r) X. If τ = (Xw)², the estimated value is this quadratic form of w."""
        row_weights = self.mrp.sampling * self.mrp.rewards
        matrix = np.zeros((self.n_features, self.n_features))
        for rows in chunks(np.flatnonzero(row_weights)):
            x = self.X[rows]
            matrix += x.T @ (row_weights[rows, None] * x)
        return matrix

    def moments(self, gamma: float) -> Moments:
        """Return the expectations under this discount."""
        sums = self._sums
        restart, idle_time = after_termination(sums.idle_steps, gamma)
        restarting = np.outer(sums.first, restart @ sums.terminating)
        return Moments(
            A=sums.gram - gamma * (sums.successor + restarting),
            C=sums.gram,
            v=sums.mean + idle_time @ sums.terminating,
            first=(1 - gamma) * sums.first,
            reward=sums.reward,
        )
