"""A task as the solvers see it: the Markov reward process that the target policy makes of an MDP.

The process moves between *rows*. A row is a state-action pair of a finite task, or a pair in a
dataset. docs/methods.md has the symbols, under "Notation".
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from labkit._util import memory


def after_termination(idle_steps: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the discounted weight of the next episode's start, and of the idle time before it.

    After a termination, an episode is idle until the horizon and earns nothing. With no horizon it
    is idle for ever, except at γ = 1, where the next episode starts at once.
    """
    if gamma == 1:
        return np.ones_like(idle_steps), np.where(np.isinf(idle_steps), 0.0, idle_steps)
    restart = gamma**idle_steps
    idle_time = gamma * (1 - restart) / (1 - gamma)
    return restart, idle_time


@dataclass(frozen=True, eq=False)
class MarkovRewardProcess:
    """The process, and the data's distribution over its rows. None of it depends on γ."""

    sampling: np.ndarray  # d, the data's distribution, [rows]
    start: np.ndarray  # μ₀, the distribution of the first pair, [rows]
    successors: sparse.csr_array  # P, [rows, rows]; each row sums to at most 1 − termination
    rewards: np.ndarray  # [rows]
    termination: np.ndarray  # the probability that the episode ends here, [rows]
    idle_steps: np.ndarray  # from that end to the horizon, or inf if there is none, [rows]

    def restart_and_mass(self, gamma: float) -> tuple[np.ndarray, np.ndarray]:
        """Return two weights for each row, which account for what follows a termination.

        `restart` is the weight with which a new episode's start is the row's successor. `mass` is
        the row's weight in the constraint E[τ] = 1: 1, plus any idle time that follows it.
        """
        restart = np.zeros(len(self.termination))
        idle_time = np.zeros(len(self.termination))
        ends = np.flatnonzero(self.termination > 0)
        restart[ends], idle_time[ends] = after_termination(self.idle_steps[ends], gamma)
        return self.termination * restart, 1 + self.termination * idle_time

    def mass(self, gamma: float) -> np.ndarray:
        """Return each row's weight in the constraint E[τ] = 1."""
        _, mass = self.restart_and_mass(gamma)
        return mass

    def reward_range(self) -> tuple[float, float]:
        """Return the least and the most that a step can earn. After a termination, it earns 0."""
        rewards = self.rewards[self.sampling > 0]
        if self.termination.any():
            rewards = np.append(rewards, 0)
        return float(rewards.min()), float(rewards.max())

    def naive_ratio(self, gamma: float) -> float:
        """Return the constant τ that meets the constraint. It is 1 if nothing terminates."""
        return float(1 / (1 + self.sampling @ (self.mass(gamma) - 1)))


@dataclass(frozen=True, eq=False)
class TabularMRP(MarkovRewardProcess):
    """A process with discrete states. A linear system over these is far smaller than one over rows.

    `successors` is `next_states @ policy`, and `start` is `first_states @ policy`.
    """

    next_states: sparse.csr_array  # the probability of each next state, [rows, states]
    policy: sparse.csr_array  # the probability of each pair, [states, rows]
    first_states: np.ndarray  # the probability of each first state, [states]


def tabular_mrp(
    sampling: np.ndarray,  # [S, A]
    next_states: sparse.csr_array,  # [S·A, S]
    rewards: np.ndarray,  # [S, A]
    policy: np.ndarray,  # [S, A]
    first_states: np.ndarray,  # [S]
) -> TabularMRP:
    """Return the process of a finite MDP, in which nothing terminates. Its rows are the pairs."""
    n_states, n_actions = policy.shape
    n_pairs = policy.size
    n_bytes = 40 * next_states.nnz * n_actions
    memory.check("the pair-to-pair transitions", n_bytes, "Use fewer pairs.")
    row_starts = np.arange(n_states + 1) * n_actions
    pair_policy = sparse.csr_array((policy.flatten(), np.arange(n_pairs), row_starts))
    return TabularMRP(
        sampling=sampling.flatten(),
        start=(first_states[:, None] * policy).ravel(),
        successors=next_states @ pair_policy,
        rewards=rewards.flatten(),
        termination=np.zeros(n_pairs),
        idle_steps=np.zeros(n_pairs),
        next_states=next_states,
        policy=pair_policy,
        first_states=first_states,
    )


def closed_classes(graph: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return each state's communicating class, and the classes that the chain never leaves."""
    _, class_of = csgraph.connected_components(graph, connection="strong")
    sources, targets = graph.nonzero()
    leaves_class = class_of[sources] != class_of[targets]
    return class_of, np.setdiff1d(class_of, class_of[sources[leaves_class]])


def reachable(graph: np.ndarray | sparse.csr_array, start: np.ndarray) -> np.ndarray:
    """Return whether each state can be reached from a state where `start` is positive."""
    edges = sparse.csr_array(graph > 0)
    return np.isfinite(csgraph.dijkstra(edges, indices=np.flatnonzero(start), min_only=True))
