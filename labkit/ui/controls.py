"""Sliders, menus and other controls.

A `Control` is not yet a widget. It is a function that makes one, from the name of an argument and
its initial value. So one control, such as `GAMMA`, can be used by many panels.
"""

import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ipywidgets as widgets
import numpy as np
import traitlets

from labkit import method_registry, methods
from labkit._util import checks
from labkit.method_registry import PAPER_METHODS, Method
from labkit.ui.sliders import LinearSlider, ListSlider, LogSlider, WholeSlider
from labkit.ui.values import is_same

__all__ = [
    "CRITERION",
    "DECAY",
    "FEATURES",
    "GAMMA",
    "LAMBDA",
    "LEARNING_RATE",
    "METHOD",
    "NONLINEARITY",
    "RIDGE",
    "MethodCheckboxes",
    "Player",
    "int_slider",
    "log_slider",
    "menu",
    "menu_of",
    "selection_slider",
    "slider",
    "switch",
    "whole_log_slider",
]

Control = Callable[[str, Any], Any]

LABEL_WIDTH = "104px"  # the same for every control, so that they line up in columns
END_ROUNDING = 1e-9  # a log slider's end is a power, so it is not exactly the number that was given
LOG_RANGE_STEPS = 32  # few enough to cross with the arrow keys
PLAYER_INTERVAL = 120  # milliseconds for which each step is shown
IS_PLAYING = "playing" if hasattr(widgets.Play, "playing") else "_playing"  # in ipywidgets 8 and 7


def _labelled(label: str) -> dict[str, Any]:
    """Return the arguments that give a widget this label."""
    return {"description": label, "style": {"description_width": LABEL_WIDTH}}


# Kinds of control


def slider(label: str, low: float, high: float, step: float) -> Control:
    """Return a slider from `low` to `high`."""

    def build(name: str, value: Any) -> Any:
        value = checks.number(name, value, low, high)
        return LinearSlider(value=value, min=low, max=high, step=step, **_labelled(label))

    return build


def int_slider(label: str, low: int, high: int, step: int = 1) -> Control:
    """Return a slider over the whole numbers from `low` to `high`."""

    def build(name: str, value: Any) -> Any:
        value = checks.count(name, value, low, high)
        if (value - low) % step:  # the browser would move it to the nearest step
            raise ValueError(f"{name} must be {low} plus a multiple of {step}, not {value}")
        return WholeSlider(value=value, min=low, max=high, step=step, **_labelled(label))

    return build


def log_slider(label: str, low: int, high: int, step: float = 0.5, base: int = 2) -> Control:
    """Return a slider from `base ** low` to `base ** high`, whose exponent moves by `step`."""

    def build(name: str, value: Any) -> Any:
        value = checks.number(name, value, float(base) ** low, float(base) ** high)
        return LogSlider(value=value, base=base, min=low, max=high, step=step, **_labelled(label))

    return build


def log_range(label: str, low: float, high: float) -> Control:
    """Return a log slider between any two positive numbers. Its steps are fitted to its value."""

    def build(name: str, value: Any) -> Any:
        value = checks.number(name, value, low * (1 - END_ROUNDING), high * (1 + END_ROUNDING))
        step = math.log2(high / low) / LOG_RANGE_STEPS
        distance = math.log2(value / low)
        if distance > 0:  # so that the handle can come back to this value
            step = distance / max(1, round(distance / step))
        limits = {"min": math.log2(low), "max": math.log2(high)}
        return LogSlider(value=value, base=2, step=step, **limits, **_labelled(label))

    return build


def whole_log_slider(label: str, low: int, high: int) -> Control:
    """Return a slider over whole numbers such as 10, 20, 50 and 100, from `low` to `high`."""

    def build(name: str, value: Any) -> Any:
        value = checks.count(name, value, low, high)
        powers = range(len(str(high)))
        round_numbers = [digit * 10**power for power in powers for digit in (1, 2, 5)]
        values = {low, value, high, *(each for each in round_numbers if low < each < high)}
        return ListSlider(sorted(values), value, is_whole=True, **_labelled(label))

    return build


def selection_slider(label: str, values: Sequence[float]) -> Control:
    """Return a slider over a list of values. Unlike a log slider, it can include 0."""

    def build(name: str, value: Any) -> Any:
        value = checks.number(name, value, min(values), max(values))
        is_whole = all(isinstance(each, int) for each in values)
        return ListSlider(values, value, is_whole, **_labelled(label))

    return build


def menu(label: str, options: Sequence[str] | Mapping[str, str]) -> Control:
    """Return a drop-down menu. `options` is a list of values, or maps each value to its text."""
    texts = options if isinstance(options, Mapping) else {option: option for option in options}

    def build(name: str, value: Any) -> Any:
        value = checks.choice(name, value, texts)
        entries = [(text, option) for option, text in texts.items()]
        return widgets.Dropdown(options=entries, value=value, **_labelled(label))

    return build


def menu_of(label: str, options: Sequence[tuple[str, Any]]) -> Control:
    """Return a drop-down menu of any objects. Each option is a text and its value."""

    def build(name: str, value: Any) -> Any:
        for index, (_, option) in enumerate(options):
            is_float = isinstance(option, float) and isinstance(value, float)
            # 0.3 should find linspace's 0.30000000000000004.
            if is_same(option, value) or (is_float and math.isclose(option, value)):
                menu = widgets.Dropdown(options=options, equals=is_same, **_labelled(label))
                menu.index = index
                return menu
        texts = ", ".join(text for text, _ in options)
        raise ValueError(f"{name} must be one of {texts}, not {reprlib.repr(value)}")

    return build


def switch(label: str, tooltip: str = "") -> Control:
    """Return a button that is either on or off."""

    def build(name: str, value: Any) -> Any:
        return widgets.ToggleButton(checks.boolean(name, value), description=label, tooltip=tooltip)

    return build


# Widgets that ipywidgets does not have


class Player(widgets.HBox):
    """A slider over steps, with buttons that play them, and that go one back or one forward.

    The steps are 0 to `last`, or those in a list. Any other value moves to the nearest of them.
    """

    value = traitlets.Int()

    def __init__(
        self, name: str, value: Any, last: int = 0, steps: Sequence[int] = (), label: str = "step t"
    ) -> None:
        self._steps = np.array(steps or range(last + 1))
        self._slider = selection_slider(label, self._steps.tolist())(name, value)
        self._play = widgets.Play(
            max=len(self._steps) - 1, interval=PLAYER_INTERVAL, show_repeat=False
        )
        back = widgets.Button(description="−1", tooltip="One position back")
        forward = widgets.Button(description="+1", tooltip="One position forward")
        back.on_click(lambda _button: self._move(-1))
        forward.on_click(lambda _button: self._move(1))
        super().__init__([self._slider.with_readout(), back, forward, self._play])
        self.add_class("lk-controls").add_class("lk-player")
        self.value = self._slider.value
        self._show()
        self.observe(self._show, "value")
        self._slider.observe(self._on_slider, "value")
        self._play.observe(self._on_tick, "value")

    def pause(self) -> None:
        """Stop playing."""
        setattr(self._play, IS_PLAYING, False)

    def _position(self, step: int) -> int:
        return int(abs(self._steps - step).argmin())

    @traitlets.validate("value")
    def _nearest_step(self, proposal: Any) -> int:
        return int(self._steps[self._position(proposal.value)])

    def _show(self, _change: Any = None) -> None:
        self._slider.value = self.value
        self._play.value = self._position(self.value)

    def _on_slider(self, change: Any) -> None:
        self.value = change.new
        self._show()

    def _move(self, positions: int) -> None:
        self.pause()
        position = np.clip(self._position(self.value) + positions, 0, self._play.max)
        self.value = int(self._steps[position])

    def _on_tick(self, change: Any) -> None:
        # The timer runs in the browser, so a tick can arrive after a pause. It is then undone.
        rewound_or_ended = change.new in (0, self._play.max)
        if getattr(self._play, IS_PLAYING) or rewound_or_ended:
            self.value = int(self._steps[change.new])
        self._play.value = self._position(self.value)


def _method_key(method: Method) -> str | Method:
    """Return a control's value for a method: its name if it is built in."""
    return method.name if method in method_registry.METHODS.values() else method


def method_menu(name: str, value: Any) -> Any:
    """Return a menu of the paper's three methods, and of any other that is the initial value."""
    chosen = method_registry.find(value)
    offered = dict.fromkeys([*method_registry.find_all(PAPER_METHODS), chosen])
    options = [(method.label, _method_key(method)) for method in offered]
    return menu_of("method", options)(name, _method_key(chosen))


class MethodCheckboxes(widgets.HBox):
    """A checkbox for each of the paper's three methods, and for any other in the initial value.

    Its value is a tuple of the selected methods. A built-in method appears there by name.
    """

    value = traitlets.Tuple()

    def __init__(self, name: str, value: Any) -> None:
        selected = method_registry.find_all(value)
        self._checkboxes = {}
        for method in dict.fromkeys(method_registry.find_all(PAPER_METHODS) + selected):
            self._checkboxes[_method_key(method)] = widgets.Checkbox(
                method in selected, description=method.label, indent=False, layout={"width": "auto"}
            )
        super().__init__(list(self._checkboxes.values()), layout={"flex_flow": "row wrap"})
        self.add_class("lk-methods")
        self._update_value()
        self.observe(self._update_checkboxes, "value")
        for checkbox in self._checkboxes.values():
            checkbox.observe(self._update_value, "value")

    def _update_value(self, _change: Any = None) -> None:
        self.value = tuple(key for key, checkbox in self._checkboxes.items() if checkbox.value)

    def _update_checkboxes(self, change: Any) -> None:
        for key, checkbox in self._checkboxes.items():
            checkbox.value = key in change.new


# The controls that several panels use

GAMMA = slider("discount γ", 0, 1, step=0.01)
LAMBDA = slider("penalty λ", 0, 4, step=0.1)
LEARNING_RATE = log_slider("learning rate", -12, 0)
DECAY = slider("decay", 0, 1, step=0.05)
RIDGE = selection_slider(
    "ridge ξ", [0, 1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]
)
FEATURES = menu("features", ["tabular", "linear"])
NONLINEARITY = menu("nonlinearity", list(methods.NONLINEARITIES))
METHOD = method_menu
CRITERION = menu("choose by", {"auc": "area under the curve", "final": "final error"})
