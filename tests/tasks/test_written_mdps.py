"""MDPs as people write them: with parts that cannot affect the answer, and dependent features."""

import tracemalloc

import numpy as np
import pytest

import labkit as lk
from labkit.solvers.exact import limit_weights

pytestmark = pytest.mark.quick


def corridor():
    """Return a start that pays 1 and leads to a state that pays 2 for ever. State 2 is a wall."""
    transitions = np.zeros((3, 2, 3))
    transitions[:, :, 1] = 1
    rewards = np.array([[1.0, 0], [2, 0], [0, 0]])
    policy = np.array([[1.0, 0]] * 3)
    return {"transitions": transitions, "rewards": rewards, "policy": policy, "start": [1, 0, 0]}


@pytest.mark.parametrize("gamma", [0.5, 1])
@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("transitions", (0, 1), 0),
        ("transitions", (1, 1), np.nan),
        ("transitions", 2, 0),
        ("transitions", 2, [0, 0, 1]),  # a second closed class, at γ = 1
        ("rewards", (0, 1), -np.inf),
        ("rewards", 2, np.nan),
        ("policy", 2, 0),
        ("policy", 2, np.nan),
    ],
)
def test_a_part_that_the_policy_never_uses_may_hold_anything(name, index, value, gamma):
    arrays = corridor()
    arrays[name][index] = value
    task = lk.finite_task(**arrays, gamma=0.9).at(gamma)
    expected = 2 if gamma == 1 else 1.5
    assert task.true_value == pytest.approx(expected)
    assert lk.solve(task).value == pytest.approx(expected)
    run = lk.learn(task, "gradientdice", seeds=2)
    assert run.value[:, -1] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("transitions", (1, 0), 0, r"transitions\[1, 0\] sums to 0"),
        ("rewards", (1, 0), -np.inf, r"rewards\[1, 0\] is -inf"),
        ("policy", 1, 0, r"policy\[1\] sums to 0"),
    ],
)
def test_a_part_that_the_policy_uses_must_be_valid(name, index, value, message):
    arrays = corridor()
    arrays[name][index] = value
    with pytest.raises(ValueError, match=message):
        lk.finite_task(**arrays, gamma=0.9)


def test_a_pair_that_the_data_holds_must_exist():
    arrays = corridor()
    arrays["transitions"][0, 1] = 0
    assert lk.finite_task(**arrays, gamma=0.9).sampling[0, 1] == 0
    with pytest.raises(ValueError, match=r"transitions\[0, 1\] sums to 0"):
        lk.finite_task(**arrays, gamma=0.9, sampling=np.full((3, 2), 1 / 6))


def test_dependent_features_have_a_limit_with_a_ridge():
    task = lk.boyan_chain(0.7)
    X = task.feature_rows("linear")
    X = np.column_stack([X, X[:, 0] + 2 * X[:, 3], X[:, 5]])
    G, g = lk.theory.expected_update(task, X, ridge=0.01)
    theta = np.linalg.lstsq(G, -g)[0]
    assert lk.solve(task, X, ridge=0.01).weights == pytest.approx(theta[10:-1])
    with pytest.raises(lk.NoUniqueLimit, match="pass a ridge"):
        lk.solve(task, X)


def ring(n_states, gamma):
    rng = np.random.default_rng(0)
    transitions = np.zeros((n_states, 2, n_states))
    for state, action in np.ndindex(n_states, 2):
        transitions[state, action, (state + 1) % n_states] += 0.5
        transitions[state, action, rng.integers(n_states)] += 0.5
    policy = rng.dirichlet([1, 1], n_states)
    start = np.full(n_states, 1 / n_states)
    return lk.finite_task(transitions, rng.random((n_states, 2)), policy, start, gamma)


@pytest.mark.parametrize(("gamma", "lam"), [(0.9, 1), (0.9, 0), (0.5, 4), (1, 1)])
def test_a_large_table_that_lacks_pairs_has_the_dense_methods_limit(gamma, lam):
    with pytest.warns(UserWarning, match="lacks"):
        data = ring(300, gamma).dataset(1500)
    matrix = data.feature_matrix("tabular")
    dense = limit_weights(matrix.moments(gamma), lam, ridge=0)
    assert lk.solve(data, lam=lam).ratio == pytest.approx(dense, abs=1e-7)


def test_a_dataset_and_its_limit_need_no_dense_array():
    task = ring(1000, 0.9)
    lk.solve(task)
    tracemalloc.start()
    with pytest.warns(UserWarning, match="lacks"):
        data = task.dataset(8000)
    lk.solve(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < task.transitions.nbytes / 2
    assert data.counts.transitions.sum(axis=2).tolist() == data.counts.pairs.tolist()


def test_a_terminal_state_needs_no_row_in_the_policy():
    arrays = corridor()
    arrays["rewards"][1] = 0
    arrays["policy"][1] = 0
    assert lk.finite_task(**arrays, gamma=0.5).true_return == pytest.approx(1)
