"""The exercises of notebook 09."""

from functools import partial

import numpy as np

from labkit.exercises import define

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
