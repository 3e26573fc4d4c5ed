"""Feeds the compiled kernel: features in its layout, samples in slices, settings in packs."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from labkit._util.threads import Stop
from labkit.methods import THE_THREE
from labkit.solvers.compiled import kernel
from labkit.solvers.compiled.simd import LANES, aligned
from labkit.solvers.linear import LinearSolver, first_weights, step_sizes
from labkit.solvers.sampling import draw, state_of, stream
from labkit.solvers.settings import Settings
from labkit.tasks.base import Task

SLICE_WORK = 8_000_000  # weights touched between two looks at the stop signal: tens of ms
SLICE_SAMPLES = 2**15  # drawn at a time, so that memory does not grow with the run


def _pack(matrix: Any) -> tuple[int, np.ndarray, np.ndarray]:
    """The kernel's layout, columns and entries. Short sparse rows are padded with zeros."""
    if not sparse.issparse(matrix):
        return kernel.DENSE, np.zeros((0, 0), np.uint32), matrix.whole()
    counts = np.diff(matrix.indptr)
    filled = np.arange(max(counts.max(), 1)) < counts[:, None]
    columns, entries = np.zeros(filled.shape, np.uint32), np.zeros(filled.shape)
    columns[filled], entries[filled] = matrix.indices, matrix.data
    return (filled.shape[1] if filled.shape[1] <= 2 else kernel.ANY_WIDTH), columns, entries


def _rates(s: Settings) -> list[float]:
    which = THE_THREE.index(s.method.name) if s.of_the_three else 0
    return [which, s.lr, s.critic_lr, s.lam, s.ridge, s.radius]


def _laid_out(rows: Any, tail: tuple[int, ...]) -> np.ndarray:
    """One row for each lane, end to end. In packs they stand side by side, padded with 0."""
    if not tail:
        return np.array(rows, float).ravel()
    padded = np.zeros((math.ceil(len(rows) / LANES) * LANES, len(rows[0])))
    padded[: len(rows)] = rows
    return padded.reshape(-1, LANES, len(rows[0])).swapaxes(1, 2).reshape(-1, LANES).copy()


@lru_cache(maxsize=64)
def _kept(tables: bytes, words: bytes, count: int) -> list[np.ndarray]:
    """Room for these samples, and for the stream's state after them.

    Drawing costs nearly as much as stepping, and a panel meets the same samples at nearly every
    setting.
    """
    return []


class CompiledSolver(LinearSolver):
    def __init__(self, task: Task, features: Any) -> None:
        super().__init__(task, features)
        self.layout, self.columns, self.entries = _pack(self.design.matrix)

    @cached_property
    def _rows(self) -> tuple[np.ndarray, ...]:
        _, mass = self.task.flow.restart_and_mass(self.task.gamma)
        return self.columns.ravel(), self.entries.ravel(), mass, self.task.flow.rewards

    @cached_property
    def _digest(self) -> bytes:
        return hashlib.sha256(b"".join(table.data for table in self.sampler)).digest()

    def _draw(self, words: np.ndarray, count: int, keep: bool) -> np.ndarray:
        if not keep or count > SLICE_SAMPLES:
            return draw(*self.sampler, words, count)
        if not (kept := _kept(self._digest, words.tobytes(), count)):
            kept[:] = draw(*self.sampler, words, count), words.copy()
        samples, words[:] = kept
        return samples

    def paths(
        self, lanes: Sequence[Settings], seeds: Sequence[int], stop: Stop, **given: Any
    ) -> np.ndarray:
        *_, whole = self.growing_paths(lanes, seeds, stop, stop.in_a_panel, **given)
        return whole.reshape(len(seeds), -1, *whole.shape[-2:])[:, : len(lanes)]

    def growing_paths(
        self,
        lanes: Sequence[Settings],
        seeds: Sequence[int],
        stop: Stop,
        keep: bool,
        marks: np.ndarray | None = None,
        start: np.ndarray | None = None,
        batch: np.ndarray | None = None,
    ) -> Iterator[np.ndarray]:
        """After each slice of steps, θ at each mark so far: [seeds, …lanes, marks, 2k + 1].

        `start` stands in for the seed's own θ₀, and `batch`, of triples, for every step's samples.
        With `keep`, the samples are kept for the next call.
        """
        rows, gamma = self._rows, self.task.gamma
        shared, projected = lanes[0], lanes[0].method.projected
        marks = shared.marks() if marks is None else marks
        packed = len(lanes) > 1 and self._packs(shared)
        mixed = any(s.method is not shared.method for s in lanes)
        tail, size = (LANES,) if packed else (), 2 * self.design.size + 1
        runs, ridged = math.ceil(len(lanes) / math.prod(tail)), any(s.ridge for s in lanes)
        way = (None, "none") if mixed else (shared.method.slopes, shared.nonlinearity)
        lean = runs == shared.batch_size == 1
        update = kernel.make_kernel(*way, projected, self.layout, packed, lean)
        rates = _laid_out([_rates(s) for s in lanes], tail)

        records, words = np.empty((len(seeds), len(marks), runs * size, *tail)), []
        for record, rng in zip(records, map(stream, seeds), strict=True):
            first = first_weights(self.design, gamma, lanes, rng) if start is None else [start]
            record[0] = _laid_out(first, tail)
            words.append(state_of(rng))
        thetas = aligned(records[:, 0])
        shown = aligned(thetas) if projected else thetas
        olds = aligned(thetas) if shared.batch_size > 1 else thetas
        by_run = records.reshape(len(seeds), len(marks), runs, size, *tail)

        work = runs * self.work(shared)
        length, total = min(SLICE_WORK // work, SLICE_SAMPLES // shared.batch_size) or 1, 0.0
        for begin in range(0, shared.steps, length):
            end = min(begin + length, shared.steps)
            decays = shares = step_sizes(begin, end, shared.decay)
            if projected:
                totals = np.cumsum(np.r_[total, decays])[1:]
                shares, total = decays / totals, totals[-1]
            low, high = np.searchsorted(marks, [begin, end], side="right")
            plan = (decays, shares, marks[low:high] - begin, rates, ridged)
            for seed in range(len(seeds)):
                stop.check()
                if batch is None:
                    count = (end - begin) * shared.batch_size
                    samples = self._draw(words[seed], count, keep)
                else:
                    samples = np.tile(batch.astype(np.uint32), (end - begin, 1))
                state = thetas[seed], shown[seed], olds[seed]
                try:
                    update(
                        rows,
                        gamma,
                        samples,
                        *plan,
                        *state,
                        records[seed, low:high].reshape(-1, *tail),
                    )
                except Exception as error:  # compiled code leaves no traceback
                    error.add_note(f'(In {shared.method.label}; solver="plain" shows the line.)')
                    raise
            yield np.moveaxis(by_run[:, :high], [1, 3], [-2, -1])

    def _packs(self, settings: Settings) -> bool:
        """Whether several lanes can be stepped at once: that takes plain arithmetic."""
        plain = settings.nonlinearity in ("none", "square") and settings.method.arithmetic
        return plain and self.layout != kernel.DENSE and not settings.method.projected
