"""What a sweep's chart, and a run's chart of its value, put on their axes."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import labkit as lk
from labkit.plots import sweep_chart

pytestmark = pytest.mark.quick

CHAIN = lk.boyan_chain(0.5)
METHODS = ["gradientdice", "gendice"]
GAMMAS = [0.1, 0.7, 1]


@pytest.fixture(scope="module")
def grid():
    return lk.sweep(CHAIN, METHODS, gamma=GAMMAS, lr=[1 / 128, 1 / 32, 1 / 16], seeds=10)


def test_each_gamma_gives_learns_run_on_that_task(grid):
    (run,) = grid.select(method="gendice", gamma=1, lr=1 / 32)
    alone = lk.learn(lk.boyan_chain(1), "gendice", seeds=10)
    assert np.array_equal(run.ratio_error, alone.ratio_error)
    table = grid.table()
    assert table["naive_error"] == [CHAIN.at(gamma).naive_error for gamma in table["gamma"]]


def test_best_never_compares_different_tasks(grid):
    for per in (None, "method"):
        with pytest.raises(ValueError, match=r"differ in gamma.*per=\[.*'gamma'\]"):
            grid.best(per=per)
    with pytest.raises(ValueError, match="differ in task"):
        lk.sweep([CHAIN, lk.boyan_chain(0.5, 0.3)], "gendice", steps=10).best()


def test_the_tuned_errors_against_gamma_are_one_line_for_each_method(grid):
    best = grid.best(per=["method", "gamma"])
    assert len({run.settings["lr"] for run in best.select(method="gradientdice")}) > 1
    chart = sweep_chart(best)
    assert (chart.x.label, chart.y.label) == ("γ", "ratio error ÷ naive")
    assert [mark.label for mark in chart.marks] == ["GradientDICE", "GenDICE", lk.plots.NAIVE_LABEL]
    for method, curve in zip(METHODS, chart.marks, strict=False):
        runs = [grid.select(method=method, gamma=gamma).best() for gamma in GAMMAS]
        scores = np.array([run.scores() / run.truth.naive_error for run in runs])
        assert curve.style.linestyle and curve.x.tolist() == GAMMAS
        assert curve.y == pytest.approx(scores.mean(axis=1))
        assert np.array(curve.band) == pytest.approx(np.quantile(scores, [0.1, 0.9], axis=1))
    ax = best.plot(x="gamma", ax=Figure().add_subplot())
    assert len(ax.collections) == 2  # the bands


def test_tasks_are_named_by_what_differs_and_the_axis_is_what_was_varied():
    tasks = [CHAIN, lk.boyan_chain(0.5, 0.3)]
    chart = sweep_chart(lk.sweep(tasks, "gendice", steps=10))
    assert chart.x.ticks == ((0, "p_short = 0.1"), (1, "p_short = 0.3"))
    chart = sweep_chart(lk.sweep(tasks, "gendice", lr=[0.01, 0.02], steps=10))
    assert chart.x.label == "learning rate"
    assert chart.marks[0].label == "GenDICE, p_short = 0.1"


def test_a_run_draws_its_value_error():
    run = lk.learn(CHAIN, "gradientdice", steps=600)
    expected = abs(run.value / CHAIN.true_value - 1).mean(axis=0)
    for ax in (run.plot(by="value").axes[0], run.plot(by="value", ax=Figure().add_subplot())):
        assert ax.get_ylabel() == "relative value error"
        assert ax.lines[0].get_ydata() == pytest.approx(expected)
