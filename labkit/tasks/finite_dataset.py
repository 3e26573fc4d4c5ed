"""A fixed dataset of independent transitions from a finite task, as in the paper.

Drawing uniformly from n transitions is the same as drawing from the MDP that their counts define.
So a dataset is held as counts, and costs the same whatever n is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from labkit._util import checks
from labkit._util.display import format_value
from labkit.tasks.base import Task, Truth, read_only
from labkit.tasks.feature_matrix import FeatureMatrix
from labkit.tasks.mrp import TabularMRP, tabular_mrp

MAX_TRANSITIONS = 10**9
MAX_SEED = 2**64 - 1
STATES_PER_BLOCK = 64  # whose transitions are drawn together, in a dense array


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each thing occurs in a dataset. Each array sums to n."""

    pairs: np.ndarray  # [S, A]
    first_states: np.ndarray  # [S]
    next_states: sparse.csr_array = field(repr=False)  # [S·A, S]

    @property
    def transitions(self) -> np.ndarray:
        """[S, A, S]. It is large on a large task, so it is not kept."""
        return self.next_states.toarray().reshape(*self.pairs.shape, -1)


def _draw_counts(source: Any, n: int, seed: int) -> Counts:
    rng = np.random.default_rng(seed)
    pairs = rng.multinomial(n, source.sampling.ravel()).reshape(source.sampling.shape)
    first_states = rng.multinomial(n, source.start)
    blocks = []
    for first in range(0, len(pairs), STATES_PER_BLOCK):
        states = slice(first, first + STATES_PER_BLOCK)
        counts = rng.multinomial(pairs[states], source.transitions[states])
        blocks.append(sparse.csr_array(counts.reshape(-1, len(pairs))))
    return Counts(read_only(pairs), read_only(first_states), sparse.vstack(blocks, format="csr"))


class FiniteDataset(Task):
    """What a finite task's `dataset` returns. Methods see only the data, and are judged as before.

    The target policy is known, so the actions a′ and a₀ are still drawn afresh at every step.
    """

    def __init__(self, source: Any, n: int, seed: int) -> None:
        self.source = source  # the finite task that the data came from
        self.n = checks.count("n", n, high=MAX_TRANSITIONS)
        self.seed = checks.count("seed", seed, 0, MAX_SEED)
        self.counts = _draw_counts(source, self.n, self.seed)

        self.name = f"{source.name}, dataset {self.seed} of {self.n:,} transitions"
        self.gamma = source.gamma
        self.true_ratio = source.true_ratio
        self.true_value = source.true_value
        self._evaluation_rows = source.evaluation_rows
        self.evaluation_weights = source.evaluation_weights
        self.feature_names = source.feature_names
        self.action_names = source.action_names
        # The MDP is the true one, as the truth is. Only `counts` and `mrp` describe the data.
        self.transitions = source.transitions
        self.rewards = source.rewards
        self.policy = source.policy
        self.start = source.start
        self.sampling = source.sampling
        self.occupancy = source.occupancy
        self.grid = source.grid

    def __reduce__(self) -> tuple[Any, ...]:
        return FiniteDataset, (self.source, self.n, self.seed)

    @cached_property
    def mrp(self) -> TabularMRP:  # type: ignore[override]
        counts = self.counts
        inverse_counts = sparse.diags_array(1 / np.maximum(counts.pairs.ravel(), 1))
        return tabular_mrp(
            sampling=counts.pairs / self.n,
            next_states=sparse.csr_array(inverse_counts @ counts.next_states),
            rewards=self.rewards,
            policy=self.policy,
            first_states=counts.first_states / self.n,
        )

    @cached_property
    def naive_value(self) -> float:
        return float(self.mrp.sampling @ self.mrp.rewards)

    @cached_property
    def truth(self) -> Truth:
        dataset = {"task": self.source.name, "n": self.n, "dataset_seed": self.seed}
        return replace(super().truth, dataset=dataset)

    @property
    def warnings(self) -> Sequence[str]:
        is_missing = (self.counts.pairs == 0) & (self.occupancy > 0)
        if not is_missing.any():
            return []
        share = self.occupancy[is_missing].sum()
        return [
            f"The data lacks {is_missing.sum():,} of the pairs that the policy visits, which have "
            f"{format_value(100 * float(share), 2)}% of its occupancy. Nothing can be learned "
            "about them, so draw more data."
        ]

    def at(self, gamma: float) -> "FiniteDataset":
        return FiniteDataset(self.source.at(gamma), self.n, self.seed)

    def default_settings(self, features: Any) -> Any:
        return self.source.default_settings(features)

    def check_custom_features(self, features: Any) -> Any:
        return self.source.check_custom_features(features)

    def feature_matrix(self, features: Any) -> FeatureMatrix:
        return self.source.feature_matrix(features).on_the_data_of(self.mrp)

    def features_function(self, matrix: FeatureMatrix) -> Any:
        return self.source.features_function(matrix)

    def network_inputs_function(self, raw: bool) -> Any:
        return self.source.network_inputs_function(raw)

    def network_inputs(self, raw: bool) -> np.ndarray:
        return self.source.network_inputs(raw)

    def summary(self) -> tuple[str, dict[str, Any]]:
        title, figures = super().summary()
        pairs = self.counts.pairs
        figures["pairs with data"] = f"{np.count_nonzero(pairs):,} of {pairs.size:,}"
        if self.warnings:
            figures["warning"] = " ".join(self.warnings)
        return title, figures
