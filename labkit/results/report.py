"""What `evaluate` returns."""

import base64
import html
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from labkit import storage
from labkit._util.display import Summarised, format_value, printable
from labkit.results.ratio_function import RatioFunction

if TYPE_CHECKING:
    from labkit.plots.charts import Picture


def in_digits(value: float, interval: tuple[float, float]) -> str:
    """The value, as finely as shows the interval's width to two digits."""
    width = interval[1] - interval[0]
    if not (1e-9 * abs(value) + 1e-12 < width < math.inf and math.isfinite(value)):
        return format_value(value, 6)
    decimals = max(0, 1 - math.floor(math.log10(width / 2)))
    return f"{round(value, decimals) + 0:,.{decimals}f}"


def span(interval: tuple[float, float]) -> str:
    return " to ".join(in_digits(end, interval) for end in interval)


class Cautioned(Summarised):
    """A table with warnings and a note below it, and in a notebook a picture."""

    warnings: Sequence[str]
    note: str

    def plot(self) -> "Picture":
        raise NotImplementedError

    def __repr__(self) -> str:
        lines = [*(f"Warning: {words}" for words in self.warnings), self.note]
        return "\n".join([super().__repr__(), *map(printable, lines)])

    def _repr_html_(self) -> str:
        picture, style = self.plot(), "border-left:4px solid #D55E00;padding-left:8px"
        png, about = base64.b64encode(picture.png()).decode(), html.escape(picture.description)
        warnings = (
            f'<p style="{style}"><b>Warning.</b> {html.escape(w)}</p>' for w in self.warnings
        )
        return (
            f"{super()._repr_html_()}{''.join(warnings)}<p>{html.escape(self.note)}</p>"
            f'<img width="900" alt="{about}" src="data:image/png;base64,{png}">'
        )


@dataclass(frozen=True, eq=False, repr=False)
class Report(Cautioned):
    """What `evaluate` found. At γ = 1 with no horizon, the returns are rewards per step."""

    title: str
    quantity: str
    expected_return: float
    interval: tuple[float, float]
    level: float
    estimates: dict[str, float]  # each estimator's return
    naive_return: float  # the logged episodes' own, with no reweighting
    true_return: float | None
    value: float  # the reward per step, as `learn` and `solve` give it
    weights: np.ndarray  # the closed form's τ on each logged step, or on a finite task's pairs
    effective_sample_size: float  # (Σ τ)² / Σ τ²
    warnings: list[str]
    features: str
    reading: str  # how the log was read
    note: str
    ratio_at: RatioFunction = field(default_factory=RatioFunction)

    def summary(self) -> tuple[str, dict[str, Any]]:
        returns = {self.quantity: self.expected_return, "truth": self.true_return}
        figures = {n: in_digits(v, self.interval) for n, v in returns.items() if v is not None}
        size = float(format_value(self.effective_sample_size, 2))
        return self.title, {
            **figures,
            f"{100 * self.level:g}% interval": span(self.interval),
            "naive: the log's own": in_digits(self.naive_return, self.interval),
            "effective sample size": f"{size:,.0f} of {len(self.weights):,} rows",
            "fitted with": self.features,
            **({"read as": self.reading} if self.reading else {}),
        }

    def plot(self) -> "Picture":
        """Every estimate beside the interval and the log's own return; and the weights."""
        from labkit.plots import reports

        return reports.report_figure(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write all but `ratio_at` to one file, which `lk.load` reads."""
        fields = {name: value for name, value in vars(self).items() if name != "ratio_at"}
        storage.write(path, {"type": "report", "report": fields})
