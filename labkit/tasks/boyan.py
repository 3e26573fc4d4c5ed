"""Boyan's Chain (Boyan, 1999), with the two actions of the GradientDICE paper.

The states are 12, 11, …, 0. The short action moves down by one state, and the long one by two.
"""

import dataclasses
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from labkit._util import checks
from labkit.tasks.features.basis import hat_functions
from labkit.tasks.finite import FiniteTask
from labkit.tasks.mdp import finite_task

N_STATES = 13
N_ACTIONS = 2
SHORT = 0
LONG = 1


def boyan_chain(
    gamma: float = 0.9, p_short: float = 0.1, sampling: ArrayLike | None = None
) -> FiniteTask:
    """Return the task of evaluating a policy that takes the short step with probability `p_short`.

    The data is off-policy. `sampling`, [13, 2], is its distribution over the state-action pairs. By
    default it holds all 26 equally often, whatever the policy.

    If γ < 1, the task is the discounted return, and state 0 is absorbing. γ = 1 means the average
    reward of a continuing task, so there state 0 leads to a state drawn uniformly.
    """
    gamma = checks.discount(gamma)
    p_short = checks.number("p_short", p_short, 0, 1)
    chain = _build_chain(p_short, continuing=gamma == 1)
    if sampling is not None:
        sizes = {"S": N_STATES, "A": N_ACTIONS}
        sampling = checks.probabilities("sampling", sampling, "S A", sizes, joint=True)
        rebuild = partial(boyan_chain, p_short=p_short, sampling=sampling)
        chain = dataclasses.replace(chain, sampling=sampling, rebuild=rebuild)
    return chain.with_discount(gamma)


@lru_cache(maxsize=8)  # moving a notebook's γ slider asks for the same MDP again and again
def _build_chain(p_short: float, continuing: bool) -> FiniteTask:
    uniform = np.full(N_STATES, 1 / N_STATES)

    transitions = np.zeros((N_STATES, N_ACTIONS, N_STATES))
    for state in range(N_STATES):
        transitions[state, SHORT, max(state - 1, 0)] = 1
        transitions[state, LONG, max(state - 2, 0)] = 1
    if continuing:
        transitions[0, :] = uniform

    rewards = np.full((N_STATES, N_ACTIONS), -3.0)
    rewards[1, :] = -2
    rewards[0, :] = 0

    policy = np.zeros((N_STATES, N_ACTIONS))
    policy[:, SHORT] = p_short
    policy[:, LONG] = 1 - p_short

    # Any γ will do here, because `boyan_chain` then sets its own.
    task = finite_task(transitions, rewards, policy, start=uniform, gamma=0)
    # Four linear features for each action. Each is a triangle: 1 at its peak, 0 four states away.
    linear_features = hat_functions(N_STATES, N_ACTIONS, peaks=(12, 8, 4, 0), half_width=4)
    return dataclasses.replace(
        task,
        name=f"Boyan's Chain (p_short = {p_short:g})",
        named_features={"linear": linear_features},
        action_names=("short step", "long step"),
        # The MDP differs at γ = 1, so a change of γ must build the task again.
        rebuild=partial(boyan_chain, p_short=p_short),
    )
