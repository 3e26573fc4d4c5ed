"""What a user's function reads from outside itself: globals, and an outer function's variables."""

import dis
import numbers
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from labkit._util.tracebacks import is_users_file


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    """Yield this code, and that of every function and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


def all_names(function: FunctionType) -> set[str]:
    """Return every global name and every attribute that the function mentions."""
    return {name for code in _with_inner_code(function.__code__) for name in code.co_names}


def _outside_values(function: FunctionType) -> dict[str, Any]:
    """Return the values by name. Unlike `inspect.getclosurevars`, s.gamma is no use of `gamma`."""
    values = {}
    for code in _with_inner_code(function.__code__):
        for instruction in dis.get_instructions(code):
            if instruction.opname == "LOAD_GLOBAL" and instruction.argval in function.__globals__:
                values[instruction.argval] = function.__globals__[instruction.argval]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the outer function has not set this variable yet
            values[name] = cell.cell_contents
    return values


def is_numeric(value: Any) -> bool:
    """Return whether the value is a number, an array, or a tuple of those."""
    if isinstance(value, tuple):
        return all(map(is_numeric, value))
    return isinstance(value, numbers.Number | np.ndarray | np.bool_)


def with_helpers(function: Any) -> list[FunctionType]:
    """Return the function, and all the user's own functions that it calls, compiled or not."""
    functions = [function] if isinstance(function, FunctionType) else []
    for each in functions:  # this list grows as helpers are found
        for value in _outside_values(each).values():
            helper: Any = getattr(value, "py_func", value) if callable(value) else None
            is_new = isinstance(helper, FunctionType) and helper not in functions
            if is_new and is_users_file(Path(helper.__code__.co_filename)):
                functions.append(helper)
    return functions


def _attributes(value: Any) -> Mapping[str, Any]:
    """Return the attributes of a named tuple, or of a module whose numbers can change."""
    if isinstance(value, ModuleType) and value.__name__ not in ("math", "numpy"):
        return vars(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return {}


def outside_numbers(function: Any) -> dict[str, Any]:
    """Return the outside numbers that a function and its helpers read, by name.

    A number in a module or in a named tuple has a name such as "config.cost".
    """
    found: dict[str, Any] = {}
    for each in with_helpers(function):
        for name, value in _outside_values(each).items():
            attributes = _attributes(value)
            used = sorted(all_names(each) & attributes.keys())
            found |= {f"{name}.{key}": attributes[key] for key in used} or {name: value}
    return {name: value for name, value in found.items() if is_numeric(value)}
