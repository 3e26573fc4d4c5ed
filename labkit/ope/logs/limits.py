"""How large a log may be. These are checked before its arrays are loaded."""

import math

from labkit._util import checks, memory

# A larger log would not fit in a laptop's memory.
MAX_STEPS = 10_000_000
MAX_NUMBERS = 500_000_000  # in one array
MAX_NUMBERS_PER_STEP = 4000  # more is usually an image, which the features are not made for
# To read a log and lay out its rows. These were measured, and are on the low side.
BYTES_PER_STEP = 190
BYTES_PER_NUMBER = 4
FEWER_STEPS = "Pass fewer episodes."


def check_size(n_steps: int, n_numbers: int = 0) -> None:
    """Refuse a log with too many steps, or with too many numbers in one array."""
    checks.size_limit(n_steps, MAX_STEPS, "steps", FEWER_STEPS)
    checks.size_limit(n_numbers, MAX_NUMBERS, "numbers in one array", FEWER_STEPS)
    if n_steps > 0:
        remedy = "That is for each step: replace images by a few features, or an encoder's output."
        checks.size_limit(math.ceil(n_numbers / n_steps), MAX_NUMBERS_PER_STEP, "numbers", remedy)


def check_memory(n_steps: int, n_numbers: int) -> None:
    """Refuse a log for which there is not enough free memory."""
    n_bytes = BYTES_PER_STEP * n_steps + BYTES_PER_NUMBER * n_numbers
    memory.check_available(f"a log of {n_steps:,} steps", n_bytes, FEWER_STEPS)
