"""Comparing and describing the values of a panel's arguments, which can be any objects."""

import numbers
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from labkit._util.display import (
    format_exactly,
    format_settings,
    format_value,
    function_name,
    shorten,
)
from labkit.method_registry import METHODS, Method
from labkit.results import Sweep
from labkit.tasks.base import Task

MAX_SETTING_LENGTH = 150  # characters in a caption, where a long list would fill the page


def is_literal(value: Any) -> bool:
    """Return whether the value is a number, text or None."""
    return value is None or isinstance(value, numbers.Number | str | np.bool_)


def is_same(a: Any, b: Any) -> bool:
    """Return whether two values are equal, even if they are arrays or hold arrays."""
    if a is b:
        return True
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(is_same(a[key], b[key]) for key in a)
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(is_same, a, b))
    return is_literal(a) and is_literal(b) and bool(a == b)


def _label(value: Any) -> str:
    if isinstance(value, str) and value in METHODS:
        return METHODS[value].label
    return format_value(plain_value(value))


def plain_value(value: Any) -> Any:
    """Return a value as a number or as short text. A tuple of methods becomes their labels."""
    if is_literal(value):
        return value
    if isinstance(value, tuple | list):
        return " + ".join(map(_label, value)) or "none"
    if isinstance(value, Method):
        return value.label
    if isinstance(value, Task):
        return value.name
    if isinstance(value, Sweep):
        return f"a sweep of {len(value):,} settings"
    if isinstance(value, np.ndarray):
        return f"array {list(value.shape)}"
    return function_name(value)


def describe_values(values: Mapping[str, Any]) -> str:
    """Return controls' values as text, such as "γ = 0.5, best rate for each = off"."""
    texts = {}
    for name, value in values.items():
        texts[name] = format_exactly(value) if isinstance(value, float) else plain_value(value)
    return format_settings(texts)


def caption(values: Mapping[str, Any]) -> str:
    """Return every setting of a picture, even one that has no control, such as its task."""
    parts = [
        shorten(describe_values({name: value}), MAX_SETTING_LENGTH)
        for name, value in values.items()
        if value is not None
    ]
    return f"Settings: {', '.join(parts)}." if parts else ""


def fingerprint(value: Any) -> str:
    """Return text that is the same on any machine, and changes with the value. nbval reads it.

    Any other object, such as a function, counts by its name.
    """
    match value:
        case Mapping():
            return ", ".join(f"{name}={fingerprint(item)}" for name, item in value.items())
        case tuple() | list():
            items = ", ".join(map(fingerprint, value))
            if len(items) > MAX_SETTING_LENGTH:  # a log must not be copied into the notebook
                items = f"{len(value):,} items {zlib.crc32(items.encode())}"
            return f"[{items}]"
        case float():
            return f"{value:.12g}"
        case set() | frozenset():
            return str(sorted(map(fingerprint, value)))
        case range():
            return repr(value)
        case np.ndarray() if value.dtype.kind in "biuf":
            scale = float(abs(value[np.isfinite(value)].astype(float)).max(initial=0)) or 1
            digits = np.round(value / scale, 6) + 0  # adding 0 turns −0 into 0
            return f"{plain_value(value)} {scale:.6g} {zlib.crc32(str(digits.tolist()).encode())}"
        case partial():
            return fingerprint([value.func, value.args, value.keywords])
        case Sweep():
            return f"{plain_value(value)} {zlib.crc32(fingerprint(value.described()).encode())}"
        case Task():
            figures = (value.gamma, value.naive_value, value.true_value)
            return " ".join([value.name, *(format_value(each, 4) for each in figures)])
    return str(plain_value(value))
