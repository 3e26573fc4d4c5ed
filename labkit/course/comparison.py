"""Parts that are shared by the panels that compare methods on one task."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import labkit as lk
from labkit import plots
from labkit.plots import Axis, Chart, Curve, Mark, format_value
from labkit.ui import Call, Frame, call, controls, final_errors, settings_by_series

PAPER_METHODS = ("gradientdice", "gendice", "dualdice")
STAGES = (1 / 3, 2 / 3)  # shares of the steps. A picture may follow each
# Seconds. A picture that came sooner after the one before would only delay the last picture.
MIN_PICTURE_INTERVAL = 0.25
POINTS = 22  # checkpoints on a curve: step 0, and 7 more for each stage
MAX_SAMPLES = 12_000_000  # for each run, which takes about a second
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

Methods = Sequence[str | lk.Method]
Settings = Mapping[str, Any]


def limit_and_notes(task: lk.Task, settings: Settings) -> tuple[lk.Limit | None, list[str]]:
    """Return GradientDICE's limit and no notes, or else None and a note that says why."""
    try:
        limit = lk.solve(task, settings["features"], lam=settings["lam"], ridge=settings["ridge"])
    except lk.NoUniqueLimit:
        return None, [NO_LIMIT_NOTE]
    return limit, []


def learn_calls(task_code: Call, methods: Methods, runs: Sequence[lk.Run]) -> list[Call]:
    """Return the calls of `lk.learn` that give these runs. `task_code` is the call of the task."""
    calls = []
    for method, run in zip(methods, runs, strict=True):
        settings = {name: run.settings[name] for name in SETTINGS_IN_CODE if name in run.settings}
        settings |= run.parameters
        n_seeds = len(run.diverged)
        calls.append(call("lk.learn", task_code, method, **settings, seeds=n_seeds))
    return calls


def scaled_requests(
    task: lk.Task, methods: Methods, settings: Settings, rates_of: lk.Task
) -> list[dict[str, Any]]:
    """Return `learn`'s arguments for each method. The settings' `lr` is GradientDICE's rate.

    Each method's default rates on the task `rates_of` are multiplied by the same factor, so they
    keep their proportions.
    """
    features = settings["features"]
    factor = settings["lr"] / default_settings(rates_of, "gradientdice", features)["lr"]
    requests = []
    for method in methods:
        default = default_settings(rates_of, method, features)
        request = {"task": task, "method": method, "points": POINTS}
        request |= own_settings(task, method, settings)
        request |= {"lr": factor * default["lr"], "critic_lr": factor * default["critic_lr"]}
        requests.append(request)
    return requests


def own_settings(task: lk.Task, method: str | lk.Method, settings: Settings) -> dict[str, Any]:
    """Return the settings without the parameters that belong only to other methods."""
    known = lk.settings_of(task, method, lr=0, steps=1, seeds=1)
    return {name: value for name, value in settings.items() if name in known}


def steps_and_notes(
    task: lk.Task, features: Any, max_samples: int = MAX_SAMPLES
) -> tuple[int, list[str]]:
    """Return the steps that `learn` takes with these features, or fewer and a note that says so."""
    settings = lk.settings_of(task, "gradientdice", features=features)
    max_steps = max_samples // settings["batch_size"]
    if settings["steps"] <= max_steps:
        return settings["steps"], []
    return max_steps, [
        f"To converge here, GradientDICE needs about {settings['steps']:,} steps or more. "
        f"The panel stops after {max_steps:,}."
    ]


def default_settings(task: lk.Task, method: str | lk.Method, features: Any) -> Settings:
    """Return `learn`'s settings for as many steps as a panel takes."""
    steps, _ = steps_and_notes(task, features)
    return lk.settings_of(task, method, features=features, steps=steps)


def rate_slider(name: str, value: Any) -> Any:
    """Return a slider that reaches well below a task's default rate, however small that is."""
    is_small = isinstance(value, float) and 0 < value < 2**-10
    low = math.floor(math.log2(value)) - 3 if is_small else -13
    return controls.log_slider("learning rate", low, high=2)(name, value)


def method_notes(methods: Methods) -> list[str]:
    """Return what the reader should know about this choice of methods."""
    if not methods:
        return ["Select a method to see its curve."]
    return [DUALDICE_LAMBDA_NOTE] if "dualdice" in methods else []


def _format_rate(rate: float) -> str:
    """Return a rate as a fraction such as "1/64" where that is accurate, and else as a decimal."""
    if 0 < rate < 1 and (rate < FRACTIONS_BELOW or (1 / rate).is_integer()):
        return f"1/{1 / rate:.0f}"
    return format_value(rate, 2)


def _legend_entry(request: Settings) -> Curve:
    """Return a curve with no points, whose label gives the method's rates."""
    label = f"{plots.label_of(request['method'])}: rate {_format_rate(request['lr'])}"
    if request["critic_lr"] != request["lr"]:
        label += f", critic's rate {_format_rate(request['critic_lr'])}"
    return Curve(label, [], [], plots.style_of(request["method"]), data=None)


def _with_rates_in_legend(charts: Sequence[Chart], requests: Sequence[Settings]) -> list[Chart]:
    """Return the charts, with each method's legend entry replaced by one that gives its rates.

    The entries are there before the curves are, so the layout does not change as curves appear.
    """
    method_labels = {plots.label_of(request["method"]) for request in requests}
    new_charts: list[Chart] = []
    for chart in charts:
        marks: list[Mark] = []
        if not new_charts:
            marks += [_legend_entry(request) for request in requests]
        for mark in chart.marks:
            if isinstance(mark, Curve) and mark.label in method_labels:
                mark = replace(mark, in_legend=False)
            marks.append(mark)
        new_charts.append(replace(chart, marks=marks))
    return new_charts


def training_frames(
    task: lk.Task,
    task_code: Call,
    requests: Sequence[Settings],
    steps: int,
    draw: Callable[[Sequence[lk.Run]], list[Chart]],
    headline: Callable[[Sequence[lk.Run]], str],
    notes: Sequence[str],
    warnings: Sequence[str],
) -> Iterator[Frame]:
    """Yield a frame with no runs at once, then any of slow training, and then the result.

    `draw` makes the charts of the runs so far, and `headline` describes the finished runs.
    """
    discount = f"γ = {task.gamma:g}."
    methods = [request["method"] for request in requests]
    notes = [*notes, *method_notes(methods)]

    def frame_of(runs: Sequence[lk.Run], step: int) -> Frame:
        frame = Frame(
            charts=_with_rates_in_legend(draw(runs), requests),
            headline=f"{discount} Learning…",
            notes=notes,
            warnings=warnings,
            progress=step / steps,
            stopped=f"{discount} Stopped at step {step:,} of {steps:,}.",
            settings_by_series=settings_by_series(runs),
        )
        if step < steps:
            return frame
        runs_warnings = [warning for run in runs for warning in run.warnings]
        return replace(
            frame,
            headline=headline(runs) if runs else discount,
            warnings=list(dict.fromkeys([*warnings, *runs_warnings])),
            code=learn_calls(task_code, methods, runs),
        )

    if not methods:
        yield frame_of([], step=steps)
        return
    yield frame_of([], step=0)
    for stage in lk.learn_in_stages(requests, STAGES, MIN_PICTURE_INTERVAL):
        yield frame_of(stage.runs, step=stage.runs[0].steps[-1])


def _value_note(task: lk.Task, limit: lk.Limit | None, relative: bool) -> str:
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
    task: lk.Task,
    task_code: Call,
    value_axis: Axis,
    methods: Methods,
    settings: Settings,
    rates_of: lk.Task,
    more_notes: Sequence[str] = (),
) -> Iterator[Frame]:
    """Return the `training_frames` for a task whose true ratio and value are known.

    The charts are the ratio error, the ratio and the value. GradientDICE's limit is in all of them
    from the first frame.
    """
    truth = task.truth
    limit, limit_notes = limit_and_notes(task, settings)
    steps, steps_notes = steps_and_notes(task, settings["features"])
    requests = scaled_requests(task, methods, {**settings, "steps": steps}, rates_of)
    relative = truth.naive_error > MIN_NAIVE_ERROR

    def draw(runs: Sequence[lk.Run]) -> list[Chart]:
        ratios = plots.final_ratios(runs)
        if limit is not None:
            ratios.insert(0, (plots.LIMIT_LABEL, limit.ratio, plots.LIMIT))
        return [
            plots.error_chart(truth, runs, steps, limit, relative=relative),
            plots.ratio_chart(truth, ratios, row_weights=task.evaluation_weights),
            plots.value_chart(truth, runs, limit, value_axis),
        ]

    def headline(runs: Sequence[lk.Run]) -> str:
        return final_errors(truth, runs, relative)

    notes = [_value_note(task, limit, relative), *limit_notes, *steps_notes, *more_notes]
    return training_frames(task, task_code, requests, steps, draw, headline, notes, task.warnings)
