"""Charts to PNG, quickly enough to follow a slider.

Most of matplotlib's time goes on the axes and the legend, which seldom change. So their pixels are
cached, and each new picture draws only its marks on top. matplotlib calls this blitting.
"""

import io
import struct
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg

from labkit.plots.charts import (
    DPI,
    SHOWN_DPI,
    WIDTH,
    Chart,
    Curve,
    add_legend,
    empty_figure,
    legend_of,
)
from labkit.ui import users_figures
from labkit.ui.frames import Frame

try:
    from isal import isal_zlib as zlib  # several times quicker, but not built for every platform
except ImportError:
    import zlib  # type: ignore[no-redef]

# Each takes about 4 MB. All panels share them, so a panel that is no longer used holds none.
MAX_BACKGROUNDS = 8
PIXEL_TOLERANCE = 1e-6  # positions that are closer than this differ only by rounding
LEGEND_MARGIN = 2  # rows of pixels above a legend that its anti-aliased text can reach
WHITE = 255
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_WIDTH_OFFSET = 16  # bytes: the signature, and the first chunk's length and kind


class _Background(NamedTuple):
    """A figure with its axes and legend drawn, and no marks."""

    canvas: Any
    all_axes: list[Axes]
    pixels: Any  # a copy of the canvas, which is restored before marks are drawn
    legend_top: float  # in pixels from the bottom; the legend affects the axes only through this
    curve_artists: dict[Any, list[Artist]]  # kept for the next picture's curves


_drawing_lock = threading.Lock()  # matplotlib's text caches are shared by all figures
_backgrounds: dict[Any, _Background] = {}  # from the least to the most recently used


def render_frame(frame: Frame) -> bytes:
    """Return the frame's charts, or the user's figure that it holds, as the bytes of a PNG file."""
    if frame.figure is None:
        return render(frame.charts)
    file = io.BytesIO()
    with _drawing_lock:
        users_figures.save(frame, file, "png")
    return file.getvalue()


def shown_width(png: bytes) -> int:
    """Return the width on the page of a picture from `render_frame`, in pixels."""
    (width,) = struct.unpack_from(">I", png, PNG_WIDTH_OFFSET)
    return round(min(width / DPI, WIDTH) * SHOWN_DPI)


def render(charts: Sequence[Chart]) -> bytes:
    """Return the charts as the bytes of a PNG file."""
    with _drawing_lock, np.errstate(all="ignore"):
        background = _cached_background(charts)
        background.canvas.restore_region(background.pixels)
        for chart, axes in zip(charts, background.all_axes, strict=True):
            _draw_marks(chart, axes, background.curve_artists)
        return _encode_png(np.asarray(background.canvas.buffer_rgba()))


def _cached_background(charts: Sequence[Chart]) -> _Background:
    """Return the charts' background, drawing as little of it as the cache allows."""
    axes_key = tuple(chart.background_key() for chart in charts)
    legend = legend_of(charts)
    background = _backgrounds.pop((axes_key, legend), None)
    if background is None:
        same_axes = [cached for key, cached in _backgrounds.items() if key[0] == axes_key]
        if same_axes and legend:
            background = _replace_legend(same_axes[-1], charts)
        else:
            background = _draw_background(charts)
    _backgrounds[axes_key, legend] = background
    if len(_backgrounds) > MAX_BACKGROUNDS:
        oldest = next(iter(_backgrounds))
        del _backgrounds[oldest]
    return background


def _draw_background(charts: Sequence[Chart]) -> _Background:
    figure, all_axes = empty_figure(charts)
    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = canvas.copy_from_bbox(figure.bbox)
    legend_top = figure.legends[0].get_window_extent().y1 if figure.legends else 0
    return _Background(canvas, all_axes, pixels, legend_top, curve_artists={})


def _replace_legend(old: _Background, charts: Sequence[Chart]) -> _Background:
    """Return a background with the axes of `old` and the legend of these charts.

    A legend that shows learning rates changes at every move of their slider.
    """
    canvas = old.canvas
    legend = add_legend(canvas.figure, legend_of(charts))
    try:
        if abs(legend.get_window_extent().y1 - old.legend_top) > PIXEL_TOLERANCE:
            return _draw_background(charts)  # a legend of another height moves the axes
        canvas.restore_region(old.pixels)
        legend_rows = int(old.legend_top) + LEGEND_MARGIN
        np.asarray(canvas.buffer_rgba())[-legend_rows:] = WHITE
        canvas.figure.draw_artist(legend)
        return old._replace(pixels=canvas.copy_from_bbox(canvas.figure.bbox))
    finally:
        legend.remove()


def _draw_marks(chart: Chart, axes: Axes, curve_artists: dict[Any, list[Artist]]) -> None:
    """Draw the chart's marks. A curve's artists are slow to create, so they are reused."""
    reused: list[Artist] = []
    temporary: list[Artist] = []
    for index, mark in enumerate(chart.foreground_marks):
        if not isinstance(mark, Curve):
            temporary += mark.draw(axes, chart.colour_scale)
            continue
        key = (axes, index, mark.appearance)
        if key in curve_artists:
            mark.update(curve_artists[key])
        else:
            curve_artists[key] = mark.draw(axes, chart.colour_scale)
        reused += curve_artists[key]
    for artist in sorted(reused + temporary, key=Artist.get_zorder):
        axes.draw_artist(artist)
    for artist in temporary:
        artist.remove()


def _encode_png(pixels: np.ndarray) -> bytes:
    """Return RGBA pixels, [height, width, 4], as a PNG file.

    Pillow tries every PNG filter on every row. That takes many times as long, and a chart's file
    is no smaller for it.
    """
    height, width, channels = pixels.shape
    rows = np.zeros((height, 1 + channels * width), np.uint8)  # a row's first 0 means "no filter"
    rows[:, 1:] = pixels.reshape(height, -1)
    # 8 bits a channel, colour type 6 (RGBA), the standard compression and filters, no interlacing.
    header = struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)
    parts = [
        PNG_SIGNATURE,
        _png_chunk(b"IHDR", header),
        _png_chunk(b"IDAT", zlib.compress(rows.data, 1)),
        _png_chunk(b"IEND", b""),
    ]
    return b"".join(parts)


def _png_chunk(kind: bytes, data: bytes) -> bytes:
    length = struct.pack(">I", len(data))
    checksum = struct.pack(">I", zlib.crc32(kind + data))
    return length + kind + data + checksum
