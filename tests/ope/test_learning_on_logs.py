"""`learn`, `sweep`, `solve` and the panel on a log, where no true ratio is known."""

import pickle

import numpy as np
import pytest
from scipy import stats

import labkit as lk
from benchmarks import worlds
from labkit._util.display import warning_html
from labkit.method_registry import PAPER_METHODS
from labkit.ope.estimators import q_networks
from tests.support.helpers import run_python
from tests.support.log_builders import (
    BEHAVIOUR,
    LAKE,
    TARGET,
    WORLD,
    feedback_policy,
    terminating_episodes,
)

pytestmark = pytest.mark.usefixtures("brief_fitting")


def toy_text_task(name, gamma=0.99, n_episodes=1000):
    """Return a logged task from one of Gymnasium's toy-text environments, and its true value."""
    world = worlds.toy_text(name)
    behaviour = world.greedy(0.4, gamma)
    target = world.greedy(0.1, gamma)
    task = lk.logged_task(world.log(behaviour, n_episodes, 200, 0), target, gamma)
    return task, (1 - gamma) * world.exact(target, gamma)


@pytest.fixture
def continuous_task():
    log = worlds.drifting(100, 10, size=1, gain=0.5, noise=0.6)
    return lk.logged_task(log, feedback_policy(), 0.9)


@pytest.fixture
def network_fits(monkeypatch):
    """Return a list that gains the task's γ whenever Q networks are fitted."""
    gammas = []
    fit = q_networks.fit

    def record_and_fit(task, *arguments):
        gammas.append(task.gamma)
        return fit(task, *arguments)

    monkeypatch.setattr(q_networks, "fit", record_and_fit)
    return gammas


@pytest.mark.parametrize("name", ["FrozenLake", "Taxi"])
def test_the_default_rates_learn_at_gamma_point_ninety_nine(name):
    task, true_value = toy_text_task(name)
    runs = {method: lk.learn(task, method, steps=100_000, seeds=4) for method in PAPER_METHODS}
    assert not any(run.diverged.any() for run in runs.values())
    errors = abs(runs["gradientdice"].value.mean(axis=0) - true_value)
    assert errors[-1] < errors[0] / 3


def test_the_defaults_do_not_diverge_on_a_continuous_log_with_terminations():
    task = lk.logged_task(terminating_episodes(500), feedback_policy(), 0.99)
    for method in PAPER_METHODS:
        assert not lk.learn(task, method).diverged.any()


@pytest.mark.parametrize("name", ["FrozenLake", "Taxi", "drifting", "drifting, checked"])
def test_the_scores_rank_runs_as_the_truth_does(name):
    if name.startswith("drifting"):
        log = worlds.drifting(2000, 10, size=1, gain=0.2, noise=0.8)
        task = lk.logged_task(log, feedback_policy(), 0.9)
        true_value = worlds.drifting_return(gain=1.0, noise=0.3, gamma=0.9) / 10
    else:
        task, true_value = toy_text_task(name, n_episodes=3000)
    if name.endswith("checked"):
        task = task.checked()

    lr, steps = (1 / 512, 2000) if name.startswith("drifting") else (1 / 2, 30_000)
    rates = lr * 4.0 ** np.arange(-4, 2)
    grid = lk.sweep(task, PAPER_METHODS, lr=rates, steps=steps, seeds=2, progress=False)
    stable_runs = [run for run in grid if not run.diverged.any()]
    true_errors = {run: abs(run.value - true_value).mean() for run in stable_runs}
    scores = [run.scores().mean() for run in stable_runs]
    assert stats.spearmanr(scores, list(true_errors.values())).statistic > 0.9
    assert true_errors[grid.best()] < 1.25 * min(true_errors.values())


def test_sampled_updates_approach_the_closed_form():
    task = lk.logged_task(WORLD.log(BEHAVIOUR, 1000, 60, 0), TARGET, 0.8)
    settings = {"lr": 1 / 16, "batch_size": 16, "decay": 0.3, "steps": 100_000, "seeds": 2}
    run = lk.learn(task, "gradientdice", **settings)
    assert run.value[:, -1] == pytest.approx(lk.solve(task).value, rel=0.05)
    assert "gap to the checked value" in repr(run)
    assert task.true_ratio is None


def test_on_a_discrete_log_runs_are_judged_by_evaluates_value():
    task = lk.logged_task(WORLD.log(BEHAVIOUR, 300, 40, 0), TARGET, 0.9)
    run = lk.learn(task, "gradientdice", steps=100, seeds=2)
    checked_value = lk.evaluate(task).value
    assert run.truth.checked_value == pytest.approx(checked_value, rel=1e-12)
    assert run.ratio_error == pytest.approx(abs(run.value - checked_value))
    assert "unchecked" not in repr(run)


def test_learning_on_a_continuous_log_does_not_import_torch():
    code = """
import sys
import labkit as lk
from benchmarks import worlds

log = worlds.drifting(50, 10, size=1, gain=0.5, noise=0.6)
task = lk.logged_task(log, lambda s: -s, 0.9)
repr(lk.learn(task, "gradientdice", steps=10))
repr(lk.sweep(task, "gradientdice", lr=[0.001, 0.002], steps=10))
repr(lk.solve(task))
print("torch" in sys.modules)
"""
    assert run_python(code).split() == ["False"]


def assert_says_unchecked(result):
    for text in (repr(result), result._repr_html_()):
        assert "unchecked" in text
        assert "lk.evaluate" in text


def test_results_on_a_continuous_log_say_that_they_are_unchecked(continuous_task, network_fits):
    assert_says_unchecked(lk.learn(continuous_task, "gradientdice", steps=10))
    assert_says_unchecked(lk.sweep(continuous_task, "gradientdice", lr=[0.001, 0.002], steps=10))
    assert_says_unchecked(lk.solve(continuous_task))
    assert not network_fits


def test_an_unchecked_runs_error_is_its_gap_to_the_closed_form(continuous_task):
    run = lk.learn(continuous_task, "gradientdice", steps=100)
    assert run.ratio_error == pytest.approx(abs(run.value - lk.solve(continuous_task).value))
    assert "gap to the closed-form value" in repr(run)


def test_a_saved_run_is_still_unchecked(continuous_task, tmp_path):
    run = lk.learn(continuous_task, "gradientdice", steps=100)
    run.save(tmp_path / "run.npz")
    loaded = lk.load(tmp_path / "run.npz")
    assert_says_unchecked(loaded)
    assert repr(loaded) == repr(run)
    assert np.array_equal(loaded.ratio_error, run.ratio_error)


def test_a_checked_task_judges_results_by_evaluates_value(continuous_task, tmp_path):
    task = continuous_task.checked()
    checked_value = lk.evaluate(continuous_task).value
    assert checked_value != lk.solve(continuous_task).value

    run = lk.learn(task, "gradientdice", steps=100)
    assert run.ratio_error == pytest.approx(abs(run.value - checked_value))
    assert "gap to the checked value" in repr(run)
    assert "unchecked" not in repr(run)
    run.save(tmp_path / "run.npz")
    assert repr(lk.load(tmp_path / "run.npz")) == repr(run)

    limit = lk.solve(task)
    assert limit.ratio_error == abs(limit.value - checked_value)
    assert repr(pickle.loads(pickle.dumps(limit))) == repr(limit)


def test_networks_are_fitted_once_for_evaluate_checked_and_the_panel(continuous_task, network_fits):
    report = lk.evaluate(continuous_task)
    assert network_fits == [0.9]
    checked_task = continuous_task.at(0.9).checked()
    lk.learn(checked_task, "gradientdice", steps=10)
    panel = lk.ui.panel(continuous_task).wait()
    assert checked_task.checked_value == report.value
    assert list(checked_line(panel).y) == [report.expected_return] * 2
    assert network_fits == [0.9]


def checked_line(panel, label="checked estimate"):
    """Return the horizontal line at which the panel draws the checked estimate."""
    marks = panel.frame.charts[0].marks
    return next(mark for mark in marks if mark.label == label)


def test_the_panel_does_not_diverge_when_gamma_is_raised():
    task, _ = toy_text_task("FrozenLake", gamma=0.8)
    panel = lk.ui.panel(task)
    panel.controls["gamma"].value = 0.99
    assert "diverged" not in repr(panel.wait())
    assert "÷ 1,024" in panel.status.value


def test_the_panel_draws_the_checked_estimate_and_shows_its_warnings():
    episodes = LAKE.log(worlds.lake_policy(1), 200, 100, 0)
    task = lk.logged_task(episodes, worlds.lake_policy(0.2), 0.9)
    panel = lk.ui.panel(task)
    report = lk.evaluate(task)
    line = checked_line(panel, "checked estimate, with warnings")
    assert list(line.y) == [report.expected_return] * 2
    assert report.warnings
    for warning in report.warnings:
        assert warning_html(warning) in panel.status.value


def test_the_logs_own_return_is_not_called_naive():
    task = lk.logged_task(WORLD.log(BEHAVIOUR, 300, 40, 0), TARGET, 0.9)
    report = lk.evaluate(task)
    assert "behaviour return" in repr(report) and "naive" not in repr(report)
    panel = lk.ui.panel(task, methods=["gradientdice"])
    assert list(checked_line(panel, "behaviour return").y) == [report.naive_return] * 2
    assert "naive: no reweighting" in repr(lk.evaluate(lk.boyan_chain()))
