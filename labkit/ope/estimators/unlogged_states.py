"""Whether the dynamics model's episodes stay among states like the logged ones."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import distance

from labkit.ope.logs.arrays import flatten_rows
from labkit.tasks.features.scales import mean_and_std

# A simulated state is unlike the logged ones if it is further from them than nearly all of them are
# from each other. For that the log is dealt into two halves, in blocks of consecutive steps.
N_BLOCKS = 40
N_COMPARED_STATES = 2000  # of each half
USUAL_DISTANCE_QUANTILE = 0.99
MAX_UNLOGGED_TIME = 0.2  # the share of the simulated time that may be spent in such states


class Visits(NamedTuple):
    """A sample of the states that the policy reaches in the dynamics model."""

    states: np.ndarray
    weights: np.ndarray  # the discount, times the chance of having survived
    is_clipped: np.ndarray  # whether the next step went beyond the logged range


def rollout_warnings(observations: np.ndarray, visits: Visits) -> list[str]:
    """Return a warning if the model's episodes spend much time in states unlike the logged ones."""
    index = np.arange(len(observations))
    block = index * N_BLOCKS // len(index)
    rng = np.random.default_rng(0)
    halves = [rng.permutation(index[block % 2 == half])[:N_COMPARED_STATES] for half in (0, 1)]
    reference, others = (flatten_rows(observations[rows]) for rows in halves)
    mean, std = mean_and_std(reference)

    def distances(states: np.ndarray) -> np.ndarray:
        return distance.cdist((states - mean) / std, (reference - mean) / std).min(axis=1)

    is_far = distances(visits.states) > np.quantile(distances(others), USUAL_DISTANCE_QUANTILE)
    share = np.average(is_far | visits.is_clipped, weights=visits.weights)
    if share <= MAX_UNLOGGED_TIME:
        return []
    return [
        f"The policy leaves the logged states: in the dynamics model it spends {share:.0%} of its "
        "time in states unlike the logged ones, so every estimate is an extrapolation."
    ]
