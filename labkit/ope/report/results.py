"""What `evaluate` and `compare` return."""

import base64
import html
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from labkit import storage
from labkit._util.display import ROUNDING_ERROR, Summarised, Table, format_value, warning_html
from labkit.ope.logs.transitions import Reading
from labkit.results import RatioFunction
from labkit.tasks.dataset import NEGLIGIBLE

if TYPE_CHECKING:
    from labkit.plots.charts import Picture


def format_estimate(value: float, interval: tuple[float, float]) -> str:
    """Return the value with enough decimals to show the interval's half-width to two digits."""
    width = interval[1] - interval[0]
    rounding = NEGLIGIBLE * abs(value) + ROUNDING_ERROR
    if not (rounding < width < math.inf and math.isfinite(value)):
        return format_value(value, 6)
    decimals = max(0, 1 - math.floor(math.log10(width / 2)))
    return f"{value:z,.{decimals}f}"


def format_interval(interval: tuple[float, float]) -> str:
    """Return the interval as text, such as "1.2 to 3.4"."""
    return " to ".join(format_estimate(end, interval) for end in interval)


class ResultWithWarnings(Summarised):
    """A result that shows as a table, its warnings and a note, and in a notebook a picture too."""

    warnings: Sequence[str]
    note: str

    def plot(self) -> "Picture":
        raise NotImplementedError

    def __repr__(self) -> str:
        lines = [super().__repr__()]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        lines.append(self.note)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        parts = [super()._repr_html_()]
        parts += map(warning_html, self.warnings)
        parts.append(f"<p>{html.escape(self.note)}</p>")
        picture = self.plot()
        png = base64.b64encode(picture.png()).decode()
        description = html.escape(picture.description)
        # In a narrow window the picture scrolls, and does not shrink past reading.
        attributes = f'width="900" style="min-width:780px" alt="{description}"'
        parts.append(f'<img {attributes} src="data:image/png;base64,{png}">')
        return "".join(parts)


class FamilyFigure(NamedTuple):
    """What one family of estimators says."""

    expected_return: float  # the median of its estimates
    weight: float  # its share in the reported estimate
    members: Sequence[str]  # the names of its estimates, in the report's `estimates`


@dataclass(frozen=True, eq=False, repr=False)
class Report(ResultWithWarnings):
    """What `evaluate` found. At γ = 1 with no horizon, the returns are rewards per step."""

    title: str
    quantity: str
    expected_return: float
    interval: tuple[float, float]
    level: float
    estimates: dict[str, float]  # each estimator's return
    naive_return: float  # the logged episodes' own return or, with no episodes, that of τ ≡ 1
    true_return: float | None
    value: float  # the reward per step, as `learn` and `solve` give it
    weights: np.ndarray  # the closed form's τ on each logged step, or on a finite task's pairs
    effective_sample_size: float  # (Σ τ)² / Σ τ²
    warnings: list[str]
    features: str
    reading: str  # the log's episodes, and the rows that were dropped or reordered
    note: str
    ratio_at: RatioFunction = field(default_factory=RatioFunction)
    # These three are a `Reading`. They are empty if there is no log.
    columns: Mapping[str, Any] = field(default_factory=dict)
    ignored: Sequence[str] = ()
    assumed: Sequence[str] = ()
    families: Mapping[str, FamilyFigure] = field(default_factory=dict)  # likewise
    baseline: str = "behaviour return"  # what `naive_return` is called in tables and pictures

    @classmethod
    def from_index(cls, index: storage.Index) -> "Report":
        """Return the report of a saved file."""
        fields = index["report"]
        families = {name: FamilyFigure(*each) for name, each in fields["families"].items()}
        return cls(**fields | {"interval": tuple(fields["interval"]), "families": families})

    def describe(self) -> str:
        """Return the estimate and its interval as text, such as "2.3 (1.2 to 3.4)"."""
        estimate = format_estimate(self.expected_return, self.interval)
        return f"{estimate} ({format_interval(self.interval)})"

    def summary(self) -> tuple[str, dict[str, Any]]:
        figures = {self.quantity: format_estimate(self.expected_return, self.interval)}
        if self.true_return is not None:
            figures["truth"] = format_estimate(self.true_return, self.interval)
        figures[f"{100 * self.level:g}% interval"] = format_interval(self.interval)
        if len(self.families) > 1:
            for name, family in self.families.items():
                figure = format_estimate(family.expected_return, self.interval)
                figures[f"by {name}"] = f"{figure} (weight {family.weight:.0%})"
        figures[self.baseline] = format_estimate(self.naive_return, self.interval)
        sample_size = float(format_value(self.effective_sample_size, 2))
        figures["effective sample size"] = f"{sample_size:,.0f} of {len(self.weights):,} rows"
        figures["fitted with"] = self.features
        if self.reading:
            figures["read as"] = self.reading
        return self.title, figures | self.reading_rows()

    def reading_rows(self) -> dict[str, str]:
        """Return the summary's rows on the log's columns, and on what was assumed."""
        return Reading(self.columns, self.ignored, list(self.assumed)).rows()

    def plot(self) -> "Picture":
        """Draw the weights, and every estimate beside the interval and the log's own return."""
        from labkit.ope.report import plots

        return plots.report_figure(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write all but `ratio_at` to one file, which `lk.load` reads."""
        fields = {name: value for name, value in vars(self).items() if name != "ratio_at"}
        storage.write(path, {"type": "report", "report": fields})


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(ResultWithWarnings):
    """Policies that were evaluated on one log."""

    reports: Mapping[Any, Report]
    margins: Mapping[tuple[Any, Any], Sequence[float]]  # below and above each difference

    @property
    def order(self) -> list[Any]:
        """The names, best first."""
        return sorted(self.reports, key=lambda name: -self.reports[name].expected_return)

    def difference(self, a: Any, b: Any) -> tuple[float, float, float]:
        """Return a's return minus b's, and its interval. Sampling error that they share cancels."""
        for name in (a, b):
            if name not in self.reports:
                raise ValueError(f"no policy is named {name!r}: there are {list(self.reports)}")
        lead = self.reports[a].expected_return - self.reports[b].expected_return
        below, above = self.margins.get((a, b), (0, 0))
        return lead, lead - below, lead + above

    def _is_tie(self, better: Any, worse: Any) -> bool:
        _, low, _ = self.difference(better, worse)
        return low <= 0

    @property
    def ties(self) -> list[tuple[Any, Any]]:
        """The neighbours in the order that cannot be told apart."""
        return [pair for pair in itertools.pairwise(self.order) if self._is_tie(*pair)]

    @property
    def warnings(self) -> list[str]:  # type: ignore[override]
        """Each warning once, after the policies that it concerns."""
        concerned: dict[str, list[str]] = {}
        for name in self.order:
            for warning in self.reports[name].warnings:
                concerned.setdefault(warning, []).append(str(name))
        return [f"[{', '.join(names)}] {warning}" for warning, names in concerned.items()]

    @property
    def note(self) -> str:  # type: ignore[override]
        best = self.reports[self.order[0]]
        reading = [
            f"{name.capitalize()}: {text.rstrip('.')}."
            for name, text in best.reading_rows().items()
        ]
        return " ".join([best.note, *reading])

    def _describe_lead(self, better: Any, worse: Any) -> str:
        if self._is_tie(better, worse):
            verdict = "cannot be told apart"
        elif self.reports[better].warnings or self.reports[worse].warnings:
            verdict = "clear, but see the warnings"
        else:
            verdict = "clear"
        lead, low, high = self.difference(better, worse)
        return f"{format_estimate(lead, (low, high))} ({format_interval((low, high))}): {verdict}"

    def _table(self) -> Table:
        order = self.order
        leads = [self._describe_lead(*pair) for pair in itertools.pairwise(order)]
        rows = []
        for name, lead in zip(order, [*leads, ""], strict=True):
            report = self.reports[name]
            estimate = format_estimate(report.expected_return, report.interval)
            interval = format_interval(report.interval)
            rows.append([str(name), estimate, interval, len(report.warnings), lead])
        interval_name = f"{100 * report.level:g}% interval"
        header = ["policy", report.quantity, interval_name, "warnings", "lead over the next"]
        return Table(f"Policies, best first. The log: {report.reading}", header, rows)

    def plot(self) -> "Picture":
        """Draw each policy's estimate and interval, best first. Those with warnings are marked."""
        from labkit.ope.report import plots

        return plots.ranking_figure(self)
