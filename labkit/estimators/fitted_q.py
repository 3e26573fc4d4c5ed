"""Fitted Q evaluation: each network's mean action value at the first pairs."""

from labkit.estimators.study import Estimate, Study


def fitted_q(study: Study) -> dict[str, Estimate]:
    task, critics = study.task, study.critics
    if (
        critics is None or task.is_average_reward
    ):  # a reward per step has no action values to read it from
        return {}
    values = task.offset + critics.worth @ study.design.mrp.start / task.effective_horizon
    return {f"fitted Q, network {i}": Estimate(float(v)) for i, v in enumerate(values, 1)}
