"""The ends of an interval: from sampling error, and from what the logged rewards allow."""

import numpy as np
from scipy import special

from labkit.tasks.dataset import DatasetTask

N_RESAMPLES = 4000  # leaves 100 in each tail of a 95% interval
RESAMPLES_AT_ONCE = 100
MAX_GROUPS = 5000  # past this many episodes, they are resampled in interleaved groups, for speed


def bootstrap_margins(influence: np.ndarray, level: float = 0.95) -> np.ndarray:
    """Return how far below and above an estimate its interval reaches, by resampling episodes.

    For few episodes it is widened, as Student's t is wider than the normal distribution.
    """
    group_of_episode = np.arange(len(influence)) % MAX_GROUPS
    influence = np.bincount(group_of_episode, influence)
    n = len(influence)
    if n < 2:
        return np.full(2, np.inf)
    rng = np.random.default_rng(0)
    shifts = []
    for _ in range(N_RESAMPLES // RESAMPLES_AT_ONCE):
        resamples = rng.integers(n, size=(RESAMPLES_AT_ONCE, n))
        shifts.append(influence[resamples].sum(axis=1))
    upper = (1 + level) / 2
    widening = np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, upper) / special.ndtri(upper)
    return widening * abs(np.quantile(shifts, [1 - upper, upper]))


def _min_and_max(values: np.ndarray) -> np.ndarray:
    return np.array([values.min(), values.max()])


def possible_returns(task: DatasetTask) -> np.ndarray:
    """Return the least and the most that an episode could earn, given the logged rewards.

    An episode takes some ordinary steps, and then perhaps a last one. Each pays as a logged step of
    its kind does. The return is monotonic in the number of ordinary steps, so its extremes come
    with none of them, or with as many as there can be.
    """
    steps = task.dataset.steps
    is_last = ~steps.has_successor
    last_reward = _min_and_max(steps.rewards[is_last] if is_last.any() else steps.rewards)
    if is_last.all():
        return last_reward
    ordinary_reward = _min_and_max(steps.rewards[~is_last])
    last_discount = task.gamma ** (task.horizon - 1) if task.horizon else 0
    longest = (task.effective_horizon - last_discount) * ordinary_reward
    longest += last_discount * last_reward
    return _min_and_max(np.concatenate([last_reward, longest]))


def possible_values(task: DatasetTask) -> np.ndarray:
    """Return the least and the most reward per step."""
    steps = task.dataset.steps
    if task.is_average_reward or not steps.terminated.any():
        return _min_and_max(steps.rewards)
    return possible_returns(task) / task.effective_horizon
