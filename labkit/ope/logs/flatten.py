"""Adapt, second half: the named columns of every item as one flat `Table`, by their shapes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from labkit._util import checks
from labkit.ope.logs import arrays, labels, limits
from labkit.ope.logs.containers import Fields, NpzArray, count_numbers, is_dict_like
from labkit.ope.logs.observations import Layout, Parts, layout_of, parts_of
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

MAX_UNUSED_NUMBERS = limits.MAX_NUMBERS // 10  # a larger unused column is not loaded

Shape = tuple[int, ...]  # of an item's leading axes, which count its steps


class Item:
    """One table, episode or file. `prefix` names it in a message."""

    def __init__(self, fields: Fields, roles: Roles, prefix: str, may_be_buffer: bool) -> None:
        self.prefix = prefix
        self.roles = roles
        self.fields = fields
        rewards = self._array(roles.name("rewards"))
        if rewards.ndim == 0:
            raise ValueError(f"{prefix}{roles.name('rewards')} must have a row for each step")
        is_buffer = may_be_buffer and self._is_buffer(rewards)
        self.shape: Shape = rewards.shape[: 2 if is_buffer else 1]
        self.n_rows = math.prod(self.shape)

    def _array(self, name: str) -> np.ndarray:
        if name not in self.fields:
            raise ValueError(f"{self.prefix.rstrip('.') or 'the log'} lacks the column {name}")
        return arrays.as_array(self.prefix + name, self.fields[name])

    def _is_buffer(self, rewards: np.ndarray) -> bool:
        """Return whether the arrays have two leading axes, such as [steps, environments]."""
        if rewards.ndim < 2:
            return False
        actions = self._array(self.roles.names_of["actions"][0])
        if rewards.shape[1] > 1:
            return actions.shape[:2] == rewards.shape[:2]
        observations = self.fields[self.roles.names_of["observations"][0]]
        parts = (
            [part for _, part in observations.items()]
            if is_dict_like(observations)
            else [observations]
        )
        shapes = [actions.shape, *(getattr(part, "shape", ()) for part in parts)]
        return all(shape[1:2] == (1,) for shape in shapes) and max(map(len, shapes)) > 2

    def rows(self, name: str, array: np.ndarray, hint: str = "") -> np.ndarray:
        """Return the array with one leading axis, if it has a row for each step."""
        if array.shape[: len(self.shape)] != self.shape or 0 in array.shape[1:]:
            raise ValueError(
                f"{self.prefix}{name} has shape {array.shape}, but must have "
                f"{' × '.join(f'{size:,}' for size in self.shape)} rows: one for each reward{hint}"
            )
        return array.reshape(self.n_rows, *array.shape[len(self.shape) :])

    def column(self, name: str, role: str) -> np.ndarray:
        """Return one column of a role other than the observations."""
        if name not in self.fields and role in FLAG_ROLES:
            return np.full(self.n_rows, role in ("mask", "continues"))
        array = self._array(name)
        if array.ndim == 0 and role in END_FLAG_ROLES:  # d3rlpy has one flag for each episode
            return (np.arange(self.n_rows) == self.n_rows - 1) & bool(array)
        if array.ndim == 0 and role in ID_ROLES:
            return np.repeat(array, self.n_rows)
        array = self.rows(name, array)
        if role != "actions" and array.size != self.n_rows:
            raise ValueError(
                f"{self.prefix}{name} must have shape (N,) or (N, 1), not {array.shape}"
            )
        return array if role == "actions" else array.ravel()

    def parts(self, role: str, tuples_hold_parts: bool) -> Parts:
        """Return the arrays of the observations, or of the next observations."""
        parts: Parts = {}
        names = self.roles.names_of[role]
        keys = self.roles.names_of["observations"]
        if len(names) != len(keys):
            raise ValueError(
                f"the observations are {', '.join(keys)}, so {', '.join(names)} cannot be the next "
                f"ones. Give a column for each, or pass{self.roles.line(next_observations=None)}"
            )
        for name, key in zip(names, keys, strict=True):
            value = self.fields[name] if name in self.fields else self._array(name)
            if isinstance(value, tuple | list):
                value = tuple(value) if tuples_hold_parts else list(value)
            parts |= parts_of(self.prefix + name, value, (key,) if len(names) > 1 else ())
        return parts

    def observations(self, tuples_hold_parts: bool) -> tuple[Parts, Parts]:
        """Return the observations, and the next ones: of every row, of the last row, or of none."""
        name = self.roles.name("observations")
        now = {}
        after = {}
        for path, array in self.parts("observations", tuples_hold_parts).items():
            sizes = array.shape[: len(self.shape)]
            extra = [given - size for given, size in zip(sizes, self.shape, strict=False)]
            if extra == [1]:
                after[path] = array[-1:]
                array = array[:-1]
            elif sorted(extra) == [0, 1]:  # a buffer, with one more step along one of its axes
                after[path] = self.rows(name, array[extra[0] :, extra[1] :])
                array = array[: self.shape[0], : self.shape[1]]
            now[path] = self.rows(name, array, ", or one more for the last observation")
        if "next_observations" in self.roles and not after:
            name = self.roles.name("next_observations")
            logged = self.parts("next_observations", tuples_hold_parts)
            after = {path: self.rows(name, array) for path, array in logged.items()}
        return now, after

    def unused_column(self, name: str) -> np.ndarray | None:
        """Return a column of any shape that has a row for each step, and can be loaded."""
        value = self.fields.get(name)
        is_pickled = isinstance(value, NpzArray) and value.dtype.hasobject
        if is_dict_like(value) or is_pickled or count_numbers(value) > MAX_UNUSED_NUMBERS:
            return None
        try:
            array = arrays.as_array(name, value)
        except ValueError:  # its rows differ in length, as lists of allowed actions do
            array = np.fromiter(value, object)  # type: ignore[arg-type]
        except TypeError:  # NumPy has no such type
            return None
        if array.ndim == 0 and self.prefix:
            array = np.repeat(array, self.n_rows)
        elif self.prefix and len(array) == self.n_rows + 1:
            array = array[:-1]
        if array.shape[: len(self.shape)] != self.shape or array.size == 0:
            return None
        if array.dtype.kind not in "biufMm":
            array = np.array(list(map(str, array.flat)), dtype=object).reshape(array.shape)
        array = arrays.flatten_rows(self.rows(name, array))
        return array[:, 0] if array.shape[1] == 1 else array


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
        if not all(
            is_dict_like(part) or (np.ndim(part) and len(part) in lengths) for part in value
        ):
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
    form = "array" if () in given and not np.isscalar(flag) else "parts"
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
    has_repeats = "step" in table and arrays.row_ids(item_of_row, table["step"]).max() + 1 < len(
        table
    )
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
