"""Panels on Theorem 1 (one minimum), Proposition 1 (the ridge's bias) and Proposition 2 (speed)."""

from dataclasses import replace
from typing import Any

import numpy as np

import labkit as lk
from labkit import plots, theory
from labkit.course.nb04_convergence import analysis
from labkit.plots import Axis, Chart, Curve, Style, format_value, tick_label
from labkit.ui import Frame, controls, live

GRADIENTDICE_STYLE = plots.style_of("gradientdice")
FLOW_TERM_STYLE = Style("#882255", "--")
PENALTY_TERM_STYLE = Style("black", ":")
CANDIDATE_STYLE = Style("#332288", ":")
PROJECTION_STYLE = Style("#882255", "--")

# The solutions panel draws the loss at the multiples c τ* for these c.
MIN_MULTIPLE = -0.5
MAX_MULTIPLE = 2.5
MULTIPLES = np.linspace(MIN_MULTIPLE, MAX_MULTIPLE, 31)
# A loss below this is rounding error.
MAX_ZERO_LOSS = 1e-12

# The ridge panel solves for the limit at each of these ridges, which span its slider.
RIDGES = np.geomspace(1e-7, 1, 29)
# A log axis has no zero, so an error of zero is drawn at this height.
ZERO_ERROR_POSITION = 1e-12

# The gap panel trains this many seeds, and measures them at steps evenly spaced on a log axis.
N_GAP_SEEDS = 6
FIRST_GAP_STEP = 100
LAST_GAP_STEP = 200_000
GAP_CHECKPOINTS = np.geomspace(FIRST_GAP_STEP, LAST_GAP_STEP, 34).round().astype(np.int64)
# Proposition 2 is about large n, so the fitted line leaves out the steps before this one.
MIN_FITTED_STEP = 10_000


@live(
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    multiple=controls.slider("multiple c", MIN_MULTIPLE, MAX_MULTIPLE, 0.1),
)
def solutions_panel(gamma: float = 1.0, lam: float = 1.0, multiple: float = 2.0) -> Frame:
    """Left: c times the true ratio, beside the true ratio. Right: the two terms of GradientDICE's
    loss, and their sum, against c. At γ = 1 the flow term is zero for every c.
    """
    task = lk.boyan_chain(gamma)
    multiples = np.append(MULTIPLES, multiple)  # the slider's multiple comes last
    flow_term, unweighted_penalty = analysis.loss_terms(task, multiples[:, None] * task.true_ratio)
    penalty_term = lam * unweighted_penalty
    loss = flow_term + penalty_term

    x_axis = Axis("multiple c", MIN_MULTIPLE, MAX_MULTIPLE)
    y_axis = Axis("loss", -0.05, 1.2)
    loss_marks = [
        Curve("total loss", MULTIPLES, loss[:-1], GRADIENTDICE_STYLE.line()),
        Curve("flow term", MULTIPLES, flow_term[:-1], FLOW_TERM_STYLE),
        Curve("penalty term", MULTIPLES, penalty_term[:-1], PENALTY_TERM_STYLE),
        plots.vertical_line("chosen c", multiple, y_axis),
    ]
    candidate = ("c × true ratio", multiple * task.true_ratio, CANDIDATE_STYLE)
    charts = [
        plots.ratio_chart(task.truth, [candidate], "The candidate ratio cτ*"),
        Chart("Loss of cτ*, for each c", x_axis, y_axis, loss_marks),
    ]
    headline = (
        f"At c = {multiple:g} the flow term is {format_value(flow_term[-1])} "
        f"and the penalty term is {format_value(penalty_term[-1])}."
    )
    notes = []
    if loss.max() < MAX_ZERO_LOSS:
        notes.append("Every multiple has zero loss, so τ* is not the only minimum.")
    return Frame(charts, headline, notes, pinned_charts=[1])


def _resolve_features(task: Any, name: str) -> Any:
    """Return the `features` argument for a choice in the menu: a built-in name, or a matrix."""
    if name != "augmented":
        return name
    return np.column_stack([task.feature_rows("linear"), task.true_ratio])


def _limit_errors(task: lk.Task, features: Any, lam: float) -> np.ndarray:
    """Return the ratio error of GradientDICE's limit at each of `RIDGES`."""
    return np.array(
        [lk.solve(task, features, lam=lam, ridge=ridge).ratio_error for ridge in RIDGES]
    )


def _error_axis(projection_error: float) -> Axis:
    """Return an axis that reaches 0 only if the error can. Otherwise it would hide the gap."""
    if projection_error > ZERO_ERROR_POSITION:
        ticks = [(error, tick_label(error)) for error in (0.05, 0.1, 0.2, 0.5, 1, 2, 5)]
        return Axis("ratio error", 0.05, 5, "log", tuple(ticks))
    ticks = [(ZERO_ERROR_POSITION, "0")]
    for power in (-9, -6, -3, 0):
        ticks.append((10.0**power, tick_label(10.0**power)))
    return Axis("ratio error", ZERO_ERROR_POSITION / 5, 10, "log", tuple(ticks))


def _ridge_chart(limit_errors: np.ndarray, projection_error: float, ridge: float) -> Chart:
    """Return a chart of the limit's error against the ridge, with the best projection's error."""
    x_axis = Axis("ridge ξ", 5e-8, 2, "log")
    y_axis = _error_axis(projection_error)
    projection_line = plots.horizontal_line(
        "best projection", x_axis, projection_error, PROJECTION_STYLE
    )
    heights = np.maximum(limit_errors, ZERO_ERROR_POSITION)
    style = GRADIENTDICE_STYLE.line()
    marks = [
        Curve("GradientDICE's limit", RIDGES, heights, style, data={"y": limit_errors}),
        replace(projection_line, y=np.maximum(projection_line.y, ZERO_ERROR_POSITION)),
        plots.vertical_line("chosen ridge", ridge, y_axis),
    ]
    return Chart("Error of the limit at γ = 1, for each ridge", x_axis, y_axis, marks)


@live(
    ridge=controls.log_slider("ridge ξ", -7, 0, base=10),
    lam=controls.slider("penalty λ", 0.1, 4, 0.1),
    features=controls.menu(
        "features", {"tabular": "tabular", "linear": "linear", "augmented": "linear and τ*"}
    ),
)
def ridge_panel(ridge: float = 0.01, lam: float = 1.0, features: str = "tabular") -> Frame:
    """Left: the error of GradientDICE's limit at γ = 1 against the ridge, and the error of the
    best projection, which is the least that the features allow. Right: the limit and the best
    projection, beside the true ratio.
    """
    task = lk.boyan_chain(1)
    task_features = _resolve_features(task, features)
    limit_errors = _limit_errors(task, task_features, lam)
    limit = lk.solve(task, task_features, lam=lam, ridge=ridge)
    projection = analysis.best_projection(task, task_features)
    projection_error = float(task.error(projection))

    ratios = [
        ("best projection", projection, PROJECTION_STYLE._replace(marker="D")),
        ("GradientDICE's limit", limit.ratio, GRADIENTDICE_STYLE),
    ]
    charts = [
        _ridge_chart(limit_errors, projection_error, ridge),
        plots.ratio_chart(task.truth, ratios, "Ratio of each pair"),
    ]
    headline = (
        f"Ratio error of GradientDICE's limit: {format_value(limit.ratio_error)}. "
        f"Of the best projection: {format_value(projection_error)}."
    )
    notes = []
    conditions = analysis.proposition_1_assumptions(task, task_features)
    for number, (description, holds) in enumerate(conditions.items(), start=1):
        answer = "yes" if holds else "no"
        notes.append(f"Condition {number} ({description}): {answer}.")
    return Frame(charts, headline, notes)


def _smallest_radius(G: np.ndarray, g: np.ndarray) -> float:
    """Return the smallest radius at which the balls for w and (κ, η) contain the saddle point."""
    saddle_point = np.linalg.solve(G, -g)
    w_indices, y_indices = analysis.parameter_indices(len(saddle_point))
    w_norm = np.linalg.norm(saddle_point[w_indices])
    y_norm = np.linalg.norm(saddle_point[y_indices])
    return float(max(w_norm, y_norm))


def _curve_over_seeds(values: np.ndarray) -> Curve:
    """Return the mean of [seeds, checkpoints] as a curve, in a band that contains every seed."""
    style = plots.style_of("projected").line()
    band = (values.min(axis=0), values.max(axis=0))
    return Curve("Projected GradientDICE", GAP_CHECKPOINTS, values.mean(axis=0), style, band)


def _fit_power_law(gaps: np.ndarray) -> tuple[float, np.ndarray]:
    """Fit a line to the late mean gaps on log axes. Return its slope, and its fitted gaps."""
    is_late = GAP_CHECKPOINTS >= MIN_FITTED_STEP
    log_steps = np.log(GAP_CHECKPOINTS[is_late])
    log_gaps = np.log(gaps.mean(axis=0)[is_late])
    slope, intercept = np.polyfit(log_steps, log_gaps, 1)
    return slope, np.exp(intercept) * GAP_CHECKPOINTS**slope


@live(
    gamma=controls.GAMMA,
    lr=controls.LEARNING_RATE,
    room=controls.slider("relative radius", 0.5, 4, 0.1),
    features=controls.FEATURES,
)
def gap_panel(
    gamma: float = 0.5, lr: float = 1 / 8, room: float = 2.0, features: str = "tabular"
) -> Frame:
    """Left: Projected GradientDICE's exact duality gap against steps, on log axes, with a fitted
    line and one of slope −0.5. Right: the ratio error of its averaged weights.

    `room` is the relative radius: the balls' radius divided by the smallest radius at which they
    contain the saddle point.
    """
    task = lk.boyan_chain(gamma)
    G, g = theory.expected_update(task, features)
    radius = room * _smallest_radius(G, g)
    paths = theory.sampled_paths(
        task,
        "projected",
        checkpoints=[0, *GAP_CHECKPOINTS],
        features=features,
        lr=lr,
        radius=radius,
        seeds=N_GAP_SEEDS,
    )
    thetas = paths[:, 1:]  # a log axis cannot show step 0
    gaps = analysis.duality_gap(G, g, thetas, radius)
    ratios = analysis.ratio_weights(thetas) @ task.feature_rows(features).T
    errors = task.error(ratios)
    slope, fitted_gaps = _fit_power_law(gaps)

    x_axis = Axis("steps n", FIRST_GAP_STEP, LAST_GAP_STEP, "log")
    gap_axis = Axis("duality gap", 1e-3, 100, "log")
    error_axis = Axis("ratio error", 1e-3, 100, "log")
    # The bound's constant is unknown, so this is the lowest such line that stays above every seed.
    bound = np.max(gaps * np.sqrt(GAP_CHECKPOINTS)) / np.sqrt(GAP_CHECKPOINTS)
    fit_label = f"line fitted to n ≥ {MIN_FITTED_STEP:,}"
    gap_marks = [
        _curve_over_seeds(gaps),
        Curve(fit_label, GAP_CHECKPOINTS, fitted_gaps, plots.GUIDE, is_reference=True),
        Curve("slope −0.5", GAP_CHECKPOINTS, bound, PROJECTION_STYLE, is_reference=True),
    ]
    error_marks = [
        _curve_over_seeds(errors),
        plots.horizontal_line(plots.NAIVE_LABEL, x_axis, task.naive_error, plots.NAIVE),
    ]
    charts = [
        Chart("Duality gap of the averaged weights", x_axis, gap_axis, gap_marks),
        Chart("Ratio error of the averaged weights", x_axis, error_axis, error_marks),
    ]
    headline = f"Fitted slope: {slope:.2f}. The upper bound of Proposition 2 has slope −0.5."
    notes = [f"Radius {radius:.3g}, decay ½. Each band contains all {N_GAP_SEEDS} seeds."]
    if room < 1:
        notes.append(
            "The balls do not contain the saddle point, so a small gap does not mean a good ratio."
        )
    return Frame(charts, headline, notes, pinned_charts=[0, 1])
