"""Work that can be restarted, stopped and resumed. The newest request always wins."""

import contextvars
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal

from labkit._util.threads import Cancelled, StopSignal, current_stop, serial_blas

# All times are in seconds.
# Out-of-date work may go on until it is this old. Otherwise, dragging a slider would cancel every
# picture before it was drawn.
RESTART_GRACE = 0.15
STOP_GRACE = 1.0  # stopped work has this long to finish its step, so that it can be resumed
FIRST_HEARTBEAT = 0.4  # quicker work is never reported as "working", so that nothing flickers
HEARTBEAT_INTERVAL = 2.0  # well under the 8 s after which panel.css reports a silent kernel
POLL_SECONDS = 0.1  # an endless wait would not see Jupyter's interrupt on Windows

# Synchronous work is "blocking" from its start, where other work is "started" and then "working".
State = Literal["started", "working", "blocking", "done", "stopped"]


class Scheduler:
    """Runs work one step at a time, on a thread that exists only while there is work to do.

    `start_work()` returns an iterator, and each of its items is one step. `on_state` is called with
    each new state, and `on_error` with anything that the work raises.

    If it is `synchronous`, it starts no thread: the call that asks for the work also does it.
    """

    def __init__(
        self,
        start_work: Callable[[], Iterator[None]],
        on_state: Callable[[State], None],
        on_error: Callable[[BaseException], None],
        synchronous: bool = False,
    ) -> None:
        self._start_work = start_work
        self._on_state = on_state
        self._on_error = on_error
        self.synchronous = synchronous
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None  # the one that is doing the work
        self._steps: Iterator[None] | None = None  # the remaining work, if there is any
        self._step_signal = StopSignal()  # cancels the step that is running
        self._start_time = 0.0
        self._stop_deadline = math.inf  # finite once a stop has been requested
        self._restart_requested = False

    def restart(self) -> None:
        """Start the work from its beginning, in place of any that is running."""
        self.request_restart()
        self._launch()

    def request_restart(self) -> None:
        """Drop the current work. If none is running, the new work starts at the next `wait`."""
        with self._lock:
            self._restart_requested = True
            self._stop_deadline = math.inf
            self._step_signal.request(at=self._start_time + RESTART_GRACE)

    def resume(self) -> None:
        """Continue the work from the last step that it finished."""
        with self._lock:
            self._stop_deadline = math.inf
        self._launch()

    def request_stop(self) -> None:
        """Stop after the current step. This does not wait, so a signal handler may call it."""
        with self._lock:
            self._stop_deadline = min(self._stop_deadline, time.monotonic() + STOP_GRACE)
            self._step_signal.request(at=self._stop_deadline)

    def wait(self) -> None:
        """Return once the work has finished or stopped."""
        if self._restart_requested:
            self._launch()
        while True:
            thread = self._thread  # read once, as the thread clears it when it ends
            if thread is None:
                return
            thread.join(POLL_SECONDS)

    def _launch(self) -> None:
        """Do the work on this thread or on a new one, unless some thread is already doing it."""
        with self._lock:
            if self._thread is not None:
                return
            if not self.synchronous:
                thread = threading.Thread(target=self._run, name="labkit-panel", daemon=True)
                thread.start()
                self._thread = thread
                return
            self._thread = threading.current_thread()
        contextvars.copy_context().run(self._run)  # so that the caller keeps its `current_stop`

    def _run(self) -> None:
        ended = threading.Event()
        try:
            if self.synchronous:
                self._on_state("blocking")
            else:
                threading.Thread(
                    target=self._send_heartbeats, args=[ended], name="labkit-heartbeat", daemon=True
                ).start()
                self._on_state("started")
            while self._prepare_step():
                self._take_step()
        finally:  # even after an error, the next request must be able to start the work
            ended.set()
            with self._lock:
                if self._thread is threading.current_thread():
                    self._thread = None

    def _send_heartbeats(self, ended: threading.Event) -> None:
        delay = FIRST_HEARTBEAT
        while not ended.wait(delay):
            delay = HEARTBEAT_INTERVAL
            with self._lock:
                if self._thread is not None:
                    self._on_state("working")

    def _prepare_step(self) -> bool:
        """Act on any request to restart or stop, and return whether there is a step to take."""
        with self._lock:
            if self._restart_requested:
                self._steps = self._start_work()
                self._restart_requested = False
                self._start_time = time.monotonic()
            elif self._steps is None or self._stop_deadline < math.inf:
                self._on_state("done" if self._steps is None else "stopped")
                self._thread = None  # under the lock, so that no request is missed
                return False
            self._step_signal = StopSignal()
            self._step_signal.request(at=self._stop_deadline)
            current_stop.set(self._step_signal)
            return True

    def _take_step(self) -> None:
        assert self._steps is not None
        try:
            with serial_blas():  # quicker here, once, than in every call that the step makes
                next(self._steps)
        except StopIteration:
            self._steps = None
        except Cancelled:  # in the middle of a step, so resuming must start from the beginning
            self._steps = self._start_work()
        except KeyboardInterrupt:  # this reaches only synchronous work
            self._steps = self._start_work()
            self._on_state("stopped")
            raise
        except BaseException as error:
            self._steps = None
            self._on_error(error)
