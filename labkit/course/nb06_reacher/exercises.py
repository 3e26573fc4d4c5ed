"""The exercises of notebook 06."""

from functools import partial
from typing import Any

import numpy as np

import labkit as lk
from labkit.exercises import Feedback, as_function, as_number, define, right

# 6a. The weight of the first ten steps

define(
    "6a",
    choices=["a fifth", "two thirds", "nearly all"],
    answer="two thirds",
    hints={
        "a fifth": (
            "That is their fraction of the data. "
            "The occupancy gives step t a weight proportional to γᵗ."
        ),
        "nearly all": (
            "0.9¹⁰ is not close to 0, so later steps still have weight. "
            "Set γ = 0.9 in the arm panel, and read its headline."
        ),
    },
)


# 6b. A ridge penalty that makes the estimate worse than the naive one


def _judge_too_large_ridge(answer: Any) -> str:
    task = lk.reacher(gamma=1)
    limit = lk.solve(task, ridge=as_number(answer))
    error = abs(limit.value - task.true_value)
    naive_error = abs(task.naive_value - task.true_value)
    if error <= naive_error:
        return (
            f"The estimate is {limit.value:.3f}. "
            "That is still nearer to the true value than the naive estimate is."
        )
    return ""


define("6b", judge=_judge_too_large_ridge)


# 6c. The effective sample size


def _effective_sample_size(weights: np.ndarray, mistake: str = "") -> float:
    total = weights.sum()
    sum_of_squares = weights @ weights
    match mistake:
        case "fraction of the rows":
            return total**2 / sum_of_squares / len(weights)
        case "sum not squared":
            return total / sum_of_squares
        case "inverted":
            return sum_of_squares / total**2
        case "not normalised":
            return 1 / sum_of_squares
    return total**2 / sum_of_squares


def _effective_sample_size_input(rng: np.random.Generator) -> tuple:
    weights = rng.exponential(size=8)
    return (weights,)


define(
    "6c",
    solution=_effective_sample_size,
    inputs=_effective_sample_size_input,
    hints={
        partial(_effective_sample_size, mistake="fraction of the rows"): (
            "That is a fraction of the samples, not a number of them. "
            "Eight equal weights should give 8."
        ),
        partial(_effective_sample_size, mistake="sum not squared"): (
            "Doubling every weight changes your result, and it should not."
        ),
        partial(_effective_sample_size, mistake="inverted"): (
            "Your result should grow as the weights become more equal, and it falls."
        ),
        partial(_effective_sample_size, mistake="not normalised"): (
            "That is right only if the weights sum to 1. The test inputs do not."
        ),
    },
    general_hint=(
        "Equal weights should give the number of samples. "
        "If only one weight is not zero, the result should be 1."
    ),
)


# 6d. Features that depend on the step

ERROR_TO_BEAT = 0.75  # of the naive error. The peak alone gets 0.9, and the solution about 0.65
ARRAYS_HINT = (
    "(Each item of `when` must be an array with one number for each step, such as steps / 50. "
    "It cannot be a function or a single number.)"
)


def _judge_features(answer: Any) -> Feedback | str:
    task = lk.reacher(gamma=0.9)
    try:
        limit = lk.solve(task, features=as_function(answer))
    except (TypeError, ValueError) as error:
        error.add_note(ARRAYS_HINT)
        raise
    relative_error = limit.ratio_error / task.naive_error
    result = f"The limit's ratio error ÷ naive is {relative_error:.2f}."
    if relative_error < ERROR_TO_BEAT:
        return right(f"{result} To go much lower, features must also use the state.")
    return (
        f"{result} At γ = 0.9 the height of the peak falls as the step t grows. "
        "Can a weighted sum of your features do that?"
    )


define("6d", judge=_judge_features)
