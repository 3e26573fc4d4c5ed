"""A policy that only samples: the noise of its draws is in the intervals and in the leads."""

import numpy as np
import pytest
from pytest import approx

import labkit as lk
from benchmarks import worlds
from labkit.ope.logs.policy import sampled_table
from tests.support.log_builders import BEHAVIOUR, TARGET, WORLD, feedback_policy

CLIFF = worlds.toy_text("CliffWalking")
CLIFF_LOG = CLIFF.log(CLIFF.greedy(0.5, 0.9), 300, 100, 0)
CAREFUL = CLIFF.greedy(0.1, 0.9)


def sampler(table, seed):
    rng = np.random.default_rng(seed)
    thresholds = table.cumsum(axis=1)[:, :-1]
    return lambda states: (rng.random((len(states), 1)) > thresholds[states]).sum(axis=1)


@pytest.mark.parametrize(
    ("log", "make_policy", "features"),
    [
        (CLIFF_LOG, lambda seed: sampler(CAREFUL, seed), None),
        (worlds.drifting(100, 10, 1, 0.5, 0.6), lambda seed: feedback_policy(seed=seed), "linear"),
    ],
    ids=["discrete", "continuous"],
)
def test_a_policy_clearly_beats_its_twin_about_one_time_in_twenty(log, make_policy, features):
    scores = []
    for seed in range(60):
        policy = make_policy(seed)
        ranking = lk.compare(log, {"a": policy, "b": policy}, 0.9, features=features)
        lead, low, high = ranking.difference("a", "b")
        scores.append(lead / ((high - low) / 2))
    assert np.sum(np.abs(scores) > 1) <= 8  # at 5%, there are more in under 1 case in 300
    assert np.std(scores) == approx(1 / 1.96, rel=0.3)  # so the interval is not merely wide


@pytest.mark.parametrize(("gamma", "horizon"), [(0.9, None), (1, 6), (1, None)])
def test_the_standard_error_matches_the_scatter_over_draws(gamma, horizon):
    log = WORLD.log(BEHAVIOUR, 300, 6, 0)
    exact = lk.evaluate(lk.logged_task(log, TARGET, gamma, horizon)).expected_return
    scores = []
    for seed in range(40):
        task = lk.logged_task(log, sampler(TARGET, seed), gamma, horizon)
        error = task.effective_horizon * task.checked_value - exact
        scores.append(error / sampled_table.standard_error(task))
    assert np.sqrt(np.mean(np.square(scores))) == approx(1, rel=0.3)


def test_the_second_round_of_draws_goes_where_it_matters(monkeypatch):
    task = lk.logged_task(CLIFF_LOG, sampler(CAREFUL, 0), 0.9)
    assert "estimated from its draws" in lk.evaluate(task).note
    monkeypatch.setattr(sampled_table, "MIN_TOTAL_DRAWS", int(task.dataset.n_draws.sum()))
    monkeypatch.setattr(sampled_table, "SECOND_ROUND_DRAWS", 0)
    shared_evenly = lk.logged_task(CLIFF_LOG, sampler(CAREFUL, 0), 0.9)
    assert sampled_table.standard_error(task) < 0.6 * sampled_table.standard_error(shared_evenly)


def test_a_deterministic_function_has_no_such_noise():
    best = TARGET.argmax(axis=1)
    log = WORLD.log(BEHAVIOUR, 300, 40, 0)
    by_function = lk.evaluate(lk.logged_task(log, lambda states: best[states], 0.9))
    assert by_function.interval == lk.evaluate(lk.logged_task(log, np.eye(3)[best], 0.9)).interval
