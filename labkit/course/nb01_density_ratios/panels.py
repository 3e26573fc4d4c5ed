"""Notebook 01's panels: the MDP, the density ratio and the flow equation."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course import drawing
from labkit.plots import Axis, Bars, Chart, ColourScale, Curve, Style, format_value
from labkit.ui import Frame, controls, live

P_SHORT = controls.slider("π(short step)", 0, 1, 0.05)
PROBABILITY_AXIS = Axis("probability", 0, 0.3)
ESTIMATE_STYLE = Style("#332288", "--")
INFLOW_STYLE = Style("#4477AA")
RESTART_STYLE = Style("#EE7733")
CHOSEN_STYLE = Style("#EE7733", linewidth=3)
FLOW_EDGES = (0.01, 0.03, 0.06, 0.15)  # an arrow is one step thicker past each of these
MAX_ITERATIONS = 30  # the end of the iterations' slider and axis


def _state_slider(values: Mapping[str, Any]) -> dict[str, Any]:
    task = values["task"] or lk.boyan_chain()
    drawing.layout_of(task)  # refuses a task that cannot be drawn
    return {"state": controls.int_slider("state", 0, max(len(task.start) - 1, 1))}


def _middle_state(values: Mapping[str, Any]) -> dict[str, int]:
    task = values.get("task") or lk.boyan_chain()
    return {"state": len(task.start) // 2}


@live(controls_of=_state_slider, presets=_middle_state, pins=False)
def mdp_panel(task: Any = None, state: int | None = None) -> Frame:
    """A small MDP, by default Boyan's Chain. The chosen state's actions are marked, and the text
    gives their next states, their rewards, and their probabilities under the target policy.
    """
    task = task or lk.boyan_chain()
    layout = drawing.layout_of(task)
    n_states, n_actions = task.policy.shape
    state = min(state or 0, n_states - 1)
    pairs = range(state * n_actions, (state + 1) * n_actions)
    label = f"the actions of state {state}"
    if isinstance(layout, drawing.Row):
        chosen = layout.arrows(label, pairs, CHOSEN_STYLE, in_legend=True)
        chart = layout.diagram([*layout.all_arrows(), *chosen], area=(0, 0, 1, 1))
        probabilities = layout.bars("target policy π", task.policy.ravel(), plots.TRUE_BARS)
        y_axis = Axis("π(a | s)", 0, 1, ticks=((0, "0"), (1, "1")))
        policy_chart = Chart("", layout.axis(), y_axis, [probabilities], area=(1, 0, 1, 1))
        charts = [replace(chart, height=0.8), policy_chart]
    else:
        chosen = [layout.markers(label, pairs, CHOSEN_STYLE.dots())]
        scale = ColourScale("π(a | s)", 0, 1)
        charts = [
            layout.chart("The target policy", task.policy.ravel(), scale, (0, 0, 1, 1), *chosen)
        ]

    notes = []
    for action, pair in enumerate(pairs):
        next_states = " or ".join(map(str, np.flatnonzero(task.transitions[state, action])))
        notes.append(
            f"{layout.describe(pair).capitalize()}: π takes it with probability "
            f"{task.policy[state, action]:.2g}. It pays {task.rewards[state, action]:.3g}, "
            f"and leads to state {next_states}.\n"
        )
    return Frame(charts, f"{task.name}: {n_states} states and {n_actions} actions.", notes)


@live(gamma=controls.GAMMA, p_short=P_SHORT)
def reweighting_panel(gamma: float = 0.5, p_short: float = 0.1) -> Frame:
    """Left: the target policy's occupancy of each state-action pair of Boyan's Chain, and the
    data's distribution. Right: the density ratio, which is the first divided by the second.
    """
    task = lk.boyan_chain(gamma, p_short)
    occupancy = task.occupancy.ravel()
    positions, x_axis, pair_columns = plots.pair_axis(len(occupancy), task.action_names)

    occupancy_chart = Chart(
        "How often each pair is visited",
        x_axis,
        PROBABILITY_AXIS.widened_to(occupancy),
        [
            Bars("target policy", positions, occupancy, plots.TRUE_BARS, data=pair_columns),
            plots.horizontal_line("data", x_axis, 1 / len(occupancy), plots.NAIVE),
        ],
    )
    ratio_chart = Chart(
        "Density ratio: target policy ÷ data",
        x_axis,
        plots.RATIO._replace(low=0),
        [
            Bars("target policy", positions, task.true_ratio, plots.TRUE_BARS, data=pair_columns),
            plots.horizontal_line("data", x_axis, 1, plots.NAIVE),
        ],
    )

    true_value = task.true_value + 0.0  # adding zero turns −0.0 into 0.0, which prints with no sign
    headline = (
        f"γ = {gamma:g}. The data's mean reward is {task.naive_value:.2f}. "
        f"Weighted by τ*, it is {true_value:.2f}, the target policy's value."
    )
    return Frame([occupancy_chart, ratio_chart], headline, pinned_charts=[0, 1])


def pair_chain(task: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the distribution of a finite task's first pair, and its matrix from pair to pair."""
    first_pairs = task.start[:, None] * task.policy
    next_pairs = task.transitions[..., None] * task.policy
    return first_pairs.ravel(), next_pairs.reshape(task.policy.size, -1)


def _iterate_flow_equation(gamma: float) -> np.ndarray:
    """Return the estimate of the chain's occupancy after 0, 1, 2, … iterations, one in each row.

    The first estimate is the data's distribution.
    """
    task = lk.boyan_chain(gamma)
    start, transition_matrix = pair_chain(task)
    estimates = [task.sampling.ravel()]
    for _ in range(MAX_ITERATIONS):
        estimates.append((1 - gamma) * start + gamma * estimates[-1] @ transition_matrix)
    return np.array(estimates)


def _flow_arrows(row: drawing.Row, flows: np.ndarray) -> list[Curve]:
    """Return each pair's arrow, which is thicker where more flows along it."""
    thickness = np.digitize(flows, FLOW_EDGES)
    arrows = []
    for level in range(len(FLOW_EDGES) + 1):
        style = INFLOW_STYLE._replace(linewidth=0.4 + level)
        arrows += row.arrows("inflow", np.flatnonzero(thickness == level), style)
    return arrows


@live(gamma=controls.GAMMA, rounds=controls.int_slider("iterations", 0, MAX_ITERATIONS))
def flow_panel(gamma: float = 0.7, rounds: int = 2) -> Frame:
    """Left: the chain, with thicker arrows where more flows. Below it, an estimate of each pair's
    occupancy, as its restart plus its inflow, and the true occupancy. Right: the estimate's error
    after each iteration of the flow equation.

    `rounds` is the number of iterations.
    """
    task = lk.boyan_chain(gamma)
    occupancy = task.occupancy.ravel()
    estimates = _iterate_flow_equation(gamma)
    errors = abs(estimates - occupancy).sum(axis=1)
    estimate = estimates[rounds]
    # The first estimate is only a guess, so nothing has flowed or restarted yet.
    start, _ = pair_chain(task)
    restart = (1 - gamma) * start * (rounds > 0)
    flows = gamma * estimates[rounds - 1] * (rounds > 0)

    row = drawing.Row(task)
    marks = [
        row.bars("true occupancy", occupancy, plots.TRUE_BARS),
        # The restart's bar covers the lower part of this one.
        row.bars(
            "inflow, on top of the restart", estimate * (rounds > 0), INFLOW_STYLE, thickness=0.5
        ),
        row.bars("restart", restart, RESTART_STYLE, thickness=0.5),
        row.dots("estimate", estimate, ESTIMATE_STYLE),
    ]
    y_axis = PROBABILITY_AXIS.widened_to(occupancy)
    error_axis = Axis("sum of absolute errors", 1e-6, 10, "log")
    error_marks = [
        Curve("estimate", np.arange(len(errors)), errors, ESTIMATE_STYLE),
        plots.vertical_line("chosen iteration", rounds, error_axis, in_legend=False),
    ]
    iterations = Axis("iterations", 0, MAX_ITERATIONS)
    charts = [
        Chart("", row.axis(), y_axis, marks, height=1.1, area=(1, 0, 2, 2)),
        Chart("Error of the estimate", iterations, error_axis, error_marks, area=(0, 2, 3, 1)),
        row.diagram(_flow_arrows(row, flows), area=(0, 0, 1, 2)),
    ]
    error = format_value(errors[rounds], 2)
    headline = f"γ = {gamma:g}. After iteration {rounds}, the estimate's error is {error}."
    return Frame(charts, headline, pinned_charts=[1])
