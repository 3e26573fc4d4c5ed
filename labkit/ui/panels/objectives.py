"""Panels on the shape of GenDICE's objective, and on the one-state example."""

import numpy as np

from labkit._util.display import format_value
from labkit.lessons import pitfalls
from labkit.methods import METHODS, NONLINEARITIES
from labkit.plots import figures
from labkit.plots.charts import Axis, Bars, Chart, ColourPlot, ColourScale, Curve, Mark, Style
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of

PAIR = ("gendice", "gradientdice")
KL, CHI = Style("#882255"), Style("#332288", "--")
START = Style("#F0E442", "", "o", markersize=7)
STAR = figures.TRUTH._replace(linestyle="", marker="*", markersize=16)
RATE = controls.log_slider("learning rate", -6, -1)
STEPS = 600


@panel_of(scale=controls.slider("scale of p", 0.05, 2, 0.05))
def divergence_panel(scale: float = 1.0) -> Frame:
    """Left: two distributions over four outcomes, one of them scaled. Right: their KL and χ²
    divergences against the scale, as far down as the scale has been set.
    """
    p, q, at = np.array([0.3, 0.3, 0.2, 0.2]), np.array([0.4, 0.3, 0.2, 0.1]), np.arange(1, 5)
    scales = np.linspace(min(scale, 1), 2, 200)  # what lies below is for the reader to find
    x, y = Axis("scale of p", 0, 2), Axis("divergence", -0.5, 1.5)
    bars = [
        Bars("q", at - 0.15, q, figures.TRUE_BARS._replace(linewidth=16), data={"x": at}),
        Bars("scaled p", at + 0.15, scale * p, Style("#444444", linewidth=16), data={"x": at}),
    ]
    curves = [
        figures.horizontal_line("zero", x, 0, figures.NAIVE, in_legend=False),
        Curve("KL", scales, pitfalls.kl(scales[:, None] * p, q), KL),
        Curve("χ²", scales, pitfalls.chi_square(scales[:, None] * p, q), CHI),
        figures.vertical_line("this scale", scale, y),
    ]
    outcomes = Axis("outcome", 0.4, 4.6, ticks=tuple((i, str(i)) for i in range(1, 5)))
    charts = [
        Chart("The two arguments", outcomes, Axis("mass", 0, 0.65), bars),
        Chart("Divergence of scaled p from q", x, y, curves),
    ]
    kl, chi = pitfalls.kl(scale * p, q), pitfalls.chi_square(scale * p, q)
    return Frame(charts, f"p sums to {scale:g}. KL = {kl:.3f}, χ² = {chi:.3f}.")


def is_convex(values: np.ndarray) -> bool:
    return bool(np.all(np.diff(values[np.isfinite(values)], 2) > -1e-12))


@panel_of(nonlinearity=controls.NONLINEARITY, eta=controls.slider("η mean's critic", -1, 1, 0.1))
def convexity_panel(nonlinearity: str = "square", eta: float = -0.5) -> Frame:
    """Two slices through the one-state example's objective, for GenDICE and GradientDICE, as both
    outputs z move together. Left: with the critic held still. Right: with the critic at its best.
    """
    z = np.linspace(-2.5, 2.5, 201)
    both = np.column_stack([z, z])
    held, best, said = [], [], []
    for method, name in zip(PAIR, (nonlinearity, "none"), strict=True):
        ratio, label = NONLINEARITIES[name].apply(both)[0], METHODS[method].label
        objective = pitfalls.objective(method, ratio, 0 * both, np.full(len(z), eta))
        held.append(Curve(label, z, objective, figures.style_of(method).line()))
        best.append(Curve(label, z, pitfalls.loss(method, ratio), figures.style_of(method).line()))
        left, right = ("convex" if is_convex(c[-1].y) else "not convex" for c in (held, best))
        said.append(f"{label} is {left} on the left and {right} on the right.")
    x = Axis("the model's output z", -2.5, 2.5)
    charts = [  # GenDICE's dashes go on top, or they would be lost where the two coincide
        Chart("Critic held at f = 0 and this η", x, Axis("objective", -3, 3), held[::-1]),
        Chart("Critic at its best", x, Axis("loss", -0.1, 2), best[::-1]),
    ]
    notes = [
        "The two coincide, but where z < 0 GenDICE's critic is unbounded and its loss infinite."
    ]
    return Frame(charts, " ".join(said), notes if nonlinearity == "none" else [])


def _landscape(method: str, z: np.ndarray) -> Chart:
    grid = np.linspace(-1.575, 1.575, 64)
    plane = np.stack(np.meshgrid(grid, grid), axis=-1)
    ratio = NONLINEARITIES[METHODS[method].nonlinearity].apply(plane)[0]
    label = METHODS[method].label
    goals = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])[: 4 if method == "gendice" else 1]
    marks: list[Mark] = [
        ColourPlot("loss", grid, grid, pitfalls.loss(method, ratio)),
        Curve("τ* = (1, 1)", goals[:, 0], goals[:, 1], STAR),
        Curve(
            label, z[:, 0], z[:, 1], figures.style_of(method).line(), data={"t": np.arange(len(z))}
        ),
        Curve("start", z[:1, 0], z[:1, 1], START),
    ]
    shades = ColourScale("loss", 0.02, 20, "log", "bone_r", bar=method == PAIR[-1])
    return Chart(f"{label}'s loss", Axis("z₁", -1.6, 1.6), Axis("z₂", -1.6, 1.6), marks, shades)


@panel_of(
    z1=controls.slider("start z₁", -1.5, 1.5, 0.05),
    z2=controls.slider("start z₂", -1.5, 1.5, 0.05),
    lr=RATE,
    gradients=controls.menu("gradients", ["exact", "sampled"]),
)
def one_state_panel(
    z1: float = 0.3, z2: float = -0.1, lr: float = 1 / 16, gradients: str = "exact"
) -> Frame:
    """Left and middle: GenDICE's and GradientDICE's loss over the two outputs of the one-state
    example, with each method's path from the chosen start. Right: their errors against steps.
    """
    charts, curves, said = [], [], []
    for method in PAIR:
        z, ratio = pitfalls.path(method, (z1, z2), lr, STEPS, exact=gradients == "exact")
        error, label = np.mean((ratio - 1) ** 2, axis=1), METHODS[method].label
        charts.append(_landscape(method, z))
        curves.append(Curve(label, np.arange(STEPS + 1), error, figures.style_of(method).line()))
        end = f"ends at τ = ({ratio[-1, 0]:.2f}, {ratio[-1, 1]:.2f})"
        said.append(f"{label} {end if error[-1] < 1e12 else 'diverged'}")
    y = Axis("ratio error", 1e-6, 10, "log")
    charts.append(Chart("Error while learning", figures.steps_axis(STEPS), y, curves))
    return Frame(charts, "; ".join(said) + ".", ["Both start with f = (0, 0) and η = −1."])


@panel_of(distance=controls.log_slider("start z₁ = z₂", -12, -1, step=1, base=10), lr=RATE)
def escape_panel(distance: float = 1e-4, lr: float = 1 / 16) -> Frame:
    """Left: the ratio against steps from a start near the bad point. Right: the steps needed to
    escape, from this start and from those further out; GenDICE's grow, and GradientDICE's do not.
    """
    powers, steps = 10.0 ** np.arange(-11, 0), 2000
    distances = np.r_[distance, powers[powers > 1.001 * distance]]
    paths, times, said = [], [], []
    for method in PAIR:
        label, style = METHODS[method].label, figures.style_of(method)
        here, *_ = ratios = [pitfalls.path(method, (d, d), lr, steps)[1] for d in distances]
        paths.append(Curve(label, np.arange(STEPS + 1), here[: STEPS + 1, 0], style.line()))
        times.append(Curve(label, distances, [pitfalls.escape_time(r) for r in ratios], style))
        said.append(f"{label} {format_value(pitfalls.escape_time(here), 4)}")
    x = figures.steps_axis(STEPS)
    y = Axis("steps until τ reaches ½", 0, 500).widened_to(
        *(curve.y for curve in times), max_steps=4
    )
    charts = [
        Chart(
            "Leaving the bad point",
            x,
            Axis("ratio τ", -0.1, 1.8),
            [figures.horizontal_line("τ*", x, 1, figures.TRUTH), *paths],
        ),
        Chart(
            "Time to escape",
            Axis("distance of the start from 0", 3e-13, 0.3, "log"),
            y,
            [*times, figures.vertical_line("this start", distance, y)],
        ),
    ]
    return Frame(
        charts, f"Steps to escape from {distance:.0e}, with exact gradients: {', '.join(said)}."
    )
