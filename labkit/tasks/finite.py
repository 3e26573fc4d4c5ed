"""Finite MDPs, whose true ratios and values are exact."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph

from labkit._util import checks
from labkit.features.basis import table
from labkit.features.maps import checked_pairs
from labkit.tasks.base import Task
from labkit.tasks.mrp import Design
from labkit.tasks.state_flow import StateFlow

MOST_STATES = 5000
KEPT_PAIRS = 100  # a design holds pairs × pairs sums, so a larger task keeps none
FOR_THE_TOTAL = "For an episode's total reward, pass gamma=0.999999."


def refuse_past_limit(states: int) -> None:
    if states > MOST_STATES:
        raise ValueError(f"too large: {states:,} states, and the limit is {MOST_STATES:,}")


def closed_classes(graph: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each node's strongly connected class, and the classes that nothing leaves."""
    _, group = csgraph.connected_components(graph, connection="strong")
    source, target = (group[ends] for ends in graph.nonzero())
    return group, np.setdiff1d(group, source[source != target])


def visited_states(chain: np.ndarray, start: np.ndarray, gamma: float) -> np.ndarray:
    """Where the occupancy is positive, read off the graph so that rounding plays no part."""
    if gamma == 0:
        return start > 0
    graph = sparse.csr_array(chain > 0)
    if gamma < 1:
        return np.isfinite(csgraph.dijkstra(graph, indices=np.flatnonzero(start), min_only=True))
    group, closed = closed_classes(graph)
    if len(closed) > 1:
        one, other = (int(np.argmax(group == label)) for label in closed[:2])
        raise ValueError(
            "gamma = 1 needs a unique stationary distribution, but under this policy states "
            f"{one} and {other} lie in separate closed classes, each of which absorbs. Use "
            "gamma < 1, or connect them."
        )
    return group == closed[0]


def absorbed(chain: np.ndarray, start: np.ndarray, gains: np.ndarray) -> str:
    """What to say at γ = 1 if every path ends where nothing more is earned, and otherwise ""."""
    group, closed = closed_classes(sparse.csr_array(chain > 0))
    reached, final = visited_states(chain, start, 0.5), np.isin(group, closed)
    if gains[reached & final].any() or not gains[going := reached & ~final].any():
        return ""
    worth = np.linalg.solve(np.eye(going.sum()) - chain[np.ix_(going, going)], gains[going])
    return (
        "At γ = 1 the answer is the reward per step in the long run, which is 0 here: the policy "
        "ends up in absorbing states that pay nothing, such as state "
        f"{np.argmax(reached & final)}. The expected total until then is "
        f"{start[going] @ worth:.6g}. {FOR_THE_TOTAL}"
    )


def state_occupancy(chain: np.ndarray, start: np.ndarray, gamma: float) -> np.ndarray:
    visited = visited_states(chain, start, gamma)
    size = int(visited.sum())
    # Adding "the entries sum to 1" to every equation keeps the system regular up to γ = 1.
    system = np.eye(size) - gamma * chain[np.ix_(visited, visited)].T + 1 / size
    solution = np.linalg.solve(system, (1 - gamma) * start[visited] + 1 / size)
    occupancy = np.zeros(len(start))
    occupancy[visited] = np.maximum(solution, 0)
    return occupancy


def _truth(
    chain: np.ndarray,
    rewards: np.ndarray,
    policy: np.ndarray,
    start: np.ndarray,
    sampling: np.ndarray,
    gamma: float,
) -> dict[str, Any]:
    """The fields of a task that depend on γ."""
    split = gamma == 1 and len(closed_classes(sparse.csr_array(chain > 0))[1]) > 1
    if split and (words := absorbed(chain, start, (policy * rewards).sum(axis=1))):
        raise ValueError(f"gamma = 1 needs a unique stationary distribution. {words}")
    if not sampling.all():
        missed = visited_states(chain, start, gamma)[:, None] & (policy > 0) & (sampling == 0)
        if missed.any():
            entry, (state, action) = checks.first("sampling", missed)
            raise ValueError(
                f"the policy visits state {state}, action {action}, but the data never does "
                f"({entry} is 0), so no density ratio exists"
            )
    occupancy = state_occupancy(chain, start, gamma)[:, None] * policy
    ratio = np.divide(occupancy, sampling, out=np.zeros_like(occupancy), where=sampling > 0)
    value = float(np.sum(occupancy * rewards))
    return {
        "gamma": gamma,
        "occupancy": occupancy,
        "true_ratio": ratio.ravel(),
        "true_value": value,
    }


@dataclass(frozen=True, eq=False, repr=False)
class FiniteTask(Task):
    """Made by `finite_task`. Pair `state * n_actions + action` is row i of every vector."""

    name: str
    gamma: float
    transitions: np.ndarray
    rewards: np.ndarray
    policy: np.ndarray
    start: np.ndarray
    sampling: np.ndarray
    chain: np.ndarray  # from state to state under the policy, [S, S]
    occupancy: np.ndarray  # d_γ, [S, A]
    true_ratio: np.ndarray
    true_value: float
    named_features: Mapping[str, sparse.csr_array] = field(default_factory=dict)
    action_names: Sequence[str] = ()
    rebuild: Callable[[float], "FiniteTask"] | None = None  # where γ also changes the MDP

    feature_names: ClassVar[Sequence[str]] = ("tabular", "linear")  # type: ignore[misc]

    def __post_init__(self) -> None:
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False  # an edit would leave the truth stale

    @cached_property
    def evaluation_rows(self) -> np.ndarray:  # type: ignore[override]
        return np.arange(self.policy.size)

    @cached_property
    def evaluation_weights(self) -> np.ndarray:  # type: ignore[override]
        return self.sampling.ravel()

    @cached_property
    def naive_value(self) -> float:
        return float(np.sum(self.sampling.flatten() * self.rewards.flatten()))

    @cached_property
    def _kept(self) -> dict[str, Any]:
        """The flow and the named designs, once made. Every γ shares these."""
        return {}

    @property
    def mrp(self) -> StateFlow:  # type: ignore[override]
        if "flow" not in self._kept:
            self._kept["flow"] = self._flow()
        return self._kept["flow"]

    def _flow(self) -> StateFlow:
        (states, actions), pairs = self.policy.shape, self.policy.size
        moves = sparse.csr_array(self.transitions.reshape(pairs, states))
        checks.memory("the pair-to-pair transitions", 40 * moves.nnz * actions, "Use fewer pairs.")
        acts = sparse.csr_array(
            (self.policy.flatten(), np.arange(pairs), np.arange(states + 1) * actions)
        )
        first, never = (self.start[:, None] * self.policy).ravel(), np.zeros(pairs)
        sampling, rewards = self.sampling.flatten(), self.rewards.flatten()
        return StateFlow(
            sampling, first, moves @ acts, rewards, never, never, moves, acts, self.start
        )

    def at(self, gamma: float) -> "FiniteTask":
        return self.discounted(gamma) if self.rebuild is None else self.rebuild(gamma)

    def discounted(self, gamma: float) -> "FiniteTask":
        """The same MDP under another discount."""
        parts = self.chain, self.rewards, self.policy, self.start, self.sampling
        task = dataclasses.replace(self, **_truth(*parts, checks.discount(gamma)))
        vars(task)["_kept"] = self._kept
        return task

    def suited(self, features: Any) -> Mapping[str, Any]:
        if isinstance(features, str) and features == "neural":
            return {}
        return {"lr": 1 / 32, "ridge": 0.0, "steps": 30_000, "batch_size": 1, "seeds": 30}

    def own_features(self, features: Any) -> np.ndarray:
        return checks.array("features", features, "S*A k", {"S*A": self.policy.size})

    def feature_matrix(self, features: Any) -> Design:
        if not isinstance(features := self.chosen(features), str):
            return Design(self.mrp, sparse.csr_array(features))
        kept = self._kept if self.policy.size <= KEPT_PAIRS else {}
        if features not in kept:
            kept[features] = self._named_design(features)
        return kept[features]

    def _named_design(self, name: str) -> Design:
        if name == "tabular":
            return Design(self.mrp, table(self.policy.size), is_table=bool(self.sampling.all()))
        if name in self.named_features:
            return Design(self.mrp, self.named_features[name])
        raise ValueError(
            f'features="{name}" is not defined on this task: pass "tabular", or your own '
            f"features as an array [S*A, k] with S*A = {self.policy.size}"
        )

    def ratio_function(self, design: Any, weights: np.ndarray) -> Callable[..., np.ndarray]:
        """Without a design, the weights are the ratio of each pair."""
        ratio = (weights if design is None else design.matrix @ weights).reshape(self.policy.shape)

        def look_up(observations: Any, actions: Any, steps: Any) -> np.ndarray:
            ids = np.column_stack(checked_pairs(observations, actions, steps, (), 1, None)[:2])
            if (ids % 1).any() or ids.min() < 0 or (ids >= ratio.shape).any():
                raise ValueError(f"observations and actions must be ids below {ratio.shape}")
            return ratio[*ids.astype(np.int64).T]

        return look_up

    def network_inputs(self, raw: bool) -> np.ndarray:
        pairs = self.policy.size
        checks.memory(f"one-hot inputs for {pairs:,} pairs", 16 * pairs**2, 'Use "tabular".')
        # Unless raw, each input has mean square 1, as a standardised one does.
        return np.diag(np.full(pairs, 1 if raw else np.sqrt(pairs), dtype=np.float32))


def finite_task(
    transitions: ArrayLike,
    rewards: ArrayLike,
    policy: ArrayLike,
    start: ArrayLike,
    gamma: float,
    sampling: ArrayLike | None = None,
) -> FiniteTask:
    """Evaluate `policy` on an MDP of at most 5,000 states, from pairs drawn by `sampling`.

    Shapes: transitions [S, A, S], rewards [S, A] or [S, A, S], policy [S, A], start [S], and
    sampling [S, A], which sums to 1 over all pairs and is uniform by default. γ = 1 is the average
    reward. A pair that neither the policy nor the data visits has ratio 0.
    """
    gamma = checks.discount(gamma)
    sizes: dict[str, int] = {}
    listed = (len(transitions),) if isinstance(transitions, list | tuple) else ()
    refuse_past_limit(sum(getattr(transitions, "shape", listed)[:1]))
    transitions = checks.probabilities("transitions", transitions, "S A S", sizes)
    if (rewards := checks.numeric("rewards", rewards)).shape == transitions.shape:
        possible = checks.finite("rewards", np.where(transitions > 0, rewards, 0))
        rewards = np.einsum("sat,sat->sa", transitions, possible)
    rewards = checks.array("rewards", rewards, "S A", sizes)
    policy = checks.probabilities("policy", policy, "S A", sizes)
    start = checks.probabilities("start", start, "S", sizes)
    if sampling is None:
        sampling = np.full(policy.shape, 1 / policy.size)
    sampling = checks.probabilities("sampling", sampling, "S A", sizes, joint=True)

    chain = np.einsum("sa,sat->st", policy, transitions)
    name = f"MDP with {sizes['S']} × {sizes['A']} pairs"
    return FiniteTask(
        name,
        transitions=transitions,
        rewards=rewards,
        policy=policy,
        start=start,
        sampling=sampling,
        chain=chain,
        **_truth(chain, rewards, policy, start, sampling, gamma),
    )
