"""A verdict on each claim of the paper's §5.1."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from labkit._util.display import Table, format_value
from labkit.lessons.chain_grid import (
    GAMMAS,
    OTHER_LAMBDAS,
    other_lambdas,
    protocol_winners,
    winners,
)
from labkit.methods import PAPER_METHODS
from labkit.results import Run, Sweep

RESAMPLES = 2000
MARGIN = 1.05  # a smaller difference is a tie, however sure we are of it
LITTLE = 2.0  # λ matters little if it moves the error by less than this factor


def statistic(run: Run, measure: str, counts: np.ndarray) -> np.ndarray:
    """The measure in each resample, given how often each seed is drawn: [resamples, seeds]."""
    shares, lost = counts / counts.sum(axis=1, keepdims=True), run.diverged
    if measure == "spread":  # the standard deviation between seeds, over the second half of the run
        late = run.ratio_error[~lost, len(run.steps) // 2 :]
        variance = shares[:, ~lost] @ late**2 - (shares[:, ~lost] @ late) ** 2
        found = np.sqrt(np.maximum(variance, 0)).mean(axis=1)
    else:
        found = shares[:, ~lost] @ run.scores(measure)[~lost]
    return np.where(counts[:, lost].any(axis=1), np.inf, found)


class Comparison(NamedTuple):
    """One figure ÷ another, with a 95% interval from resampling the seeds in pairs."""

    ratio: float
    low: float
    high: float

    @property
    def outcome(self) -> str:
        if self.low <= 1 <= self.high or 1 / MARGIN < self.ratio < MARGIN:
            return "tie"
        return "win" if self.ratio < 1 else "loss"

    @property
    def effect(self) -> str:
        if self.low > 1 / LITTLE and self.high < LITTLE:
            return "small"
        return "large" if self.high < 1 / LITTLE or self.low > LITTLE else "unsure"

    def interval(self) -> str:
        return "–".join(f"{b:.2f}" if b < 10 else format_value(b, 2) for b in (self.low, self.high))


def compare(ours: Run, theirs: Run, measure: str) -> Comparison:
    seeds = len(ours.diverged)
    resamples = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLES)
    above, below = (
        statistic(r, measure, np.vstack([np.ones(seeds), resamples])) for r in (ours, theirs)
    )
    with np.errstate(all="ignore"):
        ratios = np.where(above == below, 1.0, above / below)  # if both diverge, neither wins
    low, high = np.quantile(ratios[1:], [0.025, 0.975], method="inverted_cdf")
    return Comparison(float(ratios[0]), float(low), float(high))


class Claim(NamedTuple):
    words: str
    features: str
    rivals: tuple[str, ...]
    measure: str
    wins: int  # of six. The paper's text has lost two of its counts; "some" is read as at least 1
    never_worse: bool

    @property
    def said(self) -> str:
        wins = f"{self.wins} wins" if self.wins > 1 else "some wins"
        return wins + (", no loss" if self.never_worse else "")


CLAIMS = (
    Claim("table: faster than both", "tabular", ("gendice", "dualdice"), "auc", 5, False),
    Claim("table: steadier than GenDICE", "tabular", ("gendice",), "spread", 4, False),
    Claim("table: ends below GenDICE", "tabular", ("gendice",), "final", 4, True),
    Claim("table: ends below DualDICE", "tabular", ("dualdice",), "final", 5, True),
    Claim("linear: steadier than GenDICE", "linear", ("gendice",), "spread", 1, True),
    Claim("linear: ends below GenDICE", "linear", ("gendice",), "final", 1, True),
    Claim("linear: faster than DualDICE", "linear", ("dualdice",), "auc", 4, True),
)


@dataclass(frozen=True)
class Verdict:
    claim: str
    said: str
    comparisons: list[Comparison]  # one for each γ
    outcomes: list[str]
    verdict: str  # "holds", "partly" or "fails"


def _judged(claim: Claim, outcomes: list[str]) -> str:
    """A claim holds in part if it falls short of the paper's count but wins more than it loses."""
    wins, losses = outcomes.count("win"), outcomes.count("loss")
    if wins >= claim.wins and not (claim.never_worse and losses):
        return "holds"
    return "partly" if wins > losses else "fails"


@lru_cache(maxsize=8)
def verdicts(grid: Sweep, by: str, decay: float) -> list[Verdict]:
    best, found = protocol_winners(grid, by, decay), []
    for claim in CLAIMS:
        comparisons = []
        for gamma in GAMMAS:
            ours, *rivals = (
                best[m, claim.features, gamma, 1.0] for m in ("gradientdice", *claim.rivals)
            )
            comparisons.append(max(compare(ours, rival, claim.measure) for rival in rivals))
        outcomes = [each.outcome for each in comparisons]
        verdict = _judged(claim, outcomes)
        found.append(Verdict(claim.words, claim.said, comparisons, outcomes, verdict))

    others = winners(other_lambdas(decay), by, decay)
    for method in PAPER_METHODS[:2]:
        comparisons = []
        for gamma in GAMMAS:
            usual = best[method, "tabular", gamma, 1.0]
            moved = [
                compare(others[method, "tabular", gamma, lam], usual, by) for lam in OTHER_LAMBDAS
            ]
            comparisons.append(
                max(moved, key=lambda c: max(c.ratio, 1 / c.ratio if c.ratio else np.inf))
            )
        outcomes = [each.effect for each in comparisons]
        words = f"λ matters little to {usual.label}"
        verdict = "fails" if "large" in outcomes else "partly" if "unsure" in outcomes else "holds"
        said = "cites this" if method == "gendice" else "no claim"
        found.append(Verdict(words, said, comparisons, outcomes, verdict))
    return found


def scoreboard(grid: Sweep, *, by: str = "auc", decay: float = 0.0) -> Table:
    """Each claim of §5.1 beside what we measure, with settings chosen from `grid` by `by`."""
    rows = []
    protocol_winners(grid, by, decay)  # checks the arguments
    for verdict in verdicts(grid, by, decay):
        counts = (
            f"{name} {verdict.outcomes.count(name)}" for name in dict.fromkeys(verdict.outcomes)
        )
        rows.append([verdict.claim, verdict.said, ", ".join(counts), verdict.verdict])
    header = ["claim", "the paper", "measured, of six γ", "verdict"]
    return Table(f"Settings chosen by {by}, decay {decay:g}", header, rows)
