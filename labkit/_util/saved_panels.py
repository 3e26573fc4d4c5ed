"""What a kernel leaves in a notebook's outputs, for the save hook and the nbval plugin to read.

Jupyter's server and pytest import this, so it needs only the standard library.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

# In an output's metadata. It holds a snapshot: the id of a "widget", the "outputs" that replace
# it, and the "time" at which it was taken.
SNAPSHOT_KEY = "labkit_still"
# In the metadata of a panel's picture. It holds the "settings" of the panel's controls, all its
# "arguments", and whether it "finished".
PANEL_KEY = "labkit_panel"
SAVED_NOTICE = "This is a saved picture."
HOW_TO_REVIVE = "To use the controls, choose Run ▸ Run All Cells."
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"
PLACEHOLDER = {"text/plain": ""}  # the data of the invisible output
PROGRESS_BAR_MARK = "labkit"  # ends the text of our progress bars, to tell them from others

Output = dict[str, Any]
Snapshot = dict[str, Any]


def snapshot_folder() -> Path:
    """Return the folder in which kernels leave their snapshots. It is the user's own."""
    from jupyter_core.paths import jupyter_runtime_dir

    return Path(jupyter_runtime_dir()) / "labkit-panels"


def entry(value: Any, *keys: str) -> Any:
    """Return `value[key][key]…`, or None. Anything at all can be in a notebook's metadata."""
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
