"""The exercises of notebook 08."""

from functools import partial
from typing import Any

import numpy as np

from labkit.exercises import MalformedAnswer, define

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


# 8d. What fills a gap in coverage

define(
    "8d",
    choices=["down or right", "any action"],
    answer="any action",
    hints={"down or right": "Which of the crosses in the panel could those episodes remove?"},
)
