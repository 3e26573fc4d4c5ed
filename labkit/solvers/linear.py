"""What the plain and the compiled solver share: where a run starts, and how it is measured."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from labkit._util.arrays import chunks
from labkit._util.threads import StopSignal
from labkit.methods import NONLINEARITIES
from labkit.results import Curves, flag_divergence
from labkit.solvers.sampling import Sampler, make_sampler
from labkit.solvers.settings import Settings
from labkit.tasks.base import Task
from labkit.tasks.mrp import Design


def step_sizes(begin: int, end: int, decay: float) -> np.ndarray:
    """α_t / lr for t = begin … end − 1."""
    return (1 + np.arange(begin, end) / 1000) ** -decay if decay else np.ones(end - begin)


def first_weights(
    design: Design, gamma: float, lanes: Sequence[Settings], rng: np.random.Generator
) -> np.ndarray:
    """Each lane's θ₀: small random numbers on a finite task, and on a log the naive ratio."""
    k = design.size
    thetas = np.zeros((len(lanes), 2 * k + 1))
    if design.features is None:
        thetas[:, :-1] = rng.uniform(-1, 1, 2 * k) * np.sqrt(2 / k)
    else:
        naive = design.mrp.naive_ratio(gamma)
        outputs = [NONLINEARITIES[s.nonlinearity].inverse(naive) for s in lanes]
        thetas[:, k:-1] = np.outer(outputs, design.features.constant)
    for theta, s in zip(thetas, lanes, strict=True):
        if s.method.projected:
            for block in (np.r_[:k, 2 * k], np.r_[k : 2 * k]):
                theta[block] *= s.radius / max(float(np.linalg.norm(theta[block])), s.radius)
    return thetas


class LinearSolver(ABC):
    """Runs on one task and one set of features.

    Lanes differ only in rates, λ, ridge and radius, and in which of the three methods they are.
    """

    def __init__(self, task: Task, features: Any) -> None:
        self.task, self.features, self.design = task, features, task.feature_matrix(features)
        self.truth = task.truth  # on a log this fits networks, which must not happen in every job

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.task, self.features)

    @cached_property
    def sampler(self) -> Sampler:
        return make_sampler(self.task.mrp, self.task.gamma)

    @cached_property
    def _evaluation(self) -> Any:
        return self.design.matrix[self.task.evaluation_rows]

    @cached_property
    def _reward_weights(self) -> np.ndarray:
        return self.task.mrp.sampling * self.task.mrp.rewards

    def work(self, settings: Settings) -> int:
        """About how many weights one step of one lane touches."""
        matrix, k = self.design.matrix, self.design.size
        width = max(1, matrix.nnz // matrix.shape[0]) if sparse.issparse(matrix) else k
        whole = k if settings.ridge or settings.method.projected or settings.batch_size > 1 else 0
        return settings.batch_size * 8 * width + whole

    def scratch(self, settings: Settings) -> int:
        """The bytes that one run holds while it is measured."""
        return 8 * settings.points * (2 * self.design.size + 4 * len(self.task.evaluation_rows))

    @abstractmethod
    def paths(
        self, lanes: Sequence[Settings], seeds: Sequence[int], stop: StopSignal
    ) -> np.ndarray:
        """θ = (κ, w, η) at each mark, as [seeds, lanes, marks, 2k + 1]."""

    def _ratios(self, matrix: Any, weights: np.ndarray, nonlinearity: str) -> np.ndarray:
        """τ on the matrix's rows, for weights [runs, marks, k].

        Neither product lets one run's rounding depend on the runs beside it.
        """
        if sparse.issparse(matrix):
            flat = np.ascontiguousarray((matrix @ weights.reshape(-1, weights.shape[-1]).T).T)
            outputs = flat.reshape(*weights.shape[:-1], -1)
        else:
            outputs = weights.astype(matrix.dtype) @ matrix.T
        return NONLINEARITIES[nonlinearity].apply(outputs)[0]

    def _values(self, weights: np.ndarray, nonlinearity: str, ratios: np.ndarray) -> np.ndarray:
        if ratios.shape[-1] == len(self._reward_weights):  # every row is an evaluation row
            return np.einsum("...i,i->...", ratios, self._reward_weights)
        if nonlinearity == "none":
            return np.einsum("...i,i->...", weights, self.design.reward)
        if nonlinearity == "square" and not sparse.issparse(self.design.matrix):
            return np.einsum("...i,...i->...", weights @ self.design.reward_of_square, weights)
        values = np.zeros(weights.shape[:-1])
        for rows in chunks(np.flatnonzero(self._reward_weights)):
            part = self._ratios(self.design.matrix[rows], weights, nonlinearity)
            values += part @ self._reward_weights[rows].astype(part.dtype)
        return values

    def measure(self, path: np.ndarray, nonlinearity: str) -> Curves:
        """The curves of θ, [seeds, marks, 2k + 1]."""
        weights = np.ascontiguousarray(path[..., self.design.size : -1])
        with np.errstate(all="ignore"):  # divergence is a result
            ratios = self._ratios(self._evaluation, weights, nonlinearity)
            values = self._values(weights, nonlinearity, ratios)
            return flag_divergence(ratios, self.task.score(ratios, values), values)

    def run(
        self, lanes: Sequence[Settings], seeds: Sequence[int], stop: StopSignal
    ) -> list[Curves]:
        """Each lane's curves over these seeds."""
        curves = []
        for path, s in zip(self.paths(lanes, seeds, stop).swapaxes(0, 1), lanes, strict=True):
            stop.check()
            curves.append(self.measure(path, s.nonlinearity))
        return curves
