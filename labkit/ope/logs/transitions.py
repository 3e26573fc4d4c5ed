"""What the reader returns: the log's transitions, and an account of how it was read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from labkit._util import checks
from labkit.ope.logs import limits
from labkit.ope.logs.arrays import OneHot, Words, flatten_rows
from labkit.ope.logs.containers import count_numbers
from labkit.ope.logs.observations import Layout
from labkit.ope.logs.roles import ID_ROLES, list_names
from labkit.ope.logs.table import Table, at_previous_row, run_numbers


@dataclass(frozen=True)
class Reading:
    """What each column was taken for, and what was assumed."""

    columns: Mapping[str, Any] = field(default_factory=dict)  # as `columns=` takes them
    ignored: Sequence[str] = ()
    assumed: list[str] = field(default_factory=list)  # sentences

    def rows(self) -> dict[str, str]:
        """Return the rows that a summary shows."""
        if not self.columns:
            return {}
        roles = []
        for role, names in self.columns.items():
            text = list_names(names) if isinstance(names, list) else names or "none"
            if role != "ignored":
                roles.append(role if text == role else f"{role}: {text}")
        rows = {"columns": "; ".join(roles), "ignored": list_names(self.ignored) or "nothing"}
        if self.assumed:
            rows["assumed"] = " ".join(self.assumed)
        return rows


class Transitions(NamedTuple):
    """N transitions (s, a, r, s′) from E episodes.

    Each observation is stored once, and the three `…_index` fields point into `observations`. It
    holds the observation of each logged step in order, then the next ones that no step has, and
    then any `starts`.
    """

    observations: np.ndarray  # as numbers. `layout` gives them their logged form again
    observation_index: np.ndarray  # [N]: s
    next_index: np.ndarray  # [N]: s′, or −1 after a termination or at the horizon
    actions: np.ndarray  # [N, action size]
    rewards: np.ndarray  # [N]
    t: np.ndarray  # [N]: the step, counted from 0 in each episode
    episode: np.ndarray  # [N]: the episode, counted from 0
    first_index: np.ndarray  # the first observations s₀
    has_separate_starts: bool  # whether those are a sample of their own, and not one per episode
    mean_rewards: np.ndarray | None  # at each t, over all E episodes. None with the user's `starts`
    horizon: int | None
    action_shape: tuple[int, ...]  # of one action, as it was logged
    source_rows: np.ndarray  # where each logged step stood in the user's data
    layout: Layout
    action_code: Words | OneHot | None  # how the actions became ids, if they were not numbers
    description: str  # of the episodes and the rows, in one line
    reading: Reading
    skip_checks: tuple[str, ...]

    def describe_entry(self, name: str, index: int) -> str:
        """Return where `observations[index]`, or the action taken there, is in the user's data."""
        if index < len(self.source_rows):
            return f"{name}[{self.source_rows[index]}]"
        if index in self.first_index:
            return f"starts[{index - self.first_index[0]}]"
        row = self.observation_index[np.argmax(self.next_index == index)]
        return f"the observation after row {self.source_rows[row]}"


def _usable_rows(table: Table, lacks_successor: np.ndarray) -> np.ndarray:
    """Return which rows to keep, given those that go on to an observation that was not logged.

    If only those were dropped, terminations would seem more frequent at their step than they are.
    So the same share of the terminations at that step is dropped too.
    """
    t = table["t"]
    n_dropped_at_step = np.bincount(t, lacks_successor)
    n_continuing_at_step = np.bincount(t, ~table["terminals"])
    terminations = np.flatnonzero(table["terminals"] & (n_dropped_at_step[t] > 0))

    # Sort them by step and then by their values, so that the order of the episodes has no effect.
    sort_keys = []
    for role in ("actions", "observations", "rewards"):
        sort_keys.append(flatten_rows(table[role][terminations]).sum(axis=1, dtype=float))
    terminations = terminations[np.lexsort([*sort_keys, t[terminations]])]

    # Systematic sampling: drop one whenever share × rank passes the next half-integer.
    steps = t[terminations]
    share = n_dropped_at_step[steps] / n_continuing_at_step[steps]
    rank = np.arange(len(steps)) - np.searchsorted(steps, steps)
    n_dropped_before = np.floor(rank * share + 0.5)
    n_dropped_after = np.floor((rank + 1) * share + 0.5)

    is_usable = ~lacks_successor
    is_usable[terminations] = n_dropped_after == n_dropped_before
    if not is_usable.any():
        raise ValueError("no step has a known successor: add a column next_observations")
    return is_usable


def _mean_rewards(table: Table) -> np.ndarray:
    """Return the mean reward at each step. An episode that is over adds 0, and a gap is not 0."""
    t = table["t"]
    n_ending = np.bincount(t[table["is_last"]])
    share_running = np.cumsum(n_ending[::-1])[::-1] / n_ending.sum()
    return share_running * np.bincount(t, table["rewards"]) / np.maximum(np.bincount(t), 1)


def _describe(table: Table, horizon: int | None, n_unusable: int, are_separate: bool) -> str:
    """Return a line such as "200 episodes: 195 ended, 5 cut; 0 rows dropped"."""
    n_episodes = int(table["is_last"].sum())
    n_terminated = int(table["terminals"].sum())
    n_at_horizon = int(np.sum((table["t"] + 1 == horizon) & ~table["terminals"]))
    noun = "separate transitions" if are_separate else "episodes" if n_episodes > 1 else "episode"
    line = f"{n_episodes:,} {noun}: {n_terminated:,} ended"
    if n_at_horizon:
        line += f", {n_at_horizon:,} at the horizon"
    if not are_separate:
        line += f", {n_episodes - n_terminated - n_at_horizon:,} cut"

    dropped = {**table.dropped, "with no next observation": n_unusable}
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items() if count)
    line += f"; {sum(dropped.values()):,} rows dropped" + (f" ({reasons})" if reasons else "")
    n_gaps = np.sum(~table["follows"] & ~table["is_last"])
    n_gaps += np.sum(at_previous_row(table["is_last"]) & (table["t"] > 0))
    if n_gaps:
        line += f"; steps are missing in {n_gaps:,} places"
    if (np.diff(table["source_row"]) < 0).any():
        roles = filter(table.roles.__contains__, (*ID_ROLES, "time", "step"))
        line += f"; rows reordered, by {' and '.join(map(table.name, roles)) or 'environment'}"
    return line


def to_transitions(
    table: Table, horizon: int | None, skip_checks: tuple[str, ...], are_separate: bool
) -> Transitions:
    """Return the transitions of a table whose episodes have been found."""
    t = table["t"]
    needs_successor = ~table["follows"] & ~table["terminals"] & (t + 1 != horizon)
    rows = np.flatnonzero(needs_successor & table.has_next_observation)
    next_index = np.where(table["follows"], np.arange(len(table)) + 1, -1)
    next_index[rows] = len(table) + np.arange(len(rows))
    is_usable = _usable_rows(table, needs_successor & ~table.has_next_observation)

    episode = run_numbers(table["is_last"])
    if are_separate and "episode_id" in table:  # the rows of one episode share their sampling error
        episode, _ = pd.factorize(table["episode_id"])
    return Transitions(
        observations=np.concatenate([table["observations"], table.observations_after(rows)]),
        observation_index=np.flatnonzero(is_usable),
        next_index=next_index[is_usable],
        actions=flatten_rows(table["actions"])[is_usable],
        rewards=table["rewards"][is_usable].astype(np.float64),
        t=t[is_usable],
        episode=episode[is_usable],
        first_index=np.flatnonzero(t == 0),
        has_separate_starts=bool(np.sum(t == 0) != table["is_last"].sum()),
        mean_rewards=_mean_rewards(table),
        horizon=horizon,
        action_shape=table["actions"].shape[1:],
        source_rows=table["source_row"],
        layout=table.layout,
        action_code=table.action_code,
        description=_describe(table, horizon, int(np.sum(~is_usable)), are_separate),
        reading=Reading(table.roles.as_argument(), table.roles.unused, list(table.assumed)),
        skip_checks=skip_checks,
    )


def with_starts(transitions: Transitions, starts: Any) -> Transitions:
    """Return the transitions with these first observations, in place of their episodes' own."""
    limits.check_size(0, count_numbers(starts))
    rows = transitions.layout.join_new("starts", starts, learn=True)
    observations = transitions.observations
    shape = observations.shape[1:]
    if rows.ndim == 0 or len(rows) == 0 or rows[0].size != observations[0].size:
        raise ValueError(
            "starts must have a row for each first observation, like the logged ones: shape "
            f"[{', '.join(['n', *map(str, shape)])}], not {rows.shape}"
        )
    limits.check_size(len(rows))
    rows = checks.finite("starts", rows).reshape(-1, *shape)
    if observations.dtype.kind == "f":
        rows = rows.astype(observations.dtype)
    return transitions._replace(
        observations=np.concatenate([observations, rows]),
        first_index=len(observations) + np.arange(len(rows)),
        has_separate_starts=True,
        mean_rewards=None,
        description=f"{transitions.description}; {len(rows):,} first states from starts",
    )
