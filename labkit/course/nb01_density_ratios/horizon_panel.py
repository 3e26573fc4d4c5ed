"""Importance sampling against the density ratio: their weights and their errors, by the horizon."""

from functools import cache

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course.nb01_density_ratios.panels import P_SHORT, pair_chain
from labkit.plots import Axis, Chart, Curve, Style, format_value
from labkit.ui import Frame, controls, live

PRODUCT_LABEL = "product of importance ratios"
PRODUCT_STYLE = Style("#882255")
RATIO_LABEL = "density ratio"
RATIO_STYLE = Style("#332288", "--")

BEHAVIOUR_P_SHORT = 0.5  # the behaviour policy takes both actions equally often
EPISODES = 40  # in one log. The first log's weights are drawn
LOGS = 200  # over which the error of an estimate is measured
MAX_HORIZON = 60
STEPS = np.arange(1, MAX_HORIZON + 1)


def _pair_distributions(p_short: float, horizon: int) -> np.ndarray:
    """Return a policy's distribution over pairs at each step, as [horizon, pairs].

    The chain is the continuing one, which restarts from state 0.
    """
    start, transition_matrix = pair_chain(lk.boyan_chain(1, p_short))
    distributions = [start]
    for _ in range(horizon - 1):
        distributions.append(distributions[-1] @ transition_matrix)
    return np.array(distributions)


def _importance_ratios(p_short: float) -> tuple[float, float]:
    """Return π(a|s) / b(a|s) for the short step and for the long step."""
    short_ratio = p_short / BEHAVIOUR_P_SHORT
    long_ratio = (1 - p_short) / (1 - BEHAVIOUR_P_SHORT)
    return short_ratio, long_ratio


def _product_variance(p_short: float, steps: np.ndarray) -> np.ndarray:
    """Return the exact variance of the product of importance ratios after each of `steps`."""
    # The factors are independent and have mean 1, so their second moments multiply.
    short_ratio, long_ratio = _importance_ratios(p_short)
    second_moment = BEHAVIOUR_P_SHORT * short_ratio**2 + (1 - BEHAVIOUR_P_SHORT) * long_ratio**2
    return second_moment**steps - 1


@cache
def _logged_pairs() -> np.ndarray:
    """Return the behaviour policy's pair at each step, as [logs, episodes, steps]."""
    rng = np.random.default_rng(0)
    start, transition_matrix = pair_chain(lk.boyan_chain(1, BEHAVIOUR_P_SHORT))
    pairs = [rng.choice(len(start), (LOGS, EPISODES), p=start)]
    for _ in range(MAX_HORIZON - 1):
        pairs.append(rng.multinomial(1, transition_matrix[pairs[-1]]).argmax(axis=-1))
    return np.stack(pairs, axis=-1)


def estimates(weights: np.ndarray) -> np.ndarray:
    """Return each log's estimate of the mean reward up to each horizon, as [logs, horizons]."""
    rewards = lk.boyan_chain(1).rewards.ravel()[_logged_pairs()]
    return (weights * rewards).mean(axis=1).cumsum(axis=-1) / STEPS


@live(horizon=controls.int_slider("horizon", 2, MAX_HORIZON), p_short=P_SHORT)
def horizon_panel(horizon: int = 40, p_short: float = 0.1) -> Frame:
    """Left: products of importance ratios in 40 episodes, which spread apart, and the range of the
    density ratio, which stays narrow. Middle: the variance of each kind of weight. Right: the error
    of the value that each gives on the same episodes.
    """
    pairs = _logged_pairs()
    products = np.cumprod(np.array(_importance_ratios(p_short))[pairs % 2], axis=-1)
    product_variance = _product_variance(p_short, STEPS)

    target = _pair_distributions(p_short, MAX_HORIZON)
    behaviour = _pair_distributions(BEHAVIOUR_P_SHORT, MAX_HORIZON)
    ratios = target / behaviour
    ratio_range = (ratios.min(axis=1), ratios.max(axis=1))
    ratio_variance = np.sum(behaviour * (ratios - 1) ** 2, axis=1)

    true_values = (target @ lk.boyan_chain(1).rewards.ravel()).cumsum() / STEPS
    errors = []
    for label, weights, style in [
        (PRODUCT_LABEL, products, PRODUCT_STYLE),
        (RATIO_LABEL, ratios[STEPS - 1, pairs], RATIO_STYLE),
    ]:
        percentages = 100 * abs(estimates(weights) / true_values - 1)
        low, high = np.quantile(percentages, plots.BAND_QUANTILES, axis=0)
        errors.append(Curve(label, STEPS, np.median(percentages, axis=0), style, (low, high)))

    def chart(title: str, y: Axis, *curves: Curve) -> Chart:
        chosen = plots.vertical_line("chosen horizon", horizon, y)
        return Chart(title, Axis("horizon", 0, MAX_HORIZON), y, [*curves, chosen])

    charts = [
        chart(
            f"Weights in {EPISODES} episodes",
            Axis("weight", 1e-12, 1e4, "log"),
            plots.thin_lines(PRODUCT_LABEL, STEPS, products[0], PRODUCT_STYLE),
            Curve(RATIO_LABEL, STEPS, np.ones(MAX_HORIZON), RATIO_STYLE, band=ratio_range),
        ),
        chart(
            "Exact variance of the weight",
            Axis("variance", 1e-3, 1e18, "log"),
            Curve(PRODUCT_LABEL, STEPS, product_variance, PRODUCT_STYLE),
            Curve(RATIO_LABEL, STEPS, ratio_variance, RATIO_STYLE),
        ),
        chart("Error of the value", Axis("error (%)", 0, 100), *errors),
    ]
    index = horizon - 1
    headline = (
        f"After {horizon} steps the variance is "
        f"{format_value(float(product_variance[index]), 2)} for the product and "
        f"{format_value(float(ratio_variance[index]), 2)} for the density ratio."
    )
    note = (
        f"The median error over {LOGS} logs is {errors[0].y[index]:.0f}% with the product, and "
        f"{errors[1].y[index]:.0f}% with the density ratio. Its band covers 80% of the logs."
    )
    return Frame(charts, headline, [note], pinned_charts=[1, 2])
