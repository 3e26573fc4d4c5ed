"""Panels on Theorem 2: the expected update, its stability, and sampled runs around it."""

from typing import Any

import numpy as np
from scipy import linalg

from labkit import theory
from labkit._util.arrays import dense
from labkit._util.display import format_value
from labkit.plots import figures
from labkit.plots.charts import Axis, Chart, Curve, Style
from labkit.results import DIVERGED_PAST
from labkit.solvers.settings import make_settings
from labkit.solvers.sweeps import silent_sweep
from labkit.tasks.boyan import boyan_chain
from labkit.tasks.finite import FiniteTask
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of

FEATURES = controls.menu(
    "features", {"tabular": "tabular", "linear": "linear", "repeated": "linear, one repeated"}
)
BLUE = figures.style_of("gradientdice")
EXACT = Style("#882255", linewidth=2)
RATES = 2.0 ** np.arange(-5, 3, 0.5)
WATCHED = 1  # the pair with the largest true ratio: state 0, long step


def _features(task: FiniteTask, name: str) -> Any:
    if name != "repeated":
        return name
    hats = dense(task.feature_matrix("linear").matrix)
    return np.column_stack([hats, hats[:, -1]])


def _assumptions(task: FiniteTask, features: Any, ridge: float) -> str:
    A, C, *_ = task.feature_matrix(features).moments(task.gamma)
    first, regular = (np.linalg.matrix_rank(m, theory.NEGLIGIBLE) == len(m) for m in (C, A))
    words = {True: "holds", False: "fails"}
    return f"Assumption 1 {words[bool(first)]}; Assumption 2 {words[bool(regular or ridge > 0)]}."


@panel_of(gamma=controls.GAMMA, lam=controls.LAMBDA, ridge=controls.RIDGE, features=FEATURES)
def stability_panel(
    gamma: float = 0.9, lam: float = 1.0, ridge: float = 0.0, features: str = "tabular"
) -> Frame:
    """Left: the eigenvalues of G, all left of zero when GradientDICE converges. Right: the share
    of sampled runs that diverge at each learning rate, and the larger rate that upsets the mean.
    """
    task = boyan_chain(gamma)
    matrix = _features(task, features)
    G, _ = theory.expected_update(task, matrix, lam=lam, ridge=ridge)
    eigenvalues, safe = linalg.eigvals(G), theory.largest_stable_rate(G)
    still = abs(eigenvalues) < theory.NEGLIGIBLE
    grid = silent_sweep(
        task, "gradientdice", features=matrix, lam=lam, ridge=ridge, lr=RATES, seeds=10, points=4
    )
    lost = np.array([run.diverged.mean() for run in grid])

    # The real parts span many powers of ten, so each stands at −log₁₀ of its size, and 0 last.
    ticks = ((0, "−1"), (2, "−0.01"), (4, "−10⁻⁴"), (6, "−10⁻⁶"), (8, "0"))
    across = np.where(still, 8, np.minimum(-np.log10(abs(eigenvalues.real) + 1e-300), 7.5))
    y = Axis("imaginary part", -0.25, 0.25).widened_to(eigenvalues.imag)
    spectrum = [
        Curve("zero", [8, 8], [y.low, y.high], figures.NAIVE, in_legend=False, data=None),
        Curve(
            "eigenvalue",
            across,
            eigenvalues.imag,
            Style("#332288").dots(6, 0.6),
            data={"x_axis": "real part", "x": eigenvalues.real},
        ),
    ]
    share = Axis("share of 10 runs", -0.05, 1.05)
    blow_ups = [
        Curve("sampled runs", RATES, lost, BLUE),
        figures.vertical_line("the mean is unstable past here", safe, share, EXACT),
    ]
    charts = [
        Chart("Eigenvalues of G", Axis("real part (log scale)", -1, 8.4, ticks=ticks), y, spectrum),
        Chart(
            "Diverged within 30,000 steps", Axis("learning rate", 0.025, 40, "log"), share, blow_ups
        ),
    ]
    slowest = 0.0 if still.any() else float(eigenvalues.real.max())
    sampled = f"from {format_value(float(RATES[(lost > 0).argmax()]), 2)}"
    headline = (
        f"Largest real part {format_value(slowest)}. The mean is stable up to rate {format_value(safe)}; "
        f"sampled runs diverge {sampled if lost.any() else 'at none of these rates'}."
    )
    notes = [_assumptions(task, matrix, ridge)]
    if still.any():
        notes.append(
            "1 eigenvalue is 0: nothing moves θ along that direction."
            if still.sum() == 1
            else f"{still.sum()} eigenvalues are 0: nothing moves θ along those directions."
        )
    return Frame(charts, headline, notes)


@panel_of(
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.LEARNING_RATE,
    decay=controls.DECAY,
    ridge=controls.RIDGE,
    features=FEATURES,
)
def mean_path_panel(
    gamma: float = 0.5,
    lam: float = 1.0,
    lr: float = 1 / 8,
    decay: float = 0.0,
    ridge: float = 0.0,
    features: str = "tabular",
) -> Frame:
    """Left: one pair's ratio along sampled runs of GradientDICE, around their exact mean, heading
    for the limit. Right: the squared distance of the weights from the limit, for runs and mean.
    """
    task = boyan_chain(gamma)
    matrix = _features(task, features)
    given = {"features": matrix, "lam": lam, "ridge": ridge, "lr": lr, "decay": decay}
    settings, rows = (
        make_settings(task, "gradientdice", given),
        dense(task.feature_matrix(matrix).matrix),
    )
    G, g = theory.expected_update(task, matrix, lam=lam, ridge=ridge)
    thetas, w, marks = (
        theory.sampled_paths(task, settings),
        slice(rows.shape[1], -1),
        settings.checkpoints(),
    )
    exact = theory.mean_path(G, g, thetas[:, 0].mean(axis=0), settings)[:, w]
    goal = np.linalg.lstsq(G, -g, theory.NEGLIGIBLE)[0][w]
    with np.errstate(all="ignore"):
        ratios, mean = thetas[..., w] @ rows.T, exact @ rows[WATCHED]
        lost = int((~(abs(ratios) <= DIVERGED_PAST)).any(axis=(1, 2)).sum())
        far = np.sum((thetas[..., w] - goal) ** 2, axis=-1).mean(axis=0)
        far_exact = np.sum((exact - goal) ** 2, axis=-1)

    x, end = figures.steps_axis(settings.steps), float(rows[WATCHED] @ goal)
    paths = [
        figures.thin_lines("sampled runs", marks, ratios[:10, :, WATCHED], BLUE),
        figures.horizontal_line("the limit", x, end, figures.LIMIT),
        Curve("their exact mean", marks, mean, EXACT),
    ]
    distances = [
        Curve("sampled runs", marks, far, BLUE.line()),
        Curve("their exact mean", marks, far_exact, EXACT),
    ]
    charts = [
        Chart(
            "State 0, long step",
            x,
            Axis("ratio τ", -1, 7).widened_to(1.15 * end, max_steps=4),
            paths,
        ),
        Chart(
            "Squared distance from the limit", x, Axis("‖w − limit‖²", 1e-6, 1e4, "log"), distances
        ),
    ]
    runs = f"{lost} of {len(ratios)} diverged" if lost else format_value(float(far[-1]), 2)
    centre = (
        format_value(float(far_exact[-1]), 2) if far_exact[-1] < DIVERGED_PAST**2 else "diverged"
    )
    headline = f"Final squared distance of the sampled runs: {runs}. Of the exact mean: {centre}."
    notes = [_assumptions(task, matrix, ridge)]
    if np.linalg.matrix_rank(G[:, w], theory.NEGLIGIBLE) < len(goal):
        notes.append("There is no unique limit; the one drawn has the smallest weights.")
    return Frame(charts, headline, notes)
