"""Checks that the flags mark every end of an episode, on the right row and as the right kind.

Two facts are used. A step depends on the row before it, and a reset does not. A termination
depends on the state, and a cut does not.
"""

import numpy as np
from scipy import special

from labkit.ope.logs.arrays import flatten_rows
from labkit.ope.logs.checks.call import Call
from labkit.ope.logs.checks.statistics import difference, largest_difference
from labkit.ope.logs.episodes import rows_after_terminations
from labkit.ope.logs.moves import SAMPLE_SIZE, mostly_positive, sample_of
from labkit.ope.logs.table import Table, at_previous_row, run_numbers

MIN_ENDS = 20  # a sign test on fewer can never be significant
EXPLAINED_DIFFERENCE = 0.5  # a total variation distance. It is high, because it lets a log pass
MIN_DIFFERENCE = 0.1  # one that is evident

# Many episodes that end at the same step
MIN_SIMULTANEOUS_ENDS = 5  # fewer may be a coincidence
MAX_CHANCE = 1e-5  # small, because the step that is tested was chosen from the data
MIN_RATE = 0.2  # the share of the running episodes that end there
PEAK_FACTOR = 5  # times the usual rate
EARLIER_STEPS_SHARE = 0.25  # of the steps before it, which give the usual rate of ending

# Resets that have no flag
MAX_SEARCHED_ROWS = 50 * SAMPLE_SIZE  # limits the time, and holds many episodes of any limit tried
MAX_TIME_LIMIT = 5000
USUAL_MOVE_QUANTILE = 0.8  # a move of this size is a step, even if episodes are short
JUMP_FACTOR = 4  # a move this many times longer may be a reset


def rows_after_termination(table: Table, call: Call) -> str | None:
    """Look for an id that goes on after a termination, unless the flag comes on and stays set."""
    roles = table.roles
    is_after = rows_after_terminations(table)
    first_rows = np.flatnonzero(is_after & ~at_previous_row(is_after)) - 1
    # A flag that is set from an episode's first row describes the whole episode.
    n_set_throughout = at_previous_row(table.is_last_of("recording"))[first_rows].sum()
    stays_set = table["terminals"] & (n_set_throughout < len(first_rows))
    rows = np.flatnonzero(is_after & ~stays_set)
    is_stated = "continues" in roles or ("dones" in roles.stated and "terminals" in roles)
    if len(rows) == 0 or is_stated:
        return None
    name = table.name("terminals")
    others = ("terminals", "dones")
    return (
        f"{name} is set before {table.describe_rows(rows)}, but by "
        f"{table.name('episode_id' if 'episode_id' in table else 'step')} the same episode "
        "continues. If new episodes begin there, give each its own id. If the rows are out of "
        "order, give a step or a time. If the flag is on every row of an episode, keep it only on "
        f"the last. If {name} marks first rows, pass"
        f"{roles.line(*others, episode_starts=name)}If it is 0 where the task ends, pass"
        f"{roles.line(*others, continues=name)}If it is no such flag, pass"
        f"{roles.line(*others, ignored=[*roles.stated.get('ignored', ()), name])}If the task does "
        "end there, skip this check, and the later rows are dropped."
    )


def no_ends(table: Table, call: Call) -> str | None:
    """Look for a log in which nothing could show the end of an episode."""
    is_stated = table.is_numbered or "step" in table or call.horizon or call.time_limit
    if is_stated or table["is_last"].sum() > 1 or table.has_end_flag.any():
        return None
    if table.has_next_observation.any():
        return None
    return (
        "cannot tell where episodes begin: no flag is set. Pass time_limit or horizon, which is 1 "
        "if each row is a whole episode. Or say which column is the episode_id, the timeouts or "
        "the next_observations. With starts, each row needs its next observation."
        f"{table.roles.blanks_for('next_observations' if call.has_starts else 'episode_id')}"
    )


def shifted_flags(table: Table, call: Call) -> str | None:
    """Look for resets that come one row before each flag, or one row after it."""
    is_inner = table["follows"]
    is_end = table.has_end_flag & ~table.is_last_of("env_id")
    if table.is_numbered or (is_end & table.breaks()).any():
        return None
    moves = table.moves
    name = table.name("terminals")

    def resets_are_at(offset: int) -> bool:
        rows = np.flatnonzero(is_end & np.roll(is_inner, -offset))
        if len(rows) < MIN_ENDS or moves.next_rows_depend_on(rows + offset):
            return False
        # The move after a flag is a step if it depends on its row, or that row is like the first.
        first = np.zeros_like(rows)
        looks_first = mostly_positive(moves.gap(first, rows + 1) - moves.gap(first, rows))
        is_step = moves.next_rows_depend_on(rows) or (offset < 0 and looks_first and not is_end[0])
        return is_step and moves.are_longer(rows + offset, rows)

    ends = table.describe_rows(np.flatnonzero(is_end))
    if resets_are_at(-1):
        line = table.roles.line("terminals", "dones", episode_starts=name)
        return (
            f"The flags at {ends} seem to come one row late, after the reset. If they mark where "
            f"episodes begin, as in CleanRL's PPO, pass{line}"
        )
    if resets_are_at(1):
        return (
            f"The flags at {ends} seem to come one row before the reset. If the row after each "
            "holds only the last observation, set its action to NaN and its reward to 0. If it is "
            "a step, move the flag there."
        )
    return None


def _state_explains(table: Table, rows: np.ndarray) -> bool:
    """Return whether these rows' states or actions clearly differ from those one step earlier."""
    columns = [table["observations"], table["actions"]]
    for column in map(flatten_rows, columns):
        now = column[sample_of(rows)]
        before = column[sample_of(rows) - 1]
        if np.any((now.min(axis=0) > before.max(axis=0)) | (now.max(axis=0) < before.min(axis=0))):
            return True
    return largest_difference(columns, rows, rows - 1) > EXPLAINED_DIFFERENCE


def look_like_resets(table: Table, rows: np.ndarray) -> bool:
    """Return whether the moves from these rows jump to first states, for no reason in the state."""
    rows = rows[table["follows"][rows] & table["follows"][rows - 1]]
    moves = table.moves
    if not moves.are_longer(rows, rows - 1) or moves.next_rows_depend_on(rows):
        return False
    starts = table["observations"][table["t"] == 0]
    arrivals = table["observations"][rows + 1]
    return not _state_explains(table, rows) and difference(arrivals, starts) < 2 * MIN_DIFFERENCE


def _likeliest_time_limit(t: np.ndarray, is_longer: np.ndarray) -> int:
    """Return the n for which the move after every nth step is most significantly long.

    `is_longer` is +1 where a move is longer than the one before it, and −1 where it is shorter.
    """
    margin_at_step = np.bincount(t, is_longer)
    count_at_step = np.bincount(t, abs(is_longer))

    def z_score(limit: int) -> float:
        last_steps = slice(limit - 1, None, limit)
        return margin_at_step[last_steps].sum() / np.sqrt(count_at_step[last_steps].sum() + 1)

    return max(range(2, min(len(margin_at_step), MAX_TIME_LIMIT) + 1), key=z_score)


def unmarked_resets(table: Table, call: Call) -> str | None:
    """Look for resets with no flag: after a fixed number of steps, or as long jumps."""
    rows = np.flatnonzero(table["follows"] & at_previous_row(table["follows"]))[:MAX_SEARCHED_ROWS]
    counts_steps = table.is_numbered and "skips" in table
    if counts_steps or len(rows) < MIN_ENDS or table.breaks().any():
        return None
    t = table["t"][rows]
    lengths = table.moves.length(rows)
    limit = _likeliest_time_limit(t, np.sign(lengths - table.moves.length(rows - 1)))
    remedy = f"pass time_limit={limit} (or horizon={limit}, if the limit is part of the task)"
    suspects = {remedy: rows[t % limit == limit - 1]}
    if not (table.moves.is_discrete or table.is_numbered) and table["is_last"].sum() >= MIN_ENDS:
        is_jump = lengths > JUMP_FACTOR * np.quantile(lengths, USUAL_MOVE_QUANTILE)
        suspects["give an episode_id for each row"] = rows[is_jump]
    for remedy, resets in suspects.items():
        if look_like_resets(table, resets):
            return (
                f"The log seems to be reset with no flag after {table.describe_rows(resets)}: the "
                "next row looks like the start of an episode, and not like the result of a step. "
                f"To show where episodes end, add a column timeouts, or {remedy}."
            )
    return None


def _is_unfinished(table: Table) -> np.ndarray:
    """Return the rows at which an environment's log simply stops."""
    return table.is_last_of("env_id") & ~table.has_end_flag & ("episode_id" not in table)


def terminals_at_every_timeout(table: Table, call: Call) -> str | None:
    """Look for terminations at all the timeouts, although the state does not say why."""
    t = table["t"]
    is_timeout = table["timeouts"] & (t > 0) & (t + 1 != call.horizon) & (t + 1 != call.time_limit)
    rows = np.flatnonzero(is_timeout)
    usual_rate = (table["terminals"][~is_timeout].sum() + 1) / (np.sum(~is_timeout) + 1)
    if len(rows) < MIN_SIMULTANEOUS_ENDS or usual_rate ** len(rows) > MAX_CHANCE:
        return None
    if not table["terminals"][rows].all() or _state_explains(table, rows):
        return None
    name = table.name("terminals")
    return (
        f"{name} is set wherever {table.name('timeouts')} is ({table.describe_rows(rows)}). If "
        f"those episodes would have continued, pass{table.roles.line('terminals', dones=name)}If "
        f"a time limit is part of the task, pass horizon={t.max() + 1}."
    )


def time_limit_as_termination(table: Table, call: Call) -> str | None:
    """Look for a step at which very many episodes terminate, and the state does not say why."""
    t = table["t"]
    n_running = np.bincount(t, ~_is_unfinished(table))
    n_ending = np.bincount(t, table["terminals"] & (t + 1 != call.horizon))
    # Where most episodes go on, the ends must be enough for the state to be able to explain them.
    min_ends = np.where(n_ending > n_running / 2, MIN_SIMULTANEOUS_ENDS, MIN_ENDS)
    steps = np.flatnonzero(n_ending >= np.maximum(min_ends, MIN_RATE * n_running))
    for step in steps[steps > 0][::-1]:
        earlier = slice(step - max(int(EARLIER_STEPS_SHARE * step), 1), step)
        usual_rate = (n_ending[earlier].sum() + 1) / (n_running[earlier].sum() + 1)
        chance = special.bdtrc(n_ending[step] - 1, int(n_running[step]), usual_rate)
        is_peak = n_ending[step] >= min(1, PEAK_FACTOR * usual_rate) * n_running[step]
        rows = np.flatnonzero(table["terminals"] & (t == step))
        if chance > MAX_CHANCE or not is_peak or _state_explains(table, rows):
            continue
        limit = step + 1
        remedy = "Flag those ends as timeouts, and not as terminals."
        if step == t.max():
            remedy = f"Pass horizon={limit} if it is part of the task, and else time_limit={limit}."
        return (
            f"Of the episodes that reach {limit:,} steps, {n_ending[step] / n_running[step]:.0%} "
            f"terminate there ({table.describe_rows(rows)}), in states from which others continue. "
            f"That looks like a time limit. {remedy}"
        )
    return None


def early_cuts_and_controls(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return cuts before the longest episode's end, each with a row at that step that goes on."""
    t = table["t"]
    is_cut = table["is_last"] & ~table["terminals"] & ~_is_unfinished(table)
    if table["terminals"].any() and not np.all(table["follows"] | table["is_last"]):
        is_cut &= table["timeouts"]  # rows are missing, and a terminating one may be among them
    cuts = np.flatnonzero(is_cut)
    continuing = np.flatnonzero(table["follows"])
    continuing = continuing[np.argsort(t[continuing], kind="stable")]
    start = np.searchsorted(t[continuing], t[cuts])
    stop = np.searchsorted(t[continuing], t[cuts] + 1)
    has_control = start < stop
    controls = continuing[np.random.default_rng(0).integers(start[has_control], stop[has_control])]
    # One from each episode, since the rows of an episode are alike.
    _, kept = np.unique(run_numbers(table["is_last"])[controls], return_index=True)
    return cuts[has_control][kept], controls[kept]


def termination_as_cut(table: Table, call: Call) -> str | None:
    """Look for cuts in states, or with rewards, unlike those from which other episodes go on."""
    cuts, controls = early_cuts_and_controls(table)
    if len(cuts) < MIN_SIMULTANEOUS_ENDS:
        return None
    is_cut = table["is_last"] & ~table["terminals"]
    if call.has_starts and np.mean((table.has_next_observation & ~table.breaks())[is_cut]) > 0.5:
        return None  # the episodes may be pieces, whose steps cannot be compared
    columns = [table[role] for role in ("observations", "actions", "rewards")]
    distance = largest_difference(columns, cuts, controls)
    if table.has_next_observation[cuts].all() and table.breaks()[cuts].any():
        after = table["observations"][controls + 1]
        distance = max(distance, difference(table.observations_after(cuts), after))
    if distance < MIN_DIFFERENCE:
        return None
    message = (
        f"Episodes are cut after varying numbers of steps ({table.describe_rows(cuts)}), at steps "
        "unlike those after which other episodes continue. These ends look like terminations. If "
        "the task ends there, give a column terminals that is 1 there."
    )
    return message + (table.roles.blanks_for("terminals") if table.roles.unused else "")
