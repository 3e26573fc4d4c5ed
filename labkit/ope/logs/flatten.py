"""Adapt, second half: the named columns of every item as one flat `Table`, by their shapes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from labkit._util import checks
from labkit.ope.logs import arrays, labels
from labkit.ope.logs.containers import Fields, count_numbers, is_dict_like
from labkit.ope.logs.items import Item
from labkit.ope.logs.observations import Layout, Parts, layout_of
from labkit.ope.logs.roles import (
    AXIS_COLUMNS,
    END_FLAG_ROLES,
    FLAG_ROLES,
    ID_ROLES,
    ITEM_COLUMN,
    OBSERVATION_ROLES,
    PER_EPISODE_ROLES,
    REQUIRED_ROLES,
    Roles,
    named_in,
)
from labkit.ope.logs.table import Table


def _tuples_hold_parts(items: Sequence[Item], is_minari: bool) -> bool:
    """Return whether a tuple or list of observations holds an array for each of their parts.

    Otherwise it holds an observation for each step, which is assumed if the lengths allow both.
    """
    fits_steps = True
    for item in items:
        value = item.fields.get(item.roles.name("observations"))
        if not isinstance(value, tuple | list) or not value:
            return False
        if isinstance(value, list) and not isinstance(value[0], np.ndarray):
            return False  # d3rlpy's parts are arrays
        lengths = (item.shape[0], item.shape[0] + 1)
        parts = (part for part in value if not is_dict_like(part))
        if not all(np.ndim(part) > 0 and len(part) in lengths for part in parts):
            return False
        fits_steps &= len(value) in lengths
    return is_minari or not fits_steps


def _concatenate_parts(pieces: Sequence[tuple[str, Parts]]) -> Parts:
    first_name, first = pieces[0]
    for name, parts in pieces:
        if parts.keys() != first.keys():
            raise ValueError(f"{name} must have the same parts as {first_name}")
    return {path: arrays.concatenate([(n, parts[path]) for n, parts in pieces]) for path in first}


def _observations(
    items: Sequence[Item], is_minari: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Layout]:
    """Return the observations, the next ones, each row's index into those, and their layout."""
    roles = items[0].roles
    name = roles.name("observations")
    next_name = roles.name("next_observations") if "next_observations" in roles else name
    tuples_hold_parts = _tuples_hold_parts(items, is_minari)
    pieces = []
    next_pieces = []
    has_next = []
    for item in items:
        now, after = item.observations(tuples_hold_parts)
        pieces.append((item.prefix + name, now))
        n_after = min(map(len, after.values()), default=0)
        has_next.append(np.arange(item.n_rows) >= item.n_rows - n_after)
        if after:
            next_pieces.append((item.prefix + next_name, after))

    given = _concatenate_parts(pieces)
    # d3rlpy, whose episodes have one flag each, needs even a single number with its axis.
    flag = items[0].fields.get(roles.name("terminals"), [])
    is_plain = () in given and not (np.isscalar(flag) and given[()].shape[1:] == (1,))
    form = "array" if is_plain else "parts"
    layout = layout_of(name, given, "columns" if len(roles.names_of["observations"]) > 1 else form)
    observations = layout.join(name, given)

    next_observations = observations[:0]
    if next_pieces:
        logged = layout.join(next_name, _concatenate_parts(next_pieces))
        if logged[0].size != observations[0].size:
            raise ValueError(
                f"{next_name} has shape {logged.shape}, but its rows must be like those of {name}, "
                f"{observations.shape}. If it is something else, pass"
                f"{roles.line(next_observations=None)}"
            )
        next_observations = logged.reshape(-1, *observations.shape[1:])
    is_logged = np.concatenate(has_next)
    next_index = np.full(len(is_logged), -1)
    is_finite = arrays.flatten_rows(np.isfinite(next_observations)).all(axis=1)
    next_index[is_logged] = np.where(is_finite, np.arange(is_logged.sum()), -1)
    return observations, next_observations, next_index, layout


def _role_column(role: str, roles: Roles, columns: dict[str, np.ndarray]) -> np.ndarray:
    """Return a role's columns as one. Several flags are joined by "or"."""
    if role in ID_ROLES:
        return labels.joint_ranks([labels.id_ranks(column) for column in columns.values()])
    if role == "time":
        otherwise = f"If the rows are in order already, pass{roles.line(time=None)}"
        return labels.joint_ranks([labels.time_ranks(*each, otherwise) for each in columns.items()])
    try:
        numbers = [arrays.as_numbers(name, column) for name, column in columns.items()]
    except TypeError as error:
        if role in roles.stated or role in REQUIRED_ROLES:
            raise
        line = roles.line(**{role: None})
        raise TypeError(f"{error}\nIf it is not the {role}, pass{line}") from None
    if len(numbers) == 1:
        return numbers[0]
    return np.stack(numbers, axis=-1) if role == "actions" else np.max(numbers, axis=0)


def _columns_from_lengths(role: str, item: Item) -> dict[str, np.ndarray]:
    """Return each row's episode id and, for a padded buffer, a mask of the real steps."""
    lengths = checks.numeric(role, item.fields[item.roles.name(role)]).ravel()
    if role == "episode_ends":
        # An end is the episode's last row, or the row after that. The final end shows which.
        are_last_rows = lengths[-1:] == item.n_rows - 1
        lengths = np.diff(lengths + are_last_rows, prepend=0)
    if (lengths < 0).any():
        raise ValueError(f"{role} gives episode {np.argmax(lengths < 0)} a negative length")
    if len(item.shape) == 2 and len(lengths) in item.shape:
        episode_axis = item.shape.index(len(lengths))
        indices = np.indices(item.shape).reshape(2, -1)
        episode = indices[episode_axis]
        is_step = indices[1 - episode_axis] < lengths[episode]
        return {"episode_id": episode, "env_id": episode, "mask": is_step}
    if lengths.sum() != item.n_rows:
        raise ValueError(
            f"the episodes' lengths sum to {lengths.sum():,}, but there are {item.n_rows:,} rows: "
            "correct the lengths, or give an episode_id for each row"
        )
    return {"episode_id": np.repeat(np.arange(len(lengths)), lengths.astype(np.int64))}


def _roles_that_fit(roles: Roles, first: Item, is_list: bool) -> Roles:
    """Return the roles, without those that a name suggests but the column's shape rules out."""
    has_own_time = "time" in roles.stated and "step" not in roles.stated
    unfit = ["time"] if "step" in roles and not has_own_time else []
    for role in (*FLAG_ROLES, *ID_ROLES, "step", "time", *PER_EPISODE_ROLES):
        if role not in roles or role in roles.stated or roles.name(role) not in first.fields:
            continue
        size = count_numbers(first.fields[roles.name(role)])
        if role in PER_EPISODE_ROLES:
            fits = 1 < size != first.n_rows and "episode_id" not in roles
            fits |= np.shape(first.fields[roles.name(role)]) == (0,)
        elif role in END_FLAG_ROLES:
            fits = is_list or size > 1 or first.n_rows == 1
        else:  # a mask may be of actions, and a step may be a buffer's own counter
            fits = size == first.n_rows and np.ndim(first.fields[roles.name(role)]) > 0
        if not fits:
            unfit.append(role)
    return roles.without(*unfit, *(PER_EPISODE_ROLES if is_list else ()))


def _unused_columns(items: Sequence[Item], roles: Roles) -> dict[str, np.ndarray]:
    """Return the columns that have a row for each step, and that the user has not explained."""
    explained = named_in(roles.names_of) | named_in(roles.stated)
    unused = {}
    for name in roles.all_names:
        if name in explained or name.partition("/")[0] in explained:
            continue
        pieces: list[Any] = [item.unused_column(name) for item in items]
        if all(piece is not None and piece.shape[1:] == pieces[0].shape[1:] for piece in pieces):
            if len({piece.dtype.kind in "biuf" for piece in pieces}) > 1:
                pieces = [piece.astype(str).astype(object) for piece in pieces]
            unused[name] = np.concatenate(pieces)
    return unused


def _with_list_positions(table: Table, item_of_row: np.ndarray) -> Table:
    """Return a list's table. Its items are episodes, unless their own ids or steps show several."""
    n_items = len(np.unique(item_of_row))
    ids = [table[role] for role in ID_ROLES if role in table]
    has_several_ids = arrays.row_ids(item_of_row, *ids).max() >= n_items
    last_row = len(table) - 1
    has_repeats = "step" in table and arrays.row_ids(item_of_row, table["step"]).max() < last_row
    if not (has_several_ids or has_repeats):
        table = table.without(*ID_ROLES).with_columns(episode_id=item_of_row)
        return replace(table, is_list_of_episodes=True)
    table = table.assuming("Each item of the list is a part of one table, such as a file.")
    if ids:
        return table.with_columns(item=item_of_row)
    return table.with_columns(env_id=item_of_row)  # no episode continues into another file


def flatten(all_fields: Sequence[Fields], roles: Roles, is_list: bool, is_minari: bool) -> Table:
    """Return the items' rows end to end. A buffer is flattened with its second axis innermost."""
    items = []
    for index, fields in enumerate(all_fields):
        item = Item(fields, roles, f"episodes[{index}]." if is_list else "", not is_list)
        added = dict(zip(AXIS_COLUMNS, np.indices(item.shape, sparse=True), strict=False))
        added[ITEM_COLUMN] = np.array(index)
        for name in named_in(roles.stated) & added.keys():
            item.fields = item.fields | {name: np.broadcast_to(added[name], item.shape)}
        if item.n_rows > 0:  # otherwise the environment was reset, but took no step
            items.append(item)
    if not items:
        raise ValueError("the log is empty: there are no episodes to evaluate from")
    roles = _roles_that_fit(roles, items[0], is_list)

    observations, next_observations, next_index, layout = _observations(items, is_minari)
    columns = {"observations": observations, "next_index": next_index}
    columns["source_row"] = np.arange(len(observations))
    words = None
    for role, names in roles.without(*OBSERVATION_ROLES, *PER_EPISODE_ROLES).names_of.items():
        given = {
            name: arrays.concatenate([(i.prefix + name, i.column(name, role)) for i in items])
            for name in names
        }
        if role == "actions" and len(names) == 1 and arrays.holds_words(names[0], given[names[0]]):
            words = arrays.Words(names[0], given[names[0]])
            columns[role] = words.encode(given[names[0]])
        else:
            columns[role] = _role_column(role, roles, given)
    for role in filter(roles.__contains__, PER_EPISODE_ROLES):
        columns |= _columns_from_lengths(role, items[0])

    table = Table(
        columns,
        next_observations,
        _unused_columns(items, roles),
        roles,
        layout,
        action_code=words,
        action_space=items[0].fields.get("action_space"),
        buffer_shape=items[0].shape if len(items[0].shape) == 2 else (),
    )
    if not is_list:
        return table
    lengths = [item.n_rows for item in items]
    return _with_list_positions(table, np.repeat(np.arange(len(items)), lengths))
