"""Features tailored to Reacher. docs/methods.md, under "Reacher", says how they were chosen.

The ratio there is a narrow peak around the target policy's mean action. The peak's height depends
on the step, and on how far noise has pushed the arm.
"""

import numpy as np

from labkit.features import basis
from labkit.features.generic import RADIAL_INPUT_GAIN
from labkit.features.maps import FeatureMap, Pairs, whiten

STEP_PEAKS = (0, 1, 2, 4, 9, 20, 49)  # a discounted ratio changes fastest at the start
MEAN_ACTION_WIDTHS = (0.025, 0.05, 0.1)  # in units of torque
RESIDUAL_WIDTHS = (1.15,)  # in units of the policy's standard deviation
WIDE_RESIDUAL_WIDTHS = (2, 4)  # for networks only
VARIANCE_FLOOR = 1e-3  # without it, whitening makes rare rows so long that no useful rate is stable


def _residuals(pairs: Pairs, policy_std: float) -> np.ndarray:
    return (pairs.actions - pairs.means) / policy_std


def _residual_features(pairs: Pairs, policy_std: float, widths: tuple[float, ...]) -> np.ndarray:
    """Return how near each action is to the target policy's mean action."""
    features = basis.radial_basis(_residuals(pairs, policy_std), widths)
    # Where the policy chose the action, the exact expectation has less noise than one draw.
    features[pairs.from_policy] = np.square(widths) / (np.square(widths) + 1)
    return features


def _step_features(pairs: Pairs, peaks: tuple[int, ...]) -> np.ndarray:
    """Return a hat function of the step t for each peak."""
    return np.column_stack([np.interp(pairs.steps, peaks, hat) for hat in np.eye(len(peaks))])


def _mean_action_features(pairs: Pairs) -> np.ndarray:
    """Return how small the policy's mean action is. A small one means that the arm is on course.

    They are 0 at the first step, when noise has not yet moved the arm.
    """
    return basis.radial_basis(pairs.means, MEAN_ACTION_WIDTHS) * (pairs.steps > 0)[:, None]


def tailored_features(
    sample: Pairs,
    policy_std: float,
    step_peaks: tuple[int, ...] = STEP_PEAKS,
    residual_widths: tuple[float, ...] = RESIDUAL_WIDTHS,
) -> FeatureMap:
    """Return a constant, and the products of features of the step, mean action and residual."""

    def products(pairs: Pairs) -> np.ndarray:
        ones = np.ones((len(pairs.steps), 1))
        of_step = _step_features(pairs, step_peaks)
        of_mean_action = np.hstack([ones, _mean_action_features(pairs)])
        of_residual = _residual_features(pairs, policy_std, residual_widths)
        peak_heights = basis.outer_products(of_step, of_mean_action)
        return np.hstack([basis.outer_products(peak_heights, of_residual), ones])

    return whiten(products, sample, "tailored", VARIANCE_FLOOR)


def tailored_inputs(features: FeatureMap, policy_std: float, pairs: Pairs) -> np.ndarray:
    """Return the networks' inputs: the tailored features and their factors.

    Given the observation too, networks do no better.
    """
    # A network is not linear, so it needs the action that was drawn, and not an expectation.
    products = features(pairs._replace(from_policy=False))
    factors = [
        _step_features(pairs, STEP_PEAKS),
        _mean_action_features(pairs),
        basis.radial_basis(_residuals(pairs, policy_std), WIDE_RESIDUAL_WIDTHS),
    ]
    return np.hstack([products, RADIAL_INPUT_GAIN * np.hstack(factors)])
