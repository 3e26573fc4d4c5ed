"""Adapt, first half: any container as named columns. Only types and shapes are looked at."""

import itertools
import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib import format as npy_format

from labkit.ope.logs import limits
from labkit.ope.logs.roles import Stated, is_standard_name, match_roles, named_in

RECORDS_PER_CHECK = 100_000  # an endless stream of records is stopped at the limit on steps

Fields = dict[str, Any]  # columns by name, as the user's container holds them


class NpzArray:
    """An array in an npz file, whose shape and type are known before it is loaded."""

    def __init__(self, file: Any, key: str) -> None:
        self._file = file
        self._key = key
        with file.zip.open(f"{key}.npy") as member:
            if npy_format.read_magic(member) == (1, 0):
                header = npy_format.read_array_header_1_0(member)
            else:  # later versions of the format have a longer length field
                header = npy_format.read_array_header_2_0(member)
        self.shape, _, self.dtype = header

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self._file[self._key]


def is_dict_like(value: Any) -> bool:
    """Return whether the value holds named parts. A data frame or a series counts as an array."""
    return isinstance(value, Mapping) or (hasattr(value, "keys") and not hasattr(value, "iloc"))


def count_numbers(value: Any) -> int:
    """Return how many numbers a column holds, without loading or stacking it."""
    if is_dict_like(value):
        return sum(count_numbers(part) for _, part in value.items())
    if isinstance(value, tuple):
        return sum(count_numbers(part) for part in value)
    if getattr(value, "dtype", None) == np.dtype(object) and not isinstance(value, NpzArray):
        value = np.asarray(value).ravel()
    elif not isinstance(value, list):
        return math.prod(getattr(value, "shape", None) or ())
    return len(value) * count_numbers(value[0]) if len(value) > 0 else 0


def with_keys(source: Any) -> Any:
    """Return a polars frame, a named tuple or a structured array as a dict. Others are kept."""
    if type(source).__module__.startswith("polars"):
        if not hasattr(source, "get_columns"):
            raise TypeError(f"a polars {type(source).__name__} is not a table: pass a DataFrame")
        return {
            series.name: series.to_list() if series.dtype.is_nested() else series.to_numpy()
            for series in source.get_columns()
        }
    if hasattr(source, "_asdict"):
        return source._asdict()
    if isinstance(source, np.ndarray) and source.dtype.names:
        return {name: source[name] for name in source.dtype.names}
    return source


def _named_columns(source: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each column with its name. Those of a nested dict are named like "next/reward"."""
    if isinstance(source, pd.DataFrame):
        for level in filter(None, source.index.names):
            yield str(level), source.index.get_level_values(level)
        if source.columns.has_duplicates:
            repeated = source.columns[source.columns.duplicated()][0]
            raise ValueError(f"two columns have the name {repeated!r}: rename or remove one")

    is_npz_file = isinstance(source, np.lib.npyio.NpzFile)
    for key in source.keys():  # noqa: SIM118, since Tianshou's and TorchRL's iterate over rows
        value = NpzArray(source, key) if is_npz_file else source[key]
        yield f"{prefix}{key}", value
        if is_dict_like(value) and not prefix:
            yield from _named_columns(value, f"{key}/")


def _fields_of(item: Any, stated: Stated) -> Fields:
    """Return the columns of a table, an object, a tuple or a list of records."""
    item = with_keys(item)
    if isinstance(item, list) and item and all(isinstance(row, Mapping | tuple) for row in item):
        item = columns_of_records(item, stated)
    if hasattr(item, "keys"):
        return dict(_named_columns(item))
    if isinstance(item, tuple | list):
        return {str(position): value for position, value in enumerate(item)}
    own = {name for name in getattr(item, "__dict__", ()) if not name.startswith("_")}
    wanted = own | named_in(stated)
    names = [name for name in dir(item) if name in wanted or is_standard_name(name)]
    attributes = {name: getattr(item, name) for name in names}
    return {name: value for name, value in attributes.items() if not callable(value)}


def columns_of_records(records: Iterable[Any], stated: Stated) -> Fields:
    """Return the records of single steps as columns. A key that a record lacks is missing there."""
    rows: list[Mapping[Any, Any]] = []
    for record in records:
        rows.append(record if isinstance(record, dict) else _fields_of(record, stated))
        if len(rows) % RECORDS_PER_CHECK == 0:
            limits.check_size(len(rows))
    columns: Fields = {}
    for key in dict.fromkeys(itertools.chain.from_iterable(rows)):
        cells = [row.get(key) for row in rows]
        is_group = all(isinstance(cell, Mapping) for cell in cells)
        columns[key] = columns_of_records(cells, {}) if is_group else cells
    return columns


def _within_limits(items: Iterable[Fields], stated: Stated) -> list[Fields]:
    """Return the items as a list. A log that is too large stops this early."""
    collected = []
    n_steps = 0
    n_numbers = 0
    for fields in items:
        roles = match_roles(fields, stated)
        sizes = {
            role: sum(count_numbers(fields.get(name)) for name in names)
            for role, names in roles.names_of.items()
        }
        n_steps += sizes.get("rewards", 0)
        n_numbers += max(sizes.values(), default=0)
        if "rewards" in sizes:
            limits.check_size(n_steps, n_numbers if n_steps > 1 else 0)
        collected.append(fields)
    limits.check_memory(n_steps, n_numbers)
    return collected


def items_of(source: Any, stated: Stated) -> tuple[list[Fields], bool]:
    """Return the columns of each item, and whether the source is a list of episodes or of files.

    Any other source is one table, which is the only item.
    """
    source = with_keys(source)
    if callable(getattr(source, "keys", None)):
        return _within_limits([_fields_of(source, stated)], stated), False
    if not isinstance(source, Iterable) or isinstance(source, str | bytes | PathLike):
        raise TypeError(
            "episodes must be a Minari dataset, a list of episodes, or flat arrays in a dict, a "
            f"data frame or an open HDF5 or npz file, not {reprlib.repr(source)}"
        )

    limits.check_size(getattr(source, "total_steps", 0))  # a Minari dataset knows its size
    iterator = iter(source)
    head = list(itertools.islice(iterator, 1))
    if not head:
        raise ValueError("episodes is empty: there are no episodes to evaluate from")
    items = itertools.chain(head, iterator)
    first = _fields_of(head[0], stated)
    rewards = match_roles(first, stated).name("rewards")
    if rewards in first and np.ndim(first[rewards]) == 0:
        return items_of(columns_of_records(items, stated), stated)
    return _within_limits((_fields_of(item, stated) for item in items), stated), True
