"""One column of a log as an array, whatever holds it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from labkit._util import checks
from labkit._util.arrays import chunks

MOST_STEPS, MOST_NUMBERS, MOST_IN_A_ROW = 10_000_000, 500_000_000, 4000


def refuse_past_limit(steps: int, numbers: int) -> None:
    if steps > MOST_STEPS or numbers > MOST_NUMBERS:
        raise ValueError(
            f"too large: the data has at least {steps:,} steps and {numbers:,} numbers in one "
            f"array, and the limit is {MOST_STEPS:,} steps and {MOST_NUMBERS:,} numbers"
        )
    if numbers > MOST_IN_A_ROW * steps > 0:
        raise ValueError(
            f"too large: each step has {numbers / steps:,.0f} numbers, and the limit is "
            f"{MOST_IN_A_ROW:,}. Replace images by a few features, or by an encoder's output."
        )


class Stored:
    """An array in an npz file, which shows its shape and type before it is loaded."""

    def __init__(self, file: Any, key: str) -> None:
        self._file, self._key = file, key
        with file.zip.open(f"{key}.npy") as member:
            first = npy.read_magic(member) == (1, 0)  # later versions have a longer length field
            read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            self.shape, _, self.dtype = read(member)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self._file[self._key]


def is_nested(value: Any) -> bool:
    """Whether it is like a dict. A data frame or a series is more like an array."""
    return isinstance(value, Mapping) or (hasattr(value, "keys") and not hasattr(value, "iloc"))


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _cells(value: Any) -> Any:
    """A column whose cells are objects, as a list in which an empty cell is a row of NaN."""
    if getattr(value, "dtype", None) == np.dtype(object):
        value = np.asarray(value).tolist()
    if not isinstance(value, list) or not (empty := [_is_empty(c) for c in value]):
        return value
    if not any(empty) or all(empty):
        return value
    blank = _blank(value[empty.index(False)])
    return [blank if lacking else cell for cell, lacking in zip(value, empty, strict=True)]


def _blank(cell: Any) -> Any:
    if is_nested(cell):
        return {key: _blank(part) for key, part in cell.items()}
    return tuple(map(_blank, cell)) if isinstance(cell, tuple) else np.full(np.shape(cell), np.nan)


def size(value: Any) -> int:
    """How many numbers it holds, without loading or stacking it."""
    if is_nested(value):
        return sum(size(part) for _, part in value.items())
    if isinstance(value, tuple):
        return sum(map(size, value))
    if isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        cells = np.asarray(value, object).ravel() if hasattr(value, "dtype") else value
        return len(cells) and len(cells) * size(cells[0])
    return math.prod(getattr(value, "shape", ()))


def numbers(name: str, value: Any) -> np.ndarray:
    array = checks.numeric(name, _cells(value))
    if array.ndim == 0 or 0 in array.shape[1:]:
        raise ValueError(f"{name} must have a row for each step, not shape {array.shape}")
    return array


class Part(NamedTuple):
    """Where one array of a dict or tuple observation lies in the joined row."""

    columns: slice
    shape: tuple[int, ...]
    dtype: np.dtype


def join_observations(name: str, value: Any, axes: int, in_parts: bool) -> tuple[np.ndarray, Any]:
    """Observations as one array, and their layout: None, or a dict or tuple of `Part`s.

    `axes` counts the leading axes. `in_parts` says that a tuple holds parts, and not rows.
    """
    arrays: list[np.ndarray] = []

    def visit(name: str, value: Any) -> Any:
        value = _cells(value)
        first = value[0] if isinstance(value, list) and value else None
        if is_nested(first):
            value = {key: [cell[key] for cell in value] for key, _ in value[0].items()}
        elif isinstance(first, tuple) and len({np.shape(part) for part in first}) > 1:
            value = tuple(map(list, zip(*value, strict=True)))
        if is_nested(value):
            return {key: visit(f"{name}[{key!r}]", part) for key, part in sorted(value.items())}
        if isinstance(value, tuple):
            return tuple(visit(f"{name}[{i}]", part) for i, part in enumerate(value))
        begin, array = sum(math.prod(each.shape[axes:]) for each in arrays), numbers(name, value)
        if arrays and array.shape[:axes] != arrays[0].shape[:axes]:
            raise ValueError(f"{name} has {len(array):,} rows, and other parts {len(arrays[0]):,}")
        arrays.append(array)
        shape = array.shape[axes:]
        return Part(slice(begin, begin + math.prod(shape)), shape, array.dtype)

    layout = visit(name, list(value) if isinstance(value, tuple) and not in_parts else value)
    if isinstance(layout, Part):
        return arrays[0], None
    return np.concatenate([a.reshape(*a.shape[:axes], -1) for a in arrays], axis=-1), layout


def parted(rows: np.ndarray, layout: Any) -> Any:
    """Joined rows, as the dict or tuple of arrays that they came from."""
    if isinstance(layout, Part):
        return rows[:, layout.columns].reshape(-1, *layout.shape).astype(layout.dtype)
    if isinstance(layout, dict):
        return {key: parted(rows, part) for key, part in layout.items()}
    return tuple(parted(rows, part) for part in layout)


def entries(source: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every column by its name, with those of nested dicts as "next/reward"."""
    for level in filter(None, getattr(getattr(source, "index", None), "names", ())):
        yield str(level), source.index.get_level_values(level)  # of a data frame
    for key in source.keys():  # noqa: SIM118, since Tianshou's and TorchRL's iterate over rows
        value = Stored(source, key) if isinstance(source, np.lib.npyio.NpzFile) else source[key]
        yield f"{prefix}{key}", value
        if is_nested(value) and not prefix:
            yield from entries(value, f"{key}/")


def is_whole(array: np.ndarray) -> bool:
    """Floats so large that they have no room for a fraction do not count."""
    if array.dtype.kind != "f":
        return True
    parts = (array[rows] for rows in chunks(np.arange(len(array))))
    largest = 2 / np.finfo(array.dtype).eps
    return not any(((abs(part - part.round()) > 0) | (abs(part) > largest)).any() for part in parts)
