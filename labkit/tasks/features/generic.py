"""Features for any continuous problem: random Fourier features, and the inputs of networks."""

from collections.abc import Callable

import numpy as np

from labkit._util.threads import serial_blas
from labkit.tasks.features import basis
from labkit.tasks.features.maps import FeatureMap, Pairs, whiten, whitening_matrix
from labkit.tasks.features.scales import Scales

MAX_STATE_FEATURES = 48  # more fit Reacher's 2,000 episodes worse, not better
MAX_FEATURES = 512  # in all; with many action features there are fewer state features
STEP_FREQUENCY = 1.5  # higher than a state's, as a discounted ratio changes quickly with t

# Widths of radial basis functions, in units of the policy's standard deviation.
ACTION_WIDTHS = (1.5,)
RESIDUAL_INPUT_WIDTHS = (1, 2)
MEAN_INPUT_WIDTHS = (0.5, 1, 2)

STATE_INPUT_GAIN = 0.2  # at full size, the networks memorise the logged episodes
RADIAL_INPUT_GAIN = 2  # brings inputs that lie in [0, 1] to about the size of the others
EARLY_STEP_SCALES = (2, 8)  # in steps; a discounted ratio changes fastest at the start


def action_features(scales: Scales, pairs: Pairs) -> np.ndarray:
    """Return a few features of the action.

    The estimate is right if the features span either the ratio or the action values. For a
    continuous action, the radial basis function serves the first, and the quadratic the second.
    """
    if scales.action_ids is not None:
        one_hot = scales.actions(pairs)
        probability = (one_hot * pairs.means).sum(axis=1)
        return np.column_stack([one_hot, probability])
    residuals = scales.residuals(pairs)
    linear = residuals / scales.typical_residual
    quadratic = np.square(linear).mean(axis=1)
    radial = basis.radial_basis(residuals, ACTION_WIDTHS)
    return np.column_stack([np.ones(len(linear)), linear, quadratic, radial])


def fourier_features(
    scales: Scales, of_action: Callable[[Scales, Pairs], np.ndarray] = action_features
) -> FeatureMap:
    """Return the products of the state's random Fourier features and the action's features."""
    sample = scales.sample
    n_action_features = of_action(scales, sample).shape[1]
    min_state_features = 2 if n_action_features > MAX_FEATURES // 2 else 4
    n_state_features = int(
        np.clip(MAX_FEATURES // n_action_features, min_state_features, MAX_STATE_FEATURES)
    )
    # The more state variables there are to cover, the smoother the features must be.
    frequency_stds = [min(scales.state_size**-0.5, 2 / scales.state_size)] * scales.state_size
    if scales.has_horizon:
        frequency_stds.append(STEP_FREQUENCY)
    rng = np.random.default_rng(0)
    fourier = basis.random_fourier(np.array(frequency_stds), n_state_features, rng)

    def of_state(pairs: Pairs) -> np.ndarray:
        return fourier(np.hstack([scales.states(pairs), scales.steps(pairs)]))

    with serial_blas():
        whitening = whitening_matrix(of_state(sample))

    def products(pairs: Pairs) -> np.ndarray:
        state_features = basis.shorten_long_rows(of_state(pairs) @ whitening)
        features = basis.outer_products(state_features, of_action(scales, pairs))
        return np.column_stack([features, np.ones(len(features))])

    return whiten(products, sample, "random Fourier")


def raw_inputs(scales: Scales, pairs: Pairs) -> np.ndarray:
    """Return the state and the action side by side, as the paper's networks take them."""
    return np.hstack([scales.raw_states(pairs), scales.actions(pairs)])


def prepared_inputs(scales: Scales, pairs: Pairs) -> np.ndarray:
    """Return the state, the residual and the policy's mean action, scaled for a small network.

    The mean action says how hard the policy is correcting, and so how far off course the state is.
    """
    residuals = scales.residuals(pairs)
    average_mean = scales.sample.means.mean(axis=0, dtype=float)
    means = (pairs.means - average_mean) / scales.residual_unit

    columns = [STATE_INPUT_GAIN * basis.soft_clip(scales.states(pairs)), scales.steps(pairs)]
    if scales.has_horizon:
        columns.append(RADIAL_INPUT_GAIN * (pairs.steps == 0))
        for scale in EARLY_STEP_SCALES:
            columns.append(RADIAL_INPUT_GAIN * np.exp(-pairs.steps / scale))
    columns.append(residuals / basis.INPUT_LIMIT)
    columns.append(basis.soft_clip(means / 2))
    columns.append(RADIAL_INPUT_GAIN * basis.radial_basis(residuals, RESIDUAL_INPUT_WIDTHS))
    columns.append(RADIAL_INPUT_GAIN * basis.radial_basis(means, MEAN_INPUT_WIDTHS))
    return np.column_stack(columns)
