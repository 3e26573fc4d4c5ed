"""The chain's linear features, and the ratio that they allow."""

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course import drawing
from labkit.plots import Axis, Chart, Curve, Style, format_value
from labkit.ui import Frame, controls, live

HAT_HALF_WIDTH = 4
ACTION_STYLES = (Style("#56B4E9", "--", "s"), plots.style_of("gradientdice"))
HAT_COLOURS = ("#332288", "#44AA99", "#999933", "#CC6677")


@live(gamma=controls.GAMMA)
def features_panel(gamma: float = 0.5) -> Frame:
    """Boyan's Chain, with its four hat functions below it. At the bottom: the ratio at
    GradientDICE's limit, which is a weighted sum of the hats, and the true ratio.
    """
    task = lk.boyan_chain(gamma)
    row = drawing.Row(task)
    limit = lk.solve(task, "linear")
    states = np.arange(row.n_states)
    X = task.feature_rows("linear")
    hats = []
    for hat, colour in zip(X[::2, ::2].T, HAT_COLOURS, strict=True):  # both actions have these
        peak = hat.argmax()
        heights = np.where(abs(states - peak) <= HAT_HALF_WIDTH, hat, np.nan)
        hats.append(Curve(f"hat at state {peak}", states, heights, Style(colour), in_legend=False))
    fits = []
    for action, style in enumerate(ACTION_STYLES):
        label = f"the limit, {row.action_names[action]}"
        fits.append(Curve(label, row.positions[action::2], limit.ratio[action::2], style))
    marks = [row.bars("truth", task.true_ratio, plots.TRUE_BARS), *fits]
    ratio_axis = Axis("ratio τ", -1, 6).widened_to(task.true_ratio, limit.ratio, max_steps=4)
    hat_axis = Axis("features", 0, 1.1, ticks=((0, "0"), (1, "1")))
    charts = [
        Chart("", row.axis(), ratio_axis, marks, height=1.15, area=(2, 0, 2, 1)),
        Chart("", row.axis(labelled=False), hat_axis, hats, area=(1, 0, 1, 1)),
        row.diagram(row.all_arrows(), area=(0, 0, 1, 1)),
    ]
    headline = (
        f"γ = {gamma:g}. With these features, the limit's ratio error is "
        f"{format_value(limit.ratio_error, 2)} (naive {format_value(task.naive_error, 2)})."
    )
    return Frame(charts, headline)
