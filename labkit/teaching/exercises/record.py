"""The record of checked answers that a notebook's kernel keeps for `labkit grade`.

It is a file, so that it survives a kernel that dies, and it does not depend on what a cell shows.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

PATH_VARIABLE = "LABKIT_CHECK_RECORD"  # the environment variable that names the file
STARTED = "started"  # the status of a check that has not returned


class Entry(NamedTuple):
    """One line of the record."""

    exercise: str
    status: str
    message: str = ""


def add(entry: Entry) -> None:
    """Add the entry to the record, if this kernel keeps one."""
    path = os.environ.get(PATH_VARIABLE)
    if path:
        with Path(path).open("a", encoding="utf-8") as file:
            print(json.dumps(entry), file=file)


def take(path: Path) -> list[Entry]:
    """Return the entries in the file, and empty it."""
    lines = path.read_text(encoding="utf-8").splitlines()
    path.write_bytes(b"")
    return [Entry(*json.loads(line)) for line in lines]
