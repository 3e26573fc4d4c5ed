"""Dropping a log's padding, and putting its rows in the order in which they happened."""

import numpy as np

from labkit._util import checks
from labkit.ope.arrays import flatten_rows
from labkit.ope.columns import FLAG_ROLES
from labkit.ope.continuity import ContinuityTests
from labkit.ope.raw_log import RawLog, at_previous_row

MIN_UNFILLED_ROWS = 20  # fewer rows of zeros at the end of a log may be real steps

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


def _unify_flags(log: RawLog) -> None:
    """Make every flag boolean, and derive "terminals" and "timeouts" from those that exist."""
    is_real = ~np.isnan(log["rewards"])  # padding may hold any value
    if "mask" in log:
        is_real &= log["mask"] != 0
    for role in FLAG_ROLES:
        if role not in log:
            continue
        flags = log[role]
        is_invalid = is_real & (flags != 0) & (flags != 1)
        if is_invalid.any():
            row = is_invalid.argmax()
            raise ValueError(f"{log.user_name(role)}[{row}] is {flags[row]}: a flag must be 0 or 1")
        log[role] = flags == 1

    never_set = np.zeros(len(log), dtype=bool)
    dones = log.columns.get("dones", never_set)
    timeouts = log.columns.get("timeouts", never_set)
    if "terminals" not in log:
        log["terminals"] = dones & ~timeouts
    log["timeouts"] = timeouts | (dones & ~log["terminals"])


# Padding


def _unfilled_rows(log: RawLog) -> np.ndarray:
    """Return which rows are the zeros at the end of a buffer that was never filled."""
    is_used = log.has_end_flag | (log["rewards"] != 0)
    # Observations are large, so only those after the last reward or flag are examined.
    tail_start = np.flatnonzero(is_used)[-1] + 1 if is_used.any() else 0
    for role in ("observations", "actions"):
        is_used[tail_start:] |= flatten_rows(log[role][tail_start:]).any(axis=1)

    n_unfilled = is_used[::-1].argmax()
    if n_unfilled < MIN_UNFILLED_ROWS:
        n_unfilled = 0
    return np.arange(len(log)) >= len(log) - n_unfilled


def _can_have_inner_padding(log: RawLog) -> bool:
    """Return whether something other than the flags shows where an episode ends before padding."""
    return "buffer_row" in log or "episode_id" in log


def _discard_mask_unless_padding(log: RawLog) -> None:
    """Keep the mask only if it can mark padding. Some agents give that name to 1 − done."""
    if "mask" not in log:
        return
    is_masked = ~log["mask"]
    if np.array_equal(is_masked, log["terminals"]) or np.array_equal(is_masked, log.has_end_flag):
        del log["mask"]
        return

    follows_end_or_padding = at_previous_row(is_masked | log.has_end_flag)
    inside_episodes = np.flatnonzero(is_masked & ~follows_end_or_padding)
    if len(inside_episodes) > 0 and not _can_have_inner_padding(log):
        del log["mask"]
        log.warnings.append(
            f"{log.user_name('mask')} was not used: it is 0 inside episodes, at "
            f"{log.describe_rows(inside_episodes)}. If those rows are padding, give an episode_id "
            "for each row."
        )


def _padding_rows(log: RawLog) -> np.ndarray:
    """Return which rows are masked, or have NaN for their reward and their whole observation."""
    is_padding = np.zeros(len(log), dtype=bool)
    if _can_have_inner_padding(log):
        rows = np.flatnonzero(np.isnan(log["rewards"]))
        is_padding[rows] = np.isnan(flatten_rows(log["observations"][rows])).all(axis=1)
    if "mask" in log:
        is_padding |= ~log["mask"]
    return is_padding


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
        return rows % _count_interleaved_environments(log, tested_rows)
    width = int(np.sum(log["buffer_row"] == 0))
    if width == len(log) or _time_is_second_axis(log, width, tested_rows, continues):
        return log["buffer_row"]
    return rows % width


# Sorting


def _ranks(values: np.ndarray) -> np.ndarray:
    """Return the rank of each value, from 0. Equal values have the same rank."""
    _, ranks = np.unique(values, return_inverse=True)
    return ranks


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

    by_clock = np.lexsort((clock, _group_numbers(log, sort_by_id=True)))
    is_tie = (np.diff(group[by_clock]) == 0) & (np.diff(clock[by_clock]) == 0)
    if not is_tie.any():
        return by_clock
    if is_shuffled:
        raise ValueError(
            f"cannot tell the order of the rows: {log.user_name(role)} does not increase after "
            f"{log.describe_rows(order[:-1][goes_back])}, and its values repeat, so it cannot sort "
            "them. Give each episode its own episode_id. If the rows are already in order, remove "
            f"the column {log.user_name(role)}."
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
    terminations_are_flagged = "terminals" in log.user_names or "dones" in log.user_names
    role = "timeouts" if terminations_are_flagged else "terminals"
    log[role] = log[role] | (precedes_start & ~log.has_end_flag)


def put_in_order(log: RawLog) -> None:
    """Drop the padding and sort the rows. The log then has "terminals", "timeouts" and "env_id"."""
    _unify_flags(log)
    log.drop(_unfilled_rows(log), "padding")
    _discard_mask_unless_padding(log)
    if "env_id" not in log:
        log["env_id"] = _infer_env_ids(log)  # while the padding still gives a buffer its shape
    log.drop(_padding_rows(log), "padding")
    checks.finite(log.user_name("observations"), log["observations"], log["source_row"])
    _sort_rows(log)
    _use_time_as_step(log)
    _flag_ends_before_starts(log)
