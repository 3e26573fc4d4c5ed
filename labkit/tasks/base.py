"""What every task offers, and the truth that its results are judged against."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from labkit._util import checks, memory
from labkit._util.arrays import dense
from labkit._util.display import Summarised
from labkit.defaults import Defaults
from labkit.tasks.feature_matrix import FeatureMatrix
from labkit.tasks.mrp import MarkovRewardProcess

UNCHECKED = "unchecked: lk.evaluate(task) gives a checked estimate, with an interval"

RowFunction = Callable[[Any, Any, Any], Any]  # from n observations, actions and steps, to [n, k]


@dataclass(frozen=True, eq=False)
class Truth:
    """What a result is judged against. It stays with the result, and is saved with it."""

    name: str  # of the task
    gamma: float
    ratio: np.ndarray | None  # None on a log, where no true ratio is known
    value: float | None
    naive_error: float
    naive_value: float
    error_name: str
    action_names: Sequence[str]
    checked_value: float | None = None  # on a log, the value that `evaluate` gives, if it is known
    reward_range: Sequence[float] | None = None  # the least and the most. Every value lies between
    # On a fixed dataset: the "task" that it came from, its size "n", and its "dataset_seed".
    dataset: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.ratio is not None:
            read_only(self.ratio)  # all of a task's results share it

    @property
    def is_unchecked(self) -> bool:
        """Whether there is neither a true value nor a checked one."""
        return self.value is None and self.checked_value is None

    def summary_row(self) -> dict[str, Any]:
        """Return the row of a result's summary that says what its value should be."""
        if self.is_unchecked:
            return {"this estimate is": UNCHECKED}
        if self.checked_value is not None:
            return {"checked value": self.checked_value}
        return {"true value": self.value}


def is_neural(features: Any) -> bool:
    """Return whether a `features` argument, which may be an array, asks for networks."""
    return isinstance(features, str) and features == "neural"


def read_only(array: np.ndarray) -> np.ndarray:
    """Return the array, which can no longer be edited."""
    array.flags.writeable = False
    return array


class Task(Summarised, ABC):
    """A target policy, the data to evaluate it from, and a discount.

    A *value* is a reward per step, Σ d τ r. *Naive* means with no reweighting, τ ≡ 1.

    An array that a task hands out is read-only or a new copy, so no edit reaches a later result.
    """

    name: str
    gamma: float
    horizon: int | None = None
    mrp: MarkovRewardProcess
    _evaluation_rows: np.ndarray
    evaluation_weights: np.ndarray  # the evaluation rows' weights in the ratio error; they sum to 1
    true_ratio: np.ndarray | None
    true_value: float | None
    checked_value: float | None = None
    error_name = "ratio error"
    feature_names: Sequence[str]  # the first is the default
    action_names: Sequence[str] = ()  # of a finite task, if pictures should group pairs by action

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or isinstance(getattr(type(self), name, None), cached_property):
            raise AttributeError(f"a task's {name} cannot be changed: make another task")
        super().__setattr__(name, value)

    @property
    def evaluation_rows(self) -> np.ndarray:
        """The rows of `mrp` on which a ratio is reported. torch would warn of a read-only index."""
        return self._evaluation_rows.copy()

    @property
    def warnings(self) -> Sequence[str]:
        """What is known to be wrong with the data, before anything is estimated."""
        return []

    @abstractmethod
    def at(self, gamma: float) -> "Task":
        """Return the same problem under another discount."""

    @abstractmethod
    def default_settings(self, features: Any) -> Defaults:
        """Return the row of labkit/defaults.py that applies to these features."""

    @abstractmethod
    def check_custom_features(self, features: Any) -> Any:
        """Return a user's own features, if they are of the kind that this task takes."""

    @abstractmethod
    def feature_matrix(self, features: Any) -> FeatureMatrix:
        """Return the features, given by name or by the user, on every row."""

    @abstractmethod
    def features_function(self, matrix: FeatureMatrix) -> RowFunction:
        """Return what gives these features of a user's pairs."""

    @abstractmethod
    def network_inputs(self, raw: bool) -> np.ndarray:
        """Return a network's float32 input for every row. If `raw`, it is the plain pair."""

    @abstractmethod
    def network_inputs_function(self, raw: bool) -> RowFunction:
        """Return what gives a network's input for a user's pairs."""

    def check_features(self, features: Any, allow_neural: bool = False) -> Any:
        """Return a call's `features` argument, checked. None means the default."""
        if features is None:
            return self.feature_names[0]
        if not isinstance(features, str):
            return self.check_custom_features(features)
        names = [*self.feature_names, "neural"] if allow_neural else self.feature_names
        return checks.choice("features", features, names)

    def feature_rows(self, features: Any = None) -> np.ndarray:
        """Return X, [rows, k], which `lk.samples` indexes. With "neural", the networks' inputs."""
        features = self.check_features(features, allow_neural=True)
        if is_neural(features):
            return self.network_inputs(raw=False).copy()
        X = self.feature_matrix(features).X
        memory.check("every row's features", 8 * math.prod(X.shape), "Use a smaller task.")
        return np.array(dense(X))

    def error(self, ratios: np.ndarray) -> np.ndarray:
        """Return the mean squared error of each ratio in [..., evaluation rows]."""
        squared_gaps = ratios - self.true_ratio
        squared_gaps *= squared_gaps
        return np.einsum("...i,i->...", squared_gaps, self.evaluation_weights)

    def score(self, ratios: np.ndarray, values: Any) -> np.ndarray:
        """Return the error that runs are judged by, given their ratios and estimated values."""
        return self.error(ratios)

    @property
    def is_average_reward(self) -> bool:
        return self.gamma == 1 and self.horizon is None

    @property
    def effective_horizon(self) -> float:
        """Σ γᵗ, which turns a value into a return. It is 1 for the average reward."""
        if self.gamma == 1:
            return self.horizon or 1
        return (1 - self.gamma ** (self.horizon or np.inf)) / (1 - self.gamma)

    @property
    def true_return(self) -> float | None:
        """The expected discounted return. At γ = 1 with no horizon, the reward per step."""
        if self.true_value is None:
            return None
        return self.true_value * self.effective_horizon

    @cached_property
    def naive_error(self) -> float:
        """The error of τ ≡ 1."""
        return float(self.score(np.ones(len(self.evaluation_rows)), self.naive_value))

    @property
    @abstractmethod
    def naive_value(self) -> float:
        """The data's mean reward, which is the value that τ ≡ 1 gives."""

    @cached_property
    def reward_std(self) -> float:
        """The standard deviation of the data's rewards."""
        return float(np.sqrt(self.mrp.sampling @ (self.mrp.rewards - self.naive_value) ** 2))

    @cached_property
    def truth(self) -> Truth:
        return Truth(
            name=self.name,
            gamma=self.gamma,
            ratio=self.true_ratio,
            value=self.true_value,
            naive_error=self.naive_error,
            naive_value=self.naive_value,
            error_name=self.error_name,
            action_names=self.action_names,
            checked_value=self.checked_value,
            reward_range=self.mrp.reward_range(),
        )

    def summary(self) -> tuple[str, dict[str, Any]]:
        return f"{self.name}, γ = {self.gamma:g}", {
            "true value": self.true_value,
            "naive value": self.naive_value,
            f"naive {self.error_name}": self.naive_error,
        }


def check_task(task: Any) -> Task:
    """Return a call's `task` argument, if it is a task."""
    if not isinstance(task, Task):
        raise TypeError(f"task must be a task, such as lk.boyan_chain(), not {type(task).__name__}")
    return task
