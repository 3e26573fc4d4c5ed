"""A panel's controls, taken together."""

from collections.abc import Callable, Mapping
from typing import Any

from labkit._util.display import format_value
from labkit.methods import find
from labkit.ui.controls import Control, Player

Presets = Callable[[Any], Mapping[str, Any]]  # from the settings to values that suit them
SYMBOLS = {"gamma": "γ", "lam": "λ", "lr": "learning rate", "by": "judged by"}


class Settings:
    """The arguments of a panel's function: those that have a control, and those that are fixed."""

    def __init__(
        self, controls: Mapping[str, Control], values: Mapping[str, Any], presets: Presets | None
    ) -> None:
        self._presets = presets or (lambda _: {})
        given = {name: value for name, value in values.items() if value is not None}
        built = {name: controls[name](name, given[name]) for name in controls if name in given}
        self._suited = self._presets(given | {name: each.value for name, each in built.items()})
        self.controls = {
            name: built[name] if name in built else build(name, self._suited.get(name))
            for name, build in controls.items()
        }
        self._fixed = {name: value for name, value in values.items() if name not in controls}
        self.first = self.values

    @property
    def values(self) -> dict[str, Any]:
        return {**self._fixed, **{name: control.value for name, control in self.controls.items()}}

    def observe(self, changed: Callable[[], None]) -> None:
        def follow(_: Any) -> None:
            if (suited := self._presets(self.values)) != self._suited:
                self._suited = suited
                for name, value in suited.items():
                    self.controls[name].value = value
            changed()

        for control in self.controls.values():
            control.observe(follow, "value")

    def hold_still(self) -> None:
        for control in self.controls.values():
            if isinstance(control, Player):
                control.pause()

    def reset(self) -> None:
        self.hold_still()
        for name, control in [*self.controls.items()] * 2:  # twice, as a menu can move a slider
            control.value = self.first[name]


def plain(value: Any) -> Any:
    """A control's value as a number or as words."""
    if isinstance(value, tuple | list):
        return " + ".join(find(method).label for method in value) or "none"
    return value


def in_words(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{SYMBOLS.get(name, name.replace('_', ' '))} = {format_value(plain(value))}"
        for name, value in values.items()
    )
