"""Files that are written whole or not at all: CSV tables, and versioned .npz files of arrays."""

import csv
import math
import os
import shutil
import stat
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

FORMULA_STARTS = ("=", "+", "-", "@")  # a spreadsheet runs text that begins with one of these
ANY_WRITER = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError)


def bundled(folder: str) -> Path:
    """Return a folder that a wheel carries inside the package, and a clone keeps beside it."""
    package = Path(__file__).resolve().parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path, which takes the place of `path` if the block ends without an error.

    A link is followed, and an older file's permissions are kept. A write-protected one is refused.
    """
    path = Path(os.path.realpath(path))
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder, so add a file's name")
    # A rename ignores the file's own permissions. So does `os.access`, for root.
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & ANY_WRITER):
        raise PermissionError(f"cannot write {path}: it is write-protected, so choose another name")
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        scratch.touch(0o600 if path.exists() else 0o666)
        yield scratch
        if path.exists():
            shutil.copymode(path, scratch)
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def _csv_cell(value: Any) -> Any:
    """Return the value as it is written: NaN is left empty, and text can never be a formula."""
    if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS):
        return f"'{value}"
    if isinstance(value, float) and math.isnan(value):
        return None
    return value


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write the rows as a CSV file for a spreadsheet."""
    # "utf-8-sig" adds a byte-order mark, which a spreadsheet needs to read the Greek letters.
    with path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        for row in rows:
            writer.writerow({name: _csv_cell(value) for name, value in row.items()})


def _is_of_kind(path: Path, kind: str) -> bool:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            return str(stored["kind"]) == kind
    except UNREADABLE:
        return False


def write(path: Path, kind: str, version: int, arrays: Mapping[str, Any]) -> None:
    """Write the arrays to an .npz file that states its kind and its format version.

    It replaces only an empty file, or an older one of the same kind.
    """
    if path.is_file() and path.stat().st_size and not _is_of_kind(path, kind):
        raise FileExistsError(
            f"cannot write {path}: it exists and is not a {kind} file, so its data would be lost. "
            "Choose another name, or delete it first."
        )
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, kind=kind, format_version=version, **arrays)
        file.flush()
        os.fsync(file.fileno())


def read(path: Path, kind: str, version: int, remedy: str = "") -> dict[str, np.ndarray]:
    """Return every array of a file that `write` made. The zip format's checksums catch damage."""
    if not path.is_file():
        raise FileNotFoundError(f"the {kind} file {path} is missing. {remedy}".strip())
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            arrays = {name: stored[name] for name in stored}
        file_kind = str(arrays.pop("kind"))
        file_version = int(arrays.pop("format_version"))
    except UNREADABLE as error:
        raise ValueError(
            f"{path} is damaged or is not a {kind} file ({error}). {remedy}".strip()
        ) from error
    if file_kind != kind:
        raise ValueError(f"{path} holds {file_kind}, not {kind}. {remedy}".strip())
    if file_version > version:
        raise ValueError(
            f"{path} has format version {file_version}, and this labkit reads up to {version}: "
            "upgrade gradientdice-lab."
        )
    return arrays
