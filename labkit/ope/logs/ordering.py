"""A table's rows in the order in which they happened, as its columns give that."""

from dataclasses import replace

import numpy as np

from labkit._util import checks
from labkit.ope.logs import flags, questions
from labkit.ope.logs.arrays import flatten_rows, is_whole, row_ids
from labkit.ope.logs.labels import joint_ranks
from labkit.ope.logs.moves import sample_of
from labkit.ope.logs.roles import AXIS_COLUMNS, ID_ROLES
from labkit.ope.logs.table import Table, at_next_row, at_previous_row, run_numbers

# When k environments take turns to write rows, a row's next observation is k rows later.
MAX_ENVIRONMENTS = 1024  # limits the time
MIN_STEPS_PER_ENVIRONMENT = 4  # with fewer, some k may match by chance
N_TESTED_ROWS = 512
IN_ORDER_SHARE = 0.9  # of those rows. If the next row continues this many, the rows are in order
PROVEN_SHARE = 0.99  # for any other k, since that reorders the whole log

MAX_LATE_RESTARTS = 0.1  # the share of a step number's falls that may stop above its first value
MIN_UNIT_STEP_SHARE = 0.25  # if the step number rises by 1 less often, larger rises are normal
MAX_RETURN_SHARE = 0.05  # if more runs of one id go back to an older id, episodes take turns


def _is_blank(table: Table) -> np.ndarray:
    """Return which rows have nothing for their reward, or for any part of their observation."""
    is_blank = np.isnan(table["rewards"])
    is_blank[is_blank] = np.isnan(flatten_rows(table["observations"][is_blank])).all(axis=1)
    return is_blank


def _is_padding(table: Table) -> np.ndarray:
    return _is_blank(table) | ~table.columns.get("mask", np.True_)


def _share_continuing(table: Table, rows: np.ndarray, stride: int) -> float:
    """Return the share of these rows that some column continues `stride` rows later."""
    rows = rows[rows + stride < len(table)]
    if len(rows) == 0:
        return 0.0
    if table.has_next_observation[rows].all():
        return float(table.leads_to(rows, rows + stride).mean())
    if "step" in table:
        return float(np.mean(table["step"][rows + stride] == table["step"][rows] + 1))
    if "episode_id" in table:
        return float(np.mean(table["episode_id"][rows + stride] == table["episode_id"][rows]))
    return 0.0


def _environment_axis(table: Table, rows: np.ndarray, limit: int | None) -> int:
    """Return the axis of a buffer that does not count steps: 1, unless the columns show it is 0."""
    height, width = table.buffer_shape
    if 1 in (height, width):
        return int(width == 1)
    along_rows = _share_continuing(table, rows, 1)
    along_columns = _share_continuing(table, rows, width)
    if along_rows != along_columns:
        return int(along_columns > along_rows)
    is_padding = _is_padding(table).reshape(height, width)
    is_over = is_padding | table.has_end_flag.reshape(height, width)
    padding_ends = [(np.diff(1 * is_padding, axis=axis) >= 0).all() for axis in (0, 1)]
    if is_over[:, -1].all() or padding_ends == [False, True]:
        return 0
    if is_over.any() or "episode_starts" in table or limit not in (None, width) or limit == height:
        return 1
    if limit == width:
        return 0
    raise ValueError(
        f"nothing shows which axis of the arrays, {height:,} × {width:,}, counts the steps. For "
        f"[steps, environments], pass{table.roles.line(env_id=AXIS_COLUMNS[1])}For [episodes, "
        f"steps], pass{table.roles.line(env_id=AXIS_COLUMNS[0])}"
    )


def _with_environments(table: Table, limit: int | None) -> Table:
    """Return the table with an "env_id", if it is a buffer or its next observations show one."""
    if "env_id" in table:
        return table
    all_rows = np.arange(len(table))
    inner_rows = np.flatnonzero(~table.has_end_flag & ~_is_padding(table))
    rows = sample_of(inner_rows, N_TESTED_ROWS)
    if table.buffer_shape:
        axis = _environment_axis(table, rows, limit)
        axes = "[steps, environments]" if axis else "[episodes or environments, steps]"
        table = table.with_columns(env_id=np.divmod(all_rows, table.buffer_shape[1])[axis])
        return table.assuming(f"The arrays are {axes}.")
    if "episode_id" in table or "env_id" in table.roles.stated:
        return table
    if not table.has_next_observation[rows].all():
        return table
    if _share_continuing(table, rows, 1) > IN_ORDER_SHARE:
        return table
    for count in range(2, min(MAX_ENVIRONMENTS, len(table) // MIN_STEPS_PER_ENVIRONMENT) + 1):
        if _share_continuing(table, rows, count) > PROVEN_SHARE:
            table = table.with_columns(env_id=all_rows % count)
            return table.assuming(f"{count} environments take turns to write the rows.")
    return table


def without_padding(table: Table, order_matters: bool) -> Table:
    """Return the table without its blank rows, and those that its mask marks."""
    table = questions.ask_about_mask(table)
    is_blank = _is_blank(table)
    follows_an_end = at_previous_row(is_blank | table.has_end_flag | table.is_last_of("env_id"))
    is_before_a_step = np.arange(len(table)) < len(table) - np.argmin(is_blank[::-1])
    inside = np.flatnonzero(is_blank & is_before_a_step & ~follows_an_end)
    shows_ends = "episode_id" in table or "step" in table or table.has_next_observation.any()
    if len(inside) > 0 and order_matters and not (shows_ends or table.buffer_shape):
        raise ValueError(
            f"there are empty rows inside episodes, at {table.describe_rows(inside)}. If they mean "
            "nothing, remove them. If they separate episodes, say which column tells those apart."
            f"{table.roles.blanks_for('episode_id')}"
        )
    table = table.drop(is_blank, "empty")
    table = table.drop(_is_padding(table), "padding")
    checks.finite(table.name("observations"), table["observations"], table["source_row"])
    return table


def _check_labels(table: Table) -> None:
    for role in filter(table.__contains__, (*ID_ROLES, "step", "time")):
        is_missing = np.isnan(table[role]) if role == "step" else table[role] < 0
        if is_missing.any():
            raise ValueError(
                f"{table.name(role)}[{table['source_row'][is_missing.argmax()]}] is missing: every "
                f"row needs a value there. To do without it, pass{table.roles.line(**{role: None})}"
            )


def _sorted(table: Table) -> Table:
    """Return the rows of each id together. A clock sorts them, if it can give them one order."""
    ids = [table[role] for role in ("env_id", "episode_id") if role in table]
    ids = ids or [np.zeros(len(table), dtype=np.int64)]
    order = np.lexsort((row_ids(*ids), ids[0] * ("env_id" in table)))
    role = "time" if "time" in table else "step"
    if role not in table:
        return table.take(order)
    group = joint_ranks(ids)
    clock = table[role]
    if not np.any((clock[order][1:] < clock[order][:-1]) & (np.diff(group[order]) == 0)):
        return table.take(order)

    groupings = [group, joint_ranks([table["item"], group])] if "item" in table else [group]
    for grouping in groupings:  # the ids may begin again in each file
        by_clock = np.lexsort((clock, grouping))
        same_episode = np.diff(grouping[by_clock]) == 0
        if not np.any((clock[by_clock][1:] == clock[by_clock][:-1]) & same_episode):
            questions.ask_about_clock(table, role, by_clock, same_episode)
            return table.take(by_clock)
    return table.take(order)  # the clock begins again, which `_restarts` looks at


def seams(table: Table) -> np.ndarray:
    """Return the rows whose id goes on in the next row, but which the user's data has apart."""
    is_apart = (np.diff(table["source_row"], append=0) != 1) | table.is_last_of("item")
    if table.buffer_shape or "env_id" in table:  # its environments take turns anyway
        is_apart = table.is_last_of("item")
    return is_apart & ~table.is_last_of(*ID_ROLES)


def ids_begin_again(table: Table) -> bool:
    """Return whether the ids come in long runs, and now and then go back, as in a second file."""
    ids = row_ids(table["episode_id"][np.argsort(table["source_row"])])
    changes = np.diff(ids)
    n_runs = np.count_nonzero(changes) + 1
    n_items = len(np.unique(table["item"])) if "item" in table else 2
    n_returns = np.sum(changes < 0)
    return bool(n_runs < len(ids) / 2 and 0 < n_returns < max(n_items, MAX_RETURN_SHARE * n_runs))


def _restarts(table: Table, role: str) -> np.ndarray:
    """Return the rows after which the clock begins again. Any other fall is refused."""
    clock = table[role]
    following = at_next_row(clock)
    falls = following <= clock if role == "step" else following < clock
    falls |= table.has_end_flag & (following == clock.min())  # after an episode of one step
    falls &= ~table.is_last_of(*ID_ROLES)
    is_explained = (following == clock.min()) | table.has_end_flag
    if "episode_id" in table:  # an id is used again only after an end, or somewhere else
        is_explained = (table.has_end_flag | seams(table)) & (following == clock.min())
        is_explained |= table.is_last_of("item") & (following < clock)
    unexplained = np.flatnonzero(falls & ~is_explained)
    if len(unexplained) <= MAX_LATE_RESTARTS * falls.sum():
        return falls

    roles = table.roles
    message = (
        f"cannot tell the order of the rows: {table.name(role)} does not increase after "
        f"{table.describe_rows(unexplained)}, and cannot sort them. If rows were saved twice, drop "
        f"the copies. If the rows are in order already, pass{roles.line(**{role: None})}"
    )
    if "episode_id" in roles and "env_id" not in roles:
        name = roles.as_argument()["episode_id"]
        line = roles.line(episode_id=None, env_id=name)
        message += f"If one {table.name('episode_id')} has several episodes, in order, pass{line}"
    raise ValueError(
        f"{message}Or give each episode its own id, in one column or a list of several."
        f"{roles.blanks_for('episode_id')}"
    )


def _with_skips(table: Table, is_last: np.ndarray) -> Table:
    """Return the table with "skips", and its steps counted in ones, if a column counts them."""
    if "step" not in table or not is_whole(table["step"]):
        return table
    step = table["step"].astype(np.int64)
    step -= step.min()
    step //= np.gcd.reduce(step) or 1
    rises = np.diff(step, append=0)
    if np.sum(rises[~is_last] == 1) < MIN_UNIT_STEP_SHARE * np.sum(~is_last):
        return table
    skips = (rises > 1) & ~is_last
    rows = np.flatnonzero(skips)
    # Nothing is missing if one counter serves all episodes, or if the next observations say so.
    is_shared = row_ids(step).max() + 1 == len(step) and np.isin(step[rows] + 1, step).any()
    if is_shared or (len(rows) > 0 and table.leads_to(rows, rows + 1).all()):
        return table
    return table.with_columns(step=step, skips=skips)


def _with_recordings(table: Table) -> Table:
    """Return a sorted table with "recording" and, if a column counts the steps, "skips"."""
    is_last = table.is_last_of(*ID_ROLES)
    is_numbered = "episode_id" in table
    clocks = [role for role in ("time", "step") if role in table]
    for role in clocks:
        restarts = _restarts(table, role)
        is_last |= restarts
        is_numbered |= bool(restarts.any())
    if "episode_id" in table and not table.is_list_of_episodes and not clocks:
        is_seam = seams(table)
        if is_seam.sum() < np.sum(~is_last) / 2:  # otherwise the rows may just be shuffled
            is_last |= is_seam & table.has_end_flag
        if np.any(is_seam & (table.has_end_flag | table.breaks())) and ids_begin_again(table):
            is_last |= is_seam
    if "episode_id" in table and np.any(is_last & ~table.is_last_of(*ID_ROLES)):
        table = table.assuming(
            f"The ids in {table.name('episode_id')} are used again, for new episodes."
        )

    # The recording may go on after a termination, and then only `dones` shows where it ends.
    states_both = "dones" in table.roles.stated and "terminals" in table.roles
    if "dones" in table and ("continues" in table or states_both):
        is_last |= table["dones"] | table["timeouts"]
        is_numbered = True
    table = replace(table.with_columns(recording=run_numbers(is_last)), is_numbered=is_numbered)
    return _with_skips(table, is_last)


def rows_follow_each_other(table: Table) -> bool:
    """Return whether the next observations show that the rows are in the order of their steps."""
    rows = sample_of(np.flatnonzero(~table.has_end_flag & ~_is_padding(table)), N_TESTED_ROWS)
    strides = (1, *table.buffer_shape[1:])
    return max(_share_continuing(table, rows, stride) for stride in strides) > IN_ORDER_SHARE


def in_order(table: Table, limit: int | None) -> Table:
    """Return the table's real rows in order. `limit` is the horizon or the time limit."""
    questions.ask_about_env(table)
    table = _with_environments(table, limit)
    if "env_id" in table:
        table = table.take(np.argsort(table["env_id"], kind="stable"))
    table = without_padding(table, order_matters=True)
    _check_labels(table)
    table = flags.with_ends_before_starts(_sorted(table))
    return _with_recordings(table)
