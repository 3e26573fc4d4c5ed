"""Dense NumPy and autograd versions of the mathematics, written apart from the package."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import labkit as lk

few_examples = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def random_mdp(seed, gamma, states=4, actions=2):
    """Return a finite task in which every probability and reward is random."""
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.ones(states), (states, actions))
    rewards = rng.normal(size=(states, actions))
    policy = rng.dirichlet(np.ones(actions), states)
    start = rng.dirichlet(np.ones(states))
    sampling = rng.dirichlet(np.full(states * actions, 5)).reshape(states, actions)
    return lk.finite_task(transitions, rewards, policy, start, gamma, sampling)


mdps = st.builds(
    random_mdp,
    seed=st.integers(0, 10**6),
    gamma=st.sampled_from([0.0, 1.0]) | st.floats(0.01, 0.999),
    states=st.integers(1, 6),
    actions=st.integers(1, 3),
)


def matrices(task):
    """Return P, μ₀ and d over state-action pairs."""
    n_pairs = task.policy.size
    P = np.einsum("sat,tb->satb", task.transitions, task.policy).reshape(n_pairs, n_pairs)
    start = (task.start[:, None] * task.policy).ravel()
    return P, start, task.sampling.ravel()


def triangular_features():
    """Return the linear features of Boyan's chain: four triangular functions for each action."""
    X = np.zeros((26, 8))
    for state, action, triangle in np.ndindex(13, 2, 4):
        peak = 12 - 4 * triangle
        X[2 * state + action, 2 * triangle + action] = max(0, 1 - abs(state - peak) / 4)
    return X


def moments(task, X):
    """Return A, C, v and x₀, as docs/methods.md defines them."""
    P, start, d = matrices(task)
    A = X.T @ (np.eye(len(P)) - task.gamma * P.T) @ np.diag(d) @ X
    C = X.T @ np.diag(d) @ X
    v = X.T @ d
    x0 = X.T @ start
    return A, C, v, x0


def objective(method, tau, f, f_next, f_first, eta, gamma, lam, reward=0.0):
    """Return one sample's objective, which τ minimises and which f and η maximise."""
    if method == "bestdice":  # Yang et al.'s Lagrangian in Q = −f, which τ maximises
        advantage = reward - gamma * f_next + f - lam * eta
        lagrangian = -(1 - gamma) * f_first + lam * eta + tau * advantage - tau**2 / 2
        return -lagrangian
    flow = (1 - gamma) * f_first + gamma * tau * f_next - tau * f
    penalty = lam * (eta * tau - eta - eta**2 / 2)
    by_method = {
        "gradientdice": flow - f**2 / 2 + penalty,
        "gendice": flow - tau * f**2 / 4 + penalty,
        "dualdice": flow + abs(tau) ** 3 / 3,
    }
    return by_method[method]
