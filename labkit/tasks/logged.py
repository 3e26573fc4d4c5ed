"""A user's logged episodes as a task. No truth is known, so a checked estimate judges a run."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from labkit._util import checks
from labkit.features.maps import FeatureMap
from labkit.tasks.base import Task
from labkit.tasks.designs import Designs
from labkit.tasks.mrp import Design, Flow
from labkit.tasks.rows import Rows

MOST_REPORTED = 50_000  # rows on which a run's ratio is kept
UNSEEN_SHARE = 0.01  # of a return, that may lie past every logged step


def _ratio_at(rows: Rows, of: FeatureMap, weights: np.ndarray, *pairs: Any) -> np.ndarray:
    matrix = of(rows.describe(*pairs))
    ratio = matrix @ weights
    return np.where(matrix.sum(axis=1), ratio, np.nan) if sparse.issparse(matrix) else ratio


class LoggedTask(Task):
    """Made by `logged_task`, which gives it its feature maps, and `check` to find its value."""

    name, error_name = "your episodes", "gap to the checked value"
    true_ratio: np.ndarray | None = None
    true_value: float | None = None

    def __init__(self, designs: Designs, gamma: float, check: Callable[[Any], Any] | None) -> None:
        self.gamma, self.designs, self.rows = checks.discount(gamma), designs, designs.rows
        self.horizon, self.feature_names = self.rows.steps.horizon, tuple(designs.families)
        self._check = check
        self._refuse_an_unreached_horizon()

    def _refuse_an_unreached_horizon(self) -> None:
        steps, gamma = self.rows.steps, self.gamma
        reached = int(steps.t.max()) + 1
        if self.horizon is None or reached == self.horizon:
            return
        cut = 1 - np.sum(steps.next_index < 0) / len(steps.first_index)
        seen = np.sum(gamma ** np.arange(reached)) / self.effective_horizon
        if cut * (1 - seen) > UNSEEN_SHARE:
            raise ValueError(
                f"horizon = {self.horizon:,} is longer than the logged episodes, which are cut "
                f"after {reached:,} steps at most, so nothing shows what the later steps earn. "
                "Pass the horizon that they were logged with, or leave it out for the return with "
                "no time limit."
            )

    @property
    def mrp(self) -> Flow:  # type: ignore[override]
        return self.designs.mrp

    @cached_property
    def evaluation_rows(self) -> np.ndarray:  # type: ignore[override]
        logged = self.rows.logged
        return np.linspace(0, logged - 1, min(logged, MOST_REPORTED)).round().astype(np.int64)

    @cached_property
    def checked_value(self) -> float | None:  # type: ignore[override]
        return self._check(self).value if self._check else None

    @cached_property
    def naive_value(self) -> float:
        return float(self.rows.steps.rewards[: self.rows.logged].mean())

    @cached_property
    def terminations(self) -> np.ndarray:
        """Which steps end an episode before any horizon does."""
        return (self.rows.steps.next_index < 0) & (self.rows.steps.t + 1 != self.horizon)

    @cached_property
    def offset(self) -> float:
        """The mean reward, if every policy collects a reward at every step; and otherwise 0."""
        return self.naive_value if self.is_average_reward or not self.terminations.any() else 0.0

    def at(self, gamma: float) -> "LoggedTask":
        return LoggedTask(self.designs, gamma, self._check)

    def suited(self, features: Any) -> Mapping[str, Any]:
        """At λ = 1 a termination's mass, up to 1/(1−γ), would make any useful rate diverge."""
        stiffness = self.mrp.sampling @ self.mrp.restart_and_mass(self.gamma)[1] ** 2
        return {**self.designs.suited(features), "lam": 2.0 ** -round(np.log2(stiffness))}

    def own_features(self, features: Any) -> Any:
        if not callable(features):
            raise TypeError(
                f"on a log, features must be one of {', '.join(map(repr, self.feature_names))}, or "
                f"a function from observations and actions to rows, not {type(features).__name__}"
            )
        return features

    def feature_matrix(self, features: Any) -> Design:
        return self.designs.of(self.chosen(features))

    def ratio_function(self, design: Any, weights: np.ndarray) -> Callable[..., np.ndarray]:
        return partial(_ratio_at, self.rows, design.features.of, weights)

    def network_inputs(self, raw: bool) -> np.ndarray:
        return self.designs.inputs(raw)

    def score(self, ratios: np.ndarray, values: Any) -> np.ndarray:
        return abs(values - np.float64(self.checked_value))

    def summary(self) -> tuple[str, dict[str, Any]]:
        return f"{self.name.capitalize()}, γ = {self.gamma:g}", {
            "read as": self.rows.reading,
            "horizon": self.horizon or "none",
            "features": self.feature_matrix(None).words,
            "naive value": self.naive_value,
        }
