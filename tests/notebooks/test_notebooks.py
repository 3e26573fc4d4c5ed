"""The stored notebooks. nbval runs the notebooks themselves."""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from labkit._util import files
from tools import suggestions
from tools.suggestions import is_panel

FOLDER = files.bundled("notebooks")
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
MAX_NOTEBOOK_BYTES = 600_000  # small enough to open quickly, and to keep in git
LINK_TARGET = re.compile(r"\]\((.+?)\)")
CAPTION = re.compile(r"\*\w.{30,}\*")  # a sentence in italics

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def picture_descriptions(cell):
    """Return the alternative text of each picture in the cell's outputs."""
    outputs = cell.get("outputs", ())
    pictures = [output for output in outputs if "image/png" in output.get("data", {})]
    return [picture.metadata["image/png"]["alt"] for picture in pictures]


@each_notebook
def test_a_stored_notebook_is_small_and_reads_without_a_kernel(path):
    notebook = nbformat.read(path, as_version=4)
    assert path.stat().st_size < MAX_NOTEBOOK_BYTES
    assert "widgets" not in notebook.metadata
    for index, cell in enumerate(notebook.cells):
        if cell.cell_type == "markdown":
            for link in LINK_TARGET.findall(cell.source):
                assert link.startswith("http") or (FOLDER / link).exists(), link
            continue
        assert cell.execution_count
        assert not cell.metadata
        assert "NBVAL" not in cell.source
        assert all(output.get("name") != "stderr" for output in cell.outputs)
        if is_panel(cell):
            assert set(cell.outputs[-1].data) == {"image/png", "text/plain"}
        for description in picture_descriptions(cell):
            assert description
            # JupyterLab does not show that description, so the next cell begins with a caption.
            assert CAPTION.match(notebook.cells[index + 1].source)


def test_a_flipped_sign_fails_nbval(tmp_path):
    repository = FOLDER.parent
    for folder in ("labkit", "data"):
        shutil.copytree(repository / folder, tmp_path / folder)
    notebook = shutil.copy(NOTEBOOKS[0], tmp_path)

    methods_file = tmp_path / "labkit" / "methods.py"
    source = methods_file.read_bytes()
    assert b"f=-s.ratio - s.f," in source
    methods_file.write_bytes(source.replace(b"f=-s.ratio - s.f,", b"f=s.ratio - s.f,"))

    command = [sys.executable, "-m", "pytest", "-x", "--nbval", notebook]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    assert result.returncode == 1
    assert b"Cell outputs differ" in result.stdout


def test_a_suggestions_settings_replace_those_of_its_panel():
    cell = (
        'lk.ui.panel(task, gamma=0.5, lam=2, suggestions={"A": {"gamma": 1, "lr": 0.5}, "B": {}})'
    )
    assert suggestions.calls(cell) == {
        "A": "lk.ui.panel(task, gamma=1, lam=2, lr=0.5)",
        "B": "lk.ui.panel(task, gamma=0.5, lam=2)",
    }


@each_notebook
def test_each_button_is_explained_in_bold_and_tested_and_no_setting_lacks_a_button(path):
    cells = nbformat.read(path, as_version=4).cells
    all_labels = []
    for cell, next_cell in itertools.pairwise(cells):
        if is_panel(cell):
            labels = list(suggestions.calls(cell.source))
            all_labels += labels
            text = next_cell.source.split("\n## ")[0]
            in_bold = map(suggestions.bold_label, re.findall(r"\*\*(.+?)\*\*", text))
            beginning_a_line = map(
                suggestions.bold_label, re.findall(r"^- \*\*(.+?)\*\*", text, re.M)
            )
            assert set(beginning_a_line) <= set(labels) <= set(in_bold)
    assert len(set(all_labels)) == len(all_labels)  # the site and the tests find them by label
    assert "**Reading.**" in cells[-2].source

    tests = Path(__file__).parent.glob("test_statements_*.py")
    statements = "".join(test.read_text(encoding="utf-8") for test in tests)
    assert [label for label in all_labels if f'"{label}"' not in statements] == []
