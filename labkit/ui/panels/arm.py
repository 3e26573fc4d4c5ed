"""Logged Reacher episodes, replayed and coloured by their learned ratio."""

from functools import partial

import numpy as np

from labkit.plots import figures
from labkit.plots.charts import Axis, Chart, ColourPlot, ColourScale, Curve, Mark, Style
from labkit.solvers.exact import solve
from labkit.tasks.reacher import HORIZON, reacher, stored
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of

LINKS = np.array([0.1, 0.11])  # metres, as in Gymnasium's reacher.xml
ARM = Style("#555555", "-", "o", linewidth=5, markersize=8, alpha=0.8)
GOAL = Style("#CC3311", "", "x", markersize=13)
SHADES = ColourScale("learned ratio τ", 0.1, 30, "log")


def joints(observations: np.ndarray) -> np.ndarray:
    """The shoulder, the elbow and the fingertip, [..., 3, 2]."""
    angles = np.arctan2(observations[..., 2:4], observations[..., 0:2]).cumsum(axis=-1)
    links = LINKS[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    return np.concatenate([0 * links[..., :1, :], links.cumsum(axis=-2)], axis=-2)


@panel_of(
    gamma=controls.GAMMA,
    episode=controls.int_slider("episode", 0, 199),
    step=partial(controls.Player, last=HORIZON - 1),
)
def arm_panel(gamma: float = 0.9, episode: int = 0, step: int = HORIZON - 1) -> Frame:
    """Left: the arm in one logged episode, with its fingertip's trail coloured by each step's
    learned ratio. Right: that ratio against the step, with its mean over 200 episodes.
    """
    task, seen = reacher(gamma), stored()[0]["observations"][episode, : step + 1]
    rows, t = np.arange(200 * HORIZON), np.arange(HORIZON)
    ratios = task.feature_matrix(None).outputs(rows, solve(task).weights).reshape(-1, HORIZON)
    mine, points = ratios[episode, : step + 1], joints(seen)
    arm: list[Mark] = [
        Curve("arm", points[-1, :, 0], points[-1, :, 1], ARM),
        Curve(
            "trail", points[:, -1, 0], points[:, -1, 1], figures.GUIDE, in_legend=False, data=None
        ),
        ColourPlot("fingertip", points[:, -1, 0], points[:, -1, 1], mine, {"t": t[: step + 1]}),
        Curve("goal", seen[:1, 4], seen[:1, 5], GOAL),
    ]
    x = Axis("step t", -1, HORIZON)
    weights: list[Mark] = [
        figures.horizontal_line(figures.NAIVE_LABEL, x, 1, figures.NAIVE),
        Curve("mean of 200 episodes", t, ratios.mean(axis=0), figures.LIMIT),
        ColourPlot("this episode", t[: step + 1], mine, mine),
    ]
    metres = Axis("metres", -0.23, 0.23)
    charts = [
        Chart("The arm", metres, metres, arm, SHADES._replace(bar=False), width=0.55, square=True),
        Chart("Weight of each step", x, figures.RATIO._replace(low=-10, high=200), weights, SHADES),
    ]
    early = ratios[:, :10].sum() / ratios.sum()
    headline = f"γ = {gamma:g}. Steps 0–9 are 20% of the rows and carry {early:.0%} of the weight."
    return Frame(
        charts, headline, [f"Episode {episode}, step {step}: τ = {mine[-1]:.2f}, from lk.solve."]
    )
