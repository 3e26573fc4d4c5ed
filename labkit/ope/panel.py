"""What `lk.ui.panel` draws for a user's log: the methods' returns beside the checked estimate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from labkit.ope.report import Report, format_estimate, format_interval
from labkit.plots import figures
from labkit.plots.charts import Axis, Chart, Curve
from labkit.results import Limit, Run
from labkit.tasks.base import Task
from labkit.ui.frames import Frame
from labkit.ui.panels import comparison
from labkit.ui.show_code import Call

CHECKED_LABEL = "checked estimate"
CHECKED_STYLE = figures.TRUTH._replace(color="#332288", linewidth=2)


def _checked_label(report: Report) -> str:
    """An exported picture has no text below it, so its legend says that there are warnings."""
    return f"{CHECKED_LABEL}, with warnings" if report.warnings else CHECKED_LABEL


def _reference_lines(task: Task, report: Report, limit: Limit | None, x: Axis) -> list[Curve]:
    label = _checked_label(report)
    checked = figures.horizontal_line(label, x, report.expected_return, CHECKED_STYLE)
    low, high = report.interval
    lines = [
        replace(checked, band=(np.full(2, low), np.full(2, high))),
        figures.horizontal_line(figures.NAIVE_LABEL, x, report.naive_return, figures.NAIVE),
    ]
    if limit is not None:
        limit_return = task.effective_horizon * limit.value
        lines.append(figures.horizontal_line(figures.LIMIT_LABEL, x, limit_return, figures.LIMIT))
    return lines


def _report_note(report: Report) -> str:
    estimate = format_estimate(report.expected_return, report.interval)
    interval = format_interval(report.interval)
    return f"Checked estimate: {estimate} ({interval}), with {report.features}."


def frames(
    task: Task,
    report: Report,
    task_code: Call,
    settings: Mapping[str, Any],
) -> Iterator[Frame]:
    """Return the frames for a log, where `report` takes the place of the truth.

    The settings' `lam` is the slider's value, which multiplies the log's default λ.
    """
    default_lam = task.defaults["lam"]
    settings = {**settings, "lam": settings["lam"] * default_lam}
    requests = comparison.scaled_requests(task, settings)
    limit, limit_notes = comparison.limit_and_notes(task, settings)

    x = figures.steps_axis(requests.steps)
    lines = _reference_lines(task, report, limit, x)
    heights = [line.y[0] for line in lines]
    margin = figures.first_visible(heights, np.ptp(heights) + abs(report.expected_return) / 4)
    initial_y = Axis(report.quantity, min(heights) - margin, max(heights) + margin)

    def draw(runs: Sequence[Run]) -> list[Chart]:
        curves = figures.seed_curves(runs, [task.effective_horizon * run.value for run in runs])
        y = initial_y.widened_to(*(curve.y for curve in curves), max_steps=2)
        marks = [*lines, *curves, *figures.divergence_marks(runs, y)]
        weights = [(_checked_label(report), report.weights, CHECKED_STYLE)]
        weights += figures.final_ratios(runs)
        return [
            Chart("The estimate while learning", x, y, marks, width=1.3),
            figures.weights_chart(weights),
        ]

    def headline(runs: Sequence[Run]) -> str:
        results = []
        for run in runs:
            final_returns = task.effective_horizon * run.value[:, -1]
            results.append(f"{run.label} {run.format_mean(final_returns)}")
        return f"γ = {task.gamma:g}. Final {report.quantity}: {'; '.join(results)}."

    notes = [_report_note(report), *limit_notes]
    if default_lam < 1:
        notes.append(f"λ is the slider's ÷ {1 / default_lam:,.0f}, which suits this log at this γ.")
    return comparison.training_frames(
        task, task_code, requests, draw, headline, notes, report.warnings
    )
