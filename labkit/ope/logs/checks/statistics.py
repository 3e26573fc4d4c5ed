"""Two general tests: whether two sets of rows differ, and whether one column bears on another."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import sparse, special

from labkit.ope.logs.arrays import row_ids
from labkit.ope.logs.moves import is_discrete, sample_of, some_columns, standardised

MAX_P_VALUE = 1e-6  # small, because every log goes through many tests

MAX_COMPARED_COLUMNS = 128
MIN_ROWS_PER_BIN = 12
MAX_BINS = 8

N_DISCRETE_ROWS = 2**15  # these two limit the time of matching
N_CONTINUOUS_ROWS = 6000
JITTER = 0.005  # standard deviations, so that equal rows do not all choose the same partner
MAX_COLUMNS = 16
MAX_LEVELS = 12  # of a discrete column, each with an indicator. Any others share these
# Matched rows are only near each other. If they agree in most of a column, the rest of the column
# may be that small distance and nothing new.
MIN_UNEXPLAINED_SHARE = 0.25


def _binned(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows as bin numbers: by their whole value if it repeats, and by each column."""
    if is_discrete(array):
        ids = row_ids(some_columns(array))
        yield np.where(np.bincount(ids)[ids] >= MIN_ROWS_PER_BIN / 2, ids + 1, 0)
    if array.dtype.kind in "biuf":
        n_bins = np.clip(len(array) // MIN_ROWS_PER_BIN, 3, MAX_BINS)
        for column in np.nan_to_num(some_columns(array, MAX_COMPARED_COLUMNS).T.astype(float)):
            edges = np.quantile(column, np.arange(1, n_bins) / n_bins)
            yield np.sign(column[:, None] - edges).sum(axis=1, dtype=int) + len(edges)


def difference(first: np.ndarray, second: np.ndarray) -> float:
    """Return the largest total variation distance between the sets' bins that a G-test confirms."""
    first = sample_of(first)
    second = sample_of(second)
    distances = [0.0]
    for bins in _binned(np.concatenate([first, second])):
        groups = np.split(bins, [len(first)])
        counts = np.array([np.bincount(group, minlength=bins.max() + 1) for group in groups])
        counts = counts[:, counts.any(axis=0)]
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(bins)
        g_statistic = 2 * special.rel_entr(counts, expected).sum()
        if special.chdtrc(max(counts.shape[1] - 1, 1), g_statistic) < MAX_P_VALUE:
            distances.append(abs(counts[0] / len(first) - counts[1] / len(second)).sum() / 2)
    return max(distances)


def _as_matrix(array: np.ndarray) -> np.ndarray:
    """Return an array's numbers and, if its rows repeat, an indicator of each value."""
    blocks = [np.zeros((len(array), 0))]
    if array.dtype.kind in "biuf":
        numbers = some_columns(array, MAX_COLUMNS).astype(float)
        blocks.append(np.nan_to_num(numbers, posinf=0, neginf=0))
    if is_discrete(array):
        ids = row_ids(some_columns(array))
        blocks.append(ids[:, None] % MAX_LEVELS == np.arange(min(ids.max() + 1, MAX_LEVELS)))
    return standardised(np.hstack(blocks))


class Matching:
    """Pairs of rows that agree in some given arrays: exactly if discrete, and otherwise nearly.

    If a column differs within the pairs in step with another, the given arrays miss their link.
    """

    def __init__(self, *given: np.ndarray) -> None:
        n_rows = len(given[0])
        discrete = [array for array in given if is_discrete(array)]
        continuous = [array for array in given if not is_discrete(array)]
        self.is_exact = not continuous
        size = N_DISCRETE_ROWS if self.is_exact else N_CONTINUOUS_ROWS
        self._rows = sample_of(np.arange(n_rows), size)
        cells = row_ids(0 * self._rows, *(some_columns(array[self._rows]) for array in discrete))

        inputs = np.zeros((len(cells), 0))
        if self.is_exact:
            order = np.argsort(cells, kind="stable")
            first, second = order[:-1:2], order[1::2]
        else:
            inputs = standardised(np.hstack([some_columns(a[self._rows], 64) for a in continuous]))
            first, others = np.array_split(np.arange(len(cells)), 2)
            jitter = np.random.default_rng(0).normal(0, JITTER, inputs.shape)
            points = (inputs + jitter).astype(np.float32)
            distances = np.square(points[others]).sum(axis=1) - 2 * points[first] @ points[others].T
            distances[cells[first, None] != cells[others]] = np.inf
            # Each row is used once, so that the pairs are independent.
            nearest, kept = np.unique(distances.argmin(axis=1), return_index=True)
            first, second = first[kept], others[nearest]
        is_pair = cells[first] == cells[second]
        self._first = first[is_pair]
        self._second = second[is_pair]
        self._cells, _ = pd.factorize(cells[self._first])
        terms = np.hstack([inputs, inputs**2])
        self._basis, _ = np.linalg.qr(terms[self._first] - terms[self._second])

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the second row of each pair."""
        return self._rows[self._first], self._rows[self._second]

    def gaps(self, array: np.ndarray, unexplained_only: bool = False) -> np.ndarray:
        """Return the pairs' differences, without the part that the given arrays explain."""
        matrix = _as_matrix(array[self._rows])
        gaps = matrix[self._first] - matrix[self._second]
        gaps -= self._basis @ (self._basis.T @ gaps)
        least = MIN_UNEXPLAINED_SHARE if unexplained_only and not self.is_exact else 1e-6
        return gaps[:, np.square(gaps).sum(axis=0) / 2 > least * len(gaps)]

    def correlation(self, x_gaps: np.ndarray, y_gaps: np.ndarray) -> float:
        """Return the largest significant correlation of a column of each, or 0 if there is none.

        A link may have another sign in each discrete cell, so it is also measured cell by cell.
        """
        largest = 0.0
        for cells in (0 * self._cells, self._cells) if x_gaps.size and y_gaps.size else ():
            total = sparse.csr_array((np.ones(len(cells)), (cells, np.arange(len(cells)))))
            for x in x_gaps.T:
                products = x[:, None] * y_gaps
                squared_sums = np.square(total @ products)
                variances = total @ np.square(products)
                chi_square = np.sum(squared_sums / np.where(variances, variances, 1), axis=0)
                p_values = special.chdtrc(np.maximum(np.sum(variances > 0, axis=0), 1), chi_square)
                x_sizes = total @ np.square(x)
                explained = (1 / np.where(x_sizes, x_sizes, 1)) @ (squared_sums - variances)
                shares = explained / (np.square(y_gaps).sum(axis=0) + np.finfo(float).tiny)
                largest = shares[p_values < MAX_P_VALUE / 1000].max(initial=largest)
        return float(np.sqrt(largest))


def largest_difference(
    columns: Sequence[np.ndarray], rows: np.ndarray, others: np.ndarray
) -> float:
    """Return the largest `difference` of any column between these two sets of rows."""
    return max(difference(column[rows], column[others]) for column in columns)
