"""Putting a log's rows in the order in which they happened."""

import numpy as np
import pandas as pd

from labkit._util import checks
from labkit.ope import padding
from labkit.ope.continuity import ContinuityTests
from labkit.ope.raw_log import RawLog, episode_numbers
from labkit.ope.tables import FILE_COLUMN

# Rows are interleaved when k environments take turns, so that a row continues k rows later.
MAX_STRIDE = 1024  # the largest k that is tried, which limits the time
MIN_STEPS_PER_ENVIRONMENT = 4  # with fewer, some stride may match by chance
N_TESTED_ROWS = 512  # on which each stride is tried
IN_ORDER_SHARE = 0.9  # if this share of them continues in the next row, no stride is tried
STRIDE_SHARE = 0.99  # a stride reorders the whole log, so nearly every row must agree

# Estimates of mutual information are noisy. Two are a tie if they differ by less than this sum.
TIE_RELATIVE = 0.2  # of the larger estimate
TIE_ABSOLUTE = 0.02  # nats

MAX_BACKWARD_SHARE = 0.1  # if the clock goes back more often, the rows are shuffled, not repeated

# Ids that begin again in a second recording
MAX_INTERLEAVED_SHARE = 0.5  # if the id changes after more of the rows, episodes take turns
MAX_RESTART_SHARE = 0.05  # of the runs of one id; if more go back to an older id, they take turns


# Which environment each row comes from


def _share_continuing(log: RawLog, rows: np.ndarray, stride: int) -> float:
    """Return the share of the rows that continue `stride` rows later, or NaN if it is unknown."""
    rows = rows[rows + stride < len(log)]
    if len(rows) == 0:
        return np.nan
    with_next = rows[log["next_index"][rows] >= 0]
    if len(with_next) > len(rows) / 2:
        continues = log.leads_to(with_next, with_next + stride)
    elif "step" in log:
        continues = log["step"][rows + stride] == log["step"][rows] + 1
    elif "episode_id" in log and "buffer_row" in log:
        continues = log["episode_id"][rows + stride] == log["episode_id"][rows]
    else:
        return np.nan
    return float(continues.mean())


def _count_interleaved_environments(log: RawLog, tested_rows: np.ndarray) -> int:
    """Return how many environments take turns in a flat log, or 1 if none seem to."""
    if _share_continuing(log, tested_rows, 1) < IN_ORDER_SHARE:
        max_stride = min(MAX_STRIDE, len(log) // MIN_STEPS_PER_ENVIRONMENT)
        for stride in range(2, max_stride + 1):
            if _share_continuing(log, tested_rows, stride) > STRIDE_SHARE:
                return stride
    return 1


def _time_is_second_axis(
    log: RawLog, width: int, tested_rows: np.ndarray, continues: np.ndarray
) -> bool:
    """Return whether a buffer is [episodes, steps], and not [steps, environments].

    `width` is the length of its second axis. `continues` marks the real steps with no end flag.
    """
    share_along_second = _share_continuing(log, tested_rows, 1)
    if not np.isnan(share_along_second):
        return share_along_second > _share_continuing(log, tested_rows, width)

    every_buffer_row_ends = not continues[width - 1 :: width].any()
    if every_buffer_row_ends:
        return True

    # No column says. Neighbours in time share more information than other neighbours do.
    observations = np.nan_to_num(log["observations"])
    transposed = np.argsort(np.arange(len(log)) % width, kind="stable")
    along_second = ContinuityTests(observations).mutual_information([1])[0]
    along_first = ContinuityTests(observations[transposed]).mutual_information([1])[0]
    tie_margin = TIE_RELATIVE * max(along_second, along_first) + TIE_ABSOLUTE
    if abs(along_second - along_first) < tie_margin:
        height = len(log) / width
        return width > height  # time is usually the longer axis
    return bool(along_second > along_first)


def _infer_env_ids(log: RawLog) -> np.ndarray:
    """Return each row's environment, in a buffer with two axes or among interleaved rows."""
    rows = np.arange(len(log))
    continues = ~log.has_end_flag
    if "mask" in log:
        continues &= log["mask"]
    shuffled = np.random.default_rng(0).permutation(rows[continues])
    tested_rows = np.sort(shuffled[:N_TESTED_ROWS])

    if "buffer_row" not in log:
        if log.roles.is_absent("env_id"):
            return np.zeros_like(rows)
        n_environments = _count_interleaved_environments(log, tested_rows)
        if n_environments > 1:
            log.assumed.append(f"{n_environments} environments take turns to write the rows.")
        return rows % n_environments
    width = int(np.sum(log["buffer_row"] == 0))
    if width == len(log) or _time_is_second_axis(log, width, tested_rows, continues):
        log.assumed.append("The arrays are [episodes or environments, steps].")
        return log["buffer_row"]
    log.assumed.append("The arrays are [steps, environments].")
    return rows % width


# Sorting


def _ranks(values: np.ndarray) -> np.ndarray:
    """Return the rank of each value, from 0. Equal values have the same rank."""
    ranks, _ = pd.factorize(values, sort=True)
    return ranks


def _separate_reused_ids(log: RawLog) -> None:
    """Give a new id to each run of rows, if the ids begin again as they do in a second file."""
    is_run_end = log.is_last_of("env_id", "episode_id", "file")
    if "episode_id" not in log or is_run_end.mean() > MAX_INTERLEAVED_SHARE:
        return
    run_ends = np.flatnonzero(is_run_end)
    ids = _group_numbers(log, sort_by_id=False)[run_ends]
    goes_back = np.flatnonzero(np.diff(ids) <= 0) + 1
    are_restarts = len(set(ids[goes_back])) == 1 or len(goes_back) <= MAX_RESTART_SHARE * len(ids)
    if len(goes_back) == 0 or not are_restarts:
        return

    # Each run ends at a row, and the next run with the same id begins at another.
    runs = np.argsort(ids, kind="stable")
    has_same_id = np.diff(ids[runs]) == 0
    last_rows = run_ends[runs[:-1][has_same_id]]
    first_rows = run_ends[runs[1:][has_same_id] - 1] + 1
    has_ended = log.has_end_flag[last_rows]
    continues = log.leads_to(last_rows, first_rows)
    begins_again = log.has_next_observation[last_rows] & ~continues
    if "step" in log:
        change = log["step"][first_rows].astype(float) - log["step"][last_rows]
        continues |= change == 1
        begins_again |= (change <= 0) & (log["step"][first_rows] == log["step"].min())
        if not (begins_again | has_ended).any():
            return  # the step numbers give the order
    if not begins_again.any() and continues[~has_ended].any():
        return

    name = log.user_name("episode_id")
    if begins_again.any() or has_ended.any():
        log["episode_id"] = episode_numbers(is_run_end)
        log.assumed.append(f"The ids in {name} are used again, for new episodes.")
        return
    file = FILE_COLUMN if "file" in log else log.roles.guess("file")
    keys = log.roles.keys["episode_id"]
    message = (
        f"The ids in {name} begin again at {log.describe_rows(first_rows)}, and nothing shows "
        "whether those rows continue the earlier episodes. If they are new episodes, as in a "
        "second file, add a column that tells them apart:\n"
        f"{log.roles.line(episode_id=[file, *keys])}"
    )
    if "episode_id" not in log.roles.stated:
        raise ValueError(f"{message}\nIf they continue, pass:\n{log.roles.line()}")
    log.warnings.append(f"Rows with the same id were joined. {message}")


def _group_numbers(log: RawLog, sort_by_id: bool) -> np.ndarray:
    """Return a number for each row, which the rows of one environment and episode share.

    The groups are numbered in the order of their ids, or else in the order of their first rows.
    """
    group = np.zeros(len(log), dtype=np.int64)
    for role in ("env_id", "episode_id"):
        is_constant = log.is_last_of(role).sum() == 1
        if is_constant:
            continue
        combined = group * len(log) + _ranks(log[role])
        _, first_rows, group = np.unique(combined, return_index=True, return_inverse=True)
        if not sort_by_id:
            group = _ranks(first_rows)[group]
    return group


def _order_by_clock(log: RawLog, role: str, group: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return `order` if the "step" or "time" column agrees with it, or else the column's order."""
    clock = _ranks(log[role])
    change = np.diff(clock[order])
    same_group = np.diff(group[order]) == 0
    same_episode = same_group & ~log.has_end_flag[order[:-1]]

    # A step number must rise, but two rows may have the same time. A fall to the smallest value is
    # the start of another episode.
    fails_to_rise = change <= 0 if role == "step" else change < 0
    restarts = (clock[order[1:]] == 0) & (change != 0)
    goes_back = same_episode & fails_to_rise & ~restarts
    is_shuffled = goes_back.sum() > MAX_BACKWARD_SHARE * same_episode.sum()
    falls_inside_group = group.any() and (same_group & (change < 0)).any()
    if not (is_shuffled or falls_inside_group):
        return order

    if log[role].dtype == object:
        raise ValueError(
            f"cannot tell the order of the rows: {log.user_name(role)} holds text, such as "
            f"{log[role][0]!r}, that pandas cannot read as dates in one format. Convert it with "
            "pd.to_datetime(…, format=…). If the rows are already in order, pass\n"
            f"{log.roles.line(**{role: None})}"
        )
    by_clock = np.lexsort((clock, _group_numbers(log, sort_by_id=True)))
    is_tie = (np.diff(group[by_clock]) == 0) & (np.diff(clock[by_clock]) == 0)
    if not is_tie.any():
        return by_clock
    if is_shuffled:
        raise ValueError(
            f"cannot tell the order of the rows: {log.user_name(role)} does not increase after "
            f"{log.describe_rows(order[:-1][goes_back])}, and its values repeat, so it cannot sort "
            "them. Say which column gives each episode its own id:\n"
            f"{log.roles.line(episode_id=log.roles.guess('episode'))}\n"
            f"If the rows are already in order, pass\n{log.roles.line(**{role: None})}"
        )
    return order


def _sort_rows(log: RawLog) -> None:
    """Put the rows of each environment and episode together, in the order of time."""
    group = _group_numbers(log, sort_by_id=False)
    order = np.argsort(group, kind="stable")
    if "step" in log:
        order = _order_by_clock(log, "step", group, order)
    elif "time" in log:
        order = _order_by_clock(log, "time", group, order)
    n_moved = np.sum(order != np.arange(len(log)))
    if n_moved:
        clock = "step" if "step" in log else "time"
        names = [log.user_name(r) for r in ("env_id", "episode_id", clock) if r in log.roles]
        log.reordering = f"{n_moved:,} rows reordered, by {' and '.join(names) or 'environment'}"
        if clock not in log and "buffer_row" not in log:
            log.assumed.append("The rows of each episode were already in the order of time.")
    log.select(order)


def _use_time_as_step(log: RawLog) -> None:
    """Let the time show where episodes begin, if it restarts and no other column shows that."""
    if "time" not in log or log.is_numbered:
        return
    clock = _ranks(log["time"])
    restarts = (clock[1:] == 0) & (clock[:-1] > 0) & ~log.is_last_of("env_id")[:-1]
    if restarts.sum() > 1:
        # Times may be uneven. Only whole step numbers are checked for missing steps.
        log["step"] = clock + 0.5


def _flag_ends_before_starts(log: RawLog) -> None:
    """Set an end flag on each row that comes before an "episode_starts" flag and has none."""
    if "episode_starts" not in log:
        return
    precedes_start = np.append(log["episode_starts"][1:], False) & ~log.is_last_of("env_id")
    terminations_are_flagged = log.roles.is_absent("terminals") or any(
        role in log.roles for role in ("terminals", "dones", "continues")
    )
    role = "timeouts" if terminations_are_flagged else "terminals"
    log[role] = log[role] | (precedes_start & ~log.has_end_flag)


def _check_labels(log: RawLog) -> None:
    for role in ("env_id", "episode_id", "step", "time"):
        is_missing = pd.isna(log[role]) if role in log else np.zeros(0, dtype=bool)
        if is_missing.any():
            row = log["source_row"][is_missing.argmax()]
            raise ValueError(
                f"{log.user_name(role)}[{row}] is missing: every row needs a value there. To do "
                f"without the column, pass\n{log.roles.line(**{role: None})}"
            )


def put_in_order(log: RawLog) -> None:
    """Drop the padding and sort the rows. The log then has "terminals", "timeouts" and "env_id"."""
    padding.unify_flags(log)
    padding.drop_empty_rows(log)
    padding.drop_unfilled_rows(log)
    padding.check_mask(log)
    if "file" in log and "episode_id" not in log and "env_id" not in log:
        log["env_id"] = log["file"]  # with no ids, no episode continues into another file
    if "env_id" not in log:
        log["env_id"] = _infer_env_ids(log)  # while the padding still gives a buffer its shape
    padding.drop_masked_rows(log)
    _check_labels(log)
    checks.finite(log.user_name("observations"), log["observations"], log["source_row"])
    _separate_reused_ids(log)
    _sort_rows(log)
    _use_time_as_step(log)
    _flag_ends_before_starts(log)
    if "continues" in log and "dones" in log and not log.is_numbered:
        # The recording goes on after a termination, so only `dones` shows where episodes begin.
        log["episode_id"] = episode_numbers(log["dones"] | log.is_last_of("env_id"))
