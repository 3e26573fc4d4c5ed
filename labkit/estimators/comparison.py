"""`compare`: several policies on one log, in order, with their differences paired by episode."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import special

from labkit.estimators.evaluation import assess
from labkit.estimators.from_log import logged_task
from labkit.estimators.interval import interval
from labkit.estimators.study import Findings
from labkit.results import Ranking

MOST_POLICIES = 1000


def _beyond_luck(found: Findings, level: float) -> np.ndarray:
    """How far the interval reaches down and up for reasons that pairing cannot cancel."""
    whole, luck = np.subtract([found.interval, interval(found.chosen, level)], found.chosen.value)
    return np.sqrt(np.maximum(whole**2 - luck**2, 0)) if np.isfinite(luck).all() else abs(luck)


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
    **reading: Any,
) -> Ranking:
    """Rank `policies`, a dict from names to policies, by what `evaluate` finds of each on one log.

    The other arguments are those of `logged_task` and `evaluate`.
    """
    if not isinstance(policies, Mapping):
        raise TypeError(
            f'policies must be a dict, {{"name": policy}}, not {type(policies).__name__}'
        )
    if not 0 < len(policies) <= MOST_POLICIES:
        raise ValueError(f"policies must hold 1 to {MOST_POLICIES:,}, not {len(policies):,}")
    episodes, tasks = list(episodes) if isinstance(episodes, Iterator) else episodes, {}
    for name, policy in policies.items():  # all first, so that a bad one fails before any fitting
        try:
            tasks[name] = logged_task(episodes, policy, gamma, horizon, **reading)
        except Exception as error:
            error.add_note(f"This happened with the policy {name!r}.")
            raise
    reports, influences, slack = {}, {}, {}
    for name in policies:
        scale = (task := tasks.pop(name)).effective_horizon
        reports[name], found = assess(task, features, None, level, seed, progress)
        influences[name] = scale * np.asarray(found.chosen.influence)
        slack[name] = scale * _beyond_luck(found, level)
    margins = {}
    for a, b in itertools.permutations(policies, 2):
        n, moves = len(influences[a]), np.linalg.norm(influences[a] - influences[b])
        luck = special.stdtrit(n - 1, (1 + level) / 2) * moves / np.sqrt(1 - 1 / n) if n > 1 else 0
        margins[a, b] = np.sqrt(luck**2 + slack[a] ** 2 + slack[b][::-1] ** 2).tolist()
    return Ranking(reports, margins)
