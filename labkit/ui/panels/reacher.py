"""The panels on Reacher: its density ratio, and learning it with features or with networks.

Notebooks 06 and 07 use them. A *residual* is a logged action minus the target policy's mean action.
The *correction* is the size of that mean action, which is small when the arm rests at its goal.
"""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from labkit import methods
from labkit.defaults import RECIPES
from labkit.plots import figures, legends
from labkit.plots.charts import Axis, Chart, ColourPlot, ColourScale, Curve, Mark, Style
from labkit.results import Run
from labkit.solvers.exact import solve
from labkit.solvers.jobs import stream
from labkit.solvers.settings import make_settings
from labkit.tasks.reacher import HORIZON, load_dataset, reacher
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of
from labkit.ui.panels import comparison
from labkit.ui.show_code import call
from labkit.ui.values import describe_values

SEEDS = 2  # few, so that a new picture comes quickly
FEATURES_MENU = controls.menu("features", {"tailored": "tailored", "linear": "random Fourier"})


def _naive_line(x_axis: Axis) -> Curve:
    return figures.horizontal_line(figures.NAIVE_LABEL, x_axis, 1, figures.NAIVE)


# One logged episode, coloured by its learned ratio

EPISODES = 200  # enough for a smooth mean, and quick to compute at each step of a replay
EARLY_STEPS = 10  # exercise 6a asks for their share of the weight
LINK_LENGTHS = np.array([0.1, 0.11])  # metres, as in Gymnasium's reacher.xml
ARM_STYLE = Style("#555555", "-", "o", linewidth=5, markersize=8, alpha=0.8)
GOAL_STYLE = Style("#CC3311", "", "x", markersize=13)
RATIO_COLOURS = ColourScale("learned ratio τ", 0.1, 30, "log")


def joints(observations: np.ndarray) -> np.ndarray:
    """Return the (x, y) of the shoulder, the elbow and the fingertip, as [..., 3, 2]."""
    cosines = observations[..., 0:2]
    sines = observations[..., 2:4]
    # The elbow's angle is measured from the direction of the upper arm.
    angles = np.arctan2(sines, cosines).cumsum(axis=-1)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    links = LINK_LENGTHS[:, None] * directions
    shoulder = np.zeros_like(links[..., :1, :])
    elbow_and_fingertip = links.cumsum(axis=-2)
    return np.concatenate([shoulder, elbow_and_fingertip], axis=-2)


def _arm_chart(observations: np.ndarray, ratios: np.ndarray) -> Chart:
    """Return the arm at the last observation, with the path that its fingertip took."""
    positions = joints(observations)
    arm_x, arm_y = positions[-1].T
    path_x, path_y = positions[:, -1].T
    goal_x, goal_y = observations[:1, 4:6].T
    steps = np.arange(len(observations))
    marks: list[Mark] = [
        Curve("arm", arm_x, arm_y, ARM_STYLE),
        Curve("path", path_x, path_y, figures.GUIDE, in_legend=False, data=None),
        ColourPlot("fingertip", path_x, path_y, ratios, data={"t": steps}),
        Curve("goal", goal_x, goal_y, GOAL_STYLE),
    ]
    metres = Axis("metres", -0.23, 0.23)
    colours = RATIO_COLOURS._replace(bar=False)
    return Chart("The arm", metres, metres, marks, colours, width=0.55, square=True)


def _episode_chart(ratios: np.ndarray, mean_ratios: np.ndarray) -> Chart:
    """Return one episode's ratios so far, beside the mean ratio of each step."""
    steps = np.arange(HORIZON)
    x_axis = Axis("step t", -1, HORIZON)
    y_axis = figures.RATIO._replace(low=-10, high=200)
    marks: list[Mark] = [
        _naive_line(x_axis),
        Curve(f"mean of {EPISODES} episodes", steps, mean_ratios, figures.LIMIT),
        ColourPlot("this episode", x=steps[: len(ratios)], y=ratios, z=ratios),
    ]
    return Chart("Weight of each step", x_axis, y_axis, marks, RATIO_COLOURS)


@panel_of(
    gamma=controls.GAMMA,
    episode=controls.int_slider("episode", 0, EPISODES - 1),
    step=partial(controls.Player, last=HORIZON - 1),
)
def arm_panel(gamma: float = 0.9, episode: int = 0, step: int = HORIZON - 1) -> Frame:
    """Left: the arm in one logged episode, with its fingertip's path coloured by each step's
    learned ratio. Right: that ratio against the step, with its mean over 200 episodes.
    """
    task = reacher(gamma)
    limit = solve(task)
    rows = np.arange(EPISODES * HORIZON)
    ratios = task.feature_matrix(None).predict(rows, limit.weights)
    ratios = ratios.reshape(EPISODES, HORIZON)

    arrays = load_dataset().arrays
    observations = arrays["observations"][episode, : step + 1]
    episode_ratios = ratios[episode, : step + 1]
    charts = [
        _arm_chart(observations, episode_ratios),
        _episode_chart(episode_ratios, ratios.mean(axis=0)),
    ]
    early_weight = ratios[:, :EARLY_STEPS].sum() / ratios.sum()
    headline = (
        f"γ = {gamma:g}. Steps 0–{EARLY_STEPS - 1} are {EARLY_STEPS / HORIZON:.0%} of the data "
        f"and get {early_weight:.0%} of the weight."
    )
    note = f"Episode {episode}, step {step}: τ = {episode_ratios[-1]:.2f}, from lk.solve."
    notes = [note]
    if round(early_weight, 2) > 1:
        notes.append("That is over 100% because a linear fit gives some later steps a negative τ.")
    return Frame(charts, headline, notes)


# What the ratio depends on

RESIDUAL_EDGES = np.arange(0, 6.1, 0.5)  # in units of σ, the target policy's noise
SMALL_RESIDUAL = 2  # in units of σ. This holds 86% of the target policy's own actions
MAP_CORRECTION_EDGES = np.arange(0, 0.41, 0.04)
MAP_STEP_EDGES = np.arange(0, HORIZON + 1, 2)
MIN_ROWS_PER_BIN = 5  # the mean of fewer rows is too noisy to draw
STEP_AXIS = Axis("step t", 0, HORIZON)
LEARNED_STYLE = legends.style_of("gradientdice").line()


def _bin_means(ratio: np.ndarray, values: list[np.ndarray], edges: list[np.ndarray]) -> np.ndarray:
    """Return the mean ratio in each bin, or NaN where a bin has too few rows.

    `values` and `edges` have one array for each axis of the result.
    """
    totals, _ = np.histogramdd(values, edges, weights=ratio)
    counts, _ = np.histogramdd(values, edges)
    means = totals / np.maximum(counts, 1)
    return np.where(counts >= MIN_ROWS_PER_BIN, means, np.nan)


def _bin_centres(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


def _mean_ratio_chart(
    title: str, x_axis: Axis, x: np.ndarray, reference: np.ndarray, learned: np.ndarray
) -> Chart:
    y_axis = figures.RATIO._replace(label="mean ratio τ", high=60)
    marks = [
        Curve("reference", x, reference, figures.TRUTH),
        Curve("learned", x, learned, LEARNED_STYLE),
        _naive_line(x_axis),
    ]
    return Chart(title, x_axis, y_axis, marks)


def _by_residual_chart(residuals: np.ndarray, reference: np.ndarray, learned: np.ndarray) -> Chart:
    return _mean_ratio_chart(
        title="By residual",
        x_axis=Axis("size of the residual ÷ σ", 0, RESIDUAL_EDGES[-1]),
        x=_bin_centres(RESIDUAL_EDGES),
        reference=_bin_means(reference, [residuals], [RESIDUAL_EDGES]),
        learned=_bin_means(learned, [residuals], [RESIDUAL_EDGES]),
    )


def _by_step_chart(steps: np.ndarray, reference: np.ndarray, learned: np.ndarray) -> Chart:
    edges = np.arange(HORIZON + 1)
    return _mean_ratio_chart(
        title="By step",
        x_axis=STEP_AXIS,
        x=np.arange(HORIZON),
        reference=_bin_means(reference, [steps], [edges]),
        learned=_bin_means(learned, [steps], [edges]),
    )


def _map_chart(steps: np.ndarray, corrections: np.ndarray, learned: np.ndarray) -> Chart:
    means = _bin_means(learned, [corrections, steps], [MAP_CORRECTION_EDGES, MAP_STEP_EDGES])
    x = _bin_centres(MAP_STEP_EDGES)
    y = _bin_centres(MAP_CORRECTION_EDGES)
    cells = ColourPlot("learned", x, y, means)
    y_axis = Axis("correction (mean action's size)", 0, MAP_CORRECTION_EDGES[-1])
    colours = ColourScale("mean learned τ", 0.03, 30, "log")
    return Chart("By step and correction", STEP_AXIS, y_axis, [cells], colours, width=1.15)


@panel_of(gamma=controls.GAMMA, features=FEATURES_MENU)
def anatomy_panel(gamma: float = 0.9, features: str = "tailored") -> Frame:
    """The mean of the learned ratio and of the reference ratio, on Reacher's held-out steps.
    Left: against the size of the action's residual. Middle: against the step. Right: the learned
    ratio as a colour, against the step and the size of the target policy's mean action.
    """
    task = reacher(gamma)
    limit = solve(task, features)
    reference = task.true_ratio
    pairs = task.dataset.pairs(task.evaluation_rows)
    residuals = np.linalg.norm(pairs.actions - pairs.means, axis=1) / task.policy.std
    corrections = np.linalg.norm(pairs.means, axis=1)
    charts = [
        _by_residual_chart(residuals, reference, limit.ratio),
        _by_step_chart(pairs.steps, reference, limit.ratio),
        _map_chart(pairs.steps, corrections, limit.ratio),
    ]

    is_small = residuals < SMALL_RESIDUAL
    learned_weight = limit.ratio[is_small].sum() / limit.ratio.sum()
    reference_weight = reference[is_small].sum() / reference.sum()
    headline = (
        f"γ = {gamma:g}. Residuals below {SMALL_RESIDUAL}σ are {is_small.mean():.0%} of the data "
        f"and get {learned_weight:.0%} of the weight (reference: {reference_weight:.0%})."
    )
    note = (
        f"With {task.feature_matrix(features).description}, the limit's ratio error ÷ naive is "
        f"{limit.ratio_error / task.naive_error:.2f}."
    )
    return Frame(charts, headline, [note])


# The three methods with linear features


def _defaults_for_features(values: Mapping[str, Any]) -> dict[str, float]:
    """Return the learning rate and the ridge penalty that go with the chosen features."""
    defaults = reacher().default_settings(values["features"])
    return {"lr": defaults.lr, "ridge": defaults.ridge}


@panel_of(
    presets=_defaults_for_features,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.log_slider("learning rate", -13, -2),
    ridge=controls.RIDGE,
    features=FEATURES_MENU,
)
def reacher_panel(
    gamma: float = 0.8,
    lam: float = 1.0,
    lr: float | None = None,
    ridge: float | None = None,
    features: str = "tailored",
) -> Iterator[Frame]:
    """Left: each method's ratio error against steps on Reacher, with the closed-form limit.
    Middle: the learned ratio against the reference ratio, on held-out steps. Right: the estimated
    values beside the true value and the naive one.

    `lr` is GradientDICE's learning rate, and the other methods' rates change in proportion.
    Choosing features sets the learning rate and the ridge penalty to their defaults.
    """
    assert lr is not None
    task = reacher(gamma)
    task_code = call("lk.reacher", gamma=gamma)
    value_axis = Axis("reward per step", -0.45, 0.15)
    settings = {"features": features, "lr": lr, "lam": lam, "ridge": ridge, "seeds": SEEDS}
    return comparison.frames_with_truth(task, task_code, value_axis, settings)


# One method with neural networks, drawn while they train

NETWORK_CHECKPOINTS = 41  # a new picture about once a second
NETWORK_METHODS = {
    name: methods.METHODS[name].label for name in (*methods.PAPER_METHODS, "bestdice")
}
ABOUT_NAIVE = 0.95  # of the naive error. A smaller gain than this may be noise


def _defaults_for_recipe(values: Mapping[str, Any]) -> dict[str, float]:
    """Return the chosen recipe's two rates, rounded to the sliders' nearest positions."""
    given = {"features": "neural", "recipe": values["recipe"]}
    defaults = make_settings(reacher(), "gradientdice", given).arguments()
    rates = {}
    for name in ("lr", "critic_lr"):
        exponent = round(math.log10(defaults[name]), 1)
        rates[name] = 10**exponent
    return rates


def _describe_outcome(run: Run) -> str:
    """Return the result in words, because its digits differ from one processor to another."""
    if run.diverged.any():
        return f"{run.diverged.sum()} of {SEEDS} seeds diverged"
    relative_error = run.scores("final").mean() / run.truth.naive_error
    if relative_error < 0.5:
        return "the ratio error is less than half the naive one"
    if relative_error < ABOUT_NAIVE:
        return "the ratio error is below the naive one"
    return "the ratio error is no better than the naive one"


def _training_frame(run: Run, method: str, recipe: str, total_steps: int) -> Frame:
    """Return the picture of a run that may still be training."""
    truth = run.truth
    charts = [
        figures.error_chart(truth, [run], total_steps, relative=True, title="The ratio"),
        figures.value_error_chart(truth, [run], total_steps),
        figures.ratio_chart(truth, figures.final_ratios([run])),
    ]

    relative_errors = run.scores("final") / truth.naive_error
    values = run.value[:, -1]
    notes = [
        f"Ratio error ÷ naive: {run.format_mean(relative_errors, 2)}.",
        f"Estimated value: {run.format_mean(values)}. True value: {truth.value:.3f}.",
    ]
    if method == "dualdice":
        notes.append(comparison.DUALDICE_LAMBDA_NOTE)

    step = run.steps[-1]
    names = ("lr", "critic_lr") if method == "dualdice" else ("lam", "lr", "critic_lr")
    values_shown = {"gamma": truth.gamma} | {name: run.settings[name] for name in names}
    setting = f"{run.label}, {recipe} recipe, {describe_values(values_shown)}"
    if step == total_steps:
        headline = f"{setting}: after {step:,} steps {_describe_outcome(run)}."
    else:
        headline = f"{setting}: training, at step {step:,}."

    task_code = call("lk.reacher", gamma=truth.gamma)
    return Frame(
        charts,
        headline,
        notes,
        code=comparison.learn_calls(task_code, [method], [run]),
        progress=step / total_steps,
        stopped=f"{setting}: stopped at step {step:,} of {total_steps:,}.",
    )


@panel_of(
    streams=True,
    presets=_defaults_for_recipe,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    method=controls.menu("method", NETWORK_METHODS),
    lr=controls.log_slider("learning rate", -4, -1, step=0.1, base=10),
    critic_lr=controls.log_slider("critic's rate", -4, -1, step=0.1, base=10),
    recipe=controls.menu("recipe", list(RECIPES)),
)
def neural_panel(
    gamma: float = 0.9,
    lam: float = 1.0,
    method: str = "gradientdice",
    lr: float | None = None,
    critic_lr: float | None = None,
    recipe: str = "default",
) -> Iterator[Frame]:
    """Two seeds of one method with networks on Reacher, as they train. Left: the ratio error.
    Middle: the value error. Right: the learned ratio against the reference ratio, on held-out
    steps.

    Choosing a recipe sets both rates to its defaults.
    """
    task = reacher(gamma)
    given = {
        "features": "neural",
        "recipe": recipe,
        "lr": lr,
        "critic_lr": critic_lr,
        "lam": lam,
        "seeds": SEEDS,
        "points": NETWORK_CHECKPOINTS,
    }
    settings = make_settings(task, method, given)
    for (run,) in stream(task, [settings]):
        yield _training_frame(run, method, recipe, settings.steps)
