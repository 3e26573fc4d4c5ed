"""The ways in which functions are given to numba."""

from collections.abc import Callable
from typing import Any

from numba import njit
from numba.extending import register_jitable

# For a small function that is called in the innermost loop, where a call would cost more than it.
inlined = register_jitable(forceinline=True)


def njit_cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Act as `njit(cache=True)`, which itself refuses a user who can write to no folder."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(function, cache=True, **options)
        except RuntimeError:
            return njit(function, **options)

    return decorate
