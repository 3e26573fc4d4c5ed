"""Feature matrices, one row per state-action pair: tables, hats and random features."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

WAVES = 48  # more fit Reacher's 2,000 episodes worse, not better
OBSERVATION_FREQUENCY, STEP_FREQUENCY = 0.1, 1.5
REACH = 3.0  # standardised inputs are squashed into ±3, so that outliers do not shape the features
BUMP_WIDTHS = (1.0, 2.0, 4.0)  # in standard deviations of the target policy's noise
SMALLEST_VARIANCE = 1e-7  # of the largest; below it float32 features are rounding noise


def table(rows: int) -> sparse.csr_array:
    return sparse.eye_array(rows, format="csr")


def hats(states: int, peaks: tuple[int, ...], reach: int, actions: int) -> sparse.csr_array:
    """Triangles over the states, with separate weights for each action."""
    heights = np.maximum(0, 1 - abs(np.arange(states)[:, None] - np.array(peaks)) / reach)
    return sparse.csr_array(np.kron(heights, np.eye(actions)))


def waves(frequencies: np.ndarray, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """Random Fourier features, given the frequencies' standard deviation on each input."""
    directions = rng.normal(size=(len(frequencies), WAVES)) * frequencies[:, None]
    phases = rng.uniform(0, 2 * np.pi, WAVES)
    directions[:, 0] = phases[0] = 0  # the first wave is constant
    return lambda inputs: np.cos(REACH * np.tanh(inputs / REACH) @ directions + phases)


def tamed(rows: np.ndarray) -> np.ndarray:
    """Whitened rows with the long ones shortened: one rare row can otherwise derail SGD."""
    return rows / np.sqrt(1 + np.square(rows).mean(axis=1, keepdims=True))


def bumps(residuals: np.ndarray) -> np.ndarray:
    """Gaussian bumps around the policy's mean action, of residuals in units of its noise."""
    distance = np.square(residuals).sum(axis=1, keepdims=True)
    return np.exp(-distance / 2 / np.square(BUMP_WIDTHS))


def crossed(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Every product of a left feature and a right one, row by row."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def whitening(sample: np.ndarray) -> np.ndarray:
    """The matrix that gives the sample's columns unit second moment, less the dependent ones."""
    variances, directions = np.linalg.eigh(sample.T @ sample / len(sample))
    kept = variances > SMALLEST_VARIANCE * variances[-1]
    return directions[:, kept] / np.sqrt(variances[kept])
