"""The paper's §5.2 at 30 seeds: `make reproduce` runs it, and notebook 07 shows what it stored."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from labkit._util import checks, files
from labkit._util.display import Table
from labkit.lessons import baselines
from labkit.methods import PAPER_METHODS
from labkit.plots import figures
from labkit.plots.charts import Picture
from labkit.results import Run, Sweep, loading
from labkit.solvers.learning import learn
from labkit.solvers.neural.recipes import RECIPES
from labkit.solvers.settings import make_settings
from labkit.tasks.reacher import reacher

FILE_NAME = "reacher_networks.npz"
GAMMAS, SEEDS = (0.9, 1.0), 30
PAPER_RATES, PAPER_LAMBDAS = (0.01, 0.005, 0.001), (0.1, 1.0)
KEPT_ROWS = slice(None, None, 101)  # of the final ratios, which would otherwise take 100 MB

Request = tuple[float, str, dict[str, Any]]  # γ, the method, and the rest of `learn`'s arguments


def grid() -> list[Request]:
    """The authors' recipe over their grid, and the default recipe as it stands."""
    ways: list[tuple[str, dict[str, Any]]] = [(m, {}) for m in (*PAPER_METHODS, "bestdice")]
    ways += [
        (method, {"recipe": "paper", "lr": lr, "lam": lam, "points": 11})
        for method in PAPER_METHODS
        for lr in PAPER_RATES
        for lam in (PAPER_LAMBDAS[1:] if method == "dualdice" else PAPER_LAMBDAS)
    ]
    shared = {"features": "neural", "seeds": SEEDS}
    return [(gamma, method, shared | given) for gamma in GAMMAS for method, given in ways]


def run(path: Path, requests: Sequence[Request]) -> None:
    """Keep each finished setting in a side file, and replace `path` only when all are done."""
    side = path.with_suffix(".unfinished.npz")
    earlier = loading.load(side) if side.exists() else ()
    assert not isinstance(earlier, Run)
    done = {json.dumps([each.truth.gamma, each.settings]): each for each in earlier}
    runs = []
    for gamma, method, given in tqdm(requests, desc="settings", unit="setting"):
        task = reacher(gamma)
        if (key := json.dumps([gamma, make_settings(task, method, given).arguments()])) not in done:
            whole = learn(task, method, **given)
            truth = replace(whole.truth, ratio=task.true_ratio[KEPT_ROWS])
            done[key] = replace(whole, truth=truth, ratio=whole.ratio[:, KEPT_ROWS].astype("f4"))
            Sweep(tuple(done.values()), complete=False).save(side)
        runs.append(done[key])
    Sweep(tuple(runs)).save(path)
    side.unlink(missing_ok=True)


@cache
def stored() -> Sweep:
    """The stored grid. Its curves are whole; its final ratios cover every 101st held-out row."""
    path = files.bundled("data") / FILE_NAME
    found = loading.read(path, "Restore it with `git checkout -- data`, or run `make reproduce`.")
    assert isinstance(found, Sweep)
    truth = found.runs[0].truth
    if not np.isclose(truth.value or 0, reacher(truth.gamma).true_value, rtol=1e-6):
        raise ValueError(f"{path} was made from other Reacher data: run `make reproduce`")
    return found


def _chosen(gamma: float, recipe: str) -> list[Run]:
    """Each method's setting with the least final value error."""
    runs = stored().select(gamma=gamma, recipe=recipe)
    return [
        min(runs.select(method=method), key=lambda run: np.median(run.value_error[:, -1]))
        for method in dict.fromkeys(run.method for run in runs)
    ]


def figure(recipe: str, gamma: float = 0.9) -> Picture:
    """Stored value error and ratio error against steps, side by side, at γ = 0.9 or 1."""
    recipe = checks.choice("recipe", recipe, RECIPES)
    runs = _chosen(gamma, recipe)
    truth, steps = runs[0].truth, runs[0].steps[-1]
    charts = [
        figures.value_error_chart(truth, runs, steps),
        figures.error_chart(truth, runs, steps, relative=True),
    ]
    titled = [
        replace(chart, title=f"{what}: {recipe} recipe, γ = {gamma:g} (stored)")
        for what, chart in zip(("Value", "Ratio"), charts, strict=True)
    ]
    about = f"Stored value error and ratio error against steps, {recipe} recipe, γ = {gamma:g}."
    return figures.figure(titled, about)


def comparison() -> Table:
    """The networks' stored medians beside what one would otherwise use, which is computed now."""
    rows: dict[str, list[str]] = {}
    for gamma in GAMMAS:
        task = reacher(gamma)
        for name, (value, ratio_error) in baselines.estimates(task).items():
            relative = "–" if ratio_error is None else f"{ratio_error / task.naive_error:.2f}"
            rows.setdefault(name, []).extend([f"{abs(value / task.true_value - 1):.0%}", relative])
        for recipe in ("paper", "default"):
            for each in _chosen(gamma, recipe):
                lost = f" ({each.diverged.sum()} diverged)" * bool(each.diverged.any())
                value, ratio = np.median([each.value_error[:, -1], each.scores("final")], axis=1)
                cells = [f"{value:.0%}{lost}", f"{ratio / task.naive_error:.2f}"]
                rows.setdefault(f"{each.label}, {recipe} recipe (stored)", []).extend(cells)
    measures = ("value off by", "ratio error ÷ naive")
    header = ["estimator", *(f"γ = {gamma:g}: {words}" for gamma in GAMMAS for words in measures)]
    title = f"Reacher. Stored rows are medians of {SEEDS} seeds."
    return Table(title, header, [[name, *cells] for name, cells in rows.items()])


def main() -> None:
    try:
        run(files.bundled("data") / FILE_NAME, grid())
    except KeyboardInterrupt:
        sys.exit("Stopped. The finished settings are kept, and the same command goes on from them.")
