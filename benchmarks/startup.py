"""The time to the first picture when nothing has been compiled, as on Colab every time."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.measure import medians_in_turn, print_row

IMPORTS = "import numba, scipy.linalg, scipy.sparse, ipywidgets, matplotlib.figure"
PANELS = {"chain panel": "boyan_panel", "learning panel": "learning_panel"}


def run_with_an_empty_cache(code: str) -> None:
    """Run the code in a new process."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def main() -> None:
    programs = [IMPORTS, *(f"import labkit as lk; lk.ui.{name}()" for name in PANELS.values())]
    works = [partial(run_with_an_empty_cache, code) for code in programs]
    baseline, *times = medians_in_turn(*works, rounds=5)
    for title, seconds in zip(PANELS, times, strict=True):
        print_row(
            f"{title}, empty cache: time to the first picture ÷ time of the imports",
            seconds / baseline,
            at_most=6,
            details=f"{seconds:.1f} s and {baseline:.2f} s",
        )
