"""Background work in which the newest request wins, and which can be halted and resumed."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal

from labkit._util.threads import Cancelled, StopSignal, current_stop, serial_blas

# Work this young may finish although it is out of date. Without that, a dragged slider would
# abandon every picture before it was drawn.
GRACE = 0.15
LAST_STEP = 1.0  # seconds in which halted work may reach a place from which it can be resumed
QUICK = 0.4  # work that ends sooner is never reported as going on, so nothing flickers
PULSE = 2.0  # seconds between two such reports

State = Literal["started", "working", "done", "stopped"]


class Scheduler:
    """Steps through `work()` on a thread that exists only while there is something to do.

    `report` hears each state, and `fail` whatever the work raises.
    """

    def __init__(
        self,
        work: Callable[[], Iterator[None]],
        report: Callable[[State], None],
        fail: Callable[[BaseException], None],
    ) -> None:
        self._work, self._report, self._fail = work, report, fail
        self._lock = threading.RLock()
        self._steps: Iterator[None] | None = None  # what is left to do
        self._thread: threading.Thread | None = None
        self._stop, self._began, self._halt_at = StopSignal(), 0.0, math.inf
        self._stale = False

    def restart(self) -> None:
        """Do the work again from its beginning, in place of any that is in hand."""
        with self._lock:
            self._stale = True
            self._stop.request(at=self._began + GRACE)
            self.resume()

    def resume(self) -> None:
        with self._lock:
            self._halt_at = math.inf
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="labkit-panel", daemon=True)
                thread.start()
                self._thread = thread

    def halt(self) -> None:
        """Begin no further step. This does not wait, so a signal handler may call it."""
        with self._lock:
            self._halt_at = min(self._halt_at, time.monotonic() + LAST_STEP)
            self._stop.request(at=self._halt_at)

    def wait(self) -> None:
        while (thread := self._thread) is not None:
            thread.join(0.1)  # an endless wait would not see Jupyter's interrupt on Windows

    def _run(self) -> None:
        ended = threading.Event()
        pulse = threading.Thread(target=self._pulse, args=[ended], name="labkit-pulse", daemon=True)
        try:
            pulse.start()
            self._report("started")
            while steps := self._next():
                self._advance(steps)
        finally:  # whatever went wrong, the next request must find room for a thread
            ended.set()
            with self._lock:
                if self._thread is threading.current_thread():
                    self._thread = None

    def _pulse(self, ended: threading.Event) -> None:
        pause = QUICK
        while not ended.wait(pause):
            pause = PULSE
            with self._lock:
                if self._thread is not None:
                    self._report("working")

    def _next(self) -> Iterator[None] | None:
        with self._lock:
            if self._stale:
                self._steps, self._stale, self._began = self._work(), False, time.monotonic()
            elif self._steps is None or self._halt_at < math.inf:
                self._report("done" if self._steps is None else "stopped")
                self._thread = None
                return None
            self._stop = StopSignal()
            self._stop.request(at=self._halt_at)
            current_stop.set(self._stop)
            return self._steps

    def _advance(self, steps: Iterator[None]) -> None:
        try:
            with serial_blas():  # once, and not by each call in turn
                next(steps)
        except StopIteration:
            self._steps = None
        except Cancelled:  # in the middle of a step, so a resumption has to begin again
            self._steps = self._work()
        except BaseException as error:
            self._steps = None
            self._fail(error)
