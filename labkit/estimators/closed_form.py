"""The closed-form estimate on a log, and how it moves when whole episodes are resampled.

The estimate is a smooth function of means over the data, so to first order a resample moves it by
the sum of its episodes' influences. That costs one more pass, not a new fit for each resample.
"""

import numpy as np

from labkit.estimators.study import Estimate, Study
from labkit.methods import Sample, gradientdice
from labkit.solvers.exact import limit_weights
from labkit.solvers.tables import fit_table
from labkit.tasks.mrp import Design, Moments


def _table(design: Design, gamma: float) -> tuple[np.ndarray, ...]:
    """The ratio's weights; and each row's influence as a logged step, and as a first pair."""
    flow, fit = design.mrp, fit_table(design, gamma)
    ratio, worth = design.matrix @ fit.weights, design.matrix @ fit.worth
    value, mass = flow.sampling @ (ratio * flow.rewards), flow.restart_and_mass(gamma)[1]
    surprise = flow.rewards - value * mass + gamma * flow.successors @ worth - worth
    return fit.weights, ratio * surprise, fit.inflow * worth


def _linear(study: Study) -> tuple[np.ndarray, ...]:
    """The same, from Gθ + g = 0: a row's update moves θ by −G⁻¹ times that update."""
    design, gamma, moments, weights = study.design, study.task.gamma, study.moments, study.weights
    flow, k, (G, _) = design.mrp, design.size, moments.expected_update(1.0, study.ridge)
    critic = np.linalg.solve(moments.C, moments.first - moments.A @ weights)
    pull = -np.linalg.solve(G.T, np.r_[np.zeros(k), moments.reward, 0])
    vectors = np.column_stack([weights, critic, pull[:k], pull[k:-1]])
    ratio, f, pull_f, pull_ratio = design.outputs(np.arange(len(flow.start)), vectors).T

    restart, mass = flow.restart_and_mass(gamma)
    f_next, pull_next = (flow.successors @ v + restart * (flow.start @ v) for v in (f, pull_f))
    slopes = gradientdice(Sample(ratio, f, f_next, 0.0, moments.v @ weights - 1, gamma, 1.0, mass))
    as_step = ratio * (flow.rewards - study.task.offset) - pull_ratio * slopes.ratio
    as_step += pull[-1] * slopes.eta + pull_f * slopes.f + pull_next * slopes.f_next
    restarts = gamma * flow.sampling * restart
    return weights, as_step, (1 - gamma + restarts @ ratio) * pull_f - (restarts @ pull_ratio) * f


def closed_form(study: Study) -> dict[str, Estimate]:
    design, task = study.design, study.task
    if design.is_table:
        weights, *parts = _table(design, task.gamma)
        value = design.reward @ weights
    else:
        weights, *parts = _linear(study)
        value = task.offset + study.moments.reward @ weights
    return {"closed form": Estimate(float(value), study.influence(*parts), weights)}


def closed_form_by_network(study: Study) -> dict[str, Estimate]:
    """The same on each network's features alone."""
    (A, C, *vectors), found = study.moments, {}
    for i, span in enumerate(study.critics.spans if study.critics else (), 1):
        own = Moments(span.T @ A @ span, span.T @ C @ span, *(v @ span for v in vectors))
        value = study.task.offset + own.reward @ limit_weights(own, 1.0, study.ridge)
        found[f"closed form, network {i}"] = Estimate(float(value))
    return found
