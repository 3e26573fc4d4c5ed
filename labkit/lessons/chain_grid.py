"""The paper's §5.1: its protocol on the chain, and its two figures."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from labkit._util import checks
from labkit.methods import PAPER_METHODS
from labkit.plots import figures
from labkit.plots.charts import Picture
from labkit.results import CRITERIA, Run, Sweep
from labkit.solvers.settings import make_settings
from labkit.solvers.sweeps import run_requests, silent_sweep, sweep
from labkit.tasks.boyan import boyan_chain

GAMMAS = (0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
RATES = tuple(4.0**-power for power in range(6, 0, -1))
RIDGES = (0.0, 0.002, 0.02, 0.2)  # tried at γ = 1 only
FEATURES = ("tabular", "linear")
OTHER_LAMBDAS = (0.25, 4.0)
DECAYING = 0.75
JUDGING_SEEDS = range(1000, 1030)


def _grid(run: Callable[..., Sweep], methods: Any, features: Any, **settings: Any) -> Sweep:
    *episodic, continuing = map(boyan_chain, GAMMAS)
    settings |= {"features": features, "lr": RATES}
    return run(episodic, methods, **settings) + run(continuing, methods, ridge=RIDGES, **settings)


def protocol(decay: float = 0.0) -> Sweep:
    """3 methods × 2 feature sets × 6 γ × the rate and ridge grid × seeds 0–29: 9,720 runs."""
    return _grid(sweep, PAPER_METHODS, FEATURES, decay=decay)


Key = tuple[str, str, float, float]  # method, features, γ, λ


@lru_cache(maxsize=8)
def winners(grid: Sweep, by: str, decay: float) -> dict[Key, Run]:
    """Each method's best setting in the grid, run again on seeds that had no say in the choice."""
    groups: dict[Key, list[Run]] = {}
    for run in grid.select(decay=decay):
        if set(run.settings["seeds"]) & set(JUDGING_SEEDS):
            raise ValueError("grid must not use seeds 1000–1029: they are kept for judging")
        key = (run.method, run.settings["features"], run.truth.gamma, run.settings["lam"])
        groups.setdefault(key, []).append(run)
    tasks, requests = {gamma: boyan_chain(gamma) for _, _, gamma, _ in groups}, []
    for (method, _, gamma, _), runs in groups.items():
        settings = {**Sweep(tuple(runs)).best(by).settings, "seeds": JUDGING_SEEDS}
        del settings["method"]
        requests.append((tasks[gamma], make_settings(tasks[gamma], method, settings)))
    return dict(zip(groups, run_requests(requests), strict=True))


def protocol_winners(grid: Sweep, by: str, decay: float) -> dict[Key, Run]:
    if not isinstance(grid, Sweep):
        raise TypeError(
            f"grid must be a sweep such as lk.paper.protocol(), not {type(grid).__name__}"
        )
    found = winners(grid, checks.choice("by", by, CRITERIA), checks.number("decay", decay))
    for key in ((m, f, g, 1.0) for m in PAPER_METHODS for f in FEATURES for g in GAMMAS):
        if key not in found:
            raise ValueError(
                f"grid is not the whole protocol: it lacks (method, features, γ, λ) = {key}"
            )
    return found


@lru_cache(maxsize=2)
def other_lambdas(decay: float) -> Sweep:
    return _grid(silent_sweep, PAPER_METHODS[:2], "tabular", lam=OTHER_LAMBDAS, decay=decay)


def figure(grid: Sweep, features: str, *, by: str = "auc", decay: float = 0.0) -> Picture:
    """The paper's six panels for "tabular" or "linear" features: mean ± 1 standard deviation."""
    features, best = (
        checks.choice("features", features, FEATURES),
        protocol_winners(grid, by, decay),
    )
    charts = []
    for gamma in GAMMAS:
        runs = [best[method, features, gamma, 1.0] for method in PAPER_METHODS]
        chart = figures.error_chart(runs[0].truth, runs, runs[0].steps[-1], deviation=True)
        charts.append(replace(chart, title=f"γ = {gamma:g}"))
    about = f"Ratio error against steps with {features} features at six γ, each method at its best."
    return figures.figure(charts, about)
