"""The exercises of notebook 10."""

from functools import partial

import numpy as np

from labkit.exercises import define

# 10a. How often the variant wins after tuning

define(
    "10a",
    choices=["0", "1", "2", "3"],
    answer="0",
    hints={
        "1": "At γ = 0.9, compare the variant at learning rate 0.0625 with GradientDICE at 0.125.",
        "2": "In the panel, move γ to 0.1 or to 0.5. Which curve is lower for most of the run?",
        "3": "That is the hypothesis. In the panel, move γ to 0.1, and try some learning rates.",
    },
)


# 10b. The standard error of a paired difference


def _standard_error(baseline: np.ndarray, variant: np.ndarray, mistake: str = "") -> float:
    n = len(baseline)
    differences = variant - baseline
    match mistake:
        case "not paired":
            return np.sqrt((baseline.var(ddof=1) + variant.var(ddof=1)) / n)
        case "standard deviation":
            return differences.std(ddof=1)
        case "ddof":
            return differences.std() / np.sqrt(n)
    return differences.std(ddof=1) / np.sqrt(n)


def _paired_scores(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    n_seeds = rng.integers(3, 8)
    baseline = rng.uniform(1, 3, n_seeds)
    return baseline, baseline + rng.normal(0, 0.2, n_seeds)


define(
    "10b",
    solution=_standard_error,
    inputs=_paired_scores,
    hints={
        partial(_standard_error, mistake="not paired"): (
            "This treats the two methods' scores as independent. Subtract them seed by seed first. "
            "What the two runs of a seed share then cancels."
        ),
        partial(_standard_error, mistake="standard deviation"): (
            "That is the spread of one difference. The mean of n differences varies √n times less."
        ),
        partial(_standard_error, mistake="ddof"): "Almost. Pass ddof=1 to np.std.",
    },
)


# 10c. The amount of data for a given error

define(
    "10c",
    answer=120_000,
    tolerance=15_000,
    hints={
        19_000: "The error does not fall as 1/n². Ten times as much data gives a tenth of it.",
        4_800_000: "A standard deviation falls as 1/√n. This error is squared, so it falls as 1/n.",
    },
    general_hint="The error falls as 1/n. How many times smaller than 0.02 is 0.0005?",
)
