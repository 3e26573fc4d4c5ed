"""Observations in several parts: joined into rows for the lab, and split again for the policy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from labkit.ope.logs import arrays
from labkit.ope.logs.containers import is_dict_like, with_keys


class Position(int):
    """A place in a tuple. A plain number in a `Path` is a dict's key."""


Path = tuple[Any, ...]  # the keys that lead to one array of an observation
Parts = dict[Path, np.ndarray]


def _grouped_by_part(value: Any) -> Any:
    """Turn a column of dicts into a dict of columns, and likewise a column of tuples.

    A tuple whose items have one shape and kind is an ordinary row, so those are left alone.
    """
    holds_objects = getattr(value, "dtype", None) == np.dtype(object) and np.ndim(value) == 1
    if not (isinstance(value, list) or holds_objects):
        return value
    first: Any = next(iter(value), None)
    if first is None or isinstance(first, float):  # it may be missing
        first = next((cell for cell in value if np.ndim(cell) or not pd.isna(cell)), None)

    def column(key: Any) -> list[Any]:
        return [cell[key] if isinstance(cell, type(first)) else None for cell in value]

    if is_dict_like(first):
        return {key: column(key) for key, _ in first.items()}
    if isinstance(first, tuple) and len({(np.shape(p), isinstance(p, str)) for p in first}) > 1:
        return tuple(column(position) for position in range(len(first)))
    return value


def parts_of(name: str, value: Any, path: Path = ()) -> Parts:
    """Return each array of a column. A tuple holds one for each part, and a dict's are sorted."""
    value = _grouped_by_part(value)
    if is_dict_like(value):
        children = sorted(value.items(), key=lambda item: item[0])
    elif isinstance(value, tuple):
        children = [(Position(position), child) for position, child in enumerate(value)]
    else:
        return {path: arrays.as_array(name, value)}
    if not children:
        raise ValueError(f"{name} is empty: it must have a row for each step")
    parts: Parts = {}
    for key, child in children:
        parts |= parts_of(f"{name}[{key!r}]", child, (*path, key))
    return parts


def _nested(parts: Mapping[Path, np.ndarray]) -> Any:
    """Return the dicts and tuples that `parts_of` took apart."""
    if () in parts:
        return parts[()]
    children: dict[Any, Parts] = {}
    for (key, *rest), array in parts.items():
        children.setdefault(key, {})[tuple(rest)] = array
    values = {key: _nested(child) for key, child in children.items()}
    return tuple(values.values()) if isinstance(next(iter(values)), Position) else values


class Part(NamedTuple):
    """One array of an observation."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    words: arrays.Words | None


@dataclass(frozen=True)
class Layout:
    """How a log's observations were given: as one array, as a table's columns, or in parts."""

    form: Literal["array", "columns", "parts"]
    parts: Mapping[Path, Part]

    @property
    def has_words(self) -> bool:
        """Whether some part of the observations holds words."""
        return any(part.words for part in self.parts.values())

    def join(self, name: str, given: Parts, learn: bool = True) -> np.ndarray:
        """Return the parts as one array of numbers. Unless it may `learn`, a new word is −1."""
        if given.keys() != self.parts.keys():
            raise ValueError(f"{name} must have the same parts as the logged observations")
        numbers = []
        for path, part in self.parts.items():
            array = given[path]
            if part.words is None and array.dtype == object and arrays.holds_words(name, array):
                raise arrays.text_beside_numbers(name, part.name)
            if part.words is None:
                numbers.append(arrays.as_numbers(name, array))
            elif array.dtype == object or pd.isna(array).all():
                numbers.append(part.words.encode(array, learn))
            else:
                raise arrays.text_beside_numbers(part.name, name)
        if () in self.parts:
            return numbers[0]
        return np.concatenate([arrays.flatten_rows(array) for array in numbers], axis=1)

    def join_new(self, name: str, value: Any, learn: bool) -> np.ndarray:
        """Return other observations as rows. They are in the log's form, or else joined already."""
        value = with_keys(value)
        first_keys = [path[0] for path in self.parts if path]
        if self.form == "columns" and not hasattr(value, "keys") and self.has_words:
            value = dict(zip(first_keys, np.array(value, dtype=object).T, strict=False))
        if self.form == "columns" and hasattr(value, "keys"):
            for key in first_keys:
                if key not in value:
                    raise ValueError(f"{name} lacks the column {key!r}, a part of the observations")
            value = {key: value[key] for key in first_keys}
        if isinstance(value, tuple) and not any(isinstance(key, Position) for key in first_keys):
            value = list(value)
        given = parts_of(name, value)
        if first_keys and () in given and not self.has_words:
            return arrays.as_numbers(name, given[()])
        return self.join(name, given, learn)

    def split(self, rows: np.ndarray) -> Parts:
        """Return the parts of joined observations, with their logged types and their words."""
        matrix = arrays.flatten_rows(rows)
        parts = {}
        start = 0
        for path, part in self.parts.items():
            stop = start + math.prod(part.shape)
            array = matrix[:, start:stop].reshape(-1, *part.shape)
            parts[path] = part.words.decode(array) if part.words else array.astype(part.dtype)
            start = stop
        return parts

    def with_words(self, rows: np.ndarray) -> Any:
        """Return joined observations as they were logged if they hold words, and else as rows."""
        if not self.has_words:
            return rows
        logged = _nested(self.split(rows))
        is_table = self.form == "columns" and all(np.ndim(each) == 1 for each in logged.values())
        return pd.DataFrame(logged) if is_table else logged

    def for_policy(self, rows: np.ndarray) -> Any:
        """Return joined observations in the one form that a policy is called with."""
        return _nested(self.split(rows)) if self.form == "parts" else self.with_words(rows)


def layout_of(name: str, given: Parts, form: Any) -> Layout:
    """Return the layout of a log's observations."""
    parts = {}
    for path, array in given.items():
        keys = "".join(f"[{key!r}]" for key in path)
        part_name = path[0] if form == "columns" else name + keys
        words = arrays.Words(part_name, array) if arrays.holds_words(part_name, array) else None
        dtype = np.dtype(float) if array.dtype == object else array.dtype
        parts[path] = Part(part_name, array.shape[1:], dtype, words)
    return Layout(form, parts)
