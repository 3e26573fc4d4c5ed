"""Networks on Reacher, drawn while they train."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from labkit import methods
from labkit.plots import figures
from labkit.results import Run
from labkit.solvers.neural import recipes
from labkit.solvers.settings import make_settings
from labkit.tasks.reacher import reacher
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of
from labkit.ui.panels import comparison
from labkit.ui.show_code import call

SEEDS, POINTS = 2, 41
OFFERED = {name: methods.METHODS[name].label for name in (*methods.PAPER_METHODS, "bestdice")}


def _own_rates(values: Mapping[str, Any]) -> dict[str, float]:
    """The recipe's rates, at the sliders' nearest steps."""
    given = {"features": "neural", "recipe": values["recipe"]}
    usual = make_settings(reacher(), "gradientdice", given).arguments()
    return {name: 10 ** round(math.log10(usual[name]), 1) for name in ("lr", "critic_lr")}


def _in_words(run: Run) -> str:
    """Training rounds differently on each processor, so only a coarse outcome is stable."""
    if run.diverged.any():
        return f"{run.diverged.sum()} of {SEEDS} seeds diverged"
    share = run.scores("final").mean() / run.truth.naive_error
    words = "less than half" if share < 0.5 else "below" if share < 0.95 else "no better than"
    return f"the ratio error is {words} the naive one"


@panel_of(
    streams=True,
    presets=_own_rates,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    method=controls.menu("method", OFFERED),
    lr=controls.log_slider("learning rate", -4, -1, step=0.1, base=10),
    critic_lr=controls.log_slider("critic's rate", -4, -1, step=0.1, base=10),
    recipe=controls.menu("recipe", list(recipes.RECIPES)),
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
    Middle: the value error. Right: learned against reference ratio on held-out rows.

    Choosing a recipe moves both rates to its own.
    """
    task = reacher(gamma)
    given = {"lr": lr, "critic_lr": critic_lr, "lam": lam, "recipe": recipe}
    settings = make_settings(
        task, method, {"features": "neural", "seeds": SEEDS, "points": POINTS} | given
    )
    from labkit.solvers.neural import training  # `resolve` has checked that torch is there

    for run in training.stream(task, settings):
        step, done = run.steps[-1], run.steps[-1] == settings.steps
        charts = [
            figures.error_chart(run.truth, [run], settings.steps, relative=True, title="The ratio"),
            figures.value_error_chart(run.truth, [run], settings.steps),
            figures.ratio_chart(run.truth, figures.final_ratios([run])),
        ]
        notes = [
            f"Ratio error ÷ naive: {run.format_mean(run.scores('final') / task.naive_error, 2)}.",
            f"Value: {run.format_mean(run.value[:, -1])}, where the truth is {task.true_value:.3f}.",
            *[comparison.NO_LAMBDA] * (method == "dualdice"),
        ]
        state = (
            f"after {step:,} steps {_in_words(run)}." if done else f"training, at step {step:,}."
        )
        code = comparison.learn_calls(call("lk.reacher", gamma=gamma), [method], [run])
        what = f"{run.label}, {recipe} recipe, γ = {gamma:g}"
        stopped = f"{what}: stopped at step {step:,} of {settings.steps:,}."
        yield Frame(charts, f"{what}: {state}", notes, code, step / settings.steps, stopped)
