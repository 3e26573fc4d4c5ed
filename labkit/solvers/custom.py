"""A reader's own method, compiled into the same kernels as the built-in ones."""

import inspect
import numbers
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import njit, typeof, types
from numba.core.errors import NumbaError

from labkit._util import checks, interrupts
from labkit._util.tracebacks import MethodError, describe_compiler_error, describe_error
from labkit.methods import NONLINEARITIES, Method, Sample, Slopes
from labkit.solvers.compiled.simd import PACK

_ORDER = ", ".join(Slopes._fields)
_PROBE = Sample(1.3, 0.4, 0.7, 0.2, 0.1, 0.9, 1.1, 1.0, -0.5)


def _snapshot(value: Any, names: tuple[str, ...]) -> Any:
    """An outside value as it is now. Of a module, that is the attributes among these names."""
    if isinstance(value, ModuleType):
        used = {name: vars(value)[name] for name in names if name in vars(value)}
        if any(isinstance(each, numbers.Number | np.ndarray) for each in used.values()):
            value = ModuleType(f"{value.__name__}, frozen")
            vars(value).update({name: _snapshot(each, ()) for name, each in used.items()})
    return value.copy() if isinstance(value, np.ndarray) else value


def _frozen(function: Any) -> Any:
    """A copy with outside numbers of its own, since a sweep's workers compile it again later."""
    code, names = function.__code__, function.__code__.co_names
    outside = function.__globals__ | {
        name: _snapshot(function.__globals__[name], names)
        for name in names
        if name in function.__globals__
    }
    cells = tuple(CellType(_snapshot(c.cell_contents, names)) for c in function.__closure__ or ())
    return FunctionType(code, outside, function.__name__, function.__defaults__, cells)


def _try_in_python(function: Callable[[Sample], Any], name: str) -> None:
    try:
        slopes = function(_PROBE)
    except Exception as error:
        fields = f". It takes one sample s, which has s.{', s.'.join(Sample._fields)}."
        about_the_sample = isinstance(error, AttributeError) and error.obj is _PROBE
        raise MethodError(
            f"{name} failed with {describe_error(error)}{fields * about_the_sample}"
        ) from None
    if not isinstance(slopes, tuple) or len(slopes) != len(Slopes._fields):
        raise MethodError(f"{name} must return lk.Slopes({_ORDER}), but returned {slopes!r}")
    for field, slope in zip(Slopes._fields, slopes, strict=True):
        if not isinstance(slope, numbers.Real):
            raise MethodError(f"{name}: the slope for {field} must be one number, not {slope!r}")


def _compile(slopes: Any, name: str) -> tuple[Any, bool]:
    """The compiled function, and whether it also runs on eight lanes at once."""
    compiled = njit(_frozen(slopes), error_model="numpy", forceinline=True)
    try:
        compiled.compile((typeof(_PROBE),))
    except Exception as error:  # numba's own overloads fail with errors of any type
        reason = describe_compiler_error(error, slopes.__code__)
        raise MethodError(
            f"{name} runs in Python but cannot be compiled: {reason}. "
            "Keep to arithmetic, `if`, and scalar functions of `math` or NumPy."
        ) from None
    if isinstance(compiled.nopython_signatures[0].return_type, types.Optional):
        raise MethodError(f"{name} must return lk.Slopes({_ORDER}) on every branch of its `if`")
    lanes = [
        types.float64 if field in ("gamma", "mass", "reward") else PACK for field in Sample._fields
    ]
    try:
        compiled.compile((types.NamedTuple(lanes, Sample),))
    except NumbaError:
        return compiled, False
    return compiled, True


def method(slopes: Any = None, *, nonlinearity: str = "none", name: str | None = None) -> Any:
    """Make a method for `learn`, `sweep` and the panels from one sample's derivatives.

    `slopes(s)` reads s.ratio, s.f, s.f_next, s.f_first, s.eta, s.gamma, s.lam (and s.mass and
    s.reward if it likes), and returns `lk.Slopes`. Use it as a decorator, `@lk.method`.
    Outside numbers that it reads are fixed now. With + − * /, abs and whole powers alone, sweeps
    step eight settings at once; `if`, `math` and NumPy's scalar functions work one at a time.
    `name` labels its runs, and is the function's own by default.
    """
    if slopes is None:
        return partial(method, nonlinearity=nonlinearity, name=name)
    if not hasattr(slopes, "__code__"):
        raise TypeError(f"slopes must be a Python function, not {slopes!r}")
    nonlinearity = checks.choice("nonlinearity", nonlinearity, NONLINEARITIES)
    name = name or slopes.__name__
    if len(inspect.signature(slopes).parameters) != 1:
        raise TypeError(f"{name} must take one argument, the sample: set other numbers outside it")
    title, calls = f"{name} (yours)", set(slopes.__code__.co_names)
    obstacle = f'{name} stops or prints in a way that only solver="plain" can run'
    as_written = Method(title, title, slopes, nonlinearity=nonlinearity, obstacle=obstacle)
    if calls & {"breakpoint", "set_trace"}:
        return as_written
    _try_in_python(slopes, name)
    try:
        with interrupts.deferred():  # numba imports much of itself at its first compilation
            compiled, arithmetic = _compile(slopes, name)
    except MethodError:
        if "print" in calls:
            return as_written
        raise
    compiled.disable_compile()
    return Method(title, title, compiled, nonlinearity=nonlinearity, arithmetic=arithmetic)
