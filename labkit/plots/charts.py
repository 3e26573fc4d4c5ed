"""Charts as plain data, and how matplotlib draws them.

A `Chart` has two parts. Its background is the title, the axes and any colour bar. Its marks are
what is drawn on them: curves, bars, coloured values and notes. A panel redraws only the marks, and
can export their data.

Every colour is stated, so that the user's matplotlib style cannot make anything invisible.
"""

import io
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon, Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from labkit.plots.text import CAPTION_SIZE, LEGEND_SIZE, height_of, width_of, wrap_to_width

WIDTH = 9.0  # inches
ROW_HEIGHT = 3.2  # inches, for one row of charts and the legend
EXTRA_ROW_HEIGHT = 0.7  # of each further row, relative to the first
CHARTS_PER_ROW = 3
SHOWN_DPI = 100  # a figure then fits a notebook on a screen 1366 pixels wide
DPI = 120  # a little more than is shown, to keep the text sharp
TEXT_COLOUR = "black"
BACKGROUND_COLOUR = "white"
BAND_OPACITY = 0.18
TRUETYPE = 42  # matplotlib's number for it. Its default is Type 3, which many conferences reject

TEXT_WIDTH = WIDTH - 0.2  # inches, for a legend or a caption
LEGEND_KEY_WIDTH = 0.57  # inches, for the line and the spaces around a label
LEGEND_LINES_IN_ROW_HEIGHT = 2  # a longer legend makes the figure taller
PLAIN_POWERS = range(-2, 5)  # ticks from 0.01 to 10,000 are short enough to write in full
MIN_SPAN_FOR_POWERS = 100  # a narrower log scale has ticks at 2 and 5 too

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_font_type_lock = threading.RLock()


class Style(NamedTuple):
    """The appearance of a curve. The fields are arguments of matplotlib's `Line2D`."""

    color: str
    linestyle: Any = "-"
    marker: str = ""
    linewidth: float = 2.2
    markersize: float = 6
    alpha: float = 1.0
    markevery: float | None = None
    fillstyle: Any = "full"

    def dots(self, size: float = 6, alpha: float = 1.0) -> "Style":
        """Return this style with markers and no line."""
        return self._replace(linestyle="", marker=self.marker or "o", markersize=size, alpha=alpha)

    def line(self) -> "Style":
        """Return this style with no markers."""
        return self._replace(marker="")

    def faint(self, alpha: float = 0.35) -> "Style":
        """Return this style as a thin, pale line."""
        return self._replace(marker="", linewidth=1.2, alpha=alpha)


LegendEntry = tuple[str, Style]


class Axis(NamedTuple):
    """The label, range and scale of a chart's x or y axis."""

    label: str
    low: float
    high: float
    scale: str = "linear"  # or "log", or "symlog", which is linear between −1 and 1
    ticks: tuple[tuple[float, str], ...] = ()  # positions and labels; automatic if empty

    def widened_to(self, *data: Any, max_steps: int = 3) -> "Axis":
        """Return this axis, widened to include the data, by at most `max_steps` on each side.

        The steps are large, so that the axis seldom changes while a slider moves.
        """
        is_log = self.scale == "log"
        values = np.concatenate([np.zeros(0), *map(np.ravel, data)])
        values = values[np.isfinite(values)]
        if is_log:
            values = values[values > 0]
        low = self.low
        high = self.high
        for _ in range(max_steps):
            span = high - low
            if (values < low).any():
                low = low / 100 if is_log else low - span / 2
            if (values > high).any():
                high = high * 100 if is_log else high + span / 2
        return self._replace(low=low, high=high)


class ColourScale(NamedTuple):
    """The map from a value to a colour."""

    label: str
    low: float
    high: float
    scale: str = "linear"  # or "log"
    colours: str = "viridis"  # the name of a matplotlib colormap
    bar: bool = True  # False if a neighbouring chart shows the same colour bar
    open_ended: bool = False  # an arrow on the bar shows that some values are above `high`

    def mapping(self) -> dict[str, Any]:
        """Return the arguments that give this scale to matplotlib."""
        norm = LogNorm if self.scale == "log" else Normalize
        colours = colormaps[self.colours].with_extremes(bad="none")
        return {"norm": norm(self.low, self.high), "cmap": colours}


@dataclass(frozen=True, eq=False)
class Curve:
    """A line or a set of dots. `band` is the lower and upper edge of a shaded area around it.

    `data` adds columns to the exported CSV. If `x` or `y` is only a position on the page, give the
    real quantity there under the same name. With `data=None`, the curve is not exported.
    """

    label: str
    x: Any
    y: Any
    style: Style
    band: tuple[Any, Any] | None = None
    in_legend: bool = True
    data: Mapping[str, Any] | None = field(default_factory=dict)
    is_reference: bool = False  # a line to compare with, such as the naive error. Pins skip it

    def draw(self, axes: Axes, colour_scale: ColourScale | None) -> list[Artist]:
        """Add the curve to the axes, and return matplotlib's artists for it."""
        artists: list[Artist] = [Line2D([], [], **self.style._asdict())]
        if self.band is not None:
            colour = self.style.color
            artists.append(Polygon(np.zeros((0, 2)), color=colour, alpha=BAND_OPACITY, lw=0))
        for artist in artists:
            axes.add_artist(artist)
        self.update(artists)
        return artists

    def update(self, artists: list[Any]) -> None:
        """Give this curve's points to the artists of any curve with the same `appearance`."""
        artists[0].set_data(self.x, self.y)
        if self.band is not None:
            low, high = self.band
            outline_x = np.concatenate([self.x, self.x[::-1]])
            outline_y = np.concatenate([low, high[::-1]])
            outline = np.column_stack([outline_x, outline_y])
            artists[1].set_xy(outline[np.isfinite(outline_y)])

    @property
    def appearance(self) -> tuple[Any, ...]:
        """Everything that decides how the curve is drawn, apart from its points."""
        return type(self), self.style, self.band is None

    def columns(self) -> dict[str, Any]:
        """Return the columns to export."""
        columns = {"x": self.x, "y": self.y}
        if self.band is not None:
            columns["low"], columns["high"] = self.band
        columns.update(self.data or {})
        return columns


class Bars(Curve):
    """Vertical bars from 0 to `y`. The style's `linewidth` is their width."""

    def update(self, artists: list[Any]) -> None:
        # One line with a gap (NaN) after each bar is much quicker to draw than many rectangles.
        heights = np.outer(self.y, [0, 1, np.nan]).ravel()
        artists[0].set_data(np.repeat(self.x, 3), heights)
        artists[0].set_solid_capstyle("butt")


@dataclass(frozen=True, eq=False)
class ColourPlot:
    """Values `z` shown by colour: as a heat map if `z` is [len(y), len(x)], and else as dots."""

    label: str
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    data: Mapping[str, Any] = field(default_factory=dict)  # more columns to export

    def draw(self, axes: Axes, colour_scale: ColourScale | None) -> list[Artist]:
        """Add the values to the axes, and return matplotlib's artists for them."""
        assert colour_scale is not None
        mapping = colour_scale.mapping()
        z = np.clip(self.z, colour_scale.low, colour_scale.high)
        if z.ndim == 1:
            dots = axes.scatter(
                self.x, self.y, s=45, c=z, edgecolors="#333", lw=0.4, zorder=3, **mapping
            )
            return [dots]
        z = np.ma.masked_where(~np.isfinite(self.z), z)
        return [axes.pcolormesh(self.x, self.y, z, shading="nearest", zorder=0, **mapping)]

    def columns(self) -> dict[str, Any]:
        """Return the columns to export."""
        y = self.y[:, None] if self.z.ndim == 2 else self.y
        return {"x": self.x, "y": y, "z": self.z, **self.data}


@dataclass(frozen=True)
class Note:
    """Text on a chart. `x` and `y` are fractions of the chart's width and height."""

    text: str
    x: float = 0.02
    y: float = 0.03
    align: str = "left"
    # Text is slow to draw, so a note that seldom changes can be drawn once, with the axes.
    in_background: bool = False
    centred: bool = False  # y is the middle of the text, which then has no box behind it

    def draw(self, axes: Axes, colour_scale: ColourScale | None) -> list[Artist]:
        """Add the text to the axes, and return matplotlib's artists for it."""
        box = {"facecolor": BACKGROUND_COLOUR, "alpha": 0.8, "linewidth": 0, "pad": 1}
        text = axes.text(
            self.x,
            self.y,
            self.text,
            transform=axes.transAxes,
            parse_math=False,
            ha=self.align,
            va="center_baseline" if self.centred else "top" if self.y > 0.5 else "bottom",
            color=TEXT_COLOUR,
            bbox=None if self.centred else box,
            zorder=0 if self.in_background else 5,
        )
        return [text]


@dataclass(frozen=True, eq=False)
class Cells:
    """One row of a table that is drawn as a chart."""

    label: str
    row: int
    cells: Sequence[tuple[str, str]]  # each cell's text and background colour
    data: Mapping[str, Any]  # the columns to export

    def draw(self, axes: Axes, colour_scale: ColourScale | None) -> list[Artist]:
        """Add the row to the axes, and return matplotlib's artists for it."""
        artists: list[Artist] = []
        for column, (text, colour) in enumerate(self.cells):
            box = Rectangle((column - 0.49, self.row - 0.47), 0.98, 0.94, facecolor=colour)
            artists.append(axes.add_artist(box))
            artists.append(
                axes.text(column, self.row, text, ha="center", va="center", size=9, c=TEXT_COLOUR)
            )
        return artists

    def columns(self) -> dict[str, Any]:
        """Return the columns to export."""
        return dict(self.data)


Mark = Curve | ColourPlot | Cells | Note


def _is_in_background(mark: Mark) -> bool:
    return isinstance(mark, Note) and mark.in_background


@dataclass(frozen=True, eq=False)
class Chart:
    """A pair of axes, and the marks that are drawn on them."""

    title: str
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    colour_scale: ColourScale | None = None  # needed by a `ColourPlot`
    width: float = 1.0  # relative to the other charts in its row
    height: float = 1.0  # of the whole figure, relative to the usual; the first chart's is used
    square: bool = False  # one unit has the same length on both axes
    # Its top row, left column, rows and columns in a grid. All a figure's charts have one, or none.
    area: tuple[int, int, int, int] | None = None
    shows_axes: bool = True  # False for a diagram

    @property
    def background_notes(self) -> list[Mark]:
        """The marks that `draw_background` draws."""
        return [mark for mark in self.marks if _is_in_background(mark)]

    @property
    def foreground_marks(self) -> list[Mark]:
        """The marks that `draw_background` does not draw."""
        return [mark for mark in self.marks if not _is_in_background(mark)]

    def background_key(self) -> tuple[Any, ...]:
        """Return a hashable value that is equal for charts whose backgrounds are the same."""
        shape = (self.width, self.height, self.square, self.area, self.shows_axes)
        return (self.title, self.x, self.y, self.colour_scale, shape, *self.background_notes)

    def draw_background(self, axes: Axes) -> None:
        """Draw the title, the axes, the background notes and the colour bar."""
        _set_colours(axes)
        axes.set_title(self.title, fontsize=11, color=TEXT_COLOUR, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        _set_axis(axes, "x", self.x)
        _set_axis(axes, "y", self.y)
        for note in self.background_notes:
            note.draw(axes, self.colour_scale)
        if not self.shows_axes:
            axes.set_axis_off()
        if self.square:
            axes.set_aspect("equal")
        if self.colour_scale and self.colour_scale.bar:
            _add_colour_bar(axes, self.colour_scale)
            axes.set_anchor("C")  # a colour bar would pull a square chart towards itself

    def legend(self) -> Iterator[LegendEntry]:
        """Yield the label and the style of each curve that belongs in the legend."""
        for mark in self.marks:
            if isinstance(mark, Curve) and mark.in_legend:
                yield mark.label, mark.style

    def tables(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the label of each exported mark, and its data as columns that broadcast."""
        for mark in self.marks:
            if isinstance(mark, Note) or mark.data is None:
                continue
            columns = mark.columns()
            names = {
                "chart": self.title,
                "x_axis": self.x.label,
                "y_axis": self.y.label,
                "series": mark.label,
            }
            if self.colour_scale and "z" in columns:
                names["z_axis"] = self.colour_scale.label
            yield mark.label, names | columns


def _set_colours(axes: Axes) -> None:
    """Make the axes black on white. `rc_context` could too, but it would affect every thread."""
    axes.set_facecolor(BACKGROUND_COLOUR)
    axes.grid(False)
    axes.spines[:].set_color(TEXT_COLOUR)
    axes.tick_params(colors=TEXT_COLOUR)
    axes.xaxis.label.set_color(TEXT_COLOUR)
    axes.yaxis.label.set_color(TEXT_COLOUR)


def _set_axis(axes: Axes, name: str, axis: Axis) -> None:
    """Give matplotlib's "x" or "y" axis the scale, label, ticks and range of `axis`."""
    set_scale = getattr(axes, f"set_{name}scale")
    set_limits = getattr(axes, f"set_{name}lim")
    drawn_axis = getattr(axes, f"{name}axis")

    if axis.scale == "symlog":
        set_scale("symlog", linthresh=1, linscale=0.7)
    else:
        set_scale(axis.scale)
    drawn_axis.set_label_text(axis.label, fontsize=11)
    drawn_axis.set_minor_locator(NullLocator())
    drawn_axis.set_major_formatter(FuncFormatter(tick_label))
    if axis.ticks:
        positions, labels = zip(*axis.ticks, strict=True)
        drawn_axis.set_ticks(positions, labels)
    elif axis.scale == "log":
        is_narrow = axis.high / axis.low < 2 * MIN_SPAN_FOR_POWERS
        drawn_axis.set_major_locator(LogLocator(subs=(1, 3) if is_narrow else (1,), numticks=6))
    elif axis.scale == "linear":
        drawn_axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    set_limits(axis.low, axis.high)


def _add_colour_bar(axes: Axes, colour_scale: ColourScale) -> None:
    colours = ScalarMappable(**colour_scale.mapping())
    arrow = "max" if colour_scale.open_ended else "neither"
    bar = axes.figure.colorbar(colours, ax=axes, pad=0.02, extend=arrow)
    _set_colours(bar.ax)
    bar.set_label(colour_scale.label)
    if colour_scale.scale == "log" and colour_scale.high / colour_scale.low < MIN_SPAN_FOR_POWERS:
        bar.locator = LogLocator(subs=(1, 2, 5))
    bar.formatter = FuncFormatter(tick_label)
    bar.minorticks_off()


def tick_label(value: float, _position: Any = None) -> str:
    """Return a tick's label as plain text. matplotlib's maths text is slow and not thread-safe."""
    if value > 0:
        power = round(math.log10(value))
        is_power_of_ten = math.isclose(value, 10.0**power)
        if is_power_of_ten and power not in PLAIN_POWERS:
            return "10" + str(power).translate(_SUPERSCRIPTS)
    rounded = round(value, 12) + 0  # adding 0 turns −0 into 0
    return f"{rounded:,g}".replace("-", "−")


@contextmanager
def truetype_fonts() -> Iterator[None]:
    """Embed TrueType fonts in PDF and PostScript files. `rc_context` would reset every setting."""
    with _font_type_lock:
        old_types = (rcParams["pdf.fonttype"], rcParams["ps.fonttype"])
        rcParams["pdf.fonttype"] = rcParams["ps.fonttype"] = TRUETYPE
        try:
            yield
        finally:
            rcParams["pdf.fonttype"], rcParams["ps.fonttype"] = old_types


class Picture(Figure):
    """A figure that a notebook can show without pyplot. `description` is its alternative text."""

    description = ""

    def __repr__(self) -> str:
        return f"<Figure: {self.description}>"

    def savefig(self, fname: Any, **options: Any) -> None:
        """Save the figure, by default on white, and with TrueType fonts."""
        options.setdefault("facecolor", BACKGROUND_COLOUR)
        # `PdfPages` embeds its fonts later, when it is closed, so its setting must not change.
        is_a_page = hasattr(fname, "get_pagecount")
        with nullcontext() if is_a_page else truetype_fonts():
            super().savefig(fname, **options)

    def png(self) -> bytes:
        """Return the figure as the bytes of a PNG file."""
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=DPI)
        return file.getvalue()

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"image/png": self.png()}, png_metadata(self.description)


def png_metadata(description: str, width: int = round(SHOWN_DPI * WIDTH)) -> dict[str, Any]:
    """Return the metadata that gives a PNG its width and alternative text in a notebook."""
    # In a narrow window, an "unconfined" picture scrolls. Another would shrink past reading.
    return {"image/png": {"width": width, "alt": description, "unconfined": True}}


def legend_of(charts: Sequence[Chart]) -> tuple[LegendEntry, ...]:
    """Return the entries of the legend that the charts share, with each label once.

    If a label is a line in one chart and dots in another, its entry shows both.
    """
    entries: dict[str, Style] = {}
    for chart in charts:
        for label, style in chart.legend():
            first_style = entries.get(label, style)
            entries[label] = first_style._replace(marker=first_style.marker or style.marker)
    return tuple(entries.items())


def _legend_columns(labels: Sequence[str]) -> int:
    """Return the number of columns that fits the labels across the figure in the fewest rows."""
    widths = [width_of(label) + LEGEND_KEY_WIDTH for label in labels]
    for n_rows in range(1, len(labels)):
        n_columns = math.ceil(len(labels) / n_rows)
        columns = np.array_split(widths, n_columns)  # as matplotlib fills them
        if sum(column.max() for column in columns) <= TEXT_WIDTH:
            return n_columns
    return 1


def _legend_labels(entries: Sequence[LegendEntry]) -> list[str]:
    """Return the labels, wrapped so that at least two columns fit."""
    return [wrap_to_width(label, TEXT_WIDTH / 2 - LEGEND_KEY_WIDTH) for label, _ in entries]


def _extra_height(entries: Sequence[LegendEntry]) -> float:
    """Return how much taller than usual a figure must be for this legend, in inches."""
    labels = _legend_labels(entries)
    line_counts = [label.count("\n") + 1 for label in labels]
    n_lines = max(sum(column) for column in np.array_split(line_counts, _legend_columns(labels)))
    return height_of(max(0, n_lines - LEGEND_LINES_IN_ROW_HEIGHT))


def add_legend(picture: Figure, entries: Sequence[LegendEntry]) -> Legend:
    """Add a legend below the charts, and return it."""
    labels = _legend_labels(entries)
    keys = [Line2D([], [], solid_capstyle="butt", **style._asdict()) for _, style in entries]
    legend = picture.legend(
        keys,
        labels,
        loc="outside lower center",
        ncols=_legend_columns(labels),
        fontsize=LEGEND_SIZE,
        frameon=False,
        labelcolor=TEXT_COLOUR,
        columnspacing=1.2,
        handlelength=2.4,
        handletextpad=0.5,
        borderpad=0,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return legend


def _axes_in_areas(picture: Figure, charts: Sequence[Chart]) -> list[Axes]:
    areas = [chart.area for chart in charts if chart.area]
    if len(areas) < len(charts):
        raise ValueError("if one chart of a figure has an area, they all need one")
    n_rows = max(top + height for top, _, height, _ in areas)
    n_columns = max(left + width for _, left, _, width in areas)
    grid = picture.add_gridspec(n_rows, n_columns, hspace=0)
    return [
        picture.add_subplot(grid[top : top + height, left : left + width])
        for top, left, height, width in areas
    ]


def empty_figure(charts: Sequence[Chart], caption: str = "") -> tuple[Picture, list[Axes]]:
    """Return a figure with only the charts' backgrounds and legend, and the axes of each chart."""
    n_columns = min(len(charts), CHARTS_PER_ROW)
    n_rows = 1 if charts[0].area else math.ceil(len(charts) / n_columns)
    height = ROW_HEIGHT * (1 + EXTRA_ROW_HEIGHT * (n_rows - 1)) * charts[0].height
    entries = legend_of(charts)
    height += _extra_height(entries)
    caption = wrap_to_width(caption, TEXT_WIDTH, CAPTION_SIZE)
    height += height_of(len(caption.splitlines()), CAPTION_SIZE)
    picture = Picture(
        (WIDTH, height), dpi=DPI, facecolor=BACKGROUND_COLOUR, frameon=True, layout="constrained"
    )
    if charts[0].area:
        all_axes = _axes_in_areas(picture, charts)
    else:
        widths = [chart.width for chart in charts[:n_columns]]
        grid = picture.add_gridspec(n_rows, n_columns, width_ratios=widths)
        all_axes = [picture.add_subplot(grid[index]) for index in range(len(charts))]
    for chart, axes in zip(charts, all_axes, strict=True):
        chart.draw_background(axes)
    if entries:
        add_legend(picture, entries)
    if caption:
        picture.suptitle(caption, fontsize=CAPTION_SIZE, color=TEXT_COLOUR, parse_math=False)
    return picture, all_axes


def figure(charts: Sequence[Chart], description: str, caption: str = "") -> Picture:
    """Return a figure of the charts. `description` is for readers who cannot see it."""
    picture, all_axes = empty_figure(charts, caption)
    picture.description = description
    with np.errstate(all="ignore"):  # a diverged run has inf or NaN in its curve
        for chart, axes in zip(charts, all_axes, strict=True):
            for mark in chart.foreground_marks:
                mark.draw(axes, chart.colour_scale)
    return picture
