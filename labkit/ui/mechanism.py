"""The one panel mechanism: controls above a picture that always ends up matching them.

`Panel` joins the parts: settings.py reads the controls, scheduler.py computes in the background,
screen.py shows the result, layout.py places it all, and export.py and code.py take it away.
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

from labkit._util.display import Printable, unattended
from labkit._util.tracebacks import describe_error
from labkit.ui import code, export, frames, kernel
from labkit.ui.controls import Control
from labkit.ui.frames import Drawn, Frame
from labkit.ui.layout import Toolbar, arrange
from labkit.ui.pins import MOST_PINS, with_pins
from labkit.ui.scheduler import Scheduler, State
from labkit.ui.screen import Screen
from labkit.ui.settings import Presets, Settings, in_words

P = ParamSpec("P")


class Panel(Printable, widgets.VBox):
    """A live picture. `controls` maps each argument's name to its widget."""

    _all: ClassVar[WeakSet["Panel"]] = WeakSet()

    def __init__(
        self,
        view: Callable[..., Frame | Iterable[Frame]],
        settings: Settings,
        pinned: Sequence[Mapping[str, Any]] | None,
        streams: bool,
    ) -> None:
        self.view, self._settings, self._streams = view, settings, streams
        self._screen = Screen(" ".join((inspect.getdoc(view) or "").split("\n\n")[0].split()))
        self._scheduler = Scheduler(self._draw, self._report, self._fail)
        self._toolbar = Toolbar(self._actions(pinned), self._code)
        self._still = kernel.Still(self._as_saved)
        self._pinned = [dict(pin) for pin in pinned or ()]
        self._pins: list[Drawn] = []
        self.controls = settings.controls
        self.picture, self.status = self._screen.picture, self._screen.status
        parts = arrange(self.controls.values(), self._toolbar, self._screen, streams)
        super().__init__(parts, _view_count=0)  # the front end keeps count only if asked
        self.add_class("lk-panel")
        self._open()

    def _actions(self, pinned: Any) -> dict[str, Callable[[], str | None]]:
        actions: dict[str, Callable[[], str | None]] = {"Reset": self.reset}
        if pinned is not None:
            actions["Pin curves"] = self.pin
        actions |= {"Stop": self.stop, "Resume": self.resume}
        for kind in ("svg", "pdf", "csv"):
            actions[f"Save {kind.upper()}"] = functools.partial(self._save_beside, kind)
        return actions

    def _open(self) -> None:
        for other in list(self._all):  # running its cell again must not leave the old one training
            if self._streams and other.view is self.view:
                other.stop()
        steps = self._draw()
        self._report("done")
        if self._streams and not unattended():
            next(steps, None)
            self._scheduler.restart()
        else:
            list(steps)
        self._all.add(self)
        self._settings.observe(self._changed)
        self.observe(self._views_changed, "_view_count")

    @property
    def values(self) -> dict[str, Any]:
        return self._settings.values

    def _changed(self) -> None:
        self._toolbar.clear()
        self._scheduler.restart()

    def _views_changed(self, change: Any) -> None:
        if change.new == 0:  # its output was cleared, or its cell deleted
            self.halt()

    def _computed(self, pin: Mapping[str, Any]) -> Drawn:
        values = {**self._settings.first, **pin}
        for drawn in self._pins:
            if drawn.values == values:
                return drawn
        *_, last = frames.each(self.view(**values))
        return Drawn(values, last)

    def _draw(self) -> Iterator[None]:
        """Show each frame of the present setting, with a pause after all but the last."""
        values, pins = self.values, [self._computed(pin) for pin in self._pinned]
        for frame in frames.each(self.view(**values)):
            self._screen.show(shown := with_pins(Drawn(values, frame), pins))
            self.frame, self._drawn, self._pins = shown, Drawn(values, frame), pins
            self._toolbar.write()
            if frame.progress < 1:
                self._still.update()
                yield

    def _report(self, state: State) -> None:
        if state == "stopped" and self._drawn.values == self.values:
            self._screen.say(self.frame.at_rest, self.frame.notes)
        elif state == "stopped":
            self._screen.blank("Stopped before this setting was drawn. Press Resume.")
        self._screen.report(state)
        self._toolbar.offer("Stop", self._streams and state != "stopped")
        self._toolbar.offer("Resume", state == "stopped")
        if state in ("done", "stopped"):
            self._still.update()

    def _fail(self, error: BaseException) -> None:
        self._screen.blank(f"This setting could not be drawn. {describe_error(error)}")

    def wait(self) -> "Panel":
        """Return once the picture matches the controls."""
        self._scheduler.wait()
        return self

    def halt(self) -> None:
        """`stop`, without waiting for the work to end."""
        self._settings.hold_still()
        self._scheduler.halt()

    @classmethod
    def halt_all(cls) -> None:
        for panel in list(cls._all):
            panel.halt()

    def stop(self) -> None:
        """Stop the work in hand, and keep the picture if it is that of the controls."""
        self.halt()
        self.wait()

    def resume(self) -> None:
        """Go on with the work that was stopped."""
        self._scheduler.resume()

    def reset(self) -> None:
        """Put the controls back to their first values, and clear the pins."""
        self._pinned = []
        self._settings.reset()
        self._changed()

    def pin(self) -> str | None:
        """Keep the present setting's curves as ghosts to compare against."""
        pinned = [*self._pinned, self.values]
        self._pinned = pinned[-MOST_PINS:]
        self._changed()
        full = f"There is room for {MOST_PINS} pins, so the oldest was dropped."
        return full if len(pinned) > MOST_PINS else None

    def _settle(self) -> None:
        if not self._streams:
            self.wait()
        if not self._screen.has_picture:
            raise ValueError(f"the present setting has no picture ({self._screen.headline})")

    @property
    def code(self) -> str:
        """Python that rebuilds the panel as it stands, after any calls that give its numbers."""
        self._settle()
        return self._code()

    def _code(self) -> str:
        pinned = {"pinned": [pin.values for pin in self._pins]} if self._pins else {}
        again = code.call(f"lk.ui.{self.view.__name__}", **self._drawn.values, **pinned)
        return code.script(self.frame.code, again)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the figure (.svg, .pdf or .png), or its data and settings (.csv)."""
        self._settle()
        about = self._screen.about
        export.save(self._drawn, self._pins, self.controls, about, Path(path).expanduser())

    def _save_beside(self, kind: str) -> str:
        names = (Path(f"{self.view.__name__}-{n}.{kind}") for n in itertools.count(1))
        self.save(path := next(name for name in names if not name.exists()))
        return f"Saved {path.resolve()}"

    def _as_saved(self) -> dict[str, Any]:
        values = self._drawn.values if self._screen.has_picture else self.values
        settings = in_words({name: values[name] for name in self.controls})
        outputs = self._screen.outputs(self.frame, f"Settings: {settings}.")
        return {"widget": self.model_id, "outputs": outputs}

    def __repr__(self) -> str:
        return self._screen.headline

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The live widget, and for readers without a kernel its picture and headline."""
        if not self._streams:
            self.wait()
        data, metadata = self._screen.bundle(repr(self))
        return super()._repr_mimebundle_(**options) | data, metadata

    def _ipython_display_(self) -> None:
        data, metadata = self._repr_mimebundle_()
        display(data, metadata=metadata, raw=True)
        if not unattended():
            self._still.display()


kernel.on_interrupt(Panel.halt_all)


def panel_of(
    *,
    pins: bool = False,
    streams: bool = False,
    presets: Presets | None = None,
    **controls: Control,
) -> Callable[[Callable[P, Frame | Iterable[Frame]]], Callable[P, Panel]]:
    """Turn a function from settings to a frame, or to several in turn, into a panel.

    The first paragraph of its docstring describes the picture to those who cannot see it.
    With `pins`, the panel also takes `pinned`, a list of settings to show as ghosts.
    With `streams`, it shows its first frame at once and has a Stop button.
    `presets` fills in the controls left as None, and sets them again if its answer changes.
    """

    def decorate(view: Callable[P, Frame | Iterable[Frame]]) -> Callable[P, Panel]:
        @functools.wraps(view)
        def build(*args: P.args, **kwargs: P.kwargs) -> Panel:
            pinned: Any = kwargs.pop("pinned", ()) if pins else None
            signature = inspect.signature(view)
            if unknown := kwargs.keys() - signature.parameters.keys():
                known = ", ".join(signature.parameters)
                raise TypeError(f"{view.__name__} has no control {min(unknown)!r}: it has {known}")
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            settings = Settings(controls, bound.arguments, presets)
            return Panel(
                view, settings, [pinned] if isinstance(pinned, Mapping) else pinned, streams
            )

        return build

    return decorate
