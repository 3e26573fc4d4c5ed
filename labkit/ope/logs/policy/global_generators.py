"""Repeatable draws for a user's function that takes its random numbers from a global generator."""

import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from labkit._util.display import warn

SEED = 20_200_129  # not 0, because the user may have logged the data with that seed
MAX_WAIT_SECONDS = 15  # far longer than a call of a policy takes
OVERDUE_WARNING = (
    "A policy or an estimator in another thread has had the global random generators for a long "
    "time, so this call stopped waiting. Results that draw from them may not be repeatable."
)

_lock = threading.RLock()  # all threads share the generators, so one thread has them at a time
_is_overdue = threading.Event()  # set once the thread that has them has kept another waiting


@contextmanager
def _turn() -> Iterator[None]:
    """Wait for the generators, but not for ever: an estimator may be waiting for this thread."""
    has_turn = _lock.acquire(timeout=0 if _is_overdue.is_set() else MAX_WAIT_SECONDS)
    if not has_turn and not _is_overdue.is_set():
        _is_overdue.set()
        warn(OVERDUE_WARNING)
    try:
        yield
    finally:
        if has_turn:
            _is_overdue.clear()
            _lock.release()


class _Generator(NamedTuple):
    seed: Callable[[int], Any]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]


def _generators() -> dict[str, _Generator]:
    get_numpy_state = partial(np.random.get_state, legacy=False)
    generators = {
        "random": _Generator(random.seed, random.getstate, random.setstate),
        "numpy": _Generator(np.random.seed, get_numpy_state, np.random.set_state),
    }
    # A policy that uses torch has already imported it. Another thread may be half-way through that.
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    if torch is not None:
        generators["torch"] = _Generator(torch.manual_seed, torch.get_state, torch.set_state)
    return generators


class SeededStream:
    """A seeded state of Python's, NumPy's and torch's global generators, apart from the user's."""

    def __init__(self) -> None:
        self._states: dict[str, Any] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Let the global generators continue this stream in the block, and then restore them."""
        with _turn():
            generators = _generators()
            users_states = {name: generator.get_state() for name, generator in generators.items()}
            try:
                for name, generator in generators.items():
                    if name in self._states:
                        generator.set_state(self._states[name])
                    else:
                        generator.seed(SEED)
                yield
            finally:
                for name, generator in generators.items():
                    self._states[name] = generator.get_state()
                    generator.set_state(users_states[name])
