"""From the estimators' results to one estimate and interval, for each kind of task.

docs/estimates.md has the reasoning, under "The interval".
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from labkit.ope import coverage
from labkit.ope.datasets import DiscreteLog
from labkit.ope.estimators import ESTIMATORS
from labkit.ope.estimators.base import Estimate, EstimatorInputs
from labkit.ope.estimators.dice import closed_form
from labkit.ope.interval import bootstrap_interval, possible_values
from labkit.ope.report import format_estimate
from labkit.tasks.dataset import NEGLIGIBLE, ContinuousDataset
from labkit.tasks.finite import TOTAL_REWARD_ADVICE, FiniteTask, explain_zero_average_reward

SPREAD_QUANTILE = 0.8  # the estimates' spread is read here, so one or two may fail without harm
INFLATION_FACTOR = 2  # the estimators share networks and data, so they err by more than they differ
MAX_RELATIVE_SPREAD = 0.1  # of the value's size; past this, the estimate is of little use

EXACT_NOTE = "The task's model is known, so nothing is sampled and the interval is a point."
SAMPLING_NOTE = (
    "The interval comes from resampling whole episodes. It covers sampling error. It does not "
    "cover the bias of the features, or anything that the data lacks."
)
MISSING_PAIRS_NOTE = (
    "The interval comes from resampling whole episodes. It is widened to allow for the pairs that "
    "were never logged, assuming that their rewards lie in the range of the logged ones."
)
MEDIAN_NOTE = (
    "The estimate is the median of several estimators on learned features. The interval covers "
    "sampling error and their disagreement. It does not cover an error that they all share."
)
AVERAGE_REWARD_NOTE = f"At γ = 1 the answer is the reward per step. {TOTAL_REWARD_ADVICE}"


class Conclusion(NamedTuple):
    """What `evaluate` concludes, in rewards per step."""

    estimates: dict[str, Estimate]
    reported: Estimate  # has the weights of a density ratio
    interval: tuple[float, float]
    warnings: list[str]
    note: str  # says what the interval covers


def for_finite_task(task: FiniteTask) -> Conclusion:
    """The model is known, so the answer is exact."""
    warnings = []
    earns_nothing = not task.rewards[task.occupancy > 0].any()
    if task.is_average_reward and earns_nothing:
        state_rewards = (task.policy * task.rewards).sum(axis=1)
        explanation = explain_zero_average_reward(task.chain, task.start, state_rewards)
        if explanation:
            warnings.append(explanation)
    exact = Estimate(task.true_value, weights=task.true_ratio)
    return Conclusion({"exact": exact}, exact, (exact.value, exact.value), warnings, EXACT_NOTE)


def for_discrete_log(inputs: EstimatorInputs, table: DiscreteLog, level: float) -> Conclusion:
    """The closed form is the estimate, and the pairs that were never logged widen its interval."""
    task = inputs.task
    estimates = closed_form(inputs)
    (estimate,) = estimates.values()
    assert estimate.weights is not None
    ratio = inputs.ratio_of(estimate.weights)
    missing = coverage.find_missing_pairs(table, task.gamma)

    warnings = coverage.table_warnings(table, ratio, missing)
    reward_sizes = abs(table.steps.rewards)
    misses_every_reward = ratio @ reward_sizes < NEGLIGIBLE * reward_sizes.sum()
    if task.is_average_reward and misses_every_reward:
        warnings.append(
            "At γ = 1 the policy ends up in absorbing states that pay nothing, so the reward per "
            f"step is 0. {TOTAL_REWARD_ADVICE}"
        )

    least, most = coverage.values_with_missing_pairs(task, estimate.value, missing)
    if inputs.matrix.is_table:
        below = max(estimate.value - least, 0)
        above = max(most - estimate.value, 0)
    else:  # with a user's features the estimate need not lie in that range, so it is centred
        below = above = (most - least) / 2
    low, high = bootstrap_interval(estimate, level)

    note = MISSING_PAIRS_NOTE if missing.probability > coverage.MAX_MISSING_SHARE else SAMPLING_NOTE
    if task.is_average_reward:
        note += f" {AVERAGE_REWARD_NOTE}"
    return Conclusion(
        estimates, estimate, (float(low - below), float(high + above)), warnings, note
    )


def _disagreement_warnings(
    inputs: EstimatorInputs, values: np.ndarray, median: Estimate, spread: float
) -> list[str]:
    task = inputs.task
    # Where a constant in the rewards only shifts the value, the value's own size means nothing.
    size = task.dataset.steps.rewards.std() / 2 if inputs.offset else abs(median.value)
    standard_error = float(np.linalg.norm(np.asarray(median.influence)))
    tolerance = max(MAX_RELATIVE_SPREAD * size, standard_error, NEGLIGIBLE * abs(median.value))
    if not spread > tolerance:
        return []
    low, high = task.effective_horizon * np.clip(
        [values.min(), values.max()], *possible_values(task)
    )
    return [
        f"The estimators disagree badly: they range from {format_estimate(low, (low, high))} to "
        f"{format_estimate(high, (low, high))}. The log may say too little of where this policy "
        "goes. Do not rely on the estimate or on its interval."
    ]


def for_continuous_log(
    inputs: EstimatorInputs, dataset: ContinuousDataset, level: float
) -> Conclusion:
    """The median of the estimators is the estimate, and their disagreement widens its interval."""
    estimates: dict[str, Estimate] = {}
    for estimator in ESTIMATORS:
        estimates |= estimator(inputs)
    warnings = coverage.extrapolation_warnings(inputs, dataset)
    if inputs.networks is None:
        estimate = estimates["closed form"]
        interval = bootstrap_interval(estimate, level)
        return Conclusion(estimates, estimate, interval, warnings, SAMPLING_NOTE)

    values = np.array([estimate.value for estimate in estimates.values()])
    influences = [each.influence for each in estimates.values() if each.influence is not None]
    influences.sort(key=np.linalg.norm)
    median = Estimate(
        value=float(np.clip(np.median(values), *possible_values(inputs.task))),
        influence=influences[len(influences) // 2],
        weights=inputs.weights,
    )
    # The spread is the standard deviation of a normal distribution with the same quantile.
    distance = np.quantile(abs(values - median.value), SPREAD_QUANTILE)
    spread = distance / special.ndtri((1 + SPREAD_QUANTILE) / 2)
    warnings += _disagreement_warnings(inputs, values, median, spread)

    sampling_margins = np.subtract(bootstrap_interval(median, level), median.value)
    disagreement_margin = special.ndtri((1 + level) / 2) * INFLATION_FACTOR * spread
    below, above = np.hypot(sampling_margins, disagreement_margin)
    interval = (float(median.value - below), float(median.value + above))
    return Conclusion(estimates, median, interval, warnings, MEDIAN_NOTE)
