"""The file that results are saved in: a JSON index and plain arrays. See docs/api.md."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from labkit._util import files
from labkit._util.display import users_label
from labkit.migrations import migrate

KIND = "labkit results"
FORMAT_VERSION = 4

Index = dict[str, Any]


def write(path: str | PathLike[str], index: Index) -> None:
    """Write the index as JSON, with each array in it stored beside it and referred to by name."""
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if callable(value):  # a user's function is saved by name, without its code
            return users_label(value)
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {"array": name}

    text = json.dumps(index, default=encode)
    files.write(Path(path).expanduser(), KIND, FORMAT_VERSION, {"index": text, **arrays})


def _build_result(index: Index) -> Any:
    """The results import this module to save themselves, so they are imported late."""
    if index["type"] == "report":
        from labkit.ope.report.results import Report

        return Report.from_index(index)
    from labkit.results import Sweep

    sweep = Sweep.from_index(index)
    return sweep if index["type"] == "sweep" else sweep.runs[0]


def read(path: str | PathLike[str], remedy: str = "") -> Any:
    """Return the result in the file. `remedy` ends the message if it is missing or damaged."""
    path = Path(path).expanduser()
    arrays = files.read(path, KIND, FORMAT_VERSION, remedy)

    def decode(entry: Index) -> Any:
        return arrays[entry["array"]] if entry.keys() == {"array"} else entry

    try:
        index = json.loads(str(arrays["index"]), object_hook=decode)
        migrate(index)
        return _build_result(index)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: its index cannot be read ({error!r})") from error


def load(path: str | PathLike[str]) -> Any:
    """Return the result that `.save(path)` wrote. The file holds arrays and JSON, and no code."""
    return read(path)
