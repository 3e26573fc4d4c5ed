"""Pairs that a discrete log lacks, absorbing states, and tables too large to factorise."""

import numpy as np
import pytest

import labkit as lk
from benchmarks import tables
from tests.support.log_builders import TARGET, WORLD


@pytest.mark.quick
def test_an_unlogged_pair_takes_its_states_mean_and_the_interval_spans_its_possible_rewards():
    actions = [0, 1, 1, 1] * 100  # action 2 is never logged
    log = {"observations": [0] * 400, "actions": actions, "rewards": actions}
    log["terminals"] = [1] * 400
    task = lk.logged_task(log, [[0.2, 0.4, 0.4]], 0.9)
    report = lk.evaluate(task)
    assert report.expected_return == pytest.approx(0.4 + 0.4 * np.mean(actions))
    assert report.interval == pytest.approx((0.4, 0.8))
    assert "40.0% of its episodes" in report.warnings[0]
    assert lk.solve(task).value == pytest.approx(report.value)


@pytest.mark.parametrize(("gamma", "horizon"), [(0.9, None), (0.9, 5), (1, 5)])
@pytest.mark.parametrize("unlogged_reward", [0, 1])
def test_the_interval_covers_the_truth_whatever_the_unlogged_action_pays(
    gamma, horizon, unlogged_reward
):
    is_unlogged = np.arange(3)[:, None] == 2
    world = WORLD._replace(rewards=np.where(is_unlogged, unlogged_reward, WORLD.rewards))
    behaviour = np.tile([0.5, 0.5, 0], (8, 1))
    episodes = world.log(behaviour, 1000, horizon or 40, 0)
    low, high = lk.evaluate(lk.logged_task(episodes, TARGET, gamma, horizon)).interval
    true_return = world.exact(TARGET, gamma, horizon or 300)
    largest_possible = horizon or 10
    assert 0 < low < true_return < high < largest_possible


@pytest.mark.parametrize("n_absorbing", [1, 2])
def test_absorbing_states_at_gamma_one_give_the_total_reward_in_a_message(n_absorbing):
    from_state_2 = [0, 1, 0] if n_absorbing == 1 else [0, 0, 1]
    transitions = np.array([[0.6, 0.3, 0.1], [0, 1, 0], from_state_2])[:, None]
    rewards = np.zeros((3, 1, 3))
    rewards[0, 0, 1] = 1  # only the move from state 0 to state 1 pays
    model = (transitions, rewards, np.ones((3, 1)), [1, 0, 0])
    assert lk.finite_task(*model, gamma=0.999999).true_return == pytest.approx(0.75, rel=1e-5)
    try:
        (message,) = lk.evaluate(lk.finite_task(*model, gamma=1)).warnings
    except ValueError as error:  # with two absorbing states, no stationary distribution is unique
        message = str(error)
    assert "absorbing" in message
    assert "is 0.75." in message
    assert "gamma=0.999999" in message


def test_a_log_that_ends_in_an_absorbing_state_at_gamma_one():
    log = {
        "observations": [0, 1, 1] * 30,
        "actions": [0] * 90,
        "rewards": [1, 0, 0] * 30,
        "terminals": [0] * 90,
        "timeouts": [0, 0, 1] * 30,
    }
    report = lk.evaluate(lk.logged_task(log, [[1], [1]], gamma=1))
    assert "absorbing" in " ".join(report.warnings)


@pytest.mark.parametrize("gamma", [0.99, 1])
@pytest.mark.parametrize("mixes_quickly", [True, False])
def test_a_large_table_is_solved_exactly(gamma, mixes_quickly):
    n_states = 700
    transitions, rewards, policy, start = tables.random_model(n_states, 2)
    if not mixes_quickly:  # a random walk around a ring
        forward = np.roll(np.eye(n_states), 1, axis=1)
        backward = np.roll(np.eye(n_states), -1, axis=1)
        transitions = np.stack([forward, backward], axis=1)
        policy = np.tile([0.6, 0.4], (n_states, 1))
    task = lk.finite_task(transitions, rewards, policy, start, gamma)
    assert lk.solve(task).ratio == pytest.approx(task.true_ratio, abs=1e-7)


def test_sizes_past_the_limits_are_refused_before_anything_is_allocated():
    transitions = np.broadcast_to(1 / 18_000, (18_000, 4, 18_000))
    with pytest.raises(ValueError, match="18,000 states, and the limit is 5,000"):
        lk.finite_task(transitions, None, None, None, 0.9)

    log = dict.fromkeys(("actions", "rewards", "terminals"), np.zeros(50_000))
    log["observations"] = np.broadcast_to(np.uint8(0), (50_000, 84, 84))
    for episodes in (log, [log]):
        with pytest.raises(ValueError, match="7,056 numbers, and the limit is 4,000"):
            lk.logged_task(episodes, lambda observations: 0, 0.9)
