"""`learn`, `sweep` and the panel where no truth is known."""

import pickle

import numpy as np
import pytest
from scipy import stats

import labkit as lk
from benchmarks import worlds
from labkit.methods import PAPER_METHODS
from labkit.ope.estimators import q_networks
from tests.test_evaluate import BEHAVIOUR, LAKE, TARGET, WORLD, drifting_policy, falling

pytestmark = pytest.mark.usefixtures("brief_fitting")


def toy(name, gamma=0.99, episodes=1000):
    world = worlds.toy_text(name)
    behaviour, target = (world.greedy(epsilon, gamma) for epsilon in (0.4, 0.1))
    task = lk.logged_task(world.log(behaviour, episodes, 200, 0), target, gamma)
    return task, world.exact(target, gamma) * (1 - gamma)


@pytest.mark.parametrize("name", ["FrozenLake", "Taxi"])
def test_the_defaults_learn_at_gamma_point_ninety_nine(name):
    task, truth = toy(name)
    runs = [lk.learn(task, method) for method in PAPER_METHODS]
    assert not any(run.diverged.any() for run in runs)
    first, last = abs(runs[0].value[:, [0, -1]].mean(axis=0) - truth)
    assert last < first / 3


def test_the_defaults_do_not_diverge_on_a_continuous_log_with_terminations():
    task = lk.logged_task(falling(500, 0), drifting_policy(), 0.99)
    assert not any(lk.learn(task, method).diverged.any() for method in PAPER_METHODS)


@pytest.mark.parametrize("name", ["FrozenLake", "Taxi", "drifting"])
def test_the_judge_ranks_runs_as_the_truth_does(name):
    if name == "drifting":
        task = lk.logged_task(
            worlds.drifting(2000, 10, 1, 0.2, 0.8), drifting_policy(), 0.9
        ).checked()
        truth = worlds.drifting_return(1.0, 0.3, 0.9) / 10
    else:
        task, truth = toy(name, episodes=3000)
    rates = task.defaults["lr"] * 4.0 ** np.arange(-4, 2)
    grid = lk.sweep(task, PAPER_METHODS, lr=rates, seeds=2, progress=False)
    sound = [run for run in grid if not run.diverged.any()]
    errors = {run: abs(run.value - truth).mean() for run in sound}
    judged = [run.scores().mean() for run in sound]
    assert stats.spearmanr(judged, list(errors.values())).statistic > 0.9
    assert errors[grid.best()] < 1.25 * min(errors.values())


def test_sampled_updates_head_for_the_closed_form():
    task = lk.logged_task(WORLD.log(BEHAVIOUR, 1000, 60, 0), TARGET, 0.8)
    run = lk.learn(
        task, "gradientdice", lr=1 / 16, batch_size=16, decay=0.3, steps=100_000, seeds=2
    )
    assert run.value[:, -1] == pytest.approx(lk.solve(task).value, rel=0.05)
    assert "gap to the checked value" in repr(run) and task.true_ratio is None


def test_networks_are_fitted_once_and_only_when_they_are_needed(monkeypatch):
    fits, study = [], q_networks.fit
    monkeypatch.setattr(q_networks, "fit", lambda *given: fits.append(1) or study(*given))
    task = lk.logged_task(worlds.drifting(100, 10, 1, 0.5, 0.6), drifting_policy(), 0.9)
    limit = lk.solve(task)
    assert not fits
    report = lk.evaluate(task)
    lk.learn(task.at(0.9), "gradientdice", steps=10)
    limit = lk.solve(task.checked())
    assert limit.ratio_error == abs(limit.value - report.value) and len(fits) == 1
    assert repr(pickle.loads(pickle.dumps(limit))) == repr(limit)


def test_the_panel_does_not_diverge_when_gamma_is_dragged_up():
    panel = lk.ui.panel(toy("FrozenLake", gamma=0.8)[0])
    panel.controls["gamma"].value = 0.99
    assert "diverged" not in repr(panel.wait()) and "÷ 1,024" in panel.status.value


def test_the_panel_draws_the_checked_estimate_and_carries_its_warnings():
    log = LAKE.log(worlds.lake_policy(1), 200, 100, 0)
    task = lk.logged_task(log, worlds.lake_policy(0.2), 0.9)
    panel, report = lk.ui.panel(task), lk.evaluate(task)
    line = next(mark for mark in panel.frame.charts[0].marks if mark.label == "checked estimate")
    assert list(line.y) == [report.expected_return] * 2
    assert report.warnings and all(f"Warning: {w}" in panel.frame.notes for w in report.warnings)
