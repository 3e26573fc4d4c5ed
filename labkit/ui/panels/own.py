"""The panel that compares the three methods on any task."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from labkit.plots.charts import Axis
from labkit.tasks.base import Task, check_task
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of
from labkit.ui.panels import comparison
from labkit.ui.show_code import Call

MAX_SEEDS = 5  # keeps the panel quick


@runtime_checkable
class DrawsItself(Protocol):
    """A task that has no true ratio, such as a user's log, supplies its own frames."""

    def panel_frames(self, **settings: Any) -> Iterator[Frame]: ...


def _task_defaults(values: Mapping[str, Any]) -> dict[str, float]:
    task = check_task(values.get("task"))
    return {"gamma": task.gamma, "lr": task.defaults["lr"], "ridge": task.defaults["ridge"]}


def _value_axis(task: Task) -> Axis:
    """Return an axis around the naive value, as wide as the rewards suggest."""
    naive = task.naive_value
    reward_std = float(np.sqrt(task.mrp.sampling @ (task.mrp.rewards - naive) ** 2))
    # The later choices are for when the earlier ones are 0.
    half_width = min(reward_std, 2 * abs(naive)) or reward_std or abs(naive) or 1
    return Axis("reward per step", naive - half_width, naive + half_width)


@panel_of(
    presets=_task_defaults,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.log_slider("learning rate", low=-13, high=2),
    ridge=controls.RIDGE,
)
def panel(
    task: Task,
    gamma: float | None = None,
    lam: float = 1.0,
    lr: float | None = None,
    ridge: float | None = None,
) -> Iterator[Frame]:
    """The three methods on your task, beside GradientDICE's limit: their errors, ratios and
    values. On a log, their returns beside the checked estimate, and their weights.

    `lr` is GradientDICE's learning rate, and the other methods' rates change in proportion. On a
    continuous log, each new γ waits for `evaluate`.
    """
    assert gamma is not None and lr is not None  # the presets have filled them in
    task_code = Call("at", [gamma], owner=task)
    task = task.at(gamma)
    seeds = min(task.defaults["seeds"], MAX_SEEDS)
    settings: dict[str, Any] = {"lr": lr, "seeds": seeds, "lam": lam, "ridge": ridge}
    if isinstance(task, DrawsItself):
        return task.panel_frames(task_code=task_code, **settings)
    return comparison.frames_with_truth(task, task_code, _value_axis(task), **settings)
