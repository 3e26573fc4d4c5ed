import numpy as np
import pytest
import torch

import labkit as lk
from labkit._util.threads import StopSignal
from labkit.solvers import sampling
from labkit.solvers.jobs import stream
from labkit.solvers.neural.solver import NeuralSolver, RatioEnsemble
from labkit.solvers.settings import make_settings
from tests import reference
from tests.test_sweeps import same

CHAIN = lk.boyan_chain(0.5)


def copy_of(networks):
    """The first seed's network, in plain torch layers."""
    w, b = networks.parameters
    net = torch.nn.Sequential(
        *(torch.nn.Linear(w[0].shape[1], 64), torch.nn.ReLU()),
        *(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)),
    )
    values = [w[0][0].T, b[0][0, 0], w[1][0].T, b[1][0, 0]]
    values += [w[2][0], b[2][0, 0, :1]]
    net.load_state_dict(dict(zip(net.state_dict(), values, strict=True)))
    return net


@pytest.mark.parametrize("recipe", ["paper", "default"])
@pytest.mark.parametrize("method", ["gradientdice", "gendice", "dualdice", "bestdice"])
def test_training_follows_autograd_and_torchs_optimisers(method, recipe):
    given = {"features": "neural", "recipe": recipe, "steps": 8, "batch_size": 16, "lam": 0.7}
    given["ridge"] = 0.02
    rates, paper = (0.05, 0.1) if recipe == "paper" else (0.001, 0.002), recipe == "paper"
    settings = make_settings(CHAIN, method, given | {"lr": rates[0], "critic_lr": rates[1]})
    solver = NeuralSolver(CHAIN)
    team = RatioEnsemble(solver, settings, [3, 4])
    nets, x = [copy_of(team.ratio), copy_of(team.critic)], torch.tensor(solver.inputs(settings))
    before = [net(x).detach() for net in nets]
    words, eta = sampling.state_of(sampling.make_rng(3)), torch.zeros((), requires_grad=True)
    kind, options = (torch.optim.SGD, {}) if paper else (torch.optim.Adam, {"betas": (0.0, 0.999)})
    optimisers = [
        kind(nets[0].parameters(), **options),
        kind(nets[1].parameters(), maximize=True, **options),
        torch.optim.SGD([eta], maximize=True),
    ]
    for step in range(8):
        rows = solver.sampler.draw(words, 16).T.astype(int)
        z, rewards = nets[0](x[rows[0]])[:, 0], torch.tensor(CHAIN.rewards.ravel()[rows[0]])
        tau = z**2 if method in ("gendice", "bestdice") else z
        critic = nets[1](x[torch.tensor(rows)])[..., 0]
        sizes = [sum(layer.weight.square().sum() for layer in net[::2]) for net in nets]
        ridges = 0.02 / 2 * (sizes[0] - (0 if paper else 3) * sizes[1])
        (
            reference.objective(method, tau, *critic, eta, 0.5, 0.7, rewards).mean() + ridges
        ).backward()
        for optimiser, lr in zip(
            optimisers, [*rates, rates[1] * (1 if paper else 10)], strict=True
        ):
            optimiser.param_groups[0]["lr"] = lr * (1 if paper else 1 - step / 8)
            optimiser.step()
            optimiser.zero_grad()
    team.train_until(8, StopSignal())
    for net, mine, start in zip(nets, (team.ratio, team.critic), before, strict=True):
        wanted, found = (each(x).detach() - start for each in (net, copy_of(mine)))
        assert (found - wanted).abs().max() < 0.01 * wanted.abs().max()


def test_networks_learn_the_chains_exact_ratio():
    run = lk.learn(CHAIN, "gradientdice", "neural", steps=1500, seeds=2)
    assert run.ratio_error[:, -1].max() < CHAIN.naive_error / 30


@pytest.mark.parametrize("method", ["gradientdice", "gendice", "dualdice", "bestdice"])
def test_networks_learn_on_reacher(method):
    task = lk.reacher(0.9)
    short = {"steps": 1500, "lr": 2e-3, "critic_lr": 4e-3}  # the default rates suit 8,000 steps
    run = lk.learn(task, method, "neural", seeds=1, points=2, **short)
    assert run.ratio_error[0, -1] < 0.75 * task.naive_error


def test_the_reference_never_enters_training():
    honest, blind = lk.reacher(), lk.reacher()
    blind.true_ratio, blind.true_value = 0 * blind.true_ratio, 1.0
    runs = [lk.learn(t, "gendice", "neural", steps=20, seeds=1, points=2) for t in (honest, blind)]
    assert np.array_equal(runs[0].ratio, runs[1].ratio)


def test_a_diverging_seed_is_flagged_and_harms_no_other():
    settings = make_settings(CHAIN, "gendice", {"features": "neural", "steps": 30, "points": 2})
    team = RatioEnsemble(NeuralSolver(CHAIN), settings, [0, 1, 2])
    with torch.inference_mode():
        team.critic.parameters.weights[1][1] = torch.inf
    [(errors, _, ratios)] = team.curves_until(2, StopSignal())
    assert np.isinf(errors[:, -1]).tolist() == [False, True, False]
    alone = lk.learn(CHAIN, "gendice", "neural", steps=30, seeds=[0, 2])
    assert np.array_equal(ratios[::2], alone.ratio)
    assert lk.learn(CHAIN, "gendice", "neural", recipe="paper", lr=1, steps=100).diverged.all()


def test_a_stream_ends_on_learns_run_and_torchs_threads_are_restored():
    given, threads = {"features": "neural", "steps": 40, "seeds": 3}, torch.get_num_threads()
    *earlier, last = [
        run for (run,) in stream(CHAIN, [make_settings(CHAIN, "gradientdice", given)])
    ]
    assert [len(run.steps) for run in earlier] == list(range(1, 21))
    assert same(last, lk.learn(CHAIN, "gradientdice", **given))
    assert torch.get_num_threads() == threads
