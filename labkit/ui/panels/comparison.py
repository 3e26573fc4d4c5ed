"""Parts that are shared by the panels that compare methods on one task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from labkit._util.display import format_value
from labkit.methods import PAPER_METHODS, Method, find
from labkit.plots import figures, legends
from labkit.plots.charts import Axis, Chart, Curve, Mark
from labkit.results import Limit, Run
from labkit.solvers.exact import solve
from labkit.solvers.jobs import stream
from labkit.solvers.settings import Settings, applicable, make_settings
from labkit.solvers.tabular import NoUniqueLimit
from labkit.tasks.base import Task
from labkit.ui.frames import Frame
from labkit.ui.result_frames import final_errors, settings_by_series, warnings_of
from labkit.ui.show_code import Call, call

STAGES = 3  # of training. A picture may follow each
# Seconds. A picture that came sooner after the one before would only delay the last picture.
MIN_PICTURE_INTERVAL = 0.25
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


def limit_and_notes(task: Task, settings: Mapping[str, Any]) -> tuple[Limit | None, list[str]]:
    """Return GradientDICE's limit and no notes, or else None and a note that says why."""
    try:
        return solve(task, settings["features"], lam=settings["lam"], ridge=settings["ridge"]), []
    except NoUniqueLimit:
        return None, [NO_LIMIT_NOTE]


def learn_calls(task_code: Call, methods: Sequence[Any], runs: Sequence[Run]) -> list[Call]:
    """Return the calls of `lk.learn` that give these runs. `task_code` is the call of the task."""
    calls = []
    for method, run in zip(methods, runs, strict=True):
        settings = {name: run.settings[name] for name in SETTINGS_IN_CODE if name in run.settings}
        settings |= run.parameters
        n_seeds = len(run.diverged)
        calls.append(call("lk.learn", task_code, method, **settings, seeds=n_seeds))
    return calls


class Requests(NamedTuple):
    """The runs that a panel compares. There may be none."""

    methods: Sequence[str | Method]  # as the user named them
    settings: Sequence[Settings]  # one for each method
    steps: int


def scaled_requests(task: Task, values: Mapping[str, Any]) -> Requests:
    """Return the runs for a panel's values, whose `lr` is GradientDICE's learning rate.

    Each method's default rates are multiplied by the same factor, so they keep their proportions.
    """
    methods = values.get("methods", PAPER_METHODS)
    shared = {"points": POINTS, **values, "lr": None}
    gradientdice = settings_for(task, "gradientdice", shared)
    factor = values["lr"] / gradientdice.lr
    scaled = []
    for method in methods:
        default = settings_for(task, method, shared)
        scaled.append(
            replace(default, lr=factor * default.lr, critic_lr=factor * default.critic_lr)
        )
    return Requests(methods, scaled, gradientdice.steps)


def settings_for(task: Task, method: str | Method, given: Mapping[str, Any]) -> Settings:
    """Return the method's settings. `given` may also hold the parameters of other methods."""
    return make_settings(task, method, applicable(find(method), given))


def method_notes(methods: Sequence[str | Method]) -> list[str]:
    """Return what the reader should know about this choice of methods."""
    if not methods:
        return ["Select a method to see its curve."]
    return [DUALDICE_LAMBDA_NOTE] if "dualdice" in methods else []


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
    return Curve(label, [], [], legends.style_of(settings.method.name), data=None)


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
    requests: Requests,
    draw: Callable[[Sequence[Run]], list[Chart]],
    headline: Callable[[Sequence[Run]], str],
    notes: Sequence[str],
    warnings: Sequence[str],
) -> Iterator[Frame]:
    """Yield a frame with no runs at once, then any of slow training, and then the result.

    `draw` makes the charts of the runs so far, and `headline` describes the finished runs.
    """
    discount = f"γ = {task.gamma:g}."
    notes = [*notes, *method_notes(requests.methods)]

    def frame_of(runs: Sequence[Run], step: int) -> Frame:
        frame = Frame(
            charts=_with_rates_in_legend(draw(runs), requests.settings),
            headline=f"{discount} Learning…",
            notes=notes,
            warnings=warnings,
            progress=step / requests.steps,
            stopped=f"{discount} Stopped at step {step:,} of {requests.steps:,}.",
            settings_by_series=settings_by_series(runs),
        )
        if step < requests.steps:
            return frame
        return replace(
            frame,
            headline=headline(runs) if runs else discount,
            warnings=[*warnings, *warnings_of(runs)],
            code=learn_calls(task_code, requests.methods, runs),
        )

    if not requests.methods:
        yield frame_of([], step=requests.steps)
        return
    yield frame_of([], step=0)
    for runs in stream(task, requests.settings, STAGES, MIN_PICTURE_INTERVAL):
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
    task: Task,
    task_code: Call,
    value_axis: Axis,
    values: Mapping[str, Any],
    more_notes: Sequence[str] = (),
) -> Iterator[Frame]:
    """Return the `training_frames` for a task whose true ratio and value are known.

    The charts are the ratio error, the ratio and the value. GradientDICE's limit is in all of them
    from the first frame.
    """
    truth = task.truth
    limit, limit_notes = limit_and_notes(task, values)
    requests = scaled_requests(task, values)
    relative = truth.naive_error > MIN_NAIVE_ERROR

    def draw(runs: Sequence[Run]) -> list[Chart]:
        ratios = figures.final_ratios(runs)
        if limit is not None:
            ratios.insert(0, (figures.LIMIT_LABEL, limit.ratio, figures.LIMIT))
        return [
            figures.error_chart(truth, runs, requests.steps, limit, relative=relative),
            figures.ratio_chart(truth, ratios, row_weights=task.evaluation_weights),
            figures.value_chart(truth, runs, limit, value_axis),
        ]

    def headline(runs: Sequence[Run]) -> str:
        return final_errors(truth, runs, relative)

    notes = [_value_note(task, limit, relative), *limit_notes, *more_notes]
    return training_frames(task, task_code, requests, draw, headline, notes, task.warnings)
