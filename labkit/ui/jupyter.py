"""What a panel needs from the Jupyter kernel that runs it. Outside one, these still work."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from IPython import get_ipython

SYNCHRONOUS_VARIABLE = "LABKIT_SYNCHRONOUS"


def user_variables() -> dict[str, Any]:
    """Return the notebook's global variables."""
    shell = get_ipython()
    return {} if shell is None else shell.user_ns


def needs_synchronous_panels() -> bool:
    """Return whether panels must use no background thread: on Colab, or if the user says so."""
    setting = os.environ.get(SYNCHRONOUS_VARIABLE)
    if not setting:
        return "google.colab" in sys.modules
    if setting not in ("0", "1"):
        raise ValueError(f"{SYNCHRONOUS_VARIABLE} must be 0 or 1, not {setting!r}")
    return setting == "1"


def after_this_cell(action: Callable[[], Any]) -> None:
    """Call `action` once the running cell has shown its result. With no notebook, call it now."""
    shell = get_ipython()
    if shell is None:
        action()
        return

    def run_once() -> None:
        shell.events.unregister("post_execute", run_once)
        with suppress(KeyboardInterrupt):  # IPython would show it as a fault in this function
            action()

    shell.events.register("post_execute", run_once)


@cache  # so that each action is registered once
def on_interrupt(action: Callable[[], None]) -> None:
    """Call `action` whenever the kernel is interrupted, during a cell or between cells."""
    shell = get_ipython()
    if not hasattr(shell, "kernel"):
        return

    last_result = shell.last_execution_result

    def after_cell() -> None:
        nonlocal last_result
        if shell.last_execution_result is last_result:  # this event also follows widgets' messages
            return
        last_result = shell.last_execution_result
        if isinstance(last_result.error_in_exec, KeyboardInterrupt):
            action()

    # This is registered first, so it runs before the actions of `after_this_cell`.
    shell.events.register("post_execute", after_cell)
    # ipykernel installs this handler whenever it is idle. Its own handler ignores the signal.
    shell.kernel.saved_sigint_handler = lambda *_: action()
