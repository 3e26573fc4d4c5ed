"""The estimates from a dynamics model: the target policy's mean return in simulated episodes."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from labkit._util import interrupts
from labkit._util.threads import current_stop
from labkit.ope.arrays import flatten_rows
from labkit.ope.estimators.base import Estimate, LoggedTransitions
from labkit.ope.estimators.unlogged_states import Visits, rollout_warnings
from labkit.ope.observations import has_words
from labkit.ope.source import LogSource, PolicyError
from labkit.tasks.base import Task
from labkit.tasks.dataset import ContinuousDataset, DatasetTask

if TYPE_CHECKING:
    from labkit.ope.estimators.dynamics import DynamicsModel

MIN_TRANSITIONS = 200  # with fewer, too few can be held out to measure the residuals
MAX_STATE_SIZE = 400  # the optimiser's time grows as the square of this

MIN_PATHS = 400  # of each variant. The first states are repeated to reach it
MAX_PATHS = 1000  # past this, the first states are sampled
MAX_STEPS = 1000
TAIL_WEIGHT = 0.02  # of the discounted weight. The steps that hold the last of it are extrapolated
NEGLIGIBLE_SURVIVAL = 1e-4  # the paths stop once their mean weight is below this
RECENT_SHARE = 1 / 8  # of the steps; the extrapolation averages over about this many
MIN_TERMINATION = 1e-12  # keeps an endless episode's length finite
WATCHED_PATHS = 8  # at each step, whose states are compared with the logged ones


class Variant(NamedTuple):
    """One way to simulate. Their results differ by about as much as the model is uncertain."""

    mixture: tuple[float, float]  # each network's weight
    all_residuals_are_random: bool = False


VARIANTS = {
    "dynamics model": Variant((0.5, 0.5)),
    "dynamics model, network 1": Variant((1, 0)),
    "dynamics model, network 2": Variant((0, 1)),
    "dynamics model, most noise": Variant((0.5, 0.5), all_residuals_are_random=True),
}


class Paths:
    """The running totals of n paths. A path never terminates, but loses weight as if it might."""

    def __init__(self, n_paths: int, gamma: float, memory: float) -> None:
        self._gamma = gamma
        self._memory = memory  # in steps
        self.n_steps = 0
        self.weights = np.ones(n_paths)  # the discount, times the chance of having survived
        self.returns = np.zeros(n_paths)
        self.lengths = np.zeros(n_paths)  # discounted, like the returns
        self._recent_reward = np.zeros(n_paths)
        self._recent_termination = np.zeros(n_paths)

    def add_step(self, rewards: np.ndarray, termination: np.ndarray) -> None:
        self.n_steps += 1
        self.returns += self.weights * rewards
        self.lengths += self.weights
        self.weights *= self._gamma * (1 - termination)
        rate = 1 / min(self.n_steps, self._memory)
        self._recent_reward += rate * (rewards - self._recent_reward)
        self._recent_termination += rate * (termination - self._recent_termination)

    def add_remaining_steps(self, horizon: float) -> None:
        """Add the steps up to the horizon, as if each were like the recent ones."""
        decay = self._gamma * (1 - np.maximum(self._recent_termination, MIN_TERMINATION))
        lengths = self.weights * (1 - decay ** (horizon - self.n_steps)) / (1 - decay)
        self.returns += lengths * self._recent_reward
        self.lengths += lengths


def _n_simulated_steps(task: Task) -> int:
    n_steps = min(task.horizon or MAX_STEPS, MAX_STEPS)
    while n_steps > 1 and task.gamma ** (n_steps - 1) < TAIL_WEIGHT:
        n_steps -= 1
    return n_steps


def _simulate(
    task: Task,
    source: LogSource,
    model: "DynamicsModel",
    starts: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Paths, Visits]:
    """Follow the policy from each of `starts` in each variant. A variant's paths are adjacent."""
    transitions = source.transitions
    observations = transitions.observations
    first_states = flatten_rows(observations[transitions.first_index[starts]])
    states = np.tile(first_states, (len(VARIANTS), 1)).astype(float)
    variants = [variant for variant in VARIANTS.values() for _ in starts]
    mixtures = np.array([variant.mixture for variant in variants], dtype=np.float32).T
    has_all_noise = np.array([[variant.all_residuals_are_random] for variant in variants])
    noise_shares = np.where(has_all_noise, 1, model.random_share)

    n_steps = _n_simulated_steps(task)
    paths = Paths(len(states), task.gamma, memory=max(1, RECENT_SHARE * n_steps))
    visits = []
    stop = current_stop.get()
    while paths.n_steps < n_steps and paths.weights.mean() > NEGLIGIBLE_SURVIVAL:
        if stop is not None:
            stop.check()
        seen = states.astype(observations.dtype).reshape(-1, *observations.shape[1:])
        actions = source.sample_actions(seen, rng)
        step = model.step(states, paths.n_steps, actions, mixtures, noise_shares, rng)
        watched = rng.integers(len(starts), size=WATCHED_PATHS)  # of the first variant
        visits.append((states[watched], paths.weights[watched], step.is_clipped[watched]))
        paths.add_step(step.rewards, step.termination)
        states = step.next_states
    paths.add_remaining_steps(task.horizon or math.inf)
    return paths, Visits(*map(np.concatenate, zip(*visits, strict=True)))


def _estimates(task: DatasetTask, paths: Paths, starts: np.ndarray) -> dict[str, Estimate]:
    """Return each variant's mean return. A path's deviation counts for its first state."""
    all_returns = paths.returns.reshape(len(VARIANTS), -1)
    # The average reward is an episode's mean return divided by its mean length.
    all_lengths = paths.lengths if task.is_average_reward else np.ones_like(paths.lengths)
    steps = task.dataset.steps
    n_first_states = task.dataset.first_pairs.shape[0]
    estimates = {}
    for name, returns, lengths in zip(
        VARIANTS, all_returns, all_lengths.reshape(len(VARIANTS), -1), strict=True
    ):
        mean = returns.sum() / lengths.sum()
        influence = np.bincount(starts, returns - mean * lengths, n_first_states) / lengths.sum()
        if steps.has_separate_starts:
            influence = np.concatenate([np.zeros(steps.n_episodes), influence])
        estimates[name] = Estimate(float(mean), influence=influence)
    return estimates


def _can_be_modelled(dataset: ContinuousDataset, source: LogSource) -> bool:
    """Return whether the states are amounts, whose changes a network can learn from this log."""
    transitions = source.transitions
    if dataset.states is not None or has_words(transitions.layout):
        return False
    is_too_wide = transitions.observations[0].size > MAX_STATE_SIZE
    return not is_too_wide and np.sum(transitions.next_index >= 0) >= MIN_TRANSITIONS


def _roll_out(transitions: LoggedTransitions) -> tuple[dict[str, Estimate], list[str]]:
    with interrupts.deferred():
        from labkit.ope.estimators.dynamics import DynamicsModel  # imports torch

    task = transitions.fit.task
    source = transitions.source
    action_ids = task.dataset.action_ids
    key = (transitions.seed, action_ids is None)
    if key not in source.models:
        model = DynamicsModel(
            source.transitions, action_ids, transitions.seed, transitions.progress
        )
        source.models[key] = model

    rng = np.random.default_rng([transitions.seed, 2])
    n_first_states = len(source.transitions.first_index)
    starts = rng.permutation(n_first_states)[:MAX_PATHS]
    starts = np.tile(starts, math.ceil(MIN_PATHS / len(starts)))
    paths, visits = _simulate(task, source, source.models[key], starts, rng)
    return _estimates(task, paths, starts), rollout_warnings(source.transitions, visits)


def model_rollouts(transitions: LoggedTransitions, policy: Any) -> dict[str, Estimate] | None:
    """Return the policy's return in a model that shares only the log with the other estimators.

    It goes with learned features. On a table, a model of counts would repeat the closed form.
    """
    dataset = transitions.fit.task.dataset
    if transitions.fit.networks is None or not isinstance(dataset, ContinuousDataset):
        return None
    source = transitions.source
    if not _can_be_modelled(dataset, source):
        return None

    # A policy may have random numbers of its own, so a second simulation would give other results.
    key = (transitions.seed, transitions.gamma)
    if key not in source.rollouts:
        try:
            source.check_policy_is_unchanged(dataset)
            source.rollouts[key] = _roll_out(transitions)
        except PolicyError as error:
            transitions.warnings.append(
                f"The dynamics model could not check this estimate: {error}"
            )
            return None
    estimates, warnings = source.rollouts[key]
    transitions.warnings += warnings
    return estimates
