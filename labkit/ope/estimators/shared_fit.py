"""The features, the density ratio and the Q networks that two families of estimators share."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from labkit.solvers.exact import limit_weights
from labkit.solvers.tabular import TableSolution, solve_table
from labkit.tasks.dataset import DatasetTask
from labkit.tasks.feature_matrix import FeatureMatrix, Moments

LAMBDA = 1.0  # the closed form's penalty on the mean of τ


def reward_offset(task: DatasetTask) -> float:
    """Return the part of every reward that can be set aside, and added to the value afterwards.

    That is the mean reward, if every policy is paid at every step. If episodes can terminate, a
    constant in the rewards is worth more to some policies than to others, so it is 0.
    """
    if task.is_average_reward or not task.dataset.steps.terminated.any():
        return task.naive_value
    return 0.0


class FittedNetworks(NamedTuple):
    """Q networks that were fitted to the rewards minus `reward_offset`."""

    q_values: np.ndarray  # [networks, rows]
    subspaces: list[np.ndarray]  # a basis of each network's own features, within the joined ones


@dataclass(frozen=True, eq=False)
class SharedFit:
    """A task, and the fitted parts that its estimators share."""

    task: DatasetTask  # `task.mrp` has the rewards, the successors and the first pairs
    matrix: FeatureMatrix  # the features of every row
    ridge: float
    networks: FittedNetworks | None = None  # None unless the features are learned

    @cached_property
    def offset(self) -> float:
        return reward_offset(self.task)

    @cached_property
    def moments(self) -> Moments:
        """The features' moments. The offset is left out of the rewards, so no ridge shrinks it."""
        moments = self.matrix.moments(self.task.gamma)
        return moments._replace(reward=moments.reward - self.offset * moments.v)

    @cached_property
    def table_solution(self) -> TableSolution:
        """GradientDICE's limit, and the action values, if the features are a table."""
        return solve_table(self.matrix, self.task.gamma)

    @cached_property
    def weights(self) -> np.ndarray:
        """The weights w of GradientDICE's limit."""
        if self.matrix.is_table:
            return self.table_solution.ratio
        return limit_weights(self.moments, LAMBDA, self.ridge)

    @cached_property
    def ratio(self) -> np.ndarray:
        """That limit's τ on each logged step."""
        return self.matrix.predict(np.arange(self.task.dataset.n_steps), self.weights)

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
