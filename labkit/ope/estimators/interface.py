"""What an estimator is given, and what it gives. Ours and a user's are called in the same way."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from labkit.ope.estimators.shared_fit import SharedFit
from labkit.ope.logs.log_and_policy import LogSource
from labkit.tasks.base import Task


class Estimate(NamedTuple):
    """One estimate of a policy's expected return, with its sampling error in one of two forms.

    standard_error: the standard deviation of the estimate over other logs of the same size.
    influence: for each episode, how far the estimate would move if it were counted once more. For
        a mean over E episodes, that is (the episode's term − the mean) / E. In `compare`, this
        form lets the error that two policies share cancel.
    """

    expected_return: float
    standard_error: float = 0.0
    influence: np.ndarray | None = None


def from_value(task: Task, value: float, influence: np.ndarray | None = None) -> Estimate:
    """Return an estimate of the reward per step as one of the return."""
    scale = task.effective_horizon
    return Estimate(float(scale * value), 0.0, None if influence is None else scale * influence)


class LoggedTransitions:
    """A log's N transitions (s, a, r, s′), from E episodes. Each array is your own copy."""

    def __init__(self, source: LogSource, fit: SharedFit, seed: int, progress: bool) -> None:
        self.source = source  # the same log and its policy, in the lab's own coding
        self.fit = fit  # the features and the Q networks that our own estimators share
        self.gamma = fit.task.gamma
        self.horizon = fit.task.horizon
        self.seed = seed
        self.progress = progress
        self.warnings: list[str] = []  # an estimator may add to these, and the report shows them

    def _observations_at(self, index: np.ndarray) -> Any:
        transitions = self.source.transitions
        return transitions.layout.with_words(transitions.observations[index])

    @property
    def observations(self) -> Any:
        """s, [N, …]. An observation in several parts is joined into a row, unless it has words."""
        return self._observations_at(self.source.transitions.observation_index)

    @property
    def next_observations(self) -> Any:
        """s′, [N, …]. Where `terminals` is set, it only repeats s."""
        transitions = self.source.transitions
        index = np.where(self.terminals, transitions.observation_index, transitions.next_index)
        return self._observations_at(index)

    @property
    def first_observations(self) -> Any:
        """s₀ of each episode, or the user's `starts`."""
        return self._observations_at(self.source.transitions.first_index)

    @property
    def actions(self) -> np.ndarray:
        """a, [N, …], as it was logged."""
        return self.source.actions_as_logged(self.source.transitions.actions)

    @property
    def rewards(self) -> np.ndarray:
        """r, [N]."""
        return self.source.transitions.rewards.copy()

    @property
    def terminals(self) -> np.ndarray:
        """Whether nothing follows the step, because it terminates or is at the horizon, [N]."""
        return self.source.transitions.next_index < 0

    @property
    def episode_id(self) -> np.ndarray:
        """Each step's episode, from 0 to E − 1, [N]."""
        return self.source.transitions.episode.copy()

    @property
    def step(self) -> np.ndarray:
        """Each step's number in its episode, from 0, [N]."""
        return self.source.transitions.t.copy()

    @property
    def ratio(self) -> np.ndarray:
        """GradientDICE's τ on each step, [N]. The report has the same as its `weights`."""
        return np.array(self.fit.task.dataset.per_logged_step(self.fit.ratio))


# It takes the transitions and the target policy. It returns an estimate, or several related ones by
# name, or None where it does not apply.
Estimator = Callable[[LoggedTransitions, Any], Estimate | Mapping[str, Estimate] | None]
