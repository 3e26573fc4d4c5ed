"""The frame that shows a result of a user's function: runs, a sweep or a figure."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from labkit._util import checks
from labkit._util.display import format_settings, format_value
from labkit.plots import figures, legends, sweeps
from labkit.plots.charts import Chart, Curve
from labkit.results import Limit, Run, Sweep
from labkit.tasks.base import Truth
from labkit.ui import users_figures
from labkit.ui.frames import Frame

MAX_RUNS = 12  # more curves cannot be told apart


def final_errors(truth: Truth, runs: Sequence[Run], relative: bool = False) -> str:
    """Return a headline with each run's final error, divided by the naive error if `relative`."""
    unit = truth.naive_error if relative else 1
    errors = []
    for run, (label, _) in zip(runs, legends.legend_entries(runs), strict=True):
        mean_error = run.format_mean(run.ratio_error[:, -1] / unit, 2)
        errors.append(f"{label}{': ' if label != run.label else ' '}{mean_error}")
    discount = f"γ = {truth.gamma:g}. "
    if any(run.truth.gamma != truth.gamma for run in runs):
        discount = ""  # the labels give each run's
    if relative:
        return f"{discount}Final {truth.error_name} ÷ naive: {'; '.join(errors)}."
    if _share_a_truth(truth, runs):
        errors.append(f"naive {format_value(truth.naive_error, 2)}")
    return f"{discount}Final {truth.error_name}: {'; '.join(errors)}."


def _share_a_truth(truth: Truth, results: Iterable[Run | Limit]) -> bool:
    """Return whether these results all estimate the ratio of this truth."""
    for result in results:
        other = result.truth
        if truth.ratio is None or other.ratio is None:
            if (other.name, other.naive_error) != (truth.name, truth.naive_error):
                return False
        elif not np.array_equal(other.ratio, truth.ratio):
            return False
    return True


def settings_by_series(runs: Sequence[Run]) -> dict[str, Mapping[str, Any]]:
    """Return the rates, λ and parameters of each curve by its label. No control need show them."""
    settings: dict[str, Mapping[str, Any]] = {}
    for run, (label, _) in zip(runs, legends.legend_entries(runs), strict=True):
        used = {name: run.settings[name] for name in ("lr", "critic_lr", "lam", *run.parameters)}
        settings[label] = used
        settings[figures.divergence_label(label)] = used
    return settings


def _values_note(runs: Sequence[Run]) -> str:
    values = []
    for run, (label, _) in zip(runs, legends.legend_entries(runs), strict=True):
        values.append(f"{label}: {run.format_mean(run.value[:, -1])}")
    true_values = {run.truth.value for run in runs}
    if len(true_values) == 1 and None not in true_values:
        values.append(f"truth: {format_value(runs[0].truth.value)}")
    return f"Estimated value. {'; '.join(values)}."


def _without_naive_line(chart: Chart) -> Chart:
    marks = [
        mark
        for mark in chart.marks
        if not (isinstance(mark, Curve) and mark.label == figures.NAIVE_LABEL)
    ]
    return replace(chart, marks=marks)


def _runs_frame(runs: Sequence[Run], limit: Limit | None) -> Frame:
    checks.size_limit(len(runs), MAX_RUNS, "runs in one picture", "Return a sweep instead.")
    truth = runs[0].truth
    steps = max(int(run.steps[-1]) for run in runs)
    if limit is not None and not _share_a_truth(limit.truth, runs):
        raise ValueError(
            "the limit and the runs have different true ratios, so they do not compare"
        )
    error_chart = figures.error_chart(truth, runs, steps, limit)
    notes = [_values_note(runs), "Each shaded band covers the middle 80% of the seeds."]
    if _share_a_truth(truth, runs):
        charts = [error_chart, figures.ratio_chart(truth, figures.final_ratios(runs))]
    else:
        charts = [_without_naive_line(error_chart)]
        notes.append("The runs have different true ratios, so only their errors are drawn.")
    if truth.is_unchecked:
        notes.append("The estimates are unchecked: lk.evaluate(task) gives a checked one.")
    headline = final_errors(truth, runs)
    return Frame(charts, headline, notes, settings_by_series=settings_by_series(runs))


def _limit_frame(limit: Limit) -> Frame:
    truth = limit.truth
    headline = (
        f"γ = {truth.gamma:g}. {figures.LIMIT_LABEL}: {truth.error_name} "
        f"{format_value(limit.ratio_error, 2)}, value {format_value(limit.value)}."
    )
    return Frame([figures.limit_chart(limit)], headline)


def _sweep_frame(sweep: Sweep) -> Frame:
    chart = sweeps.sweep_chart(sweep, by="auc")
    n_diverged = sum(run.diverged.any() for run in sweep)
    notes = [f"Diverged: {n_diverged} of {len(sweep)} settings."]
    if not _share_a_truth(sweep.runs[0].truth, sweep):  # then no setting is the best
        scores = [run.scores().mean() for run in sweep if not run.diverged.any()] or [np.inf]
        span = " to ".join(format_value(float(end), 2) for end in (min(scores), max(scores)))
        return Frame([chart], f"Area under the curve, on several tasks: {span}.", notes)
    best = sweep.best()
    described = best.describe() | {"method": best.label}
    setting = format_settings({key: described[key] for key in sweep.varied() if key in described})
    headline = f"Lowest area under the curve: {best.format_mean(best.scores(), 2)}"
    return Frame([chart], f"{headline}, at {setting}." if setting else f"{headline}.", notes)


def frame_of(result: Any, name: str) -> Frame:
    """Return the frame for a result of the function with this name."""
    if isinstance(result, Frame):
        if not result.charts or not all(isinstance(chart, Chart) for chart in result.charts):
            raise TypeError(f"the Frame of {name} must have a list of one or more charts")
        return result
    if isinstance(result, Axes):
        result = result.figure.figure  # its own figure may be a subfigure
    if isinstance(result, Figure):
        return users_figures.frame_of(result)
    if isinstance(result, Sweep):
        return _sweep_frame(result)

    items = list(result) if isinstance(result, list | tuple) else [result]
    runs = [item for item in items if isinstance(item, Run)]
    limits = [item for item in items if isinstance(item, Limit)]
    if not items or len(runs) + len(limits) < len(items):
        raise TypeError(
            f"{name} must return a run, a list of runs, a sweep, a Frame or a Figure, "
            f"not {reprlib.repr(result)}"
        )
    if len(limits) > 1:
        raise ValueError(f"{name} returned {len(limits)} limits, and a panel draws only one")
    if not runs:
        return _limit_frame(limits[0])
    return _runs_frame(runs, limits[0] if limits else None)
