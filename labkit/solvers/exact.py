"""Where linear GradientDICE ends up, by linear algebra."""

from typing import Any

import numpy as np
from scipy import linalg

from labkit._util import checks
from labkit._util.threads import serial_blas
from labkit.results import Limit, RatioFunction
from labkit.solvers.tables import NoUniqueLimit, fit_table
from labkit.tasks.base import Task, checked
from labkit.tasks.mrp import Design, Moments

SINGULAR = 1e-12  # a reciprocal condition number below this leaves too few correct digits
LARGE_TABLE = 300  # pairs, past which a sparse solve is the quicker


def _reciprocal_condition(upper: np.ndarray) -> float:
    return float(linalg.lapack.dgecon(upper, abs(upper).sum(axis=0).max())[0])


def limit_weights(moments: Moments, lam: float, ridge: float) -> np.ndarray:
    """The w that minimises ½‖Aw − (1−γ)x₀‖²_{C⁻¹} + (λ/2)(vᵀw − 1)² + (ξ/2)‖w‖².

    It is found by QR as a least-squares problem; the normal equations would square the condition
    number. A feature that is zero on all the data keeps the weight 0.
    """
    scale = np.sqrt(np.diag(moments.C))
    used = np.flatnonzero(scale)
    if len(used) == 0:
        raise NoUniqueLimit("the system is singular: every feature is zero on the data")
    scale, block = scale[used], np.ix_(used, used)
    root, failed = linalg.lapack.dpotrf(moments.C[block] / scale / scale[:, None], clean=True)
    if failed or _reciprocal_condition(root) ** 2 < SINGULAR / 100:
        raise NoUniqueLimit(
            "the system is singular, because the features are linearly dependent on the data "
            "(Assumption 1): remove the redundant columns"
        )
    # The last column is the right-hand side, so the factorisation carries it along.
    balance = np.column_stack([moments.A[block] / scale, moments.first[used]]) / scale[:, None]
    system = [
        linalg.solve_triangular(root, balance, trans="T"),
        np.sqrt(lam) * np.r_[moments.v[used] / scale, 1][None],
    ]
    if lam > 1:  # Householder QR stays accurate if heavy rows come first
        system.reverse()
    if ridge:
        system.append(np.column_stack([np.diag(np.sqrt(ridge) / scale), np.zeros(len(used))]))
    upper = linalg.qr(np.vstack(system), mode="r", overwrite_a=True)[0][: len(used)]
    square = upper[:, :-1]
    # Unit-scale features give the system unit scale, so a tiny matrix is singular too.
    if _reciprocal_condition(square) * min(1, abs(square).max()) < SINGULAR:
        raise NoUniqueLimit(
            f"the system is singular, so there is no unique limit with lam = {lam:g} and "
            f"ridge = {ridge:g}: raise lam (at γ = 1 only λ fixes the ratio's scale) or ridge"
        )
    weights = np.zeros(len(moments.v))
    weights[used] = linalg.solve_triangular(square, upper[:, -1]) / scale
    return weights


def fitted_weights(design: Design, gamma: float, lam: float, ridge: float) -> np.ndarray:
    if design.is_table and design.size > LARGE_TABLE and ridge == 0 and (lam > 0 or gamma < 1):
        return fit_table(design, gamma).weights
    checks.memory(f"solving for {design.size:,} features", 64 * design.size**2, "Use fewer.")
    return limit_weights(design.moments(gamma), lam, ridge)


def solve(
    task: Task,
    features: Any = None,
    *,
    lam: float = 1.0,
    ridge: float | None = None,
) -> Limit:
    """The limit of `learn(task, "gradientdice")` under a decaying rate (Theorem 2).

    The arguments are those of `learn`. Raises ValueError where there is no unique limit.
    """
    features, lam = checked(task).chosen(features), checks.number("lam (λ)", lam)
    ridge = checks.number("ridge", task.suited(features)["ridge"] if ridge is None else ridge)
    design = task.feature_matrix(features)
    with serial_blas():
        weights = fitted_weights(design, task.gamma, lam, ridge)
        ratio, value = design.outputs(task.evaluation_rows, weights), design.reward @ weights
    settings = {"features": features, "lam": lam, "ridge": ridge}
    ratio_at = RatioFunction(task.ratio_function(design, weights))
    return Limit(task, settings, weights, ratio, float(value), ratio_at)
