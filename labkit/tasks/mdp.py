"""`finite_task`: a user's arrays as a task. Only what can affect the answer has to be valid."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from labkit._util import checks
from labkit.tasks.finite import FiniteTask, solve_exactly
from labkit.tasks.mrp import closed_classes, reachable

MAX_STATES = 5000  # the transitions are held as a dense array


class _Arrays(NamedTuple):
    transitions: np.ndarray
    rewards: np.ndarray
    policy: np.ndarray
    start: np.ndarray
    sampling: np.ndarray


def _count_states(transitions: Any) -> int:
    """Return the length of the first axis, without making an array that may not fit in memory."""
    if isinstance(transitions, list | tuple):
        return len(transitions)
    shape = getattr(transitions, "shape", ())
    return shape[0] if shape else 0


def _is_distribution(rows: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (rows.min(axis=-1) >= 0) & (abs(rows.sum(axis=-1) - 1) <= checks.SUM_TOLERANCE)


def _pair_rewards(rewards: Any, transitions: np.ndarray, sizes: dict[str, int]) -> np.ndarray:
    """Return each pair's expected reward. That of an impossible transition plays no part."""
    rewards = checks.numeric("rewards", rewards)
    if rewards.shape == transitions.shape:
        rewards = np.einsum("sat,sat->sa", transitions, np.where(transitions > 0, rewards, 0))
    return checks.shaped("rewards", rewards, "S A", sizes)


def _checked_arrays(
    transitions: Any, rewards: Any, policy: Any, start: Any, sampling: Any
) -> tuple[_Arrays, np.ndarray]:
    """Return the arrays, checked, and whether the policy reaches each state.

    A harmless value replaces any invalid one that is never used.
    """
    sizes: dict[str, int] = {}
    transitions = checks.shaped("transitions", transitions, "S A S", sizes)
    rewards = _pair_rewards(rewards, transitions, sizes)
    policy = checks.shaped("policy", policy, "S A", sizes)
    start = checks.probabilities("start", start, "S", sizes)

    for state in np.flatnonzero(~_is_distribution(policy)):
        outcomes = np.column_stack([transitions[state], rewards[state]])
        is_terminal = (outcomes == outcomes[0]).all()  # or no choice there matters
        if is_terminal and not np.nan_to_num(policy[state]).any():
            policy[state] = 1 / sizes["A"]

    can_move = ((transitions > 0) & (policy > 0)[:, :, None]).any(axis=1)
    is_reached = reachable(can_move, start)
    is_used = is_reached[:, None] & (policy > 0)
    has_outcomes = _is_distribution(transitions)
    exists = has_outcomes & np.isfinite(rewards)
    if sampling is None:
        sampling = (exists | is_used) / max(1, np.sum(exists | is_used))
    else:
        sampling = checks.probabilities("sampling", sampling, "S A", sizes, joint=True)

    has_a_row = _is_distribution(policy)
    if has_a_row.any():  # otherwise it is no table of probabilities, and the next line says why
        policy[~is_reached & ~has_a_row] = 1 / sizes["A"]
    policy = checks.probabilities("policy", policy, "S A", sizes)
    is_missing = ~exists & ~is_used & (sampling == 0)
    transitions[is_missing] = start
    rewards[is_missing] = 0
    if not (has_outcomes | is_missing).all():  # this names the fault, but copies a large array
        checks.probabilities("transitions", transitions, "S A S", sizes)
    transitions /= transitions.sum(axis=-1, keepdims=True)
    rewards = checks.finite("rewards", rewards)
    return _Arrays(transitions, rewards, policy, start, sampling), is_reached


def _task(arrays: _Arrays, gamma: float) -> FiniteTask:
    transitions, rewards, policy, start, sampling = arrays
    chain = np.einsum("sa,sat->st", policy, transitions)
    solution = solve_exactly(chain, rewards, policy, start, sampling, gamma)
    name = "MDP with {} × {} pairs".format(*policy.shape)
    return FiniteTask(name, chain=chain, **arrays._asdict(), **solution._asdict())


def _task_with_traps(arrays: _Arrays, traps: np.ndarray, gamma: float) -> FiniteTask:
    """Return the task of an MDP with states that the policy never reaches, and would never leave.

    At γ = 1 they would have stationary distributions of their own, so there they lead to a start.
    """
    transitions = arrays.transitions
    if checks.discount(gamma) == 1:
        transitions = np.where(traps[:, None, None], arrays.start, transitions)
    task = _task(arrays._replace(transitions=transitions), gamma)
    return replace(task, rebuild=partial(_task_with_traps, arrays, traps))


def finite_task(
    transitions: ArrayLike,
    rewards: ArrayLike,
    policy: ArrayLike,
    start: ArrayLike,
    gamma: float,
    sampling: ArrayLike | None = None,
) -> FiniteTask:
    """Return the task of evaluating `policy` on an MDP of at most 5,000 states.

    transitions: the probability of each next state, [S, A, S].
    rewards: [S, A], or [S, A, S] if they depend on the next state.
    policy: the target policy's probabilities, [S, A].
    start: the distribution of the first state, [S].
    gamma: the discount. γ = 1 means the average reward.
    sampling: the data's distribution over pairs, [S, A]. By default it is uniform over those that
        exist.

    A pair that the policy never visits has ratio 0. If `sampling` does not give it data, it need
    not exist: its transitions may be all zero, or its reward −inf. A state needs no valid row in
    `policy` if the policy never reaches it, or if all its actions do the same.
    """
    gamma = checks.discount(gamma)
    checks.size_limit(_count_states(transitions), MAX_STATES, "states")
    arrays, is_reached = _checked_arrays(transitions, rewards, policy, start, sampling)
    if is_reached.all():
        return _task(arrays, gamma)

    can_move = sparse.csr_array(np.einsum("sa,sat->st", arrays.policy, arrays.transitions) > 0)
    class_of, closed = closed_classes(can_move)
    traps = np.isin(class_of, closed) & ~is_reached
    return _task_with_traps(arrays, traps, gamma) if traps.any() else _task(arrays, gamma)
