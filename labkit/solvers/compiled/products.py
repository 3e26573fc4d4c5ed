"""The kernel's linear algebra: the models' outputs on one sample, and a step along their gradients.

`features` is (columns, entries, width): the feature matrix as flat arrays, and the number of
entries in each row. `rows` is a sample's data row, successor and first row, each as one of the
`…_row` functions gives it. `kappa` and `w` are the places in θ where those weights begin.
"""

from typing import Any

from numba import uint64

from labkit._util.compiling import inlined
from labkit.solvers.compiled import simd
from labkit.solvers.compiled.simd import LANES, load, load_slice, store, store_slice

FLOATS_PER_CACHE_LINE = 16


# A short sparse row is read once, into tuples. A slice would be read again after each change of θ.
@inlined
def row_of_one(features: Any, row: Any) -> Any:
    """Return the columns and the entries of a sparse row."""
    columns, entries, _ = features
    return (columns[row],), (entries[row],)


@inlined
def row_of_two(features: Any, row: Any) -> Any:
    columns, entries, _ = features
    first = row + row
    second = first + uint64(1)
    return (columns[first], columns[second]), (entries[first], entries[second])


@inlined
def long_row(features: Any, row: Any) -> Any:
    columns, entries, width = features
    begin = row * width
    return columns[begin : begin + width], entries[begin : begin + width]


@inlined
def dense_row(features: Any, row: Any) -> Any:
    """Return the place among the entries where a dense row begins."""
    _, _, width = features
    return row * width


@inlined
def _sparse_dot(row: Any, theta: Any, weights: Any) -> Any:
    columns, entries = row
    total = entries[0] * load(theta, weights + columns[0])
    for j in range(1, len(columns)):
        total += entries[j] * load(theta, weights + columns[j])
    return total


@inlined
def _sparse_add(row: Any, theta: Any, weights: Any, amount: Any) -> None:
    columns, entries = row
    for j in range(len(columns)):
        index = weights + columns[j]
        store(theta, index, load(theta, index) + amount * entries[j])


@inlined
def sparse_outputs(features: Any, rows: Any, theta: Any, kappa: Any, w: Any) -> Any:
    """Return the ratio model's output z, and the critic's outputs f, f_next and f_first."""
    row, next_row, first_row = rows
    return (
        _sparse_dot(row, theta, w),
        _sparse_dot(row, theta, kappa),
        _sparse_dot(next_row, theta, kappa),
        _sparse_dot(first_row, theta, kappa),
    )


@inlined
def sparse_step(features: Any, rows: Any, theta: Any, kappa: Any, w: Any, amounts: Any) -> None:
    """Add to θ the gradient of each of those four outputs, times its amount."""
    row, next_row, first_row = rows
    along_z, along_f, along_next, along_first = amounts
    _sparse_add(row, theta, w, along_z)
    _sparse_add(row, theta, kappa, along_f)
    _sparse_add(next_row, theta, kappa, along_next)
    _sparse_add(first_row, theta, kappa, along_first)


# The dense loops take eight features at a time, and then the rest one by one. LLVM's own
# vectoriser would do that only for rows of 32 features or more.
@inlined
def dense_outputs(features: Any, rows: Any, theta: Any, kappa: Any, w: Any) -> Any:
    """Return what `sparse_outputs` does, for a dense feature matrix."""
    _, x, width = features
    row, next_row, first_row = rows
    vector_width = width - width % uint64(LANES)
    z_lanes = f_lanes = next_lanes = first_lanes = simd.zeros()
    for j in range(uint64(0), vector_width, uint64(LANES)):
        z_lanes += load_slice(x, row + j) * load_slice(theta, w + j)
        f_lanes += load_slice(x, row + j) * load_slice(theta, kappa + j)
        next_lanes += load_slice(x, next_row + j) * load_slice(theta, kappa + j)
        first_lanes += load_slice(x, first_row + j) * load_slice(theta, kappa + j)
    z = simd.sum_lanes(z_lanes)
    f = simd.sum_lanes(f_lanes)
    f_next = simd.sum_lanes(next_lanes)
    f_first = simd.sum_lanes(first_lanes)
    for j in range(vector_width, width):
        z += x[row + j] * theta[w + j]
        f += x[row + j] * theta[kappa + j]
        f_next += x[next_row + j] * theta[kappa + j]
        f_first += x[first_row + j] * theta[kappa + j]
    return z, f, f_next, f_first


@inlined
def dense_step(features: Any, rows: Any, theta: Any, kappa: Any, w: Any, amounts: Any) -> None:
    """Do what `sparse_step` does, for a dense feature matrix."""
    _, x, width = features
    row, next_row, first_row = rows
    along_z, along_f, along_next, along_first = amounts
    vector_width = width - width % uint64(LANES)
    for j in range(uint64(0), vector_width, uint64(LANES)):
        x_row = load_slice(x, row + j)
        x_next = load_slice(x, next_row + j)
        x_first = load_slice(x, first_row + j)
        kappa_step = along_f * x_row + along_next * x_next + along_first * x_first
        store_slice(theta, w + j, load_slice(theta, w + j) + along_z * x_row)
        store_slice(theta, kappa + j, load_slice(theta, kappa + j) + kappa_step)
    for j in range(vector_width, width):
        theta[w + j] += along_z * x[row + j]
        theta[kappa + j] += (
            along_f * x[row + j] + along_next * x[next_row + j] + along_first * x[first_row + j]
        )


@inlined
def prefetch_sample(features: Any, mass: Any, samples: Any, i: int) -> None:
    """Ask the processor to start loading the dense rows of sample i."""
    _, entries, width = features
    line = uint64(FLOATS_PER_CACHE_LINE)
    simd.prefetch(mass, samples[i, 0])
    for part in range(3):
        for j in range(uint64(0), width + line - uint64(1), line):
            simd.prefetch(entries, samples[i, part] * width + j)
