"""The panel that compares the methods on Boyan's Chain. It is a good model for a new panel.

A panel is a picture with controls, in a notebook. We write it as a function from settings to a
`Frame`: one picture's charts, its headline (a one-line summary) and its notes. `@panel_of` gives
each argument a control, and calls the function again whenever a control moves.
"""

from collections.abc import Sequence
from typing import Any

from labkit._util.display import format_value
from labkit.methods import PAPER_METHODS, Method
from labkit.plots import figures
from labkit.results import Run, Sweep
from labkit.solvers.learning import run_requests
from labkit.tasks.base import Task
from labkit.tasks.boyan import boyan_chain
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of
from labkit.ui.panels import comparison
from labkit.ui.result_frames import final_errors, settings_by_series, warnings_of
from labkit.ui.show_code import call

STEPS = 30_000
# "Best rate for each" tries the learning rates 1/4, 1/8, …, 1/512. It does not tune on the seeds
# that are shown, as that would make the curves look better than they are.
TUNING_RATES = [2.0**-power for power in range(2, 10)]
TUNING_SEEDS = range(1000, 1010)


@panel_of(
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.LEARNING_RATE,
    critic_speed=controls.log_slider("critic's rate ×", low=-4, high=4),  # from 2⁻⁴ to 2⁴
    decay=controls.DECAY,
    ridge=controls.RIDGE,
    features=controls.FEATURES,
    methods=controls.MethodCheckboxes,
    best_rates=controls.switch(
        "Best rate for each",
        tooltip="Give each method the learning rate with the least area under its error curve",
    ),
    pins=True,  # adds the "Pin curves" button, which keeps curves in the picture for comparison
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
    **parameters: float,
) -> Frame:
    """Left: each method's ratio error against steps on Boyan's Chain, as the mean of 30 seeds.
    Right: the learned ratio of each state-action pair, beside the true ratio.

    The ratio error is the mean squared difference between the learned ratio and the true one.
    The critic's learning rate is `critic_speed` × `lr`. With `best_rates`, each method's learning
    rate is tuned, and `lr` is ignored. `methods` may include your own, made with `lk.method`.
    Each of their parameters gets a slider.
    """
    # 1. Compute: solve for GradientDICE's fixed point, its "limit", and train each method.
    task = boyan_chain(gamma)
    settings = {"features": features, "lam": lam, "ridge": ridge, "decay": decay, "steps": STEPS}
    settings |= parameters
    limit, notes = comparison.limit_and_notes(task, settings)
    if best_rates:
        rates = [best_rate(task, method, critic_speed, settings) for method in methods]
    else:
        rates = [lr] * len(methods)
    runs = train(task, methods, rates, critic_speed, settings).runs

    # 2. Draw: a chart is plain data, which the panel turns into a picture.
    # `task.truth` holds the true ratio and the true value.
    error_chart = figures.error_chart(task.truth, runs, STEPS, limit)
    ratio_chart = figures.ratio_chart(task.truth, figures.final_ratios(runs))

    # 3. Explain: the notes appear below the picture, after the headline.
    if best_rates and runs:
        notes.append(describe_rates(runs))
    if gamma == 1:
        notes.append("At γ = 1 the chain is a continuing task: it restarts after state 0.")
    notes += comparison.method_notes(methods)
    if runs:
        notes.append("Each shaded band covers the middle 80% of the 30 seeds.")

    task_code = call("lk.boyan_chain", gamma=gamma)
    return Frame(
        charts=[error_chart, ratio_chart],
        headline=final_errors(task.truth, runs),
        notes=notes,
        warnings=warnings_of(runs),
        code=comparison.learn_calls(task_code, methods, runs),  # for the "Show code" button
        settings_by_series=settings_by_series(runs),  # for the "Save CSV" button
    )


def train(
    task: Task,
    methods: Sequence[str | Method],
    rates: Sequence[float],
    critic_speed: float,
    settings: dict[str, Any],
) -> Sweep:
    """Return a run for each method, at the learning rate in the same position of `rates`.

    Each run is the one that `lk.learn` gives. It is quicker to compute them together.
    """
    requests = []
    for method, lr in zip(methods, rates, strict=True):
        arguments = settings | {"lr": lr, "critic_lr": critic_speed * lr}
        requests.append((task, comparison.settings_for(task, method, arguments)))
    return run_requests(requests)


def best_rate(
    task: Task, method: str | Method, critic_speed: float, settings: dict[str, Any]
) -> float:
    """Return the learning rate that gives the method the least area under its error curve."""
    methods = [method] * len(TUNING_RATES)
    tuning_settings = settings | {"seeds": TUNING_SEEDS}
    sweep = train(task, methods, TUNING_RATES, critic_speed, tuning_settings)
    return float(sweep.best(by="auc").settings["lr"])


def describe_rates(runs: Sequence[Run]) -> str:
    """Return a note that lists the tuned learning rates."""
    rates = ", ".join(f"{run.label} {format_value(run.settings['lr'])}" for run in runs)
    return (
        f"Learning rates with the least area under the curve: {rates}. "
        "They may not give the lowest final error."
    )
