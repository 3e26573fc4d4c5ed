"""The visible parts of a panel, and their order: the controls, the toolbar, then the viewer."""

import base64
import html
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import traitlets

from labkit._util.display import warning_html
from labkit._util.saved_panels import HOW_TO_REVIVE, PANEL_KEY, SAVED_NOTICE
from labkit.plots.charts import png_metadata
from labkit.ui import rendering
from labkit.ui.frames import Frame
from labkit.ui.scheduler import State
from labkit.ui.sliders import Slider
from labkit.ui.values import describe_values

Action = Callable[[], str | None]  # what a button does. It may return a message for the user

_CSS = Path(__file__).with_name("panel.css").read_text(encoding="utf-8")
_SCRIPT = html.escape(Path(__file__).with_name("panel.js").read_text(encoding="utf-8"))


class Toolbar:
    """A button for each action. Below them are the last action's message and the panel's code."""

    def __init__(self, actions: Mapping[str, Action], get_code: Callable[[], str]) -> None:
        self._actions = actions
        self._get_code = get_code
        self._message = ""
        self.text = widgets.HTML()
        self.buttons = {label: widgets.Button(description=label) for label in actions}
        for button in self.buttons.values():
            button.on_click(self._on_click)
        self.show_code = widgets.ToggleButton(
            description="Show code", tooltip="Show the Python code that gives this picture"
        )
        self.show_code.observe(lambda _change: self.update_text(), "value")

    def set_visible(self, label: str, visible: bool) -> None:
        """Show or hide the button with this label."""
        self.buttons[label].layout.display = None if visible else "none"

    def clear_message(self) -> None:
        """Leave the last action's message out of the next `update_text`."""
        self._message = ""

    def update_text(self) -> None:
        """Show any message, and the code if "Show code" is on."""
        markup = ""
        if self._message:
            markup += f'<div role="status">{html.escape(self._message)}</div>'
        if self.show_code.value:
            markup += f"<pre>{html.escape(self._get_code())}</pre>"
        self.text.value = markup

    def _on_click(self, button: Any) -> None:
        action = self._actions[button.description]
        try:
            self._message = action() or ""
        except Exception as error:  # ipywidgets would only write it to a log that is not shown
            self._message = f"{button.description} failed. {type(error).__name__}: {error}"
        self.update_text()


def _data_url(png: memoryview, _widget: Any) -> memoryview:
    return memoryview(b"data:image/png;base64," + base64.b64encode(png))


class _Image(widgets.Image):
    """An image that is sent as a data URL, which a browser shows sooner than ipywidgets' blob."""

    value = traitlets.Instance(memoryview, args=(b"",)).tag(sync=True, to_json=_data_url)
    format = traitlets.Unicode("png").tag(sync=True, to_json=lambda *_: "url")
    # A screen reader needs the image's tooltip, which the browser sets only if this is empty.
    description = traitlets.Unicode("").tag(sync=True)
    tooltip = traitlets.Unicode().tag(sync=True)  # ipywidgets 7 has none


def _status_html(headline: str, warnings: Sequence[str] = (), notes: Sequence[str] = ()) -> str:
    warnings_html = "".join(map(warning_html, warnings)) or "<br>"
    notes_html = html.escape(" ".join(notes)).replace("\n", "<br>")
    return f'<div role="status"><b>{html.escape(headline)}</b>{warnings_html}{notes_html}</div>'


def _notebook_output(data: dict[str, Any], metadata: dict[str, Any]) -> dict[str, Any]:
    return {"output_type": "display_data", "data": data, "metadata": metadata}


class Viewer:
    """The widgets that show a frame: its picture, the status text below it, and its progress."""

    def __init__(self, description: str) -> None:
        self.description = description  # of the picture, for users who cannot see it
        self.headline = ""
        self.has_picture = False
        self.picture = _Image(tooltip=description)
        self.status = widgets.HTML()
        self.activity = widgets.HTML()  # says "computing…" or "stopped"
        self.progress = widgets.FloatProgress(max=1)
        self._width = 0  # of the picture on the page, in pixels
        self._heartbeats = itertools.count()

    def show_frame(self, frame: Frame) -> None:
        """Draw the frame, and show its text and its progress."""
        png = rendering.render_frame(frame)
        self._width = rendering.shown_width(png)
        self.picture.layout.width = f"{self._width}px"
        self.picture.value = memoryview(png)
        self.show_text(frame.headline, frame)
        self.progress.value = frame.progress

    def show_text(self, headline: str, frame: Frame) -> None:
        """Show this headline below the picture, with the frame's warnings and notes."""
        markup = _status_html(headline, frame.warnings or (), frame.notes)
        self._set_status(headline, markup, has_picture=True)

    def show_error(self, message: str) -> None:
        """Show this message and hide the picture, which no longer matches the controls."""
        markup = f'<div class="lk-error" role="alert">{html.escape(message)}</div>'
        self._set_status(message, markup, has_picture=False)

    def show_state(self, state: State) -> None:
        """Show whether the panel is computing or has been stopped."""
        if state == "working":
            # The stylesheet hides this unless it keeps changing, so a dead kernel is noticed.
            heartbeat = next(self._heartbeats)
            markup = f'<span class="lk-busy" data-heartbeat="{heartbeat}">computing…</span>'
            self.activity.value = markup
        elif state == "blocking":
            self.activity.value = '<span class="lk-blocking">computing…</span>'
        elif state == "stopped":
            self.activity.value = "stopped"
        else:
            self.activity.value = ""

    def mime_bundle(
        self, headline: str, record: Mapping[str, str]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the data and metadata of an output that holds the picture and this headline.

        `record` has the panel's "settings" and "arguments".
        """
        data = {"text/plain": headline}
        if self.has_picture:
            data["image/png"] = base64.b64encode(self.picture.value).decode()
        metadata = png_metadata(f"{self.description} {headline}", self._width)
        metadata[PANEL_KEY] = {**record, "finished": self.progress.value == 1}
        return data, metadata

    def static_outputs(self, frame: Frame, record: Mapping[str, str]) -> list[dict[str, Any]]:
        """Return notebook outputs that show this frame and its settings without a kernel."""
        outputs = []
        if self.has_picture:
            headline = frame.final_headline
            status = _status_html(headline, frame.warnings or (), frame.notes)
            outputs.append(_notebook_output(*self.mime_bundle(headline, record)))
        else:
            headline = self.headline
            status = _status_html(headline)
        settings = record["settings"]
        notice = f"{SAVED_NOTICE} {HOW_TO_REVIVE}"
        footer = f"<p>{html.escape(settings)}<br><i>{notice}</i></p>"
        text = {
            "text/html": status + footer,
            "text/plain": f"{headline}\n{settings}\n{notice}",
        }
        outputs.append(_notebook_output(text, metadata={}))
        return outputs

    def _set_status(self, headline: str, markup: str, has_picture: bool) -> None:
        self.headline = headline
        self.status.value = markup
        self.has_picture = has_picture
        self.picture.layout.visibility = None if has_picture else "hidden"


def suggestion_buttons(
    suggestions: Mapping[str, Mapping[str, Any]], suggest: Callable[[str], Any]
) -> list[Any]:
    """Return a button for each suggestion, which calls `suggest` with its label."""
    buttons = []
    for label, settings in suggestions.items():
        tooltip = describe_values(settings) or "The first settings"
        buttons.append(widgets.Button(description=label, tooltip=tooltip))
        buttons[-1].on_click(lambda button: suggest(button.description))
    return buttons


def arrange(
    controls: Iterable[Any],
    toolbar: Toolbar,
    suggestions: Sequence[Any],
    viewer: Viewer,
    show_progress: bool,
) -> list[Any]:
    """Return a panel's rows of widgets, from top to bottom."""
    control_row = []
    switches = []  # these look like buttons, so they go in the buttons' row
    for control in controls:
        if isinstance(control, widgets.ToggleButton):
            switches.append(control)
        elif isinstance(control, Slider):
            control_row.append(control.with_readout())
        else:
            control_row.append(control)

    reset, *other_buttons = toolbar.buttons.values()
    button_row = [reset, *switches, *other_buttons, toolbar.show_code]
    if show_progress:
        button_row.append(viewer.progress)
    button_row.append(viewer.activity)
    suggestion_rows = []
    if suggestions:
        row = widgets.HBox([widgets.Label("Try:"), *suggestions])
        suggestion_rows.append(row.add_class("lk-buttons").add_class("lk-suggestions"))
    return [
        widgets.HBox(control_row).add_class("lk-controls"),
        widgets.HBox(button_row).add_class("lk-buttons"),
        toolbar.text,
        *suggestion_rows,
        widgets.Box([viewer.picture]).add_class("lk-picture"),
        viewer.status,
        widgets.HTML(f'<style onload="{_SCRIPT}">{_CSS}</style>', layout={"display": "none"}),
    ]
