"""The rows of a log with continuous states or actions, where the policy's pairs are drawn."""

from typing import Any

import numpy as np
from scipy import sparse

from labkit._util import checks
from labkit.features.maps import Pairs
from labkit.features.scales import Scales
from labkit.ope.episodes import Transitions
from labkit.ope.policy import PolicyFunction, seeded_global_generators, unlogged_action_warnings
from labkit.tasks.rows import Rows

START_DRAWS = 8  # actions drawn at each first state, since there are few first states
ONWARD_DRAWS = 100_000  # in all, so that a small log gets several at each successor


def _chosen(
    policy: PolicyFunction, observations: np.ndarray, at: np.ndarray, draws: int
) -> tuple[np.ndarray, ...]:
    """The policy's actions at these observations: whose each is, its chance, and the action."""
    if policy.action_ids is None:
        owners = np.repeat(np.arange(len(at)), draws)
        return owners, np.full(len(owners), 1 / draws), policy(observations, at[owners])
    remedy = "Let the policy return sampled actions, or use fewer steps."
    checks.memory("every action at every step", 64 * len(at) * len(policy.action_ids), remedy)
    chances = policy(observations, at)
    owners, columns = np.nonzero(chances)
    return owners, chances[owners, columns], policy.action_ids[columns, None]


class PairRows(Rows):
    """Rows in order: the logged pairs, their successors, first pairs, and any `extra` pairs.

    The last of `steps.observations` belong to the extra pairs.
    """

    def __init__(
        self,
        steps: Transitions,
        policy: PolicyFunction,
        states: np.ndarray | None = None,
        choices: np.ndarray | None = None,
        extra: Pairs | None = None,
    ) -> None:
        self.steps, self.states, self.choices, self._policy = steps, states, choices, policy
        count, seen, pool = len(steps.t), steps.observations, len(steps.observations)
        repeats = int(np.clip(ONWARD_DRAWS // count, 1, START_DRAWS))
        goes_on, kind = np.flatnonzero(steps.next_index >= 0), np.result_type(steps.actions, "f4")
        extra = extra or Pairs(np.zeros(0), steps.actions[:0], steps.t[:0])
        if choices is not None:
            checks.memory("the choices' chances", 8 * pool * len(choices), "Use fewer steps.")
        whose, chances, actions = _chosen(policy, seen, steps.next_index[goes_on], repeats)
        episodes, shares, first_actions = _chosen(policy, seen, steps.first_index, START_DRAWS)
        self._means, self.noise = policy.mean_and_std(seen, choices, kind)
        goes_on, firsts = goes_on[whose], steps.first_index[episodes]
        onward, drawn = steps.next_index[goes_on], np.vstack([actions, first_actions], dtype=kind)
        self._at = np.r_[steps.observation_index, onward, firsts, pool - len(extra.steps) : pool]
        self._t = np.r_[steps.t, steps.t[goes_on] + 1, 0 * firsts, extra.steps].astype(np.float32)
        self._t *= steps.horizon is not None  # otherwise the step is no part of the state
        self._actions = np.concatenate([steps.actions, drawn, extra.actions], dtype=kind)
        self.drawn = np.arange(count, count + len(drawn))
        self.extra_rows = np.arange(count + len(drawn), rows := len(self._at))
        self.moves = sparse.csr_array((chances, (goes_on, self.drawn[: len(onward)])), (rows, rows))
        links = (episodes, self.drawn[len(onward) :])
        self.starts = sparse.csr_array((shares, links), (len(steps.first_index), rows))

        numbered = 0 if states is None else states.max() + 1
        self.scales = Scales(self.sample, steps.horizon is not None, choices, numbered, self.noise)
        self.cautions = unlogged_action_warnings(
            steps.actions, drawn, np.r_[chances, shares], choices
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_policy": None}  # a worker needs no policy, and not all can be sent

    def pairs(self, rows: np.ndarray) -> Pairs:
        at, drawn = self._at[rows], (self.drawn[0] <= rows) & (rows <= self.drawn[-1])
        states = None if self.states is None else self.states[at]
        seen = self.steps.observations[at]
        return Pairs(seen, self._actions[rows], self._t[rows], states, self._means[at], drawn)

    def describe(self, observations: Any, actions: Any, steps: Any) -> Pairs:
        pairs = super().describe(observations, actions, steps)
        if pairs.states is not None and (unknown := pairs.states < 0).any():
            raise ValueError(f"observations[{unknown.argmax()}] is a state that the log lacks")
        seen = pairs.observations.astype(self.steps.observations.dtype)
        with seeded_global_generators():
            self._policy.reseed()
            means, _ = self._policy.mean_and_std(seen, self.choices, self._actions.dtype)
        return pairs._replace(means=means)
