import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize

import labkit as lk
from labkit import theory
from labkit.solvers.settings import make_settings
from tests import reference
from tests.reference import hats, matrices, mdps, quick

CONTINUING = lk.boyan_chain(1)


@quick
@given(mdps)
def test_theorem_1_the_true_ratio_is_the_only_minimum(task):
    (P, start, d), gamma = matrices(task), task.gamma
    balance = (np.eye(len(d)) - gamma * P.T) * d
    assert linalg.null_space(balance, 1e-9).shape[1] == (gamma == 1) or len(d) == 1
    assert np.linalg.matrix_rank(np.vstack([balance, d]), 1e-9) == len(d)
    guess = np.random.default_rng(0).normal(size=len(d))
    flow, penalty = theory.loss_terms(task, np.array([guess, task.true_ratio]))
    wanted = np.sum(((1 - gamma) * start - balance @ guess) ** 2 / d) / 2
    assert flow == pytest.approx([wanted, 0], abs=1e-9)
    assert penalty == pytest.approx([(d @ guess - 1) ** 2 / 2, 0], abs=1e-9)


def test_theorem_1_at_gamma_one_only_lambda_sees_the_multiple():
    flow, penalty = theory.loss_terms(CONTINUING, np.outer([-1, 0, 1, 3], CONTINUING.true_ratio))
    assert flow == pytest.approx(0, abs=1e-20)
    assert penalty == pytest.approx([2, 0.5, 0, 2])


@quick
@given(mdps, st.floats(0.1, 4), st.floats(0.001, 1))
def test_theorem_2_G_is_stable_and_the_block_and_kkt_forms_agree(task, lam, ridge):
    k = max(1, task.policy.size // 2)
    X = np.random.default_rng(0).normal(size=(task.policy.size, k))
    A, C, v, first = reference.moments(task, X)
    left = A.T @ np.linalg.inv(C)
    kkt = np.linalg.solve(
        left @ A + lam * np.outer(v, v) + ridge * np.eye(k),
        (1 - task.gamma) * left @ first + lam * v,
    )
    G, g = theory.expected_update(task, X, lam=lam, ridge=ridge)
    assert np.linalg.eigvals(G).real.max() < 0
    assert np.linalg.solve(G, -g)[k:-1] == pytest.approx(kkt, abs=1e-8)
    assert lk.solve(task, X, lam=lam, ridge=ridge).weights == pytest.approx(kkt, abs=1e-8)


def test_theorem_2_a_stable_mean_is_not_a_stable_run():
    task = lk.boyan_chain(0.9)
    G, _ = theory.expected_update(task)
    rate = theory.largest_stable_rate(G)
    below, above = (abs(linalg.eigvals(np.eye(53) + c * rate * G)).max() for c in (0.999, 1.001))
    assert below < 1 < above
    assert rate == pytest.approx(2.08, abs=0.005)
    assert lk.learn(task, "gradientdice", lr=0.5).diverged.all()


def test_theorem_2_what_breaks_with_each_assumption():
    def slowest(task, features="tabular", **given):
        return linalg.eigvals(theory.expected_update(task, features, **given)[0]).real.max()

    assert slowest(CONTINUING) == pytest.approx(-0.00289, abs=5e-6)
    without_eta = theory.expected_update(CONTINUING, lam=0)[0][:-1, :-1]
    assert linalg.eigvals(without_eta).real.max() == pytest.approx(0, abs=1e-12)
    assert slowest(lk.boyan_chain(0.5), hats()[:, [*range(8), 7]]) == pytest.approx(0, abs=1e-12)


def test_proposition_1_the_ridge_path():
    errors = [lk.solve(CONTINUING, ridge=10.0**-power).ratio_error for power in range(1, 6)]
    assert errors == pytest.approx([1.891, 0.665, 0.03793, 5.276e-4, 5.473e-6], rel=1e-3)
    assert lk.solve(CONTINUING, "linear", ridge=1e-9).ratio_error == pytest.approx(0.1786, abs=1e-4)
    # A is singular with the hats too, as they span the constant; so the third condition holds.
    for features, held in (("tabular", [True, True, True]), ("linear", [False, False, True])):
        assert list(theory.proposition_1_assumptions(CONTINUING, features).values()) == held


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_the_duality_gap_matches_a_general_optimiser(ridge):
    task = lk.boyan_chain(0.5)
    A, C, v, first = reference.moments(task, hats())
    theta = np.random.default_rng(0).normal(size=17) / 2

    def L(w, y):
        kappa, eta = y[:-1], y[-1]
        critic = kappa @ (0.5 * first - A @ w - C @ kappa / 2)
        return critic + 0.8 * (eta * (v @ w - 1) - eta**2 / 2) + ridge * w @ w / 2

    def least(function, size):
        ball = {"type": "ineq", "fun": lambda x: 4 - x @ x}
        return optimize.minimize(function, np.zeros(size), constraints=ball, tol=1e-13).fun

    w, y = theta[8:16], np.r_[theta[:8], theta[-1]]
    wanted = -least(lambda y: -L(w, y), 9) - least(lambda w: L(w, y), 8)
    G, g = theory.expected_update(task, "linear", lam=0.8, ridge=ridge)
    assert theory.duality_gap(G, g, theta, 2) == pytest.approx(wanted, abs=1e-5)
    assert theory.duality_gap(G, g, np.linalg.solve(G, -g), 100) == pytest.approx(0, abs=1e-8)


def test_proposition_2_the_gap_falls_about_as_one_over_root_n():
    task, n = lk.boyan_chain(0.5), np.array([10_000, 30_000, 100_000, 300_000])
    radius = 2 * np.linalg.norm(task.true_ratio)
    settings = make_settings(task, "projected", {"radius": radius, "steps": n[-1], "seeds": 8})
    thetas = theory.sampled_paths(task, settings, np.r_[0, n])[:, 1:]
    gaps = theory.duality_gap(*theory.expected_update(task), thetas, radius).mean(axis=0)
    assert -0.7 < np.polyfit(np.log(n), np.log(gaps), 1)[0] < -0.45
