"""Reading a log, in any form that we take, into one checked table of steps."""

import reprlib
from collections.abc import Iterable
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from labkit._util import checks
from labkit.ope import diagnostics as doubts
from labkit.ope import endings as ends
from labkit.ope import formats as layouts
from labkit.ope import ordering as order
from labkit.ope.raw_log import Sheet, counted


class Transitions(NamedTuple):
    """N usable steps from E episodes. Each observation is held once, and steps point to it."""

    observations: np.ndarray  # in the shape and type that the user's policy expects
    observation_index: np.ndarray  # [N]
    next_index: np.ndarray  # [N]; −1 after a termination, or at the horizon
    actions: np.ndarray  # [N, action size]
    rewards: np.ndarray  # [N]
    t: np.ndarray  # [N], counted from the episode's start
    episode: np.ndarray  # [N]
    first_index: np.ndarray  # [E]
    mean_rewards: np.ndarray  # at each t, over all E episodes
    horizon: int | None
    action_shape: tuple[int, ...]  # of one action, as it was logged
    source_rows: (
        np.ndarray
    )  # each observation's row in the user's data, but for the cut episodes' last
    layout: Any  # how a dict or tuple observation was joined into a row, or None
    description: str  # how the log was read, in a line
    warnings: list[str]

    def place(self, name: str, index: int) -> str:
        """Where an entry of `observations` stood in the user's data, for an error message."""
        if index >= len(self.source_rows):
            return (
                f"the last of episode {self.episode[np.argmax(self.next_index == index)]}'s {name}"
            )
        episode = np.searchsorted(self.first_index, index, side="right") - 1
        row = self.source_rows[index]
        return f"{name}[{row}] (episode {episode}, step {index - self.first_index[episode]})"


def _usable(sheet: Sheet, t: np.ndarray, blind: np.ndarray) -> np.ndarray:
    """All but the `blind` rows, which are cut and lack their last observation.

    Dropping only those would overstate the chance of terminating at their step, so the same share
    of its terminations goes too. They are spread evenly by content, so that order plays no part.
    """
    lost, going = (np.bincount(t, weights) for weights in (blind, ~sheet["terminals"]))
    stops = np.flatnonzero(sheet["terminals"] & (lost[t] > 0))
    content = (sheet[role][stops] for role in ("actions", "observations", "rewards"))
    sums = [each.sum(axis=tuple(range(1, each.ndim)), dtype=float) for each in content]
    stops = stops[np.lexsort([*sums, t[stops]])]
    share, rank = lost[t[stops]] / going[t[stops]], np.arange(len(stops))
    rank -= np.searchsorted(t[stops], t[stops])
    kept = ~blind
    kept[stops] = np.floor((rank + 1) * share + 0.5) == np.floor(rank * share + 0.5)
    if not kept.any():
        raise ValueError("no step has a known successor: give next_observations")
    sheet.dropped["at cuts with no last observation"] += int(np.sum(~kept))
    return kept


def _reading(sheet: Sheet, last: np.ndarray, cut: np.ndarray) -> str:
    ended, count = int(sheet["terminals"].sum()), int(last.sum())
    timed = f"{count - ended - cut.sum():,} at the horizon, " * bool(count - ended - cut.sum())
    why = ", ".join(f"{n:,} {what}" for what, n in sheet.dropped.items() if n)
    return (
        f"{count:,} episode{'s' * (count != 1)}: {ended:,} ended, {timed}{cut.sum():,} cut; "
        f"{sheet.dropped.total():,} rows dropped{f' ({why})' * bool(why)}"
    )


def _steps(sheet: Sheet, horizon: int | None, cautions: list[str]) -> Transitions:
    actions, rewards = (
        checks.finite(sheet.names.get(role, role), sheet[role], sheet["row"])
        for role in ("actions", "rewards")
    )
    action_shape, actions = actions.shape[1:], actions.reshape(len(actions), -1)
    if actions.dtype.kind in "iu" and (huge := (abs(actions) > 2**53).any(axis=1)).any():
        raise ValueError(  # the policy's actions are compared as floats
            f"actions[{sheet['row'][huge.argmax()]}] is past 2⁵³: renumber the actions"
        )
    last, seen = sheet["last"], sheet["observations"]
    episode, t = counted(last)
    cut = last & ~sheet["terminals"] & (t + 1 != horizon)
    known = cut & (sheet["after"] >= 0)
    following = np.where(last, -1, np.arange(1, len(t) + 1))
    following[known] = len(t) + np.arange(known.sum())
    kept = _usable(sheet, t, cut & ~known)
    return Transitions(
        observations=np.concatenate([seen, sheet.following[sheet["after"][known]]]),
        observation_index=np.flatnonzero(kept),
        next_index=following[kept],
        actions=actions[kept],
        rewards=rewards[kept].astype(np.float64),
        t=t[kept],
        episode=episode[kept],
        first_index=np.flatnonzero(t == 0),
        mean_rewards=np.bincount(t, rewards) / last.sum(),
        horizon=horizon,
        action_shape=action_shape,
        source_rows=sheet["row"],
        layout=sheet.layout,
        description=_reading(sheet, last, cut),
        warnings=cautions,
    )


def read_log(episodes: Any, horizon: int | None, time_limit: int | None = None) -> Transitions:
    if hasattr(episodes, "keys"):  # a dict, an open HDF5 or npz file, or a data frame
        sheet, others = layouts.from_flat(episodes)
    elif isinstance(episodes, Iterable) and not isinstance(episodes, str | bytes | PathLike):
        sheet, others = layouts.from_episodes(episodes, horizon), {}
    else:
        raise TypeError(
            "episodes must be a Minari dataset, a list of episodes, or flat arrays in a dict or an "
            f"open HDF5 or npz file, not {reprlib.repr(episodes)}"
        )
    order.arrange(sheet)
    ends.settle(sheet, horizon, time_limit)
    return _steps(sheet, horizon, [*sheet.cautions, *doubts.check(sheet, others, horizon)])
