"""Adam for the compiled kernel. It computes what `Adam` in solvers/plain.py does.

Adam moves every parameter at every step, and treats each one alone. So one flat loop serves all the
runs of a seed, and the compiler can use SIMD along it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import uint64

from labkit._util.compiling import inlined
from labkit.defaults import ADAM
from labkit.solvers.linear import split_theta
from labkit.solvers.settings import Settings

GRADIENT, FIRST_MOMENT, SECOND_MOMENT, RATE, RIDGE = range(5)  # the rows of a seed's state
BETA_1 = ADAM.beta_1
BETA_2 = ADAM.beta_2
# The moments of a weight that is seldom sampled shrink to subnormal numbers, on which arithmetic is
# very slow. Adding this at each step prevents that, and is far too small to move a weight.
FLOOR = 1e-200


def initial_states(group: Sequence[Settings], n_seeds: int, size: int) -> np.ndarray:
    """Return [seeds, 5, runs × size]: the five rows named above, for each parameter of each run."""
    state = np.zeros((5, len(group), size))
    for run, settings in enumerate(group):
        state[RATE, run] = settings.critic_lr
        _, ratio_rates, _ = split_theta(state[RATE, run])
        ratio_rates[:] = -settings.lr  # the ratio descends
        _, ratio_ridges, _ = split_theta(state[RIDGE, run])
        ratio_ridges[:] = settings.ridge
    return np.tile(state.reshape(5, -1), (n_seeds, 1, 1))


def corrections(steps: np.ndarray) -> np.ndarray:
    """Return each step's bias corrections, as a factor on the rate and an ε: [steps, 2]."""
    first = 1 - BETA_1 ** (steps + 1)
    second = np.sqrt(1 - BETA_2 ** (steps + 1))
    return np.column_stack([second / first, second * ADAM.epsilon])


@inlined
def step(theta: Any, state: Any, decay: float, corrections: Any, t: int) -> None:
    """Move θ by the gradient that `state` has collected, and clear that gradient."""
    scale = decay * corrections[t, 0]
    epsilon = corrections[t, 1]
    for j in range(uint64(len(theta))):
        gradient = state[GRADIENT, j] + state[RIDGE, j] * theta[j]
        first = BETA_1 * state[FIRST_MOMENT, j] + (1 - BETA_1) * gradient + FLOOR
        second = BETA_2 * state[SECOND_MOMENT, j] + (1 - BETA_2) * gradient**2 + FLOOR
        theta[j] += scale * state[RATE, j] * first / (np.sqrt(second) + epsilon)
        state[GRADIENT, j] = 0
        state[FIRST_MOMENT, j] = first
        state[SECOND_MOMENT, j] = second
