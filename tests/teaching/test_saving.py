"""The server's hook, which saves each panel as a picture, trusts nothing in a notebook."""

import copy
import json

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tqdm import notebook

from labkit._util import progress
from labkit._util.saved_panels import PLACEHOLDER, SNAPSHOT_KEY, WIDGET_MIME_TYPE, snapshot_folder
from labkit.teaching.saving import replace_panels

pytestmark = pytest.mark.quick

WIDGET_ID = "a" * 32
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


def output(data, **metadata):
    return {"output_type": "display_data", "data": data, "metadata": metadata}


def panel(widget_id=WIDGET_ID):
    return output({WIDGET_MIME_TYPE: {"model_id": widget_id}, "text/plain": "first picture"})


def snapshot(text, **changes):
    return {"widget": WIDGET_ID, "outputs": [output({"text/plain": text})], **changes}


def saved(*outputs_of_cells, source=""):
    """Return the outputs of each cell, as the hook leaves them."""
    cells = [nbformat.v4.new_code_cell(source) | {"outputs": each} for each in outputs_of_cells]
    model = {"type": "notebook", "content": {"cells": copy.deepcopy(cells)}}
    replace_panels(model)
    return [cell["outputs"] for cell in model["content"]["cells"]]


def test_every_copy_of_a_panel_gets_the_newest_snapshot():
    old = output(PLACEHOLDER, **{SNAPSHOT_KEY: snapshot("old")})  # earlier releases gave no time
    new = output(PLACEHOLDER, **{SNAPSHOT_KEY: snapshot("new", time=5)})
    assert saved([panel(), old]) == [snapshot("old")["outputs"]]
    assert saved([panel(), new], [panel(), old]) == [snapshot("new")["outputs"]] * 2


def test_only_our_own_progress_bars_are_left_out(monkeypatch):
    def as_output(bar):
        with bar:
            return output(
                {WIDGET_MIME_TYPE: {"model_id": WIDGET_ID}, "text/plain": repr(bar.container)}
            )

    monkeypatch.delenv("LABKIT_UNATTENDED")
    monkeypatch.setattr(progress, "tqdm", notebook.tqdm)
    ours = as_output(progress.progress_bar(True, total=4, desc="fitting"))
    theirs = as_output(notebook.tqdm(total=4, desc="labkit"))
    result = output({"text/plain": "55%| of it, labkit]"})
    assert saved([ours, theirs, result], source="import labkit") == [[theirs, result]]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(ANY_JSON)
def test_malformed_metadata_changes_nothing(junk):
    result = output({"text/plain": "a result"}, **{SNAPSHOT_KEY: snapshot("intruder")})
    for malformed in (
        junk,
        snapshot("x", outputs=junk),
        snapshot("x", outputs=[junk]),
        snapshot("x", widget=[junk]),
        snapshot("x", widget=""),
        snapshot("x", time=[junk]),
    ):
        outputs = [panel(), output(PLACEHOLDER, **{SNAPSHOT_KEY: malformed}), result]
        outputs += [junk, panel([junk]), output(junk) | {"metadata": junk}]
        assert saved(outputs, junk) == [outputs, junk]
    replace_panels({"type": "notebook", "content": junk})


def test_only_a_whole_snapshot_in_the_runtime_folder_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    folder = snapshot_folder()
    folder.mkdir()
    (tmp_path / "other.json").write_text(json.dumps(snapshot("x", widget="../other")))
    assert saved([panel("../other")]) == [[panel("../other")]]

    text = json.dumps(snapshot("from the file"))
    (folder / f"{WIDGET_ID}.json").write_text(text[:-5])
    assert saved([panel()]) == [[panel()]]
    (folder / f"{WIDGET_ID}.json").write_text(text)
    assert saved([panel()]) == [snapshot("from the file")["outputs"]]
