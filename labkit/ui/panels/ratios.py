"""Panels on what a density ratio is."""

import numpy as np

from labkit._util.display import format_value
from labkit.plots import figures
from labkit.plots.charts import Axis, Bars, Chart, Curve, Style
from labkit.tasks.boyan import STATES, boyan_chain
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of

P_SHORT = controls.slider("π(short step)", 0, 1, 0.05)
PRODUCT, DENSITY = Style("#882255"), Style("#332288", "--")
EPISODES = 40


@panel_of(gamma=controls.GAMMA, p_short=P_SHORT)
def reweighting_panel(gamma: float = 0.5, p_short: float = 0.1) -> Frame:
    """Left: how often the policy visits each pair of Boyan's Chain, against how often the data
    does. Right: their ratio.
    """
    task = boyan_chain(gamma, p_short)
    at, x, pairs = figures.pair_axis(2 * STATES, task.action_names)
    occupancy = task.occupancy.ravel()
    visits = [
        Bars("the policy", at, occupancy, figures.TRUE_BARS, data=pairs),
        figures.horizontal_line("the data", x, 1 / len(at), figures.NAIVE),
    ]
    ratios = [
        Bars("the policy", at, task.true_ratio, figures.TRUE_BARS, data=pairs),
        figures.horizontal_line("the data", x, 1, figures.NAIVE),
    ]
    charts = [
        Chart(
            "Where the time is spent",
            x,
            Axis("share of the time", 0, 0.3).widened_to(occupancy),
            visits,
        ),
        Chart("The policy's share ÷ the data's", x, figures.RATIO._replace(low=0), ratios),
    ]
    headline = (
        f"γ = {gamma:g}. Mean reward in the data {task.naive_value:.2f}; "
        f"reweighted by τ* {task.true_value + 0:.2f}, which is the policy's value."
    )
    return Frame(charts, headline)


def stepwise_ratios(p_short: float, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """On the continuing chain, [horizon, pairs]: a coin-flipper's distribution at each step, and
    the policy's divided by it.
    """
    shares = []
    for p in (0.5, p_short):
        flow = boyan_chain(1, p).mrp
        steps, onward = [flow.start], flow.successors.toarray()
        while len(steps) < horizon:
            steps.append(steps[-1] @ onward)
        shares.append(np.array(steps))
    return shares[0], shares[1] / shares[0]


@panel_of(horizon=controls.int_slider("horizon", 2, 60), p_short=P_SHORT)
def horizon_panel(horizon: int = 40, p_short: float = 0.1) -> Frame:
    """Left: products of importance ratios along 40 coin-flipping episodes, which fan out, and the
    range of the density ratio, which does not. Right: the variance of each against the horizon.
    """
    t = np.arange(1, horizon + 1)
    short_steps = np.random.default_rng(0).random((EPISODES, 60))[:, :horizon] < 0.5
    products = np.cumprod(np.where(short_steps, 2 * p_short, 2 * (1 - p_short)), axis=1)
    behaviour, ratios = stepwise_ratios(p_short, horizon)
    of_product = (2 * p_short**2 + 2 * (1 - p_short) ** 2) ** t - 1
    of_density = np.sum(behaviour * (ratios - 1) ** 2, axis=1)

    x = Axis("steps taken", 0, 60)
    band = (ratios.min(axis=1), ratios.max(axis=1))
    weights = [
        figures.thin_lines("product of importance ratios", t, products, PRODUCT),
        Curve("density ratio", t, np.ones(horizon), DENSITY, band),
    ]
    variances = [
        Curve("product of importance ratios", t, of_product, PRODUCT),
        Curve("density ratio", t, of_density, DENSITY),
    ]
    charts = [
        Chart("Weights along 40 episodes", x, Axis("weight", 1e-12, 1e4, "log"), weights),
        Chart("Exact variance of a weight", x, Axis("variance", 1e-3, 1e18, "log"), variances),
    ]
    headline = (
        f"After {horizon} steps the variance is {format_value(float(of_product[-1]), 2)} for the product "
        f"and {format_value(float(of_density[-1]), 2)} for the density ratio."
    )
    return Frame(
        charts, headline, ["Both have mean 1. The band is the density ratio's whole range."]
    )


@panel_of(gamma=controls.GAMMA, rounds=controls.int_slider("rounds", 0, 30))
def flow_panel(gamma: float = 0.7, rounds: int = 2) -> Frame:
    """Left: a guess at the occupancy after some rounds of the flow equation, beside the true one.
    Right: how far the guess is from the truth after each round.
    """
    task = boyan_chain(gamma)
    flow, truth = task.mrp, task.occupancy.ravel()
    guesses, onward = [flow.sampling], flow.successors.toarray()
    for _ in range(30):
        guesses.append((1 - gamma) * flow.start + gamma * guesses[-1] @ onward)
    gaps = abs(np.array(guesses) - truth).sum(axis=1)
    at, x, pairs = figures.pair_axis(len(truth), task.action_names)
    shares = [
        Bars("true occupancy", at, truth, figures.TRUE_BARS, data=pairs),
        Curve("the guess", at, guesses[rounds], DENSITY.dots(), data=pairs),
    ]
    y = Axis("sum of absolute errors", 1e-6, 10, "log")
    progress = [
        Curve("the guess", np.arange(31), gaps, DENSITY),
        figures.vertical_line("this round", rounds, y),
    ]
    charts = [
        Chart("Share of the time", x, Axis("share", 0, 0.3).widened_to(truth), shares),
        Chart("Distance from the truth", Axis("rounds", 0, 30), y, progress),
    ]
    return Frame(
        charts,
        f"γ = {gamma:g}. After {rounds} rounds the guess is off by {format_value(gaps[rounds], 2)}.",
    )
