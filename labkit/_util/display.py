"""Short tables for notebooks and terminals, in place of dumps of arrays."""

import html
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

ROUNDING_ERROR = 1e-12  # a smaller number is shown as 0, as its digits differ between machines
EXACT_DIGITS = 6  # a setting with no more digits than this is shown in full
WARNING_COLOUR = "#D55E00"
UNATTENDED_VARIABLE = "LABKIT_UNATTENDED"
NAIVE_LABEL = "naive: no reweighting"  # only ever for τ ≡ 1
USERS_SUFFIX = " (yours)"  # tells a user's function from a built-in one that has the same name

# What arguments are called in notes and legends. Any other is called by its own name.
SETTING_LABELS = {
    "gamma": "γ",
    "lam": "λ",
    "lr": "learning rate",
    "critic_lr": "critic's rate",
    "critic_speed": "critic's rate multiplier",
    "best_rates": "best rate for each",
    "by": "chosen by",
}


def unattended() -> bool:
    """Return whether outputs are being stored or compared, and not watched by a person.

    If so, there are no progress bars, and a panel finishes before it is shown.
    """
    return os.environ.get(UNATTENDED_VARIABLE) == "1"


_collected_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Give a list that receives this thread's messages from `warn`, for a panel to show."""
    messages: list[str] = []
    token = _collected_warnings.set(messages)
    try:
        yield messages
    finally:
        _collected_warnings.reset(token)


def in_a_panel() -> bool:
    """Return whether this thread is inside a panel's function."""
    return _collected_warnings.get() is not None


def warn(message: str) -> None:
    """Warn whoever called the public function that calls this: in a panel, or else as usual."""
    collected = _collected_warnings.get()
    if collected is None:
        warnings.warn(message, stacklevel=3)
    else:
        collected.append(message)


def remark(message: str) -> None:
    """Tell a person at a notebook what was assumed. A script's output is left alone."""
    ipython = sys.modules.get("IPython")
    if ipython and ipython.get_ipython() and not in_a_panel():
        print(message)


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


def format_exactly(value: float) -> str:
    """Return a setting as text: in full if it is short, so that 0.9999 never reads as 1."""
    rounded = float(f"{value:.{EXACT_DIGITS}g}")
    if not math.isclose(rounded, value, rel_tol=ROUNDING_ERROR):
        rounded = float(f"{value:.3g}")
        if rounded == 1:  # γ = 1 is another kind of task
            return f"{value:.15g}"
    return f"{rounded + 0:g}".replace("e-0", "e-")  # adding 0 turns −0 into 0


def warning_html(warning: str) -> str:
    """Return a warning as a paragraph that stands out."""
    style = f"border-left:4px solid {WARNING_COLOUR};padding-left:8px"
    return f'<p style="{style}"><b>Warning.</b> {html.escape(warning)}</p>'


def shorten(text: str, length: int) -> str:
    """Return the text in at most this many characters. Long names often differ only at one end."""
    if len(text) <= length:
        return text
    n_last = (length - 1) // 2
    return f"{text[: length - 1 - n_last]}…{text[-n_last:]}"


def setting_label(name: str) -> str:
    """Return what an argument is called in notes and legends."""
    return SETTING_LABELS.get(name, name.replace("_", " "))


def format_settings(settings: Mapping[str, Any]) -> str:
    """Return the settings as text, such as "γ = 0.5, best rate for each = off"."""
    parts = []
    for name, value in settings.items():
        if isinstance(value, bool):
            value = "on" if value else "off"
        parts.append(f"{setting_label(name)} = {format_value(value)}")
    return ", ".join(parts)


def function_name(function: Callable[..., Any]) -> str:
    """Return the name of a function, or the class name of another callable."""
    return getattr(function, "__name__", type(function).__name__)


def users_label(function: Callable[..., Any]) -> str:
    """Return what a user's feature function is called in results."""
    return function_name(function) + USERS_SUFFIX


def _html_row(tag: str, row: Sequence[Any]) -> str:
    cells = ""
    for value in row:
        cells += f'<{tag} style="text-align:left">{html.escape(format_value(value))}</{tag}>'
    return f"<tr>{cells}</tr>"


@dataclass(frozen=True, repr=False)
class Table:
    """A titled table that shows as HTML in a notebook, and as aligned text elsewhere."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def __repr__(self) -> str:
        rows = [self.header, *self.rows] if self.header else self.rows
        cells = [[format_value(value) for value in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([self.title, *lines]).strip()

    def _repr_html_(self) -> str:
        head = f"<thead>{_html_row('th', self.header)}</thead>" if self.header else ""
        body = "".join(_html_row("td", row) for row in self.rows)
        return (
            f'<p><b>{html.escape(self.title)}</b></p><table style="margin-left:0">'
            f"{head}<tbody>{body}</tbody></table>"
        )


class Summarised:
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
