"""Checks that the first row of an episode is a first state of the task."""

import numpy as np

from labkit.ope.logs.arrays import flatten_rows
from labkit.ope.logs.checks.call import Call
from labkit.ope.logs.checks.statistics import difference
from labkit.ope.logs.moves import Z_THRESHOLD, sample_of
from labkit.ope.logs.table import Table, at_next_row, at_previous_row

MIN_EPISODES = 20  # fewer do not show what a first state is like
MIN_DIFFERENCE = 0.2  # a total variation distance
MIN_SHARE = 0.01  # of the first states. Fewer wrong ones hardly move an estimate
STEP_QUANTILE = 0.9  # of the steps' lengths. Longer moves may be resets

PASS_STARTS = "pass a sample of real first observations as starts="


def _continue_after(table: Table, ends: np.ndarray) -> bool:
    """Return whether the moves from these last rows to the next episodes are steps."""
    logged = ends[table.has_next_observation[ends]]
    n_matches = table.leads_to(logged, logged + 1).sum()
    if n_matches < len(logged):  # if all match, the logger may write first states there
        n_by_chance = table.leads_to(logged, np.roll(logged, 1) + 1).sum()
        return bool(n_matches - n_by_chance > Z_THRESHOLD * np.sqrt(n_matches + n_by_chance))

    # Dependence is not enough: consecutive episodes may share a context, such as a goal.
    moves = table.moves
    if not (table["follows"].any() and moves.next_rows_depend_on(ends)):
        return False
    longest_step = np.quantile(
        moves.length(sample_of(np.flatnonzero(table["follows"]))), STEP_QUANTILE
    )
    return bool(np.median(moves.length(sample_of(ends))) <= longest_step)


def no_reset(table: Table, call: Call) -> str | None:
    """Look for ends after which the next episode goes on from the same state."""
    if call.horizon == 1:  # a bandit's contexts may follow each other in any way
        return None
    is_end = table["is_last"] & ~table.is_last_of("env_id") & (at_next_row(table["t"]) == 0)
    terminals = table["terminals"]
    if not table.is_numbered:
        # A flag that stays set looks like episodes of one step, which follow only terminations.
        is_short = at_next_row(terminals) & is_end
        after_long = is_short[is_end & terminals & (table["t"] > 0) & ~table["timeouts"]]
        after_cuts = is_short[is_end & table["timeouts"]]
        stays_set = len(after_long) >= MIN_EPISODES <= len(after_cuts)
        stays_set = stays_set and after_long.mean() > after_cuts.mean() + 0.5
        if stays_set or _continue_after(table, np.flatnonzero(is_end & terminals)):
            rows = table.describe_rows(np.flatnonzero(is_end & terminals))
            remedy = "give an episode_id for each row."
            if "timeouts" in table.roles and "terminals" in table.roles:
                remedy = f"pass{table.roles.line(dones=table.name('timeouts'))}"
            return (
                f"{table.name('terminals')} is set at {rows}, but no reset follows: the next row "
                "continues from the same state. If the recording goes on after the task ends, "
                + remedy
            )
    if call.has_starts:
        return None

    cuts = np.flatnonzero(is_end & ~terminals)
    if len(cuts) >= MIN_EPISODES and np.mean(table["t"][cuts] == 0) > 0.9 < table["is_last"].mean():
        return (
            "Nearly every row is an episode of its own, so every logged state counts as a start. "
            f"If the rows are independent transitions, {PASS_STARTS}. For a bandit, pass horizon=1."
        )
    if _continue_after(table, cuts):
        return (
            f"Episodes are cut at {table.describe_rows(cuts)}, but no reset follows: the next row "
            "continues from the same state, and would count as a start of the task. Use timeouts, "
            f"episode_id, time_limit and horizon only for real resets, or {PASS_STARTS}."
        )
    return None


def _lie_far_outside(doubtful: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return which rows are further outside the known ones' range than that range is wide."""
    known = flatten_rows(known).astype(float)
    margin = np.ptp(known, axis=0)
    is_below = flatten_rows(doubtful) < known.min(axis=0) - margin
    return (is_below | (flatten_rows(doubtful) > known.max(axis=0) + margin)).any(axis=1)


def unlike_the_others(table: Table, call: Call) -> str | None:
    """Look for first rows that nothing proves to be first, and that are unlike the proven ones."""
    if call.has_starts or call.horizon == 1:
        return None
    is_first = table["t"] == 0
    if table.is_numbered and "skips" in table:
        is_proven = table["step"] == table["step"].min()
        groups = {f"begin at a later {table.name('step')}": ~is_proven}
    elif table.is_list_of_episodes:
        return None
    else:
        is_oldest = at_previous_row(table.is_last_of("env_id"))
        follows_a_break = at_previous_row(
            table.breaks() & ~table.has_end_flag & (not table.is_numbered)
        )
        is_at_limit = at_previous_row(table["t"]) == table["t"].max()
        is_proven = ~is_oldest & (~follows_a_break | is_at_limit)
        groups = {
            "begin the log, as the oldest rows of a full buffer do": is_oldest,
            "come after no flag, as if rows were missing": ~is_oldest & ~is_proven,
        }

    known = table["observations"][is_first & is_proven]
    for reason, is_doubtful in groups.items():
        rows = np.flatnonzero(is_first & is_doubtful)
        has_enough = len(known) >= MIN_EPISODES or min(len(known), len(rows)) >= MIN_EPISODES / 4
        if not has_enough or len(rows) <= MIN_SHARE * is_first.sum():
            continue
        doubtful = table["observations"][rows]
        are_outliers = _lie_far_outside(doubtful, known).mean() >= 0.5
        if are_outliers or difference(doubtful, known) > MIN_DIFFERENCE:
            return (
                f"The episodes at {table.describe_rows(rows)} {reason}, and their first states are "
                "unlike the others'. They seem to begin in the middle. Leave out their rows up to "
                f"the first end, give each row's step, or {PASS_STARTS}."
            )
    return None
