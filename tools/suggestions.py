"""The settings that a notebook suggests: `suggestions=` in a panel's cell, and its pictures.

Each suggestion's label stands in bold in the text below the panel. The site puts its picture there.
"""

import ast
import os
import re
import tempfile

import nbformat
from nbclient import NotebookClient

from labkit._util.display import UNATTENDED_VARIABLE
from tools.refresh_notebooks import compress

PANEL_CALL = re.compile(r"^[\w.]*panel\(", re.MULTILINE)  # one of ours, or one from `lk.ui.live`


def is_panel(cell: nbformat.NotebookNode) -> bool:
    """Return whether the cell opens a panel."""
    return cell.cell_type == "code" and PANEL_CALL.search(cell.source) is not None


def bold_label(text: str) -> str:
    """Return the label that a text in bold stands for. It may end in a mark of punctuation."""
    return text.rstrip(".,:")


def calls(panel_call: str) -> dict[str, str]:
    """Return for each suggestion's label the call that opens the panel at that setting."""
    call = ast.parse(panel_call, mode="eval").body
    if not isinstance(call, ast.Call):
        raise ValueError(f"a panel's cell must hold only its call, unlike {panel_call!r}")
    keywords = {str(keyword.arg): keyword.value for keyword in call.keywords}
    suggestions = keywords.pop("suggestions", None)
    by_label = {}
    for label, settings in _items(suggestions).items():
        merged = {**keywords, **_items(settings)}
        call.keywords = [ast.keyword(name, value) for name, value in merged.items()]
        by_label[label] = ast.unparse(call)
    return by_label


def _items(node: ast.expr | None) -> dict[str, ast.expr]:
    if not isinstance(node, ast.Dict):
        return {}
    return {ast.literal_eval(key): node.values[i] for i, key in enumerate(node.keys) if key}


def draw(notebook: nbformat.NotebookNode) -> dict[str, nbformat.NotebookNode]:
    """Run the notebook's suggestions, and return the output of each one by its label, in order."""
    cells = []
    suggestion_cells = {}
    n_needed = 0
    for cell in notebook.cells:
        if is_panel(cell):
            for label, call in calls(cell.source).items():
                suggestion_cells[label] = nbformat.v4.new_code_cell(call)
                cells.append(suggestion_cells[label])
                n_needed = len(cells)
        elif cell.cell_type == "code":  # a panel may use what this defines
            cells.append(nbformat.v4.new_code_cell(cell.source))
    if not suggestion_cells:
        return {}

    client = NotebookClient(nbformat.v4.new_notebook(cells=cells[:n_needed]))
    with tempfile.TemporaryDirectory() as folder:
        client.execute(cwd=folder, env=os.environ | {UNATTENDED_VARIABLE: "1"})
    outputs = {label: cell.outputs[-1] for label, cell in suggestion_cells.items()}
    for output in outputs.values():
        output.data["image/png"] = compress(output.data["image/png"])
    return outputs
