"""A table's flow, which passes through states: systems over those are far smaller."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from labkit.tasks.mrp import Flow


@dataclass(frozen=True, eq=False)
class StateFlow(Flow):
    """`successors` is `arrivals @ acts`, and `start` is `begin @ acts`."""

    arrivals: sparse.csr_array  # the chance of each next state, [rows, states]
    acts: sparse.csr_array  # the chance of each pair, [states, rows]
    begin: np.ndarray  # [states]
