"""A log as one flat table. Every stage of the reader returns a new one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from labkit._util.arrays import chunks
from labkit.ope.logs.arrays import OneHot, Words, flatten_rows, is_whole
from labkit.ope.logs.moves import Moves
from labkit.ope.logs.observations import Layout
from labkit.ope.logs.roles import TERMINATION_ROLES, Roles

# Two copies of an observation may differ by rounding. They must agree within both tolerances.
RELATIVE_TOLERANCE = 1e-6  # of the value: a few float32 roundings
SPREAD_TOLERANCE = 1e-3  # of the column's standard deviation, in case the value has a large offset
N_ROWS_FOR_SPREAD = 4096
MAX_ROWS_SHOWN = 3  # enough for the user to find the pattern


def at_previous_row(column: np.ndarray) -> np.ndarray:
    """Return each row's value at the row before it. The first row gets the last row's."""
    return np.roll(column, 1, axis=0)


def at_next_row(column: np.ndarray) -> np.ndarray:
    """Return each row's value at the row after it. The last row gets the first row's."""
    return np.roll(column, -1, axis=0)


def run_numbers(is_last: np.ndarray) -> np.ndarray:
    """Return each row's run, from 0, given which rows are the last of their run."""
    return np.cumsum(is_last) - is_last


def first_row_of_run(is_last: np.ndarray) -> np.ndarray:
    """Return the first row of each row's run."""
    return np.flatnonzero(at_previous_row(is_last))[run_numbers(is_last)]


@dataclass(frozen=True, eq=False)
class Table:
    """`table["rewards"]` is a column. The columns are the roles, and these others:

    source_row: where the row stood in the user's data.
    next_index: where its next observation is in `next_observations`, or −1 if the log has none.
    item: its place in the user's list, if that holds files.
    recording: a number that changes wherever the ids or the step numbers show a new episode.
    skips: whether the step numbers show that the next step is missing.
    t: its step in its episode, from 0.
    is_last: whether it is the last row of its episode.
    follows: whether the next row holds the step after it.

    ordering.py adds "recording" and "skips", and episodes.py the last three.
    """

    columns: Mapping[str, np.ndarray]
    next_observations: np.ndarray
    unused: Mapping[str, np.ndarray]  # by name, with their rows in the user's order
    roles: Roles
    layout: Layout
    action_code: Words | OneHot | None = None
    action_space: Any = None  # if a buffer came with one
    buffer_shape: tuple[int, ...] = ()  # if the user's arrays have two leading axes
    is_list_of_episodes: bool = False
    is_numbered: bool = False  # whether "recording" shows every episode
    assumed: tuple[str, ...] = ()  # sentences, for the user to check
    dropped: Mapping[str, int] = field(default_factory=dict)  # how many rows, for each reason

    def __getitem__(self, role: str) -> np.ndarray:
        return self.columns[role]

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __len__(self) -> int:
        return len(self["rewards"])

    def with_columns(self, **columns: np.ndarray) -> "Table":
        """Return the table with these columns added or replaced."""
        return replace(self, columns={**self.columns, **columns})

    def without(self, *roles: str) -> "Table":
        """Return the table without these columns."""
        columns = {role: column for role, column in self.columns.items() if role not in roles}
        return replace(self, columns=columns)

    def assuming(self, sentence: str) -> "Table":
        """Return the table with one more sentence under "assumed"."""
        return replace(self, assumed=(*self.assumed, sentence))

    def take(self, rows: np.ndarray) -> "Table":
        """Return these rows, in this order."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return replace(self, columns={role: column[rows] for role, column in self.columns.items()})

    def drop(self, is_unwanted: np.ndarray, reason: str) -> "Table":
        """Return the other rows. The dropped ones are counted under `reason`."""
        if is_unwanted.all():
            raise ValueError(f"there are no episodes to evaluate from: all rows are {reason}")
        dropped = {**self.dropped, reason: int(is_unwanted.sum())}
        return replace(self.take(np.flatnonzero(~is_unwanted)), dropped=dropped)

    @property
    def has_end_flag(self) -> np.ndarray:
        """Whether each row is flagged as a termination or as a timeout."""
        return self["terminals"] | self["timeouts"]

    @property
    def has_next_observation(self) -> np.ndarray:
        """Whether each row's next observation was logged."""
        return self["next_index"] >= 0

    @cached_property
    def moves(self) -> Moves:
        """What the moves between these rows' observations are like."""
        return Moves(self["observations"])

    def is_last_of(self, *roles: str) -> np.ndarray:
        """Return which rows come just before a change in one of these columns, or end the log."""
        is_last = np.arange(len(self)) == len(self) - 1
        for role in roles:
            if role in self:
                is_last[:-1] |= self[role][1:] != self[role][:-1]
        return is_last

    def observations_after(self, rows: np.ndarray) -> np.ndarray:
        """Return the logged next observations of rows that have one."""
        return self.next_observations[self["next_index"][rows]]

    @cached_property
    def _spread_tolerance(self) -> np.ndarray | float:
        sample = self["observations"][:: len(self) // N_ROWS_FOR_SPREAD + 1]
        if is_whole(sample):
            return 0
        return SPREAD_TOLERANCE * np.nan_to_num(sample).std(axis=0, dtype=float)

    def leads_to(self, from_rows: np.ndarray, to_rows: np.ndarray) -> np.ndarray:
        """Return whether each `from_row` has a logged next observation, and `to_row` holds it."""
        matches = np.zeros(len(from_rows), dtype=bool)
        for chunk in chunks(np.flatnonzero(self["next_index"][from_rows] >= 0)):
            logged = self.observations_after(from_rows[chunk])
            observed = self["observations"][to_rows[chunk]]
            if logged.dtype.kind == "f":
                tolerance = np.minimum(self._spread_tolerance, RELATIVE_TOLERANCE * abs(observed))
                is_close = abs(logged - observed) <= tolerance
                is_close |= logged.astype(np.float32) == observed
                is_close |= logged == observed.astype(np.float32)
            else:
                is_close = logged == observed
            matches[chunk] = flatten_rows(is_close).all(axis=1)
        return matches

    def breaks(self) -> np.ndarray:
        """Return which rows have a logged next observation that the next row does not hold."""
        rows = np.arange(len(self))
        is_comparable = self.has_next_observation & ~self.is_last_of("env_id")
        return is_comparable & ~self.leads_to(rows, at_next_row(rows))

    def name(self, role: str) -> str:
        """Return the user's name for a column, for a message."""
        if role == "episode_id" and self.is_list_of_episodes:
            return "the list of episodes"
        if role == "terminals":
            role = next(filter(self.roles.__contains__, TERMINATION_ROLES), role)
        return self.roles.name(role)

    def describe_rows(self, rows: np.ndarray) -> str:
        """Return text such as "rows 3, 8, 12 and 40 more", in the user's own row numbers."""
        source_rows = np.sort(self["source_row"][rows])
        noun = "rows" if len(source_rows) > 1 else "row"
        text = f"{noun} {', '.join(map(str, source_rows[:MAX_ROWS_SHOWN]))}"
        if len(source_rows) > MAX_ROWS_SHOWN:
            text += f" and {len(source_rows) - MAX_ROWS_SHOWN:,} more"
        return text
