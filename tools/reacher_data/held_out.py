"""Choosing the rows on which the ratio error is measured, and their weights.

A few steps with a large ratio make most of the error. A uniform sample would hold too few of them.
So such steps are chosen more often, and a row's weight is 1 ÷ its expected number of draws.
"""

import itertools

import numpy as np

from labkit.tasks.features.maps import Pairs
from labkit.tasks.reacher import reference
from labkit.tasks.reacher.reference import BEHAVIOUR_NOISES, TARGET_NOISES, Noises

GAMMAS = (0.5, 0.8, 0.9, 1.0)


def _every_choice() -> list[Noises]:
    behaviours = [BEHAVIOUR_NOISES, *[(noise,) for noise in BEHAVIOUR_NOISES]]
    return list(itertools.starmap(Noises, itertools.product(TARGET_NOISES, behaviours)))


def _importance(pairs: Pairs, noise: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return how much each row matters, over every task that `lk.reacher` can make."""
    choices = _every_choice()
    importance = np.zeros(len(noise))
    for noises, gamma in itertools.product(choices, GAMMAS):
        is_in_task = np.isin(noise, noises.behaviours)
        ratio = reference.ratio(logits, pairs, noises, gamma)
        # The usual task counts as much as all the others together.
        emphasis = len(choices) - 1 if noises == Noises() else 1
        for power in (0, 1, 2):
            terms = is_in_task * ratio**power
            importance += emphasis * terms / terms.sum()
    return importance


def choose_rows(
    pairs: Pairs, noise: np.ndarray, logits: np.ndarray, n_rows: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return n rows of the behaviour policies' steps, in random order, and their weights.

    `noise` says which policy made each step, and `logits` are the classifier's.
    """
    importance = _importance(pairs, noise, logits)
    expected_draws = n_rows * importance / importance.sum()
    # Systematic sampling: evenly spaced draws from the sorted rows vary less than independent ones.
    order = np.lexsort([importance, pairs.steps, noise])
    positions = np.searchsorted(expected_draws[order].cumsum(), np.arange(n_rows) + rng.random())
    rows = rng.permutation(order[positions])
    return rows, 1 / expected_draws[rows] / len(expected_draws)
