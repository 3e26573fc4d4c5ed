"""Runs and sweeps in one versioned file. docs/api.md describes the format."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from labkit import archive
from labkit.results import Run
from labkit.solvers.sweeps import Sweep
from labkit.tasks.base import Truth

KIND, FORMAT_VERSION = "labkit results", 1
CURVES = ("steps", "ratio_error", "value", "ratio")


def save(result: Run | Sweep, path: str | PathLike[str]) -> None:
    arrays: dict[str, Any] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        name = f"array_{len(arrays)}"
        arrays[name] = array
        return {"array": name}

    runs = result.runs if isinstance(result, Sweep) else (result,)
    truths = list(dict.fromkeys(run.truth for run in runs))
    index = {
        "type": "sweep" if isinstance(result, Sweep) else "run",
        "complete": not isinstance(result, Sweep) or result.complete,
        "truths": [vars(truth) for truth in truths],
        "runs": [
            {"truth": truths.index(run.truth), "settings": dict(run.settings)}
            | {name: getattr(run, name) for name in CURVES}
            for run in runs
        ],
    }
    text = json.dumps(index, default=set_aside)
    archive.write(Path(path).expanduser(), KIND, FORMAT_VERSION, {"index": text, **arrays})


def load(path: str | PathLike[str]) -> Run | Sweep:
    """The run or sweep that `.save(path)` wrote. The file holds plain arrays and JSON, no code."""
    return read(Path(path).expanduser())


def read(path: Path, remedy: str = "") -> Run | Sweep:
    arrays = archive.read(path, KIND, FORMAT_VERSION, remedy)
    try:
        index = json.loads(
            str(arrays["index"]),
            object_hook=lambda entry: arrays[entry["array"]] if "array" in entry else entry,
        )
        truths = [Truth(**truth) for truth in index["truths"]]
        runs = tuple(Run(**{**run, "truth": truths[run["truth"]]}) for run in index["runs"])
        return Sweep(runs, index["complete"]) if index["type"] == "sweep" else runs[0]
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: its index cannot be read ({error!r})") from error
