"""The density-ratio estimate: GradientDICE's limit in closed form, with its influence function.

The estimate is a smooth function of means over the data. So, to first order, resampling the
episodes moves it by the sum of their influences. That costs one more pass, and no new fit.
"""

from typing import Any

import numpy as np

from labkit.methods import Sample, gradientdice_slopes
from labkit.ope.estimators.interface import Estimate, LoggedTransitions, from_value
from labkit.ope.estimators.shared_fit import LAMBDA, SharedFit
from labkit.solvers.exact import limit_weights
from labkit.solvers.tabular import TableSolution
from labkit.tasks.feature_matrix import Moments


def _tabular_estimate(fit: SharedFit, solution: TableSolution) -> Estimate:
    """With a table, a step's influence is its temporal-difference error, weighted by τ."""
    mrp = fit.process
    gamma = fit.gamma
    ratio = fit.predict(solution.ratio)
    q_values = fit.predict(solution.q_values)
    value = float((mrp.sampling * mrp.rewards) @ ratio)
    td_error = mrp.rewards - value * mrp.mass(gamma) + gamma * mrp.successors @ q_values - q_values
    influence = fit.episode_influence(ratio * td_error, solution.start_share * q_values)
    return from_value(fit, value, influence)


def _linear_estimate(fit: SharedFit) -> Estimate:
    """The limit solves Gθ + g = 0, so a step's update u moves θ by −G⁻¹u.

    The value then moves by adjoint · u, where the adjoint solves one system in Gᵀ for all steps.
    """
    mrp = fit.process
    gamma = fit.gamma
    moments = fit.moments
    w = fit.weights
    k = len(w)
    kappa = np.linalg.solve(moments.C, moments.first - moments.A @ w)
    eta = moments.v @ w - 1
    G, _ = moments.expected_update(LAMBDA, fit.ridge)
    value_gradient = np.concatenate([np.zeros(k), moments.reward, [0]])
    adjoint = -np.linalg.solve(G.T, value_gradient)

    # One pass over the data gives all four linear models on every row.
    all_weights = np.column_stack([w, kappa, adjoint[:k], adjoint[k:-1]])
    outputs = fit.predict(all_weights)
    ratio, f, adjoint_f, adjoint_ratio = outputs.T
    restart, mass = mrp.restart_and_mass(gamma)

    def at_successor(per_row: np.ndarray) -> np.ndarray:
        return mrp.successors @ per_row + restart * (mrp.start @ per_row)

    slopes = gradientdice_slopes(Sample(ratio, f, at_successor(f), 0.0, eta, gamma, LAMBDA, mass))
    step_terms = ratio * (mrp.rewards - fit.offset) - adjoint_ratio * slopes.ratio
    step_terms += (
        adjoint[-1] * slopes.eta + adjoint_f * slopes.f + at_successor(adjoint_f) * slopes.f_next
    )
    # A first pair enters through the (1 − γ) term, and as the successor of each restart.
    restart_weights = gamma * mrp.sampling * restart
    first_terms = (1 - gamma + restart_weights @ ratio) * adjoint_f
    first_terms -= (restart_weights @ adjoint_ratio) * f

    value = float(fit.offset + moments.reward @ w)
    return from_value(fit, value, fit.episode_influence(step_terms, first_terms))


def closed_form(fit: SharedFit) -> Estimate:
    """Return the estimate of GradientDICE's limit, on all the features."""
    solution = fit.table_solution
    return _linear_estimate(fit) if solution is None else _tabular_estimate(fit, solution)


def _closed_form_by_network(fit: SharedFit) -> dict[str, Estimate]:
    """Return the estimate of GradientDICE's limit on each Q network's features alone."""
    estimates = {}
    for number, basis in enumerate(fit.subspaces, start=1):
        joined = fit.moments
        moments = Moments(
            A=basis.T @ joined.A @ basis,
            C=basis.T @ joined.C @ basis,
            v=joined.v @ basis,
            first=joined.first @ basis,
            reward=joined.reward @ basis,
        )
        value = fit.offset + moments.reward @ limit_weights(moments, LAMBDA, fit.ridge)
        estimates[f"closed form, network {number}"] = from_value(fit, value)
    return estimates


def gradientdice(transitions: LoggedTransitions, policy: Any) -> dict[str, Estimate]:
    """Return the family's estimates. The policy's actions are already among the task's rows."""
    return {"closed form": closed_form(transitions.fit), **_closed_form_by_network(transitions.fit)}
