"""The exercises of notebook 04."""

from functools import partial
from typing import Any

import numpy as np

import labkit as lk
from labkit.course.answers import SEEDS, START_WEIGHT_HINT, exact_slider_rate
from labkit.exercises import as_number, define

# 4a. The limit with a ridge penalty and λ = 0

define(
    "4a",
    choices=["the true ratio", "zero", "not unique"],
    answer="zero",
    hints={
        "the true ratio": "With λ = 0, does any term of the loss require the mean of τ to be 1?",
        "not unique": (
            "That is true without a ridge penalty. "
            "With one, do all multiples of the true ratio have the same loss?"
        ),
    },
)


# 4b. A learning rate at which the mean update is stable and every sampled run diverges


def _judge_only_the_mean_is_stable(answer: Any) -> str:
    lr = exact_slider_rate(as_number(answer))
    task = lk.boyan_chain(gamma=0.9)
    lam = 4
    G, _ = lk.theory.expected_update(task, lam=lam)
    if lr >= lk.theory.largest_stable_rate(G):
        return "At that learning rate the mean is unstable too. Try a smaller one."
    run = lk.learn(task, "gradientdice", lr=lr, lam=lam, seeds=SEEDS)
    if not run.diverged.all():
        stable_runs = SEEDS - run.diverged.sum()
        return (
            f"The mean is stable, but {stable_runs} of {SEEDS} sampled runs do not diverge. "
            "Try a larger learning rate."
        )
    return ""


define("4b", judge=_judge_only_the_mean_is_stable)


# 4c. The limit of linear GradientDICE


def _limit(
    A: np.ndarray,
    C: np.ndarray,
    v: np.ndarray,
    x0: np.ndarray,
    gamma: float,
    lam: float,
    mistake: str = "",
) -> np.ndarray:
    # The equation is: (AᵀC⁻¹A + λvvᵀ) w = (1 − γ)AᵀC⁻¹x₀ + λv.
    A_transpose = A.T
    C_inverse = np.linalg.inv(C)
    penalty_matrix = lam * np.outer(v, v)
    penalty_vector = lam * v
    source = (1 - gamma) * x0
    match mistake:
        case "no transpose":
            A_transpose = A
        case "no 1 − γ":
            source = x0
        case "no C":
            C_inverse = np.eye(len(C))
        case "C not inverted":
            C_inverse = C
        case "inner product":
            penalty_matrix = lam * (v @ v)
        case "no λv":
            penalty_vector = np.zeros_like(v)
    matrix = A_transpose @ C_inverse @ A + penalty_matrix
    vector = A_transpose @ C_inverse @ source + penalty_vector
    return np.linalg.solve(matrix, vector)


def _limit_input(rng: np.random.Generator) -> tuple:
    A, root = rng.normal(size=(2, 4, 4))
    C = root @ root.T + np.eye(4)  # positive definite, as the features' second moments are
    v, x0 = rng.normal(size=(2, 4))
    gamma, lam = rng.uniform(0.2, 0.9, size=2)
    return A, C, v, x0, gamma, lam


define(
    "4c",
    solution=_limit,
    inputs=_limit_input,
    hints={
        partial(_limit, mistake="no transpose"): (
            "The matrix that multiplies w should be symmetric, and yours is not. "
            "Remember that Aᵀ differs from A."
        ),
        partial(_limit, mistake="no 1 − γ"): (
            f"The matrix that multiplies w is right. {START_WEIGHT_HINT}"
        ),
        partial(_limit, mistake="no C"): (
            "Your answer does not use C. Solve the first row of Gθ + g = 0 for κ."
        ),
        partial(_limit, mistake="C not inverted"): (
            "Solve the first row of Gθ + g = 0 for κ again. Do you need C, or C⁻¹?"
        ),
        partial(_limit, mistake="inner product"): (
            "For a NumPy vector, v @ v.T is a single number. You need the matrix vvᵀ."
        ),
        partial(_limit, mistake="no λv"): "η is vᵀw − 1, not vᵀw. Where does the − 1 go?",
    },
    general_hint=(
        "Solve the first row of Gθ + g = 0 for κ, and the last row for η. "
        "Then substitute both into the middle row."
    ),
)
