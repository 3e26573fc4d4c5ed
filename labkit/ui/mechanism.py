"""The panel mechanism: controls above a picture that always ends up matching them.

`decorator.live` makes a panel of a function. When a control moves, this happens:

1. `scheduler` cancels any older work, and calls the function on a background thread.
2. The function gets the values of the `controls`. Its result becomes a `Frame` (see `frames`).
3. `rendering` turns the frame's charts into a PNG, and the widgets in `layout` show it.

`pins`, `export` and `show_code` serve the buttons. `jupyter` handles interrupts, and `snapshots`
the picture that a saved notebook keeps.

A *synchronous* panel takes the same steps, but on the thread that moved the control. Google Colab
needs this, because it drops the widget updates that other threads send. So does a user's function
that draws with pyplot.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakSet

import ipywidgets as widgets
from IPython.display import display

from labkit._util import checks
from labkit._util.display import unattended
from labkit._util.saved_panels import WIDGET_MIME_TYPE
from labkit._util.tracebacks import describe_error
from labkit.ui import export, jupyter, users_figures
from labkit.ui.control_set import ControlSet
from labkit.ui.frames import ComputedFrame, Frame
from labkit.ui.layout import Action, Toolbar, Viewer, arrange, suggestion_buttons
from labkit.ui.pins import Pins, with_pins
from labkit.ui.scheduler import Scheduler, State
from labkit.ui.snapshots import Snapshots
from labkit.ui.values import describe_values, fingerprint, is_same

if TYPE_CHECKING:
    from labkit.ui.decorator import LiveFunction


class Panel(widgets.VBox):
    """A picture that follows its controls. `controls` maps each argument's name to its widget."""

    _instances: ClassVar[WeakSet["Panel"]] = WeakSet()

    frame: Frame  # the one that is shown, with any pinned curves
    _current: ComputedFrame  # the same without pinned curves, and the values that gave it

    def __init__(
        self,
        source: "LiveFunction",
        control_set: ControlSet,
        pinned: Sequence[Mapping[str, Any]],
        suggestions: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self.suggestions = suggestions
        self.function = source.function
        self._source = source
        self._control_set = control_set
        self._streams = source.streams
        self._pins = Pins(source.frames, [{**control_set.values, **pin} for pin in pinned])
        self._scheduler = Scheduler(
            self._show_frames, self._on_state, self._on_error, jupyter.needs_synchronous_panels()
        )
        self._viewer = Viewer(source.description)
        self._toolbar = Toolbar(self._actions(), self._script)
        self._snapshots = Snapshots(self, self._scheduler.synchronous)

        self.controls = control_set.widgets
        self.picture = self._viewer.picture
        self.status = self._viewer.status
        buttons = suggestion_buttons(suggestions, self.suggest)
        rows = arrange(self.controls.values(), self._toolbar, buttons, self._viewer, self._streams)
        super().__init__(rows, _view_count=0)  # 0 asks the browser to count the panel's views
        self.add_class("lk-panel")
        self._start()

    # Public methods

    @property
    def values(self) -> dict[str, Any]:
        """The current value of every argument, by name."""
        return self._control_set.values

    @property
    def code(self) -> str:
        """Python code that computes the picture's runs, if it has any, and opens this panel."""
        self._require_picture()
        return self._script()

    def wait(self) -> "Panel":
        """Return the panel, once its picture matches its controls."""
        self._scheduler.wait()
        return self

    def stop(self) -> None:
        """Stop computing. The picture stays if it belongs to the current settings."""
        self.request_stop()
        self.wait()

    def request_stop(self) -> None:
        """Stop computing soon, without waiting for that."""
        self._control_set.pause_players()
        self._scheduler.request_stop()

    @classmethod
    def request_stop_all(cls) -> None:
        """Call `request_stop` on every panel."""
        for panel in list(cls._instances):
            panel.request_stop()

    def resume(self) -> None:
        """Continue the work that was stopped."""
        self._scheduler.resume()

    def reset(self) -> None:
        """Put the controls back to their initial values, and clear the pins."""
        self._pins.clear()
        self._control_set.reset({})

    def suggest(self, label: str) -> "Panel":
        """Move the controls to a suggestion, and the others to their initial values. Pins stay."""
        if label not in self.suggestions:
            label = checks.choice("suggestion", label, self.suggestions)
        self._control_set.reset(self.suggestions[label])
        return self

    def pin(self) -> str | None:
        """Keep the current curves in the picture. Return a message if an older pin is dropped."""
        if not self._streams:
            self._require_picture()  # settings that fail would fail in every later picture too
        users_figures.require_data(self._current.frame, "pinned")
        message = self._pins.add(self.values, self._current)
        self._recompute()
        return message

    def save(self, path: str | PathLike[str]) -> None:
        """Write the figure (.svg, .pdf or .png), or its data and settings (.csv)."""
        self._require_picture()
        export.save(
            Path(path).expanduser(),
            self._current,
            self._pins.shown,
            control_names=self.controls,
            description=self._viewer.description,
        )

    # Computing and showing frames

    def _start(self) -> None:
        """Show the first picture, and begin to follow the controls."""
        if self._streams:  # running the cell again must not leave its old panel training
            for other in list(self._instances):
                if other.function is self.function:
                    other.stop()
        # The first frame is computed on this thread, so that an error reaches the caller.
        steps = self._show_frames()
        self._on_state("done")
        if self._streams and not unattended():
            next(steps, None)
            self._start_streaming()
        else:
            list(steps)
        self._instances.add(self)
        jupyter.on_interrupt(Panel.request_stop_all)
        self._control_set.observe(self._recompute)
        self.observe(self._on_view_count, "_view_count")

    def _start_streaming(self) -> None:
        if self._scheduler.synchronous:
            self._control_set.update_on_release()  # long work cannot follow a dragged slider
            self._scheduler.request_restart()
            jupyter.after_this_cell(self.wait)  # by then the user can see the panel
        else:
            self._scheduler.restart()

    def _recompute(self) -> None:
        self._toolbar.clear_message()
        self._scheduler.restart()

    def _show_frames(self) -> Iterator[None]:
        """Compute and show each frame for the current values, yielding after all but the last."""
        values = self.values
        pins = self._pins.compute()
        for frame in self._source.frames(values):
            if frame.uses_pyplot:
                self._scheduler.synchronous = True
            current = ComputedFrame(values, frame)
            shown = with_pins(current, pins)
            self._viewer.show_frame(shown)
            self.frame = shown
            self._current = current
            self._pins.shown = pins
            self._toolbar.update_text()
            if frame.progress < 1:
                self._snapshots.update()
                yield

    def _on_state(self, state: State) -> None:
        is_stopped = state == "stopped"
        if is_stopped and is_same(self._current.values, self.values):
            self._viewer.show_text(self.frame.final_headline, self.frame)
        elif is_stopped:
            self._viewer.show_error("Stopped before these settings were drawn. Press Resume.")
        self._viewer.show_state(state)
        # A synchronous panel would get the click only after its work. An interrupt stops it.
        can_stop = self._streams and not self._scheduler.synchronous
        self._toolbar.set_visible("Stop", can_stop and state in ("started", "working"))
        self._toolbar.set_visible("Resume", is_stopped)
        if state in ("done", "stopped"):
            self._snapshots.update()

    def _on_error(self, error: BaseException) -> None:
        self._viewer.show_error(f"These settings could not be drawn. {describe_error(error)}")

    def _on_view_count(self, change: Any) -> None:
        if change.new == 0:  # the cell's output was cleared, or the cell was deleted
            self.request_stop()
        # A view may have come or gone in a box, or in a pasted cell.
        self._snapshots.is_in_a_browser = True
        self._snapshots.update()

    # The toolbar

    def _actions(self) -> dict[str, Action]:
        """Return what each button does, by its label."""
        actions: dict[str, Action] = {"Reset": self.reset}
        if self._source.has_pins:
            actions["Pin curves"] = self.pin
        actions["Stop"] = self.stop
        actions["Resume"] = self.resume
        for ending in ("svg", "pdf", "csv"):
            actions[f"Save {ending.upper()}"] = functools.partial(self._save_to_new_file, ending)
        return actions

    def _save_to_new_file(self, ending: str) -> str:
        """Save under an unused name in the working folder, and return a message that gives it."""
        path = export.unused_path(self.function.__name__, ending)
        self.save(path)
        return f"Saved {path.resolve()}"

    def _require_picture(self) -> None:
        """Wait for the picture, unless the panel streams. Raise an error if there is none."""
        if not self._streams:
            self.wait()
        if not self._viewer.has_picture:
            raise ValueError(f"the current settings have no picture ({self._viewer.headline})")

    def _script(self) -> str:
        return self._source.script(self._current, self._pins.shown)

    # Display in a notebook

    def _record(self) -> dict[str, str]:
        """Return the controls' settings for a reader, and every argument for nbval."""
        values = self._current.values if self._viewer.has_picture else self.values
        settings = describe_values({name: values[name] for name in self.controls})
        pinned = {"pinned": [pin.values for pin in self._pins.shown]} if self._pins.shown else {}
        suggestions = {"suggestions": self.suggestions} if self.suggestions else {}
        return {
            "settings": f"Settings: {settings}.",
            "arguments": fingerprint({**values, **pinned, **suggestions}),
        }

    def static_outputs(self) -> list[dict[str, Any]]:
        """Return the outputs that take the panel's place in a saved notebook."""
        return self._viewer.static_outputs(self.frame, self._record())

    def __repr__(self) -> str:
        return self._viewer.headline

    def _repr_mimebundle_(self, **_options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the widget, and also its picture and headline for readers who have no kernel."""
        if not self._streams:
            self.wait()
        data, metadata = self._viewer.mime_bundle(repr(self), self._record())
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        return {WIDGET_MIME_TYPE: view, **data}, metadata

    def _ipython_display_(self) -> None:
        data, metadata = self._repr_mimebundle_()
        display(data, metadata=metadata, raw=True)
        if not unattended():
            self._snapshots.display()
