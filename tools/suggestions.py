"""Pictures of the settings that a notebook suggests, for readers who cannot move a slider.

A sentence asks for a picture with a comment, such as `<!-- show: gamma=1, lam=0 -->`. The picture
is of the last panel above it, opened with those arguments in place of its own.
"""

import ast
import os
import re
import tempfile

import nbformat
from nbclient import NotebookClient

from labkit._util.display import UNATTENDED_VARIABLE
from tools.refresh_notebooks import compress

SHOW = re.compile(r" ?<!-- show: (.+?) -->")
PANEL_CALL = re.compile(r"^[\w.]*panel\(", re.MULTILINE)  # one of ours, or one from `lk.ui.live`


def is_panel(cell: nbformat.NotebookNode) -> bool:
    """Return whether the cell opens a panel."""
    return cell.cell_type == "code" and PANEL_CALL.search(cell.source) is not None


def _parse_call(source: str) -> ast.Call:
    call = ast.parse(source, mode="eval").body
    if not isinstance(call, ast.Call):
        raise ValueError(f"a panel's cell must hold only its call, unlike {source!r}")
    return call


def with_arguments(panel_call: str, arguments: str) -> str:
    """Return the call with these keyword arguments, in place of any that have the same names."""
    call = _parse_call(panel_call)
    new_keywords = _parse_call(f"panel({arguments})").keywords
    keywords = {keyword.arg: keyword for keyword in [*call.keywords, *new_keywords]}
    call.keywords = list(keywords.values())
    return ast.unparse(call)


def draw(notebook: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    """Run the notebook's suggestions, and return the output of each one, in order."""
    cells = []
    suggestion_cells = []
    panel_call = ""
    for cell in notebook.cells:
        if is_panel(cell):
            panel_call = cell.source
        elif cell.cell_type == "code":  # a panel may use what this defines
            cells.append(nbformat.v4.new_code_cell(cell.source))
        for arguments in SHOW.findall(cell.source):
            suggestion_cells.append(
                nbformat.v4.new_code_cell(with_arguments(panel_call, arguments))
            )
            cells.append(suggestion_cells[-1])
    if not suggestion_cells:
        return []

    needed_cells = cells[: cells.index(suggestion_cells[-1]) + 1]
    client = NotebookClient(nbformat.v4.new_notebook(cells=needed_cells))
    with tempfile.TemporaryDirectory() as folder:
        client.execute(cwd=folder, env=os.environ | {UNATTENDED_VARIABLE: "1"})
    outputs = [cell.outputs[-1] for cell in suggestion_cells]
    for output in outputs:
        output.data["image/png"] = compress(output.data["image/png"])
    return outputs
