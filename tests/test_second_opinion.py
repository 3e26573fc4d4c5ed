"""`evaluate` on continuous logs, with learned features."""

import _thread
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch

import labkit as lk
from benchmarks import control, worlds
from labkit import defaults
from labkit.ope import conclusions
from labkit.ope.estimators import q_networks
from labkit.ope.estimators.base import Estimate
from labkit.ope.interval import possible_values
from tests.test_evaluate import BEHAVIOUR, TARGET, WORLD, drifting_policy, falling

LOG, TRUTH = worlds.drifting(400, 20, 2, 0.5, 0.6), worlds.drifting_return(1.0, 0.3, 0.9)


def found(log=LOG, policy=None, horizon=None, **given):
    return lk.evaluate(lk.logged_task(log, policy or drifting_policy(), 0.9, horizon), **given)


@pytest.fixture(scope="module")
def usual():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(defaults, "Q_NETWORKS", defaults.Q_NETWORKS._replace(steps=600))
        return found()


@pytest.mark.parametrize(("name", "noise"), [("InvertedPendulum", 0.3), ("Pendulum", 0.2)])
def test_where_fixed_features_fail_the_default_agrees_with_rollouts(name, noise):
    problem = control.TUNED[name]
    task = lk.logged_task(problem.log(seed=2), problem.policy(noise), control.GAMMA)
    truth, report = control.true_return(name, noise), lk.evaluate(task)
    assert report.expected_return == pytest.approx(truth, rel=0.15)
    assert report.interval[0] <= truth <= report.interval[1]
    quick = lk.evaluate(task, features="linear")
    assert abs(quick.expected_return - truth) > 2 * abs(report.expected_return - truth)
    assert any("Nothing has checked" in words for words in quick.warnings)


def test_every_member_is_reported_and_near_a_known_return(usual):
    kinds = {name.split(",")[0] for name in usual.estimates}
    assert kinds == {"closed form", "fitted Q", "doubly robust"} and not usual.warnings
    assert list(usual.estimates.values()) == pytest.approx([TRUTH] * 13, rel=0.15)
    assert usual.interval[0] < TRUTH < usual.interval[1]


def test_a_seed_fixes_the_report_and_the_level_sets_its_width(usual, brief_fitting):
    state = torch.get_rng_state()
    with torch.no_grad():
        half = found(level=0.5)
    assert half.estimates == usual.estimates != found(seed=1).estimates
    assert np.ptp(half.interval) / np.ptp(usual.interval) == pytest.approx(0.674 / 1.96, rel=0.1)
    assert "50% interval" in repr(half) and torch.equal(state, torch.get_rng_state())


def test_units_a_constant_column_and_order_change_nothing(usual, brief_fitting):
    rows, policy = np.arange(8000).reshape(-1, 20)[::-1].ravel(), drifting_policy()
    log = {name: array[rows] for name, array in LOG.items()}
    for name in ("observations", "next_observations"):
        log[name] = np.c_[1e4 + 1e-3 * log[name].astype(float), np.full(8000, 7.0)]
    log["actions"] = 500 * log["actions"].astype(float) - 1e5
    again = found(log, lambda seen: 500 * policy((seen[:, :2] - 1e4) / 1e-3) - 1e5)
    assert abs(again.expected_return - usual.expected_return) < np.ptp(usual.interval) / 8


@pytest.mark.parametrize(("horizon", "steps"), [(None, 10), (20, (1 - 0.9**20) / 0.1)])
def test_a_constant_in_the_rewards_adds_exactly_its_worth(horizon, steps, brief_fitting):
    plain, richer = (
        found(LOG | {"rewards": LOG["rewards"].astype(float) + more}, horizon=horizon)
        for more in (0, 100)
    )
    moved = np.subtract([richer.expected_return, *richer.interval], 100 * steps)
    assert moved == pytest.approx([plain.expected_return, *plain.interval], abs=1e-4)
    assert len(set(repr(richer).splitlines()[2].split()[2::2])) == 2  # the two ends read apart


def opinionated(monkeypatch, *returns):
    def estimator(study):
        return {str(i): Estimate(r / 10, np.full(400, 1e-5)) for i, r in enumerate(returns)}

    monkeypatch.setattr(conclusions, "ESTIMATORS", [estimator])
    monkeypatch.setattr(defaults, "Q_NETWORKS", defaults.Q_NETWORKS._replace(steps=1))
    return found()


def test_disagreement_widens_the_interval_and_one_failure_does_not(monkeypatch):
    close = opinionated(monkeypatch, *np.linspace(-2.01, -1.99, 12), -50)
    assert np.ptp(close.interval) < 0.1 and not any("disagree" in w for w in close.warnings)
    apart = opinionated(monkeypatch, *np.linspace(-3, -1, 13))
    assert apart.interval[0] < -3 < -1 < apart.interval[1]
    assert any("disagree badly: they range from -3.0 to -1.0" in w for w in apart.warnings)


def test_nothing_lies_outside_what_the_rewards_allow(monkeypatch):
    report = opinionated(monkeypatch, 0.4, 0.5, 0.6)
    assert report.interval[0] < -0.5 and report.warnings  # to be cut off is not to agree
    assert max(*report.estimates.values(), *report.interval) == pytest.approx(
        10 * LOG["rewards"].max()
    )


def test_a_task_that_pays_only_at_its_end_stays_within_that_payment():
    log = falling(30, 0)
    for episode in log:  # only an episode's end pays, so no return can pass 1
        episode["rewards"] = 1.0 * episode["terminations"]
    report = found(log, drifting_policy(-2, 0.1), features="linear")
    assert 0 <= report.interval[0] < report.interval[1] <= 1
    timed = lk.logged_task(log, drifting_policy(), 1, horizon=12)
    assert possible_values(timed) * 12 == pytest.approx([0, 1])


def test_a_quick_estimate_that_is_cut_off_does_not_look_certain():
    log, rng = LOG | {"rewards": LOG["actions"].clip(-1, 1)}, np.random.default_rng(0)
    report = found(log, lambda seen: rng.normal(1.5, 0.3, (len(seen), 1)), features=lambda s, a: a)
    assert report.expected_return == pytest.approx(10) and report.interval[0] < 9.9


def test_a_users_features_on_a_table_are_unchecked_too():
    task = lk.logged_task(WORLD.log(BEHAVIOUR, 300, 40, 0), TARGET, 0.9)
    assert "Nothing has checked" in lk.evaluate(task, features=lambda s, a: np.c_[s, a]).warnings[0]


def test_a_log_that_never_shows_a_goal_says_so():
    report = found(LOG | {"rewards": -np.ones(8000)}, features="linear")
    assert report.interval == pytest.approx((-10, -10))
    assert any("pays the same" in words for words in report.warnings)


def test_a_horizon_past_the_logged_episodes_is_refused():
    with pytest.raises(ValueError, match=r"horizon = 60 is longer .* cut after 20 steps"):
        found(horizon=60)
    assert lk.logged_task(LOG, drifting_policy(), 0.5, horizon=60).horizon == 60  # 0.5²⁰ is nothing


def test_a_users_features_that_span_the_action_values_are_enough():
    report = found(features=lambda s, a, steps: np.c_[s[:, :1] ** 2, s[:, :1] * a, a * a, steps])
    ratio = report.ratio_at(LOG["observations"], LOG["actions"])  # with no horizon, steps are 0
    assert ratio == pytest.approx(report.weights, abs=1e-3)
    assert report.interval[0] < TRUTH < report.interval[1] and "your 4" in report.features


def test_ratio_at_gives_the_weights_on_the_logs_own_pairs(usual):
    ratio = usual.ratio_at(LOG["observations"], LOG["actions"])
    assert np.sort(ratio) == pytest.approx(np.sort(usual.weights), abs=1e-3)
    table = lk.evaluate(lk.logged_task(WORLD.log(BEHAVIOUR, 3000, 40, 0), TARGET, 0.9))
    found = table.ratio_at([0, 0, 0, 99], [0, 1, 2, 0])
    wanted = TARGET[0] / BEHAVIOUR[0]  # within one state, the ratio is that of the policies
    assert found[:3] / found[0] == pytest.approx(wanted / wanted[0], rel=0.15)
    assert np.isnan(found[3])


def test_a_report_is_saved_whole(usual, tmp_path):
    usual.save(tmp_path / "report")
    back = lk.load(tmp_path / "report")
    assert back._repr_html_() == usual._repr_html_() and back.estimates == usual.estimates
    assert back.interval == usual.interval and np.array_equal(back.weights, usual.weights)
    with pytest.raises(ValueError, match="not saved"):
        back.ratio_at(LOG["observations"], LOG["actions"])


def test_an_interrupt_stops_the_fit(monkeypatch):
    begun, reach = [], q_networks.QEnsemble.train_until

    def noticed(team, mark, stop):
        if mark > 200 and not begun:
            begun.append(team)
            _thread.interrupt_main()
            time.sleep(0.3)
        reach(team, mark, stop)

    monkeypatch.setattr(q_networks.QEnsemble, "train_until", noticed)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pytest.raises(KeyboardInterrupt):
        found()
    signal.signal(signal.SIGINT, usual)
    assert begun[0].step <= 300
    assert not [each for each in threading.enumerate() if each.name.startswith("labkit")]


def test_without_torch_the_quick_estimate_says_that_it_is_unchecked():
    code = """
import sys; sys.modules["torch"] = None
import labkit as lk
from benchmarks import worlds
print(lk.evaluate(lk.logged_task(worlds.drifting(50, 10, 1, 0.5, 0.6), lambda s: -s, 0.9)))
"""
    said = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "random Fourier features" in said and "Nothing has checked" in said


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"level": 95}, "level must be in"),
        ({"seed": -1}, "seed"),
        ({"features": "deep"}, "'learned', 'linear'"),
        ({"features": np.ones((3, 3))}, "a function from observations"),
    ],
)
def test_bad_arguments(given, words):
    with pytest.raises((ValueError, TypeError), match=words):
        found(**given)
