"""How well the data covers the target policy, and the warnings when it does not.

docs/estimates.md lists the warnings.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from labkit._util.display import format_value
from labkit.ope.estimators.shared_fit import SharedFit
from labkit.ope.logs.datasets import DiscreteLog
from labkit.ope.report.interval import possible_returns, possible_values
from labkit.solvers.tabular import solve_sparse
from labkit.tasks.dataset import NEGLIGIBLE, SAMPLE_SIZE, ContinuousDataset, DatasetTask
from labkit.tasks.finite import TOTAL_REWARD_ADVICE

# A mean of fewer terms than these is too far from normal for its interval to hold.
MIN_EPISODES = 20
MIN_EFFECTIVE_STEPS = 100
MIN_REWARDED_STEPS = 10
MIN_VISITS = 10
MIN_EFFECTIVE_STEPS_PER_EPISODE = 0.1  # with fewer, most episodes have no part in the estimate
MAX_THIN_SHARE = 0.01  # of the weight, that may lie on rarely visited pairs or steps
MAX_MISSING_SHARE = 0.002  # of the policy's episodes; one missing pair can be worth a whole return
# Whitened features have mean square 1 on the data. This is five standard deviations away.
MAX_FEATURE_MEAN_SQUARE = 25
NEARLY_ONE = 1 - 1e-6  # stands in for γ = 1, where an episode may never end


class Gaps(NamedTuple):
    """What the log lacks."""

    warnings: list[str]
    margins: np.ndarray  # what that adds to the return's interval, below and above
    lacks_pairs: bool = False  # whether a table lacks enough pairs to matter


def effective_sample_size(weights: np.ndarray) -> float:
    """Return the number of equal weights that would give a mean of the same variance."""
    return float(weights.sum() ** 2 / (np.square(weights).sum() or 1))


def sample_size_warnings(task: DatasetTask, ratio: np.ndarray) -> list[str]:
    """Return warnings if too little data carries the estimate. `ratio` is τ on the logged steps."""
    steps = task.dataset.steps
    rewards = task.dataset.logged_rewards
    n_effective = effective_sample_size(ratio)
    n_rewarded = effective_sample_size(abs(ratio * rewards))
    warnings = []
    if n_effective < max(MIN_EFFECTIVE_STEPS, MIN_EFFECTIVE_STEPS_PER_EPISODE * steps.n_episodes):
        warnings.append(
            f"A few rows carry the weight: {len(ratio):,} logged steps count for about "
            f"{format_value(n_effective, 2)}."
        )
    if not rewards.any():
        warnings.append(
            "No logged step has a reward, so the data cannot show what the policy earns."
        )
    elif np.ptp(rewards) == 0 and not steps.terminated.any():
        warnings.append(
            "Every logged step pays the same reward and no episode terminates, so every policy "
            "gets this estimate. The log cannot show whether a policy can reach a goal or fail."
        )
    elif n_rewarded < MIN_REWARDED_STEPS <= n_effective:
        warnings.append(
            f"A few rows carry the estimate: it rests on about {n_rewarded:.0f} rewarded steps, so "
            "the interval is not to be trusted."
        )
    if steps.n_episodes < MIN_EPISODES:
        warnings.append(f"There are too few episodes to resample well: {steps.n_episodes}.")
    return warnings


def of_continuous_log(fit: SharedFit, dataset: ContinuousDataset) -> Gaps:
    """Return warnings if a continuous log's estimate rests on pairs unlike the logged ones."""
    warnings = []
    rows = np.sort(np.random.default_rng(0).permutation(dataset.policy_rows)[:SAMPLE_SIZE])
    probabilities = (dataset.successors.sum(axis=0) + dataset.first_pairs.sum(axis=0))[rows]
    mean_squares = np.square(fit.matrix.X[rows]).mean(axis=1)
    if np.average(mean_squares, weights=probabilities) > MAX_FEATURE_MEAN_SQUARE:
        warnings.append(
            "The policy goes where the data does not: in the logged states, actions like its "
            "own were rarely taken, so the estimate is an extrapolation."
        )
    steps = dataset.steps
    if steps.horizon is not None:
        weights = abs(fit.ratio)
        is_rarely_reached = np.bincount(steps.t)[steps.t] < MIN_VISITS
        share = weights @ is_rarely_reached / (weights.sum() or 1)
        if share > MAX_THIN_SHARE:
            warnings.append(
                f"The policy outlasts the data: {share:.1%} of the weight is on steps that fewer "
                f"than {MIN_VISITS} logged episodes reach, so the estimate is an extrapolation."
            )
    if dataset.action_ids is None and not np.any(dataset.policy_std):
        warnings.append(
            "The policy is deterministic, so no density ratio exists. The estimate uses logged "
            "actions that are near the policy's own."
        )
    return Gaps(warnings, margins=np.zeros(2))


class MissingPairs(NamedTuple):
    """How the target policy meets the pairs that a table lacks."""

    probability: float  # that an episode reaches one, discounted
    return_before: float  # the expected return until then


def find_missing_pairs(table: DiscreteLog, gamma: float) -> MissingPairs:
    """Follow the policy through the table, until it chooses a pair that was never logged."""
    policy = table.policy_matrix(redistribute=False)
    missing = 1 - policy.sum(axis=1)  # the probability of such a pair, in each state
    if missing.max() < NEGLIGIBLE:
        return MissingPairs(0.0, 0.0)
    # This matrix gives each pair's row the mean of the logged steps with that pair.
    pair_rows = table.n_steps + table.pair_of_step
    shares = 1 / table.visits[table.pair_of_step]
    pair_mean = sparse.csr_array(
        (shares, (pair_rows, np.arange(table.n_steps))), shape=(table.n_rows, table.n_rows)
    )
    if table.steps.horizon is None:
        gamma = min(gamma, NEARLY_ONE)
    chain = policy @ (pair_mean @ table.next_states)
    flow = sparse.eye_array(len(missing)) - gamma * chain.T
    state_visits = solve_sparse(flow, table.first_states.mean(axis=0))
    return_before = state_visits @ policy @ pair_mean @ table.pad(table.steps.rewards)
    return MissingPairs(float(state_visits @ missing), float(return_before))


def values_with_missing_pairs(task: DatasetTask, value: float, missing: MissingPairs) -> np.ndarray:
    """Return the least and the most that the value could be, if no reward is beyond the logged."""
    if missing.probability < NEGLIGIBLE:
        return np.array([value, value])
    if task.is_average_reward:
        return (1 - missing.probability) * value + missing.probability * possible_values(task)
    returns = missing.return_before + missing.probability * possible_returns(task)
    return returns / task.effective_horizon


def table_warnings(table: DiscreteLog, ratio: np.ndarray, missing: MissingPairs) -> list[str]:
    """Return warnings about pairs that were logged rarely or never. `ratio` is τ on each step."""
    warnings = []
    if missing.probability > MAX_MISSING_SHARE:
        warnings.append(
            f"The policy goes where the data does not: in about {min(missing.probability, 1):.1%} "
            "of its episodes it reaches a state-action pair that was never logged. The estimate "
            "uses that state's logged actions in its place, if there are any, and may be biased. "
            "The interval allows for any return that such pairs could give."
        )
    is_rare = table.visits[table.pair_of_step] < MIN_VISITS
    share = ratio @ is_rare / ratio.sum()
    if share > MAX_THIN_SHARE:
        warnings.append(
            f"Coverage is thin: the policy spends {share:.1%} of its time on state-action pairs "
            f"that were logged fewer than {MIN_VISITS} times, so the interval may be too narrow."
        )
    if warnings and table.steps.horizon is not None:
        warnings[-1] += (
            " With a horizon, each step has its own entries in the table. Leave the horizon out if "
            "it hardly matters."
        )
    return warnings


def of_table(fit: SharedFit, table: DiscreteLog, expected_return: float) -> Gaps:
    """Return a discrete log's warnings, and margins for the pairs that were never logged."""
    task = fit.task
    missing = find_missing_pairs(table, task.gamma)
    warnings = table_warnings(table, fit.ratio, missing)
    reward_sizes = abs(table.steps.rewards)
    misses_every_reward = fit.ratio @ reward_sizes < NEGLIGIBLE * reward_sizes.sum()
    if task.is_average_reward and misses_every_reward:
        warnings.append(
            "At γ = 1 the policy ends up in absorbing states that pay nothing, so the reward per "
            f"step is 0. {TOTAL_REWARD_ADVICE}"
        )

    value = expected_return / task.effective_horizon
    least, most = values_with_missing_pairs(task, value, missing)
    if fit.matrix.is_table:
        margins = np.maximum([value - least, most - value], 0)
    else:  # with a user's features the estimate need not lie in that range, so it is centred
        margins = np.full(2, (most - least) / 2)
    return Gaps(warnings, task.effective_horizon * margins, missing.probability > MAX_MISSING_SHARE)
