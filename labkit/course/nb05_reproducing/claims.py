"""The claims of the paper's §5.1, and the bootstrap test that judges them.

This module only judges runs. paper.py chooses the settings and makes the runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import labkit as lk
from labkit.plots import format_value

# The number of bootstrap resamples: 50 of them lie beyond each end of the confidence interval.
N_RESAMPLES = 2000
# The ends of a 95% confidence interval.
INTERVAL_QUANTILES = (0.025, 0.975)
# Scores that differ by less than this factor are a tie, however narrow the interval is.
MIN_WINNING_FACTOR = 1.05
# λ has a small effect if it changes the error by less than this factor.
MAX_SMALL_FACTOR = 2.0
# An outcome depends on which side of these the interval's ends are.
THRESHOLDS = (1 / MAX_SMALL_FACTOR, 1, MAX_SMALL_FACTOR)
# From this size up, an end of an interval is printed with two significant digits, to fit its cell.
MIN_ROUNDED_BOUND = 10


class Claim(NamedTuple):
    """A claim that a method has a lower score than its rivals at some of the six γ."""

    description: str
    features: str
    rivals: tuple[str, ...]
    measure: str  # the score: one of a run's `scores`, or "std"
    min_wins: int | None  # the paper's count, or None for our rule, "at least one"
    allows_losses: bool = False
    method: str = "gradientdice"

    @property
    def source(self) -> str:
        """Return the outcomes that the claim requires, and whose requirement that is."""
        if self.min_wins is None:
            wins = "our rule: at least 1 win"
        else:
            wins = f"paper: {self.min_wins} wins"
        return wins if self.allows_losses else f"{wins}, no loss"


CLAIMS = (
    Claim(
        "faster than both rivals",
        features="tabular",
        rivals=("gendice", "dualdice"),
        measure="auc",
        min_wins=5,
        allows_losses=True,
    ),
    Claim(
        "less variable than GenDICE",
        features="tabular",
        rivals=("gendice",),
        measure="std",
        min_wins=4,
        allows_losses=True,
    ),
    Claim(
        "ends lower than GenDICE",
        features="tabular",
        rivals=("gendice",),
        measure="final",
        min_wins=4,
    ),
    Claim(
        "ends lower than DualDICE",
        features="tabular",
        rivals=("dualdice",),
        measure="final",
        min_wins=5,
    ),
    Claim(
        "less variable than GenDICE",
        features="linear",
        rivals=("gendice",),
        measure="std",
        min_wins=None,
    ),
    Claim(
        "ends lower than GenDICE",
        features="linear",
        rivals=("gendice",),
        measure="final",
        min_wins=None,
    ),
    Claim(
        "faster than DualDICE",
        features="linear",
        rivals=("dualdice",),
        measure="auc",
        min_wins=4,
    ),
)


def beats_gradientdice(method: str, label: str, features: str, measure: str) -> Claim:
    """Return the claim that the scoreboard tests for a method that is not in the paper."""
    description = f"{label} beats GradientDICE"
    return Claim(description, features, ("gradientdice",), measure, min_wins=None, method=method)


# For each method, who says that λ matters little to it.
LAMBDA_CLAIM_SOURCES = {
    "gradientdice": "our question, not the paper's",
    "gendice": "reported by GenDICE's authors",
}


class Comparison(NamedTuple):
    """One run's score divided by another's, with the ends of a 95% confidence interval."""

    quotient: float
    low: float
    high: float

    @property
    def may_be_equal(self) -> bool:
        """Return whether the interval contains 1."""
        return self.low <= 1 <= self.high

    @property
    def outcome(self) -> str:
        """Return "win", "tie" or "loss" for the first run. The lower score wins."""
        scores_are_close = 1 / MIN_WINNING_FACTOR < self.quotient < MIN_WINNING_FACTOR
        if self.may_be_equal or scores_are_close:
            return "tie"
        return "win" if self.quotient < 1 else "loss"

    @property
    def effect_size(self) -> str:
        """Return "small" or "large" for the change of score, or "unsure" if it could be either."""
        if self.low > 1 / MAX_SMALL_FACTOR and self.high < MAX_SMALL_FACTOR:
            return "small"
        if self.high < 1 / MAX_SMALL_FACTOR or self.low > MAX_SMALL_FACTOR:
            return "large"
        return "unsure"

    @property
    def fold_change(self) -> float:
        """Return the larger score divided by the smaller."""
        if self.quotient == 0:
            return np.inf
        return max(self.quotient, 1 / self.quotient)

    def format_interval(self) -> str:
        """Return the confidence interval as text, such as "0.42–0.57"."""
        return f"{_format_bound(self.low)}–{_format_bound(self.high)}"


def _format_bound(bound: float) -> str:
    """Return one end of an interval as text, which shows on which side of each threshold it is."""
    if bound >= MIN_ROUNDED_BOUND:
        return format_value(bound, 2)
    decimals = 2
    while round(bound, decimals) in THRESHOLDS and round(bound, decimals) != bound:
        decimals += 1
    return f"{bound:.{decimals}f}"


@dataclass(frozen=True)
class ScoreboardRow:
    """A claim, the evidence at each γ, and the verdict."""

    claim: str
    source: str
    comparisons: list[Comparison]  # one for each γ
    outcomes: list[str]  # one for each γ
    verdict: str  # "holds", "partly" or "fails"


def resampled_scores(run: lk.Run, measure: str, counts: np.ndarray) -> np.ndarray:
    """Return the run's score in each resample, which is infinite if a drawn seed diverged.

    `counts`, of shape [resamples, seeds], says how often each resample draws each seed. The
    measure "std" is the standard deviation between seeds, averaged over the run's second half.
    """
    finite = ~run.diverged
    frequencies = counts / counts.sum(axis=1, keepdims=True)
    seed_weights = frequencies[:, finite]
    if measure == "std":
        halfway = len(run.steps) // 2
        late_errors = run.ratio_error[finite, halfway:]
        variance = seed_weights @ late_errors**2 - (seed_weights @ late_errors) ** 2
        scores = np.sqrt(np.maximum(variance, 0)).mean(axis=1)
    else:
        scores = seed_weights @ run.scores(measure)[finite]
    draws_diverged_seed = counts[:, run.diverged].any(axis=1)
    return np.where(draws_diverged_seed, np.inf, scores)


def compare(run: lk.Run, baseline: lk.Run, measure: str) -> Comparison:
    """Return the run's score divided by the baseline's, with a paired bootstrap interval.

    Both runs see the same samples under one seed, so each resample draws the same seeds for both.
    """
    n_seeds = len(run.diverged)
    rng = np.random.default_rng(0)
    resamples = rng.multinomial(n_seeds, np.full(n_seeds, 1 / n_seeds), N_RESAMPLES)
    # The first row draws every seed once, and so gives the observed quotient.
    counts = np.vstack([np.ones(n_seeds), resamples])
    scores = resampled_scores(run, measure, counts)
    baseline_scores = resampled_scores(baseline, measure, counts)
    with np.errstate(all="ignore"):
        # If both scores are infinite, both runs diverged and neither wins.
        quotients = np.where(scores == baseline_scores, 1.0, scores / baseline_scores)
    low, high = np.quantile(quotients[1:], INTERVAL_QUANTILES, method="inverted_cdf")
    return Comparison(float(quotients[0]), float(low), float(high))


def _verdict(claim: Claim, outcomes: list[str]) -> str:
    """Return "holds" if the outcomes meet the claim, else "partly" if wins outnumber losses."""
    wins = outcomes.count("win")
    losses = outcomes.count("loss")
    has_enough_wins = wins >= (claim.min_wins or 1)
    if has_enough_wins and (claim.allows_losses or losses == 0):
        return "holds"
    return "partly" if wins > losses else "fails"


def judge_claim(
    claim: Claim, runs: Sequence[lk.Run], rivals: Sequence[list[lk.Run]]
) -> ScoreboardRow:
    """Return the claim's row, given its method's run and its rivals' runs at each γ."""
    comparisons = []
    for run, rival_runs in zip(runs, rivals, strict=True):
        # The method must beat every rival, so the largest quotient decides.
        comparisons.append(max(compare(run, rival, claim.measure) for rival in rival_runs))
    outcomes = [comparison.outcome for comparison in comparisons]
    title = f"{claim.features}: {claim.description}"
    return ScoreboardRow(title, claim.source, comparisons, outcomes, _verdict(claim, outcomes))


def judge_lambda_effect(
    baselines: Sequence[lk.Run], alternatives: Sequence[list[lk.Run]], measure: str
) -> ScoreboardRow:
    """Return the row on "λ matters little", given one method's runs at λ = 1 and at other λ.

    Both sequences have one entry for each γ.
    """
    comparisons = []
    for baseline, alternative_runs in zip(baselines, alternatives, strict=True):
        # The λ that changes the error most, up or down, decides.
        changes = [compare(run, baseline, measure) for run in alternative_runs]
        comparisons.append(max(changes, key=lambda change: change.fold_change))
    outcomes = [comparison.effect_size for comparison in comparisons]
    if "large" in outcomes:
        verdict = "fails"
    elif "unsure" in outcomes:
        verdict = "partly"
    else:
        verdict = "holds"
    title = f"λ matters little to {baselines[0].label}"
    source = LAMBDA_CLAIM_SOURCES[baselines[0].method]
    return ScoreboardRow(title, source, comparisons, outcomes, verdict)
