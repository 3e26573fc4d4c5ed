"""Live panels. A panel's keyword arguments set its controls' first values.

`live` makes one, as docs/panels.md describes. The notebooks' own panels are found here too.
"""

import importlib
from types import ModuleType
from typing import Any

from labkit.ui import controls
from labkit.ui.decorator import live
from labkit.ui.frames import Frame
from labkit.ui.result_frames import final_errors, settings_by_series
from labkit.ui.show_code import Call, call
from labkit.ui.values import describe_values

_OWN_NAMES = [
    "Call",
    "Frame",
    "call",
    "controls",
    "describe_values",
    "final_errors",
    "live",
    "settings_by_series",
]


def _notebooks_panels() -> ModuleType:
    return importlib.import_module("labkit.course.panels")  # late, as they import the names above


def __dir__() -> list[str]:
    return sorted([*_OWN_NAMES, *_notebooks_panels().__all__])


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name.endswith("panel") and name in _notebooks_panels().__all__:
        return getattr(_notebooks_panels(), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
