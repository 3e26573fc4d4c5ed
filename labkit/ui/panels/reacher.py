"""The three methods on Reacher, with linear features."""

from collections.abc import Iterator, Mapping
from typing import Any

from labkit.plots.charts import Axis
from labkit.tasks.reacher import reacher
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of
from labkit.ui.panels import comparison
from labkit.ui.show_code import call

FEATURES = controls.menu("features", {"tailored": "tailored", "linear": "generic random"})


def _suited(values: Mapping[str, Any]) -> dict[str, float]:
    usual = reacher().suited(values["features"])
    return {"lr": usual["lr"], "ridge": usual["ridge"]}


@panel_of(
    presets=_suited,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.log_slider("learning rate", -13, -2),
    ridge=controls.RIDGE,
    features=FEATURES,
)
def reacher_panel(
    gamma: float = 0.8,
    lam: float = 1.0,
    lr: float | None = None,
    ridge: float | None = None,
    features: str = "tailored",
) -> Iterator[Frame]:
    """Left: each method's ratio error against steps on Reacher, with the closed-form limit.
    Middle: learned against reference ratio on held-out rows. Right: the estimated values beside
    the true and the naive one.

    `lr` is GradientDICE's rate, and the others' move with it. Choosing features moves the rate and
    the ridge to their own.
    """
    assert lr is not None
    values, made = Axis("reward per step", -0.45, 0.15), call("lk.reacher", gamma=gamma)
    shared = {"features": features, "lam": lam, "ridge": ridge}
    return comparison.frames_with_truth(reacher(gamma), made, values, lr, seeds=2, **shared)
