"""What the notebooks say of a setting is true at that setting.

`says` quotes the prose, so a statement cannot change without its test. Statements on a cell's own
output read the stored output, which nbval holds to the code.
"""

import re
from contextlib import contextmanager
from unittest import mock

import nbformat
import numpy as np

from labkit._util import files
from labkit.lessons.chain_grid import other_lambdas
from labkit.ui.panels.protocol import cached_protocol

NOTCH = 2**-3  # a step of the learning rate's slider


@contextmanager
def seeded(shift):
    """Every seed stands for the one `shift` further on: `sampling.stream` alone makes an SFC64."""
    generator, kept = np.random.SFC64, [cached_protocol, other_lambdas] * bool(shift)
    for runs in kept:
        runs.cache_clear()
    try:
        with mock.patch("numpy.random.SFC64", lambda seed: generator(seed + shift)):
            yield
    finally:
        for runs in kept:
            runs.cache_clear()


def cells(number):
    (path,) = files.bundled("notebooks").glob(f"0{number}_*.ipynb")
    return nbformat.read(path, 4).cells


def quoting(number):
    prose = "\n".join(cell.source for cell in cells(number))

    def says(words, fact):
        assert words in prose, f"the notebook no longer says: {words}"
        assert fact, words

    return says


def output(number, source):
    (cell,) = (c for c in cells(number) if c.cell_type == "code" and c.source.endswith(source))
    return "".join(each.get("text") or each.data["text/plain"] for each in cell.outputs)


def figures(text):
    return [float(each) for each in re.findall(r"-?\d+\.?\d*(?:e[-+]\d+)?", str(text))]


def series(panel, chart, label):
    return next(m.y for m in panel.frame.charts[chart].marks if getattr(m, "label", "") == label)


def ends(panel, labels=("GradientDICE", "GenDICE", "DualDICE", "naive: no reweighting")):
    """Each curve's final error; inf where every seed diverged."""
    return np.nan_to_num([series(panel, 0, label)[-1] for label in labels], nan=np.inf)
