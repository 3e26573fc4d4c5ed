"""Small logs and policies for the tests, and functions that write a log in several forms."""

import ast
import re

import numpy as np
import pandas as pd
import pytest

import labkit as lk
from benchmarks import worlds

GAMMA = 0.9
WORLD, BEHAVIOUR, TARGET = worlds.random_world(0)  # 8 states and 3 actions
LAKE = worlds.frozen_lake()
STATE_VECTORS = np.random.default_rng(1).normal(size=(8, 3))  # a continuous form of each state


def estimate(log, policy=TARGET, **options):
    """Return the estimated return. A continuous log uses linear features, which are fast."""
    task = lk.logged_task(log, policy, GAMMA, **options)
    features = "linear" if "linear" in task.feature_names else None
    return lk.evaluate(task, features=features).expected_return


def without(log, *names):
    return {name: column for name, column in log.items() if name not in names}


def episode_length(episode):
    return len(episode["rewards"])


def flat(episodes, *left_out):
    """Return the episodes as flat arrays, without the columns that are named."""

    def concatenate(name, rows=slice(None)):
        return np.concatenate([episode[name][rows] for episode in episodes])

    log = {
        "observations": concatenate("observations", slice(None, -1)),
        "next_observations": concatenate("observations", slice(1, None)),
        "actions": concatenate("actions"),
        "rewards": concatenate("rewards"),
        "terminals": concatenate("terminations"),
        "timeouts": concatenate("truncations"),
    }
    return without(log, *left_out)


def numbered(episodes, *left_out):
    """Return the episodes as flat arrays that also have an episode id and a step for each row."""
    lengths = [episode_length(episode) for episode in episodes]
    log = flat(episodes)
    log["episode_id"] = np.repeat(np.arange(len(episodes)), lengths)
    log["step"] = np.concatenate([np.arange(length) for length in lengths])
    return without(log, *left_out)


def with_vector_states(episodes):
    """Return WORLD's episodes with each state replaced by its vector."""
    return [
        episode | {"observations": STATE_VECTORS[episode["observations"]]} for episode in episodes
    ]


def states_of_vectors(observations):
    first_column = np.reshape(observations, (-1, 3))[:, :1]
    return abs(first_column - STATE_VECTORS[:, 0]).argmin(axis=1)


def target_on_vectors(observations):
    """Return TARGET's probabilities, as a policy for `with_vector_states`."""
    return TARGET[states_of_vectors(observations)]


def feedback_policy(gain=1.0, noise=0.3, seed=1):
    """Return a policy for `worlds.drifting`: the action is −gain times s₀, plus Gaussian noise."""
    rng = np.random.default_rng(seed)

    def policy(observations):
        return -gain * observations[:, :1] + noise * rng.normal(size=(len(observations), 1))

    return policy


def terminating_episodes(n_episodes):
    """Return episodes of `worlds.drifting` that terminate at |s| > 1.2, or are cut at 12 steps."""
    time_limit = 12
    log = worlds.drifting(n_episodes, time_limit, size=1, gain=0.1, noise=1.0)
    episodes = []
    for rows in np.arange(n_episodes * time_limit).reshape(n_episodes, time_limit):
        is_outside = abs(log["next_observations"][rows, 0]) > 1.2
        length = is_outside.argmax() + 1 if is_outside.any() else time_limit
        rows = rows[:length]
        last_observation = log["next_observations"][rows[-1]]
        episode = {
            "observations": np.vstack([log["observations"][rows], last_observation]),
            "actions": log["actions"][rows],
            "rewards": log["rewards"][rows],
            "terminations": is_outside[:length],
            "truncations": np.arange(length) == time_limit - 1,
        }
        episodes.append(episode)
    return episodes


def table(episodes, *left_out):
    """Return the episodes as a data frame with a row for each step, and their ids and steps."""
    return pd.DataFrame(numbered(episodes, *left_out))


def refusal(log, policy=TARGET, **options):
    """Return the message of the error that the log gets."""
    with pytest.raises(ValueError) as caught:
        lk.logged_task(log, policy, GAMMA, **options)
    return str(caught.value)


def offered_lines(message):
    """Return each of a message's `columns={…}`, as a user would get it by pasting."""
    return [ast.literal_eval(line) for line in re.findall(r"columns=(\{.*\})", str(message))]


def suggested_columns(message, which=0):
    return offered_lines(message)[which]
