"""Notebook 01's panels: the density ratio, importance sampling and the flow equation."""

from typing import Any

import numpy as np

import labkit as lk
from labkit import plots
from labkit.plots import Axis, Bars, Chart, Curve, Style, format_value
from labkit.ui import Frame, controls, live

P_SHORT = controls.slider("π(short step)", 0, 1, 0.05)
PROBABILITY_AXIS = Axis("probability", 0, 0.3)
PRODUCT_STYLE = Style("#882255")
RATIO_STYLE = Style("#332288", "--")
ESTIMATE_STYLE = RATIO_STYLE

BEHAVIOUR_P_SHORT = 0.5  # the behaviour policy takes both actions equally often
EPISODES = 40  # how many sampled episodes the horizon panel draws
MAX_HORIZON = 60  # the end of the horizon's slider and axis
MAX_ITERATIONS = 30  # the end of the iterations' slider and axis


@live(gamma=controls.GAMMA, p_short=P_SHORT, pins=False)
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
    return Frame([occupancy_chart, ratio_chart], headline)


def _pair_chain(task: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the distribution of a finite task's first pair, and its matrix from pair to pair."""
    first_pairs = task.start[:, None] * task.policy
    next_pairs = task.transitions[..., None] * task.policy
    return first_pairs.ravel(), next_pairs.reshape(task.policy.size, -1)


def _pair_distributions(p_short: float, horizon: int) -> np.ndarray:
    """Return a policy's distribution over pairs at each step, as [horizon, pairs].

    The chain is the continuing one, which restarts from state 0.
    """
    start, transition_matrix = _pair_chain(lk.boyan_chain(1, p_short))
    distributions = [start]
    for _ in range(horizon - 1):
        distributions.append(distributions[-1] @ transition_matrix)
    return np.array(distributions)


def _importance_ratios(p_short: float) -> tuple[float, float]:
    """Return π(a|s) / b(a|s) for the short step and for the long step."""
    short_ratio = p_short / BEHAVIOUR_P_SHORT
    long_ratio = (1 - p_short) / (1 - BEHAVIOUR_P_SHORT)
    return short_ratio, long_ratio


def _sample_products(p_short: float, horizon: int) -> np.ndarray:
    """Return the running product of importance ratios in each episode, as [episodes, horizon]."""
    # Episodes are drawn at full length, so that a longer horizon extends the same episodes.
    draws = np.random.default_rng(0).random((EPISODES, MAX_HORIZON))
    is_short_step = draws[:, :horizon] < BEHAVIOUR_P_SHORT
    short_ratio, long_ratio = _importance_ratios(p_short)
    return np.cumprod(np.where(is_short_step, short_ratio, long_ratio), axis=1)


def _product_variance(p_short: float, steps: np.ndarray) -> np.ndarray:
    """Return the exact variance of the product of importance ratios after each of `steps`."""
    # The factors are independent and have mean 1, so their second moments multiply.
    short_ratio, long_ratio = _importance_ratios(p_short)
    second_moment = BEHAVIOUR_P_SHORT * short_ratio**2 + (1 - BEHAVIOUR_P_SHORT) * long_ratio**2
    return second_moment**steps - 1


@live(horizon=controls.int_slider("horizon", 2, MAX_HORIZON), p_short=P_SHORT, pins=False)
def horizon_panel(horizon: int = 40, p_short: float = 0.1) -> Frame:
    """Left: products of importance ratios in 40 episodes, which spread further apart at every
    step, and the range of the density ratio, which stays narrow. Right: the variance of each kind
    of weight against the number of steps.
    """
    steps = np.arange(1, horizon + 1)
    products = _sample_products(p_short, horizon)
    product_variance = _product_variance(p_short, steps)

    behaviour = _pair_distributions(BEHAVIOUR_P_SHORT, horizon)
    ratios = _pair_distributions(p_short, horizon) / behaviour
    ratio_range = (ratios.min(axis=1), ratios.max(axis=1))
    ratio_variance = np.sum(behaviour * (ratios - 1) ** 2, axis=1)

    x_axis = Axis("steps taken", 0, MAX_HORIZON)
    weight_chart = Chart(
        f"Weights in {EPISODES} episodes",
        x_axis,
        Axis("weight", 1e-12, 1e4, "log"),
        [
            plots.thin_lines("product of importance ratios", steps, products, PRODUCT_STYLE),
            Curve("density ratio", steps, np.ones(horizon), RATIO_STYLE, band=ratio_range),
        ],
    )
    variance_chart = Chart(
        "Exact variance of the weight",
        x_axis,
        Axis("variance", 1e-3, 1e18, "log"),
        [
            Curve("product of importance ratios", steps, product_variance, PRODUCT_STYLE),
            Curve("density ratio", steps, ratio_variance, RATIO_STYLE),
        ],
    )

    headline = (
        f"After {horizon} steps the variance is "
        f"{format_value(float(product_variance[-1]), 2)} for the product and "
        f"{format_value(float(ratio_variance[-1]), 2)} for the density ratio."
    )
    note = "Both weights have mean 1. The band runs from the smallest density ratio to the largest."
    return Frame([weight_chart, variance_chart], headline, [note])


def _iterate_flow_equation(gamma: float) -> np.ndarray:
    """Return the estimate of the chain's occupancy after 0, 1, 2, … iterations, one in each row.

    The first estimate is the data's distribution.
    """
    task = lk.boyan_chain(gamma)
    start, transition_matrix = _pair_chain(task)
    estimates = [task.sampling.ravel()]
    for _ in range(MAX_ITERATIONS):
        estimates.append((1 - gamma) * start + gamma * estimates[-1] @ transition_matrix)
    return np.array(estimates)


@live(gamma=controls.GAMMA, rounds=controls.int_slider("iterations", 0, MAX_ITERATIONS), pins=False)
def flow_panel(gamma: float = 0.7, rounds: int = 2) -> Frame:
    """Left: an estimate of the occupancy after some iterations of the flow equation, and the true
    occupancy. Right: the estimate's error after each iteration.

    `rounds` is the number of iterations.
    """
    task = lk.boyan_chain(gamma)
    occupancy = task.occupancy.ravel()
    estimates = _iterate_flow_equation(gamma)
    errors = abs(estimates - occupancy).sum(axis=1)
    estimate = estimates[rounds]

    positions, pair_axis, pair_columns = plots.pair_axis(len(occupancy), task.action_names)
    occupancy_chart = Chart(
        "Occupancy of each pair",
        pair_axis,
        PROBABILITY_AXIS.widened_to(occupancy),
        [
            Bars("true occupancy", positions, occupancy, plots.TRUE_BARS, data=pair_columns),
            Curve("estimate", positions, estimate, ESTIMATE_STYLE.dots(), data=pair_columns),
        ],
    )
    error_axis = Axis("sum of absolute errors", 1e-6, 10, "log")
    error_chart = Chart(
        "Error of the estimate",
        Axis("iterations", 0, MAX_ITERATIONS),
        error_axis,
        [
            Curve("estimate", np.arange(len(errors)), errors, ESTIMATE_STYLE),
            plots.vertical_line("chosen iteration", rounds, error_axis),
        ],
    )

    error = format_value(errors[rounds], 2)
    headline = f"γ = {gamma:g}. After iteration {rounds}, the estimate's error is {error}."
    return Frame([occupancy_chart, error_chart], headline)
