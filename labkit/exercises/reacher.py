"""The exercises of notebooks 06 and 07, which use Reacher, in the notebooks' order."""

from functools import partial
from typing import Any

import numpy as np

from labkit.exercises.answers import Feedback, as_function, as_number, as_vector, right
from labkit.exercises.definitions import define
from labkit.exercises.kinds import TEST_INPUT_COUNT
from labkit.solvers.exact import solve
from labkit.tasks.reacher import reacher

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
    task = reacher(gamma=1)
    limit = solve(task, ridge=as_number(answer))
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
    task = reacher(gamma=0.9)
    try:
        limit = solve(task, features=as_function(answer))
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


# 7a. The ratio error with the paper's recipe

define(
    "7a",
    choices=["near zero", "about half", "about naive"],
    answer="about naive",
    hints={
        "near zero": (
            "The network gets only the raw state and action, and trains for only 1,000 steps. "
            'Choose the recipe "paper" and look.'
        ),
        "about half": (
            "That needs inputs that show the residual (the action minus the target policy's mean "
            'action). Choose the recipe "paper" and look.'
        ),
    },
)


# 7b. Weights that give any value, without knowing the policy


def _judge_weights_for_any_value(answer: Any) -> str:
    make_weights = as_function(answer)
    rng = np.random.default_rng(0)
    for _ in range(TEST_INPUT_COUNT):
        rewards = rng.normal(-1, 2, size=50)
        value = rng.normal()
        weights = as_vector(make_weights(rewards.copy(), value))
        if weights.shape != rewards.shape:
            return "Return one weight for each reward."
        if not np.isclose(weights.mean(), 1):
            return "The weights' mean is not 1. Start from 1, and add a vector whose mean is 0."
        if not np.isclose(np.mean(weights * rewards), value):
            return (
                "The weights' mean is 1, but the mean of weight × reward is not the given value. "
                "If you multiply the vector that you add by c, how does that mean depend on c?"
            )
    return ""


define("7b", judge=_judge_weights_for_any_value)


# 7c. The weights of per-decision importance sampling


def _per_decision_weights(
    target: np.ndarray, behaviour: np.ndarray, mistake: str = ""
) -> np.ndarray:
    action_ratios = target / behaviour  # [episodes, steps]
    match mistake:
        case "inverted":
            action_ratios = behaviour / target
        case "no product":
            return action_ratios
        case "wrong axis":
            return action_ratios.cumprod(axis=0)
        case "no axis":
            return action_ratios.cumprod()
        case "sum":
            return action_ratios.cumsum(axis=1)
        case "whole episode":
            return action_ratios.prod(axis=1)
    return action_ratios.cumprod(axis=1)


def _per_decision_weights_input(rng: np.random.Generator) -> tuple:
    target, behaviour = rng.uniform(0.1, 0.9, size=(2, 3, 5))
    return target, behaviour


define(
    "7c",
    solution=_per_decision_weights,
    inputs=_per_decision_weights_input,
    hints={
        partial(_per_decision_weights, mistake="inverted"): (
            "An action that is more likely under the target policy should get more weight."
        ),
        partial(_per_decision_weights, mistake="no product"): (
            "That corrects for the action at this step, "
            "but not for the earlier actions that led to its state."
        ),
        partial(_per_decision_weights, mistake="wrong axis"): (
            "You multiply across episodes. Multiply along a row, which is one episode."
        ),
        partial(_per_decision_weights, mistake="no axis"): (
            "Your product continues from one episode into the next. Give cumprod an axis."
        ),
        partial(_per_decision_weights, mistake="sum"): (
            "The probability of a sequence of actions is a product, not a sum."
        ),
        partial(_per_decision_weights, mistake="whole episode"): (
            "That is one weight for a whole episode. A reward does not depend on later actions, "
            "so each step needs its own weight."
        ),
    },
    general_hint="The weight of step t should include the actions at steps 0 to t.",
)
