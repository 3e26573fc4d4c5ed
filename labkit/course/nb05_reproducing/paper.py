"""Reproduces the paper's §5.1 on Boyan's Chain: the protocol, the figures and the scoreboard.

`protocol` runs a grid search. `figure` and `scoreboard` choose each method's best setting in that
grid, and run it again on held-out seeds. The claims themselves are in claims.py.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course.comparison import PAPER_METHODS, Methods
from labkit.course.nb04_convergence.analysis import best_projection
from labkit.course.nb05_reproducing import claims
from labkit.course.nb05_reproducing.claims import Claim, ScoreboardRow
from labkit.plots import Picture, Table

# The paper's grid.
GAMMAS = (0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
FEATURES = ("tabular", "linear")
LEARNING_RATES = tuple(4.0**-power for power in range(6, 0, -1))
RIDGES = (0.0, 0.002, 0.02, 0.2)  # tried at γ = 1 only
PAPER_LAMBDA = 1.0

# The rest are our choices. The scoreboard compares these values of λ with the paper's.
OTHER_LAMBDAS = (0.25, 4.0)
METHODS_WITH_LAMBDA = ("gradientdice", "gendice")
# The decay of "decaying" learning rates. Between ½ and 1, it meets the Robbins–Monro condition.
DECAY = 0.75
# The best score of a grid is biased low on the seeds that chose it, so other seeds judge it.
HELD_OUT_SEEDS = range(1000, 1030)

PROJECTION = plots.Style("#882255", "--", linewidth=1.2)
CRITERION_NAMES = {"auc": "area under the curve", "final": "final error", "value": "value error"}


class Condition(NamedTuple):
    """An experimental condition. The learning rate and the ridge are tuned separately in each."""

    method: str
    features: str
    gamma: float
    lam: float = PAPER_LAMBDA


def _run_grid(
    methods: Methods,
    features: str | Sequence[str],
    **settings: Any,
) -> lk.Sweep:
    """Return a sweep over the paper's γ and learning rates, and at γ = 1 also over its ridges."""
    settings |= {"features": features, "lr": LEARNING_RATES}
    episodic_tasks = [lk.boyan_chain(gamma) for gamma in GAMMAS if gamma < 1]
    episodic_runs = lk.sweep(episodic_tasks, methods, **settings)
    if not episodic_runs.complete:  # it was interrupted
        return episodic_runs
    continuing_runs = lk.sweep(lk.boyan_chain(1.0), methods, ridge=RIDGES, **settings)
    return episodic_runs + continuing_runs


def _as_list(methods: Any) -> list[Any]:
    """Return a call's `methods` argument, which may be one method."""
    return list(methods) if np.iterable(methods) and not isinstance(methods, str) else [methods]


def _whole_grid(methods: Methods, features: str | Sequence[str], **settings: Any) -> lk.Sweep:
    """Return `_run_grid`, with no progress bar. An interrupt raises, so no cache keeps a part."""
    grid = _run_grid(methods, features, progress=False, **settings)
    if not grid.complete:
        raise KeyboardInterrupt
    return grid


def protocol(
    decay: float = 0.0, *, methods: Methods = PAPER_METHODS, **parameters: Any
) -> lk.Sweep:
    """Run the paper's grid search, and return it as a sweep. By default it has 9,720 runs.

    It has 3 methods, 2 kinds of features, 6 γ, 6 learning rates, 4 ridges at γ = 1, and seeds 0–29.
    `methods` may include your own. A list of values for one of their `parameters` joins the search.
    """
    methods = _as_list(methods)
    known = [name for each in methods if isinstance(each, lk.Method) for name in each.parameters]
    for name in parameters:
        if name not in known:
            raise TypeError(f"{name!r} is not a parameter of these methods, which have {known}")
    # The grid is run in two parts, and an iterator would be used up by the first.
    parameters = {name: list(v) if np.iterable(v) else v for name, v in parameters.items()}
    return _run_grid(methods, FEATURES, decay=decay, **parameters)


@cache
def cached_protocol(decay: float = 0.0) -> lk.Sweep:
    """Return `protocol(decay)`, which is run only once."""
    return _whole_grid(PAPER_METHODS, FEATURES, decay=decay)


def _run_again(runs: Iterable[lk.Run], **changes: Any) -> lk.Sweep:
    """Return these runs on the chain, made again with some settings changed."""
    chain = cache(lk.boyan_chain)  # runs on one task can share their samples
    requests = []
    for run in runs:
        task = chain(run.truth.gamma)
        try:
            lk.settings_of(task, run.settings["method"])
        except ValueError:
            raise ValueError(
                f"a saved grid does not hold the code of {run.method}, which must be run again: "
                "pass it to paper.figure or paper.scoreboard, in methods=[…]"
            ) from None
        requests.append({"task": task, **run.settings, **changes})
    return lk.learn_all(requests)


def decays_of(grid: lk.Sweep) -> list[float]:
    """Return the grid's values of the decay, from the smallest."""
    return sorted({run.settings["decay"] for run in grid})


def _check_decay(grid: lk.Sweep, decay: float | None) -> float:
    """Return a call's `decay` argument. None means the grid's own, or its smallest."""
    decays = decays_of(grid)
    if decay is None:
        return min(decays, default=0.0)
    if decays and decay not in decays:
        raise ValueError(f"grid has no runs with decay {decay!r}: it has {decays}")
    return decay


@lru_cache(maxsize=2)
def with_decay(grid: lk.Sweep, decay: float) -> lk.Sweep:
    """Return the grid if it has runs with this decay, and otherwise run it again with that."""
    decays = decays_of(grid)
    if decay in decays or not decays:
        return grid
    return _run_again(grid.select(decay=decays[0]), decay=decay)


def check_grid(grid: Any) -> lk.Sweep:
    """Return a call's `grid` argument, if it is a sweep that finished."""
    if not isinstance(grid, lk.Sweep):
        raise TypeError(
            f"grid must be a sweep such as lk.paper.protocol(), not {type(grid).__name__}"
        )
    if not grid.complete:
        raise ValueError("grid is not the whole protocol: it was interrupted, so run it again")
    return grid


def _only(grid: lk.Sweep, methods: Methods | None) -> lk.Sweep:
    """Return the runs of these methods, which then know their code even if the grid was loaded."""
    check_grid(grid)
    if methods is None:
        return grid
    runs = []
    for method in _as_list(methods):
        with_code = lk.settings_of(lk.boyan_chain(), method)["method"]
        for run in grid.select(method=method):
            runs.append(replace(run, settings={**run.settings, "method": with_code}))
    return lk.Sweep(tuple(runs), grid.complete)


@lru_cache(maxsize=2)  # constant and decaying learning rates
def other_lambdas(decay: float) -> lk.Sweep:
    """Return the grid search with tabular features at `OTHER_LAMBDAS`, in place of λ = 1."""
    return _whole_grid(METHODS_WITH_LAMBDA, "tabular", lam=OTHER_LAMBDAS, decay=decay)


def _group_by_condition(grid: lk.Sweep) -> dict[Condition, list[lk.Run]]:
    """Return the grid's runs by condition, and refuse a grid that used a held-out seed."""
    groups: dict[Condition, list[lk.Run]] = {}
    for run in grid:
        settings = run.settings
        if set(settings["seeds"]) & set(HELD_OUT_SEEDS):
            raise ValueError("grid must not use seeds 1000–1029: they are kept for judging")
        condition = Condition(run.method, settings["features"], run.truth.gamma, settings["lam"])
        groups.setdefault(condition, []).append(run)
    return groups


@lru_cache(maxsize=8)  # 2 grids × 2 criteria × 2 decays, as the scoreboard's panel needs
def best_runs(grid: lk.Sweep, by: str, decay: float) -> dict[Condition, lk.Run]:
    """Choose the grid's best setting in each condition, and return its run on held-out seeds."""
    groups = _group_by_condition(grid.select(decay=decay))
    chosen = [lk.Sweep(tuple(runs)).best(by) for runs in groups.values()]
    return dict(zip(groups, _run_again(chosen, seeds=HELD_OUT_SEEDS), strict=True))


def _method_names(best: Mapping[Condition, lk.Run]) -> list[str]:
    return list(dict.fromkeys(condition.method for condition in best))


def _choice(name: str, value: Any, options: Collection[str]) -> str:
    option = str(value).strip().lower()
    if option not in options:
        raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(map(repr, options))}")
    return option


def _checked_best_runs(grid: lk.Sweep, by: str, decay: float) -> dict[Condition, lk.Run]:
    """Return `best_runs`, and refuse bad arguments or a grid that lacks part of the protocol."""
    by = _choice("by", by, CRITERION_NAMES)
    best = best_runs(grid, by, decay)
    for method, features, gamma in itertools.product(_method_names(best), FEATURES, GAMMAS):
        condition = Condition(method, features, gamma)
        if condition not in best:
            raise ValueError(
                "grid is not the whole protocol: "
                f"it lacks (method, features, γ, λ) = {tuple(condition)}"
            )
    return best


def figure(
    grid: lk.Sweep,
    features: str,
    *,
    by: str = "auc",
    decay: float | None = None,
    methods: Methods | None = None,
) -> Picture:
    """Return the paper's figure for "tabular" or "linear" features, with one chart for each γ.

    Each curve is the mean ± 1 standard deviation of a method's best setting, on held-out seeds.
    `methods` are by default all those in the grid, and `decay` is its own.
    """
    features = _choice("features", features, FEATURES)
    grid = _only(grid, methods)
    best = _checked_best_runs(grid, by, _check_decay(grid, decay))
    charts = []
    for gamma in GAMMAS:
        runs = [best[Condition(method, features, gamma)] for method in _method_names(best)]
        chart = plots.error_chart(runs[0].truth, runs, runs[0].steps[-1], deviation=True)
        marks = list(chart.marks)
        if features == "linear":
            task = lk.boyan_chain(gamma)
            least_error = float(task.error(best_projection(task, features)))
            marks.append(plots.horizontal_line("best projection", chart.x, least_error, PROJECTION))
        charts.append(replace(chart, title=f"γ = {gamma:g}", marks=marks))
    description = (
        f"Ratio error against steps with {features} features at six values of γ, "
        "each method at its best setting."
    )
    return plots.figure(charts, description)


def _claim_row(best: Mapping[Condition, lk.Run], claim: Claim) -> ScoreboardRow:
    runs = []
    rivals = []
    for gamma in GAMMAS:
        runs.append(best[Condition(claim.method, claim.features, gamma)])
        rivals.append([best[Condition(name, claim.features, gamma)] for name in claim.rivals])
    return claims.judge_claim(claim, runs, rivals)


def _lambda_row(
    best: Mapping[Condition, lk.Run], method: str, by: str, decay: float
) -> ScoreboardRow:
    best_at_other_lambdas = best_runs(other_lambdas(decay), by, decay)
    baselines = []
    alternatives = []
    for gamma in GAMMAS:
        baselines.append(best[Condition(method, "tabular", gamma)])
        conditions = [Condition(method, "tabular", gamma, lam) for lam in OTHER_LAMBDAS]
        alternatives.append([best_at_other_lambdas[condition] for condition in conditions])
    return claims.judge_lambda_effect(baselines, alternatives, by)


@lru_cache(maxsize=8)  # the bootstrap is not repeated when a panel returns to a setting
def scoreboard_rows(grid: lk.Sweep, by: str, decay: float) -> list[ScoreboardRow]:
    """Return a row for each claim about the grid's methods.

    The paper's claims come first, then those on λ, and then each other method against GradientDICE.
    """
    best = _checked_best_runs(grid, by, decay)
    names = _method_names(best)
    if "gradientdice" not in names:  # every comparison needs it
        baseline_grid = _whole_grid(["gradientdice"], FEATURES, decay=decay)
        best = best | best_runs(baseline_grid, by, decay)

    rows = [_claim_row(best, claim) for claim in claims.CLAIMS if set(claim.rivals) <= set(names)]
    rows += [_lambda_row(best, name, by, decay) for name in METHODS_WITH_LAMBDA if name in names]
    for name, features in itertools.product(names, FEATURES):
        if name not in PAPER_METHODS:
            label = best[Condition(name, features, GAMMAS[0])].label
            rows.append(_claim_row(best, claims.beats_gradientdice(name, label, features, by)))
    return rows


def scoreboard(
    grid: lk.Sweep,
    *,
    by: str = "auc",
    decay: float | None = None,
    methods: Methods | None = None,
) -> Table:
    """Return a table with a verdict on each claim of §5.1. `by` chooses the settings in `grid`.

    Any other method in the grid is compared with GradientDICE, by that same measure.
    """
    grid = _only(grid, methods)
    decay = _check_decay(grid, decay)
    # Check the arguments here: the cache of `scoreboard_rows` would hash them before any check.
    _checked_best_runs(grid, by, decay)
    table_rows = []
    for row in scoreboard_rows(grid, by, decay):
        counts = Counter(row.outcomes)
        outcomes = ", ".join(f"{outcome} {count}" for outcome, count in counts.items())
        table_rows.append([row.claim, row.source, outcomes, row.verdict])
    criterion = CRITERION_NAMES[_choice("by", by, CRITERION_NAMES)]
    header = ["claim", "source", "outcomes at the six γ", "verdict"]
    return Table(f"Settings chosen by {criterion}, with decay {decay:g}", header, table_rows)
