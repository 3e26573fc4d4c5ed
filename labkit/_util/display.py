"""Short tables for notebooks and terminals, in place of dumps of arrays."""

import html
import math
import os
import sys
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

ROUNDING_ERROR = 1e-12  # a smaller number is shown as 0, as its digits differ between machines
PROGRESS_DELAY = 0.5  # seconds before a progress bar appears, so that quick work shows none
UNATTENDED_VARIABLE = "LABKIT_UNATTENDED"

_ASCII_SIGNS = str.maketrans(
    {"−": "-", "≤": "<=", "≥": ">=", "→": "->", "✓": "+", "✗": "x", "○": "o"}
)


def unattended() -> bool:
    """Return whether outputs are being stored or compared, and not watched by a person.

    If so, there are no progress bars, and a panel finishes before it is shown.
    """
    return os.environ.get(UNATTENDED_VARIABLE) == "1"


def format_value(value: Any, digits: int = 3) -> str:
    """Return the value as text. A float gets few digits, so that it reads alike on any machine."""
    if value is None:
        return "unknown"
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "undefined"
    if abs(value) < ROUNDING_ERROR:
        return "0"
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:g}"


def function_name(function: Callable[..., Any]) -> str:
    """Return the name of a function, or the class name of another callable."""
    return getattr(function, "__name__", type(function).__name__)


def users_label(function: Callable[..., Any]) -> str:
    """Return what a user's function is called in results."""
    return f"{function_name(function)} (yours)"


def printable(text: str) -> str:
    """Return the text in characters that the console has: on a limited one, γ becomes "gamma"."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"

    def spell(character: str) -> str:
        if character.encode(encoding, "ignore"):
            return character
        name = unicodedata.name(character, "").replace("LAMDA", "LAMBDA")
        if name.startswith("GREEK"):
            return name.split()[-1].lower()
        simpler = unicodedata.normalize("NFKD", character).translate(_ASCII_SIGNS)
        return simpler.encode(encoding, "replace").decode(encoding)

    return "".join(map(spell, text))


class Printable:
    """An object whose repr `print` can show on any console."""

    def __str__(self) -> str:
        return printable(repr(self))


def _html_row(tag: str, row: Sequence[Any]) -> str:
    cells = ""
    for value in row:
        cells += f'<{tag} style="text-align:left">{html.escape(format_value(value))}</{tag}>'
    return f"<tr>{cells}</tr>"


@dataclass(frozen=True, repr=False)
class Table(Printable):
    """A titled table that shows as HTML in a notebook, and as aligned text elsewhere."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def __repr__(self) -> str:
        rows = [self.header, *self.rows] if self.header else self.rows
        cells = [[printable(format_value(value)) for value in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([printable(self.title), *lines]).strip()

    def _repr_html_(self) -> str:
        head = f"<thead>{_html_row('th', self.header)}</thead>" if self.header else ""
        body = "".join(_html_row("td", row) for row in self.rows)
        return (
            f'<p><b>{html.escape(self.title)}</b></p><table style="margin-left:0">'
            f"{head}<tbody>{body}</tbody></table>"
        )


class Summarised(Printable):
    """An object that shows its `summary` as a table."""

    def summary(self) -> tuple[str, dict[str, Any]]:
        """Return a title, and the figures to show by name."""
        raise NotImplementedError

    def _table(self) -> Table:
        title, figures = self.summary()
        return Table(title, (), list(figures.items()))

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()
