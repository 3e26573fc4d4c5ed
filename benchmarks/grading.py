"""The time that `labkit grade` takes on a class's copies of notebook 02."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import print_row
from labkit._util import files

CLASS_SIZE = 30


def _seconds_to_grade(n_copies: int) -> float:
    notebook = files.bundled("notebooks") / "02_boyans_chain.ipynb"
    with tempfile.TemporaryDirectory() as folder:
        for student in range(n_copies):
            shutil.copy(notebook, Path(folder, f"{student}.ipynb"))
        command = [sys.executable, "-m", "labkit", "grade", "."]
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> None:
    _seconds_to_grade(1)  # fills numba's cache
    one = _seconds_to_grade(1)
    whole_class = _seconds_to_grade(CLASS_SIZE)
    print_row(f"time to mark {CLASS_SIZE} copies of notebook 02", whole_class, " s", at_most=180)
    print_row(
        f"time to mark {CLASS_SIZE} copies ÷ time to mark one",
        whole_class / one,
        details=f"one takes {one:.1f} s",
    )
