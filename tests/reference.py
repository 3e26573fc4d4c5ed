"""Dense NumPy and autograd versions of the mathematics, written apart from the package."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import labkit as lk

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
gammas = st.sampled_from([0.0, 1.0]) | st.floats(0.01, 0.999)


def random_mdp(seed, gamma, states=4, actions=2):
    rng = np.random.default_rng(seed)
    return lk.finite_task(
        rng.dirichlet(np.ones(states), (states, actions)),
        rng.normal(size=(states, actions)),
        rng.dirichlet(np.ones(actions), states),
        rng.dirichlet(np.ones(states)),
        gamma,
        rng.dirichlet(np.full(states * actions, 5)).reshape(states, actions),
    )


mdps = st.builds(random_mdp, st.integers(0, 10**6), gammas, st.integers(1, 6), st.integers(1, 3))


def matrices(task):
    """P, μ₀ and d over pairs."""
    pairs = task.policy.size
    P = np.einsum("sat,tb->satb", task.transitions, task.policy).reshape(pairs, pairs)
    return P, (task.start[:, None] * task.policy).ravel(), task.sampling.ravel()


def hats():
    X = np.zeros((26, 8))
    for state, action, column in np.ndindex(13, 2, 4):
        X[2 * state + action, 2 * column + action] = max(0, 1 - abs(state - (12 - 4 * column)) / 4)
    return X


def moments(task, X):
    """A, C, v and x₀."""
    P, start, d = matrices(task)
    A = X.T @ (np.eye(len(P)) - task.gamma * P.T) @ np.diag(d) @ X
    return A, X.T @ np.diag(d) @ X, X.T @ d, X.T @ start


def objective(method, tau, f, f_next, f_first, eta, gamma, lam, reward=0.0):
    B = (1 - gamma) * f_first + gamma * tau * f_next - tau * f
    N = lam * (eta * tau - eta - eta**2 / 2)
    if method == "bestdice":  # Yang et al.'s Lagrangian in Q = −f, which τ maximises
        advantage = reward - gamma * f_next + f - lam * eta
        return -(-(1 - gamma) * f_first + lam * eta + tau * advantage - tau**2 / 2)
    return {
        "gradientdice": B - f**2 / 2 + N,
        "gendice": B - tau * f**2 / 4 + N,
        "dualdice": B + abs(tau) ** 3 / 3,
    }[method]
