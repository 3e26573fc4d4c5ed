"""A Jupyter Server extension that saves each panel as the picture that it last showed.

A live panel is only a reference to a widget in its kernel. Once that kernel has stopped, the panel
reads "model not found". So each panel also makes a snapshot, which takes its place in the file.

A snapshot comes by two routes, and the newest is used. An invisible output after the panel works
even if the kernel is on another machine. But a pasted cell or a box has no such output that the
kernel can update, so the kernel also leaves a file in Jupyter's runtime folder.
"""

import json
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from labkit._util.saved_panels import (
    PLACEHOLDER,
    PROGRESS_BAR_MARK,
    SNAPSHOT_KEY,
    WIDGET_MIME_TYPE,
    Output,
    Snapshot,
    entry,
    snapshot_folder,
)

WIDGET_ID = re.compile("[0-9a-f]{32}")
PROGRESS_BAR = re.compile(rf"\d+%\|.*, {PROGRESS_BAR_MARK}\]")  # as tqdm writes it
SECONDS_TO_KEEP_FILES = 7 * 24 * 3600  # a notebook that is left open is saved long before this


def _is_valid(snapshot: Any) -> bool:
    import nbformat  # pytest imports this module, and needs none

    widget_id = entry(snapshot, "widget")
    outputs = entry(snapshot, "outputs")
    if not (isinstance(widget_id, str) and widget_id and isinstance(outputs, list) and outputs):
        return False
    for output in outputs:
        errors = nbformat.validator.iter_validate(output, "output", 4, 5)
        if output is None or next(errors, None) is not None:
            return False
    return isinstance(snapshot.get("time", 0), int | float)


def _widget_id(output: Output) -> str:
    widget_id = entry(output, "data", WIDGET_MIME_TYPE, "model_id")
    return widget_id if isinstance(widget_id, str) else ""


def is_progress_bar(output: Output) -> bool:
    """Return whether the output is the widget of one of the lab's progress bars."""
    text = str(entry(output, "data", "text/plain"))
    return bool(_widget_id(output) and PROGRESS_BAR.search(text))


def _snapshot_in(output: Output) -> Snapshot | None:
    snapshot = entry(output, "metadata", SNAPSHOT_KEY)
    return snapshot if entry(output, "data") == PLACEHOLDER and _is_valid(snapshot) else None


def _snapshot_on_disk(output: Output) -> Snapshot | None:
    widget_id = _widget_id(output)
    if not WIDGET_ID.fullmatch(widget_id):  # it becomes the name of a file
        return None
    with suppress(OSError, ValueError):
        snapshot = json.loads((snapshot_folder() / f"{widget_id}.json").read_bytes())
        return snapshot if _is_valid(snapshot) else None
    return None


def _newest(snapshots: Iterable[Snapshot | None]) -> dict[str, Snapshot]:
    """Return the newest snapshot of each widget, by its id."""
    in_order = sorted(filter(None, snapshots), key=lambda snapshot: snapshot.get("time", 0))
    return {snapshot["widget"]: snapshot for snapshot in in_order}


def with_snapshots(
    outputs: list[Output], newest: dict[str, Snapshot] | None = None
) -> list[Output]:
    """Return a cell's outputs, with each panel replaced by its snapshot: by default, the cell's."""
    if newest is None:
        newest = _newest(map(_snapshot_in, outputs))
    widget_ids = set(map(_widget_id, outputs))
    saved = []
    for output in outputs:
        snapshot = _snapshot_in(output)
        if _widget_id(output) in newest:
            saved += newest[_widget_id(output)]["outputs"]
        elif snapshot is None:
            saved.append(output)
        elif snapshot["widget"] not in widget_ids:  # the panel's own output was removed
            saved += snapshot["outputs"]
    return saved


def replace_panels(model: dict[str, Any], **_: Any) -> None:
    """Replace the panels of a notebook that is about to be saved. All else is left alone."""
    cells = entry(model, "content", "cells")
    if model.get("type") != "notebook" or not isinstance(cells, list):
        return
    cells = [cell for cell in cells if isinstance(entry(cell, "outputs"), list)]
    outputs = [output for cell in cells for output in cell["outputs"]]
    newest = _newest([*map(_snapshot_in, outputs), *map(_snapshot_on_disk, outputs)])
    for cell in cells:
        cell["outputs"] = with_snapshots(cell["outputs"], newest)
        # A finished bar is invisible now, but would come back as "model not found".
        cell["outputs"] = [output for output in cell["outputs"] if not is_progress_bar(output)]


def _delete_old_snapshots() -> None:
    for path in snapshot_folder().glob("*.json"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - SECONDS_TO_KEEP_FILES:
                path.unlink()


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    _delete_old_snapshots()
    server.contents_manager.register_pre_save_hook(replace_panels)
