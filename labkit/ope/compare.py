"""`compare`: several policies on one log, in order, with their differences paired by episode."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from labkit.ope.conclusions import Conclusion
from labkit.ope.estimators import users_families
from labkit.ope.evaluate import Options, evaluate_log
from labkit.ope.families import root_of_excess
from labkit.ope.interval import bootstrap_margins
from labkit.ope.report import Ranking
from labkit.ope.task import logged_task

MAX_POLICIES = 1000  # a margin is kept for every pair of them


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
    if isinstance(episodes, Iterator):  # it is read once for each policy
        episodes = list(episodes)

    options = Options(features, level=level, seed=seed, families=users_families(estimators))
    reading: dict[str, Any] = {"time_limit": time_limit, "columns": columns, "starts": starts}
    tasks = {}
    for name, policy in policies.items():  # all first, so that a bad one fails before any fitting
        try:
            tasks[name] = logged_task(episodes, policy, gamma, horizon, **reading)
        except Exception as error:
            error.add_note(f"This happened with the policy {name!r}.")
            raise

    models: dict[Any, Any] = {}  # a dynamics model depends on the log alone, so it is fitted once
    reports = {}
    uncertainties = {}
    for name in policies:
        task = tasks.pop(name)  # so that its features are freed after use
        task.dataset.source.models = models
        reports[name], conclusion = evaluate_log(task, options, progress)
        uncertainties[name] = _uncertainty(conclusion, level)
    margins = {
        (a, b): _margins(uncertainties[a], uncertainties[b], level)
        for a, b in itertools.permutations(policies, 2)
    }
    return Ranking(reports, margins)
