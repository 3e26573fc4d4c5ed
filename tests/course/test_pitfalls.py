"""The paper's §3: divergences, convexity, and the one-state example."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import labkit as lk
from labkit import methods
from labkit.course.nb03_gendice_fails import pitfalls
from tests.support import reference
from tests.support.reference import few_examples


@few_examples
@given(st.integers(0, 10**6), st.floats(0.01, 0.99))
def test_kl_goes_negative_on_unnormalised_arguments_and_chi_square_does_not(seed, scale):
    p, q = np.random.default_rng(seed).dirichlet(np.ones(4), 2)
    assert pitfalls.kl(p, q) == pytest.approx(stats.entropy(p, q))
    assert pitfalls.kl(scale * q, q) == pytest.approx(scale * np.log(scale))
    assert pitfalls.chi_square(scale * q, q) == pytest.approx((1 - scale) ** 2)


@pytest.mark.parametrize("name", ["square", "exp", "softplus"])
def test_a_nonlinearity_costs_convexity(name):
    z = np.array([[-1, -1], [0, 0], [1, 1.0]])
    critic = np.zeros_like(z)
    eta = np.full(3, -0.5)

    def curvature(method, ratios):
        left, middle, right = pitfalls.objective(method, ratios, critic, eta)
        return left - 2 * middle + right

    positive_ratios, _ = methods.NONLINEARITIES[name].apply(z)
    assert curvature("gendice", positive_ratios) < -0.1
    assert curvature("gradientdice", z) == pytest.approx(0)


@pytest.mark.parametrize("method", ["gradientdice", "gendice"])
def test_the_loss_is_the_objective_at_its_best_critic(method):
    ratio = np.array([0.4, 1.9])

    def negated_objective(duals):
        return -pitfalls.objective(method, ratio, critic=duals[:2], eta=duals[2])

    best = optimize.minimize(negated_objective, np.zeros(3))
    assert pitfalls.loss(method, ratio) == pytest.approx(-best.fun)


def test_without_a_nonlinearity_a_negative_ratio_leaves_the_critic_unbounded():
    critics = np.outer([10, 100, 1000], [1, 0])
    ratios = np.tile([-0.5, 2], (3, 1))
    objectives = pitfalls.objective("gendice", ratios, critics, eta=np.zeros(3))
    assert (np.diff(objectives) > 0).all()
    assert objectives[-1] > 1e4


def test_every_gradient_of_gendice_vanishes_at_the_spurious_stationary_point():
    point = torch.tensor([0, 0, 0, 0, -1.0], requires_grad=True)
    gamma = 1
    lam = 1
    for pair, next_pair, first_pair in pitfalls.ALL_SAMPLES:
        z = point[:2]
        critic = point[2:4]
        eta = point[4]
        critic_values = critic[[pair, next_pair, first_pair]]
        objective = reference.objective("gendice", z[pair] ** 2, *critic_values, eta, gamma, lam)
        (gradient,) = torch.autograd.grad(objective, point)
        assert not gradient.any()


@pytest.mark.parametrize("exact", [True, False])
def test_the_stationary_point_traps_gendice_and_not_gradientdice(exact):
    z, _ = pitfalls.trajectory("gendice", (0, 0), lr=1 / 16, steps=1000, exact=exact)
    assert not z.any()

    _, ratios = pitfalls.trajectory("gradientdice", (0, 0), lr=1 / 16, steps=5000, exact=exact)
    assert ratios[1000:].mean(axis=0) == pytest.approx([1, 1], abs=1e-6 if exact else 0.05)


def test_the_time_to_escape_grows_with_the_logarithm_of_the_distance():
    def escape_time(z):
        _, ratios = pitfalls.trajectory("gendice", (z, z), lr=1 / 16, steps=1000)
        return pitfalls.escape_time(ratios)

    extra_steps = escape_time(1e-10) - escape_time(1e-3)
    # Near the point each step multiplies z by 1 + lr.
    assert extra_steps == pytest.approx(np.log(1e7) / np.log(1 + 1 / 16), abs=2)


def test_dualdice_collapses_at_gamma_one():
    task = lk.boyan_chain(1)
    run = lk.learn(task, "dualdice", lr=1 / 16, steps=200_000, seeds=4)
    assert np.mean(run.ratio**2) < 0.02
    assert run.ratio_error[:, -1] == pytest.approx(task.naive_error + 1, rel=0.03)
