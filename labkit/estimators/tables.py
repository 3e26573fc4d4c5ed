"""What `evaluate` concludes where states and actions are discrete: on a model, or on a log."""

import numpy as np

from labkit.estimators import table_coverage
from labkit.estimators.closed_form import closed_form
from labkit.estimators.interval import interval
from labkit.estimators.study import Estimate, Findings, Study
from labkit.tasks.base import Task
from labkit.tasks.finite import FOR_THE_TOTAL, FiniteTask, absorbed
from labkit.tasks.table_rows import TableRows

EXACT = "The task's model is known, so nothing is sampled and the interval is a point."
SAMPLING_ONLY = (
    "The interval comes from resampling whole episodes. It covers the luck of the sample, and not "
    "the bias of the features or of anything that the data lacks."
)
WITH_MISSING = (
    "The interval comes from resampling whole episodes, widened by what the pairs that were never "
    "logged could be worth, if their rewards lie within the logged ones."
)
PER_STEP = f" At γ = 1 the answer is the reward per step. {FOR_THE_TOTAL}"


def on_a_model(task: Task) -> Findings:
    assert isinstance(task, FiniteTask)
    value, warnings = task.true_value, []
    if task.is_average_reward and task.rewards.any() and not task.rewards[task.occupancy > 0].any():
        warnings.append(absorbed(task.chain, task.start, (task.policy * task.rewards).sum(axis=1)))
    exact = Estimate(value, weights=task.true_ratio)
    return Findings({"exact": exact}, exact, (value, value), [w for w in warnings if w], EXACT)


def on_a_table(study: Study) -> Findings:
    """The study's features are the table, unless the user brought their own."""
    task, rows, estimates = study.task, study.task.rows, closed_form(study)
    (found,) = estimates.values()
    assert isinstance(rows, TableRows) and found.weights is not None
    ratio = study.design.outputs(np.arange(len(rows.steps.t)), found.weights)
    lost, earned = table_coverage.until_missing(rows, task.gamma)
    warnings = table_coverage.gaps(rows, ratio, lost)
    if (
        task.is_average_reward
        and rows.steps.rewards.any()
        and ratio @ abs(rows.steps.rewards) < 1e-9 * abs(rows.steps.rewards).sum()
    ):
        warnings.append(
            "At γ = 1 the policy ends up in absorbing states that pay nothing, so the reward per "
            f"step is 0. {FOR_THE_TOTAL}"
        )
    least, most = table_coverage.span(task, found.value, lost, earned) - found.value
    if not study.design.is_table:  # a user's features do not estimate the part that is known
        least, most = (least - most) / 2, (most - least) / 2
    low, high = interval(found, study.level)
    bounds = float(low + min(least, 0)), float(high + max(most, 0))
    note = WITH_MISSING if lost > table_coverage.UNSEEN_SHARE else SAMPLING_ONLY
    return Findings(estimates, found, bounds, warnings, note + PER_STEP * task.is_average_reward)
