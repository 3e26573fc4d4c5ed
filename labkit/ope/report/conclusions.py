"""One path from any log's estimators to its estimate, interval and warnings.

docs/estimates.md has the reasoning, under "The interval".
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from labkit.ope.estimators import FAMILIES, MODEL_NAME, Family
from labkit.ope.estimators.interface import LoggedTransitions
from labkit.ope.estimators.shared_fit import SharedFit
from labkit.ope.logs.datasets import DiscreteLog
from labkit.ope.logs.policy import sampled_table
from labkit.ope.report import coverage, families
from labkit.ope.report.families import Consensus, Opinion
from labkit.ope.report.interval import bootstrap_margins, possible_values
from labkit.ope.report.results import format_estimate
from labkit.tasks.dataset import NEGLIGIBLE, ContinuousDataset
from labkit.tasks.finite import TOTAL_REWARD_ADVICE

# Past these shares of the return's size, the estimate is of little use.
MAX_RELATIVE_SPREAD = 0.2  # a standard deviation, within the families
MAX_RELATIVE_GAP = 0.2  # between one family and the reported estimate
MAX_RELATIVE_EXCESS = 0.1  # beyond the returns that the rewards allow
MAX_UNCHECKED_WEIGHT = 0.9  # of GradientDICE; with more, other families are too vague to check it

SAMPLING_NOTE = (
    "The interval comes from resampling whole episodes. It covers sampling error. It does not "
    "cover the bias of the features, or anything that the data lacks."
)
MISSING_PAIRS_NOTE = (
    "The interval comes from resampling whole episodes. It is widened to allow for the pairs that "
    "were never logged, assuming that their rewards lie in the range of the logged ones."
)
FAMILIES_NOTE = (
    "The estimate is a weighted mean of the families' figures. The interval covers sampling error "
    "and their disagreement. It does not cover an error that they all share."
)
SHARED_NOTE = "GradientDICE and fitted Q use the same learned features."
NO_MODEL_NOTE = (
    "No dynamics model was used, so the estimators on learned features can all fail together."
)
POLICY_NOISE_NOTE = (
    "The policy's probabilities were estimated from its draws, and the interval covers that noise "
    "too. Return the probabilities to remove it."
)
AVERAGE_REWARD_NOTE = f"At γ = 1 the answer is the reward per step. {TOTAL_REWARD_ADVICE}"
UNCHECKED_WARNING = (
    "Nothing has checked this estimate: fixed features can put it far outside its interval. With "
    "the default features, estimators check each other."
)


class Conclusion(NamedTuple):
    """What `evaluate` concludes of a log, in returns."""

    opinions: list[Opinion]
    consensus: Consensus
    margins: np.ndarray  # how far the interval reaches below and above the estimate
    warnings: list[str]
    note: str  # says what the interval covers


def _return_size(fit: SharedFit, opinions: Sequence[Opinion]) -> float:
    """Return a yardstick for the errors."""
    if fit.offset:  # a constant in the rewards only shifts the return, so its size means nothing
        return fit.task.effective_horizon * fit.task.dataset.steps.rewards.std() / 2
    return abs(float(np.median([opinion.figure for opinion in opinions])))


def _disagreement_warnings(
    opinions: Sequence[Opinion], consensus: Consensus, size: float
) -> list[str]:
    rounding = NEGLIGIBLE * abs(consensus.expected_return)
    standard_error = float(np.linalg.norm(consensus.influence))
    figures = np.array([opinion.figure for opinion in opinions])
    by_chance = families.EXPLAINED_DEVIATIONS * np.array([each.standard_error for each in opinions])
    gaps = families.root_of_excess(figures - consensus.expected_return, by_chance)
    if len(opinions) > 1 and gaps.max() > max(MAX_RELATIVE_GAP * size, rounding):
        span = (figures.min(), figures.max())
        claims = [f"{each.family.name} {format_estimate(each.figure, span)}" for each in opinions]
        return [
            f"The families of estimators disagree: {'; '.join(claims)}. At least one of them is "
            "wrong. The log may say too little of where this policy goes."
        ]

    spread = consensus.weights @ [opinion.spread for opinion in opinions]
    tolerance = max(
        MAX_RELATIVE_SPREAD * size, families.INFLATION_FACTOR * standard_error, rounding
    )
    if spread > tolerance:
        returns = [one.expected_return for each in opinions for one in each.estimates.values()]
        span = (min(returns), max(returns))
        return [
            f"The estimators disagree badly: they range from {format_estimate(span[0], span)} to "
            f"{format_estimate(span[1], span)}. The log may say too little of where this policy "
            "goes. Do not rely on the estimate or on its interval."
        ]

    if abs(consensus.excess) > max(MAX_RELATIVE_EXCESS * size, standard_error, rounding):
        return [
            "An estimate lay beyond the returns that the logged rewards allow, and was clipped. So "
            "it is wrong, and may be wrong by more than the interval shows."
        ]
    return []


def _note(fit: SharedFit, opinions: Sequence[Opinion], lacks_pairs: bool, is_noisy: bool) -> str:
    if len(opinions) > 1:
        sentences = [FAMILIES_NOTE]
    else:
        sentences = [MISSING_PAIRS_NOTE if lacks_pairs else SAMPLING_NOTE]
    if fit.q_values:
        has_model = any(opinion.family.name == MODEL_NAME for opinion in opinions)
        sentences.append(SHARED_NOTE if has_model else NO_MODEL_NOTE)
    if is_noisy:
        sentences.append(POLICY_NOISE_NOTE)
    if fit.task.is_average_reward:
        sentences.append(AVERAGE_REWARD_NOTE)
    return " ".join(sentences)


def conclude(
    transitions: LoggedTransitions, policy: Any, extra: Sequence[Family], level: float
) -> Conclusion:
    """Ask our families and the user's `extra` ones, and set them against each other."""
    fit = transitions.fit
    task = fit.task
    answers = [families.ask(family, transitions, policy) for family in (*FAMILIES, *extra)]
    opinions = [answer for answer in answers if answer is not None]
    size = _return_size(fit, opinions)
    consensus = families.weigh(opinions, task.effective_horizon * possible_values(task), size)

    if isinstance(task.dataset, DiscreteLog):
        gaps = coverage.of_table(fit, task.dataset, consensus.expected_return)
        policy_error = sampled_table.standard_error(task)
    else:  # here each of the policy's draws belongs to one episode, and so to its influence
        assert isinstance(task.dataset, ContinuousDataset)
        gaps = coverage.of_continuous_log(fit, task.dataset)
        policy_error = 0.0

    deviation = np.linalg.norm([consensus.within, consensus.between, policy_error])
    other_margin = special.ndtri((1 + level) / 2) * deviation
    margins = np.hypot(bootstrap_margins(consensus.influence, level), other_margin) + gaps.margins
    # A figure that had to be clipped is wrong by that much at least, so the interval grows inward.
    margins += 2 * np.maximum([consensus.excess, -consensus.excess], 0)

    warnings = [*gaps.warnings, *transitions.warnings]
    warnings += _disagreement_warnings(opinions, consensus, size)
    has_fixed_features = not fit.q_values and not fit.matrix.is_table
    if has_fixed_features and consensus.weights[0] > MAX_UNCHECKED_WEIGHT:
        warnings.append(UNCHECKED_WARNING)
    note = _note(fit, opinions, gaps.lacks_pairs, is_noisy=policy_error > 0)
    return Conclusion(opinions, consensus, margins, warnings, note)
