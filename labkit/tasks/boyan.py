"""Boyan's Chain (Boyan 1999), with the two actions of the GradientDICE paper."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from labkit._util import checks
from labkit.features.basis import hats
from labkit.tasks.finite import FiniteTask, finite_task

STATES = 13


def boyan_chain(gamma: float = 0.9, p_short: float = 0.1) -> FiniteTask:
    """States 12…0; action 0 steps down by one with probability `p_short`, action 1 by two.

    State 0 absorbs when γ < 1 (episodic) and restarts uniformly when γ = 1 (continuing).
    """
    gamma, p_short = checks.discount(gamma), checks.number("p_short", p_short, 0, 1)
    return _chain(gamma == 1, p_short).discounted(gamma)


@lru_cache(maxsize=8)
def _chain(continuing: bool, p_short: float) -> FiniteTask:
    states, uniform = np.arange(STATES), np.full(STATES, 1 / STATES)
    transitions = np.eye(STATES)[np.maximum(states[:, None] - [1, 2], 0)]
    if continuing:
        transitions[0] = uniform
    rewards = np.full((STATES, 2), -3.0)
    rewards[:2] = [[0], [-2]]
    policy = np.tile([p_short, 1 - p_short], (STATES, 1))
    return replace(
        finite_task(transitions, rewards, policy, uniform, 0.5),
        name=f"Boyan's Chain ({'continuing' if continuing else 'episodic'}, p_short = {p_short:g})",
        named_features={"linear": hats(STATES, peaks=(12, 8, 4, 0), reach=4, actions=2)},
        action_names=("short step", "long step"),
        rebuild=partial(boyan_chain, p_short=p_short),
    )
