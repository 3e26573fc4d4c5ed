"""The panel that compares methods on any task."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from labkit.methods import PAPER_METHODS, Method
from labkit.plots import figures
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

    def panel_frames(self, task_code: Call, settings: Mapping[str, Any]) -> Iterator[Frame]: ...


def _task_defaults(values: Mapping[str, Any]) -> dict[str, float]:
    task = check_task(values.get("task"))
    defaults = task.default_settings(task.check_features(values.get("features")))
    return {"gamma": task.gamma, "lr": defaults.lr, "ridge": defaults.ridge}


def _value_axis(task: Task) -> Axis:
    """Return an axis around the naive value, as wide as the rewards suggest."""
    naive = task.naive_value
    reward_std = float(np.sqrt(task.mrp.sampling @ (task.mrp.rewards - naive) ** 2))
    half_width = figures.first_visible(
        naive, min(reward_std, 2 * abs(naive)), reward_std, abs(naive)
    )
    return Axis("reward per step", naive - half_width, naive + half_width)


@panel_of(
    presets=_task_defaults,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.log_slider("learning rate", low=-13, high=2),
    ridge=controls.RIDGE,
    methods=controls.MethodCheckboxes,
)
def panel(
    task: Task,
    gamma: float | None = None,
    lam: float = 1.0,
    lr: float | None = None,
    ridge: float | None = None,
    methods: Sequence[str | Method] = PAPER_METHODS,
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
    task = task.at(gamma)
    settings: dict[str, Any] = {
        "methods": methods,
        "features": features,
        "lr": lr,
        "lam": lam,
        "ridge": ridge,
        "seeds": min(task.defaults["seeds"], MAX_SEEDS),
        **parameters,
    }
    if isinstance(task, DrawsItself):
        return task.panel_frames(task_code, settings)
    return comparison.frames_with_truth(task, task_code, _value_axis(task), settings)
