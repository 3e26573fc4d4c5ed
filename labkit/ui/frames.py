"""The `Frame` that a panel's function returns, and how pinned frames are drawn over it."""

import itertools
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from labkit.plots.charts import Chart, Curve, Mark, Style
from labkit.ui.controls import describe_values, plain_value
from labkit.ui.show_code import Call

PIN_MARKERS = ("o", "s", "^", "D")
MAX_PINS = len(PIN_MARKERS)  # so that each pin has its own marker
PIN_LABEL_WIDTH = 50  # characters, so that two pins fit in one row of the legend
PIN_LEGEND_STYLE = Style("#555555")  # grey, as a pin's curves have their methods' colours


@dataclass(frozen=True)
class Frame:
    """What a panel shows at one moment: charts side by side, and text below them."""

    charts: Sequence[Chart]
    headline: str  # the main result, in one line. nbval compares it, so give it few digits
    notes: Sequence[str] = ()  # sentences that follow the headline
    code: Call | Sequence[Call] = ()  # for "Show code": the calls that give the charts' numbers
    progress: float = 1.0  # below 1 if another frame will follow
    stopped: str = "Stopped before the end."  # the headline if the user stops the panel here
    # For the CSV: the settings of any series that did not use the controls' values, by its label.
    settings_by_series: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def final_headline(self) -> str:
        """The headline to show if no other frame follows."""
        return self.stopped if self.progress < 1 else self.headline


class ComputedFrame(NamedTuple):
    """A frame, and the values of the panel's arguments that gave it."""

    values: Mapping[str, Any]
    frame: Frame


def iterate(result: Frame | Iterable[Frame]) -> Iterator[Frame]:
    """Return an iterator over the one frame, or the several, that a panel's function gave."""
    if isinstance(result, Frame):
        return iter([result])
    return iter(result)


def with_pins(current: ComputedFrame, pins: Sequence[ComputedFrame]) -> Frame:
    """Return the current frame, with each pin's curves in its first chart and a note for each."""
    chart, *other_charts = current.frame.charts
    notes = list(current.frame.notes)
    pinned_curves: list[Curve] = []
    y = chart.y
    markers = itertools.cycle(PIN_MARKERS)
    for number, pin in enumerate(pins, start=1):
        pinned_chart = pin.frame.charts[0]
        y = y._replace(low=min(y.low, pinned_chart.y.low), high=max(y.high, pinned_chart.y.high))

        difference = _describe_difference(pin.values, current.values)
        label = textwrap.shorten(f"pin {number}: {difference}", PIN_LABEL_WIDTH)
        pinned_curves += _pinned_curves(pinned_chart.marks, label, next(markers))
        # A headline that begins "γ = 0.2. " would repeat the difference.
        headline = pin.frame.headline.removeprefix(f"{difference}. ")
        notes.append(f"\nPin {number} ({difference}): {headline}")
    chart = replace(chart, y=y, marks=[*pinned_curves, *chart.marks])
    return replace(current.frame, charts=[chart, *other_charts], notes=notes)


def _describe_difference(pinned: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """Return the pinned values that differ from the current ones, as text."""
    different = {}
    for name, value in pinned.items():
        if plain_value(value) != plain_value(current[name]):
            different[name] = value
    return describe_values(different) or "the current settings"


def _thin(style: Style, marker: str) -> Style:
    return style._replace(linewidth=1.2, marker=marker, markevery=0.12, fillstyle="none")


def _pinned_curves(marks: Iterable[Mark], label: str, marker: str) -> Iterator[Curve]:
    """Yield pale copies of the runs' curves and divergence crosses, and then a legend entry."""
    for mark in marks:
        if not isinstance(mark, Curve):
            continue
        if mark.band is not None:  # a mean over seeds
            style = _thin(mark.style, marker)
        elif not mark.style.linestyle:  # the crosses where seeds diverged
            style = mark.style._replace(fillstyle="none")
        else:  # a reference line, such as the naive error
            continue
        pale = style._replace(alpha=0.6)
        yield Curve(f"{mark.label}, {label}", mark.x, mark.y, pale, in_legend=False)
    yield Curve(label, [], [], _thin(PIN_LEGEND_STYLE, marker))
