"""Fitted Q, corrected by its own temporal-difference errors as the density ratio weighs them.

The features span each network's Q, so the closed form's own ratio would only give the closed form
back. Cut off at 0 and scaled to a mass of 1, it makes the correction a true average of the errors.
"""

import numpy as np

from labkit.estimators.study import Estimate, Study


def doubly_robust(study: Study) -> dict[str, Estimate]:
    task, flow, critics = study.task, study.design.mrp, study.critics
    if critics is None:
        return {}
    ratio, (restart, mass) = np.maximum(study.ratio, 0), flow.restart_and_mass(task.gamma)
    logged, found = slice(len(ratio)), {}
    ratio /= np.mean(ratio * mass[logged]) or 1
    for i, worth in enumerate(critics.worth, 1):
        first = flow.start @ worth
        onward = flow.successors @ worth + task.is_average_reward * restart * first
        errors = (flow.rewards - task.offset + task.gamma * onward - worth)[logged]
        correction = np.mean(ratio * errors)
        share = (
            ratio @ restart[logged] / len(ratio)
            if task.is_average_reward
            else 1 / task.effective_horizon
        )
        influence = study.influence(ratio * (errors - correction * mass[logged]), share * worth)
        value = task.offset + correction + (0 if task.is_average_reward else share * first)
        found[f"doubly robust, network {i}"] = Estimate(float(value), influence)
    return found
