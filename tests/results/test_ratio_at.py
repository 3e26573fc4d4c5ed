"""A run's `ratio_at` gives its final ratio, on any pairs and with any model."""

import pickle
import weakref

import numpy as np
import pytest
from pytest import approx

import labkit as lk

CHAIN = lk.boyan_chain(0.5)
CHAIN_PAIRS = np.divmod(np.arange(26), 2)


def residual_size(observations, actions):
    return np.linalg.norm(actions - lk.reacher().policy.mean(observations), axis=1, keepdims=True)


@pytest.mark.parametrize("task", [CHAIN, CHAIN.dataset(3000)], ids=["chain", "dataset"])
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("gradientdice", {}),
        ("gendice", {"features": "linear", "lr": 0.001}),
        ("projected", {}),
        ("dualdice", {"solver": "plain"}),
        ("gendice", {"features": "neural"}),
    ],
)
def test_on_a_finite_task_it_is_the_final_ratio(task, method, settings):
    run = lk.learn(task, method, steps=50, seeds=3, **settings)
    assert run.ratio_at(*CHAIN_PAIRS) == approx(run.ratio, abs=1e-5)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("gradientdice", {}),
        ("gendice", {"features": "tailored"}),
        ("gradientdice", {"features": residual_size}),
        ("bestdice", {"features": "neural"}),
        ("gradientdice", {"features": "neural", "recipe": "paper"}),
    ],
)
def test_on_reacher_it_is_the_final_ratio_of_the_held_out_rows(method, settings):
    task = lk.reacher(0.8, n_episodes=100)
    run = lk.learn(task, method, steps=100, seeds=3, points=2, **settings)
    observations, actions, steps, *_ = task.dataset.pairs(task.evaluation_rows[:500])
    assert np.ptp(run.ratio[:, :500], axis=1).min() > 1e-3
    assert run.ratio_at(observations, actions, steps) == approx(
        run.ratio[:, :500], abs=2e-4, rel=1e-3
    )


def test_a_sweeps_runs_have_it_even_from_other_processes():
    for run in lk.sweep(CHAIN, "gradientdice", lr=[0.01, 0.1], steps=50, seeds=2, n_jobs=2):
        assert run.ratio_at(*CHAIN_PAIRS) == approx(run.ratio)


def test_a_seed_that_diverged_gives_nan():
    run = lk.learn(CHAIN, "gendice", lr=1, steps=500, seeds=2)
    assert run.diverged.all()
    assert np.isnan(run.ratio_at(*CHAIN_PAIRS)).all()


def test_a_saved_run_says_why_it_has_none(tmp_path):
    run = lk.learn(CHAIN, "gradientdice", steps=5, seeds=1)
    run.save(tmp_path / "run")
    for copy in (lk.load(tmp_path / "run"), pickle.loads(pickle.dumps(run))):
        with pytest.raises(ValueError, match="make the result again"):
            copy.ratio_at(*CHAIN_PAIRS)


@pytest.mark.parametrize("features", ["inverse_model", "tailored", "linear"])
def test_a_run_does_not_keep_its_part_of_reachers_log_in_memory(features):
    task = lk.reacher(n_episodes=30)
    run = lk.learn(task, "gradientdice", features, steps=1, seeds=1)
    dataset = weakref.ref(task.dataset)
    del task
    for n_episodes in (31, 32):  # these push it out of the cache
        lk.reacher(n_episodes=n_episodes)
    assert dataset() is None
    assert run.ratio_at(np.zeros((1, 10)), np.zeros((1, 2)), 0).shape == (1, 1)
