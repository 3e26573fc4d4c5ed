"""The estimates from a dynamics model: the target policy's mean return in simulated episodes."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from labkit.ope.estimators.interface import Estimate, LoggedTransitions
from labkit.ope.estimators.unlogged_states import Visits, rollout_warnings
from labkit.ope.logs.arrays import flatten_rows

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


def _n_steps_that_matter(gamma: float, horizon: int | None) -> float:
    """Return the steps that hold all but the last of the discounted weight. They may be endless."""
    if gamma == 0:
        return 1
    discounted = math.inf if gamma == 1 else math.log(TAIL_WEIGHT, gamma) // 1 + 1
    return min(horizon or math.inf, discounted)


class _NotSettled(Exception):
    """The simulated reward was still changing at the last step that is allowed."""


def _simulate(
    transitions: LoggedTransitions,
    policy: Any,
    model: "DynamicsModel",
    starts: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Paths, Visits]:
    """Follow the policy from each of `starts` in each variant. A variant's paths are adjacent."""
    first_states = flatten_rows(transitions.first_observations[starts])
    states = np.tile(first_states, (len(VARIANTS), 1)).astype(float)
    variants = [variant for variant in VARIANTS.values() for _ in starts]
    mixtures = np.array([variant.mixture for variant in variants], dtype=np.float32).T
    has_all_noise = np.array([[variant.all_residuals_are_random] for variant in variants])
    noise_shares = np.where(has_all_noise, 1, model.random_share)

    n_steps = _n_steps_that_matter(transitions.gamma, transitions.horizon)
    paths = Paths(len(states), transitions.gamma, int(min(n_steps, MIN_STEPS_TO_SETTLE)))
    visits = []
    while paths.n_steps < paths.last_step and paths.weights.any():
        rows = paths.running
        actions = policy(states[rows], rng)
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
                raise _NotSettled
            paths.last_step = int(min(n_steps, 2 * paths.last_step))
    paths.add_remaining_steps(transitions.horizon or math.inf)
    return paths, Visits(*map(np.concatenate, zip(*visits, strict=True)))


def _estimate(
    transitions: LoggedTransitions, starts: np.ndarray, returns: np.ndarray, lengths: np.ndarray
) -> Estimate:
    """Return some paths' mean return. A path's deviation counts for its first state."""
    # The average reward is an episode's mean return divided by its mean length.
    shares = lengths if transitions.fit.is_average_reward else np.ones_like(lengths)
    mean = returns.sum() / shares.sum()
    n_first_states = len(transitions.first_observations)
    influence = np.bincount(starts, returns - mean * shares, n_first_states) / shares.sum()
    if transitions.has_separate_starts:
        influence = np.concatenate([np.zeros(transitions.n_episodes), influence])
    return Estimate(float(mean), influence=influence)


def _can_be_modelled(transitions: LoggedTransitions) -> bool:
    """Return whether the states are amounts, whose changes a network can learn from this log."""
    if not transitions.has_continuous_states:
        return False
    continues = ~transitions.terminals
    is_too_wide = transitions.first_observations[0].size > MAX_STATE_SIZE
    n_needed = max(MIN_CONTINUING_STEPS, MIN_CONTINUING_SHARE * len(continues))
    return not is_too_wide and int(continues.sum()) >= n_needed


def _fitted_model(transitions: LoggedTransitions) -> "DynamicsModel":
    from labkit.ope.estimators.dynamics import DynamicsModel  # imports torch

    key = (__name__, transitions.seed, transitions.action_ids is None)
    if key not in transitions.log_cache:
        transitions.log_cache[key] = DynamicsModel(transitions)
    return transitions.log_cache[key]


def _roll_out(transitions: LoggedTransitions) -> tuple[dict[str, Estimate], list[str]]:
    """Return each variant's estimate, and any warnings."""
    policy = transitions.simulated_policy()
    model = _fitted_model(transitions)
    rng = np.random.default_rng([transitions.seed, 2])
    all_starts = []
    rounds: list[Paths] = []
    while len(rounds) < MAX_ROUNDS and sum(paths.work for paths in rounds) < STEP_BUDGET:
        starts = rng.permutation(len(transitions.first_observations))[:MAX_PATHS]
        starts = np.tile(starts, math.ceil(MIN_PATHS / len(starts)))
        paths, visits = _simulate(transitions, policy, model, starts, rng)
        all_starts.append(starts)
        rounds.append(paths)

    returns = np.hstack([paths.returns.reshape(len(VARIANTS), -1) for paths in rounds])
    lengths = np.hstack([paths.lengths.reshape(len(VARIANTS), -1) for paths in rounds])
    estimates = {
        name: _estimate(transitions, np.concatenate(all_starts), returns[row], lengths[row])
        for row, name in enumerate(VARIANTS)
    }
    return estimates, rollout_warnings(transitions.observations, visits)  # one round's are enough


def model_rollouts(transitions: LoggedTransitions, policy: Any) -> dict[str, Estimate] | None:
    """Return the policy's return in a model that shares only the log with the other estimators.

    It goes with learned features. On a table, a model of counts would repeat the closed form.
    """
    if not (transitions.fit.q_values and _can_be_modelled(transitions)):
        return None

    # A policy may have random numbers of its own, so a second simulation would give other results.
    key = (__name__, transitions.seed, transitions.gamma)
    if key not in transitions.task_cache:
        try:
            transitions.task_cache.setdefault(key, _roll_out(transitions))
        except _NotSettled:
            transitions.warnings.append(
                "The dynamics model could not check this estimate: its mean reward had not settled "
                f"after {MAX_STEPS:,} steps."
            )
            return None
    estimates, warnings = transitions.task_cache[key]
    transitions.warnings.extend(warnings)
    return estimates
