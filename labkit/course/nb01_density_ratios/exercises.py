"""The exercises of notebook 01."""

from functools import partial

import numpy as np

from labkit.course.answers import START_WEIGHT_HINT
from labkit.exercises import define

# 1a. How the ratio at state 12 changes with γ

define(
    "1a",
    choices=["rises", "falls", "stays"],
    answer="falls",
    hints={
        "rises": (
            "The policy is in state 12 only at the first step. "
            "How much weight does the first step have when γ is large?"
        ),
        "stays": (
            "The data's distribution does not depend on γ, but the policy's occupancy does. "
            "Move the γ slider and watch."
        ),
    },
)


# 1b. The value as a weighted mean over the data


def _reweighted_value(
    d: np.ndarray, ratio: np.ndarray, rewards: np.ndarray, mistake: str = ""
) -> float:
    mistaken_weights = {
        "no d": ratio,
        "uniform d": ratio / len(d),
        "averaged twice": d * ratio / len(d),
        "normalised ratio": ratio / ratio.sum(),
        "no ratio": d,
        "divided by the ratio": d / ratio,
    }
    weights = mistaken_weights[mistake] if mistake else d * ratio
    return weights @ rewards


def _reweighted_value_input(rng: np.random.Generator) -> tuple:
    d, occupancy = rng.dirichlet(np.ones(5), size=2)
    ratio = occupancy / d  # a true ratio, so that d * ratio sums to 1
    rewards = rng.normal(size=5)
    return d, ratio, rewards


define(
    "1b",
    solution=_reweighted_value,
    inputs=_reweighted_value_input,
    hints={
        partial(_reweighted_value, mistake="no d"): (
            "That is a sum over the pairs, not a mean over the data. "
            "How often does each pair appear in the data?"
        ),
        partial(_reweighted_value, mistake="uniform d"): (
            "That is right only if every pair appears equally often in the data. "
            "In the test inputs, d is not uniform."
        ),
        partial(_reweighted_value, mistake="averaged twice"): (
            "The product is right, but you have averaged twice: d already sums to 1."
        ),
        partial(_reweighted_value, mistake="normalised ratio"): (
            "That treats all pairs as equally common in the data. Use d too."
        ),
        partial(_reweighted_value, mistake="no ratio"): (
            "That is the mean reward of the data, with no reweighting. Use the ratio too."
        ),
        partial(_reweighted_value, mistake="divided by the ratio"): (
            "A pair with a large ratio should get more weight, not less."
        ),
    },
    general_hint="Which product gives the policy's occupancy of a pair?",
)


# 1c. The occupancy from the Bellman flow equation


def _occupancy(P: np.ndarray, start: np.ndarray, gamma: float, mistake: str = "") -> np.ndarray:
    # The equation is: occupancy = source + inflow @ occupancy.
    source = (1 - gamma) * start
    inflow = gamma * P.T
    identity = np.eye(len(P))
    match mistake:
        case "no transpose":
            inflow = gamma * P
        case "no 1 − γ":
            source = start
        case "no transpose and no 1 − γ":
            inflow = gamma * P
            source = start
        case "γ and 1 − γ swapped":
            inflow = (1 - gamma) * P.T
            source = gamma * start
        case "elementwise inverse":
            return (1 / (identity - inflow)) @ source
        case "ones for the identity":
            identity = np.ones_like(P)
        case "wrong sign":
            inflow = -inflow
        case "one iteration":
            return source + inflow @ start
    return np.linalg.solve(identity - inflow, source)


def _occupancy_input(rng: np.random.Generator) -> tuple:
    P = rng.dirichlet(np.ones(5), size=5)
    start = rng.dirichlet(np.ones(5))
    gamma = rng.uniform(0.3, 0.95)
    return P, start, gamma


TRANSPOSE_HINT = (
    "P[i, j] is the probability of going from pair i to pair j. "
    "At each pair, do you add up what flows in, or out?"
)
define(
    "1c",
    solution=_occupancy,
    inputs=_occupancy_input,
    hints={
        partial(_occupancy, mistake="no transpose"): TRANSPOSE_HINT,
        partial(_occupancy, mistake="no 1 − γ"): (
            f"The proportions are right, but your result does not sum to 1. {START_WEIGHT_HINT}"
        ),
        partial(_occupancy, mistake="no transpose and no 1 − γ"): (
            f"Your result does not sum to 1, and there is a second mistake. {TRANSPOSE_HINT}"
        ),
        partial(_occupancy, mistake="γ and 1 − γ swapped"): (
            "γ is the weight of the next pairs, and 1 − γ is the weight of the first pairs."
        ),
        partial(_occupancy, mistake="elementwise inverse"): (
            "For a matrix M, 1 / M divides entry by entry. It is not the inverse. "
            "Use np.linalg.solve."
        ),
        partial(_occupancy, mistake="ones for the identity"): (
            "For a matrix M, 1 - M subtracts every entry from 1. "
            "You need the identity matrix, np.eye(n)."
        ),
        partial(_occupancy, mistake="wrong sign"): (
            "Check the sign of the term that you moved to the other side."
        ),
        partial(_occupancy, mistake="one iteration"): (
            "That applies the equation only once. "
            "The occupancy appears on both sides, so you must solve for it."
        ),
    },
    general_hint="Move the terms with the occupancy to one side, and use np.linalg.solve.",
)


# 1d. The matrix of TD's mean update


def _td_matrix(
    x: np.ndarray, x_next: np.ndarray, d: np.ndarray, u: np.ndarray, gamma: float, mistake: str = ""
) -> np.ndarray:
    weights = d if mistake == "no u" else u if mistake == "no d" else d * u
    A = x.T @ (weights[:, None] * (x - gamma * x_next))
    return {"transposed": A.T, "negated": -A}.get(mistake, A)


def _td_matrix_input(rng: np.random.Generator) -> tuple:
    x, x_next = rng.normal(size=(2, 5, 3))
    return x, x_next, rng.dirichlet(np.ones(5)), rng.uniform(0, 3, 5), rng.uniform(0.3, 0.95)


define(
    "1d",
    solution=_td_matrix,
    inputs=_td_matrix_input,
    hints={
        partial(_td_matrix, mistake="no u"): "Each pair's update is also multiplied by its u.",
        partial(_td_matrix, mistake="no d"): "A mean over the data weights each pair by its d.",
        partial(_td_matrix, mistake="transposed"): (
            "That is the transpose of A. The update points along x, so x gives the rows."
        ),
        partial(_td_matrix, mistake="negated"): "That is −A. The update is −αAw.",
    },
    general_hint="With r = 0, one update is −α u x (x − γx′)·w. Take its mean over the pairs.",
)


# 1e. Where importance sampling's estimate usually lies

define(
    "1e",
    choices=["zero", "the data's mean", "right"],
    answer="zero",
    hints={
        "the data's mean": "That would need weights near 1. How large is a typical product?",
        "right": "It is right on average, but only because of very rare episodes.",
    },
)
