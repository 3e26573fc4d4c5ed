"""Charts as plain data, and how matplotlib draws them.

A chart's axes are kept apart from its marks, so that a panel redraws only the marks and can
export their data. Every colour is stated, so that the reader's matplotlib style cannot hide one.
"""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon, Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

WIDTH, ROW_HEIGHT, DPI = 9.0, 3.2, 120  # inches; shown at 100 pixels to the inch
INK, PAPER = "black", "white"
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Style(NamedTuple):
    color: str
    linestyle: Any = "-"
    marker: str = ""
    linewidth: float = 2.2
    markersize: float = 6
    alpha: float = 1.0
    markevery: float | None = None
    fillstyle: Any = "full"

    def dots(self, size: float = 6, alpha: float = 1.0) -> "Style":
        return self._replace(linestyle="", marker=self.marker or "o", markersize=size, alpha=alpha)

    def line(self) -> "Style":
        return self._replace(marker="")

    def faint(self, alpha: float = 0.35) -> "Style":
        return self._replace(marker="", linewidth=1.2, alpha=alpha)


class Axis(NamedTuple):
    label: str
    low: float
    high: float
    scale: str = "linear"  # or "log", or "symlog", which is linear between −1 and 1
    ticks: tuple[tuple[float, str], ...] = ()

    def fitted(self, *data: Any, most: int = 3) -> "Axis":
        """The same axis, widened in at most `most` coarse steps a side where the data leaves it."""
        values = np.concatenate([np.zeros(0), *map(np.ravel, data)])
        values = values[np.isfinite(values) & ((values > 0) | (self.scale != "log"))]
        low, high = self.low, self.high
        for _ in range(most):
            span = high - low
            if (values < low).any():
                low = low / 100 if self.scale == "log" else low - span / 2
            if (values > high).any():
                high = high * 100 if self.scale == "log" else high + span / 2
        return self._replace(low=low, high=high)


class Shades(NamedTuple):
    """A colour scale."""

    label: str
    low: float
    high: float
    scale: str = "linear"
    colours: str = "viridis"
    bar: bool = True  # False where a neighbour shows the same scale
    open_ended: bool = False  # an arrow on the bar says that some values lie above it

    def mapping(self) -> dict[str, Any]:
        norm = LogNorm if self.scale == "log" else Normalize
        colours = colormaps[self.colours].with_extremes(bad="white")
        return {"norm": norm(self.low, self.high), "cmap": colours}


@dataclass(frozen=True, eq=False)
class Curve:
    """A line or dots, with a band around it if given.

    Where `x` and `y` are only places on the page, `data` has the columns to export in their stead.
    It may add others. A mere guide to the eye has None.
    """

    label: str
    x: Any
    y: Any
    style: Style
    band: tuple[Any, Any] | None = None
    in_legend: bool = True
    data: Mapping[str, Any] | None = field(default_factory=dict)

    def draw(self, axes: Axes, shades: Shades | None) -> list[Artist]:
        artists: list[Artist] = [Line2D([], [], **self.style._asdict())]
        if self.band is not None:
            artists.append(Polygon(np.zeros((0, 2)), color=self.style.color, alpha=0.18, lw=0))
        return self.move([axes.add_artist(artist) for artist in artists])

    def move(self, artists: list[Any]) -> list[Artist]:
        """Give this curve's points to what `draw` made for a curve of the same `look`."""
        artists[0].set_data(self.x, self.y)
        if self.band is not None:
            outline = np.c_[np.r_[self.x, self.x[::-1]], np.r_[self.band[0], self.band[1][::-1]]]
            artists[1].set_xy(outline[np.isfinite(outline[:, 1])])
        return artists

    @property
    def look(self) -> tuple[Any, ...]:
        return type(self), self.style, self.band is None

    def columns(self) -> dict[str, Any]:
        band = dict(zip(("low", "high"), self.band or (), strict=False))
        return {"x": self.x, "y": self.y, **band, **(self.data or {})}


class Bars(Curve):
    def move(self, artists: list[Any]) -> list[Artist]:
        heights = np.outer(self.y, [0, 1, np.nan]).ravel()  # one broken line is quickest to draw
        artists[0].set_data(np.repeat(self.x, 3), heights)
        artists[0].set_solid_capstyle("butt")
        return artists


@dataclass(frozen=True, eq=False)
class Shaded:
    """Values shown by colour: on a grid if `z` is [len(y), len(x)], else as dots."""

    label: str
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    data: Mapping[str, Any] = field(default_factory=dict)  # as a curve's

    def draw(self, axes: Axes, shades: Shades | None) -> list[Artist]:
        assert shades is not None
        mapping, z = shades.mapping(), np.clip(self.z, shades.low, shades.high)
        if z.ndim == 1:
            return [
                axes.scatter(self.x, self.y, 45, z, edgecolors="#333", lw=0.4, zorder=3, **mapping)
            ]
        z = np.ma.masked_where(~np.isfinite(self.z), z)
        return [axes.pcolormesh(self.x, self.y, z, shading="nearest", zorder=0, **mapping)]

    def columns(self) -> dict[str, Any]:
        y = self.y[:, None] if self.z.ndim == 2 else self.y
        return {"x": self.x, "y": y, "z": self.z, **self.data}


@dataclass(frozen=True)
class Note:
    """Words on a chart, placed in fractions of its width and height."""

    text: str
    x: float = 0.02
    y: float = 0.03
    align: str = "left"
    lasting: bool = False  # drawn with the axes, beneath the marks: text is slow to draw each time

    def draw(self, axes: Axes, shades: Shades | None) -> list[Artist]:
        box = {"facecolor": PAPER, "alpha": 0.8, "linewidth": 0, "pad": 1}
        side = "top" if self.y > 0.5 else "bottom"
        words = axes.text(self.x, self.y, self.text, transform=axes.transAxes, parse_math=False)
        words.set(ha=self.align, va=side, color=INK, bbox=box, zorder=0 if self.lasting else 5)
        return [words]


@dataclass(frozen=True, eq=False)
class Cells:
    """One row of a table drawn on a chart: coloured words."""

    label: str
    row: int
    cells: Sequence[tuple[str, str]]  # words and background
    data: Mapping[str, Any]  # the columns to export

    def draw(self, axes: Axes, shades: Shades | None) -> list[Artist]:
        artists: list[Artist] = []
        for column, (words, colour) in enumerate(self.cells):
            box = Rectangle((column - 0.49, self.row - 0.47), 0.98, 0.94, facecolor=colour)
            text = axes.text(column, self.row, words, ha="center", va="center", fontsize=9, c=INK)
            artists += [axes.add_artist(box), text]
        return artists

    def columns(self) -> dict[str, Any]:
        return dict(self.data)


Mark = Curve | Shaded | Cells | Note


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    shades: Shades | None = None
    width: float = 1.0  # relative to its neighbours
    height: float = 1.0  # of the figure, relative to the usual
    square: bool = False  # one unit is as long on both axes

    def frame(self) -> tuple[Any, ...]:
        """All that is drawn apart from the marks."""
        shape = self.width, self.height, self.square
        return self.title, self.x, self.y, self.shades, *shape, *self._lasting

    @property
    def _lasting(self) -> list[Note]:
        return [mark for mark in self.marks if isinstance(mark, Note) and mark.lasting]

    def legend(self) -> Iterator[tuple[str, Style]]:
        return ((m.label, m.style) for m in self.marks if isinstance(m, Curve) and m.in_legend)

    def tables(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each series' label and data, as columns that broadcast together."""
        names = {"chart": self.title, "x_axis": self.x.label, "y_axis": self.y.label}
        for mark in self.marks:
            if not isinstance(mark, Note) and mark.data is not None:
                shade = {"z_axis": self.shades.label} if self.shades else {}
                columns = mark.columns()
                named = names | {"series": mark.label} | (shade if "z" in columns else {})
                yield mark.label, named | columns

    def draw_frame(self, axes: Axes) -> None:
        _ink(axes)
        axes.set_title(self.title, fontsize=11, color=INK, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        for name, axis, side in (("x", self.x, axes.xaxis), ("y", self.y, axes.yaxis)):
            options = {"linthresh": 1, "linscale": 0.7} if axis.scale == "symlog" else {}
            getattr(axes, f"set_{name}scale")(axis.scale, **options)
            side.set_label_text(axis.label, fontsize=11)
            side.set_minor_locator(NullLocator())
            side.set_major_formatter(FuncFormatter(tick_label))
            if axis.ticks:
                side.set_ticks(*zip(*axis.ticks, strict=True))
            elif axis.scale != "symlog":
                side.set_major_locator(
                    LogLocator(numticks=6)
                    if axis.scale == "log"
                    else MaxNLocator(5, steps=[1, 2, 5])
                )
            getattr(axes, f"set_{name}lim")(axis.low, axis.high)
        for note in self._lasting:
            note.draw(axes, self.shades)
        if self.square:
            axes.set_aspect("equal")
        if self.shades and self.shades.bar:
            scale, end = (
                ScalarMappable(**self.shades.mapping()),
                "max" if self.shades.open_ended else "neither",
            )
            bar = axes.figure.colorbar(scale, ax=axes, pad=0.02, extend=end)
            _ink(bar.ax)
            bar.set_label(self.shades.label)
            bar.formatter = FuncFormatter(tick_label)
            bar.minorticks_off()

    @property
    def moving(self) -> list[Mark]:
        """The marks that `draw_frame` leaves out."""
        return [mark for mark in self.marks if mark not in self._lasting]


def _ink(axes: Axes) -> None:
    """Black on white. `rc_context` would do this too, but for every thread at once."""
    axes.set_facecolor(PAPER)
    axes.grid(False)
    axes.spines[:].set_color(INK)
    axes.tick_params(colors=INK)
    for side in (axes.xaxis, axes.yaxis):
        side.label.set_color(INK)


def tick_label(value: float, _: Any = None) -> str:
    """Plain text, as matplotlib's maths parser is slow and not thread-safe."""
    power = math.log10(value) if value > 0 else 0.5
    if abs(power - round(power)) < 1e-9 and not -3 < round(power) < 5:
        return "10" + str(round(power)).translate(_SUPERSCRIPTS)
    return f"{round(value, 12) + 0:,g}".replace("-", "−")


class Picture(Figure):
    """A figure that shows itself in a notebook without pyplot, with a description in words."""

    description = ""

    def __repr__(self) -> str:
        return f"<Figure: {self.description}>"

    def savefig(self, *args: Any, **options: Any) -> None:
        super().savefig(*args, **{"facecolor": PAPER, **options})

    def png(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=DPI)
        return file.getvalue()

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"image/png": self.png()}, png_metadata(self.description)


def png_metadata(description: str) -> dict[str, Any]:
    return {"image/png": {"width": round(100 * WIDTH), "alt": description}}


def legend_of(charts: Sequence[Chart]) -> tuple[tuple[str, Style], ...]:
    """Each label once. A series drawn as a line here and as dots there shows both."""
    entries: dict[str, Style] = {}
    for label, style in (entry for chart in charts for entry in chart.legend()):
        known = entries.setdefault(label, style)
        entries[label] = known._replace(marker=known.marker or style.marker)
    return tuple(entries.items())


def empty_figure(charts: Sequence[Chart]) -> tuple[Picture, list[Axes]]:
    """The charts' frames and legend, three to a row."""
    columns = min(len(charts), 3)
    rows = math.ceil(len(charts) / columns)
    height = ROW_HEIGHT * (1 + 0.7 * (rows - 1)) * charts[0].height
    picture = Picture((WIDTH, height), DPI, facecolor=PAPER, frameon=True, layout="constrained")
    grid = picture.add_gridspec(rows, columns, width_ratios=[c.width for c in charts[:columns]])
    all_axes = [picture.add_subplot(grid[i]) for i in range(len(charts))]
    for chart, axes in zip(charts, all_axes, strict=True):
        chart.draw_frame(axes)
    if entries := legend_of(charts):
        add_legend(picture, entries)
    return picture, all_axes


def add_legend(picture: Figure, entries: Sequence[tuple[str, Style]]) -> Legend:
    lines = math.ceil(sum(len(label) + 7 for label, _ in entries) / 122)
    legend = picture.legend(
        [Line2D([], [], solid_capstyle="butt", **style._asdict()) for _, style in entries],
        [label for label, _ in entries],
        loc="outside lower center",
        ncols=math.ceil(len(entries) / lines),
        frameon=False,
        labelcolor=INK,
        columnspacing=1.2,
        handlelength=2.4,
        handletextpad=0.5,
        borderpad=0,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return legend


def figure(charts: Sequence[Chart], description: str) -> Picture:
    picture, all_axes = empty_figure(charts)
    picture.description = description
    for chart, axes in zip(charts, all_axes, strict=True):
        for mark in chart.moving:
            with np.errstate(all="ignore"):  # a diverged run has no position
                mark.draw(axes, chart.shades)
    return picture
