"""The theorems and propositions of the paper's §4, in the notation of docs/methods.md."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize

import labkit as lk
from labkit import theory
from labkit.course.nb04_convergence import analysis
from tests.support import reference
from tests.support.reference import few_examples, matrices, mdps, triangular_features

pytestmark = pytest.mark.quick

CONTINUING = lk.boyan_chain(1)


def max_real_part(G):
    """Return the largest real part among the eigenvalues of G."""
    return linalg.eigvals(G).real.max()


@few_examples
@given(mdps)
def test_theorem_1_the_true_ratio_is_the_only_minimum(task):
    P, start, d = matrices(task)
    n_pairs = len(d)
    # The flow equation is Aτ = (1 − γ)μ₀. Only at γ = 1 do its solutions form a line.
    A = (np.eye(n_pairs) - task.gamma * P.T) * d
    if n_pairs > 1:
        expected_nullity = 1 if task.gamma == 1 else 0
        assert linalg.null_space(A, 1e-9).shape[1] == expected_nullity
    # With the equation dᵀτ = 1, there is only one solution.
    assert np.linalg.matrix_rank(np.vstack([A, d]), 1e-9) == n_pairs

    ratio = np.random.default_rng(0).normal(size=n_pairs)
    residual = (1 - task.gamma) * start - A @ ratio
    flow_term, penalty_term = analysis.loss_terms(task, np.array([ratio, task.true_ratio]))
    assert flow_term == pytest.approx([np.sum(residual**2 / d) / 2, 0], abs=1e-9)
    assert penalty_term == pytest.approx([(d @ ratio - 1) ** 2 / 2, 0], abs=1e-9)


def test_theorem_1_at_gamma_one_only_the_penalty_depends_on_the_scale():
    multiples = np.outer([-1, 0, 1, 3], CONTINUING.true_ratio)
    flow_term, penalty_term = analysis.loss_terms(CONTINUING, multiples)
    assert flow_term == pytest.approx(0, abs=1e-20)
    assert penalty_term == pytest.approx([2, 0.5, 0, 2])


@few_examples
@given(mdps, st.floats(0.1, 4), st.floats(0.001, 1))
def test_theorem_2_G_is_stable_and_the_block_and_kkt_forms_agree(task, lam, ridge):
    n_pairs = task.policy.size
    n_features = max(1, n_pairs // 2)
    X = np.random.default_rng(0).normal(size=(n_pairs, n_features))
    A, C, v, x0 = reference.moments(task, X)
    At_C_inverse = A.T @ np.linalg.inv(C)
    kkt_matrix = At_C_inverse @ A + lam * np.outer(v, v) + ridge * np.eye(n_features)
    kkt_vector = (1 - task.gamma) * At_C_inverse @ x0 + lam * v
    kkt_weights = np.linalg.solve(kkt_matrix, kkt_vector)

    G, g = theory.expected_update(task, X, lam=lam, ridge=ridge)
    assert max_real_part(G) < 0
    fixed_point = np.linalg.solve(G, -g)
    assert fixed_point[n_features:-1] == pytest.approx(kkt_weights, abs=1e-8)
    assert lk.solve(task, X, lam=lam, ridge=ridge).weights == pytest.approx(kkt_weights, abs=1e-8)


def test_theorem_2_a_stable_mean_is_not_a_stable_run():
    task = lk.boyan_chain(0.9)
    G, _ = theory.expected_update(task)

    def spectral_radius(lr):
        return abs(linalg.eigvals(np.eye(len(G)) + lr * G)).max()

    rate = theory.largest_stable_rate(G)
    assert spectral_radius(0.999 * rate) < 1 < spectral_radius(1.001 * rate)
    assert rate == pytest.approx(2.08, abs=0.005)
    assert lk.learn(task, "gradientdice", lr=0.5).diverged.all()


def test_theorem_2_at_gamma_one_stability_needs_the_penalty_but_no_ridge():
    G, _ = theory.expected_update(CONTINUING)
    assert max_real_part(G) == pytest.approx(-0.00289, abs=5e-6)

    G, _ = theory.expected_update(CONTINUING, lam=0)
    G_without_eta = G[:-1, :-1]
    assert max_real_part(G_without_eta) == pytest.approx(0, abs=1e-12)


def test_theorem_2_a_repeated_feature_gives_a_zero_eigenvalue():
    X = np.column_stack([triangular_features(), triangular_features()[:, -1]])
    G, _ = theory.expected_update(lk.boyan_chain(0.5), X)
    assert max_real_part(G) == pytest.approx(0, abs=1e-12)


def test_proposition_1_the_ridge_path():
    errors = [lk.solve(CONTINUING, ridge=10.0**-power).ratio_error for power in range(1, 6)]
    assert errors == pytest.approx([1.891, 0.665, 0.03793, 5.276e-4, 5.473e-6], rel=1e-3)
    assert lk.solve(CONTINUING, "linear", ridge=1e-9).ratio_error == pytest.approx(0.1786, abs=1e-4)


def test_proposition_1_which_conditions_hold():
    tabular = analysis.proposition_1_assumptions(CONTINUING, "tabular")
    assert list(tabular.values()) == [True, True, True]
    # The linear features can express a constant, so A is singular and the third condition holds.
    linear = analysis.proposition_1_assumptions(CONTINUING, "linear")
    assert list(linear.values()) == [False, False, True]


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_the_duality_gap_matches_a_general_optimiser(ridge):
    task = lk.boyan_chain(0.5)
    lam = 0.8
    radius = 2
    A, C, v, x0 = reference.moments(task, triangular_features())

    def objective(w, y):
        kappa = y[:-1]
        eta = y[-1]
        flow_part = kappa @ ((1 - task.gamma) * x0 - A @ w - C @ kappa / 2)
        penalty_part = lam * (eta * (v @ w - 1) - eta**2 / 2)
        return flow_part + penalty_part + ridge * w @ w / 2

    def minimum_in_ball(function, size):
        ball = {"type": "ineq", "fun": lambda x: radius**2 - x @ x}
        return optimize.minimize(function, np.zeros(size), constraints=ball, tol=1e-13).fun

    n_features = len(v)
    theta = np.random.default_rng(0).normal(size=2 * n_features + 1) / 2
    kappa, w, eta = np.split(theta, [n_features, 2 * n_features])
    y = np.append(kappa, eta)
    max_over_y = -minimum_in_ball(lambda other_y: -objective(w, other_y), len(y))
    min_over_w = minimum_in_ball(lambda other_w: objective(other_w, y), len(w))

    G, g = theory.expected_update(task, "linear", lam=lam, ridge=ridge)
    gap = analysis.duality_gap(G, g, theta, radius)
    assert gap == pytest.approx(max_over_y - min_over_w, abs=1e-5)
    saddle_point = np.linalg.solve(G, -g)
    assert analysis.duality_gap(G, g, saddle_point, radius=100) == pytest.approx(0, abs=1e-8)


def test_proposition_2_the_gap_falls_about_as_one_over_root_n():
    task = lk.boyan_chain(0.5)
    steps = np.array([10_000, 30_000, 100_000, 300_000])
    radius = 2 * np.linalg.norm(task.true_ratio)
    paths = theory.sampled_paths(task, "projected", checkpoints=[0, *steps], radius=radius, seeds=8)
    thetas = paths[:, 1:]

    G, g = theory.expected_update(task)
    mean_gaps = analysis.duality_gap(G, g, thetas, radius).mean(axis=0)
    slope, _ = np.polyfit(np.log(steps), np.log(mean_gaps), 1)
    assert -0.7 < slope < -0.45


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"checkpoints": [5, 10]}, "begin with 0"),
        ({"checkpoints": [0, 10, 10]}, "rising"),
        ({"start": np.zeros(3)}, "start must have shape"),
        ({"batch": [[0, 0, 26]]}, "26 rows"),
        ({"batch": [[0, 0]]}, "batch must have shape"),
        ({"features": "neural"}, "unknown features"),
    ],
)
def test_sampled_paths_refuses_what_the_compiled_loop_could_not_take(arguments, message):
    with pytest.raises(ValueError, match=message):
        theory.sampled_paths(CONTINUING, "gradientdice", **arguments)
