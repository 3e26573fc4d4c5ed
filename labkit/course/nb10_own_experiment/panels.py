"""The panel on fixed datasets: how much error comes from the data, and how much from learning."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course import comparison
from labkit.plots import Axis, Chart, Curve, Mark, format_value
from labkit.ui import Call, Frame, call, controls, live, settings_by_series

N_STATES = 13
N_ACTIONS = 2
STEPS = 30_000
SIZES = (30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000)  # the slider's positions
# The curve of the data's error takes each of these sizes, and this many datasets of each. More
# would be slow to follow a slider.
CURVE_SIZES = (30, 300, 3000, 30_000, 300_000)
N_DATASETS = 11
DATA_STYLE = plots.LIMIT._replace(linestyle="-", linewidth=2)
LIMIT_RING = plots.LIMIT.dots(13)._replace(fillstyle="none")  # a run's dot fits inside it
NO_LIMIT_NOTE = "GradientDICE has no unique limit on this dataset. Draw more data, or increase λ."


def skewed_sampling(skew: float) -> np.ndarray | None:
    """Return a distribution [13, 2] in which state 12 is `skew` times as common as state 0."""
    if skew == 1:
        return None  # the chain's own
    state_weights = skew ** np.linspace(0, 1, N_STATES)
    weights = np.outer(state_weights, np.ones(N_ACTIONS))
    return weights / weights.sum()


def _limit_or_none(task: lk.Task, features: str, lam: float) -> lk.Limit | None:
    try:
        return lk.solve(task, features, lam=lam)
    except lk.NoUniqueLimit:
        return None


@lru_cache(maxsize=32)  # the size, the seed and the learning rate do not change it
def _data_error_curve(gamma: float, skew: float, features: str, lam: float) -> Curve:
    """Return the median error of the limit against the size of the dataset."""
    chain = lk.boyan_chain(gamma, sampling=skewed_sampling(skew))
    errors = np.full((len(CURVE_SIZES), N_DATASETS), np.nan)  # NaN where there is no limit
    for row, n in enumerate(CURVE_SIZES):
        for seed in range(N_DATASETS):
            limit = _limit_or_none(chain.dataset(n, seed), features, lam)
            if limit is not None:
                errors[row, seed] = limit.ratio_error
    low, high = np.quantile(errors, plots.BAND_QUANTILES, axis=1)
    label = f"the limit, median of {N_DATASETS} datasets"
    return Curve(label, np.array(CURVE_SIZES), np.median(errors, axis=1), DATA_STYLE, (low, high))


def _size_chart(curve: Curve, n: int, limit: lk.Limit | None, runs: Sequence[lk.Run]) -> Chart:
    """Return the data's error against its size, with a dot for each result on this dataset."""
    dots = []
    if limit is not None:
        dots.append(Curve("the limit on this dataset", [n], [limit.ratio_error], LIMIT_RING))
    for run, (label, style) in zip(runs, plots.legend_entries(runs), strict=True):
        dots.append(Curve(label, [n], [run.scores("final").mean()], style.dots(7)))
    marks: list[Mark] = [curve, *dots]
    x = Axis("transitions in the dataset, n", 20, 400_000, "log")
    y = Axis("ratio error", 1e-4, 100, "log").widened_to(curve.y, *[dot.y for dot in dots])
    return Chart("Error against the amount of data", x, y, marks)


def _headline(data: lk.Task, n: int, limit: lk.Limit | None, runs: Sequence[lk.Run]) -> str:
    parts = []
    if limit is not None:
        parts.append(f"the limit {format_value(limit.ratio_error, 2)}")
    parts += [f"{run.label} {run.format_mean(run.scores('final'), 2)}" for run in runs]
    parts.append(f"naive {format_value(data.naive_error, 2)}")
    return f"γ = {data.gamma:g}, n = {n:,}. Ratio error: {'; '.join(parts)}."


def _sources_note(data: lk.Task, limit: lk.Limit, endless: lk.Limit, runs: Sequence[lk.Run]) -> str:
    """Return the mean squared distances along the way from the truth to each learned ratio."""

    def distance(ratios: np.ndarray, other: np.ndarray) -> np.ndarray:
        return (ratios - other) ** 2 @ data.evaluation_weights

    from_data = float(distance(limit.ratio, endless.ratio))
    parts = [
        f"from the features {format_value(endless.ratio_error, 2)}",
        f"from the data {format_value(from_data, 2)}",
    ]
    for run in runs:
        from_learning = run.format_mean(distance(run.ratio, limit.ratio), 2)
        parts.append(f"from {run.label}'s learning {from_learning}")
    return f"Error {'; '.join(parts)}. These are squared distances, so they do not add up."


@live(
    n=controls.selection_slider("transitions n", SIZES),
    skew=controls.log_slider("skew", low=-6, high=6, step=1),
    dataset=controls.int_slider("dataset", 0, N_DATASETS - 1),
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.LEARNING_RATE,
    features=controls.FEATURES,
    methods=controls.MethodCheckboxes,
)
def data_panel(
    n: float = 300,
    skew: float = 1.0,
    dataset: int = 0,
    gamma: float = 0.5,
    lam: float = 1.0,
    lr: float = 1 / 64,
    features: str = "tabular",
    methods: Sequence[str | lk.Method] = ("gradientdice",),
    **parameters: float,
) -> Frame:
    """Left: the ratio error against steps on one fixed dataset from Boyan's Chain, with the error
    of GradientDICE's limit on that dataset. Right: the limit's error against the size of the
    dataset, with dots for this dataset.

    In the data's distribution, state 12 is `skew` times as common as state 0. `dataset` is the seed
    that draws the data.
    """
    sampling = skewed_sampling(skew)
    chain = lk.boyan_chain(gamma, sampling=sampling)
    data = chain.dataset(round(n), seed=dataset)
    limit = _limit_or_none(data, features, lam)
    endless_limit = _limit_or_none(chain, features, lam)
    settings: dict[str, Any] = {
        "features": features,
        "lam": lam,
        "lr": lr,
        "steps": STEPS,
        **parameters,
    }
    runs = lk.sweep(data, methods, **settings, progress=False).runs if methods else ()

    charts = [
        plots.error_chart(data.truth, runs, STEPS, limit),
        _size_chart(_data_error_curve(gamma, skew, features, lam), data.n, limit, runs),
    ]
    if limit is None or endless_limit is None:
        notes = [NO_LIMIT_NOTE]
    else:
        notes = [_sources_note(data, limit, endless_limit, runs)]
    notes += comparison.method_notes(methods)

    listed_sampling = None if sampling is None else sampling.tolist()
    chain_code = call("lk.boyan_chain", gamma, sampling=listed_sampling)
    data_code = Call("dataset", [data.n], {"seed": dataset}, owner=chain_code)
    return Frame(
        charts,
        _headline(data, data.n, limit, runs),
        notes,
        # The curve's small datasets are expected to lack some pairs, so theirs are left out.
        warnings=[*data.warnings, *(warning for run in runs for warning in run.warnings)],
        code=comparison.learn_calls(data_code, methods, runs),
        settings_by_series=settings_by_series(runs),
    )
