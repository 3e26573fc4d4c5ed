"""Features tailored to Reacher. docs/methods.md, under "Reacher", says how they were chosen.

The ratio there is a narrow peak around the target policy's mean action. The peak's height depends
on the step, and on how far noise has pushed the arm. The features "tailored" judge that by the size
of the mean action. The features "inverse_model" ask a network that was fitted to the log.
"""

from typing import Any

import numpy as np

from labkit.tasks.features import basis
from labkit.tasks.features.generic import RADIAL_INPUT_GAIN
from labkit.tasks.features.maps import FeatureMap, PairFunction, Pairs, whiten

STEP_PEAKS = (0, 1, 2, 4, 9, 20, 49)  # a discounted ratio changes fastest at the start
MEAN_ACTION_WIDTHS = (0.025, 0.05, 0.1)  # in units of torque
# The widths of functions of a residual are in units of the policy's standard deviation.
TAILORED_WIDTH = 1.15
CANDIDATE_WIDTHS = 1.15 ** np.arange(11)  # from 1 to 4
PAST_NOISE_WIDTHS = (1.05, 2.1)  # the inverse model's features multiply these by the peak's width
WIDE_RESIDUAL_WIDTHS = (2, 4)  # for networks only
# Without a floor, whitening makes rare rows so long that no useful rate is stable.
TAILORED_VARIANCE_FLOOR = 1e-3
INVERSE_MODEL_VARIANCE_FLOOR = 3e-4


def _residuals(pairs: Pairs, policy_std: float) -> np.ndarray:
    return (pairs.actions - pairs.means) / policy_std


def _mean_under_policy(widths: Any) -> Any:
    """Return the mean of a radial basis function of the residual, under the target policy."""
    return np.square(widths) / (np.square(widths) + 1)


def _best_width(sample: Pairs, policy_std: float) -> float:
    """Return the width of the peak that is nearest to the ratio of the residuals' densities.

    At its best height, a peak k has a squared error of a constant minus E_π[k]² / E_d[k²].
    """
    peaks = basis.radial_basis(_residuals(sample, policy_std), CANDIDATE_WIDTHS)
    gains = _mean_under_policy(CANDIDATE_WIDTHS) ** 2 / np.square(peaks).mean(axis=0)
    return float(CANDIDATE_WIDTHS[gains.argmax()])


def _residual_feature(pairs: Pairs, policy_std: float, width: float) -> np.ndarray:
    """Return how near each action is to the target policy's mean action."""
    feature = basis.radial_basis(_residuals(pairs, policy_std), [width])
    # Where the policy chose the action, the exact expectation has less noise than one draw.
    feature[pairs.from_policy] = _mean_under_policy(width)
    return feature


def _step_features(pairs: Pairs) -> np.ndarray:
    """Return a hat function of the step t for each peak."""
    hats = np.eye(len(STEP_PEAKS))
    return np.column_stack([np.interp(pairs.steps, STEP_PEAKS, hat) for hat in hats])


def _mean_action_features(pairs: Pairs) -> np.ndarray:
    """Return how small the policy's mean action is. A small one means that the arm is on course.

    They are 0 at the first step, when noise has not yet moved the arm.
    """
    return basis.radial_basis(pairs.means, MEAN_ACTION_WIDTHS) * (pairs.steps > 0)[:, None]


def _peaks(pairs: Pairs, of_state: np.ndarray, of_residual: np.ndarray) -> np.ndarray:
    """Return every product of features of the step, of the state, and of the residual."""
    ones = np.ones((len(pairs.steps), 1))
    heights = basis.outer_products(_step_features(pairs), np.hstack([ones, of_state]))
    return heights * of_residual


def tailored_features(sample: Pairs, policy_std: float) -> FeatureMap:
    """Return peaks whose heights depend on the step and the mean action, and a constant."""

    def features(pairs: Pairs) -> np.ndarray:
        of_residual = _residual_feature(pairs, policy_std, TAILORED_WIDTH)
        peaks = _peaks(pairs, _mean_action_features(pairs), of_residual)
        return np.column_stack([peaks, np.ones(len(peaks))])

    return whiten(features, sample, "tailored", TAILORED_VARIANCE_FLOOR)


def inverse_model_features(
    sample: Pairs, policy_std: float, inverse_model: PairFunction
) -> FeatureMap:
    """Return peaks whose heights depend on the step and the past noise, a constant, and the step.

    `inverse_model` predicts the residuals that led to each state.
    """
    width = _best_width(sample, policy_std)

    def features(pairs: Pairs) -> np.ndarray:
        past_residuals = inverse_model(pairs) / policy_std
        of_past_noise = basis.radial_basis(past_residuals / width, PAST_NOISE_WIDTHS)
        peaks = _peaks(pairs, of_past_noise, _residual_feature(pairs, policy_std, width))
        # With the step alone, the critic can check how the weight is shared between early and late.
        return np.column_stack([peaks, np.ones(len(peaks)), pairs.steps / STEP_PEAKS[-1]])

    return whiten(features, sample, "inverse-model", INVERSE_MODEL_VARIANCE_FLOOR)


def network_inputs(
    features: FeatureMap, policy_std: float, inverse_model: PairFunction, pairs: Pairs
) -> np.ndarray:
    """Return the networks' inputs: the inverse model's features, and some simpler ones.

    Given the observation too, networks memorise the log.
    """
    # A network is not linear, so it needs the action that was drawn, and not an expectation.
    products = features(pairs._replace(from_policy=False))
    factors = [
        _step_features(pairs),
        basis.radial_basis(inverse_model(pairs) / policy_std, PAST_NOISE_WIDTHS),
        _mean_action_features(pairs),
        basis.radial_basis(_residuals(pairs, policy_std), WIDE_RESIDUAL_WIDTHS),
    ]
    return np.hstack([products, RADIAL_INPUT_GAIN * np.hstack(factors)])
