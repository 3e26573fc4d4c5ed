"""The estimates that start from the Q networks' action values: fitted Q, and doubly robust."""

from typing import Any

import numpy as np

from labkit.ope.estimators.interface import Estimate, LoggedTransitions, from_value
from labkit.ope.estimators.shared_fit import SharedFit


def _direct(fit: SharedFit) -> dict[str, Estimate]:
    """Return each network's mean action value at the first pairs."""
    if fit.is_average_reward:  # action values do not give that
        return {}
    estimates = {}
    for number, q_values in enumerate(fit.q_values, start=1):
        value = fit.offset + fit.process.start @ q_values / fit.effective_horizon
        estimates[f"fitted Q, network {number}"] = from_value(fit, value)
    return estimates


def _doubly_robust(fit: SharedFit) -> dict[str, Estimate]:
    """Return fitted Q plus its temporal-difference errors, averaged under the density ratio."""
    mrp = fit.process
    logged = slice(fit.n_steps)
    restart, mass = mrp.restart_and_mass(fit.gamma)
    # The features span each network's Q, so the closed form's own ratio would only give the closed
    # form back. Clipped at 0 and normalised, it makes the correction a true average of the errors.
    ratio = np.maximum(fit.ratio, 0)
    ratio /= np.mean(ratio * mass[logged]) or 1

    estimates = {}
    for number, q_values in enumerate(fit.q_values, start=1):
        q_first = mrp.start @ q_values
        q_next = mrp.successors @ q_values
        if fit.is_average_reward:  # the first pairs count only where an episode restarts
            q_next += restart * q_first
            start_share = ratio @ restart[logged] / len(ratio)
            direct_estimate = 0.0
        else:
            start_share = 1 / fit.effective_horizon
            direct_estimate = start_share * q_first
        td_error = (mrp.rewards - fit.offset + fit.gamma * q_next - q_values)[logged]
        correction = np.mean(ratio * td_error)
        value = fit.offset + correction + direct_estimate
        step_terms = ratio * (td_error - correction * mass[logged])
        influence = fit.episode_influence(step_terms, start_share * q_values)
        estimates[f"doubly robust, network {number}"] = from_value(fit, value, influence)
    return estimates


def fitted_q(transitions: LoggedTransitions, policy: Any) -> dict[str, Estimate]:
    """Return the family's estimates. The policy's actions are already among the task's rows."""
    fit = transitions.fit
    if not fit.q_values:
        return {}
    return _direct(fit) | _doubly_robust(fit)
