"""Argument checks. Each error names the argument, its value and what is allowed."""

import math
import numbers
import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np

from labkit._util import memory

SUM_TOLERANCE = 1e-5  # lets float32 probabilities through
MAX_COUNT = 10**15  # a float still holds every whole number this large, so 1e4 can be a count


def _real(name: str, value: Any, allowed: str) -> Any:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be {allowed}, not {reprlib.repr(value)}")
    return value


def number(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    """Return the value as a finite float from `low` to `high`."""
    if high < math.inf:
        allowed = f"in [{low:g}, {high:g}]"
    elif low > -math.inf:
        allowed = f"a finite number ≥ {low:g}"
    else:
        allowed = "a finite number"
    value = float(_real(name, value, allowed))
    if not (low <= value <= high and math.isfinite(value)):
        raise ValueError(f"{name} must be {allowed}, not {spell_nan(value)}")
    return value


def discount(value: Any) -> float:
    """Return the value as a discount γ, from 0 to 1."""
    return number("gamma (γ)", value, 0, 1)


def count(name: str, value: Any, low: int = 1, high: int = MAX_COUNT) -> int:
    """Return the value as a whole number from `low` to `high`."""
    allowed = f"a whole number from {low:,} to {high:,}"
    value = _real(name, value, allowed)
    if not low <= value <= high or value != int(value):
        raise ValueError(f"{name} must be {allowed}, not {value}")
    return int(value)


def boolean(name: str, value: Any) -> bool:
    """Return the value as True or False."""
    if not isinstance(value, numbers.Integral | np.bool_):
        raise TypeError(f"{name} must be True or False, not {reprlib.repr(value)}")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Return the option that `value` spells, in any letter case."""
    listed = ", ".join(map(repr, options))
    if not isinstance(value, str):
        raise TypeError(f"{name} must be one of {listed}, not {reprlib.repr(value)}")
    for option in options:
        if option.lower() == value.strip().lower():
            return option
    raise ValueError(f"unknown {name} {value!r}: choose from {listed}")


def size_limit(size: int, limit: int, unit: str, remedy: str = "") -> None:
    """Refuse more than `limit` of something. `unit` is its plural name, such as "states"."""
    if size > limit:
        message = f"too large: {size:,} {unit}, and the limit is {limit:,} {unit}. {remedy}"
        raise ValueError(message.strip())


def spell_nan(value: float) -> str:
    """Return the number as text, with "NaN" as users write it."""
    return "NaN" if math.isnan(value) else str(value)


def first(name: str, is_bad: np.ndarray) -> tuple[str, tuple[int, ...]]:
    """Return the first bad entry, as text such as `policy[3, 0]` and as an index."""
    index = tuple(map(int, np.unravel_index(is_bad.argmax(), is_bad.shape)))
    entry = f"{name}{list(index)}" if index else name
    return entry, index


def numeric(name: str, value: Any) -> np.ndarray:
    """Return the value, which may be a list or a tensor, as an array of real numbers."""
    try:
        values = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except ValueError as error:
        raise ValueError(f"{name} must be numbers in rows of equal length: {error}") from None
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be an array of real numbers, not {reprlib.repr(value)}")
    return values


def finite(name: str, values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Return the array, if it has no NaN or infinity.

    If its rows have been moved, `rows` says where each one stood in the user's data.
    """
    if values.dtype.kind != "f":
        return values
    is_finite = np.isfinite(values)
    if is_finite.all():
        return values
    entry, index = first(name, ~is_finite)
    if rows is not None:
        entry = f"{name}{[int(rows[index[0]]), *index[1:]]}"
    raise ValueError(f"{entry} is {spell_nan(values[index])}: every entry must be finite")


def _fits(shape: tuple[int, ...], axes: list[str], sizes: dict[str, int]) -> bool:
    if len(shape) != len(axes):
        return False
    for axis, size in zip(axes, shape, strict=True):
        if size == 0 or sizes.setdefault(axis, size) != size:
            return False
    return True


def shaped(name: str, value: Any, axes: str, sizes: dict[str, int]) -> np.ndarray:
    """Return a float64 copy whose axes are those named, such as "S A".

    `sizes` holds the length of each axis that is already known. New axes are added to it.
    """
    axis_names = axes.split()
    values = numeric(name, value)
    expected = f"[{', '.join(axis_names)}]"
    for axis in dict.fromkeys(axis_names):
        if axis in sizes:
            expected += f", {axis} = {sizes[axis]}"
    if not _fits(values.shape, axis_names, sizes):
        raise ValueError(f"{name} must have shape {expected}, not {values.shape}")
    memory.check(name, 8 * values.size, "Use a smaller task.")
    return values.astype(np.float64)


def array(name: str, value: Any, axes: str, sizes: dict[str, int]) -> np.ndarray:
    """Return what `shaped` does, if every entry is finite."""
    return finite(name, shaped(name, value, axes, sizes))


def probabilities(
    name: str, value: Any, axes: str, sizes: dict[str, int], joint: bool = False
) -> np.ndarray:
    """Return an `array` that sums to 1 along its last axis, or over all axes if `joint`."""
    values = numeric(name, value)
    if values.size and values.max() <= 0 and values.min() < 0:
        entry, index = first(name, values < 0)
        raise ValueError(
            f"{entry} is {values[index]:g}: these look like log-probabilities, so pass their exp"
        )
    table = array(name, values, axes, sizes)
    is_negative = table < 0
    if is_negative.any():
        entry, index = first(name, is_negative)
        raise ValueError(f"{entry} is {table[index]:g}: probabilities cannot be negative")
    sums = np.asarray(table.sum(axis=None if joint else -1))
    is_not_one = abs(sums - 1) > SUM_TOLERANCE
    if is_not_one.any():
        entry, index = first(name, is_not_one)
        raise ValueError(f"{entry} sums to {sums[index]:g}: probabilities must sum to 1")
    table /= sums[..., None]
    return table
