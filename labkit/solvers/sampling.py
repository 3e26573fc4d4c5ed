"""Drawing (data row, successor, first row) triples inside compiled code.

One alias table holds every distribution, so a draw costs one random word. The words come from
NumPy's SFC64, whose step is written out here because a call through NumPy costs more than an update.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, uint64
from numba.extending import register_jitable

from labkit.tasks.flow import Flow


class Sampler(NamedTuple):
    """Alias tables: one for each of the n rows' successors, then d, then μ₀.

    The outcome n means that nothing follows, and n + 1 that a fresh start does.
    """

    bounds: np.ndarray  # where each table's slots begin, [n + 3]
    slots: np.ndarray  # an outcome, its alias, and the threshold between them, [slots, 3]


@njit(cache=True, nogil=True)
def _fill(slots: np.ndarray, shares: np.ndarray) -> None:
    """Walker's alias method: each short slot is topped up from a tall one."""
    size = len(shares)
    shares *= size / shares.sum()
    slots[:, 1], slots[:, 2] = slots[:, 0], 0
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


@njit(cache=True, nogil=True)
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
    return bounds, slots[:used].copy()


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


@register_jitable
def advance(state: Any) -> tuple[Any, Any]:
    a, b, c, counter = state
    word = a + b + counter
    rotated = (c << uint64(24)) | (c >> uint64(40))
    return word, (b ^ (b >> uint64(11)), c + (c << uint64(3)), rotated + word, counter + uint64(1))


@register_jitable(forceinline=True)
def _pick(bounds: np.ndarray, slots: np.ndarray, table: Any, word: Any) -> Any:
    begin = uint64(bounds[table])
    size = uint64(bounds[table + uint64(1)]) - begin
    slot = begin + (((word >> uint64(32)) * size) >> uint64(32))
    return uint64(slots[slot, uint64((word & uint64(0xFFFFFFFF)) >= slots[slot, 2])])


@register_jitable(forceinline=True)
def draw_one(bounds: np.ndarray, slots: np.ndarray, state: Any) -> tuple[Any, Any, Any, Any]:
    n = uint64(len(bounds) - 3)
    word, state = advance(state)
    row = _pick(bounds, slots, n, word)
    word, state = advance(state)
    following = _pick(bounds, slots, row, word)
    if following > n:
        word, state = advance(state)
        following = _pick(bounds, slots, n + uint64(1), word)
    word, state = advance(state)
    return row, following, _pick(bounds, slots, n + uint64(1), word), state


@njit(cache=True, nogil=True)
def draw(sampler: Sampler, words: np.ndarray, count: int) -> np.ndarray:
    """The next `count` triples as [3, count], moving the stream `words` on."""
    triples = np.empty((3, count), np.int64)
    state = (words[0], words[1], words[2], words[3])
    for i in range(count):
        triples[0, i], triples[1, i], triples[2, i], state = draw_one(
            sampler.bounds, sampler.slots, state
        )
    words[0], words[1], words[2], words[3] = state
    return triples
