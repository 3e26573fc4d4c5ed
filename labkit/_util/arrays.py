"""Arrays too long to process at once, taken a chunk of rows at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from labkit._util import memory
from labkit._util.threads import StopSignal, run_all

CHUNK_ROWS = 8192  # keeps a chunk of several hundred features to tens of megabytes
ROWS_PER_JOB = CHUNK_ROWS // 4  # so that one chunk is shared among the cores


def chunks(rows: np.ndarray, size: int = CHUNK_ROWS) -> list[np.ndarray]:
    """Split the row numbers into consecutive chunks."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


class LazyMatrix:
    """A float32 matrix whose rows are computed on request, so that a long log need not hold it."""

    def __init__(self, shape: tuple[int, int], compute: Callable[[np.ndarray], np.ndarray]) -> None:
        self.shape = shape
        self._compute = compute
        self._stored: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self._stored is not None:
            return self._stored[rows]
        result = np.empty((len(rows), self.shape[1]), dtype=np.float32)

        def fill(positions: np.ndarray, _: StopSignal) -> None:
            result[positions] = self._compute(rows[positions])

        run_all([partial(fill, part) for part in chunks(np.arange(len(rows)), ROWS_PER_JOB)])
        return result

    def materialise(self) -> np.ndarray:
        """Return all the rows, which stay in memory from now on."""
        if self._stored is None:
            n_rows, n_columns = self.shape
            remedy = 'Use fewer episodes, or lk.evaluate(task, features="linear").'
            memory.check("every row's features", 4 * n_rows * n_columns, remedy)
            self._stored = self[np.arange(n_rows)]
            self._compute = self._stored.__getitem__  # the old one would keep its dataset alive
        return self._stored


def dense(matrix: Any) -> np.ndarray:
    """Return a sparse or lazy matrix as an ordinary array."""
    if isinstance(matrix, LazyMatrix):
        return matrix.materialise()
    if sparse.issparse(matrix):
        return matrix.toarray()
    return np.asarray(matrix)
