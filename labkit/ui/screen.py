"""What a panel shows: its picture, the words beneath, and whether work is going on."""

import base64
import html
import itertools
from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets
import traitlets
from ipywidgets.widgets.trait_types import CByteMemoryView

from labkit.plots.charts import png_metadata
from labkit.ui import canvas
from labkit.ui.frames import Frame
from labkit.ui.scheduler import State

NOT_LIVE = "This is a saved picture. Run the cell to make it live."


def _address(png: bytes, _: Any) -> memoryview:
    return memoryview(b"data:image/png;base64," + base64.b64encode(png))


class _Image(widgets.Image):
    # A browser shows a data address at once, and a blob only after a trip between its processes.
    value = CByteMemoryView().tag(sync=True, to_json=_address)
    format = traitlets.Unicode("png").tag(sync=True, to_json=lambda *_: "url")
    # The front end sets an element's tooltip, its only accessible name, if this is empty.
    description = traitlets.Unicode("").tag(sync=True)


def _output(data: dict[str, Any], metadata: dict[str, Any]) -> dict[str, Any]:
    return {"output_type": "display_data", "data": data, "metadata": metadata}


def _words(headline: str, notes: Sequence[str]) -> str:
    beneath = html.escape(" ".join(notes)).replace("\n", "<br>")
    return f'<div role="status"><b>{html.escape(headline)}</b><br>{beneath}</div>'


class Screen:
    def __init__(self, about: str) -> None:
        self.about, self.headline, self.has_picture = about, "", False
        self.picture, self.status = _Image(tooltip=about), widgets.HTML()
        self.activity, self.progress = widgets.HTML(), widgets.FloatProgress(max=1)
        self._pulses = itertools.count()

    def show(self, frame: Frame) -> None:
        self.picture.value = canvas.render(frame.charts)
        self.say(frame.headline, frame.notes)
        self.progress.value = frame.progress

    def say(self, headline: str, notes: Sequence[str]) -> None:
        self._write(headline, _words(headline, notes), has_picture=True)

    def blank(self, reason: str) -> None:
        """Hide the picture, as it is not that of the controls."""
        words = f'<div class="lk-error" role="alert">{html.escape(reason)}</div>'
        self._write(reason, words, has_picture=False)

    def _write(self, headline: str, markup: str, has_picture: bool) -> None:
        self.headline, self.status.value, self.has_picture = headline, markup, has_picture
        self.picture.layout.visibility = None if has_picture else "hidden"

    def report(self, state: State) -> None:
        """The stylesheet takes "computing…" down unless it is written again, as a pulse does."""
        busy = f'<span class="lk-busy" data-pulse="{next(self._pulses)}">computing…</span>'
        self.activity.value = {"working": busy, "stopped": "stopped"}.get(state, "")

    def bundle(self, headline: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """The picture and a headline, for those who have no kernel."""
        picture = {"image/png": base64.b64encode(self.picture.value).decode()}
        data = {"text/plain": headline} | (picture if self.has_picture else {})
        return data, png_metadata(f"{self.about} {headline}")

    def outputs(self, frame: Frame, settings: str) -> list[dict[str, Any]]:
        """What is on show as a notebook's outputs, in which no work goes on."""
        headline, notes = (frame.at_rest, frame.notes) if self.has_picture else (self.headline, ())
        beneath = f"<p>{html.escape(settings)}<br><i>{NOT_LIVE}</i></p>"
        words = {
            "text/html": _words(headline, notes) + beneath,
            "text/plain": f"{headline}\n{settings}\n{NOT_LIVE}",
        }
        return [*[_output(*self.bundle(headline))] * self.has_picture, _output(words, {})]
