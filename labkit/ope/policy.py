"""Asking a user's function for actions or their probabilities, whatever it takes and returns."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from labkit._util import checks
from labkit._util.arrays import chunks
from labkit.features.scales import encoded
from labkit.logs.actor import GaussianActor
from labkit.ope import arrays
from labkit.ope.arrays import is_whole
from labkit.ope.episodes import Transitions

SEED = 20_200_129  # not 0, from which the user may have logged the data
BATCH, SMALL_BATCH = 2**15, 61  # the latter is a prime, unlike most sizes of observations
MEAN_DRAWS, REPEATED_CALLS = 16, 200
SHARED = 8  # times the variance that a batch's total would have, were its rows drawn apart
OUTSIDE_BY, OUTSIDE_SHARE = 0.1, 0.01  # of the logged range, and of the policy's actions


@contextmanager
def seeded_global_generators() -> Iterator[None]:
    """Makes draws repeat if the policy uses NumPy's or torch's global generator."""
    with ExitStack() as stack:
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        np.random.seed(SEED)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.random.fork_rng(devices=[]))
            torch.default_generator.manual_seed(SEED)
        yield


def _forms(steps: Transitions) -> list[Callable[[np.ndarray], Any]]:
    """The shapes in which a policy may want a batch, from the likeliest."""
    forms: list[Callable[[np.ndarray], Any]] = [lambda batch: batch]
    if steps.layout is not None:
        forms.insert(0, lambda batch: arrays.parted(batch.reshape(len(batch), -1), steps.layout))
    if steps.observations.ndim != 2:
        forms.append(lambda batch: batch.reshape(len(batch), -1))
    return forms


class PolicyFunction:
    """A user's function, once a few calls have shown how to ask it and what it gives."""

    def __init__(self, function: Callable[..., Any], steps: Transitions) -> None:
        self._function, self._steps, self._batch = function, steps, BATCH
        self.action_ids: np.ndarray | None = (
            None  # the action of each column, if it gives probabilities
        )
        self.warnings: list[str] = []
        self.reseed()
        seen = steps.observations
        if isinstance(function, GaussianActor):
            self._means = np.vstack([function.mean(seen[r]) for r in chunks(np.arange(len(seen)))])
            return
        rows, errors = np.linspace(0, len(seen) - 1, SMALL_BATCH).astype(np.int64), []
        for form in _forms(steps):
            self._form = form
            try:
                width = self._ask(seen, rows).shape[1]
                break
            except Exception as error:
                errors.append(error)
        else:
            given = "a NumPy array" if steps.layout is None else "joined, or in parts as logged,"
            errors[0].add_note(
                f"The policy was given a batch of observations: {given} of shape "
                f"{seen[rows].shape} and type {seen.dtype}. If it takes one at a time, with no "
                "batch dimension, pass lambda batch: [policy(one) for one in batch]."
            )
            raise errors[0]
        if width != steps.actions.shape[1]:
            first = first_id("actions", steps, width, "the policy's probabilities")
            self.action_ids = first + np.arange(width)
        elif self._shares_draws(rows):
            self._batch = max(SMALL_BATCH, len(seen) // REPEATED_CALLS)
            self.warnings.append(
                "The policy shares one random draw across a whole batch, as an ε-greedy DQN's "
                "predict does, so its actions are not independent and the interval is too narrow. "
                "Draw for each row apart, or return the actions' probabilities."
            )

    def reseed(self) -> None:
        self._rng = np.random.default_rng(0)

    def _shares_draws(self, rows: np.ndarray) -> bool:
        draws = np.array([self._ask(self._steps.observations, rows) for _ in range(REPEATED_CALLS)])
        strays = abs(draws - np.median(draws, axis=0))
        strays = strays * (strays > 1e-5 * abs(draws))  # a network's rounding may vary
        together, apart = strays.sum(axis=1).var(axis=0), strays.var(axis=0).sum(axis=0)
        return bool((together > SHARED * apart + 1e-12 * np.square(strays).max()).any())

    def _ask(self, observations: np.ndarray, rows: np.ndarray) -> np.ndarray:
        steps, returned = self._steps, self._function(self._form(observations[rows]))
        if isinstance(returned, tuple) and returned and np.shape(returned[0])[:1] == rows.shape:
            returned = returned[0]  # as in Stable-Baselines3's and RLlib's (actions, state, …)
        found = checks.numeric("the policy's actions (or a tuple's first item)", returned)
        size, width = steps.actions.shape[1], math.prod(found.shape[1:])
        chances = size == 1 < width and found.ndim == 2 and is_whole(steps.actions[:BATCH])
        if np.atleast_1d(found).shape[:1] != rows.shape or not (width == size or chances):
            raise ValueError(
                f"policy returned shape {found.shape} for {len(rows):,} observations, from row "
                f"{rows.min():,} on. It must take a whole batch, and return one sampled "
                "action for each, like the logged actions: shape "
                f"{(len(rows), size) if size > 1 else rows.shape}; or, for discrete actions, a row "
                "of probabilities for each. A tuple must begin with these."
            )
        found = found.reshape(len(rows), width).astype(float)
        if (bad := ~np.isfinite(found).all(axis=1)).any():
            row = rows[bad].min()
            mine = observations is steps.observations
            place = steps.place("observations", row) if mine else f"observations[{row}]"
            raise ValueError(f"policy returned NaN or infinite actions for {place}")
        name = "what the policy returned, read as the actions' probabilities: row"
        return checks.probabilities(name, found, "n A", {}) if chances else found

    def __call__(self, observations: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """An action drawn at each of these rows or, if there are `ids`, their probabilities.

        A user's policy is asked in shuffled order. It may replay the noise that made the log, and
        in the log's order that noise would be tied to the rows.
        """
        if isinstance(self._function, GaussianActor):
            means = self._means[rows]
            return means + self._function.std * self._rng.standard_normal(means.shape)
        order = self._rng.permutation(len(rows))
        found = np.empty(
            (
                len(rows),
                self._steps.actions.shape[1] if self.action_ids is None else len(self.action_ids),
            )
        )
        for part in np.array_split(order, len(rows) // self._batch + 1) if len(rows) else ():
            found[part] = self._ask(observations, rows[part])
        return found

    def mean_and_std(
        self, observations: np.ndarray, choices: np.ndarray | None, kind: np.dtype
    ) -> tuple[np.ndarray, Any]:
        """The mean action at each observation, or the choices' chances; and its usual deviation."""
        parts, actor = chunks(np.arange(len(observations))), self._function
        if isinstance(actor, GaussianActor):
            logged = observations is self._steps.observations
            return self._means if logged else actor.mean(observations), actor.std
        means, variance = [], 0.0
        for rows in parts:
            if choices is None:
                draws = np.array([self(observations, rows) for _ in range(MEAN_DRAWS)])
                mean, spread = draws.mean(axis=0), (draws - draws[0]).var(axis=0, ddof=1)
            else:
                if self.action_ids is None:
                    taken = (encoded(self(observations, rows), choices) for _ in range(MEAN_DRAWS))
                    mean = sum(taken) / MEAN_DRAWS
                else:
                    mean = self(observations, rows)[:, np.searchsorted(self.action_ids, choices)]
                spread = mean * (1 - mean)
            means.append(mean.astype(kind if choices is None else np.float32))
            variance += spread.sum(axis=0)
        return np.vstack(means), np.sqrt(variance / len(observations))


def unlogged_action_warnings(
    logged: np.ndarray, drawn: np.ndarray, shares: np.ndarray, choices: np.ndarray | None
) -> list[str]:
    """A warning, if many of the policy's actions are unlike any that was logged."""
    if choices is not None:
        beyond, where = ~np.isin(drawn[:, 0], choices), "were never logged"
    else:
        low, high = logged.min(axis=0).astype(float), logged.max(axis=0).astype(float)
        margin = np.where(high > low, OUTSIDE_BY * (high - low), 1e-6 * abs(high))
        beyond = ((drawn < low - margin) | (drawn > high + margin)).any(axis=1)
        where = f"lie far outside the logged range, {low.min():.3g} to {high.max():.3g}"
    share = np.average(beyond, weights=shares)
    words = (
        f"The policy goes where the data does not: {share:.0%} of its actions {where}."
        " Check that the policy and the log number, scale and clip actions alike."
    )
    return [words] if share > OUTSIDE_SHARE else []


def first_id(name: str, steps: Transitions, size: int, what: str) -> int:
    """The id of a table's first row or column: 0, or 1 if the logged ids fit only that way."""
    ids = getattr(steps, name)
    if ids.size != len(ids):
        raise ValueError(
            f"{name} has rows of shape {ids.shape[1:]}, but a policy table needs one id in each, "
            "so this cannot be a table over these states. Pass the policy as a function."
        )
    ids = ids.ravel()
    first = int(ids.min() >= 1 and ids.max() == size)
    if (bad := (ids < 0) | (ids >= size + first) | (ids % 1 != 0)).any():
        place = steps.place(
            name, steps.observation_index[bad][0] if name == "actions" else int(bad.argmax())
        )
        raise ValueError(
            f"{place} is {ids[bad.argmax()]}, but {what} can only be over whole ids from 0 to "
            f"{size - 1}, or from 1 to {size}"
        )
    return first


def check_policy_table(policy: Any, steps: Transitions) -> tuple[np.ndarray, list[str]]:
    """A table indexed by these logged ids, and any doubts. Unused rows may hold anything."""
    table, states = checks.numeric("policy", policy).astype(np.float64), steps.observations.ravel()
    if table.ndim != 2 or not table.size:
        raise ValueError(f"policy must be a function or a table [S, A], not shape {table.shape}")
    what = f"a policy table of shape {table.shape}, read as [states, actions],"
    row, column = (
        first_id(name, steps, size, what)
        for name, size in zip(("observations", "actions"), table.shape, strict=True)
    )
    unused = np.ones(len(table), dtype=bool)
    unused[states.astype(np.int64) - row] = False
    logarithms = table[~unused].max() <= 0 and table[~unused].min() < 0
    table[unused] = 0 if logarithms else 1 / table.shape[1]  # so that no error blames them
    table = checks.probabilities("policy", table, "S A", {})
    cautions = []
    if len(table) == len(steps.source_rows) > 2 * (states.max() + 1.0):
        cautions.append(
            f"The policy table has {len(table):,} rows, one for each logged step, but the states' "
            f"ids stop at {states.max():g}, so it cannot be a table over these states. It was "
            "read as one: give a row for each state, or a function that returns probabilities."
        )
    if row != column and states.min() >= 1 and steps.actions.min() >= 1:
        one, other = ("states", "actions") if row else ("actions", "states")
        cautions.append(
            f"The {one}' ids start at 1. The {other}' may too, but were read as starting at 0 "
            "in the policy table. Subtract 1 from the ids that start at 1."
        )
    return np.pad(table, ((row, 0), (column, 0))), cautions
