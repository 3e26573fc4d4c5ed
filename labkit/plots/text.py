"""Measuring and wrapping text, so that a legend or a caption fits in its figure."""

import textwrap
from functools import lru_cache

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import TextToPath

POINTS_PER_INCH = 72
LEGEND_SIZE = 10  # points
CAPTION_SIZE = 9
LINE_SPACING = 1.5  # of the font's size, as in a legend
HINTING_MARGIN = 1.02  # on a screen, text is a little wider than its outline

_measurer = TextToPath()


@lru_cache(maxsize=1024)  # a legend is laid out again whenever one of its labels changes
def width_of(text: str, size: float = LEGEND_SIZE) -> float:
    """Return the width of the text's longest line, in inches."""
    font = FontProperties(size=size)
    widths = []
    for line in text.split("\n"):
        width, _, _ = _measurer.get_text_width_height_descent(line, font, ismath=False)
        widths.append(width)
    return HINTING_MARGIN * max(widths) / POINTS_PER_INCH


def height_of(n_lines: int, size: float = LEGEND_SIZE) -> float:
    """Return the height of this many lines, in inches."""
    return n_lines * LINE_SPACING * size / POINTS_PER_INCH


def wrap_to_width(text: str, width: float, size: float = LEGEND_SIZE) -> str:
    """Return the text with line breaks, so that no line is wider than this many inches."""
    wrapped = text
    n_characters = len(text)
    while n_characters > 1 and width_of(wrapped, size) > width:
        n_characters = min(n_characters - 1, int(n_characters * width / width_of(wrapped, size)))
        wrapped = textwrap.fill(text, max(n_characters, 1))
    return wrapped
