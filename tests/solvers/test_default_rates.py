"""`learn`'s defaults on tasks other than the chain. benchmarks/defaults.py measures many more."""

import numpy as np
import pytest

import labkit as lk
from benchmarks import worlds
from labkit.method_registry import METHODS
from labkit.solvers.mean_run import Loss
from tests.support.log_builders import BEHAVIOUR, TARGET, WORLD
from tests.support.reference import random_mdp

CHAIN = lk.boyan_chain(0.5)
LAKE = worlds.newest_version("FrozenLake")


def skewed_task():
    rng = np.random.default_rng(11)
    sampling = np.repeat([[0.3], [0.01], [0.01], [0.01], [0.01]], 3, axis=1)
    transitions = rng.dirichlet(np.ones(5), size=(5, 3))
    policy = rng.dirichlet(np.ones(3), size=5)
    rewards = 50 * rng.random((5, 3))
    return lk.finite_task(transitions, rewards, policy, [0.2] * 5, 0.8, sampling / sampling.sum())


CASES = {
    "skewed data": lambda: (skewed_task(), None),
    "long features": lambda: (CHAIN, 20 * np.eye(26)),
    "average reward": lambda: (random_mdp(1, 1), None),
    "a dataset": lambda: (random_mdp(2, 0.9).dataset(5000), None),
    "Taxi": lambda: (
        lk.from_gymnasium(worlds.newest_version("Taxi"), [[1 / 6] * 6] * 500, 0.9),
        None,
    ),
    "a log": lambda: (lk.logged_task(WORLD.log(BEHAVIOUR, 300, 40, 0), TARGET, 0.99), None),
}


@pytest.mark.parametrize("name", CASES)
def test_no_method_diverges_and_gradientdice_reaches_its_limit(name):
    task, features = CASES[name]()
    limit = lk.solve(task, features)
    run = lk.learn(task, "gradientdice", features, seeds=6)
    assert run.value[:, -1].mean() == pytest.approx(limit.value, rel=0.1)
    assert run.ratio_error[:, -1].mean() < task.naive_error
    assert run.is_near_limit
    for method in METHODS.keys() - {"gradientdice"} - ({"projected"} if name == "Taxi" else set()):
        assert not lk.learn(task, method, features, seeds=2).diverged.any(), method


def test_the_chains_own_features_keep_their_defaults():
    for task in (CHAIN, CHAIN.at(1), CHAIN.dataset(3000)):
        for method in ("gradientdice", "gendice", "dualdice"):
            settings = lk.settings_of(task, method, features="linear")
            assert (settings["lr"], settings["critic_lr"], settings["steps"]) == (
                1 / 32,
                1 / 32,
                30_000,
            )


def test_a_named_setting_is_obeyed():
    task = skewed_task()
    named = lk.settings_of(task, "dualdice", lr=0.3)
    assert (named["lr"], named["critic_lr"]) == (0.3, 0.3)
    short = lk.learn(task, "gradientdice", steps=500)
    assert short.steps[-1] == 500
    assert short.settings["lr"] > lk.settings_of(task, "gradientdice")["lr"]


def test_a_run_that_would_take_minutes_is_refused_unless_its_steps_are_given():
    task = lk.from_gymnasium(LAKE, worlds.lake_policy(0.2), 0.999)
    for call in (lk.learn, lk.sweep):
        with pytest.raises(ValueError, match=r"lk\.solve.*steps="):
            call(task, "gradientdice")
    with pytest.raises(ValueError, match="steps="):
        lk.learn(skewed_task(), "gradientdice", solver="plain")
    assert not lk.learn(task, "gradientdice", steps=1000).is_near_limit
    assert len(lk.samples(task, 5).triples) == 5
    assert "The panel stops after" in lk.ui.panel(task, methods=["gradientdice"]).status.value


def test_the_predicted_noise_of_the_value_is_that_of_sampled_runs():
    task = lk.from_gymnasium(LAKE, worlds.lake_policy(0.2), 0.8)
    run = lk.learn(task, "gradientdice", lr=1 / 64, steps=1_000_000, seeds=40, points=2)
    loss = Loss(task.feature_matrix("tabular"), task.gamma, lam=1)
    predicted = loss.value_variance(task.true_ratio, 1, 1_000_000 / 64) / 64
    assert 0.5 < run.value[:, -1].std() / np.sqrt(predicted) < 2


def test_a_summary_gives_the_distance_to_the_limit_at_the_runs_own_settings():
    run = lk.learn(CHAIN, "gradientdice", "linear", ridge=0.1, steps=200)
    limit = lk.solve(CHAIN, "linear", ridge=0.1)
    distance = np.mean((run.ratio - limit.ratio) ** 2)
    _, rows = run.summary()
    assert float(rows["value of GradientDICE's limit"]) == pytest.approx(limit.value, rel=0.01)
    assert float(rows["τ's mean squared gap to that limit"]) == pytest.approx(distance, rel=0.05)
    assert lk.learn(CHAIN.at(1), "gradientdice", lam=0, steps=10).limit_value is None


def test_on_a_log_an_unconverged_value_is_not_called_an_estimate():
    task = lk.logged_task(WORLD.log(BEHAVIOUR, 300, 40, 0), TARGET, 0.9)
    early = lk.learn(task, "dualdice", lr=0.1, critic_lr=0, steps=5000, seeds=2)
    assert "estimated value" not in repr(early)
    assert "not known to have converged" in repr(early)
    assert "estimated value" in repr(lk.learn(task, "gradientdice", seeds=2))


def test_a_huge_penalty_that_the_policy_avoids_is_not_taken_for_a_value_of_zero():
    task = lk.finite_task([[[1], [1]]], [[0.1, -1e9]], [[1, 0]], [1], 0.5)
    with pytest.raises(ValueError, match="steps="):
        lk.learn(task, "gradientdice")


@pytest.mark.filterwarnings("ignore:The data lacks")
def test_with_no_limit_to_aim_at_the_error_says_what_to_pass():
    features = np.random.default_rng(0).normal(size=(26, 24)) / 5
    dataset = lk.boyan_chain(0.9).dataset(40)
    with pytest.raises(ValueError, match="pass lr= and steps="):
        lk.learn(dataset, "gradientdice", features, steps=100)
    assert not lk.learn(dataset, "gradientdice", features, lr=0.01, steps=100).diverged.any()


def test_a_quick_critic_follows_a_named_rate_up_to_its_own_default():
    task = skewed_task()
    default = lk.settings_of(task, "dualdice")
    assert default["critic_lr"] > 2 * default["lr"]
    rates = [lk.settings_of(task, "dualdice", lr=factor * default["lr"]) for factor in (0.5, 1, 2)]
    assert [each["critic_lr"] / default["critic_lr"] for each in rates] == [0.5, 1, 1]
