"""What every task offers, and the part of it that a result keeps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from labkit._util import checks
from labkit._util.arrays import dense
from labkit._util.display import Summarised
from labkit.tasks.mrp import Design, Flow


@dataclass(frozen=True, eq=False)
class Truth:
    """What a result is judged against. It stays with the result, and is saved with it."""

    name: str
    gamma: float
    ratio: np.ndarray | None  # None where no true ratio is known
    value: float | None
    naive_error: float
    naive_value: float
    error_name: str
    action_names: Sequence[str]
    checked_value: float | None = None  # on a log, what `evaluate` finds

    @property
    def target(self) -> dict[str, float | None]:
        """The value that a run should reach, by its name."""
        if self.checked_value is None:
            return {"true value": self.value}
        return {"checked value": self.checked_value}


class Task(Summarised, ABC):
    """A policy to evaluate, and the data to evaluate it from."""

    name: str
    gamma: float
    mrp: Flow
    evaluation_rows: np.ndarray  # the flow's rows on which a ratio is reported
    evaluation_weights: np.ndarray  # their weights in the ratio error; they sum to 1
    true_ratio: np.ndarray | None
    true_value: float | None
    feature_names: Sequence[str]  # the first is the default
    horizon: int | None = None
    checked_value: float | None = None
    error_name = "ratio error"
    action_names: Sequence[str] = ()  # of a finite task, if pictures should group its pairs by them

    @abstractmethod
    def at(self, gamma: float) -> "Task":
        """The same problem under another discount."""

    @abstractmethod
    def suited(self, features: Any) -> Mapping[str, Any]:
        """The settings of `learn` and `solve` that suit these features on this task.

        "paces" may give a method two numbers: its lr ÷ the task's, and its critic_lr ÷ its lr.
        """

    @abstractmethod
    def own_features(self, features: Any) -> Any:
        """A user's features, checked to be of the kind that this task takes."""

    @abstractmethod
    def feature_matrix(self, features: Any) -> Design:
        """The named or given features on this task's rows."""

    @abstractmethod
    def ratio_function(self, design: Any, weights: np.ndarray) -> Callable[..., np.ndarray]:
        """A linear model, as a function of a user's observations, actions and steps."""

    @abstractmethod
    def network_inputs(self, raw: bool) -> np.ndarray:
        """What a network sees of each flow row, as float32: the plain pair if `raw`."""

    @property
    def defaults(self) -> dict[str, Any]:
        return {"features": self.feature_names[0], **self.suited(self.feature_names[0])}

    def chosen(self, features: Any, *other_names: str) -> Any:
        """The `features` argument of any call, checked, with None standing for the default."""
        if isinstance(features, str):
            return checks.choice("features", features, [*self.feature_names, *other_names])
        return self.feature_names[0] if features is None else self.own_features(features)

    def feature_rows(self, features: Any = None) -> np.ndarray:
        """X, [rows, k], which `lk.samples` indexes. With "neural", the networks' inputs."""
        if isinstance(features := self.chosen(features, "neural"), str) and features == "neural":
            return self.network_inputs(raw=False).copy()
        matrix = self.feature_matrix(features).matrix
        checks.memory("every row's features", 8 * math.prod(matrix.shape), "Use a smaller task.")
        return np.array(dense(matrix))

    def error(self, ratios: np.ndarray) -> np.ndarray:
        """The error of each ratio in [..., evaluation rows]."""
        gap = ratios - self.true_ratio
        return np.einsum("...i,...i,i->...", gap, gap, self.evaluation_weights)

    def score(self, ratios: np.ndarray, values: Any) -> np.ndarray:
        """What runs are judged by, given their ratios and the values of those."""
        return self.error(ratios)

    @property
    def is_average_reward(self) -> bool:
        return self.gamma == 1 and self.horizon is None

    @property
    def effective_horizon(self) -> float:
        """Σ γᵗ, which turns a value into a return."""
        if self.gamma == 1:
            return self.horizon or 1
        return (1 - self.gamma ** (self.horizon or np.inf)) / (1 - self.gamma)

    @property
    def true_return(self) -> float | None:
        """The expected discounted return; at γ = 1 with no horizon, the reward per step."""
        return None if self.true_value is None else self.true_value * self.effective_horizon

    @cached_property
    def naive_error(self) -> float:
        """The error of τ ≡ 1."""
        return float(self.score(np.ones(len(self.evaluation_rows)), self.naive_value))

    @cached_property
    def naive_value(self) -> float:
        """The data's mean reward, which is the value that τ ≡ 1 gives."""
        return float(np.sum(self.mrp.sampling * self.mrp.rewards))

    @cached_property
    def truth(self) -> Truth:
        return Truth(
            self.name,
            self.gamma,
            self.true_ratio,
            self.true_value,
            self.naive_error,
            self.naive_value,
            self.error_name,
            self.action_names,
            self.checked_value,
        )

    def summary(self) -> tuple[str, dict[str, Any]]:
        return f"{self.name}, γ = {self.gamma:g}", {
            "true value": self.true_value,
            "naive value": self.naive_value,
            f"naive {self.error_name}": self.naive_error,
        }


def checked(task: Any) -> Task:
    if not isinstance(task, Task):
        raise TypeError(f"task must be a task, such as lk.boyan_chain(), not {type(task).__name__}")
    return task
