"""A pytest plugin that lets plain `pytest --nbval` check notebooks that use labkit.

Installing the lab turns it on, and it leaves all other notebooks and tests alone. A notebook that
a person ran and saved has other outputs than a new run has, even if every result is the same. So
before nbval compares the two, `comparable` reduces each to its settings and results.
"""

import importlib.util
import re
from collections.abc import Generator
from typing import Any

import pytest

from labkit._util.display import UNATTENDED_VARIABLE
from labkit._util.saved_panels import PANEL_KEY, PLACEHOLDER, SAVED_NOTICE, Output
from labkit.teaching import network_figures
from labkit.teaching.saving import is_progress_bar, with_snapshots

IMPORTS_LABKIT = re.compile(r"^\s*(?:from|import(?: [\w. ]+,)*) labkit\b", re.MULTILINE)
# The bytes of a picture inside a report depend on the version of matplotlib.
PICTURE_MASK = {r'src="data:image/png;base64,[^"]*"': "PICTURE"}


def _text(output: Output) -> str:
    return output.get("text") or output.get("data", {}).get("text/plain", "")


def _panel_record(output: Output) -> dict[str, Any]:
    """Return the settings of the panel that this output shows, and whether it had finished."""
    return output.get("metadata", {}).get(PANEL_KEY, {})


def _is_only_for_a_person(output: Output) -> bool:
    """Return whether the output is a progress bar, the text below a saved panel, or empty."""
    is_empty = output.get("data") == PLACEHOLDER  # a snapshot that has lost its metadata
    return is_progress_bar(output) or is_empty or f"\n{SAVED_NOTICE}" in _text(output)


def _results(outputs: list[Output]) -> list[Output]:
    return [output for output in with_snapshots(outputs) if not _is_only_for_a_person(output)]


def _as_text(*lines: Any) -> Output:
    from nbformat.v4 import new_output  # slow to import, and most test runs do not need it

    return new_output("display_data", {"text/plain": "\n".join(map(str, lines))})


def _comparable_pair(new: Output, stored: Output) -> tuple[Output, Output]:
    record = _panel_record(stored)
    if record:
        names = [name for name in record if name != "finished"]
        new_lines = [_panel_record(new).get(name) for name in names]
        stored_lines = [record[name] for name in names]
        if record["finished"]:  # a panel that was saved in the middle of its training has no result
            new_lines.append(_text(new))
            stored_lines.append(_text(stored))
        return _as_text(*new_lines), _as_text(*stored_lines)
    uses_networks = network_figures.USES_NETWORKS.search(_text(stored))
    if uses_networks and network_figures.agree(_text(new), _text(stored)):
        return stored, stored
    return new, stored


def comparable(new: list[Output], stored: list[Output]) -> tuple[list[Output], list[Output]]:
    """Return a cell's new and stored outputs, with each panel as its arguments and its headline."""
    new = _results(new)
    stored = _results(stored)
    for index in range(min(len(new), len(stored))):
        new[index], stored[index] = _comparable_pair(new[index], stored[index])
    return new, stored


def uses_labkit(notebook: Any) -> bool:
    """Return whether the notebook imports labkit, or shows a panel."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    has_panel = any(map(_panel_record, outputs))
    return has_panel or any(IMPORTS_LABKIT.search(cell.source) for cell in cells)


def _is_a_labkit_cell(item: Any) -> bool:
    return type(item).__module__ == "nbval.plugin" and uses_labkit(item.parent.nb)


def pytest_itemcollected(item: Any) -> None:
    if not _is_a_labkit_cell(item):
        return
    compare = item.compare_outputs
    item.compare_outputs = lambda new, stored: compare(*comparable(new, stored))
    item.parent.sanitize_patterns.update(PICTURE_MASK)
    for module in item.parent.nb.metadata.get("labkit", {}).get("requires", ()):
        if importlib.util.find_spec(module) is None:
            item.add_marker(pytest.mark.skip(f"this notebook needs `pip install {module}`"))


@pytest.hookimpl(hookwrapper=True)  # older versions of pytest fail on `wrapper=True`
def pytest_runtest_setup(item: Any) -> Generator[None, None, None]:
    """Start the kernel unattended: no progress bars, and a panel finishes before it is shown."""
    if not _is_a_labkit_cell(item):
        yield
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(UNATTENDED_VARIABLE, "1")
        yield
