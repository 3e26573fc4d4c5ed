"""What a policy may take and return."""

import numpy as np
import pytest

import labkit as lk
from tests.support.log_builders import (
    BEHAVIOUR,
    GAMMA,
    TARGET,
    WORLD,
    estimate,
    flat,
    refusal,
    states_of_vectors,
    target_on_vectors,
    with_vector_states,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
EPISODES = WORLD.log(BEHAVIOUR, 400, 30, 0)
REFERENCE = estimate(EPISODES)


def test_probabilities_are_used_exactly_on_discrete_states():
    assert estimate(EPISODES, lambda states: TARGET[states]) == pytest.approx(REFERENCE, rel=1e-12)


def test_probabilities_are_used_exactly_on_continuous_states():
    def tabular_features(observations, actions):
        return np.eye(24)[3 * states_of_vectors(observations) + actions]

    task = lk.logged_task(with_vector_states(EPISODES), target_on_vectors, GAMMA)
    value = lk.solve(task, tabular_features, ridge=0).value
    assert value / (1 - GAMMA) == pytest.approx(REFERENCE, rel=1e-4)


def test_a_policy_may_return_a_tuple_of_three():
    assert estimate(EPISODES, lambda states: (TARGET[states], [], {})) == pytest.approx(REFERENCE)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_a_policy_is_called_in_one_way_only(shape):
    batches = []

    def needs_two_axes(states):
        batches.append(states.shape)
        return TARGET[states[:, 0]]

    log = [each | {"observations": each["observations"].reshape(shape)} for each in EPISODES]
    with pytest.raises(IndexError, match=r"a NumPy array of shape \(61,\)"):
        estimate(log, needs_two_axes)
    assert batches == [(61,)]


@pytest.mark.parametrize("first_state", [0, 1])
def test_ids_that_start_at_one(first_state):
    # The states are reversed, so the first id is the terminal state's, and is never logged.
    last_state = 7 + first_state
    episodes = []
    for episode in EPISODES:
        states = last_state - episode["observations"]
        episodes.append(episode | {"observations": states, "actions": episode["actions"] + 1})

    found = estimate(episodes, lambda states: TARGET[last_state - states])
    assert found == pytest.approx(REFERENCE)
    if first_state == 1:
        assert estimate(episodes, TARGET[::-1]) == pytest.approx(REFERENCE)
    else:
        assert "states' may too" in refusal(episodes, TARGET[::-1])
        found = estimate(episodes, TARGET[::-1], skip_checks=["policy_table"])
        assert found == pytest.approx(REFERENCE)


def test_a_contextual_bandit_with_many_actions():
    rng = np.random.default_rng(0)
    action_rewards = rng.random(80)
    actions = rng.integers(80, size=4000)
    log = {
        "context": rng.normal(size=(4000, 2)),
        "action": actions,
        "reward": action_rewards[actions],
        "done": np.ones(4000),
    }
    best_actions = np.argsort(action_rewards)[-8:]
    found = estimate(log, lambda contexts: rng.choice(best_actions, len(contexts)))
    assert found == pytest.approx(action_rewards[best_actions].mean(), rel=0.01)


def test_a_draw_that_a_batch_shares_is_noticed():
    rng = np.random.default_rng(0)

    def epsilon_greedy(states, n_draws):
        explores = rng.random(n_draws) < 0.05
        return np.where(explores, rng.integers(3, size=len(states)), states % 3)

    expected = estimate(EPISODES, lambda states: epsilon_greedy(states, n_draws=len(states)))
    with pytest.warns(UserWarning, match="shares one random draw across a whole batch"):
        found = estimate(EPISODES, lambda states: epsilon_greedy(states, n_draws=1))
    assert found == pytest.approx(expected, rel=0.01)


def test_a_table_with_a_row_for_each_logged_step():
    log = flat(EPISODES)
    assert "cannot be a table over these states" in refusal(log, TARGET[log["observations"]])


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (TARGET.T, r"shape \(3, 8\), read as \[states, actions\]"),
        (lambda states: 2 * TARGET[states], "probabilities.* sums to 2"),
        (lambda states: np.full((len(states), 2), 0.5), r"actions\[\d+\].* is 2.*from 0 to 1"),
        (lambda state: TARGET[state].argmax(), "one at a time, with no batch dimension"),
        (lambda states: ({}, states), "tuple's first item"),
    ],
)
def test_an_error_says_what_was_expected(policy, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lk.logged_task(EPISODES, policy, GAMMA)
