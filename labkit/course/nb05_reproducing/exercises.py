"""The exercises of notebook 05."""

from functools import partial

import numpy as np

from labkit.exercises import define

# 5a. The best learning rate by final error

define(
    "5a",
    choices=["smaller", "larger", "the same"],
    answer="smaller",
    hints={
        "larger": (
            "A larger learning rate leaves more noise at the end. "
            "Which of the two criteria depends more on that noise?"
        ),
        "the same": (
            "Only one of the two criteria penalises a slow start. "
            'Change "choose by", and watch the star.'
        ),
    },
)


# 5b. A paired bootstrap of the ratio of two mean errors


def _resampled_ratios(
    ours: np.ndarray, theirs: np.ndarray, picks: np.ndarray, mistake: str = ""
) -> np.ndarray:
    our_means = ours[picks].mean(axis=1)
    their_means = theirs[picks].mean(axis=1)
    match mistake:
        case "inverted":
            return their_means / our_means
        case "mean of ratios":
            return (ours / theirs)[picks].mean(axis=1)
        case "difference":
            return our_means - their_means
        case "wrong axis":
            return ours[picks].mean(axis=0) / theirs[picks].mean(axis=0)
        case "theirs not resampled":
            return our_means / theirs.mean()
    return our_means / their_means


def _resampled_ratios_input(rng: np.random.Generator) -> tuple:
    seeds = 5
    resamples = 7
    ours, theirs = rng.uniform(0.1, 2, size=(2, seeds))
    picks = rng.integers(seeds, size=(resamples, seeds))
    return ours, theirs, picks


define(
    "5b",
    solution=_resampled_ratios,
    inputs=_resampled_ratios_input,
    hints={
        partial(_resampled_ratios, mistake="inverted"): (
            "A result below 1 should mean that our error is the smaller one."
        ),
        partial(_resampled_ratios, mistake="mean of ratios"): (
            "A mean of ratios is not a ratio of means. Take each mean, then divide."
        ),
        partial(_resampled_ratios, mistake="difference"): (
            "Divide the two means. Do not subtract them."
        ),
        partial(_resampled_ratios, mistake="wrong axis"): (
            "You have one number for each seed, but you need one for each resample. "
            "A resample is a row of picks."
        ),
        partial(_resampled_ratios, mistake="theirs not resampled"): (
            "The other method's mean is uncertain too. Resample it with the same picks."
        ),
    },
    general_hint="ours[picks] has a row for each resample.",
)


# 5c. Errors on different tasks

define(
    "5c",
    choices=["first", "second"],
    answer="second",
    hints={"first": "Its error is larger, but so is its naive error. Divide one by the other."},
)
