"""numba's cache on disk only saves time. A damaged or missing one changes no result."""

import shutil
from pathlib import Path

import labkit
from tests.helpers import SHORT_RUN_CODE, run_python

CODE = f"{SHORT_RUN_CODE}; lk.theory.expected_update(lk.boyan_chain())"


def test_a_damaged_cache_is_compiled_again(tmp_path):
    first = run_python(CODE, NUMBA_CACHE_DIR=str(tmp_path))
    damaged = [*tmp_path.rglob("kernel*.nbi"), *tmp_path.rglob("sampling*.nbc")]
    assert len(damaged) > 2
    for file in damaged:
        file.write_bytes(file.read_bytes()[:20])
    assert run_python(CODE, NUMBA_CACHE_DIR=str(tmp_path)) == first
    assert all(file.stat().st_size > 20 for file in damaged)


def test_no_folder_for_the_cache_is_no_error(tmp_path):
    source = Path(labkit.__file__).parent
    copy = shutil.copytree(
        source, tmp_path / "labkit", ignore=shutil.ignore_patterns("__pycache__")
    )
    # Put a file wherever numba would make a folder. Unlike permissions, that stops root too.
    for package in copy.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    environment = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME"], str(copy / "__pycache__"))
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); {CODE}; print(lk.__file__)"
    assert str(copy) in run_python(code, **environment)
