"""Linear GradientDICE's convergence theory as numbers. The notation is in docs/methods.md."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from labkit._util import checks
from labkit._util.arrays import dense
from labkit._util.compiling import cached
from labkit._util.threads import run_all
from labkit.solvers.compiled.solver import CompiledSolver
from labkit.solvers.linear import step_sizes
from labkit.solvers.settings import Settings
from labkit.tasks.base import Task, checked
from labkit.tasks.finite import FiniteTask
from labkit.tasks.mrp import Moments

__all__ = ["expected_update", "largest_stable_rate"]

NEGLIGIBLE = 1e-10


def _moments(task: Task, features: Any) -> Moments:
    return checked(task).feature_matrix(features).moments(task.gamma)


def loss_terms(task: FiniteTask, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """½‖flow in − flow out‖²_{D⁻¹} and ½(dᵀτ − 1)². GradientDICE minimises first + λ · second."""
    A, C, v, first, _ = _moments(task, "tabular")
    return np.sum((first - ratios @ A.T) ** 2 / np.diag(C), axis=-1) / 2, (ratios @ v - 1) ** 2 / 2


def expected_update(
    task: Task, features: str | ArrayLike | None = None, *, lam: float = 1.0, ridge: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """G and g such that a step of size α moves θ = (κ, w, η) by α(Gθ + g) on average."""
    lam, ridge = checks.number("lam (λ)", lam), checks.number("ridge", ridge)
    return _moments(task, features).expected_update(lam, ridge)


def largest_stable_rate(G: ArrayLike) -> float:
    """The α past which θ ← θ + αGθ grows. Directions that G leaves alone are not counted."""
    eigenvalues = linalg.eigvals(checks.array("G", G, "n n", {}))
    moving = eigenvalues[abs(eigenvalues) > NEGLIGIBLE]
    return float(max(0, np.min(-2 * moving.real / abs(moving) ** 2, initial=np.inf)))


@cached(nogil=True, fastmath={"reassoc", "contract"})
def _follow(G: np.ndarray, g: np.ndarray, theta: np.ndarray, sizes: np.ndarray) -> None:
    move = np.empty(len(g))
    for size in sizes:
        for i in range(len(g)):
            total = g[i]
            for j in range(len(g)):
                total += G[i, j] * theta[j]
            move[i] = total
        for i in range(len(g)):
            theta[i] += size * move[i]


def mean_path(G: np.ndarray, g: np.ndarray, start: np.ndarray, settings: Settings) -> np.ndarray:
    """The exact mean of θ over all sample streams, at each of the settings' marks."""
    marks = settings.checkpoints()
    path = np.tile(start, (len(marks), 1))
    for i in range(1, len(marks)):
        path[i] = path[i - 1]
        _follow(G, g, path[i], settings.lr * step_sizes(marks[i - 1], marks[i], settings.decay))
    return path


def sampled_paths(task: Task, settings: Settings, marks: np.ndarray | None = None) -> np.ndarray:
    """θ along the runs that `learn` makes, as [seeds, marks, 2k + 1]."""
    solver, half = CompiledSolver(task, settings.features), len(settings.seeds) // 2
    halves = filter(None, [settings.seeds[:half], settings.seeds[half:]])
    parts = run_all([partial(solver.paths, [settings], seeds, marks=marks) for seeds in halves])
    return np.concatenate(parts)[:, 0]


def _best_in_ball(slope: np.ndarray, curvature: np.ndarray, radius: float) -> np.ndarray:
    """max of slopeᵀy − ½ yᵀ diag(curvature) y over ‖y‖ ≤ radius, for slopes [..., n].

    The best y is slope / (curvature + μ), with the least μ ≥ 0 that puts it in the ball.
    """
    high = np.linalg.norm(slope, axis=-1, keepdims=True) / radius + 1e-300
    low = np.zeros_like(high)
    for _ in range(50):
        middle = (low + high) / 2
        outside = np.linalg.norm(slope / (curvature + middle), axis=-1, keepdims=True) > radius
        low, high = np.where(outside, middle, low), np.where(outside, high, middle)
    best = slope / (curvature + high)
    return np.sum(slope * best - curvature * best**2 / 2, axis=-1)


def duality_gap(G: np.ndarray, g: np.ndarray, theta: np.ndarray, radius: float) -> np.ndarray:
    """max_y L(w, y) − min_w L(w, y) over balls of this radius, at each θ of [..., 2k + 1]."""
    k = len(g) // 2
    up, down = np.r_[:k, 2 * k], np.r_[k : 2 * k]
    y, w, ridge = theta[..., up], theta[..., down], -G[k, k]
    # L(w, y) = yᵀ(coupling w + b) − ½ yᵀHy + (ξ/2)‖w‖²
    H, coupling, b = -G[np.ix_(up, up)], G[np.ix_(up, down)], g[up]
    curvature, basis = np.linalg.eigh(H)
    most = _best_in_ball((w @ coupling.T + b) @ basis, np.maximum(curvature, 0), radius)
    least = -_best_in_ball(y @ coupling, np.full(k, ridge), radius)
    return most + ridge * np.sum(w**2, -1) / 2 - (least + y @ b - np.sum(y @ H * y, -1) / 2)


def best_projection(task: FiniteTask, features: Any) -> np.ndarray:
    """The ratio with the least error that these features can express."""
    matrix, root = dense(task.feature_matrix(features).matrix), np.sqrt(task.evaluation_weights)
    return matrix @ np.linalg.lstsq(root[:, None] * matrix, root * task.true_ratio)[0]


def proposition_1_assumptions(task: FiniteTask, features: Any) -> dict[str, bool]:
    matrix, (A, C, v, *_) = dense(task.feature_matrix(features).matrix), _moments(task, features)
    null = linalg.null_space(A.T @ np.linalg.solve(C, A), NEGLIGIBLE)
    return {
        "τ* is in the features' span": bool(
            task.error(best_projection(task, features)) < NEGLIGIBLE
        ),
        "XC⁻¹Xᵀ is positive definite": bool(np.linalg.matrix_rank(matrix) == len(matrix)),
        "λ has a grip on what the flow term cannot see": bool(
            np.linalg.norm(v @ null) > NEGLIGIBLE
        ),
    }
