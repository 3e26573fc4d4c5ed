"""Computes the quantities in linear GradientDICE's convergence theory (§4 of the paper).

The notation is that of "Linear GradientDICE" in docs/methods.md. With k features, θ = (κ, w, η)
holds the critic's k weights, the ratio's k weights and the dual variable η, in that order.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from labkit._util import checks, memory
from labkit._util.arrays import dense
from labkit._util.compiling import njit_cached
from labkit._util.threads import cores, run_all, split_evenly
from labkit.solvers.compiled.solver import CompiledSolver
from labkit.solvers.settings import Settings, rate_decay
from labkit.tasks.base import Task, check_task
from labkit.tasks.feature_matrix import Moments
from labkit.tasks.finite import FiniteTask

__all__ = ["expected_update", "largest_stable_rate"]

# An eigenvalue, a singular value or an error below this is rounding error, and counts as zero.
ZERO_TOLERANCE = 1e-10
# Added to a number that may be exactly zero, before dividing by it or taking its logarithm.
TINY = 1e-300
# Each step halves the interval, so this many leave 10⁻¹⁵ of it: about the precision of a float.
BISECTION_STEPS = 50
# G is as large as four k × k matrices, and as many again are needed to build it.
BYTES_PER_FEATURE_PAIR = 8 * (4 + 4)


def _moments(task: Task, features: Any) -> Moments:
    """Return the matrices A and C and the mean feature vectors of these features on the task."""
    matrix = check_task(task).feature_matrix(features)
    k = matrix.n_features
    memory.check(f"the matrices of {k:,} features", BYTES_PER_FEATURE_PAIR * k**2, "Use fewer.")
    return matrix.moments(task.gamma)


def dense_features(task: FiniteTask, features: Any) -> np.ndarray:
    """Return the feature matrix X as a dense array, with one row for each state-action pair."""
    return dense(task.feature_matrix(features).X)


def parameter_indices(n_parameters: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions in θ of w, which minimises, and of y = (κ, η), which maximises."""
    n_features = n_parameters // 2
    w_indices = np.arange(n_features, 2 * n_features)
    y_indices = np.append(np.arange(n_features), 2 * n_features)
    return w_indices, y_indices


def ratio_weights(theta: np.ndarray) -> np.ndarray:
    """Return the ratio's weights w, as a view of θ of shape [..., 2k + 1]."""
    n_features = theta.shape[-1] // 2
    return theta[..., n_features:-1]


def loss_terms(task: FiniteTask, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flow term and the penalty term of the loss, for each ratio of [..., pairs].

    They are ½‖(1 − γ)μ₀ + γPᵀDτ − Dτ‖², in the norm of D⁻¹, and ½(dᵀτ − 1)². GradientDICE
    minimises the flow term plus λ times the penalty term.
    """
    moments = _moments(task, "tabular")  # with X = I, C is D and v is d
    residual = moments.first - ratios @ moments.A.T
    flow_term = np.sum(residual**2 / np.diag(moments.C), axis=-1) / 2
    penalty_term = (ratios @ moments.v - 1) ** 2 / 2
    return flow_term, penalty_term


def expected_update(
    task: Task, features: str | ArrayLike | None = None, *, lam: float = 1.0, ridge: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return G and g such that a step of size α moves θ = (κ, w, η) by α(Gθ + g) on average."""
    lam = checks.number("lam (λ)", lam)
    ridge = checks.number("ridge", ridge)
    return _moments(task, features).expected_update(lam, ridge)


def largest_stable_rate(G: ArrayLike) -> float:
    """Return the learning rate α above which the iteration θ ← θ + αGθ diverges.

    Zero eigenvalues are ignored, because θ neither grows nor shrinks along their eigenvectors.
    """
    eigenvalues = linalg.eigvals(checks.array("G", G, "n n", {}))
    nonzero = eigenvalues[abs(eigenvalues) > ZERO_TOLERANCE]
    # For an eigenvalue σ, |1 + ασ| < 1 exactly when α < −2 Re σ / |σ|².
    rate_bounds = -2 * nonzero.real / abs(nonzero) ** 2
    return float(max(0, np.min(rate_bounds, initial=np.inf)))


@njit_cached(nogil=True, fastmath={"reassoc", "contract"})
def _apply_expected_updates(
    G: np.ndarray, g: np.ndarray, theta: np.ndarray, learning_rates: np.ndarray
) -> None:
    """Apply θ ← θ + α(Gθ + g) in place, once for each learning rate α."""
    direction = np.empty(len(g))
    for learning_rate in learning_rates:
        for i in range(len(g)):
            total = g[i]
            for j in range(len(g)):
                total += G[i, j] * theta[j]
            direction[i] = total
        for i in range(len(g)):
            theta[i] += learning_rate * direction[i]


def mean_path(G: np.ndarray, g: np.ndarray, start: np.ndarray, settings: Settings) -> np.ndarray:
    """Return the exact mean of θ over all possible runs, as [checkpoints, 2k + 1]."""
    checkpoints = settings.checkpoints()
    path = np.tile(start, (len(checkpoints), 1))
    for i in range(1, len(checkpoints)):
        schedule = rate_decay(np.arange(checkpoints[i - 1], checkpoints[i]), settings.decay)
        path[i] = path[i - 1]
        _apply_expected_updates(G, g, path[i], settings.lr * schedule)
    return path


def sampled_paths(
    task: Task, settings: Settings, checkpoints: np.ndarray | None = None
) -> np.ndarray:
    """Return θ along the runs that `learn` makes, as [seeds, checkpoints, 2k + 1]."""
    solver = CompiledSolver(task, settings.features)
    jobs = [
        partial(solver.paths, [settings], seeds, checkpoints=checkpoints)
        for seeds in split_evenly(settings.seeds, cores())
    ]
    paths = np.concatenate(run_all(jobs))
    return paths[:, 0]  # the solver has an axis for settings, and there is only one


def _maximum_in_ball(linear: np.ndarray, curvature: np.ndarray, radius: float) -> np.ndarray:
    """Return the maximum of linearᵀy − ½ yᵀ diag(curvature) y over ‖y‖ ≤ radius.

    `linear` has shape [..., n]. The maximiser is linear / (curvature + μ), where the Lagrange
    multiplier μ ≥ 0 is the smallest that puts it in the ball. Bisection finds μ.
    """
    high = np.linalg.norm(linear, axis=-1, keepdims=True) / radius + TINY
    low = np.zeros_like(high)
    for _ in range(BISECTION_STEPS):
        multiplier = (low + high) / 2
        candidate = linear / (curvature + multiplier)
        is_outside = np.linalg.norm(candidate, axis=-1, keepdims=True) > radius
        low = np.where(is_outside, multiplier, low)
        high = np.where(is_outside, high, multiplier)
    maximiser = linear / (curvature + high)
    return np.sum(linear * maximiser - curvature * maximiser**2 / 2, axis=-1)


def duality_gap(G: np.ndarray, g: np.ndarray, theta: np.ndarray, radius: float) -> np.ndarray:
    """Return max_y L(w, y) − min_w L(w, y) for each θ of [..., 2k + 1], where y = (κ, η).

    Both optimisations are over balls of this radius. The objective is read from G and g:
    L(w, y) = yᵀ(Bw + b) − ½ yᵀHy + (ξ/2)‖w‖².
    """
    n_features = len(g) // 2
    w_indices, y_indices = parameter_indices(len(g))
    H = -G[np.ix_(y_indices, y_indices)]
    B = G[np.ix_(y_indices, w_indices)]
    b = g[y_indices]
    ridge = -G[n_features, n_features]
    w = theta[..., w_indices]
    y = theta[..., y_indices]

    # In the basis of its eigenvectors H is diagonal, and the ball is the same ball.
    eigenvalues, eigenvectors = np.linalg.eigh(H)
    curvature = np.maximum(eigenvalues, 0)  # rounding can make a zero eigenvalue negative
    terms_in_y = _maximum_in_ball((w @ B.T + b) @ eigenvectors, curvature, radius)
    max_over_y = terms_in_y + ridge * np.sum(w**2, axis=-1) / 2

    # The ball is symmetric, so replacing w by −w turns this minimum into minus a maximum.
    terms_in_w = -_maximum_in_ball(y @ B, np.full(n_features, ridge), radius)
    min_over_w = terms_in_w + y @ b - np.sum(y @ H * y, axis=-1) / 2
    return max_over_y - min_over_w


def best_projection(task: FiniteTask, features: Any) -> np.ndarray:
    """Return the ratio with the least error among those that these features can express."""
    X = dense_features(task, features)
    row_scales = np.sqrt(task.evaluation_weights)  # weighted least squares
    weights = np.linalg.lstsq(row_scales[:, None] * X, row_scales * task.true_ratio)[0]
    return X @ weights


def proposition_1_assumptions(task: FiniteTask, features: Any) -> dict[str, bool]:
    """Return whether each of Proposition 1's three conditions holds, keyed by its description."""
    X = dense_features(task, features)
    moments = _moments(task, features)
    flow_hessian = moments.A.T @ np.linalg.solve(moments.C, moments.A)
    null_space = linalg.null_space(flow_hessian, ZERO_TOLERANCE)

    projection_error = task.error(best_projection(task, features))
    has_full_row_rank = np.linalg.matrix_rank(X) == len(X)
    null_component = np.linalg.norm(moments.v @ null_space)
    return {
        "the features can express τ*": bool(projection_error < ZERO_TOLERANCE),
        "XC⁻¹Xᵀ is positive definite": bool(has_full_row_rank),
        "v has a component in the null space of AᵀC⁻¹A": bool(null_component > ZERO_TOLERANCE),
    }
