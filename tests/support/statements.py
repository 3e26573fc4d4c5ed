"""What the notebooks say of a setting is true at that setting.

A statement test names a claim in the notebook's words, and computes it. The words may change, but
their numbers must stay in the notebook. It takes each suggested setting from the notebook's own
button. No statement test reads a notebook's stored outputs.
"""

import re
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import nbformat
import numpy as np
from IPython import get_ipython

import labkit as lk
from labkit._util import files
from labkit.course.nb05_reproducing.paper import cached_protocol, other_lambdas
from tools.suggestions import calls, is_panel

NOTCH = 2**-3  # a step of the learning rate's slider


@contextmanager
def seeded(shift):
    """Add `shift` to every run's seed. Only the solvers' sampling uses NumPy's SFC64 generator."""
    generator = np.random.SFC64
    # Runs that were cached under one shift must not be used under another.
    kept = [cached_protocol, other_lambdas] if shift else []
    for runs in kept:
        runs.cache_clear()
    try:
        with mock.patch("numpy.random.SFC64", lambda seed: generator(seed + shift)):
            yield
    finally:
        for runs in kept:
            runs.cache_clear()


def cells(number):
    """Return the cells of the notebook with this number."""
    (path,) = files.bundled("notebooks").glob(f"{number:02}_*.ipynb")
    return nbformat.read(path, 4).cells


def _numbers(text):
    return set(re.findall(r"\d+(?:[.,]\d+)*", text))


def quoting(number):
    """Return `says(words, fact)`. It asserts the fact, and that one cell has the words' numbers."""
    numbers_by_cell = [_numbers(cell.source) for cell in cells(number)]

    def says(words, fact):
        is_said = any(_numbers(words) <= numbers for numbers in numbers_by_cell)
        assert is_said, f"the notebook no longer has the numbers of: {words}"
        assert fact, words

    return says


def suggested(number, notebook=None):
    """Return `button(label)`. It opens the panel at the setting of the button with that label."""
    call_of = {}
    for cell in filter(is_panel, cells(number)):
        call_of |= calls(cell.source)
    variables = vars(notebook) if notebook else {"lk": lk}
    return lambda label: eval(call_of[label], variables)


def run_notebook(number):
    """Run the notebook's code cells, except its panels, and return the variables that they set."""
    variables = {}
    for cell in cells(number):
        if cell.cell_type == "code" and not is_panel(cell):
            exec(cell.source, variables)
    return SimpleNamespace(**variables)


def variables_of(number):
    """Return a notebook's variables. nbval's kernel has them already: see shared_runs.py."""
    shell = get_ipython()
    is_in_its_kernel = hasattr(shell, "kernel")
    return SimpleNamespace(**shell.user_ns) if is_in_its_kernel else run_notebook(number)


def figures(text):
    """Return the numbers in a text, or in what an object prints."""
    return [float(each) for each in re.findall(r"-?\d+\.?\d*(?:e[-+]\d+)?", str(text))]


def series(panel, chart, label):
    """Return the y values of the curve with this label, in the panel's chart with this index."""
    return next(m.y for m in panel.frame.charts[chart].marks if getattr(m, "label", "") == label)


def ends(panel, labels=("GradientDICE", "GenDICE", "DualDICE", "naive: no reweighting")):
    """Each curve's final error; inf where every seed diverged."""
    return np.nan_to_num([series(panel, 0, label)[-1] for label in labels], nan=np.inf)
