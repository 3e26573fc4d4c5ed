"""The panel that compares the methods on Boyan's Chain. It is a good model for a new panel.

A panel is a picture with controls, in a notebook. We write it as a function from settings to a
`Frame`: one picture's charts, its headline (a one-line summary) and its notes. `@live` gives
each argument a control, and calls the function again whenever a control moves.
"""

from collections.abc import Sequence
from typing import Any

import labkit as lk
from labkit import plots
from labkit.course import comparison
from labkit.plots import format_value
from labkit.ui import Frame, call, controls, final_errors, live, settings_by_series

STEPS = 30_000
# "Best rate for each" tries the learning rates 1/4, 1/8, …, 1/512. It does not tune on the seeds
# that are shown, as that would make the curves look better than they are.
TUNING_RATES = [2.0**-power for power in range(2, 10)]
TUNING_SEEDS = range(1000, 1010)


@live(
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
)
def boyan_panel(
    gamma: float = 0.5,
    lam: float = 1.0,
    lr: float = 1 / 32,
    critic_speed: float = 1.0,
    decay: float = 0.0,
    ridge: float = 0.0,
    features: str = "tabular",
    methods: Sequence[str | lk.Method] = comparison.PAPER_METHODS,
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
    task = lk.boyan_chain(gamma)
    settings: dict[str, Any] = {"features": features, "lam": lam, "ridge": ridge, "decay": decay}
    settings |= {"steps": STEPS, **parameters}
    limit, notes = comparison.limit_and_notes(task, settings)
    runs: Sequence[lk.Run] = []
    if best_rates:
        runs = [tuned_run(task, method, critic_speed, settings) for method in methods]
    elif methods:
        settings |= {"lr": lr, "critic_lr": critic_speed * lr}
        runs = lk.sweep(task, methods, progress=False, **settings).runs

    # 2. Draw: a chart is plain data, which the panel turns into a picture.
    # `task.truth` holds the true ratio and the true value.
    error_chart = plots.error_chart(task.truth, runs, STEPS, limit)
    ratio_chart = plots.ratio_chart(task.truth, plots.final_ratios(runs))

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
        code=comparison.learn_calls(task_code, methods, runs),  # for the "Show code" button
        settings_by_series=settings_by_series(runs),  # for the "Save CSV" button
    )


def tuned_run(
    task: lk.Task, method: str | lk.Method, critic_speed: float, settings: dict[str, Any]
) -> lk.Run:
    """Return the method's run at the rate that gives the least area under its error curve."""
    shared = {"task": task, "method": method, **comparison.own_settings(task, method, settings)}
    trials = lk.learn_all(
        shared | {"lr": lr, "critic_lr": critic_speed * lr, "seeds": TUNING_SEEDS}
        for lr in TUNING_RATES
    )
    best = trials.best(by="auc").settings
    return lk.learn(**shared, lr=best["lr"], critic_lr=best["critic_lr"])


def describe_rates(runs: Sequence[lk.Run]) -> str:
    """Return a note that lists the tuned learning rates."""
    rates = ", ".join(f"{run.label} {format_value(run.settings['lr'])}" for run in runs)
    return (
        f"Learning rates with the least area under the curve: {rates}. "
        "They may not give the lowest final error."
    )
