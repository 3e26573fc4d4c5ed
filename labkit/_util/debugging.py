"""Making `breakpoint()` stop in a notebook."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def working_breakpoints() -> Iterator[None]:
    """Let `breakpoint()` open Python's own debugger in this block, unless another is connected.

    ipykernel loads debugpy, which ignores breakpoints while JupyterLab's debugger is off.
    """
    hook = sys.breakpointhook
    debugpy = sys.modules.get("debugpy")
    if debugpy is None or debugpy.is_client_connected():
        yield
        return
    sys.breakpointhook = sys.__breakpointhook__
    try:
        yield
    finally:
        sys.breakpointhook = hook
