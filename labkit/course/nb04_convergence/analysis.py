"""The quantities in notebook 04's theorems. θ = (κ, w, η) is as in `lk.theory`."""

from typing import Any

import numpy as np
from scipy import linalg

import labkit as lk
from labkit.theory import ZERO_TOLERANCE

# Added to a number that may be exactly zero, before dividing by it or taking its logarithm.
TINY = 1e-300
# Each step halves the interval, so this many leave 10⁻¹⁵ of it: about the precision of a float.
BISECTION_STEPS = 50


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


def loss_terms(task: lk.Task, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flow term and the penalty term of the loss, for each ratio of [..., pairs].

    They are ½‖(1 − γ)μ₀ + γPᵀDτ − Dτ‖², in the norm of D⁻¹, and ½(dᵀτ − 1)². GradientDICE
    minimises the flow term plus λ times the penalty term.
    """
    moments = lk.theory.moments(task, "tabular")  # with X = I, C is D and v is d
    residual = moments.first - ratios @ moments.A.T
    flow_term = np.sum(residual**2 / np.diag(moments.C), axis=-1) / 2
    penalty_term = (ratios @ moments.v - 1) ** 2 / 2
    return flow_term, penalty_term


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


def best_projection(task: lk.Task, features: Any) -> np.ndarray:
    """Return the ratio with the least error among those that these features can express."""
    X = task.feature_rows(features)
    row_scales = np.sqrt(task.evaluation_weights)  # weighted least squares
    weights = np.linalg.lstsq(row_scales[:, None] * X, row_scales * task.true_ratio)[0]
    return X @ weights


def proposition_1_assumptions(task: lk.Task, features: Any) -> dict[str, bool]:
    """Return whether each of Proposition 1's three conditions holds, keyed by its description."""
    X = task.feature_rows(features)
    moments = lk.theory.moments(task, features)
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
