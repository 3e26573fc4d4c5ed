"""The exercises of notebooks 08 and 09, on estimating from a log, in the notebooks' order."""

from functools import partial
from typing import Any

import numpy as np

from labkit.exercises.answers import MalformedAnswer
from labkit.exercises.definitions import define

# 8a. A ratio when only the first step counts

define(
    "8a",
    answer=6,
    hints={
        1: "That is the pair's occupancy. Divide it by the pair's probability in the data.",
        0: "At γ = 0 the first step counts. Which pair does the target policy start with?",
    },
    general_hint="At γ = 0 the occupancy is that of the first pair. The data is uniform.",
)


# 8b. What follows a termination, and what follows a truncation


def _td_targets(
    rewards: np.ndarray,
    next_q: np.ndarray,
    terminations: np.ndarray,
    truncations: np.ndarray,
    gamma: float,
    mistake: str = "",
) -> np.ndarray:
    has_future = ~terminations
    match mistake:
        case "stops at both":
            has_future = ~terminations & ~truncations
        case "stops at truncations":
            has_future = ~truncations
        case "never stops":
            has_future = np.ones_like(terminations)
        case "loses the last reward":
            return has_future * (rewards + gamma * next_q)
        case "no discount":
            gamma = 1
    return rewards + gamma * has_future * next_q


def _td_targets_input(rng: np.random.Generator) -> tuple:
    rewards, next_q = rng.normal(size=(2, 8))
    endings = rng.permutation(8) % 4  # neither, terminated, truncated, or both
    return rewards, next_q, endings % 2 == 1, endings >= 2, rng.uniform(0.3, 0.95)


TRUNCATION_HINT = "After a truncation the episode would have gone on, so its future still counts."
define(
    "8b",
    solution=_td_targets,
    inputs=_td_targets_input,
    hints={
        partial(_td_targets, mistake="stops at both"): TRUNCATION_HINT,
        partial(_td_targets, mistake="stops at truncations"): TRUNCATION_HINT,
        partial(_td_targets, mistake="never stops"): "Nothing is earned after a termination.",
        partial(_td_targets, mistake="loses the last reward"): (
            "The step that terminates still earns its own reward."
        ),
        partial(_td_targets, mistake="no discount"): "The future is one step away: discount it.",
    },
    general_hint="Each target is the reward plus the discounted future, if there is a future.",
)


# 8c. The role of each column

ROLES = {  # each one's column, and the question that leads to it
    "observations": ("battery", "Which column is the state that the robot is in?"),
    "actions": ("mode", "Which column does the policy choose?"),
    "rewards": ("parcels", "Which column do we want to be large?"),
    "episode_id": ("robot", "Which column is the same for all the steps of one episode?"),
    "step": ("hour", "Which column puts an episode's steps in order?"),
    "terminals": ("scrapped", "Which column says that no more rewards can follow?"),
    "timeouts": ("study_ended", "Which column says that only the recording stopped?"),
}


def _judge_columns(answer: Any) -> str:
    if not isinstance(answer, dict):
        raise MalformedAnswer('Answer with a dict, such as {"observations": "a_column", …}.')
    for role in answer.keys() - ROLES.keys():
        return f"{role!r} is not one of this table's roles: {', '.join(ROLES)}."
    for role, (column, question) in ROLES.items():
        if answer.get(role) not in (column, [column]):
            return f"Look again at {role!r}. {question}"
    return ""


define("8c", judge=_judge_columns)


# 9a. What more data does to an interval

define(
    "9a",
    answer=1.4,
    tolerance=0.1,
    hints={
        0.14: "The variance falls as 1/n, but the interval's width follows its square root.",
        14: "More episodes do reduce the sampling error, and that is what the interval measures.",
    },
    general_hint="The standard error of a mean of n episodes is proportional to 1/√n.",
)


# 9b. The doubly robust estimate


def _doubly_robust(
    first_q: np.ndarray, ratio: np.ndarray, td_errors: np.ndarray, gamma: float, mistake: str = ""
) -> float:
    correction = np.mean(ratio * td_errors)
    match mistake:
        case "per step":
            return first_q.mean() + correction
        case "not weighted":
            correction = td_errors.mean()
        case "sum":
            correction = ratio @ td_errors
        case "subtracted":
            correction = -correction
    return first_q.mean() + correction / (1 - gamma)


def _doubly_robust_input(rng: np.random.Generator) -> tuple:
    ratio = rng.exponential(size=9)
    return rng.normal(size=3), ratio / ratio.mean(), rng.normal(size=9), rng.uniform(0.3, 0.95)


define(
    "9b",
    solution=_doubly_robust,
    inputs=_doubly_robust_input,
    hints={
        partial(_doubly_robust, mistake="per step"): (
            "Your correction is an amount per step, but Q is a return. Which factor converts it?"
        ),
        partial(_doubly_robust, mistake="not weighted"): (
            "That is the mean TD error of the log. We need the mean under the target policy."
        ),
        partial(_doubly_robust, mistake="sum"): (
            "A sum grows with the size of the log. Take the mean over its steps."
        ),
        partial(_doubly_robust, mistake="subtracted"): (
            "A positive TD error means that Q is too low, so the correction must raise it."
        ),
    },
    general_hint="Add the weighted mean of the TD errors, as a return, to the mean of `first_q`.",
)


# 9c. The remedy for a log that lacks the answer

define(
    "9c",
    choices=["larger networks", "more families", "another log"],
    answer="another log",
    hints={
        "larger networks": "These networks fit the log exactly: every reward in it is −1.",
        "more families": "Any new estimator reads the same log. Does that log show an exit?",
    },
)
