"""A sweep as a chart: each setting's mean error against one of the settings that it varies."""

import numbers
from collections import Counter
from collections.abc import Sequence

import numpy as np

from labkit._util import checks
from labkit._util.display import setting_label
from labkit.plots import figures, legends
from labkit.plots.charts import Axis, Chart, Curve, Picture, Style, figure
from labkit.results import Run, Sweep

MAX_SERIES = 12  # more would fill the figure with their legend, so each method then gets only one
TITLES = {"auc": "Error averaged over the steps", "final": "Final error", "value": "Value error"}
DIVERGED_LABEL = "some seeds diverged"


def _numeric_settings(sweep: Sweep) -> list[str]:
    names = [
        name
        for run in sweep
        for name, value in run.describe().items()
        if isinstance(value, numbers.Real)
    ]
    return list(dict.fromkeys(names))


def _plotted_setting(sweep: Sweep, wanted: str | None) -> str:
    """Return the setting for the x axis. By default it is varied, and is `lr` if that is."""
    varied = sweep.varied()
    numeric = _numeric_settings(sweep)
    if wanted is not None:
        return checks.choice("x", wanted, numeric)
    candidates = [name for name in varied if name in numeric]
    return "lr" if "lr" in candidates or not candidates else candidates[0]


def _setting_axis(name: str, values: np.ndarray) -> Axis:
    """Return an axis for these values of a setting, with a margin on both sides."""
    label = setting_label(name)
    if values.min() > 0 and name != "gamma":
        return Axis(label, values.min() / 3, values.max() * 3, "log")
    low = min(values.min(), 0)
    margin = 0.05 * (values.max() - low or 1)
    return Axis(label, low - margin, values.max() + margin)


def _score_label(run: Run, by: str) -> str:
    truth = run.truth
    if by != "value" or truth.value is None:
        return truth.error_name
    return "relative value error" if truth.value else "value error"


def _series(sweep: Sweep, name: str) -> dict[str, list[Run]]:
    """Return the runs by label. Those of one label differ only in the plotted setting."""
    labels = legends.labels(sweep.runs, ignoring=name)
    if len(set(labels)) > MAX_SERIES:
        labels = [run.label for run in sweep]
    series: dict[str, list[Run]] = {}
    for label, run in zip(labels, sweep, strict=True):
        series.setdefault(label, []).append(run)
    return series


def _series_curve(
    label: str, runs: Sequence[Run], style: Style, name: str, by: str, x: Axis
) -> Curve:
    scores = np.array([run.scores(by).mean() for run in runs])
    if name not in runs[0].describe():  # it is another method's parameter
        return figures.horizontal_line(label, x, scores.min(), style.line())
    values = np.array([run.describe()[name] for run in runs], dtype=float)
    order = np.argsort(values, kind="stable")
    has_repeats = len(set(values)) < len(values)
    style = style.dots(8) if has_repeats else style._replace(linewidth=1.4, markersize=8)
    return Curve(label, values[order], scores[order], style)


def sweep_chart(
    sweep: Sweep, by: str, setting: str | None = None, drawn: Counter[str] | None = None
) -> Chart:
    """Return a chart of each run's mean score against a setting.

    `drawn` counts each method's curves so far, and is updated, so that no style is used twice.
    """
    name = _plotted_setting(sweep, setting)
    values = [run.describe()[name] for run in sweep if name in run.describe()]
    x = _setting_axis(name, np.array(values, dtype=float))

    curves = []
    method_counts = Counter() if drawn is None else drawn
    for label, runs in _series(sweep, name).items():
        method = runs[0].method
        style = legends.variant_style(method, method_counts[method])
        method_counts[method] += 1
        curves.append(_series_curve(label, runs, style, name, by, x))

    y = Axis(_score_label(sweep.runs[0], by), 1e-2, 100, "log")
    y = y.widened_to(*[curve.y for curve in curves])
    diverged = np.concatenate([np.asarray(curve.x)[np.isinf(curve.y)] for curve in curves])
    if len(diverged) > 0:
        heights = np.full(len(diverged), 0.7 * y.high)
        curves.append(Curve(DIVERGED_LABEL, diverged, heights, figures.CROSS, data=None))
    return Chart(TITLES[by], x, y, curves)


def sweep_figure(sweep: Sweep, by: str, setting: str | None) -> Picture:
    """Return a figure of `sweep_chart`."""
    chart = sweep_chart(sweep, by, setting)
    return figure([chart], f"{chart.title} of each setting, against {chart.x.label}.")
