"""The ways in which functions are given to numba."""

from collections.abc import Callable
from typing import Any

from numba import njit
from numba.extending import register_jitable

# For a function that makes no array, and is not called from C. Saying so makes compiling quicker.
NO_ARRAYS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# For a small function that is called in the innermost loop, where a call would cost more than it.
inlined = register_jitable(forceinline=True, **NO_ARRAYS)


def njit_cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Act as `njit(cache=True)`, which itself refuses a user who can write to no folder."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(function, cache=True, nogil=True, **options)
        except RuntimeError:
            return njit(function, nogil=True, **options)

    return decorate
