"""Reading a student's notebook: the cells to run, and the exercises that their code checks."""

import io
import re
import tokenize
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import nbformat

MEGABYTE = 10**6
MAX_NOTEBOOK_BYTES = 200 * MEGABYTE  # ours are under 1 MB
# A student's install line would replace packages on the teacher's computer.
INSTALL_LINE = re.compile(
    r"""^([ \t]*)
    (?:[%!].*?\b)?                                # such as "%" or "!python -m "
    (?:pip3?|conda|mamba)\ +(?:-\S+\ +)*(?:un)?install\b
    (?:.*\\\n)*.*                                 # the rest, with any continued lines
    """,
    re.MULTILINE | re.VERBOSE,
)
IMPORTS_CHECK = re.compile(r"^\s*from labkit\.exercises import [\w\s,(]*\bcheck\b", re.MULTILINE)
ALIAS = re.compile(r"\bimport [\w., ]*\bexercises as (\w+)")
# This is matched against the code's tokens, with a | between them.
CHECK_CALL = re.compile(
    r"""(?:(\w+)\|\.|(?<!\.))\|check\|\(\|(?:exercise\|=\|)?["']([^"'|\n]+)["']"""
)


class UnusableSubmission(ValueError):
    """A notebook that cannot be run at all."""


class Cell(NamedTuple):
    """A code cell."""

    number: int  # among all the cells, from 1
    code: str
    exercises: list[str]  # that its code checks, as far as reading it shows
    may_raise: bool  # it has nbclient's tag "raises-exception"


def _checked_exercises(code: str, modules: set[str]) -> list[str]:
    """Return what the code checks through one of these modules. "" stands for a bare `check`."""
    tokens = [""]
    with suppress(tokenize.TokenError, SyntaxError):  # a faulty cell is read up to its fault
        for token in tokenize.generate_tokens(io.StringIO(code).readline):
            if token.type not in (tokenize.COMMENT, tokenize.NL):
                tokens.append(token.string)
    calls = CHECK_CALL.findall("|".join(tokens))
    return [name for module, name in calls if module in modules]


def read_cells(path: Path) -> list[Cell]:
    """Return the cells that nbclient would run."""
    try:
        if path.stat().st_size > MAX_NOTEBOOK_BYTES:
            raise ValueError(f"it has more than {MAX_NOTEBOOK_BYTES // MEGABYTE} MB")
        notebook = nbformat.reader.reads(path.read_text(encoding="utf-8-sig"))
        cells = []
        modules = {"exercises"}
        for number, cell in enumerate(nbformat.convert(notebook, 4).cells, start=1):
            tags = cell.get("metadata", {}).get("tags", ())
            if cell.cell_type == "code" and cell.source.strip() and "skip-execution" not in tags:
                code = INSTALL_LINE.sub(r"\1pass", cell.source)
                modules.update(ALIAS.findall(code), [""] if IMPORTS_CHECK.search(code) else [])
                exercises = _checked_exercises(code, modules)
                cells.append(Cell(number, code, exercises, "raises-exception" in tags))
    except Exception as error:  # nbformat raises many kinds
        raise UnusableSubmission(
            f"This file is damaged, or cannot be read as a notebook: {error}"
        ) from error
    return cells


def exercises_in(path: Path) -> set[str]:
    """Return the exercises that a notebook's code checks. A damaged one checks none."""
    with suppress(UnusableSubmission):
        return {name for cell in read_cells(path) for name in cell.exercises}
    return set()


def code_in(path: Path) -> str:
    """Return all the code of a notebook. A damaged one has none."""
    with suppress(UnusableSubmission):
        return "\n".join(cell.code for cell in read_cells(path))
    return ""
