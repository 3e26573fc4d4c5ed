"""The policy's mean action at a user's observations, the same each time that it is asked for."""

import hashlib
from collections.abc import Callable

import numpy as np
import pandas as pd

from labkit.ope.logs.arrays import flatten_rows


def _hashes(observations: np.ndarray) -> np.ndarray:
    frame = pd.DataFrame(flatten_rows(observations))
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


class MeanActions:
    """Remembers mean actions, since new draws from a policy's own generator would give others."""

    def __init__(self, logged_observations: np.ndarray, logged_means: np.ndarray) -> None:
        self._logged_hashes, first_rows = np.unique(_hashes(logged_observations), return_index=True)
        self._logged_means = logged_means[first_rows]
        # By whole set of new observations, so that no call depends on which others came before it.
        self._new_means: dict[bytes, np.ndarray] = {}

    def at(
        self, observations: np.ndarray, estimate: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return the means. `estimate` is called on any observations that were not logged."""
        hashes = _hashes(observations)
        positions = np.searchsorted(self._logged_hashes[:-1], hashes)
        means = self._logged_means[positions]
        is_new = self._logged_hashes[positions] != hashes
        if is_new.any():
            unique, examples, inverse = np.unique(
                hashes[is_new], return_index=True, return_inverse=True
            )
            key = hashlib.sha256(unique.tobytes()).digest()
            if key not in self._new_means:
                self._new_means.setdefault(key, estimate(observations[is_new][examples]))
            means[is_new] = self._new_means[key][inverse]
        return means
