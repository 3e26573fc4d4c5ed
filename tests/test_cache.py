"""numba's cache on disk only saves time. A damaged or missing one changes no result."""

import itertools
import shutil
from pathlib import Path

import labkit
from tests.helpers import SHORT_RUN_CODE, run_python

CODE = f"{SHORT_RUN_CODE}; lk.theory.expected_update(lk.boyan_chain())"


def cut_short(content, other_content):
    return content[:20]


def with_flipped_bits(content, other_content):
    """Most such changes leave a valid pickle, with other machine code inside."""
    damaged = bytearray(content)
    damaged[len(content) // 5] ^= 4
    return bytes(damaged)


def exchanged(content, other_content):
    return other_content


def run_with_cache(folder):
    """Return the run's result, and numba's account of the files that it loaded and saved."""
    lines = run_python(CODE, NUMBA_CACHE_DIR=str(folder), NUMBA_DEBUG_CACHE="1").splitlines()
    account = [line for line in lines if line.startswith("[cache]")]
    return [line for line in lines if line not in account], "\n".join(account)


def test_a_damaged_cache_is_compiled_again_and_a_whole_one_is_used(tmp_path):
    first_result, _ = run_with_cache(tmp_path)
    for damage, ending in [(cut_short, "nbi"), (with_flipped_bits, "nbc"), (exchanged, "nbc")]:
        contents = {file: file.read_bytes() for file in tmp_path.rglob(f"*.{ending}")}
        assert len(contents) > 2
        damaged = {}
        for file, other in itertools.pairwise([*contents, next(iter(contents))]):
            damaged[file] = damage(contents[file], contents[other])
            file.write_bytes(damaged[file])
        result, _ = run_with_cache(tmp_path)
        assert result == first_result
        assert all(file.read_bytes() != content for file, content in damaged.items())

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
