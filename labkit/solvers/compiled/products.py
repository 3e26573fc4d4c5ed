"""A sample's three rows of features times θ, and the step along them, for the kernel.

`features` is the flat columns, the flat entries and the width of a row. `kappa` and `w` are where
those weights begin in θ.
"""

from typing import Any

from numba import uint64
from numba.extending import register_jitable

from labkit.solvers.compiled.simd import LANES, get, get_span, prefetch, put, put_span, total, zero

_inlined = register_jitable(forceinline=True)


@_inlined
def _sparse_dot(features: Any, row: Any, theta: Any, at: Any) -> Any:
    columns, entries, width = features
    begin = row * width
    found = entries[begin] * get(theta, at + columns[begin])
    for j in range(begin + uint64(1), begin + width):
        found += entries[j] * get(theta, at + columns[j])
    return found


@_inlined
def _sparse_add(features: Any, row: Any, theta: Any, at: Any, amount: Any) -> None:
    columns, entries, width = features
    for offset in range(width):
        j = row * width + offset
        put(theta, at + columns[j], get(theta, at + columns[j]) + amount * entries[j])


@_inlined
def sparse_outputs(features: Any, rows: Any, theta: Any, kappa: Any, w: Any) -> Any:
    """The ratio's output at the data row, and the critic's at each of the three rows."""
    return (
        _sparse_dot(features, rows[0], theta, w),
        _sparse_dot(features, rows[0], theta, kappa),
        _sparse_dot(features, rows[1], theta, kappa),
        _sparse_dot(features, rows[2], theta, kappa),
    )


@_inlined
def sparse_move(features: Any, rows: Any, theta: Any, kappa: Any, w: Any, by: Any) -> None:
    """Add to θ the gradient of each of those four outputs, times its entry in `by`."""
    _sparse_add(features, rows[0], theta, w, by[0])
    _sparse_add(features, rows[0], theta, kappa, by[1])
    _sparse_add(features, rows[1], theta, kappa, by[2])
    _sparse_add(features, rows[2], theta, kappa, by[3])


# LLVM's own vectoriser leaves rows of fewer than 32 features to its scalar remainder loop.
@_inlined
def dense_outputs(features: Any, rows: Any, theta: Any, kappa: Any, w: Any) -> Any:
    _, x, width = features
    here, following, first = rows[0] * width, rows[1] * width, rows[2] * width
    whole, z, f, f_next, f_first = width - width % uint64(LANES), zero(), zero(), zero(), zero()
    for j in range(uint64(0), whole, uint64(LANES)):
        z += get_span(x, here + j) * get_span(theta, w + j)
        f += get_span(x, here + j) * get_span(theta, kappa + j)
        f_next += get_span(x, following + j) * get_span(theta, kappa + j)
        f_first += get_span(x, first + j) * get_span(theta, kappa + j)
    a, b, c, d = total(z), total(f), total(f_next), total(f_first)
    for j in range(whole, width):
        a += x[here + j] * theta[w + j]
        b += x[here + j] * theta[kappa + j]
        c += x[following + j] * theta[kappa + j]
        d += x[first + j] * theta[kappa + j]
    return a, b, c, d


@_inlined
def dense_move(features: Any, rows: Any, theta: Any, kappa: Any, w: Any, by: Any) -> None:
    _, x, width = features
    here, following, first = rows[0] * width, rows[1] * width, rows[2] * width
    whole = width - width % uint64(LANES)
    for j in range(uint64(0), whole, uint64(LANES)):
        mine = get_span(x, here + j)
        up = by[1] * mine + by[2] * get_span(x, following + j) + by[3] * get_span(x, first + j)
        put_span(theta, w + j, get_span(theta, w + j) + by[0] * mine)
        put_span(theta, kappa + j, get_span(theta, kappa + j) + up)
    for j in range(whole, width):
        theta[w + j] += by[0] * x[here + j]
        theta[kappa + j] += by[1] * x[here + j] + by[2] * x[following + j] + by[3] * x[first + j]


@_inlined
def ask_early(features: Any, mass: Any, samples: Any, later: int) -> None:
    _, entries, width = features
    prefetch(mass, samples[later, 0])
    for part in range(3):
        for j in range(uint64(0), width + uint64(15), uint64(16)):
            prefetch(entries, samples[later, part] * width + j)
