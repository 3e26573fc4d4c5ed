"""The ways in which functions are given to numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

# For a small function that is called in the innermost loop, where a call would cost more than it.
inlined = register_jitable(forceinline=True)


class _FaultTolerantCache(FunctionCache):
    """numba's cache on disk, as a convenience that can never stop a run."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a damaged file can raise nearly anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # saving reads the index first, and that may be beyond repair
            super().save_overload(sig, data)


def cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Act as `njit(cache=True)`, but compile again if the cache is damaged or read-only."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher: Any = njit(function, **options)
        with suppress(RuntimeError):  # no folder can be written to
            dispatcher._cache = _FaultTolerantCache(function)  # noqa: SLF001  (no public way)
        return dispatcher

    return decorate
