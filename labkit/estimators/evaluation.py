"""`evaluate`: a policy's expected return, with an interval and the reasons to doubt it."""

import importlib.util
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from labkit._util import checks
from labkit._util.threads import serial_blas
from labkit.estimators import doubts, learned, opinions, tables
from labkit.estimators.bounds import possible_values
from labkit.estimators.study import Findings, Study
from labkit.results import RatioFunction, Report
from labkit.tasks.base import Task, checked
from labkit.tasks.designs import Designs
from labkit.tasks.logged import LoggedTask
from labkit.tasks.pair_rows import PairRows

_latest: WeakKeyDictionary[Designs, dict[float, Report]] = WeakKeyDictionary()


def _features(task: Task, features: Any) -> Any:
    """A table needs no other features, so there both names mean the table."""
    if features is not None and not isinstance(features, str):
        if not isinstance(task, LoggedTask):
            raise TypeError("a finite task is evaluated exactly, so it takes no features")
        return task.chosen(features)
    known = dict.fromkeys(["learned", "linear", *task.feature_names])
    name = checks.choice("features", "learned" if features is None else features, known)
    if "tabular" in known:
        return "tabular"
    return "linear" if name == "learned" and not importlib.util.find_spec("torch") else name


def _on_a_log(study: Study) -> tuple[Findings, dict[str, Any]]:
    task, rows, steps = study.task, study.task.rows, study.task.rows.steps
    if isinstance(rows, PairRows):
        found = opinions.on_pairs(study)
        warnings = [*doubts.extrapolation(study, rows), *found.warnings]
    else:
        found = tables.on_a_table(study)
        warnings = found.warnings
    unchecked = [doubts.UNCHECKED] * (study.critics is None and not study.design.is_table)
    assert found.chosen.weights is not None
    ratio = rows.on_logged(study.design.outputs(np.arange(len(steps.t)), found.chosen.weights))
    uneven = doubts.concentration(ratio, task)
    naive = task.gamma ** np.arange(len(steps.mean_rewards)) @ steps.mean_rewards
    return found, {
        "naive_return": float(steps.rewards.mean() if task.is_average_reward else naive),
        "weights": ratio,
        "effective_sample_size": doubts.effective_size(ratio),
        "warnings": [*rows.cautions, *warnings, *unchecked, *uneven],
        "features": study.design.words,
        "reading": rows.reading,
        "ratio_at": RatioFunction(task.ratio_function(study.design, found.chosen.weights)),
    }


def _on_a_model(task: Task) -> tuple[Findings, dict[str, Any]]:
    found, ratio = tables.on_a_model(task), task.true_ratio
    assert ratio is not None
    return found, {
        "naive_return": task.effective_horizon * task.naive_value,
        "weights": ratio,
        "effective_sample_size": len(ratio) / float(task.evaluation_weights @ ratio**2),
        "warnings": found.warnings,
        "features": "the exact model",
        "reading": "",
        "ratio_at": RatioFunction(task.ratio_function(None, ratio)),
    }


def assess(
    task: Task, features: Any, ridge: float | None, level: float, seed: int, progress: bool
) -> tuple[Report, Findings]:
    """`evaluate`, and the findings behind its report."""
    features, scale = _features(checked(task), features), task.effective_horizon
    ridge = None if ridge is None else checks.number("ridge", ridge)
    level, seed = checks.number("level", level, 0.01, 0.9999), checks.count("seed", seed, 0, 2**64)
    if ridge and features == "tabular":
        raise ValueError(f"ridge must be 0 on a table, not {ridge:g}: it would only add bias")
    with serial_blas():
        if not isinstance(task, LoggedTask):
            (found, fields), possible = _on_a_model(task), np.array([-np.inf, np.inf])
        else:
            if features == "learned":
                study = learned.learned_study(task, ridge, level, seed, progress)
            else:
                ridge = task.suited(features)["ridge"] if ridge is None else ridge
                study = Study(task, task.feature_matrix(features), ridge, level)
            (found, fields), possible = _on_a_log(study), possible_values(task)

    def as_return(value: float) -> float:
        return float(scale * np.clip(value, *possible))

    # An estimate that had to be cut off is wrong by that much at least, so its interval grows.
    value = float(np.clip(found.chosen.value, *possible))
    excess = found.chosen.value - value
    low, high = np.array(found.interval) - excess + abs(excess) * np.array([-1, 1])
    report = Report(
        title=f"The policy on {task.name}, γ = {task.gamma:g}",
        quantity="reward per step" if task.is_average_reward else "expected return",
        expected_return=as_return(value),
        interval=(as_return(low), as_return(high)),
        level=level,
        estimates={name: as_return(each.value) for name, each in found.estimates.items()},
        true_return=task.true_return,
        value=value,
        note=found.note,
        **fields,
    )
    return report, found


def evaluate(
    task: Task,
    *,
    features: Any = None,
    ridge: float | None = None,
    level: float = 0.95,
    seed: int = 0,
    progress: bool = True,
) -> Report:
    """The policy's expected discounted return, with an interval and warnings.

    features: on a continuous log, "learned" (the default, with PyTorch) fits four Q networks and
        sets several estimators beside each other. "linear" is closed-form GradientDICE on random
        features: quick, and unchecked. So is a function from observations, actions and perhaps
        steps to rows. A discrete log uses its table, and a finite task is solved exactly.
    ridge: steadies the closed form, at the price of bias. A table needs none, and takes none.
    level: of the interval.
    seed: of the networks.
    """
    report, _ = assess(task, features, ridge, level, seed, progress)
    if isinstance(task, LoggedTask) and (features, ridge, level, seed) == (None, None, 0.95, 0):
        _latest.setdefault(task.designs, {})[task.gamma] = report
    return report


def checked_report(task: LoggedTask) -> Report:
    """`evaluate(task)`, made once for each log and γ. Runs on the log are judged by it."""
    return _latest.get(task.designs, {}).get(task.gamma) or evaluate(task)
