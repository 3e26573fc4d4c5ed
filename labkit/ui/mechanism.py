"""The panel mechanism: controls above a picture that always ends up matching them.

To write a panel, decorate a function with `panel_of`, as `panels/boyan.py` does. Users have `live`,
which does that for them. When a control moves, this happens:

1. `scheduler` cancels any older work, and calls the function on a background thread.
2. The function gets the values of the `controls`, and returns a `Frame` (see `frames`).
3. `rendering` turns the frame's charts into a PNG, and the widgets in `layout` show it.

`export` and `show_code` serve the Save and Show code buttons. `jupyter` handles interrupts, and
`snapshots` the picture that a saved notebook keeps.

A *synchronous* panel takes the same steps, but on the thread that moved the control. Google Colab
needs this, because it drops the widget updates that other threads send. So does a user's function
that draws with pyplot.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, ParamSpec
from weakref import WeakSet

import ipywidgets as widgets
from IPython.display import display

from labkit._util.display import shorten, unattended, warn
from labkit._util.tracebacks import describe_error
from labkit.ui import export, frames, jupyter, ranges, show_code
from labkit.ui.control_set import ControlSet, Presets
from labkit.ui.controls import Control
from labkit.ui.frames import MAX_PINS, ComputedFrame, Frame
from labkit.ui.layout import Action, Toolbar, Viewer, arrange
from labkit.ui.scheduler import Scheduler, State
from labkit.ui.snapshots import Snapshots
from labkit.ui.values import describe_values, is_same
from labkit_saving import WIDGET_MIME_TYPE

P = ParamSpec("P")

MAX_SETTING_LENGTH = 150  # characters in a caption, where a long list would fill the page
TOO_MANY_PINS = f"A panel keeps at most {MAX_PINS} pins, so the oldest was dropped."


def panel_of(
    *,
    pins: bool = False,
    streams: bool = False,
    presets: Presets | None = None,
    controls: Mapping[str, Control] | None = None,
    **named_controls: Control,
) -> Callable[[Callable[P, Frame | Iterable[Frame]]], Callable[P, "Panel"]]:
    """Return a decorator that turns a function into a panel.

    The function takes settings and returns a `Frame`, or yields several in turn. It runs on a
    background thread, so it must not print or use pyplot. The first paragraph of its docstring
    describes the picture for users who cannot see it.

    - Each argument that the user can change gets its control by name, or in `controls`. If the
      function takes `methods` and `**parameters`, those methods' parameters get controls too.
    - `pins` adds a "Pin curves" button, and an argument `pinned` that lists settings to pin.
    - `streams` is for long work. The panel opens on its first frame, and has a Stop button.
    - `presets` maps the panel's values to defaults for some of its controls. They replace arguments
      that are None, and the controls move to them again whenever they change.
    """

    def decorate(function: Callable[P, Frame | Iterable[Frame]]) -> Callable[P, "Panel"]:
        @functools.wraps(function)
        def open_panel(*args: P.args, **kwargs: P.kwargs) -> "Panel":
            pinned: Any = kwargs.pop("pinned", ()) if pins else None
            all_controls = {**(controls or {}), **named_controls}
            arguments, parameters = _bind(function, args, kwargs)
            if pins:
                pinned = _checked_pins(pinned, function, all_controls, [*arguments, *parameters])
            for name, choice in parameters.items():
                arguments[name] = choice.value
                if choice.control is not None:
                    all_controls[name] = choice.control
            control_set = ControlSet(all_controls, arguments, presets)
            is_ours = str(function.__module__).startswith("labkit.")
            opener = f"lk.ui.{function.__name__}" if is_ours else open_panel
            return Panel(function, opener, control_set, pinned, streams)

        return open_panel

    return decorate


def _bind(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, ranges.Choice]]:
    """Return every argument of this call by name, and the controls of any methods' parameters."""
    signature = inspect.signature(function)
    names = _named_arguments(function)
    bound = signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in names})
    bound.apply_defaults()
    arguments = {name: bound.arguments[name] for name in names}

    parameters = {}
    if _takes_parameters(function):
        parameters = ranges.method_parameters(arguments["methods"], kwargs)
    for name in parameters.keys() & names:
        raise TypeError(f"{function.__name__} has its own {name}: rename your method's parameter")
    known = [*names, *parameters]
    _check_names(function, kwargs, known)
    return arguments, parameters


def _check_names(function: Callable[..., Any], names: Iterable[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise TypeError(
                f"{function.__name__} has no control {name!r}: it has {', '.join(known)}"
            )


def _checked_pins(
    pinned: Any, function: Callable[..., Any], controls: Mapping[str, Control], known: list[str]
) -> list[dict[str, Any]]:
    """Return the settings in a `pinned` argument, each checked by building its control."""
    pinned = [pinned] if isinstance(pinned, Mapping) else pinned or ()
    pins = list(pinned) if isinstance(pinned, Iterable) else [pinned]
    if len(pins) > MAX_PINS:
        warn(TOO_MANY_PINS)
    checked_pins = []
    for pin in pins:
        if not isinstance(pin, Mapping):
            raise TypeError(f'pinned must be a list of dicts, such as [{{"gamma": 0.9}}]: {pin!r}')
        # A panel's `values` have every argument, and also the parameters of unselected methods.
        if not (_takes_parameters(function) and pin.keys() >= set(_named_arguments(function))):
            _check_names(function, pin, list(dict.fromkeys(known + _argument_names(function, pin))))
        checked = dict(pin)
        for name in pin.keys() & controls.keys():
            widget = controls[name](f"pinned {name}", pin[name])
            checked[name] = widget.value
            widget.close()
        checked_pins.append(checked)
    return checked_pins[-MAX_PINS:]


def _takes_parameters(function: Callable[..., Any]) -> bool:
    """Return whether the function has `**parameters`, for those of its `methods`."""
    return inspect.getfullargspec(function).varkw is not None


def _named_arguments(function: Callable[..., Any]) -> list[str]:
    arguments = inspect.signature(function).parameters.values()
    return [argument.name for argument in arguments if argument.kind != argument.VAR_KEYWORD]


def _argument_names(function: Callable[..., Any], values: Mapping[str, Any]) -> list[str]:
    """Return the names that the function takes, with the parameters of the selected methods."""
    names = _named_arguments(function)
    if _takes_parameters(function):
        names += ranges.method_parameters(values.get("methods", ()), values)
    return names


def _first_paragraph(function: Callable[..., Any]) -> str:
    """Return the first paragraph of the function's docstring, on one line."""
    docstring = inspect.getdoc(function) or ""
    paragraph = docstring.split("\n\n")[0]
    return " ".join(paragraph.split())


class Panel(widgets.VBox):
    """A picture that follows its controls. `controls` maps each argument's name to its widget."""

    _instances: ClassVar[WeakSet["Panel"]] = WeakSet()

    frame: Frame  # the one that is shown, with any pinned curves
    _current: ComputedFrame  # the same without pinned curves, and the values that gave it

    def __init__(
        self,
        function: Callable[..., Frame | Iterable[Frame]],
        opener: str | Callable[..., "Panel"],  # what "Show code" calls to open it
        control_set: ControlSet,
        pinned: Sequence[Mapping[str, Any]] | None,  # None if the panel has no pins
        streams: bool,
    ) -> None:
        self.function = function
        self._opener = opener
        self._control_set = control_set
        self._streams = streams
        self._pinned_values = [dict(values) for values in pinned or ()]
        self._pins: list[ComputedFrame] = []  # the pinned frames that are shown
        self._scheduler = Scheduler(
            self._show_frames, self._on_state, self._on_error, jupyter.needs_synchronous_panels()
        )
        self._viewer = Viewer(_first_paragraph(function))
        self._toolbar = Toolbar(self._actions(has_pins=pinned is not None), self._script)
        self._snapshots = Snapshots(self, self._scheduler.synchronous)

        self.controls = control_set.widgets
        self.picture = self._viewer.picture
        self.status = self._viewer.status
        rows = arrange(self.controls.values(), self._toolbar, self._viewer, show_progress=streams)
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
        self._pinned_values = []
        self._control_set.reset()

    def pin(self) -> str | None:
        """Keep the current curves in the picture. Return a message if an older pin is dropped."""
        if not self._streams:
            self._require_picture()  # settings that fail would fail in every later picture too
        pinned_values = [*self._pinned_values, self.values]
        self._pinned_values = pinned_values[-MAX_PINS:]
        self._recompute()
        if len(pinned_values) > MAX_PINS:
            return TOO_MANY_PINS
        return None

    def save(self, path: str | PathLike[str]) -> None:
        """Write the figure (.svg, .pdf or .png), or its data and settings (.csv)."""
        self._require_picture()
        export.save(
            Path(path).expanduser(),
            self._current,
            self._pins,
            control_names=self.controls,
            description=self._viewer.description,
            caption=self._caption(),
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
        pins = [self._pinned_frame(pinned) for pinned in self._pinned_values]
        for frame in frames.iterate(self.function(**values)):
            if frame.uses_pyplot:
                self._scheduler.synchronous = True
            current = ComputedFrame(values, frame)
            shown = frames.with_pins(current, pins)
            self._viewer.show_frame(shown)
            self.frame = shown
            self._current = current
            self._pins = pins
            self._toolbar.update_text()
            if frame.progress < 1:
                self._snapshots.update()
                yield

    def _pinned_frame(self, pinned_values: Mapping[str, Any]) -> ComputedFrame:
        """Return the last frame for these values. It is computed only if it is not shown yet."""
        values = {**self._control_set.initial_values, **pinned_values}
        for pin in self._pins:
            if is_same(pin.values, values):
                return pin
        *_, last_frame = frames.iterate(self.function(**values))
        return ComputedFrame(values, last_frame)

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

    def _actions(self, has_pins: bool) -> dict[str, Action]:
        """Return what each button does, by its label."""
        actions: dict[str, Action] = {"Reset": self.reset}
        if has_pins:
            actions["Pin curves"] = self.pin
        actions["Stop"] = self.stop
        actions["Resume"] = self.resume
        for ending in ("svg", "pdf", "csv"):
            actions[f"Save {ending.upper()}"] = functools.partial(self._save_to_new_file, ending)
        return actions

    def _save_to_new_file(self, ending: str) -> str:
        """Save under an unused name in the working folder, and return a message that gives it."""
        for number in itertools.count(1):
            path = Path(f"{self.function.__name__}-{number}.{ending}")
            if not path.exists():
                break
        self.save(path)
        return f"Saved {path.resolve()}"

    def _require_picture(self) -> None:
        """Wait for the picture, unless the panel streams. Raise an error if there is none."""
        if not self._streams:
            self.wait()
        if not self._viewer.has_picture:
            raise ValueError(f"the current settings have no picture ({self._viewer.headline})")

    def _script(self) -> str:
        def as_arguments(values: Mapping[str, Any]) -> dict[str, Any]:
            return {
                name: values[name]
                for name in _argument_names(self.function, values)
                if name in values
            }

        arguments = as_arguments(self._current.values)
        if self._pins:
            arguments["pinned"] = [as_arguments(pin.values) for pin in self._pins]
        panel_call = show_code.call(self._opener, **arguments)
        return show_code.script(self.frame.code, panel_call)

    # Display in a notebook

    def _describe_settings(self) -> str:
        values = self._current.values if self._viewer.has_picture else self.values
        settings = describe_values({name: values[name] for name in self.controls})
        return f"Settings: {settings}."

    def _caption(self) -> str:
        """Return every setting of the picture, even one that has no control, such as its task."""
        values = {name: value for name, value in self._current.values.items() if value is not None}
        parts = [
            shorten(describe_values({name: values[name]}), MAX_SETTING_LENGTH) for name in values
        ]
        return f"Settings: {', '.join(parts)}." if parts else ""

    def static_outputs(self) -> list[dict[str, Any]]:
        """Return the outputs that take the panel's place in a saved notebook."""
        return self._viewer.static_outputs(self.frame, self._describe_settings())

    def __repr__(self) -> str:
        return self._viewer.headline

    def _repr_mimebundle_(self, **_options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the widget, and also its picture and headline for readers who have no kernel."""
        if not self._streams:
            self.wait()
        data, metadata = self._viewer.mime_bundle(repr(self), self._describe_settings())
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        return {WIDGET_MIME_TYPE: view, **data}, metadata

    def _ipython_display_(self) -> None:
        data, metadata = self._repr_mimebundle_()
        display(data, metadata=metadata, raw=True)
        if not unattended():
            self._snapshots.display()
