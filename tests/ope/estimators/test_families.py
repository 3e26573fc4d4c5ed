"""Estimators as functions, and how `evaluate` sets their families against each other."""

import re

import numpy as np
import pytest
from pytest import approx

import labkit as lk
from benchmarks import worlds
from labkit.ope.estimators import FAMILIES
from tests.support.helpers import set_training_steps
from tests.support.installing import ROOT
from tests.support.log_builders import BEHAVIOUR, TARGET, WORLD, feedback_policy, flat

EPISODES = WORLD.log(BEHAVIOUR, 400, 40, seed=0)
LOG = worlds.drifting(200, 20, size=1, gain=0.5, noise=0.6)


def table_task():
    return lk.logged_task(EPISODES, TARGET, 0.9)


def planted(expected_return, standard_error=0.01):
    return {"planted": lambda transitions, policy: (expected_return, standard_error)}


def disagreements(report):
    return [warning for warning in report.warnings if "disagree" in warning]


def test_one_stranger_overrules_seventeen_other_estimates(brief_fitting):
    task = lk.logged_task(LOG, feedback_policy(), 0.9)
    before = lk.evaluate(task)
    assert list(before.families) == ["GradientDICE", "fitted Q", "dynamics model"]
    assert not before.warnings
    after = lk.evaluate(task, estimators=planted(-50))
    assert after.interval[0] < -49 < before.expected_return < after.interval[1]
    (warning,) = disagreements(after)
    assert "planted -50" in warning and "dynamics model -" in warning


def test_a_planted_estimator_is_heard_on_a_table():
    before = lk.evaluate(table_task())
    assert list(before.families) == ["GradientDICE"]  # a model of counts would be the same again
    after = lk.evaluate(table_task(), estimators=planted(before.expected_return + 2))
    low, high = after.interval
    assert low < before.expected_return < before.expected_return + 2 < high
    assert "planted" in disagreements(after)[0]


def test_a_family_of_many_has_no_more_say_than_a_family_of_one():
    def many(transitions, policy):
        return {f"copy {number}": (4.0, 0.1) for number in range(12)}

    with_many = lk.evaluate(table_task(), estimators=[many])
    with_one = lk.evaluate(table_task(), estimators=planted(4.0, 0.1))
    assert with_many.expected_return == with_one.expected_return
    assert with_many.interval == with_one.interval
    assert len(with_many.families["many"].members) == 12


def test_an_estimator_that_admits_a_large_error_raises_no_alarm():
    before = lk.evaluate(table_task())
    after = lk.evaluate(table_task(), estimators=planted(before.expected_return + 2, 3))
    assert after.expected_return == approx(before.expected_return, abs=0.1)
    assert np.ptp(after.interval) < 3 * np.ptp(before.interval)
    assert not after.warnings


def test_a_claim_of_no_error_neither_narrows_the_interval_nor_takes_over():
    before = lk.evaluate(table_task())
    certain = lk.Estimate(before.expected_return + 0.05, influence=np.zeros(len(EPISODES)))
    after = lk.evaluate(table_task(), estimators={"certain": lambda transitions, policy: certain})
    assert np.ptp(after.interval) >= np.ptp(before.interval)
    assert after.families["certain"].weight == approx(0.5)


def test_a_vague_estimator_does_not_count_as_a_check():
    task = lk.logged_task(LOG, feedback_policy(), 0.9)
    report = lk.evaluate(task, features="linear", estimators=planted(0, 1e9))
    assert "Nothing has checked" in report.warnings[0]


def test_an_estimator_gets_the_log_and_the_policy_as_they_were_given():
    log = flat(EPISODES)
    seen = {}

    def spy(transitions, policy):
        seen.update(transitions=transitions, policy=policy)
        transitions.rewards[:] = 0  # only its own copy
        transitions.warnings.append("A word of mine.")

    report = lk.evaluate(lk.logged_task(log, TARGET, 0.9), estimators=[spy])
    transitions = seen["transitions"]
    assert seen["policy"] is TARGET
    for name in ("observations", "actions", "rewards", "terminals"):
        assert np.array_equal(getattr(transitions, name), log[name])
    goes_on = ~log["terminals"]
    assert np.array_equal(transitions.next_observations[goes_on], log["next_observations"][goes_on])
    is_first = transitions.step == 0
    assert np.array_equal(transitions.first_observations, log["observations"][is_first])
    assert np.array_equal(transitions.episode_id, is_first.cumsum() - 1)
    assert np.array_equal(transitions.ratio, report.weights)
    assert report.warnings == ["A word of mine."]
    assert report.expected_return == lk.evaluate(table_task()).expected_return


def importance_sampling(transitions, policy):
    pairs = (transitions.observations, transitions.actions)
    returns = []
    for episode in range(transitions.episode_id.max() + 1):
        rows = transitions.episode_id == episode
        weights = np.cumprod((policy[pairs] / BEHAVIOUR[pairs])[rows])
        returns.append(weights * 0.9 ** transitions.step[rows] @ transitions.rewards[rows])
    mean = np.mean(returns)
    return lk.Estimate(mean, influence=(returns - mean) / len(returns))


def test_compare_takes_estimators_and_a_report_keeps_their_families(tmp_path):
    policies = {"target": TARGET, "logged": BEHAVIOUR}
    ranking = lk.compare(EPISODES, policies, 0.9, estimators={"<$IS>": importance_sampling})
    report = ranking.reports["logged"]
    assert report.families["<$IS>"].expected_return == approx(report.naive_return)
    assert sum(family.weight for family in report.families.values()) == approx(1)
    report.save(tmp_path / "report")
    loaded = lk.load(tmp_path / "report")
    assert loaded.families == report.families
    assert loaded._repr_html_() == report._repr_html_()
    assert "<$IS>" not in report._repr_html_()


@pytest.mark.parametrize(
    ("estimators", "message"),
    [
        ("mine", "a list of functions"),
        ([3], "must be a function"),
        ({"fitted Q": print}, "two estimators have the name"),
        ([lambda t, p: 1.0], r"must return \(expected return, standard error\)"),
        (planted(np.nan), "expected return from 'planted' must be a finite"),
        (planted(1, -1), "standard error from 'planted'"),
        ([lambda t, p: lk.Estimate(1, influence=[0, 0])], "each of the 400 episodes"),
        ({"mine": lambda t: 1}, "happened in the estimator 'mine'"),
    ],
)
def test_bad_estimators(estimators, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lk.evaluate(table_task(), estimators=estimators)


def test_a_finite_task_takes_no_estimators():
    with pytest.raises(TypeError, match="takes no estimators"):
        lk.evaluate(lk.boyan_chain(), estimators=planted(0))


class OnlyWhatTheManualShows:
    """A view of an object, with only the attributes that the manual gives a user's estimator."""

    text = (ROOT / "docs" / "estimates.md").read_text(encoding="utf-8")
    section = text.split("## Your own estimator")[1].split("\n## ")[0]
    names = frozenset(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", section))))

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        assert name in self.names, name
        value = getattr(self.target, name)
        return OnlyWhatTheManualShows(value) if name == "fit" else value


@pytest.mark.parametrize("is_continuous", [True, False])
def test_a_user_could_have_written_each_of_our_estimators(is_continuous, monkeypatch):
    def as_a_users(family):
        def estimator(transitions, policy):
            transitions.log_cache.clear()
            transitions.task_cache.clear()
            return family.estimator(OnlyWhatTheManualShows(transitions), policy)

        return estimator

    set_training_steps(monkeypatch, 20)
    if is_continuous:
        log = worlds.drifting(100, 20, size=1, gain=0.5, noise=0.8)
        task = lk.logged_task(log, lambda states: -states + np.random.rand(*states.shape), 0.9)  # noqa: NPY002
    else:
        task = lk.logged_task(WORLD.log(BEHAVIOUR, 100, 40, 0), TARGET, 0.9)
    copies = {f"copy of {family.name}": as_a_users(family) for family in FAMILIES}
    figures = lk.evaluate(task, estimators=copies).families
    assert len(figures) == (6 if is_continuous else 2)
    for name in figures.keys() - copies:
        assert figures[f"copy of {name}"].expected_return == figures[name].expected_return
