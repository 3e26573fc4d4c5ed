"""Adam, the two learning rates, and the critic and η that a run keeps."""

import numpy as np
import pytest
import torch

import labkit as lk
from labkit import method_registry, methods
from tests.support.helpers import same_curves
from tests.support.log_builders import BEHAVIOUR, TARGET, WORLD

CHAIN = lk.boyan_chain(0.5)
LOG = lk.logged_task(WORLD.log(BEHAVIOUR, 200, 9, 0), TARGET, 0.8)


def torch_adam(name, features, steps, batch_size, lr, critic_lr, ridge):
    """Return τ, f and η after training with autograd and `torch.optim.Adam`."""
    X = torch.tensor(CHAIN.feature_rows(features))
    kappa, w, triples = lk.samples(CHAIN, steps * batch_size, features=features)
    kappa, w, eta = (torch.tensor(x, requires_grad=True) for x in (kappa, w, np.zeros(())))
    optimizers = [
        torch.optim.Adam([w], lr),
        torch.optim.Adam([kappa, eta], critic_lr, maximize=True),
    ]
    power = 2 if name == "gendice" else 1
    for batch in triples.reshape(steps, batch_size, 3):
        x, x_next, x_first = X[batch.T]
        critics = (x @ kappa, x_next @ kappa, x_first @ kappa)
        sample = methods.Sample((x @ w) ** power, *critics, eta, CHAIN.gamma, lam=1.0)
        (method_registry.METHODS[name].objective(sample).mean() + ridge * w @ w / 2).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return [each.detach().numpy() for each in ((X @ w) ** power, X @ kappa, eta)]


@pytest.mark.parametrize("solver", ["plain", "compiled"])
@pytest.mark.parametrize(
    ("name", "features", "batch_size", "ridge"),
    [
        ("gradientdice", "tabular", 1, 0),
        ("gendice", "linear", 3, 0.1),
        ("dualdice", "tabular", 2, 0),
    ],
)
def test_adam_is_pytorchs(name, features, batch_size, ridge, solver):
    settings = {"steps": 200, "batch_size": batch_size, "lr": 0.01, "critic_lr": 0.03}
    ratio, critic, eta = torch_adam(name, features, ridge=ridge, **settings)
    run = lk.learn(
        CHAIN, name, features, optimizer="adam", solver=solver, ridge=ridge, seeds=1, **settings
    )
    assert run.ratio[0] == pytest.approx(ratio, abs=1e-8)
    assert run.critic[0] == pytest.approx(critic, abs=1e-8)
    assert run.eta[0] == pytest.approx(eta, abs=1e-8)


@pytest.mark.parametrize(
    ("gamma", "medians"),
    [(0.5, [0.074, 0.12, 0.36, 0.64, 2.2]), (0.9, [1.9, 0.13, 0.26, 0.45, 4.0])],
)
def test_adams_final_errors_are_a_separate_programs(gamma, medians):
    rates = [1 / 512, 1 / 256, 1 / 64, 1 / 32, 1 / 8]
    grid = lk.sweep(CHAIN.at(gamma), "gradientdice", optimizer="adam", lr=rates, seeds=10)
    assert [np.median(run.scores("final")) for run in grid] == pytest.approx(medians, rel=0.05)


@pytest.mark.parametrize("task", [LOG, lk.reacher(n_episodes=100)], ids=["log", "reacher"])
def test_adam_is_the_same_in_a_sweep_and_in_the_plain_solver(task):
    short = {"steps": 60, "points": 4, "seeds": 2, "decay": 0.5, "lr": [0.001, 0.002]}
    chosen = ["gradientdice", "gendice", "projected"]
    for run in lk.sweep(task, chosen, optimizer=["sgd", "adam"], **short):
        assert same_curves(lk.learn(task, **run.settings), run)
        plain = lk.learn(task, **run.settings, solver="plain")
        assert plain.ratio == pytest.approx(run.ratio, abs=1e-4)
        assert plain.critic == pytest.approx(run.critic, abs=1e-4)


def test_the_critic_and_eta_reach_the_saddle_point():
    G, g = lk.theory.expected_update(CHAIN, "linear", ridge=0.05)
    theta = np.linalg.solve(G, -g)
    run = lk.learn(CHAIN, "gradientdice", "linear", ridge=0.05, decay=0.75, steps=300_000)
    assert run.critic.mean(axis=0) == pytest.approx(
        CHAIN.feature_rows("linear") @ theta[:8], abs=0.02
    )
    assert run.eta.mean() == pytest.approx(theta[-1], abs=0.01)


def test_networks_keep_a_critic_and_take_either_optimizer():
    short = {"features": "neural", "steps": 20, "seeds": 2, "points": 2}
    run = lk.learn(CHAIN, "gradientdice", **short)
    assert run.critic.shape == (2, 26)
    assert run.critic.std(axis=1).all() and run.eta.all()
    assert not same_curves(lk.learn(CHAIN, "gradientdice", optimizer="sgd", **short), run)


def test_a_diverged_seed_has_no_critic():
    run = lk.learn(CHAIN, "gendice", lr=4, seeds=2)
    assert np.isnan(run.critic).all() and np.isnan(run.eta).all()


@pytest.mark.parametrize("method", method_registry.METHODS)
@pytest.mark.parametrize(
    ("task", "features"),
    [(CHAIN, None), (CHAIN, "neural"), (LOG, None), (lk.reacher(), None), (lk.reacher(), "linear")],
)
def test_naming_any_default_changes_nothing(task, features, method):
    if method == "projected" and features == "neural":
        features = "linear"  # it takes no networks
    short = {"features": features, "steps": 2, "seeds": 1}
    default = lk.learn(task, method, **short).settings
    for name in default.keys() - {"method"}:
        assert lk.learn(task, method, **short | {name: default[name]}).settings == default


def test_lr_alone_moves_both_rates_and_the_result_shows_them():
    run = lk.learn(lk.reacher(), "dualdice", lr=1 / 8192, steps=1)
    assert run.settings["critic_lr"] == 0.25
    assert "0.000122" in repr(run) and "0.25" in repr(run)


def test_a_value_that_no_policy_can_have_gets_a_warning(tmp_path):
    greedy = lk.method(lambda s: lk.Slopes(-1.0, 0.0, 0.0, 0.0, 0.0), name="greedy")
    with pytest.warns(
        UserWarning, match="greedy: 2 of 2 seeds .* outside the range of the rewards"
    ):
        run = lk.learn(LOG, greedy, steps=3000, seeds=2)
    run.save(tmp_path / "run")
    assert "outside the range" in repr(lk.load(tmp_path / "run"))
    with pytest.warns(UserWarning, match="In 1 of 2 settings"):
        lk.sweep(LOG, ["gradientdice", greedy], steps=3000, seeds=2)
    assert "outside the range" in lk.ui.panel(LOG, methods=[greedy]).status.value
