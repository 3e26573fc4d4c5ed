"""Checks on what a replay buffer holds."""

import numpy as np

from labkit.ope.logs.arrays import flatten_rows
from labkit.ope.logs.checks.call import Call
from labkit.ope.logs.table import Table, at_next_row, first_row_of_run

MIN_UNFILLED_ROWS = 20  # fewer rows of zeros may be real steps
# With fewer padded episodes than either of these, a short run of zeros may be real steps too.
MIN_PADDED = 5
MIN_PADDED_SHARE = 0.2


def unfilled_rows(table: Table, call: Call) -> str | None:
    """Look for a log that ends in rows of zeros, which no flag, id or step accounts for."""
    is_zero = ~table.has_end_flag & (table["rewards"] == 0)
    for role in ("episode_id", "step", "actions", "observations"):
        if role in table:
            is_zero[is_zero] = ~flatten_rows(table[role][is_zero]).any(axis=1)
    ends_log = table.is_last_of("env_id")
    ends_run = ends_log | (is_zero != at_next_row(is_zero))
    lasts = np.flatnonzero(is_zero & ends_run & (ends_log | table.breaks()))
    firsts = first_row_of_run(ends_run)[lasts]
    lengths = lasts - firsts + 1
    is_unfilled = ~(table["follows"] & table.has_next_observation)[firsts - 1]
    if table.is_numbered:  # the rows of a real episode 0 are not the last ones
        is_unfilled = table["source_row"][lasts] == table["source_row"].max()
    # Short runs count only if they follow ends, in many of a buffer's episodes.
    pad_episodes = is_unfilled & ends_log[lasts] & table.has_end_flag[firsts - 1]
    pad_episodes &= pad_episodes.sum() >= max(MIN_PADDED_SHARE * ends_log.sum(), MIN_PADDED)
    is_unfilled &= (lengths >= MIN_UNFILLED_ROWS) | pad_episodes
    n_rows = lengths[is_unfilled].sum()
    if n_rows == 0:
        return None
    return (
        f"{n_rows:,} rows hold nothing but zeros, from {table.describe_rows(firsts[is_unfilled])}. "
        "If they are padding, or a buffer's unfilled part, leave them out. Or add a column that is "
        "1 on the real steps, and give it the role mask."
    )


def scaled_actions(table: Table, call: Call) -> str | None:
    """Look for actions in [−1, 1], in a buffer whose `action_space` has another range."""
    space = table.action_space
    if not hasattr(space, "low") or not np.isfinite([space.low, space.high]).all():
        return None
    is_unit_range = np.all(space.low == -1) and np.all(space.high == 1)
    if is_unit_range or np.nanmax(abs(table["actions"])) > 1:
        return None
    return (
        f"The logged actions lie between −1 and 1, but action_space is from {np.min(space.low):g} "
        f"to {np.max(space.high):g}. Stable-Baselines3 stores scaled actions, while predict "
        "returns the environment's own. Put model.policy.unscale_action(actions) in the log."
    )
