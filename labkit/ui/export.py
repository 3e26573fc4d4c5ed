"""Saving a panel: its figure as an image, or its data as a CSV file with a row for each point."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from labkit._util import checks, files
from labkit.plots.charts import figure
from labkit.ui.controls import plain_value
from labkit.ui.frames import ComputedFrame, with_pins

FILE_ENDINGS = (".svg", ".pdf", ".png", ".csv")
FIRST_COLUMNS = ("chart", "series", "x_axis", "y_axis", "x", "y", "low", "high", "z")


def save(
    path: Path,
    current: ComputedFrame,
    pins: Sequence[ComputedFrame],
    control_names: Collection[str],
    description: str,
) -> None:
    """Write the current frame and the pinned ones, in the format that the path's ending names."""
    ending = checks.choice("file ending", path.suffix, FILE_ENDINGS)
    with files.replacing(path) as temporary:
        if ending == ".csv":
            _write_csv(temporary, current, pins, control_names)
        else:
            picture = figure(with_pins(current, pins).charts, description)
            picture.savefig(temporary, format=ending.removeprefix("."))


def _write_csv(
    path: Path,
    current: ComputedFrame,
    pins: Sequence[ComputedFrame],
    control_names: Collection[str],
) -> None:
    rows = list(_rows(current, control_names))
    for number, pin in enumerate(pins, start=1):
        rows += [row | {"pin": number} for row in _rows(pin, control_names)]

    columns = list(FIRST_COLUMNS)
    for row in rows:
        columns += [name for name in row if name not in columns and name not in control_names]
    columns += [name for name in control_names if name not in columns]
    files.write_csv(path, columns, rows)


def _rows(computed: ComputedFrame, control_names: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yield a row for each point of each series, with the settings that gave it."""
    settings = {name: plain_value(computed.values[name]) for name in control_names}
    for chart in computed.frame.charts:
        for label, columns in chart.tables():
            series_settings = settings | dict(computed.frame.settings_by_series.get(label, {}))
            arrays = np.broadcast_arrays(*columns.values())
            lists = [array.ravel().tolist() for array in arrays]
            for point in zip(*lists, strict=True):
                yield series_settings | dict(zip(columns, point, strict=True))
