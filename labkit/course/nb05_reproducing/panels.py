"""Panels on the paper's protocol: a heat map of one method's settings, and the scoreboard."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course.nb05_reproducing import paper
from labkit.course.nb05_reproducing.claims import MIN_WINNING_FACTOR, ScoreboardRow
from labkit.plots import Axis, Cells, Chart, ColourPlot, ColourScale, Curve, Mark
from labkit.ui import Frame, call, controls, live

# The heat map trains every combination of these powers of two, with this many seeds.
RATE_EXPONENTS = range(-12, 0)
LAMBDA_EXPONENTS = range(-4, 4)
LEARNING_RATES = 2.0 ** np.array(RATE_EXPONENTS)
LAMBDAS = 2.0 ** np.array(LAMBDA_EXPONENTS)
N_MAP_SEEDS = 10
# The colours span this factor from the best score, so that they separate the good settings.
COLOUR_RANGE = 20
BEST_STYLE = plots.CROSS._replace(color="#ff2a7f", marker="*", markersize=16)

# The background of a scoreboard cell says whether the cell supports its claim.
SUPPORTS = "#bcdcf0"
NEUTRAL = "#eeeeee"
CONTRADICTS = "#f6cfb0"
CELL_COLOURS = {
    "win": SUPPORTS,
    "small": SUPPORTS,
    "holds": SUPPORTS,
    "tie": NEUTRAL,
    "unsure": NEUTRAL,
    "partly": NEUTRAL,
    "loss": CONTRADICTS,
    "large": CONTRADICTS,
    "fails": CONTRADICTS,
}

# Parts of the usual height of a figure, for the scoreboard's title and labels, and for each row.
MARGIN_HEIGHT = 0.225
ROW_HEIGHT = 0.125


def _log2_axis(label: str, exponents: range) -> Axis:
    """Return an axis whose positions are exponents, and whose labels are those powers of two."""
    ticks = []
    for exponent in exponents:
        text = f"1/{2**-exponent}" if exponent < 0 else str(2**exponent)
        ticks.append((exponent, text))
    return Axis(label, exponents[0] - 0.5, exponents[-1] + 0.5, ticks=tuple(ticks))


def _colour_scale(scores: np.ndarray) -> ColourScale:
    """Return a log colour scale that begins at the best score."""
    finite_scores = scores[np.isfinite(scores)]
    low = float(finite_scores.min())
    high = float(min(COLOUR_RANGE * low, max(finite_scores.max(), 2 * low)))
    return ColourScale("ratio error", low, high, "log", open_ended=bool(finite_scores.max() > high))


def _heat_map(grid: lk.Sweep, scores: np.ndarray, best: lk.Run, best_lambdas: np.ndarray) -> Chart:
    """Return a chart of `scores`, [λ, learning rate], with the best and the diverged marked."""
    x_positions = np.log2(LEARNING_RATES)
    y_positions = np.log2(LAMBDAS)
    n_diverged = np.reshape([run.diverged.sum() for run in grid], scores.shape)
    exported = {
        "x": LEARNING_RATES,
        "y": LAMBDAS[:, None],
        "seeds": N_MAP_SEEDS,
        "diverged": n_diverged,
    }
    colours = ColourPlot("ratio error", x_positions, y_positions, scores, exported)

    rows, columns = np.nonzero(np.isinf(scores))
    crosses = Curve(
        "some seeds diverged", x_positions[columns], y_positions[rows], plots.CROSS, data=None
    )

    best_rate = best.settings["lr"]
    stars = Curve(
        "best setting",
        np.log2(np.full(len(best_lambdas), best_rate)),
        np.log2(best_lambdas),
        BEST_STYLE,
        data={"x": best_rate, "y": best_lambdas},
    )

    x_axis = _log2_axis("learning rate", RATE_EXPONENTS)
    y_axis = _log2_axis("penalty λ", LAMBDA_EXPONENTS)
    marks: list[Mark] = [colours, crosses, stars]
    return Chart(best.label, x_axis, y_axis, marks, _colour_scale(scores))


@live(
    gamma=controls.GAMMA,
    method=controls.METHOD,
    features=controls.FEATURES,
    by=controls.CRITERION,
    pins=False,
)
def map_panel(
    gamma: float = 0.5, method: str = "gradientdice", features: str = "tabular", by: str = "auc"
) -> Frame:
    """A heat map of one method's ratio error at 12 learning rates and 8 values of λ, with 10 seeds
    each. A star marks the best setting, and a cross marks each setting where some seeds diverge.
    """
    settings: dict[str, Any] = {
        "features": features,
        "lam": LAMBDAS.tolist(),
        "lr": LEARNING_RATES.tolist(),
        "seeds": N_MAP_SEEDS,
    }
    grid = lk.sweep(lk.boyan_chain(gamma), method, progress=False, **settings)
    mean_scores = [run.scores(by).mean() for run in grid]
    scores = np.reshape(mean_scores, (len(LAMBDAS), len(LEARNING_RATES)))
    best = grid.best(by)

    best_setting = f"learning rate 1/{1 / best.settings['lr']:g}"
    notes = []
    if method in paper.METHODS_WITH_LAMBDA:
        best_lambdas = np.array([best.settings["lam"]])
        best_setting += f" and λ = {best.settings['lam']:g}"
    else:
        best_lambdas = LAMBDAS  # all are equally good
        notes.append(f"{best.label} has no λ, so every row is the same.")

    score_name = paper.CRITERION_NAMES[by]
    headline = (
        f"γ = {gamma:g}. Lowest {score_name}: {best.format_mean(best.scores(by), 2)}, "
        f"at {best_setting}. Diverged: {np.isinf(scores).sum()} of {scores.size} settings."
    )
    chart = _heat_map(grid, scores, best, best_lambdas)
    code = call("lk.sweep", call("lk.boyan_chain", gamma), method, **settings)
    return Frame([chart], headline, notes, code)


def _schedules(grid: lk.Sweep | None) -> dict[str, float]:
    """Return the decay of each choice in the menu. "Decaying" is the grid's own, if it has one."""
    decays = [] if grid is None else paper.decays_of(paper.check_grid(grid))
    own_decays = [decay for decay in decays if decay > 0]
    if paper.DECAY in own_decays or not own_decays:
        return {"constant": 0.0, "decaying": paper.DECAY}
    if len(own_decays) > 1:
        raise ValueError(f"grid has the decays {own_decays}: pass grid.select(decay=…) for one")
    return {"constant": 0.0, "decaying": own_decays[0]}


def _default_schedule(values: Mapping[str, Any]) -> dict[str, str]:
    """Return the schedule that the panel opens on: one that the user's grid has."""
    grid = values.get("grid")
    has_constant_rates = grid is None or 0 in paper.decays_of(paper.check_grid(grid))
    return {"rates": "constant" if has_constant_rates else "decaying"}


def _scoreboard_rows(grid: lk.Sweep | None, by: str, decay: float) -> list[ScoreboardRow]:
    """Return the scoreboard's rows. Run the protocol if `grid` has no runs with this decay."""
    if grid is None:
        grid = paper.cached_protocol(decay)
    return paper.scoreboard_rows(paper.with_decay(grid, decay), by, decay)


def _flag_if_changed(text: str, default_text: str) -> str:
    """Return the text, followed by an asterisk if the default choices give another text."""
    return text if text == default_text else f"{text}*"


def _row_cells(index: int, row: ScoreboardRow, default_row: ScoreboardRow) -> Cells:
    """Return one row of the table: a cell for each γ, and then the verdict."""
    cells = []
    for column, outcome in enumerate(row.outcomes):
        text = _flag_if_changed(outcome, default_row.outcomes[column])
        comparison = row.comparisons[column]
        if outcome == "tie" and not comparison.may_be_equal:  # the interval alone would not say why
            text += f" (<{MIN_WINNING_FACTOR - 1:.0%})"
        cells.append((f"{text}\n{comparison.format_interval()}", CELL_COLOURS[outcome]))
    cells.append((_flag_if_changed(row.verdict, default_row.verdict), CELL_COLOURS[row.verdict]))

    quotients, lows, highs = np.transpose(row.comparisons)
    exported = {
        "x_axis": "γ",
        "x": paper.GAMMAS,
        "y_axis": "quotient",
        "y": quotients,
        "low": lows,
        "high": highs,
        "outcome": row.outcomes,
        "verdict": row.verdict,
        "paper": row.source,
    }
    return Cells(row.claim, index, cells, exported)


def _scoreboard_chart(rows: list[ScoreboardRow], default_rows: list[ScoreboardRow]) -> Chart:
    """Return the scoreboard as a table, with asterisks where it differs from `default_rows`."""
    column_labels = [f"γ = {gamma:g}" for gamma in paper.GAMMAS]
    column_labels.append("verdict")
    row_labels = [f"{row.claim}\n({row.source})" for row in rows]
    x_axis = Axis("", -0.5, len(column_labels) - 0.5, ticks=tuple(enumerate(column_labels)))
    y_axis = Axis("", len(row_labels) - 0.5, -0.5, ticks=tuple(enumerate(row_labels)))
    marks = [_row_cells(index, row, default_rows[index]) for index, row in enumerate(rows)]
    title = "Below 1 supports the claim. In the λ rows, 1 means no effect."
    return Chart(title, x_axis, y_axis, marks, height=MARGIN_HEIGHT + ROW_HEIGHT * len(rows))


@live(
    presets=_default_schedule,
    by=controls.CRITERION,
    rates=controls.menu("rate schedule", ["constant", "decaying"]),
    pins=False,
)
def scoreboard_panel(
    grid: lk.Sweep | None = None, by: str = "auc", rates: str | None = None
) -> Frame:
    """A table with a row for each of the paper's claims and a column for each γ. Each cell gives
    the outcome, and a 95% confidence interval for GradientDICE's score divided by its rival's.
    The last column gives the verdict.

    `grid` holds the protocol with constant rates, with one decay, or with both. The panel opens on
    the grid's own runs, and runs the other schedule when you choose it.
    """
    assert rates is not None  # the presets have filled it in
    decays = _schedules(grid)
    default_rates = _default_schedule({"grid": grid})["rates"]
    rows = _scoreboard_rows(grid, by, decays[rates])
    default_rows = _scoreboard_rows(grid, "auc", decays[default_rates])

    counts = Counter(row.verdict for row in rows)
    headline = (
        f"Verdicts in the {len(rows)} rows. Holds: {counts['holds']}. "
        f"Holds partly: {counts['partly']}. Fails: {counts['fails']}."
    )
    notes = []
    if rates == "decaying":
        notes.append(f"The decay is {decays[rates]:g}.")
    if grid is not None and decays[rates] not in paper.decays_of(grid):
        notes.append(f"Your grid has no {rates} rates, so its settings were run again with them.")
    if by != "auc" or rates != default_rates:
        notes.append(
            "An asterisk (*) marks a result that differs from the one at the default choices: "
            f"area under the curve, and {default_rates} rates."
        )
    changed_claims = []
    for row, default_row in zip(rows, default_rows, strict=True):
        if row.verdict != default_row.verdict:
            changed_claims.append(row.claim)
    if changed_claims:
        notes.append(f"Verdicts that changed: {'; '.join(changed_claims)}.")
    return Frame([_scoreboard_chart(rows, default_rows)], headline, notes)
