"""The three methods on Boyan's Chain."""

from collections.abc import Sequence
from typing import Any

from labkit._util.display import format_value
from labkit.methods import PAPER_METHODS, Method
from labkit.plots import figures
from labkit.solvers.settings import make_settings
from labkit.solvers.sweeps import run_requests
from labkit.tasks.base import Task
from labkit.tasks.boyan import boyan_chain
from labkit.ui import controls
from labkit.ui.code import call
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of
from labkit.ui.panels import race

STEPS = 30_000
FAIR_RATES = [2.0**-power for power in range(2, 10)]
TUNING_SEEDS = range(1000, 1010)  # not among the 30 that are shown


def best_rate(task: Task, method: str | Method, critic_speed: float, **settings: Any) -> float:
    tried = (
        {"lr": lr, "critic_lr": lr * critic_speed, "seeds": TUNING_SEEDS, **settings}
        for lr in FAIR_RATES
    )
    grid = run_requests([(task, make_settings(task, method, each)) for each in tried])
    return float(grid.best("auc").settings["lr"])


@panel_of(
    pins=True,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.LEARNING_RATE,
    critic_speed=controls.rate("critic speed ×", -4, 4),
    decay=controls.DECAY,
    ridge=controls.RIDGE,
    features=controls.FEATURES,
    methods=controls.MethodBoxes,
    best_rates=controls.switch(
        "Best rate for each", "Give each method the rate with the least area under its curve"
    ),
)
def boyan_panel(
    gamma: float = 0.5,
    lam: float = 1.0,
    lr: float = 1 / 32,
    critic_speed: float = 1.0,
    decay: float = 0.0,
    ridge: float = 0.0,
    features: str = "tabular",
    methods: Sequence[str | Method] = PAPER_METHODS,
    best_rates: bool = False,
) -> Frame:
    """Left: each method's ratio error against steps on Boyan's Chain, as the mean of 30 seeds.
    Right: the learned ratio of each pair beside the true one.

    The critic's rate is `critic_speed` × `lr`. `methods` may hold your own, from `lk.method`.
    """
    task = boyan_chain(gamma)
    shared: dict[str, Any] = {"features": features, "lam": lam, "ridge": ridge}
    limit, notes = race.limit_and_notes(task, **shared)
    shared |= {"decay": decay, "steps": STEPS}
    rates = [best_rate(task, m, critic_speed, **shared) if best_rates else lr for m in methods]
    given = [{"lr": rate, "critic_lr": rate * critic_speed, **shared} for rate in rates]
    runs = run_requests(
        [(task, make_settings(task, *each)) for each in zip(methods, given, strict=True)]
    ).runs
    if best_rates and runs:
        listed = ", ".join(f"{run.label} {format_value(run.settings['lr'])}" for run in runs)
        notes.append(
            f"Rates with the least area under the curve, which need not end lowest: {listed}."
        )
    if gamma == 1:
        notes.append("At γ = 1 the chain is continuing: state 0 restarts it.")
    if "dualdice" in methods:
        notes.append(race.NO_LAMBDA)
    notes.append("Bands hold the middle 80% of 30 seeds." if runs else "Tick a method to see it.")
    charts = [
        figures.error_chart(task.truth, runs, STEPS, limit),
        figures.ratio_chart(task.truth, figures.learned(runs)),
    ]
    code = race.learn_calls(call("lk.boyan_chain", gamma=gamma), methods, runs)
    tuned = {
        mark: {"lr": run.settings["lr"]}
        for run in runs
        for mark in (run.label, f"{run.label} diverged")
    }
    return Frame(charts, race.final_errors(task, runs), notes, code, overrides=tuned)
