"""What an estimator is given, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from labkit.solvers.exact import limit_weights
from labkit.tasks.logged import LoggedTask
from labkit.tasks.mrp import Design, Moments


class Critics(NamedTuple):
    """Networks fitted to the action values of the rewards less `task.offset`."""

    worth: np.ndarray  # Q, [networks, rows]
    spans: list[np.ndarray]  # each network's own features, as weights on the study's


@dataclass(frozen=True, eq=False)
class Study:
    """A logged task, and what its estimators share."""

    task: LoggedTask
    design: Design  # features on all the episodes
    ridge: float
    level: float = 0.95  # of the interval
    critics: Critics | None = None

    @cached_property
    def moments(self) -> Moments:
        """With the rewards less the task's offset, which a ridge must not shrink."""
        found = self.design.moments(self.task.gamma)
        return found._replace(reward=found.reward - self.task.offset * found.v)

    @cached_property
    def weights(self) -> np.ndarray:
        """GradientDICE's limit."""
        return limit_weights(self.moments, 1.0, self.ridge)

    @cached_property
    def ratio(self) -> np.ndarray:
        """... on the logged rows."""
        return self.design.outputs(np.arange(len(self.task.rows.steps.t)), self.weights)

    def influence(self, as_step: np.ndarray, as_first: np.ndarray) -> np.ndarray:
        """Each episode's, from each row's part in the mean over steps and over first pairs."""
        rows, episode = self.task.rows, self.task.rows.steps.episode
        as_step, firsts = as_step[: len(episode)], as_first - self.design.mrp.start @ as_first
        of_steps = np.bincount(episode, as_step - as_step.mean(), len(rows.steps.first_index))
        return of_steps / len(episode) + rows.starts @ firsts / (rows.starts.sum() or 1)


class Estimate(NamedTuple):
    value: float  # the reward per step
    influence: np.ndarray | None = None  # on the value, of counting each episode once more
    weights: np.ndarray | None = None  # of the study's features, if the estimator has a ratio


class Findings(NamedTuple):
    """All that is concluded of a task, in rewards per step."""

    estimates: dict[str, Estimate]
    chosen: Estimate  # the one to report, with the weights of a ratio
    interval: tuple[float, float]
    warnings: list[str]
    note: str  # what the interval covers


Estimator = Callable[[Study], dict[str, Estimate]]  # by name; empty where it does not apply
