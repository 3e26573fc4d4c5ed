"""A Jupyter Server extension that saves each panel as the picture that it last showed.

A live panel is only a reference to a widget in its kernel. Once that kernel has stopped, the panel
reads "model not found". So each panel also sends a snapshot, which takes its place in the file.

This module is outside `labkit` so that the server does not have to import NumPy and numba.
"""

from typing import Any

# In an output's metadata. It holds the id of a panel's "widget", and the "outputs" that replace it.
SNAPSHOT_KEY = "labkit_still"
# In the metadata of a panel's picture. It holds the panel's "settings", and whether it "finished".
PANEL_KEY = "labkit_panel"
SAVED_NOTICE = "This is a saved picture. Run the cell to use the controls."
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


def with_snapshots(outputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a cell's outputs, with each panel replaced by its snapshot."""
    snapshots = [output.get("metadata", {}).get(SNAPSHOT_KEY) for output in outputs]
    panel_ids = {snapshot["widget"] for snapshot in snapshots if snapshot}
    saved = []
    for output, snapshot in zip(outputs, snapshots, strict=True):
        widget = output.get("data", {}).get(WIDGET_MIME_TYPE, {})
        if snapshot:
            saved += snapshot["outputs"]
        elif widget.get("model_id") not in panel_ids:
            saved.append(output)
    return saved


def replace_panels(model: dict[str, Any], **_: Any) -> None:
    """Replace the panels of a notebook that is about to be saved. Other files are left alone."""
    if model.get("type") != "notebook":
        return
    for cell in model["content"].get("cells", ()):
        if cell.get("outputs"):
            cell["outputs"] = with_snapshots(cell["outputs"])


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    server.contents_manager.register_pre_save_hook(replace_panels)
