"""Why there is a critic, and how it and the ratio move around their saddle point."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course import drawing
from labkit.course.nb01_density_ratios.panels import pair_chain
from labkit.plots import Axis, Chart, Curve, Mark, Style, format_value
from labkit.ui import Frame, controls, live

GRADIENTDICE_STYLE = plots.style_of("gradientdice")

# Double sampling

NO_CRITIC_LABEL = "no critic: square one sample's residual"
NO_CRITIC_STYLE = Style("#882255", "--", "X")
RATE = 1 / 64  # with no critic, a higher one is unstable near γ = 1
STEPS = list(range(0, 1201, 20))


def squared_residual_minimum(task: Any, lam: float) -> np.ndarray:
    """Return the τ that minimises the mean squared residual of one sample, with the penalty."""
    d = task.sampling.ravel()
    start, P = pair_chain(task)
    gamma = task.gamma
    # At a data pair, the mean of that square is curvature × τ² + 2 × slope × τ + a constant.
    curvature = gamma**2 * P @ (1 / d) + (1 - 2 * gamma * np.diag(P)) / d
    slope = (1 - gamma) * (gamma * P @ (start / d) - start / d)
    return np.linalg.solve(np.diag(d * curvature) + lam * np.outer(d, d), lam * d - d * slope)


def _path_with_no_critic(task: Any, lam: float) -> np.ndarray:
    """Return τ at each of `STEPS`, when each sample's own squared residual is descended."""
    d = task.sampling.ravel()
    gamma = task.gamma
    tau = task.true_ratio.copy()
    eta = 0.0
    path = [tau.copy()]
    for pair, next_pair, first_pair in lk.samples(task, STEPS[-1]).triples:
        derivative = np.zeros(len(d))  # of the residual, by this pair's τ
        derivative[next_pair] += gamma
        derivative[pair] -= 1
        residual = tau[pair] * derivative
        residual[first_pair] += 1 - gamma
        eta_slope = lam * (tau[pair] - 1 - eta)
        tau[pair] -= RATE * (derivative @ (residual / d) + lam * eta)
        eta += RATE * eta_slope
        path.append(tau.copy())
    return np.array(path)[STEPS]


@lru_cache(maxsize=8)  # so that moving through the steps trains nothing
def _both_paths(gamma: float, lam: float) -> tuple[np.ndarray, np.ndarray]:
    task = lk.boyan_chain(gamma)
    n_pairs = len(task.true_ratio)
    start = np.concatenate([np.zeros(n_pairs), task.true_ratio, [0]])  # θ = (κ, w, η)
    (theta,) = lk.theory.sampled_paths(
        task, "gradientdice", checkpoints=STEPS, start=start, lr=RATE, lam=lam, seeds=1
    )
    return theta[:, n_pairs:-1], _path_with_no_critic(task, lam)


@live(
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    step=partial(controls.Player, steps=STEPS, label="step"),
)
def double_sampling_panel(gamma: float = 0.5, lam: float = 1.0, step: int = STEPS[-1]) -> Frame:
    """Two methods that both start at the true ratio, on Boyan's Chain. Left: each pair's ratio.
    Right: the mean ratio against steps. With no critic it falls to almost zero.
    """
    task = lk.boyan_chain(gamma)
    row = drawing.Row(task)
    index = STEPS.index(step)
    x = plots.steps_axis(STEPS[-1])
    y = Axis("mean of τ", -0.1, 1.4)
    pair_marks: list[Mark] = [row.bars("truth", task.true_ratio, plots.TRUE_BARS)]
    mean_marks = [plots.horizontal_line("truth", x, 1, plots.TRUTH)]
    styles = {"GradientDICE": GRADIENTDICE_STYLE, NO_CRITIC_LABEL: NO_CRITIC_STYLE}
    means = []
    for (label, style), path in zip(styles.items(), _both_paths(gamma, lam), strict=True):
        pair_marks.append(row.dots(label, path[index], style))
        mean_marks.append(Curve(label, STEPS, path.mean(axis=1), style.line()))
        means.append(f"{path[index].mean():.2f}")
    mean_marks.append(plots.vertical_line("this step", step, y, in_legend=False))

    ratio_axis = drawing.ratio_axis("ratio τ", task.true_ratio)
    charts = [
        Chart("The ratio of each pair", row.axis(), ratio_axis, pair_marks, width=2),
        Chart("The mean ratio", x, y, mean_marks),
    ]
    headline = f"Mean of τ at step {step}: GradientDICE {means[0]}; with no critic {means[1]}."
    minimum = squared_residual_minimum(task, lam)
    note = (
        f"With no critic, the loss is least where τ's mean is {format_value(minimum.mean(), 2)} "
        f"and its error is {task.error(minimum) / task.naive_error:.2f} times the naive one."
    )
    return Frame(charts, headline, [note], pinned_charts=[1])


# The saddle point

PORTRAIT_STEPS = 400
UNDAMPED_LABEL = "without the squares in J"
UNDAMPED_STYLE = Style("#882255", "--", "X", linewidth=1.4)
OTHER_STARTS = ((0.6, 1), (-0.6, 1), (0, 2))  # (f, τ)
MAX_DRAWN = 1e6  # a path that has passed this has diverged


def one_state_update(gamma: float, lam: float, lr: float, critic_lr: float) -> np.ndarray:
    """Return what multiplies the distance of (f, τ, η) from (0, 1, 0), to give one step."""
    task = lk.finite_task([[[1]]], rewards=[[0]], policy=[[1]], start=[1], gamma=gamma)
    G, _ = lk.theory.expected_update(task, lam=lam)
    return np.diag([critic_lr, lr, critic_lr]) @ G


def _path(update: np.ndarray, f: float, tau: float) -> np.ndarray:
    """Return f and τ at every step, as [2, steps]. η starts at 0."""
    distance = np.array([f, tau - 1, 0])
    path = np.full((PORTRAIT_STEPS + 1, 2), np.nan)
    for step in range(PORTRAIT_STEPS + 1):
        if abs(distance).max() > MAX_DRAWN:
            break
        path[step] = distance[0], distance[1] + 1
        distance = distance + update @ distance
    return path.T


def _describe_end(tau: np.ndarray) -> str:
    swing = abs(tau[-PORTRAIT_STEPS // 4 :] - 1).max()
    return "diverges" if np.isnan(swing) else f"{swing:.2f}"


@live(
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.log_slider("learning rate", -6, 0),
    critic_lr=controls.log_slider("critic's rate", -8, 0),
)
def saddle_panel(
    gamma: float = 0.2, lam: float = 0.2, lr: float = 1 / 8, critic_lr: float = 1 / 32
) -> Frame:
    """One state with one action. Left: the path of the ratio τ against the critic f, which turns
    around the saddle point. Middle: τ against steps. Right: the eigenvalues of one step.
    """
    damped = one_state_update(gamma, lam, lr, critic_lr)
    undamped = damped - np.diag(np.diag(damped))  # the diagonal comes from −f²/2 and −η²/2
    steps = np.arange(PORTRAIT_STEPS + 1)
    x = plots.steps_axis(PORTRAIT_STEPS)
    ratio_axis = Axis("ratio τ", -0.8, 2.8)
    imaginary_axis = Axis("imaginary part: turning", -0.1, 0.1)

    portrait: list[Mark] = []
    for start in OTHER_STARTS:
        f, tau = _path(damped, *start)
        faint = GRADIENTDICE_STYLE.faint(0.25)
        portrait.append(Curve("other starts", f, tau, faint, data=None, is_reference=True))
    curves = [plots.horizontal_line("truth", x, 1, plots.TRUTH, in_legend=False)]
    eigenvalues = []
    ends = []
    for label, update, style in [
        (UNDAMPED_LABEL, undamped, UNDAMPED_STYLE),
        ("GradientDICE", damped, GRADIENTDICE_STYLE),
    ]:
        f, tau = _path(update, f=0, tau=0)
        # Some builds of LAPACK fail on a pure rotation, whose diagonal is zero.
        values = np.linalg.eigvals(np.eye(3) + update) - 1
        portrait.append(Curve(label, f, tau, style.line(), data={"t": steps}))
        curves.append(Curve(label, steps, tau, style.line()))
        eigenvalues.append(Curve(label, values.real, values.imag, style.dots(7)))
        ends.append(_describe_end(tau))
    portrait.append(Curve("start", [0], [0], Style("black").dots(), is_reference=True))
    star = plots.TRUTH._replace(marker="*").dots(14)
    portrait.append(Curve("saddle point", [0], [1], star, is_reference=True))

    real_axis = Axis("real part: damping", -0.05, 0.01).widened_to(eigenvalues[1].x, max_steps=12)
    imaginary_axis = imaginary_axis.widened_to(*[each.y for each in eigenvalues], max_steps=6)
    zero = plots.vertical_line("zero", 0, imaginary_axis, in_legend=False)
    charts = [
        Chart("Phase portrait", Axis("critic f", -1, 1), ratio_axis, portrait, width=1.2),
        Chart("The ratio", x, ratio_axis, curves),
        Chart("Eigenvalues of one step", real_axis, imaginary_axis, [zero, *eigenvalues]),
    ]
    headline = (
        f"Largest error of τ in the last {PORTRAIT_STEPS // 4} steps: GradientDICE {ends[1]}; "
        f"without the squares {ends[0]}."
    )
    return Frame(charts, headline, pinned_charts=[0, 1, 2])
