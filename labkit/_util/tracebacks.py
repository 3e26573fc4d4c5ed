"""An error in a reader's function, told as their own line and its cause."""

import linecache
import re
import sysconfig
import textwrap
import traceback
from pathlib import Path
from types import CodeType

_NOT_THEIRS = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
_CAUSES = {  # numba's words, and ours
    r"Untyped global name '(\w+)'": r"it uses `\1`, which is not a number or a compiled function",
    r"Unknown attribute '(\w+)' of type Sample": r"a sample has no `\1`",
    r"IMPORT_NAME": "an import must stand outside the function",
    r"Can't unify return type": "its returns differ in type: write 0.0 and 1.0, not 0 and 1",
    r"No implementation of function \w+\(<[\w -]*?'?(\w+)'?(?: at \w+)?>": (
        r"compiled code has no `\1` for these arguments"
    ),
}


class MethodError(ValueError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through the library."""
        return textwrap.wrap(f"ValueError: {self}", 100)


def _is_theirs(file: Path) -> bool:
    library = {"site-packages", "dist-packages"} & set(file.parts)
    return not library and not any(map(file.is_relative_to, _NOT_THEIRS))


def describe_error(error: BaseException) -> str:
    """The error, and the last of the reader's lines on the way to it."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame for frame in frames if frame.line and _is_theirs(Path(frame.filename))]
    where = f" in line {lines[-1].lineno}, `{lines[-1].line}`" if lines else ""
    return " ".join([f"{type(error).__name__}{where}: {error}", *getattr(error, "__notes__", ())])


def describe_compiler_error(error: Exception, code: CodeType) -> str:
    """numba's pages of complaint about this code, as the line that it stopped at and why."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    known = (m.expand(words) for cause, words in _CAUSES.items() if (m := re.search(cause, text)))
    others = (line[:120] for line in text.splitlines() if line and not line.startswith("Failed in"))
    cause = next(known, None) or next(others).rstrip(". ")
    place = re.search(rf'{re.escape(Path(code.co_filename).name)}(?:", line | \()(\d+)', text)
    line = linecache.getline(code.co_filename, int(place[1])).strip() if place else ""
    return f"in line {place[1]}, `{line}`, {cause}" if place and line else cause
