"""The user's target policy, as a function, checked against the log."""

import copy
import math
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from labkit._util import checks
from labkit._util.arrays import chunks
from labkit.ope.logs.arrays import OneHot, Words, as_array, is_whole
from labkit.ope.logs.policy.global_generators import SeededStream
from labkit.ope.logs.policy.table import first_id
from labkit.ope.logs.transitions import Transitions

BATCH_SIZE = 2**15  # limits the memory that the user's network needs
TRIAL_BATCH_SIZE = 61  # a prime, so that it is unlikely to equal an observation's size
N_DRAWS_FOR_MEAN = 16  # the mean action is only an input to features, so it need not be precise

# A policy whose whole batch shares one random number
N_REPEATED_CALLS = 200  # enough to see exploration that happens a few times in 100
SHARED_VARIANCE_RATIO = 8  # the ratio is 1 for independent rows, and up to 61 for a shared draw
NETWORK_ROUNDING = 1e-5  # relative; a deterministic network's output may vary by this much
VARIANCE_ROUNDING = 1e-12  # relative; a variance this small is only rounding
SHARED_DRAW_WARNING = (
    "The policy shares one random draw across a whole batch, as an ε-greedy DQN's predict does, so "
    "its actions are not independent and the interval is too narrow. Draw a separate random number "
    "for each row, or return the actions' probabilities."
)

# Actions that are unlike the logged ones
RANGE_MARGIN = 0.1  # of the logged range; a little extrapolation is harmless
CONSTANT_MARGIN = 1e-6  # of an action that never varies in the log; allows for rounding
MAX_UNLOGGED_SHARE = 0.01  # of the policy's actions; allows for the tails of its noise


def _coded_actions(name: str, output: Any, n_rows: int, words: Words) -> np.ndarray:
    """Return sampled words as their numbers, or labelled probabilities in the numbers' order."""
    is_list_of_dicts = isinstance(output, list) and output and isinstance(output[0], Mapping)
    if isinstance(output, Mapping) or is_list_of_dicts:
        output = pd.DataFrame(output, index=range(n_rows)).fillna(0)
    if isinstance(output, pd.DataFrame) and output.shape[1] > 1:
        if words.codes.keys() & set(output.columns):
            words.encode(output.columns.to_numpy(dtype=object))  # any that was never logged
            return checks.numeric(name, output.reindex(columns=list(words.codes), fill_value=0))
    else:
        cells = as_array(name, output)
        if cells.dtype == object:
            return words.encode(cells)
    raise ValueError(
        f"the logged actions are words, such as {next(iter(words.codes))!r}, but the policy "
        "returned numbers, and nothing says which word each belongs to. Return a word for each "
        "observation, or a data frame of probabilities with a column for each word."
    )


class PolicyFunction:
    """The user's function, after trial calls have shown what it returns.

    action_ids: if it returns probabilities, the action of each column. None if it samples actions.
    shares_one_draw: whether the rows of a batch share one random number.
    """

    def __init__(self, function: Callable[..., Any], transitions: Transitions) -> None:
        self._function = function
        self._transitions = transitions
        self._action_size = transitions.actions.shape[1]
        self._batch_size = BATCH_SIZE
        self.action_ids: np.ndarray | None = None
        self.shares_one_draw = False
        self._samples_one_hot = False
        self._rng = np.random.default_rng(0)
        self._global_stream = SeededStream()

        observations = transitions.observations
        trial_rows = np.linspace(0, len(observations) - 1, TRIAL_BATCH_SIZE).astype(np.int64)
        trial_output = self._trial_call(trial_rows)
        # Beside one-hot logged actions, a one-hot row is a sampled action and not a probability.
        is_one_hot_log = isinstance(transitions.action_code, OneHot)
        self._samples_one_hot = is_one_hot_log and OneHot.fits(trial_output)
        width = trial_output.shape[1]
        if width != self._action_size and not self._samples_one_hot:
            first_action = first_id("actions", transitions, width, "the policy's probabilities")
            self.action_ids = first_action + np.arange(width)
        elif self._batch_shares_one_draw(trial_rows):
            self.shares_one_draw = True
            # Many small batches give more independent draws than a few large ones.
            self._batch_size = max(TRIAL_BATCH_SIZE, len(observations) // N_REPEATED_CALLS)

    def restarted(self) -> "PolicyFunction":
        """Return a copy whose random numbers start again, so the same calls give the same draws."""
        function = copy.copy(self)
        vars(function).update(_rng=np.random.default_rng(0), _global_stream=SeededStream())
        return function

    def _trial_call(self, rows: np.ndarray) -> np.ndarray:
        """Return the function's first output. Any error gets a note on how it was called."""
        observations = self._transitions.observations
        try:
            return self._call_once(observations, rows)
        except Exception as error:
            layout = self._transitions.layout
            batch = layout.for_policy(observations[rows])
            given = f"a {type(batch).__name__}, {reprlib.repr(layout.for_policy(observations[:2]))}"
            if isinstance(batch, np.ndarray):
                given = f"a NumPy array of shape {batch.shape} and type {batch.dtype}"
            if isinstance(batch, np.ndarray) and layout.form == "columns":
                given += f", whose columns are {[part.name for part in layout.parts.values()]}"
            error.add_note(
                f"The policy was given a batch of observations: {given}. If it takes one at a "
                "time, with no batch dimension, pass lambda batch: [policy(one) for one in batch]."
            )
            raise

    def _batch_shares_one_draw(self, rows: np.ndarray) -> bool:
        """Return whether a batch's rows deviate from their usual actions together.

        For independent rows, the variance of the sum equals the sum of the variances.
        """
        observations = self._transitions.observations
        draws = np.array([self._call_once(observations, rows) for _ in range(N_REPEATED_CALLS)])
        deviations = abs(draws - np.median(draws, axis=0))  # [calls, rows, action size]
        deviations[deviations <= NETWORK_ROUNDING * abs(draws)] = 0

        variance_of_sum = deviations.sum(axis=1).var(axis=0)
        sum_of_variances = deviations.var(axis=0).sum(axis=0)
        rounding = VARIANCE_ROUNDING * np.square(deviations).max()
        return bool((variance_of_sum > SHARED_VARIANCE_RATIO * sum_of_variances + rounding).any())

    def _are_probabilities(self, output: np.ndarray) -> bool:
        """Return whether the output has several columns, although a logged action is one id."""
        if self._action_size != 1 or output.ndim != 2 or output.shape[1] <= 1:
            return False
        return is_whole(self._transitions.actions[:BATCH_SIZE])

    def _shape_error(self, output: np.ndarray, rows: np.ndarray) -> ValueError:
        expected = (len(rows), self._action_size) if self._action_size > 1 else (len(rows),)
        return ValueError(
            f"policy returned shape {output.shape} for {len(rows):,} observations, starting at row "
            f"{rows.min():,}. It must take a whole batch, and return one sampled action for each "
            f"observation, like the logged actions: shape {expected}. For discrete actions it may "
            "instead return a row of probabilities for each. If it returns a tuple, the actions or "
            "probabilities must be the first item."
        )

    def _check_finite(self, output: np.ndarray, observations: np.ndarray, rows: np.ndarray) -> None:
        is_invalid = ~np.isfinite(output).all(axis=1)
        if not is_invalid.any():
            return
        row = rows[is_invalid].min()
        if observations is self._transitions.observations:
            entry = self._transitions.describe_entry("observations", row)
        else:
            entry = f"observations[{row}]"
        raise ValueError(f"policy returned NaN or infinite actions for {entry}")

    def _as_numbers(self, output: Any, n_rows: int) -> np.ndarray:
        """Return the output with words as their numbers, and labelled columns in those' order."""
        words = self._transitions.action_code
        name = "the policy's actions (or a tuple's first item)"
        if isinstance(words, Words):
            return _coded_actions(name, output, n_rows, words)
        is_labelled = isinstance(output, pd.DataFrame) and output.columns.dtype.kind in "iu"
        if is_labelled and self._action_size == 1:
            output = output.sort_index(axis=1)
        return checks.numeric(name, output)

    def _call_once(self, observations: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Call the function on one batch, and return its checked output as a matrix."""
        batch = self._transitions.layout.for_policy(observations[rows])
        with self._global_stream.installed():
            output = self._function(batch)
        if isinstance(output, tuple) and output and np.shape(output[0])[:1] == (len(rows),):
            output = output[0]  # Stable-Baselines3 and RLlib return (actions, state, …)
        output = self._as_numbers(output, len(rows))

        width = math.prod(output.shape[1:])
        are_probabilities = self._are_probabilities(output)
        has_row_per_observation = len(np.atleast_1d(output)) == len(rows)
        if not has_row_per_observation or not (width == self._action_size or are_probabilities):
            raise self._shape_error(output, rows)

        output = output.reshape(len(rows), width).astype(float)
        self._check_finite(output, observations, rows)
        if are_probabilities:
            name = "what the policy returned, read as the actions' probabilities: row"
            output = checks.probabilities(name, output, "n A", {})
        if self._samples_one_hot:  # this also serves any row that has fractions after all
            thresholds = self._rng.random((len(rows), 1))
            return (output.cumsum(axis=1) <= thresholds).sum(axis=1, keepdims=True).astype(float)
        return output

    def __call__(self, observations: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return a sampled action at each of these rows, or the probabilities of `action_ids`."""
        width = self._action_size if self.action_ids is None else len(self.action_ids)
        output = np.empty((len(rows), width))
        if len(rows) == 0:
            return output
        # The policy may repeat the random numbers that made the log. In the log's order they would
        # be correlated with the rows, so the rows are shuffled.
        order = self._rng.permutation(len(rows))
        n_batches = len(rows) // self._batch_size + 1
        for batch in np.array_split(order, n_batches):
            output[batch] = self._call_once(observations, rows[batch])
        return output

    def _probabilities(
        self, observations: np.ndarray, rows: np.ndarray, choices: np.ndarray
    ) -> np.ndarray:
        """Return each choice's probability at these rows: exact, or estimated from samples."""
        if self.action_ids is not None:
            return self(observations, rows)[:, np.searchsorted(self.action_ids, choices)]
        counts = np.zeros((len(rows), len(choices)))
        for _ in range(N_DRAWS_FOR_MEAN):
            counts += self(observations, rows) == choices
        return counts / N_DRAWS_FOR_MEAN

    def mean_and_std(
        self, observations: np.ndarray, choices: np.ndarray | None, dtype: np.dtype
    ) -> tuple[np.ndarray, Any]:
        """Return the mean action at each observation, and one standard deviation for them all.

        `choices` lists the actions if they are discrete. An action is then a one-hot vector, so its
        mean is the choices' probabilities. The means of continuous actions have the type `dtype`.
        """
        means = []
        total_variance = 0.0
        for rows in chunks(np.arange(len(observations))):
            if choices is None:
                draws = np.array([self(observations, rows) for _ in range(N_DRAWS_FOR_MEAN)])
                means.append(draws.mean(axis=0).astype(dtype))
                # The subtraction makes a deterministic policy's variance exactly 0.
                variance = (draws - draws[0]).var(axis=0, ddof=1)
            else:
                probabilities = self._probabilities(observations, rows, choices)
                means.append(probabilities.astype(np.float32))
                variance = probabilities * (1 - probabilities)
            total_variance += variance.sum(axis=0)
        return np.vstack(means), np.sqrt(total_variance / len(observations))


def unlogged_action_warnings(
    logged: np.ndarray, drawn: np.ndarray, shares: np.ndarray, choices: np.ndarray | None
) -> list[str]:
    """Return a warning if many of the policy's actions are unlike all the logged actions.

    `drawn` holds the policy's actions, and `shares` their weights. `choices` lists the logged
    actions if they are discrete.
    """
    if choices is not None:
        is_unlogged = ~np.isin(drawn[:, 0], choices)
        problem = "were never logged"
    else:
        low = logged.min(axis=0).astype(float)
        high = logged.max(axis=0).astype(float)
        margin = np.where(high > low, RANGE_MARGIN * (high - low), CONSTANT_MARGIN * abs(high))
        is_unlogged = ((drawn < low - margin) | (drawn > high + margin)).any(axis=1)
        problem = f"lie far outside the logged range, {low.min():.3g} to {high.max():.3g}"

    share = np.average(is_unlogged, weights=shares)
    if share <= MAX_UNLOGGED_SHARE:
        return []
    return [
        f"The policy goes where the data does not: {share:.0%} of its actions {problem}. Check "
        "that the policy's actions are numbered, scaled and clipped in the same way as the log's."
    ]
