"""Drawing (data row, successor, first row) triples inside compiled code.

One alias table holds every distribution, so a draw costs one random word. The words come from
NumPy's SFC64, whose step is written out here because calling NumPy costs more than an update.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from labkit._util.compiling import cached
from labkit.tasks.mrp import Flow


class Sampler(NamedTuple):
    """Alias tables: one for each of the n rows' successors, then d, then μ₀.

    The outcome n means that nothing follows, and n + 1 that a fresh start does.
    """

    bounds: np.ndarray  # where each table's slots begin, [n + 3]
    slots: np.ndarray  # for each slot in turn: an outcome, its alias, the threshold between them


@cached(nogil=True)
def _fill(slots: np.ndarray, shares: np.ndarray) -> None:
    """Walker's alias method: each short slot is topped up from a tall one."""
    size = len(shares)
    shares *= size / shares.sum()
    for slot in range(size):
        slots[slot, 1], slots[slot, 2] = slots[slot, 0], 0
    tall = 0
    for scanned in range(size):
        short = scanned
        while shares[short] < 1:
            while tall < size and shares[tall] <= 1:
                tall += 1
            if tall == size:
                return
            slots[short, 1], slots[short, 2] = slots[tall, 0], shares[short] * 2**32
            shares[tall] -= 1 - shares[short]
            shares[short] = 1
            if tall > scanned:
                break
            short = tall  # already passed by the scan, and it may have become short


@cached(nogil=True)
def _tables(
    offsets: np.ndarray,
    targets: np.ndarray,
    chances: np.ndarray,
    restart: np.ndarray,
    sampling: np.ndarray,
    start: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    n = len(restart)
    bounds = np.zeros(n + 3, np.uint32)
    slots, shares = np.empty((len(targets) + 4 * n, 3), np.uint32), np.empty(len(targets) + 4 * n)
    used = 0
    for table in range(n + 2):
        if table < n:
            left = 1 - restart[table]
            for entry in range(offsets[table], offsets[table + 1]):
                slots[used, 0], shares[used] = targets[entry], chances[entry]
                used, left = used + 1, left - chances[entry]
            for outcome, chance in ((n, left), (n + 1, restart[table])):
                if chance > 1e-12:
                    slots[used, 0], shares[used] = outcome, chance
                    used += 1
        else:
            for row, chance in enumerate(sampling if table == n else start):
                if chance > 0:
                    slots[used, 0], shares[used] = row, chance
                    used += 1
        bounds[table + 1] = used
        _fill(slots[bounds[table] : used], shares[bounds[table] : used])
    return bounds, slots[:used].flatten()


def make_sampler(flow: Flow, gamma: float) -> Sampler:
    moves, (restart, _) = flow.successors, flow.restart_and_mass(gamma)
    offsets, targets = moves.indptr.astype(np.int64), moves.indices.astype(np.int64)
    return Sampler(*_tables(offsets, targets, moves.data, restart, flow.sampling, flow.start))


def stream(seed: int) -> np.random.Generator:
    """NumPy hashes the seed, so nearby seeds give unrelated streams."""
    return np.random.Generator(np.random.SFC64(seed))


def state_of(rng: np.random.Generator) -> np.ndarray:
    """The four words from which compiled code continues the stream."""
    return np.array(rng.bit_generator.state["state"]["state"], dtype=np.uint64)


@register_jitable(forceinline=True)
def _advance(state: Any) -> tuple[Any, Any]:
    a, b, c, counter = state
    word = a + b + counter
    rotated = (c << uint64(24)) | (c >> uint64(40))
    return word, (b ^ (b >> uint64(11)), c + (c << uint64(3)), rotated + word, counter + uint64(1))


@register_jitable(forceinline=True)
def _pick(slots: np.ndarray, begin: Any, end: Any, word: Any) -> Any:
    """The word's upper half chooses a slot, and its lower half between that slot's outcomes."""
    slot = uint64(3) * (begin + (((word >> uint64(32)) * uint64(end - begin)) >> uint64(32)))
    return slots[slot + uint64((word & uint64(0xFFFFFFFF)) >= slots[slot + uint64(2)])]


@cached(nogil=True)
def draw(bounds: np.ndarray, slots: np.ndarray, words: np.ndarray, count: int) -> np.ndarray:
    """The next `count` triples as [count, 3], moving the stream `words` on."""
    triples = np.empty((count, 3), np.uint32)
    n, (data, starts, end) = len(bounds) - 3, bounds[-3:]
    state = (words[0], words[1], words[2], words[3])
    for i in range(count):
        word, state = _advance(state)
        row = _pick(slots, data, starts, word)
        word, state = _advance(state)
        following = _pick(slots, bounds[row], bounds[row + uint64(1)], word)
        if following > n:
            word, state = _advance(state)
            following = _pick(slots, starts, end, word)
        word, state = _advance(state)
        triples[i, 0], triples[i, 1], triples[i, 2] = (
            row,
            following,
            _pick(slots, starts, end, word),
        )
    words[0], words[1], words[2], words[3] = state
    return triples
