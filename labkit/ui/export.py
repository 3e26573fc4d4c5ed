"""Saving a panel: its figure as an image, or its data as a CSV file with a row for each point."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from labkit._util import checks, files
from labkit.plots.charts import figure
from labkit.plots.figures import divergence_label
from labkit.ui import users_figures
from labkit.ui.frames import ComputedFrame, Frame
from labkit.ui.pins import with_pins
from labkit.ui.values import caption, describe_values, is_same, plain_value

FILE_ENDINGS = (".svg", ".pdf", ".png", ".csv")
FIRST_COLUMNS = ("chart", "series", "x_axis", "y_axis", "x", "y", "low", "high", "z")
# That a user's panel can have too.
OTHER_DATA_COLUMNS = ("action", "seed", "seeds", "diverged", "pin", "warnings")


def save(
    path: Path,
    current: ComputedFrame,
    pins: Sequence[ComputedFrame],
    control_names: Collection[str],
    description: str,
) -> None:
    """Write the current frame and the pinned ones, in the format that the path's ending names.

    A picture has its settings and warnings above it.
    """
    ending = checks.choice("file ending", path.suffix, FILE_ENDINGS)
    with files.replacing(path) as temporary:
        if ending == ".csv":
            users_figures.require_data(current.frame, "saved as CSV")
            _write_csv(temporary, current, pins, control_names)
        else:
            frame = with_pins(current, pins)
            _write_image(temporary, ending.removeprefix("."), frame, description, _caption(current))


def unused_path(name: str, ending: str) -> Path:
    """Return a numbered path in the working folder, at which there is no file."""
    paths = (Path(f"{name}-{number}.{ending}") for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def _used_values(computed: ComputedFrame) -> dict[str, Any]:
    """Return the panel's values, without any that every curve has replaced by another."""
    used = {}
    for name, value in computed.values.items():
        own = [each[name] for each in computed.frame.settings_by_series.values() if name in each]
        if not own or any(is_same(each, value) for each in own):
            used[name] = value
    return used


def _caption(computed: ComputedFrame) -> str:
    """Return the settings, those of any curve that has its own, and the warnings."""
    used = _used_values(computed)
    parts = [caption(used)]
    for label, settings in computed.frame.settings_by_series.items():
        own = {
            name: value
            for name, value in settings.items()
            if name in computed.values and not is_same(value, used.get(name))
        }
        if own and not label.endswith(divergence_label("")):
            parts.append(f"{label}: {describe_values(own)}.")
    parts += [f"Warning: {warning}" for warning in computed.frame.warnings or ()]
    return " ".join(parts).strip()


def _write_image(
    path: Path, file_format: str, frame: Frame, description: str, caption: str
) -> None:
    if frame.figure is None:
        figure(frame.charts, description, caption).savefig(path, format=file_format)
    else:
        users_figures.save(frame, path, file_format, caption)


def _write_csv(
    path: Path,
    current: ComputedFrame,
    pins: Sequence[ComputedFrame],
    control_names: Collection[str],
) -> None:
    rows = list(_rows(current, control_names))
    for number, pin in enumerate(pins, start=1):
        rows += [row | {"pin": number} for row in _rows(pin, control_names)]

    setting_columns = list(map(_column, control_names))
    columns = list(FIRST_COLUMNS)
    for row in rows:
        columns += [name for name in row if name not in columns and name not in setting_columns]
    files.write_csv(path, columns + setting_columns, rows)


def _column(control_name: str) -> str:
    """Return the column of a control. A user's may be called `x` or `seed`, as the data's are."""
    is_taken = control_name in (*FIRST_COLUMNS, *OTHER_DATA_COLUMNS)
    return f"{control_name}_setting" if is_taken else control_name


def _rows(computed: ComputedFrame, control_names: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yield a row for each point of each series, with the settings that gave it."""
    used = _used_values(computed)
    settings = {_column(name): plain_value(used[name]) for name in control_names if name in used}
    if computed.frame.warnings:
        settings["warnings"] = " ".join(computed.frame.warnings)
    for chart in computed.frame.charts:
        for label, columns in chart.tables():
            series_settings = settings | dict(computed.frame.settings_by_series.get(label, {}))
            arrays = np.broadcast_arrays(*columns.values())
            lists = [array.ravel().tolist() for array in arrays]
            for point in zip(*lists, strict=True):
                yield series_settings | dict(zip(columns, point, strict=True))
