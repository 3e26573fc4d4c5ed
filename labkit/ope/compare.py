"""`compare`: several policies on one log, in order, with their differences paired by episode."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from labkit._util import checks, memory
from labkit._util.display import shorten, warn
from labkit._util.progress import progress_bar
from labkit.ope.estimators import users_families
from labkit.ope.evaluate import Options, evaluate_log
from labkit.ope.logs import read_log
from labkit.ope.logs.datasets import ContinuousLog, LogDataset
from labkit.ope.logs.transitions import Transitions
from labkit.ope.report.conclusions import Conclusion
from labkit.ope.report.families import root_of_excess
from labkit.ope.report.interval import bootstrap_margins
from labkit.ope.report.results import Ranking
from labkit.ope.task import LoggedTask, make_dataset

MAX_POLICIES = 1000  # a margin is kept for every pair of them
MAX_NAME_LENGTH = 40  # characters, in the progress bar
FEWER_POLICIES = "Compare fewer policies at a time, or pass fewer episodes."
# What each policy's report keeps for its `weights` and `ratio_at`. These were measured.
BYTES_PER_ROW = 40
BYTES_PER_FEATURE_MAP = 500_000


class _Uncertainty(NamedTuple):
    """The two parts of one policy's interval, as returns."""

    influence: np.ndarray  # each episode's. This sampling error partly cancels between policies.
    other_margins: np.ndarray  # below and above: all the other parts, which do not


def _uncertainty(conclusion: Conclusion, level: float) -> _Uncertainty:
    influence = conclusion.consensus.influence
    sampling = bootstrap_margins(influence, level)
    if np.isinf(sampling).any():  # one episode says nothing of its sampling error
        return _Uncertainty(influence, sampling)
    return _Uncertainty(influence, root_of_excess(conclusion.margins, sampling))


def _margins(a: _Uncertainty, b: _Uncertainty, level: float) -> list[float]:
    """Return how far the interval of a's return minus b's reaches below and above it."""
    n_episodes = len(a.influence)
    sampling_margin = 0.0
    if n_episodes > 1:
        standard_error = np.linalg.norm(a.influence - b.influence) / np.sqrt(1 - 1 / n_episodes)
        sampling_margin = special.stdtrit(n_episodes - 1, (1 + level) / 2) * standard_error
    # b is subtracted, so its upper margin widens the difference downwards.
    squared = sampling_margin**2 + a.other_margins**2 + b.other_margins[::-1] ** 2
    return np.sqrt(squared).tolist()


@contextmanager
def _naming(name: Any) -> Iterator[None]:
    """Add the policy's name to any error in the block."""
    try:
        yield
    except Exception as error:
        error.add_note(f"This happened with the policy {name!r}.")
        raise


def _check_memory(dataset: LogDataset, n_policies: int) -> None:
    """Refuse if the other policies would not fit, supposing that each needs what this one does."""
    n_bytes = BYTES_PER_ROW * dataset.n_rows
    if isinstance(dataset, ContinuousLog):
        n_bytes += BYTES_PER_FEATURE_MAP
    what = f"{n_policies:,} policies on {dataset.n_steps:,} steps"
    memory.check(what, (n_policies - 1) * n_bytes, FEWER_POLICIES)


def _tasks(
    transitions: Transitions, policies: Mapping[Any, Any], gamma: float
) -> dict[Any, LoggedTask]:
    """Return every policy's task. They are all made first, so a bad one fails before any fit."""
    log_cache: dict[Any, Any] = {}  # so that a dynamics model is fitted once
    tasks: dict[Any, LoggedTask] = {}
    for name, policy in policies.items():
        with _naming(name):
            dataset = make_dataset(transitions, policy, gamma)
        if not tasks:
            _check_memory(dataset, len(policies))
        dataset.source.log_cache = log_cache
        tasks[name] = LoggedTask(dataset, gamma)
    return tasks


def compare(
    episodes: Any,
    policies: Mapping[Any, Any],
    gamma: float,
    horizon: int | None = None,
    *,
    features: Any = None,
    level: float = 0.95,
    seed: int = 0,
    progress: bool = True,
    time_limit: int | None = None,
    columns: Mapping[str, Any] | None = None,
    starts: Any = None,
    skip_checks: Sequence[str] = (),
    estimators: Any = None,
) -> Ranking:
    """Rank `policies`, a dict from names to policies, by what `evaluate` finds for each on one log.

    The other arguments are those of `logged_task` and `evaluate`.
    """
    if not isinstance(policies, Mapping):
        raise TypeError(
            f'policies must be a dict, {{"name": policy}}, not {type(policies).__name__}'
        )
    if not 0 < len(policies) <= MAX_POLICIES:
        raise ValueError(f"policies must hold 1 to {MAX_POLICIES:,}, not {len(policies):,}")
    gamma = checks.discount(gamma)
    options = Options(features, level=level, seed=seed, families=users_families(estimators))
    with memory.refusing_if_short("this comparison", FEWER_POLICIES):
        transitions = read_log(episodes, horizon, time_limit, columns, starts, skip_checks)
        tasks = _tasks(transitions, policies, gamma)
    for message in dict.fromkeys(each for task in tasks.values() for each in task.warnings):
        warn(message)

    reports = {}
    uncertainties = {}
    with progress_bar(progress, delay=0, total=len(tasks), unit="policy") as bar:
        for name, task in tasks.items():
            bar.set_description(f"evaluating {shorten(str(name), MAX_NAME_LENGTH)}")
            with _naming(name):
                reports[name], conclusion = evaluate_log(task, options, progress)
            uncertainties[name] = _uncertainty(conclusion, level)
            task.dataset.forget_fits()
            bar.update()
    margins = {
        (a, b): _margins(uncertainties[a], uncertainties[b], level)
        for a, b in itertools.permutations(policies, 2)
    }
    return Ranking(reports, margins)
