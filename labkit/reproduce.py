"""The paper's experiment with networks on Reacher (its §5.2), with 30 seeds.

Training takes too long for a notebook, so the results are stored in data/, and notebook 07 shows
them. `make reproduce` runs this module, which trains them again.
"""

import itertools
import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from labkit import storage
from labkit._util import checks, files
from labkit._util.display import Table
from labkit.defaults import RECIPES
from labkit.lessons import baselines
from labkit.methods import PAPER_METHODS
from labkit.plots import figures
from labkit.plots.charts import Picture
from labkit.results import Run, Sweep
from labkit.solvers.learning import learn
from labkit.solvers.settings import make_settings
from labkit.tasks.reacher import Reacher, reacher

__all__ = ["comparison", "figure", "stored"]

FILE_NAME = "reacher_networks.npz"
GAMMAS = (0.9, 1.0)
SEEDS = 30
PAPER_RATES = (0.01, 0.005, 0.001)
PAPER_LAMBDAS = (0.1, 1.0)
PAPER_CHECKPOINTS = 11  # one for every 100 steps of the paper's recipe, and one at the start
ROW_STRIDE = 101  # only these rows' final ratios are stored, because all would take 100 MB
SAME_DATA_TOLERANCE = 1e-6  # true values from the same data differ only by rounding

GridPoint = tuple[float, str, dict[str, Any]]  # γ, the method, and `learn`'s other arguments


def grid() -> list[GridPoint]:
    """Return the settings to train: the default recipe, and the paper's over the paper's grid."""
    default_recipe = {"features": "neural", "seeds": SEEDS}
    paper_recipe = default_recipe | {"recipe": "paper", "points": PAPER_CHECKPOINTS}
    points: list[GridPoint] = []
    for gamma in GAMMAS:
        for method in (*PAPER_METHODS, "bestdice"):
            points.append((gamma, method, dict(default_recipe)))
        for method in PAPER_METHODS:
            lambdas = (1.0,) if method == "dualdice" else PAPER_LAMBDAS  # DualDICE ignores λ
            for lr, lam in itertools.product(PAPER_RATES, lambdas):
                points.append((gamma, method, paper_recipe | {"lr": lr, "lam": lam}))
    return points


def _setting_key(gamma: float, settings: Any) -> str:
    """Return text that identifies a run, to use as a dictionary key."""
    return json.dumps([gamma, settings], sort_keys=True)


def _load_finished_runs(path: Path) -> dict[str, Run]:
    """Return the runs that an interrupted call of `train_grid` saved, if there are any."""
    if not path.exists():
        return {}
    sweep = storage.load(path)
    assert not isinstance(sweep, Run)
    return {_setting_key(run.truth.gamma, run.settings): run for run in sweep}


def _with_fewer_rows(run: Run, task: Reacher) -> Run:
    """Return the run with its final ratios reduced to the size that is stored, and no critic."""
    truth = replace(run.truth, ratio=task.true_ratio[::ROW_STRIDE])
    ratio = run.ratio[:, ::ROW_STRIDE].astype(np.float32)
    return replace(run, truth=truth, ratio=ratio, critic=None, eta=None)


def train_grid(path: Path, points: Sequence[GridPoint]) -> None:
    """Train every setting, and then save them all to `path`.

    Each finished setting is saved to a second file, so an interrupted call can be resumed.
    """
    progress_path = path.with_suffix(".unfinished.npz")
    finished = _load_finished_runs(progress_path)
    runs = []
    for gamma, method, arguments in tqdm(points, desc="settings", unit="setting"):
        task = reacher(gamma)
        settings = make_settings(task, method, arguments)
        key = _setting_key(gamma, settings.arguments())
        if key not in finished:
            run = learn(task, method, **arguments)
            finished[key] = _with_fewer_rows(run, task)
            Sweep(tuple(finished.values()), complete=False).save(progress_path)
        runs.append(finished[key])
    Sweep(tuple(runs)).save(path)
    progress_path.unlink(missing_ok=True)


def stored() -> Sweep:
    """Return the stored sweep of networks on Reacher.

    Its curves are complete. Its final ratios cover only every 101st held-out row.
    """
    path = files.bundled("data") / FILE_NAME
    sweep = storage.read(path, "Restore it with `git checkout -- data`, or run `make reproduce`.")
    assert isinstance(sweep, Sweep)
    truth = sweep.runs[0].truth
    current_value = reacher(truth.gamma).true_value
    if not np.isclose(truth.value or 0, current_value, rtol=SAME_DATA_TOLERANCE):
        raise ValueError(f"{path} was made from other Reacher data: run `make reproduce`")
    return sweep


def _median_value_error(run: Run) -> float:
    return float(np.median(run.value_error[:, -1]))


def _best_runs(gamma: float, recipe: str) -> list[Run]:
    """Return, for each method, the stored run with the smallest final value error."""
    sweep = stored().select(gamma=gamma, recipe=recipe)
    methods = dict.fromkeys(run.method for run in sweep)
    return [min(sweep.select(method=method), key=_median_value_error) for method in methods]


def figure(recipe: str, gamma: float = 0.9) -> Picture:
    """Return a figure of the stored value error and ratio error against steps, at γ = 0.9 or 1."""
    recipe = checks.choice("recipe", recipe, RECIPES)
    runs = _best_runs(gamma, recipe)
    truth = runs[0].truth
    steps = runs[0].steps[-1]
    value_chart = figures.value_error_chart(truth, runs, steps)
    ratio_chart = figures.error_chart(truth, runs, steps, relative=True)
    setting = f"{recipe} recipe, γ = {gamma:g}"
    charts = [
        replace(value_chart, title=f"Value: {setting} (stored)"),
        replace(ratio_chart, title=f"Ratio: {setting} (stored)"),
    ]
    return figures.figure(charts, f"Stored value error and ratio error against steps, {setting}.")


def _error_cells(gamma: float) -> dict[str, list[str]]:
    """Return each estimator's value error and relative ratio error at this γ, as text."""
    task = reacher(gamma)
    cells = {}
    for name, estimate in baselines.estimates(task).items():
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


def main() -> None:
    """Train the whole grid, and replace the stored file."""
    try:
        train_grid(files.bundled("data") / FILE_NAME, grid())
    except KeyboardInterrupt:
        sys.exit("Stopped. The finished settings are saved. Run the same command to continue.")


if __name__ == "__main__":
    main()
