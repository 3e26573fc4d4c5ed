"""`lk.ui.live`, which makes every panel: ours, and a user's."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from labkit._util.display import collecting_warnings
from labkit.ui import show_code
from labkit.ui.arguments import Arguments
from labkit.ui.control_set import ControlSet
from labkit.ui.frames import ComputedFrame, Frame
from labkit.ui.mechanism import Panel
from labkit.ui.result_frames import frame_of
from labkit.ui.show_code import Call

_END = object()


class LiveFunction:
    """A function that `live` has decorated, as a `Panel` uses it. Users get its `opener`."""

    def __init__(self, function: Any, /, **given: Any) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"live takes a function, and its ranges by name, not {function!r}")
        self.function = function
        self.name = function.__name__
        self._yields = inspect.isgeneratorfunction(function)

        def option(name: str, default: Any) -> Any:
            is_an_argument = name in inspect.signature(function).parameters
            return default if is_an_argument else given.pop(name, default)

        self.has_pins = option("pins", True)
        self.streams = option("streams", self._yields)
        self._presets = option("presets", None)
        self._suggestions = option("suggestions", {})
        controls_of = option("controls_of", None)
        self._arguments = Arguments(function, given, controls_of)

        # The docstring's first paragraph describes the picture, for users who cannot see it.
        docstring = inspect.getdoc(function) or f"A picture of what {self.name} returns."
        self.description = " ".join(docstring.split("\n\n")[0].split())

        @functools.wraps(function)
        def opener(*args: Any, **kwargs: Any) -> Panel:
            return self._open(args, kwargs)

        opener.function = function  # type: ignore[attr-defined]
        self.opener = opener

    def _open(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Panel:
        pinned = kwargs.pop("pinned", ()) if self.has_pins else ()
        suggestions = self._suggestions
        if "suggestions" not in inspect.signature(self.function).parameters:
            suggestions = kwargs.pop("suggestions", None) or suggestions
        values, controls = self._arguments.bind(args, kwargs)
        pins = self._arguments.checked_pins(pinned, values, controls)
        suggestions = self._arguments.checked_suggestions(suggestions, controls)
        return Panel(self, ControlSet(controls, values, self._presets), pins, suggestions)

    def _results(self, arguments: Mapping[str, Any]) -> Iterator[Any]:
        if self._yields:
            yield from self.function(**arguments)
        else:
            yield self.function(**arguments)

    def frames(self, values: Mapping[str, Any]) -> Iterator[Frame]:
        """Yield a frame for each result of the function. The last has the progress 1."""
        arguments = self._arguments.used(values)
        code = Call("function", keywords=arguments, owner=self.opener)
        results = self._results(arguments)
        frame = None
        while True:
            with collecting_warnings() as warnings:
                result = next(results, _END)
            if result is _END:
                break
            frame = frame_of(result, self.name)
            if frame.warnings is None:
                frame = replace(frame, warnings=list(dict.fromkeys(warnings)))
            if not isinstance(result, Frame):
                frame = replace(frame, code=Call("list", [code]) if self._yields else code)
            if self._yields:
                yield frame
        if frame is None:
            raise ValueError(f"{self.name} yielded nothing to draw")
        if not self._yields or frame.progress < 1:
            yield replace(frame, progress=1)

    def script(self, current: ComputedFrame, pins: list[ComputedFrame]) -> str:
        """Return Python that computes this frame's runs, and opens a panel on it."""
        arguments = self._arguments.used(current.values)
        if pins:
            arguments["pinned"] = [self._arguments.used(pin.values) for pin in pins]
        is_in_lk_ui = str(self.function.__module__).startswith("labkit.")
        opener = f"lk.ui.{self.name}" if is_in_lk_ui else self.opener
        return show_code.script(current.frame.code, show_code.call(opener, **arguments))


def live(function: Callable[..., Any] | None = None, /, **given: Any) -> Any:
    """Turn a function into a panel. Use it as a decorator, and then call the result.

        @lk.ui.live(cost=(0.1, 2.0))
        def my_panel(gamma=0.9, cost=1.0):
            return [lk.learn(lk.boyan_chain(gamma), mine, cost=cost)]

        my_panel()

    The function returns a run, a list of runs and limits, a sweep, a `Frame` of charts, or a
    matplotlib Figure. If it yields several of these, each is shown in turn. It runs on a background
    thread, so what it prints is lost. `my_panel.function` is the function itself.

    Each keyword gives an argument its control: (low, high) or (low, high, step) for a slider, a
    list or a dict for a menu, a boolean for a switch, or one of `lk.ui.controls`. Without one,
    `gamma`, `lam`, `lr` and `ridge` get the lab's own sliders, and any other number gets a slider
    around its default.

    Five more keywords are options, unless the function has an argument of that name:

    - `pins=False` leaves out the button "Pin curves".
    - `streams=False` makes a function that yields open on its last picture, with no Stop button.
    - `presets` is a function from the panel's values to defaults for some of its controls. They
      replace arguments that are None, and the controls move to them again whenever they change.
    - `controls_of` is a function from a call's arguments to the controls that depend on them.
    - `suggestions`, such as {"A large γ": {"gamma": 0.9}}, gives a button for each setting. A call
      of the panel may pass its own.
    """

    def decorate(function: Any) -> Any:
        return LiveFunction(function, **given).opener

    return decorate if function is None else decorate(function)
