"""What the ratio on an arm looks like: the closed form's beside the reference."""

import numpy as np

from labkit.plots import figures
from labkit.plots.charts import Axis, Chart, ColourPlot, ColourScale, Curve
from labkit.solvers.exact import solve
from labkit.tasks.reacher import HORIZON, reacher
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of
from labkit.ui.panels.reacher import FEATURES

LEARNED = figures.style_of("gradientdice").line()
RESIDUALS = np.arange(0, 6.1, 0.5)  # in units of the target's noise
CORRECTIONS = np.arange(0, 0.41, 0.04)
MOMENTS = np.arange(0, HORIZON + 1, 2)
FEW = 5  # rows in a cell of the map, below which it is left blank


def _means(ratio: np.ndarray, *axes: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """The mean ratio in each cell, given each axis's values and edges."""
    values, edges = zip(*axes, strict=True)
    totals, counts = (np.histogramdd(values, edges, weights=w)[0] for w in (ratio, None))
    return np.where(counts >= FEW, totals / np.maximum(counts, 1), np.nan)


def _middles(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


@panel_of(gamma=controls.GAMMA, features=FEATURES)
def anatomy_panel(gamma: float = 0.9, features: str = "tailored") -> Frame:
    """The mean ratio on Reacher's held-out steps, learned beside the reference. Left: against the
    action's residual. Middle: against the step. Right: the learned one over the step and the size
    of the policy's correction.
    """
    task = reacher(gamma)
    limit, pairs = solve(task, features), task.rows.pairs(task.evaluation_rows)
    residual = np.linalg.norm(pairs.actions - pairs.means, axis=1) / task.policy.std
    correction = np.linalg.norm(pairs.means, axis=1)

    def profile(
        title: str, x: Axis, values: np.ndarray, edges: np.ndarray, at: np.ndarray
    ) -> Chart:
        ratios = (("reference", task.true_ratio, figures.TRUTH), ("learned", limit.ratio, LEARNED))
        curves = [Curve(name, at, _means(r, (values, edges)), style) for name, r, style in ratios]
        y = figures.RATIO._replace(label="mean ratio τ", high=60)
        return Chart(
            title,
            x,
            y,
            [*curves, figures.horizontal_line(figures.NAIVE_LABEL, x, 1, figures.NAIVE)],
        )

    by_residual, by_step = Axis("residual ÷ target's noise", 0, 6), Axis("step t", 0, HORIZON)
    cells = _means(limit.ratio, (correction, CORRECTIONS), (pairs.steps, MOMENTS))
    charts = [
        profile("Near the target's action", by_residual, residual, RESIDUALS, _middles(RESIDUALS)),
        profile(
            "Over the episode", by_step, pairs.steps, np.arange(HORIZON + 1), np.arange(HORIZON)
        ),
        Chart(
            "Which moments count",
            by_step,
            Axis("size of the correction", 0, CORRECTIONS[-1]),
            [ColourPlot("learned", _middles(MOMENTS), _middles(CORRECTIONS), cells)],
            ColourScale("mean learned τ", 0.03, 30, "log"),
            width=1.15,
        ),
    ]
    near = residual < 2
    shares = (f"{r[near].sum() / r.sum():.0%}" for r in (limit.ratio, task.true_ratio))
    headline = (
        f"γ = {gamma:g}. Actions within 2σ of the target's are {near.mean():.0%} of the log,"
        f" with {next(shares)} of the weight (reference: {next(shares)})."
    )
    note = (
        f"With {task.feature_matrix(features).words}, the limit's ratio error ÷ naive is "
        f"{limit.ratio_error / task.naive_error:.2f}."
    )
    return Frame(charts, headline, [note])
