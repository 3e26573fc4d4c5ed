"""Run notebooks and store their outputs: pictures and text, with no widgets and no stderr."""

import base64
import io
import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

from labkit._util import files
from labkit._util.display import UNATTENDED_VARIABLE
from labkit._util.saved_panels import WIDGET_MIME_TYPE


def compress(png: str) -> str:
    """Return a base64 PNG with only 256 colours, which takes about a third of the space."""
    picture = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    quantised = picture.quantize(256, Image.Quantize.MAXCOVERAGE)
    file = io.BytesIO()
    quantised.save(file, "png", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def refresh(path: Path) -> None:
    """Run the notebook, and save it with its new outputs."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook, record_timing=False, store_widget_state=False, coalesce_streams=True
    )
    client.execute(cwd=str(path.parent))
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type != "code":
            continue
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for output in cell.outputs:
            data = output.get("data", {})
            data.pop(WIDGET_MIME_TYPE, None)
            if "image/png" in data:
                data["image/png"] = compress(data["image/png"])
    with files.replacing(path) as temporary:
        nbformat.write(notebook, temporary)


if __name__ == "__main__":
    os.environ[UNATTENDED_VARIABLE] = "1"
    for name in sys.argv[1:]:
        print(name, flush=True)
        refresh(Path(name))
