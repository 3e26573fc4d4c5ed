"""The exercises of notebook 07."""

from functools import partial
from typing import Any

import numpy as np

from labkit.exercises import as_function, as_vector, define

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


N_TEST_INPUTS = 6  # enough that a wrong formula cannot pass them all by chance


def _judge_weights_for_any_value(answer: Any) -> str:
    make_weights = as_function(answer)
    rng = np.random.default_rng(0)
    for _ in range(N_TEST_INPUTS):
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
