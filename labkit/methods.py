"""The methods' objectives and their derivatives, each stated once.

We want a target policy's mean reward, but the data came from other policies. The density ratio
τ(s, a) corrects for that. It is the pair's discounted visitation probability under the target
policy, divided by its probability in the data. The policy's value is then E[τ r] over the data.
DICE, in the methods' names, stands for distribution correction estimation.

Let the diagonal matrix D hold the data's distribution. Under the target policy, let μ₀ be the
distribution of an episode's first pair, and P the transition matrix. The true τ satisfies:

- the Bellman flow equation, Dτ = (1 − γ) μ₀ + γ Pᵀ Dτ;
- normalisation, E[τ] = 1.

Call the error in either equation u. One sample gives an unbiased estimate of u, but not of u²: this
is the double sampling problem. So, as Gradient-TD does, the methods use u²/2 = max over y of
(u y − y²/2), and learn the y too:

- The critic f(s, a) is the y of the flow equation. It is not a value function.
- The scalar η, a "dual variable", is the y of normalisation. λ is that penalty's weight, and has
  nothing to do with eligibility traces.

Each method is thus a saddle-point problem: min over τ, max over f and η, of E[J], where J is the
objective on one sample. Each has a function for J, and one for its partial derivatives, the
"slopes". These use only arithmetic, so the same lines run on arrays, on tensors and in compiled
code. `register_jitable` lets numba compile them.

"The paper" is Zhang, Liu and Whiteson (2020), GradientDICE. docs/methods.md has the mathematics.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

__all__ = [
    "NONLINEARITIES",
    "Sample",
    "Slopes",
    "bestdice_objective",
    "bestdice_slopes",
    "dualdice_objective",
    "dualdice_slopes",
    "gendice_objective",
    "gendice_slopes",
    "gradientdice_objective",
    "gradientdice_slopes",
]


class Sample(NamedTuple):
    """What a method sees of one sample.

    A sample is a transition (s, a, r, s′) from the data, and an independent first state s₀. The
    target policy chooses the actions a′ and a₀.
    """

    ratio: Any  # τ(s, a)
    f: Any  # f(s, a)
    f_next: Any  # f(s′, a′), or 0 if the episode terminates
    f_first: Any  # f(s₀, a₀)
    eta: Any  # η
    gamma: Any  # the discount γ
    lam: Any  # λ, the weight of the normalisation penalty
    # This sample's weight in the constraint E[τ] = 1. It is 1, unless the episode terminates here.
    # The visitation probabilities sum to 1 only with the absorbing state, which the data never
    # shows. So a last step also counts the time spent there: 1 + γ + γ² + … = 1/(1 − γ).
    mass: Any = 1.0
    reward: Any = 0.0  # r


class Slopes(NamedTuple):
    """The partial derivatives of J, each with respect to the field of `Sample` that has its name.

    A solver descends along `ratio`, and ascends along the others.
    """

    ratio: Any
    f: Any
    f_next: Any
    f_first: Any
    eta: Any


def flow_residual(s: Sample) -> Any:
    """Return the term whose mean is the flow equation's error, weighted by the critic."""
    return (1 - s.gamma) * s.f_first + s.gamma * s.ratio * s.f_next - s.ratio * s.f


def normalisation(s: Sample) -> Any:
    """Return the term whose mean, at the best η, is the penalty (λ/2)(E[τ] − 1)²."""
    return s.lam * (s.eta * s.mass * s.ratio - s.eta - s.eta**2 / 2)


def gradientdice_objective(s: Sample) -> Any:
    """Return J of GradientDICE. At the best critic, its mean is a squared error in the flow."""
    return flow_residual(s) - s.f**2 / 2 + normalisation(s)


@register_jitable
def gradientdice_slopes(s: Sample) -> Slopes:
    return Slopes(
        ratio=s.gamma * s.f_next - s.f + s.lam * s.mass * s.eta,
        f=-s.ratio - s.f,
        f_next=s.gamma * s.ratio,
        f_first=1 - s.gamma,
        eta=s.lam * (s.mass * s.ratio - 1 - s.eta),
    )


def gendice_objective(s: Sample) -> Any:
    """Return J of GenDICE, which measures the error in the flow by a χ² divergence."""
    return flow_residual(s) - s.ratio * s.f**2 / 4 + normalisation(s)


@register_jitable
def gendice_slopes(s: Sample) -> Slopes:
    return Slopes(
        ratio=s.gamma * s.f_next - s.f - s.f * s.f / 4 + s.lam * s.mass * s.eta,
        f=-s.ratio * (1 + s.f / 2),
        f_next=s.gamma * s.ratio,
        f_first=1 - s.gamma,
        eta=s.lam * (s.mass * s.ratio - 1 - s.eta),
    )


def dualdice_objective(s: Sample) -> Any:
    """Return J of DualDICE, which has no normalisation penalty.

    It treats the flow equation as a constraint, and adds a convex function of τ. Its authors chose
    the cube.
    """
    return flow_residual(s) + abs(s.ratio) ** 3 / 3


@register_jitable
def dualdice_slopes(s: Sample) -> Slopes:
    return Slopes(
        ratio=s.gamma * s.f_next - s.f + s.ratio * abs(s.ratio),
        f=-s.ratio,
        f_next=s.gamma * s.ratio,
        f_first=1 - s.gamma,
        eta=0.0,
    )


def bestdice_objective(s: Sample) -> Any:
    """Return J of BestDICE (Yang et al., 2020).

    We negate their objective, so that τ minimises it. Our f is their −Q, and η is their Lagrange
    multiplier.
    """
    constraint = s.lam * s.eta * (s.mass * s.ratio - 1)
    return flow_residual(s) - s.ratio * s.reward + s.ratio**2 / 2 + constraint


@register_jitable
def bestdice_slopes(s: Sample) -> Slopes:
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


def _inverse_softplus(ratio: float) -> float:
    return math.log(math.exp(ratio) - 1)


class Nonlinearity(NamedTuple):
    """The map from the ratio model's output z to τ. Most of these keep τ from being negative."""

    apply: Callable[[Any], tuple[Any, Any]]  # returns τ and dτ/dz
    inverse: Callable[[float], float]  # returns the z that gives this τ
    supports_simd: bool  # it is plain arithmetic, so several settings can be computed at once


NONLINEARITIES = {
    "square": Nonlinearity(_square, math.sqrt, supports_simd=True),
    "exp": Nonlinearity(_exp, math.log, supports_simd=False),
    "softplus": Nonlinearity(_softplus, _inverse_softplus, supports_simd=False),
    "none": Nonlinearity(_identity, float, supports_simd=True),
}
