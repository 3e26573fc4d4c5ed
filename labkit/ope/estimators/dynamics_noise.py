"""The dynamics model's noise: its own residuals, drawn from logged steps like the simulated one.

A world's randomness is seldom normal. It may jump, or stop at a wall, and its entries may move
together. So a whole residual vector is drawn, from the same region of the inputs.
"""

import numpy as np

RESIDUALS_PER_REGION = 150  # on average; fewer would show the noise's shape poorly


def nearest(points: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return the number of the candidate that is nearest to each point."""
    # The squared distance to each candidate, less a term that is the same for them all.
    distances = np.square(candidates).sum(axis=1) - 2 * points @ candidates.T
    return distances.argmin(axis=1)


class Residuals:
    """Residuals, grouped by the nearest of some centres. Each group's mean is taken out."""

    def __init__(self, inputs: np.ndarray, residuals: np.ndarray) -> None:
        """The rows must be in a random order, because the first ones become the centres."""
        self._centres = inputs[: len(inputs) // RESIDUALS_PER_REGION + 1]
        used_centres, regions = np.unique(nearest(inputs, self._centres), return_inverse=True)
        self._centres = self._centres[used_centres]  # a repeated input is one centre
        self._sizes = np.bincount(regions)
        self._first_rows = self._sizes.cumsum() - self._sizes
        in_order = residuals[np.argsort(regions, kind="stable")]
        means = np.add.reduceat(in_order, self._first_rows) / self._sizes[:, None]
        self._residuals = in_order - np.repeat(means, self._sizes, axis=0)

    def draw(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a random residual from each input's region."""
        regions = nearest(inputs, self._centres)
        return self._residuals[self._first_rows[regions] + rng.integers(self._sizes[regions])]
