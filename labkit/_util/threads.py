"""Spreading work over the cores, and cancelling it.

The kernels release the GIL and run on plain threads: numba's own threading layer aborts the
process when two threads enter it, as two panels would.
"""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

POLL_SECONDS = 0.1  # an endless wait would not see Jupyter's interrupt on Windows


class Cancelled(Exception):
    """Raised inside work whose result nobody wants any more."""


class StopSignal:
    """A signal that long work checks now and then. It also fires when its parent does."""

    def __init__(self, parent: "StopSignal | None" = None) -> None:
        self._parent = parent
        self._deadline = math.inf

    @property
    def in_a_panel(self) -> bool:
        """Whether the work is a panel's, which will soon ask for much the same again."""
        return self._parent is not None

    def request(self, at: float = -math.inf) -> None:
        """Stop the work now, or once `time.monotonic()` reaches `at`."""
        self._deadline = min(self._deadline, at)

    def check(self) -> None:
        """Raise `Cancelled` if the work should stop."""
        if time.monotonic() >= self._deadline:
            raise Cancelled
        if self._parent is not None:
            self._parent.check()


# A panel sets this, so the public calls that it makes can be cancelled without an extra argument.
current_stop: ContextVar[StopSignal | None] = ContextVar("current_stop", default=None)


@cache
def cores() -> int:
    """Return the number of cores that this process may use."""
    return int(joblib.cpu_count())


def split_evenly(items: Sequence[T], n_parts: int) -> list[tuple[T, ...]]:
    """Split the items, in order, into at most `n_parts` parts that are not empty."""
    n_parts = min(n_parts, len(items))
    parts = []
    for part in range(n_parts):
        begin = len(items) * part // n_parts
        end = len(items) * (part + 1) // n_parts
        parts.append(tuple(items[begin:end]))
    return parts


_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_holders: set[object] = set()  # a token for each block of `serial_blas` that is running
_shared_limit: list[Any] = []  # holds the process-wide limit while there are holders


def _limit_blas() -> Any:
    return _controller().limit(limits=1, user_api="blas")


def _on_a_new_thread(action: Callable[[], None]) -> None:
    """threadpoolctl ignores other threads while the one that set OpenBLAS's limit is alive."""
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()


def _update_shared_limit() -> None:
    with _lock:
        if _holders and not _shared_limit:
            _on_a_new_thread(lambda: _shared_limit.append(_limit_blas()))
        elif _shared_limit and not _holders:
            _on_a_new_thread(_shared_limit.pop().restore_original_limits)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Run BLAS on one thread.

    Its own threads would compete with ours, and its rounding would depend on their number. Some
    builds have one limit for the process, which all holders share, and some have one per thread.
    """
    token = object()
    try:
        _holders.add(token)
        _update_shared_limit()
        with _limit_blas():
            yield
    finally:
        _holders.discard(token)
        _update_shared_limit()


def _next_finished(finished: SimpleQueue[T]) -> T:
    while True:
        with suppress(Empty):
            return finished.get(timeout=POLL_SECONDS)


def results_of(
    jobs: Sequence[Callable[[StopSignal], T]], n_threads: int
) -> Generator[tuple[int, T], None, None]:
    """Run the jobs on this many threads, and yield each one's index and result as it finishes.

    One thread means this one, where printing and debuggers work. An error or an interrupt cancels
    the jobs that have not finished, and so does closing the generator.
    """
    stop = StopSignal(current_stop.get())
    with serial_blas(), ThreadPoolExecutor(n_threads, "labkit") as pool:
        try:
            if n_threads == 1:
                yield from enumerate(job(stop) for job in jobs)
                return
            index_of = {pool.submit(job, stop): index for index, job in enumerate(jobs)}
            finished: SimpleQueue[Future[T]] = SimpleQueue()
            for future in index_of:
                future.add_done_callback(finished.put)
            for _ in jobs:
                future = _next_finished(finished)
                yield index_of[future], future.result()
        finally:
            stop.request()
            pool.shutdown(cancel_futures=True)


def run_all(jobs: Sequence[Callable[[StopSignal], T]]) -> list[T]:
    """Run the jobs on all cores, and return their results in order."""
    results = dict(results_of(jobs, 1 if len(jobs) == 1 else cores()))
    return [results[index] for index in range(len(jobs))]
