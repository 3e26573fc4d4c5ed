"""Checks that each row is followed by the step after it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from labkit.ope.logs.arrays import row_ids
from labkit.ope.logs.checks.call import Call
from labkit.ope.logs.checks.statistics import Matching
from labkit.ope.logs.checks.unused import is_a_result, may_label_rows
from labkit.ope.logs.moves import SAMPLE_SIZE, is_discrete, sample_of
from labkit.ope.logs.ordering import ids_begin_again, seams
from labkit.ope.logs.roles import AXIS_COLUMNS, ID_ROLES, ITEM_COLUMN
from labkit.ope.logs.table import Table, first_row_of_run, run_numbers

ENVIRONMENT_COUNTS = (*range(2, 65), 100, 128, 200, 256, 500, 512, 1000, 1024)
MAX_ROWS = 100_000  # that are put in another order, which limits the time
MIN_MOVES = 100  # fewer give no useful estimate of mutual information
# Another order must have this much more information than the log's own.
MIN_GAIN_FACTOR = 1.25
MIN_GAIN = 0.04  # nats, in a long log
MIN_GAIN_TIMES_MOVES = 40  # in a short log the gain is this number divided by its moves

Pairs = tuple[np.ndarray, np.ndarray]  # the rows that some moves go from, and to


def reused_ids(table: Table, call: Call) -> str | None:
    """Look for ids that begin again, where nothing shows whether their episodes continue."""
    if "episode_id" not in table or table.is_list_of_episodes or "step" in table or "time" in table:
        return None
    rows = np.flatnonzero(seams(table) & ~table.is_last_of("recording"))
    rows = rows[np.diff(table["source_row"])[rows] != 1]
    if table.leads_to(rows, rows + 1).all() or not ids_begin_again(table):
        return None
    message = (
        f"The ids in {table.name('episode_id')} begin again at {table.describe_rows(rows + 1)}, "
        "and nothing shows whether those rows continue the earlier episodes. If they are new ones, "
    )
    if "item" not in table:
        return f"{message}give a list of columns as the episode_id, with one that tells them apart."
    ids = [ITEM_COLUMN, *table.roles.names_of["episode_id"]]
    return f"{message}pass{table.roles.line(episode_id=ids)}"


def broken_chain(table: Table, call: Call) -> str | None:
    """Look for next observations that the next rows do not hold, though no step seems missing."""
    if call.horizon == 1:
        return None
    is_inner = ~table.has_end_flag & ~table.is_last_of("recording")
    is_inner &= ~table.columns.get("skips", np.False_)
    rows = np.flatnonzero(table.breaks() & is_inner)
    needs_every_step = table.is_numbered and ("skips" in table or call.horizon is not None)
    compared = sample_of(np.flatnonzero(is_inner & table.has_next_observation))
    by_chance = table.leads_to(compared, np.roll(compared, 1)).sum() / max(len(compared), 1)
    if len(rows) <= (0 if needs_every_step else (1 - by_chance) / 2 * is_inner.sum()):
        return None
    return (
        f"{table.name('next_observations')} differs from the next row of observations at "
        f"{table.describe_rows(rows)}. If the rows are independent transitions, pass a sample of "
        "first observations as starts=. If that column is something else, pass"
        f"{table.roles.line(next_observations=None)}If rows are out of order, or missing, say "
        "which columns are the episode_id and the step."
        f"{table.roles.blanks_for('episode_id', 'step')}"
    )


def _moves_within(groups: np.ndarray, order: np.ndarray) -> Pairs:
    """Return the moves between neighbours of one group, if each group's rows are in this order."""
    order = order[np.argsort(groups[order], kind="stable")]
    is_inside = np.diff(groups[order]) == 0
    return order[:-1][is_inside], order[1:][is_inside]


def _is_better(table: Table, moves: Pairs, rival: Pairs) -> bool:
    """Return whether a row says clearly more about the next one in `moves` than in `rival`."""
    size = min(SAMPLE_SIZE, len(moves[0]), len(rival[0]))
    if size < MIN_MOVES:
        return False
    information = table.moves.information(*(sample_of(rows, size) for rows in moves))
    rivals = table.moves.information(*(sample_of(rows, size) for rows in rival))
    return information - MIN_GAIN_FACTOR * rivals > max(MIN_GAIN, MIN_GAIN_TIMES_MOVES / size)


def _other_orders(table: Table) -> Iterator[tuple[Pairs, Pairs | None, str]]:
    """Yield the moves of each other reading, those that it must also beat, and how to choose it."""
    roles = table.roles
    source_rows = table["source_row"]
    if table.is_numbered or "env_id" in roles:
        return
    as_given = np.argsort(source_rows, kind="stable")[:MAX_ROWS]

    if table.buffer_shape:
        for axis, groups in enumerate(np.divmod(source_rows, table.buffer_shape[1])):
            advice = f"along axis {1 - axis}. If that axis counts the steps, pass"
            line = roles.line(env_id=AXIS_COLUMNS[axis])
            yield _moves_within(groups, as_given), None, advice + line
        return
    for name, values in table.unused.items():
        if values.ndim == 1 and is_discrete(values):
            groups = row_ids(values[source_rows])
            shuffled = _moves_within(groups, sample_of(as_given, MAX_ROWS))
            advice = (
                f"among those with one value of {name}. If that column is the episode, pass"
                f"{roles.line(episode_id=name)}If it is the environment, which writes one episode "
                f"after another, pass{roles.line(env_id=name)}"
            )
            yield _moves_within(groups, as_given), shuffled, advice
    for count in ENVIRONMENT_COUNTS:
        advice = (
            f"{count} rows apart, as if that many environments took turns to write them. If they "
            f"did, give an env_id for each row, or pass arrays shaped [steps, {count}]."
        )
        yield (as_given[:-count], as_given[count:]), None, advice


def better_order(table: Table, call: Call) -> str | None:
    """Look for another order in which a row says more about the next. No Markov chain has one."""
    rows = np.flatnonzero(table["follows"])
    if len(rows) < MIN_MOVES or table.has_next_observation[rows].all():
        return None

    for moves, baseline, advice in _other_orders(table):
        rivals = [(rows, rows + 1), *filter(None, [baseline])]
        if all(_is_better(table, moves, rival) for rival in rivals):
            return f"The rows follow each other better {advice}"
    return None


def missing_steps(table: Table, call: Call) -> str | None:
    """Look for a clock that the episodes share, which usually ticks once but sometimes jumps."""
    rows = np.flatnonzero(table["follows"] & ~table.has_next_observation)
    if "skips" in table or len(rows) == 0:
        return None
    clocks = {table.name(role): table[role] for role in ("time", "step") if role in table}
    for name, values in table.unused.items():
        if may_label_rows(values) and not is_a_result(table, name):
            clocks[name] = values[table["source_row"]]
    for name, clock in clocks.items():
        ticks, times = pd.factorize(clock, sort=True)
        rises = ticks[rows + 1] - ticks[rows]
        is_regular = rises.min() == 1 and np.mean(rises == 1) > 0.5 and len(times) < len(table) / 2
        if is_regular and rises.max() > 1:
            return (
                f"{name} usually moves on by one, but skips some of its values after "
                f"{table.describe_rows(rows[rises > 1])}, as if rows were missing. If they are, "
                "give the role step to a column that counts the steps, with the missing ones."
            )
    return None


def unused_clock(table: Table, call: Call) -> str | None:
    """Look for an unused column of step numbers or of times that would reorder an episode."""
    if "episode_id" not in table or "skips" in table or {"step", "time"} & set(table.roles.stated):
        return None
    is_last = table.is_last_of(*ID_ROLES)
    episodes = run_numbers(is_last)
    all_rows = np.arange(len(table))
    rows = all_rows[~is_last]
    for name, values in table.unused.items():
        column = values[table["source_row"]]
        if column.ndim > 1 or pd.isna(column).any() or np.all(column[rows] <= column[rows + 1]):
            continue
        if row_ids(episodes, column).max() + 1 < len(table):
            continue  # it has ties, so it gives no order
        by_column = np.argsort(column, kind="stable")
        in_order = column[by_column[np.argsort(episodes[by_column], kind="stable")]]
        counts = all_rows - first_row_of_run(is_last)
        is_count = column.dtype.kind in "iuf" and np.array_equal(in_order - column.min(), counts)
        if not is_count and column.dtype.kind != "M":
            own = (rows, rows + 1)
            shuffled = _moves_within(episodes, sample_of(all_rows, len(table)))
            helps = _is_better(table, _moves_within(episodes, by_column), own)
            is_reversed = np.all(column[rows] > column[rows + 1]) and not is_a_result(table, name)
            if not is_reversed and (not helps or _is_better(table, own, shuffled)):
                continue
            if Matching(table["observations"]).gaps(column, unexplained_only=True).size == 0:
                continue  # sorting by a part of the observation always makes neighbours alike
        line = table.roles.line(**{"step" if is_count else "time": name})
        return (
            f"The column {name} has no role, but it gives each episode's rows another order. If it "
            f"says when each step happened, pass{line}If the rows are in order already, pass"
            f"{table.roles.ignoring(name)}"
        )
    return None
