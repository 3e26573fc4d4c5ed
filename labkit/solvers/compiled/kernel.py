"""The compiled update loop, specialised to a method and to the layout of the features.

A run's parameters are θ = (κ, w, η): the critic's weights, the ratio's, and the scalar. Runs that
meet the same samples lie end to end and take each sample in turn, so that its rows are fetched once
and one run's arithmetic fills another's waits. The same code steps packs of eight runs, where each
entry of θ is eight floats side by side.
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
from labkit._util.compiling import cached
from labkit.methods import NONLINEARITIES, Sample, Slopes
from labkit.solvers.compiled import products, simd
from labkit.solvers.compiled.simd import get, pick, put

DENSE, ANY_WIDTH = -1, 0  # a positive layout is that many entries in each sparse row
AHEAD = 8  # samples; dense rows come from main memory, so they are asked for early

# numba notices edits to this file alone, so the files compiled into it join the cache key.
_SOURCES = hashlib.sha256(
    b"".join(Path(str(module.__file__)).read_bytes() for module in (methods, products, simd))
).hexdigest()

_inlined = register_jitable(forceinline=True)
_vectorised = register_jitable(fastmath={"reassoc", "contract"})


@_vectorised
def _project_and_average(theta: Any, average: Any, radius: float, share: float) -> None:
    """Algorithm 1: pull w and (κ, η) back onto their balls, then move the average towards them."""
    k = uint64(len(theta) // 2)
    critic, ratio = theta[k + k] ** 2, 0.0
    for j in range(k):
        critic += theta[j] ** 2
        ratio += theta[k + j] ** 2
    if max(critic, ratio) > radius**2:
        critic, ratio = radius / max(np.sqrt(critic), radius), radius / max(np.sqrt(ratio), radius)
        for j in range(k):
            theta[j] *= critic
            theta[k + j] *= ratio
        theta[k + k] *= critic
    for j in range(len(theta)):
        average[j] += share * (theta[j] - average[j])


@_inlined
def _copy(source: Any, target: Any) -> None:
    for j in range(len(source)):
        put(target, j, get(source, j))


@register_jitable
def _record(theta: Any, records: Any, mark: int) -> None:
    flat, across, size = theta.ravel(), theta.size // len(theta), records.shape[-1]
    for lane in range(len(records)):
        first = lane // across * size * across + lane % across
        for j in range(size):
            records[lane, mark, j] = flat[uint64(first + j * across)]


@_inlined
def _rates_of(rates: Any, run: int) -> tuple[Any, ...]:
    at = 6 * run
    return (
        get(rates, at),
        get(rates, at + 1),
        get(rates, at + 2),
        get(rates, at + 3),
        get(rates, at + 4),
        get(rates, at + 5),
    )


@_inlined
def _three_ratios(which: Any, z: Any) -> tuple[Any, Any]:
    """τ and dτ/dz of the method at this place in PAPER_METHODS, which can differ from lane to lane."""
    return pick(which, z, z * z, z), pick(which, 1.0, 2 * z, 1.0)


@_inlined
def _three_slopes(which: Any, s: Sample) -> Slopes:
    a, b, c = methods.gradientdice(s), methods.gendice(s), methods.dualdice(s)
    return Slopes(
        pick(which, a.ratio, b.ratio, c.ratio),
        pick(which, a.f, b.f, c.f),
        pick(which, a.f_next, b.f_next, c.f_next),
        pick(which, a.f_first, b.f_first, c.f_first),
        pick(which, a.eta, b.eta, c.eta),
    )


@cache
def make_kernel(
    slopes: Callable[..., Any] | None,
    nonlinearity: str,
    projected: bool,
    layout: int,
    packed: bool,
    lean: bool,
) -> Callable[..., None]:
    """With no `slopes`, each run is one of the three methods, with its own nonlinearity.

    A `lean` kernel takes one run, or one pack, and one sample a step, and so sheds two loops.
    """
    output, sources, mixed = NONLINEARITIES[nonlinearity].apply, _SOURCES, slopes is None
    outputs = products.dense_outputs if layout == DENSE else products.sparse_outputs
    move = products.dense_move if layout == DENSE else products.sparse_move

    def kernel(
        rows: Any,  # the features' flat columns and entries, then each row's mass and reward
        gamma: float,
        draws: Any,  # for each seed, [steps × batch, 3]
        decays: Any,  # α_t / lr at each step
        shares: Any,  # each step's share in the running average
        marks: Any,  # after how many of these steps to record
        past: int,  # how many marks lie behind
        rates: Any,  # six for each run: which of the three it is, lr, critic_lr, λ, ξ, radius
        ridged: bool,
        thetas: Any,  # each seed's
        showns: Any,  # what is recorded: θ itself, or its running average
        olds: Any,  # where gradients are taken: θ itself, or room for a batch's copy of it
        records: Any,  # [seeds, lanes, marks, 2k + 1]
    ) -> None:
        _ = sources
        columns, entries, mass, rewards = rows
        width = uint64(layout if layout > 0 else len(entries) // len(mass))
        runs, batch = (1, 1) if lean else (len(rates) // 6, len(draws[0]) // len(decays))
        features, size, held = (
            (columns, entries, width),
            thetas.shape[1] // runs,
            _rates_of(rates, 0),
        )
        for seed in range(len(thetas)):
            samples, theta, shown, old = draws[seed], thetas[seed], showns[seed], olds[seed]
            step, left, mark, k = 0, batch, past, size // 2
            for drawn in range(len(samples)):
                if layout == DENSE:
                    products.ask_early(
                        features, mass, samples, min(drawn + AHEAD, len(samples) - 1)
                    )
                row, first = uint64(samples[drawn, 0]), uint64(samples[drawn, 2])
                goes_on = 1.0 if samples[drawn, 1] < len(mass) else 0.0
                three = row, uint64(samples[drawn, 1]) if goes_on else row, first
                decay = decays[uint64(step)]
                if batch > 1 and left == batch:
                    _copy(theta, old)

                for run in range(runs):
                    kappa, w, last = uint64(run * size), uint64(run * size + k), run * size + 2 * k
                    which, lr, critic_lr, lam, ridge, radius = (
                        held if lean else _rates_of(rates, run)
                    )
                    z, f, f_next, f_first = outputs(features, three, old, kappa, w)
                    ratio, gain = _three_ratios(which, z) if mixed else output(z)
                    eta, f_next = get(old, last), goes_on * f_next
                    s = Sample(ratio, f, f_next, f_first, eta, gamma, lam, mass[row], rewards[row])
                    d = _three_slopes(which, s) if mixed else slopes(s)  # type: ignore[misc]

                    if ridged and left == batch:
                        kept = 1 - decay * lr * ridge
                        for j in range(last - k, last):
                            put(theta, j, kept * get(theta, j))
                    down, up = decay * (-1 / batch) * lr, decay * (1 / batch) * critic_lr
                    by = down * gain * d[0], up * d[1], goes_on * up * d[2], up * d[3]
                    move(features, three, theta, kappa, w, by)
                    put(theta, last, get(theta, last) + up * d[4])
                    if projected and left == 1:
                        mine = slice(run * size, last + 1)
                        _project_and_average(theta[mine], shown[mine], radius, shares[step])

                left -= 1
                if left == 0:
                    step, left = step + 1, batch
                    if mark < len(marks) and step == marks[uint64(mark)]:
                        _record(shown, records[seed], mark)
                        mark += 1

    # A name of its own gives each specialisation its own cache file; processes that compile at
    # the same moment would otherwise overwrite each other's entries.
    name = slopes.__name__ if slopes else "three"
    kernel.__qualname__ = f"{name}_{nonlinearity}_{projected:d}{packed:d}{lean:d}{layout + 1}"
    built_in = slopes is None or slopes.__module__ == methods.__name__
    return (cached if built_in else njit)(nogil=True, error_model="numpy")(kernel)
