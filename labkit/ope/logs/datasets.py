"""A user's transitions and policy, laid out as the rows of a dataset."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse, spatial

from labkit._util import memory
from labkit.ope.logs.arrays import OneHot, Words, as_array
from labkit.ope.logs.log_and_policy import LogSource
from labkit.ope.logs.policy.function import PolicyFunction, unlogged_action_warnings
from labkit.ope.logs.transitions import Transitions
from labkit.tasks.dataset import (
    FIRST_ACTION_DRAWS,
    NEGLIGIBLE,
    ContinuousDataset,
    Dataset,
    LoggedSteps,
)
from labkit.tasks.features import basis
from labkit.tasks.features.maps import FeatureMap, Pairs
from labkit.tasks.mrp import TabularMRP

if TYPE_CHECKING:
    from labkit.ope.report.results import Report

NEXT_ACTION_DRAWS = 100_000  # in all, so that a small log gets several at each next state
MAX_TABLE_SIZE = 20_000  # state-action pairs; a sparse solve of this size takes seconds
COPIES_PER_GAP = 4  # logged steps that fill a pair's entry at a step where it was never logged
PAIR_EMBEDDING_SIZE = 64  # numbers that stand for a pair of a table, as a network's input


def _logged_steps(transitions: Transitions) -> LoggedSteps:
    n_episodes = len(transitions.first_index)
    if transitions.has_separate_starts:
        n_episodes = int(transitions.episode.max()) + 1
    return LoggedSteps(
        rewards=transitions.rewards,
        t=transitions.t,
        episode=transitions.episode,
        has_successor=transitions.next_index >= 0,
        n_episodes=n_episodes,
        mean_rewards=transitions.mean_rewards,
        horizon=transitions.horizon,
        observation_shape=transitions.observations.shape[1:],
        action_shape=transitions.action_shape,
        has_separate_starts=transitions.has_separate_starts,
    )


class LogDataset(Dataset):
    """What the two kinds of dataset that come from a user's log share."""

    states: np.ndarray | None  # each observation's number, if states are discrete
    source: LogSource

    def __init__(
        self, transitions: Transitions, successors: sparse.csr_array, first_pairs: sparse.csr_array
    ) -> None:
        super().__init__(_logged_steps(transitions), successors, first_pairs)
        self.observations = transitions.observations
        self.description = transitions.description
        self.default_reports: dict[float, Report] = {}  # by γ, so that networks are fitted once
        self.reading = transitions.reading
        self._layout = transitions.layout
        self._action_code = transitions.action_code

    def as_logged(self, pairs: Pairs) -> tuple[Any, np.ndarray]:
        observations, actions = super().as_logged(pairs)
        observations = self._layout.with_words(observations)
        if self._action_code is not None:
            actions = self._action_code.decode(actions)
        return observations, actions

    def new_pairs(self, observations: Any, actions: Any, steps: Any) -> Pairs:
        """Return a user's pairs, checked. A discrete state that the log lacks has the number −1."""
        if self._layout.form != "array" or self._layout.has_words:
            observations = self._layout.join_new("observations", observations, learn=False)
        if isinstance(self._action_code, Words):
            actions = self._action_code.encode(as_array("actions", actions), learn=False)
        if isinstance(self._action_code, OneHot) and OneHot.fits(np.asarray(actions)):
            actions = np.argmax(actions, axis=1)
        pairs = super().new_pairs(observations, actions, steps)
        if self.states is None:
            return pairs
        _, examples = np.unique(self.states, return_index=True)
        known = self.observations[examples].reshape(len(examples), -1)
        given = pairs.observations.reshape(len(pairs.observations), -1)
        distances, states = spatial.KDTree(known).query(given)
        return pairs._replace(states=np.where(distances > 0, -1, states))


class _PolicyActions(NamedTuple):
    """The target policy's actions at some states. Each state can have several."""

    source: np.ndarray  # which of the states each action belongs to
    probabilities: np.ndarray  # these sum to 1 for each state
    actions: np.ndarray


def _policy_actions(
    policy: PolicyFunction, observations: np.ndarray, index: np.ndarray, n_draws: int
) -> _PolicyActions:
    """Return every possible action if the policy gives probabilities, and otherwise some draws."""
    if policy.action_ids is None:
        source = np.repeat(np.arange(len(index)), n_draws)
        actions = policy(observations, index[source])
        return _PolicyActions(source, np.full(len(source), 1 / n_draws), actions)
    remedy = "Let the policy return sampled actions, or use fewer steps."
    memory.check("every action at every step", 64 * len(index) * len(policy.action_ids), remedy)
    table = policy(observations, index)
    source, columns = np.nonzero(table)
    return _PolicyActions(source, table[source, columns], policy.action_ids[columns, None])


class ContinuousLog(LogDataset, ContinuousDataset):
    """A log with continuous states or actions. Its rows: logged pairs, successors, first pairs."""

    def __init__(
        self,
        transitions: Transitions,
        policy: PolicyFunction,
        states: np.ndarray | None,
        action_ids: np.ndarray | None,
    ) -> None:
        self.states = states
        self.action_ids = action_ids
        observations = transitions.observations
        n_steps = len(transitions.t)
        dtype = np.result_type(transitions.actions, np.float32)
        if action_ids is not None:
            n_bytes = 8 * len(observations) * len(action_ids)
            memory.check("the actions' probabilities", n_bytes, "Use fewer steps.")

        continuing = np.flatnonzero(transitions.next_index >= 0)
        n_draws = int(np.clip(NEXT_ACTION_DRAWS // n_steps, 1, FIRST_ACTION_DRAWS))
        at_next = _policy_actions(policy, observations, transitions.next_index[continuing], n_draws)
        at_first = _policy_actions(
            policy, observations, transitions.first_index, FIRST_ACTION_DRAWS
        )
        self.policy_means, self.policy_std = policy.mean_and_std(observations, action_ids, dtype)

        predecessors = continuing[at_next.source]
        policy_actions = np.vstack([at_next.actions, at_first.actions], dtype=dtype)
        self.actions = np.concatenate([transitions.actions, policy_actions], dtype=dtype)
        self.observation_index = np.concatenate(
            [
                transitions.observation_index,
                transitions.next_index[predecessors],
                transitions.first_index[at_first.source],
            ]
        )
        n_rows = len(self.actions)
        self.policy_rows = np.arange(n_steps, n_rows)
        successor_rows, first_rows = np.split(self.policy_rows, [len(predecessors)])
        self.t = np.zeros(n_rows, dtype=np.float32)
        if transitions.horizon is not None:
            self.t[:n_steps] = transitions.t
            self.t[successor_rows] = transitions.t[predecessors] + 1

        successors = sparse.csr_array(
            (at_next.probabilities, (predecessors, successor_rows)), shape=(n_rows, n_rows)
        )
        first_pairs = sparse.csr_array(
            (at_first.probabilities, (at_first.source, first_rows)),
            shape=(len(transitions.first_index), n_rows),
        )
        super().__init__(transitions, successors, first_pairs)
        probabilities = np.concatenate([at_next.probabilities, at_first.probabilities])
        self.warnings = unlogged_action_warnings(
            transitions.actions, policy_actions, probabilities, action_ids
        )

    def new_pairs(self, observations: Any, actions: Any, steps: Any) -> Pairs:
        pairs = super().new_pairs(observations, actions, steps)
        if pairs.states is not None and (pairs.states < 0).any():
            raise ValueError(f"observations[{pairs.states.argmin()}] is a state that the log lacks")
        observations = pairs.observations.astype(self.observations.dtype)
        return pairs._replace(means=self.source.mean_actions(self, observations))


def position_in(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each value's position among the sorted `known`, or len(known) if it is not there."""
    positions = np.searchsorted(known, values)
    is_known = known[np.minimum(positions, len(known) - 1)] == values
    return np.where(is_known, positions, len(known))


def _one_hot(known: np.ndarray, values: np.ndarray) -> sparse.csr_array:
    """Return a one-hot row for each value. It is all zeros if the value is not among `known`."""
    columns = position_in(known, values)
    rows = np.flatnonzero(columns < len(known))
    shape = (len(values), len(known))
    return sparse.csr_array((np.ones(len(rows)), (rows, columns[rows])), shape=shape)


def _fill_gaps(
    transitions: Transitions, states: np.ndarray, pairs: np.ndarray
) -> tuple[Transitions, np.ndarray]:
    """Return the transitions with copies added at the end, and the original of each copy.

    With a horizon, a table has an entry for each pair at each step t, and few logs fill them all.
    An empty entry would end the episode, so it takes that pair's outcomes at other steps.
    """
    horizon = transitions.horizon
    no_copies = np.zeros(0, dtype=int)
    if horizon is None or len(np.unique(pairs)) * horizon > MAX_TABLE_SIZE:
        return transitions, no_copies
    usable = np.flatnonzero(transitions.t < horizon - 1)  # the last step does not show what follows
    if len(usable) == 0:
        return transitions, no_copies

    # Sorting by outcome makes the choice of copies independent of the log's order.
    next_states = np.where(transitions.next_index < 0, -1, states[transitions.next_index])
    usable = usable[np.lexsort([transitions.rewards[usable], next_states[usable], pairs[usable]])]
    known, first_rows, counts = np.unique(pairs[usable], return_index=True, return_counts=True)
    is_logged = np.zeros((horizon, len(known) + 1), dtype=bool)
    is_logged[transitions.t, position_in(known, pairs)] = True
    gap_t, gap_pair = np.repeat(np.nonzero(~is_logged[:, :-1]), COPIES_PER_GAP, axis=1)
    originals = usable[first_rows[gap_pair] + np.random.default_rng(0).integers(counts[gap_pair])]

    rows = np.concatenate([np.arange(len(pairs)), originals])
    t = np.concatenate([transitions.t, gap_t])
    filled = transitions._replace(
        observation_index=transitions.observation_index[rows],
        next_index=np.where(t == horizon - 1, -1, transitions.next_index[rows]),
        actions=transitions.actions[rows],
        rewards=transitions.rewards[rows],
        t=t,
        episode=transitions.episode[rows],
    )
    return filled, originals


class DiscreteLog(LogDataset):
    """A log with discrete states and actions. Its rows: logged steps, then one for each pair.

    The policy's actions are weighted by their probabilities. With a horizon, the step t is part
    of the state.
    """

    feature_names = ("tabular",)
    states: np.ndarray
    action_ids: np.ndarray

    def __init__(
        self,
        transitions: Transitions,
        states: np.ndarray,
        policy: np.ndarray,
        n_draws: np.ndarray | None = None,
    ) -> None:
        """`policy` is a table over the numbers in `states`, and over the logged actions.

        If it is an estimate, `n_draws` says how many draws each of its rows rests on.
        """
        n_states, n_actions = policy.shape
        self.policy_table = policy
        self.n_draws = n_draws
        self.states = states
        self.action_ids, actions = np.unique(transitions.actions[:, 0], return_inverse=True)
        self._n_logged = len(actions)
        untimed_pairs = states[transitions.observation_index] * n_actions + actions
        transitions, self._originals = _fill_gaps(transitions, states, untimed_pairs)
        actions = np.concatenate([actions, actions[self._originals]])
        self._transitions = transitions

        # A state's key counts the step t too, if there is a horizon. A termination has the key −1.
        self._keys_per_step = 0 if transitions.horizon is None else n_states
        continues = transitions.next_index >= 0
        state_keys = self._state_keys(states[transitions.observation_index], transitions.t)
        next_keys = self._state_keys(states[transitions.next_index], transitions.t + 1)
        next_keys[~continues] = -1
        first_keys = states[transitions.first_index]
        known_states = np.unique(np.concatenate([state_keys, next_keys[continues], first_keys]))

        self._pair_keys, examples, self.pair_of_step = np.unique(
            state_keys * n_actions + actions, return_index=True, return_inverse=True
        )
        self.visits = np.bincount(self.pair_of_step)  # of each pair
        self.state_of_pair = np.searchsorted(known_states, state_keys[examples])
        self.pair_entries = (state_keys[examples] % n_states, actions[examples])  # in `policy`
        self._step_of_row = np.concatenate([np.arange(len(actions)), examples])  # with its pair

        no_successors = np.full(len(examples), -1)
        self.next_states = _one_hot(known_states, np.concatenate([next_keys, no_successors]))
        self.first_states = _one_hot(known_states, first_keys)
        policy_matrix = self.policy_matrix()
        n_entries = np.diff(policy_matrix.indptr)[self.next_states.indices].sum()
        memory.check("the transitions between pairs", 24 * n_entries, "Use fewer steps or actions.")
        super().__init__(
            transitions, self.next_states @ policy_matrix, self.first_states @ policy_matrix
        )

    def _state_keys(self, states: np.ndarray, t: np.ndarray) -> np.ndarray:
        return t * self._keys_per_step + states

    def policy_matrix(self, redistribute: bool = True) -> sparse.csr_array:
        """Return the policy's probability of each logged pair, [states, rows].

        With `redistribute`, its probability of an action that was never logged in a state is
        shared evenly among that state's logged steps.
        """
        state = self.state_of_pair
        probabilities = self.policy_table[self.pair_entries]
        if redistribute:
            missing = 1 - np.bincount(state, probabilities)
            missing[missing <= NEGLIGIBLE] = 0
            per_visit = missing / np.maximum(np.bincount(state, self.visits), 1)
            probabilities = probabilities + per_visit[state] * self.visits
        pairs = np.flatnonzero(probabilities)
        rows = len(self.pair_of_step) + pairs
        n_rows, n_states = self.next_states.shape
        return sparse.csr_array((probabilities[pairs], (state[pairs], rows)), (n_states, n_rows))

    def _build_mrp(self) -> TabularMRP:
        policy = self.policy_matrix()
        has_rows = policy.sum(axis=1) > 0
        first_states = self.first_states.sum(axis=0) * has_rows
        if not first_states.any():  # nothing is earned, so any start will do
            first_states = has_rows
        return TabularMRP(
            **vars(super()._build_mrp()),
            next_states=self.next_states @ sparse.diags_array(has_rows.astype(float)),
            policy=policy,
            first_states=first_states / first_states.sum(),
        )

    @property
    def logged_rewards(self) -> np.ndarray:
        return self.steps.rewards[: self._n_logged]

    def per_logged_step(self, ratio: np.ndarray) -> np.ndarray:
        """Return τ on the steps of the user's log. A copy's weight goes back to its original."""
        step = np.concatenate([np.arange(self._n_logged), self._originals])
        return np.bincount(step, ratio) * (self._n_logged / len(step))

    def pairs(self, rows: np.ndarray) -> Pairs:
        transitions = self._transitions
        steps = self._step_of_row[rows]
        index = transitions.observation_index[steps]
        t = np.zeros_like(steps) if transitions.horizon is None else transitions.t[steps]
        return Pairs(self.observations[index], transitions.actions[steps], t, self.states[index])

    def _table_features(self, pairs: Pairs) -> sparse.csr_array:
        """Return a one-hot row for each pair, or a row of zeros if it was never logged."""
        n_actions = len(self.action_ids)
        actions = position_in(self.action_ids, pairs.actions[:, 0])
        keys = self._state_keys(pairs.states, pairs.steps) * n_actions + actions
        is_known = (pairs.states >= 0) & (actions < n_actions)
        return _one_hot(self._pair_keys, np.where(is_known, keys, -1))

    def fit_features(self, name: str) -> FeatureMap:
        n_pairs = len(self._pair_keys)
        return FeatureMap(self._table_features, np.ones(n_pairs), f"a table of {n_pairs:,} pairs")

    def inputs_of(self, pairs: Pairs, raw: bool) -> np.ndarray:
        embeddings = basis.embeddings(len(self._pair_keys), PAIR_EMBEDDING_SIZE)
        return self._table_features(pairs) @ embeddings
