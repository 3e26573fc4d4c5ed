"""What `solve` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from labkit._util.display import Summarised
from labkit.results.ratio_function import RatioFunction
from labkit.tasks.base import Task, Truth

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Limit(Summarised):
    """The fixed point to which linear GradientDICE converges."""

    task: Task
    settings: Mapping[str, Any]
    weights: np.ndarray  # w, [k]
    ratio: np.ndarray  # [evaluation rows]
    value: float
    ratio_at: RatioFunction

    # On a log these two can cost a second pass over the data, so they wait until they are needed.
    @cached_property
    def truth(self) -> Truth:
        return self.task.truth

    @cached_property
    def ratio_error(self) -> float:
        return float(self.task.score(self.ratio, self.value))

    def distance_to(self, ratios: np.ndarray) -> np.ndarray:
        """Return the mean squared difference from each ratio in [..., evaluation rows]."""
        return (ratios - self.ratio) ** 2 @ self.task.evaluation_weights

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"task": None, "truth": self.truth, "ratio_error": self.ratio_error}

    def summary(self) -> tuple[str, dict[str, Any]]:
        truth = self.truth
        figures: dict[str, Any] = {}
        if not truth.is_unchecked:  # otherwise the error is only the gap to a limit like this one
            figures[truth.error_name] = self.ratio_error
            figures[f"naive {truth.error_name}"] = truth.naive_error
        figures["estimated value"] = self.value
        title = f"GradientDICE's limit on {truth.name}, γ = {truth.gamma:g}"
        return title, figures | truth.summary_row()

    def plot(self) -> "Figure":
        """Draw the limit's ratio beside the true one."""
        from labkit.plots import figures

        return figures.limit_figure(self)
