"""Snapshots of panels, which `teaching/saving.py` puts in their place when a notebook is saved."""

import json
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import ipywidgets as widgets
from IPython.display import display
from ipywidgets.widgets import widget as widget_module

from labkit._util import files
from labkit._util.saved_panels import (
    PLACEHOLDER,
    SNAPSHOT_KEY,
    WIDGET_MIME_TYPE,
    Snapshot,
    entry,
    snapshot_folder,
)

DELAY = 0.05  # seconds, so that the browser shows a new picture before its snapshot comes


def _all_widgets() -> dict[str, Any]:
    """Return this kernel's widgets by id, from where ipywidgets 8 or 7 keeps them."""
    return getattr(widget_module, "_instances", None) or widgets.Widget.widgets


def _contents(widget: Any) -> Iterator[Any]:
    """Yield in order what the widget is or holds: panels, and the outputs and texts beside them."""
    if hasattr(widget, "static_outputs"):
        yield widget
    elif isinstance(widget, widgets.Box):
        for child in widget.children:
            yield from _contents(child)
    elif isinstance(widget, widgets.Output):
        for output in widget.outputs:
            child_id = entry(output, "data", WIDGET_MIME_TYPE, "model_id")
            if child_id is not None:
                yield from _contents(_all_widgets().get(child_id))
            elif output.get("data") != PLACEHOLDER:
                yield output
    elif isinstance(widget, widgets.HTML | widgets.Label):
        kind = "text/html" if isinstance(widget, widgets.HTML) else "text/plain"
        yield {"output_type": "display_data", "data": {kind: widget.value}, "metadata": {}}


def _has_panel(widget: Any) -> bool:
    return not all(isinstance(each, dict) for each in _contents(widget))


def _snapshot_of(widget: Any) -> Snapshot:
    taken_at = time.time()
    outputs: list[dict[str, Any]] = []
    for each in _contents(widget):
        outputs += [each] if isinstance(each, dict) else each.static_outputs()
    return {"widget": widget.model_id, "outputs": outputs, "time": taken_at}


class Snapshots:
    """Keeps the snapshot of one panel up to date, by both routes of `teaching/saving.py`.

    The panel's own output cannot hold it: updating that would rebuild a slider in mid-drag.
    """

    _lock = threading.Lock()  # two panels can share a box, and so a file

    def __init__(self, panel: Any, synchronous: bool) -> None:
        self._panel = panel
        self._synchronous = synchronous
        self._display_id = uuid.uuid4().hex
        self._has_output = False
        self._holder_ids: set[str] = set()
        self.is_in_a_browser = False  # without one, nothing is pasted and no file is needed
        self._timer = threading.Timer(DELAY, self._send)

    def display(self) -> None:
        """Add the invisible output to the cell that is running."""
        with self._lock:
            self._has_output = True
            self._display(update=False)

    def update(self) -> None:
        """Send a new snapshot, now or after a short delay, in place of any that is waiting."""
        if not (self._has_output or self.is_in_a_browser):
            return
        if self._synchronous:
            self._send()
        else:
            self._timer.cancel()
            self._timer = threading.Timer(DELAY, self._send)
            self._timer.start()

    def _send(self) -> None:
        with self._lock:
            if self.is_in_a_browser:
                with suppress(OSError):  # the other route still works
                    self._write_files()
            if self._has_output:
                self._display(update=True)

    def _display(self, update: bool) -> None:
        metadata = {SNAPSHOT_KEY: _snapshot_of(self._panel)}
        display(
            PLACEHOLDER, raw=True, metadata=metadata, display_id=self._display_id, update=update
        )

    def _write_files(self) -> None:
        """Write the snapshot of the panel, and of every widget that holds it or once did."""
        folder = snapshot_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for widget_id, widget in list(_all_widgets().items()):
            if widget_id in self._holder_ids or self._panel in _contents(widget):
                self._holder_ids.add(widget_id)
                path = folder / f"{widget_id}.json"
                if not _has_panel(widget):
                    path.unlink(missing_ok=True)
                    continue
                with files.replacing(path) as scratch:
                    scratch.write_text(json.dumps(_snapshot_of(widget)), encoding="ascii")
