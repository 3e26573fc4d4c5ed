"""What a user's function reads from outside itself: globals, and an outer function's variables."""

import dis
import numbers
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np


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


def outside_numbers(function: Any) -> dict[str, Any]:
    """Return the outside numbers that a function reads, by name, with those of compiled helpers.

    A number in the user's own module has a name such as "config.cost".
    """
    found = {}
    functions = [function] if isinstance(function, FunctionType) else []
    for each in functions:  # this list grows as helpers are found
        for name, value in _outside_values(each).items():
            if is_numeric(value):
                found[name] = value
            elif isinstance(value, ModuleType):
                if value.__name__ not in ("math", "numpy"):  # their constants never change
                    for attribute in sorted(all_names(each) & vars(value).keys()):
                        if is_numeric(vars(value)[attribute]):
                            found[f"{name}.{attribute}"] = vars(value)[attribute]
            elif hasattr(value, "py_func") and value.py_func not in functions:
                functions.append(value.py_func)
    return found
