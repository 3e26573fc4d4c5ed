"""Reading a log, in any accepted form, into one checked table of transitions.

`read_log` runs the stages in order: formats.py, ordering.py and endings.py. Then diagnostics.py,
alignment.py and ignored.py look for signs that it was misread.
"""

import reprlib
from collections.abc import Iterable
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from labkit._util import checks
from labkit.ope import alignment, diagnostics, endings, formats, ignored, ordering, padding, tables
from labkit.ope.arrays import check_log_size, count_numbers, flatten_rows
from labkit.ope.codes import ActionCode, OneHot
from labkit.ope.columns import check_columns
from labkit.ope.observations import Joiner, Layout
from labkit.ope.raw_log import RawLog, episode_numbers, step_numbers
from labkit.ope.reading import Reading

MAX_HORIZON = 10**9
MAX_ACTION_ID = 2**53  # actions are compared as floats, which hold no larger integer exactly


class Transitions(NamedTuple):
    """N transitions (s, a, r, s′) from E episodes.

    Each observation is stored once, and the three `…_index` fields point into `observations`. It
    holds the observation of each logged step in order, then the last ones of the cut episodes,
    and then any separate first ones.
    """

    observations: np.ndarray  # in the shape and type that the user's policy expects
    observation_index: np.ndarray  # [N]: s
    next_index: np.ndarray  # [N]: s′, or −1 after a termination or at the horizon
    actions: np.ndarray  # [N, action size]
    rewards: np.ndarray  # [N]
    t: np.ndarray  # [N]: the step, counted from 0 in each episode
    episode: np.ndarray  # [N]: the episode, counted from 0
    first_index: np.ndarray  # each episode's first observation s₀, or else the user's `starts`
    mean_rewards: np.ndarray  # at each t, over all E episodes; one that has ended adds 0
    horizon: int | None
    action_shape: tuple[int, ...]  # of one action, as it was logged
    source_rows: np.ndarray  # where each logged step's observation stood in the user's data
    layout: Layout  # how an observation in several parts was joined into a row
    joiner: Joiner  # it joins more observations in the same way
    action_code: ActionCode  # how the actions became ids, if they were not numbers already
    description: str  # of the episodes and the rows, in one line
    reading: Reading
    warnings: list[str]
    has_separate_starts: bool = False

    def describe_entry(self, name: str, index: int) -> str:
        """Return where `observations[index]`, or the action taken there, is in the user's data."""
        if self.has_separate_starts and index >= self.first_index[0]:
            return f"starts[{index - self.first_index[0]}]"
        if index >= len(self.source_rows):
            step = np.argmax(self.next_index == index)
            return f"the last of episode {self.episode[step]}'s {name}"
        entry = f"{name}[{self.source_rows[index]}]"
        if self.has_separate_starts:
            return entry
        episode = np.searchsorted(self.first_index, index, side="right") - 1
        return f"{entry} (episode {episode}, step {index - self.first_index[episode]})"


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
    return f"{n_episodes:,} {noun}: {', '.join(ends)}; {_describe_rows(log)}"


def _describe_rows(log: RawLog) -> str:
    line = f"{log.dropped.total():,} rows dropped"
    reasons = [f"{count:,} {reason}" for reason, count in log.dropped.items() if count]
    if reasons:
        line += f" ({', '.join(reasons)})"
    return f"{line}; {log.reordering}" if log.reordering else line


def _check_action_ids(actions: np.ndarray, source_rows: np.ndarray) -> None:
    if actions.dtype.kind not in "iu":
        return
    is_too_large = (abs(actions) > MAX_ACTION_ID).any(axis=1)
    if is_too_large.any():
        raise ValueError(
            f"actions[{source_rows[is_too_large.argmax()]}] is larger than 2⁵³: renumber the "
            "actions with smaller ids"
        )


def _check_steps(log: RawLog) -> None:
    """Refuse missing actions and rewards, and turn one-hot actions into ids."""
    for role in ("actions", "rewards"):
        checks.finite(log.user_name(role), log[role], log["source_row"])
    if OneHot.fits(log["actions"]):
        log.action_code = OneHot(log["actions"].shape[1], log["actions"].dtype)
        log["actions"] = log["actions"].argmax(axis=1)
        log.assumed.append(f"The actions are one-hot, with {log.action_code.width} choices.")


def _to_transitions(log: RawLog, horizon: int | None) -> Transitions:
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
    unused = [name for name in log.roles.unused if name != tables.FILE_COLUMN]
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
        joiner=log.joiner,
        action_code=log.action_code,
        description=_describe(log, n_cut=int(is_cut.sum())),
        reading=Reading(log.roles.as_argument(), unused, log.assumed),
        warnings=log.warnings,
    )


def _read_episodes(log: RawLog, horizon: int | None, time_limit: int | None) -> Transitions:
    ordering.put_in_order(log)
    ignored.check_no_id_is_unused(log)
    ignored.check_no_step_is_unused(log)
    endings.find_episode_ends(log, horizon, time_limit)
    log.warnings += alignment.warnings(log)
    _check_steps(log)
    log.warnings += diagnostics.diagnose(log, horizon)
    log.warnings += ignored.warnings(log, has_episodes=True)
    return _to_transitions(log, horizon)


def _read_independent_rows(log: RawLog) -> Transitions:
    """Return rows that each hold a whole transition. Their order means nothing."""
    padding.unify_flags(log)
    padding.drop_empty_rows(log, are_independent=True)
    padding.drop_unfilled_rows(log)
    padding.check_mask(log)
    padding.drop_masked_rows(log)
    checks.finite(log.user_name("observations"), log["observations"], log["source_row"])
    unknown = np.flatnonzero(~log["terminals"] & ~log.has_next_observation)
    if len(unknown) > 0:
        raise ValueError(
            f"{log.user_name('next_observations')} is missing at {log.describe_rows(unknown)}: "
            "with starts, every row needs one, unless it terminates"
        )
    log["is_last"] = np.ones(len(log), dtype=bool)
    log.roles = log.roles.only(*(log.roles.keys.keys() - {"step", "time", "env_id"}))
    _check_steps(log)
    log.warnings += ignored.warnings(log, has_episodes=False)

    transitions = _to_transitions(log, horizon=None)
    if "episode_id" in log:  # the rows of one episode share their sampling error
        episode, _ = pd.factorize(log["episode_id"], use_na_sentinel=False)
        transitions = transitions._replace(episode=episode)
    counts = f"{len(log):,} separate transitions: {log['terminals'].sum():,} ended"
    return transitions._replace(description=f"{counts}; {_describe_rows(log)}")


def _with_starts(transitions: Transitions, starts: Any) -> Transitions:
    """Return the transitions with these first observations, in place of their episodes' own."""
    starts = tables.from_polars(starts)
    check_log_size(0, count_numbers(starts))
    rows = transitions.joiner.join_like("starts", starts, transitions.layout)
    observations = transitions.observations
    shape = observations.shape[1:]
    if len(rows) == 0 or rows[0].size != observations[0].size:
        raise ValueError(
            "starts must have a row for each first observation, like the logged ones: shape "
            f"[{', '.join(['n', *map(str, shape)])}], not {rows.shape}"
        )
    check_log_size(len(rows), 0)
    rows = checks.finite("starts", rows).reshape(-1, *shape)
    if observations.dtype.kind == "f":
        rows = rows.astype(observations.dtype)
    return transitions._replace(
        observations=np.concatenate([observations, rows]),
        first_index=len(observations) + np.arange(len(rows)),
        description=f"{transitions.description}; {len(rows):,} first states from starts",
        has_separate_starts=True,
    )


def _read_source(reader: formats.Reader, source: Any) -> RawLog:
    source = tables.from_polars(source)
    if hasattr(source, "keys"):  # a dict, a data frame, or an open HDF5 or npz file
        return formats.from_flat_arrays(reader, source)
    if isinstance(source, Iterable) and not isinstance(source, str | bytes | PathLike):
        return formats.from_list(reader, source)
    raise TypeError(
        "episodes must be a Minari dataset, a list of episodes, or flat arrays in a dict, a data "
        f"frame or an open HDF5 or npz file, not {reprlib.repr(source)}"
    )


def read_log(
    episodes: Any,
    horizon: int | None,
    time_limit: int | None = None,
    columns: Any = None,
    starts: Any = None,
) -> Transitions:
    """Return the log's transitions. The arguments are those of `logged_task`."""
    if horizon is not None:
        horizon = checks.count("horizon", horizon, high=MAX_HORIZON)
    if time_limit is not None:
        time_limit = checks.count("time_limit", time_limit, high=MAX_HORIZON)
    needs_flag = columns is None and starts is None and horizon != 1
    log = _read_source(formats.Reader(check_columns(columns), needs_flag, horizon), episodes)
    if starts is None:
        return _read_episodes(log, horizon, time_limit)
    if log.is_list or len(log.next_observations) == 0:
        if not log.is_list and not log.is_numbered:
            line = log.roles.line(next_observations=log.roles.guess("next_state"))
            raise ValueError(f"with starts, each row needs its next observation. Pass\n{line}")
        return _with_starts(_read_episodes(log, horizon, time_limit), starts)
    if horizon or time_limit:
        raise ValueError(
            "with starts, the rows are separate transitions, so horizon and time_limit have no "
            "steps to count. Make the step a part of the observation, and set terminals at the "
            "last step."
        )
    return _with_starts(_read_independent_rows(log), starts)
