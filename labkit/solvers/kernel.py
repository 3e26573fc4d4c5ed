"""The compiled update loop, specialised to a method and to the layout of the features.

A lane is one setting of the rates. Lanes share a seed's samples, which is most of a sweep's speed.
Each lane's parameters are θ = (κ, w, η): the critic's weights, the ratio's, and the scalar.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit, uint64
from numba.extending import register_jitable

from labkit import methods
from labkit.methods import NONLINEARITIES, Sample
from labkit.solvers import sampling
from labkit.solvers.sampling import draw_one

DENSE, ANY_WIDTH = -1, 0  # a positive layout is that many entries in each sparse row
LR, CRITIC_LR, LAM, RIDGE, RADIUS = range(5)  # the columns of `rates`
SIMD = {"fastmath": {"reassoc", "contract"}}

# numba notices edits to this file alone, so the files compiled into it join the cache key.
_SOURCES = hashlib.sha256(
    b"".join(Path(str(module.__file__)).read_bytes() for module in (methods, sampling))
).hexdigest()


@register_jitable(forceinline=True)
def _sparse_dot(columns: Any, entries: Any, width: Any, row: Any, theta: Any, lane: Any, at: Any) -> Any:
    total = entries[row, 0] * theta[lane, at + columns[row, 0]]
    for j in range(1, width):
        total += entries[row, uint64(j)] * theta[lane, at + columns[row, uint64(j)]]
    return total


@register_jitable(forceinline=True)
def _sparse_add(
    columns: Any, entries: Any, width: Any, row: Any, theta: Any, lane: Any, at: Any, amount: Any
) -> None:
    for j in range(width):
        theta[lane, at + columns[row, uint64(j)]] += amount * entries[row, uint64(j)]


@register_jitable(**SIMD)
def _dense_dot(columns: Any, entries: Any, width: Any, row: Any, theta: Any, lane: Any, at: Any) -> Any:
    total = 0.0
    for j in range(width):
        total += entries[row, uint64(j)] * theta[lane, at + uint64(j)]
    return total


@register_jitable(**SIMD)
def _dense_add(
    columns: Any, entries: Any, width: Any, row: Any, theta: Any, lane: Any, at: Any, amount: Any
) -> None:
    for j in range(width):
        theta[lane, at + uint64(j)] += amount * entries[row, uint64(j)]


@register_jitable(**SIMD)
def _project_and_average(theta: Any, average: Any, rates: Any, share: float) -> None:
    """Algorithm 1: pull w and (κ, η) back onto their balls, then move the average towards them."""
    k = uint64(theta.shape[1] // 2)
    for lane in range(len(theta)):
        critic, ratio = theta[lane, k + k] ** 2, 0.0
        for j in range(k):
            critic += theta[lane, j] ** 2
            ratio += theta[lane, k + j] ** 2
        radius = rates[lane, RADIUS]
        if max(critic, ratio) > radius**2:
            critic, ratio = min(1, radius / np.sqrt(critic)), min(1, radius / np.sqrt(ratio))
            for j in range(k):
                theta[lane, j] *= critic
                theta[lane, k + j] *= ratio
            theta[lane, k + k] *= critic
        for j in range(uint64(theta.shape[1])):
            average[lane, j] += share * (theta[lane, j] - average[lane, j])


@register_jitable
def _copy(source: Any, target: Any) -> None:
    for lane in range(len(source)):
        for j in range(source.shape[1]):
            target[lane, j] = source[lane, j]


@cache
def make_kernel(
    slopes: Callable[..., Any], nonlinearity: str, projected: bool, layout: int
) -> Callable[..., None]:
    output, sources = NONLINEARITIES[nonlinearity].apply, _SOURCES
    dot, add = (_dense_dot, _dense_add) if layout == DENSE else (_sparse_dot, _sparse_add)

    def kernel(
        rows: Any,  # columns and entries of the features, then each row's mass and reward
        sampler: Any,
        words: Any,  # the random stream
        theta: Any,  # [lanes, 2k + 1]
        shown: Any,  # what is reported: theta itself, or its running average
        old: Any,  # what gradients are taken at: theta itself, or room for a batch's copy of it
        rates: Any,
        gamma: float,
        batch: int,
        decays: Any,  # α_t / lr for each step to take
        shares: Any,  # each step's share in the running average
        marks: Any,  # after how many of these steps to record
        records: Any,  # [marks, lanes, 2k + 1]
    ) -> None:
        _ = sources
        (columns, entries, mass, rewards), (bounds, slots) = rows, sampler
        width = layout if layout > 0 else entries.shape[1]
        nowhere, lanes, k = uint64(len(mass)), uint64(len(theta)), uint64(theta.shape[1] // 2)
        critic, last = uint64(0), k + k
        state, mark = (words[0], words[1], words[2], words[3]), 0
        for step in range(len(decays)):
            if batch > 1:
                _copy(theta, old)
            size = decays[step] / batch
            for drawn in range(batch):
                row, following, first, state = draw_one(bounds, slots, state)
                for lane in range(lanes):
                    ratio, gain = output(dot(columns, entries, width, row, old, lane, k))
                    f_next = 0.0
                    if following != nowhere:
                        f_next = dot(columns, entries, width, following, old, lane, critic)
                    d_ratio, d_f, d_next, d_first, d_eta = slopes(
                        Sample(
                            ratio,
                            dot(columns, entries, width, row, old, lane, critic),
                            f_next,
                            dot(columns, entries, width, first, old, lane, critic),
                            old[lane, last],
                            gamma,
                            rates[lane, LAM],
                            mass[row],
                            rewards[row],
                        )
                    )
                    down, up = size * rates[lane, LR], size * rates[lane, CRITIC_LR]
                    if rates[lane, RIDGE] != 0 and drawn == 0:
                        kept = 1 - decays[step] * rates[lane, LR] * rates[lane, RIDGE]
                        for j in range(k):
                            theta[lane, k + j] *= kept
                    add(columns, entries, width, row, theta, lane, k, -down * gain * d_ratio)
                    add(columns, entries, width, row, theta, lane, critic, up * d_f)
                    if following != nowhere:
                        add(columns, entries, width, following, theta, lane, critic, up * d_next)
                    add(columns, entries, width, first, theta, lane, critic, up * d_first)
                    theta[lane, last] += up * d_eta
            if projected:
                _project_and_average(theta, shown, rates, shares[step])
            if mark < len(marks) and step + 1 == marks[mark]:
                _copy(shown, records[mark])
                mark += 1
        words[0], words[1], words[2], words[3] = state

    # A name of its own gives each specialisation its own cache file; kernels of different
    # processes that compile at the same moment would otherwise overwrite each other's entries.
    kernel.__qualname__ = f"{slopes.__name__}_{nonlinearity}_{projected:d}_{layout + 1}"
    built_in = slopes.__module__ == methods.__name__
    return njit(kernel, cache=built_in, nogil=True, error_model="numpy")
