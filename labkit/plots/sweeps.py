"""A sweep as a chart: each setting's mean error against one of the settings that it varies."""

import numbers
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from labkit._util import checks
from labkit._util.display import ROUNDING_ERROR, format_value, setting_label, shorten
from labkit.plots import figures, legends
from labkit.plots.charts import Axis, Chart, Curve, Picture, Style, figure
from labkit.results import Run, Sweep

MAX_SERIES = 12  # more would fill the figure with their legend, so each method then gets only one
TICK_CHARACTERS = 90  # that fit side by side under a chart
TITLES = {"auc": "Error averaged over the steps", "final": "Final error", "value": "Value error"}
DIVERGED_LABEL = "some seeds diverged"


class _Point(NamedTuple):
    run: Run
    x: float | None  # None if the x axis is another method's parameter
    scores: np.ndarray  # of each seed


def _telling_apart(sweep: Sweep, given: Sequence[str]) -> list[str]:
    """Return few settings that, with those given, tell the runs apart.

    So a learning rate that was tuned for each γ is not among them, once γ is.
    """
    described = sweep.described()
    chosen = list(given)

    def count(*names: str) -> int:
        return len({tuple(settings[name] for name in names) for settings in described})

    varied = sweep.varied()
    while varied:
        best = max(varied, key=lambda name: (count(*chosen, name), -count(name)))
        if count(*chosen, best) == count(*chosen):
            break
        chosen.append(best)
    return [name for name in varied if name in chosen[len(given) :]]


def _plotted_setting(sweep: Sweep, wanted: str | None) -> str:
    """Return the setting for the x axis. By default it is varied, and a number if one is."""
    described = sweep.described()
    if wanted is not None:
        return checks.choice("x", wanted, described[0])
    varied = _telling_apart(sweep, given=["method"])
    numeric = [name for name in varied if _is_numeric([each[name] for each in described])]
    return "lr" if "lr" in numeric else [*numeric, *varied, "method"][0]


def _is_numeric(values: Sequence[Any]) -> bool:
    return all(value is None or isinstance(value, numbers.Real) for value in values)


def _setting_axis(name: str, values: Sequence[Any]) -> tuple[Axis, list[float | None]]:
    """Return an axis for these values of a setting, and the position of each on it."""
    label = setting_label(name)
    present = list(dict.fromkeys(value for value in values if value is not None))
    if not _is_numeric(present):
        texts = list(map(format_value, present))
        if name == "task":
            texts = [legends.distinct_part(text, texts) for text in texts]
        texts = [shorten(text, max(TICK_CHARACTERS // len(texts), 3)) for text in texts]
        axis = Axis(label, -0.5, len(present) - 0.5, ticks=tuple(enumerate(texts)))
        return axis, [None if value is None else present.index(value) for value in values]
    low, high = min(present), max(present)
    if low > 0 and name != "gamma":
        return Axis(label, low / 3, high * 3, "log"), list(values)
    margin = 0.05 * (high - low or 1)
    gaps = np.diff(sorted(present))
    has_room = name == "gamma" and (gaps > margin).all()  # for a tick at each value
    ticks = tuple((value, format_value(value)) for value in present if has_room)
    return Axis(label, low - margin, high + margin, ticks=ticks), list(values)


def _series_labels(sweep: Sweep, name: str) -> list[str]:
    """Return each run's label. Those of one label lie at different values of this setting."""
    names = _telling_apart(sweep, given=["method", name])
    described = sweep.described()
    tasks = [settings["task"] for settings in described]
    labels = []
    for run, settings in zip(sweep, described, strict=True):
        shown = {key: settings[key] for key in names if settings[key] is not None}
        labels.append(legends.label_with(run, shown, tasks))
    return labels if len(set(labels)) <= MAX_SERIES else [run.label for run in sweep]


def _series_curve(
    label: str, points: Sequence[_Point], style: Style, x: Axis, is_numeric: bool
) -> Curve:
    if points[0].x is None:
        lowest = min(point.scores.mean() for point in points)
        return figures.horizontal_line(label, x, lowest, style.line())
    points = sorted(points, key=lambda point: point.x or 0)
    positions = np.array([point.x for point in points], dtype=float)
    means = np.array([point.scores.mean() for point in points])
    if not is_numeric or len(set(positions)) < len(positions):  # a line would mean nothing
        return Curve(label, positions, means, style.dots(8))
    band = np.full((2, len(points)), np.nan)
    for index in np.flatnonzero(np.isfinite(means)):
        band[:, index] = np.quantile(points[index].scores, figures.BAND_QUANTILES)
    return Curve(label, positions, means, style._replace(linewidth=1.8), (band[0], band[1]))


def sweep_chart(
    sweep: Sweep, by: str = "auc", x: str | None = None, drawn: Counter[str] | None = None
) -> Chart:
    """Return a chart of each run's mean score against the setting `x`, as `Sweep.plot` draws it.

    `drawn` counts each method's curves so far, and is updated, so that no style is used twice.
    """
    name = _plotted_setting(sweep, x)
    values = [settings[name] for settings in sweep.described()]
    x_axis, positions = _setting_axis(name, values)
    # Errors on different tasks have different scales, so each is divided by its naive error.
    is_relative = by != "value" and not {"task", "gamma"}.isdisjoint(sweep.varied())
    is_relative &= all(run.truth.naive_error > ROUNDING_ERROR for run in sweep)
    series: dict[str, list[_Point]] = {}
    for label, run, position in zip(_series_labels(sweep, name), sweep, positions, strict=True):
        scores = run.scores(by) / (run.truth.naive_error if is_relative else 1)
        series.setdefault(label, []).append(_Point(run, position, scores))

    curves = []
    method_counts = Counter() if drawn is None else drawn
    for label, points in series.items():
        method = points[0].run.method
        style = legends.variant_style(method, method_counts[method])
        method_counts[method] += 1
        curves.append(_series_curve(label, points, style, x_axis, _is_numeric(values)))

    y_label = figures.error_label(sweep.runs[0].truth, by)
    y = (
        Axis(f"{y_label} ÷ naive", 2e-2, 3, "log")
        if is_relative
        else Axis(y_label, 1e-2, 100, "log")
    )
    y = y.widened_to(*[curve.y for curve in curves])
    diverged = np.concatenate([np.asarray(curve.x)[np.isinf(curve.y)] for curve in curves])
    if is_relative:
        curves.append(figures.horizontal_line(figures.NAIVE_LABEL, x_axis, 1, figures.NAIVE))
    if len(diverged) > 0:
        heights = np.full(len(diverged), 0.7 * y.high)
        curves.append(Curve(DIVERGED_LABEL, diverged, heights, figures.CROSS, data=None))
    return Chart(TITLES[by], x_axis, y, curves)


def sweep_figure(sweep: Sweep, by: str, setting: str | None) -> Picture:
    """Return a figure of `sweep_chart`."""
    chart = sweep_chart(sweep, by, setting)
    labels = "; ".join(dict.fromkeys(getattr(mark, "label", "") for mark in chart.marks))
    description = f"{chart.title}: {chart.y.label} against {chart.x.label}, for {labels}."
    return figure([chart], description)
