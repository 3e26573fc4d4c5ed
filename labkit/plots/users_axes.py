"""`plot(ax=...)`: a run or a sweep on a user's own axes.

Only colours, dashes and markers are ours. Fonts, sizes, widths and limits are left to the user's
matplotlib settings, and a label that the user has set is kept.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D

from labkit.plots import figures, legends, sweeps
from labkit.plots.charts import BAND_OPACITY, Curve, Style
from labkit.results import Run, Sweep

CROSS_HEIGHT = 1 - figures.CROSS_MARGIN  # as a fraction of the axes' height

# How many lines each method has on each of the user's axes. Its next line gets another style.
_lines_drawn: WeakKeyDictionary[Axes, Counter[str]] = WeakKeyDictionary()


def _check_axes(ax: Any, line_options: Mapping[str, Any]) -> Axes:
    if ax is None:
        raise TypeError(f"{min(line_options)}= applies only on your own axes: pass ax= too")
    if not isinstance(ax, Axes):
        raise TypeError(
            f"ax must be one matplotlib Axes, as from plt.subplots(), not {type(ax).__name__}"
        )
    if not ax.has_data():
        _lines_drawn.pop(ax, None)  # it may have been cleared
    _lines_drawn.setdefault(ax, Counter())
    return ax


def _line_options(style: Style) -> dict[str, Any]:
    return {"color": style.color, "linestyle": style.linestyle, "marker": style.marker}


def _draw_crosses(ax: Axes, x: np.ndarray, color: Any, label: str | None = None) -> None:
    heights = np.full(len(x), CROSS_HEIGHT)
    options = _line_options(figures.CROSS._replace(color=color))
    ax.plot(x, heights, transform=ax.get_xaxis_transform(), label=label, **options)


def _finish(ax: Axes, x_label: str, y_label: str) -> Axes:
    if not ax.get_xlabel():
        ax.xaxis.label.set_text(x_label)
    if not ax.get_ylabel():
        ax.yaxis.label.set_text(y_label)
    handles, _ = ax.get_legend_handles_labels()
    if handles:
        ax.legend()
    return ax


def draw_run(run: Run, by: str, ax: Any, line_options: Mapping[str, Any]) -> Axes:
    """Draw the run's mean error against steps, with a band over the middle 80% of its seeds."""
    ax = _check_axes(ax, line_options)
    (curve,) = figures.seed_curves([run], [run.errors(by)])
    n_earlier = _lines_drawn[ax][run.method]
    _lines_drawn[ax][run.method] += 1
    options = _line_options(legends.variant_style(run.method, n_earlier).line())
    options["label"] = run.label if n_earlier == 0 else f"{run.label} #{n_earlier + 1}"
    options |= normalize_kwargs(dict(line_options), Line2D)
    if run.diverged.any():
        options["label"] = f"{options['label']} ({run.diverged.sum()} of {len(run.ratio)} diverged)"

    if not ax.has_data():
        ax.set_yscale("log")
    (line,) = ax.plot(curve.x, curve.y, **options)
    assert curve.band is not None
    ax.fill_between(curve.x, *curve.band, color=line.get_color(), alpha=BAND_OPACITY, linewidth=0)
    if run.diverged.any():
        _draw_crosses(ax, figures.divergence_steps(run), line.get_color())
    return _finish(ax, "steps", figures.error_label(run.truth, by))


def draw_sweep(
    sweep: Sweep, by: str, setting: str | None, ax: Any, line_options: Mapping[str, Any]
) -> Axes:
    """Draw the curves of `sweeps.sweep_chart`. A `label` names one, or is added to several."""
    ax = _check_axes(ax, line_options)
    chart = sweeps.sweep_chart(sweep, by, setting, _lines_drawn[ax])
    if not ax.has_data():
        ax.set_xscale(chart.x.scale)
        ax.set_yscale(chart.y.scale)
    if chart.x.ticks:
        ax.set_xticks(*zip(*chart.x.ticks, strict=True))
    _, earlier_labels = ax.get_legend_handles_labels()
    curves = [mark for mark in chart.marks if isinstance(mark, Curve)]
    series = [curve for curve in curves if curve.label != sweeps.DIVERGED_LABEL]
    n_runs_drawn = sum(curve.label != figures.NAIVE_LABEL for curve in series)
    for curve in series:
        options = _line_options(curve.style) | {"label": curve.label}
        options |= normalize_kwargs(dict(line_options), Line2D)
        if curve.label == figures.NAIVE_LABEL:  # it is no run, so the user's options are not for it
            label = None if curve.label in earlier_labels else curve.label
            options = _line_options(curve.style) | {"label": label}
        elif "label" in line_options and n_runs_drawn > 1:
            options["label"] = f"{curve.label}, {line_options['label']}"
        (line,) = ax.plot(curve.x, curve.y, **options)
        if curve.band is not None:
            colour = line.get_color()
            ax.fill_between(curve.x, *curve.band, color=colour, alpha=BAND_OPACITY, linewidth=0)
    for crosses in curves[len(series) :]:
        label = None if crosses.label in earlier_labels else crosses.label
        _draw_crosses(ax, crosses.x, rcParams["text.color"], label)
    return _finish(ax, chart.x.label, chart.y.label)
