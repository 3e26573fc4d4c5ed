"""One column as a NumPy array. Words and one-hot rows become numbers."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from labkit._util import checks
from labkit._util.arrays import chunks

MIN_DISTINCT_TO_REFUSE = 100  # a small log may have few repeats even if its words are real states
MAX_DISTINCT_SHARE = 0.5  # of the rows. Past this, most words occur once, so they say nothing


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


def row_ids(*arrays: np.ndarray) -> np.ndarray:
    """Return a number for each row, from 0 in order of appearance, which equal rows share."""
    ids = np.zeros(len(arrays[0]), dtype=np.int64)
    for array in arrays:
        for column in flatten_rows(array).T:
            positions, distinct = pd.factorize(column, use_na_sentinel=False)
            ids, _ = pd.factorize(ids * len(distinct) + positions)
    return ids


def as_array(name: str, value: Any) -> np.ndarray:
    """Return a column as an array. Text stays as Python objects, and a missing cell is NaN."""
    if hasattr(value, "detach"):  # a tensor
        value = value.detach().cpu()
    if isinstance(value, list | tuple):
        cells = np.fromiter(value, object, len(value))
    else:
        cells = np.asarray(value)
    if cells.dtype.kind in "US":
        cells = cells.astype(object)
    if cells.dtype != object or cells.size == 0:
        return cells.astype(cells.dtype.newbyteorder("="), copy=False)  # as pandas needs it
    if pd.api.types.infer_dtype(cells.ravel()) == "string":
        # Equal words become one object, so that later passes stay in the processor's cache.
        positions, distinct = pd.factorize(cells.ravel(), use_na_sentinel=False)
        return distinct[positions].reshape(cells.shape)

    is_missing = pd.isna(cells)
    filler = np.full(np.shape(cells.flat[is_missing.argmin()]), np.nan)
    rows = cells.copy()
    for position in np.flatnonzero(is_missing):
        rows.flat[position] = filler if filler.ndim else np.nan
    try:
        array = np.asarray(rows.tolist())
    except ValueError:
        shapes = " and ".join(list(dict.fromkeys(str(np.shape(row)) for row in rows.flat))[:2])
        raise ValueError(f"{name} must have rows of equal length, not {shapes}") from None
    return np.array(rows.tolist(), dtype=object) if array.dtype.kind in "US" else array


def _parse_numbers(name: str, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells as numbers, and which of them are not numbers."""
    try:
        positions, distinct = pd.factorize(cells.ravel(), use_na_sentinel=False)
        numbers = pd.to_numeric(distinct, errors="coerce")
    except TypeError:
        raise TypeError(f"{name} must hold real numbers, not {reprlib.repr(cells[0])}") from None
    is_text = pd.isna(numbers) & ~pd.isna(distinct)
    positions = positions.reshape(cells.shape)
    return numbers[positions], is_text[positions]


def holds_words(name: str, array: np.ndarray) -> bool:
    """Return whether the array holds text. Whole numbers in quotes, such as "007", are names."""
    if array.dtype != object or pd.isna(array).all():
        return False
    numbers, is_text = _parse_numbers(name, array)
    return bool(is_text.any() or is_whole(numbers))


def as_numbers(name: str, array: np.ndarray) -> np.ndarray:
    """Return the array as real numbers, or name the cell that is not one."""
    if array.dtype.kind in "biuf":
        return array
    if array.dtype != object:
        kind = {"M": "dates", "m": "durations", "c": "complex numbers"}.get(array.dtype.kind)
        raise TypeError(f"{name} must hold real numbers, but holds {kind or array.dtype}")
    numbers, is_text = _parse_numbers(name, array)
    if is_text.any():
        entry, index = checks.first(name, is_text)
        raise TypeError(
            f"{entry} is {reprlib.repr(array[index])}, but {name} must hold real numbers. Convert "
            "the column first: a flag, for example, to 0 and 1."
        )
    return numbers


def text_beside_numbers(text_name: str, numbers_name: str) -> TypeError:
    """Return the error for two columns that should be alike. "1" and 1 would be two states."""
    return TypeError(
        f"{text_name} holds text, but {numbers_name} holds numbers. Write the same things in the "
        "same way in both."
    )


def concatenate(pieces: Sequence[tuple[str, np.ndarray]]) -> np.ndarray:
    """Return named arrays end to end, with the first one's row shape."""
    first_name, first = pieces[0]
    if len(pieces) == 1:
        return first
    text = next((name for name, array in pieces if array.dtype == object), None)
    arrays = []
    for name, array in pieces:
        if math.prod(array.shape[1:]) != math.prod(first.shape[1:]):
            raise ValueError(
                f"{name} has rows of shape {array.shape[1:]}, but {first_name} has rows of shape "
                f"{first.shape[1:]}"
            )
        if text and array.dtype != object and not pd.isna(array).all():
            raise text_beside_numbers(text, name)
        arrays.append(array.reshape(-1, *first.shape[1:]))
    return np.concatenate(arrays)


class Words:
    """The words of one column, each with a number."""

    def __init__(self, name: str, cells: np.ndarray) -> None:
        self.codes: dict[Any, int] = {}
        self.encode(cells)
        if len(self.codes) > max(MIN_DISTINCT_TO_REFUSE, MAX_DISTINCT_SHARE * cells.size):
            raise ValueError(
                f"{name} holds text, such as {next(reversed(self.codes))!r}, and "
                f"{len(self.codes):,} of its {cells.size:,} cells differ, so it cannot name states "
                "or actions. If it holds numbers or lists that were saved as text, turn them back "
                "into numbers."
            )

    def encode(self, cells: np.ndarray, learn: bool = True) -> np.ndarray:
        """Return each word's number, or NaN if it is missing. Unless it may `learn`, new is −1."""
        positions, distinct = pd.factorize(cells.ravel())
        if learn:
            for word in sorted(distinct, key=str):  # so that the order of the rows has no effect
                self.codes.setdefault(word, len(self.codes))
        codes = np.array([self.codes.get(word, -1) for word in distinct], dtype=np.int64)
        if (positions < 0).any():
            codes = np.append(codes, np.nan)  # for the position −1
        return codes[positions].reshape(cells.shape)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Return the word of each number."""
        words = pd.Series(list(self.codes), dtype=object).to_numpy()
        if all(isinstance(word, str) for word in words):
            words = words.astype(str)
        return words[codes.astype(np.int64)]


class OneHot:
    """Discrete actions that were logged as one-hot rows."""

    def __init__(self, width: int, dtype: np.dtype) -> None:
        self.width = width
        self._dtype = dtype

    @staticmethod
    def fits(rows: np.ndarray) -> bool:
        """Return whether each row has a single 1, and some zeros."""
        if rows.ndim != 2 or rows.shape[1] < 2:
            return False
        return bool(((rows == 0) | (rows == 1)).all() and (rows.sum(axis=1) == 1).all())

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Return the one-hot row of each number."""
        return np.eye(self.width, dtype=self._dtype)[codes.ravel().astype(np.int64)]
