"""What `evaluate` concludes on a continuous log: every estimator's opinion, and their middle."""

import numpy as np
from scipy import special

from labkit.estimators.bounds import possible_values
from labkit.estimators.closed_form import closed_form, closed_form_by_network
from labkit.estimators.doubly_robust import doubly_robust
from labkit.estimators.fitted_q import fitted_q
from labkit.estimators.interval import interval
from labkit.estimators.study import Estimate, Estimator, Findings, Study
from labkit.estimators.tables import SAMPLING_ONLY
from labkit.results.report import in_digits

ESTIMATORS: list[Estimator] = [closed_form, closed_form_by_network, fitted_q, doubly_robust]
TYPICAL = 0.8  # the spread is read at this quantile, so that one or two may fail outright
KINSHIP = 2  # the estimators share networks and data, so they err by more than they differ
BAD = 0.1  # a spread, as a share of the value's size

CHECKED = (
    "The estimate is the median of several estimators on learned features. The interval covers the "
    "luck of the sample and their disagreement, and not an error that they all share."
)


def on_pairs(study: Study) -> Findings:
    estimates = {name: each for estimator in ESTIMATORS for name, each in estimator(study).items()}
    if study.critics is None:
        only = estimates["closed form"]
        return Findings(estimates, only, interval(only, study.level), [], SAMPLING_ONLY)
    task, values = study.task, np.array([each.value for each in estimates.values()])
    possible = possible_values(task)
    influences = [each.influence for each in estimates.values() if each.influence is not None]
    influence = sorted(influences, key=np.linalg.norm)[len(influences) // 2]
    middle = Estimate(float(np.clip(np.median(values), *possible)), influence, study.weights)
    typical = np.quantile(abs(values - middle.value), TYPICAL)
    spread = typical / special.ndtri((1 + TYPICAL) / 2)
    luck = np.subtract(interval(middle, study.level), middle.value)
    below, above = np.hypot(luck, special.ndtri((1 + study.level) / 2) * KINSHIP * spread)
    # Where a constant in the rewards only shifts the value, its size means nothing.
    size = task.rows.steps.rewards.std() / 2 if task.offset else abs(middle.value)
    warnings = []
    if spread > max(BAD * size, np.linalg.norm(influence), 1e-9 * abs(middle.value)):
        ends = task.effective_horizon * np.clip([values.min(), values.max()], *possible)
        low, high = (in_digits(end, tuple(ends)) for end in ends)
        warnings.append(
            f"The estimators disagree badly: they range from {low} to {high}. The log may say too "
            "little of where this policy goes. Do not rely on the estimate or on its interval."
        )
    bounds = float(middle.value - below), float(middle.value + above)
    return Findings(estimates, middle, bounds, warnings, CHECKED)
