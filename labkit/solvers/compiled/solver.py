"""Feeds the compiled kernel: features in its layout, samples in slices, settings in packs."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from labkit._util.threads import StopSignal
from labkit.methods import PAPER_METHODS
from labkit.solvers.compiled import kernel
from labkit.solvers.compiled.simd import LANES, aligned
from labkit.solvers.linear import LinearSolver, first_weights, step_sizes
from labkit.solvers.sampling import draw, state_of, stream
from labkit.solvers.settings import Settings
from labkit.tasks.base import Task

SLICE_WORK = 8_000_000  # weights touched between two looks at the stop signal: tens of ms
TEAM = 16  # seeds in one call: after each, a thread may wait milliseconds for the interpreter
SLICE_SAMPLES = 2**15  # drawn at a time, so that memory does not grow with the run
KEPT_SAMPLES = 2**21  # 25 MB

# Drawing costs nearly as much as stepping, and a panel meets the same samples at nearly every
# setting. By the tables, the stream's state and a count: the samples, and the state after them.
_kept: dict[tuple[bytes, bytes, int], tuple[np.ndarray, np.ndarray]] = {}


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
    which = PAPER_METHODS.index(s.method.name) if s.of_the_three else 0
    return [which, s.lr, s.critic_lr, s.lam, s.ridge, s.radius]


def _laid_out(rows: np.ndarray, packed: bool) -> np.ndarray:
    """A copy of [n, lanes, size] with the lanes end to end, or side by side in padded packs."""
    count, lanes, size = rows.shape
    if not packed:
        return aligned(rows.reshape(count, -1))
    padded = np.pad(rows, [(0, 0), (0, -lanes % LANES), (0, 0)])
    return aligned(padded.reshape(count, -1, LANES, size).swapaxes(2, 3)).reshape(count, -1, LANES)


class CompiledSolver(LinearSolver):
    def __init__(self, task: Task, features: Any) -> None:
        super().__init__(task, features)
        self.layout, self.columns, self.entries = _pack(self.design.matrix)

    @cached_property
    def _rows(self) -> tuple[np.ndarray, ...]:
        _, mass = self.task.mrp.restart_and_mass(self.task.gamma)
        return self.columns.ravel(), self.entries.ravel(), mass, self.task.mrp.rewards

    @cached_property
    def _digest(self) -> bytes:
        return b"".join(hashlib.sha256(table.data).digest() for table in self.sampler)

    def _draw(self, words: np.ndarray, count: int, keep: bool) -> np.ndarray:
        if not keep or count > SLICE_SAMPLES:
            return draw(*self.sampler, words, count)
        if (found := _kept.get(key := (self._digest, words.tobytes(), count))) is None:
            if sum(size for *_, size in list(_kept)) > KEPT_SAMPLES:
                _kept.clear()
            found = _kept[key] = draw(*self.sampler, words, count), words.copy()
        samples, words[:] = found
        return samples

    def paths(
        self, lanes: Sequence[Settings], seeds: Sequence[int], stop: StopSignal, **given: Any
    ) -> np.ndarray:
        *_, whole = self.growing_paths(lanes, seeds, stop, stop.in_a_panel, **given)
        return whole

    def growing_paths(
        self,
        lanes: Sequence[Settings],
        seeds: Sequence[int],
        stop: StopSignal,
        keep: bool,
        marks: np.ndarray | None = None,
        start: np.ndarray | None = None,
        batch: np.ndarray | None = None,
    ) -> Iterator[np.ndarray]:
        """After each slice of steps, θ at each mark so far: [seeds, lanes, marks, 2k + 1].

        `start` stands in for the seed's own θ₀, and `batch`, of triples, for every step's samples.
        With `keep`, the samples are kept for the next call.
        """
        rows, gamma = self._rows, self.task.gamma
        shared, projected = lanes[0], lanes[0].method.projected
        marks = shared.checkpoints() if marks is None else marks
        update, packed, runs = self._kernel(lanes)
        (rates,) = _laid_out(np.array([[_rates(s) for s in lanes]]), packed)
        ridged, words = any(s.ridge for s in lanes), []

        records = np.empty((len(seeds), len(lanes), len(marks), 2 * self.design.size + 1))
        for record, rng in zip(records, map(stream, seeds), strict=True):
            record[:, 0] = first_weights(self.design, gamma, lanes, rng) if start is None else start
            words.append(state_of(rng))
        thetas = _laid_out(records[:, :, 0], packed)
        shown = aligned(thetas) if projected else thetas
        olds = aligned(thetas) if shared.batch_size > 1 else thetas

        work = runs * max(map(self.work, lanes))
        length, total = min(SLICE_WORK // work, SLICE_SAMPLES // shared.batch_size) or 1, 0.0
        team = min(TEAM, SLICE_WORK // (work * min(length, shared.steps))) or 1
        for begin in range(0, shared.steps, length):
            end = min(begin + length, shared.steps)
            decays = shares = step_sizes(begin, end, shared.decay)
            if projected:
                totals = np.cumsum(np.r_[total, decays])[1:]
                shares, total = decays / totals, totals[-1]
            past, reached = np.searchsorted(marks, [begin, end], side="right")
            plan = (decays, shares, marks - begin, past, rates, ridged)
            for some in (slice(first, first + team) for first in range(0, len(seeds), team)):
                stop.check()
                if batch is None:
                    count = (end - begin) * shared.batch_size
                    draws = [self._draw(each, count, keep) for each in words[some]]
                else:
                    draws = [np.tile(batch.astype(np.uint32), (end - begin, 1))] * team
                padded = tuple(draws + draws[:1] * (TEAM - len(draws)))  # numba fixes the length
                state = thetas[some], shown[some], olds[some], records[some]
                try:
                    update(rows, gamma, padded, *plan, *state)
                except Exception as error:  # compiled code leaves no traceback
                    error.add_note(f'(In {shared.method.label}; solver="plain" shows the line.)')
                    raise
            yield records[:, :, :reached]

    def _kernel(self, lanes: Sequence[Settings]) -> tuple[Any, bool, int]:
        """The kernel, whether it steps the lanes in packs, and how many runs or packs it takes."""
        s, method = lanes[0], lanes[0].method
        plain = s.nonlinearity in ("none", "square") and method.arithmetic and not method.projected
        packed = len(lanes) > 1 and plain and self.layout != kernel.DENSE
        runs = math.ceil(len(lanes) / LANES) if packed else len(lanes)
        mixed = any(lane.method is not method for lane in lanes)
        way = (None, "none") if mixed else (method.slopes, s.nonlinearity)
        lean = runs == s.batch_size == 1
        return kernel.make_kernel(*way, method.projected, self.layout, packed, lean), packed, runs
