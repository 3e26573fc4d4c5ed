"""Panels on Theorem 1 and on Propositions 1 and 2."""

from dataclasses import replace
from typing import Any

import numpy as np

from labkit import theory
from labkit._util.arrays import dense
from labkit._util.display import format_value
from labkit.plots import figures
from labkit.plots.charts import Axis, Chart, Curve, Style, tick_label
from labkit.solvers.exact import limit_weights, solve
from labkit.solvers.settings import make_settings
from labkit.tasks.boyan import boyan_chain
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of

FLOW, PENALTY = Style("#882255", "--"), Style("#332288", ":")
BLUE = figures.style_of("gradientdice")
FIT_FROM, GAP_STEPS = 10_000, 200_000
NO_ERROR = 1e-12  # where 0 stands on a log axis


@panel_of(
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    multiple=controls.slider("multiple c", -0.5, 2.5, 0.1),
)
def solutions_panel(gamma: float = 1.0, lam: float = 1.0, multiple: float = 2.0) -> Frame:
    """Left: a multiple of the true ratio, beside the true ratio. Right: GradientDICE's two loss
    terms along the line of all such multiples; at γ = 1 the flow term is zero all along it.
    """
    task, multiples = boyan_chain(gamma), np.linspace(-0.5, 2.5, 31)
    terms = theory.loss_terms(task, np.r_[multiples, multiple][:, None] * task.true_ratio)
    flow, penalty = terms[0], lam * terms[1]
    y = Axis("loss", -0.05, 1.2)
    marks = [
        Curve("whole loss", multiples, (flow + penalty)[:-1], BLUE.line()),
        Curve("flow term", multiples, flow[:-1], FLOW),
        Curve("λ term", multiples, penalty[:-1], PENALTY._replace(color="black")),
        figures.vertical_line("this multiple", multiple, y),
    ]
    charts = [
        figures.ratio_chart(
            task.truth, [("c × true ratio", multiple * task.true_ratio, PENALTY)], "A candidate"
        ),
        Chart("Loss along the line cτ*", Axis("multiple c", -0.5, 2.5), y, marks),
    ]
    flat = ["Every multiple has zero loss, so nothing picks τ*."] * bool(
        (flow + penalty).max() < 1e-12
    )
    headline = f"At c = {multiple:g}: flow term {format_value(flow[-1])}, λ term {format_value(penalty[-1])}."
    return Frame(charts, headline, flat)


@panel_of(
    ridge=controls.log_slider("ridge ξ", -7, 0, base=10),
    lam=controls.slider("penalty λ", 0.1, 4, 0.1),
    features=controls.menu(
        "features", {"tabular": "tabular", "linear": "linear", "augmented": "linear and τ*"}
    ),
)
def ridge_panel(ridge: float = 0.01, lam: float = 1.0, features: str = "tabular") -> Frame:
    """Left: the error of GradientDICE's limit at γ = 1 against the ridge, with the least error
    that the features allow. Right: the limit and that best projection, beside the true ratio.
    """
    task, ridges = boyan_chain(1), np.geomspace(1e-7, 1, 29)
    matrix: Any = features
    if features == "augmented":
        matrix = np.column_stack([dense(task.feature_matrix("linear").matrix), task.true_ratio])
    design = task.feature_matrix(matrix)
    moments = design.moments(1)
    errors = task.error(np.array([design.matrix @ limit_weights(moments, lam, r) for r in ridges]))
    limit, best = solve(task, matrix, lam=lam, ridge=ridge), theory.best_projection(task, matrix)
    least = float(task.error(best))
    ticks = ((NO_ERROR, "0"), *((10.0**p, tick_label(10.0**p)) for p in (-9, -6, -3, 0)))
    x, y = Axis("ridge ξ", 5e-8, 2, "log"), Axis("ratio error", NO_ERROR / 5, 10, "log", ticks)
    level = figures.horizontal_line("best projection", x, least, FLOW)
    marks = [
        Curve("the limit", ridges, errors, BLUE.line()),
        replace(level, y=np.maximum(level.y, NO_ERROR)),
        figures.vertical_line("this ridge", ridge, y),
    ]
    ratios = [
        ("best projection", best, FLOW._replace(marker="D")),
        ("the limit", limit.ratio, BLUE),
    ]
    charts = [
        Chart("The ridge path at γ = 1", x, y, marks),
        figures.ratio_chart(task.truth, ratios, "Ratio of each pair"),
    ]
    assumed = theory.proposition_1_assumptions(task, matrix)
    notes = [f"{words}: {'yes' if holds else 'no'}." for words, holds in assumed.items()]
    headline = f"The limit's error is {format_value(limit.ratio_error)}; the best projection's is {format_value(least)}."
    return Frame(charts, headline, notes)


@panel_of(
    gamma=controls.GAMMA,
    lr=controls.LEARNING_RATE,
    room=controls.slider("radius ÷ least", 0.5, 4, 0.1),
    features=controls.FEATURES,
)
def gap_panel(
    gamma: float = 0.5, lr: float = 1 / 8, room: float = 2.0, features: str = "tabular"
) -> Frame:
    """Left: Projected GradientDICE's exact duality gap against steps, on log axes, with a fitted
    line. Right: the error of its averaged ratio.

    The balls' radius is `room` times the least that holds the saddle point.
    """
    task = boyan_chain(gamma)
    G, g = theory.expected_update(task, features)
    saddle, k = np.linalg.solve(G, -g), len(g) // 2
    radius = room * max(np.linalg.norm(saddle[k:-1]), np.linalg.norm(np.r_[saddle[:k], saddle[-1]]))
    given = {"features": features, "lr": lr, "radius": radius, "steps": GAP_STEPS, "seeds": 6}
    n = np.geomspace(100, GAP_STEPS, 34).round().astype(np.int64)
    thetas = theory.sampled_paths(task, make_settings(task, "projected", given), np.r_[0, n])[:, 1:]
    gaps, late = theory.duality_gap(G, g, thetas, radius), n >= FIT_FROM
    errors = task.error(thetas[..., k:-1] @ dense(task.feature_matrix(features).matrix).T)
    slope, height = np.polyfit(np.log(n[late]), np.log(gaps.mean(axis=0)[late]), 1)

    x, style = Axis("steps n", 100, GAP_STEPS, "log"), figures.style_of("projected").line()
    gap, error = (
        Curve(
            "Projected GradientDICE",
            n,
            each.mean(axis=0),
            style,
            (each.min(axis=0), each.max(axis=0)),
        )
        for each in (gaps, errors)
    )
    fit = Curve("fitted from n = 10,000", n, np.exp(height) * n**slope, figures.GUIDE)
    naive = figures.horizontal_line(figures.NAIVE_LABEL, x, task.naive_error, figures.NAIVE)
    charts = [
        Chart("Duality gap of the average", x, Axis("duality gap", 1e-3, 100, "log"), [gap, fit]),
        Chart("Error of the average", x, Axis("ratio error", 1e-3, 100, "log"), [error, naive]),
    ]
    notes = [f"Radius {radius:.3g}, decay ½. Bands hold all 6 seeds."]
    if room < 1:
        notes.append(
            "The balls leave out the saddle point, so a small gap no longer means a good ratio."
        )
    return Frame(
        charts,
        f"Fitted slope {slope:.2f}; Proposition 2 promises −0.5 or steeper, in the end.",
        notes,
    )
