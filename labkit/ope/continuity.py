"""What observations alone say about the order of rows.

A step depends on the row before it, and a reset does not. A termination depends on the state, and
a time limit does not. Each test compares the log with itself, so none depends on units.
"""

from functools import cached_property

import numpy as np
from scipy import spatial

from labkit._util.arrays import chunks

SAMPLE, MANY = 4096, 2**16  # rows that a costly test looks at, and a cheap one
MOST_COLUMNS, MOST_COMPARED = 64, 2000
SURE, CLEAR = 4.5, 0.2  # in standard deviations; and as a share, so that a faint drift is let by
NEIGHBOURS, BINS = 5, 8


def mostly(signs: np.ndarray) -> bool:
    """Whether these are positive clearly more often than negative: a sign test."""
    lead = np.sign(signs).sum()
    return bool(lead > max(SURE * np.sqrt(np.count_nonzero(signs)), CLEAR * len(signs)))


def separation(one: np.ndarray, other: np.ndarray) -> float:
    """How well two sets of rows can be told apart, from about 0 to 1.

    Half of each set votes on the other half, as nearest neighbours. The sets may be paired.
    """
    count = min(len(one), len(other), MOST_COMPARED)
    one, other = (
        1.0 * rows[np.random.default_rng(0).permutation(len(rows))[:count]].reshape(count, -1)
        for rows in (one, other)
    )
    if ((one.min(axis=0) > other.max(axis=0)) | (other.min(axis=0) > one.max(axis=0))).any():
        return 1.0
    if count < 2 * NEIGHBOURS:
        return 0.0
    points = np.stack([one, other], axis=1).reshape(2 * count, -1).astype(float)
    points = points[:, :: points.shape[1] // MOST_COLUMNS + 1]
    spread = np.where(np.ptp(points, axis=0), points.std(axis=0), 1)
    voters, judged = np.split((points - points[0]) / spread, [count // 2 * 2])
    votes = (spatial.KDTree(voters).query(judged, NEIGHBOURS)[1] % 2).mean(axis=1) > 0.5
    return float(votes[1::2].mean() - votes[::2].mean())


class Likeness:
    """Observations that recur are compared as ids, and others by their distance."""

    def __init__(self, observations: np.ndarray) -> None:
        flat = observations.reshape(len(observations), -1)
        self._seen = flat[:, :: flat.shape[1] // MOST_COLUMNS + 1]
        sample = self._seen[np.random.default_rng(0).permutation(min(len(flat), MANY))]
        sample = sample[:SAMPLE]
        self._spread = np.where(np.ptp(1.0 * sample, axis=0), sample.std(0, dtype=float), np.inf)
        self.recur = len(np.unique(self._keys(sample))) <= len(sample) / 2

    def _keys(self, rows: np.ndarray) -> np.ndarray:
        """A number for each row, which different rows share only by a fluke."""
        mixture = np.random.default_rng(0).random(len(self._spread)) / self._spread
        return ((1.0 * rows - self._seen[0]) * mixture).sum(axis=1)

    @cached_property
    def _ids(self) -> np.ndarray:
        keys = [self._keys(self._seen[rows]) for rows in chunks(np.arange(len(self._seen)))]
        return np.unique(np.concatenate(keys), return_inverse=True)[1]

    @cached_property
    def _moves(self) -> np.ndarray:
        return np.sort(self._ids[:-1] * len(self._ids) + self._ids[1:])

    def gaps(self, rows: np.ndarray, to: np.ndarray) -> np.ndarray:
        """How unlike a step each move is: its length, or between ids its rarity elsewhere."""
        if not self.recur:
            return np.linalg.norm((1.0 * self._seen[to] - self._seen[rows]) / self._spread, axis=1)
        ids, visits = self._ids, np.bincount(self._ids)
        moves = ids[rows] * len(ids) + ids[to]
        count = np.searchsorted(self._moves, moves, "right") - np.searchsorted(self._moves, moves)
        return ((to == rows + 1) - count) / visits[ids[rows]] / visits[ids[to]]

    def links(self, rows: np.ndarray) -> np.ndarray:
        """Positive where the next row suits a row better than the one after the next of these."""
        rows = rows[rows + 1 < len(self._seen)][:MANY]
        return self.gaps(rows[:-1], rows[1:] + 1) - self.gaps(rows[:-1], rows[:-1] + 1)

    def are_steps(self, rows: np.ndarray) -> bool:
        """Whether the moves from these rows are mostly no longer, or rarer, than others."""
        rows, usual = rows[:MANY], np.setdiff1d(np.arange(min(len(self._seen) - 1, MANY)), rows)
        longest = np.quantile(self.gaps(usual, usual + 1), 0.9) if len(usual) else -np.inf
        return bool(np.median(self.gaps(rows, rows + 1)) <= longest)

    def runs_on(self, rows: np.ndarray) -> bool:
        """Whether the next rows depend on these as steps do, and not by a shared context alone."""
        return mostly(self.links(rows)) and self.are_steps(rows[rows + 1 < len(self._seen)])

    def opens(self, rows: np.ndarray, others: np.ndarray) -> bool:
        """Whether the log's first observation, which is a start, belongs with the first rows."""
        if not self.recur:
            return mostly(self.gaps(0 * others, others) - self.gaps(0 * rows, rows))
        return bool(
            (self._ids[rows] == self._ids[0]).all() > (self._ids[others] == self._ids[0]).all()
        )

    def only_at(self, rows: np.ndarray) -> bool:
        """Whether a few ids make up these rows, and occur in no other."""
        ids = np.unique(self._ids[rows]) if self.recur else rows
        return len(ids) < len(rows) / 4 and bool(np.isin(self._ids, ids).sum() == len(rows))

    def dependence(self, lags: list[int]) -> np.ndarray:
        """The mutual information of rows this far apart, in nats, column by column."""
        if self.recur:
            codes = self._ids[: 4 * SAMPLE, None]
        else:
            some = 1.0 * self._seen[:SAMPLE, np.isfinite(self._spread)][:, :BINS]
            codes = (some > np.quantile(some, np.arange(1, BINS) / BINS, axis=0)[:, None]).sum(0)

        def entropy(values: np.ndarray) -> float:
            shares = np.unique(values, return_counts=True)[1] / len(values)
            return float(-shares @ np.log(shares))

        count, width = len(codes) - max(lags), codes.max() + 1
        pairs = [[(c[:count], c[lag : lag + count]) for c in codes.T] for lag in lags]
        return np.array(
            [
                np.mean([entropy(a) + entropy(b) - entropy(a * width + b) for a, b in each])
                for each in pairs
            ]
        )
