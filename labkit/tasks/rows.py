"""Logged steps as rows that mass flows between. They know nothing of features."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, spatial

from labkit.features.maps import Pairs, checked_pairs
from labkit.ope import arrays
from labkit.ope.episodes import Transitions
from labkit.tasks.mrp import Flow

SAMPLE_ROWS = 25_000  # on which scales and whitening are measured


class Rows(ABC):
    """The logged steps come first. After them come the pairs that the policy would choose."""

    steps: Transitions
    states: np.ndarray | None  # each observation's number, if they are discrete
    choices: np.ndarray | None  # the logged actions, if they are discrete
    copies = np.zeros(0, dtype=int)  # the last steps may be copies of these earlier ones
    moves: sparse.csr_array  # from each logged row to the policy's pairs, [rows, rows]
    starts: sparse.csr_array  # from each episode to its first pairs, [episodes, rows]
    cautions: Sequence[str] = ()  # what is known to be amiss before anything is estimated

    @property
    def reading(self) -> str:
        """How the log was read, in a line."""
        return self.steps.description

    @abstractmethod
    def pairs(self, rows: np.ndarray) -> Pairs: ...

    def __len__(self) -> int:
        return int(self.moves.shape[0])

    @cached_property
    def sample(self) -> Pairs:
        chosen = np.random.default_rng(0).permutation(len(self.steps.t))[:SAMPLE_ROWS]
        return self.pairs(np.sort(chosen))

    def describe(self, observations: Any, actions: Any, steps: Any) -> Pairs:
        """New pairs, checked against the log. A discrete state that it lacks has the number −1."""
        logged = self.steps
        if logged.layout is not None and not isinstance(observations, np.ndarray):
            observations = arrays.join_observations("observations", observations, 1, in_parts=True)[
                0
            ]
        shapes = logged.observations.shape[1:], logged.actions.shape[1]
        pairs = checked_pairs(observations, actions, steps, *shapes, logged.horizon)
        if self.states is None:
            return pairs
        examples = logged.observations[np.unique(self.states, return_index=True)[1]]
        known, asked = (each.reshape(len(each), -1) for each in (examples, pairs.observations))
        distances, states = spatial.KDTree(known).query(asked)
        return pairs._replace(states=np.where(distances > 0, -1, states))

    def as_logged(self, actions: np.ndarray) -> np.ndarray:
        """A copy of [n, action size] in the log's own shape, with ids as integers."""
        kind = float if self.choices is None else np.int64
        return actions.reshape(-1, *self.steps.action_shape).astype(kind)

    def padded(self, logged: Any) -> np.ndarray:
        vector = np.zeros(len(self))
        vector[: len(self.steps.t)] = logged
        return vector

    def mrp(self) -> Flow:
        """A state that the log lacks ends the episode."""
        steps, count, start = self.steps, len(self.steps.t), self.starts.mean(axis=0)
        ending = 1 - self.moves.sum(axis=1)[:count]
        if not (begun := start.sum()):  # the policy earns nothing, wherever it is started
            start = self.padded(1)
        return Flow(
            sampling=self.padded(1 / count),
            start=start / start.sum(),
            successors=self.moves,
            rewards=self.padded(begun * steps.rewards),
            ending=self.padded(np.where(ending > 1e-9, ending, 0)),
            wait=self.padded(np.inf if steps.horizon is None else steps.horizon - 1 - steps.t),
        )

    @property
    def logged(self) -> int:
        """How many of the steps are not copies."""
        return len(self.steps.t) - len(self.copies)

    def on_logged(self, ratio: np.ndarray) -> np.ndarray:
        """τ on the steps as they were logged: a copy's weight goes back to its original."""
        originals = np.r_[: self.logged, self.copies]
        return np.bincount(originals, ratio) * (self.logged / len(originals))
