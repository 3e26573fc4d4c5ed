"""`sweep`, and the other ways of making many runs. Each must give exactly `learn`'s numbers."""

import pickle
import time
import types
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import labkit as lk
from labkit._util import progress
from labkit._util.threads import serial_blas
from labkit.course import comparison
from labkit.method_registry import PAPER_METHODS
from labkit.solvers import jobs, sampling
from labkit.solvers.compiled import solver
from labkit.solvers.settings import make_settings
from tests.support.helpers import same_curves
from tests.support.reference import random_mdp

CHAIN = lk.boyan_chain(0.5)


def assert_learn_gives_the_same(task, runs):
    for run in runs:
        assert same_curves(run, lk.learn(task, **run.settings))


@pytest.mark.parametrize(
    "method",
    [pytest.param("gradientdice", marks=pytest.mark.quick), "gendice", "dualdice", "projected"],
)
def test_each_run_of_a_sweep_has_exactly_learns_numbers(method):
    lists = {"lr": [0.01, 0.05, 2], "lam": [0.5, 1], "ridge": [0, 0.1], "batch_size": [1, 3]}
    grid = lk.sweep(CHAIN, method, ["tabular", "linear"], steps=700, seeds=[4, 9], **lists)
    assert len({str(run.settings) for run in grid}) == 48
    assert_learn_gives_the_same(CHAIN, grid)


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("lr", [[0.001], [0.001, 0.01, 2]])
def test_the_three_methods_stepped_together_have_exactly_learns_numbers(lr, batch_size):
    shared = {"lr": lr, "batch_size": batch_size, "steps": 300, "seeds": 35, "decay": 0.5}
    for task in (CHAIN, lk.reacher()):
        grid = lk.sweep(task, PAPER_METHODS, ridge=0.01, points=4, **shared)
        assert len(grid) == 3 * len(lr)
        assert_learn_gives_the_same(task, grid)


def paper_methods(task, features=None, **settings):
    return comparison.scaled_requests(
        task, comparison.PAPER_METHODS, settings | {"features": features}, task
    )


def test_an_interrupt_keeps_the_settings_that_finished_behind_a_slow_one(monkeypatch):
    run_job = jobs.Job.__call__

    def interrupt_the_first_at_last(job, stop):
        if job.positions == (0,):
            time.sleep(1)
            raise KeyboardInterrupt
        return run_job(job, stop)

    lk.learn(CHAIN, "gradientdice", steps=1, seeds=1)  # so that nothing waits for the compiler
    monkeypatch.setattr(jobs.Job, "__call__", interrupt_the_first_at_last)
    with pytest.warns(UserWarning, match="kept the 2 settings"):
        grid = lk.sweep(CHAIN, "gradientdice", steps=[50, 100, 200], seeds=1, n_jobs=2)
    assert [run.settings["steps"] for run in grid] == [100, 200]


def test_the_three_methods_share_their_samples_on_reacher():
    task = lk.reacher()
    requests = [
        (task, make_settings(task, name, {"seeds": 2})) for name in comparison.PAPER_METHODS
    ]
    assert [len(job.group) for job in jobs.plan(requests)] == [3, 3]


def test_learn_all_gives_learns_runs_in_the_order_of_its_requests():
    requests = [
        {"task": CHAIN, "method": "gendice", "lr": 0.01, "steps": 200},
        {"task": CHAIN.at(1), "method": "projected", "features": "linear", "steps": 300},
        {"task": CHAIN, "method": "dualdice", "lr": 0.02, "steps": 200},
    ]
    *_, last_stage = lk.learn_in_stages(requests, [0.5])
    for request, run, staged in zip(requests, lk.learn_all(requests), last_stage, strict=True):
        assert same_curves(run, lk.learn(**request)) and same_curves(run, staged)
        assert run.settings == lk.settings_of(**request)
    with pytest.raises(TypeError, match="with a task and a method"):
        lk.learn_all([{"method": "gendice"}])
    with pytest.raises(ValueError, match="cannot learn in stages"):
        next(lk.learn_in_stages([requests[0] | {"solver": "plain"}], [0.5]))


@pytest.mark.parametrize("features", ["tailored", "linear"])
def test_a_stream_ends_on_learns_runs_and_draws_its_samples_once(features, monkeypatch):
    def three_stages(task):
        group = paper_methods(task, lr=1 / 256, seeds=2, features=features, points=61)
        return list(lk.learn_in_stages(group, [1 / 3, 2 / 3]))

    def fail(*_):
        pytest.fail("the samples were drawn again")

    monkeypatch.setattr(solver, "_sample_cache", {})
    three_stages(lk.reacher(0.5))
    task = lk.reacher(0.8)
    with monkeypatch.context() as patch:
        patch.setattr(sampling.Sampler, "draw_for_each", fail)
        first_stage, _, last_stage = three_stages(task)
    assert_learn_gives_the_same(task, last_stage)
    for unfinished, finished in zip(first_stage, last_stage, strict=True):
        assert unfinished.value == pytest.approx(finished.value[:, :21], rel=1e-5)


def test_the_sample_cache_stays_within_its_limit(monkeypatch):
    cache = {}
    monkeypatch.setattr(solver, "_sample_cache", cache)
    monkeypatch.setattr(solver, "MAX_CACHED_BYTES", 12 * 5000)
    for seed in range(20):
        group = paper_methods(CHAIN, lr=0.01, seeds=[seed], steps=1000)
        list(lk.learn_in_stages(group, []))
        n_cached = sum(samples.shape[1] for samples, _ in cache.values())
        assert 0 < n_cached <= 6000  # the limit, and the last run's samples


def test_a_solved_task_is_no_larger_to_send_to_a_worker():
    task = random_mdp(0, 0.5, states=150)
    lk.learn(task, "gradientdice", steps=1, seeds=1)
    size_before = len(pickle.dumps(task))
    lk.solve(task, ridge=0.1)
    assert len(pickle.dumps(task)) < 1.05 * size_before


@pytest.mark.quick
def test_best_follows_its_criterion_and_ranks_divergence_last():
    grid = lk.sweep(CHAIN, "gradientdice", lr=[1, 1 / 16, 1 / 64, 1 / 4096])
    assert grid.runs[0].diverged.all()
    assert grid.best().settings["lr"] == 1 / 16
    assert grid.best(by="final").settings["lr"] == 1 / 64

    partly_diverged = lk.sweep(CHAIN, "gendice", lr=[0.07, 0])
    assert 0 < partly_diverged.runs[0].diverged.sum() < 30
    assert partly_diverged.best().settings["lr"] == 0


def test_the_table_has_one_row_for_each_setting_and_seed():
    grid = lk.sweep([CHAIN, CHAIN.at(1)], ["gradientdice", "gendice"], lr=[0.01, 1], seeds=3)
    table = pd.DataFrame(grid.table()).set_index(["gamma", "method", "lr", "seed"])
    assert len(table) == 24
    assert table.index.is_unique
    (run,) = grid.select(gamma=1, method="GenDICE", lr=0.01)
    assert table.loc[1, "gendice", 0.01, 2].final == run.ratio_error[2, -1]
    assert table.diverged.sum() == 12
    assert grid.varied() == ["gamma", "method", "lr"]


def test_tasks_are_told_apart_by_their_contents_and_floats_are_found_by_closeness():
    tasks = [random_mdp(seed, 0.5) for seed in (0, 1, 0)]
    grid = lk.sweep(tasks, "gradientdice", lam=np.linspace(0, 1, 11), steps=10, seeds=1)
    names = grid.select(lam=0.3).table()["task"]
    assert names == [names[0], f"{names[0]} #2", names[0]]


def test_an_interrupt_keeps_the_finished_settings(monkeypatch):
    class BarThatInterrupts(progress.tqdm):
        n_finished = 0

        def update(self, n_runs):
            self.n_finished += n_runs
            if self.n_finished >= 8:  # the four seeds of the first two settings
                raise KeyboardInterrupt

    monkeypatch.setattr(progress, "tqdm", BarThatInterrupts)
    with pytest.warns(UserWarning, match="kept the 2 settings"):
        grid = lk.sweep(CHAIN, "gradientdice", steps=[100, 200, 10**7], seeds=4, n_jobs=1)
    assert not grid.complete
    assert "interrupted" in repr(grid)
    assert_learn_gives_the_same(CHAIN, grid)


GLOBAL_NUMBER = 1.0


@pytest.fixture
def run_sweep(monkeypatch):
    """Return a function that sweeps a user's method, whose outside variables have since changed.

    A worker process compiles the method again, and must use the values that this process used.
    """
    enclosed_number = 0.5
    module = types.ModuleType("config")
    module.number = 1.0

    @lk.method
    def mine(s):
        ratio_slope = module.number * s.gamma * s.f_next - s.f
        f_slope = -s.ratio - GLOBAL_NUMBER * s.f
        return lk.Slopes(ratio_slope, f_slope, s.gamma * s.ratio, enclosed_number, 0.0)

    enclosed_number = 0.1
    module.number = 0.1
    monkeypatch.setitem(globals(), "GLOBAL_NUMBER", 0.1)
    methods = ["gradientdice", mine]
    return partial(lk.sweep, CHAIN, methods, lr=[0.01, 0.05, 2], steps=2000, n_jobs=2)


@pytest.mark.parametrize("backend", ["multiprocessing", "loky"])
def test_other_processes_give_identical_numbers(backend, run_sweep):
    with joblib.parallel_config(backend=backend):
        remote = run_sweep()
    for local_run, remote_run in zip(run_sweep(), remote, strict=True):
        assert same_curves(local_run, remote_run)


def blas_thread_counts():
    pools = threadpoolctl.threadpool_info()
    return [pool["num_threads"] for pool in pools if pool["user_api"] == "blas"]


def test_blas_gets_its_threads_back_whichever_thread_finishes_last():
    before = blas_thread_counts()
    other_threads_limit = serial_blas()
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(other_threads_limit.__enter__).result()
        with serial_blas():
            other_thread.submit(other_threads_limit.__exit__, None, None, None).result()
            assert set(blas_thread_counts()) == {1}
        assert blas_thread_counts() == before
    lk.sweep(CHAIN, ["gendice", "dualdice"], lr=[0.1, 0.2], steps=3000)
    assert blas_thread_counts() == before


def test_a_two_worker_dask_cluster_gives_identical_numbers(run_sweep):
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            remote = run_sweep()
        jobs_by_worker = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert all(jobs_by_worker.values())
    for local_run, remote_run in zip(run_sweep(), remote, strict=True):
        assert same_curves(local_run, remote_run)
