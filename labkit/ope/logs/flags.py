"""Whatever flags a log has, as the two that the lab uses: "terminals" and "timeouts"."""

import numpy as np

from labkit.ope.logs.roles import FLAG_ROLES
from labkit.ope.logs.table import Table, at_next_row


def _as_booleans(table: Table) -> Table:
    is_real = ~np.isnan(table["rewards"])  # padding may hold any value
    if "mask" in table:
        is_real &= table["mask"] != 0
    flags = {}
    for role in filter(table.__contains__, FLAG_ROLES):
        is_invalid = is_real & (table[role] != 0) & (table[role] != 1)
        if is_invalid.any():
            row = is_invalid.argmax()
            raise ValueError(
                f"{table.name(role)}[{row}] is {table[role][row]}: a flag must be 0 or 1. If the "
                f"column is no flag, pass{table.roles.line(**{role: None})}"
            )
        flags[role] = table[role] == 1
    return table.with_columns(**flags)


def with_end_flags(table: Table) -> Table:
    """Return the table with boolean flags, and with "terminals" and "timeouts" among them."""
    table = _as_booleans(table)
    if "continues" in table and "terminals" in table:
        raise ValueError(
            f"{table.name('continues')} and {table.name('terminals')} both say where the task "
            "ends. If the second only ends a recording, pass"
            f"{table.roles.line('terminals', dones=table.name('terminals'))}"
        )
    never = np.zeros(len(table), dtype=bool)
    dones = table.columns.get("dones", never)
    timeouts = table.columns.get("timeouts", never)
    if "terminals" in table:
        terminals = table["terminals"]
    elif "continues" in table:
        terminals = ~table["continues"]
    elif table.roles.is_absent("terminals"):
        terminals = never
    elif "dones" in table or "episode_starts" in table:
        terminals = dones & ~timeouts
        name = table.name("dones" if "dones" in table else "episode_starts")
        unless = f", unless {table.name('timeouts')} is set" if "timeouts" in table else ""
        table = table.assuming(f"An end that {name} marks is a termination{unless}.")
    else:
        terminals = never
        table = table.assuming("Nothing terminates, as the log has no flag for that.")
    return table.with_columns(terminals=terminals, timeouts=timeouts | (dones & ~terminals))


def with_ends_before_starts(table: Table) -> Table:
    """Return a table in order, with an end flag on each row before an "episode_starts" flag."""
    if "episode_starts" not in table:
        return table
    is_new_end = at_next_row(table["episode_starts"]) & ~table.is_last_of("env_id")
    terminations_are_flagged = table.roles.is_absent("terminals") or any(
        role in table.roles for role in ("terminals", "dones", "continues")
    )
    role = "timeouts" if terminations_are_flagged else "terminals"
    return table.with_columns(**{role: table[role] | (is_new_end & ~table.has_end_flag)})
