"""`solve`: the limit to which linear GradientDICE converges, found by linear algebra.

docs/methods.md has the equations, under "Linear GradientDICE".
"""

from typing import Any

import numpy as np
from scipy import linalg

from labkit._util import checks, memory
from labkit._util.threads import serial_blas
from labkit.results import Limit, RatioFunction
from labkit.solvers.tabular import NoUniqueLimit, solve_partial_table, solve_table
from labkit.tasks.base import Task, check_task
from labkit.tasks.feature_matrix import FeatureMatrix, Moments

# A reciprocal condition number below these leaves too few correct digits.
SINGULAR_SYSTEM = 1e-12
SINGULAR_COVARIANCE = 1e-14
LARGE_TABLE = 300  # pairs; past this, a sparse solve is the quicker


def _reciprocal_condition(upper_triangle: np.ndarray) -> float:
    norm = abs(upper_triangle).sum(axis=0).max()
    reciprocal_condition, _ = linalg.lapack.dgecon(upper_triangle, norm)
    return float(reciprocal_condition)


def _whitened(covariance: np.ndarray, flow: np.ndarray, has_ridge: bool) -> np.ndarray:
    """Return the flow equations in a form whose squared length is their C⁻¹ norm."""
    cholesky, failed = linalg.lapack.dpotrf(covariance, clean=True)
    if not failed and _reciprocal_condition(cholesky) ** 2 >= SINGULAR_COVARIANCE:
        return linalg.solve_triangular(cholesky, flow, trans="T")

    variances, directions = linalg.eigh(covariance)
    is_seen = variances > SINGULAR_SYSTEM * variances.max()
    flow = directions.T @ flow
    # If the policy's pairs differ along a direction that the data lacks, the critic has no maximum.
    is_redundant = np.allclose(flow[~is_seen], 0, atol=np.sqrt(SINGULAR_SYSTEM))
    if not (has_ridge and is_redundant):
        raise NoUniqueLimit(
            "the system is singular, because the features are linearly dependent on the data "
            "(Assumption 1): remove the redundant columns, or "
            + ("pass a ridge" if is_redundant else "use more data")
        )
    return flow[is_seen] / np.sqrt(variances[is_seen, None])


def limit_weights(moments: Moments, lam: float, ridge: float) -> np.ndarray:
    """Return the w that minimises ½‖Aw − (1−γ)x₀‖²_{C⁻¹} + (λ/2)(vᵀw − 1)² + (ξ/2)‖w‖².

    This is a least-squares problem. It is solved by QR, because the normal equations would square
    the condition number. A feature that is zero on all the data keeps the weight 0.
    """
    scale = np.sqrt(np.diag(moments.C))
    used = np.flatnonzero(scale)
    if len(used) == 0:
        raise NoUniqueLimit("the system is singular: every feature is zero on the data")
    scale = scale[used]
    block = np.ix_(used, used)

    # Each of the three terms gives some equations. Their last column is the right-hand side.
    flow = np.column_stack([moments.A[block] / scale, moments.first[used]]) / scale[:, None]
    flow_equations = _whitened(moments.C[block] / scale / scale[:, None], flow, ridge > 0)
    normalisation_equation = np.sqrt(lam) * np.append(moments.v[used] / scale, 1)
    equations = [flow_equations, normalisation_equation]
    if lam > 1:  # Householder QR stays accurate if the rows of large weight come first
        equations.reverse()
    if ridge:
        equations.append(np.column_stack([np.diag(np.sqrt(ridge) / scale), np.zeros(len(used))]))

    (triangle,) = linalg.qr(np.vstack(equations), mode="r", overwrite_a=True)
    R = triangle[: len(used), :-1]
    right_side = triangle[: len(used), -1]
    # The features have unit scale, and so has the system. A tiny matrix is therefore singular too.
    if _reciprocal_condition(R) * min(1, abs(R).max()) < SINGULAR_SYSTEM:
        raise NoUniqueLimit(
            f"the system is singular, so there is no unique limit with lam = {lam:g} and "
            f"ridge = {ridge:g}: raise lam (at γ = 1 only λ fixes the ratio's scale) or ridge"
        )
    weights = np.zeros(len(moments.v))
    weights[used] = linalg.solve_triangular(R, right_side) / scale
    return weights


def solve_weights(matrix: FeatureMatrix, gamma: float, lam: float, ridge: float) -> np.ndarray:
    """Return the limit's w, by the quicker of the dense and the sparse method."""
    k = matrix.n_features
    if ridge == 0 and (lam > 0 or gamma < 1) and k > LARGE_TABLE:
        if matrix.is_table:
            return solve_table(matrix, gamma).ratio
        if matrix.is_partial_table:
            return solve_partial_table(matrix.mrp, gamma, lam)
    memory.check(f"solving for {k:,} features", 64 * k**2, "Use fewer.")
    return limit_weights(matrix.moments(gamma), lam, ridge)


def solve(
    task: Task,
    features: Any = None,
    *,
    lam: float = 1.0,
    ridge: float | None = None,
) -> Limit:
    """Return the limit of `learn(task, "gradientdice")` under a decaying rate (Theorem 2).

    The arguments are those of `learn`. Raises ValueError where there is no unique limit.
    """
    features = check_task(task).check_features(features)
    lam = checks.number("lam (λ)", lam)
    if ridge is None:
        ridge = task.default_settings(features).ridge
    ridge = checks.number("ridge", ridge)
    return limit_of(task, features, task.feature_matrix(features), lam, ridge)


def limit_of(task: Task, features: Any, matrix: FeatureMatrix, lam: float, ridge: float) -> Limit:
    """Return what `solve` does, for checked arguments and their feature matrix."""
    with serial_blas():
        weights = solve_weights(matrix, task.gamma, lam, ridge)
        return Limit(
            task=task,
            settings={"features": features, "lam": lam, "ridge": ridge},
            weights=weights,
            ratio=matrix.predict(task.evaluation_rows, weights),
            value=float(matrix.reward_vector @ weights),
            ratio_at=RatioFunction.linear(task, matrix, weights),
        )
