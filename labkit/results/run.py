"""What `learn` returns."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from labkit import storage
from labkit._util import checks
from labkit._util.display import Summarised, format_value, users_label
from labkit.methods import METHODS
from labkit.tasks.base import Truth

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DIVERGED_PAST = 1e6  # far above any true ratio that a run could learn
CRITERIA = ("auc", "final")  # the area under the error curve, and its last point


class Curves(NamedTuple):
    """What a solver measures of some seeds of one run."""

    ratio_error: np.ndarray  # [seeds, checkpoints]
    value: np.ndarray  # [seeds, checkpoints]
    ratio: np.ndarray  # [seeds, evaluation rows], at the last checkpoint


def flag_divergence(ratios: np.ndarray, errors: np.ndarray, values: np.ndarray) -> Curves:
    """Return the curves, with inf and NaN from where a seed first diverges.

    `ratios` is [seeds, checkpoints, rows].
    """
    in_range = (abs(ratios) <= DIVERGED_PAST).all(axis=-1)
    has_diverged = np.logical_or.accumulate(~in_range, axis=1)
    return Curves(
        ratio_error=np.where(has_diverged, np.inf, errors),
        value=np.where(has_diverged, np.nan, values),
        ratio=np.where(has_diverged[:, -1:], np.nan, ratios[:, -1].astype(np.float64)),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Run(Summarised):
    """One method at one setting, over several seeds.

    A seed has diverged once a measured ratio is not finite or is past ±10⁶. From then on its
    error is inf, and its value and ratio are NaN.
    """

    truth: Truth
    settings: Mapping[str, Any]  # `learn(task, **run.settings)` makes the run again
    steps: np.ndarray  # [T], the checkpoints
    ratio_error: np.ndarray  # [seeds, T]
    value: np.ndarray  # [seeds, T]
    ratio: np.ndarray  # [seeds, evaluation rows], at the end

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

    def describe(self) -> dict[str, Any]:
        """Return the task and the settings, as one plain value each."""
        described = {"task": self.truth.name, "gamma": self.truth.gamma, **self.settings}
        del described["seeds"]
        features = described["features"]
        if isinstance(features, np.ndarray):
            checksum = zlib.crc32(features.tobytes())
            described["features"] = f"array of {features.shape[1]} ({checksum:08x})"
        elif callable(features):
            described["features"] = users_label(features)
        return described

    def scores(self, by: str = "auc") -> np.ndarray:
        """Return each seed's error: averaged over the steps ("auc"), or at the last ("final")."""
        if checks.choice("by", by, CRITERIA) == "final":
            return self.ratio_error[:, -1]
        return np.trapezoid(self.ratio_error, self.steps) / self.steps[-1]

    def format_mean(self, figures: np.ndarray, digits: int = 3) -> str:
        """Return the mean of one figure per seed as text, with the number that diverged."""
        diverged = f"{self.diverged.sum()} of {len(self.diverged)} diverged"
        if self.diverged.all():
            return diverged
        mean = format_value(float(figures[~self.diverged].mean()), digits)
        return f"{diverged}, the rest {mean}" if self.diverged.any() else mean

    def summary(self) -> tuple[str, dict[str, Any]]:
        truth = self.truth
        return f"{self.label} on {truth.name}, γ = {truth.gamma:g}", {
            "seeds × steps": f"{len(self.ratio)} × {self.steps[-1]:,}",
            "learning rate, λ, ridge": ", ".join(
                format_value(self.settings[name]) for name in ("lr", "lam", "ridge")
            ),
            f"final {truth.error_name}": self.format_mean(self.ratio_error[:, -1]),
            f"naive {truth.error_name}": truth.naive_error,
            "estimated value": self.format_mean(self.value[:, -1]),
            **truth.summary_row(),
        }

    def plot(self) -> "Figure":
        """Draw the error against steps, and the learned ratio beside the true one."""
        from labkit.plots import figures

        return figures.run_figure(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the run and its settings to one file, which `lk.load` reads."""
        storage.write(path, {"type": "run", "complete": True, **runs_to_index([self])})


def runs_to_index(runs: Sequence[Run]) -> storage.Index:
    """Return the runs as a saved file holds them, with each truth stored once."""
    truths = list(dict.fromkeys(run.truth for run in runs))
    return {
        "truths": [vars(truth) for truth in truths],
        "runs": [vars(run) | {"truth": truths.index(run.truth)} for run in runs],
    }
