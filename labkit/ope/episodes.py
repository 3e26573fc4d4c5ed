"""Reading a log, in any accepted form, into one checked table of transitions.

`read_log` runs the stages in order: formats.py, ordering.py, endings.py and diagnostics.py.
"""

import reprlib
from collections.abc import Iterable
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from labkit._util import checks
from labkit.ope import diagnostics, endings, formats, ordering
from labkit.ope.arrays import flatten_rows
from labkit.ope.raw_log import RawLog, episode_numbers, step_numbers

MAX_ACTION_ID = 2**53  # actions are compared as floats, which hold no larger integer exactly


class Transitions(NamedTuple):
    """N transitions (s, a, r, s′) from E episodes.

    Each observation is stored once, and the three `…_index` fields point into `observations`. It
    holds the observation of each logged step in order, and then the last ones of the cut episodes.
    """

    observations: np.ndarray  # in the shape and type that the user's policy expects
    observation_index: np.ndarray  # [N]: s
    next_index: np.ndarray  # [N]: s′, or −1 after a termination or at the horizon
    actions: np.ndarray  # [N, action size]
    rewards: np.ndarray  # [N]
    t: np.ndarray  # [N]: the step, counted from 0 in each episode
    episode: np.ndarray  # [N]: the episode, counted from 0
    first_index: np.ndarray  # [E]: each episode's first observation s₀
    mean_rewards: np.ndarray  # at each t, over all E episodes; one that has ended adds 0
    horizon: int | None
    action_shape: tuple[int, ...]  # of one action, as it was logged
    source_rows: np.ndarray  # where each logged step's observation stood in the user's data
    layout: Any  # how a dict or tuple observation was joined into a row, or None
    description: str  # how the log was read, in one line
    warnings: list[str]

    def describe_entry(self, name: str, index: int) -> str:
        """Return where `observations[index]`, or the action taken there, is in the user's data."""
        is_last_of_cut_episode = index >= len(self.source_rows)
        if is_last_of_cut_episode:
            episode = self.episode[np.argmax(self.next_index == index)]
            return f"the last of episode {episode}'s {name}"
        episode = np.searchsorted(self.first_index, index, side="right") - 1
        step = index - self.first_index[episode]
        return f"{name}[{self.source_rows[index]}] (episode {episode}, step {step})"


def _usable_rows(log: RawLog, t: np.ndarray, lacks_successor: np.ndarray) -> np.ndarray:
    """Return which rows to keep, given those that are cut and have no last observation.

    If only those were dropped, terminations would seem more frequent at their step than they are.
    So the same share of the terminations at that step is dropped too.
    """
    n_dropped_at_step = np.bincount(t, lacks_successor)
    n_continuing_at_step = np.bincount(t, ~log["terminals"])
    terminations = np.flatnonzero(log["terminals"] & (n_dropped_at_step[t] > 0))

    # Sort them by step and then by their values, so that the order of the episodes has no effect.
    sort_keys = []
    for role in ("actions", "observations", "rewards"):
        sort_keys.append(flatten_rows(log[role][terminations]).sum(axis=1, dtype=float))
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


def _describe(log: RawLog, n_cut: int) -> str:
    """Return a line such as "200 episodes: 195 ended, 5 cut; 0 rows dropped"."""
    n_episodes = int(log["is_last"].sum())
    n_terminated = int(log["terminals"].sum())
    n_at_horizon = n_episodes - n_terminated - n_cut

    ends = [f"{n_terminated:,} ended"]
    if n_at_horizon:
        ends.append(f"{n_at_horizon:,} at the horizon")
    ends.append(f"{n_cut:,} cut")

    noun = "episode" if n_episodes == 1 else "episodes"
    line = f"{n_episodes:,} {noun}: {', '.join(ends)}; {log.dropped.total():,} rows dropped"
    reasons = [f"{count:,} {reason}" for reason, count in log.dropped.items() if count]
    if reasons:
        line += f" ({', '.join(reasons)})"
    return line


def _check_action_ids(actions: np.ndarray, source_rows: np.ndarray) -> None:
    if actions.dtype.kind not in "iu":
        return
    is_too_large = (abs(actions) > MAX_ACTION_ID).any(axis=1)
    if is_too_large.any():
        raise ValueError(
            f"actions[{source_rows[is_too_large.argmax()]}] is larger than 2⁵³: renumber the "
            "actions with smaller ids"
        )


def _to_transitions(log: RawLog, horizon: int | None) -> Transitions:
    for role in ("actions", "rewards"):
        checks.finite(log.user_name(role), log[role], log["source_row"])
    actions = flatten_rows(log["actions"])
    _check_action_ids(actions, log["source_row"])

    is_last = log["is_last"]
    t = step_numbers(is_last)
    is_cut = is_last & ~log["terminals"] & (t + 1 != horizon)

    # A step's successor is the next row's observation, or else one of the last observations.
    has_last_observation = is_cut & log.has_next_observation
    last_observations = log.next_observations[log["next_index"][has_last_observation]]
    next_index = np.where(is_last, -1, np.arange(len(log)) + 1)
    next_index[has_last_observation] = len(log) + np.arange(len(last_observations))

    is_usable = _usable_rows(log, t, lacks_successor=is_cut & ~has_last_observation)
    log.dropped["at cuts with no last observation"] += int(np.sum(~is_usable))
    return Transitions(
        observations=np.concatenate([log["observations"], last_observations]),
        observation_index=np.flatnonzero(is_usable),
        next_index=next_index[is_usable],
        actions=actions[is_usable],
        rewards=log["rewards"][is_usable].astype(np.float64),
        t=t[is_usable],
        episode=episode_numbers(is_last)[is_usable],
        first_index=np.flatnonzero(t == 0),
        mean_rewards=np.bincount(t, log["rewards"]) / is_last.sum(),
        horizon=horizon,
        action_shape=log["actions"].shape[1:],
        source_rows=log["source_row"],
        layout=log.layout,
        description=_describe(log, n_cut=int(is_cut.sum())),
        warnings=log.warnings,
    )


def read_log(episodes: Any, horizon: int | None, time_limit: int | None = None) -> Transitions:
    """Return the log's transitions. The arguments are those of `logged_task`."""
    if hasattr(episodes, "keys"):  # a dict, a data frame, or an open HDF5 or npz file
        log, unused_columns = formats.from_flat_arrays(episodes)
    elif isinstance(episodes, Iterable) and not isinstance(episodes, str | bytes | PathLike):
        log = formats.from_episodes(episodes, horizon)
        unused_columns = {}
    else:
        raise TypeError(
            "episodes must be a Minari dataset, a list of episodes, or flat arrays in a dict or an "
            f"open HDF5 or npz file, not {reprlib.repr(episodes)}"
        )
    ordering.put_in_order(log)
    endings.find_episode_ends(log, horizon, time_limit)
    log.warnings += diagnostics.diagnose(log, unused_columns, horizon)
    return _to_transitions(log, horizon)
