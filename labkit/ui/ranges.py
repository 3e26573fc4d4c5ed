"""Controls for a user's arguments: from the range that they give, or else from the default."""

import math
import numbers
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from labkit import method_registry
from labkit._util import checks
from labkit._util.display import format_value
from labkit.solvers.settings import check_parameter
from labkit.ui import controls
from labkit.ui.controls import Control
from labkit.ui.values import plain_value

MIN_STEPS = 50  # a slider's step is the largest power of ten that gives it this many
LOG_SPAN = 100  # a positive range whose ends differ by this factor gets a log slider
AROUND_FACTOR = 16  # with no range, a slider reaches this many times above and below its value
MAX_OPTIONS = 1000  # in a menu; more cannot be looked through
MAX_STEPS = 100_000  # of a slider; far more than it has pixels


class Choice(NamedTuple):
    """A control, and the value that it opens on if its argument has no default."""

    control: Any  # a `Control`, or None for an argument that the user cannot change
    value: Any


LAB_SLIDERS = {
    "gamma": Choice(controls.GAMMA, 0.9),
    "lam": Choice(controls.LAMBDA, 1.0),
    "lr": Choice(controls.LEARNING_RATE, 1 / 32),
    "ridge": Choice(controls.RIDGE, 0.0),
}
LABELS = {"gamma": "discount γ", "lam": "penalty λ", "lr": "learning rate", "ridge": "ridge ξ"}


def _is_bool(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not _is_bool(value)


def _float_slider(label: str, low: float, high: float, step: float | None = None) -> Choice:
    if step is None and low > 0 and high / low >= LOG_SPAN:
        return Choice(controls.log_range(label, low, high), math.sqrt(low * high))
    if step is None:
        step = 10.0 ** math.floor(math.log10((high - low) / MIN_STEPS))
    middle = low + step * ((high - low) // step // 2)
    return Choice(controls.slider(label, low, high, step), middle)


def _slider(name: str, label: str, limits: tuple[Any, ...], default: Any) -> Choice:
    if len(limits) not in (2, 3) or not all(map(_is_number, limits)):
        raise TypeError(
            f"{name}={reprlib.repr(limits)} must be (low, high) or (low, high, step). For a menu, "
            "give a list."
        )
    low, high, *steps = [checks.number(f"each of {name}", each, -math.inf) for each in limits]
    if low >= high or any(step <= 0 for step in steps):
        raise ValueError(f"{name}={limits} must have low < high, and any step above 0")
    for step in steps:
        checks.size_limit(round((high - low) / step), MAX_STEPS, f"steps of the slider {name}")
    is_wide = not steps and low > 0 and high / low >= LOG_SPAN
    has_whole_ends = low.is_integer() and high.is_integer()
    if is_wide and has_whole_ends and isinstance(default, int) and name not in LAB_SLIDERS:
        return Choice(controls.whole_log_slider(label, int(low), int(high)), default)
    is_whole = all(isinstance(each, numbers.Integral) for each in limits)
    if not is_whole or isinstance(default, float) or name in LAB_SLIDERS:
        return _float_slider(label, low, high, *steps)
    positions = range(limits[0], limits[1] + 1, *limits[2:])
    return Choice(controls.int_slider(label, *limits), positions[(len(positions) - 1) // 2])


def _menu(name: str, label: str, given: Any) -> Choice:
    checks.size_limit(len(given), MAX_OPTIONS, f"options of {name}")
    if len(given) == 0:
        raise ValueError(f"{name} is an empty list: give at least one option")
    if isinstance(given, Mapping):
        options = [(str(text), value) for text, value in given.items()]
    elif all(_is_labelled_option(option) for option in given):
        options = list(given)
    else:
        options = [(format_value(plain_value(value), digits=6), value) for value in given]
    return Choice(controls.menu_of(label, options), options[0][1])


def _is_labelled_option(option: Any) -> bool:
    return isinstance(option, tuple) and len(option) == 2 and isinstance(option[0], str)


def around(name: str, value: Any) -> Control:
    """Return a switch, or a slider that has this value in its middle."""
    if _is_bool(value):
        return controls.switch(name)
    value = checks.number(name, value, -math.inf)
    if value > 0:
        return controls.log_range(name, value / AROUND_FACTOR, value * AROUND_FACTOR)
    reach = 2 * abs(value) or 1
    return _float_slider(name, value - reach, value + reach).control


def from_default(name: str, default: Any) -> Control | None:
    """Return the control of an argument that has no range, or None if it gets no control."""
    if name in LAB_SLIDERS and _is_number(default):
        return LAB_SLIDERS[name].control
    if isinstance(default, numbers.Integral) and not _is_bool(default):
        value = int(default)
        low = 1 if value > 0 else 3 * value  # a positive default is probably a count
        return controls.int_slider(name, low, max(3 * abs(value), 10))
    if _is_number(default) or _is_bool(default):
        return around(name, default)
    return None


def from_range(name: str, given: Any, default: Any) -> Choice:
    """Return the control that a keyword of `live` asks for. It takes `interact`'s forms too."""
    label = LABELS.get(name, name)
    if callable(given):  # one of `controls`, or the user's own
        return Choice(given, default)
    if isinstance(given, tuple):
        return _slider(name, label, given, default)
    if isinstance(given, list | range | np.ndarray | Mapping):
        return _menu(name, label, given)
    control = from_default(name, given)
    if control is None:
        raise TypeError(
            f"{name} must be a range such as (0.1, 2.0), a list, a dict, a number, a boolean "
            f"or one of lk.ui.controls, not {reprlib.repr(given)}"
        )
    return Choice(control, given)


def method_parameters(chosen_methods: Any, given: Mapping[str, Any]) -> dict[str, Choice]:
    """Return a control for each parameter of these methods. `given` may hold their first values."""
    values: dict[str, Any] = {}
    for method in method_registry.find_all(chosen_methods):
        for name, default in method.parameters.items():
            value = check_parameter(name, given.get(name, default))
            if values.setdefault(name, value) != value:
                raise ValueError(
                    f"two methods have different defaults for {name}, and would share its slider: "
                    f"pass {name}=, or rename one of the two"
                )
    # No slider reaches infinity, so such a parameter stays as it is.
    return {
        name: Choice(None if value in (math.inf, -math.inf) else around(name, value), value)
        for name, value in values.items()
    }
