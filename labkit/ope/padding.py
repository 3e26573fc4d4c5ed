"""A log's flags, and the rows that hold no step: empty rows, unfilled rows and masked rows."""

import numpy as np

from labkit.ope.arrays import flatten_rows
from labkit.ope.columns import FLAG_ROLES
from labkit.ope.raw_log import RawLog, at_previous_row

MIN_UNFILLED_ROWS = 20  # fewer rows of zeros at the end of a log may be real steps
MAX_SHARES = 1024  # the most environments that are looked for in one buffer, which limits the time


def _derive_terminals(log: RawLog, ends_without_timeout: np.ndarray) -> np.ndarray:
    """Return the terminations of a log that has no column for them, and say what was assumed."""
    if "continues" in log:
        return ~log["continues"]
    if log.roles.is_absent("terminals"):
        return np.zeros(len(log), dtype=bool)
    if "dones" in log or "episode_starts" in log:
        name = log.user_name("dones" if "dones" in log else "episode_starts")
        unless = f", unless {log.user_name('timeouts')} is set" if "timeouts" in log else ""
        log.assumed.append(f"An end that {name} marks is a termination{unless}.")
    else:
        log.assumed.append("Nothing terminates, as the log has no flag for that.")
    return ends_without_timeout


def unify_flags(log: RawLog) -> None:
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

    if "continues" in log and "terminals" in log:
        raise ValueError(
            f"{log.user_name('continues')} and {log.user_name('terminals')} both say where the "
            "task ends. If the second only ends a recording, pass\n"
            f"{log.roles.line('terminals', dones=log.user_name('terminals'))}"
        )
    never_set = np.zeros(len(log), dtype=bool)
    dones = log.columns.get("dones", never_set)
    timeouts = log.columns.get("timeouts", never_set)
    if "terminals" not in log:
        log["terminals"] = _derive_terminals(log, dones & ~timeouts)
    log["timeouts"] = timeouts | (dones & ~log["terminals"])


def _blank_rows(log: RawLog) -> np.ndarray:
    """Return which rows have NaN for their reward and for their whole observation."""
    is_blank = np.zeros(len(log), dtype=bool)
    rows = np.flatnonzero(np.isnan(log["rewards"]))
    is_blank[rows] = np.isnan(flatten_rows(log["observations"][rows])).all(axis=1)
    return is_blank


def drop_empty_rows(log: RawLog, are_independent: bool = False) -> None:
    """Drop a table's blank rows. A buffer keeps them for now, as they give it its shape."""
    if "buffer_row" in log:
        return
    is_empty = _blank_rows(log)
    is_before_a_step = np.arange(len(log)) < len(log) - np.argmin(is_empty[::-1])
    follows_an_end = np.append(True, (is_empty | log.has_end_flag)[:-1])
    inside = np.flatnonzero(is_empty & is_before_a_step & ~follows_an_end)
    shows_its_ends = log.is_numbered or len(log.next_observations) > 0 or are_independent
    if len(inside) > 0 and not shows_its_ends:
        raise ValueError(
            f"there are empty rows inside episodes, at {log.describe_rows(inside)}. If they mean "
            "nothing, remove them. If they separate episodes, say which column tells those apart:\n"
            f"{log.roles.line(episode_id=log.roles.guess('episode'))}"
        )
    log.drop(is_empty, "empty")


def _zero_rows(log: RawLog) -> np.ndarray:
    """Return which rows hold nothing but zeros."""
    rows = np.flatnonzero(~log.has_end_flag & (log["rewards"] == 0))
    for role in ("actions", "observations"):  # observations are large, so they are examined last
        rows = rows[~flatten_rows(log[role][rows]).any(axis=1)]
    is_zero = np.zeros(len(log), dtype=bool)
    is_zero[rows] = True
    return is_zero


def _trailing_zeros(is_zero: np.ndarray, n_shares: int) -> np.ndarray | None:
    """Return which rows end each equal share of the log with zeros, or None unless all end so."""
    shares = is_zero.reshape(n_shares, -1)
    if not shares[:, -1].all() or shares.all(axis=1).any():
        return None
    n_trailing = shares[:, ::-1].argmin(axis=1)
    if n_trailing.min() * n_shares < MIN_UNFILLED_ROWS:
        return None
    return (np.arange(shares.shape[1]) >= shares.shape[1] - n_trailing[:, None]).ravel()


def drop_unfilled_rows(log: RawLog) -> None:
    """Drop the zeros at the end of a buffer. Tianshou's has an equal share for each environment."""
    is_zero = _zero_rows(log)
    can_have_shares = not log.is_list and "buffer_row" not in log
    for n_shares in range(min(MAX_SHARES, len(log)) if can_have_shares else 1, 0, -1):
        is_unfilled = None if len(log) % n_shares else _trailing_zeros(is_zero, n_shares)
        if is_unfilled is None:
            continue
        if n_shares > 1:
            log["env_id"] = np.repeat(np.arange(n_shares), len(log) // n_shares)
            log.assumed.append(f"The buffer has {n_shares} equal shares, which are not full.")
        log.drop(is_unfilled, "padding")
        return


def check_mask(log: RawLog) -> None:
    """Keep a mask that was found by its name only if it can mark padding.

    Some agents give that name to 1 − done, and some datasets to "the goal is not reached".
    """
    if "mask" not in log or "mask" in log.roles.stated:
        return
    name = log.user_name("mask")
    is_masked = ~log["mask"]
    is_not_done = np.array_equal(is_masked, log["terminals"])
    if is_not_done or np.array_equal(is_masked, log.has_end_flag):
        _ignore_mask(log)
        return

    follows_end_or_padding = at_previous_row(is_masked | log.has_end_flag)
    inside = np.flatnonzero(is_masked & ~follows_end_or_padding)
    if len(inside) == 0:
        return
    if "buffer_row" not in log and "episode_id" not in log:
        outcome = "was not used"
    elif len(np.unique(np.nan_to_num(flatten_rows(log["actions"][inside])), axis=0)) > 1:
        outcome = "was read as padding, although its rows have different actions"
    else:
        return
    as_dones = {"dones": log.user_name("terminals")} if "terminals" in log.roles else {}
    as_terminations = log.roles.line("mask", "terminals", continues=name, **as_dones)
    log.warnings.append(
        f"{name} {outcome}: it is 0 inside episodes, at {log.describe_rows(inside)}. If a mask of "
        f"0 means that the task terminates there, pass {as_terminations}. If those rows are "
        f"padding, give an episode_id for each row, and pass {log.roles.line()}."
    )
    if outcome == "was not used":
        _ignore_mask(log)


def _ignore_mask(log: RawLog) -> None:
    del log["mask"]
    log.roles = log.roles.only(*(log.roles.keys.keys() - {"mask"}))


def drop_masked_rows(log: RawLog) -> None:
    """Drop the rows that the mask marks, and a buffer's blank rows."""
    is_padding = _blank_rows(log)
    if "mask" in log:
        is_padding |= ~log["mask"]
    log.drop(is_padding, "padding")
