"""The `Method` objects that the solvers take, and how a call's `method` argument finds one."""

import inspect
import numbers
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from labkit._util import checks
from labkit._util.display import USERS_SUFFIX, Summarised, format_settings, function_name
from labkit._util.outside_names import outside_numbers
from labkit.methods import (
    Sample,
    Slopes,
    bestdice_objective,
    bestdice_slopes,
    dualdice_objective,
    dualdice_slopes,
    gendice_objective,
    gendice_slopes,
    gradientdice_objective,
    gradientdice_slopes,
)

# What else people call each field of a sample.
SYMBOLS = {
    "ratio": ("tau", "τ", "tau_i", "zeta", "ζ"),
    "f": ("critic", "f_i", "nu", "ν"),
    "f_next": ("f_prime", "fprime", "fp", "f1", "f_1", "f_j", "fnext", "next_f"),
    "f_first": ("f0", "f_0", "f_start", "f_init", "first_f"),
    "eta": ("η",),
    "gamma": ("γ", "discount"),
    "lam": ("λ", "lambda", "lmbda", "lamda", "lambd", "lamb"),
    "mass": (),
    "reward": ("r",),
}


@dataclass(frozen=True, eq=False, repr=False)
class Method(Summarised):
    """An update rule, as the solvers take it. `labkit.method` makes one from a user's function."""

    name: str  # as it is passed to `learn`
    label: str  # as it is shown in legends
    slopes: Callable[..., Slopes]  # of a sample, and then any parameters
    objective: Callable[[Sample], Any] | None = None
    nonlinearity: str = "none"  # the default, as a key of NONLINEARITIES
    projected: bool = False  # the weights' length is limited, and they are averaged over the steps
    supports_simd: bool = True  # `slopes` has no branches, and calls nothing but abs
    why_not_compiled: str = ""  # set if `slopes` is being debugged, and can only run as Python
    parameters: Mapping[str, float] = field(default_factory=dict)  # their defaults, by name
    outside: Mapping[str, str] = field(default_factory=dict)  # see `outside_of`

    def describe_outside(self) -> str:
        """Return the outside numbers as text, such as "cost = 0.3"."""
        return ", ".join(f"{name} = {value}" for name, value in self.outside.items())

    def summary(self) -> tuple[str, dict[str, Any]]:
        figures = {
            "nonlinearity": self.nonlinearity,
            "parameters": format_settings(self.parameters),
            "outside numbers": self.describe_outside(),
        }
        return f"The method {self.label}", {name: text for name, text in figures.items() if text}


class MethodName(str):
    """A user's method in a run's settings. It remembers the method, until it is saved or sent."""

    method: Method

    @classmethod
    def of(cls, method: Method) -> str:
        if METHODS.get(method.name) is method:
            return method.name
        name = cls(method.name)
        name.method = method
        return name

    def __deepcopy__(self, _memo: Any) -> "MethodName":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


# docs/contributing.md lists the steps that add a method here.
METHODS = {
    method.name: method
    for method in (
        Method("gradientdice", "GradientDICE", gradientdice_slopes, gradientdice_objective),
        Method("gendice", "GenDICE", gendice_slopes, gendice_objective, nonlinearity="square"),
        Method("dualdice", "DualDICE", dualdice_slopes, dualdice_objective),
        Method("bestdice", "BestDICE", bestdice_slopes, bestdice_objective, nonlinearity="square"),
        Method(
            "projected",
            "Projected GradientDICE",
            gradientdice_slopes,
            gradientdice_objective,
            projected=True,
        ),
    )
}
PAPER_METHODS = ("gradientdice", "gendice", "dualdice")  # the three that the paper compares


def users_name(name: str) -> str:
    """Return what a user's method is called: `name`, unless a built-in method is called that."""
    for method in METHODS.values():
        if name.strip().lower() in (method.name, method.label.lower()):
            return name + USERS_SUFFIX
    return name


def parameters_of(slopes: Callable[..., Any]) -> dict[str, float]:
    """Return the defaults of the keyword arguments after the sample, where they are numbers."""
    arguments = list(inspect.signature(slopes).parameters.values())
    parameters = {}
    for argument in arguments[1:]:
        is_keyword = argument.kind in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY)
        if is_keyword and isinstance(argument.default, numbers.Real):
            parameters[argument.name] = argument.default
    return parameters  # type: ignore[return-value]


def field_called(name: str) -> str | None:
    """Return the field of the sample that a variable's name suggests, if there is one."""
    name = name.rpartition(".")[-1].strip("_").lower()
    return next((key for key in Sample._fields if name in (key, *SYMBOLS[key])), None)


def outside_of(slopes: Callable[..., Any]) -> dict[str, str]:
    """Return the present value of each number that the function reads from outside, as text."""
    texts = {}
    for name, value in outside_numbers(slopes).items():
        if field_called(name):
            raise ValueError(
                f"{function_name(slopes)} reads {name} from outside the function, so it would not "
                f"follow the sample. Write s.{field_called(name)}. If you do mean the outside "
                "variable, give it another name."
            )
        texts[name] = reprlib.repr(value.tolist() if hasattr(value, "tolist") else value)
    return texts


def find(method: str | Method, uncompiled: bool = False) -> Method:
    """Return the method that a user's `method` argument means.

    With `uncompiled`, it will run as Python, so a plain function is accepted too.
    """
    if isinstance(method, MethodName):
        method = method.method
    if isinstance(method, Method):
        if method.why_not_compiled and not uncompiled:
            raise ValueError(method.why_not_compiled)
        return method
    if callable(method) and uncompiled:
        name = users_name(function_name(method))
        return Method(
            name, name, method, parameters=parameters_of(method), outside=outside_of(method)
        )
    if callable(method):
        raise TypeError(f"method is a plain function, {method!r}: pass it through lk.method first")
    try:
        return METHODS[checks.choice("method", method, METHODS)]
    except ValueError as error:
        raise ValueError(f"{error}, or pass your own method itself, and not its name") from None


def find_all(arguments: Any, uncompiled: bool = False) -> list[Method]:
    """Return the methods that a list, or one method, means. Results need their names to differ."""
    if isinstance(arguments, str) or not isinstance(arguments, Iterable):
        arguments = [arguments]
    methods = [find(argument, uncompiled) for argument in arguments]
    names = {method.name for method in methods}
    definitions = {(method.name, method.slopes, method.nonlinearity) for method in methods}
    if len(names) < len(definitions):
        raise ValueError('two of the methods have one name: pass lk.method(..., name="…")')
    return methods
