"""The true ratio and the true value of a finite task, against independent calculations."""

import numpy as np
import pytest
from hypothesis import given

import labkit as lk
from labkit.course.nb04_convergence import analysis
from tests.support.reference import few_examples, matrices, mdps, random_mdp, triangular_features

pytestmark = pytest.mark.quick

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
    limit_error = lk.solve(task, "linear").ratio_error
    projection = analysis.best_projection(task, "linear")
    least_error = np.mean((projection - task.true_ratio) ** 2)
    ratios = task.true_ratio[[0, 1, 25]]
    row = [*ratios, task.true_value, task.naive_error, limit_error, least_error]
    assert row == pytest.approx(TABLE[gamma], abs=6e-5)


def test_boyans_published_state_values():
    chain = lk.boyan_chain(0.9, p_short=0.5)
    for state, start in enumerate(np.eye(13)):
        task = lk.finite_task(chain.transitions, chain.rewards, chain.policy, start, gamma=1 - 1e-7)
        assert task.true_return == pytest.approx(-2 * state, abs=1e-3)


def test_the_chains_linear_features_are_triangular():
    task = lk.boyan_chain()
    assert lk.solve(task, "linear").weights == pytest.approx(
        lk.solve(task, triangular_features()).weights
    )


def simulate_occupancy(task, n_episodes=40_000):
    """Return the share of its discounted time that the target policy spends on each pair."""
    rng = np.random.default_rng(0)

    def sample(probabilities):
        thresholds = probabilities.cumsum(axis=1)[:, :-1]
        return (thresholds < rng.random((n_episodes, 1))).sum(axis=1)

    if task.gamma == 1:  # the first 30 steps let the chain reach its stationary distribution
        step_weights = np.concatenate([np.zeros(30), np.ones(30)])
    else:
        step_weights = float(task.gamma) ** np.arange(25)
    occupancy = np.zeros(task.policy.shape)
    states = sample(task.start[None])
    for weight in step_weights / step_weights.sum():
        actions = sample(task.policy[states])
        np.add.at(occupancy, (states, actions), weight / n_episodes)
        states = sample(task.transitions[states, actions])
    return occupancy


@pytest.mark.parametrize("gamma", [0, 0.6, 1])
@pytest.mark.parametrize(
    "make_task", [lk.boyan_chain, lambda gamma: random_mdp(3, gamma)], ids=["chain", "random"]
)
def test_the_truth_matches_simulation(make_task, gamma):
    task = make_task(gamma)
    occupancy = simulate_occupancy(task)
    assert task.true_ratio * task.sampling.ravel() == pytest.approx(occupancy.ravel(), abs=0.006)
    assert task.true_value == pytest.approx(np.sum(occupancy * task.rewards), abs=0.015)


@few_examples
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
    next_states = [[1], [2], [1]]
    task = lk.finite_task(
        transitions=np.eye(3)[next_states],
        rewards=[[5], [1], [3]],
        policy=np.ones((3, 1)),
        start=[1, 0, 0],
        gamma=1,
    )
    assert task.true_ratio == pytest.approx([0, 1.5, 1.5])
    assert task.true_value == pytest.approx(2)


def test_a_pair_that_neither_policy_visits_has_ratio_zero():
    task = lk.finite_task(
        transitions=[[[1], [1]]],
        rewards=[[1, 9]],
        policy=[[1, 0]],
        start=[1],
        gamma=0.5,
        sampling=[[1, 0]],
    )
    assert task.true_ratio.tolist() == pytest.approx([1, 0])
    assert lk.solve(task).value == pytest.approx(1)
