"""Observations in several parts: joined into rows for the lab, and split again for the policy."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from labkit.ope.arrays import fill_missing_cells, flatten_rows, is_dict_like, to_array
from labkit.ope.codes import Words


class ColumnGroup(dict[str, Any]):
    """Several columns that `columns=` gives to one role, in the user's order."""


@dataclass(frozen=True)
class Part:
    """Where one array of an observation lies in the joined row."""

    columns: slice
    shape: tuple[int, ...]
    dtype: np.dtype
    words: Words | None  # if the array holds words


# A layout is a `Part`, or a dict, `ColumnGroup` or tuple of layouts. One plain array has None.
Layout = Any


def group_by_part(value: Any) -> Any:
    """Turn a list of dicts into a dict of lists, and likewise a list of tuples.

    A tuple whose items have the same shape is an ordinary row, so a list of those is left alone.
    """
    if not isinstance(value, list) or not value:
        return value
    first = value[0]
    if is_dict_like(first):
        return {key: [cell[key] for cell in value] for key, _ in first.items()}
    if isinstance(first, tuple) and len({(np.shape(p), isinstance(p, str)) for p in first}) > 1:
        return tuple(list(part) for part in zip(*value, strict=True))
    return value


class Joiner:
    """Joins the observations of one log. The same word gets the same number every time."""

    def __init__(self) -> None:
        self._words: list[Words] = []  # for each part, in order

    @property
    def words(self) -> list[Words]:
        """The words of each part that has any."""
        return [words for words in self._words if words.codes]

    def join(self, name: str, value: Any, axes: int, in_parts: bool) -> tuple[np.ndarray, Layout]:
        """Return the observations as one array, and the layout that `split` needs.

        axes: how many leading axes count steps, such as 2 for [steps, environments].
        in_parts: whether a tuple or list holds one array for each part, and not one observation
            for each step.
        """
        if isinstance(value, tuple | list):
            value = tuple(value) if in_parts else list(value)
        arrays: list[np.ndarray] = []
        layout = self._collect(name, value, axes, arrays)
        if isinstance(layout, Part):
            return arrays[0], layout if layout.words else None
        flattened = [array.reshape(*array.shape[:axes], -1) for array in arrays]
        return np.concatenate(flattened, axis=-1), layout

    def _collect(self, name: str, value: Any, axes: int, arrays: list[np.ndarray]) -> Layout:
        """Append the value's arrays to `arrays`, and return its layout."""

        def collect(name: str, part: Any) -> Layout:
            return self._collect(name, part, axes, arrays)

        if isinstance(value, ColumnGroup):
            return ColumnGroup({key: collect(key, part) for key, part in value.items()})
        grouped = group_by_part(fill_missing_cells(value))
        if is_dict_like(grouped):
            return {key: collect(f"{name}[{key!r}]", part) for key, part in sorted(grouped.items())}
        if isinstance(grouped, tuple):
            return tuple(collect(f"{name}[{index}]", part) for index, part in enumerate(grouped))

        if len(arrays) == len(self._words):
            self._words.append(Words(name))
        words = self._words[len(arrays)]
        array = to_array(name, value, words)
        if arrays and array.shape[:axes] != arrays[0].shape[:axes]:
            raise ValueError(
                f"{name} has {len(array):,} rows, and other parts of the observations have "
                f"{len(arrays[0]):,}: every part must have the same number"
            )
        start = sum(math.prod(earlier.shape[axes:]) for earlier in arrays)
        shape = array.shape[axes:]
        arrays.append(array)
        columns = slice(start, start + math.prod(shape))
        return Part(columns, shape, array.dtype, words if words.codes else None)

    def join_like(self, name: str, value: Any, layout: Layout) -> np.ndarray:
        """Return more observations as rows. They are in the log's form, or else joined already."""
        if isinstance(layout, ColumnGroup) and hasattr(value, "keys"):
            for key in layout:
                if key not in value:
                    raise ValueError(f"{name} lacks the column {key!r}, a part of the observations")
            value = ColumnGroup({key: value[key] for key in layout})
        elif isinstance(layout, ColumnGroup) and self.words:
            columns = np.array(value, dtype=object).T
            value = ColumnGroup(zip(layout, columns, strict=False))
        in_parts = isinstance(value, tuple) and isinstance(layout, tuple)
        rows, _ = self.join(name, value, axes=1, in_parts=in_parts)
        return rows


def parts_of(layout: Layout) -> Iterator[Part]:
    """Yield every part of a layout."""
    if isinstance(layout, Part):
        yield layout
    elif layout is not None:
        for item in layout.values() if isinstance(layout, dict) else layout:
            yield from parts_of(item)


def has_words(layout: Layout) -> bool:
    """Return whether some part of the observations holds words."""
    return any(part.words for part in parts_of(layout))


def split(observations: np.ndarray, layout: Layout) -> Any:
    """Return joined observations as they were logged. A `ColumnGroup` becomes a data frame."""
    if isinstance(layout, Part):
        array = flatten_rows(observations)[:, layout.columns].reshape(-1, *layout.shape)
        return layout.words.decode(array) if layout.words else array.astype(layout.dtype)
    if isinstance(layout, tuple):
        return tuple(split(observations, part) for part in layout)
    parts = {key: split(observations, part) for key, part in layout.items()}
    is_table = isinstance(layout, ColumnGroup) and all(np.ndim(p) == 1 for p in parts.values())
    return pd.DataFrame(parts) if is_table else parts


def input_formats(layout: Layout, n_axes: int) -> list[Callable[[np.ndarray], Any]]:
    """Return the ways to prepare a batch of observations for a policy, the likeliest first."""

    def as_logged(batch: np.ndarray) -> Any:
        return split(batch, layout)

    def as_rows_of_words(batch: np.ndarray) -> np.ndarray:
        return np.asarray(split(batch, layout), dtype=object)

    def unchanged(batch: np.ndarray) -> np.ndarray:
        return batch

    def with_environment_axis(batch: np.ndarray) -> np.ndarray:
        return batch[:, None]

    if has_words(layout):  # the policy must never see the words' numbers
        return [as_logged, as_rows_of_words] if isinstance(layout, ColumnGroup) else [as_logged]
    joined: list[Callable[[np.ndarray], Any]] = [unchanged]
    if n_axes != 2:
        joined.append(flatten_rows)
    if layout is None:
        return [*joined, with_environment_axis]
    return [*joined, as_logged] if isinstance(layout, ColumnGroup) else [as_logged, *joined]
