"""Baird's star (Sutton and Barto, §11.2), on which off-policy TD learning diverges."""

from typing import Any

import numpy as np

import labkit as lk
from labkit import plots
from labkit.plots import Axis, Chart, Curve, Mark, Note, Style, format_value
from labkit.ui import Frame, controls, live

N_STATES = 7
# A state's value is its row of these features, times the weights.
FEATURES = np.column_stack([np.diag([2, 2, 2, 2, 2, 2, 1]), [1, 1, 1, 1, 1, 1, 2]])
FIRST_WEIGHTS = np.array([1, 1, 1, 1, 1, 1, 10, 1])  # as in the book
STEPS = np.unique(np.geomspace(1, 100_000, 61).round().astype(int))
MAX_ERROR = 1e6  # a larger one has diverged
STYLES = {
    "π/b, the per-step ratio": Style("#882255"),
    "τ*, the density ratio": Style("#332288", "--"),
    "τ, learned by GradientDICE": plots.style_of("gradientdice")._replace(linewidth=1.4).line(),
}


def star(gamma: float) -> Any:
    """Return the task. Action 0 leads to one of the six outer states, and action 1 to the last."""
    transitions = np.zeros((N_STATES, 2, N_STATES))
    transitions[:, 0, :-1] = 1 / 6
    transitions[:, 1, -1] = 1
    uniform = np.full(N_STATES, 1 / N_STATES)
    policy = np.tile([0, 1], (N_STATES, 1))
    sampling = np.outer(uniform, [6 / 7, 1 / 7])
    return lk.finite_task(transitions, np.zeros((N_STATES, 2)), policy, uniform, gamma, sampling)


def td_matrix(task: Any, update_weights: np.ndarray) -> np.ndarray:
    """Return A. With each pair's update weighted so, TD(0) moves the weights by −Aw on average."""
    x = np.repeat(FEATURES, 2, axis=0)
    x_next = task.transitions.reshape(-1, N_STATES) @ FEATURES
    return x.T @ ((task.sampling.ravel() * update_weights)[:, None] * (x - task.gamma * x_next))


def _value_errors(A: np.ndarray, lr: float) -> np.ndarray:
    """Return the root mean square of the values at each of `STEPS`. The true values are all 0."""
    one_step = np.eye(len(A)) - lr * A
    with np.errstate(all="ignore"):
        weights = np.array([np.linalg.matrix_power(one_step, n) @ FIRST_WEIGHTS for n in STEPS])
        errors = np.sqrt(np.mean((weights @ FEATURES.T) ** 2, axis=1))
    return np.where(errors < MAX_ERROR**2, errors, np.nan)


def _mark(label: str, x: Any, y: Any, style: Style) -> Curve:
    return Curve(label, x, y, style, in_legend=False, data=None)


def _arrow(x: Any, y: Any, head: str) -> list[Mark]:
    style = Style("#333333", linewidth=1.2)
    head_style = style._replace(marker=head).dots(5)
    return [_mark("π", x, y, style), _mark("π", x[-1:], y[-1:], head_style)]


def _diagram() -> Chart:
    outer = np.linspace(0.08, 0.92, 6)
    top, bottom = 0.72, 0.26
    marks: list[Mark] = []
    for x in outer:  # each line ends at the edge of the lowest circle
        marks += _arrow([x, 0.5 + 0.16 * (x - 0.5)], [top - 0.06, bottom + 0.08], head="v")
    angles = np.linspace(0, np.pi, 15)
    marks += _arrow(0.5 + 0.04 * np.cos(angles), bottom - 0.07 - 0.09 * np.sin(angles), head="^")

    places = [*((x, top) for x in outer), (0.5, bottom)]
    circle = Style("#333333", "", "o", markersize=20, fillstyle="none")
    marks.append(_mark("states", [*outer, 0.5], [top] * len(outer) + [bottom], circle))
    texts = [*zip("1234567", places, strict=True)]
    texts += [("state i has the value 2wᵢ + w₈", (0.5, 0.88)), ("w₇ + 2w₈", (0.76, bottom))]
    marks += [
        Note(text, *place, "center", in_background=True, centred=True) for text, place in texts
    ]
    unit = Axis("", 0, 1)
    return Chart("The target policy's moves", unit, unit, marks, width=0.65, shows_axes=False)


@live(gamma=controls.GAMMA, lr=controls.log_slider("learning rate", -10, -2))
def baird_panel(gamma: float = 0.99, lr: float = 1 / 16) -> Frame:
    """Left: Baird's star, in which the target policy always moves to state 7. Right: the error of
    TD's values against steps. It grows with the per-step ratio, and falls with the density ratio.
    """
    task = star(gamma)
    behaviour = task.sampling / task.sampling.sum(axis=1, keepdims=True)
    learned = lk.learn(task, "gradientdice", lr=1 / 64, steps=30_000, seeds=1).ratio[0]
    all_weights = [(task.policy / behaviour).ravel(), task.true_ratio, learned.clip(min=0)]

    curves = []
    ends = []
    for (label, style), weights in zip(STYLES.items(), all_weights, strict=True):
        errors = _value_errors(td_matrix(task, weights), lr)
        curves.append(Curve(label, STEPS, errors, style))
        ends.append(format_value(round(errors[-1], 3), 2) if errors[-1] < MAX_ERROR else "diverged")
    x = Axis("steps", 1, int(STEPS[-1]), "log")
    y = Axis("error of the values", 1e-3, 1e3, "log")
    charts = [
        _diagram(),
        Chart("The mean of TD(0), with three choices of u", x, y, curves),
    ]
    headline = (
        f"γ = {gamma:g}. Final error of TD. With π/b: {ends[0]}. With τ*: {ends[1]}. "
        f"With the learned τ: {ends[2]}."
    )
    return Frame(charts, headline, pinned_charts=[1])
