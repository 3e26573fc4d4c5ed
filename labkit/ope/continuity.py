"""Statistical tests of whether one row of a log continues from another, from observations alone.

After a step, the observation depends on the row before it. After a reset, it does not. Each test
compares the log with itself, so none depends on the observations' units.

A *move* is a pair of rows, from one observation to another. A move to the next row is either a step
of the environment or a reset.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import spatial

from labkit._util.arrays import chunks
from labkit.ope.arrays import flatten_rows

# These limits keep the tests fast on a large log.
SMALL_SAMPLE = 4096  # rows that a slow test uses
LARGE_SAMPLE = 2**16  # rows that a fast test uses
MAX_COLUMNS = 64
MAX_CLASSIFIED = 2000  # rows of each set in `separability`
MAX_INFORMATION_IDS = 4 * SMALL_SAMPLE  # rows, for the mutual information of discrete observations
MAX_INFORMATION_COLUMNS = 8  # and columns, for that of continuous ones

Z_THRESHOLD = 4.5  # standard deviations; high, because every log goes through many tests
MIN_SIGN_MARGIN = 0.2  # of all the signs, so that a large log's slight drift is not significant
N_NEIGHBOURS = 5  # odd, so that a vote has no tie
N_BINS = 8  # few enough that a small sample fills every pair of bins
DISCRETE_VISITS = 2  # observations count as discrete if each occurs this often on average
EXCLUSIVE_VISITS = 4  # a state that is seen less often may be absent from other rows by chance
STEP_QUANTILE = 0.9  # of the moves' distances; the moves above it may be resets


def sign_test(differences: np.ndarray) -> bool:
    """Return whether significantly more of the differences are positive than negative."""
    margin = np.sign(differences).sum()
    standard_deviation = np.sqrt(np.count_nonzero(differences))
    needed = max(Z_THRESHOLD * standard_deviation, MIN_SIGN_MARGIN * len(differences))
    return bool(margin > needed)


def _limit_columns(matrix: np.ndarray) -> np.ndarray:
    """Return at most MAX_COLUMNS of the columns, evenly spaced."""
    stride = matrix.shape[1] // MAX_COLUMNS + 1
    return matrix[:, ::stride]


def _as_float(array: np.ndarray) -> np.ndarray:
    """Return integers and booleans as floats. Floats keep their precision."""
    return 1.0 * array


def _sample_rows(array: np.ndarray, count: int) -> np.ndarray:
    """Return a matrix of random rows. Arrays of one length give the same row numbers."""
    rows = np.random.default_rng(0).permutation(len(array))[:count]
    return _as_float(flatten_rows(array[rows]))


def separability(first: np.ndarray, second: np.ndarray) -> float:
    """Return how well a classifier can tell two sets of rows apart, from about 0 to 1.

    This is the true positive rate minus the false positive rate of a nearest-neighbour classifier,
    trained on half of each set and tested on the other half. If the sets are paired row by row,
    each pair stays in one half.
    """
    count = min(len(first), len(second), MAX_CLASSIFIED)
    first = _sample_rows(first, count)
    second = _sample_rows(second, count)

    first_is_above = first.min(axis=0) > second.max(axis=0)
    second_is_above = second.min(axis=0) > first.max(axis=0)
    if first_is_above.any() or second_is_above.any():
        return 1.0
    if count < 2 * N_NEIGHBOURS:
        return 0.0

    # The even points come from the first set, and the odd points from the second.
    points = np.stack([first, second], axis=1).reshape(2 * count, -1).astype(float)
    points = _limit_columns(points)
    scale = np.where(np.ptp(points, axis=0), points.std(axis=0), 1)
    points = (points - points[0]) / scale
    train, test = np.split(points, [count // 2 * 2])

    _, neighbours = spatial.KDTree(train).query(test, N_NEIGHBOURS)
    predicts_second = (neighbours % 2).mean(axis=1) > 0.5
    return float(predicts_second[1::2].mean() - predicts_second[::2].mean())


def _entropy(values: np.ndarray) -> float:
    _, counts = np.unique(values, return_counts=True)
    probabilities = counts / len(values)
    return float(-probabilities @ np.log(probabilities))


class ContinuityTests:
    """Tests on one log's observations. Their arguments are row numbers.

    Discrete observations are compared as ids, and continuous ones by their distance.
    """

    def __init__(self, observations: np.ndarray) -> None:
        self._observations = _limit_columns(flatten_rows(observations))
        rows = np.random.default_rng(0).permutation(min(len(observations), LARGE_SAMPLE))
        sample = self._observations[rows[:SMALL_SAMPLE]]

        # An infinite scale removes a constant column from every distance.
        varies = np.ptp(_as_float(sample), axis=0)
        self._scale = np.where(varies, sample.std(axis=0, dtype=float), np.inf)

        n_different = len(np.unique(self._hash(sample)))
        self.is_discrete = n_different <= len(sample) / DISCRETE_VISITS

    def _hash(self, observations: np.ndarray) -> np.ndarray:
        """Return a random projection of each observation. Different ones almost never share it."""
        weights = np.random.default_rng(0).random(len(self._scale)) / self._scale
        centred = _as_float(observations) - self._observations[0]
        return (centred * weights).sum(axis=1)

    @cached_property
    def ids(self) -> np.ndarray:
        """An integer for each row, which equal observations share."""
        all_rows = np.arange(len(self._observations))
        hashes = [self._hash(self._observations[rows]) for rows in chunks(all_rows)]
        _, ids = np.unique(np.concatenate(hashes), return_inverse=True)
        return ids

    def _move_ids(self, from_ids: np.ndarray, to_ids: np.ndarray) -> np.ndarray:
        return from_ids * len(self.ids) + to_ids

    @cached_property
    def _logged_moves(self) -> np.ndarray:
        """The id of the move from each row to the next, sorted."""
        return np.sort(self._move_ids(self.ids[:-1], self.ids[1:]))

    def _with_next_row(self, rows: np.ndarray) -> np.ndarray:
        return rows[rows + 1 < len(self._observations)]

    def distance(self, from_rows: np.ndarray, to_rows: np.ndarray) -> np.ndarray:
        """Return a score for each move, which is higher if the move looks less like a step.

        For continuous observations it is the Euclidean distance in standard deviations. For
        discrete ones it is minus the relative frequency of the same move elsewhere in the log.
        """
        if not self.is_discrete:
            change = _as_float(self._observations[to_rows]) - self._observations[from_rows]
            return np.linalg.norm(change / self._scale, axis=1)

        from_ids = self.ids[from_rows]
        to_ids = self.ids[to_rows]
        moves = self._move_ids(from_ids, to_ids)
        start = np.searchsorted(self._logged_moves, moves, "left")
        stop = np.searchsorted(self._logged_moves, moves, "right")
        is_logged_here = to_rows == from_rows + 1
        count_elsewhere = stop - start - is_logged_here
        visits = np.bincount(self.ids)
        return -count_elsewhere / visits[from_ids] / visits[to_ids]

    def step_distance(self, rows: np.ndarray) -> np.ndarray:
        """Return the `distance` from each of these rows to the next row."""
        return self.distance(rows, rows + 1)

    def dependence_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return scores that are mostly positive if the next rows depend on these rows.

        As in a permutation test, each row is also paired with another row's successor. Its score is
        the distance to that false successor, minus the distance to its own.
        """
        rows = self._with_next_row(rows)[:LARGE_SAMPLE]
        false_successors = rows[1:] + 1
        return self.distance(rows[:-1], false_successors) - self.step_distance(rows[:-1])

    def next_rows_depend_on(self, rows: np.ndarray) -> bool:
        """Return whether the next rows significantly depend on these rows."""
        return sign_test(self.dependence_scores(rows))

    def has_usual_distances(self, rows: np.ndarray) -> bool:
        """Return whether the median move from these rows is as short as the log's other steps."""
        rows = rows[:LARGE_SAMPLE]
        n_moves = min(len(self._observations) - 1, LARGE_SAMPLE)
        other_rows = np.setdiff1d(np.arange(n_moves), rows)
        if len(other_rows) == 0:
            return False
        longest_step = np.quantile(self.step_distance(other_rows), STEP_QUANTILE)
        return bool(np.median(self.step_distance(rows)) <= longest_step)

    def continues_after(self, rows: np.ndarray) -> bool:
        """Return whether the moves from these rows are steps, and not resets.

        Dependence is not enough: consecutive episodes may share a context, such as a goal.
        """
        if not self.next_rows_depend_on(rows):
            return False
        return self.has_usual_distances(self._with_next_row(rows))

    def are_more_like_starts(self, rows: np.ndarray, other_rows: np.ndarray) -> bool:
        """Return whether `rows` resemble the log's first observation more than `other_rows` do."""
        if self.is_discrete:
            rows_match = (self.ids[rows] == self.ids[0]).all()
            others_match = (self.ids[other_rows] == self.ids[0]).all()
            return bool(rows_match and not others_match)
        to_rows = self.distance(np.zeros_like(rows), rows)
        to_others = self.distance(np.zeros_like(other_rows), other_rows)
        return sign_test(to_others - to_rows)

    def has_exclusive_states(self, rows: np.ndarray) -> bool:
        """Return whether these rows hold a few discrete states that occur in no other row."""
        if not self.is_discrete:
            return False
        ids = np.unique(self.ids[rows])
        if len(ids) >= len(rows) / EXCLUSIVE_VISITS:
            return False
        return bool(np.isin(self.ids, ids).sum() == len(rows))

    def _discretise(self) -> np.ndarray:
        """Return the first rows as integers [rows, columns]: ids, or each column's quantile bin."""
        if self.is_discrete:
            return self.ids[:MAX_INFORMATION_IDS, None]
        varying = self._observations[:SMALL_SAMPLE, np.isfinite(self._scale)]
        values = _as_float(varying[:, :MAX_INFORMATION_COLUMNS])
        bin_edges = np.quantile(values, np.arange(1, N_BINS) / N_BINS, axis=0)
        return (values > bin_edges[:, None]).sum(axis=0)

    def mutual_information(self, lags: Sequence[int]) -> np.ndarray:
        """Return the mutual information of rows that are each lag apart.

        It is in nats, and is averaged over the columns.
        """
        codes = self._discretise()
        n_codes = codes.max() + 1
        n_pairs = len(codes) - max(lags)

        def at_lag(column: np.ndarray, lag: int) -> float:
            earlier = column[:n_pairs]
            later = column[lag : lag + n_pairs]
            joint = earlier * n_codes + later
            return _entropy(earlier) + _entropy(later) - _entropy(joint)

        information = []
        for lag in lags:
            information.append(np.mean([at_lag(column, lag) for column in codes.T]))
        return np.array(information)
