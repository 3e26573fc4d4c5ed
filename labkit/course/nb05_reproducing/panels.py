"""Panels on the paper's protocol: a heat map of one method's settings, and the scoreboard."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course import comparison
from labkit.course.nb05_reproducing import paper
from labkit.course.nb05_reproducing.claims import MIN_WINNING_FACTOR, ScoreboardRow
from labkit.plots import Axis, Cells, Chart, ColourPlot, ColourScale, Curve, Mark
from labkit.ui import Call, Frame, call, controls, live

# The heat map trains every combination of the default rate and λ, times these powers of two.
RATE_EXPONENTS = np.arange(-7, 5)
LAMBDA_EXPONENTS = np.arange(-4, 4)
MAX_MAP_SEEDS = 10
MAX_MAP_SAMPLES = 1_000_000  # for each run. The whole map then takes a second or two
MANY_ROWS = 1000  # on more, measuring takes longer than training, so a run is measured less often
FEW_POINTS = 11
CHAIN = lk.boyan_chain(0.5)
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


def _power_of_two(exponent: int) -> str:
    if abs(exponent) > 13:  # a longer label would touch the next
        return f"2^{exponent}"
    return f"1/{2**-exponent}" if exponent < 0 else str(2**exponent)


def _log2_axis(label: str, values: np.ndarray) -> Axis:
    """Return an axis whose positions are exponents, and whose labels are those powers of two."""
    exponents = np.log2(values).round().astype(int).tolist()
    ticks = tuple((exponent, _power_of_two(exponent)) for exponent in exponents)
    return Axis(label, exponents[0] - 0.5, exponents[-1] + 0.5, ticks=ticks)


def _colour_scale(label: str, scores: np.ndarray) -> ColourScale:
    """Return a log colour scale that begins at the best score."""
    finite_scores = scores[np.isfinite(scores) & (scores > 0)]
    low = float(finite_scores.min()) if finite_scores.size else 1.0
    largest = finite_scores.max(initial=low)
    high = float(min(COLOUR_RANGE * low, max(largest, 2 * low)))
    return ColourScale(label, low, high, "log", open_ended=bool(largest > high))


def _heat_map(
    grid: lk.Sweep, by: str, rates: np.ndarray, lambdas: np.ndarray, best_lambdas: np.ndarray
) -> Chart:
    """Return a chart of each setting's score, with the best and the diverged marked."""
    shape = (len(lambdas), len(rates))
    scores = np.reshape([run.scores(by).mean() for run in grid], shape)
    best = grid.best(by)
    x_positions = np.log2(rates)
    y_positions = np.log2(lambdas)
    exported = {
        "x": rates,
        "y": lambdas[:, None],
        "seeds": len(best.diverged),
        "diverged": np.reshape([run.diverged.sum() for run in grid], shape),
    }
    label = best.truth.error_name
    colours = ColourPlot(label, x_positions, y_positions, scores, exported)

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

    x_axis = _log2_axis("learning rate", rates)
    y_axis = _log2_axis("penalty λ", lambdas)
    marks: list[Mark] = [colours, crosses, stars]
    return Chart(best.label, x_axis, y_axis, marks, _colour_scale(label, scores))


def _task_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    task = values.get("task") or CHAIN
    features = lk.settings_of(task, "gradientdice", lr=0, steps=1)["features"]
    return {"gamma": task.gamma, "features": features}


def _features_menu(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a menu of the features that the task has, unless the user has given their own."""
    task = values["task"] or CHAIN
    if not isinstance(values["features"], str | None):
        return {}
    names = []
    for name in ("tabular", "inverse_model", "tailored", "linear"):
        with suppress(ValueError):
            names.append(lk.settings_of(task, "gradientdice", features=name)["features"])
    return {"features": controls.menu("features", names)}


@live(
    presets=_task_defaults,
    controls_of=_features_menu,
    gamma=controls.GAMMA,
    method=controls.METHOD,
    by=controls.CRITERION,
)
def map_panel(
    gamma: float | None = None,
    method: str | lk.Method = "gradientdice",
    features: Any = None,
    by: str = "auc",
    task: Any = None,
    **parameters: float,
) -> Frame:
    """A heat map of one method's error at 12 learning rates and 8 values of λ, around its defaults.
    A star marks the best setting, and a cross marks each setting where some seeds diverge.

    `task` is any task, by default Boyan's Chain. Each setting gets up to 10 seeds.
    """
    assert gamma is not None  # the presets have filled it in
    task_code = Call("at", [gamma], owner=task) if task else call("lk.boyan_chain", gamma)
    task = (task or CHAIN).at(gamma)
    steps, notes = comparison.steps_and_notes(task, features, MAX_MAP_SAMPLES)
    default = lk.settings_of(task, method, features=features, steps=steps)
    rates = 2.0 ** (round(np.log2(default["lr"])) + RATE_EXPONENTS)
    lambdas = default["lam"] * 2.0**LAMBDA_EXPONENTS
    settings: dict[str, Any] = {
        "features": features,
        "lam": lambdas.tolist(),
        "lr": rates.tolist(),
        "steps": steps,
        "points": default["points"] if len(task.evaluation_rows) <= MANY_ROWS else FEW_POINTS,
        "seeds": min(len(default["seeds"]), MAX_MAP_SEEDS),
        **parameters,
    }
    grid = lk.sweep(task, method, progress=False, **settings)
    best = grid.best(by)

    best_setting = f"learning rate {_power_of_two(round(np.log2(best.settings['lr'])))}"
    if method == "dualdice":
        best_lambdas = lambdas  # all are equally good
        notes.append(f"{best.label} has no λ, so every row is the same.")
    else:
        best_lambdas = np.array([best.settings["lam"]])
        best_setting += f" and λ = {best.settings['lam']:g}"

    n_diverged = sum(run.diverged.any() for run in grid)
    headline = (
        f"γ = {gamma:g}. Lowest {paper.CRITERION_NAMES[by]}: "
        f"{best.format_mean(best.scores(by), 2)}, at {best_setting}. "
        f"Diverged: {n_diverged} of {len(grid)} settings."
    )
    chart = _heat_map(grid, by, rates, lambdas, best_lambdas)
    code = call("lk.sweep", task_code, method, **settings)
    return Frame([chart], headline, notes, code, warnings=task.warnings)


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
