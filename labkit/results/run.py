"""What `learn` returns."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from labkit import storage
from labkit._util import checks
from labkit._util.display import ROUNDING_ERROR, Summarised, format_value, users_label
from labkit.defaults import RESERVED_NAMES
from labkit.method_registry import METHODS, Method, MethodName
from labkit.results.curves import History
from labkit.results.ratio_function import RatioFunction
from labkit.tasks.base import Truth

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# What runs can be ranked by: the area under the error curve, its last point, or the value's error.
CRITERIA = ("auc", "final", "value")
NEAR = 0.1  # a value within this share of its limit's counts as converged
RANGE_TOLERANCE = 1e-6  # of the largest reward. A value this little outside their range is rounding


@dataclass(frozen=True, eq=False, repr=False)
class Run(Summarised):
    """One method at one setting, over several seeds.

    A seed has diverged once a measured ratio is not finite or is past ±10⁶. From then on its
    error is inf, and its value, ratio, critic and η are NaN.
    """

    truth: Truth
    settings: Mapping[str, Any]  # `learn(task, **run.settings)` makes the run again
    steps: np.ndarray  # [T], the checkpoints
    ratio_error: np.ndarray  # [seeds, T]
    value: np.ndarray  # [seeds, T]
    ratio: np.ndarray  # [seeds, evaluation rows], at the end
    # These are None in a run whose file does not hold them.
    critic: np.ndarray | None = None  # f, [seeds, evaluation rows], at the end
    eta: np.ndarray | None = None  # η, [seeds], at the end
    # GradientDICE's limit with the same features, λ and ridge, if it is quick to find.
    limit_value: float | None = None
    limit_distance: np.ndarray | None = None  # the mean of (τ − the limit's τ)² at the end, [seeds]
    history: History | None = None  # with `learn(history=True)`
    method_warnings: Sequence[str] = ()  # which a file from an earlier version may hold
    ratio_at: RatioFunction = field(default_factory=RatioFunction)  # gives [seeds, n]; is not saved

    @property
    def method(self) -> str:
        return str(self.settings["method"])

    @property
    def label(self) -> str:
        return METHODS[self.method].label if self.method in METHODS else self.method

    @property
    def diverged(self) -> np.ndarray:
        return np.isinf(self.ratio_error[:, -1])

    @property
    def value_error(self) -> np.ndarray:
        """|estimate ÷ true value − 1| as [seeds, T]; inf once a seed has diverged."""
        if not self.truth.value:
            raise ValueError(f"the true value on {self.truth.name} is unknown or 0")
        return np.where(np.isnan(self.value), np.inf, abs(self.value / self.truth.value - 1))

    @property
    def is_near_limit(self) -> bool:
        """Whether the seeds' mean final value is within 10% of that of GradientDICE's limit.

        With no limit, as with networks, it is compared with any true or checked value.
        """
        targets = (self.limit_value, self.truth.value, self.truth.checked_value)
        target = next((each for each in targets if each is not None), np.nan)
        return math.isclose(self.value[:, -1].mean(), target, rel_tol=NEAR, abs_tol=ROUNDING_ERROR)

    @property
    def parameters(self) -> dict[str, Any]:
        """The values of the method's own parameters."""
        return {name: value for name, value in self.settings.items() if name not in RESERVED_NAMES}

    @property
    def users_method(self) -> Method | None:
        """The user's own method that made this run. A saved run has only its name."""
        name = self.settings["method"]
        return name.method if isinstance(name, MethodName) else None

    @property
    def warnings(self) -> list[str]:
        """What is known to be wrong with the method, or with the estimated values."""
        return [*self.method_warnings, *self.value_warnings]

    @property
    def value_warnings(self) -> list[str]:
        """What is known to be wrong with the estimated values, if no true value shows it."""
        if self.truth.value is not None or self.truth.reward_range is None:
            return []
        low, high = self.truth.reward_range
        margin = RANGE_TOLERANCE * max(abs(low), abs(high))
        values = self.value[:, -1]
        n_outside = np.sum((values < low - margin) | (values > high + margin))
        if n_outside == 0:
            return []
        return [
            f"{self.label}: {n_outside} of {len(values)} seeds end on a value outside the range of "
            f"the rewards, {format_value(low)} to {format_value(high)}. No policy has such a "
            "value, so the learned ratio is wrong. Try more steps, or another learning rate."
        ]

    def describe(self) -> dict[str, Any]:
        """Return the task and the settings, as one plain value each."""
        described = {"task": self.truth.name, "gamma": self.truth.gamma, **self.settings}
        dataset = self.truth.dataset or {}
        if not dataset.keys() & self.parameters:  # otherwise only the task's name has them
            described |= dataset
        described["method"] = self.method
        del described["seeds"]
        features = described["features"]
        if isinstance(features, np.ndarray):
            checksum = zlib.crc32(features.tobytes())
            described["features"] = f"array of {features.shape[1]} ({checksum:08x})"
        elif callable(features):
            described["features"] = users_label(features)
        return described

    def scores(self, by: str = "auc") -> np.ndarray:
        """Return each seed's error: averaged over the steps ("auc"), or at the last ("final").

        With "value", it is the last `value_error`. If the true value is 0, it is the absolute gap
        to that. On a log, a run's error is such a gap already.
        """
        by = checks.choice("by", by, CRITERIA)
        errors = self.errors(by)
        return np.trapezoid(errors, self.steps) / self.steps[-1] if by == "auc" else errors[:, -1]

    def errors(self, by: str) -> np.ndarray:
        """Return the errors that `scores(by)` sums up, as [seeds, T]."""
        if by != "value" or self.truth.value is None:
            return self.ratio_error
        if self.truth.value == 0:
            return np.where(np.isnan(self.value), np.inf, abs(self.value))
        return self.value_error

    def format_mean(self, figures: np.ndarray, digits: int = 3) -> str:
        """Return the mean of one figure per seed as text, with the number that diverged."""
        diverged = f"{self.diverged.sum()} of {len(self.diverged)} diverged"
        if self.diverged.all():
            return diverged
        mean = format_value(float(figures[~self.diverged].mean()), digits)
        return f"{diverged}, the rest {mean}" if self.diverged.any() else mean

    def _value_rows(self) -> dict[str, str]:
        """Return the summary's rows on the final value, and on how far it is from the limit."""
        value = self.format_mean(self.value[:, -1])
        rows = {"estimated value": value}
        if self.truth.value is None and not self.is_near_limit:  # nothing else shows it on a log
            rows = {"value so far": f"{value}, which is not known to have converged"}
        if self.limit_value is not None and self.limit_distance is not None:
            distance = self.format_mean(self.limit_distance, 2)
            rows["value of GradientDICE's limit"] = format_value(self.limit_value)
            rows["τ's mean squared gap to that limit"] = distance
        return rows

    def summary(self) -> tuple[str, dict[str, Any]]:
        truth = self.truth
        settings = self.settings
        figures = {
            "seeds × steps": f"{len(self.ratio)} × {self.steps[-1]:,}",
            "optimizer": settings["optimizer"],
            "learning rate": settings["lr"],
            "critic's rate": settings["critic_lr"],
            "λ, ridge": f"{format_value(settings['lam'])}, {format_value(settings['ridge'])}",
            **self.parameters,
            f"final {truth.error_name}": self.format_mean(self.ratio_error[:, -1]),
            f"naive {truth.error_name}": truth.naive_error,
            **self._value_rows(),
            **truth.summary_row(),
        }
        if self.users_method and self.users_method.outside:
            figures["outside numbers"] = self.users_method.describe_outside()
        if self.warnings:
            figures["warning"] = " ".join(self.warnings)
        return f"{self.label} on {truth.name}, γ = {truth.gamma:g}", figures

    def plot(self, by: str = "auc", *, ax: "Axes | None" = None, **line_options: Any) -> Any:
        """Return a figure of the error against steps, and the learned ratio beside the true one.

        The error is the ratio's, or with `by="value"` the value's, as in `scores`.
        With `ax`, draw only the error, on those axes and in their style, and return them.
        `line_options`, such as `label` and `color`, then go to matplotlib's `plot`.
        """
        from labkit.plots import figures, users_axes

        by = checks.choice("by", by, CRITERIA)
        if ax is None and not line_options:
            return figures.run_figure(self, by)
        return users_axes.draw_run(self, by, ax, line_options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the run and its settings to one file, which `lk.load` reads."""
        storage.write(path, {"type": "run", "complete": True, **runs_to_index([self])})


def runs_to_index(runs: Sequence[Run]) -> storage.Index:
    """Return the runs as a saved file holds them, with each truth stored once."""
    truths = list(dict.fromkeys(run.truth for run in runs))
    entries = [vars(run) | {"truth": truths.index(run.truth)} for run in runs]
    for entry in entries:
        del entry["ratio_at"]
        entry["history"] = entry["history"] and vars(entry["history"])
    return {"truths": [vars(truth) for truth in truths], "runs": entries}
