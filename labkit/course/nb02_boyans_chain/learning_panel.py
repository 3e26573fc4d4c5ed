"""The learning panel: one run, drawn on its MDP, which the reader can play and step through."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course import comparison, drawing
from labkit.course.drawing import Grid, Row
from labkit.course.nb02_boyans_chain import learning_history as history
from labkit.course.nb02_boyans_chain.learning_history import SINGLE_STEPS, Recording
from labkit.plots import Axis, Chart, ColourScale, Curve, Mark, Note, Style, format_value
from labkit.ui import Call, Frame, call, controls, live

CHAIN = lk.boyan_chain(0.5)
HEIGHT = 1.17  # of the figure. With its controls, the panel then fits a laptop's screen
TARGET_LABEL = "should be: τ*, δ/d, mean τ − 1"
NOTE_WIDTH = 0.3  # of a slope's text, as a share of its chart
NOTE_HEIGHTS = (1, 0, 0.2)  # a slope's text takes the first of these at which it has room
ROLES = {"data pair": "#E69F00", "next pair": "#AA4499", "first pair": "#117733"}
CRITIC_ENDS = (0.5, 1, 2, 5, 10, 30, 100, 1000)  # few, so that the axis seldom moves
OTHER_CRITIC_NOTE = "The critic's bars are GradientDICE's target."


class _Change(NamedTuple):
    """What one of the five slopes does in a single step."""

    symbol: str
    pair: int | None  # None for η
    slope: float
    direction: float  # the ratio descends its slope, and the others ascend theirs

    def __str__(self) -> str:
        arrow = "↑" if self.direction > 0 else "↓" if self.direction < 0 else "stays"
        slope = f"{self.slope + 0:.2g}".replace("-", "−")
        return f"{self.symbol} {arrow}  slope {slope}"


def _changes(recording: Recording, method: Any, step: int) -> list[_Change]:
    """Return the changes of τ, f, f′, f₀ and η, or none if this is not one of the single steps."""
    if not 1 <= step <= SINGLE_STEPS:
        return []
    pair, next_pair, first_pair = recording.triples[step - 1].tolist()
    slopes = lk.theory.slopes(method, recording.sample(step), **recording.run.parameters)
    return [
        _Change("τ", pair, slopes.ratio, -slopes.ratio),
        _Change("f", pair, slopes.f, slopes.f),
        _Change("f′", next_pair, slopes.f_next, slopes.f_next),
        _Change("f₀", first_pair, slopes.f_first, slopes.f_first),
        _Change("η", None, slopes.eta, slopes.eta),
    ]


def _lit_pairs(changes: list[_Change]) -> list[tuple[str, str, list[Any]]]:
    """Return each role in the sample, its colour, and its pair in a list. That may be empty."""
    pairs = [[change.pair] for change in changes[1:4]] or [[], [], []]
    return list(zip(ROLES, ROLES.values(), pairs, strict=True))


def _symmetric_axis(label: str, *values: np.ndarray) -> Axis:
    """Return an axis around 0 that holds nearly all of these values."""
    sizes = abs(np.concatenate([each.ravel() for each in values]))
    size = np.quantile(sizes[np.isfinite(sizes)], 0.995)
    end = next((end for end in CRITIC_ENDS if 1.15 * end >= size), CRITIC_ENDS[-1])
    ticks = tuple((tick, plots.tick_label(tick)) for tick in (-end, 0, end))
    return Axis(label, -1.15 * end, 1.15 * end, ticks=ticks)


def _time_charts(recording: Recording, index: int, changes: list[_Change]) -> list[Chart]:
    """Return the error and η against steps, with a line at the step that is shown."""
    steps = recording.steps
    label = recording.run.label
    style = plots.style_of(recording.run.method).line()
    ticks = tuple((tick, plots.tick_label(tick)) for tick in (0, 10, 1000, 100_000))
    x = Axis("steps", 0, int(steps[-1]), "symlog", ticks)

    def now(y: Axis) -> Curve:
        return plots.vertical_line("this step", steps[index], y, in_legend=False)

    naive_error = recording.task.naive_error
    y = Axis("ratio error", 0.01, 30, "log").widened_to(recording.error, naive_error, max_steps=1)
    naive = plots.horizontal_line("naive", x, naive_error, plots.NAIVE)
    error_marks = [Curve(label, steps, recording.error, style), naive, now(y)]
    unlabelled = x._replace(label="", ticks=tuple((tick, "") for tick, _ in ticks))
    error_chart = Chart("", unlabelled, y, error_marks, height=HEIGHT, area=(0, 2, 2, 1))

    y = _symmetric_axis("η", recording.eta, recording.excess_mean)
    eta_marks: list[Mark] = [
        Curve(TARGET_LABEL, steps, recording.excess_mean, plots.TRUE_BARS._replace(linewidth=5)),
        Curve(label, steps, recording.eta, style._replace(linewidth=1.2)),
        now(y),
        *(Note(str(change), 0.98, 0.97, "right") for change in changes[4:]),
    ]
    return [error_chart, Chart("", x, y, eta_marks, area=(2, 2, 1, 1))]


def _slope_notes(row: Row, changes: list[_Change]) -> list[Note]:
    """Return each change as text beside its pair. No two of them overlap."""
    notes: list[Note] = []
    for change in changes:
        left = row.fraction(row.positions[change.pair]) + 0.02
        if left + NOTE_WIDTH > 1:
            left -= NOTE_WIDTH
        taken = [note.y for note in notes if abs(note.x - left) < NOTE_WIDTH]
        height = next(height for height in NOTE_HEIGHTS if height not in taken)
        notes.append(Note(str(change), left, height))
    return notes


def _row_charts(row: Row, recording: Recording, index: int, changes: list[_Change]) -> list[Chart]:
    """Return the MDP, with the ratio and the critic below it. The sample's pairs are lit."""
    label = recording.run.label
    style = plots.style_of(recording.run.method)
    arrows = list(_all_arrows(row))
    bands = []
    for role, colour, pairs in _lit_pairs(changes):
        arrows += row.arrows(role, pairs, Style(colour, linewidth=3), in_legend=bool(pairs))
        x = np.repeat(row.positions[pairs], 2)
        band_style = Style(colour, linewidth=12, alpha=0.3)
        bands.append(
            Curve(role, x, [-1e4, 1e4] * len(pairs), band_style, in_legend=False, data=None)
        )

    ratio_marks: list[Mark] = [
        bands[0],
        row.bars(TARGET_LABEL, recording.task.true_ratio, plots.TRUE_BARS),
        row.dots(label, recording.ratio[index], style),
        *_slope_notes(row, changes[:1]),
    ]
    critic_marks: list[Mark] = [
        *bands,
        row.bars(TARGET_LABEL, recording.scaled_residual[index], plots.TRUE_BARS),
        row.dots(label, recording.critic[index], style),
        *_slope_notes(row, changes[1:4]),
    ]
    ratio_y = drawing.ratio_axis("ratio τ", recording.task.true_ratio)
    critic_y = _symmetric_axis("critic f", recording.critic, recording.scaled_residual)
    return [
        replace(row.diagram(arrows, area=(0, 0, 1, 2)), title=""),
        Chart("", row.axis(labelled=False), ratio_y, ratio_marks, area=(1, 0, 1, 2)),
        Chart("", row.axis(), critic_y, critic_marks, area=(2, 0, 1, 2)),
    ]


def _grid_charts(
    grid: Grid, recording: Recording, index: int, changes: list[_Change]
) -> list[Chart]:
    """Return four maps: the learned and the true ratio, the critic, and δ/d."""
    rings = []
    for role, colour, pairs in _lit_pairs(changes):
        rings.append(grid.markers(role, pairs, Style(colour).dots(7)))
    true_ratio = recording.task.true_ratio
    ratios = ColourScale("", 0.01, drawing.ratio_axis("", true_ratio).high, "log", "viridis_r")
    end = _symmetric_axis("", recording.critic, recording.scaled_residual).high
    critics = ColourScale("", -end, end, colours="coolwarm")
    ratio, critic = recording.ratio[index], recording.critic[index]
    return [
        grid.chart("learned τ", ratio, ratios._replace(bar=False), (0, 0, 3, 1), *rings),
        grid.chart("true τ*", true_ratio, ratios, (0, 1, 3, 1)),
        grid.chart("critic f", critic, critics._replace(bar=False), (0, 2, 3, 1), *rings),
        grid.chart("δ/d", recording.scaled_residual[index], critics, (0, 3, 3, 1)),
    ]


# These are the same at every step of a run.
_layout_of = lru_cache(maxsize=8)(drawing.layout_of)
_all_arrows = lru_cache(maxsize=8)(Row.all_arrows)


def _total_steps(task: Any, features: Any) -> int:
    return int(
        min(lk.settings_of(task, "gradientdice", features=features)["steps"], history.MAX_STEPS)
    )


def _controls_of(values: Mapping[str, Any]) -> dict[str, Any]:
    task = values["task"] or CHAIN
    _layout_of(task)  # refuse a large task before any training
    steps = history.kept_steps(_total_steps(task, values["features"]))
    return {"step": partial(controls.Player, steps=steps, label="step")}


def _presets(values: Mapping[str, Any]) -> dict[str, float]:
    task = values.get("task") or CHAIN
    features = values["features"]
    steps = _total_steps(task, features)
    lr = lk.settings_of(task, values["method"], features=features, steps=steps)["lr"]
    return {"gamma": task.gamma, "lr": lr}


@live(
    presets=_presets,
    controls_of=_controls_of,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=comparison.rate_slider,
    method=controls.METHOD,
)
def learning_panel(
    task: Any = None,
    gamma: float | None = None,
    lam: float = 1.0,
    lr: float | None = None,
    method: str | lk.Method = "gradientdice",
    step: int = 1,
    features: Any = "tabular",
    **parameters: float,
) -> Frame:
    """One run at one step. Left: the MDP, each pair's learned ratio against the true one, and its
    critic against δ/d. Right: the ratio error, and η against the mean ratio minus 1.

    `task` is a small finite task, by default Boyan's Chain. `method` may be your own. In the first
    20 steps, the sample's three pairs are lit, and each slope is written where it acts.
    """
    task = task or CHAIN
    total_steps = _total_steps(task, features)
    key = features if isinstance(features, str) else tuple(map(tuple, features))
    settings = {"lr": lr, "lam": lam, **parameters}
    recording = history.record(task, gamma, method, key, total_steps, **settings)
    index = int(np.searchsorted(recording.steps, step))
    changes = _changes(recording, method, step)

    layout = _layout_of(recording.task)
    charts = _time_charts(recording, index, changes)
    if isinstance(layout, Row):
        charts += _row_charts(layout, recording, index, changes)
    else:
        x = charts[-1].x
        charts = [replace(chart, x=x, area=(3, 2 * i, 2, 2)) for i, chart in enumerate(charts)]
        charts += _grid_charts(layout, recording, index, changes)

    error = recording.error[index]
    result = f"ratio error {format_value(error, 2)}" if np.isfinite(error) else "it has diverged"
    naive = format_value(recording.task.naive_error, 2)
    headline = f"γ = {gamma:g}. {recording.run.label} at step {step:,}: {result} (naive {naive})."
    notes = []
    for role, change in zip(ROLES, changes[1:4], strict=False):
        notes.append(f"{role.capitalize()}: {layout.describe(change.pair or 0)}.")
    if changes and isinstance(layout, Grid):  # there is no room for them on the maps
        notes.append(f"{'; '.join(map(str, changes))}.")
    if recording.run.method not in ("gradientdice", "projected"):
        notes.append(OTHER_CRITIC_NOTE)

    task_code = call("lk.boyan_chain", gamma) if task is CHAIN else Call("at", [gamma], owner=task)
    settings |= {"steps": total_steps, "seeds": 1}
    code = call("lk.learn", task_code, method, features, **settings, history=True)
    return Frame(charts, headline, notes, [code])
