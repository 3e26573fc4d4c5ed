"""Parts that are shared by the panels that compare methods on one task."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from labkit._util.display import format_value
from labkit.methods import PAPER_METHODS
from labkit.plots import figures
from labkit.plots.charts import Axis, Chart, Curve, Mark
from labkit.results import Limit, Run
from labkit.solvers.exact import solve
from labkit.solvers.jobs import stream
from labkit.solvers.settings import Settings, make_settings
from labkit.solvers.tabular import NoUniqueLimit
from labkit.tasks.base import Task
from labkit.ui.frames import Frame
from labkit.ui.show_code import Call, call

STAGES = 3  # pictures that are drawn while the methods train; more would delay the last one
POINTS = 22  # checkpoints on a curve: step 0, and 7 more for each stage
MIN_NAIVE_ERROR = 1e-12  # a smaller naive error is 0 but for rounding, so nothing is divided by it
FRACTIONS_BELOW = 0.2  # a smaller rate is written as 1/n, which is then within 10% of it

DUALDICE_LAMBDA_NOTE = "DualDICE has no λ, so it ignores that slider."
NO_LIMIT_NOTE = "GradientDICE has no unique limit here. Increase the penalty λ or the ridge ξ."

# The arguments of `lk.learn` that "Show code" writes out. The panels leave the rest as defaults.
SETTINGS_IN_CODE = (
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
    """Return GradientDICE's limit and no notes, or else None and a note that says why."""
    try:
        return solve(task, **settings), []
    except NoUniqueLimit:
        return None, [NO_LIMIT_NOTE]


def final_errors(task: Task, runs: Sequence[Run], relative: bool = False) -> str:
    """Return a headline with each run's final error, divided by the naive error if `relative`."""
    unit = task.naive_error if relative else 1
    errors = []
    for run in runs:
        mean_error = run.format_mean(run.ratio_error[:, -1] / unit, 2)
        errors.append(f"{run.label} {mean_error}")
    if relative:
        quantity = f"{task.error_name} ÷ naive"
    else:
        quantity = task.error_name
        errors.append(f"naive {format_value(task.naive_error, 2)}")
    return f"γ = {task.gamma:g}. Final {quantity}: {'; '.join(errors)}."


def learn_calls(task_code: Call, methods: Sequence[Any], runs: Sequence[Run]) -> list[Call]:
    """Return the calls of `lk.learn` that give these runs. `task_code` is the call of the task."""
    calls = []
    for method, run in zip(methods, runs, strict=True):
        settings = {name: run.settings[name] for name in SETTINGS_IN_CODE if name in run.settings}
        n_seeds = len(run.diverged)
        calls.append(call("lk.learn", task_code, method, **settings, seeds=n_seeds))
    return calls


def scaled_settings(task: Task, lr: float, **shared: Any) -> list[Settings]:
    """Return settings for the paper's three methods, with `lr` as GradientDICE's learning rate.

    Each method's default rates are multiplied by the same factor, so they keep their proportions.
    """
    defaults = [make_settings(task, method, shared) for method in PAPER_METHODS]
    factor = lr / defaults[0].lr
    return [
        replace(settings, lr=factor * settings.lr, critic_lr=factor * settings.critic_lr)
        for settings in defaults
    ]


def _format_rate(rate: float) -> str:
    """Return a rate as a fraction such as "1/64" where that is accurate, and else as a decimal."""
    if 0 < rate < 1 and (rate < FRACTIONS_BELOW or (1 / rate).is_integer()):
        return f"1/{1 / rate:.0f}"
    return format_value(rate, 2)


def _legend_entry(settings: Settings) -> Curve:
    """Return a curve with no points, whose label gives the method's rates."""
    label = f"{settings.method.label}: rate {_format_rate(settings.lr)}"
    if settings.critic_lr != settings.lr:
        label += f", critic's rate {_format_rate(settings.critic_lr)}"
    return Curve(label, [], [], figures.style_of(settings.method.name), data=None)


def _with_rates_in_legend(charts: Sequence[Chart], requests: Sequence[Settings]) -> list[Chart]:
    """Return the charts, with each method's legend entry replaced by one that gives its rates.

    The entries are there before the curves are, so the layout does not change as curves appear.
    """
    method_labels = {settings.method.label for settings in requests}
    new_charts: list[Chart] = []
    for chart in charts:
        marks: list[Mark] = []
        if not new_charts:
            marks += [_legend_entry(settings) for settings in requests]
        for mark in chart.marks:
            if isinstance(mark, Curve) and mark.label in method_labels:
                mark = replace(mark, in_legend=False)
            marks.append(mark)
        new_charts.append(replace(chart, marks=marks))
    return new_charts


def training_frames(
    task: Task,
    task_code: Call,
    requests: Sequence[Settings],
    draw: Callable[[Sequence[Run]], list[Chart]],
    headline: Callable[[Sequence[Run]], str],
    notes: Sequence[str],
) -> Iterator[Frame]:
    """Yield a frame with no runs at once, and then a frame after each stage of training.

    `requests` holds the three methods' settings, from `scaled_settings`. `draw` makes the charts
    of the runs so far, and `headline` describes the finished runs.
    """
    total_steps = requests[0].steps
    discount = f"γ = {task.gamma:g}."
    settings_by_series = {}
    for settings in requests:
        used = {"lr": settings.lr, "critic_lr": settings.critic_lr, "lam": settings.lam}
        settings_by_series[settings.method.label] = used

    def frame_of(runs: Sequence[Run], step: int) -> Frame:
        is_finished = step == total_steps
        return Frame(
            charts=_with_rates_in_legend(draw(runs), requests),
            headline=headline(runs) if is_finished else f"{discount} Learning…",
            notes=[*notes, DUALDICE_LAMBDA_NOTE],
            code=learn_calls(task_code, PAPER_METHODS, runs) if is_finished else (),
            progress=step / total_steps,
            stopped=f"{discount} Stopped at step {step:,} of {total_steps:,}.",
            settings_by_series=settings_by_series,
        )

    yield frame_of([], step=0)
    for runs in stream(task, requests, STAGES):
        yield frame_of(runs, step=runs[0].steps[-1])


def _value_note(task: Task, limit: Limit | None, relative: bool) -> str:
    """Return a note that gives the true value, the naive estimate and the limit's estimate."""
    truth = task.truth
    note = f"Value: true {format_value(truth.value, 2)}, naive {format_value(truth.naive_value, 2)}"
    if limit is None:
        return f"{note}."
    note += f", GradientDICE's limit {format_value(limit.value, 2)}."
    if relative:
        note += f" The limit's ratio error ÷ naive is {limit.ratio_error / truth.naive_error:.2f}."
    return note


def frames_with_truth(
    task: Task, task_code: Call, value_axis: Axis, lr: float, seeds: int, **shared: Any
) -> Iterator[Frame]:
    """Return the `training_frames` for a task whose true ratio and value are known.

    The charts are the ratio error, the ratio and the value. GradientDICE's limit is in all of them
    from the first frame.
    """
    truth = task.truth
    limit, limit_notes = limit_and_notes(task, **shared)
    requests = scaled_settings(task, lr, seeds=seeds, points=POINTS, **shared)
    relative = truth.naive_error > MIN_NAIVE_ERROR

    def draw(runs: Sequence[Run]) -> list[Chart]:
        ratios = figures.final_ratios(runs)
        if limit is not None:
            ratios.insert(0, (figures.LIMIT_LABEL, limit.ratio, figures.LIMIT))
        return [
            figures.error_chart(truth, runs, requests[0].steps, limit, relative=relative),
            figures.ratio_chart(truth, ratios),
            figures.value_chart(truth, runs, limit, value_axis),
        ]

    def headline(runs: Sequence[Run]) -> str:
        return final_errors(task, runs, relative)

    notes = [_value_note(task, limit, relative), *limit_notes]
    return training_frames(task, task_code, requests, draw, headline, notes)
