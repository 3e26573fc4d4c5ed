"""What the plain and the compiled solver share: where a run starts, and how it is measured.

A linear run's parameters are one vector, θ = (κ, w, η). For k features it has 2k + 1 entries: the
critic's weights κ, the ratio's weights w, and the dual variable η.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from labkit._util.arrays import chunks
from labkit._util.threads import StopSignal
from labkit.methods import NONLINEARITIES
from labkit.results import Curves, Limit, RatioFunction
from labkit.solvers.exact import limit_of
from labkit.solvers.sampling import Sampler, make_sampler
from labkit.solvers.settings import Settings
from labkit.solvers.tabular import NoUniqueLimit
from labkit.tasks.base import Task

MAX_QUICK_FEATURES = 1001  # a dense solve for this many takes a fraction of a second
CHECKPOINTS_PER_BLOCK = 24  # a block takes one pass over the rows, and holds all of a panel's


def split_theta(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
    """Return κ, w and η, from the last axis of θ."""
    k = theta.shape[-1] // 2
    return theta[..., :k], theta[..., k:-1], theta[..., -1]


def project(vector: np.ndarray, radius: float) -> np.ndarray:
    """Return the nearest vector whose length is at most `radius`."""
    return vector * (radius / max(float(np.linalg.norm(vector)), radius))


def _blockwise_product(w: np.ndarray, matrix: np.ndarray, first: int) -> np.ndarray:
    """Return `w @ matrix`, for w of [seeds, checkpoints, k] that begins at checkpoint `first`.

    BLAS rounds a row's product differently in another place, or beside another number of rows. So
    each checkpoint has a fixed place in a block of one size. Then a run that is measured in stages
    gets the same numbers as one that is measured at its end.
    """
    n_seeds, n_checkpoints, k = w.shape
    begin = first % CHECKPOINTS_PER_BLOCK
    end = begin + n_checkpoints
    padded = np.zeros((n_seeds, end + -end % CHECKPOINTS_PER_BLOCK, k), w.dtype)
    padded[:, begin:end] = w
    products = padded.reshape(n_seeds, -1, CHECKPOINTS_PER_BLOCK, k) @ matrix
    return products.reshape(n_seeds, -1, matrix.shape[1])[:, begin:end]


class LinearSolver(ABC):
    """Makes runs on one task with one set of features.

    It takes a *group* of settings at a time. These see the same samples, and differ only in their
    rates, λ, ridge, radius and parameters, and in which of the paper's three methods they use.
    """

    def __init__(self, task: Task, features: Any) -> None:
        self.task = task
        self.features = features
        self.matrix = task.feature_matrix(features)
        self.truth = task.truth  # made once, and not by each thread
        self._limits: dict[tuple[float, float], Limit | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.task, self.features)

    @abstractmethod
    def paths(
        self, group: Sequence[Settings], seeds: Sequence[int], stop: StopSignal
    ) -> np.ndarray:
        """Return θ at each checkpoint, as [seeds, settings, checkpoints, 2k + 1]."""

    def run(
        self, group: Sequence[Settings], seeds: Sequence[int], stop: StopSignal
    ) -> list[Curves]:
        """Return each setting's curves over these seeds."""
        return self.measure(group, self.paths(group, seeds, stop), stop)

    def start(self, group: Sequence[Settings], seeds: Sequence[int]) -> Any:
        """Return the same runs at step 0, to be advanced in stages."""
        raise ValueError('solver="plain" cannot learn in stages')

    @cached_property
    def sampler(self) -> Sampler:
        return make_sampler(self.task.mrp, self.task.gamma)

    def initial_thetas(self, group: Sequence[Settings], rng: np.random.Generator) -> np.ndarray:
        """Return each setting's θ₀: small and random on a finite task, and else a constant τ."""
        k = self.matrix.n_features
        feature_map = self.matrix.feature_map
        thetas = np.zeros((len(group), 2 * k + 1))
        if feature_map is None:
            thetas[:, :-1] = rng.uniform(-1, 1, 2 * k) * np.sqrt(2 / k)
        else:
            ratio = self.task.mrp.naive_ratio(self.task.gamma)
            outputs = [NONLINEARITIES[each.nonlinearity].inverse(ratio) for each in group]
            thetas[:, k:-1] = np.outer(outputs, feature_map.constant)
        for theta, settings in zip(thetas, group, strict=True):
            if settings.method.projected:
                kappa, w, _ = split_theta(theta)  # η is 0
                kappa[:] = project(kappa, settings.radius)
                w[:] = project(w, settings.radius)
        return thetas

    def work_per_step(self, settings: Settings) -> int:
        """Return about how many weights one step of one run reads or writes."""
        return settings.work_per_step(self.matrix)

    def bytes_per_run(self, settings: Settings) -> int:
        """Return the memory that one run's θ takes, at all its checkpoints."""
        return 8 * settings.points * 2 * self.matrix.n_features

    def bytes_to_measure(self, settings: Settings) -> int:
        """Return the memory that one seed takes while it is measured, one setting at a time."""
        return 8 * settings.points * (8 if settings.history else 4) * len(self.task.evaluation_rows)

    def measure(
        self, group: Sequence[Settings], paths: np.ndarray, stop: StopSignal, first: int = 0
    ) -> list[Curves]:
        """Return each setting's curves along `paths`, which begin at checkpoint `first`."""
        curves = []
        for i, settings in enumerate(group):
            stop.check()
            kappa, w, eta = split_theta(paths[:, i])
            w = np.ascontiguousarray(w)
            with np.errstate(all="ignore"):  # divergence is a result, and not an error
                kappa = kappa if settings.history else kappa[:, -1:]
                outputs, critics = self._evaluation_outputs(w, kappa, first)
                ratios, _ = NONLINEARITIES[settings.nonlinearity].apply(outputs)
                values = self._values(w, settings.nonlinearity, ratios, first)
                errors = self.task.score(ratios, values)
            curves.append(
                Curves.measured(ratios, errors, values, critics, eta, w[:, -1], settings.history)
            )
        return curves

    def ratio_function(self, settings: Settings, weights: np.ndarray) -> RatioFunction:
        """Return the ratio that each seed's w gives."""
        return RatioFunction.linear(self.task, self.matrix, weights, settings.nonlinearity)

    def limit(self, settings: Settings) -> Limit | None:
        """Return GradientDICE's limit at this λ and ridge, if it has one that is quick to find."""
        key = (settings.lam, settings.ridge)
        is_sparse = (self.matrix.is_table or self.matrix.is_partial_table) and not settings.ridge
        if key not in self._limits and (is_sparse or self.matrix.n_features <= MAX_QUICK_FEATURES):
            self._limits[key] = None
            with suppress(NoUniqueLimit):
                self._limits[key] = limit_of(self.task, self.features, self.matrix, *key)
        return self._limits.get(key)

    @cached_property
    def _evaluation_features(self) -> Any:
        return self.matrix.X[self.task.evaluation_rows]

    @cached_property
    def _weighted_rewards(self) -> np.ndarray:
        return self.task.mrp.sampling * self.task.mrp.rewards

    @cached_property
    def _weights_are_outputs(self) -> bool:
        """Whether each evaluation row has a weight of its own, as in a finite task's table."""
        X = self._evaluation_features
        k = self.matrix.n_features
        return sparse.issparse(X) and X.shape[0] == k and (sparse.eye_array(k) != X).nnz == 0

    def _evaluation_outputs(self, w: np.ndarray, kappa: np.ndarray, first: int) -> tuple[Any, Any]:
        """Return z at each w, and f at each κ, on the evaluation rows."""
        if self._weights_are_outputs:
            return w, kappa
        # κ goes with w, which saves a pass over the rows.
        weights = np.concatenate([w, kappa], axis=1)
        outputs = self._outputs(self._evaluation_features, weights, first)
        return outputs[:, : w.shape[1]], outputs[:, w.shape[1] :]

    def _outputs(self, X: Any, w: np.ndarray, first: int) -> np.ndarray:
        """Return a linear model's outputs on the rows of X, for weights [seeds, checkpoints, k].

        The rounding of one seed's outputs at one checkpoint does not depend on the others.
        """
        if sparse.issparse(X):
            flat_outputs = (X @ w.reshape(-1, w.shape[-1]).T).T
            return np.ascontiguousarray(flat_outputs).reshape(*w.shape[:-1], -1)
        return _blockwise_product(w.astype(X.dtype), X.T, first)

    def _values(
        self, w: np.ndarray, nonlinearity: str, ratios: np.ndarray, first: int
    ) -> np.ndarray:
        """Return the estimated value Σ d τ r, without a pass over the data where possible."""
        if ratios.shape[-1] == len(self._weighted_rewards):  # every row is an evaluation row
            return np.einsum("...i,i->...", ratios, self._weighted_rewards)
        if nonlinearity == "none":
            return np.einsum("...i,i->...", w, self.matrix.reward_vector)
        if nonlinearity == "square" and not sparse.issparse(self.matrix.X):
            products = _blockwise_product(w, self.matrix.reward_matrix, first)
            return np.einsum("...i,...i->...", products, w)
        values = np.zeros(w.shape[:-1])
        for rows in chunks(np.flatnonzero(self._weighted_rewards)):
            outputs = self._outputs(self.matrix.X[rows], w, first)
            row_ratios, _ = NONLINEARITIES[nonlinearity].apply(outputs)
            values += np.einsum("...i,i->...", row_ratios, self._weighted_rewards[rows])
        return values
