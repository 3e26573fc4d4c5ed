"""A user's function as a feature map, with everything that it returns checked."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from labkit._util import checks
from labkit._util.display import function_name
from labkit.tasks.features.maps import FeatureMap, Pairs, whiten
from labkit.tasks.features.scales import mean_and_std

MAX_FEATURES = 1000  # the closed form's cost grows as the square of this, for each row
# The function is first tried on a few rows, so that a far too wide answer is refused before it
# fills the memory. Two sizes show whether its width depends on the batch.
TRIAL_SIZES = (7, 11)

AsLogged = Callable[[Pairs], tuple[Any, np.ndarray]]  # gives the observations and the actions


def _steps_parameter(function: Callable[..., Any]) -> str | None:
    """Return the name under which the function takes the step t, if it does."""
    parameters = inspect.signature(function).parameters
    if "steps" in parameters:
        return "steps"
    required = [each for each in parameters.values() if each.default is each.empty]
    if len(required) > 2 and required[2].kind == inspect.Parameter.POSITIONAL_OR_KEYWORD:
        return required[2].name
    return None


class _CheckedFunction:
    """A user's feature function, which must return finite rows of the same width every time."""

    def __init__(self, function: Callable[..., Any], as_logged: AsLogged) -> None:
        self._function = function
        self._as_logged = as_logged
        self._name = f"features={function_name(function)}"
        self._steps_parameter = _steps_parameter(function)
        self.width: int | None = None  # set by the first call

    def __call__(self, pairs: Pairs) -> np.ndarray:
        observations, actions = self._as_logged(pairs)
        keywords = {}
        if self._steps_parameter:
            keywords[self._steps_parameter] = pairs.steps.astype(np.int64)
        try:
            returned = self._function(observations, actions, **keywords)
        except Exception as error:
            error.add_note(
                f"{self._name} was given observations of shape {np.shape(observations)} and "
                f"actions of shape {actions.shape}. It may also take `steps`."
            )
            raise
        rows = checks.numeric(f"what {self._name} returned", returned)
        self._check_shape(rows.shape, len(actions))
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise ValueError(
                f"{self._name} returned {checks.spell_nan(rows[row, column])} in column {column}, "
                f"for the observation {pairs.observations[row]} and the action {actions[row]}: "
                "every feature must be finite"
            )
        return rows

    def _check_shape(self, shape: tuple[int, ...], n_pairs: int) -> None:
        is_matrix = len(shape) == 2 and shape[0] == n_pairs and shape[1] > 0
        if not is_matrix or self.width not in (None, shape[1]):
            raise ValueError(
                f"{self._name} returned shape {shape} for {n_pairs:,} pairs. It must return a row "
                "for each, with the same columns every time: shape "
                f"({n_pairs}, {self.width or 'k'})."
            )
        if shape[1] > MAX_FEATURES:
            raise ValueError(
                f"too many columns: {self._name} returned {shape[1]:,}, and the limit is "
                f"{MAX_FEATURES:,}"
            )
        self.width = shape[1]


def custom_features(function: Callable[..., Any], sample: Pairs, as_logged: AsLogged) -> FeatureMap:
    """Return `function(observations, actions)` as a feature map, with a constant added.

    `as_logged` gives pairs the form that they had in the user's log.
    """
    checked_function = _CheckedFunction(function, as_logged)
    for size in TRIAL_SIZES:
        trial = Pairs(sample.observations[:size], sample.actions[:size], sample.steps[:size])
        checked_function(trial)
    mean, std = mean_and_std(checked_function(sample))

    def standardised(pairs: Pairs) -> np.ndarray:
        rows = (checked_function(pairs) - mean) / std
        return np.column_stack([rows, np.ones(len(rows))])

    feature_map = whiten(standardised, sample, "custom")
    return replace(feature_map, description=f"your {checked_function.width:,} features")
