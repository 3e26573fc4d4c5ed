"""Drawing samples in compiled code. A sample is three rows: a data row, its successor, a first row.

Every distribution is held as an alias table (Walker's method), so a draw costs one random number.
The numbers come from NumPy's SFC64 generator, whose step is written out here because calling NumPy
would cost more than a whole update.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numba import uint64

from labkit._util.compiling import NO_ARRAYS, inlined, njit_cached
from labkit.tasks.mrp import MarkovRewardProcess

MIN_PROBABILITY = 1e-12  # a smaller remainder of a row's probabilities is rounding error
OUTCOME, ALIAS, THRESHOLD = range(3)  # the three numbers in a slot of an alias table


@dataclass(frozen=True, eq=False)
class Sampler:
    """Alias tables, end to end: one for the successors of each of the n rows, then d, then μ₀.

    Among successors, the outcome n means a termination, and n + 1 means a new episode's start.
    """

    bounds: np.ndarray  # the slot at which each table begins, [n + 3]
    slots: np.ndarray  # [slots × 3]

    @cached_property
    def fingerprint(self) -> bytes:
        """Bytes that are equal for samplers that draw the same samples."""
        return b"".join(hashlib.sha256(table.data).digest() for table in (self.bounds, self.slots))

    def draw(self, rng_state: np.ndarray, count: int) -> np.ndarray:
        """Return the next `count` samples as [count, 3], and advance `rng_state` in place."""
        return self.draw_for_each(rng_state[None], count)[0]

    def draw_for_each(self, rng_states: np.ndarray, count: int) -> np.ndarray:
        """Do what `draw` does for each row of `rng_states`, and return [seeds, count, 3]."""
        samples = np.empty((len(rng_states), count, 3), np.uint32)
        _draw(self.bounds, self.slots, rng_states, samples)
        return samples


# For each process that is still in use: its weights of a restart at the last γ, and its sampler.
_last_samplers: WeakKeyDictionary[MarkovRewardProcess, tuple[Any, Any]] = WeakKeyDictionary()


@inlined
def _fill_alias_table(slots: np.ndarray, weights: np.ndarray) -> None:
    """Set each slot's alias and threshold. A slot of small weight is filled from a large one."""
    size = len(weights)
    total = 0.0
    for slot in range(size):
        total += weights[slot]
    for slot in range(size):
        weights[slot] *= size / total
        slots[slot, ALIAS] = slots[slot, OUTCOME]
        slots[slot, THRESHOLD] = 0
    large = 0
    for scanned in range(size):
        small = scanned
        while weights[small] < 1:
            while large < size and weights[large] <= 1:
                large += 1
            if large == size:
                return
            slots[small, ALIAS] = slots[large, OUTCOME]
            slots[small, THRESHOLD] = weights[small] * 2**32
            weights[large] -= 1 - weights[small]
            weights[small] = 1
            if large > scanned:
                break
            small = large  # the scan has passed it, and it may have become small


@njit_cached(**NO_ARRAYS)
def _fill_tables(
    row_starts: np.ndarray,  # these three arrays are P, in CSR form
    successors: np.ndarray,
    probabilities: np.ndarray,
    restart: np.ndarray,
    sampling: np.ndarray,
    start: np.ndarray,
    bounds: np.ndarray,  # these three are filled in. Making arrays here would be slow to compile
    slots: np.ndarray,
    weights: np.ndarray,
) -> None:
    n = len(restart)
    used = 0
    for table in range(n + 2):
        if table < n:
            termination = 1 - restart[table]
            for entry in range(row_starts[table], row_starts[table + 1]):
                slots[used, OUTCOME] = successors[entry]
                weights[used] = probabilities[entry]
                termination -= probabilities[entry]
                used += 1
            for outcome, probability in ((n, termination), (n + 1, restart[table])):
                if probability > MIN_PROBABILITY:
                    slots[used, OUTCOME] = outcome
                    weights[used] = probability
                    used += 1
        else:
            for row, probability in enumerate(sampling if table == n else start):
                if probability > 0:
                    slots[used, OUTCOME] = row
                    weights[used] = probability
                    used += 1
        bounds[table + 1] = used
        _fill_alias_table(slots[bounds[table] : used], weights[bounds[table] : used])


def make_sampler(mrp: MarkovRewardProcess, gamma: float) -> Sampler:
    """Return the tables for drawing samples from this process. Most γ share the last ones made."""
    restart, _ = mrp.restart_and_mass(gamma)
    last_restart, sampler = _last_samplers.get(mrp, (None, None))
    if sampler is not None and np.array_equal(restart, last_restart):
        return sampler
    row_starts = mrp.successors.indptr.astype(np.int64)
    successors = mrp.successors.indices.astype(np.int64)
    probabilities = mrp.successors.data
    max_slots = len(successors) + 4 * len(restart)
    bounds = np.zeros(len(restart) + 3, np.uint32)
    slots = np.empty((max_slots, 3), np.uint32)
    tables = (bounds, slots, np.empty(max_slots))
    _fill_tables(row_starts, successors, probabilities, restart, mrp.sampling, mrp.start, *tables)
    sampler = Sampler(bounds, slots[: bounds[-1]].flatten())
    _last_samplers[mrp] = (restart, sampler)
    return sampler


def make_rng(seed: int) -> np.random.Generator:
    """Return a seed's generator. NumPy hashes the seed, so nearby seeds are unrelated."""
    return np.random.Generator(np.random.SFC64(seed))


def state_of(rng: np.random.Generator) -> np.ndarray:
    """Return the four integers from which `Sampler.draw` continues the generator's sequence."""
    return np.array(rng.bit_generator.state["state"]["state"], dtype=np.uint64)


@inlined
def _sfc64(state: Any) -> tuple[Any, Any]:
    """Return 64 random bits, and the generator's next state."""
    a, b, c, counter = state
    bits = a + b + counter
    rotated = (c << uint64(24)) | (c >> uint64(40))
    return bits, (b ^ (b >> uint64(11)), c + (c << uint64(3)), rotated + bits, counter + uint64(1))


@inlined
def _draw_one(slots: np.ndarray, begin: Any, end: Any, bits: Any) -> Any:
    """The upper 32 bits choose a slot. The lower 32 choose between its outcome and its alias."""
    upper_bits = bits >> uint64(32)
    lower_bits = bits & uint64(0xFFFFFFFF)
    slot = uint64(3) * (begin + ((upper_bits * uint64(end - begin)) >> uint64(32)))
    takes_alias = lower_bits >= slots[slot + uint64(THRESHOLD)]
    return slots[slot + uint64(takes_alias)]


@njit_cached(**NO_ARRAYS)
def _draw(bounds: Any, slots: Any, rng_states: Any, samples: Any) -> None:
    n = len(bounds) - 3
    data_table, start_table, end = bounds[n], bounds[n + 1], bounds[n + 2]
    for seed in range(len(samples)):
        kept = rng_states[seed]
        state = (kept[0], kept[1], kept[2], kept[3])
        for i in range(samples.shape[1]):
            bits, state = _sfc64(state)
            row = _draw_one(slots, data_table, start_table, bits)
            bits, state = _sfc64(state)
            successor = _draw_one(slots, bounds[row], bounds[row + uint64(1)], bits)
            if successor > n:  # a new episode starts
                bits, state = _sfc64(state)
                successor = _draw_one(slots, start_table, end, bits)
            bits, state = _sfc64(state)
            samples[seed, i, 0] = row
            samples[seed, i, 1] = successor
            samples[seed, i, 2] = _draw_one(slots, start_table, end, bits)
        kept[0], kept[1], kept[2], kept[3] = state
