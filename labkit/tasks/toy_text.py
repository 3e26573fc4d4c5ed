"""Gymnasium's toy-text environments, such as FrozenLake, as finite tasks."""

import re
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from labkit._util import checks, memory
from labkit.tasks.finite import MAX_STATES, FiniteTask, finite_task
from labkit.tasks.mrp import reachable

REWARD_WRAPPERS = ("TransformReward", "ClipReward")
HARMLESS_WRAPPERS = re.compile("TimeLimit|OrderEnforcing|PassiveEnvChecker|Record.*|.*Render.*")
PROBABILITY_DIGITS = 12  # a smaller remainder of a sum of probabilities is rounding error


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
    return finite_task(transitions, rewards, policy, start, gamma)


def _continuing_task(outcomes: Outcomes, policy: np.ndarray, start: np.ndarray) -> FiniteTask:
    """Return the task at γ = 1, in which a termination leads straight to a new start."""
    _, rewards = outcomes.model(*policy.shape)
    continuing = outcomes._replace(probability=outcomes.probability * ~outcomes.terminated)
    transitions, _ = continuing.model(*policy.shape)
    termination = np.maximum(1 - transitions.sum(axis=2, keepdims=True), 0)
    transitions += termination.round(PROBABILITY_DIGITS) * start
    # States that the policy never reaches must not have stationary distributions of their own.
    unreached = ~reachable(np.einsum("sa,sat->st", policy, transitions), start)
    transitions[unreached] = start
    rewards[unreached] = 0
    return finite_task(transitions, rewards, policy, start, gamma=1)


def _build_task(
    name: str, outcomes: Outcomes, policy: np.ndarray, start: np.ndarray, gamma: float
) -> FiniteTask:
    if checks.discount(gamma) == 1:
        task = _continuing_task(outcomes, policy, start)
    else:
        task = _episodic_task(outcomes, policy, start, gamma)
    return replace(task, name=name, rebuild=partial(_build_task, name, outcomes, policy, start))


def _read_outcomes(table: Any, n_states: int, n_actions: int) -> Outcomes:
    entries = []
    for state, action in np.ndindex(n_states, n_actions):
        for probability, next_state, reward, terminated in table[state][action]:
            if probability:
                entries.append((state, action, probability, next_state, reward, terminated))
    columns = np.array(entries, dtype=float).T
    types = (np.int64, np.int64, float, np.int64, float, bool)
    return Outcomes(*map(np.ndarray.astype, columns, types))


def _apply_wrappers(env: Any, rewards: np.ndarray) -> np.ndarray:
    """Return the rewards as they leave the wrappers. Warn of a wrapper that cannot be applied."""
    wrappers = []
    while env is not getattr(env, "unwrapped", env):
        wrappers.append(env)
        env = env.env
    for wrapper in reversed(wrappers):
        name = type(wrapper).__name__
        is_built_in = type(wrapper).__module__.startswith("gymnasium.")
        if is_built_in and name in REWARD_WRAPPERS:
            rewards = np.array([float(wrapper.reward(reward)) for reward in rewards])
        elif not (is_built_in and HARMLESS_WRAPPERS.fullmatch(name)):
            warnings.warn(
                f"The wrapper {name} is ignored: the task is the unwrapped environment's table. "
                "If it changes rewards, actions or states, log episodes and use lk.logged_task.",
                stacklevel=3,
            )
    return rewards


def from_gymnasium(env: Any, policy: ArrayLike, gamma: float) -> FiniteTask:
    """Return a finite task from an environment's transition table, as FrozenLake and Taxi have.

    `policy` is a table [S, A] of probabilities. If γ < 1, a terminal state is absorbing and has no
    reward. If γ = 1, a termination leads straight to a new start. There is no time limit.
    Gymnasium's TransformReward and ClipReward are applied. Other wrappers get a warning.
    """
    core = getattr(env, "unwrapped", env)
    if not (hasattr(core, "P") and hasattr(core, "initial_state_distrib")):
        raise TypeError(
            "env must be a Gymnasium environment with a transition table `P` and an "
            f"`initial_state_distrib`, such as FrozenLake, not {core}. For others, log episodes "
            "and use lk.logged_task."
        )
    if getattr(core, "fickle_passenger", False):
        raise ValueError("Taxi's fickle passenger is not in its transition table: turn it off")
    n_states = len(core.P)
    n_actions = len(core.P[0])
    checks.size_limit(n_states, MAX_STATES, "states")
    memory.check("the transitions", 16 * n_states**2 * n_actions, "Use a smaller task.")
    sizes = {"S": n_states, "A": n_actions}
    policy = checks.probabilities("policy", policy, "S A", sizes)
    start = checks.probabilities("initial_state_distrib", core.initial_state_distrib, "S", sizes)

    outcomes = _read_outcomes(core.P, n_states, n_actions)
    outcomes = outcomes._replace(reward=_apply_wrappers(env, outcomes.reward))
    name = getattr(getattr(env, "spec", None), "id", type(core).__name__)
    return _build_task(name, outcomes, policy, start, gamma)
