"""Train notebook 07's stored sweep of networks again. `make reproduce` runs this."""

import itertools
import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import labkit as lk
from labkit.course.comparison import PAPER_METHODS
from labkit.course.nb07_networks.stored_runs import FILE_NAME, GAMMAS, SEEDS
from labkit.results import Run, Sweep
from labkit.tasks.reacher import Reacher

PAPER_RATES = (0.01, 0.005, 0.001)
PAPER_LAMBDAS = (0.1, 1.0)
PAPER_CHECKPOINTS = 11  # one for every 100 steps of the paper's recipe, and one at the start
ROW_STRIDE = 101  # only these rows' final ratios are stored, because all would take 100 MB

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
    sweep = lk.load(path)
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
        task = lk.reacher(gamma)
        key = _setting_key(gamma, lk.settings_of(task, method, **arguments))
        if key not in finished:
            run = lk.learn(task, method, **arguments)
            finished[key] = _with_fewer_rows(run, task)
            Sweep(tuple(finished.values()), complete=False).save(progress_path)
        runs.append(finished[key])
    Sweep(tuple(runs)).save(path)
    progress_path.unlink(missing_ok=True)


def main() -> None:
    """Train the whole grid, and replace the stored file."""
    try:
        train_grid(lk.bundled("data") / FILE_NAME, grid())
    except KeyboardInterrupt:
        sys.exit("Stopped. The finished settings are saved. Run the same command to continue.")


if __name__ == "__main__":
    main()
