"""`lk.method`: a user's own method, compiled into the same kernels as the built-in ones."""

import inspect
import io
import numbers
from collections.abc import Callable, Collection
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import njit, typeof, types
from numba.core.errors import NumbaError
from numba.extending import overload

from labkit._util import checks
from labkit._util.display import remark, warn
from labkit._util.outside_names import all_names, is_numeric, with_helpers
from labkit._util.tracebacks import MethodError, describe_compiler_error, describe_error
from labkit.defaults import RESERVED_NAMES
from labkit.method_registry import Method, field_called, outside_of, parameters_of, users_name
from labkit.methods import NONLINEARITIES, Sample, Slopes
from labkit.solvers.compiled.simd import VECTOR
from labkit.solvers.settings import check_parameter

_RETURN_FORM = f"lk.Slopes({', '.join(Slopes._fields)})"
_TRIAL_SAMPLE = Sample(
    ratio=1.3, f=0.4, f_next=0.7, f_first=0.2, eta=0.1, gamma=0.9, lam=1.1, mass=1.0, reward=-0.5
)
_SHARED_FIELDS = ("gamma", "mass", "reward")  # the same for all runs that take one sample
_HOW_TO_WATCH = 'To watch a few steps, call lk.learn(task, {}, solver="plain", steps=3, seeds=1).'


def _print_in_python(*values: Any, **options: Any) -> None:
    """Act as `print`, except in compiled code, whose millions of steps would flood the page."""
    print(*values, **options)


@overload(_print_in_python)
def _skip_print(*values: Any) -> Callable[..., None]:
    def do_nothing(*values: Any) -> None:
        pass

    return do_nothing


def _snapshot(value: Any, names: Collection[str]) -> Any:
    """Return a copy of a value as it is now. Of a module, copy the attributes with these names."""
    if isinstance(value, ModuleType):
        used = {name: vars(value)[name] for name in names if name in vars(value)}
        if any(map(is_numeric, used.values())):
            value = ModuleType(f"{value.__name__}, frozen")
            vars(value).update({name: _snapshot(each, ()) for name, each in used.items()})
    return value.copy() if isinstance(value, np.ndarray) else value


def _frozen(function: Any) -> Any:
    """Return a copy of the function in which the outside values that it reads cannot change.

    A sweep's workers compile the function again later, and must see the same values.
    """
    names = all_names(function)
    namespace = {"print": _print_in_python, **function.__globals__}
    for name in namespace.keys() & names:
        namespace[name] = _snapshot(namespace[name], names)
    closure = tuple(
        CellType(_snapshot(cell.cell_contents, names)) for cell in function.__closure__ or ()
    )
    # Compiled code passes every parameter by position, even one that follows a bare *.
    code = function.__code__
    n_arguments = code.co_argcount + code.co_kwonlyargcount
    code = code.replace(co_argcount=n_arguments, co_kwonlyargcount=0)
    return FunctionType(code, namespace, function.__name__, closure=closure)


def _check_parameters(slopes: Any, name: str) -> dict[str, float]:
    """Return the defaults of the method's parameters, and refuse any other argument."""
    parameters = parameters_of(slopes)
    arguments = list(inspect.signature(slopes).parameters)
    if not arguments:
        raise TypeError(f"{name} must take one argument, the sample, before any parameters")
    for argument in arguments[1:]:
        if argument in Sample._fields:
            raise TypeError(f"{name} cannot have a parameter {argument}: read s.{argument}")
        if argument in RESERVED_NAMES:
            raise TypeError(f"{name} cannot have a parameter {argument}: labkit uses that name")
        if argument not in parameters:
            raise TypeError(
                f"{name} must take one argument, the sample, and then only parameters that have "
                f"a number as their default, such as {argument}=1.0"
            )
    return {key: check_parameter(key, default) for key, default in parameters.items()}


def _try_in_python(function: Callable[..., Any], name: str) -> None:
    """Call the function once as Python, whose errors are clearer than the compiler's."""
    try:
        with redirect_stdout(io.StringIO()):  # this sample is made up, so it would only mislead
            slopes = function(_TRIAL_SAMPLE)
    except Exception as error:
        message = f"{name} failed with {describe_error(error)}"
        if isinstance(error, AttributeError) and error.obj is _TRIAL_SAMPLE:
            message += f". It takes one sample s, which has s.{', s.'.join(Sample._fields)}."
        if isinstance(error, NameError) and field_called(error.name or ""):
            message += f". Write s.{field_called(error.name or '')}."
        raise MethodError(message) from None
    if not isinstance(slopes, tuple) or len(slopes) != len(Slopes._fields):
        raise MethodError(f"{name} must return {_RETURN_FORM}, but returned {slopes!r}")
    for field, slope in zip(Slopes._fields, slopes, strict=True):
        if not isinstance(slope, numbers.Real):
            raise MethodError(f"{name}: the slope for {field} must be one number, not {slope!r}")


def _compile(slopes: Any, name: str, n_parameters: int) -> Any:
    """Return the function compiled for one run, or say why it cannot be."""
    compiled = njit(_frozen(slopes), error_model="numpy", forceinline=True)
    try:
        compiled.compile((typeof(_TRIAL_SAMPLE), *[types.float64] * n_parameters))
    except Exception as error:  # numba's own overloads fail with errors of any type
        reason = describe_compiler_error(error, slopes.__code__)
        advice = "Keep to arithmetic, `if`, and scalar functions of `math` or NumPy."
        if n_parameters:
            advice += " Each parameter arrives as a float: use int() where you need a whole number."
        raise MethodError(
            f"{name} runs in Python but cannot be compiled: {reason}. {advice}"
        ) from None
    if isinstance(compiled.nopython_signatures[0].return_type, types.Optional):
        raise MethodError(f"{name} must return {_RETURN_FORM} on every branch of its `if`")
    return compiled


def _compile_for_simd(compiled: Any, n_parameters: int) -> bool:
    """Also compile the function for eight runs at once, and return whether that worked."""
    field_types = [types.float64 if field in _SHARED_FIELDS else VECTOR for field in Sample._fields]
    try:
        compiled.compile((types.NamedTuple(field_types, Sample), *[VECTOR] * n_parameters))
    except NumbaError:
        return False
    return True


def _compiled_if_possible(uncompiled: Method) -> Method:
    """Return the method compiled. One that is being debugged may have to stay as it is."""
    slopes: Any = uncompiled.slopes
    names = all_names(slopes)
    if "breakpoint" in names or "set_trace" in names:
        return uncompiled
    _try_in_python(slopes, uncompiled.name)
    n_parameters = len(uncompiled.parameters)
    try:
        compiled = _compile(slopes, uncompiled.name, n_parameters)
        supports_simd = _compile_for_simd(compiled, n_parameters)
    except MethodError:
        if "print" in names:
            return uncompiled
        raise
    compiled.disable_compile()
    return replace(uncompiled, slopes=compiled, supports_simd=supports_simd, why_not_compiled="")


def method(slopes: Any = None, *, nonlinearity: str = "none", name: str | None = None) -> Any:
    """Make a method for `learn`, `sweep` and the panels from one sample's derivatives.

    Use it as a decorator, `@lk.method`. `slopes(s)` returns `lk.Slopes`, and may read s.ratio, s.f,
    s.f_next, s.f_first, s.eta, s.gamma, s.lam, s.mass and s.reward. Any outside variable that it
    reads keeps the value that it has now, and may not be named like those, as `gamma` or `tau` is.
    `name` labels its runs, and defaults to the function's.

    Compiled code skips `print`. To watch a few steps, with `print` or `breakpoint()`, call
    `lk.learn(task, mine, solver="plain", steps=3, seeds=1)`.

    Further arguments with defaults, as in `slopes(s, cost=1.0)`, are the method's parameters. Set
    them like any setting: `lk.learn(task, mine, cost=0.3)`. A new value needs no compilation.

    If it uses only + − * /, abs and whole powers, sweeps step eight settings at once. It may also
    use `if`, and the scalar functions of `math` and NumPy.
    """
    if slopes is None:
        return partial(method, nonlinearity=nonlinearity, name=name)
    if not hasattr(slopes, "__code__"):
        raise TypeError(f"slopes must be a Python function, not {slopes!r}")
    nonlinearity = checks.choice("nonlinearity", nonlinearity, NONLINEARITIES)
    name = str(name or slopes.__name__)
    parameters = _check_parameters(slopes, name)
    label = users_name(name)
    how_to_watch = _HOW_TO_WATCH.format(slopes.__name__)
    uncompiled = Method(
        name=label,
        label=label,
        slopes=slopes,
        nonlinearity=nonlinearity,
        why_not_compiled=(
            f'{name} stops or prints in a way that only solver="plain" can run. {how_to_watch}'
        ),
        parameters=parameters,
        outside=outside_of(slopes),
    )
    result = _compiled_if_possible(uncompiled)

    if result.why_not_compiled:
        warn(result.why_not_compiled)
        return result
    if "print" in all_names(slopes):
        warn(f"{name} has a print, which is skipped when it runs compiled. {how_to_watch}")
    for helper in with_helpers(slopes)[1:]:
        if "print" in all_names(helper):
            warn(f"{helper.__name__} prints at every step of {name}: remove that. {how_to_watch}")
    if result.outside:
        remark(
            f"{name} keeps these outside numbers as they are now: {result.describe_outside()}. "
            "After you change one, define the method again."
        )
    return result
