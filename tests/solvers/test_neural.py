"""The networks' training, whose backward pass and optimisers are written out, against torch's."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import labkit as lk
from labkit import defaults
from labkit._util.threads import StopSignal
from labkit.ope.estimators.q_networks import ENSEMBLE_SIZE, BellmanProblem, QEnsemble
from labkit.solvers import sampling
from labkit.solvers.neural.solver import NeuralSolver, RatioEnsemble
from labkit.solvers.settings import make_settings
from tests.support import reference
from tests.support.helpers import same_curves
from tests.support.log_builders import feedback_policy, terminating_episodes

CHAIN = lk.boyan_chain(0.5)
METHOD_NAMES = ["gradientdice", "gendice", "dualdice", "bestdice"]


def torch_copy(networks, index=0, activation=torch.nn.ReLU):
    """Return a copy of one of the networks, made of torch's own layers."""
    weights = [weight[index] for weight in networks.parameters.weights]
    biases = [bias[index, 0] for bias in networks.parameters.biases]
    weights[-1] = weights[-1].T  # the output layer is stored as one row
    biases[-1] = biases[-1][:1]
    modules = []
    for weight, bias in zip(weights, biases, strict=True):
        layer = torch.nn.Linear(*weight.shape)
        layer.load_state_dict({"weight": weight.T, "bias": bias})
        modules += [layer, activation()]
    return torch.nn.Sequential(*modules[:-1])


def squared_weights(network):
    linear_layers = network[::2]
    return sum(layer.weight.square().sum() for layer in linear_layers)


def torch_optimisers(recipe, ratio, critic, eta, lr, critic_lr):
    """Return the recipe's optimisers for the ratio, the critic and η."""
    if recipe == "paper":
        return [
            torch.optim.SGD(ratio.parameters(), lr),
            torch.optim.SGD(critic.parameters(), critic_lr, maximize=True),
            torch.optim.SGD([eta], critic_lr, maximize=True),
        ]
    betas = (0.0, 0.999)
    return [
        torch.optim.Adam(ratio.parameters(), lr, betas),
        torch.optim.Adam(critic.parameters(), critic_lr, betas, maximize=True),
        torch.optim.SGD([eta], 10 * critic_lr, maximize=True),
    ]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("recipe", "lr", "critic_lr"), [("paper", 0.05, 0.1), ("default", 0.001, 0.002)]
)
@pytest.mark.parametrize("method", METHOD_NAMES)
def test_training_follows_autograd_and_torchs_optimisers(method, recipe, lr, critic_lr):
    n_steps = 8
    batch_size = 16
    lam = 0.7
    ridge = 0.02
    critic_ridge = 3 * ridge if recipe == "default" else 0
    arguments = {"features": "neural", "recipe": recipe, "lr": lr, "critic_lr": critic_lr}
    arguments |= {"steps": n_steps, "batch_size": batch_size, "lam": lam, "ridge": ridge}
    settings = make_settings(CHAIN, method, arguments)
    solver = NeuralSolver(CHAIN)
    ensemble = RatioEnsemble(solver, settings, seeds=[3, 4])
    inputs = torch.tensor(solver.inputs(settings))

    ratio = torch_copy(ensemble.ratio)
    critic = torch_copy(ensemble.critic)
    eta = torch.zeros((), requires_grad=True)
    initial_ratio = ratio(inputs).detach()
    initial_critic = critic(inputs).detach()
    optimisers = torch_optimisers(recipe, ratio, critic, eta, lr, critic_lr)
    rng_state = sampling.state_of(sampling.make_rng(3))
    for step in range(n_steps):
        samples = solver.sampler.draw(rng_state, batch_size).T.astype(int)
        rows = samples[0]
        z = ratio(inputs[rows])[:, 0]
        tau = z**2 if method in ("gendice", "bestdice") else z
        f, f_next, f_first = critic(inputs[torch.tensor(samples)])[..., 0]
        rewards = torch.tensor(CHAIN.rewards.ravel()[rows])
        objectives = reference.objective(
            method, tau, f, f_next, f_first, eta, gamma=CHAIN.gamma, lam=lam, reward=rewards
        )
        penalty = ridge / 2 * squared_weights(ratio) - critic_ridge / 2 * squared_weights(critic)
        (objectives.mean() + penalty).backward()
        annealing = 1 - step / n_steps if recipe == "default" else 1
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = annealing * optimiser.defaults["lr"]
            optimiser.step()
            optimiser.zero_grad()

    ensemble.train_until(n_steps, StopSignal())
    assert_same_change(torch_copy(ensemble.ratio)(inputs), ratio(inputs), initial_ratio, 0.01)
    assert_same_change(torch_copy(ensemble.critic)(inputs), critic(inputs), initial_critic, 0.01)


def assert_same_change(actual, expected, initial, tolerance):
    """Check that `actual` is near `expected`, compared with how far training moved that."""
    assert (actual - expected).abs().max() < tolerance * (expected - initial).abs().max()


def small_bellman_problem():
    """Return a problem in which some episodes terminate, and Q is sometimes clipped."""
    rng = np.random.default_rng(0)
    episodes = terminating_episodes(20)
    task = lk.logged_task(episodes, feedback_policy(), 0.9)
    mrp_without_restarts = replace(task.mrp, termination=np.zeros_like(task.mrp.termination))
    return BellmanProblem(
        inputs=rng.normal(size=(task.dataset.n_rows, 3)).astype(np.float32),
        rewards=rng.normal(size=task.dataset.n_steps).astype(np.float32),
        sampler=sampling.make_sampler(mrp_without_restarts, task.gamma),
        discount=task.gamma,
        q_bounds=(-0.2, 0.2),
        unit=1.0,
    )


@pytest.mark.quick
def test_the_q_networks_follow_autograd_and_torchs_adam():
    n_steps = 10
    batch_size = defaults.Q_NETWORKS.batch_size
    problem = small_bellman_problem()
    inputs = torch.tensor(problem.inputs)
    rewards = torch.tensor(problem.rewards)
    ensemble = QEnsemble(problem, n_steps, np.random.default_rng(0))

    def copy_networks():
        copies = [torch_copy(ensemble._networks, i, torch.nn.SiLU) for i in range(ENSEMBLE_SIZE)]
        return torch.nn.ModuleList(copies)

    initial = copy_networks()
    networks = copy_networks()
    optimiser = torch.optim.Adam(networks.parameters(), defaults.Q_NETWORKS.lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, n_steps)
    rng_state = ensemble._rng_state.copy()
    for _ in range(n_steps):
        td_errors = []
        for network in networks:
            rows, next_rows, _ = problem.sampler.draw(rng_state, batch_size).T.astype(int)
            continues = next_rows < len(inputs)
            assert 0 < continues.sum() < batch_size
            q_next = torch.zeros(batch_size)
            with torch.no_grad():  # semi-gradient TD holds the target constant
                successors = inputs[next_rows[continues]]
                q_next[continues] = network(successors)[:, 0].clamp(*problem.q_bounds)
            q_values = network(inputs[rows])[:, 0]
            td_errors.append(rewards[rows] + problem.discount * q_next - q_values)
        torch.cat(td_errors).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()

    ensemble.train_until(n_steps, StopSignal())
    trained = copy_networks().state_dict()
    for name, expected in networks.state_dict().items():
        assert_same_change(trained[name], expected, initial.state_dict()[name], 0.01)


@pytest.mark.quick
def test_the_backward_pass_gives_autograds_gradient():
    """Adam hides the scale of each gradient, so this compares the gradients themselves."""
    rng = np.random.default_rng(0)
    networks = QEnsemble(small_bellman_problem(), 1, rng)._networks
    inputs = torch.tensor(rng.normal(size=(ENSEMBLE_SIZE, 32, 3)), dtype=torch.float32)
    output_gradient = torch.tensor(rng.normal(size=(ENSEMBLE_SIZE, 32)), dtype=torch.float32)
    before = [torch_copy(networks, i, torch.nn.SiLU) for i in range(ENSEMBLE_SIZE)]
    with torch.inference_mode():
        outputs, activations = networks.forward(inputs)
        networks.backward(output_gradient, activations)
    stored_gradients = SimpleNamespace(parameters=networks._gradients)

    for i, network in enumerate(before):
        expected_outputs = network(inputs[i])[:, 0]
        torch.testing.assert_close(outputs[i], expected_outputs)
        expected = torch.autograd.grad(expected_outputs @ output_gradient[i], network.parameters())
        actual = tuple(torch_copy(stored_gradients, i).parameters())
        torch.testing.assert_close(actual, expected)


def test_networks_learn_the_chains_exact_ratio():
    run = lk.learn(CHAIN, "gradientdice", "neural", steps=1500, seeds=2)
    assert run.ratio_error[:, -1].max() < CHAIN.naive_error / 30


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_networks_learn_on_reacher(method):
    task = lk.reacher(0.9)
    short = {"steps": 1500, "lr": 2e-3, "critic_lr": 4e-3}  # the default rates suit 8,000 steps
    run = lk.learn(task, method, "neural", seeds=1, points=2, **short)
    assert run.ratio_error[0, -1] < 0.75 * task.naive_error


def test_the_reference_never_enters_training():
    falsified = lk.reacher()
    vars(falsified).update(true_ratio=np.zeros_like(falsified.true_ratio), true_value=1.0)
    short = {"steps": 20, "seeds": 1, "points": 2}
    usual_run = lk.learn(lk.reacher(), "gendice", "neural", **short)
    falsified_run = lk.learn(falsified, "gendice", "neural", **short)
    assert np.array_equal(usual_run.ratio, falsified_run.ratio)


def test_a_diverging_seed_is_flagged_and_harms_no_other():
    settings = make_settings(CHAIN, "gendice", {"features": "neural", "steps": 30, "points": 2})
    ensemble = RatioEnsemble(NeuralSolver(CHAIN), settings, seeds=[0, 1, 2])
    second_layer = ensemble.critic.parameters.weights[1]
    with torch.inference_mode():
        second_layer[1] = torch.inf  # of seed 1
    (curves,) = ensemble.curves_until(2, StopSignal())
    assert np.isinf(curves.ratio_error[:, -1]).tolist() == [False, True, False]
    other_seeds = lk.learn(CHAIN, "gendice", "neural", steps=30, seeds=[0, 2])
    assert np.array_equal(curves.ratio[[0, 2]], other_seeds.ratio)

    too_fast = lk.learn(CHAIN, "gendice", "neural", recipe="paper", lr=1, steps=100)
    assert too_fast.diverged.all()


def test_a_stream_ends_on_learns_run_and_torchs_threads_are_restored():
    n_threads = torch.get_num_threads()
    arguments = {"features": "neural", "steps": 40, "seeds": 3}
    request = {"task": CHAIN, "method": "gradientdice", **arguments}
    *earlier, last = [run for (run,) in lk.learn_in_stages([request], np.linspace(0, 1, 21))]
    assert [len(run.steps) for run in earlier] == list(range(1, 21))
    assert same_curves(last, lk.learn(CHAIN, "gradientdice", **arguments))
    assert torch.get_num_threads() == n_threads
