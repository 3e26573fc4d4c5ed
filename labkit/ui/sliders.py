"""Sliders that can hold any number in their range, and a readout in which one can be typed.

ipywidgets' own readout ignores a number unless Enter follows it, and reads "1/16" as 1. Its sliders
move every value to a step. Here only the handle moves to the nearest step, and the value stays.
"""

import html
import math
import re
from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets
import numpy as np
import traitlets

from labkit._util import checks
from labkit._util.display import EXACT_DIGITS, format_exactly, shorten

THOUSANDS = re.compile(r"\b(?<!\.)[1-9]\d{0,2}(,\d{3})+\b")  # any other comma is a decimal one
MAX_QUOTED_LENGTH = 16  # characters of a rejected entry, so that the message fits under a slider
STEP_TOLERANCE = 1e-6  # a value this near to a step, in steps, is on it but for rounding


def parse_number(text: str, is_whole: bool = False) -> float:
    """Return the number in a text such as "0.5", "0,5", "2,500", "1e-4" or "1/16", or else NaN."""
    text = THOUSANDS.sub(lambda match: match[0].replace(",", ""), text)
    text = text.replace("−", "-").replace(" ", "").replace(",", ".")
    numerator, slash, denominator = text.partition("/")
    try:
        if slash:
            return float(numerator) / float(denominator)
        return float(text if is_whole else f"{float(text):.{EXACT_DIGITS}g}")
    except (ValueError, ZeroDivisionError):
        return math.nan


def _nearest_position(position: float, last: float) -> int:
    """Round a position, in steps. A value short of an end stays off it, so a key can reach it."""
    last = math.floor(last + STEP_TOLERANCE)
    if STEP_TOLERANCE < position < last - STEP_TOLERANCE and last > 1:
        return min(max(round(position), 1), last - 1)
    return min(round(position), last)


class Slider:
    """What all these sliders share. `readout_box` shows the value, and takes a new one."""

    value: Any
    is_whole = False  # whether the values are whole numbers

    def __init__(self, **options: Any) -> None:
        slider: Any = self
        super().__init__(readout=False, **options)  # type: ignore[call-arg]
        self.readout_box = widgets.Text(continuous_update=False)  # sends on Enter, Tab or a click
        self.readout_box.tooltip = slider.description  # not an argument in ipywidgets 7
        self.readout_box.add_class("lk-readout")
        self.complaint = widgets.HTML().add_class("lk-complaint")
        self._update_readout()
        self.readout_box.observe(self._on_typed, "value")
        slider.observe(self._update_readout, "value")

    def with_readout(self) -> Any:
        """Return a widget that shows the slider and its readout side by side."""
        return widgets.HBox([self, self.readout_box, self.complaint]).add_class("lk-slider")

    def _text(self) -> str:
        return f"{self.value:,}" if self.is_whole else format_exactly(self.value)

    def _update_readout(self, _change: Any = None) -> None:
        self.readout_box.value = self._text()
        self._complain("")

    def _complain(self, text: str) -> None:
        self.complaint.value = text and f'<div role="alert">{html.escape(text)}</div>'
        self.complaint.layout.display = None if text else "none"

    def _on_typed(self, change: Any) -> None:
        if change.new == self._text():
            return
        typed = parse_number(change.new, self.is_whole)
        if math.isfinite(typed):
            self.value = self._allowed(typed)  # past either end, it becomes that end
        self._update_readout()
        quoted = f"“{shorten(change.new, MAX_QUOTED_LENGTH)}”"
        if not math.isfinite(typed):
            self._complain(f"{quoted} is not a number. Kept {self._text()}.")
        elif not math.isclose(self.value, typed):
            self._complain(f"{quoted} is not on the slider. Used {self._text()}.")

    def _allowed(self, typed: float) -> float:
        return typed


def _to_browser(value: float, slider: Any) -> float:
    return slider.nearest_step(value)


def _from_browser(position: float, slider: Any) -> float:
    """The browser also reports a position that it was just given. That is not a move."""
    position = slider.nearest_step(position)
    return slider.value if position == slider.nearest_step(slider.value) else position


def _value_trait() -> Any:
    return traitlets.CFloat(1.0).tag(sync=True, to_json=_to_browser, from_json=_from_browser)


class LinearSlider(Slider, widgets.FloatSlider):
    """A slider with even steps."""

    value = _value_trait()

    def nearest_step(self, value: float) -> float:
        last = (self.max - self.min) / self.step
        n_steps = _nearest_position((value - self.min) / self.step, last)
        # The rounding turns 0.30000000000000004 into 0.3, at any scale.
        decimals = 9 - math.floor(math.log10(self.step))
        return min(round(self.min + n_steps * self.step, decimals), self.max)


class LogSlider(Slider, widgets.FloatLogSlider):
    """A slider whose exponent has even steps."""

    value = _value_trait()

    def nearest_step(self, value: float) -> float:
        last = (self.max - self.min) / self.step
        n_steps = _nearest_position((math.log(value, self.base) - self.min) / self.step, last)
        return self.base ** min(round(self.min + n_steps * self.step, 12), self.max)


class WholeSlider(Slider, widgets.IntSlider):
    """A slider over whole numbers. It holds only its steps."""

    is_whole = True

    def _allowed(self, typed: float) -> float:
        n_steps = round((min(typed, self.max) - self.min) / self.step)
        return self.min + self.step * min(n_steps, (self.max - self.min) // self.step)


class ListSlider(Slider, widgets.SelectionSlider):
    """A slider whose steps are a list of numbers, in order. Unlike a log slider, it can reach 0.

    The three handlers replace those of ipywidgets, which allow only the listed values.
    """

    index: int

    def __init__(
        self, steps: Sequence[float], value: float, is_whole: bool, **options: Any
    ) -> None:
        self._steps = steps
        self.is_whole = is_whole
        labels = [f"{step:,}" if is_whole else format_exactly(step) for step in steps]
        super().__init__(options=list(zip(labels, steps, strict=True)), **options)
        self.value = value

    def _nearest_index(self) -> int:
        indices = range(len(self._steps))
        return _nearest_position(float(np.interp(self.value, self._steps, indices)), indices[-1])

    @traitlets.validate("value")
    def _validate_value(self, proposal: Any) -> float:
        value = checks.number(self.description, proposal.value, low=-math.inf)
        value = min(max(value, self._steps[0]), self._steps[-1])
        return round(value) if self.is_whole else float(value)

    @traitlets.observe("value")
    def _propagate_value(self, _change: Any) -> None:
        self.index = self._nearest_index()

    @traitlets.observe("index")
    def _propagate_index(self, change: Any) -> None:
        if change.new != self._nearest_index():
            self.value = self._steps[change.new]
        self.label = self.options[change.new][0]
