"""The paper's experiment with networks on Reacher (its §5.2), with 30 seeds.

Training takes too long for a notebook, so the results are stored in data/, and notebook 07 shows
them. `make reproduce` trains them again.
"""

from dataclasses import replace

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course.nb07_networks import baselines
from labkit.plots import Picture, Table

FILE_NAME = "reacher_networks.npz"
GAMMAS = (0.9, 1.0)
SEEDS = 30
SAME_DATA_TOLERANCE = 1e-6  # true values from the same data differ only by rounding


def stored() -> lk.Sweep:
    """Return the stored sweep of networks on Reacher.

    Its curves are complete. Its final ratios cover only every 101st held-out row.
    """
    path = lk.bundled("data") / FILE_NAME
    try:
        sweep = lk.load(path)
    except (FileNotFoundError, ValueError) as error:
        error.add_note("Restore it with `git checkout -- data`, or run `make reproduce`.")
        raise
    truth = sweep.runs[0].truth
    current_value = lk.reacher(truth.gamma).true_value
    if not np.isclose(truth.value or 0, current_value, rtol=SAME_DATA_TOLERANCE):
        raise ValueError(f"{path} was made from other Reacher data: run `make reproduce`")
    return sweep


def _median_value_error(run: lk.Run) -> float:
    return float(np.median(run.value_error[:, -1]))


def _best_runs(gamma: float, recipe: str) -> list[lk.Run]:
    """Return, for each method, the stored run with the smallest final value error."""
    sweep = stored().select(gamma=gamma, recipe=recipe)
    methods = dict.fromkeys(run.method for run in sweep)
    return [min(sweep.select(method=method), key=_median_value_error) for method in methods]


def figure(recipe: str, gamma: float = 0.9) -> Picture:
    """Return a figure of the stored value error and ratio error against steps, at γ = 0.9 or 1."""
    runs = _best_runs(gamma, recipe)
    truth = runs[0].truth
    steps = runs[0].steps[-1]
    value_chart = plots.value_error_chart(truth, runs, steps)
    ratio_chart = plots.error_chart(truth, runs, steps, relative=True)
    setting = f"{runs[0].settings['recipe']} recipe, γ = {gamma:g}"
    charts = [
        replace(value_chart, title=f"Value: {setting} (stored)"),
        replace(ratio_chart, title=f"Ratio: {setting} (stored)"),
    ]
    return plots.figure(charts, f"Stored value error and ratio error against steps, {setting}.")


def _error_cells(gamma: float) -> dict[str, list[str]]:
    """Return each estimator's value error and relative ratio error at this γ, as text."""
    task = lk.reacher(gamma)
    cells = {}
    for name, estimate in baselines.estimates(gamma).items():
        value_error = abs(estimate.value / task.true_value - 1)
        if estimate.ratio_error is None:
            ratio_cell = "–"
        else:
            ratio_cell = f"{estimate.ratio_error / task.naive_error:.2f}"
        cells[name] = [f"{value_error:.0%}", ratio_cell]

    for recipe in ("paper", "default"):
        for run in _best_runs(gamma, recipe):
            value_cell = f"{_median_value_error(run):.0%}"
            if run.diverged.any():
                value_cell += f" ({run.diverged.sum()} diverged)"
            ratio_error = np.median(run.scores("final"))
            ratio_cell = f"{ratio_error / task.naive_error:.2f}"
            cells[f"{run.label}, {recipe} recipe (stored)"] = [value_cell, ratio_cell]
    return cells


def comparison() -> Table:
    """Return a table of the networks' stored errors, beside those of other estimators."""
    header = ["estimator"]
    rows: dict[str, list[str]] = {}
    for gamma in GAMMAS:
        header += [f"γ = {gamma:g}: value error", f"γ = {gamma:g}: ratio error ÷ naive"]
        for name, cells in _error_cells(gamma).items():
            row = rows.setdefault(name, [name])
            row.extend(cells)
    title = f"Reacher. Stored rows are medians of {SEEDS} seeds."
    return Table(title, header, list(rows.values()))
