"""The derivatives, the sampler and the compiled kernel."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import labkit as lk
from labkit import methods, theory
from labkit._util.threads import StopSignal
from labkit.solvers import sampling
from labkit.solvers.compiled.solver import CompiledSolver
from labkit.solvers.settings import make_settings
from tests import reference
from tests.reference import hats, matrices, mdps, quick, random_mdp

FOUR = ["gradientdice", "gendice", "dualdice", "bestdice"]
OUTPUTS = {
    "none": lambda z: z,
    "square": torch.square,
    "exp": torch.exp,
    "softplus": torch.nn.functional.softplus,
}


@pytest.mark.parametrize("name", FOUR)
@quick
@given(seed=st.integers(0, 10**6))
def test_slopes_are_the_derivatives_of_the_objective(name, seed):
    rng, method = np.random.default_rng(seed), methods.METHODS[name]
    point = torch.tensor(rng.normal(size=5), requires_grad=True)
    gamma, lam, mass, reward = rng.uniform(0, 1, 4)
    stated = method.objective(methods.Sample(*point, gamma, lam, 1.0, reward))
    assert stated.item() == pytest.approx(
        reference.objective(name, *point.tolist(), gamma, lam, reward)
    )
    rest = (gamma, lam, 1 + mass, reward)
    (slopes,) = torch.autograd.grad(method.objective(methods.Sample(*point, *rest)), point)
    assert method.slopes(methods.Sample(*point.tolist(), *rest)) == pytest.approx(slopes.tolist())


@pytest.mark.parametrize(
    ("name", "output", "features"),
    [
        *((name, methods.METHODS[name].nonlinearity, "linear") for name in FOUR),
        *(("gendice", output, "tabular") for output in OUTPUTS),
        ("gradientdice", "none", "dense"),
        ("projected", "none", "linear"),
    ],
)
def test_the_kernel_follows_an_autograd_loop(name, output, features):
    task, rng = lk.boyan_chain(0.7), np.random.default_rng(0)
    X = {"linear": hats(), "tabular": np.eye(26), "dense": rng.normal(size=(26, 5)) / 2}[features]
    given = {"features": X if features == "dense" else features, "nonlinearity": output}
    given |= {"lr": 0.1, "critic_lr": 0.2, "lam": 0.6, "ridge": 0.3, "decay": 0.8, "radius": 2.0}
    settings = make_settings(task, name, given | {"steps": 12, "batch_size": 4})
    batch, k = np.array([[5, 3, 9], [1, 1, 1], [5, 0, 3], [24, 23, 5]]), X.shape[1]
    start = rng.normal(size=2 * k + 1)
    solver = CompiledSolver(task, settings.features)
    found = solver.paths([settings], [0], StopSignal(), initial_theta=start, fixed_batch=batch)[
        0, 0, -1
    ]

    theta, rows, iterates = torch.tensor(start), torch.tensor(X[batch]), []
    sizes = (1 + np.arange(12) / 1000) ** -0.8
    for size in sizes:
        theta.requires_grad_()
        w, critic = theta[k:-1], rows @ theta[:k]
        J = reference.objective(
            name.replace("projected", "gradientdice"),
            OUTPUTS[output](rows[:, 0] @ w),
            *critic.T,
            theta[-1],
            0.7,
            0.6,
            torch.tensor(task.rewards.ravel()[batch[:, 0]]),
        )
        (slope,) = torch.autograd.grad(J.mean() + 0.3 / 2 * w @ w, theta)
        theta = (
            theta.detach() + size * torch.tensor([0.2] * k + [-0.1] * k + [0.2]).double() * slope
        )
        for ball in [np.r_[:k, 2 * k], np.r_[k : 2 * k]] * (name == "projected"):
            theta[ball] *= min(1, 2 / theta[ball].norm())
        iterates.append(theta.numpy().copy())
    wanted = np.average(iterates, 0, sizes) if name == "projected" else iterates[-1]
    assert found == pytest.approx(wanted, abs=1e-6)


@quick
@given(mdps)
def test_samples_have_the_tasks_distribution(task):
    P, start, d = matrices(task)
    words = sampling.state_of(sampling.make_rng(1))
    row, following, first = sampling.make_sampler(task.mrp, task.gamma).draw(words, 100_000).T
    for other, chances in ((following, d[:, None] * P), (first, np.outer(d, start))):
        counts = np.zeros(P.shape)
        np.add.at(counts, (row, other), 1)
        assert (abs(counts - 1e5 * chances) <= 5 * np.sqrt(1e5 * chances) + 3).all()


def test_the_compiled_generator_is_numpys():
    rng = sampling.make_rng(7)
    words = sampling.state_of(rng)
    sampling.make_sampler(lk.boyan_chain().mrp, 0.9).draw(words, 100)
    rng.bit_generator.random_raw(300)
    assert (words == sampling.state_of(rng)).all()


@pytest.mark.parametrize(
    ("task", "features", "decay"),
    [
        (lk.boyan_chain(0.9), "tabular", 0),
        (lk.boyan_chain(1), "linear", 0.75),
        (random_mdp(1, 0.5), "tabular", 0.6),
    ],
)
def test_the_mean_over_seeds_follows_the_expected_update(task, features, decay):
    X = hats() if features == "linear" else np.eye(task.policy.size)
    A, C, v, first = reference.moments(task, X)
    given = {"features": features, "lam": 0.7, "ridge": 0.02, "lr": 0.05, "decay": decay}
    settings = make_settings(
        task, "gradientdice", given | {"steps": 600, "seeds": 2000, "points": 2}
    )
    thetas, k = theory.sampled_paths(task, settings), X.shape[1]
    kappa, w, eta = np.split(thetas[:, 0].mean(axis=0), [k, 2 * k])
    for size in 0.05 / (1 + np.arange(600) / 1000) ** decay:
        kappa, w, eta = (
            kappa + size * ((1 - task.gamma) * first - A @ w - C @ kappa),
            w + size * (A.T @ kappa - 0.02 * w - 0.7 * v * eta),
            eta + size * 0.7 * (v @ w - 1 - eta),
        )
    wanted, ends = np.r_[kappa, w, eta], thetas[:, -1]
    assert (abs(ends.mean(axis=0) - wanted) < 4.5 * ends.std(axis=0) / np.sqrt(2000)).all()
    G, g = theory.expected_update(task, features, lam=0.7, ridge=0.02)
    assert theory.mean_path(G, g, thetas[:, 0].mean(axis=0), settings)[-1] == pytest.approx(wanted)


def test_seeds_are_unrelated_streams():
    sampler = sampling.make_sampler(lk.boyan_chain().mrp, 0.9)
    rows = [
        sampler.draw(sampling.state_of(sampling.make_rng(seed)), 2000)[:, 0].tobytes()
        for seed in range(4)
    ]
    assert not any(a[400:440] in b for a, b in itertools.permutations(rows, 2))
