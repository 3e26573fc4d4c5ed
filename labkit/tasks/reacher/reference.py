"""The reference ratio, for any choice of the target and the behaviour policies.

With the target policy π and the behaviour policies b, the ratio at γ = 1 and step t is

    τ(s, a) = p_π(s | t) π(a | s) / mean over b of p_b(s | t) b(a | s).

The action densities are known Gaussians. A classifier that predicts which policy reached a state
gives the state densities p, up to a common factor that cancels.
"""

import numbers
import reprlib
from typing import Any, NamedTuple

import numpy as np

from labkit.tasks.features.maps import Pairs
from labkit.tasks.reacher.arm import HORIZON
from labkit.tasks.reacher.networks import NOISES

TARGET_NOISES = NOISES[:2]
BEHAVIOUR_NOISES = NOISES[1:]


class Noises(NamedTuple):
    """The standard deviations of the target policy's noise, and of each behaviour policy's."""

    target: float = TARGET_NOISES[0]
    behaviours: tuple[float, ...] = BEHAVIOUR_NOISES


def _matching(value: Any, options: tuple[float, ...]) -> float | None:
    """Return the option that equals the value but for rounding, if there is one."""
    if not isinstance(value, numbers.Real):
        return None
    return next((option for option in options if np.isclose(float(value), option)), None)


def check_noises(target: Any, behaviours: Any) -> Noises:
    """Return a user's choice of policies, if the stored data can serve it."""
    chosen_target = _matching(target, TARGET_NOISES)
    if chosen_target is None:
        raise ValueError(f"target_noise must be 0.05 or 0.1, not {reprlib.repr(target)}")
    given = list(behaviours) if np.iterable(behaviours) else [behaviours]
    matches = [_matching(each, BEHAVIOUR_NOISES) for each in given]
    chosen_behaviours = tuple(noise for noise in BEHAVIOUR_NOISES if noise in matches)
    if not given or len(chosen_behaviours) != len(given):
        raise ValueError(
            f"behaviour_noise must be 0.1, 0.2 or (0.1, 0.2), not {reprlib.repr(behaviours)}"
        )
    return Noises(chosen_target, chosen_behaviours)


def step_shares(gamma: float) -> np.ndarray:
    """Return each step's share of the discounted occupancy, which is in proportion to γᵗ."""
    discounts = gamma ** np.arange(HORIZON, dtype=float)
    return discounts / discounts.sum()


def discount_factors(steps: np.ndarray, gamma: float) -> np.ndarray:
    """Return the ratio at this γ ÷ the ratio at γ = 1. The data gives every step the same share."""
    return HORIZON * step_shares(gamma)[steps.astype(int)]


def ratio(logits: np.ndarray, pairs: Pairs, noises: Noises, gamma: float) -> np.ndarray:
    """Return the reference ratio of the pairs, given the classifier's logits for their states."""
    squared_residuals = np.square(pairs.actions - pairs.means, dtype=float).sum(axis=1)

    def log_density(noise: float) -> np.ndarray:
        """Of (s, a) under one policy, up to a common term. The action has two dimensions."""
        of_action = -squared_residuals / (2 * noise**2) - 2 * np.log(noise)
        return logits[:, NOISES.index(noise)] + of_action

    log_behaviours = [log_density(noise) for noise in noises.behaviours]
    log_data = np.logaddexp.reduce(log_behaviours) - np.log(len(log_behaviours))
    return np.exp(log_density(noises.target) - log_data) * discount_factors(pairs.steps, gamma)
