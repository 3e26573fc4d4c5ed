"""`from_gymnasium`, against the environments' own transition tables."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

import labkit as lk
from benchmarks import worlds


def make_newest(name):
    versions = [env_id for env_id in gymnasium.registry if env_id.startswith(f"{name}-v")]
    return gymnasium.make(max(versions))


def expected_return(env, policy, gamma, transform=lambda reward: reward):
    """Return the expected discounted sum of the transformed rewards, until termination."""
    n_states = len(policy)
    P = np.zeros((n_states, n_states))
    rewards = np.zeros(n_states)
    for state, action in np.ndindex(*policy.shape):
        for probability, next_state, reward, terminated in env.unwrapped.P[state][action]:
            weight = policy[state, action] * probability
            rewards[state] += weight * transform(reward)
            if not terminated:
                P[state, next_state] += weight
    state_values = np.linalg.solve(np.eye(n_states) - gamma * P, rewards)
    return env.unwrapped.initial_state_distrib @ state_values


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
@pytest.mark.parametrize("name", ["FrozenLake", "CliffWalking", "Taxi"])
def test_toy_text_returns(name, gamma):
    env = make_newest(name)
    rng = np.random.default_rng(0)
    policy = rng.dirichlet(np.full(env.action_space.n, 9), env.observation_space.n)
    expected = expected_return(env, policy, gamma)
    if gamma == 1:  # the reward per step is an episode's reward over its length
        episode_length = expected_return(env, policy, gamma=1, transform=lambda _: 1)
        expected /= episode_length
    task = lk.from_gymnasium(env, policy, 0.5).at(gamma)
    assert task.true_return == pytest.approx(expected)
    assert lk.evaluate(task).expected_return == pytest.approx(expected, abs=1e-9)


def test_an_environment_with_no_table_and_a_policy_of_the_wrong_shape_are_refused():
    with pytest.raises(TypeError, match="logged_task"):
        lk.from_gymnasium(make_newest("CartPole"), [[1]], 0.9)
    with pytest.raises(ValueError, match="S = 16, A = 4"):
        lk.from_gymnasium(make_newest("FrozenLake"), worlds.lake_policy(0.1).T, 0.9)


def test_reward_wrappers_are_applied():
    env = make_newest("FrozenLake")
    policy = worlds.lake_policy(0.1)
    scaled = gymnasium.wrappers.TransformReward(env, lambda reward: 5 * reward - 1)
    clipped = gymnasium.wrappers.ClipReward(scaled, -2, 2)
    expected = expected_return(env, policy, 0.9, lambda reward: min(5 * reward - 1, 2))
    assert lk.from_gymnasium(clipped, policy, 0.9).true_return == pytest.approx(expected)


class StepCost(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward - 1


@pytest.mark.parametrize(
    "wrap",
    [
        StepCost,
        gymnasium.wrappers.NormalizeReward,
        lambda env: gymnasium.wrappers.TransformAction(env, lambda action: 3 - action, None),
        lambda env: gymnasium.wrappers.TransformReward(env, np.random.default_rng(0).normal),
    ],
)
def test_any_other_wrapper_is_refused_by_name(wrap):
    env = wrap(make_newest("FrozenLake"))
    outer = gymnasium.wrappers.RecordEpisodeStatistics(env)
    with pytest.raises(ValueError, match=f"wrapper {type(env).__name__} .*unwrapped"):
        lk.from_gymnasium(outer, worlds.lake_policy(0.1), 0.9)


@pytest.mark.parametrize(("gamma", "expected"), [(0.5, 3 + 0.5 * 4), (1, (3 + 4) / 2)])
def test_an_older_table_with_isd_and_missing_actions(gamma, expected):
    table = {0: {0: [(1, 1, 3, False)]}, 1: {0: [], 1: [(1, 2, 4, True)]}, 2: {}}
    env = SimpleNamespace(P=table, isd=[1, 0, 0])
    task = lk.from_gymnasium(env, [[1, 0], [0, 1], [0, 0]], gamma)
    assert task.true_return == pytest.approx(expected)
