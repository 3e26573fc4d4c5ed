"""Turning one column of a log into a NumPy array, whichever container holds it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from labkit._util import checks
from labkit._util.arrays import chunks

# A larger log would not fit in a laptop's memory.
MAX_STEPS = 10_000_000
MAX_NUMBERS = 500_000_000  # in one array
MAX_NUMBERS_PER_STEP = 4000  # more is usually an image, which the features are not made for


def check_log_size(n_steps: int, n_numbers: int) -> None:
    """Refuse a log with too many steps, or with too many numbers in one array."""
    checks.size_limit(n_steps, MAX_STEPS, "steps", "Pass fewer episodes.")
    checks.size_limit(n_numbers, MAX_NUMBERS, "numbers in one array", "Pass fewer episodes.")
    if n_steps > 0:
        remedy = "That is for each step: replace images by a few features, or an encoder's output."
        checks.size_limit(math.ceil(n_numbers / n_steps), MAX_NUMBERS_PER_STEP, "numbers", remedy)


def is_whole(array: np.ndarray) -> bool:
    """Return whether the array holds whole numbers only. NaN entries are ignored.

    A float that is too large to store a fraction does not count as whole.
    """
    if array.dtype.kind != "f":
        return True
    largest = 2 / np.finfo(array.dtype).eps
    for rows in chunks(np.arange(len(array))):
        values = array[rows]
        has_fraction = abs(values - values.round()) > 0
        if has_fraction.any() or (abs(values) > largest).any():
            return False
    return True


def flatten_rows(array: np.ndarray) -> np.ndarray:
    """Return an array [n, ...] as a matrix [n, k]. Unlike `reshape(n, -1)`, this allows n = 0."""
    return array.reshape(len(array), math.prod(array.shape[1:]))


# Containers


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
    if isinstance(value, Mapping):
        return True
    return hasattr(value, "keys") and not hasattr(value, "iloc")


def _has_object_dtype(value: Any) -> bool:
    return getattr(value, "dtype", None) == np.dtype(object)


def named_columns(source: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each column with its name. Those of a nested dict are named like "next/reward"."""
    frame_index = getattr(source, "index", None)
    for level in getattr(frame_index, "names", ()):
        if level:
            yield str(level), source.index.get_level_values(level)

    is_npz_file = isinstance(source, np.lib.npyio.NpzFile)
    for key in source.keys():  # noqa: SIM118, since Tianshou's and TorchRL's iterate over rows
        value = NpzArray(source, key) if is_npz_file else source[key]
        yield f"{prefix}{key}", value
        if is_dict_like(value) and not prefix:
            yield from named_columns(value, f"{key}/")


def count_numbers(value: Any) -> int:
    """Return how many numbers a column holds, without loading or stacking it."""
    if is_dict_like(value):
        return sum(count_numbers(part) for _, part in value.items())
    if isinstance(value, tuple):
        return sum(count_numbers(part) for part in value)
    if isinstance(value, list):
        cells: Any = value
    elif _has_object_dtype(value):
        cells = np.asarray(value, object).ravel()
    else:
        return math.prod(getattr(value, "shape", ()))
    if len(cells) == 0:
        return 0
    return len(cells) * count_numbers(cells[0])


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _nan_like(cell: Any) -> Any:
    """Return a cell with the same structure and shape, filled with NaN."""
    if is_dict_like(cell):
        return {key: _nan_like(part) for key, part in cell.items()}
    if isinstance(cell, tuple):
        return tuple(_nan_like(part) for part in cell)
    return np.full(np.shape(cell), np.nan)


def _fill_missing_cells(value: Any) -> Any:
    """Return a column of Python objects as a list, with a row of NaN for each missing cell.

    Any other column is returned as it is.
    """
    if _has_object_dtype(value):
        value = np.asarray(value).tolist()
    if not isinstance(value, list):
        return value
    is_missing = [_is_missing(cell) for cell in value]
    if not any(is_missing) or all(is_missing):
        return value
    filler = _nan_like(value[is_missing.index(False)])
    return [filler if missing else cell for cell, missing in zip(value, is_missing, strict=True)]


def to_array(name: str, value: Any) -> np.ndarray:
    """Return the column as an array of numbers, with a row for each step."""
    array = checks.numeric(name, _fill_missing_cells(value))
    if array.ndim == 0 or 0 in array.shape[1:]:
        raise ValueError(f"{name} must have a row for each step, not shape {array.shape}")
    return array


# Observations that are dicts or tuples of arrays


class Part(NamedTuple):
    """Where one array of a dict or tuple observation lies in the joined row."""

    columns: slice
    shape: tuple[int, ...]
    dtype: np.dtype


def _group_by_part(value: Any) -> Any:
    """Turn a list of dicts into a dict of lists, and likewise a list of tuples.

    A tuple whose items have the same shape is an ordinary row, so a list of those is left alone.
    """
    if not isinstance(value, list) or not value:
        return value
    first = value[0]
    if is_dict_like(first):
        return {key: [cell[key] for cell in value] for key, _ in first.items()}
    if isinstance(first, tuple) and len({np.shape(part) for part in first}) > 1:
        return tuple(list(part) for part in zip(*value, strict=True))
    return value


def join_observations(name: str, value: Any, axes: int, in_parts: bool) -> tuple[np.ndarray, Any]:
    """Return the observations as one array, and the layout that `split_observations` needs.

    axes: how many leading axes count steps, such as 2 for [steps, environments].
    in_parts: whether a tuple holds one array for each part, and not one observation for each step.

    The layout is a dict or tuple of `Part`s, or None if the observations were one array already.
    """
    arrays: list[np.ndarray] = []

    def collect(name: str, value: Any) -> Any:
        """Append the value's arrays to `arrays`, and return its layout."""
        value = _group_by_part(_fill_missing_cells(value))
        if is_dict_like(value):
            return {key: collect(f"{name}[{key!r}]", part) for key, part in sorted(value.items())}
        if isinstance(value, tuple):
            return tuple(collect(f"{name}[{index}]", part) for index, part in enumerate(value))

        array = to_array(name, value)
        if arrays and array.shape[:axes] != arrays[0].shape[:axes]:
            raise ValueError(
                f"{name} has {len(array):,} rows, and other parts of the observations have "
                f"{len(arrays[0]):,}: every part must have the same number"
            )
        start = sum(math.prod(earlier.shape[axes:]) for earlier in arrays)
        shape = array.shape[axes:]
        arrays.append(array)
        return Part(slice(start, start + math.prod(shape)), shape, array.dtype)

    if isinstance(value, tuple) and not in_parts:
        value = list(value)
    layout = collect(name, value)
    if isinstance(layout, Part):
        return arrays[0], None
    flattened = [array.reshape(*array.shape[:axes], -1) for array in arrays]
    return np.concatenate(flattened, axis=-1), layout


def split_observations(rows: np.ndarray, layout: Any) -> Any:
    """Return joined observations as the dict or tuple of arrays that they came from."""
    if isinstance(layout, Part):
        return rows[:, layout.columns].reshape(-1, *layout.shape).astype(layout.dtype)
    if isinstance(layout, dict):
        return {key: split_observations(rows, part) for key, part in layout.items()}
    return tuple(split_observations(rows, part) for part in layout)
