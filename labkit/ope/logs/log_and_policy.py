"""A task's log and policy as they were given, for the estimators that need more than its rows."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from labkit.ope.logs import read_log
from labkit.ope.logs.policy.function import N_DRAWS_FOR_MEAN, PolicyFunction
from labkit.ope.logs.policy.mean_actions import MeanActions
from labkit.ope.logs.transitions import Transitions
from labkit.tasks.dataset import ContinuousDataset

N_CHECKED_OBSERVATIONS = 2000
# Two sets of draws from one policy differ by chance. These say how much more shows a change.
MAX_VARIANCE_RATIO = 1.1  # of the gaps between the mean actions; allows for a slight bias
MAX_Z_SCORE = 6  # of what lies beyond that
MAX_NOISE_RATIO = 1.25  # between the standard deviations of continuous actions
ROUNDING = 1e-3  # of the logged actions' standard deviation


class PolicyError(Exception):
    """The policy cannot be simulated. The message says why."""


def sample_actions(
    function: PolicyFunction, observations: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return one of the policy's actions at each of these simulated observations."""
    try:
        output = function(observations, np.arange(len(observations)))
    except Exception as error:
        raise PolicyError(
            f"the policy failed in a simulated state, with {type(error).__name__}: {error}"
        ) from error
    if function.action_ids is None:
        return output
    columns = np.sum(output.cumsum(axis=1)[:, :-1] <= rng.random((len(output), 1)), axis=1)
    return function.action_ids[columns, None]


@dataclass(eq=False)
class LogSource:
    """The transitions, the policy, and the costly results that have been made from them."""

    transitions: Transitions
    policy: Any  # the user's own table or function. A function is lost in pickling
    function: PolicyFunction | None = None  # the same, checked, if the log is continuous
    log_cache: dict[Any, Any] = field(default_factory=dict)  # one for all policies on a log
    task_cache: dict[Any, Any] = field(default_factory=dict)
    _mean_actions: MeanActions | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A sweep's worker needs no policy, and not every function can be pickled.
        return LogSource, (self.transitions, None if callable(self.policy) else self.policy)

    def __deepcopy__(self, memo: Any) -> "LogSource":
        return self

    def actions_as_logged(self, actions: np.ndarray) -> np.ndarray:
        """Return a copy of actions [n, action size], in the shape and the coding of the log."""
        actions = actions.reshape(-1, *self.transitions.action_shape)
        code = self.transitions.action_code
        return actions.copy() if code is None else code.decode(actions)

    def restarted_policy(self) -> PolicyFunction:
        """Return the policy with random numbers of its own, which no other call or thread moves."""
        if self.function is None:
            raise PolicyError("a task that was pickled does not have its policy.")
        return self.function.restarted()

    def mean_actions(self, dataset: ContinuousDataset, observations: np.ndarray) -> np.ndarray:
        """Return the policy's mean action at each observation. At a logged one, it is the fit's."""

        def estimate(new_observations: np.ndarray) -> np.ndarray:
            means, _ = self.restarted_policy().mean_and_std(
                new_observations, dataset.action_ids, dataset.actions.dtype
            )
            return means

        if self._mean_actions is None:
            self._mean_actions = MeanActions(dataset.observations, dataset.policy_means)
        return self._mean_actions.at(observations, estimate)

    def check_policy_is_unchanged(
        self, function: PolicyFunction, dataset: ContinuousDataset
    ) -> None:
        """Raise `PolicyError` if the policy no longer acts as it did when the task was made."""
        if function.shares_one_draw:  # its rows vary together, so chance cannot be judged
            return
        observations = self.transitions.observations
        rows = np.random.default_rng(0).permutation(len(observations))[:N_CHECKED_OBSERVATIONS]
        try:
            means, std = function.mean_and_std(
                observations[rows], dataset.action_ids, np.dtype(float)
            )
        except Exception as error:
            raise PolicyError(f"the policy failed, with {type(error).__name__}: {error}") from error

        rounding = ROUNDING * np.linalg.norm(dataset.scales.actions(dataset.sample).std(axis=0))
        stds = [np.broadcast_to(each, means.shape[1]) for each in (std, dataset.policy_std)]
        noise_sizes = np.linalg.norm(stds, axis=1) + rounding
        noise_ratio = noise_sizes.max() / (noise_sizes.min() or 1)
        has_other_noise = dataset.action_ids is None and noise_ratio > MAX_NOISE_RATIO

        is_exact = function.action_ids is not None
        by_chance = 0 if is_exact else 2 * np.square(stds[0]).sum() / N_DRAWS_FOR_MEAN
        squared_gaps = np.square(means - dataset.policy_means[rows]).sum(axis=1)
        excess = squared_gaps.mean() - MAX_VARIANCE_RATIO * by_chance - rounding**2
        standard_error = squared_gaps.std() / np.sqrt(len(rows))
        if excess > MAX_Z_SCORE * standard_error or has_other_noise:
            raise PolicyError(
                "the policy no longer acts as it did when the task was made. The estimate is for "
                "the policy as it was then. Call lk.evaluate before you change the policy, or a "
                "variable that it reads."
            )


@lru_cache(maxsize=1)
def source_of(dataset: Any) -> LogSource:
    """Return the source of a dataset that has `episodes` and a `policy`, but was not read."""
    transitions = read_log(dataset.episodes(), dataset.steps.horizon)
    return LogSource(transitions, dataset.policy, PolicyFunction(dataset.policy, transitions))
