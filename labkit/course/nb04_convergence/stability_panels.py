"""Panels on Theorem 2: the stability of the expected update, and sampled runs around their mean."""

from typing import Any

import numpy as np
from scipy import linalg

import labkit as lk
from labkit import plots, theory
from labkit.course.nb04_convergence import analysis
from labkit.plots import Axis, Chart, Curve, Style, format_value
from labkit.ui import Frame, controls, live

FEATURES_MENU = controls.menu(
    "features", {"tabular": "tabular", "linear": "linear", "repeated": "linear, one repeated"}
)
SAMPLED_STYLE = plots.style_of("gradientdice")
MEAN_STYLE = Style("#882255", linewidth=2)
EIGENVALUE_STYLE = Style("#332288").dots(6, 0.6)

# The stability panel trains at each of these learning rates, 1/32 to 5.7, with this many seeds.
LEARNING_RATES = 2.0 ** np.arange(-5, 3, 0.5)
N_STABILITY_SEEDS = 10
# It only asks whether each run diverged, so it needs few checkpoints.
N_STABILITY_CHECKPOINTS = 4

# Real parts span many powers of ten, so an eigenvalue is drawn at x = −log₁₀|real part|.
# Zero has no logarithm. It is drawn at the right edge, and other eigenvalues stay left of it.
ZERO_POSITION = 8
MAX_NONZERO_POSITION = 7.5
REAL_PART_TICKS = ((0, "−1"), (2, "−0.01"), (4, "−10⁻⁴"), (6, "−10⁻⁶"), (ZERO_POSITION, "0"))

# The mean path panel draws the pair with the largest true ratio: state 0, long step.
PLOTTED_PAIR = 1
# It draws a line for only this many of its runs.
MAX_PLOTTED_RUNS = 10
STEPS = 30_000
CHECKPOINTS = np.arange(0, STEPS + 1, 500)
DIVERGED_PAST = 1e6  # a ratio this large counts as diverged, as in `learn`


def _resolve_features(task: lk.Task, name: str) -> Any:
    """Return the `features` argument for a choice in the menu: a built-in name, or a matrix."""
    if name != "repeated":
        return name
    hat_functions = task.feature_rows("linear")
    return np.column_stack([hat_functions, hat_functions[:, -1]])


def _has_independent_columns(matrix: np.ndarray) -> bool:
    """Return whether the columns are linearly independent, apart from rounding error."""
    return bool(np.linalg.matrix_rank(matrix, theory.ZERO_TOLERANCE) == matrix.shape[1])


def _assumptions_note(task: lk.Task, features: Any, ridge: float) -> str:
    """Return a note that says whether Assumptions 1 and 2 of Theorem 2 hold."""
    moments = theory.moments(task, features)
    first = "holds" if _has_independent_columns(moments.C) else "fails"
    second = "holds" if _has_independent_columns(moments.A) or ridge > 0 else "fails"
    return (
        f"Assumption 1 (the features are independent) {first}. "
        f"Assumption 2 (A is invertible, or ξ > 0) {second}."
    )


def _eigenvalue_chart(eigenvalues: np.ndarray, is_zero: np.ndarray) -> Chart:
    """Return a chart of the eigenvalues in the complex plane, with zero at the right edge."""
    positions = -np.log10(abs(eigenvalues.real) + analysis.TINY)
    positions = np.minimum(positions, MAX_NONZERO_POSITION)
    positions = np.where(is_zero, ZERO_POSITION, positions)
    x_axis = Axis("real part (log scale)", -1, 8.4, ticks=REAL_PART_TICKS)
    y_axis = Axis("imaginary part", -0.25, 0.25).widened_to(eigenvalues.imag)
    zero_line = Curve(
        "zero",
        [ZERO_POSITION, ZERO_POSITION],
        [y_axis.low, y_axis.high],
        plots.NAIVE,
        in_legend=False,
        data=None,
        is_reference=True,
    )
    exported = {"x_axis": "real part", "x": eigenvalues.real}
    dots = Curve("eigenvalue", positions, eigenvalues.imag, EIGENVALUE_STYLE, data=exported)
    return Chart("Eigenvalues of G", x_axis, y_axis, [zero_line, dots])


def _divergence_chart(diverged_fractions: np.ndarray, max_stable_rate: float) -> Chart:
    """Return a chart of the fraction of sampled runs that diverge at each learning rate."""
    x_axis = Axis("learning rate", 0.025, 40, "log")
    y_axis = Axis(f"fraction of {N_STABILITY_SEEDS} runs", -0.05, 1.05)
    marks = [
        Curve("sampled runs", LEARNING_RATES, diverged_fractions, SAMPLED_STYLE),
        plots.vertical_line("largest stable rate of the mean", max_stable_rate, y_axis, MEAN_STYLE),
    ]
    return Chart("Runs that diverge within 30,000 steps", x_axis, y_axis, marks)


def _stability_headline(
    max_real_part: float, max_stable_rate: float, diverged_fractions: np.ndarray
) -> str:
    """Return a headline with the rates at which the mean and the sampled runs become unstable."""
    if diverged_fractions.any():
        first = int(np.argmax(diverged_fractions > 0))
        low, high = (format_value(float(rate), 2) for rate in LEARNING_RATES[[first - 1, first]])
        where = f"between {low} and {high}" if first else f"below {high}"
        sampled = f"Sampled runs start to diverge {where}."
    else:
        sampled = "No sampled run diverges at these rates."
    return (
        f"Largest real part: {format_value(max_real_part)}. "
        f"The mean is stable up to rate {format_value(max_stable_rate)}. {sampled}"
    )


@live(
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    ridge=controls.RIDGE,
    features=FEATURES_MENU,
)
def stability_panel(
    gamma: float = 0.9, lam: float = 1.0, ridge: float = 0.0, features: str = "tabular"
) -> Frame:
    """Left: the eigenvalues of G. GradientDICE converges when all have a negative real part.
    Right: the fraction of sampled runs that diverge at each learning rate, and the largest rate
    at which their mean is stable.
    """
    task = lk.boyan_chain(gamma)
    task_features = _resolve_features(task, features)
    G, _ = theory.expected_update(task, task_features, lam=lam, ridge=ridge)
    eigenvalues = linalg.eigvals(G)
    is_zero = abs(eigenvalues) < theory.ZERO_TOLERANCE
    max_real_part = 0.0 if is_zero.any() else float(eigenvalues.real.max())
    max_stable_rate = theory.largest_stable_rate(G)

    runs = lk.sweep(
        task,
        "gradientdice",
        features=task_features,
        lam=lam,
        ridge=ridge,
        lr=LEARNING_RATES,
        steps=STEPS,
        seeds=N_STABILITY_SEEDS,
        points=N_STABILITY_CHECKPOINTS,
        progress=False,
    )
    diverged_fractions = np.array([run.diverged.mean() for run in runs])

    charts = [
        _eigenvalue_chart(eigenvalues, is_zero),
        _divergence_chart(diverged_fractions, max_stable_rate),
    ]
    headline = _stability_headline(max_real_part, max_stable_rate, diverged_fractions)
    notes = [_assumptions_note(task, task_features, ridge)]
    n_zero = int(is_zero.sum())
    if n_zero == 1:
        notes.append("1 eigenvalue is 0: the update never moves θ along that direction.")
    elif n_zero > 1:
        notes.append(
            f"{n_zero} eigenvalues are 0: the update never moves θ along those directions."
        )
    return Frame(charts, headline, notes, pinned_charts=[0, 1])


def _ratio_path_chart(x_axis: Axis, sampled: np.ndarray, mean: np.ndarray, limit: float) -> Chart:
    """Return a chart of one pair's ratio along the sampled runs, with their mean and limit."""
    y_axis = Axis("ratio τ", -1, 7).widened_to(
        1.15 * limit, max_steps=4
    )  # leave room above the limit
    marks = [
        plots.thin_lines("sampled runs", CHECKPOINTS, sampled[:MAX_PLOTTED_RUNS], SAMPLED_STYLE),
        plots.horizontal_line("GradientDICE's limit", x_axis, limit, plots.LIMIT),
        Curve("exact mean of all runs", CHECKPOINTS, mean, MEAN_STYLE),
    ]
    return Chart("Ratio of one pair: state 0, long step", x_axis, y_axis, marks)


def _distance_chart(x_axis: Axis, sampled: np.ndarray, mean: np.ndarray) -> Chart:
    """Return a chart of the squared distance from the limit, for the runs and for their mean."""
    mean = mean.round(12)  # some builds of BLAS round differently on each thread, moving the line
    y_axis = Axis("‖w − limit‖²", 1e-6, 1e4, "log")
    marks = [
        Curve("sampled runs", CHECKPOINTS, sampled, SAMPLED_STYLE.line()),
        Curve("exact mean of all runs", CHECKPOINTS, mean, MEAN_STYLE),
    ]
    return Chart("Squared distance of the weights from the limit", x_axis, y_axis, marks)


def _mean_path_headline(diverged: np.ndarray, sampled_distance: float, mean_distance: float) -> str:
    """Return a headline with the final squared distances of the sampled runs and their mean."""
    if diverged.any():
        sampled = f"{diverged.sum()} of {len(diverged)} diverged"
    else:
        sampled = format_value(sampled_distance, 2)
    mean = format_value(mean_distance, 2) if mean_distance < DIVERGED_PAST**2 else "diverged"
    return f"Final squared distance from the limit. Sampled runs: {sampled}. Exact mean: {mean}."


@live(
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.LEARNING_RATE,
    decay=controls.DECAY,
    ridge=controls.RIDGE,
    features=FEATURES_MENU,
)
def mean_path_panel(
    gamma: float = 0.5,
    lam: float = 1.0,
    lr: float = 1 / 8,
    decay: float = 0.0,
    ridge: float = 0.0,
    features: str = "tabular",
) -> Frame:
    """Left: the ratio of one state-action pair along sampled runs of GradientDICE, with their
    exact mean and the limit. Right: the squared distance of the weights from the limit, for the
    sampled runs and for their exact mean.
    """
    task = lk.boyan_chain(gamma)
    task_features = _resolve_features(task, features)
    X = task.feature_rows(task_features)
    options: dict[str, Any] = {
        "features": task_features,
        "lam": lam,
        "ridge": ridge,
        "lr": lr,
        "decay": decay,
    }
    G, g = theory.expected_update(task, task_features, lam=lam, ridge=ridge)

    sampled_thetas = theory.sampled_paths(task, "gradientdice", checkpoints=CHECKPOINTS, **options)
    mean_start = sampled_thetas[:, 0].mean(axis=0)
    mean_thetas = theory.mean_path(G, g, mean_start, CHECKPOINTS, lr, decay)
    # G may be singular. Least squares then gives the fixed point with the smallest norm.
    limit_theta = np.linalg.lstsq(G, -g, theory.ZERO_TOLERANCE)[0]

    sampled_weights = analysis.ratio_weights(sampled_thetas)
    mean_weights = analysis.ratio_weights(mean_thetas)
    limit_weights = analysis.ratio_weights(limit_theta)
    with np.errstate(all="ignore"):  # a run that diverges overflows
        sampled_ratios = sampled_weights @ X.T  # [seeds, checkpoints, pairs]
        mean_ratio = mean_weights @ X[PLOTTED_PAIR]
        is_bounded = abs(sampled_ratios) <= DIVERGED_PAST  # false for NaN too
        sampled_distance = np.sum((sampled_weights - limit_weights) ** 2, axis=-1).mean(axis=0)
        mean_distance = np.sum((mean_weights - limit_weights) ** 2, axis=-1)
    diverged = ~is_bounded.all(axis=(1, 2))
    limit_ratio = float(X[PLOTTED_PAIR] @ limit_weights)

    x_axis = plots.steps_axis(STEPS)
    plotted_ratios = sampled_ratios[:, :, PLOTTED_PAIR]
    charts = [
        _ratio_path_chart(x_axis, plotted_ratios, mean_ratio, limit_ratio),
        _distance_chart(x_axis, sampled_distance, mean_distance),
    ]
    headline = _mean_path_headline(diverged, float(sampled_distance[-1]), float(mean_distance[-1]))
    notes = [_assumptions_note(task, task_features, ridge)]
    columns_for_w = analysis.ratio_weights(G)
    if not _has_independent_columns(columns_for_w):
        notes.append("There is no unique limit. The charts use the one with the smallest weights.")
    return Frame(charts, headline, notes, pinned_charts=[1])
