"""`lk.ui.live`: a user's function as a panel."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from labkit._util.display import collecting_warnings
from labkit.ui import ranges
from labkit.ui.controls import Control
from labkit.ui.frames import Frame
from labkit.ui.mechanism import Panel, panel_of
from labkit.ui.result_frames import frame_of
from labkit.ui.show_code import Call

UNKNOWN_PROGRESS = 0.5  # a generator does not say how many pictures are still to come
_END = object()


def _check_signature(function: Any, given: Mapping[str, Any]) -> inspect.Signature:
    if not inspect.isfunction(function):
        raise TypeError(f"live takes a function, and its ranges by name, not {function!r}")
    signature = inspect.signature(function)
    for name, argument in signature.parameters.items():
        if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
            raise TypeError(f"{function.__name__} must take only named arguments, not {argument}")
        if name == "pinned":
            raise TypeError(f"{function.__name__} cannot have an argument pinned: panels use it")
    for name in given:
        if name not in signature.parameters:
            known = ", ".join(signature.parameters) or "none"
            raise TypeError(f"{function.__name__} has no argument {name!r}: it has {known}")
    return signature


def _choose_control(argument: inspect.Parameter, given: Mapping[str, Any]) -> ranges.Choice | None:
    """Return the argument's control and first value, or None if it gets no control."""
    name = argument.name
    has_default = argument.default is not argument.empty
    if name in given:
        choice = ranges.from_range(name, given[name], argument.default)
        is_first_value = isinstance(given[name], int | float)
        if has_default and argument.default is not None and not is_first_value:
            return choice._replace(value=argument.default)
        return choice
    if not has_default:
        return ranges.LAB_SLIDERS.get(name)
    control = ranges.from_default(name, argument.default)
    return None if control is None else ranges.Choice(control, argument.default)


def _results(function: Callable[..., Any], values: Mapping[str, Any]) -> Iterator[Any]:
    if inspect.isgeneratorfunction(function):
        yield from function(**values)
    else:
        yield function(**values)


def _frames(function: Callable[..., Any], values: Mapping[str, Any], code: Call) -> Iterator[Frame]:
    """Yield a frame for each result of the function, with labkit's warnings in its notes."""
    results = _results(function, values)
    frame = None
    while True:
        with collecting_warnings() as warnings:
            result = next(results, _END)
        if result is _END:
            break
        frame = frame_of(result, function.__name__, warnings)
        if inspect.isgeneratorfunction(function):
            yield replace(frame, progress=UNKNOWN_PROGRESS)
    if frame is None:
        raise ValueError(f"{function.__name__} yielded nothing to draw")
    yield replace(frame, code=code)


def _make_panel(given: Mapping[str, Any], function: Any) -> Callable[..., Panel]:
    signature = _check_signature(function, given)
    controls: dict[str, Control] = {}
    arguments = []
    for name, argument in signature.parameters.items():
        choice = _choose_control(argument, given)
        if choice is not None:
            controls[name] = choice.control
            argument = argument.replace(default=choice.value)
        arguments.append(argument)

    streams = inspect.isgeneratorfunction(function)

    @functools.wraps(function)
    def frames(**values: Any) -> Iterator[Frame]:
        code = Call("function", keywords=values, owner=opener)
        return _frames(function, values, Call("list", [code]) if streams else code)

    frames.__signature__ = _valid_signature(arguments)  # type: ignore[attr-defined]
    frames.__doc__ = function.__doc__ or f"A picture of what {function.__name__} returns."
    opener: Any = panel_of(pins=True, streams=streams, controls=controls)(frames)
    opener.function = function
    return opener


def _valid_signature(arguments: list[inspect.Parameter]) -> inspect.Signature:
    """Python forbids a required positional argument after one with a default. Make it a keyword."""
    for index in range(1, len(arguments)):
        previous = arguments[index - 1]
        argument = arguments[index]
        is_misplaced = argument.default is argument.empty and previous.default is not previous.empty
        if is_misplaced or previous.kind == previous.KEYWORD_ONLY:
            arguments[index] = argument.replace(kind=argument.KEYWORD_ONLY)
    return inspect.Signature(arguments)


def live(function: Callable[..., Any] | None = None, /, **given: Any) -> Any:
    """Turn a function into a panel. Use it as a decorator, and then call the result.

        @lk.ui.live(cost=(0.1, 2.0))
        def my_panel(gamma=0.9, cost=1.0):
            return [lk.learn(lk.boyan_chain(gamma), mine, cost=cost)]

        my_panel()

    The function returns a run, a list of runs and limits, a sweep, or a matplotlib Figure. If it
    yields several of these, each is shown in turn. It runs on a background thread, so what it
    prints is lost. `my_panel.function` is the function itself.

    Each keyword gives an argument its control: (low, high) or (low, high, step) for a slider, a
    list or a dict for a menu, or a boolean for a switch. Without one, `gamma`, `lam`, `lr` and
    `ridge` get the lab's own sliders, and any other number gets a slider around its default.
    """
    decorate = functools.partial(_make_panel, given)
    return decorate if function is None else decorate(function)
