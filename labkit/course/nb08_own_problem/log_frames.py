"""What `lk.ui.panel` draws for a user's log: the methods' returns beside the checked estimate."""

from __future__ import annotations  # or naming `lk.Report` would load the evaluator

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course import comparison
from labkit.plots import Axis, Chart, Curve
from labkit.ui import Call, Frame

CHECKED_LABEL = "checked estimate"
CHECKED_STYLE = plots.TRUTH._replace(color="#332288", linewidth=2)


def _checked_label(report: lk.Report) -> str:
    """An exported picture has no text below it, so its legend says that there are warnings."""
    return f"{CHECKED_LABEL}, with warnings" if report.warnings else CHECKED_LABEL


def _reference_lines(
    task: lk.Task, report: lk.Report, limit: lk.Limit | None, x: Axis
) -> list[Curve]:
    label = _checked_label(report)
    checked = plots.horizontal_line(label, x, report.expected_return, CHECKED_STYLE)
    low, high = report.interval
    lines = [
        replace(checked, band=(np.full(2, low), np.full(2, high))),
        plots.horizontal_line(report.baseline, x, report.naive_return, plots.BASELINE),
    ]
    if limit is not None:
        limit_return = task.effective_horizon * limit.value
        lines.append(plots.horizontal_line(plots.LIMIT_LABEL, x, limit_return, plots.LIMIT))
    return lines


def frames(
    task: Any,
    task_code: Call,
    methods: comparison.Methods,
    settings: comparison.Settings,
    rates_of: lk.Task,
) -> Iterator[Frame]:
    """Return the frames for a log, where `evaluate`'s report takes the place of the truth.

    The settings' `lam` is the slider's value, which multiplies the log's default λ.
    """
    report = task.report()
    task = task.checked()
    default_lam = lk.settings_of(task, "gradientdice")["lam"]
    steps, steps_notes = comparison.steps_and_notes(task, settings["features"])
    settings = {**settings, "lam": settings["lam"] * default_lam, "steps": steps}
    requests = comparison.scaled_requests(task, methods, settings, rates_of)
    limit, limit_notes = comparison.limit_and_notes(task, settings)

    x = plots.steps_axis(steps)
    lines = _reference_lines(task, report, limit, x)
    heights = [line.y[0] for line in lines]
    margin = plots.first_visible(heights, np.ptp(heights) + abs(report.expected_return) / 4)
    initial_y = Axis(report.quantity, min(heights) - margin, max(heights) + margin)

    def draw(runs: Sequence[lk.Run]) -> list[Chart]:
        curves = plots.seed_curves(runs, [task.effective_horizon * run.value for run in runs])
        y = initial_y.widened_to(*(curve.y for curve in curves), max_steps=2)
        marks = [*lines, *curves, *plots.divergence_marks(runs, y)]
        weights = [(_checked_label(report), report.weights, CHECKED_STYLE)]
        weights += plots.final_ratios(runs)
        return [
            Chart("The estimate while learning", x, y, marks, width=1.3),
            plots.weights_chart(weights),
        ]

    def headline(runs: Sequence[lk.Run]) -> str:
        results = []
        for run in runs:
            final_returns = task.effective_horizon * run.value[:, -1]
            is_a_result = run.is_near_limit or run.diverged.all()
            result = run.format_mean(final_returns) if is_a_result else "has not converged"
            results.append(f"{run.label} {result}")
        return f"γ = {task.gamma:g}. Final {report.quantity}: {'; '.join(results)}."

    notes = [f"Checked estimate: {report.describe()}, with {report.features}.", *limit_notes]
    notes += steps_notes
    if default_lam < 1:
        notes.append(f"λ is the slider's ÷ {1 / default_lam:,.0f}, which suits this log at this γ.")
    return comparison.training_frames(
        task, task_code, requests, steps, draw, headline, notes, report.warnings
    )
