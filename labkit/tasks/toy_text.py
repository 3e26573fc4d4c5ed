"""Gymnasium's toy-text environments, such as FrozenLake, as finite tasks."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from labkit._util import checks, memory
from labkit.tasks.finite import FiniteTask
from labkit.tasks.mdp import MAX_STATES, finite_task
from labkit.tasks.mrp import reachable

REWARD_WRAPPERS = ("TransformReward", "ClipReward")
HARMLESS_WRAPPERS = re.compile("TimeLimit|OrderEnforcing|PassiveEnvChecker|Record.*|.*Render.*")


class Outcomes(NamedTuple):
    """An environment's transition table, with one entry for each outcome of each pair."""

    state: np.ndarray
    action: np.ndarray
    probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray

    def model(self, n_states: int, n_actions: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the transitions [S, A, S] and the expected rewards [S, A]."""
        transitions = np.zeros((n_states, n_actions, n_states))
        rewards = np.zeros((n_states, n_actions))
        np.add.at(transitions, (self.state, self.action, self.next_state), self.probability)
        np.add.at(rewards, (self.state, self.action), self.probability * self.reward)
        return transitions, rewards


def _episodic_task(
    outcomes: Outcomes, policy: np.ndarray, start: np.ndarray, gamma: float
) -> FiniteTask:
    """Return the task in which a termination leads to an absorbing state with no reward."""
    n_states, n_actions = policy.shape
    terminated = outcomes.terminated
    can_continue = np.zeros((n_states, n_states), dtype=bool)
    can_continue[outcomes.state[~terminated], outcomes.next_state[~terminated]] = True
    # If an episode can also go on from a state that it ends in, the end needs a state of its own.
    if reachable(can_continue, start)[outcomes.next_state[terminated]].any():
        outcomes = outcomes._replace(next_state=np.where(terminated, n_states, outcomes.next_state))
        start = np.append(start, 0)
        policy = np.vstack([policy, policy[0]])
        n_states += 1

    transitions, rewards = outcomes.model(n_states, n_actions)
    for state in np.unique(outcomes.next_state[terminated]):
        transitions[state] = 0
        transitions[state, :, state] = 1
        rewards[state] = 0
        if not policy[state].sum() > 0:  # nobody acts there
            policy = np.where(np.arange(n_states)[:, None] == state, 1 / n_actions, policy)
    return finite_task(transitions, rewards, policy, start, gamma)


def _continuing_task(outcomes: Outcomes, policy: np.ndarray, start: np.ndarray) -> FiniteTask:
    """Return the task at γ = 1, in which a termination leads straight to a new start."""
    everything, rewards = outcomes.model(*policy.shape)
    continuing = outcomes._replace(probability=outcomes.probability * ~outcomes.terminated)
    transitions, _ = continuing.model(*policy.shape)
    transitions += (everything - transitions).sum(axis=2, keepdims=True) * start
    # States that the policy never reaches must not have stationary distributions of their own.
    unreached = ~reachable(np.einsum("sa,sat->st", policy, transitions), start)
    transitions[unreached] = start
    rewards[unreached] = 0
    return finite_task(transitions, rewards, policy, start, gamma=1)


def _build_task(
    name: str,
    grid: Sequence[str],
    outcomes: Outcomes,
    policy: np.ndarray,
    start: np.ndarray,
    gamma: float,
) -> FiniteTask:
    if checks.discount(gamma) == 1:
        task = _continuing_task(outcomes, policy, start)
    else:
        task = _episodic_task(outcomes, policy, start, gamma)
    rebuild = partial(_build_task, name, grid, outcomes, policy, start)
    return replace(task, name=name, grid=grid, rebuild=rebuild)


def _grid(env: Any, start: np.ndarray) -> Sequence[str]:
    """Return the rows of the environment's map, or none if its states are not the map's cells."""
    letters = np.array(getattr(env, "desc", ()), dtype=str)  # as FrozenLake has
    shape = getattr(env, "shape", letters.shape)  # as CliffWalking has
    if np.shape(shape) != (2,) or np.prod(shape) != len(start):
        return ()
    if letters.shape != tuple(shape):
        letters = np.where(start > 0, "S", " ").reshape(shape)
    return tuple(map("".join, letters))


def _items(container: Any) -> Iterable[tuple[int, Any]]:
    """Return the numbered entries of a dict or of a list."""
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def _read_outcomes(table: Any) -> Outcomes:
    """Return the table's outcomes. An action that does not exist in a state has none."""
    entries = []
    for state, actions in _items(table):
        for action, outcomes in _items(actions):
            for probability, next_state, reward, terminated in outcomes:
                if probability:
                    entries.append((state, action, probability, next_state, reward, terminated))
    columns = np.array(entries, dtype=float).T
    types = (np.int64, np.int64, float, np.int64, float, bool)
    return Outcomes(*map(np.ndarray.astype, columns, types))


def _apply_wrappers(env: Any, rewards: np.ndarray) -> np.ndarray:
    """Return the rewards as they leave the wrappers. Refuse a wrapper that cannot be applied."""
    if env is getattr(env, "unwrapped", env):
        return rewards
    rewards = _apply_wrappers(env.env, rewards)
    name = type(env).__name__
    is_built_in = type(env).__module__.startswith("gymnasium.")
    if is_built_in and HARMLESS_WRAPPERS.fullmatch(name):
        return rewards
    if is_built_in and name in REWARD_WRAPPERS:
        new_rewards = [float(env.reward(reward)) for reward in rewards]
        if new_rewards == [float(env.reward(reward)) for reward in rewards]:  # it is not random
            return np.array(new_rewards)
    raise ValueError(
        f"the wrapper {name} could change the task, and cannot be applied to a transition table. "
        "If it changes nothing, pass env.unwrapped. If it is a fixed function of the reward, use "
        "gymnasium.wrappers.TransformReward. Otherwise log episodes, and use lk.logged_task."
    )


def from_gymnasium(env: Any, policy: ArrayLike, gamma: float) -> FiniteTask:
    """Return a finite task from an environment's transition table, as FrozenLake and Taxi have.

    `policy` is a table [S, A] of probabilities. If γ < 1, a terminal state is absorbing and has no
    reward. If γ = 1, a termination leads straight to a new start. There is no time limit.
    Gymnasium's TransformReward and ClipReward are applied. Any other wrapper that could change the
    task is refused.
    """
    core = getattr(env, "unwrapped", env)
    start = getattr(core, "initial_state_distrib", getattr(core, "isd", None))
    if not hasattr(core, "P") or start is None:
        raise TypeError(
            "env must be a Gymnasium environment with a transition table `P`, and an "
            f"`initial_state_distrib` or `isd`, such as FrozenLake, not {core}. For others, log "
            "episodes and use lk.logged_task."
        )
    if getattr(core, "fickle_passenger", False):
        raise ValueError("Taxi's fickle passenger is not in its transition table: turn it off")
    sizes: dict[str, int] = {}
    start = checks.probabilities("the first state's distribution", start, "S", sizes)
    checks.size_limit(len(start), MAX_STATES, "states")
    outcomes = _read_outcomes(core.P)
    sizes["A"] = int(getattr(getattr(core, "action_space", None), "n", outcomes.action.max() + 1))
    memory.check("the transitions", 16 * len(start) ** 2 * sizes["A"], "Use a smaller task.")
    policy = checks.shaped("policy", policy, "S A", sizes)

    outcomes = outcomes._replace(reward=_apply_wrappers(env, outcomes.reward))
    name = getattr(getattr(env, "spec", None), "id", type(core).__name__)
    return _build_task(name, _grid(core, start), outcomes, policy, start, gamma)
