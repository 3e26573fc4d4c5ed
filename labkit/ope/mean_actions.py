"""The policy's mean action at a user's observations, the same each time that it is asked for."""

import threading
from collections.abc import Callable

import numpy as np
import pandas as pd

from labkit.ope.arrays import flatten_rows


def _hashes(observations: np.ndarray) -> np.ndarray:
    frame = pd.DataFrame(flatten_rows(observations))
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


class MeanActions:
    """Remembers each observation's mean action. New draws from the policy would give another."""

    def __init__(self, logged_observations: np.ndarray, logged_means: np.ndarray) -> None:
        hashes, first_rows = np.unique(_hashes(logged_observations), return_index=True)
        self._known = pd.Index(hashes)
        self._means = logged_means[first_rows]
        self._lock = threading.Lock()

    def at(
        self, observations: np.ndarray, estimate: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return the means. `estimate` is called on any observations that are new."""
        hashes = _hashes(observations)
        with self._lock:
            new_rows = np.flatnonzero(self._known.get_indexer(hashes) < 0)
            if len(new_rows) > 0:
                new_hashes, positions = np.unique(hashes[new_rows], return_index=True)
                new_means = estimate(observations[new_rows[positions]])
                self._means = np.vstack([self._means, new_means])
                self._known = self._known.append(pd.Index(new_hashes))
            return self._means[self._known.get_indexer(hashes)]
