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
    """Where linear GradientDICE ends up."""

    task: Task
    settings: Mapping[str, Any]
    weights: np.ndarray  # w, [k]
    ratio: np.ndarray  # [evaluation rows]
    value: float
    ratio_at: RatioFunction

    # On a log these two take a checked estimate, so they wait until they are asked for.
    @cached_property
    def truth(self) -> Truth:
        return self.task.truth

    @cached_property
    def ratio_error(self) -> float:
        return float(self.task.score(self.ratio, self.value))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"task": None, "truth": self.truth, "ratio_error": self.ratio_error}

    def summary(self) -> tuple[str, dict[str, Any]]:
        truth = self.truth
        return f"GradientDICE's limit on {truth.name}, γ = {truth.gamma:g}", {
            truth.error_name: self.ratio_error,
            f"naive {truth.error_name}": truth.naive_error,
            "estimated value": self.value,
            **truth.target,
        }

    def plot(self) -> "Figure":
        """The limit's ratio beside the true one."""
        from labkit.plots import figures

        return figures.limit_figure(self)
