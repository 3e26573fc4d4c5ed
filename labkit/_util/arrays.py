"""Matrices too long to hold, taken a chunk of rows at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from labkit._util import checks
from labkit._util.threads import StopSignal, run_all

CHUNK = 8192


def dense(matrix: Any) -> np.ndarray:
    if isinstance(matrix, LazyMatrix):
        return matrix.whole()
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def chunks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK)]


class LazyMatrix:
    """A float32 matrix whose rows are made when asked for, so that a long log need not hold it."""

    def __init__(self, shape: tuple[int, int], make: Callable[[np.ndarray], np.ndarray]) -> None:
        self.shape, self._make = shape, make
        self._held: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self._held is not None:
            return self._held[rows]
        found = np.empty((len(rows), self.shape[1]), dtype=np.float32)

        def fill(places: np.ndarray, _: StopSignal) -> None:
            found[places] = self._make(rows[places])

        pieces = np.array_split(np.arange(len(rows)), range(CHUNK // 4, len(rows), CHUNK // 4))
        run_all([partial(fill, places) for places in pieces if len(places)])
        return found

    def whole(self) -> np.ndarray:
        """All the rows, which are kept from now on."""
        if self._held is None:
            size = 4 * self.shape[0] * self.shape[1]
            checks.memory(
                "every row's features",
                size,
                'Use fewer episodes, or lk.evaluate(task, features="linear").',
            )
            self._held = self[np.arange(self.shape[0])]
        return self._held
