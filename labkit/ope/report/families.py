"""From many estimates to one: each family gives one figure, and then the families are weighed.

docs/estimates.md has the reasoning, under "The interval".
"""

import reprlib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from labkit._util import checks
from labkit.ope.estimators import Family
from labkit.ope.estimators.interface import Estimate, LoggedTransitions
from labkit.ope.logs.log_and_policy import PolicyError
from labkit.ope.logs.policy.global_generators import SeededStream
from labkit.tasks.dataset import DatasetTask

SPREAD_QUANTILE = 0.8  # a family's spread is read here, so one of many may fail without harm
INFLATION_FACTOR = 2  # relatives share their faults, so they err by more than they differ
MIN_RELATIVE_UNCERTAINTY = 0.01  # of the return's size, so that no family takes all the weight
EXPLAINED_DEVIATIONS = special.ndtri(0.975)  # a family may be this many of its own from the truth


class Opinion(NamedTuple):
    """What one family says of the return."""

    family: Family
    estimates: dict[str, Estimate]
    figure: float  # their median
    spread: float  # a standard deviation, from their disagreement
    standard_error: float
    influence: np.ndarray | None


class Consensus(NamedTuple):
    """What the families say together."""

    expected_return: float
    weights: np.ndarray  # of each family
    influence: np.ndarray  # of each episode; the sampling error comes from this
    within: float  # a standard deviation for the families' own doubts, beyond that sampling error
    between: float  # and one for the gaps between the families that those doubts do not explain
    excess: float  # how far the figures lie beyond the returns that the rewards allow


def _checked_influence(name: str, influence: Any, task: DatasetTask) -> np.ndarray:
    """Return an influence for each episode and, after those, for each of the separate starts."""
    steps = task.dataset.steps
    n_starts = task.dataset.first_pairs.shape[0] if steps.has_separate_starts else 0
    influence = checks.finite(name, checks.numeric(name, influence)).astype(float)
    if influence.shape not in ((steps.n_episodes,), (steps.n_episodes + n_starts,)):
        raise ValueError(
            f"{name} must have a number for each of the {steps.n_episodes:,} episodes, not shape "
            f"{influence.shape}"
        )
    return np.pad(influence, (0, steps.n_episodes + n_starts - len(influence)))


def _checked_estimate(name: str, result: Any, task: DatasetTask) -> Estimate:
    if not isinstance(result, tuple | list) or not 2 <= len(result) <= len(Estimate._fields):
        raise TypeError(
            f"the estimator {name!r} must return (expected return, standard error), an "
            f"lk.Estimate, or a dict of those, not {reprlib.repr(result)}"
        )
    expected_return, standard_error, influence = Estimate(*result)
    if influence is not None:
        influence = _checked_influence(f"the influence from {name!r}", influence, task)
    return Estimate(
        checks.number(f"the expected return from {name!r}", expected_return, low=-np.inf),
        checks.number(f"the standard error from {name!r}", standard_error),
        influence,
    )


def ask(family: Family, transitions: LoggedTransitions, policy: Any) -> Opinion | None:
    """Call the family's estimator, and reduce its estimates. Return None if it gives none."""
    try:
        # Ours use no global generator, so other threads need not wait for them.
        with nullcontext() if family.is_benchmarked else SeededStream().installed():
            result = family.estimator(transitions, policy)
    except PolicyError as error:
        transitions.warnings.append(f"The {family.name} could not check this estimate: {error}")
        return None
    except Exception as error:
        error.add_note(f"This happened in the estimator {family.name!r}.")
        raise
    if result is None:
        return None
    results = result if isinstance(result, Mapping) else {family.name: result}
    task = transitions.fit.task
    estimates = {str(name): _checked_estimate(name, each, task) for name, each in results.items()}
    if not estimates:
        return None

    returns = np.array([estimate.expected_return for estimate in estimates.values()])
    figure = float(np.median(returns))
    # The spread is the standard deviation of a normal distribution with the same quantile.
    distance = np.quantile(abs(returns - figure), SPREAD_QUANTILE)
    spread = INFLATION_FACTOR * distance / special.ndtri((1 + SPREAD_QUANTILE) / 2)

    influences = [each.influence for each in estimates.values() if each.influence is not None]
    if influences:
        influence = np.mean(influences, axis=0)
        standard_error = np.linalg.norm(influence)
    else:
        influence = None
        standard_error = np.median([estimate.standard_error for estimate in estimates.values()])
    return Opinion(family, estimates, figure, spread, float(standard_error), influence)


def root_of_excess(deviations: np.ndarray, explained: np.ndarray | float) -> np.ndarray:
    """Return what is left of standard deviations, once an independent part is taken out."""
    return np.sqrt(np.maximum(np.square(deviations) - np.square(explained), 0))


def weigh(opinions: Sequence[Opinion], possible: np.ndarray, size: float) -> Consensus:
    """Return the weighted mean of the families' figures, and the parts of its uncertainty.

    `possible` holds the least and the most return, and `size` is a return that counts as large.
    """
    unclipped = np.array([opinion.figure for opinion in opinions])
    figures = np.clip(unclipped, *possible)
    spreads = np.array([opinion.spread for opinion in opinions])
    standard_errors = np.array([opinion.standard_error for opinion in opinions])

    # The families read the same episodes, so they share some sampling error. The rest of a family's
    # standard error is its own doubt, as its spread is.
    benchmarked = [opinion for opinion in opinions if opinion.family.is_benchmarked]
    influences = [opinion.influence for opinion in benchmarked if opinion.influence is not None]
    influences.sort(key=np.linalg.norm)
    influence = influences[(len(influences) - 1) // 2]
    sampling_error = float(np.linalg.norm(influence))
    own_errors = root_of_excess(standard_errors, sampling_error)
    # Only a family that has been benchmarked may claim to have less than that.
    may_claim_less = [opinion.family.is_benchmarked for opinion in opinions]
    shared_errors = np.minimum(np.where(may_claim_less, standard_errors, np.inf), sampling_error)
    hidden_errors = size * np.array([opinion.family.hidden_error for opinion in opinions])
    doubts = np.sqrt(spreads**2 + own_errors**2 + hidden_errors**2)

    # Inverse variances would be the best weights if they were known. But a spread rests on a few
    # estimates, so only its first power is used. A standard error is reliable, and counts squared.
    floor = MIN_RELATIVE_UNCERTAINTY * size or np.finfo(float).eps
    uncertainties = np.sqrt(spreads**2 + shared_errors**2 + floor**2)
    votes = np.array([opinion.family.votes for opinion in opinions])
    weights = votes * uncertainties / (uncertainties**2 + own_errors**2)
    weights /= weights.sum()
    expected_return = float(weights @ figures)

    # The largest gap counts in full, whatever that family's weight. So one can overrule the rest.
    gaps = (figures - expected_return) / EXPLAINED_DEVIATIONS
    between = root_of_excess(gaps, doubts).max()
    within = weights @ doubts
    excess = weights @ (unclipped - figures)
    return Consensus(expected_return, weights, influence, within, between, excess)
