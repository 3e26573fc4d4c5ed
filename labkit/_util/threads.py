"""Spreading work over the cores, and abandoning it.

The kernels release the GIL and run on plain threads: numba's own threading layer aborts the
process when two threads enter it, as two panels would.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from labkit._util import interrupts

T = TypeVar("T")


class Cancelled(Exception):
    """Raised inside work whose result nobody wants any more."""


class StopSignal:
    """A signal that work checks between slices. It also fires when its parent does."""

    def __init__(self, parent: "StopSignal | None" = None) -> None:
        self._parent = parent
        self._when = math.inf

    @property
    def in_a_panel(self) -> bool:
        """Whether the work is a panel's, which will soon ask for much the same again."""
        return self._parent is not None

    def request(self, at: float = -math.inf) -> None:
        """Stop now, or once `time.monotonic()` reaches `at`."""
        self._when = min(self._when, at)

    def check(self) -> None:
        if time.monotonic() >= self._when:
            raise Cancelled
        if self._parent is not None:
            self._parent.check()


# A panel sets this, so the public calls that it makes can be abandoned without an extra argument.
current_stop: ContextVar[StopSignal | None] = ContextVar("current_stop", default=None)


@cache
def cores() -> int:
    return int(joblib.cpu_count())


_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_limits: list[Any] = []  # the one that is in force while there are holders
_holders = 0


def _one_thread() -> Any:
    return _controller().limit(limits=1, user_api="blas")


def _aside(action: Callable[[], None]) -> None:
    """threadpoolctl ignores other threads while the one that set OpenBLAS's limit is alive."""
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()


def _hold(change: int) -> None:
    global _holders
    with _lock:
        _holders += change
        if _holders and not _limits:
            _aside(lambda: _limits.append(_one_thread()))
        elif not _holders:
            _aside(_limits.pop().restore_original_limits)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that it neither fights ours nor rounds by core count.

    Some builds have one limit for the process, which all holders share, and some one per thread.
    """
    with ExitStack() as stack:
        with interrupts.deferred():
            _hold(+1)
            stack.callback(interrupts.deferred()(_hold), -1)
            stack.enter_context(_one_thread())
        yield


def _result(future: Future[T]) -> T:
    while not future.done():  # an endless wait would not see Jupyter's interrupt on Windows
        wait([future], timeout=0.1)
    return future.result()


def run_all(jobs: Sequence[Callable[[StopSignal], T]]) -> list[T]:
    """Each job's result, in order. An error or an interrupt stops the others."""
    stop = StopSignal(current_stop.get())
    with serial_blas(), ThreadPoolExecutor(cores(), "labkit") as pool:
        try:
            with interrupts.deferred():  # the pool would lose track of a thread that is starting
                futures = [pool.submit(job, stop) for job in jobs]
            return [_result(future) for future in futures]
        finally:
            stop.request()
            pool.shutdown(cancel_futures=True)
