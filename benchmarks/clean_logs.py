"""Logs with nothing wrong in them, from many kinds of task, and in many sizes and forms."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks import worlds
from benchmarks.worlds import Episode

Columns = dict[str, np.ndarray]
Rng = np.random.Generator

MAX_ROWS = 40_000
POOL_STEPS = 20_000  # that each Gymnasium task is run for. A log is a sample of those episodes
GYMNASIUM_TIME_LIMITS = {
    "FrozenLake": 30,
    "Taxi": 50,
    "CliffWalking": 40,
    "Blackjack": 10,
    "CartPole": 30,
    "Pendulum": 50,
    "MountainCar": 60,
    "Acrobot": 50,
    "Reacher": 50,
    "Hopper": 40,
    "HalfCheetah": 50,
}


def _as_episode(states: Any, actions: Any, rewards: Any, terminated: bool) -> Episode:
    is_last = np.arange(len(actions)) == len(actions) - 1
    return {
        "observations": np.array(states),
        "actions": np.array(actions),
        "rewards": np.array(rewards, dtype=float),
        "terminations": is_last & terminated,
        "truncations": is_last & (not terminated),
    }


@cache
def _pool(name: str) -> list[Episode]:
    env = worlds.newest_version(name)
    env.action_space.seed(0)
    episodes: list[Episode] = []
    n_steps = 0
    while n_steps < POOL_STEPS:
        states = [env.reset(seed=len(episodes))[0]]
        actions = []
        rewards = []
        terminated = False
        while not terminated and len(actions) < GYMNASIUM_TIME_LIMITS[name]:
            actions.append(env.action_space.sample())
            state, reward, terminated, _, _ = env.step(actions[-1])
            states.append(state)
            rewards.append(reward)
        episodes.append(_as_episode(states, actions, rewards, terminated))
        n_steps += len(actions)
    return episodes


def gymnasium_task(name: str, count: int, rng: Rng) -> list[Episode]:
    """Return episodes of random actions."""
    pool = _pool(name)
    return [pool[index] for index in rng.permutation(len(pool))[:count]]


def random_mdp(count: int, rng: Rng) -> list[Episode]:
    """Return episodes of a random finite MDP. It may be sticky, sparse, or never terminate."""
    n_states = rng.choice([2, 3, 8, 30, 100])
    n_actions = rng.integers(2, 6)
    transitions = rng.dirichlet(np.full(n_states, rng.choice([0.1, 1])), (n_states, n_actions))
    stickiness = rng.choice([0, 0.5, 0.9])
    transitions = (1 - stickiness) * transitions + stickiness * np.eye(n_states)[:, None]
    rewards = rng.random(transitions.shape)
    rewards *= rewards > rng.choice([0, 0.9])
    terminal = (np.arange(n_states) == n_states - 1) & (rng.random() < 0.5)
    start = rng.dirichlet(np.full(n_states, rng.choice([0.01, 1]))) * ~terminal
    start[0] += 1 - start.sum()
    behaviour = rng.dirichlet(np.full(n_actions, rng.choice([0.5, 5])), n_states)
    world = worlds.World(transitions, rewards, terminal, start)
    return world.log(behaviour, count, rng.choice([3, 10, 40]), rng)


def linear_system(count: int, rng: Rng) -> list[Episode]:
    """Return episodes of a random linear system under noisy feedback. It may rotate or flip."""
    size = rng.choice([1, 2, 5, 12])
    rotation, _ = np.linalg.qr(rng.normal(size=(size, size)))
    dynamics = rng.choice([0, 0.6, 0.95]) * (rotation if rng.random() < 0.5 else np.eye(size))
    effect = rng.choice([0, 0.3]) * rng.normal(size=size)
    noise = rng.choice([0.01, 0.3])
    bound = rng.choice([1.5, np.inf])
    limit = rng.choice([5, 20, 60])
    action_noise = rng.choice([0.1, 1])
    episodes = []
    for _ in range(count):
        states = [rng.uniform(-1, 1, size)]
        actions: list[np.ndarray] = []
        while abs(states[-1][0]) < bound and len(actions) < limit:
            actions.append(np.tanh(-states[-1][:1]) + action_noise * rng.normal(size=1))
            states.append(dynamics @ states[-1] + effect * actions[-1] + rng.normal(0, noise, size))
        rewards = -np.square(states)[:-1, 0] - 0.1 * np.square(actions)[:, 0]
        episodes.append(_as_episode(states, actions, rewards, abs(states[-1][0]) >= bound))
    return episodes


def wearing_machine(count: int, rng: Rng) -> list[Episode]:
    """Return episodes in which a repair jumps back to a first state, as a reset would."""
    is_discrete = rng.random() < 0.5
    episodes = []
    for _ in range(count):
        wear = [0.0]
        actions = []
        for _ in range(30):
            actions.append(int(rng.random() < 0.05 + 0.02 * wear[-1]))
            added = rng.poisson(0.7) if is_discrete else rng.exponential(0.7)
            wear.append(0.0 if actions[-1] else wear[-1] + added)
        rewards = -np.array(wear[:-1]) - 5 * np.array(actions)
        episodes.append(_as_episode(wear, actions, rewards, terminated=False))
    return episodes


FAMILIES: dict[str, list[Callable[[int, Rng], list[Episode]]]] = {
    "random MDPs": [random_mdp],
    "linear systems": [linear_system],
    "machines": [wearing_machine],
    "Gymnasium": [partial(gymnasium_task, name) for name in GYMNASIUM_TIME_LIMITS],
}


def _censored(episode: Episode, rng: Rng) -> Episode:
    """Return the episode, cut at a random step if it lasts so long."""
    length = rng.integers(1, 60)
    if length >= len(episode["rewards"]):
        return episode
    states, actions, rewards = (episode[name] for name in ("observations", "actions", "rewards"))
    return _as_episode(states[: length + 1], actions[:length], rewards[:length], terminated=False)


def random_episodes(family: str, rng: Rng) -> list[Episode]:
    """Return 5 to 2,000 episodes of one task. In a fifth of the logs they are cut at random."""
    tasks = FAMILIES[family]
    episodes = tasks[rng.integers(len(tasks))](int(5 * 400 ** rng.random()), rng)
    if rng.random() < 0.2:
        episodes = [_censored(episode, rng) for episode in episodes]
    n_rows = np.cumsum([len(episode["rewards"]) for episode in episodes])
    return episodes[: np.searchsorted(n_rows, MAX_ROWS)]


def as_table(episodes: list[Episode]) -> Columns:
    """Return the episodes as flat arrays, with every column that a table may have."""

    def joined(name: str, rows: slice = slice(None)) -> np.ndarray:
        return np.concatenate([episode[name][rows] for episode in episodes])

    lengths = [len(episode["rewards"]) for episode in episodes]
    return {
        "observations": joined("observations", slice(-1)),
        "next_observations": joined("observations", slice(1, None)),
        "actions": joined("actions"),
        "rewards": joined("rewards"),
        "terminals": joined("terminations"),
        "timeouts": joined("truncations"),
        "episode_id": np.repeat(np.arange(len(lengths)), lengths),
        "step": np.concatenate([np.arange(length) for length in lengths]),
    }


def _harmless_columns(table: Columns, rng: Rng) -> Columns:
    n_rows = len(table["rewards"])
    episode = table["episode_id"]
    first_number = table["observations"].reshape(n_rows, -1)[:, 0]
    columns = {
        "noise": rng.normal(size=n_rows),
        "server": rng.choice(["east", "west"], n_rows),
        "audited": rng.random(n_rows) < 0.02,
        "age": rng.integers(18, 80, episode[-1] + 1)[episode],
        "member": rng.integers(2, size=episode[-1] + 1)[episode],
        "embedding": rng.normal(size=(n_rows, 4)),
        "row": np.arange(n_rows),
        "day": table["step"],
        "level": 2.0 * first_number + 1,
        "size": abs(first_number),
    }
    return {str(name): columns[name] for name in rng.choice(list(columns), 3, replace=False)}


def _as_buffer(table: Columns, episode: np.ndarray, width: int) -> Columns:
    """Return the table as [steps, environments]. Each environment runs every few episodes."""
    lines = [np.flatnonzero(episode % width == index) for index in range(width)]
    rows = np.column_stack([line[: min(map(len, lines))] for line in lines])
    return {name: column[rows] for name, column in table.items()}


FORMS = ("a list of episodes", "flags", "ids", "ids and steps, shuffled", "a buffer")


def in_form(form: str, episodes: list[Episode], rng: Rng) -> Any:
    """Return the episodes as a log. Half have next observations, and half have unused columns."""
    table = as_table(episodes)
    episode = table["episode_id"]
    if rng.random() < 0.5:
        table |= _harmless_columns(table, rng)
    if rng.random() < 0.5:
        del table["next_observations"]
    if form == "ids and steps, shuffled":
        order = rng.permutation(len(episode))
        return {name: column[order] for name, column in table.items()}
    del table["step"]
    if form == "ids":
        return {name: column for name, column in table.items() if name != "timeouts"}
    del table["episode_id"]
    if form == "a list of episodes":
        pieces = np.split(np.arange(len(episode)), np.flatnonzero(np.diff(episode)) + 1)
        return [{name: column[rows] for name, column in table.items()} for rows in pieces]
    return (
        _as_buffer(table, episode, min(4, len(episodes) // 4 or 1)) if form == "a buffer" else table
    )
