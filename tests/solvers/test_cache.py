"""numba's cache on disk only saves time."""

import shutil
from pathlib import Path

import labkit
from tests.support.helpers import SHORT_RUN_CODE, run_python

CODE = f"{SHORT_RUN_CODE}; lk.theory.expected_update(lk.boyan_chain())"


def run_with_cache(folder):
    """Return the run's result, and numba's account of the files that it loaded and saved."""
    lines = run_python(CODE, NUMBA_CACHE_DIR=str(folder), NUMBA_DEBUG_CACHE="1").splitlines()
    account = [line for line in lines if line.startswith("[cache]")]
    return [line for line in lines if line not in account], "\n".join(account)


def test_a_second_process_compiles_nothing_and_gives_the_same_result(tmp_path):
    first_result, account = run_with_cache(tmp_path)
    assert "data saved" in account
    result, account = run_with_cache(tmp_path)
    assert result == first_result
    assert "data loaded" in account and "saved" not in account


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
