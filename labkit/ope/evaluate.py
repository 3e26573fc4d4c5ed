"""`evaluate`: a policy's expected return, with an interval and warnings."""

import copy
import importlib.util
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from labkit._util import checks, memory
from labkit._util.display import NAIVE_LABEL
from labkit._util.threads import serial_blas
from labkit.ope.estimators import Family, users_families
from labkit.ope.estimators.interface import LoggedTransitions
from labkit.ope.estimators.shared_fit import SharedFit
from labkit.ope.logs.datasets import LogDataset
from labkit.ope.logs.limits import FEWER_STEPS
from labkit.ope.logs.log_and_policy import source_of
from labkit.ope.logs.transitions import Reading
from labkit.ope.report import coverage
from labkit.ope.report.conclusions import Conclusion, conclude
from labkit.ope.report.interval import possible_values
from labkit.ope.report.results import FamilyFigure, Report
from labkit.results import RatioFunction
from labkit.tasks.base import Task, check_task
from labkit.tasks.dataset import DatasetTask
from labkit.tasks.finite import FiniteTask, explain_zero_average_reward, look_up
from labkit.tasks.finite_dataset import FiniteDataset

EXACT_NOTE = "The task's model is known, so nothing is sampled and the interval is a point."
NO_TORCH = (
    "A continuous log is evaluated with neural networks, which need PyTorch: pip install torch. "
    'Without it, pass features="linear" to lk.evaluate. That is quick, but nothing checks it, and '
    "it can be far off."
)
BYTES_PER_ROW = 160  # that the estimators need beyond the task's own: the least that was measured


class Options(NamedTuple):
    """The keyword arguments of `evaluate` that can change its result."""

    features: Any = None
    ridge: float | None = None
    level: float = 0.95
    seed: int = 0
    families: tuple[Family, ...] = ()  # the user's own


def _check_features(task: Task, features: Any) -> Any:
    if features is None:
        features = "learned"
    if not isinstance(features, str):
        if isinstance(task, FiniteTask):
            raise TypeError("a finite task is evaluated exactly, so it takes no features")
        return task.check_features(features)
    names = dict.fromkeys(["learned", "linear", *task.feature_names])
    name = checks.choice("features", features, names)
    if "tabular" in names:  # a table needs no other features, so every name means the table
        return "tabular"
    if name == "learned" and not importlib.util.find_spec("torch"):
        raise ImportError(NO_TORCH)
    return name


def _check_options(task: Task, options: Options) -> Options:
    features = _check_features(task, options.features)
    ridge = None if options.ridge is None else checks.number("ridge", options.ridge)
    if ridge and features == "tabular":
        raise ValueError(f"ridge must be 0 on a table, not {ridge:g}: it would only add bias")
    level = checks.number("level", options.level, 0.01, 0.9999)
    seed = checks.count("seed", options.seed, 0, 2**64)
    if options.families and isinstance(task, FiniteTask):
        raise TypeError("a finite task is evaluated exactly, so it takes no estimators")
    return Options(features, ridge, level, seed, options.families)


def _shared_fit(task: DatasetTask, options: Options, progress: bool) -> SharedFit:
    if options.features == "learned":
        from labkit.ope.estimators import q_networks  # imports torch

        return q_networks.fit(task, options.ridge, options.seed, progress)
    ridge = options.ridge
    if ridge is None:
        ridge = task.default_settings(options.features).ridge
    return SharedFit(task, task.feature_matrix(options.features), ridge)


def _headings(task: Task) -> dict[str, Any]:
    return {
        "title": f"The policy on {task.name}, γ = {task.gamma:g}",
        "quantity": "reward per step" if task.is_average_reward else "expected return",
    }


def _evaluate_exactly(task: FiniteTask, level: float) -> Report:
    warnings = []
    earns_nothing = not task.rewards[task.occupancy > 0].any()
    if task.is_average_reward and earns_nothing:
        state_rewards = (task.policy * task.rewards).sum(axis=1)
        explanation = explain_zero_average_reward(task.chain, task.start, state_rewards)
        if explanation:
            warnings.append(explanation)
    ratio = task.true_ratio
    exact = float(task.effective_horizon * task.true_value)
    return Report(
        **_headings(task),
        expected_return=exact,
        interval=(exact, exact),
        level=level,
        estimates={"exact": exact},
        naive_return=task.effective_horizon * task.naive_value,
        baseline=NAIVE_LABEL,
        true_return=task.true_return,
        value=float(task.true_value),
        weights=ratio,
        effective_sample_size=len(ratio) / float(task.evaluation_weights @ ratio**2),
        warnings=warnings,
        features="the exact model",
        reading="",
        note=EXACT_NOTE,
        ratio_at=RatioFunction(partial(look_up, ratio, task.policy.shape)),
    )


def _baseline(task: DatasetTask) -> dict[str, Any]:
    """Return the report's fields for the logged episodes' own mean return."""
    steps = task.dataset.steps
    if task.is_average_reward:
        return {"naive_return": float(steps.rewards.mean())}
    if steps.mean_rewards is None:  # the episodes did not begin at `starts`, so weigh rows equally
        value = task.mrp.naive_ratio(task.gamma) * task.naive_value
        return {"naive_return": task.effective_horizon * value, "baseline": NAIVE_LABEL}
    discounts = task.gamma ** np.arange(len(steps.mean_rewards))
    return {"naive_return": float(discounts @ steps.mean_rewards)}


def _figures(task: DatasetTask, conclusion: Conclusion) -> dict[str, Any]:
    """Return the report's returns. None lies outside what the logged rewards allow."""
    possible = task.effective_horizon * possible_values(task)

    def clip(expected_return: float) -> float:
        return float(np.clip(expected_return, *possible))

    estimates: dict[str, float] = {}
    families = {}
    for opinion, weight in zip(conclusion.opinions, conclusion.consensus.weights, strict=True):
        family = opinion.family.name
        members = []
        for name, estimate in opinion.estimates.items():
            members.append(f"{family}, {name}" if name in estimates else name)
            estimates[members[-1]] = clip(estimate.expected_return)
        families[family] = FamilyFigure(clip(opinion.figure), float(weight), members)

    expected_return = clip(conclusion.consensus.expected_return)
    below, above = conclusion.margins
    return {
        "expected_return": expected_return,
        "value": expected_return / task.effective_horizon,
        "interval": (clip(expected_return - below), clip(expected_return + above)),
        "estimates": estimates,
        "families": families,
    }


@memory.refusing_if_short("evaluating on this log", FEWER_STEPS)
def evaluate_log(task: DatasetTask, options: Options, progress: bool) -> tuple[Report, Conclusion]:
    """Return what `evaluate` does, and the conclusion behind it, which has the influences."""
    options = _check_options(task, options)
    dataset = task.dataset
    what = f"evaluating on {dataset.n_steps:,} steps"
    memory.check_available(what, BYTES_PER_ROW * dataset.n_rows, FEWER_STEPS)
    reading = dataset.reading if isinstance(dataset, LogDataset) else Reading()
    source = dataset.source if isinstance(dataset, LogDataset) else source_of(dataset)
    with serial_blas():
        fit = _shared_fit(task, options, progress)
        transitions = LoggedTransitions(source, fit, options.seed, progress)
        conclusion = conclude(transitions, source.policy, options.families, options.level)
        ratio = transitions.ratio
    sample_size_warnings = coverage.sample_size_warnings(task, ratio)
    report = Report(
        **_headings(task),
        **_figures(task, conclusion),
        level=options.level,
        **_baseline(task),
        true_return=task.true_return,
        weights=ratio,
        effective_sample_size=coverage.effective_sample_size(ratio),
        warnings=[*dataset.warnings, *conclusion.warnings, *sample_size_warnings],
        features=fit.matrix.description,
        reading=dataset.description,
        note=conclusion.note,
        **copy.deepcopy(vars(reading)),
        ratio_at=RatioFunction.linear(task, fit.matrix, fit.weights),
    )
    return report, conclusion


def evaluate(
    task: Task,
    *,
    features: Any = None,
    ridge: float | None = None,
    level: float = 0.95,
    seed: int = 0,
    progress: bool = True,
    estimators: Any = None,
) -> Report:
    """Return a report on the policy's expected discounted return, with an interval and warnings.

    A finite task is solved exactly, and a discrete log uses its table.

    features: for a continuous log. "learned", the default, needs PyTorch. It sets three
        families of estimators against each other: GradientDICE, fitted Q and a dynamics model.
        "linear" is GradientDICE's closed form on random Fourier features, which is quick but
        unchecked. So is your own function from observations, actions and perhaps steps to rows.
    ridge: makes the closed form more stable, but biased. A table takes none.
    level: of the interval.
    seed: of the networks, and of the model's rollouts.
    estimators: your own, as a list of functions or a dict from names to them. Each is one more
        family. It is called as `mine(transitions, policy)`, and returns (expected return, standard
        error) or an `lk.Estimate`. docs/estimates.md has an example.
    """
    if isinstance(task, FiniteDataset):
        raise TypeError(
            "evaluate takes a log or a finite task, not a dataset drawn from one. The dataset's "
            "estimate is lk.solve(task).value, and the truth is task.true_value."
        )
    options = Options(features, ridge, level, seed, users_families(estimators))
    task = check_task(task)
    if isinstance(task, FiniteTask):
        with serial_blas():
            return _evaluate_exactly(task, _check_options(task, options).level)
    assert isinstance(task, DatasetTask)
    report, _ = evaluate_log(task, options, progress)
    are_defaults = options in (Options(), Options(features="learned"))
    if isinstance(task.dataset, LogDataset) and are_defaults:
        task.dataset.default_reports[task.gamma] = copy.deepcopy(report)
    return report
