"""A log while it is being read: columns by role, and what has been noticed so far."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labkit._util.arrays import chunks
from labkit.ope.arrays import is_whole
from labkit.ope.continuity import SAMPLE, Likeness


def counted(last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's episode and step, given which rows are their episode's last."""
    episode = np.cumsum(last) - last
    return episode, np.arange(len(last)) - np.r_[0, np.flatnonzero(last) + 1][episode]


def since(marks: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The marked rows, and those after them in the same episode."""
    row = np.arange(len(marks))
    return np.maximum.accumulate(np.where(marks, row, -1)) >= row - counted(last)[1]


@dataclass(eq=False)
class Sheet:
    """Beside the roles in names.py, the columns are these, as they become known.

    row: its place in the user's data.
    after: the place of its next observation in `following`, or −1.
    jumps: whether that differs from the next row's observation.
    last: whether it is its episode's last.
    """

    columns: dict[str, np.ndarray]
    following: np.ndarray
    names: dict[str, str]  # the user's, by role
    layout: Any = None  # of a dict or tuple observation
    cautions: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)  # rows, by what they were
    _likeness: Likeness | None = None

    def __getitem__(self, role: str) -> np.ndarray:
        return self.columns[role]

    def __setitem__(self, role: str, column: np.ndarray) -> None:
        self.columns[role] = column

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __len__(self) -> int:
        return len(self["rewards"])

    @property
    def flagged(self) -> np.ndarray:
        return self["terminals"] | self["timeouts"]

    @property
    def is_numbered(self) -> bool:
        return "episode_id" in self or "step" in self

    @property
    def likeness(self) -> Likeness:
        self._likeness = self._likeness or Likeness(self["observations"])
        return self._likeness

    def name(self, role: str) -> str:
        return self.names.get(role, self.names.get("dones", role) if role == "terminals" else role)

    def rows(self, places: np.ndarray) -> str:
        """Rows for a message, as the user numbers them."""
        listed = ", ".join(map(str, np.sort(self["row"][places])[:3]))
        more = f" and {len(places) - 3:,} more" * (len(places) > 3)
        return f"row{'s' * (len(places) > 1)} {listed}{more}"

    def take(self, places: np.ndarray) -> None:
        if not np.array_equal(places, np.arange(len(self))):
            self.columns = {role: column[places] for role, column in self.columns.items()}
            self._likeness = None

    def drop(self, unwanted: np.ndarray, what: str) -> None:
        if unwanted.all():
            raise ValueError(f"there are no episodes to evaluate from: all rows are {what}")
        self.dropped[what] += int(unwanted.sum())
        self.take(np.flatnonzero(~unwanted))

    def changes(self, *roles: str) -> np.ndarray:
        """Whether each row is the last, or the last before one of these columns changes."""
        last = np.arange(len(self)) == len(self) - 1
        for role in self.columns.keys() & roles:
            last[:-1] |= self[role][1:] != self[role][:-1]
        return last

    def leads(self, places: np.ndarray, to: np.ndarray) -> np.ndarray:
        """Whether rows' next observations are other rows' observations, but for rounding."""
        seen, same = self["observations"], self["after"][places] >= 0
        sample = seen[:: len(seen) // SAMPLE + 1]
        slack = 0 if is_whole(sample) else 1e-3 * np.nan_to_num(sample).std(axis=0, dtype=float)
        for part in chunks(np.flatnonzero(same)):
            one, other = self.following[self["after"][places[part]]], seen[to[part]]
            close = one == other
            if one.dtype.kind == other.dtype.kind == "f":
                kind = min(one.dtype, other.dtype)
                one, other = one.astype(kind), other.astype(kind)
                close = abs(one - other) <= np.minimum(slack, 1e-6 * abs(other))
            same[part] = close.reshape(len(part), -1).all(axis=1)
        return same

    def carried_on(self, rows: np.ndarray) -> np.ndarray:
        """Those of these ends that no reset follows, if the log shows that there are any."""
        rows, like = rows[~self.changes("env_id")[rows]], self.likeness
        known = rows[self["after"][rows] >= 0]
        if len(known) <= len(rows) / 2:
            return rows if like.runs_on(rows) else rows[:0]
        same, chance = known[self.leads(known, known + 1)], self.leads(known[:-1], known[1:] + 1)
        if len(same) - chance.sum() <= 3 * np.sqrt(len(same) + chance.sum()):
            return rows[:0]
        # Some loggers write the next episode's first observation at every end.
        honest = len(same) < len(known) or (self["jumps"].any() and like.are_steps(same))
        return same if honest or like.runs_on(same) else rows[:0]
