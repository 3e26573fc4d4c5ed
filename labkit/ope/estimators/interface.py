"""What an estimator is given, and what it gives. Ours and a user's are called in the same way."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from labkit._util.threads import StopSignal, current_stop
from labkit.ope.estimators.shared_fit import SharedFit
from labkit.ope.logs.log_and_policy import LogSource, PolicyError, sample_actions
from labkit.tasks.dataset import ContinuousDataset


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


def from_value(fit: SharedFit, value: float, influence: np.ndarray | None = None) -> Estimate:
    """Return an estimate of the reward per step as one of the return."""
    scale = fit.effective_horizon
    return Estimate(float(scale * value), 0.0, None if influence is None else scale * influence)


class LoggedTransitions:
    """A log's N transitions (s, a, r, s′), from E episodes. Each array is your own copy."""

    def __init__(self, source: LogSource, fit: SharedFit, seed: int, progress: bool) -> None:
        self._source = source
        self.fit = fit  # the features, the density ratio and the Q networks
        self.gamma = fit.task.gamma
        self.horizon = fit.task.horizon
        self.seed = seed
        self.progress = progress
        self.n_episodes = fit.task.dataset.steps.n_episodes
        self.has_separate_starts = fit.task.dataset.steps.has_separate_starts
        self.log_cache = source.log_cache  # for what depends on the log alone, such as a model
        self.task_cache = source.task_cache  # for what also depends on the policy
        self.warnings: list[str] = []  # an estimator may add to these, and the report shows them

    def _observations_at(self, index: np.ndarray) -> Any:
        transitions = self._source.transitions
        return transitions.layout.with_words(transitions.observations[index])

    @property
    def observations(self) -> Any:
        """s, [N, …]. An observation in several parts is joined into a row, unless it has words."""
        return self._observations_at(self._source.transitions.observation_index)

    @property
    def next_observations(self) -> Any:
        """s′, [N, …]. Where `terminals` is set, it only repeats s."""
        transitions = self._source.transitions
        index = np.where(self.terminals, transitions.observation_index, transitions.next_index)
        return self._observations_at(index)

    @property
    def first_observations(self) -> Any:
        """s₀ of each episode, or the user's `starts`."""
        return self._observations_at(self._source.transitions.first_index)

    @property
    def actions(self) -> np.ndarray:
        """a, [N, …], as it was logged."""
        return self._source.actions_as_logged(self._source.transitions.actions)

    @property
    def rewards(self) -> np.ndarray:
        """r, [N]."""
        return self._source.transitions.rewards.copy()

    @property
    def terminals(self) -> np.ndarray:
        """Whether nothing follows the step, because it terminates or is at the horizon, [N]."""
        return self._source.transitions.next_index < 0

    @property
    def episode_id(self) -> np.ndarray:
        """Each step's episode, from 0 to E − 1, [N]."""
        return self._source.transitions.episode.copy()

    @property
    def step(self) -> np.ndarray:
        """Each step's number in its episode, from 0, [N]."""
        return self._source.transitions.t.copy()

    @property
    def has_continuous_states(self) -> bool:
        """Whether the observations are amounts, and neither ids nor words."""
        dataset = self.fit.task.dataset
        is_continuous = isinstance(dataset, ContinuousDataset) and dataset.states is None
        return is_continuous and not self._source.transitions.layout.has_words

    @property
    def action_rows(self) -> np.ndarray:
        """a as numbers, [N, action size]. A discrete action is its id."""
        return self._source.transitions.actions.copy()

    @property
    def action_ids(self) -> np.ndarray | None:
        """The different ids in `action_rows`, or None if the actions are amounts."""
        return copy.copy(self.fit.task.dataset.action_ids)

    def simulated_policy(self) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
        """Return a function from states [n, state size] and a generator to sampled action rows.

        If the policy fails, or has changed since the task was made, the estimator is left out.
        """
        dataset = self.fit.task.dataset
        if not isinstance(dataset, ContinuousDataset):
            raise PolicyError("the log is a table, so its policy is not simulated.")
        function = self._source.restarted_policy()
        self._source.check_policy_is_unchanged(function, dataset)
        logged = self._source.transitions.observations

        def sample(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            StopSignal(current_stop.get()).check()  # a panel may no longer want this estimate
            observations = states.astype(logged.dtype).reshape(-1, *logged.shape[1:])
            return sample_actions(function, observations, rng)

        return sample

    @property
    def ratio(self) -> np.ndarray:
        """GradientDICE's τ on each step, [N]. The report has the same as its `weights`."""
        return np.array(self.fit.task.dataset.per_logged_step(self.fit.ratio))


# It takes the transitions and the target policy. It returns an estimate, or several related ones by
# name, or None where it does not apply.
Estimator = Callable[[LoggedTransitions, Any], Estimate | Mapping[str, Estimate] | None]
