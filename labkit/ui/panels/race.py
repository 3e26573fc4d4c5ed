"""What the panels that race the methods against each other share."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from labkit._util.display import format_value
from labkit.methods import PAPER_METHODS
from labkit.plots import figures
from labkit.plots.charts import Axis, Chart, Curve
from labkit.results import Limit, Run
from labkit.solvers.compiled.stream import stream
from labkit.solvers.exact import solve
from labkit.solvers.settings import Settings, make_settings
from labkit.solvers.tables import NoUniqueLimit
from labkit.tasks.base import Task
from labkit.ui.code import Call, call
from labkit.ui.frames import Frame

STAGES, POINTS = 3, 22  # pictures of the growing curves, and their points
NO_LAMBDA = "DualDICE has no λ, so it ignores that slider."
SHOWN = (
    "features",
    "lr",
    "critic_lr",
    "lam",
    "ridge",
    "decay",
    "steps",
    "batch_size",
    "points",
    "recipe",
)


def limit_and_notes(task: Task, **settings: Any) -> tuple[Limit | None, list[str]]:
    try:
        return solve(task, **settings), []
    except NoUniqueLimit:
        return None, ["GradientDICE has no unique limit here: raise λ or the ridge."]


def final_errors(task: Task, runs: Sequence[Run], relative: bool = False) -> str:
    unit = task.naive_error if relative else 1
    errors = [f"{run.label} {run.format_mean(run.ratio_error[:, -1] / unit, 2)}" for run in runs]
    if relative:
        return f"γ = {task.gamma:g}. Final {task.error_name} ÷ naive: {'; '.join(errors)}."
    listed = "; ".join([*errors, f"naive {format_value(task.naive_error, 2)}"])
    return f"γ = {task.gamma:g}. Final {task.error_name}: {listed}."


def learn_calls(task: Call, methods: Sequence[Any], runs: Sequence[Run]) -> list[Call]:
    """The calls that make these runs again."""
    calls = []
    for method, run in zip(methods, runs, strict=True):
        settings = {name: run.settings[name] for name in SHOWN if name in run.settings}
        calls.append(call("lk.learn", task, method, **settings, seeds=len(run.diverged)))
    return calls


def paced(task: Task, lr: float, **shared: Any) -> list[Settings]:
    """The three methods, with `lr` as GradientDICE's rate and the others' in proportion."""
    usual = [make_settings(task, method, shared) for method in PAPER_METHODS]
    factor = lr / usual[0].lr
    return [replace(s, lr=factor * s.lr, critic_lr=factor * s.critic_lr) for s in usual]


def _rate(rate: float) -> str:
    return f"1/{1 / rate:.0f}" if 0 < rate < 0.2 else format_value(rate, 2)


def _legend(requests: Sequence[Settings]) -> list[Curve]:
    """Each method's entry, with its rates. It is there before the curves, so the axes stay put."""
    entries = []
    for s in requests:
        critic = f" (critic {_rate(s.critic_lr)})" * (s.critic_lr != s.lr)
        label, style = (
            f"{s.method.label}, rate {_rate(s.lr)}{critic}",
            figures.style_of(s.method.name),
        )
        entries.append(Curve(label, [], [], style, data=None))
    return entries


def growing(
    task: Task,
    made_task: Call,
    requests: Sequence[Settings],
    draw: Callable[[Sequence[Run]], list[Chart]],
    headline: Callable[[Sequence[Run]], str],
    notes: Sequence[str],
) -> Iterator[Frame]:
    """What `draw` makes of no runs, at once; then of the runs as they grow."""
    labels, steps = {s.method.label for s in requests}, requests[0].steps
    rates = {s.method.label: {"lr": s.lr, "critic_lr": s.critic_lr, "lam": s.lam} for s in requests}
    for runs in itertools.chain([[]], stream(task, requests, STAGES)):
        charts: list[Chart] = []
        for chart in draw(runs):
            marks = [
                replace(m, in_legend=False) if isinstance(m, Curve) and m.label in labels else m
                for m in chart.marks
            ]
            charts.append(replace(chart, marks=[*([] if charts else _legend(requests)), *marks]))
        step, at = runs[0].steps[-1] if runs else 0, f"γ = {task.gamma:g}."
        yield Frame(
            charts,
            headline(runs) if step == steps else f"{at} Learning…",
            [*notes, NO_LAMBDA],
            learn_calls(made_task, PAPER_METHODS, runs) if step == steps else (),
            step / steps,
            f"{at} Stopped at step {step:,} of {steps:,}.",
            rates,
        )


def against_truth(
    task: Task, made_task: Call, values: Axis, lr: float, seeds: int, **shared: Any
) -> Iterator[Frame]:
    """The closed-form limit at once, then the three methods' curves beside it."""
    limit, notes = limit_and_notes(task, **shared)
    truth, requests = task.truth, paced(task, lr, seeds=seeds, points=POINTS, **shared)
    relative = truth.naive_error > 1e-12
    ratios = [("GradientDICE's limit", limit.ratio, figures.LIMIT)] if limit else []

    def draw(runs: Sequence[Run]) -> list[Chart]:
        return [
            figures.error_chart(truth, runs, requests[0].steps, limit, relative=relative),
            figures.ratio_chart(truth, [*ratios, *figures.learned(runs)]),
            figures.value_chart(truth, runs, limit, values),
        ]

    said = f"Value: true {format_value(truth.value, 2)}, naive {format_value(truth.naive_value, 2)}"
    if limit:
        said += f", limit {format_value(limit.value, 2)}"
    if limit and relative:
        said += f" (its error ÷ naive is {limit.ratio_error / truth.naive_error:.2f})"
    headline = partial(final_errors, task, relative=relative)
    return growing(task, made_task, requests, draw, headline, [f"{said}.", *notes])
