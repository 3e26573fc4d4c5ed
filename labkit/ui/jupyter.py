"""What a panel needs from the Jupyter kernel that runs it. Outside one, these still work."""

import os
import sys
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from IPython import get_ipython
from IPython.display import display

from labkit_saving import SNAPSHOT_KEY

SNAPSHOT_DELAY = 0.05  # seconds, so that the browser shows a new picture before its snapshot comes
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


class SnapshotOutput:
    """An invisible output after a panel. Its metadata is a snapshot of what the panel shows.

    When the notebook is saved, `labkit_saving` replaces the panel with this snapshot. The panel's
    own output cannot hold it: updating that output would rebuild a slider while it is dragged.
    """

    def __init__(self, take_snapshot: Callable[[], dict[str, Any]], synchronous: bool) -> None:
        self._take_snapshot = take_snapshot
        self._synchronous = synchronous
        self._display_id = uuid.uuid4().hex
        self._is_displayed = False
        self._lock = threading.Lock()
        self._timer = threading.Timer(SNAPSHOT_DELAY, self._send)

    def display(self) -> None:
        """Add the output to the cell that is running."""
        self._is_displayed = True
        self._send(update=False)

    def update(self) -> None:
        """Send a new snapshot, now or after a short delay, in place of any that is waiting."""
        if not self._is_displayed:
            return
        if self._synchronous:
            self._send()
        else:
            self._timer.cancel()
            self._timer = threading.Timer(SNAPSHOT_DELAY, self._send)
            self._timer.start()

    def _send(self, update: bool = True) -> None:
        with self._lock:
            display(
                {"text/plain": ""},
                raw=True,
                metadata={SNAPSHOT_KEY: self._take_snapshot()},
                display_id=self._display_id,
                update=update,
            )
