"""A user's own matplotlib figure in a panel.

The figure is shown as it is. Its data is also read into charts, which give the panel its headline,
its CSV file and its pins.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.colors import to_hex
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from labkit._util.display import format_value
from labkit.plots.charts import (
    DPI,
    LEGEND_KEY_WIDTH,
    Axis,
    Chart,
    ColourPlot,
    Curve,
    Mark,
    Style,
    truetype_fonts,
)
from labkit.plots.text import CAPTION_SIZE, wrap_to_width
from labkit.ui.frames import Frame

MAX_SERIES_IN_HEADLINE = 6  # more would not fit on a line
DOTS = Style("#555555").dots()


def _data_axes(figure: Figure) -> list[Axes]:
    return [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]


def _name(artist: Any, unnamed: str) -> str:
    """Return the artist's label. One that begins with an underscore was made up by matplotlib."""
    label = str(artist.get_label() or "_")
    return unnamed if label.startswith("_") else label


def _line_curves(axes: Axes) -> Iterator[Curve]:
    # A line in other coordinates, such as `axhline`'s, is a guide and not data.
    lines = [line for line in axes.lines if line.get_transform() is axes.transData]
    for number, line in enumerate(lines, start=1):
        x, y = np.array(line.get_xydata()).T
        linestyle = "" if line.get_linestyle() == "None" else line.get_linestyle()
        yield Curve(_name(line, f"line {number}"), x, y, Style(to_hex(line.get_color()), linestyle))


def _dot_curves(axes: Axes) -> Iterator[Curve]:
    """Yield the points of each scatter plot, and the ends of each set of bars."""
    scatters = [each for each in axes.collections if isinstance(each, PathCollection)]
    for number, scatter in enumerate(scatters, start=1):
        x, y = np.ma.filled(np.ma.array(scatter.get_offsets(), float), np.nan).T
        yield Curve(_name(scatter, f"dots {number}"), x, y, DOTS)

    bar_sets = [each for each in axes.containers if isinstance(each, BarContainer)]
    for number, bars in enumerate(bar_sets, start=1):
        x, y = np.reshape([bar.get_center() for bar in bars], (-1, 2)).T
        lengths = np.array(bars.datavalues, float)
        if bars.orientation == "horizontal":
            x = lengths
        else:
            y = lengths
        yield Curve(_name(bars, f"bars {number}"), x, y, DOTS)


def _colour_plots(axes: Axes) -> Iterator[ColourPlot]:
    """Yield the values of each image and heat map, by column and row."""
    meshes = [each for each in axes.collections if isinstance(each, QuadMesh)]
    for number, image in enumerate([*axes.images, *meshes], start=1):
        z: np.ndarray = np.ma.filled(np.ma.array(image.get_array(), float), np.nan)
        if z.ndim == 2:  # and not a photograph's colours
            n_rows, n_columns = z.shape
            label = _name(image, f"image {number}")
            names = {"x_axis": "column", "y_axis": "row"}
            yield ColourPlot(label, np.arange(n_columns), np.arange(n_rows), z, names)


def _chart_of(axes: Axes, number: int) -> Chart:
    x = Axis(axes.get_xlabel(), *axes.get_xlim())
    y = Axis(axes.get_ylabel(), *axes.get_ylim())
    marks: list[Mark] = [*_line_curves(axes), *_dot_curves(axes), *_colour_plots(axes)]
    return Chart(axes.get_title() or f"chart {number}", x, y, marks)


def _describe_series(mark: Any) -> str:
    values = np.ravel(mark.z if isinstance(mark, ColourPlot) else mark.y)
    values = values[np.isfinite(values)]
    if len(values) == 0:
        return f"{mark.label} has no values"
    if isinstance(mark, Curve) and mark.style.linestyle:
        return f"{mark.label} ends at {format_value(float(values[-1]), 2)}"
    low = format_value(float(values.min()), 2)
    high = format_value(float(values.max()), 2)
    return f"{mark.label} from {low} to {high}"


def _headline(figure: Figure, charts: Sequence[Chart]) -> str:
    """Return the figure's titles and a few of its numbers, so that nbval notices a new result."""
    titles = [figure.get_suptitle(), *(axes.get_title() for axes in _data_axes(figure))]
    series = [_describe_series(mark) for chart in charts for mark in chart.marks]
    sentences = [*titles, "; ".join(series[:MAX_SERIES_IN_HEADLINE])]
    return " ".join(f"{' '.join(text.split())}." for text in sentences if text) or "Your figure."


def frame_of(figure: Figure) -> Frame:
    """Return the frame that shows this figure."""
    charts = [_chart_of(axes, number) for number, axes in enumerate(_data_axes(figure), start=1)]
    uses_pyplot = figure.canvas.manager is not None
    if uses_pyplot:
        from matplotlib import pyplot  # the user has imported it already

        pyplot.close(figure)  # or else the notebook would show it a second time
    return Frame(charts, _headline(figure, charts), figure=figure, uses_pyplot=uses_pyplot)


@contextmanager
def _pins_drawn(figure: Figure, pins: Sequence[Sequence[Curve]]) -> Iterator[None]:
    """Add the pinned curves of each chart, and their legend, for as long as the block runs."""
    added: list[Artist] = []
    keys = {}
    try:
        for axes, curves in zip(_data_axes(figure), pins, strict=False):
            for curve in curves:
                if curve.in_legend:
                    label = wrap_to_width(curve.label, figure.get_figwidth() - LEGEND_KEY_WIDTH)
                    keys[label.replace("$", r"\$")] = Line2D([], [], **curve.style._asdict())
                else:
                    added += axes.plot(curve.x, curve.y, **curve.style._asdict())
        if keys:
            below: dict[str, Any] = {
                "loc": "upper center",
                "bbox_to_anchor": (0.5, 0),
                "frameon": False,
            }
            added.append(figure.legend(list(keys.values()), list(keys), **below))
        yield
    finally:
        for artist in added:
            artist.remove()


@contextmanager
def _caption_drawn(figure: Figure, caption: str) -> Iterator[None]:
    """Add the caption above the figure, for as long as the block runs."""
    lines = wrap_to_width(caption, figure.get_figwidth(), CAPTION_SIZE)
    text = figure.text(0.5, 1, lines, ha="center", va="bottom", size=CAPTION_SIZE, parse_math=False)
    try:
        yield
    finally:
        text.remove()


def save(frame: Frame, file: Any, file_format: str, caption: str = "") -> None:
    """Write the frame's figure, its pins and any caption, with nothing cut off at the edges."""
    figure = frame.figure
    assert figure is not None
    with (
        _pins_drawn(figure, frame.pinned_curves),
        _caption_drawn(figure, caption),
        truetype_fonts(),
    ):
        figure.savefig(file, format=file_format, dpi=DPI, bbox_inches="tight")
