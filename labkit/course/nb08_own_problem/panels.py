"""The panel that compares methods on any task."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import labkit as lk
from labkit import plots
from labkit.course import comparison
from labkit.course.nb08_own_problem import log_frames
from labkit.plots import Axis
from labkit.ui import Call, Frame, controls, live

MAX_SEEDS = 5  # keeps the panel quick


def _task_defaults(values: Mapping[str, Any]) -> dict[str, float]:
    task: Any = values.get("task")
    settings = comparison.default_settings(task, "gradientdice", values.get("features"))
    return {"gamma": task.gamma, "lr": settings["lr"], "ridge": settings["ridge"]}


def _value_axis(task: lk.Task) -> Axis:
    """Return an axis around the naive value, as wide as the rewards suggest."""
    naive = task.naive_value
    reward_std = task.reward_std
    half_width = plots.first_visible(naive, min(reward_std, 2 * abs(naive)), reward_std, abs(naive))
    return Axis("reward per step", naive - half_width, naive + half_width)


@live(
    presets=_task_defaults,
    streams=False,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=comparison.rate_slider,
    ridge=controls.RIDGE,
    methods=controls.MethodCheckboxes,
)
def panel(
    task: lk.Task,
    gamma: float | None = None,
    lam: float = 1.0,
    lr: float | None = None,
    ridge: float | None = None,
    methods: Sequence[str | lk.Method] = comparison.PAPER_METHODS,
    features: Any = None,
    **parameters: float,
) -> Iterator[Frame]:
    """The methods on your task, beside GradientDICE's limit: their errors, ratios and
    values. On a log, their returns beside the checked estimate, and their weights.

    `lr` is GradientDICE's learning rate, and the other methods' rates change in proportion. On a
    continuous log, each new γ waits for `evaluate`.

    `methods` may include your own, and each of their parameters gets a slider. `features` are those
    of `lk.solve`.
    """
    assert gamma is not None and lr is not None  # the presets have filled them in
    task_code = Call("at", [gamma], owner=task)
    given_task = task
    task = task.at(gamma)
    settings: dict[str, Any] = {
        "features": features,
        "lr": lr,
        "lam": lam,
        "ridge": ridge,
        "seeds": min(len(lk.settings_of(given_task, "gradientdice")["seeds"]), MAX_SEEDS),
        **parameters,
    }
    if task.true_value is None:  # it is a log
        yield from log_frames.frames(task, task_code, methods, settings, given_task)
    else:
        value_axis = _value_axis(task)
        yield from comparison.frames_with_truth(
            task, task_code, value_axis, methods, settings, given_task
        )
