"""Results as charts. A method has one colour and one line style everywhere, and truth is grey."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from labkit._util.display import format_value
from labkit.plots.charts import Axis, Bars, Chart, Curve, Mark, Note, Picture, Style, figure
from labkit.results import Limit, Run, Sweep
from labkit.tasks.base import Truth

# Okabe and Ito's colours, which stay distinct under the common colour blindnesses.
STYLES = {
    "gradientdice": Style("#0072B2", "-", "o"),
    "gendice": Style("#D55E00", "--", "s"),
    "dualdice": Style("#009E73", "-.", "^"),
    "projected": Style("#56B4E9", (0, (5, 1)), "D"),
    "bestdice": Style("#E69F00", (0, (3, 1, 1, 1, 1, 1)), "v"),
}
# A reader's methods take these in turn. The lengths share no factor, so 60 pass before a repeat.
YOURS: tuple[Sequence[Any], ...] = (
    ("#CC79A7", "#882255", "#999933", "#332288", "#8B4513"),
    ((0, (1.5, 1)), (0, (4, 1, 1, 1)), (0, (2.5, 2.5))),
    "P*<>",
)
TRUTH = Style("#9a9a9a", linewidth=3)
TRUE_BARS = TRUTH._replace(linewidth=8, alpha=0.6)
NAIVE = Style("black", ":", linewidth=1.4)
GUIDE = Style("black", "-", linewidth=0.8)
LIMIT = Style("#003654", (0, (7, 3)), linewidth=1.3)
CROSS = Style("black", "", "X", markersize=8)

RATIO_TICKS = tuple((t, f"{t:g}".replace("-", "−")) for t in (-10, -1, 0, 1, 3, 10, 30, 100, 1000))
RATIO = Axis("ratio τ", -1, 30, "symlog", RATIO_TICKS)
UNWEIGHTED = "the log's own"
MOST_BARS, MOST_DOTS = 60, 1200

_yours: dict[str, Style] = {}


def style_of(method: str) -> Style:
    if method not in STYLES and method not in _yours:
        _yours[method] = Style(*(options[len(_yours) % len(options)] for options in YOURS))
    return STYLES.get(method) or _yours[method]


def level(label: str, x: Axis, y: float, style: Style, in_legend: bool = True) -> Curve:
    data = {"x_axis": None, "x": None, "y": y}
    return Curve(label, [x.low, x.high], [y, y], style, None, in_legend, data)


def upright(label: str, x: float, y: Axis, style: Style = GUIDE, in_legend: bool = True) -> Curve:
    data = {"y_axis": None, "x": x, "y": None}
    return Curve(label, [x, x], [y.low, y.high], style, None, in_legend, data)


def strands(label: str, x: np.ndarray, rows: np.ndarray, style: Style) -> Curve:
    """Many thin lines, [lines, len(x)], as one mark."""
    gaps = np.full((len(rows), 1), np.nan)
    joined = np.hstack([np.where(abs(rows) < 1e30, rows, np.nan), gaps]).ravel()
    data = {"x": x, "y": rows, "line": np.arange(len(rows))[:, None]}
    return Curve(label, np.tile(np.r_[x, np.nan], len(rows)), joined, style.faint(), data=data)


def steps_axis(steps: int) -> Axis:
    ticks = [round(steps * i / 3) for i in range(4)] if steps % 3 == 0 else [0, steps // 2, steps]
    return Axis("steps", 0, steps, ticks=tuple((t, f"{t:,}") for t in ticks))


def _counts(run: Run) -> dict[str, int]:
    return {"seeds": len(run.diverged), "diverged": int(run.diverged.sum())}


def _seeds(run: Run) -> np.ndarray:
    return np.array(run.settings.get("seeds", range(len(run.diverged))))


def seed_curve(run: Run, figures: np.ndarray, deviation: bool = False) -> Curve:
    """The mean of [seeds, T] over the seeds that never diverge, or over all if all do.

    The band holds the middle 80% of the seeds, or with `deviation` one standard deviation.
    """
    kept = figures if run.diverged.all() else figures[~run.diverged]
    kept = np.where(np.isfinite(kept), kept, np.nan)
    mean = kept.mean(axis=0)
    if deviation:
        low, high = mean - kept.std(axis=0), mean + kept.std(axis=0)
    else:
        low, high = np.quantile(kept, [0.1, 0.9], axis=0)
    style = style_of(run.method).line()
    return Curve(run.label, run.steps, mean, style, (low, high), data=_counts(run))


def divergence_marks(runs: Sequence[Run], y: Axis) -> list[Mark]:
    """A cross along the top where each seed diverged, and the count in words."""
    top = (
        y.high * (y.low / y.high) ** 0.03 if y.scale == "log" else y.high - 0.03 * (y.high - y.low)
    )
    lost = [run for run in runs if run.diverged.any()]
    marks: list[Mark] = []
    for run in lost:
        when = run.steps[np.isinf(run.ratio_error[run.diverged]).argmax(axis=1)]
        cross = CROSS._replace(color=style_of(run.method).color)
        data = {"y": np.inf, "seed": _seeds(run)[run.diverged]}
        marks.append(
            Curve(f"{run.label} diverged", when, [top] * len(when), cross, None, False, data)
        )
    counts = [f"{run.label}: {run.diverged.sum()} of {len(run.diverged)} diverged" for run in lost]
    return (
        [*marks, Note("\n".join(f"✖ {count}" for count in counts), 0.98, 0.92, "right")]
        if lost
        else []
    )


def error_chart(
    truth: Truth,
    runs: Sequence[Run],
    steps: int,
    limit: Limit | None = None,
    *,
    relative: bool = False,
    deviation: bool = False,
    title: str = "Error while learning",
) -> Chart:
    """Error against steps: on a log scale, or if `relative` as a multiple of the naive error."""
    unit, x = truth.naive_error if relative else 1.0, steps_axis(steps)
    curves = [seed_curve(run, run.ratio_error / unit, deviation) for run in runs]
    if relative:
        y = Axis(f"{truth.error_name} ÷ naive", 0, 1.25).fitted(*(c.y for c in curves), most=2)
    else:
        y = Axis(truth.error_name, 1e-3, 100, "log").fitted(*(c.y for c in curves), most=2)
    marks: list[Mark] = [*curves, level("naive: τ = 1", x, truth.naive_error / unit, NAIVE)]
    if limit is not None:
        marks.append(level("GradientDICE's limit", x, limit.ratio_error / unit, LIMIT))
        if limit.ratio_error / unit < y.low:
            error = format_value(limit.ratio_error, 2)
            marks.append(Note(f"↓ the limit's error is {error}", lasting=error == "0"))
    return Chart(title, x, y, [*marks, *divergence_marks(runs, y)])


def value_error_chart(truth: Truth, runs: Sequence[Run], steps: int) -> Chart:
    assert truth.value
    x, naive = steps_axis(steps), 100 * abs(truth.naive_value / truth.value - 1)
    curves = [seed_curve(run, 100 * run.value_error) for run in runs]
    y = Axis("value off by (%)", 0, 110).fitted(*(curve.y for curve in curves), most=2)
    return Chart("The value", x, y, [*curves, level("naive: τ = 1", x, naive, NAIVE)])


def final_ratio(run: Run) -> np.ndarray:
    """The mean over the seeds that did not diverge."""
    return run.ratio[0] if run.diverged.all() else run.ratio[~run.diverged].mean(axis=0)


def pair_axis(pairs: int, action_names: Sequence[str]) -> tuple[np.ndarray, Axis, dict[str, Any]]:
    """Where each pair stands, the axis, and which pair each is, as a curve's `data`.

    Named actions get a group each, so that each group is smooth.
    """
    if not action_names:
        return np.arange(pairs), Axis("state-action pair", -0.7, pairs - 0.3), {}
    state, action = np.divmod(np.arange(pairs), len(action_names))
    at = state + (state.max() + 3) * action
    ticks = tuple((int(a), str(s)) for a, s in sorted(zip(at, state, strict=True)) if s % 4 == 0)
    label = (" " * 10).join(f"state, {name}" for name in action_names)
    data = {"x_axis": "state", "x": state, "action": np.array(action_names)[action]}
    return at, Axis(label, -1, int(at.max()) + 1, ticks=ticks), data


def ratio_chart(
    truth: Truth, ratios: Sequence[tuple[str, np.ndarray, Style]], title: str = ""
) -> Chart:
    """Labelled ratios beside the truth: pair by pair, or one against the other if rows are many."""
    if truth.ratio is None:
        return weights_chart(ratios)
    if len(truth.ratio) > MOST_BARS:
        return _against_truth(truth.ratio, ratios)
    at, x, pairs = pair_axis(len(truth.ratio), truth.action_names)
    marks: list[Mark] = [Bars("truth", at, truth.ratio, TRUE_BARS, data=pairs)]
    marks += [Curve(name, at, ratio, style.dots(4.5), data=pairs) for name, ratio, style in ratios]
    y = RATIO.fitted(truth.ratio, most=30)
    if any((ratio < y.low).any() or (ratio > y.high).any() for _, ratio, _ in ratios):
        y = y._replace(low=-30, high=max(y.high, 1000))
    return Chart(title or "Ratio of each pair, at the end", x, y, marks)


def _against_truth(true: np.ndarray, ratios: Sequence[tuple[str, np.ndarray, Style]]) -> Chart:
    """Dots for the first ratio, and for the others their mean in bins of the true ratio."""
    ticks = tuple(tick for tick in RATIO_TICKS if tick[0] not in (3, 30))
    x = Axis("reference ratio", -0.2, 300, "symlog", ticks)
    y = Axis("learned ratio", -10, 300, "symlog", ticks)
    marks: list[Mark] = [Curve("truth", [0, x.high], [0, x.high], TRUTH, data=None)]
    bins = np.digitize(true, [0.1, 0.3, 0.6, 1, 2, 4, 8, 16, 32, 64])
    counts, some = np.bincount(bins), slice(None, None, len(true) // MOST_DOTS | 1)
    for i, (label, ratio, style) in enumerate(ratios):
        if i == 0:
            dots = style._replace(marker=".").dots(3, 0.35)
            marks.append(Curve(label, true[some], ratio[some], dots))
        else:
            means = (
                np.bincount(bins, each)[counts > 0] / counts[counts > 0] for each in (true, ratio)
            )
            data = {"x_axis": f"{x.label}, mean of a bin", "y_axis": f"{y.label}, mean of a bin"}
            marks.append(Curve(label, next(means), next(means), style.line(), data=data))
    return Chart("Learned against reference", x, y, marks)


def weights_chart(ratios: Sequence[tuple[str, np.ndarray, Style]]) -> Chart:
    """The weights from largest to smallest, where there is no truth to set them against."""
    x = Axis("share of rows, heaviest first", 1e-3, 1, "log")
    shares = np.geomspace(x.low, 1, 120)
    marks = [Curve(name, shares, np.quantile(r, 1 - shares), s.line()) for name, r, s in ratios]
    y = RATIO._replace(low=-10, high=1000)
    return Chart("The weights", x, y, [*marks, level(UNWEIGHTED, x, 1, NAIVE)])


def value_chart(truth: Truth, runs: Sequence[Run], limit: Limit | None, y: Axis) -> Chart:
    """Each seed's final estimate of the value, beside the true and the naive one."""
    x = Axis("a dot per seed", -0.6, max(len(runs), 3) - 0.4, ticks=((0, ""),))
    marks: list[Mark] = [level("naive: τ = 1", x, truth.naive_value, NAIVE)]
    if truth.value is not None:
        marks.insert(0, level("truth", x, truth.value, TRUTH))
    if limit is not None:
        marks.append(level("GradientDICE's limit", x, limit.value, LIMIT))
    for i, run in enumerate(runs):
        values, dots = run.value[:, -1], style_of(run.method).dots()
        data = {"x_axis": "seed", "x": _seeds(run), "diverged": run.diverged.astype(int)}
        marks.append(Curve(run.label, np.full(len(values), i), values, dots, data=data))
    y = y.fitted(*(mark.y for mark in marks if isinstance(mark, Curve)))
    return Chart("Estimated value", x, y, marks, width=0.55)


def learned(runs: Sequence[Run]) -> list[tuple[str, np.ndarray, Style]]:
    return [(run.label, final_ratio(run), style_of(run.method)) for run in runs]


def run_figure(run: Run) -> Picture:
    charts = [error_chart(run.truth, [run], run.steps[-1]), ratio_chart(run.truth, learned([run]))]
    return figure(charts, f"{run.label}'s error against steps, and the ratio that it ends with.")


def limit_figure(limit: Limit) -> Picture:
    ratios = [("GradientDICE's limit", limit.ratio, LIMIT)]
    chart = ratio_chart(limit.truth, ratios, "Ratio of each pair")
    return figure([chart], "The ratio at GradientDICE's limit, beside the truth where it is known.")


def sweep_figure(sweep: Sweep, by: str) -> Picture:
    """Every setting's score against the first number that the sweep varies."""
    numeric = [
        name
        for name in sweep.varied()
        if isinstance(sweep.runs[0].describe().get(name), int | float)
    ]
    name = "lr" if "lr" in numeric or not numeric else numeric[0]
    at = np.array([run.describe()[name] for run in sweep])
    scores = np.array([run.scores(by).mean() for run in sweep])
    label = {"lr": "learning rate", "lam": "λ", "gamma": "γ"}.get(name, name)
    if at.min() > 0 and name != "gamma":
        x = Axis(label, at.min() / 3, at.max() * 3, "log")
    else:
        x = Axis(label, -0.05 * (at.max() or 1), 1.05 * (at.max() or 1))
    y = Axis(sweep.runs[0].truth.error_name, 1e-2, 100, "log").fitted(scores)
    marks: list[Mark] = []
    for method, title in {run.method: run.label for run in sweep}.items():
        mine = np.array([run.method == method for run in sweep])
        marks.append(Curve(title, at[mine], scores[mine], style_of(method).dots(8)))
    if (lost := np.isinf(scores)).any():
        marks.append(Curve("some seeds diverged", at[lost], [0.7 * y.high] * lost.sum(), CROSS))
    title = "Error averaged over the steps" if by == "auc" else "Final error"
    return figure([Chart(title, x, y, marks)], f"{title} of each setting, against {label}.")
