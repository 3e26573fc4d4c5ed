"""A result's `ratio_at`: its learned ratio, as a function of new state-action pairs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.methods import NONLINEARITIES
from labkit.tasks.base import Task
from labkit.tasks.feature_matrix import FeatureMatrix


@dataclass(frozen=True)
class RatioFunction:
    """τ on new pairs. Give `steps` only with a horizon. It is NaN on a pair that a table lacks."""

    function: Callable[..., np.ndarray] | None = None

    @classmethod
    def linear(
        cls, task: Task, matrix: FeatureMatrix, weights: np.ndarray, nonlinearity: str = "none"
    ) -> "RatioFunction":
        """Return the ratio of a linear model, whose weights are [k] or [seeds, k]."""
        features_at = task.features_function(matrix)
        is_table = matrix.is_table
        columns = weights.T.copy()

        def ratio_at(*pairs: Any) -> np.ndarray:
            x = features_at(*pairs)
            ratio, _ = NONLINEARITIES[nonlinearity].apply((x @ columns).T)
            return np.where(x.sum(axis=1), ratio, np.nan) if is_table else ratio

        return cls(ratio_at)

    def __call__(self, observations: Any, actions: Any, steps: Any = None) -> np.ndarray:
        if self.function is None:
            raise ValueError(
                "ratio_at needs the task's policy and features, which are code and are not saved: "
                "make the result again from the task"
            )
        return self.function(observations, actions, steps)

    def __reduce__(self) -> tuple[Any, ...]:
        return RatioFunction, ()  # so that a result can be sent without its whole task
