"""The controls that panels share. Each is a function from a name and a first value to a widget."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ipywidgets as widgets
import numpy as np
import traitlets

from labkit import methods
from labkit._util import checks
from labkit.methods import PAPER_METHODS, Method

Control = Callable[[str, Any], Any]


def _look(label: str) -> dict[str, Any]:
    return {"description": label, "style": {"description_width": "104px"}}


def _on_a_step(position: float) -> bool:
    """The browser moves any other first value to the nearest step, so those get `stops`."""
    return abs(position - round(position)) < 1e-6


def slider(label: str, low: float, high: float, step: float) -> Control:
    def build(name: str, value: Any) -> Any:
        value = checks.number(name, value, low, high)
        if not _on_a_step((value - low) / step):
            return stops(label, np.arange(low, high + step / 2, step).round(9).tolist())(
                name, value
            )
        readout = f".{math.ceil(-math.log10(step) - 1e-9)}f"
        return widgets.FloatSlider(
            value, min=low, max=high, step=step, readout_format=readout, **_look(label)
        )

    return build


def whole(label: str, low: int, high: int) -> Control:
    return lambda name, value: widgets.IntSlider(
        checks.count(name, value, low, high), min=low, max=high, **_look(label)
    )


def rate(label: str, low: int, high: int, step: float = 0.5, base: int = 2) -> Control:
    """A log-scale slider from base^low to base^high."""

    def build(name: str, value: Any) -> Any:
        value = checks.number(name, value, float(base) ** low, float(base) ** high)
        if not _on_a_step((math.log(value, base) - low) / step):
            return stops(label, (base ** np.arange(low, high + step / 2, step)).tolist())(
                name, value
            )
        return widgets.FloatLogSlider(
            value, base=base, min=low, max=high, step=step, readout_format=".3", **_look(label)
        )

    return build


class Stops(widgets.SelectionSlider):
    """A slider over listed values. A number typed beside it joins them."""

    value: float
    options: Sequence[tuple[str, float]]

    def __init__(self, label: str, values: Sequence[float], value: float) -> None:
        self._listed = values
        # Its own readout can be typed into, but the front end never passes that on.
        super().__init__(options=self._with(value), value=value, readout=False, **_look(label))
        self.readout_box = widgets.Text(continuous_update=False, tooltip=label)
        self._echo()
        self.readout_box.observe(self._typed, "value")
        self.observe(self._echo, "value")

    def _with(self, *extra: float) -> list[tuple[str, float]]:
        return [(f"{each:.3g}", float(each)) for each in sorted({*self._listed, *extra})]

    def _echo(self, _: Any = None) -> None:
        self.readout_box.value = f"{self.value:.3g}"

    def _typed(self, change: Any) -> None:
        with contextlib.suppress(ValueError):
            if change.new != f"{self.value:.3g}" and math.isfinite(typed := float(change.new)):
                typed = min(max(float(f"{typed:.3g}"), min(self._listed)), max(self._listed))
                self.options = self._with(typed, *(value for _, value in self.options))
                self.value = typed
        self._echo()

    def with_readout(self) -> Any:
        return widgets.HBox([self, self.readout_box]).add_class("lk-stops")


def stops(label: str, values: Sequence[float]) -> Control:
    """A slider over listed values, for ranges that hold both 0 and several powers of ten."""
    low, high = min(values), max(values)
    return lambda name, value: Stops(label, values, checks.number(name, value, low, high))


def menu(label: str, options: Sequence[str] | Mapping[str, str]) -> Control:
    """A choice of names, which a mapping can give other words to show."""
    shown = options if isinstance(options, Mapping) else {name: name for name in options}
    return lambda name, value: widgets.Dropdown(
        options=[(words, key) for key, words in shown.items()],
        value=checks.choice(name, value, shown),
        **_look(label),
    )


def switch(label: str, tooltip: str = "") -> Control:
    return lambda name, value: widgets.ToggleButton(bool(value), description=label, tooltip=tooltip)


class Player(widgets.HBox):
    """A slider over an episode's steps, with a play button."""

    value = traitlets.Int()

    def __init__(self, name: str, value: Any, last: int) -> None:
        position = whole("step t", 0, last)(name, value)
        self._play = widgets.Play(position.value, max=last, interval=120, show_repeat=False)
        super().__init__([position, self._play])
        self.add_class("lk-controls")
        traitlets.link((position, "value"), (self, "value"))
        traitlets.dlink((position, "value"), (self._play, "value"))
        self._play.observe(self._tick, "value")

    def _tick(self, change: Any) -> None:
        """The browser keeps the time, so a step can still be on its way after a pause."""
        rewound_or_ended = change.new in (0, self._play.max)
        if self._play.playing or rewound_or_ended:
            self.value = change.new
        self._play.value = self.value

    def pause(self) -> None:
        self._play.playing = False


class MethodBoxes(widgets.HBox):
    """A checkbox for each of the three methods, and for any other among the first value."""

    value = traitlets.Tuple()

    def __init__(self, name: str, value: Any) -> None:
        given = [value] if isinstance(value, str | Method) or callable(value) else value
        chosen = methods.find_all(given)
        offered = dict.fromkeys([*map(methods.find, PAPER_METHODS), *chosen])
        self._boxes = {
            method.name if method in methods.METHODS.values() else method: widgets.Checkbox(
                method in chosen, description=method.label, indent=False, layout={"width": "auto"}
            )
            for method in offered
        }
        super().__init__(list(self._boxes.values()), layout={"flex_flow": "row wrap"})
        self.add_class("lk-methods")
        self._read()
        self.observe(self._write, "value")
        for box in self._boxes.values():
            box.observe(self._read, "value")

    def _read(self, _: Any = None) -> None:
        self.value = tuple(method for method, box in self._boxes.items() if box.value)

    def _write(self, change: Any) -> None:
        for method, box in self._boxes.items():
            box.value = method in change.new


GAMMA = slider("γ discount", 0, 1, 0.01)
LAMBDA = slider("λ normalising", 0, 4, 0.1)
LEARNING_RATE = rate("learning rate", -12, 0)
DECAY = slider("decay", 0, 1, 0.05)
RIDGE = stops(
    "ξ ridge", [0, 1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]
)
FEATURES = menu("features", ["tabular", "linear"])
NONLINEARITY = menu("nonlinearity", list(methods.NONLINEARITIES))
METHOD = menu("method", {name: methods.METHODS[name].label for name in PAPER_METHODS})
CRITERION = menu("judge by", {"auc": "area under the curve", "final": "final error"})
