"""The estimates from a dynamics model: the target policy's mean return in simulated episodes."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from labkit._util.threads import current_stop
from labkit.ope.estimators.interface import Estimate, LoggedTransitions
from labkit.ope.estimators.unlogged_states import Visits, rollout_warnings
from labkit.ope.logs.arrays import flatten_rows
from labkit.ope.logs.log_and_policy import LogSource, PolicyError, sample_actions
from labkit.ope.logs.policy.function import PolicyFunction
from labkit.tasks.base import Task
from labkit.tasks.dataset import ContinuousDataset, DatasetTask

if TYPE_CHECKING:
    from labkit.ope.estimators.dynamics import DynamicsModel

# With fewer steps that have a next state, too few are held out to measure the residuals.
MIN_CONTINUING_STEPS = 200
MIN_CONTINUING_SHARE = 0.01
MAX_STATE_SIZE = 400  # the optimiser's time grows as the square of this

# Paths are simulated in rounds, so that short episodes give more of them for the same work.
MIN_PATHS = 400  # of each variant in one round. The first states are repeated to reach it
MAX_PATHS = 1000  # past this, the first states are sampled
MAX_ROUNDS = 8
STEP_BUDGET = 400_000  # of all paths together; no round begins after this
# Past this many steps, a path goes on only until the mean reward settles. The steps then double.
MIN_STEPS_TO_SETTLE = 1000
MAX_STEPS = 16_000
DOUBLING_STEPS = {125 * 2**n for n in range(8)}
SETTLED_CHANGE = 0.02  # of the logged rewards' standard deviation, if the change is also slowing
NO_CHANGE = 0.001  # likewise, whether it is slowing or not
NOISE_DEVIATIONS = 3  # a change within this many standard errors is only noise
TAIL_WEIGHT = 0.02  # of the discounted weight. The steps that hold the last of it are extrapolated
NEGLIGIBLE_WEIGHT = 1e-4  # a path stops below this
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

    def __init__(self, n_paths: int, gamma: float, last_step: int) -> None:
        self._gamma = gamma
        self.last_step = last_step  # as far as is planned
        self.n_steps = 0
        self.work = 0  # the steps of all paths together
        self.weights = np.ones(n_paths)  # the discount, times the chance of having survived
        self.returns = np.zeros(n_paths)
        self.lengths = np.zeros(n_paths)  # discounted, like the returns
        self._totals: list[np.ndarray] = []  # returns and lengths, as the steps have doubled
        self._recent_reward = np.zeros(n_paths)
        self._recent_termination = np.zeros(n_paths)

    @property
    def running(self) -> np.ndarray:
        """The numbers of the paths that still have weight."""
        return np.flatnonzero(self.weights)

    def add_step(self, rewards: np.ndarray, termination: np.ndarray) -> None:
        """Add one step to each running path."""
        rows = self.running
        self.n_steps += 1
        self.work += len(rows)
        self.returns[rows] += self.weights[rows] * rewards
        self.lengths += self.weights
        self.weights[rows] *= self._gamma * (1 - termination)
        self.weights[self.weights < NEGLIGIBLE_WEIGHT] = 0
        rate = 1 / min(self.n_steps, max(1, RECENT_SHARE * self.last_step))
        self._recent_reward[rows] += rate * (rewards - self._recent_reward[rows])
        self._recent_termination[rows] += rate * (termination - self._recent_termination[rows])
        if self.n_steps in DOUBLING_STEPS:
            self._totals.append(np.array([self.returns, self.lengths]))

    def has_settled(self, reward_scale: float) -> bool:
        """Return whether the mean reward has stopped changing, from one doubling to the next."""
        returns, lengths = np.diff(self._totals[-4:], axis=0)[..., self.running].swapaxes(0, 1)
        mean_rewards = returns / lengths  # [the last three periods, paths]
        earlier_change, change = abs(np.diff(mean_rewards.mean(axis=1)))
        standard_error = np.std(mean_rewards[2] - mean_rewards[1]) / np.sqrt(len(self.running))
        tolerance = SETTLED_CHANGE if change < earlier_change / 2 else NO_CHANGE
        return bool(change <= tolerance * reward_scale + NOISE_DEVIATIONS * standard_error)

    def add_remaining_steps(self, horizon: float) -> None:
        """Add the steps up to the horizon, as if each were like the recent ones."""
        decay = self._gamma * (1 - np.maximum(self._recent_termination, MIN_TERMINATION))
        lengths = self.weights * (1 - decay ** (horizon - self.n_steps)) / (1 - decay)
        self.returns += lengths * self._recent_reward
        self.lengths += lengths


def _n_steps_that_matter(task: Task) -> float:
    """Return the steps that hold all but the last of the discounted weight. They may be endless."""
    if task.gamma == 0:
        return 1
    discounted = math.inf if task.gamma == 1 else math.log(TAIL_WEIGHT, task.gamma) // 1 + 1
    return min(task.horizon or math.inf, discounted)


def _simulate(
    task: Task,
    source: LogSource,
    policy: PolicyFunction,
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

    n_steps = _n_steps_that_matter(task)
    paths = Paths(len(states), task.gamma, int(min(n_steps, MIN_STEPS_TO_SETTLE)))
    visits = []
    stop = current_stop.get()
    while paths.n_steps < paths.last_step and paths.weights.any():
        if stop is not None:
            stop.check()
        rows = paths.running
        seen = states[rows].astype(observations.dtype).reshape(-1, *observations.shape[1:])
        actions = sample_actions(policy, seen, rng)
        step = model.step(
            states[rows], paths.n_steps, actions, mixtures[:, rows], noise_shares[rows], rng
        )
        # Each watched path stands for its share of those that are running.
        watched = rng.integers(len(rows), size=WATCHED_PATHS)
        weights = paths.weights[rows[watched]] * len(rows)
        visits.append((states[rows[watched]], weights, step.is_clipped[watched]))
        paths.add_step(step.rewards, step.termination)
        states[rows] = step.next_states
        is_cut_short = paths.n_steps == paths.last_step < n_steps
        much_remains = paths.weights.mean() > TAIL_WEIGHT
        if is_cut_short and much_remains and not paths.has_settled(transitions.rewards.std()):
            if paths.last_step == MAX_STEPS:
                raise PolicyError(f"its mean reward had not settled after {MAX_STEPS:,} steps.")
            paths.last_step = int(min(n_steps, 2 * paths.last_step))
    paths.add_remaining_steps(task.horizon or math.inf)
    return paths, Visits(*map(np.concatenate, zip(*visits, strict=True)))


def _estimate(
    task: DatasetTask, starts: np.ndarray, returns: np.ndarray, lengths: np.ndarray
) -> Estimate:
    """Return some paths' mean return. A path's deviation counts for its first state."""
    # The average reward is an episode's mean return divided by its mean length.
    shares = lengths if task.is_average_reward else np.ones_like(lengths)
    mean = returns.sum() / shares.sum()
    n_first_states = task.dataset.first_pairs.shape[0]
    influence = np.bincount(starts, returns - mean * shares, n_first_states) / shares.sum()
    if task.dataset.steps.has_separate_starts:
        influence = np.concatenate([np.zeros(task.dataset.steps.n_episodes), influence])
    return Estimate(float(mean), influence=influence)


def _can_be_modelled(dataset: ContinuousDataset, source: LogSource) -> bool:
    """Return whether the states are amounts, whose changes a network can learn from this log."""
    transitions = source.transitions
    if dataset.states is not None or transitions.layout.has_words:
        return False
    is_too_wide = transitions.observations[0].size > MAX_STATE_SIZE
    n_needed = max(MIN_CONTINUING_STEPS, MIN_CONTINUING_SHARE * len(transitions.t))
    return not is_too_wide and int(np.sum(transitions.next_index >= 0)) >= n_needed


def _fitted_model(transitions: LoggedTransitions) -> "DynamicsModel":
    from labkit.ope.estimators.dynamics import DynamicsModel  # imports torch

    source = transitions.source
    action_ids = transitions.fit.task.dataset.action_ids
    key = (transitions.seed, action_ids is None)
    if key not in source.models:
        source.models[key] = DynamicsModel(
            source.transitions, action_ids, transitions.seed, transitions.progress
        )
    return source.models[key]


def _roll_out(
    transitions: LoggedTransitions, policy: PolicyFunction
) -> tuple[dict[str, Estimate], list[str]]:
    """Return each variant's estimate, and any warnings."""
    task = transitions.fit.task
    source = transitions.source
    model = _fitted_model(transitions)
    rng = np.random.default_rng([transitions.seed, 2])
    all_starts = []
    rounds: list[Paths] = []
    while len(rounds) < MAX_ROUNDS and sum(paths.work for paths in rounds) < STEP_BUDGET:
        starts = rng.permutation(len(source.transitions.first_index))[:MAX_PATHS]
        starts = np.tile(starts, math.ceil(MIN_PATHS / len(starts)))
        paths, visits = _simulate(task, source, policy, model, starts, rng)
        all_starts.append(starts)
        rounds.append(paths)

    returns = np.hstack([paths.returns.reshape(len(VARIANTS), -1) for paths in rounds])
    lengths = np.hstack([paths.lengths.reshape(len(VARIANTS), -1) for paths in rounds])
    estimates = {
        name: _estimate(task, np.concatenate(all_starts), returns[row], lengths[row])
        for row, name in enumerate(VARIANTS)
    }
    return estimates, rollout_warnings(source.transitions, visits)  # one round's visits are enough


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
            function = source.restarted_policy()
            source.check_policy_is_unchanged(function, dataset)
            source.rollouts.setdefault(key, _roll_out(transitions, function))
        except PolicyError as error:
            transitions.warnings.append(
                f"The dynamics model could not check this estimate: {error}"
            )
            return None
    estimates, warnings = source.rollouts[key]
    transitions.warnings += warnings
    return estimates
