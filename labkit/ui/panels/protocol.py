"""Panels on the paper's protocol: the map of settings, and the scoreboard."""

from functools import cache
from typing import Any

import numpy as np

from labkit.lessons import chain_grid, scoreboard
from labkit.plots import figures
from labkit.plots.charts import Axis, Cells, Chart, ColourPlot, ColourScale, Curve, Mark
from labkit.results import Sweep
from labkit.solvers.sweeps import silent_sweep
from labkit.tasks.boyan import boyan_chain
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of
from labkit.ui.panels import comparison
from labkit.ui.show_code import call

RATES, LAMBDAS = 2.0 ** np.arange(-12, 0), 2.0 ** np.arange(-4, 4)
BEST = figures.CROSS._replace(color="#ff2a7f", marker="*", markersize=16)
GOOD, EVEN, BAD = "#bcdcf0", "#eeeeee", "#f6cfb0"
COLOURS = {"win": GOOD, "small": GOOD, "tie": EVEN, "unsure": EVEN, "loss": BAD, "large": BAD}
COLOURS |= {"holds": GOOD, "partly": EVEN, "fails": BAD}


@panel_of(
    gamma=controls.GAMMA, method=controls.METHOD, features=controls.FEATURES, by=controls.CRITERION
)
def map_panel(
    gamma: float = 0.5, method: str = "gradientdice", features: str = "tabular", by: str = "auc"
) -> Frame:
    """A map of one method's ratio error over 12 learning rates and 8 values of λ, at 10 seeds,
    with the best setting starred and those that diverge crossed out.
    """
    settings = {"features": features, "lam": LAMBDAS.tolist(), "lr": RATES.tolist(), "seeds": 10}
    grid = silent_sweep(boyan_chain(gamma), method, **settings)
    scores = np.array([run.scores(by).mean() for run in grid]).reshape(len(LAMBDAS), len(RATES))
    best, (rows, columns) = grid.best(by), np.nonzero(np.isinf(scores))
    lr, lam = best.settings["lr"], best.settings["lam"]
    has_lambda = method != "dualdice"
    tied = np.array([lam]) if has_lambda else LAMBDAS
    lost = np.reshape([run.diverged.sum() for run in grid], scores.shape)
    data = {"x": RATES, "y": LAMBDAS[:, None], "seeds": settings["seeds"], "diverged": lost}
    marks: list[Mark] = [
        ColourPlot("ratio error", np.log2(RATES), np.log2(LAMBDAS), scores, data),
        Curve(
            "some seeds diverged",
            np.log2(RATES[columns]),
            np.log2(LAMBDAS[rows]),
            figures.CROSS,
            data=None,
        ),
        Curve("best", np.log2([lr] * len(tied)), np.log2(tied), BEST, data={"x": lr, "y": tied}),
    ]

    def powers(label: str, low: int, high: int) -> Axis:
        ticks = tuple((p, f"1/{2**-p}" if p < 0 else str(2**p)) for p in range(low, high + 1))
        return Axis(label, low - 0.5, high + 0.5, ticks=ticks)

    x, y = powers("learning rate", -12, -1), powers("λ", -4, 3)
    chart = Chart(best.label, x, y, marks, _shades(scores[np.isfinite(scores)]))
    setting = f"learning rate 1/{1 / lr:g}" + f" and λ = {lam:g}" * has_lambda
    headline = (
        f"γ = {gamma:g}. Best: {best.format_mean(best.scores(by), 2)} at {setting}. "
        f"Diverged: {len(rows)} of {scores.size} settings."
    )
    notes = [] if has_lambda else [comparison.NO_LAMBDA.replace("that slider", "that axis")]
    return Frame(
        [chart],
        headline,
        notes,
        call("lk.sweep", call("lk.boyan_chain", gamma), method, **settings),
    )


def _shades(scores: np.ndarray) -> ColourScale:
    """Whole powers of ten around the scores. At most four, as a run may be on the brink."""
    low = 10 ** np.floor(np.log10(scores.min()))
    high = min(10 ** np.ceil(np.log10(scores.max())), 1e4 * low)
    return ColourScale("ratio error", low, high, "log", open_ended=bool(scores.max() > high))


cached_protocol = cache(chain_grid.protocol)


@panel_of(
    by=controls.menu("choose by", {"auc": "area under the curve", "final": "final error"}),
    rates=controls.menu("rates", ["constant", "decaying"]),
)
def scoreboard_panel(grid: Sweep | None = None, by: str = "auc", rates: str = "constant") -> Frame:
    """A table of the paper's claims against the six γ. Each cell gives the outcome and a 95%
    interval for GradientDICE's figure divided by its rival's; the last column is the verdict.

    `grid` holds the protocol at decay 0, at 0.75 or at both. What it lacks is run when needed.
    """

    def judged(by: str, decay: float) -> list[scoreboard.Verdict]:
        lacking = grid is None or (
            isinstance(grid, Sweep) and all(r.settings["decay"] != decay for r in grid)
        )
        return scoreboard.verdicts(cached_protocol(decay) if lacking else grid, by, decay)

    verdicts, usual = (
        judged(by, chain_grid.DECAYING if rates == "decaying" else 0.0),
        judged("auc", 0.0),
    )
    rows, moved = [], []
    for row, (verdict, before) in enumerate(zip(verdicts, usual, strict=True)):
        cells = [
            (f"{outcome}{'*' * (outcome != was)}\n{comparison.interval()}", COLOURS[outcome])
            for comparison, outcome, was in zip(
                verdict.comparisons, verdict.outcomes, before.outcomes, strict=True
            )
        ]
        changed = verdict.verdict != before.verdict
        cells.append((verdict.verdict + "*" * changed, COLOURS[verdict.verdict]))
        data: dict[str, Any] = {"x_axis": "γ", "x": chain_grid.GAMMAS, "y_axis": "quotient"}
        data |= dict(zip(("y", "low", "high"), np.transpose(verdict.comparisons), strict=True))
        data |= {"outcome": verdict.outcomes, "verdict": verdict.verdict, "paper": verdict.said}
        rows.append(Cells(verdict.claim, row, cells, data))
        moved += [verdict.claim] * changed
    columns = tuple(enumerate([*(f"γ = {gamma:g}" for gamma in chain_grid.GAMMAS), "the claim"]))
    claims = tuple(enumerate(f"{v.claim}\n(paper: {v.said})" for v in verdicts))
    x, y = Axis("", -0.5, 6.5, ticks=columns), Axis("", len(rows) - 0.5, -0.5, ticks=claims)
    chart = Chart(
        "Below 1, GradientDICE is better. In the λ rows, 1 is no effect.", x, y, rows, height=1.35
    )
    notes = ["* differs from area under the curve with constant rates."] * (verdicts is not usual)
    notes += [f"Verdicts that moved: {'; '.join(moved)}."] * bool(moved)
    found = [verdict.verdict for verdict in verdicts]
    held, partly, failed = map(found.count, ("holds", "partly", "fails"))
    headline = f"Of {len(found)} rows: {held} hold, {partly} hold in part, {failed} fail."
    return Frame([chart], headline, notes)
