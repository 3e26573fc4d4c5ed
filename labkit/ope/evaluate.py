"""`evaluate`: a policy's expected return, with an interval and warnings."""

import importlib.util
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from labkit._util import checks, interrupts
from labkit._util.threads import serial_blas
from labkit.ope import conclusions, coverage
from labkit.ope.conclusions import Conclusion
from labkit.ope.datasets import DiscreteLog, LogDataset
from labkit.ope.estimators.base import EstimatorInputs
from labkit.ope.interval import possible_values
from labkit.ope.reading import Reading
from labkit.ope.report import Report
from labkit.results import RatioFunction
from labkit.tasks.base import Task, check_task
from labkit.tasks.dataset import ContinuousDataset, DatasetTask
from labkit.tasks.finite import FiniteTask, look_up_ratio
from labkit.tasks.finite_dataset import FiniteDataset

UNCHECKED_WARNING = (
    "Nothing has checked this estimate: fixed features can put it far outside its interval. With "
    "the default features, estimators check each other. A continuous log needs PyTorch for that."
)


class Options(NamedTuple):
    """The keyword arguments of `evaluate` that can change its result."""

    features: Any = None
    ridge: float | None = None
    level: float = 0.95
    seed: int = 0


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
        return "linear"
    return name


def _check_options(task: Task, options: Options) -> Options:
    features = _check_features(task, options.features)
    ridge = None if options.ridge is None else checks.number("ridge", options.ridge)
    if ridge and features == "tabular":
        raise ValueError(f"ridge must be 0 on a table, not {ridge:g}: it would only add bias")
    level = checks.number("level", options.level, 0.01, 0.9999)
    seed = checks.count("seed", options.seed, 0, 2**64)
    return Options(features, ridge, level, seed)


def _estimator_inputs(task: DatasetTask, options: Options, progress: bool) -> EstimatorInputs:
    if options.features == "learned":
        with interrupts.deferred():
            from labkit.ope.estimators import q_networks  # imports torch

        return q_networks.fit(task, options.ridge, options.seed, progress)
    ridge = options.ridge
    if ridge is None:
        ridge = task.default_settings(options.features).ridge
    return EstimatorInputs(task, task.feature_matrix(options.features), ridge)


def _shared_fields(
    task: Task, conclusion: Conclusion, level: float, possible: np.ndarray
) -> dict[str, Any]:
    """Return the report's fields that are the same for every kind of task.

    `possible` holds the least and the most reward per step. No figure lies outside them.
    """

    def as_return(value: float) -> float:
        return float(task.effective_horizon * np.clip(value, *possible))

    # An estimate that had to be clipped is wrong by that much at least, so its interval grows.
    value = float(np.clip(conclusion.reported.value, *possible))
    excess = conclusion.reported.value - value
    low, high = conclusion.interval
    return {
        "title": f"The policy on {task.name}, γ = {task.gamma:g}",
        "quantity": "reward per step" if task.is_average_reward else "expected return",
        "expected_return": as_return(value),
        "interval": (as_return(low - excess - abs(excess)), as_return(high - excess + abs(excess))),
        "level": level,
        "estimates": {name: as_return(each.value) for name, each in conclusion.estimates.items()},
        "true_return": task.true_return,
        "value": value,
        "note": conclusion.note,
    }


def _evaluate_model(task: FiniteTask, options: Options) -> tuple[Report, Conclusion]:
    conclusion = conclusions.for_finite_task(task)
    ratio = task.true_ratio
    report = Report(
        **_shared_fields(task, conclusion, options.level, possible=np.array([-np.inf, np.inf])),
        naive_return=task.effective_horizon * task.naive_value,
        weights=ratio,
        effective_sample_size=len(ratio) / float(task.evaluation_weights @ ratio**2),
        warnings=conclusion.warnings,
        features="the exact model",
        reading="",
        ratio_at=RatioFunction(partial(look_up_ratio, ratio.reshape(task.policy.shape))),
    )
    return report, conclusion


def _naive_return(task: DatasetTask) -> float:
    """Return the logged episodes' own mean return."""
    steps = task.dataset.steps
    if task.is_average_reward:
        return float(steps.rewards.mean())
    if steps.has_separate_starts:  # the episodes did not begin there, so give every row one weight
        return task.effective_horizon * task.mrp.naive_ratio(task.gamma) * task.naive_value
    discounts = task.gamma ** np.arange(len(steps.mean_rewards))
    return float(discounts @ steps.mean_rewards)


def _evaluate_log(task: DatasetTask, options: Options, progress: bool) -> tuple[Report, Conclusion]:
    dataset = task.dataset
    inputs = _estimator_inputs(task, options, progress)
    if isinstance(dataset, DiscreteLog):
        conclusion = conclusions.for_discrete_log(inputs, dataset, options.level)
    else:
        assert isinstance(dataset, ContinuousDataset)
        conclusion = conclusions.for_continuous_log(inputs, dataset, options.level)
    weights = conclusion.reported.weights
    assert weights is not None
    ratio = dataset.per_logged_step(inputs.ratio_of(weights))

    warnings = [*dataset.warnings, *conclusion.warnings]
    if inputs.networks is None and not inputs.matrix.is_table:
        warnings.append(UNCHECKED_WARNING)
    warnings += coverage.sample_size_warnings(task, ratio)
    report = Report(
        **_shared_fields(task, conclusion, options.level, possible_values(task)),
        naive_return=_naive_return(task),
        weights=ratio,
        effective_sample_size=coverage.effective_sample_size(ratio),
        warnings=warnings,
        features=inputs.matrix.description,
        reading=dataset.description,
        **vars(dataset.reading if isinstance(dataset, LogDataset) else Reading()),
        ratio_at=RatioFunction(task.ratio_function(inputs.matrix, weights)),
    )
    return report, conclusion


def report_and_conclusion(
    task: Task, options: Options, progress: bool
) -> tuple[Report, Conclusion]:
    """Return what `evaluate` does, and the conclusion behind it, which has the influences."""
    if isinstance(task, FiniteDataset):
        raise TypeError(
            "evaluate takes a log or a finite task, not a dataset drawn from one. The dataset's "
            "estimate is lk.solve(task).value, and the truth is task.true_value."
        )
    options = _check_options(check_task(task), options)
    with serial_blas():
        if isinstance(task, FiniteTask):
            return _evaluate_model(task, options)
        assert isinstance(task, DatasetTask)
        return _evaluate_log(task, options, progress)


def evaluate(
    task: Task,
    *,
    features: Any = None,
    ridge: float | None = None,
    level: float = 0.95,
    seed: int = 0,
    progress: bool = True,
) -> Report:
    """Return a report on the policy's expected discounted return, with an interval and warnings.

    A finite task is solved exactly, and a discrete log uses its table.

    features: for a continuous log. "learned", the default if PyTorch is installed, fits Q networks
        and compares several estimators that share them. "linear" is GradientDICE's closed form on
        random Fourier features, which is quick but unchecked. So is your own function from
        observations, actions and perhaps steps to rows of features.
    ridge: makes the closed form more stable, but biased. A table takes none.
    level: of the interval.
    seed: of the networks.
    """
    options = Options(features, ridge, level, seed)
    report, _ = report_and_conclusion(task, options, progress)
    dataset = getattr(task, "dataset", None)
    if isinstance(dataset, LogDataset) and options == Options():
        dataset.default_reports[task.gamma] = report
    return report


def default_report(task: DatasetTask) -> Report:
    """Return `evaluate(task)` for a user's log, without fitting again if it was already made."""
    assert isinstance(task.dataset, LogDataset)
    return task.dataset.default_reports.get(task.gamma) or evaluate(task)
