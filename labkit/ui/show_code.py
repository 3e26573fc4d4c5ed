"""The text behind "Show code": Python that runs in the user's notebook and overwrites nothing."""

import json
import keyword
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.method_registry import Method
from labkit.results import Sweep
from labkit.tasks.base import Task
from labkit.ui import jupyter
from labkit.ui.values import is_literal


@dataclass(frozen=True)
class Call:
    """A function call that can be written out as Python.

    The arguments are kept as objects. The user's names for them are looked up when it is written.
    """

    function: str | Callable[..., Any]  # its name, or a user's function itself
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] | None = None
    owner: Any = None  # the object that `function` is a method of, if any


def call(function: str | Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Call:
    """Return the `Call` of the function with this name, as in `call("lk.reacher", gamma=0.9)`."""
    return Call(function, arguments, keywords)


def script(runs: Call | Sequence[Call], panel: Call) -> str:
    """Return a script that makes the runs behind a picture, and then opens its panel."""
    last_line = source(panel)
    lines = ["import labkit as lk"]
    if isinstance(runs, Call):
        lines.append(f"{_unused_name('runs')} = {source(runs)}")
    elif runs:
        lines.append(f"{_unused_name('runs')} = [")
        lines += [f"    {source(run)}," for run in runs]
        lines.append("]")
    lines.append(last_line)
    return "\n".join(lines)


def source(value: Any) -> str:
    """Return a Python expression for the value."""
    match value:
        case Call():
            return _call_source(value)
        case Method():
            return _variable_for(value, _preferred_name(value))
        case Task():
            return _variable_for(value, "task")
        case Sweep():
            return _variable_for(value, "grid")
        case Mapping():
            return _mapping_source(value)
        case tuple() if len(value) > 1:
            return f"({', '.join(map(source, value))})"
        case tuple() | list():
            return f"[{', '.join(map(source, value))}]"
        case np.generic():
            return source(value.item())
        case np.ndarray():
            return _array_source(value)
        case str():
            return json.dumps(value, ensure_ascii=False)
        case float() if not math.isfinite(value):
            return f'float("{value}")'
    if is_literal(value) or isinstance(value, range):
        return repr(value)
    name = getattr(value, "__name__", "")
    return _variable_for(value, name if _is_public_name(name) else "value")


def _mapping_source(value: Mapping[Any, Any]) -> str:
    if all(isinstance(key, str) and _is_public_name(key) for key in value):
        return source(call("dict", **value))
    return "{" + ", ".join(f"{source(key)}: {source(item)}" for key, item in value.items()) + "}"


def _array_source(array: np.ndarray) -> str:
    """Return the notebook's name for the array. With no notebook, write out its numbers."""
    if jupyter.user_variables():
        return _variable_for(array, "array")
    return source(array.tolist())


def _call_source(value: Call) -> str:
    function = value.function if isinstance(value.function, str) else source(value.function)
    if value.owner is not None:
        function = f"{source(value.owner)}.{function}"
    arguments = [source(argument) for argument in value.arguments]
    for name, argument in (value.keywords or {}).items():
        arguments.append(f"{name}={source(argument)}")
    return f"{function}({', '.join(arguments)})"


def _is_public_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text) and not text.startswith("_")


def _preferred_name(method: Method) -> str:
    """Return a variable name for a user's method."""
    for name in (method.name, method.slopes.__name__):
        if _is_public_name(name):
            return name
    return "method"


def _unused_name(preferred: str) -> str:
    """Return `preferred`, with a number after it if the notebook already has such a variable."""
    name = preferred
    number = 1
    while name in jupyter.user_variables():
        number += 1
        name = f"{preferred}_{number}"
    return name


def _variable_for(value: Any, preferred: str) -> str:
    """Return the name of a notebook variable that holds the value. If none does, create one."""
    variables = jupyter.user_variables()
    items = list(variables.items())  # a copy, as a running cell may add variables meanwhile
    names = [name for name, held in items if held is value and _is_public_name(name)]
    if preferred in names:
        return preferred
    if names:
        return names[0]
    name = _unused_name(preferred)
    variables[name] = value
    return name
