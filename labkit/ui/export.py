"""Saving a panel: its figure as an image, or its data as a CSV file with a row for each point."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from labkit._util import checks, files
from labkit.plots.charts import figure
from labkit.ui import users_figures
from labkit.ui.frames import ComputedFrame, Frame
from labkit.ui.pins import with_pins
from labkit.ui.values import plain_value

FILE_ENDINGS = (".svg", ".pdf", ".png", ".csv")
FIRST_COLUMNS = ("chart", "series", "x_axis", "y_axis", "x", "y", "low", "high", "z")
OTHER_DATA_COLUMNS = ("action", "seed", "seeds", "diverged", "pin")  # that a user's panel can have


def save(
    path: Path,
    current: ComputedFrame,
    pins: Sequence[ComputedFrame],
    control_names: Collection[str],
    description: str,
    caption: str,
) -> None:
    """Write the current frame and the pinned ones, in the format that the path's ending names.

    A picture has the caption above it.
    """
    ending = checks.choice("file ending", path.suffix, FILE_ENDINGS)
    with files.replacing(path) as temporary:
        if ending == ".csv":
            users_figures.require_data(current.frame, "saved as CSV")
            _write_csv(temporary, current, pins, control_names)
        else:
            frame = with_pins(current, pins)
            _write_image(temporary, ending.removeprefix("."), frame, description, caption)


def unused_path(name: str, ending: str) -> Path:
    """Return a numbered path in the working folder, at which there is no file."""
    paths = (Path(f"{name}-{number}.{ending}") for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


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
    settings = {_column(name): plain_value(computed.values[name]) for name in control_names}
    for chart in computed.frame.charts:
        for label, columns in chart.tables():
            series_settings = settings | dict(computed.frame.settings_by_series.get(label, {}))
            arrays = np.broadcast_arrays(*columns.values())
            lists = [array.ravel().tolist() for array in arrays]
            for point in zip(*lists, strict=True):
                yield series_settings | dict(zip(columns, point, strict=True))
