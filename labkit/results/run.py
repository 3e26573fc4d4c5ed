"""What `learn` returns."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from labkit import storage
from labkit._util import checks
from labkit._util.display import Summarised, format_value
from labkit.methods import METHODS
from labkit.tasks.base import Truth

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DIVERGED_PAST = 1e6
CRITERIA = ("auc", "final")


class Curves(NamedTuple):
    ratio_error: np.ndarray
    value: np.ndarray
    ratio: np.ndarray


def flag_divergence(ratios: np.ndarray, errors: np.ndarray, values: np.ndarray) -> Curves:
    """Curves from ratios [seeds, marks, rows], ended where a seed first diverges."""
    sound = (abs(ratios) <= DIVERGED_PAST).all(axis=-1)
    lost = np.logical_or.accumulate(~sound, axis=1)
    final = np.where(lost[:, -1:], np.nan, ratios[:, -1].astype(np.float64))
    return Curves(np.where(lost, np.inf, errors), np.where(lost, np.nan, values), final)


@dataclass(frozen=True, eq=False, repr=False)
class Run(Summarised):
    """One method at one setting, over several seeds.

    A seed has diverged once a measured ratio is not finite or is past ±10⁶. From then on its
    error is inf, and its value and ratio are NaN.
    """

    truth: Truth
    settings: Mapping[str, Any]  # `learn(task, **run.settings)` makes the run again
    steps: np.ndarray  # [T]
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
        """The task and the settings, as one value each."""
        described = {"task": self.truth.name, "gamma": self.truth.gamma, **self.settings}
        del described["seeds"]
        if isinstance(features := described["features"], np.ndarray):
            checksum = zlib.crc32(features.tobytes())
            described["features"] = f"array of {features.shape[1]} ({checksum:08x})"
        elif callable(features):
            described["features"] = checks.own_name(features)
        return described

    def scores(self, by: str = "auc") -> np.ndarray:
        """Each seed's error: averaged over the steps ("auc"), or at the last one ("final")."""
        if checks.choice("by", by, CRITERIA) == "final":
            return self.ratio_error[:, -1]
        return np.trapezoid(self.ratio_error, self.steps) / self.steps[-1]

    def format_mean(self, figures: np.ndarray, digits: int = 3) -> str:
        """The mean of one figure per seed, in words that own up to any divergence."""
        lost, seeds = int(self.diverged.sum()), len(self.diverged)
        if lost == seeds:
            return f"{lost} of {seeds} diverged"
        mean = format_value(float(figures[~self.diverged].mean()), digits)
        return f"{lost} of {seeds} diverged, the rest {mean}" if lost else mean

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
            **truth.target,
        }

    def plot(self) -> "Figure":
        """The error against steps, and the learned ratio beside the true one."""
        from labkit.plots import figures

        return figures.run_figure(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the run and its settings to one file, which `lk.load` reads."""
        storage.write(path, {"type": "run", "complete": True, **index_of([self])})


def index_of(runs: Sequence[Run]) -> dict[str, Any]:
    """The runs as a file holds them, with each truth once."""
    truths = list(dict.fromkeys(run.truth for run in runs))
    return {
        "truths": [vars(truth) for truth in truths],
        "runs": [vars(run) | {"truth": truths.index(run.truth)} for run in runs],
    }
