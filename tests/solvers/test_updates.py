"""The derivatives, the sampler and the compiled kernel."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import labkit as lk
from labkit import method_registry, methods, theory
from labkit._util.threads import StopSignal
from labkit.solvers import sampling
from labkit.solvers.compiled.solver import CompiledSolver
from labkit.solvers.settings import make_settings
from tests.support import reference
from tests.support.reference import few_examples, matrices, mdps, random_mdp, triangular_features

METHOD_NAMES = ["gradientdice", "gendice", "dualdice", "bestdice"]
NONLINEARITIES = {
    "none": lambda z: z,
    "square": torch.square,
    "exp": torch.exp,
    "softplus": torch.nn.functional.softplus,
}


@pytest.mark.quick
@pytest.mark.parametrize("name", METHOD_NAMES)
@few_examples
@given(seed=st.integers(0, 10**6))
def test_slopes_are_the_derivatives_of_the_objective(name, seed):
    rng = np.random.default_rng(seed)
    method = method_registry.METHODS[name]
    outputs = torch.tensor(rng.normal(size=5), requires_grad=True)  # τ, f, f_next, f_first and η
    gamma, lam, extra_mass, reward = rng.uniform(0, 1, 4)
    constants = {"gamma": gamma, "lam": lam, "reward": reward}

    objective = method.objective(methods.Sample(*outputs, mass=1.0, **constants))
    expected = reference.objective(name, *outputs.tolist(), **constants)
    assert objective.item() == pytest.approx(expected)

    constants["mass"] = 1 + extra_mass
    objective = method.objective(methods.Sample(*outputs, **constants))
    (gradient,) = torch.autograd.grad(objective, outputs)
    slopes = method.slopes(methods.Sample(*outputs.tolist(), **constants))
    assert slopes == pytest.approx(gradient.tolist())


def autograd_final_theta(task, settings, X, batch, initial_theta):
    """Return θ = (κ, w, η) at the end of a run that takes every step on the same batch."""
    k = X.shape[1]
    is_projected = settings.method.name == "projected"
    name = "gradientdice" if is_projected else settings.method.name
    features = torch.tensor(X[batch])  # [batch size, (data, successor, first), k]
    rewards = torch.tensor(task.rewards.ravel()[batch[:, 0]])
    ratio_entries = np.arange(k, 2 * k)
    critic_entries = np.append(np.arange(k), 2 * k)  # κ and η
    signed_rates = torch.full((2 * k + 1,), settings.critic_lr, dtype=torch.float64)
    signed_rates[ratio_entries] = -settings.lr
    decays = (1 + np.arange(settings.steps) / 1000) ** -settings.decay

    theta = torch.tensor(initial_theta)
    iterates = []
    for decay in decays:
        theta.requires_grad_()
        kappa, w, eta = theta.split([k, k, 1])
        tau = NONLINEARITIES[settings.nonlinearity](features[:, 0] @ w)
        f, f_next, f_first = (features @ kappa).T
        objectives = reference.objective(
            name, tau, f, f_next, f_first, eta, gamma=task.gamma, lam=settings.lam, reward=rewards
        )
        (gradient,) = torch.autograd.grad(objectives.mean() + settings.ridge / 2 * w @ w, theta)
        theta = theta.detach() + decay * signed_rates * gradient
        if is_projected:
            for entries in (critic_entries, ratio_entries):
                theta[entries] *= min(1, settings.radius / theta[entries].norm())
        iterates.append(theta.numpy().copy())
    if is_projected:
        return np.average(iterates, axis=0, weights=decays)
    return iterates[-1]


@pytest.mark.parametrize(
    ("name", "nonlinearity", "features"),
    [
        *((name, method_registry.METHODS[name].nonlinearity, "linear") for name in METHOD_NAMES),
        *(("gendice", nonlinearity, "tabular") for nonlinearity in NONLINEARITIES),
        ("gradientdice", "none", "dense"),
        ("projected", "none", "linear"),
    ],
)
def test_the_kernel_follows_an_autograd_loop(name, nonlinearity, features):
    task = lk.boyan_chain(0.7)
    rng = np.random.default_rng(0)
    X = {
        "linear": triangular_features(),
        "tabular": np.eye(26),
        "dense": rng.normal(size=(26, 5)) / 2,
    }[features]
    arguments = {
        "features": X if features == "dense" else features,
        "nonlinearity": nonlinearity,
        "lr": 0.1,
        "critic_lr": 0.2,
        "lam": 0.6,
        "ridge": 0.3,
        "decay": 0.8,
        "radius": 2.0,
        "steps": 12,
        "batch_size": 4,
    }
    settings = make_settings(task, name, arguments)
    assert all(np.array_equal(getattr(settings, key), arguments[key]) for key in arguments)
    batch = np.array([[5, 3, 9], [1, 1, 1], [5, 0, 3], [24, 23, 5]])
    initial_theta = rng.normal(size=2 * X.shape[1] + 1)

    solver = CompiledSolver(task, settings.features)
    paths = solver.paths(
        [settings], seeds=[0], stop=StopSignal(), initial_theta=initial_theta, fixed_batch=batch
    )
    expected = autograd_final_theta(task, settings, X, batch, initial_theta)
    assert paths[0, 0, -1] == pytest.approx(expected, abs=1e-6)


def rng_state_for(seed):
    return sampling.state_of(sampling.make_rng(seed))


@pytest.mark.quick
@few_examples
@given(mdps)
def test_samples_have_the_tasks_distribution(task):
    P, start, d = matrices(task)
    n_samples = 100_000
    sampler = sampling.make_sampler(task.mrp, task.gamma)
    rows, next_rows, first_rows = sampler.draw(rng_state_for(1), n_samples).T

    def check_joint_distribution(other_rows, probabilities):
        counts = np.zeros(P.shape)
        np.add.at(counts, (rows, other_rows), 1)
        expected = n_samples * probabilities
        tolerance = 5 * np.sqrt(expected) + 3  # five standard deviations, and a few for rare pairs
        assert (abs(counts - expected) <= tolerance).all()

    check_joint_distribution(next_rows, d[:, None] * P)
    check_joint_distribution(first_rows, np.outer(d, start))


@pytest.mark.quick
def test_the_compiled_generator_is_numpys():
    rng = sampling.make_rng(7)
    rng_state = sampling.state_of(rng)
    sampler = sampling.make_sampler(lk.boyan_chain().mrp, 0.9)
    sampler.draw(rng_state, 100)
    rng.bit_generator.random_raw(300)  # a sample takes three random numbers
    assert (rng_state == sampling.state_of(rng)).all()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("task", "features", "decay"),
    [
        (lk.boyan_chain(0.9), "tabular", 0),
        (lk.boyan_chain(1), "linear", 0.75),
        (random_mdp(1, 0.5), "tabular", 0.6),
    ],
)
def test_the_mean_over_seeds_follows_the_expected_update(task, features, decay):
    lr = 0.05
    lam = 0.7
    ridge = 0.02
    n_steps = 600
    n_seeds = 2000
    arguments = {"features": features, "lam": lam, "ridge": ridge, "lr": lr, "decay": decay}
    arguments |= {"steps": n_steps, "seeds": n_seeds, "points": 2}
    thetas = theory.sampled_paths(task, "gradientdice", **arguments)
    initial_mean = thetas[:, 0].mean(axis=0)
    final_thetas = thetas[:, -1]

    X = triangular_features() if features == "linear" else np.eye(task.policy.size)
    k = X.shape[1]
    A, C, v, x0 = reference.moments(task, X)
    kappa, w, eta = np.split(initial_mean, [k, 2 * k])
    for rate in lr / (1 + np.arange(n_steps) / 1000) ** decay:
        kappa_direction = (1 - task.gamma) * x0 - A @ w - C @ kappa
        w_direction = A.T @ kappa - ridge * w - lam * v * eta
        eta_direction = lam * (v @ w - 1 - eta)
        kappa = kappa + rate * kappa_direction
        w = w + rate * w_direction
        eta = eta + rate * eta_direction
    expected = np.concatenate([kappa, w, eta])

    standard_error = final_thetas.std(axis=0) / np.sqrt(n_seeds)
    assert (abs(final_thetas.mean(axis=0) - expected) < 4.5 * standard_error).all()
    G, g = theory.expected_update(task, features, lam=lam, ridge=ridge)
    assert theory.mean_path(G, g, initial_mean, [0, n_steps], lr, decay)[-1] == pytest.approx(
        expected
    )


@pytest.mark.quick
def test_no_seeds_samples_are_a_shifted_copy_of_anothers():
    sampler = sampling.make_sampler(lk.boyan_chain().mrp, 0.9)
    sequences = [sampler.draw(rng_state_for(seed), 2000)[:, 0] for seed in range(4)]
    for rows, other_rows in itertools.permutations(sequences, 2):
        assert rows[100:110].tobytes() not in other_rows.tobytes()
