"""The three methods on any task."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from labkit.estimators.evaluation import checked_report
from labkit.plots import figures
from labkit.plots.charts import Axis, Chart
from labkit.results import Run
from labkit.results.report import in_digits, span
from labkit.tasks.base import Task, checked
from labkit.tasks.logged import LoggedTask
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of
from labkit.ui.panels import comparison
from labkit.ui.show_code import Call

CHECKED = figures.TRUTH._replace(color="#332288", linewidth=2)


def _suited(values: dict[str, Task]) -> dict[str, float]:
    task = checked(values.get("task"))
    return {"gamma": task.gamma, "lr": task.defaults["lr"], "ridge": task.defaults["ridge"]}


def _against_checked(
    task: LoggedTask, made: Call, lr: float, seeds: int, lam: float, ridge: float | None
) -> Iterator[Frame]:
    """A log has no truth, so the runs' returns head for the estimate that `evaluate` checked."""
    unit = task.defaults["lam"]
    shared = {"lam": lam * unit, "ridge": ridge}
    requests = comparison.scaled_settings(task, lr, seeds=seeds, points=comparison.POINTS, **shared)
    (limit, notes), report = comparison.limit_and_notes(task, **shared), checked_report(task)
    x, scale = figures.steps_axis(requests[0].steps), task.effective_horizon
    goal = replace(
        figures.horizontal_line("checked estimate", x, report.expected_return, CHECKED),
        band=tuple(np.repeat([report.interval], 2, axis=0).T),
    )
    levels = [
        goal,
        figures.horizontal_line(figures.NAIVE_LABEL, x, report.naive_return, figures.NAIVE),
    ]
    if limit:
        levels.append(
            figures.horizontal_line("GradientDICE's limit", x, scale * limit.value, figures.LIMIT)
        )
    marked = [level.y[0] for level in levels]
    room = np.ptp(marked) + abs(report.expected_return) / 4 or 1
    y = Axis(report.quantity, min(marked) - room, max(marked) + room)

    def draw(runs: Sequence[Run]) -> list[Chart]:
        curves = [figures.seed_curve(run, scale * run.value) for run in runs]
        fitted = y.widened_to(*(curve.y for curve in curves), max_steps=2)
        marks = [*levels, *curves, *figures.divergence_marks(runs, fitted)]
        weights = figures.weights_chart(
            [("checked estimate", report.weights, CHECKED), *figures.final_ratios(runs)]
        )
        return [Chart("The estimate while learning", x, fitted, marks, width=1.3), weights]

    def headline(runs: Sequence[Run]) -> str:
        ends = (f"{run.label} {run.format_mean(scale * run.value[:, -1])}" for run in runs)
        return f"γ = {task.gamma:g}. Final {report.quantity}: {'; '.join(ends)}."

    notes += [f"λ is the slider's ÷ {1 / unit:,.0f}, which suits this log at this γ."] * (unit < 1)
    said = [
        f"Checked estimate: {in_digits(report.expected_return, report.interval)}"
        f" ({span(report.interval)}), with {report.features}.",
        *(f"Warning: {words}" for words in report.warnings),
    ]
    return comparison.training_frames(task, made, requests, draw, headline, [*said, *notes])


@panel_of(
    presets=_suited,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.log_slider("learning rate", -13, 2),
    ridge=controls.RIDGE,
)
def panel(
    task: Task,
    gamma: float | None = None,
    lam: float = 1.0,
    lr: float | None = None,
    ridge: float | None = None,
) -> Iterator[Frame]:
    """The three methods on your task, beside the closed-form limit: their errors, ratios and
    values. On a log, their returns beside the checked estimate, and their weights.

    `lr` is GradientDICE's rate, and the others' move with it. On a continuous log, each new γ waits
    for `evaluate`.
    """
    assert gamma is not None and lr is not None
    made, seeds = Call("at", [gamma], owner=task), min(task.defaults["seeds"], 5)
    task = task.at(gamma)
    if isinstance(task, LoggedTask) and task.true_ratio is None:
        return _against_checked(task, made, lr, seeds, lam=lam, ridge=ridge)
    rewards, weights = task.mrp.rewards, task.mrp.sampling
    spread = float(np.sqrt(weights @ (rewards - task.naive_value) ** 2))
    reach = min(spread, 2 * abs(task.naive_value)) or spread or abs(task.naive_value) or 1
    values = Axis("reward per step", task.naive_value - reach, task.naive_value + reach)
    return comparison.frames_with_truth(task, made, values, lr, seeds, lam=lam, ridge=ridge)
