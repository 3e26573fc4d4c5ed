"""The panel of notebooks 00 and 06, in which three methods learn Reacher's ratio."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import labkit as lk
from labkit.course import comparison
from labkit.plots import Axis
from labkit.ui import Frame, call, controls, live

ALL_EPISODES = 2000
TARGET_NOISES = (0.05, 0.1)
SEEDS = 2  # few, so that a new picture comes quickly
FEATURE_LABELS = {
    "inverse_model": "inverse model",
    "tailored": "tailored",
    "linear": "random Fourier",
}
WHOLE_LOG_NOTE = "The inverse model has seen the whole log, and not only these episodes."


def features_menu(name: str, value: Any) -> Any:
    """Return a menu of Reacher's features. If the value is a user's function, it has that too."""
    if callable(value):
        options: list[tuple[str, Any]] = [(text, key) for key, text in FEATURE_LABELS.items()]
        options.append((f"{getattr(value, '__name__', type(value).__name__)} (yours)", value))
        return controls.menu_of("features", options)(name, value)
    return controls.menu("features", FEATURE_LABELS)(name, value)


@cache
def _smallest_task() -> lk.Task:
    """Return a task with the usual default settings. It is kept, as each move of a control asks."""
    return lk.reacher(n_episodes=2)


def _defaults_for_features(values: Mapping[str, Any]) -> dict[str, float]:
    """Return the learning rate and the ridge penalty that go with the chosen features."""
    settings = lk.settings_of(_smallest_task(), "gradientdice", features=values["features"])
    return {"lr": settings["lr"], "ridge": settings["ridge"]}


@live(
    presets=_defaults_for_features,
    streams=False,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.log_slider("learning rate", -13, -2),
    ridge=controls.RIDGE,
    features=features_menu,
    n_episodes=controls.whole_log_slider("episodes", 20, ALL_EPISODES),
    target_noise=controls.menu_of("target's noise", [(f"{each}", each) for each in TARGET_NOISES]),
)
def reacher_panel(
    gamma: float = 0.8,
    lam: float = 1.0,
    lr: float | None = None,
    ridge: float | None = None,
    features: Any = "inverse_model",
    n_episodes: int = ALL_EPISODES,
    target_noise: float = 0.05,
) -> Iterator[Frame]:
    """Left: each method's ratio error against steps on Reacher, with the closed-form limit.
    Middle: the learned ratio against the reference ratio, on held-out steps. Right: the estimated
    values beside the true value and the naive one.

    `lr` is GradientDICE's learning rate, and the other methods' rates change in proportion.
    Choosing features sets the learning rate and the ridge penalty to their defaults.
    `features` may be a function, as in `learn`. The last two arguments are those of `reacher`.
    """
    assert lr is not None
    task = lk.reacher(gamma, n_episodes, target_noise)
    task_code = call("lk.reacher", gamma, n_episodes=n_episodes, target_noise=target_noise)
    value_axis = Axis("reward per step", -0.45, 0.15)
    settings = {"features": features, "lr": lr, "lam": lam, "ridge": ridge, "seeds": SEEDS}
    notes = []
    if features == "inverse_model" and n_episodes < ALL_EPISODES:
        notes.append(WHOLE_LOG_NOTE)
    methods = comparison.PAPER_METHODS
    yield from comparison.frames_with_truth(
        task, task_code, value_axis, methods, settings, task, notes
    )
