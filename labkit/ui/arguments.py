"""The arguments of a panel's function: which have controls, and what a call may pass."""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from labkit._util.display import warn
from labkit.ui import ranges
from labkit.ui.controls import Control
from labkit.ui.pins import MAX_PINS, TOO_MANY_PINS

# From the arguments of a call, the controls that depend on them.
ControlsOf = Callable[[Mapping[str, Any]], Mapping[str, Control]]


def _as_controls_read_them(
    settings: Mapping[str, Any], controls: Mapping[str, Control], kind: str
) -> dict[str, Any]:
    checked = dict(settings)
    for name in settings.keys() & controls.keys():
        widget = controls[name](f"{kind} {name}", settings[name])
        checked[name] = widget.value
        widget.close()
    return checked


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


def _valid_signature(arguments: list[inspect.Parameter]) -> inspect.Signature:
    """Python forbids a required positional argument after one with a default. Make it a keyword."""
    for index in range(1, len(arguments)):
        previous = arguments[index - 1]
        argument = arguments[index]
        is_misplaced = argument.default is argument.empty and previous.default is not previous.empty
        if is_misplaced or previous.kind == previous.KEYWORD_ONLY:
            arguments[index] = argument.replace(kind=argument.KEYWORD_ONLY)
    return inspect.Signature(arguments)


class Arguments:
    """What a function takes. `given` holds the ranges or controls of some of its arguments.

    If it takes `**parameters`, and `methods` or `method`, their parameters are arguments too.
    """

    def __init__(
        self, function: Callable[..., Any], given: Mapping[str, Any], controls_of: ControlsOf | None
    ) -> None:
        self._controls_of = controls_of or (lambda _values: {})
        self._name = function.__name__
        self._takes_parameters = False
        self._controls: dict[str, Control] = {}
        arguments = inspect.signature(function).parameters
        named = []
        for name, argument in arguments.items():
            if argument.kind == argument.VAR_KEYWORD and arguments.keys() & {"methods", "method"}:
                self._takes_parameters = True
                continue
            if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
                raise TypeError(f"{self._name} must take only named arguments, not {argument}")
            if name == "pinned":
                raise TypeError(f"{self._name} cannot have an argument pinned: panels use it")
            choice = _choose_control(argument, given)
            if choice is not None:
                self._controls[name] = choice.control
                argument = argument.replace(default=choice.value)
            named.append(argument)
        self._signature = _valid_signature(named)
        self._names = list(self._signature.parameters)
        for name in given:
            if name not in self._names:
                known = ", ".join(self._names) or "none"
                raise TypeError(f"{self._name} has no argument {name!r}: it has {known}")

    def _parameters(
        self, values: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, ranges.Choice]:
        methods = values.get("methods", values.get("method", ()))
        return ranges.method_parameters(methods, given) if self._takes_parameters else {}

    def _check_names(self, names: Iterable[str], known: Sequence[str]) -> None:
        for name in names:
            if name not in known:
                raise TypeError(f"{self._name} has no control {name!r}: it has {', '.join(known)}")

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Control]]:
        """Return the first value of every argument in this call, and the controls, by name."""
        named = {name: value for name, value in kwargs.items() if name in self._names}
        bound = self._signature.bind(*args, **named)
        bound.apply_defaults()
        values = dict(bound.arguments)
        chosen = {**self._controls, **self._controls_of(values)}
        controls = {name: chosen[name] for name in self._names if name in chosen}
        for name, choice in self._parameters(values, kwargs).items():
            if name in self._names:
                raise TypeError(f"{self._name} has its own {name}: rename your method's parameter")
            values[name] = choice.value
            if choice.control is not None:
                controls[name] = choice.control
        self._check_names(kwargs, list(values))
        return values, controls

    def used(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values without the parameters of methods that are not selected."""
        names = [*self._names, *self._parameters(values, values)]
        return {name: values[name] for name in names if name in values}

    def checked_pins(
        self, pinned: Any, values: Mapping[str, Any], controls: Mapping[str, Control]
    ) -> list[dict[str, Any]]:
        """Return the settings in a `pinned` argument, each checked by building its control."""
        pinned = [pinned] if isinstance(pinned, Mapping) else pinned or ()
        pins = list(pinned) if isinstance(pinned, Iterable) else [pinned]
        if len(pins) > MAX_PINS:
            warn(TOO_MANY_PINS)
        checked_pins = []
        for pin in pins:
            if not isinstance(pin, Mapping):
                raise TypeError(
                    f'pinned must be a list of dicts, such as [{{"gamma": 0.9}}]: {pin!r}'
                )
            # A panel's `values` have every argument, and also the parameters of unselected methods.
            if not (self._takes_parameters and pin.keys() >= set(self._names)):
                self._check_names(pin, list({**values, **self.used(pin)}))
            checked_pins.append(_as_controls_read_them(pin, controls, "pinned"))
        return checked_pins[-MAX_PINS:]

    def checked_suggestions(
        self, suggestions: Any, controls: Mapping[str, Control]
    ) -> dict[str, dict[str, Any]]:
        """Return a `suggestions` argument, with each value checked by building its control."""
        is_a_dict = isinstance(suggestions, Mapping)
        if not (is_a_dict and all(isinstance(each, Mapping) for each in suggestions.values())):
            raise TypeError(
                "suggestions must be a dict from labels to settings, such as "
                f'{{"A large γ": {{"gamma": 0.9}}}}, not {reprlib.repr(suggestions)}'
            )
        checked = {}
        for label, settings in suggestions.items():
            self._check_names(settings, list(controls))
            checked[str(label)] = _as_controls_read_them(settings, controls, "suggested")
        return checked
