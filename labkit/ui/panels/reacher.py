"""The panels of notebooks 06 and 07 that learn Reacher's ratio, with features or with networks."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from labkit import methods
from labkit._util import checks
from labkit._util.display import users_label
from labkit.defaults import RECIPES
from labkit.plots import figures
from labkit.plots.charts import Axis
from labkit.results import Run
from labkit.solvers.jobs import stream
from labkit.solvers.settings import make_settings
from labkit.tasks.reacher import reacher
from labkit.tasks.reacher.reference import TARGET_NOISES
from labkit.tasks.reacher.task import usual_settings
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of
from labkit.ui.panels import comparison
from labkit.ui.show_code import call
from labkit.ui.values import describe_values

SEEDS = 2  # few, so that a new picture comes quickly
FEATURE_LABELS = {
    "inverse_model": "inverse model",
    "tailored": "tailored",
    "linear": "random Fourier",
}
WHOLE_LOG_NOTE = "The inverse model has seen the whole log, and not only these episodes."


def features_menu(name: str, value: Any) -> Any:
    """Return a menu of Reacher's features. If the value is a user's function, it has that too."""
    options: list[tuple[str, Any]] = [(text, key) for key, text in FEATURE_LABELS.items()]
    if callable(value):
        options.append((users_label(value), value))
    else:
        value = checks.choice(name, value, FEATURE_LABELS)
    return controls.menu_of("features", options)(name, value)


# The three methods with linear features


def _defaults_for_features(values: Mapping[str, Any]) -> dict[str, float]:
    """Return the learning rate and the ridge penalty that go with the chosen features."""
    defaults = usual_settings(values["features"])
    return {"lr": defaults.lr, "ridge": defaults.ridge}


@panel_of(
    presets=_defaults_for_features,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    lr=controls.log_slider("learning rate", -13, -2),
    ridge=controls.RIDGE,
    features=features_menu,
    n_episodes=controls.whole_log_slider("episodes", 20, 2000),
    target_noise=controls.menu_of("target's noise", [(f"{each}", each) for each in TARGET_NOISES]),
)
def reacher_panel(
    gamma: float = 0.8,
    lam: float = 1.0,
    lr: float | None = None,
    ridge: float | None = None,
    features: Any = "inverse_model",
    n_episodes: int = 2000,
    target_noise: float = 0.05,
) -> Iterator[Frame]:
    """Left: each method's ratio error against steps on Reacher, with the closed-form limit.
    Middle: the learned ratio against the reference ratio, on held-out steps. Right: the estimated
    values beside the true value and the naive one.

    `lr` is GradientDICE's learning rate, and the other methods' rates change in proportion.
    Choosing features sets the learning rate and the ridge penalty to their defaults.
    `features` may be a function, as in `learn`. The last two arguments are those of `reacher`.
    """
    assert lr is not None
    task = reacher(gamma, n_episodes, target_noise)
    task_code = call("lk.reacher", gamma=gamma, **task.dataset.choices)
    value_axis = Axis("reward per step", -0.45, 0.15)
    settings = {"features": features, "lr": lr, "lam": lam, "ridge": ridge, "seeds": SEEDS}
    notes = []
    if features == "inverse_model" and "n_episodes" in task.dataset.choices:
        notes.append(WHOLE_LOG_NOTE)
    return comparison.frames_with_truth(task, task_code, value_axis, settings, notes)


# One method with neural networks, drawn while they train

NETWORK_CHECKPOINTS = 41  # a new picture about once a second
NETWORK_METHODS = {
    name: methods.METHODS[name].label for name in (*methods.PAPER_METHODS, "bestdice")
}
ABOUT_NAIVE = 0.95  # of the naive error. A smaller gain than this may be noise


def _defaults_for_recipe(values: Mapping[str, Any]) -> dict[str, float]:
    """Return the two rates of the chosen method and recipe, at the sliders' nearest positions."""
    given = {"features": "neural", "recipe": values["recipe"]}
    defaults = make_settings(reacher(), values["method"], given).arguments()
    rates = {}
    for name in ("lr", "critic_lr"):
        exponent = round(math.log10(defaults[name]), 1)
        rates[name] = 10**exponent
    return rates


def _describe_outcome(run: Run) -> str:
    """Return the result in words, because its digits differ from one processor to another."""
    if run.diverged.any():
        return f"{run.diverged.sum()} of {SEEDS} seeds diverged"
    relative_error = run.scores("final").mean() / run.truth.naive_error
    if relative_error < 0.5:
        return "the ratio error is less than half the naive one"
    if relative_error < ABOUT_NAIVE:
        return "the ratio error is below the naive one"
    return "the ratio error is no better than the naive one"


def _training_frame(run: Run, method: str, recipe: str, total_steps: int) -> Frame:
    """Return the picture of a run that may still be training."""
    truth = run.truth
    charts = [
        figures.error_chart(truth, [run], total_steps, relative=True, title="The ratio"),
        figures.value_error_chart(truth, [run], total_steps),
        figures.ratio_chart(truth, figures.final_ratios([run])),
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


@panel_of(
    streams=True,
    presets=_defaults_for_recipe,
    gamma=controls.GAMMA,
    lam=controls.LAMBDA,
    method=controls.menu("method", NETWORK_METHODS),
    lr=controls.log_slider("learning rate", -4, -1, step=0.1, base=10),
    critic_lr=controls.log_slider("critic's rate", -4, -1, step=0.1, base=10),
    recipe=controls.menu("recipe", list(RECIPES)),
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
    task = reacher(gamma)
    given = {
        "features": "neural",
        "recipe": recipe,
        "lr": lr,
        "critic_lr": critic_lr,
        "lam": lam,
        "seeds": SEEDS,
        "points": NETWORK_CHECKPOINTS,
    }
    settings = make_settings(task, method, given)
    for (run,) in stream(task, [settings]):
        yield _training_frame(run, method, recipe, settings.steps)
