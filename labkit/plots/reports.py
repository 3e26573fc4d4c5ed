"""Reports and rankings as charts."""

from dataclasses import replace
from typing import Any

import numpy as np

from labkit.plots import figures
from labkit.plots.charts import Axis, Chart, Curve, Mark, Picture, Style, figure
from labkit.results import Ranking, Report

WEIGHTS = figures.STYLES["gradientdice"]
ESTIMATE = Style("#332288", "-", "D", linewidth=3, markersize=7)
WARNED = Style("#D55E00", "-", "X", linewidth=3, markersize=9)
MEMBER = Style("#555555").dots(6, 0.6)


def _rows(title: str, names: list[str], marks: list[Mark], report: Report) -> Chart:
    """Returns from left to right, a row for each name, beside the log's own and any true one."""
    ticks = tuple(enumerate(n.replace("$", r"\$") for n in names))  # a name is not mathematics
    y = Axis("", len(names) - 0.4, -0.6, ticks=ticks)
    guides = [figures.vertical_line(figures.NAIVE_LABEL, report.naive_return, y, figures.NAIVE)]
    if report.true_return is not None:
        guides.append(figures.vertical_line("truth", report.true_return, y, figures.TRUTH))
    at = np.concatenate([mark.x for mark in [*guides, *marks] if isinstance(mark, Curve)])
    low, high = at[np.isfinite(at)].min(), at[np.isfinite(at)].max()
    room = 0.08 * (high - low) or 0.1 * abs(high) or 1
    return Chart(title, Axis(report.quantity, low - room, high + room), y, [*guides, *marks])


def _interval(report: Report, row: int) -> list[Mark]:
    style = WARNED if report.warnings else ESTIMATE
    label = (
        f"estimate and {100 * report.level:g}% interval{', with warnings' * bool(report.warnings)}"
    )
    return [
        Curve(label, report.interval, [row, row], style.line()),
        Curve(label, [report.expected_return], [row], style),
    ]


def _carried(weights: np.ndarray, x: Axis) -> Chart:
    heaviest, shares = np.sort(abs(weights))[::-1], np.geomspace(x.low, 1, 120)
    carried = np.r_[0, heaviest.cumsum()] / (heaviest.sum() or 1)
    carried = np.interp(shares, np.linspace(0, 1, len(carried)), carried)
    marks = [
        Curve("the weights τ", shares, carried, WEIGHTS.line()),
        Curve(figures.NAIVE_LABEL, shares, shares, figures.NAIVE),
    ]
    x = x._replace(label="share of rows")
    return Chart("What the heaviest carry", x, Axis("share of the weight", 0, 1.02), marks)


def report_figure(report: Report) -> Picture:
    kinds: dict[str, list[Any]] = {}
    for name, estimate in report.estimates.items():
        kinds.setdefault(name.split(",")[0], []).append(estimate)
    marks = _interval(report, 0)
    for row, members in enumerate(kinds.values(), 1):
        marks.append(Curve("one estimator", members, [row] * len(members), MEMBER))
    estimates = _rows("The estimates", ["reported", *kinds], marks, report)
    spread = figures.weights_chart([("the weights τ", report.weights, WEIGHTS)])
    about = (
        "Each estimator's return beside the reported interval and the log's own return; the weights"
        " from heaviest to lightest; and the share of the total that they carry."
    )
    charts = [
        replace(estimates, height=0.85, width=1.25),
        spread,
        _carried(report.weights, spread.x),
    ]
    return figure(charts, about)


def ranking_figure(ranking: Ranking) -> Picture:
    order, ties = ranking.order, ranking.ties
    marks = [m for row, name in enumerate(order) for m in _interval(ranking.reports[name], row)]
    for pair in ties:
        returns = [ranking.reports[name].expected_return for name in pair]
        rows = [order.index(name) for name in pair]
        marks.insert(0, Curve("cannot be told apart", returns, rows, figures.TRUTH.faint(1)))
    chart = _rows("Best first", list(map(str, order)), marks, ranking.reports[order[0]])
    about = "Each policy's estimated return and interval, best first, beside the log's own return."
    return figure([replace(chart, height=min(0.5 + 0.08 * len(order), 8))], about)
