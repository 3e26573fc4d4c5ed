import pickle
import types
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import labkit as lk
from labkit._util.threads import serial_blas
from labkit.methods import PAPER_METHODS
from labkit.solvers import learning, sampling
from labkit.solvers.compiled import solver
from labkit.solvers.jobs import stream
from labkit.ui.panels import comparison
from tests.reference import random_mdp

CHAIN = lk.boyan_chain(0.5)
CURVES = ("ratio_error", "value", "ratio")


def same(one, other):
    return all(np.array_equal(getattr(one, n), getattr(other, n), equal_nan=True) for n in CURVES)


@pytest.mark.parametrize("method", ["gradientdice", "gendice", "dualdice", "projected"])
def test_each_run_of_a_sweep_has_exactly_learns_numbers(method):
    lists = {"lr": [0.01, 0.05, 2], "lam": [0.5, 1], "ridge": [0, 0.1], "batch_size": [1, 3]}
    grid = lk.sweep(CHAIN, method, ["tabular", "linear"], steps=700, seeds=[4, 9], **lists)
    assert len({str(run.settings) for run in grid}) == 48
    assert all(same(run, lk.learn(CHAIN, **run.settings)) for run in grid)


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("lr", [[0.001], [0.001, 0.01, 2]])
def test_the_three_methods_stepped_together_have_exactly_learns_numbers(lr, batch_size):
    shared = {"lr": lr, "batch_size": batch_size, "steps": 300, "seeds": 35, "decay": 0.5}
    for task in (CHAIN, lk.reacher()):
        grid = lk.sweep(task, PAPER_METHODS, ridge=0.01, points=4, **shared)
        assert len(grid) == 3 * len(lr)
        assert all(same(run, lk.learn(task, **run.settings)) for run in grid)


@pytest.mark.parametrize("features", ["tailored", "linear"])
def test_a_stream_ends_on_learns_runs_and_draws_its_samples_once(features, monkeypatch):
    def streamed(task):
        return list(
            stream(task, comparison.scaled_settings(task, 1 / 256, seeds=2, features=features), 3)
        )

    monkeypatch.setattr(solver, "_sample_cache", {})
    streamed(lk.reacher(0.5))
    with monkeypatch.context() as patched:
        patched.setattr(
            sampling.Sampler, "draw", lambda *_: pytest.fail("the samples were drawn again")
        )
        first, _, last = streamed(task := lk.reacher(0.8))
    for begun, run in zip(first, last, strict=True):
        assert same(run, lk.learn(task, **run.settings))
        assert begun.value == pytest.approx(run.value[:, :21], rel=1e-5)


def test_the_kept_samples_stay_within_their_limit(monkeypatch):
    monkeypatch.setattr(solver, "_sample_cache", kept := {})
    monkeypatch.setattr(solver, "MAX_CACHED_SAMPLES", 5000)
    for seed in range(20):
        list(stream(CHAIN, comparison.scaled_settings(CHAIN, 0.01, seeds=[seed], steps=1000), 1))
        assert 0 < sum(len(samples) for samples, _ in kept.values()) <= 6000


def test_a_solved_task_is_no_heavier_to_send_to_a_worker():
    task = random_mdp(0, 0.5, 150)
    lk.learn(task, "gradientdice", steps=1, seeds=1)
    before = len(pickle.dumps(task))
    lk.solve(task, ridge=0.1)
    assert len(pickle.dumps(task)) < 1.05 * before


def test_best_follows_its_criterion_and_ranks_divergence_last():
    grid = lk.sweep(CHAIN, "gradientdice", lr=[1, 1 / 16, 1 / 64, 1 / 4096])
    assert grid.runs[0].diverged.all()
    assert grid.best().settings["lr"] == 1 / 16
    assert grid.best(by="final").settings["lr"] == 1 / 64
    shaky = lk.sweep(CHAIN, "gendice", lr=[0.07, 0])
    assert 0 < shaky.runs[0].diverged.sum() < 30
    assert shaky.best().settings["lr"] == 0


def test_the_table_is_tidy():
    grid = lk.sweep([CHAIN, CHAIN.at(1)], ["gradientdice", "gendice"], lr=[0.01, 1], seeds=3)
    table = pd.DataFrame(grid.table()).set_index(["gamma", "method", "lr", "seed"])
    assert len(table) == 24 and table.index.is_unique
    (run,) = grid.select(gamma=1, method="GenDICE", lr=0.01)
    assert table.loc[1, "gendice", 0.01, 2].final == run.ratio_error[2, -1]
    assert table.diverged.sum() == 12
    assert grid.varied() == ["task", "gamma", "method", "lr"]


def test_tasks_are_told_apart_by_what_they_hold_and_floats_are_found_by_closeness():
    tasks = [random_mdp(seed, 0.5) for seed in (0, 1, 0)]
    grid = lk.sweep(tasks, "gradientdice", lam=np.linspace(0, 1, 11), steps=10, seeds=1)
    names = grid.select(lam=0.3).table()["task"]
    assert names == [names[0], f"{names[0]} #2", names[0]]


def test_an_interrupt_keeps_the_finished_settings(monkeypatch):
    class Interrupted(learning.tqdm):
        seen = 0

        def update(self, runs):
            self.seen += runs
            if self.seen >= 8:
                raise KeyboardInterrupt

    monkeypatch.setattr(learning, "tqdm", Interrupted)
    with pytest.warns(UserWarning, match="kept the 2 settings"):
        grid = lk.sweep(CHAIN, "gradientdice", steps=[100, 200, 10**7], seeds=4, n_jobs=1)
    assert not grid.complete and "interrupted" in repr(grid)
    assert all(same(run, lk.learn(CHAIN, **run.settings)) for run in grid)


BOLDNESS = 1.0


def sweep_whose_outside_numbers_have_changed(monkeypatch):
    first, config = 0.5, types.ModuleType("config")
    config.share = 1.0

    @lk.method
    def mine(s):
        ratio = config.share * s.gamma * s.f_next - s.f
        return lk.Slopes(ratio, -s.ratio - BOLDNESS * s.f, s.gamma * s.ratio, first, 0.0)

    first = config.share = 0.1
    monkeypatch.setitem(globals(), "BOLDNESS", 0.1)
    methods = ["gradientdice", mine]
    return lambda: lk.sweep(CHAIN, methods, lr=[0.01, 0.05, 2], steps=2000, n_jobs=2)


@pytest.mark.parametrize("backend", ["multiprocessing", "loky"])
def test_other_processes_give_identical_numbers(backend, monkeypatch):
    run = sweep_whose_outside_numbers_have_changed(monkeypatch)
    with joblib.parallel_config(backend=backend):
        remote = run()
    assert all(same(*pair) for pair in zip(run(), remote, strict=True))


def test_blas_gets_its_threads_back_whichever_thread_lets_go_last():
    def counts():
        return [
            pool["num_threads"]
            for pool in threadpoolctl.threadpool_info()
            if pool["user_api"] == "blas"
        ]

    before, first, second = counts(), serial_blas(), serial_blas()
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with second:
            other.submit(first.__exit__, None, None, None).result()
            assert set(counts()) == {1}
        assert counts() == before
    lk.sweep(CHAIN, ["gendice", "dualdice"], lr=[0.1, 0.2], steps=3000)
    assert counts() == before


def test_a_two_worker_dask_cluster_gives_identical_numbers(monkeypatch):
    from distributed import Client, LocalCluster

    run = sweep_whose_outside_numbers_have_changed(monkeypatch)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            remote = run()
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert all(same(*pair) for pair in zip(run(), remote, strict=True))
