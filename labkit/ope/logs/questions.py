"""Name, continued: a standard name that could mean two things is a question, unless both agree."""

from dataclasses import replace
from typing import Any

import numpy as np

from labkit.ope.logs.arrays import row_ids
from labkit.ope.logs.containers import Fields, count_numbers
from labkit.ope.logs.observations import parts_of
from labkit.ope.logs.roles import ID_ROLES, Roles, claimants, named_in, normalise
from labkit.ope.logs.table import Table, at_next_row, at_previous_row


def _say_the_same(role: str, first: Any, second: Any) -> bool:
    pairs = zip(parts_of(role, first).values(), parts_of(role, second).values(), strict=False)
    if role in ID_ROLES:  # only which rows share an id matters
        return all(np.array_equal(row_ids(a.ravel()), row_ids(b.ravel())) for a, b in pairs)
    return all(np.array_equal(a.ravel(), b.ravel()) for a, b in pairs)


def _is_a_rival(chosen: str, other: str) -> bool:
    """Return whether two standard names could each be meant for their role."""
    if normalise(chosen) == normalise(other):
        return True
    is_a_librarys_own = "/" in chosen + other or "." in other  # next/done, TimeLimit.truncated
    is_a_letter = len(normalise(other)) == 1  # beside "action", "a" may be an acceleration
    return not (is_a_librarys_own or is_a_letter)


def ask_about_rivals(roles: Roles, fields: Fields) -> None:
    """Refuse two different columns that both have a standard name for one role."""
    free = tuple(name for name in fields if name not in named_in(roles.stated))
    for role, (chosen, *others) in claimants(free).items():
        if roles.names_of.get(role) != (chosen,) or role in ("step", "time"):
            continue  # a second clock is checked with the other unused columns
        for other in others:
            is_per_episode = count_numbers(fields[other]) == 1 < count_numbers(fields[chosen])
            if is_per_episode or not _is_a_rival(chosen, other):
                continue
            if not _say_the_same(role, fields[chosen], fields[other]):
                blanks = {role: ...}
                if role == "observations" and "next_observations" not in roles:
                    blanks["next_observations"] = ...
                raise ValueError(
                    f"The columns {chosen} and {other} differ, and either could be the {role}. "
                    f"Say which:{roles.line(**blanks)}"
                )


def ask_about_env(table: Table) -> None:
    """Refuse an environment's column that would regroup the rows, if it may be something else."""
    roles = table.roles
    if "env_id" not in roles or "env_id" not in table or "env_id" in roles.stated:
        return
    name = roles.name("env_id")
    if normalise(name) != "env" and "episode_id" not in roles.stated:
        return
    if "episode_id" in table:
        ids = table["episode_id"]
        both_agree = row_ids(ids, table["env_id"]).max() == row_ids(ids).max()
    else:
        both_agree = table.has_end_flag[table.is_last_of("env_id")][:-1].all()
    if not both_agree:
        raise ValueError(
            f"The column {name} would regroup the rows. If it says which environment wrote each "
            f"row, pass{roles.line(env_id=name)}If it is something else, pass"
            f"{roles.line(env_id=None)}"
        )


def ask_about_mask(table: Table) -> Table:
    """Return the table, without a column named "mask" if the flags show that it is 1 − done.

    It marks padding if it is 0 only after ends. The rows must be in the order of their writing.
    """
    roles = table.roles
    name = roles.name("mask")
    if "mask" not in roles or "mask" in roles.stated or normalise(name) != "mask":
        return table
    is_masked = ~table["mask"]
    if any(np.array_equal(is_masked, ends) for ends in (table["terminals"], table.has_end_flag)):
        return replace(table.without("mask"), roles=roles.without("mask"))
    follows_an_end = at_previous_row(is_masked | table.has_end_flag | table.is_last_of("env_id"))
    inside = np.flatnonzero(is_masked & ~follows_an_end)
    precedes_a_step = is_masked & ~at_next_row(is_masked) & ~table.is_last_of("env_id")
    if precedes_a_step.sum() > is_masked.sum() / 2:  # it may be 1 − done of the step before
        inside = np.flatnonzero(is_masked)
    if len(inside) == 0:
        return table
    as_dones = {"dones": roles.name("terminals")} if "terminals" in roles else {}
    raise ValueError(
        f"The column {name} is 0 at {table.describe_rows(inside)}, which may be real steps. If the "
        f"task terminates there, pass{roles.line('terminals', continues=name, **as_dones)}If those "
        f"rows are padding, pass{roles.line(mask=name)}If it means neither, pass"
        f"{roles.ignoring(name)}"
    )


def ask_about_clock(
    table: Table, role: str, by_clock: np.ndarray, same_episode: np.ndarray
) -> None:
    """Refuse to sort by a column that the user did not name, if it may be something else.

    `by_clock` is the order that it gives, and `same_episode` compares the neighbours in that order.
    """
    roles = table.roles
    name = roles.name(role)
    if role in roles.stated:
        return
    if role == "step":
        is_certain = np.mean(np.diff(table[role][by_clock])[same_episode] == 1) > 0.5
    else:  # "time" may be a duration. Rows that lie together may be in order, whatever a date says
        lie_together = np.mean(table.is_last_of("env_id", "episode_id")) < 0.5
        is_certain = normalise(name) != "time" and not ("episode_id" in table and lie_together)
    if not is_certain:
        raise ValueError(
            f"The column {name} would reorder the rows. If it says when each step happened, pass"
            f"{roles.line(**{role: name})}If it is something else, such as a duration, and the "
            f"rows are in order already, pass{roles.ignoring(name)}"
        )
