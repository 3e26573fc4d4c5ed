"""The values that a log's rewards allow."""

import numpy as np

from labkit.tasks.logged import LoggedTask


def possible_returns(task: LoggedTask) -> np.ndarray:
    """The least and the most left to earn, if each step pays as a logged one of its kind.

    An episode takes some ordinary steps, and then perhaps a last one. Its return is monotonic in
    their number, so the extremes lie at none and at as many as there can be.
    """
    steps = task.rows.steps
    usual, last = (
        np.quantile(steps.rewards[kind] if kind.any() else steps.rewards, [0, 1])
        for kind in (steps.next_index >= 0, steps.next_index < 0)
    )
    tail = task.gamma ** (task.horizon - 1) if task.horizon else 0
    longest = (task.effective_horizon - tail) * usual + tail * last
    return np.quantile([last, longest] if (steps.next_index >= 0).any() else last, [0, 1])


def possible_values(task: LoggedTask) -> np.ndarray:
    """The least and the most reward per step."""
    if task.is_average_reward or not task.terminations.any():
        return np.quantile(task.rows.steps.rewards, [0, 1])
    return possible_returns(task) / task.effective_horizon
