"""Runs and limits as charts. The truth is always grey."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from labkit._util.display import NAIVE_LABEL, ROUNDING_ERROR, format_value
from labkit.plots import legends
from labkit.plots.charts import Axis, Bars, Chart, Curve, Mark, Note, Picture, Style, figure
from labkit.results import Limit, Run
from labkit.tasks.base import Truth

TRUTH = Style("#9a9a9a", linewidth=3)
TRUE_BARS = TRUTH._replace(linewidth=8, alpha=0.6)
NAIVE = Style("black", ":", linewidth=1.4)
BASELINE = Style("#8B4513", "-.", linewidth=1.4)  # the behaviour policy's own return
GUIDE = Style("black", "-", linewidth=0.8)
LIMIT = Style("#003654", (0, (7, 3)), linewidth=1.3)
CROSS = Style("black", "", "X", markersize=8)

LIMIT_LABEL = "GradientDICE's limit"


def _ticks(*positions: int) -> tuple[tuple[float, str], ...]:
    return tuple((position, str(position).replace("-", "−")) for position in positions)


RATIO = Axis("ratio τ", -1, 30, "symlog", _ticks(-10, -1, 0, 1, 3, 10, 30, 100, 1000))
RATIO_BIN_EDGES = (
    0.1,
    0.3,
    0.6,
    1,
    2,
    4,
    8,
    16,
    32,
    64,
    128,
)  # about evenly spaced on a symlog axis

WEIGHT_AXIS_ENDS = (2, 3, 5, 10, 30, 100, 300, 1000)  # few, so that the axis seldom moves
MIN_WEIGHT_DEPTH = 0.1  # below 0, so that a weight of 0 does not hide behind the x axis
MAX_LINEAR_WEIGHT = 10  # larger weights need a log scale

BAND_QUANTILES = (0.1, 0.9)  # a band covers the middle 80% of the seeds
MAX_BARS = 60  # more bars than this would overlap
MAX_DOTS = 1200  # a scatter plot is thinned to about this many dots, so that it is quick to draw
MAX_DRAWN_VALUE = 1e30  # a larger value could overflow when it is converted to pixels
STATES_PER_TICK = 4  # more labels would overlap
RELATIVE_ROUNDING = 1e-6  # an axis narrower than this share of its values would repeat its labels
GROUP_GAP = 2  # empty positions between the bars of one action and those of the next
CROSS_MARGIN = 0.03  # from the top of a chart to its crosses, as a fraction of its height

LabelledRatio = tuple[str, np.ndarray, Style]  # a label, τ for each evaluation row, and a style


# Marks and axes


def horizontal_line(label: str, x: Axis, y: float, style: Style, in_legend: bool = True) -> Curve:
    """Return a line at height `y`, across the whole of the axis `x`."""
    data = {"x_axis": None, "x": None, "y": y}
    return Curve(
        label, [x.low, x.high], [y, y], style, in_legend=in_legend, data=data, is_reference=True
    )


def vertical_line(
    label: str, x: float, y: Axis, style: Style = GUIDE, in_legend: bool = True
) -> Curve:
    """Return a line at position `x`, along the whole of the axis `y`."""
    data = {"y_axis": None, "x": x, "y": None}
    return Curve(
        label, [x, x], [y.low, y.high], style, in_legend=in_legend, data=data, is_reference=True
    )


def thin_lines(label: str, x: np.ndarray, rows: np.ndarray, style: Style) -> Curve:
    """Return one thin line for each row of `rows`, which is [lines, len(x)].

    They are joined into one curve, with a gap (NaN) after each, as that is quicker to draw. Pins
    skip it.
    """
    n_lines = len(rows)
    drawable = np.where(abs(rows) < MAX_DRAWN_VALUE, rows, np.nan)
    gaps = np.full((n_lines, 1), np.nan)
    joined_y = np.hstack([drawable, gaps]).ravel()
    joined_x = np.tile(np.append(x, np.nan), n_lines)
    data = {"x": x, "y": rows, "line": np.arange(n_lines)[:, None]}
    return Curve(label, joined_x, joined_y, style.faint(), data=data, is_reference=True)


def first_visible(values: Any, *margins: float) -> float:
    """Return the first margin around these values that is more than rounding error, or else 1."""
    rounding = ROUNDING_ERROR + RELATIVE_ROUNDING * np.abs(values).max()
    return next((float(margin) for margin in margins if margin > rounding), 1.0)


def steps_axis(steps: int) -> Axis:
    """Return an axis from 0 to this number of training steps."""
    n_intervals = 3 if steps % 3 == 0 else 2
    positions = [steps * index // n_intervals for index in range(n_intervals + 1)]
    ticks = tuple((position, f"{position:,}") for position in positions)
    return Axis("steps", 0, steps, ticks=ticks)


def pair_axis(pairs: int, action_names: Sequence[str]) -> tuple[np.ndarray, Axis, dict[str, Any]]:
    """Return the position of each state-action pair, their axis, and `data` for their curves.

    If the actions have names, the pairs are grouped by action, so that each group varies smoothly.
    """
    if not action_names:
        return np.arange(pairs), Axis("state-action pair", -0.7, pairs - 0.3), {}
    states, actions = np.divmod(np.arange(pairs), len(action_names))
    n_states = states.max() + 1
    positions = states + (n_states + GROUP_GAP) * actions

    ticks = []
    for position, state in sorted(zip(positions, states, strict=True)):
        if state % STATES_PER_TICK == 0:
            ticks.append((int(position), str(state)))
    spacing = " " * 10  # puts each part of the label under its group
    label = spacing.join(f"state, {name}" for name in action_names)
    axis = Axis(label, -1, int(positions.max()) + 1, ticks=tuple(ticks))
    data = {"x_axis": "state", "x": states, "action": np.array(action_names)[actions]}
    return positions, axis, data


def _seeds(run: Run) -> np.ndarray:
    return np.array(run.settings.get("seeds", range(len(run.diverged))))


def seed_curves(
    runs: Sequence[Run], values: Sequence[np.ndarray], deviation: bool = False
) -> list[Curve]:
    """Return for each run the curve of the mean of its `values`, [seeds, checkpoints].

    Seeds that diverge are left out, unless all of them do. The band covers the middle 80% of the
    seeds or, with `deviation`, one standard deviation on each side.
    """
    curves = []
    for run, run_values, (label, style) in zip(
        runs, values, legends.legend_entries(runs), strict=True
    ):
        mean, band = _mean_and_band(run, run_values, deviation)
        counts = {"seeds": len(run.diverged), "diverged": int(run.diverged.sum())}
        curves.append(Curve(label, run.steps, mean, style.line(), band=band, data=counts))
    return curves


def _mean_and_band(run: Run, values: np.ndarray, deviation: bool) -> tuple[np.ndarray, Any]:
    if not run.diverged.all():
        values = values[~run.diverged]
    values = np.where(np.isfinite(values), values, np.nan)
    mean = values.mean(axis=0)
    if deviation:
        std = values.std(axis=0)
        return mean, (mean - std, mean + std)
    return mean, tuple(np.quantile(values, BAND_QUANTILES, axis=0))


def divergence_label(label: str) -> str:
    """Return the label of the crosses that show where the seeds of a run diverged."""
    return f"{label} diverged"


def divergence_steps(run: Run) -> np.ndarray:
    """Return the step at which each seed that diverged was first seen to."""
    return run.steps[np.isinf(run.ratio_error[run.diverged]).argmax(axis=1)]


def divergence_marks(runs: Sequence[Run], y: Axis) -> list[Mark]:
    """Return a cross at the step where each seed diverged, and a note that counts the seeds."""
    if y.scale == "log":
        height = y.high * (y.low / y.high) ** CROSS_MARGIN
    else:
        height = y.high - CROSS_MARGIN * (y.high - y.low)

    marks: list[Mark] = []
    counts = []
    for run, (label, style) in zip(runs, legends.legend_entries(runs), strict=True):
        if not run.diverged.any():
            continue
        steps = divergence_steps(run)
        heights = [height] * len(steps)
        cross = CROSS._replace(color=style.color)
        data = {"y": np.inf, "seed": _seeds(run)[run.diverged]}
        marks.append(
            Curve(divergence_label(label), steps, heights, cross, in_legend=False, data=data)
        )
        counts.append(f"✖ {label}: {run.diverged.sum()} of {len(run.diverged)} diverged")
    if counts:
        marks.append(Note("\n".join(counts), x=0.98, y=0.92, align="right"))
    return marks


def final_ratio(run: Run) -> np.ndarray:
    """Return the mean final ratio of the seeds that did not diverge, or NaNs if all did."""
    if run.diverged.all():
        return run.ratio[0]
    return run.ratio[~run.diverged].mean(axis=0)


def final_ratios(runs: Sequence[Run]) -> list[LabelledRatio]:
    """Return each run's final ratio, in the form that `ratio_chart` takes."""
    labelled_runs = zip(runs, legends.legend_entries(runs), strict=True)
    return [(label, final_ratio(run), style) for run, (label, style) in labelled_runs]


# Charts


def error_chart(
    truth: Truth,
    runs: Sequence[Run],
    steps: int,
    limit: Limit | None = None,
    *,
    relative: bool = False,
    deviation: bool = False,
    title: str = "Error while learning",
) -> Chart:
    """Return a chart of each run's ratio error against steps.

    The error is on a log scale or, with `relative`, divided by the naive error. `deviation` is as
    in `seed_curves`.
    """
    x = steps_axis(steps)
    if relative:
        unit = truth.naive_error
        y = Axis(f"{truth.error_name} ÷ naive", 0, 1.25)
    else:
        unit = 1.0
        y = Axis(truth.error_name, 1e-3, 100, "log")
    curves = seed_curves(runs, [run.ratio_error / unit for run in runs], deviation)
    y = y.widened_to(*[curve.y for curve in curves], max_steps=2)

    marks: list[Mark] = [*curves]
    marks.append(horizontal_line(NAIVE_LABEL, x, truth.naive_error / unit, NAIVE))
    if limit is not None:
        marks.append(horizontal_line(LIMIT_LABEL, x, limit.ratio_error / unit, LIMIT))
        if limit.ratio_error / unit < y.low:
            error = format_value(limit.ratio_error, 2)
            text = f"{LIMIT_LABEL} has error {error},\nbelow this axis"
            # An error of 0 stays 0 as the sliders move, so its note need not be drawn again.
            marks.append(Note(text, in_background=error == "0"))
    marks += divergence_marks(runs, y)
    return Chart(title, x, y, marks)


def value_error_chart(truth: Truth, runs: Sequence[Run], steps: int) -> Chart:
    """Return a chart of each run's value error, as a percentage of the truth, against steps."""
    assert truth.value
    curves = seed_curves(runs, [100 * run.value_error for run in runs])
    x = steps_axis(steps)
    y = Axis("value error (%)", 0, 110).widened_to(*[curve.y for curve in curves], max_steps=2)
    naive_error = 100 * abs(truth.naive_value / truth.value - 1)
    naive_line = horizontal_line(NAIVE_LABEL, x, naive_error, NAIVE)
    return Chart("The value", x, y, [*curves, naive_line])


def value_chart(truth: Truth, runs: Sequence[Run], limit: Limit | None, y: Axis) -> Chart:
    """Return a chart of each seed's final estimate of the value, with the true and naive values."""
    n_columns = max(len(runs), 3)  # the axis is the same before the three runs have begun
    x = Axis("one dot per seed", -0.6, n_columns - 0.4, ticks=((0, ""),))
    curves = []
    if truth.value is not None:
        curves.append(horizontal_line("truth", x, truth.value, TRUTH))
    curves.append(horizontal_line(NAIVE_LABEL, x, truth.naive_value, NAIVE))
    if limit is not None:
        curves.append(horizontal_line(LIMIT_LABEL, x, limit.value, LIMIT))
    for column, (label, style) in enumerate(legends.legend_entries(runs)):
        run = runs[column]
        values = run.value[:, -1]
        positions = np.full(len(values), column)
        data = {"x_axis": "seed", "x": _seeds(run), "diverged": run.diverged.astype(int)}
        curves.append(Curve(label, positions, values, style.dots(), data=data))
    y = y.widened_to(*[curve.y for curve in curves])
    return Chart("Estimated value", x, y, curves, width=0.55)


def ratio_chart(
    truth: Truth,
    ratios: Sequence[LabelledRatio],
    title: str = "",
    row_weights: np.ndarray | None = None,
) -> Chart:
    """Return a chart that compares the ratios with the true one.

    It has a bar for each pair if there are few, and is a scatter plot if there are many. If the
    true ratio is unknown, it is the `weights_chart`. Only the bar chart uses `title`, and only the
    scatter plot uses `row_weights`.
    """
    if truth.ratio is None:
        return weights_chart(ratios)
    if len(truth.ratio) > MAX_BARS:
        return _scatter_chart(truth.ratio, ratios, row_weights)

    positions, x, data = pair_axis(len(truth.ratio), truth.action_names)
    y = RATIO.widened_to(truth.ratio, max_steps=30)  # enough steps to show all of the truth
    marks: list[Mark] = [Bars("truth", positions, truth.ratio, TRUE_BARS, data=data)]
    for label, ratio, style in ratios:
        marks.append(Curve(label, positions, ratio, style.dots(4.5), data=data))
        if (ratio < y.low).any() or (ratio > y.high).any():
            y = y._replace(low=-30, high=max(y.high, 1000))
    return Chart(title or "Final ratio of each state-action pair", x, y, marks)


def _bin_means(values: np.ndarray, bins: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return the weighted mean of the values in each bin that is not empty."""
    totals = np.bincount(bins, weights)
    sums = np.bincount(bins, values if weights is None else weights * values)
    return sums[totals > 0] / totals[totals > 0]


def _scatter_chart(
    true_ratio: np.ndarray, ratios: Sequence[LabelledRatio], row_weights: np.ndarray | None
) -> Chart:
    """Return a chart of the ratios against the true one.

    The first is shown as dots. More dots would hide each other, so each other ratio is a line
    through its means in bins of the true ratio.
    """
    ticks = _ticks(-10, -1, 0, 1, 10, 100, 1000)
    x = Axis("reference ratio", -0.2, 1000, "symlog", ticks)
    y = Axis("learned ratio", -10, 1000, "symlog", ticks)
    marks: list[Mark] = [Curve("truth", [0, x.high], [0, x.high], TRUTH, data=None)]

    stride = len(true_ratio) // MAX_DOTS
    if stride % 2 == 0:  # an even stride could pick the same action or time step every time
        stride += 1
    for label, ratio, style in ratios[:1]:
        dots = style._replace(marker=".").dots(size=3, alpha=0.35)
        marks.append(Curve(label, true_ratio[::stride], ratio[::stride], dots))

    bins = np.digitize(true_ratio, RATIO_BIN_EDGES)
    true_means = _bin_means(true_ratio, bins, row_weights)
    data = {"x_axis": f"{x.label}, mean of a bin", "y_axis": f"{y.label}, mean of a bin"}
    for label, ratio, style in ratios[1:]:
        means = _bin_means(ratio, bins, row_weights)
        marks.append(Curve(label, true_means, means, style.line(), data=data))
    return Chart("Learned against reference", x, y, marks)


def _weights_axis(weights: np.ndarray) -> Axis:
    """Return an axis that ends at the first round numbers beyond the weights."""
    weights = weights[np.isfinite(weights)]
    high = next((end for end in WEIGHT_AXIS_ENDS if end >= weights.max()), WEIGHT_AXIS_ENDS[-1])
    lows = (MIN_WEIGHT_DEPTH, 1, *WEIGHT_AXIS_ENDS)
    depth = next((end for end in lows if end >= -weights.min()), WEIGHT_AXIS_ENDS[-1])
    if max(high, depth) <= MAX_LINEAR_WEIGHT:
        return Axis(RATIO.label, -depth, high)
    return RATIO._replace(low=-depth, high=high)


def weights_chart(ratios: Sequence[LabelledRatio]) -> Chart:
    """Return a chart of each ratio's values in order, from the largest to the smallest."""
    x = Axis("share of rows, largest τ first", 1e-3, 1, "log")
    shares = np.geomspace(x.low, 1, 120)
    marks = []
    for label, ratio, style in ratios:
        marks.append(Curve(label, shares, np.quantile(ratio, 1 - shares), style.line()))
    # A curve ends on its one smallest weight, which may lie far below all the rest.
    y = _weights_axis(np.concatenate([np.ones(1), *(curve.y[:-1] for curve in marks)]))
    marks.append(horizontal_line(NAIVE_LABEL, x, 1, NAIVE))
    return Chart("The weights", x, y, marks)


# The figures that results' plot() methods return


def error_label(truth: Truth, by: str) -> str:
    """Return what `Run.errors(by)` measures."""
    if by != "value" or truth.value is None:
        return truth.error_name
    return "relative value error" if truth.value else "value error"


def run_figure(run: Run, by: str) -> Picture:
    """Return a figure of the run's error against steps, and of its final ratio."""
    truth = run.truth
    if by == "value" and truth.value is not None:
        x = steps_axis(run.steps[-1])
        (curve,) = seed_curves([run], [run.errors(by)])
        y = Axis(error_label(truth, by), 1e-3, 10, "log").widened_to(curve.y, max_steps=2)
        naive_error = abs(truth.naive_value - truth.value) / (abs(truth.value) or 1)
        marks = [curve, horizontal_line(NAIVE_LABEL, x, naive_error, NAIVE)]
        chart = Chart("Value error while learning", x, y, [*marks, *divergence_marks([run], y)])
    else:
        chart = error_chart(truth, [run], run.steps[-1])
    charts = [chart, ratio_chart(truth, final_ratios([run]))]
    return figure(charts, f"{run.label}'s error against steps, and the ratio that it ends with.")


def limit_chart(limit: Limit) -> Chart:
    """Return a chart of the ratio at GradientDICE's limit."""
    ratios = [(LIMIT_LABEL, limit.ratio, LIMIT)]
    return ratio_chart(limit.truth, ratios, title="Ratio of each state-action pair")


def limit_figure(limit: Limit) -> Picture:
    """Return a figure of `limit_chart`."""
    description = "The ratio at GradientDICE's limit, beside the truth where it is known."
    return figure([limit_chart(limit)], description)
