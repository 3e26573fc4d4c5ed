import numpy as np
import pytest
from hypothesis import given

import labkit as lk
from tests.reference import hats, matrices, mdps, quick, random_mdp

# γ: τ*[0], τ*[1], τ*[25], value, naive error, linear limit's error, least linear error.
# Derived apart from this package, with dense linear algebra.
TABLE = {
    0.1: (0.2422, 2.1800, 1.6200, -2.64359, 0.6479, 0.0026, 0.0026),
    0.3: (0.3628, 3.2649, 1.2600, -2.50454, 0.7467, 0.0362, 0.0359),
    0.5: (0.5750, 5.1748, 0.9000, -2.26055, 1.1621, 0.1952, 0.1884),
    0.7: (0.9921, 8.9288, 0.5400, -1.78609, 2.8447, 0.9465, 0.8645),
    0.9: (1.8596, 16.7363, 0.1800, -0.81626, 10.0760, 4.9169, 4.0786),
    1: (0.5916, 5.3248, 0.4096, -2.20365, 1.4182, 0.1786, 0.0990),
}


@pytest.mark.parametrize("gamma", TABLE)
def test_the_chain_matches_the_reference_table(gamma):
    task = lk.boyan_chain(gamma)
    best = lk.theory.best_projection(task, "linear")
    found = [*task.true_ratio[[0, 1, 25]], task.true_value, task.naive_error]
    found += [lk.solve(task, "linear").ratio_error, np.mean((best - task.true_ratio) ** 2)]
    assert found == pytest.approx(TABLE[gamma], abs=6e-5)


def test_boyans_published_state_values():
    chain = lk.boyan_chain(0.9, p_short=0.5)
    for state in range(13):
        task = lk.finite_task(
            chain.transitions, chain.rewards, chain.policy, np.eye(13)[state], 1 - 1e-7
        )
        assert task.true_return == pytest.approx(-2 * state, abs=1e-3)


def test_the_chains_linear_features_are_the_hats():
    task = lk.boyan_chain()
    assert lk.solve(task, "linear").weights == pytest.approx(lk.solve(task, hats()).weights)


@pytest.mark.parametrize("gamma", [0, 0.6, 1])
@pytest.mark.parametrize("make", [lk.boyan_chain, lambda gamma: random_mdp(3, gamma)])
def test_the_truth_matches_simulation(make, gamma):
    task, rng, walkers = make(gamma), np.random.default_rng(0), 40_000

    def pick(chances):
        return (chances.cumsum(axis=1)[:, :-1] < rng.random((walkers, 1))).sum(axis=1)

    shares = np.r_[np.zeros(30), np.ones(30)] if gamma == 1 else float(gamma) ** np.arange(25)
    state, visits = pick(task.start[None]), np.zeros(task.policy.shape)
    for share in shares / shares.sum():
        action = pick(task.policy[state])
        np.add.at(visits, (state, action), share / walkers)
        state = pick(task.transitions[state, action])
    assert (task.true_ratio * task.sampling.ravel()) == pytest.approx(visits.ravel(), abs=0.006)
    assert task.true_value == pytest.approx(np.sum(visits * task.rewards), abs=0.015)


@quick
@given(mdps)
def test_the_true_ratio_solves_the_flow_equation_and_solve_finds_it(task):
    P, start, d = matrices(task)
    occupancy = d * task.true_ratio
    assert occupancy.sum() == pytest.approx(1)
    assert occupancy == pytest.approx((1 - task.gamma) * start + task.gamma * P.T @ occupancy)
    assert task.naive_error == pytest.approx(d @ (task.true_ratio - 1) ** 2)
    limit = lk.solve(task)
    assert limit.ratio == pytest.approx(task.true_ratio, abs=1e-7)
    assert limit.value == pytest.approx(task.true_value, abs=1e-7)


def test_a_periodic_chain_and_a_transient_state_at_gamma_one():
    moves = np.eye(3)[[[1], [2], [1]]]
    task = lk.finite_task(moves, [[5], [1], [3]], np.ones((3, 1)), [1, 0, 0], 1)
    assert task.true_ratio == pytest.approx([0, 1.5, 1.5])
    assert task.true_value == pytest.approx(2)


def test_a_pair_that_nobody_visits_has_ratio_zero():
    task = lk.finite_task([[[1], [1]]], [[1, 9]], [[1, 0]], [1], 0.5, [[1, 0]])
    assert task.true_ratio.tolist() == pytest.approx([1, 0])
    assert lk.solve(task).value == pytest.approx(1)
