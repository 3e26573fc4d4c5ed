"""An error in a user's function, told as their own line and its cause."""

import linecache
import re
import sysconfig
import textwrap
import traceback
from pathlib import Path
from types import CodeType

LINE_WIDTH = 100  # fits a notebook's output area
MAX_CAUSE_LENGTH = 120  # characters of a numba message that we do not recognise

_LIBRARY_FOLDERS = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
_TERMINAL_COLOURS = r"\x1b\[[0-9;]*m"
_EXPLANATIONS = {  # a pattern in numba's message, and what it means
    r"Untyped global name '(\w+)'": r"it uses `\1`, which is not a number or a compiled function",
    r"Unknown attribute '(\w+)' of type Sample": r"a sample has no `\1`",
    r"IMPORT_NAME": "an import must stand outside the function",
    r"Can't unify return type": "its returns differ in type: write 0.0 and 1.0, not 0 and 1",
    r"No implementation of function \w+\(<[\w -]*?'?(\w+)'?(?: at \w+)?>": (
        r"compiled code has no `\1` for these arguments"
    ),
}


class MethodError(ValueError):
    """A mistake in a user's method."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through the library."""
        return textwrap.wrap(f"ValueError: {self}", LINE_WIDTH)


def is_users_file(file: Path) -> bool:
    """Return whether the file is the user's own, and not a library's."""
    if {"site-packages", "dist-packages"} & set(file.parts):
        return False
    return not any(map(file.is_relative_to, _LIBRARY_FOLDERS))


def describe_error(error: BaseException) -> str:
    """Return the error as a sentence, with the last of the user's lines that led to it."""
    location = ""
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.line and is_users_file(Path(frame.filename)):
            location = f" in line {frame.lineno}, `{frame.line}`"
    notes = getattr(error, "__notes__", ())
    return " ".join([f"{type(error).__name__}{location}: {error}", *notes])


def _cause(message: str) -> str:
    for pattern, explanation in _EXPLANATIONS.items():
        match = re.search(pattern, message)
        if match:
            return match.expand(explanation)
    lines = [line for line in message.splitlines() if line and not line.startswith("Failed in")]
    return lines[0][:MAX_CAUSE_LENGTH].rstrip(". ")


def describe_compiler_error(error: Exception, code: CodeType) -> str:
    """Return the line of this code at which numba stopped, and why, in place of its many pages."""
    message = re.sub(_TERMINAL_COLOURS, "", str(error))
    cause = _cause(message)
    file_name = re.escape(Path(code.co_filename).name)
    location = re.search(rf'{file_name}(?:", line | \()(\d+)', message)
    if location is None:
        return cause
    line = linecache.getline(code.co_filename, int(location[1])).strip()
    return f"in line {location[1]}, `{line}`, {cause}" if line else cause
