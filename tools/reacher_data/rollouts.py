"""Whole episodes of a Gaussian policy in Reacher, many at a time.

Gymnasium steps one episode at a time, which is too slow for the reference's data. So this module
steps Gymnasium's own model with MuJoCo's batched `rollout`. A test holds the two equal.
"""

import math
from typing import NamedTuple

import gymnasium
import numpy as np
from mujoco import MjData, MjModel, rollout

from labkit.tasks.features.maps import Pairs
from labkit.tasks.reacher import HORIZON, GaussianActor
from labkit.tasks.reacher.arm import ACTION_SIZE, LINK_LENGTHS, STATE_SIZE

ENVIRONMENT = "Reacher-v5"
GYMNASIUM_BATCH = 50  # environments that step side by side
SUBSTEPS = 2  # MuJoCo's steps in one of Gymnasium's
# The first state is uniform within these limits.
MAX_FIRST_ANGLE = 0.1
MAX_FIRST_SPEED = 0.005
MAX_GOAL_DISTANCE = 0.2
# The columns of MuJoCo's state. The first is the time, and the last two are the goal's speed.
ANGLES, GOAL, SPEEDS = slice(1, 3), slice(3, 5), slice(5, 7)


class Rollouts(NamedTuple):
    observations: np.ndarray  # [episodes, 51, 10]
    actions: np.ndarray  # [episodes, 50, 2], unclipped
    rewards: np.ndarray  # [episodes, 50]


def first_states(episodes: int, rng: np.random.Generator) -> np.ndarray:
    """Return MuJoCo's state at the start of each episode."""
    states = np.zeros((episodes, 9))
    states[:, ANGLES] = rng.uniform(-MAX_FIRST_ANGLE, MAX_FIRST_ANGLE, (episodes, 2))
    states[:, SPEEDS] = rng.uniform(-MAX_FIRST_SPEED, MAX_FIRST_SPEED, (episodes, 2))
    distance = MAX_GOAL_DISTANCE * np.sqrt(rng.uniform(size=episodes))
    direction = rng.uniform(0, 2 * np.pi, episodes)
    states[:, GOAL] = distance[:, None] * np.column_stack([np.cos(direction), np.sin(direction)])
    return states


def observe(states: np.ndarray) -> np.ndarray:
    """Return the observation of each of MuJoCo's states."""
    angles = states[:, ANGLES]
    link_angles = angles.cumsum(axis=1)
    fingertip = np.column_stack(
        [np.cos(link_angles) @ LINK_LENGTHS, np.sin(link_angles) @ LINK_LENGTHS]
    )
    offset = fingertip - states[:, GOAL]
    return np.hstack([np.cos(angles), np.sin(angles), states[:, GOAL], states[:, SPEEDS], offset])


def arm_model() -> MjModel:
    with gymnasium.make(ENVIRONMENT) as env:
        return env.get_wrapper_attr("model")


def step(model: MjModel, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return the next states."""
    controls = np.repeat(actions[:, None], SUBSTEPS, axis=1)
    paths, _ = rollout.rollout(model, MjData(model), states, controls)
    return paths[:, -1]


def roll_out(policy: GaussianActor, episodes: int, rng: np.random.Generator) -> Rollouts:
    """Run the policy for this many episodes, and return them."""
    observations = np.empty((episodes, HORIZON + 1, STATE_SIZE), dtype=np.float32)
    actions = np.empty((episodes, HORIZON, ACTION_SIZE), dtype=np.float32)
    model = arm_model()
    states = first_states(episodes, rng)
    observations[:, 0] = observe(states)
    for t in range(HORIZON):
        actions[:, t] = policy(observations[:, t], rng)
        states = step(model, states, actions[:, t])
        observations[:, t + 1] = observe(states)
    distances = np.linalg.norm(observations[:, 1:, -2:], axis=-1)
    rewards = -distances - np.square(actions).sum(axis=-1)
    return Rollouts(observations, actions, rewards)


def roll_out_in_gymnasium(
    policy: GaussianActor, episodes: int, rng: np.random.Generator
) -> Rollouts:
    """Do what `roll_out` does with Gymnasium itself, to judge results without that simulator."""
    envs = gymnasium.make_vec(ENVIRONMENT, GYMNASIUM_BATCH)
    parts = []
    for _ in range(math.ceil(episodes / GYMNASIUM_BATCH)):
        first_observations, _ = envs.reset(seed=int(rng.integers(2**62)))
        observations, actions, rewards = [first_observations], [], []
        for _ in range(HORIZON):
            actions.append(policy(observations[-1], rng))
            observation, reward, *_ = envs.step(actions[-1])
            observations.append(observation)
            rewards.append(reward)
        parts.append(
            Rollouts(*(np.stack(each, axis=1) for each in (observations, actions, rewards)))
        )
    envs.close()
    return Rollouts(*(array[:episodes] for array in join(parts)))


def join(parts: list[Rollouts]) -> Rollouts:
    """Return the episodes of all the parts, in order."""
    return Rollouts(
        observations=np.concatenate([part.observations for part in parts]),
        actions=np.concatenate([part.actions for part in parts]),
        rewards=np.concatenate([part.rewards for part in parts]),
    )


def pairs_of(episodes: Rollouts, policy: GaussianActor) -> Pairs:
    """Return every step of every episode, one episode after another."""
    observations = episodes.observations[:, :HORIZON].reshape(-1, STATE_SIZE)
    return Pairs(
        observations=observations,
        actions=episodes.actions.reshape(-1, ACTION_SIZE),
        steps=np.tile(np.arange(HORIZON, dtype=np.uint8), len(episodes.actions)),
        means=policy.mean(observations),
    )


def take(pairs: Pairs, rows: np.ndarray | slice) -> Pairs:
    """Return these rows of what `pairs_of` gave."""
    return Pairs(
        pairs.observations[rows], pairs.actions[rows], pairs.steps[rows], means=pairs.means[rows]
    )
