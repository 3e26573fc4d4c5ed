"""Whole episodes of a Gaussian policy in MuJoCo's Reacher."""

from typing import NamedTuple

import gymnasium
import numpy as np
from tqdm import trange

from labkit.tasks.reacher import HORIZON, GaussianActor

ENVIRONMENT = "Reacher-v5"
STATE_SIZE = 10
ACTION_SIZE = 2


class Rollouts(NamedTuple):
    observations: np.ndarray  # [episodes, 51, 10]
    actions: np.ndarray  # [episodes, 50, 2], unclipped
    rewards: np.ndarray  # [episodes, 50]


def roll_out(policy: GaussianActor, episodes: int, rng: np.random.Generator) -> Rollouts:
    """Run the policy for this many episodes, and return them."""
    observations = np.empty((episodes, HORIZON + 1, STATE_SIZE), dtype=np.float32)
    actions = np.empty((episodes, HORIZON, ACTION_SIZE), dtype=np.float32)
    rewards = np.empty((episodes, HORIZON), dtype=np.float32)
    with gymnasium.make(ENVIRONMENT) as env:
        for episode in trange(episodes, desc=f"episodes with noise {policy.std}"):
            first_observation, _ = env.reset(seed=int(rng.integers(2**63)))
            observations[episode, 0] = first_observation
            for step in range(HORIZON):
                actions[episode, step] = policy(observations[episode, step], rng)
                next_observation, reward, *_ = env.step(actions[episode, step])
                observations[episode, step + 1] = next_observation
                rewards[episode, step] = reward
    return Rollouts(observations, actions, rewards)


def join(parts: list[Rollouts]) -> Rollouts:
    """Return the episodes of all the parts, in order."""
    return Rollouts(
        observations=np.concatenate([part.observations for part in parts]),
        actions=np.concatenate([part.actions for part in parts]),
        rewards=np.concatenate([part.rewards for part in parts]),
    )
