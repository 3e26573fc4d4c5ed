"""Refusing work that would not fit in memory, before it starts."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

GIB = 2**30
LIMIT = 2 * GIB  # bytes that one call may ask for, apart from those that one log needs
NEGLIGIBLE = 2**26  # bytes; for fewer, it is not worth asking the system what is free


def available() -> float:
    """Return the bytes that this process can still take, under any `ulimit` that it has."""
    used = psutil.Process().memory_info()
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    if sys.platform != "linux":  # the others make room on disk as it is needed
        return max(free, psutil.virtual_memory().total - used.rss)

    import resource  # Windows has none

    caps = [free]
    for kind, n_bytes in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
        cap, _ = resource.getrlimit(kind)
        caps.append(math.inf if cap == resource.RLIM_INFINITY else cap - n_bytes)
    return max(0, min(caps))


def check_available(what: str, n_bytes: float, remedy: str) -> None:
    """Refuse work that would need more memory than is free."""
    if n_bytes > NEGLIGIBLE and n_bytes > available():
        raise ValueError(
            f"too large: {what} would take about {n_bytes / GIB:,.2f} GiB of memory, and only "
            f"{available() / GIB:,.2f} GiB is free. {remedy}"
        )


def check(what: str, n_bytes: float, remedy: str) -> None:
    """Refuse work that would need more memory than one call may ask for, or than is free."""
    if n_bytes > LIMIT:
        raise ValueError(
            f"too large: {what} would take {n_bytes / GIB:,.1f} GiB of memory, and the limit is "
            f"{LIMIT // GIB} GiB. {remedy}"
        )
    check_available(what, n_bytes, remedy)


@contextmanager
def refusing_if_short(what: str, remedy: str) -> Iterator[None]:
    """Give the same kind of error if memory runs out after all. The checks only estimate it."""
    try:
        yield
    except MemoryError:
        raise ValueError(f"too large: {what} needs more memory than is free. {remedy}") from None
