"""A log's rows under the feature maps that its task was given. Every γ shares these."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from labkit._util.arrays import LazyMatrix
from labkit.features import basis, inputs
from labkit.features.maps import Family, FeatureMap, Features
from labkit.features.own import own_features
from labkit.features.waves import random_waves
from labkit.tasks.mrp import Design, Flow
from labkit.tasks.pair_rows import PairRows
from labkit.tasks.rows import Rows
from labkit.tasks.table_rows import TableRows

# A squared output's steps grow with τ, so those methods go slower.
ON_A_TABLE = {"lr": 1 / 2, "ridge": 0.0, "steps": 30_000, "batch_size": 8, "seeds": 10} | {
    "paces": dict.fromkeys(["gendice", "dualdice", "bestdice"], (1 / 8, 1))
}
WHITENED = {"lr": 1 / 512, "ridge": 1e-6, "steps": 2000, "batch_size": 64, "seeds": 3} | {
    "paces": dict.fromkeys(["gendice", "bestdice"], (1 / 8, 1))
}


@dataclass(frozen=True, eq=False)
class Designs:
    rows: Rows
    families: Mapping[str, Family]  # the first is the default
    raw_inputs: FeatureMap  # what networks see under the authors' recipe
    shaped_inputs: FeatureMap  # ... and under ours
    _kept: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def mrp(self) -> Flow:
        return self.rows.mrp()

    def matrix(self, of: FeatureMap) -> Any:
        """The map on every row: sparse, or made when it is asked for."""
        rows = self.rows
        if sparse.issparse(probe := of(rows.pairs(np.arange(1)))):
            return of(rows.pairs(np.arange(len(rows))))
        return LazyMatrix((len(rows), probe.size), lambda some: of(rows.pairs(some)))

    def fitted(self, features: Features) -> Design:
        matrix = self.matrix(features.of)
        return Design(self.mrp, matrix, features, is_table=sparse.issparse(matrix))

    def of(self, features: str | Callable[..., Any]) -> Design:
        if callable(features):  # not kept, since what a function reads may change between calls
            return self.fitted(own_features(features, self.rows.sample, self.rows.as_logged))
        if features not in self._kept:
            self._kept[features] = self.fitted(self.families[features].fit())
        return self._kept[features]

    def suited(self, features: Any) -> Mapping[str, Any]:
        if callable(features):
            return WHITENED
        return {} if features == "neural" else self.families[features].defaults

    def inputs(self, raw: bool) -> np.ndarray:
        if raw not in self._kept:
            self._kept[raw] = self.matrix(self.raw_inputs if raw else self.shaped_inputs).whole()
        return self._kept[raw]


def on_a_table(rows: TableRows) -> Designs:
    size = rows.pair.max() + 1
    table = Features(rows.one_hot, np.ones(size), f"a table of {size:,} pairs")

    def coded(pairs: Any) -> np.ndarray:
        return rows.one_hot(pairs) @ basis.codes(size, 64)

    return Designs(rows, {"tabular": Family(lambda: table, ON_A_TABLE)}, coded, coded)


def on_pairs(rows: PairRows, families: Mapping[str, Family] | None = None) -> Designs:
    scales = rows.scales
    return Designs(
        rows,
        families or {"linear": Family(partial(random_waves, scales), WHITENED)},
        partial(inputs.raw_inputs, scales),
        partial(inputs.shaped_inputs, scales),
    )
