"""A user's own matplotlib figure in a panel.

The figure is shown as it is. If it holds only plain lines, they also give the panel its headline,
its CSV file and its pins. Anything else, such as a band or a bar, would lose a part of its meaning.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.axis
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter, ScalarFormatter

from labkit._util.display import format_value
from labkit.plots.charts import DPI, LEGEND_KEY_WIDTH, Axis, Chart, Curve, Style, truetype_fonts
from labkit.plots.text import CAPTION_SIZE, wrap_to_width
from labkit.ui.frames import Frame

MAX_SERIES_IN_HEADLINE = 6  # more would not fit on a line


def _is_plain_axis(axis: matplotlib.axis.Axis) -> bool:
    """Return whether a position on this axis is a number, and not a date or a name."""
    formatter = axis.get_major_formatter()
    return not axis.have_units() and isinstance(formatter, ScalarFormatter | LogFormatter)


def _is_data(line: Any) -> bool:
    return line.get_transform() is line.axes.transData


def _has_label(line: Line2D) -> bool:
    return not str(line.get_label()).startswith("_")  # matplotlib makes those up


def _holds_only_lines(axes: Axes) -> bool:
    others: list[Any] = [
        *axes.collections,
        *axes.containers,
        *axes.images,
        *axes.patches,
        *axes.child_axes,
    ]
    # A line in other coordinates, such as `axhline`'s, is only a guide, unless it has a name.
    others += [line for line in axes.lines if not _is_data(line) and _has_label(line)]
    has_plain_axes = _is_plain_axis(axes.xaxis) and _is_plain_axis(axes.yaxis)
    return axes.name == "rectilinear" and has_plain_axes and not others


def _curves(axes: Axes) -> Iterator[Curve]:
    for number, line in enumerate(filter(_is_data, axes.lines), start=1):
        label = str(line.get_label()) if _has_label(line) else f"line {number}"
        x, y = np.array(line.get_xydata()).T
        linestyle = "" if line.get_linestyle() == "None" else line.get_linestyle()
        style = Style(to_hex(line.get_color()), linestyle)
        yield Curve(label, x, y, style if linestyle else style.dots())


def _charts(figure: Figure) -> list[Chart]:
    """Return a chart for each of the figure's axes, or none if any holds more than lines."""
    if not all(map(_holds_only_lines, figure.axes)):
        return []
    charts = []
    for number, axes in enumerate(figure.axes, start=1):
        x = Axis(axes.get_xlabel(), *axes.get_xlim())
        y = Axis(axes.get_ylabel(), *axes.get_ylim())
        charts.append(Chart(axes.get_title() or f"chart {number}", x, y, list(_curves(axes))))
    return charts


def _describe_end(curve: Any) -> str:
    values = curve.y[np.isfinite(curve.y)]
    if len(values) == 0:
        return f"{curve.label} has no values"
    return f"{curve.label} ends at {format_value(float(values[-1]), 2)}"


def _headline(figure: Figure, charts: Sequence[Chart]) -> str:
    """Return the figure's titles and a few of its numbers, so that nbval notices a new result."""
    titles = [figure.get_suptitle(), *(axes.get_title() for axes in figure.axes)]
    ends = [_describe_end(curve) for chart in charts for curve in chart.marks]
    sentences = [*titles, "; ".join(ends[:MAX_SERIES_IN_HEADLINE])]
    return " ".join(f"{' '.join(text.split())}." for text in sentences if text) or "Your figure."


def frame_of(figure: Figure) -> Frame:
    """Return the frame that shows this figure."""
    charts = _charts(figure)
    uses_pyplot = figure.canvas.manager is not None
    if uses_pyplot:
        from matplotlib import pyplot  # the user has imported it already

        pyplot.close(figure)  # or else the notebook would show it a second time
    return Frame(charts, _headline(figure, charts), figure=figure, uses_pyplot=uses_pyplot)


def require_data(frame: Frame, purpose: str) -> None:
    """Refuse a frame whose figure could not be read. `purpose` is such as "pinned"."""
    if not frame.charts:
        raise ValueError(
            f"this Figure cannot be {purpose}, because it holds more than plain lines on numbered "
            "axes. Return an lk.ui.Frame of charts in its place: see lk.plots.Chart."
        )


@contextmanager
def _pins_drawn(figure: Figure, pins: Sequence[Sequence[Curve]]) -> Iterator[None]:
    """Add the pinned curves of each chart, and their legend, for as long as the block runs."""
    added: list[Artist] = []
    keys = {}
    try:
        for axes, curves in zip(figure.axes, pins, strict=False):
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
