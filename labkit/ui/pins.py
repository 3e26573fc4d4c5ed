"""Pins: earlier settings of a panel, whose curves are drawn over the present ones."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from labkit.plots.charts import Axis, Bars, Curve, Mark, Style
from labkit.ui.frames import ComputedFrame, Frame
from labkit.ui.users_figures import require_data
from labkit.ui.values import describe_values, is_same

PIN_MARKERS = ("o", "s", "^", "D")
MAX_PINS = len(PIN_MARKERS)  # so that each pin has its own marker
PIN_LEGEND_STYLE = Style("#555555")  # grey, as a pin's curves have their methods' colours
TOO_MANY_PINS = f"A panel keeps at most {MAX_PINS} pins, so the oldest was dropped."

Values = Mapping[str, Any]


class Pins:
    """The pinned settings of one panel. `frames_of` computes the frames of some settings."""

    def __init__(
        self, frames_of: Callable[[Values], Iterable[Frame]], pinned: Iterable[Values]
    ) -> None:
        self._frames_of = frames_of
        self._pinned = list(pinned)
        self._finished: list[ComputedFrame] = []  # the frame that was pinned last, if it had ended
        self.shown: list[ComputedFrame] = []  # those in the present picture

    def add(self, values: Values, current: ComputedFrame) -> str | None:
        """Pin these settings. Return a message if an older pin is dropped."""
        self._finished = [current] if current.frame.progress == 1 else []
        pinned = [*self._pinned, values]
        self._pinned = pinned[-MAX_PINS:]
        return TOO_MANY_PINS if len(pinned) > MAX_PINS else None

    def clear(self) -> None:
        self._pinned = []

    def compute(self) -> list[ComputedFrame]:
        """Return the last frame of each pin. It is computed only if it is not shown yet."""
        return [self._compute_one(values) for values in self._pinned]

    def _compute_one(self, values: Values) -> ComputedFrame:
        for pin in [*self.shown, *self._finished]:
            if is_same(pin.values, values):
                return pin
        *_, last_frame = self._frames_of(values)
        require_data(last_frame, "pinned")
        return ComputedFrame(values, last_frame)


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
        if pins:
            require_data(frame, "drawn with pins")
        curves = [_pins_of_chart(i, pinned_frames, labels) for i in range(len(frame.charts))]
        return replace(frame, pinned_curves=curves, notes=notes)

    charts = list(frame.charts)
    for index in frame.pinned_charts:
        chart = charts[index]
        x = chart.x
        y = chart.y
        for pinned in pinned_frames:
            for pinned_chart in pinned.charts[index : index + 1]:
                x = _covering(x, pinned_chart.x)
                y = _covering(y, pinned_chart.y)
        marks = [*_pins_of_chart(index, pinned_frames, labels), *chart.marks]
        charts[index] = replace(chart, x=x, y=y, marks=marks)
    return replace(frame, charts=charts, notes=notes)


def _covering(axis: Axis, other: Axis) -> Axis:
    """Return an axis that also covers the other's range, if the two measure the same thing."""
    if (other.label, other.scale) != (axis.label, axis.scale) or other == axis:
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
        if isinstance(mark, Bars):
            style = PIN_LEGEND_STYLE._replace(marker=marker, fillstyle="none").dots()
        elif mark.style.linestyle:
            style = _thin(mark.style, marker)
        else:  # dots, or the crosses where seeds diverged
            style = mark.style._replace(fillstyle="none")
        pale = style._replace(alpha=0.6)
        yield Curve(f"{mark.label}, {label}", mark.x, mark.y, pale, in_legend=False)
    yield Curve(label, [], [], _thin(PIN_LEGEND_STYLE, marker))
