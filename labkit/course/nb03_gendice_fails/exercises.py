"""The exercises of notebook 03."""

from functools import partial
from typing import Any

import numpy as np

from labkit.course.nb03_gendice_fails import pitfalls
from labkit.exercises import as_vector, define
from labkit.methods import Sample, gendice_slopes

# 3a. A negative KL divergence

Q = np.array([0.4, 0.3, 0.2, 0.1])
KL_TO_BEAT = -0.35  # the panel's slider reaches −0.349, and the minimum is −1/e ≈ −0.368
FULL_MASS = 0.999  # a sum of 1, with room for rounding


def _judge_negative_kl(answer: Any) -> str:
    p = as_vector(answer)
    if len(p) != len(Q) or not (p > 0).all():
        return "p must be four positive numbers."
    kl = pitfalls.kl(p, Q)
    if kl < KL_TO_BEAT:
        return ""
    if p.sum() > FULL_MASS:
        return f"KL is {kl:.3f}. It cannot be negative while p sums to 1 or more."
    return f"KL is {kl:.3f}. Each term p log(p/q) has its own minimum. At which p is it?"


define("3a", judge=_judge_negative_kl)


# 3b. GenDICE from the start z = (0.5, 0)

define(
    "3b",
    choices=[0, 1, 2],
    answer="0",
    hints={
        "1": (
            "The second ratio is z₂², so the derivative with respect to z₂ has the factor 2z₂. "
            "What is that factor at this start?"
        ),
        "2": "For that, z₂ would have to move. Set this start in the panel, and look at the path.",
    },
)


# 3c. The derivative of GenDICE's objective with respect to z, where τ = z²


def _slope_in_z(
    z: float, f: float, f_next: float, eta: float, gamma: float, lam: float, mistake: str = ""
) -> float:
    sample = Sample(ratio=z * z, f=f, f_next=f_next, f_first=0.0, eta=eta, gamma=gamma, lam=lam)
    dJ_dtau = gendice_slopes(sample).ratio
    dtau_dz = 2 * z
    match mistake:
        case "no chain rule":
            dtau_dz = 1
        case "no 2":
            dtau_dz = z
        case "no f²/4":
            dJ_dtau += f**2 / 4
        case "f²/2 for f²/4":
            dJ_dtau -= f**2 / 4
        case "no λη":
            dJ_dtau -= lam * eta
        case "extra τ":
            dJ_dtau *= sample.ratio
        case "wrong sign":
            dJ_dtau = -dJ_dtau
    return dJ_dtau * dtau_dz


def _slope_in_z_input(rng: np.random.Generator) -> tuple:
    z, f, f_next, eta = rng.normal(size=4)
    gamma, lam = rng.uniform(0.2, 0.9, size=2)
    return z, f, f_next, eta, gamma, lam


define(
    "3c",
    solution=_slope_in_z,
    inputs=_slope_in_z_input,
    hints={
        partial(_slope_in_z, mistake="no chain rule"): (
            "That is the derivative with respect to τ. You also need dτ/dz."
        ),
        partial(_slope_in_z, mistake="no 2"): (
            "Your result is too small by a constant factor. Differentiate z² again."
        ),
        partial(_slope_in_z, mistake="no f²/4"): (
            "That is right for GradientDICE's J. Which other term of GenDICE's J has τ?"
        ),
        partial(_slope_in_z, mistake="f²/2 for f²/4"): (
            "One term is twice too large. In τf²/4, the variable is τ, not f."
        ),
        partial(_slope_in_z, mistake="no λη"): "The λ term also contains τ.",
        partial(_slope_in_z, mistake="extra τ"): (
            "J is linear in τ, so its derivative with respect to τ contains no τ."
        ),
        partial(_slope_in_z, mistake="wrong sign"): (
            "That is the direction of gradient descent. Return the derivative itself."
        ),
    },
    general_hint="List the terms of J that contain τ. Then apply the chain rule.",
)
