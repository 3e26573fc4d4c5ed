"""The controls of one panel, which change and reset together."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from labkit.ui.controls import Control, Player

# From a panel's values, the default values of the controls that depend on them.
Presets = Callable[[Any], Mapping[str, Any]]


class ControlSet:
    """The arguments of one panel: a widget for each that has a control, and the others as given."""

    def __init__(
        self, controls: Mapping[str, Control], arguments: Mapping[str, Any], presets: Presets | None
    ) -> None:
        self._presets = presets or (lambda _values: {})
        self._fixed = {name: value for name, value in arguments.items() if name not in controls}

        # The given values are checked first, by building their widgets, as `presets` reads them.
        given = {name: value for name, value in arguments.items() if value is not None}
        built = {}
        for name, build in controls.items():
            if name in given:
                built[name] = build(name, given[name])
                given[name] = built[name].value
        self._preset_values = self._presets(given)
        for name, build in controls.items():
            if name not in built:
                built[name] = build(name, self._preset_values.get(name))

        self._left_to_presets = controls.keys() - given.keys()
        self.widgets = {name: built[name] for name in controls}
        self.initial_values = self.values
        self._callback: Callable[[], None] = lambda: None
        self._changes_under_way = 0

    @property
    def values(self) -> dict[str, Any]:
        """The current value of every argument."""
        return self._fixed | {name: widget.value for name, widget in self.widgets.items()}

    def observe(self, callback: Callable[[], None]) -> None:
        """Call `callback` after any control changes, and after a reset."""
        self._callback = callback
        for widget in self.widgets.values():
            widget.observe(self._on_change, "value")

    def update_on_release(self) -> None:
        """Make each slider send its value when it is released, and not while it is dragged."""
        for widget in self.widgets.values():
            if widget.has_trait("continuous_update"):
                widget.continuous_update = False

    def pause_players(self) -> None:
        """Stop any control that moves by itself."""
        for widget in self.widgets.values():
            if isinstance(widget, Player):
                widget.pause()

    def reset(self, changes: Mapping[str, Any]) -> None:
        """Put every control where it would be if the panel were opened with these changes."""
        values = {**self.initial_values, **changes}
        presets = self._presets(values)
        for name in self._left_to_presets & presets.keys() - changes.keys():
            values[name] = presets[name]
        self.pause_players()
        with self._as_one_change():
            for _ in range(2):  # setting a menu can apply presets to a slider that was set
                for name, widget in self.widgets.items():
                    widget.value = values[name]

    @contextmanager
    def _as_one_change(self) -> Iterator[None]:
        """Call the callback once after the block, however many controls move in it."""
        self._changes_under_way += 1
        try:
            yield
        finally:
            self._changes_under_way -= 1
        if not self._changes_under_way:
            self._callback()

    def _on_change(self, _change: Any) -> None:
        with self._as_one_change():
            self._apply_presets()

    def _apply_presets(self) -> None:
        old_presets = self._preset_values
        self._preset_values = self._presets(self.values)
        for name, value in self._preset_values.items():
            if value != old_presets.get(name):
                self.widgets[name].value = value
