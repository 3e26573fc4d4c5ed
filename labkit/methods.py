"""The objectives and their derivatives, each stated once.

Every method is min over the ratio τ, max over the critic f and a scalar η, of E[J]. The functions
here use only arithmetic, so the same lines run on floats under numba, on arrays and on tensors.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from labkit._util import checks


class Sample(NamedTuple):
    """What a method sees of one sample."""

    ratio: Any  # τ at the data pair
    f: Any  # the critic at the data pair
    f_next: Any  # ... at its successor, with an action from the policy; 0 if there is none
    f_first: Any  # ... at an independent first pair
    eta: Any
    gamma: Any
    lam: Any
    mass: Any = 1.0  # above 1 on a row that also stands for the idle steps after a termination
    reward: Any = 0.0


class Slopes(NamedTuple):
    """The derivatives of J. The solver descends along `ratio` and ascends along the others."""

    ratio: Any
    f: Any
    f_next: Any
    f_first: Any
    eta: Any


def balance(s: Sample) -> Any:
    """B: the flow into a pair less the flow out, as the critic weighs it."""
    return (1 - s.gamma) * s.f_first + s.gamma * s.ratio * s.f_next - s.ratio * s.f


def normalisation(s: Sample) -> Any:
    """N: at the best η, its mean is (λ/2)(E[τ] − 1)²."""
    return s.lam * (s.eta * s.mass * s.ratio - s.eta - s.eta**2 / 2)


def gradientdice_objective(s: Sample) -> Any:
    return balance(s) - s.f**2 / 2 + normalisation(s)


@register_jitable
def gradientdice(s: Sample) -> Slopes:
    return Slopes(
        ratio=s.gamma * s.f_next - s.f + s.lam * s.mass * s.eta,
        f=-s.ratio - s.f,
        f_next=s.gamma * s.ratio,
        f_first=1 - s.gamma,
        eta=s.lam * (s.mass * s.ratio - 1 - s.eta),
    )


def gendice_objective(s: Sample) -> Any:
    return balance(s) - s.ratio * s.f**2 / 4 + normalisation(s)


@register_jitable
def gendice(s: Sample) -> Slopes:
    return Slopes(
        ratio=s.gamma * s.f_next - s.f - s.f * s.f / 4 + s.lam * s.mass * s.eta,
        f=-s.ratio * (1 + s.f / 2),
        f_next=s.gamma * s.ratio,
        f_first=1 - s.gamma,
        eta=s.lam * (s.mass * s.ratio - 1 - s.eta),
    )


def dualdice_objective(s: Sample) -> Any:
    return balance(s) + abs(s.ratio) ** 3 / 3


@register_jitable
def dualdice(s: Sample) -> Slopes:
    return Slopes(
        ratio=s.gamma * s.f_next - s.f + s.ratio * abs(s.ratio),
        f=-s.ratio,
        f_next=s.gamma * s.ratio,
        f_first=1 - s.gamma,
        eta=0.0,
    )


def bestdice_objective(s: Sample) -> Any:
    """Yang et al. (2020), negated to fit the others: f is their −Q and η their multiplier."""
    constraint = s.lam * s.eta * (s.mass * s.ratio - 1)
    return balance(s) - s.ratio * s.reward + s.ratio**2 / 2 + constraint


@register_jitable
def bestdice(s: Sample) -> Slopes:
    return Slopes(
        ratio=s.gamma * s.f_next - s.f - s.reward + s.ratio + s.lam * s.mass * s.eta,
        f=-s.ratio,
        f_next=s.gamma * s.ratio,
        f_first=1 - s.gamma,
        eta=s.lam * (s.mass * s.ratio - 1),
    )


@register_jitable
def _identity(z: Any) -> tuple[Any, Any]:
    return z, 1.0


@register_jitable
def _square(z: Any) -> tuple[Any, Any]:
    return z * z, 2 * z


@register_jitable
def _exp(z: Any) -> tuple[Any, Any]:
    ratio = np.exp(z)
    return ratio, ratio


@register_jitable
def _softplus(z: Any) -> tuple[Any, Any]:
    ratio = np.logaddexp(0.0, z)
    return ratio, np.exp(z - ratio)


class Nonlinearity(NamedTuple):
    apply: Callable[[Any], tuple[Any, Any]]  # the model's output z ↦ (τ, dτ/dz)
    inverse: Callable[[float], float]  # the z that gives this τ


NONLINEARITIES = {
    "square": Nonlinearity(_square, math.sqrt),
    "exp": Nonlinearity(_exp, math.log),
    "softplus": Nonlinearity(_softplus, lambda ratio: math.log(math.exp(ratio) - 1)),
    "none": Nonlinearity(_identity, float),
}


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    label: str
    slopes: Callable[[Sample], Slopes] = field(repr=False)
    objective: Callable[[Sample], Any] | None = field(default=None, repr=False)
    nonlinearity: str = "none"
    projected: bool = False
    arithmetic: bool = True  # `slopes` has no branches or calls but abs, so it runs on SIMD lanes
    obstacle: str = ""  # why `slopes` is not compiled, if it is being debugged
    defaults: Mapping[str, float] = field(default_factory=dict, repr=False)


METHODS = {
    method.name: method
    for method in (
        Method("gradientdice", "GradientDICE", gradientdice, gradientdice_objective),
        Method("gendice", "GenDICE", gendice, gendice_objective, nonlinearity="square"),
        Method("dualdice", "DualDICE", dualdice, dualdice_objective),
        Method("bestdice", "BestDICE", bestdice, bestdice_objective, nonlinearity="square"),
        Method(
            "projected",
            "Projected GradientDICE",
            gradientdice,
            gradientdice_objective,
            projected=True,
            defaults={"lr": 1 / 8, "decay": 0.5},
        ),
    )
}
PAPER_METHODS = ("gradientdice", "gendice", "dualdice")


def find(method: str | Method, uncompiled: bool = False) -> Method:
    """The method of this name. A plain function will do where nothing is to be compiled."""
    if isinstance(method, Method):
        if method.obstacle and not uncompiled:
            raise ValueError(method.obstacle)
        return method
    if callable(method) and uncompiled:
        return Method(name := checks.own_name(method), name, method)
    if callable(method):
        raise TypeError(f"method is a plain function, {method!r}: pass it through lk.method first")
    return METHODS[checks.choice("method", method, METHODS)]


def find_all(given: Iterable[str | Method]) -> list[Method]:
    """The methods, which must not share a name: results are told apart by it."""
    found = [find(method) for method in given]
    if len({method.name for method in found}) < len(set(found)):
        raise ValueError('two of the methods have one name: pass lk.method(..., name="…")')
    return found
