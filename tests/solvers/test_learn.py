"""What `learn` returns, and how it behaves while it runs."""

import _thread
import signal
import threading
import tracemalloc

import numpy as np
import pytest

import labkit as lk
from labkit._util import threads
from labkit.solvers import jobs
from tests.support.helpers import CURVE_NAMES, labkit_threads, run_python

CHAIN = lk.boyan_chain(0.5)
on_the_chain_and_reacher = pytest.mark.parametrize(
    "make_task", [lambda: CHAIN, lk.reacher], ids=["chain", "reacher"]
)


@pytest.mark.quick
def test_shapes_and_what_the_curves_mean():
    run = lk.learn(CHAIN, "gradientdice")
    assert run.steps.tolist() == list(range(0, 30_001, 500))
    assert run.ratio_error.shape == run.value.shape == (30, 61)
    squared_errors = (run.ratio - CHAIN.true_ratio) ** 2
    assert run.ratio_error[:, -1] == pytest.approx(squared_errors.mean(axis=1))
    assert run.value[:, -1] == pytest.approx(run.ratio @ CHAIN.rewards.ravel() / 26)
    assert not run.diverged.any()


@on_the_chain_and_reacher
def test_a_tasks_defaults_are_arguments_of_learn(make_task):
    task = make_task()
    explicit = lk.learn(task, **lk.settings_of(task, "gradientdice"))
    assert np.array_equal(explicit.ratio_error, lk.learn(task, "gradientdice").ratio_error)


@pytest.mark.parametrize("method", ["gradientdice", "gendice", "dualdice", "bestdice", "projected"])
def test_every_method_learns(method):
    task = lk.boyan_chain(0.3)
    run = lk.learn(task, method, lr=1 / 16, batch_size=16, steps=60_000, seeds=4)
    assert run.ratio_error[:, -1].max() < task.naive_error / 10


@pytest.mark.quick
def test_a_decaying_rate_reaches_the_limit():
    run = lk.learn(CHAIN, "gradientdice", "linear", lr=1 / 8, decay=0.7, steps=500_000, seeds=4)
    limit = lk.solve(CHAIN, "linear")
    assert run.ratio.mean(axis=0) == pytest.approx(limit.ratio, abs=0.04)


@on_the_chain_and_reacher
def test_a_seed_fixes_its_run_whatever_runs_beside_it(make_task, monkeypatch):
    together = lk.learn(make_task(), "gendice", seeds=5, steps=300)
    for module in (threads, jobs):
        monkeypatch.setattr(module, "cores", lambda: 1)
    alone = lk.learn(make_task(), "gendice", seeds=[3], steps=300)
    for name in CURVE_NAMES:
        assert np.array_equal(getattr(together, name)[3], getattr(alone, name)[0])
    assert not np.array_equal(together.ratio[2], together.ratio[3])


@pytest.mark.quick
def test_measuring_more_often_or_running_longer_changes_no_sample():
    short = lk.learn(CHAIN, "gradientdice", steps=40_000, points=2)
    long = lk.learn(CHAIN, "gradientdice", steps=80_000, points=81)
    assert np.array_equal(short.ratio_error[:, -1], long.ratio_error[:, 40])


def test_dualdice_ignores_lambda():
    without_penalty = lk.learn(CHAIN, "dualdice", lam=0, steps=500)
    with_penalty = lk.learn(CHAIN, "dualdice", lam=3, steps=500)
    assert np.array_equal(without_penalty.ratio, with_penalty.ratio)


@pytest.mark.quick
def test_divergence_is_flagged_counted_and_lasting():
    run = lk.learn(CHAIN, "gendice", lr=0.07)
    assert 0 < run.diverged.sum() < 30
    has_diverged = np.isinf(run.ratio_error)
    assert (has_diverged[:, :-1] <= has_diverged[:, 1:]).all()
    assert np.isfinite(run.ratio[~run.diverged]).all()
    assert f"{run.diverged.sum()} of 30 diverged" in repr(run)


def test_arguments_may_have_other_types_and_letter_cases():
    exact = lk.learn(lk.boyan_chain(1.0), "gendice", np.eye(26), lam=2.0, steps=10_000, seeds=2)
    table = np.eye(26, dtype=int).tolist()
    loose = lk.learn(lk.boyan_chain(1), "GenDICE", table, lam=2, steps=1e4, seeds=np.arange(2))
    assert np.array_equal(exact.ratio, loose.ratio)
    repeated = lk.learn(lk.boyan_chain(1), **exact.settings)
    assert np.array_equal(exact.ratio, repeated.ratio)


@pytest.mark.parametrize(("features", "steps"), [("tabular", 10**9), ("neural", 10**5)])
def test_a_long_run_can_be_interrupted(features, steps, monkeypatch):
    lk.learn(CHAIN, "gradientdice", features, steps=1)  # so that imports and compiling are done
    finished = []
    run_job = jobs.Job.__call__

    def run_and_record(job, stop):
        finished.append(run_job(job, stop))

    monkeypatch.setattr(jobs.Job, "__call__", run_and_record)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        lk.learn(CHAIN, "gradientdice", features, steps=steps, seeds=2)
    assert not finished
    assert not labkit_threads()


def test_memory_does_not_grow_with_steps():
    def peak_memory(steps):
        tracemalloc.start()
        lk.learn(CHAIN, "gradientdice", steps=steps, seeds=1)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    peak_memory(10)  # the first run also loads the compiled code
    peak_of_short_run = peak_memory(200_000)
    assert peak_memory(4_000_000) < 1.2 * peak_of_short_run


@on_the_chain_and_reacher
def test_results_show_a_table_and_draw_themselves(make_task):
    grid = lk.sweep(make_task(), "gradientdice", lr=[0.001, 10], steps=200, seeds=2)
    limit = lk.solve(make_task())
    report = lk.evaluate(make_task(), features="linear")
    for result in (*grid.runs, grid, limit, report):
        assert len(repr(result)) < 900
        assert "array(" not in repr(result)
        assert "<table" in result._repr_html_()
        assert result.plot().png().startswith(b"\x89PNG")


def test_the_package_loads_nothing_heavy_until_it_is_needed():
    code = """
import sys, labkit as lk
lk.solve(lk.reacher())
print(*{"torch", "mujoco", "gymnasium", "ipywidgets", "matplotlib"} & set(sys.modules))
"""
    assert run_python(code).split() == []
