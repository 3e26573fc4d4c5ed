"""The basis functions that the built-in features are made of."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

INPUT_LIMIT = 3.0  # standard deviations; past this an input is an outlier


def one_hot_table(n_pairs: int) -> sparse.csr_array:
    """Return tabular features: each pair has a weight of its own."""
    return sparse.eye_array(n_pairs, format="csr")


def hat_functions(
    n_states: int, n_actions: int, peaks: tuple[int, ...], half_width: int
) -> sparse.csr_array:
    """Return triangular features over the states, with separate weights for each action."""
    distances = abs(np.arange(n_states)[:, None] - np.array(peaks))
    heights = np.maximum(0, 1 - distances / half_width)
    return sparse.csr_array(np.kron(heights, np.eye(n_actions)))


def embeddings(n_ids: int, max_size: int) -> np.ndarray:
    """Return a vector for each id: one-hot, or random if one-hot would be longer than `max_size`.

    Either way, the entries have a mean square of 1.
    """
    if n_ids <= max_size:
        return np.eye(n_ids, dtype=np.float32) * np.float32(np.sqrt(n_ids))
    return np.random.default_rng(0).standard_normal((n_ids, max_size), dtype=np.float32)


def soft_clip(inputs: np.ndarray) -> np.ndarray:
    """Return standardised inputs with their outliers pulled in smoothly."""
    return INPUT_LIMIT * np.tanh(inputs / INPUT_LIMIT)


def _cosines(frequencies: np.ndarray, phases: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return np.cos(soft_clip(inputs) @ frequencies + phases)


def random_fourier(
    frequency_stds: np.ndarray, n_features: int, rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that gives random Fourier features of its inputs. The first is constant.

    `frequency_stds` has one entry for each input. A lower one makes the features smoother in it.
    """
    frequencies = rng.normal(size=(len(frequency_stds), n_features)) * frequency_stds[:, None]
    phases = rng.uniform(0, 2 * np.pi, n_features)
    frequencies[:, 0] = 0
    phases[0] = 0
    return partial(_cosines, frequencies, phases)


def shorten_long_rows(rows: np.ndarray) -> np.ndarray:
    """Return whitened rows with the long ones scaled down. One rare row can make SGD diverge."""
    return rows / np.sqrt(1 + np.square(rows).mean(axis=1, keepdims=True))


def radial_basis(vectors: np.ndarray, widths: ArrayLike) -> np.ndarray:
    """Return a Gaussian radial basis function of the vectors, centred on 0, for each width."""
    squared_length = np.square(vectors).sum(axis=1, keepdims=True)
    return np.exp(-squared_length / 2 / np.square(widths))


def outer_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return every product of a left feature and a right feature, row by row."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
