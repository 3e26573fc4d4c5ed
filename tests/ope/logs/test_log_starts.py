"""`starts=`: independent transitions, with a separate sample of first states."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import labkit as lk
from benchmarks import worlds
from tests.support.log_builders import (
    BEHAVIOUR,
    GAMMA,
    TARGET,
    WORLD,
    estimate,
    feedback_policy,
    flat,
    suggested_columns,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CHAIN = lk.boyan_chain(GAMMA)


def chain_transitions(n, rng):
    states = rng.choice(13, size=n, p=np.arange(1, 14) / 91)
    actions = rng.integers(2, size=n)
    next_states = CHAIN.transitions[states, actions].argmax(axis=1)
    return {"s": states, "a": actions, "r": CHAIN.rewards[states, actions], "sp": next_states}


def test_the_estimate_is_the_mean_value_of_the_starts():
    log = chain_transitions(2000, np.random.default_rng(0))  # the chain is deterministic
    values = np.linalg.solve(
        np.eye(13) - GAMMA * np.einsum("sa,sat->st", CHAIN.policy, CHAIN.transitions),
        (CHAIN.policy * CHAIN.rewards).sum(axis=1),
    )
    starts = [12, 12, 3, 7] * 10
    assert estimate(log, CHAIN.policy, starts=starts) == approx(values[starts].mean())


def test_the_interval_counts_the_sampling_error_of_the_starts():
    n_covered = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        log = chain_transitions(4000, rng)  # enough to show every pair
        task = lk.logged_task(log, CHAIN.policy, GAMMA, starts=rng.integers(13, size=40))
        low, high = lk.evaluate(task).interval
        assert high - low < 0.6 * abs(CHAIN.true_return)
        n_covered += low < CHAIN.true_return < high
    assert n_covered >= 52


def test_shuffled_steps_and_their_starts_give_the_episodes_estimate():
    episodes = WORLD.log(BEHAVIOUR, 300, 6, seed=0)
    log = pd.DataFrame(flat(episodes)).sample(frac=1, random_state=0)
    starts = [episode["observations"][0] for episode in episodes]
    assert estimate(log, starts=starts) == approx(estimate(episodes))
    ranking = lk.compare(log, {"new": TARGET, "old": BEHAVIOUR}, GAMMA, starts=starts)
    assert ranking.reports["new"].expected_return == approx(estimate(episodes))
    assert f"{len(log):,} separate transitions" in repr(ranking)


def test_starts_replace_the_first_states_of_a_list_of_episodes():
    episodes = WORLD.log(BEHAVIOUR, 5000, 6, seed=0)
    state = np.flatnonzero(~WORLD.terminal)[-1]
    exact = WORLD._replace(start=np.eye(8)[state]).exact(TARGET, GAMMA)
    low, high = lk.evaluate(lk.logged_task(episodes, TARGET, GAMMA, starts=[state])).interval
    assert low < exact < high
    assert not low < WORLD.exact(TARGET, GAMMA) < high


def test_continuous_transitions_in_several_columns():
    arrays = worlds.drifting(500, 20, size=2, gain=0.5, noise=0.6)
    log = pd.DataFrame({"action": arrays["actions"][:, 0], "reward": arrays["rewards"]})
    log[["x", "y"]] = arrays["observations"]
    log[["x2", "y2"]] = arrays["next_observations"]
    starts = log[["y", "x"]].iloc[::20]
    columns = {"observations": ["x", "y"], "next_observations": ["x2", "y2"]}
    found = estimate(
        log.sample(frac=1, random_state=0), feedback_policy(), columns=columns, starts=starts
    )
    assert found == approx(estimate(arrays, feedback_policy()), rel=0.03)


def test_without_starts_independent_transitions_are_refused():
    log = chain_transitions(500, np.random.default_rng(0)) | {"done": np.zeros(500)}
    with pytest.raises(ValueError, match=r"independent transitions, pass .* starts="):
        lk.logged_task(log, CHAIN.policy, GAMMA)


def test_starts_ask_for_the_next_observations():
    log = chain_transitions(500, np.random.default_rng(0))
    expected = estimate(log, CHAIN.policy, starts=range(13))
    log["after"] = log.pop("sp")
    with pytest.raises(ValueError, match="each row needs its next observation") as caught:
        lk.logged_task(log, CHAIN.policy, GAMMA, starts=range(13))
    assert suggested_columns(caught.value) == {"next_observations": ...}
    columns = {"next_observations": "after"}
    assert estimate(log, CHAIN.policy, starts=range(13), columns=columns) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"starts": []}, "starts must have a row for each first observation"),
        ({"starts": [[1, 2], [3, 4]]}, "starts must have a row for each first observation"),
        ({"starts": [1, np.nan]}, r"starts\[1\]"),
        ({"starts": [1, 40]}, r"starts\[1\] is 40"),
        ({"starts": ["one"]}, "starts holds text, but s holds numbers"),
        ({"starts": np.full(13, 1 / 13)}, "starts"),
        ({"starts": [1], "horizon": 5}, "no steps to count"),
    ],
)
def test_bad_starts_are_named(options, message):
    log = chain_transitions(500, np.random.default_rng(0))
    with pytest.raises((ValueError, TypeError), match=message):
        lk.logged_task(log, CHAIN.policy, GAMMA, **options)
