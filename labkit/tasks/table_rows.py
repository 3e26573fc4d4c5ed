"""The rows of a log of discrete states and actions, where the policy's pairs are exact."""

import numpy as np
from scipy import sparse

from labkit._util import checks
from labkit.features.maps import Pairs
from labkit.ope.episodes import Transitions
from labkit.ope.policy import PolicyFunction
from labkit.tasks.rows import Rows
from labkit.tasks.state_flow import StateFlow

MOST_PAIRS = 20_000
COPIES = 4  # logged steps that stand in for a pair at a step where it was never logged


def _index(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where each value stands among the sorted known ones, or len(known) if it is not there."""
    at = np.searchsorted(known, values)
    return np.where(known[np.minimum(at, len(known) - 1)] == values, at, len(known))


def _ones(columns: np.ndarray, width: int) -> sparse.csr_array:
    """One-hot rows. A column of `width` gives a row of zeros."""
    rows = np.flatnonzero(columns < width)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns[rows])), (len(columns), width))


def asked_table(
    policy: PolicyFunction, steps: Transitions, examples: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """The chance of each logged action, at an example of each state.

    Draws far outnumber the logged rows, so their noise is small beside the data's.
    """
    if policy.action_ids is not None:
        return policy(steps.observations, examples)[:, np.searchsorted(policy.action_ids, actions)]
    each = max(32, min(max(2**16, 8 * len(steps.t)), 2**22) // len(examples))
    chosen = _index(actions, policy(steps.observations, np.repeat(examples, each))[:, 0])
    cells = np.repeat(np.arange(len(examples)), each) * (len(actions) + 1) + chosen
    counts = np.bincount(cells, minlength=len(examples) * (len(actions) + 1))
    return counts.reshape(len(examples), -1)[:, :-1] / each


def refuse_past_limit(states: np.ndarray, actions: np.ndarray) -> None:
    pairs = len(np.unique(states * (actions.max() + 1) + actions))
    if pairs > MOST_PAIRS:
        raise ValueError(
            f"too large: the data has {pairs:,} different state-action pairs, and a table's limit "
            f"is {MOST_PAIRS:,}. Describe the states by real-valued features."
        )


def _stand_ins(
    steps: Transitions, states: np.ndarray, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows to copy, and the step of each copy, so that every logged pair has rows at every step.

    With a horizon a table has an entry for each step, and few logs fill them all. An empty one
    would end the episode, so it takes the pair's outcomes at other steps.
    """
    horizon = steps.horizon or 0
    usable = np.flatnonzero(steps.t < horizon - 1)  # the last step does not show what follows
    outcomes = np.where(steps.next_index < 0, -1, states[steps.next_index])
    usable = usable[np.lexsort([key[usable] for key in (steps.rewards, outcomes, pairs)])]
    known, begins, counts = np.unique(pairs[usable], return_index=True, return_counts=True)
    if len(np.unique(pairs)) * horizon > MOST_PAIRS:
        return usable[:0], usable[:0]
    filled = np.zeros((horizon, len(known) + 1), dtype=bool)
    if len(known):
        filled[steps.t, _index(known, pairs)] = True
    t, pair = np.repeat(np.nonzero(~filled[:, :-1]), COPIES, axis=1)
    return usable[begins[pair] + np.random.default_rng(0).integers(counts[pair])], t


class TableRows(Rows):
    """`states` numbers each observation. `policy` is a table over them and the logged actions."""

    states: np.ndarray
    choices: np.ndarray

    def __init__(self, steps: Transitions, states: np.ndarray, policy: np.ndarray) -> None:
        self.states = states
        self.choices, actions = np.unique(steps.actions[:, 0], return_inverse=True)
        n_states, n_actions = policy.shape
        if steps.horizon is not None:
            self.copies, t = _stand_ins(
                steps, states, states[steps.observation_index] * n_actions + actions
            )
            rows, t = np.r_[: len(actions), self.copies], np.r_[steps.t, t]
            longer = {
                n: getattr(steps, n)[rows]
                for n in ("observation_index", "actions", "rewards", "episode")
            }
            following = np.where(t == steps.horizon - 1, -1, steps.next_index[rows])
            steps, actions = steps._replace(t=t, next_index=following, **longer), actions[rows]
        self.steps, count = steps, len(actions)
        self._clock = clock = 0 if steps.horizon is None else n_states  # then t joins the state
        here, goes_on = steps.t * clock + states[steps.observation_index], steps.next_index >= 0
        following = np.where(goes_on, (steps.t + 1) * clock + states[steps.next_index], -1)
        self._keys, examples, self.pair = np.unique(
            here * n_actions + actions, return_index=True, return_inverse=True
        )
        seen = np.unique(np.r_[here, following[goes_on], states[steps.first_index]])
        self._state = np.searchsorted(seen, here[examples])  # of each pair
        self._chances = policy[here[examples] % n_states, actions[examples]]
        self._like = np.r_[:count, examples]  # a logged step with each row's pair
        self.arrivals = _ones(_index(seen, np.r_[following, -1 + 0 * examples]), len(seen))
        self.begins = _ones(_index(seen, states[steps.first_index]), len(seen))
        acts = self.acts()
        size = 24 * np.diff(acts.indptr)[self.arrivals.indices].sum()
        checks.memory("the moves between pairs", size, "Use fewer steps or actions.")
        self.moves, self.starts = self.arrivals @ acts, self.begins @ acts

    def acts(self, borrow: bool = True) -> sparse.csr_array:
        """The policy's chance of each logged pair, [states, rows].

        Its chance of the others goes to the same state's logged rows, evenly, if we `borrow`.
        """
        visits, state, chances = np.bincount(self.pair), self._state, self._chances
        if borrow:
            missing = 1 - np.bincount(state, chances)
            each = np.where(missing > 1e-9, missing, 0) / np.maximum(np.bincount(state, visits), 1)
            chances = chances + each[state] * visits
        pairs = np.flatnonzero(chances)
        shape = self.arrivals.shape[::-1]
        return sparse.csr_array((chances[pairs], (state[pairs], len(self.pair) + pairs)), shape)

    def mrp(self) -> StateFlow:
        acts = self.acts()
        known = acts.sum(axis=1) > 0
        begin = self.begins.sum(axis=0) * known
        begin = begin if begin.any() else known
        return StateFlow(
            **vars(super().mrp()),
            arrivals=self.arrivals @ sparse.diags_array(1.0 * known),
            acts=acts,
            begin=begin / begin.sum(),
        )

    def pairs(self, rows: np.ndarray) -> Pairs:
        steps, like = self.steps, self._like[rows]
        at, t = steps.observation_index[like], steps.t[like] * (steps.horizon is not None)
        return Pairs(steps.observations[at], steps.actions[like], t, self.states[at])

    def one_hot(self, pairs: Pairs) -> sparse.csr_array:
        """The table, as a feature map. A pair that was never logged gets a row of zeros."""
        actions = _index(self.choices, pairs.actions[:, 0])
        keys = (pairs.steps * self._clock + pairs.states) * len(self.choices) + actions
        known = (pairs.states >= 0) & (actions < len(self.choices))
        return _ones(_index(self._keys, np.where(known, keys, -1)), len(self._keys))
