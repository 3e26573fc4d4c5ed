"""Reports and rankings as charts."""

import textwrap
from dataclasses import replace

import numpy as np

from labkit._util.display import shorten
from labkit.ope.report.results import Ranking, Report
from labkit.plots import figures, legends
from labkit.plots.charts import Axis, Chart, Curve, Picture, Style, figure

WEIGHTS = legends.STYLES["gradientdice"]
ESTIMATE = Style("#332288", "-", "D", linewidth=3, markersize=7)
ESTIMATE_WITH_WARNINGS = Style("#D55E00", "-", "X", linewidth=3, markersize=9)
ONE_ESTIMATOR = Style("#555555").dots(6, 0.6)
FAMILY = Style("#332288", "", "D", markersize=9, fillstyle="none")
MARGIN = 0.08  # of the range of the returns, left empty on each side
CURVE_POINTS = 120
LABEL_WIDTH = 24  # characters in a line of a row's name
MAX_RANKING_HEIGHT = 8  # times a usual chart's


def _row_label(name: str) -> str:
    """Return a name on at most two short lines, so that it leaves room for the chart."""
    text = shorten(" ".join(name.split()), 2 * LABEL_WIDTH)
    lines = textwrap.wrap(text, LABEL_WIDTH)
    if len(lines) > 2:  # the spaces fall badly
        lines = [text[:LABEL_WIDTH], text[LABEL_WIDTH:]]
    return "\n".join(lines).replace("$", r"\$")  # a name is not mathematics


def _returns_chart(title: str, row_names: list[str], curves: list[Curve], report: Report) -> Chart:
    """Return a chart with a row for each name, and lines at the log's own and the true return."""
    labels = list(map(_row_label, row_names))
    y = Axis("", len(row_names) - 0.4, -0.6, ticks=tuple(enumerate(labels)))
    lines = [figures.vertical_line(report.baseline, report.naive_return, y, figures.BASELINE)]
    if report.true_return is not None:
        lines.append(figures.vertical_line("truth", report.true_return, y, figures.TRUTH))
    marks = [*lines, *curves]
    returns = np.concatenate([mark.x for mark in marks])
    returns = returns[np.isfinite(returns)]
    margin = figures.first_visible(returns, MARGIN * np.ptp(returns), 0.1 * abs(returns.max()))
    x = Axis(report.quantity, returns.min() - margin, returns.max() + margin)
    return Chart(title, x, y, marks)


def _interval_curves(report: Report, row: int) -> list[Curve]:
    label = f"estimate and {100 * report.level:g}% interval"
    style = ESTIMATE
    if report.warnings:
        label += ", with warnings"
        style = ESTIMATE_WITH_WARNINGS
    return [
        Curve(label, report.interval, [row, row], style.line()),
        Curve(label, [report.expected_return], [row], style),
    ]


def _cumulative_weight_chart(weights: np.ndarray, x: Axis) -> Chart:
    """Return a chart of the share of the total weight that the largest weights hold."""
    largest_first = np.sort(abs(weights))[::-1]
    cumulative = np.append(0, largest_first.cumsum()) / (largest_first.sum() or 1)
    row_shares = np.geomspace(x.low, 1, CURVE_POINTS)
    weight_shares = np.interp(row_shares, np.linspace(0, 1, len(cumulative)), cumulative)
    curves = [
        Curve("GradientDICE's weights τ", row_shares, weight_shares, WEIGHTS.line()),
        Curve(figures.NAIVE_LABEL, row_shares, row_shares, figures.NAIVE),
    ]
    y = Axis("share of the weight", 0, 1.02)
    return Chart("Cumulative weight", x._replace(label="share of rows"), y, curves)


def _estimates_by_row(report: Report) -> dict[str, list[float]]:
    """Return each family's estimates. One that is in no family goes by its name."""
    family_of = {member: name for name, each in report.families.items() for member in each.members}
    rows: dict[str, list[float]] = {}
    for name, estimate in report.estimates.items():
        estimator, _, _ = name.partition(",")  # as in "fitted Q, network 1"
        rows.setdefault(family_of.get(name, estimator), []).append(estimate)
    return rows


def report_figure(report: Report) -> Picture:
    """Return the picture of `Report.plot`."""
    rows = _estimates_by_row(report)
    curves = _interval_curves(report, row=0)
    for row, (name, estimates) in enumerate(rows.items(), start=1):
        curves.append(Curve("one estimate", estimates, [row] * len(estimates), ONE_ESTIMATOR))
        if len(report.families) > 1:
            figure_of_family = report.families[name].expected_return
            curves.append(Curve("a family's figure", [figure_of_family], [row], FAMILY))
    estimates_chart = _returns_chart("The estimates", ["reported", *rows], curves, report)
    weights_chart = figures.weights_chart([("GradientDICE's weights τ", report.weights, WEIGHTS)])
    charts = [
        replace(estimates_chart, height=0.85, width=1.25),
        weights_chart,
        _cumulative_weight_chart(report.weights, weights_chart.x),
    ]
    description = (
        "Left: each family's estimates, beside the reported interval and the log's own return. "
        "Middle: the weights, from largest to smallest. Right: their cumulative share of the total."
    )
    return figure(charts, description)


def ranking_figure(ranking: Ranking) -> Picture:
    """Return the picture of `Ranking.plot`."""
    order = ranking.order
    curves = []
    for pair in ranking.ties:
        returns = [ranking.reports[name].expected_return for name in pair]
        rows = [order.index(name) for name in pair]
        curves.append(Curve("cannot be told apart", returns, rows, figures.TRUTH.faint(1)))
    for row, name in enumerate(order):
        curves += _interval_curves(ranking.reports[name], row)
    chart = _returns_chart("Best first", list(map(str, order)), curves, ranking.reports[order[0]])
    row_height = 0.12 if any("\n" in label for _, label in chart.y.ticks) else 0.08
    height = min(0.5 + row_height * len(order), MAX_RANKING_HEIGHT)
    description = (
        "Each policy's estimated return and interval, best first, beside the log's own return."
    )
    return figure([replace(chart, height=height)], description)
