"""What a panel needs from the Jupyter kernel that runs it. Outside one, these do nothing."""

import threading
import uuid
from collections.abc import Callable
from typing import Any

from IPython import get_ipython
from IPython.display import display

from labkit_saving import SNAPSHOT_KEY

SNAPSHOT_DELAY = 0.05  # seconds, so that the browser shows a new picture before its snapshot comes


def user_variables() -> dict[str, Any]:
    """Return the notebook's global variables."""
    shell = get_ipython()
    return {} if shell is None else shell.user_ns


def on_interrupt(action: Callable[[], None]) -> None:
    """Call `action` whenever the kernel is interrupted, during a cell or between cells."""
    shell = get_ipython()
    if not hasattr(shell, "kernel"):
        return

    def after_cell(result: Any) -> None:
        if result is not None and isinstance(result.error_in_exec, KeyboardInterrupt):
            action()

    shell.events.register("post_run_cell", after_cell)
    # ipykernel installs this handler whenever it is idle. Its own handler ignores the signal.
    shell.kernel.saved_sigint_handler = lambda *_: action()


class SnapshotOutput:
    """An invisible output after a panel. Its metadata is a snapshot of what the panel shows.

    When the notebook is saved, `labkit_saving` replaces the panel with this snapshot. The panel's
    own output cannot hold it: updating that output would rebuild a slider while it is dragged.
    """

    def __init__(self, take_snapshot: Callable[[], dict[str, Any]]) -> None:
        self._take_snapshot = take_snapshot
        self._display_id = uuid.uuid4().hex
        self._is_displayed = False
        self._lock = threading.Lock()
        self._timer = threading.Timer(SNAPSHOT_DELAY, self._send)

    def display(self) -> None:
        """Add the output to the cell that is running."""
        self._is_displayed = True
        self._send(update=False)

    def update(self) -> None:
        """Send a new snapshot after a short delay, in place of any that is waiting."""
        if self._is_displayed:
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
