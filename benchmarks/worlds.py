"""Small problems whose exact returns are known, and their logs. The tests use them too."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np

# The best action in each state of the slippery 4×4 FrozenLake at γ = 0.9.
LAKE_GREEDY = np.array([0, 3, 0, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0])
VALUE_ITERATIONS = 300  # enough for the greedy actions of these small problems to settle

# The linear system of `drifting`.
STATE_DECAY = 0.9
ACTION_EFFECT = 0.3
STATE_NOISE = 0.1

Episode = dict[str, np.ndarray]


def _epsilon_greedy(best_actions: np.ndarray, n_actions: int, epsilon: float) -> np.ndarray:
    return (1 - epsilon) * np.eye(n_actions)[best_actions] + epsilon / n_actions


def _sample_rows(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one outcome for each row of probabilities."""
    thresholds = probabilities.cumsum(axis=1)[:, :-1]
    uniform = rng.random((len(probabilities), 1))
    return (thresholds < uniform).sum(axis=1)


class World(NamedTuple):
    """A finite Markov decision process with S states and A actions."""

    transitions: np.ndarray  # [S, A, S]
    rewards: np.ndarray  # [S, A, S]
    terminal: np.ndarray  # [S]
    start: np.ndarray  # [S]

    def _expected_rewards(self) -> np.ndarray:
        return (self.transitions * self.rewards).sum(axis=2)

    def exact(self, policy: np.ndarray, gamma: float, horizon: int = 3000) -> float:
        """Return the policy's expected return, by dynamic programming."""
        state_rewards = (policy * self._expected_rewards()).sum(axis=1)
        state_transitions = np.einsum("sa,sat->st", policy, self.transitions)
        values = np.zeros(len(policy))
        for _ in range(horizon):
            values = state_rewards + gamma * state_transitions @ values
            values[self.terminal] = 0
        return float(self.start @ values)

    def greedy(self, epsilon: float, gamma: float) -> np.ndarray:
        """Return the ε-greedy policy of the optimal action values, by value iteration."""
        expected_rewards = self._expected_rewards()
        q_values = expected_rewards
        for _ in range(VALUE_ITERATIONS):
            values = np.where(self.terminal, 0, q_values.max(axis=1))
            q_values = expected_rewards + gamma * self.transitions @ values
        n_actions = q_values.shape[1]
        return _epsilon_greedy(q_values.argmax(axis=1), n_actions, epsilon)

    def log(self, policy: np.ndarray, episodes: int, limit: int, seed: Any) -> list[Episode]:
        """Return this many episodes of the policy, each of at most `limit` steps."""
        rng = np.random.default_rng(seed)
        states = np.empty((episodes, limit + 1), dtype=int)
        actions = np.empty((episodes, limit), dtype=int)
        states[:, 0] = _sample_rows(np.tile(self.start, (episodes, 1)), rng)
        for t in range(limit):
            actions[:, t] = _sample_rows(policy[states[:, t]], rng)
            states[:, t + 1] = _sample_rows(self.transitions[states[:, t], actions[:, t]], rng)
        return [self._episode(states[i], actions[i]) for i in range(episodes)]

    def _episode(self, states: np.ndarray, actions: np.ndarray) -> Episode:
        """Return a trajectory as an episode, which ends at its first terminal state."""
        limit = len(actions)
        terminations = self.terminal[states[1:]]
        length = terminations.argmax() + 1 if terminations.any() else limit
        states = states[: length + 1]
        actions = actions[:length]
        return {
            "observations": states,
            "actions": actions,
            "rewards": self.rewards[states[:-1], actions, states[1:]],
            "terminations": terminations[:length],
            "truncations": np.arange(length) == limit - 1,
        }


def newest_version(name: str) -> gymnasium.Env:
    """Return the newest version of the Gymnasium environment with this name."""
    versions = [key for key in gymnasium.registry if key.startswith(f"{name}-v")]
    return gymnasium.make(max(versions))


def toy_text(name: str) -> World:
    """Return the world of the Gymnasium toy-text environment with this name."""
    return world_of(newest_version(name))


def world_of(env: Any) -> World:
    """Return the world of a toy-text environment. A state in which episodes end is terminal."""
    env = env.unwrapped
    n_states = len(env.P)
    n_actions = len(env.P[0])
    transitions = np.zeros((n_states, n_actions, n_states))
    rewards = np.zeros_like(transitions)
    terminal = np.zeros(n_states, dtype=bool)
    for state, action in np.ndindex(n_states, n_actions):
        for probability, next_state, reward, terminated in env.P[state][action]:
            transitions[state, action, next_state] += probability
            rewards[state, action, next_state] = reward
            terminal[next_state] |= terminated
    return World(transitions, rewards, terminal, env.initial_state_distrib)


def frozen_lake() -> World:
    """Return the slippery 4×4 FrozenLake."""
    return toy_text("FrozenLake")


def lake_policy(epsilon: float) -> np.ndarray:
    """Return the ε-greedy policy on FrozenLake."""
    return _epsilon_greedy(LAKE_GREEDY, n_actions=4, epsilon=epsilon)


def random_world(seed: int) -> tuple[World, np.ndarray, np.ndarray]:
    """Return a random world, a behaviour policy and a target policy. The last state is terminal."""
    n_states = 8
    n_actions = 3
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(n_states, 0.5), (n_states, n_actions))
    start = np.append(rng.dirichlet(np.ones(n_states - 1)), 0)
    rewards = rng.random((n_states, n_actions, n_states))
    terminal = np.arange(n_states) == n_states - 1
    behaviour = rng.dirichlet(np.full(n_actions, 5), n_states)
    target = rng.dirichlet(np.ones(n_actions), n_states)
    return World(transitions, rewards, terminal, start), behaviour, target


def drifting(
    episodes: int, length: int, size: int, gain: float, noise: float, seed: int = 0
) -> dict[str, Any]:
    """Return a log of a linear system, as flat arrays. The state s has `size` numbers.

    s′ = 0.9 s + 0.3 a + N(0, 0.1²), a = −gain s₀ + N(0, noise²) and r = −s₀², where s₀ is the
    state's first number.
    """
    rng = np.random.default_rng(seed)
    states = np.empty((episodes, length + 1, size), dtype=np.float32)
    actions = np.empty((episodes, length, 1), dtype=np.float32)
    states[:, 0] = rng.normal(size=(episodes, size))
    for t in range(length):
        actions[:, t] = -gain * states[:, t, :1] + noise * rng.normal(size=(episodes, 1))
        states[:, t + 1] = STATE_DECAY * states[:, t] + ACTION_EFFECT * actions[:, t]
        states[:, t + 1] += STATE_NOISE * rng.normal(size=(episodes, size))
    steps = np.tile(np.arange(length), episodes)
    return {
        "observations": states[:, :-1].reshape(-1, size),
        "next_observations": states[:, 1:].reshape(-1, size),
        "actions": actions.reshape(-1, 1),
        "rewards": -np.square(states[:, :-1, 0]).ravel(),
        "terminals": np.zeros(len(steps), dtype=bool),
        "timeouts": steps == length - 1,
    }


def drifting_return(gain: float, noise: float, gamma: float) -> float:
    """Return the exact expected return of a policy on the system of `drifting`."""
    # The variance of s₀ starts at 1. Each step keeps a share of it, and adds the noise's.
    kept_share = (STATE_DECAY - ACTION_EFFECT * gain) ** 2
    added_variance = (ACTION_EFFECT * noise) ** 2 + STATE_NOISE**2
    return -(1 + gamma * added_variance / (1 - gamma)) / (1 - gamma * kept_share)
