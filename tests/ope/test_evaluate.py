"""`evaluate` on logs whose true return is known: its estimate, its interval and its warnings."""

from dataclasses import replace

import numpy as np
import pytest

import labkit as lk
from benchmarks import worlds
from labkit.ope.estimators.closed_form import closed_form
from labkit.ope.estimators.shared_fit import SharedFit
from labkit.ope.report.interval import bootstrap_margins
from labkit.solvers.exact import limit_weights
from tests.support.log_builders import (
    BEHAVIOUR,
    LAKE,
    TARGET,
    WORLD,
    feedback_policy,
    target_on_vectors,
    terminating_episodes,
    with_vector_states,
)

pytestmark = pytest.mark.usefixtures("brief_fitting")

DRIFTING_RETURN = worlds.drifting_return(gain=1.0, noise=0.3, gamma=0.9)  # of `feedback_policy()`


def assert_accurate(report, truth):
    """Check that the error is less than the interval's width, and that this is under 10%."""
    low, high = report.interval
    assert abs(report.expected_return - truth) < high - low < 0.1 * abs(truth)


def target_episode_length():
    """Return the expected length of the target policy's episodes in WORLD."""
    one_per_step = WORLD._replace(rewards=np.ones_like(WORLD.rewards))
    return one_per_step.exact(TARGET, 1)


@pytest.mark.quick
@pytest.mark.parametrize(("terminated", "expected"), [(True, 1), (False, 10)])
def test_a_termination_ends_the_rewards_and_a_truncation_does_not(terminated, expected):
    episode = {
        "observations": [0, 0],
        "actions": [0],
        "rewards": [1],
        "terminations": [terminated],
        "truncations": [not terminated],
    }
    report = lk.evaluate(lk.logged_task([episode] * 5, [[1]], 0.9))
    assert report.expected_return == pytest.approx(expected)
    assert report.weights.mean() == pytest.approx(expected / 10)


@pytest.mark.quick
@pytest.mark.parametrize("time_limit", [3, 60])
def test_the_return_is_right_however_early_episodes_are_cut(time_limit):
    task = lk.logged_task(WORLD.log(BEHAVIOUR, 4000, time_limit, 0), TARGET, 0.9)
    report = lk.evaluate(task)
    assert_accurate(report, WORLD.exact(TARGET, 0.9))
    assert not report.warnings
    assert lk.solve(task).value == pytest.approx(report.value)


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_a_horizon_is_part_of_the_task(gamma):
    task = lk.logged_task(WORLD.log(BEHAVIOUR, 4000, 5, 0), TARGET, gamma, horizon=5)
    assert_accurate(lk.evaluate(task), WORLD.exact(TARGET, gamma, horizon=5))


def test_a_table_with_a_long_horizon_has_enough_data_at_each_step():
    episodes = LAKE.log(worlds.lake_policy(0.5), 3000, 100, 0)
    target = worlds.lake_policy(0.2)
    report = lk.evaluate(lk.logged_task(episodes, target, gamma=1, horizon=100))
    assert report.expected_return == pytest.approx(LAKE.exact(target, 1, horizon=100), rel=0.15)
    rewards = np.concatenate([episode["rewards"] for episode in episodes])
    assert np.mean(report.weights * rewards) == pytest.approx(report.value)


def test_at_gamma_one_the_answer_is_the_reward_per_step():
    report = lk.evaluate(lk.logged_task(WORLD.log(BEHAVIOUR, 2000, 60, 0), TARGET, gamma=1))
    assert_accurate(report, WORLD.exact(TARGET, 1) / target_episode_length())
    assert "reward per step" in repr(report)


@pytest.mark.parametrize("features", ["linear", "learned"])
@pytest.mark.parametrize(("gamma", "horizon"), [(0.9, None), (0.9, 5), (1, 5), (1, None)])
def test_continuous_states_with_terminations(gamma, horizon, features):
    episodes = with_vector_states(WORLD.log(BEHAVIOUR, 3000, horizon or 30, 0))
    rng = np.random.default_rng(0)

    def sample_actions(observations):
        thresholds = target_on_vectors(observations).cumsum(axis=1)[:, :-1]
        return (thresholds < rng.random((len(observations), 1))).sum(axis=1)

    task = lk.logged_task(episodes, sample_actions, gamma, horizon)
    report = lk.evaluate(task, features=features)
    truth = WORLD.exact(TARGET, gamma, horizon or 3000)
    if gamma == 1 and horizon is None:
        truth /= target_episode_length()
    assert_accurate(report, truth)
    for name, estimate in report.estimates.items():
        assert estimate == pytest.approx(truth, rel=0.1), name


def test_continuous_control_is_far_nearer_than_the_naive_estimate():
    log = worlds.drifting(2000, 30, size=1, gain=0.3, noise=0.8)
    report = lk.evaluate(lk.logged_task(log, feedback_policy(), 0.9))
    naive_error = abs(report.naive_return - DRIFTING_RETURN)
    assert abs(report.expected_return - DRIFTING_RETURN) < 0.2 * naive_error


def closed_form_estimate(episodes, policy, features=None):
    """Return the closed form's return and influence function, at γ = 0.9 and the default ridge."""
    task = lk.logged_task(episodes, policy, 0.9)
    ridge = task.default_settings(task.check_features(features)).ridge
    inputs = SharedFit(task, task.feature_matrix(features), ridge)
    return closed_form(inputs)


@pytest.mark.quick
def test_influences_match_refitting_with_an_episode_counted_again():
    episodes = WORLD.log(BEHAVIOUR, 2000, 60, 0)
    estimate = closed_form_estimate(episodes, TARGET)
    changes = []
    for episode in episodes[:5]:
        refitted = closed_form_estimate([*episodes, episode], TARGET)
        changes.append(refitted.expected_return - estimate.expected_return)
    assert changes == pytest.approx(estimate.influence[:5], abs=0.03 * np.abs(changes).max())


def value_without_episode(task, matrix, ridge, episode):
    """Return the closed form's value when the episode's steps and first pairs have no weight."""
    dataset = task.dataset
    is_kept = np.arange(dataset.steps.n_episodes) != episode
    sampling = dataset.pad(is_kept[dataset.steps.episode])
    start = is_kept @ dataset.first_pairs
    mrp = replace(matrix.mrp, sampling=sampling / sampling.sum(), start=start / start.sum())
    reduced = replace(matrix, mrp=mrp)
    weights = limit_weights(reduced.moments(task.gamma), lam=1.0, ridge=ridge)
    return reduced.reward_vector @ weights


@pytest.mark.quick
@pytest.mark.parametrize("ridge", [1e-9, 0.3])
@pytest.mark.parametrize("horizon", [None, 12])
def test_influences_on_a_continuous_log_match_refits_with_an_episode_left_out(horizon, ridge):
    def features(s, a, steps):
        return np.column_stack([s, a, s * a, s * s, steps * (horizon or 0)])

    task = lk.logged_task(terminating_episodes(1500), feedback_policy(), 0.9, horizon)
    matrix = task.feature_matrix(features)
    estimate = closed_form(SharedFit(task, matrix, ridge))
    refitted = [value_without_episode(task, matrix, ridge, episode) for episode in range(12)]
    changes = estimate.expected_return - task.effective_horizon * np.array(refitted)
    assert estimate.influence[:12] == pytest.approx(changes, abs=0.02 * abs(changes).max())


def test_on_a_continuous_log_the_interval_covers_a_known_return_about_95_times_in_100():
    def quadratic_features(s, a):
        """These span this system's action values, so only the sampling error is left."""
        return np.column_stack([s * s, s * a, a * a])

    n_covered = 0
    for seed in range(100):
        log = worlds.drifting(100, 10, size=1, gain=0.5, noise=0.6, seed=seed)
        estimate = closed_form_estimate(log, feedback_policy(seed=seed + 100), quadratic_features)
        below, above = bootstrap_margins(estimate.influence)
        n_covered += -below <= DRIFTING_RETURN - estimate.expected_return <= above
    assert 88 <= n_covered <= 99


def test_the_interval_covers_the_truth_about_95_times_in_100():
    true_return = WORLD.exact(TARGET, 0.9)
    n_covered = 0
    for seed in range(100):
        task = lk.logged_task(WORLD.log(BEHAVIOUR, 150, 40, seed), TARGET, 0.9)
        low, high = lk.evaluate(task).interval
        n_covered += low <= true_return <= high
    assert 89 <= n_covered <= 99


def warning_text(log, policy, gamma=0.9, horizon=None):
    report = lk.evaluate(lk.logged_task(log, policy, gamma, horizon))
    return " ".join(report.warnings)


def test_few_random_lake_episodes_get_a_warning_and_many_good_ones_do_not():
    target = worlds.lake_policy(0.2)
    for seed in range(10):
        assert warning_text(LAKE.log(worlds.lake_policy(1), 200, 100, seed), target)
    for seed in range(3):
        assert not warning_text(LAKE.log(worlds.lake_policy(0.5), 1000, 100, seed), target)


def test_each_kind_of_warning():
    without_action_2 = np.tile([0.5, 0.5, 0], (8, 1))
    text = warning_text(WORLD.log(without_action_2, 300, 40, 0), TARGET)
    assert "goes where the data does not" in text

    text = warning_text(WORLD.log(BEHAVIOUR, 10, 40, 0), TARGET)
    assert "few rows carry the weight" in text
    assert "too few episodes" in text

    small_log = worlds.drifting(9, 30, size=1, gain=0.5, noise=1)
    assert "outlasts the data" in warning_text(small_log, feedback_policy(), gamma=1, horizon=30)

    log = worlds.drifting(200, 30, size=1, gain=0.5, noise=0.6)
    assert "deterministic" in warning_text(log, feedback_policy(noise=0))
    with pytest.warns(UserWarning, match="far outside the logged range"):
        assert "far outside" in warning_text(log, feedback_policy(noise=30))


def test_the_report_says_what_its_interval_leaves_out():
    report = lk.evaluate(lk.logged_task(WORLD.log(BEHAVIOUR, 100, 40, 0), TARGET, 0.9))
    assert "does not cover the bias of the features" in report._repr_html_()
    weights = report.weights
    assert report.effective_sample_size == pytest.approx(weights.sum() ** 2 / (weights @ weights))
