"""Whether a move from one row to another looks like a step or like a reset.

After a step, the observation depends on the row before it. After a reset, it does not. Each test
compares the log with itself, so none depends on the observations' units or names.
"""

from functools import cached_property

import numpy as np
import pandas as pd

from labkit.ope.logs.arrays import flatten_rows, row_ids

# These limits keep the tests fast on a large log.
SAMPLE_SIZE = 4096
MAX_COLUMNS = 32

Z_THRESHOLD = 4.5  # standard deviations; high, because every log goes through many tests
MIN_SIGN_MARGIN = 0.2  # of all the signs, so that a large log's slight drift is not significant
MIN_VISITS = 2  # values count as discrete if each occurs this often on average
MAX_EXPLAINED_SHARE = 0.99  # of a column's variance, so that one exact column does not decide


def sample_of(rows: np.ndarray, size: int = SAMPLE_SIZE) -> np.ndarray:
    """Return at most `size` of the rows, at random. Arrays of one length give the same places."""
    return rows[np.random.default_rng(0).choice(len(rows), min(size, len(rows)), replace=False)]


def some_columns(array: np.ndarray, count: int = MAX_COLUMNS) -> np.ndarray:
    """Return a matrix of at most `count` of the array's columns, evenly spaced."""
    matrix = flatten_rows(array)
    return matrix[:, :: (matrix.shape[1] - 1) // count + 1]


def is_discrete(array: np.ndarray) -> bool:
    """Return whether the array's rows repeat."""
    ids = row_ids(some_columns(sample_of(array)))
    return bool(ids.max() + 1 <= len(ids) / MIN_VISITS)


def standardised(matrix: np.ndarray) -> np.ndarray:
    """Return the columns with mean 0 and variance 1. A constant one becomes 0."""
    centred = matrix.astype(float) - matrix[0]
    centred -= centred.mean(axis=0)
    return centred / np.where(centred.any(axis=0), centred.std(axis=0), 1)


def mostly_positive(differences: np.ndarray, z_threshold: float = Z_THRESHOLD) -> bool:
    """Return whether significantly more differences are positive than negative: a sign test."""
    margin = np.sign(differences).sum()
    standard_deviation = np.sqrt(np.count_nonzero(differences))
    return bool(margin > max(z_threshold * standard_deviation, MIN_SIGN_MARGIN * len(differences)))


def _entropy(ids: np.ndarray) -> float:
    probabilities = np.unique(ids, return_counts=True)[1] / len(ids)
    return float(-probabilities @ np.log(probabilities))


class Moves:
    """Tests on one log's observations. Their arguments are row numbers."""

    def __init__(self, observations: np.ndarray) -> None:
        self._observations = some_columns(observations)
        self.is_discrete = is_discrete(observations)
        rows = sample_of(np.arange(len(observations)))
        changes = self._observations[rows].astype(float) - self._observations[rows - 1]
        usual_change = abs(changes).mean(axis=0)
        # An infinite scale removes a constant column from every distance.
        self._scale = np.where(usual_change, usual_change, np.inf)

    @cached_property
    def states(self) -> np.ndarray:
        """A number for each row, which equal observations share."""
        return row_ids(self._observations)

    @cached_property
    def ids(self) -> np.ndarray:
        """A number for the move from each row to the next, which equal moves share."""
        return self.states[:-1] * len(self.states) + self.states[1:]

    @cached_property
    def _move_counts(self) -> pd.Series:
        return pd.Series(self.ids).value_counts()

    def gap(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return how far apart two rows' observations are. Discrete ones are equal or not."""
        if self.is_discrete:
            return 1.0 * (self.states[rows] != self.states[others])
        change = self._observations[others].astype(float) - self._observations[rows]
        return np.linalg.norm(change / self._scale, axis=1)

    def distance(self, from_rows: np.ndarray, to_rows: np.ndarray) -> np.ndarray:
        """Return a score for each move, which is higher if the move looks less like a step.

        For continuous observations it is the Euclidean distance, in units of a usual move. For
        discrete ones it is minus the relative frequency of the same move elsewhere in the log.
        """
        if not self.is_discrete:
            return self.gap(from_rows, to_rows)
        from_states = self.states[from_rows]
        to_states = self.states[to_rows]
        moves = from_states * len(self.states) + to_states
        counts = self._move_counts.reindex(moves, fill_value=0).to_numpy()
        counts_elsewhere = counts - (to_rows == from_rows + 1)
        visits = np.bincount(self.states)
        return -counts_elsewhere / visits[from_states] / visits[to_states]

    def length(self, rows: np.ndarray) -> np.ndarray:
        """Return the `distance` from each of these rows to the next row."""
        return self.distance(rows, rows + 1)

    def next_rows_depend_on(self, rows: np.ndarray, z: float = Z_THRESHOLD) -> bool:
        """Return whether each row is nearer to its next row than to another's."""
        rows = sample_of(rows)
        return mostly_positive(self.distance(rows, np.roll(rows, 1) + 1) - self.length(rows), z)

    def are_longer(self, rows: np.ndarray, others: np.ndarray, z: float = Z_THRESHOLD) -> bool:
        """Return whether the moves after `rows` are mostly longer than those after `others`."""
        return mostly_positive(self.length(sample_of(rows)) - self.length(sample_of(others)), z)

    def information(self, from_rows: np.ndarray, to_rows: np.ndarray) -> float:
        """Return the mutual information of the two ends of these moves, in nats.

        For continuous observations it is that of a linear model, averaged over the columns.
        """
        if self.is_discrete:
            before = self.states[from_rows]
            after = self.states[to_rows]
            return _entropy(before) + _entropy(after) - _entropy(before * len(self.states) + after)
        before = standardised(self._observations[from_rows])
        after = standardised(self._observations[to_rows])
        train, test = slice(0, None, 2), slice(1, None, 2)
        gram = before[train].T @ before[train]
        slopes = np.linalg.pinv(gram, hermitian=True) @ before[train].T @ after[train]
        errors = np.square(after[test] - before[test] @ slopes).mean(axis=0)
        variances = after[test].var(axis=0)
        explained = (variances - errors) / np.where(variances, variances, 1)
        explained = np.clip(explained, 0, MAX_EXPLAINED_SHARE)
        return float(-np.log1p(-explained).mean() / 2)
