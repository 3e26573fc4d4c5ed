"""One table in another form: a polars frame, records of steps, or several files."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from labkit.ope.arrays import as_cells, check_log_size, is_dict_like, named_columns
from labkit.ope.columns import ID_ROLES, Roles, Stated, is_known_name, match_roles
from labkit.ope.observations import group_by_part
from labkit.ope.values import read_times

FILE_COLUMN = "position in the list"  # is added to each file's rows
RECORDS_PER_CHECK = 100_000  # an endless stream of records is stopped at the limit on steps


def from_polars(source: Any) -> Any:
    """Return a polars frame as a dict of columns. Anything else is returned as it is."""
    if not type(source).__module__.startswith("polars"):
        return source
    if not hasattr(source, "get_columns"):
        raise TypeError(f"a polars {type(source).__name__} is not a table: pass a DataFrame")
    columns = {}
    for series in source.get_columns():
        columns[series.name] = series.to_list() if series.dtype.is_nested() else series.to_numpy()
    return columns


def fields_of(item: Any, stated: Stated | None) -> dict[str, Any]:
    """Return the columns of a list's item: a table, an object, a tuple or a list of records."""
    item = from_polars(item)
    if isinstance(item, list) and item and isinstance(item[0], Mapping):
        item = from_records(item, stated)
    if hasattr(item, "keys"):
        return dict(named_columns(item))
    if isinstance(item, tuple | list) and not hasattr(item, "_fields"):
        return {str(position): value for position, value in enumerate(item)}
    wanted = {key for keys in (stated or {}).values() for key in keys}
    wanted.update(getattr(item, "_fields", ()))
    wanted.update(name for name in getattr(item, "__dict__", ()) if not name.startswith("_"))
    names = [name for name in dir(item) if name in wanted or is_known_name(name)]
    attributes = {name: getattr(item, name) for name in names}
    return {name: value for name, value in attributes.items() if not callable(value)}


def is_one_step(fields: Mapping[str, Any], stated: Stated | None) -> bool:
    """Return whether an item is the record of one step, and not an episode or a file."""
    roles = match_roles(fields, stated)
    keys = [key for key in roles.keys.get("rewards", ()) if key in fields]
    return bool(keys) and np.ndim(fields[keys[0]]) == 0


def from_records(records: Iterable[Any], stated: Stated | None) -> dict[str, Any]:
    """Return the records of single steps as columns. A key that a record lacks is missing there."""
    rows: list[Mapping[Any, Any]] = []
    for record in records:
        rows.append(record if isinstance(record, Mapping) else fields_of(record, stated))
        if len(rows) % RECORDS_PER_CHECK == 0:
            check_log_size(len(rows), 0)
    columns = {}
    for key in dict.fromkeys(itertools.chain.from_iterable(rows)):
        cells = [row.get(key) for row in rows]
        is_group = all(isinstance(cell, Mapping) for cell in cells)
        columns[key] = from_records(cells, None) if is_group else cells
    return columns


def is_a_file(fields: Mapping[str, Any], roles: Roles) -> bool:
    """Return whether an item's own ids or steps show that it is not one episode, in order."""
    for role in (*ID_ROLES, "step", "time"):
        for key in roles.keys.get(role, ()):
            if key == FILE_COLUMN:
                return True
            column = as_cells(key, fields[key])
            if role == "time":
                column = read_times(column)
            if column.ndim != 1:
                continue
            if role in ID_ROLES and (column[1:] != column[:-1]).any():
                return True
            if role not in ID_ROLES and column.dtype != object and (column[1:] < column[:-1]).any():
                return True
    return False


def _concatenate(name: str, pieces: Sequence[Any]) -> Any:
    pieces = [group_by_part(piece) for piece in pieces]
    if is_dict_like(pieces[0]):
        keys = [key for key, _ in pieces[0].items()]
        return {key: _concatenate(name, [piece[key] for piece in pieces]) for key in keys}
    if all(isinstance(piece, pd.Series) for piece in pieces):
        return pd.concat(pieces, ignore_index=True)
    return np.concatenate([as_cells(name, piece) for piece in pieces])


def from_files(files: Sequence[Mapping[str, Any]], roles: Roles) -> dict[str, Any]:
    """Return the files' rows end to end, with a column that says which file each came from."""
    (rewards_key,) = roles.keys["rewards"]
    lengths = [len(fields[rewards_key]) for fields in files]
    used = {key for keys in roles.keys.values() for key in keys}
    columns = {FILE_COLUMN: np.repeat(np.arange(len(files)), lengths)}
    for key in dict.fromkeys(itertools.chain.from_iterable(files)):
        lacking = [index for index, fields in enumerate(files) if key not in fields]
        if key in used and lacking:
            raise ValueError(f"episodes[{lacking[0]}] lacks the column {key}, which others have")
        if key == FILE_COLUMN or lacking:
            continue
        pieces = [fields[key] for fields in files]
        if key in used or all(np.shape(p) == (n,) for p, n in zip(pieces, lengths, strict=True)):
            columns[key] = _concatenate(key, pieces)
    return columns
