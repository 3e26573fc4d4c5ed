"""Notebook 03's panels: where GenDICE and DualDICE fail."""

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course.nb03_gendice_fails import pitfalls
from labkit.methods import NONLINEARITIES
from labkit.plots import (
    Axis,
    Bars,
    Chart,
    ColourPlot,
    ColourScale,
    Curve,
    Mark,
    Style,
    format_value,
)
from labkit.ui import Frame, controls, final_errors, live

# The two distributions that the divergence panel compares.
P = np.array([0.3, 0.3, 0.2, 0.2])
Q = np.array([0.4, 0.3, 0.2, 0.1])
MAX_SCALE = 2  # the end of the scale's slider and axis
BAR_OFFSET = 0.15  # moves an outcome's two bars apart, so that they stand side by side

COMPARED_METHODS = ("gendice", "gradientdice")  # on the one-state example
CONVEXITY_TOLERANCE = 1e-12  # rounding can make a line's second differences slightly negative
MAX_ERROR = 1e12  # a run that ends with this ratio error, or more, is reported as diverged
PLOTTED_STEPS = 600  # how much of a one-state run is drawn
MAX_ESCAPE_STEPS = 2000  # a run that has not escaped by then gets an escape time of inf
DISTANCES = 10.0 ** np.arange(-12, 0)  # from which the escape panel starts, beside the chosen one

ONE_STATE_RATE = controls.log_slider("learning rate", -6, -1)
P_STYLE = Style("#444444", linewidth=16)
Q_STYLE = plots.TRUE_BARS._replace(linewidth=16)
KL_STYLE = Style("#882255")
CHI_SQUARE_STYLE = Style("#332288", "--")
START_STYLE = Style("#F0E442", "", "o", markersize=7)
SOLUTION_STYLE = plots.TRUTH._replace(linestyle="", marker="*", markersize=16)


def _method_curve(method: str, x: np.ndarray, y: np.ndarray) -> Curve:
    """Return a line with the method's own label and style."""
    return Curve(plots.label_of(method), x, y, plots.style_of(method).line())


@live(scale=controls.slider("scale of p", 0.05, MAX_SCALE, 0.05))
def divergence_panel(scale: float = 1.0) -> Frame:
    """Left: two distributions over four outcomes, q and p, with p multiplied by a scale. Right:
    their KL and χ² divergences against the scale.
    """
    scaled_p = scale * P
    outcomes = np.arange(1, len(Q) + 1)
    ticks = tuple((outcome, str(outcome)) for outcome in outcomes.tolist())
    distribution_chart = Chart(
        "q and the scaled p",
        Axis("outcome", 0.4, 4.6, ticks=ticks),
        Axis("probability mass", 0, 0.65),
        [
            Bars("q", outcomes - BAR_OFFSET, Q, Q_STYLE, data={"x": outcomes}),
            Bars("scaled p", outcomes + BAR_OFFSET, scaled_p, P_STYLE, data={"x": outcomes}),
        ],
    )

    scales = np.linspace(0.01, MAX_SCALE, 200)
    p_at_each_scale = scales[:, None] * P
    x_axis = Axis("scale of p", 0, MAX_SCALE)
    y_axis = Axis("divergence", -0.5, 1.5)
    divergence_chart = Chart(
        "Divergence of the scaled p from q",
        x_axis,
        y_axis,
        [
            plots.horizontal_line("zero", x_axis, 0, plots.NAIVE, in_legend=False),
            Curve("KL", scales, pitfalls.kl(p_at_each_scale, Q), KL_STYLE),
            Curve("χ²", scales, pitfalls.chi_square(p_at_each_scale, Q), CHI_SQUARE_STYLE),
            plots.vertical_line("chosen scale", scale, y_axis),
        ],
    )

    kl = pitfalls.kl(scaled_p, Q)
    chi_square = pitfalls.chi_square(scaled_p, Q)
    headline = f"p sums to {scale:g}. KL = {kl:.3f}, χ² = {chi_square:.3f}."
    return Frame([distribution_chart, divergence_chart], headline)


def _describe_convexity(values: np.ndarray) -> str:
    """Return "convex" or "not convex" for the finite part of a function on an even grid."""
    second_differences = np.diff(values[np.isfinite(values)], 2)
    return "convex" if np.all(second_differences > -CONVEXITY_TOLERANCE) else "not convex"


@live(
    nonlinearity=controls.NONLINEARITY,
    eta=controls.slider("dual variable η", -1, 1, 0.1),
)
def convexity_panel(nonlinearity: str = "square", eta: float = -0.5) -> Frame:
    """GenDICE's and GradientDICE's objective on the one-state example, when both outputs equal z.
    Left: with the critic and η fixed. Right: the loss, which is the maximum over the critic and η.
    """
    z = np.linspace(-2.5, 2.5, 201)
    outputs = np.column_stack([z, z])
    fixed_critic = np.zeros_like(outputs)
    fixed_eta = np.full(len(z), eta)
    nonlinearities = {"gendice": nonlinearity, "gradientdice": "none"}

    objective_curves = []
    loss_curves = []
    sentences = []
    for method in COMPARED_METHODS:
        ratios, _ = NONLINEARITIES[nonlinearities[method]].apply(outputs)
        objective = pitfalls.objective(method, ratios, fixed_critic, fixed_eta)
        loss = pitfalls.loss(method, ratios)
        objective_curves.append(_method_curve(method, z, objective))
        loss_curves.append(_method_curve(method, z, loss))
        sentences.append(
            f"{plots.label_of(method)}'s objective is {_describe_convexity(objective)}, "
            f"and its loss is {_describe_convexity(loss)}."
        )

    # GenDICE's dashes are drawn last, or GradientDICE's line would hide them where both are equal.
    objective_curves.reverse()
    loss_curves.reverse()
    x_axis = Axis("output z", -2.5, 2.5)
    charts = [
        Chart("With f = 0 and the chosen η", x_axis, Axis("objective", -3, 3), objective_curves),
        Chart("With the best f and η", x_axis, Axis("loss", -0.1, 2), loss_curves),
    ]
    notes = []
    if nonlinearity == "none":
        notes.append("The two methods' curves are equal, but GenDICE's loss is infinite for z < 0.")
    return Frame(charts, " ".join(sentences), notes, pinned_charts=[0, 1])


def _loss_surface_chart(method: str, z: np.ndarray, colour_bar: bool) -> Chart:
    """Return a method's loss over both outputs, with the trajectory `z` drawn on it."""
    grid = np.linspace(-1.575, 1.575, 64)  # the centres of cells that fill the axes exactly
    grid_outputs = np.stack(np.meshgrid(grid, grid), axis=-1)
    grid_ratios, _ = NONLINEARITIES[pitfalls.USUAL_NONLINEARITIES[method]].apply(grid_outputs)
    if method == "gendice":
        solutions = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])  # τ = z² ignores the signs
    else:
        solutions = np.array([[1, 1]])

    label = plots.label_of(method)
    style = plots.style_of(method).line()
    marks: list[Mark] = [
        ColourPlot("loss", grid, grid, pitfalls.loss(method, grid_ratios)),
        Curve("τ* = (1, 1)", solutions[:, 0], solutions[:, 1], SOLUTION_STYLE),
        Curve(label, z[:, 0], z[:, 1], style, data={"t": np.arange(len(z))}),
        Curve("initial z", z[:1, 0], z[:1, 1], START_STYLE),
    ]
    shades = ColourScale("loss", 0.02, 20, "log", "bone_r", bar=colour_bar)
    return Chart(f"{label}'s loss", Axis("z₁", -1.6, 1.6), Axis("z₂", -1.6, 1.6), marks, shades)


@live(
    z1=controls.slider("initial z₁", -1.5, 1.5, 0.05),
    z2=controls.slider("initial z₂", -1.5, 1.5, 0.05),
    lr=ONE_STATE_RATE,
    gradients=controls.menu("gradients", ["exact", "sampled"]),
)
def one_state_panel(
    z1: float = 0.3, z2: float = -0.1, lr: float = 1 / 16, gradients: str = "exact"
) -> Frame:
    """Left and middle: GenDICE's and GradientDICE's loss over the two outputs of the one-state
    example, with each method's path from the initial outputs. Right: their errors against steps.
    """
    exact = gradients == "exact"
    charts = []
    error_curves = []
    outcomes = []
    for method in COMPARED_METHODS:
        z, ratios = pitfalls.trajectory(method, (z1, z2), lr, PLOTTED_STEPS, exact)
        errors = np.mean((ratios - 1) ** 2, axis=1)
        # The two surfaces share one colour scale, so only the second shows it.
        charts.append(_loss_surface_chart(method, z, colour_bar=method == COMPARED_METHODS[-1]))
        error_curves.append(_method_curve(method, np.arange(len(errors)), errors))

        label = plots.label_of(method)
        if errors[-1] < MAX_ERROR:
            outcomes.append(f"{label} ends at τ = ({ratios[-1, 0]:.2f}, {ratios[-1, 1]:.2f})")
        else:
            outcomes.append(f"{label} diverged")

    x_axis = plots.steps_axis(PLOTTED_STEPS)
    y_axis = Axis("ratio error", 1e-6, 10, "log")
    charts.append(Chart("Error while learning", x_axis, y_axis, error_curves))
    note = "Both methods start with f = (0, 0) and η = −1."
    return Frame(charts, "; ".join(outcomes) + ".", [note], pinned_charts=[2])


@live(
    distance=controls.log_slider("initial z₁ = z₂", -12, -1, step=1, base=10),
    lr=ONE_STATE_RATE,
)
def escape_panel(distance: float = 1e-4, lr: float = 1 / 16) -> Frame:
    """Left: the ratio against steps, when both outputs start near zero. Right: the steps needed to
    escape, against the initial output. GenDICE needs more steps when it starts nearer to zero, and
    GradientDICE does not.
    """
    distances = np.append(distance, DISTANCES)
    steps = np.arange(PLOTTED_STEPS + 1)

    ratio_curves = []
    time_curves = []
    outcomes = []
    for method in COMPARED_METHODS:
        ratios_by_distance = []
        for initial_z in distances:
            _, ratios = pitfalls.trajectory(method, (initial_z, initial_z), lr, MAX_ESCAPE_STEPS)
            ratios_by_distance.append(ratios)
        escape_times = [pitfalls.escape_time(ratios) for ratios in ratios_by_distance]

        # The chosen distance is the first. The two actions' ratios are equal, so one is drawn.
        label = plots.label_of(method)
        paths = np.array(ratios_by_distance)[:, steps, 0]
        ratio_curves.append(_method_curve(method, steps, paths[0]))
        if method == "gendice":
            solid = plots.style_of(method)._replace(linestyle="-")
            ratio_curves.append(
                plots.thin_lines("GenDICE from other starts", steps, paths[1::2], solid)
            )
        time_curves.append(Curve(label, DISTANCES, escape_times[1:], plots.style_of(method)))
        outcomes.append(f"{label} {format_value(escape_times[0], 4)}")

    steps_axis = plots.steps_axis(PLOTTED_STEPS)
    ratio_chart = Chart(
        "Ratio while learning",
        steps_axis,
        Axis("ratio τ", -0.1, 1.8),
        [plots.horizontal_line("true ratio τ*", steps_axis, 1, plots.TRUTH), *ratio_curves],
    )
    all_times = [curve.y for curve in time_curves]
    time_axis = Axis("steps until τ reaches ½", 0, 500).widened_to(*all_times, max_steps=4)
    time_chart = Chart(
        "Steps needed to escape",
        Axis("initial z₁ = z₂", 3e-13, 0.3, "log"),
        time_axis,
        [*time_curves, plots.vertical_line("chosen initial z", distance, time_axis)],
    )
    headline = (
        f"Steps to escape from z = {distance:.0e}, with exact gradients: {', '.join(outcomes)}."
    )
    return Frame([ratio_chart, time_chart], headline)


def _ratio_history(run: lk.Run) -> np.ndarray:
    assert run.history is not None
    return run.history.ratio


@live(nonlinearity=controls.NONLINEARITY, gamma=controls.GAMMA, lr=controls.LEARNING_RATE)
def nonlinearity_panel(
    nonlinearity: str = "square", gamma: float = 0.5, lr: float = 1 / 64
) -> Frame:
    """Left: the ratio error against steps on Boyan's Chain, for GradientDICE and for GenDICE with
    the chosen nonlinearity. Right: the smallest of GenDICE's ratios, with a line for each seed.
    """
    task = lk.boyan_chain(gamma)
    gendice_run = lk.learn(task, "gendice", nonlinearity=nonlinearity, lr=lr, history=True)
    gradientdice_run = lk.learn(task, "gradientdice", lr=lr)
    runs = [gradientdice_run, gendice_run]
    steps = gendice_run.steps
    min_ratios = _ratio_history(gendice_run).min(axis=-1)

    x_axis = plots.steps_axis(steps[-1])
    solid_style = plots.style_of("gendice")._replace(linestyle="-")
    error_chart = plots.error_chart(task.truth, runs, steps[-1])
    min_ratio_chart = Chart(
        "GenDICE's smallest ratio",
        x_axis,
        Axis("ratio τ", -1, 1),
        [
            plots.horizontal_line("zero", x_axis, 0, plots.GUIDE, in_legend=False),
            plots.thin_lines("GenDICE", steps, min_ratios, solid_style),
        ],
    )

    # Step 0 is left out, as the random initial weights can be negative.
    was_negative = (min_ratios[:, 1:] < 0).any(axis=1)
    note = (
        f"{was_negative.sum()} of {len(was_negative)} seeds had a negative τ "
        "at some checkpoint after step 0."
    )
    return Frame([error_chart, min_ratio_chart], final_errors(task.truth, runs), [note])


@live(gamma=controls.GAMMA, lr=controls.LEARNING_RATE)
def dualdice_panel(gamma: float = 0.5, lr: float = 1 / 16) -> Frame:
    """Left: DualDICE's and GradientDICE's ratio error against steps on Boyan's Chain. Right: the
    mean of each method's ratio, which should be 1. DualDICE's falls towards 0 as γ approaches 1.
    """
    task = lk.boyan_chain(gamma)
    runs = lk.sweep(task, ["gradientdice", "dualdice"], lr=lr, history=True, progress=False).runs
    mean_ratios = [_ratio_history(run).mean(axis=-1) for run in runs]
    _, dualdice_run = runs
    last_step = dualdice_run.steps[-1]

    x_axis = plots.steps_axis(last_step)
    error_chart = plots.error_chart(task.truth, runs, last_step)
    mean_chart = Chart(
        "Mean of the ratio",
        x_axis,
        Axis("mean of τ", -0.2, 1.4),
        [
            plots.horizontal_line("truth", x_axis, 1, plots.TRUTH),
            *plots.seed_curves(runs, mean_ratios),
        ],
    )

    final_means = mean_ratios[-1][:, -1]
    note = f"DualDICE's final mean ratio: {dualdice_run.format_mean(final_means, 2)}."
    return Frame(
        [error_chart, mean_chart], final_errors(task.truth, runs), [note], pinned_charts=[0, 1]
    )
