from dataclasses import replace

import numpy as np
import pytest

import labkit as lk
from benchmarks import worlds
from labkit.ope.estimators.base import EstimatorInputs
from labkit.ope.estimators.dice import closed_form
from labkit.ope.interval import bootstrap_interval
from labkit.solvers.exact import limit_weights

pytestmark = pytest.mark.usefixtures("brief_fitting")
LAKE = worlds.frozen_lake()
WORLD, BEHAVIOUR, TARGET = worlds.random_world(0)


def drifting_policy(gain=1.0, noise=0.3, seed=1):
    rng = np.random.default_rng(seed)
    return lambda seen: -gain * seen[:, :1] + noise * rng.normal(size=(len(seen), 1))


def holds(report, truth, widths=1.0):
    low, high = report.interval
    return abs(report.expected_return - truth) < widths * (high - low) < 0.1 * widths * abs(truth)


def one_step(terminated):
    arrays = {"observations": [0, 0], "actions": [0], "rewards": [1]}
    return arrays | {"terminations": [terminated], "truncations": [not terminated]}


@pytest.mark.parametrize(("terminated", "wanted"), [(True, 1), (False, 10)])
def test_a_termination_ends_the_rewards_and_a_truncation_does_not(terminated, wanted):
    report = lk.evaluate(lk.logged_task([one_step(terminated)] * 5, [[1]], 0.9))
    assert report.expected_return == pytest.approx(wanted)
    assert report.weights.mean() == pytest.approx(wanted / 10)


@pytest.mark.parametrize("limit", [3, 60])
def test_the_return_is_right_however_early_episodes_are_cut(limit):
    task = lk.logged_task(WORLD.log(BEHAVIOUR, 4000, limit, 0), TARGET, 0.9)
    report = lk.evaluate(task)
    assert holds(report, WORLD.exact(TARGET, 0.9)) and not report.warnings
    assert lk.solve(task).value == pytest.approx(report.value)


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_a_horizon_is_part_of_the_task(gamma):
    task = lk.logged_task(WORLD.log(BEHAVIOUR, 4000, 5, 0), TARGET, gamma, horizon=5)
    assert holds(lk.evaluate(task), WORLD.exact(TARGET, gamma, horizon=5))


def test_a_long_horizon_does_not_starve_a_table():
    episodes, target = LAKE.log(worlds.lake_policy(0.5), 3000, 100, 0), worlds.lake_policy(0.2)
    report = lk.evaluate(lk.logged_task(episodes, target, 1, horizon=100))
    assert report.expected_return == pytest.approx(LAKE.exact(target, 1, horizon=100), rel=0.15)
    rewards = np.concatenate([each["rewards"] for each in episodes])
    assert np.mean(report.weights * rewards) == pytest.approx(report.value)


def test_at_gamma_one_the_answer_is_the_reward_per_step():
    length = WORLD._replace(rewards=np.ones_like(WORLD.rewards)).exact(TARGET, 1)
    report = lk.evaluate(lk.logged_task(WORLD.log(BEHAVIOUR, 2000, 60, 0), TARGET, 1))
    assert holds(report, WORLD.exact(TARGET, 1) / length) and "reward per step" in repr(report)


@pytest.mark.parametrize("features", ["linear", "learned"])
@pytest.mark.parametrize(("gamma", "horizon"), [(0.9, None), (0.9, 5), (1, 5), (1, None)])
def test_continuous_states_with_terminations(gamma, horizon, features):
    rng, codes = np.random.default_rng(0), np.random.default_rng(1).normal(size=(8, 3))
    episodes = WORLD.log(BEHAVIOUR, 3000, horizon or 30, 0)
    for episode in episodes:
        episode["observations"] = codes[episode["observations"]]

    def policy(seen):
        chances = TARGET[abs(seen[:, :1] - codes[:, 0]).argmin(axis=1)]
        return (chances.cumsum(axis=1)[:, :-1] < rng.random((len(seen), 1))).sum(axis=1)

    report = lk.evaluate(lk.logged_task(episodes, policy, gamma, horizon), features=features)
    truth = WORLD.exact(TARGET, gamma, horizon or 3000)
    if (gamma, horizon) == (1, None):
        truth /= WORLD._replace(rewards=np.ones_like(WORLD.rewards)).exact(TARGET, 1)
    assert holds(report, truth)
    assert list(report.estimates.values()) == pytest.approx([truth] * len(report.estimates), 0.1)


def test_continuous_control_is_far_nearer_than_the_naive_estimate():
    report = lk.evaluate(
        lk.logged_task(worlds.drifting(2000, 30, 1, 0.3, 0.8), drifting_policy(), 0.9)
    )
    truth = worlds.drifting_return(1.0, 0.3, 0.9)
    assert abs(report.expected_return - truth) < 0.2 * abs(report.naive_return - truth)


def closed(episodes, policy, horizon=None, features=None):
    task = lk.logged_task(episodes, policy, 0.9, horizon)
    study = EstimatorInputs(
        task,
        task.feature_matrix(features),
        task.default_settings(task.check_features(features)).ridge,
    )
    return closed_form(study)["closed form"]


def test_influences_match_refitting_with_an_episode_counted_again():
    episodes = WORLD.log(BEHAVIOUR, 2000, 60, 0)
    first = closed(episodes, TARGET)
    moves = [closed([*episodes, each], TARGET).value - first.value for each in episodes[:5]]
    assert moves == pytest.approx(first.influence[:5], abs=0.03 * np.abs(moves).max())


def falling(episodes, seed):
    """A continuous system that terminates when it strays, from starts that differ widely."""
    arrays, found = worlds.drifting(episodes, 12, 1, 0.1, 1.0, seed), []
    for rows in np.arange(12 * episodes).reshape(-1, 12):
        out = abs(arrays["next_observations"][rows, 0]) > 1.2
        rows = rows[: out.argmax() + 1 if out.any() else 12]
        seen = np.r_[arrays["observations"][rows], arrays["next_observations"][rows[-1:]]]
        episode = {name: arrays[name][rows] for name in ("actions", "rewards")}
        ends = {"terminations": out[: len(rows)], "truncations": rows % 12 == 11}
        found.append(episode | ends | {"observations": seen})
    return found


@pytest.mark.parametrize(("horizon", "ridge"), [(None, 1e-9), (12, 1e-9), (None, 0.3), (12, 0.3)])
def test_influences_on_a_continuous_log_match_refits_with_an_episode_left_out(horizon, ridge):
    task = lk.logged_task(falling(1500, 0), drifting_policy(), 0.9, horizon)
    design = task.feature_matrix(
        lambda s, a, steps: np.c_[s, a, s * a, s * s, steps * (horizon or 0)]
    )
    found = closed_form(EstimatorInputs(task, design, ridge))["closed form"]
    moves = []
    for episode in range(12):
        kept, rows = np.arange(1500) != episode, task.dataset
        shares = rows.pad(kept[rows.steps.episode]), kept @ rows.first_pairs
        sampling, start = (each / each.sum() for each in shares)
        fewer = replace(design, mrp=replace(design.mrp, sampling=sampling, start=start))
        moves.append(
            found.value - fewer.reward_vector @ limit_weights(fewer.moments(0.9), 1.0, ridge)
        )
    assert found.influence[:12] == pytest.approx(moves, abs=0.02 * np.abs(moves).max())


def test_on_a_continuous_log_the_interval_covers_a_known_return_about_95_times_in_100():
    """Quadratic features span this system's action values, so only the sample's luck is left."""
    truth, held = worlds.drifting_return(1.0, 0.3, 0.9) * 0.1, 0
    for seed in range(100):
        log, policy = worlds.drifting(100, 10, 1, 0.5, 0.6, seed), drifting_policy(seed=seed + 100)
        low, high = bootstrap_interval(
            closed(log, policy, features=lambda s, a: np.c_[s * s, s * a, a * a])
        )
        held += low <= truth <= high
    assert 88 <= held <= 99


def test_the_interval_covers_the_truth_about_95_times_in_100():
    truth, held = WORLD.exact(TARGET, 0.9), 0
    for seed in range(100):
        task = lk.logged_task(WORLD.log(BEHAVIOUR, 150, 40, seed), TARGET, 0.9)
        low, high = lk.evaluate(task).interval
        held += low <= truth <= high
    assert 89 <= held <= 99


def test_the_warning_fires_on_few_random_lake_episodes_and_not_on_good_ones():
    def warnings(epsilon, episodes, seed):
        log = LAKE.log(worlds.lake_policy(epsilon), episodes, 100, seed)
        return lk.evaluate(lk.logged_task(log, worlds.lake_policy(0.2), 0.9)).warnings

    assert all(warnings(1, 200, seed) for seed in range(10))
    assert not any(warnings(0.5, 1000, seed) for seed in range(3))


def test_each_kind_of_warning():
    def said(*task):
        return " ".join(lk.evaluate(lk.logged_task(*task)).warnings)

    never = np.tile([0.5, 0.5, 0], (8, 1))
    assert "goes where the data does not" in said(WORLD.log(never, 300, 40, 0), TARGET, 0.9)
    few = said(WORLD.log(BEHAVIOUR, 10, 40, 0), TARGET, 0.9)
    assert "few rows carry the weight" in few and "too few episodes" in few
    flat = worlds.drifting(200, 30, 1, 0.5, 0.6)
    assert "outlasts the data" in said(worlds.drifting(9, 30, 1, 0.5, 1), drifting_policy(), 1, 30)
    assert "deterministic" in said(flat, drifting_policy(noise=0), 0.9)
    with pytest.warns(UserWarning, match="far outside the logged range"):
        assert "far outside" in said(flat, drifting_policy(noise=30), 0.9)


def test_the_report_says_what_its_interval_leaves_out():
    report = lk.evaluate(lk.logged_task(WORLD.log(BEHAVIOUR, 100, 40, 0), TARGET, 0.9))
    assert "not the bias of the features" in report._repr_html_()
    weights = report.weights
    assert report.effective_sample_size == pytest.approx(weights.sum() ** 2 / (weights @ weights))
