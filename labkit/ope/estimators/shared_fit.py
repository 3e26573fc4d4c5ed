"""The features, the density ratio and the Q networks that estimators share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from labkit.solvers.exact import limit_weights
from labkit.solvers.tabular import TableSolution, solve_table
from labkit.tasks.base import read_only
from labkit.tasks.dataset import DatasetTask
from labkit.tasks.feature_matrix import FeatureMatrix, Moments
from labkit.tasks.mrp import MarkovRewardProcess

LAMBDA = 1.0  # the closed form's penalty on the mean of τ


def reward_offset(task: DatasetTask) -> float:
    """Return the part of every reward that can be set aside, and added to the value afterwards.

    That is the mean reward, if every policy is paid at every step. If episodes can terminate, a
    constant in the rewards is worth more to some policies than to others, so it is 0.
    """
    if task.is_average_reward or not task.dataset.steps.terminated.any():
        return task.naive_value
    return 0.0


def _protected(array: Any) -> Any:
    """Return a dense or sparse array through which the task's own cannot be edited."""
    return array.copy() if sparse.issparse(array) else read_only(array.view())


@dataclass(frozen=True, eq=False)
class SharedFit:
    """The fitted parts that estimators share. docs/estimates.md lists those that they may use.

    It sees the log as *rows*: first the `n_steps` logged pairs, and then those that the policy
    chooses at the next states and at the first ones.
    """

    task: DatasetTask
    matrix: FeatureMatrix  # the features of every row
    ridge: float
    q_values: Sequence[np.ndarray] = ()  # each Q network's on every row, without the `offset`
    subspaces: Sequence[np.ndarray] = ()  # a basis of each one's features, within the joined ones

    @property
    def gamma(self) -> float:
        return self.task.gamma

    @property
    def effective_horizon(self) -> float:
        return self.task.effective_horizon

    @property
    def is_average_reward(self) -> bool:
        return self.task.is_average_reward

    @property
    def n_steps(self) -> int:
        return self.task.dataset.n_steps

    @cached_property
    def process(self) -> MarkovRewardProcess:
        """The rows' `rewards`, `successors`, `start` and `sampling`."""
        shared = self.matrix.mrp
        names = [each.name for each in fields(MarkovRewardProcess)]
        return MarkovRewardProcess(*(_protected(getattr(shared, name)) for name in names))

    def predict(self, weights: np.ndarray) -> np.ndarray:
        """Return the features times these weights, on every row."""
        return self.matrix.predict(np.arange(len(self.matrix.mrp.start)), weights)

    @cached_property
    def offset(self) -> float:
        return reward_offset(self.task)

    @cached_property
    def moments(self) -> Moments:
        """The features' moments. The offset is left out of the rewards, so no ridge shrinks it."""
        moments = Moments(*map(np.array, self.matrix.moments(self.gamma)))
        return moments._replace(reward=moments.reward - self.offset * moments.v)

    @cached_property
    def table_solution(self) -> TableSolution | None:
        """GradientDICE's limit, and the action values, if the features are a table."""
        return solve_table(self.matrix, self.gamma) if self.matrix.is_table else None

    @cached_property
    def weights(self) -> np.ndarray:
        """The weights w of GradientDICE's limit."""
        if self.table_solution is not None:
            return read_only(self.table_solution.ratio)
        return read_only(limit_weights(self.moments, LAMBDA, self.ridge))

    @cached_property
    def ratio(self) -> np.ndarray:
        """That limit's τ on each logged step."""
        return read_only(self.matrix.predict(np.arange(self.n_steps), self.weights))

    def episode_influence(self, step_terms: np.ndarray, first_terms: np.ndarray) -> np.ndarray:
        """Return each episode's influence on an estimate that is a sum of two means.

        One mean is of `step_terms` over the logged steps. The other is of `first_terms` over the
        first pairs. Both arrays are indexed by row.
        """
        dataset = self.task.dataset
        step_terms = step_terms[: dataset.n_steps]
        step_deviations = step_terms - step_terms.mean()
        sums = np.bincount(dataset.steps.episode, step_deviations, dataset.steps.n_episodes)
        from_steps = sums / dataset.n_steps
        first_deviations = first_terms - self.matrix.mrp.start @ first_terms
        from_first_pairs = dataset.first_pairs @ first_deviations
        from_first_pairs /= dataset.first_pairs.sum() or 1
        if dataset.steps.has_separate_starts:  # each is resampled on its own, as an episode is
            return np.concatenate([from_steps, from_first_pairs])
        return from_steps + from_first_pairs
