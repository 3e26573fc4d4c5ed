"""Deferring an interrupt. This needs only the standard library, so it can guard the imports."""

import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

MAX_IMPORT_SECONDS = 30  # a slower import is probably someone's own long work, so it is interrupted


@contextmanager
def deferred() -> Iterator[None]:
    """Let the block finish before an interrupt takes effect.

    NumPy, numba, matplotlib and torch cannot be imported again once an import is cut short.
    """
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield  # no interrupt can raise here
        return
    received = []
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])


def _outermost_import() -> FrameType | None:
    """Return the frame of the first import that is under way on this thread, if there is one."""
    stack = traceback.walk_stack(None)
    imports = [frame for frame, _ in stack if frame.f_code.co_name == "_find_and_load"]
    return imports[-1] if imports else None


def _interrupt_after(importing: FrameType, deadline: float) -> None:
    """Raise the interrupt when this frame returns, or at the first call after the deadline."""

    def watch(frame: FrameType, event: str, _argument: Any) -> None:
        if (frame is importing and event == "return") or time.monotonic() > deadline:
            raise KeyboardInterrupt  # Python then removes this function

    sys.setprofile(watch)


def _guard_this_cell() -> None:
    """Until the cell ends, when ipykernel resets the handler, let an interrupt wait for imports."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return
    deadline = math.inf

    def on_interrupt(*_: Any) -> None:
        nonlocal deadline
        deadline = min(deadline, time.monotonic() + MAX_IMPORT_SECONDS)
        importing = _outermost_import()
        if importing is None or time.monotonic() > deadline:
            raise KeyboardInterrupt
        _interrupt_after(importing, deadline)

    signal.signal(signal.SIGINT, on_interrupt)


def defer_during_imports() -> None:
    """In a Jupyter kernel, let any import finish before an interrupt takes effect.

    Libraries also import on first use, as torch does for its optimisers. If that is cut short,
    the library stays broken until the kernel is restarted.
    """
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if shell is not None and hasattr(shell, "kernel"):
        _guard_this_cell()
        shell.events.register("pre_run_cell", lambda _info: _guard_this_cell())
