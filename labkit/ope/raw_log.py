"""A log while it is being read: its columns by role, and the warnings found so far."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from labkit._util.arrays import chunks
from labkit.ope.arrays import flatten_rows, is_whole
from labkit.ope.codes import ActionCode
from labkit.ope.columns import Roles
from labkit.ope.continuity import SMALL_SAMPLE, ContinuityTests
from labkit.ope.observations import Joiner, Layout

# Two copies of an observation may differ by rounding. They must agree within both tolerances.
RELATIVE_TOLERANCE = 1e-6  # of the value: a few float32 roundings
SPREAD_TOLERANCE = 1e-3  # of the column's standard deviation, in case the value has a large offset
MAX_ROWS_SHOWN = 3  # enough for the user to find the pattern


def episode_numbers(is_last: np.ndarray) -> np.ndarray:
    """Return each row's episode, from 0, given which rows are the last of their episode."""
    return np.cumsum(is_last) - is_last


def step_numbers(is_last: np.ndarray) -> np.ndarray:
    """Return each row's step t, from 0, given which rows are the last of their episode."""
    first_rows = np.r_[0, np.flatnonzero(is_last) + 1]
    return np.arange(len(is_last)) - first_rows[episode_numbers(is_last)]


def extend_to_episode_end(is_marked: np.ndarray, is_last: np.ndarray) -> np.ndarray:
    """Return which rows are marked, or come after a marked row in the same episode."""
    rows = np.arange(len(is_marked))
    latest_marked_row = np.maximum.accumulate(np.where(is_marked, rows, -1))
    first_row_of_episode = rows - step_numbers(is_last)
    return latest_marked_row >= first_row_of_episode


def at_previous_row(column: np.ndarray) -> np.ndarray:
    """Return each row's value at the row before it. The first row gets the last row's."""
    return np.roll(column, 1)


def at_next_row(column: np.ndarray) -> np.ndarray:
    """Return each row's value at the row after it. The last row gets the first row's."""
    return np.roll(column, -1)


@dataclass(eq=False)
class RawLog:
    """A table whose rows are sorted and dropped together. `log["rewards"]` is a column.

    The columns are the roles in columns.py, and these others:

    source_row: where the row stood in the user's data.
    next_index: where its next observation is in `next_observations`, or −1 if the log has none.
    buffer_row: its index along the first axis, if the user's arrays have two leading axes.
    file: its item's position, if the user gave a list of files.
    is_discontinuous: whether its logged next observation differs from the next row's observation.
    is_last: whether it is the last row of its episode.

    The last two are added by endings.py.
    """

    columns: dict[str, np.ndarray]
    next_observations: np.ndarray
    roles: Roles
    joiner: Joiner  # it made the observations' rows
    layout: Layout = None
    action_code: ActionCode = None
    is_list: bool = False  # the user gave a list of episodes
    unused: dict[str, np.ndarray] = field(default_factory=dict)  # columns, in the user's order
    assumed: list[str] = field(default_factory=list)  # sentences, for the user to check
    reordering: str = ""  # how many rows were moved, and by what
    warnings: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)  # how many rows, for each reason
    _continuity: ContinuityTests | None = None

    def __getitem__(self, role: str) -> np.ndarray:
        return self.columns[role]

    def __setitem__(self, role: str, column: np.ndarray) -> None:
        self.columns[role] = column

    def __delitem__(self, role: str) -> None:
        del self.columns[role]

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __len__(self) -> int:
        return len(self["rewards"])

    @property
    def has_end_flag(self) -> np.ndarray:
        """Whether each row is flagged as a termination or as a timeout."""
        return self["terminals"] | self["timeouts"]

    @property
    def has_next_observation(self) -> np.ndarray:
        """Whether each row's next observation was logged."""
        return self["next_index"] >= 0

    @property
    def is_numbered(self) -> bool:
        """Whether the log has episode ids or step numbers."""
        return "episode_id" in self or "step" in self

    @property
    def continuity(self) -> ContinuityTests:
        """The statistical tests, on the rows in their present order."""
        if self._continuity is None:
            self._continuity = ContinuityTests(self["observations"])
        return self._continuity

    def user_name(self, role: str) -> str:
        """Return the user's name for a column, for a message."""
        if role == "episode_id" and self.is_list:
            return "the list of episodes"
        if role == "terminals" and role not in self.roles and "dones" in self.roles:
            return self.roles.name("dones")
        return self.roles.name(role)

    def describe_rows(self, rows: np.ndarray) -> str:
        """Return text such as "rows 3, 8, 12 and 40 more", in the user's own row numbers."""
        shown = np.sort(self["source_row"][rows])[:MAX_ROWS_SHOWN]
        noun = "rows" if len(rows) > 1 else "row"
        text = f"{noun} {', '.join(map(str, shown))}"
        if len(rows) > MAX_ROWS_SHOWN:
            text += f" and {len(rows) - MAX_ROWS_SHOWN:,} more"
        return text

    def select(self, rows: np.ndarray) -> None:
        """Keep only these rows, in this order."""
        if np.array_equal(rows, np.arange(len(self))):
            return
        self.columns = {role: column[rows] for role, column in self.columns.items()}
        self._continuity = None

    def drop(self, is_unwanted: np.ndarray, reason: str) -> None:
        """Remove rows, and count them under `reason` for the log's description."""
        if is_unwanted.all():
            raise ValueError(f"there are no episodes to evaluate from: all rows are {reason}")
        self.dropped[reason] += int(is_unwanted.sum())
        self.select(np.flatnonzero(~is_unwanted))

    def unused_column(self, name: str) -> np.ndarray:
        """Return a column that has no role, for the present rows in their order."""
        return self.unused[name][self["source_row"]]

    def is_last_of(self, *roles: str) -> np.ndarray:
        """Return which rows come just before a change in one of these columns, or end the log."""
        is_last = np.arange(len(self)) == len(self) - 1
        for role in roles:
            if role in self:
                is_last[:-1] |= self[role][1:] != self[role][:-1]
        return is_last

    def _spread_tolerance(self) -> np.ndarray | float:
        stride = len(self) // SMALL_SAMPLE + 1
        sample = self["observations"][::stride]
        if is_whole(sample):
            return 0
        return SPREAD_TOLERANCE * np.nan_to_num(sample).std(axis=0, dtype=float)

    def leads_to(self, from_rows: np.ndarray, to_rows: np.ndarray) -> np.ndarray:
        """Return whether the next observation of each `from_row` is the observation of `to_row`.

        It is False where no next observation was logged.
        """
        next_index = self["next_index"][from_rows]
        spread_tolerance = self._spread_tolerance()
        matches = np.zeros(len(from_rows), dtype=bool)
        for chunk in chunks(np.flatnonzero(next_index >= 0)):
            logged = self.next_observations[next_index[chunk]]
            observed = self["observations"][to_rows[chunk]]
            if logged.dtype.kind == observed.dtype.kind == "f":
                less_precise = min(logged.dtype, observed.dtype)
                logged = logged.astype(less_precise)
                observed = observed.astype(less_precise)
                tolerance = np.minimum(spread_tolerance, RELATIVE_TOLERANCE * abs(observed))
                is_close = abs(logged - observed) <= tolerance
            else:
                is_close = logged == observed
            matches[chunk] = flatten_rows(is_close).all(axis=1)
        return matches

    def leads_to_next_row(self, rows: np.ndarray) -> np.ndarray:
        """Return whether each row's logged next observation is the next row's observation."""
        return self.leads_to(rows, rows + 1)
