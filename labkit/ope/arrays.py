"""Turning one column of a log into a NumPy array, whichever container holds it."""

import itertools
import math
import reprlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib import format as npy_format

from labkit._util import checks, memory
from labkit._util.arrays import chunks
from labkit.ope.codes import Words

# A larger log would not fit in a laptop's memory.
MAX_STEPS = 10_000_000
MAX_NUMBERS = 500_000_000  # in one array
MAX_NUMBERS_PER_STEP = 4000  # more is usually an image, which the features are not made for
# To read a log and lay out its rows. These were measured, and are on the low side.
BYTES_PER_STEP = 190
BYTES_PER_NUMBER = 4
FEWER_STEPS = "Pass fewer episodes."


def check_log_size(n_steps: int, n_numbers: int) -> None:
    """Refuse a log with too many steps, or with too many numbers in one array."""
    checks.size_limit(n_steps, MAX_STEPS, "steps", FEWER_STEPS)
    checks.size_limit(n_numbers, MAX_NUMBERS, "numbers in one array", FEWER_STEPS)
    if n_steps > 0:
        remedy = "That is for each step: replace images by a few features, or an encoder's output."
        checks.size_limit(math.ceil(n_numbers / n_steps), MAX_NUMBERS_PER_STEP, "numbers", remedy)


def check_log_fits(n_steps: int, n_numbers: int) -> None:
    """Refuse a log for which there is not enough free memory."""
    n_bytes = BYTES_PER_STEP * n_steps + BYTES_PER_NUMBER * n_numbers
    memory.check_available(f"a log of {n_steps:,} steps", n_bytes, FEWER_STEPS)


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

    if isinstance(source, pd.DataFrame) and source.columns.has_duplicates:
        repeated = source.columns[source.columns.duplicated()][0]
        raise ValueError(f"two columns have the name {repeated!r}: rename or remove one of them")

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


def _is_all_text(value: Any) -> bool:
    """Return whether every cell is a string. Such a column needs no pass in Python."""
    if _has_object_dtype(value):
        value = np.asarray(value).ravel()
    elif not isinstance(value, list):
        return False
    return pd.api.types.infer_dtype(value, skipna=False) == "string"


def _with_shared_strings(cells: np.ndarray) -> np.ndarray:
    """Return text in which equal cells are one object. Later passes then stay in the cache."""
    positions, distinct = pd.factorize(cells.ravel())
    return distinct[positions].reshape(cells.shape)


def _are_missing(cells: Sequence[Any]) -> np.ndarray:
    """Return which cells are None or NaN. A cell that holds an array never is."""
    return pd.isna(np.fromiter(cells, object, len(cells)))


def _nan_like(cell: Any) -> Any:
    """Return a cell with the same structure and shape, filled with NaN."""
    if is_dict_like(cell):
        return {key: _nan_like(part) for key, part in cell.items()}
    if isinstance(cell, tuple):
        return tuple(_nan_like(part) for part in cell)
    return np.full(np.shape(cell), np.nan)


def fill_missing_cells(value: Any) -> Any:
    """Return a column of Python objects as a list, with a row of NaN for each missing cell.

    Any other column is returned as it is.
    """
    if _has_object_dtype(value) and not _is_all_text(value):
        value = np.asarray(value).tolist()
    if not isinstance(value, list):
        return value
    is_missing = _are_missing(value)
    if not is_missing.any() or is_missing.all():
        return value
    filler = _nan_like(value[is_missing.argmin()])
    return [filler if missing else cell for cell, missing in zip(value, is_missing, strict=True)]


def as_cells(name: str, value: Any) -> np.ndarray:
    """Return the column as an array. Text stays as Python objects, with NaN where it is missing."""
    if hasattr(value, "detach"):  # a tensor
        value = value.detach().cpu()
    if not isinstance(value, list | tuple):
        value = np.asarray(value)
    if _is_all_text(value):
        return _with_shared_strings(np.asarray(value, dtype=object))
    try:
        array = np.asarray(fill_missing_cells(value))
    except ValueError:
        shapes = [np.shape(cell) for cell in itertools.compress(value, ~_are_missing(value))]
        other = next((shape for shape in shapes if shape != shapes[0]), shapes[0])
        raise ValueError(
            f"{name} must have rows of equal length, but has the shapes {shapes[0]} and {other}"
        ) from None
    if array.dtype.kind in "US":
        return np.array(value.tolist() if isinstance(value, np.ndarray) else value, dtype=object)
    return array


def _parse_numbers(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells as numbers, and which of them are not numbers."""
    positions, distinct = pd.factorize(cells.ravel(), use_na_sentinel=False)  # each is parsed once
    positions = positions.reshape(cells.shape)
    numbers = pd.to_numeric(distinct, errors="coerce")
    is_text = pd.isna(numbers) & ~pd.isna(distinct)
    return numbers[positions], is_text[positions]


def to_array(name: str, value: Any, words: Words | None = None) -> np.ndarray:
    """Return the column as an array of numbers, with a row for each step.

    With `words`, it may hold words, which become their numbers there.
    """
    array = as_cells(name, value)
    if array.ndim == 0 or 0 in array.shape[1:]:
        raise ValueError(f"{name} must have a row for each step, not shape {array.shape}")
    if array.dtype.kind in "biuf":
        if words is not None and not np.isnan(array[:1]).all():
            words.check_kind(name, "numbers")
        return array
    if array.dtype.kind != "O":
        kind = {"M": "dates", "m": "durations", "c": "complex numbers"}.get(array.dtype.kind)
        raise TypeError(f"{name} must hold real numbers, but holds {kind or array.dtype}")
    try:
        numbers, is_text = _parse_numbers(array)
    except TypeError:
        cell = next((cell for cell in array.flat if not isinstance(cell, Hashable)), array.flat[0])
        raise TypeError(f"{name} must hold real numbers, but holds {reprlib.repr(cell)}") from None
    # Whole numbers in quotes are names, such as "007", and the policy expects them as they are.
    if words is not None and (is_text.any() or is_whole(numbers)):
        if not pd.isna(array).all():
            words.check_kind(name, "words")
        return words.encode(array)
    if is_text.any():
        entry, index = checks.first(name, is_text)
        raise TypeError(
            f"{entry} is {reprlib.repr(array[index])}, but {name} must hold real numbers. Convert "
            "the column first: a flag, for example, to 0 and 1."
        )
    return numbers
