"""Short tables for notebooks and terminals, in place of dumps of arrays."""

import html
import math
import os
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_SIGNS = str.maketrans({"−": "-", "≤": "<=", "≥": ">=", "→": "->", "✓": "+", "✗": "x", "○": "o"})


def unattended() -> bool:
    """Whether outputs are being stored or compared: no progress bars, and panels finish first."""
    return os.environ.get("LABKIT_UNATTENDED") == "1"


def format_value(value: Any, digits: int = 3) -> str:
    """Few enough digits to be the same under any BLAS."""
    if value is None:
        return "unknown"
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "undefined"
    return "0" if abs(value) < 1e-12 else f"{float(f'{value:.{digits}g}'):g}"


def printable(text: str) -> str:
    """The text in characters that the console has: on a narrow one, γ becomes "gamma"."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"

    def spelled(character: str) -> str:
        if character.encode(encoding, "ignore"):
            return character
        name = unicodedata.name(character, "").replace("LAMDA", "LAMBDA")
        if name.startswith("GREEK"):
            return name.split()[-1].lower()
        simpler = unicodedata.normalize("NFKD", character).translate(_SIGNS)
        return simpler.encode(encoding, "replace").decode(encoding)

    return "".join(map(spelled, text))


class Printable:
    """`print` gives the object's repr, on any console."""

    def __str__(self) -> str:
        return printable(repr(self))


@dataclass(frozen=True, repr=False)
class Table(Printable):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def __repr__(self) -> str:
        cells = [
            [printable(format_value(v)) for v in row] for row in (self.header, *self.rows) if row
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
        return "\n".join([printable(self.title), *lines]).strip()

    def _repr_html_(self) -> str:
        def line(tag: str, row: Sequence[Any]) -> str:
            cells = (
                f'<{tag} style="text-align:left">{html.escape(format_value(v))}</{tag}>'
                for v in row
            )
            return f"<tr>{''.join(cells)}</tr>"

        head = f"<thead>{line('th', self.header)}</thead>" if self.header else ""
        body = "".join(line("td", row) for row in self.rows)
        return (
            f'<p><b>{html.escape(self.title)}</b></p><table style="margin-left:0">'
            f"{head}<tbody>{body}</tbody></table>"
        )


class Summarised(Printable):
    """Shows `summary`, a title and named figures, as a table."""

    def summary(self) -> tuple[str, dict[str, Any]]:
        raise NotImplementedError

    def _table(self) -> Table:
        title, figures = self.summary()
        return Table(title, (), list(figures.items()))

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()
