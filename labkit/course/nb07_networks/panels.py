"""The panel of notebook 07: one method with networks on Reacher, drawn while they train."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course import comparison
from labkit.ui import Frame, call, controls, describe_values, live

SEEDS = 2  # few, so that a new picture comes quickly
NETWORK_CHECKPOINTS = 41  # a new picture about once a second
NETWORK_METHODS = {name: plots.label_of(name) for name in (*comparison.PAPER_METHODS, "bestdice")}
ABOUT_NAIVE = 0.95  # of the naive error. A smaller gain than this may be noise


def _defaults_for_recipe(values: Mapping[str, Any]) -> dict[str, float]:
    """Return the two rates of the chosen method and recipe, at the sliders' nearest positions."""
    given = {"features": "neural", "recipe": values["recipe"]}
    defaults = lk.settings_of(lk.reacher(), values["method"], **given)
    rates = {}
    for name in ("lr", "critic_lr"):
        exponent = round(math.log10(defaults[name]), 1)
        rates[name] = 10**exponent
    return rates


def _describe_outcome(run: lk.Run) -> str:
    """Return the result in words, because its digits differ from one processor to another."""
    if run.diverged.any():
        return f"{run.diverged.sum()} of {SEEDS} seeds diverged"
    relative_error = run.scores("final").mean() / run.truth.naive_error
    if relative_error < 0.5:
        return "the ratio error is less than half the naive one"
    if relative_error < ABOUT_NAIVE:
        return "the ratio error is below the naive one"
    return "the ratio error is no better than the naive one"


def _training_frame(run: lk.Run, method: str, recipe: str, total_steps: int) -> Frame:
    """Return the picture of a run that may still be training."""
    truth = run.truth
    charts = [
        plots.error_chart(truth, [run], total_steps, relative=True, title="The ratio"),
        plots.value_error_chart(truth, [run], total_steps),
        plots.ratio_chart(truth, plots.final_ratios([run])),
    ]

    relative_errors = run.scores("final") / truth.naive_error
    values = run.value[:, -1]
    notes = [
        f"Ratio error ÷ naive: {run.format_mean(relative_errors, 2)}.",
        f"Estimated value: {run.format_mean(values)}. True value: {truth.value:.3f}.",
    ]
    if method == "dualdice":
        notes.append(comparison.DUALDICE_LAMBDA_NOTE)

    step = run.steps[-1]
    names = ("lr", "critic_lr") if method == "dualdice" else ("lam", "lr", "critic_lr")
    values_shown = {"gamma": truth.gamma} | {name: run.settings[name] for name in names}
    setting = f"{run.label}, {recipe} recipe, {describe_values(values_shown)}"
    if step == total_steps:
        headline = f"{setting}: after {step:,} steps {_describe_outcome(run)}."
    else:
        headline = f"{setting}: training, at step {step:,}."

    task_code = call("lk.reacher", gamma=truth.gamma)
    return Frame(
        charts,
        headline,
        notes,
        code=comparison.learn_calls(task_code, [method], [run]),
        progress=step / total_steps,
        stopped=f"{setting}: stopped at step {step:,} of {total_steps:,}.",
    )


@live(
    presets=_defaults_for_recipe,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    method=controls.menu("method", NETWORK_METHODS),
    lr=controls.log_slider("learning rate", -4, -1, step=0.1, base=10),
    critic_lr=controls.log_slider("critic's rate", -4, -1, step=0.1, base=10),
    recipe=controls.menu("recipe", ["default", "paper"]),
)
def neural_panel(
    gamma: float = 0.9,
    lam: float = 1.0,
    method: str = "gradientdice",
    lr: float | None = None,
    critic_lr: float | None = None,
    recipe: str = "default",
) -> Iterator[Frame]:
    """Two seeds of one method with networks on Reacher, as they train. Left: the ratio error.
    Middle: the value error. Right: the learned ratio against the reference ratio, on held-out
    steps.

    Choosing a method or a recipe sets both rates to its defaults.
    """
    task = lk.reacher(gamma)
    given = {
        "features": "neural",
        "recipe": recipe,
        "lr": lr,
        "critic_lr": critic_lr,
        "lam": lam,
        "seeds": SEEDS,
        "points": NETWORK_CHECKPOINTS,
    }
    total_steps = lk.settings_of(task, method, **given)["steps"]
    stages = np.linspace(0, 1, NETWORK_CHECKPOINTS)
    for (run,) in lk.learn_in_stages([{"task": task, "method": method, **given}], stages):
        yield _training_frame(run, method, recipe, total_steps)
