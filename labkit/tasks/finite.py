"""Finite MDPs, whose true density ratios and values are computed exactly."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from labkit import defaults
from labkit._util import checks, memory
from labkit._util.display import warn
from labkit.tasks.base import RowFunction, Task, is_neural, read_only
from labkit.tasks.feature_matrix import FeatureMatrix
from labkit.tasks.features.basis import one_hot_table
from labkit.tasks.features.maps import check_pairs
from labkit.tasks.finite_dataset import FiniteDataset
from labkit.tasks.mrp import TabularMRP, closed_classes, reachable, tabular_mrp

MAX_PAIRS_TO_CACHE = 100  # a feature matrix holds pairs × pairs sums, so a larger task caches none
TOTAL_REWARD_ADVICE = "For an episode's total reward, pass gamma=0.999999."


def visited_states(chain: np.ndarray, start: np.ndarray, gamma: float) -> np.ndarray:
    """Return whether each state has positive occupancy.

    This is read from the graph of the Markov chain, so that rounding plays no part.
    """
    if gamma == 0:
        return start > 0
    if gamma < 1:
        return reachable(chain, start)
    class_of, closed = closed_classes(sparse.csr_array(chain > 0))
    if len(closed) > 1:
        one_state = np.argmax(class_of == closed[0])
        other_state = np.argmax(class_of == closed[1])
        raise ValueError(
            "gamma = 1 needs a unique stationary distribution, but under this policy states "
            f"{one_state} and {other_state} lie in separate closed classes, each of which absorbs. "
            "Use gamma < 1, or connect them."
        )
    return class_of == closed[0]


def state_occupancy(chain: np.ndarray, start: np.ndarray, gamma: float) -> np.ndarray:
    """Return the distribution d over states that solves d = (1 − γ) start + γ chainᵀ d."""
    visited = visited_states(chain, start, gamma)
    n = int(visited.sum())
    # Adding "the entries sum to 1" to every equation keeps the system non-singular at γ = 1.
    system = np.eye(n) - gamma * chain[np.ix_(visited, visited)].T + 1 / n
    solution = np.linalg.solve(system, (1 - gamma) * start[visited] + 1 / n)
    occupancy = np.zeros(len(start))
    occupancy[visited] = np.maximum(solution, 0)
    return occupancy


def explain_zero_average_reward(
    chain: np.ndarray, start: np.ndarray, state_rewards: np.ndarray
) -> str:
    """Return an explanation if the policy earns rewards only until it is absorbed, and else ""."""
    class_of, closed = closed_classes(sparse.csr_array(chain > 0))
    reached = reachable(chain, start)
    absorbing = reached & np.isin(class_of, closed)
    transient = reached & ~absorbing
    if state_rewards[absorbing].any() or not state_rewards[transient].any():
        return ""
    system = np.eye(transient.sum()) - chain[np.ix_(transient, transient)]
    state_values = np.linalg.solve(system, state_rewards[transient])
    return (
        "At γ = 1 the answer is the reward per step in the long run, which is 0 here: the policy "
        f"ends up in absorbing states that pay nothing, such as state {np.argmax(absorbing)}. The "
        f"expected total until then is {start[transient] @ state_values:.6g}. {TOTAL_REWARD_ADVICE}"
    )


class _Solution(NamedTuple):
    """The fields of a finite task that depend on γ."""

    gamma: float
    occupancy: np.ndarray
    true_ratio: np.ndarray
    true_value: float


def solve_exactly(
    chain: np.ndarray,
    rewards: np.ndarray,
    policy: np.ndarray,
    start: np.ndarray,
    sampling: np.ndarray,
    gamma: float,
) -> _Solution:
    if gamma == 1:
        _, closed = closed_classes(sparse.csr_array(chain > 0))
        if len(closed) > 1:
            explanation = explain_zero_average_reward(chain, start, (policy * rewards).sum(axis=1))
            if explanation:
                raise ValueError(f"gamma = 1 needs a unique stationary distribution. {explanation}")
    if not sampling.all():
        visited_pairs = visited_states(chain, start, gamma)[:, None] & (policy > 0)
        uncovered = visited_pairs & (sampling == 0)
        if uncovered.any():
            entry, (state, action) = checks.first("sampling", uncovered)
            raise ValueError(
                f"the policy visits state {state}, action {action}, but the data never does "
                f"({entry} is 0), so no density ratio exists"
            )
    occupancy = state_occupancy(chain, start, gamma)[:, None] * policy
    ratio = np.divide(occupancy, sampling, out=np.zeros_like(occupancy), where=sampling > 0)
    value = float(np.sum(occupancy * rewards))
    return _Solution(gamma, occupancy, ratio.ravel(), value)


def look_up(table: Any, shape: tuple[int, ...], observations: Any, actions: Any, steps: Any) -> Any:
    """Return a table's rows at a user's pairs. It has a row for each pair of `shape`, [S, A]."""
    pairs = check_pairs(observations, actions, steps, (), action_size=1, horizon=None)
    ids = np.column_stack([pairs.observations, pairs.actions])
    if (ids % 1).any() or ids.min() < 0 or (ids >= shape).any():
        raise ValueError(f"observations and actions must be ids below {shape}")
    state_ids, action_ids = ids.astype(np.int64).T
    return table[np.ravel_multi_index((state_ids, action_ids), shape)]


@dataclass(frozen=True, eq=False, repr=False)
class FiniteTask(Task):
    """What `finite_task` returns. Pair (s, a) is row `s * n_actions + a` of every vector."""

    name: str
    gamma: float
    transitions: np.ndarray  # [S, A, S]
    rewards: np.ndarray  # [S, A]
    policy: np.ndarray  # [S, A]
    start: np.ndarray  # [S]
    sampling: np.ndarray  # d, [S, A]
    chain: np.ndarray  # the Markov chain over states under the policy, [S, S]
    occupancy: np.ndarray  # d_γ, [S, A]
    true_ratio: np.ndarray  # d_γ / d, [S·A]
    true_value: float
    named_features: Mapping[str, sparse.csr_array] = field(default_factory=dict)
    action_names: Sequence[str] = ()
    grid: Sequence[str] = ()  # if the states are cells: a letter for each, with a text for each row
    rebuild: Callable[[float], "FiniteTask"] | None = None  # if γ also changes the MDP

    feature_names: ClassVar[Sequence[str]] = ("tabular", "linear")  # type: ignore[misc]

    def __post_init__(self) -> None:
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                read_only(array)  # an edit would not change the true ratio with it

    @property
    def evaluation_rows(self) -> np.ndarray:
        return np.arange(self.policy.size)

    @property
    def evaluation_weights(self) -> np.ndarray:  # type: ignore[override]
        return self.sampling.ravel()

    @cached_property
    def naive_value(self) -> float:
        return float(np.sum(self.sampling.flatten() * self.rewards.flatten()))

    @cached_property
    def _cache(self) -> dict[str, Any]:
        """The process and the named feature matrices, once they are made. Every γ shares these."""
        return {}

    @property
    def mrp(self) -> TabularMRP:  # type: ignore[override]
        if "mrp" not in self._cache:
            next_states = sparse.csr_array(self.transitions.reshape(self.policy.size, -1))
            self._cache["mrp"] = tabular_mrp(
                self.sampling, next_states, self.rewards, self.policy, self.start
            )
        return self._cache["mrp"]

    def dataset(self, n: int, seed: int = 0) -> FiniteDataset:
        """Return this task with fixed data, in place of a new sample at every step.

        The data is n independent transitions from `sampling`, and n first states. n is at most
        10⁹. The true ratio, the true value and the features stay the same.
        """
        data = FiniteDataset(self, n, seed)
        for message in data.warnings:
            warn(message)
        return data

    def at(self, gamma: float) -> "FiniteTask":
        if self.rebuild is not None:
            return self.rebuild(gamma)
        return self.with_discount(gamma)

    def with_discount(self, gamma: float) -> "FiniteTask":
        """Return the task with exactly this MDP, under another discount."""
        gamma = checks.discount(gamma)
        solution = solve_exactly(
            self.chain, self.rewards, self.policy, self.start, self.sampling, gamma
        )
        task = dataclasses.replace(self, **solution._asdict())
        vars(task)["_cache"] = self._cache
        return task

    def default_settings(self, features: Any) -> defaults.Defaults:
        if is_neural(features):
            return defaults.LEARN["networks"]
        is_the_chains = isinstance(features, str) and self.named_features
        return defaults.LEARN["Boyan's Chain" if is_the_chains else "finite task"]

    def check_custom_features(self, features: Any) -> np.ndarray:
        return checks.array("features", features, "S*A k", {"S*A": self.policy.size})

    def feature_matrix(self, features: Any) -> FeatureMatrix:
        features = self.check_features(features)
        if not isinstance(features, str):
            return FeatureMatrix(self.mrp, sparse.csr_array(features)).on_the_data_of(self.mrp)
        if self.policy.size > MAX_PAIRS_TO_CACHE:
            return self._named_feature_matrix(features)
        if features not in self._cache:
            self._cache[features] = self._named_feature_matrix(features)
        return self._cache[features]

    def _named_feature_matrix(self, name: str) -> FeatureMatrix:
        if name == "tabular":
            table = one_hot_table(self.policy.size)
            return FeatureMatrix(self.mrp, table, is_table=True).on_the_data_of(self.mrp)
        if name in self.named_features:
            return FeatureMatrix(self.mrp, self.named_features[name])
        raise ValueError(
            f'features="{name}" is not defined on this task: pass "tabular", or your own '
            f"features as an array [S*A, k] with S*A = {self.policy.size}"
        )

    def features_function(self, matrix: FeatureMatrix) -> RowFunction:
        return partial(look_up, matrix.X, self.policy.shape)

    def network_inputs_function(self, raw: bool) -> RowFunction:
        return lambda *pairs: look_up(self.network_inputs(raw), self.policy.shape, *pairs)

    def network_inputs(self, raw: bool) -> np.ndarray:
        n_pairs = self.policy.size
        memory.check(f"one-hot inputs for {n_pairs:,} pairs", 16 * n_pairs**2, 'Use "tabular".')
        # Unless they are raw, the inputs have mean square 1, as standardised inputs do.
        height = 1 if raw else np.sqrt(n_pairs)
        return np.diag(np.full(n_pairs, height, dtype=np.float32))
