"""The panels of notebook 06 that show what Reacher's ratio looks like, and where it is wrong.

A *residual* is a logged action minus the target policy's mean action. The *correction* is the size
of that mean action, which is small when the arm rests at its goal.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course.nb06_reacher.learning_panel import features_menu
from labkit.plots import Axis, Chart, ColourPlot, ColourScale, Curve, Mark, Style
from labkit.ui import Frame, controls, live

HORIZON = 50  # steps in an episode
GOAL = slice(4, 6)  # the columns of an observation that hold its x and y


def _naive_line(x_axis: Axis) -> Curve:
    return plots.horizontal_line(plots.NAIVE_LABEL, x_axis, 1, plots.NAIVE)


# One logged episode, coloured by its learned ratio

EPISODES = 200  # enough for a smooth mean, and quick to compute at each step of a replay
EARLY_STEPS = 10  # exercise 6a asks for their share of the weight
ARM_STYLE = Style("#555555", "-", "o", linewidth=5, markersize=8, alpha=0.8)
GOAL_STYLE = Style("#CC3311", "", "x", markersize=13)
RATIO_COLOURS = ColourScale("learned ratio τ", 0.1, 30, "log")


def _arm_chart(observations: np.ndarray, positions: np.ndarray, ratios: np.ndarray) -> Chart:
    """Return the arm at the last observation, with the path that its fingertip took."""
    arm_x, arm_y = positions[-1].T
    path_x, path_y = positions[:, -1].T
    goal_x, goal_y = observations[:1, GOAL].T
    steps = np.arange(len(observations))
    marks: list[Mark] = [
        Curve("arm", arm_x, arm_y, ARM_STYLE),
        Curve("path", path_x, path_y, plots.GUIDE, in_legend=False, data=None),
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
    y_axis = plots.RATIO._replace(low=-10, high=200)
    marks: list[Mark] = [
        _naive_line(x_axis),
        Curve(f"mean of {EPISODES} episodes", steps, mean_ratios, plots.LIMIT),
        ColourPlot("this episode", x=steps[: len(ratios)], y=ratios, z=ratios),
    ]
    return Chart("Weight of each step", x_axis, y_axis, marks, RATIO_COLOURS)


@live(
    gamma=controls.GAMMA,
    episode=controls.int_slider("episode", 0, EPISODES - 1),
    step=partial(controls.Player, last=HORIZON - 1),
)
def arm_panel(gamma: float = 0.9, episode: int = 0, step: int = HORIZON - 1) -> Frame:
    """Left: the arm in one logged episode, with its fingertip's path coloured by each step's
    learned ratio. Right: that ratio against the step, with its mean over 200 episodes.
    """
    task = lk.reacher(gamma)
    limit = lk.solve(task)
    logged_features = task.feature_rows()[: EPISODES * HORIZON]  # the first rows are the log's
    ratios = (logged_features @ limit.weights).reshape(EPISODES, HORIZON)

    observations = task.episodes[episode]["observations"][: step + 1]
    episode_ratios = ratios[episode, : step + 1]
    charts = [
        _arm_chart(observations, task.joints(observations), episode_ratios),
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
    return Frame(charts, headline, notes, pinned_charts=[1])


# What the ratio and its error depend on

RESIDUAL_EDGES = np.arange(0, 6.1, 0.5)  # in units of σ, the target policy's noise
SMALL_RESIDUAL = 2  # in units of σ. This holds 86% of the target policy's own actions
MAP_CORRECTION_EDGES = np.linspace(0, 0.4, 11)  # larger corrections count in the last bin
MAP_STEP_EDGES = np.arange(0, HORIZON + 1, 2)
MIN_ROWS_PER_BIN = 3  # the mean of fewer rows is too noisy to draw
STEP_AXIS = Axis("step t", 0, HORIZON)
LEARNED_STYLE = plots.style_of("gradientdice").line()
ERROR_STYLE = Style("#CC3311", "--")
ERROR_LABEL = "typical error of a logged step"
ERROR_COLOURS = ColourScale("part of error ÷ naive", 1e-5, 0.1, "log", "magma_r")
MAPS = {"error": "the error", "learned": "the learned ratio", "reference": "the reference"}


class _HeldOut(NamedTuple):
    """One number for each held-out row."""

    weights: np.ndarray
    reference: np.ndarray
    learned: np.ndarray

    @property
    def squared_errors(self) -> np.ndarray:
        return (self.learned - self.reference) ** 2

    def bin_means(
        self, quantity: np.ndarray, positions: list[np.ndarray], edges: list[np.ndarray]
    ) -> np.ndarray:
        """Return the quantity's weighted mean in each bin, or NaN where a bin has too few rows.

        `positions` and `edges` have one array for each axis of the result.
        """
        totals, _ = np.histogramdd(positions, edges, weights=self.weights * quantity)
        weights, _ = np.histogramdd(positions, edges, weights=self.weights)
        counts, _ = np.histogramdd(positions, edges)
        return totals / np.where(counts >= MIN_ROWS_PER_BIN, weights, np.nan)

    def share(self, quantity: Any, is_included: np.ndarray) -> float:
        """Return the part of the quantity's weighted sum that comes from these rows."""
        terms = self.weights * quantity
        return float(terms[is_included].sum() / terms.sum())


def _bin_centres(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


def _means_chart(
    title: str, x_axis: Axis, rows: _HeldOut, positions: np.ndarray, edges: np.ndarray
) -> Chart:
    """Return the mean of each ratio in each bin, and the root mean square of their difference."""
    x = _bin_centres(edges)
    means = partial(rows.bin_means, positions=[positions], edges=[edges])
    marks = [
        Curve("reference", x, means(rows.reference), plots.TRUTH),
        Curve("learned", x, means(rows.learned), LEARNED_STYLE),
        Curve(ERROR_LABEL, x, np.sqrt(means(rows.squared_errors)), ERROR_STYLE),
        _naive_line(x_axis),
    ]
    return Chart(title, x_axis, plots.RATIO._replace(label="mean ratio τ", high=100), marks)


def _map_chart(
    shown: str, rows: _HeldOut, steps: np.ndarray, corrections: np.ndarray, naive_error: float
) -> Chart:
    """Return a map over the step and the correction. The error's cells sum to error ÷ naive."""
    positions = [corrections.clip(max=MAP_CORRECTION_EDGES[-1]), steps]
    edges = [MAP_CORRECTION_EDGES, MAP_STEP_EDGES]
    if shown == "error":
        parts = rows.weights * rows.squared_errors / naive_error
        cells, _ = np.histogramdd(positions, edges, weights=parts)
        colours = ERROR_COLOURS
    else:
        ratio = rows.learned if shown == "learned" else rows.reference
        cells = rows.bin_means(ratio, positions, edges)
        colours = ColourScale(f"mean {shown} τ", 0.03, 30, "log")
    plot = ColourPlot(
        shown, _bin_centres(MAP_STEP_EDGES), _bin_centres(MAP_CORRECTION_EDGES), cells
    )
    y_axis = Axis("correction (mean action's size)", 0, MAP_CORRECTION_EDGES[-1])
    return Chart(f"Map of {MAPS[shown]}", STEP_AXIS, y_axis, [plot], colours, width=1.15)


@live(gamma=controls.GAMMA, features=features_menu, shown=controls.menu("map of", MAPS))
def anatomy_panel(
    gamma: float = 0.9, features: Any = "inverse_model", shown: str = "error"
) -> Frame:
    """The learned ratio, the reference ratio and their difference, on Reacher's held-out steps.
    Left: against the size of the action's residual. Middle: against the step. Right: the error, or
    either ratio, as a colour, against the step and the size of the target policy's mean action.

    `features` may be a function, as in `solve`.
    """
    task = lk.reacher(gamma)
    limit = lk.solve(task, features)
    rows = _HeldOut(task.evaluation_weights, task.true_ratio, limit.ratio)
    pairs = task.evaluation_pairs
    residuals = np.linalg.norm(pairs.actions - pairs.means, axis=1) / task.policy.std
    corrections = np.linalg.norm(pairs.means, axis=1)
    residual_axis = Axis("size of the residual ÷ σ", 0, RESIDUAL_EDGES[-1])
    charts = [
        _means_chart("By residual", residual_axis, rows, residuals, RESIDUAL_EDGES),
        _means_chart("By step", STEP_AXIS, rows, pairs.steps, np.arange(HORIZON + 1) - 0.5),
        _map_chart(shown, rows, pairs.steps, corrections, task.naive_error),
    ]

    headline = (
        f"γ = {gamma:g}. With {len(limit.weights):,} features, the limit's ratio error ÷ naive is "
        f"{limit.ratio_error / task.naive_error:.2f}. Steps 0–{EARLY_STEPS - 1} make "
        f"{rows.share(rows.squared_errors, pairs.steps < EARLY_STEPS):.0%} of it."
    )
    is_small = residuals < SMALL_RESIDUAL
    note = (
        f"Residuals below {SMALL_RESIDUAL}σ are {rows.share(1, is_small):.0%} of the data and get "
        f"{rows.share(rows.learned, is_small):.0%} of the weight "
        f"(reference: {rows.share(rows.reference, is_small):.0%})."
    )
    return Frame(charts, headline, [note], pinned_charts=[0, 1])
