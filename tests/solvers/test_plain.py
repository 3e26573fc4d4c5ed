"""The compiled kernel against the plain loop. The two share the samples, and no update code."""

import math
import threading

import numpy as np
import pytest

import labkit as lk
from benchmarks import worlds
from labkit.method_registry import METHODS
from tests.support.helpers import CURVE_NAMES
from tests.support.log_builders import (
    BEHAVIOUR,
    TARGET,
    WORLD,
    feedback_policy,
    terminating_episodes,
)
from tests.support.reference import random_mdp, triangular_features

CHAIN = lk.boyan_chain(0.7)
SETTINGS = {
    "lr": 0.0002,
    "critic_lr": 0.0003,
    "lam": 0.6,
    "ridge": 0.05,
    "decay": 0.7,
    "steps": 300,
    "batch_size": 3,
    "seeds": [3, 11],
    "radius": 2,
}


def discrete_log_task():
    return lk.logged_task(WORLD.log(BEHAVIOUR, 50, 6, 0), TARGET, 0.9, horizon=6)


def terminating_log_task():
    return lk.logged_task(terminating_episodes(200), feedback_policy(), 0.8)


def continuous_log_task():
    log = worlds.drifting(50, 10, size=1, gain=0.5, noise=0.6)
    return lk.logged_task(log, feedback_policy(), 0.9)


def state_and_action(observations, actions):
    return np.column_stack([observations, actions])


def run_both_solvers(task, method, features=None, **settings):
    """Check that the two solvers give the same numbers, and return the plain solver's run."""
    plain = lk.learn(task, method, features, solver="plain", **settings)
    compiled = lk.learn(task, method, features, solver="compiled", **settings)
    for name in CURVE_NAMES:
        # Dense features are measured in float32.
        expected = pytest.approx(getattr(compiled, name), rel=1e-5, abs=1e-5, nan_ok=True)
        assert getattr(plain, name) == expected
    return plain


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("make_task", "features"),
    [
        pytest.param(lambda: CHAIN, None, id="table", marks=pytest.mark.quick),
        pytest.param(lambda: CHAIN.at(1), "linear", id="linear"),
        pytest.param(
            lambda: random_mdp(0, 0.5, states=13), triangular_features() + 0.1, id="array"
        ),
        pytest.param(discrete_log_task, None, id="discrete log"),
        pytest.param(terminating_log_task, None, id="terminating log"),
        pytest.param(continuous_log_task, state_and_action, id="own features"),
        pytest.param(lk.reacher, None, id="Reacher"),
    ],
)
def test_the_compiled_kernel_gives_the_plain_loops_numbers(make_task, features, method):
    run = run_both_solvers(make_task(), method, features, **SETTINGS)
    assert not run.diverged.any()
    assert (run.value[:, 0] != run.value[:, -1]).all()


@pytest.mark.quick
def test_they_diverge_at_the_same_step():
    run = run_both_solvers(CHAIN, "gendice", lr=1, steps=600, seeds=3)
    assert run.diverged.all()


def test_a_users_method_runs_as_python_on_the_calling_thread(capsys):
    def clipped(s):
        f = math.tanh(s.f) if s.f > 0 else s.f
        return lk.Slopes(s.gamma * s.f_next - f, -s.ratio - f, s.gamma * s.ratio, 1 - s.gamma, 0)

    def printing_its_thread(s):
        print(threading.current_thread().name)
        return clipped(s)

    run = run_both_solvers(CHAIN, lk.method(clipped), steps=200, seeds=2)
    again = lk.learn(CHAIN, printing_its_thread, solver="plain", steps=200, seeds=2)
    assert capsys.readouterr().out.split() == ["MainThread"] * 400
    assert np.array_equal(again.ratio, run.ratio)


@pytest.mark.filterwarnings("ignore:.*To watch a few steps")
def test_a_decorated_method_may_print_and_have_a_breakpoint(capsys, monkeypatch):
    breakpoints_reached = []
    monkeypatch.setattr("sys.breakpointhook", lambda: breakpoints_reached.append(True))

    @lk.method
    def stopping(s):
        breakpoint()
        return lk.Slopes(-s.f, -s.ratio, 0, 1, 0)

    @lk.method
    def printing(s):
        print(f"γ = {s.gamma:.1f}", end=";")
        return lk.Slopes(-s.f, -s.ratio, 0, 1, 0)

    capsys.readouterr()
    for method in (stopping, printing):
        lk.learn(CHAIN, method, solver="plain", steps=2, seeds=1)
        with pytest.raises(ValueError, match='only solver="plain"'):
            lk.learn(CHAIN, method)
    assert len(breakpoints_reached) == 2
    assert capsys.readouterr().out == "γ = 0.7;γ = 0.7;"


@pytest.mark.quick
@pytest.mark.parametrize("features", ["tabular", "linear"])
def test_the_public_samples_are_those_that_learn_uses(features):
    lr = 0.1
    gamma = CHAIN.gamma
    X = CHAIN.feature_rows(features)
    kappa, w, triples = lk.samples(CHAIN, 100, seed=5, features=features)
    for x, x_next, x_first in X[triples]:
        ratio = x @ w
        f = x @ kappa
        f_next = x_next @ kappa
        w = w - lr * (gamma * f_next - f) * x
        kappa = kappa + lr * ((1 - gamma) * x_first + gamma * ratio * x_next - (ratio + f) * x)
    run = lk.learn(CHAIN, "gradientdice", features, lam=0, lr=lr, steps=100, seeds=[5])
    assert run.ratio[0] == pytest.approx(X @ w)


def test_networks_have_no_plain_loop():
    with pytest.raises(ValueError, match="cannot take"):
        lk.learn(CHAIN, "gradientdice", "neural", solver="plain")
