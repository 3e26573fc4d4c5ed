"""A policy that only samples, in discrete states: its probabilities, and the noise in them."""

import numpy as np

from labkit.ope.logs.datasets import DiscreteLog, position_in
from labkit.ope.logs.policy.function import PolicyFunction
from labkit.ope.logs.transitions import Transitions
from labkit.solvers.tabular import solve_table
from labkit.tasks.dataset import DatasetTask

# The first round of draws is shared evenly among the states.
DRAWS_PER_LOGGED_STEP = 8
MIN_TOTAL_DRAWS = 2**16
MAX_TOTAL_DRAWS = 2**22
MIN_DRAWS_PER_STATE = 32
SECOND_ROUND_DRAWS = 2**18  # these go where they matter. More would make a slow policy tiresome
MAX_ALLOCATION_DISCOUNT = 0.999  # below 1, the table always has a solution
UNSEEN_DRAWS = 0.5  # added to each action's count in the variance, as a rare one may not be drawn


def _variances_of_one_draw(table: DiscreteLog, gamma: float) -> np.ndarray:
    """Return the variance that the value would have, if one state's policy rested on one draw.

    To first order, a change in π(a|s) moves the value by the occupancy of s times a's advantage.
    """
    assert table.n_draws is not None
    solution = solve_table(table.feature_matrix("tabular"), gamma)
    state = table.state_of_pair  # with a horizon, this counts the step too
    probabilities = table.policy_table[table.pair_entries]
    occupancy = np.bincount(state, solution.ratio * table.visits / table.n_steps)
    total_probability = np.maximum(np.bincount(state, probabilities), np.finfo(float).tiny)
    state_values = np.bincount(state, probabilities * solution.q_values) / total_probability

    slopes = np.zeros_like(table.policy_table)
    advantages = solution.q_values - state_values[state]
    np.add.at(slopes, table.pair_entries, occupancy[state] * advantages)
    smoothed = table.policy_table + UNSEEN_DRAWS / table.n_draws[:, None]
    return np.sum(smoothed * slopes**2, axis=1)


def standard_error(task: DatasetTask) -> float:
    """Return the error of a table's return that comes from estimating the policy."""
    table = task.dataset
    assert isinstance(table, DiscreteLog)
    if table.n_draws is None:
        return 0.0
    variance = np.sum(_variances_of_one_draw(table, task.gamma) / table.n_draws)
    return task.effective_horizon * float(np.sqrt(variance))


def table_from_draws(
    policy: PolicyFunction,
    transitions: Transitions,
    examples: np.ndarray,
    states: np.ndarray,
    gamma: float,
) -> DiscreteLog:
    """Return the log's table, with the policy's probabilities estimated in two rounds of draws.

    `examples` has one observation of each state, and `states` the state of each observation.
    """
    action_ids = np.unique(transitions.actions)
    n_states = len(examples)

    def count_draws(n_draws: np.ndarray) -> np.ndarray:
        """Return how often each state drew each logged action and, last, any other action."""
        drawn_states = np.repeat(np.arange(n_states), n_draws)
        drawn = policy(transitions.observations, examples[drawn_states])
        n_columns = len(action_ids) + 1
        cells = drawn_states * n_columns + position_in(action_ids, drawn[:, 0])
        return np.bincount(cells, minlength=n_states * n_columns).reshape(n_states, n_columns)

    def table_from(counts: np.ndarray) -> DiscreteLog:
        n_draws = counts.sum(axis=1)
        is_deterministic = np.count_nonzero(counts) == n_states
        probabilities = counts[:, :-1] / n_draws[:, None]
        return DiscreteLog(
            transitions, states, probabilities, None if is_deterministic else n_draws
        )

    n_total = np.clip(DRAWS_PER_LOGGED_STEP * len(transitions.t), MIN_TOTAL_DRAWS, MAX_TOTAL_DRAWS)
    counts = count_draws(np.full(n_states, max(MIN_DRAWS_PER_STATE, n_total // n_states)))
    table = table_from(counts)
    if table.n_draws is None:
        return table
    # Neyman's allocation: the total variance is least if draws follow the standard deviations.
    deviations = np.sqrt(_variances_of_one_draw(table, min(gamma, MAX_ALLOCATION_DISCOUNT)))
    shares = deviations / (deviations.sum() or 1)
    return table_from(counts + count_draws(np.round(SECOND_ROUND_DRAWS * shares).astype(np.int64)))
