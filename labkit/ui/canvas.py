"""Charts to PNG, quickly: axes and legend are drawn once, and only the marks each time."""

import struct
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib as zlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg

from labkit.plots.charts import Chart, Curve, add_legend, empty_figure, legend_of

KEPT = 8  # backgrounds of about 4 MB each. All panels share them, so a discarded one holds none


class _Background(NamedTuple):
    agg: Any
    all_axes: list[Axes]
    artists: dict[Any, list[Artist]]
    legend_top: float  # in pixels from the foot, which is all that the axes' places depend on
    pixels: Any


_drawing = threading.Lock()  # matplotlib's text caches are shared by all figures
_backgrounds: dict[Any, _Background] = {}


def _drawn(charts: Sequence[Chart]) -> _Background:
    figure, all_axes = empty_figure(charts)
    agg: Any = FigureCanvasAgg(figure)
    agg.draw()
    top = figure.legends[0].get_window_extent().y1 if figure.legends else 0
    return _Background(agg, all_axes, {}, top, agg.copy_from_bbox(figure.bbox))


def _relabelled(old: _Background, charts: Sequence[Chart]) -> _Background:
    """The same axes over another legend, as when a rate that it names has moved."""
    agg, legend = old.agg, add_legend(old.agg.figure, legend_of(charts))
    try:
        if abs(legend.get_window_extent().y1 - old.legend_top) > 1e-6:
            return _drawn(charts)
        agg.restore_region(old.pixels)
        np.asarray(agg.buffer_rgba())[-int(old.legend_top) - 2 :] = 255
        agg.figure.draw_artist(legend)
        return old._replace(pixels=agg.copy_from_bbox(agg.figure.bbox))
    finally:
        legend.remove()


def _background(charts: Sequence[Chart]) -> _Background:
    key = frames, entries = tuple(chart.frame() for chart in charts), legend_of(charts)
    if (background := _backgrounds.pop(key, None)) is None:
        alike = [each for (others, _), each in _backgrounds.items() if others == frames]
        background = _relabelled(alike[-1], charts) if alike and entries else _drawn(charts)
    _backgrounds[key] = background
    if len(_backgrounds) > KEPT:
        del _backgrounds[next(iter(_backgrounds))]
    return background


def _png(pixels: np.ndarray) -> bytes:
    """Pillow tries every filter on every row, which takes many times as long and saves nothing."""
    height, width, _ = pixels.shape
    rows = np.zeros((height, 1 + 4 * width), np.uint8)  # each begins with its filter: none
    rows[:, 1:] = pixels.reshape(height, -1)
    header = struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)  # 8 bits each of RGBA
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.data, 1), b"IEND")
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"".join([b"\x89PNG\r\n\x1a\n", *framed])


def _draw_marks(chart: Chart, axes: Axes, kept: dict[Any, list[Artist]]) -> None:
    """Making a curve's artists costs as much as drawing them, so they are kept and moved."""
    curves, others = [], []
    for place, mark in enumerate(chart.moving):
        if not isinstance(mark, Curve):
            others += mark.draw(axes, chart.shades)
        elif (key := (axes, place, mark.look)) in kept:
            curves += mark.move(kept[key])
        else:
            curves += kept.setdefault(key, mark.draw(axes, chart.shades))
    for artist in sorted(curves + others, key=Artist.get_zorder):
        axes.draw_artist(artist)
    for artist in others:
        artist.remove()


def render(charts: Sequence[Chart]) -> bytes:
    with _drawing, np.errstate(all="ignore"):
        agg, all_axes, kept, _, empty = _background(charts)
        agg.restore_region(empty)
        for chart, axes in zip(charts, all_axes, strict=True):
            _draw_marks(chart, axes, kept)
        return _png(np.asarray(agg.buffer_rgba()))
