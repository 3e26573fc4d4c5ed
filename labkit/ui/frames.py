"""The `Frame` that a panel's function returns, and how pinned frames are drawn over it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from labkit.plots.charts import Axis, Chart, Curve, Mark, Style
from labkit.ui.show_code import Call
from labkit.ui.values import describe_values, is_same

PIN_MARKERS = ("o", "s", "^", "D")
MAX_PINS = len(PIN_MARKERS)  # so that each pin has its own marker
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
    warnings: Sequence[str] = ()  # they stand out, between the headline and the notes
    # A user's own figure is shown in place of the charts, which then only hold its data.
    figure: Figure | None = None
    pinned_curves: Sequence[Sequence[Curve]] = ()  # to draw on each of that figure's axes
    uses_pyplot: bool = False  # which works only on the thread that runs the notebook's code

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
    """Return the current frame, with the curves of each pin and a note for each."""
    frame = current.frame
    notes = list(frame.notes)
    labels = []
    for number, pin in enumerate(pins, start=1):
        difference = _describe_difference(pin.values, current.values)
        labels.append(f"pin {number}: {difference}")
        # A headline that begins "γ = 0.2. " would repeat the difference.
        headline = pin.frame.headline.removeprefix(f"{difference}. ")
        notes.append(f"\nPin {number} ({difference}): {headline}")

    pinned_frames = [pin.frame for pin in pins]
    if frame.figure is not None:
        curves = [_pins_of_chart(i, pinned_frames, labels) for i in range(len(frame.charts))]
        return replace(frame, pinned_curves=curves, notes=notes)

    # Our own figures have their pins in the first chart.
    chart, *other_charts = frame.charts
    x = chart.x
    y = chart.y
    for pinned in pinned_frames:
        for pinned_chart in pinned.charts[:1]:
            x = _covering(x, pinned_chart.x)
            y = _covering(y, pinned_chart.y)
    marks = [*_pins_of_chart(0, pinned_frames, labels), *chart.marks]
    chart = replace(chart, x=x, y=y, marks=marks)
    return replace(frame, charts=[chart, *other_charts], notes=notes)


def _covering(axis: Axis, other: Axis) -> Axis:
    """Return an axis that also covers the other's range, if the two measure the same thing."""
    if (other.label, other.scale) != (axis.label, axis.scale):
        return axis
    wider = other if other.high > axis.high else axis
    return wider._replace(low=min(axis.low, other.low))


def _describe_difference(pinned: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """Return the pinned values that differ from the current ones, as text."""
    different = {}
    for name, value in pinned.items():
        if not is_same(value, current.get(name)):
            different[name] = value
    return describe_values(different) or "the current settings"


def _pins_of_chart(index: int, pins: Sequence[Frame], labels: Sequence[str]) -> list[Curve]:
    """Return the pins' curves for the chart with this index, and a legend entry for each pin."""
    curves: list[Curve] = []
    for pin, label, marker in zip(pins, labels, itertools.cycle(PIN_MARKERS)):
        if index < len(pin.charts):
            curves += _pinned_curves(pin.charts[index].marks, label, marker)
    return curves


def _thin(style: Style, marker: str) -> Style:
    return style._replace(linewidth=1.2, marker=marker, markevery=0.12, fillstyle="none")


def _pinned_curves(marks: Iterable[Mark], label: str, marker: str) -> Iterator[Curve]:
    """Yield pale copies of the runs' curves and divergence crosses, and then a legend entry."""
    for mark in marks:
        if not isinstance(mark, Curve) or mark.is_reference:
            continue
        if mark.style.linestyle:
            style = _thin(mark.style, marker)
        else:  # dots, or the crosses where seeds diverged
            style = mark.style._replace(fillstyle="none")
        pale = style._replace(alpha=0.6)
        yield Curve(f"{mark.label}, {label}", mark.x, mark.y, pale, in_legend=False)
    yield Curve(label, [], [], _thin(PIN_LEGEND_STYLE, marker))
