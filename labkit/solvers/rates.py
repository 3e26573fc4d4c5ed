"""Default learning rates and run lengths for a table or a feature array, derived from the task.

docs/methods.md gives the reasons, under "Rates and lengths from the task". Every rate here is for
one sample, and *time* is the sum of the rates over a run.
"""

import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from labkit._util.threads import serial_blas
from labkit.defaults import Defaults
from labkit.solvers.exact import solve_weights
from labkit.solvers.mean_run import Loss
from labkit.solvers.tabular import NoUniqueLimit
from labkit.tasks.base import Task
from labkit.tasks.feature_matrix import FeatureMatrix

STABLE_RATE = 1 / 4  # on a table, with no pair that the policy enters more often than the data does
# What a constant rate's noise may add, and how far the mean run may end from its limit.
RATIO_NOISE = 1 / 8  # as shares of the naive error
RATIO_TOLERANCE = 1 / 2
VALUE_NOISE = 0.03  # as shares of the limit's value
VALUE_TOLERANCE = 0.04
# Nothing can be relative to a naive error or a value near 0, so they count as at least these.
MIN_NAIVE_ERROR = 1 / 500  # of E[τ²]
MIN_VALUE = 1 / 20  # of E[|τ r|]
TIME_MARGIN = 1.5  # the critic lags behind the ratio, which the estimate of the time leaves out
STEPS_NEAR_THE_LIMIT = 4  # of the descent. With fewer, the value may only be passing through
# With the default seeds, these take under a second, a few seconds, and an hour.
MIN_SAMPLES = 2_000_000
QUICK_SAMPLES = 15_000_000
MAX_SAMPLES = 10**10
TINY_RIDGE = 1e-10  # chooses one limit where there are many
MIN_SHARE = 1e-9  # a ratio this small beside the largest is 0 but for rounding
# The settings beside `lr` and `steps` that some methods take from here.
ALSO_DERIVED = {"dualdice": ["critic_lr"], "bestdice": ["critic_lr"], "projected": ["radius"]}


class _Needs(NamedTuple):
    """What GradientDICE needs on one task with one set of features."""

    time: float
    rate: float  # is stable, and has little noise in the ratio and in the value
    max_rate: float  # the same, but for the value
    stable_rate: float
    scale: float  # the largest ‖x‖², and at least η's, which is 1
    peak: float  # the largest τ, at the start or at the limit
    largest_reward: float
    n_features: int
    length: float  # of the limit's w


_known_needs: WeakKeyDictionary[Task, dict[Any, _Needs]] = WeakKeyDictionary()


def _limit(matrix: FeatureMatrix, gamma: float, lam: float, scale: float) -> np.ndarray:
    try:
        return solve_weights(matrix, gamma, lam, ridge=0)
    except NoUniqueLimit:
        pass
    try:
        return solve_weights(matrix, gamma, lam, TINY_RIDGE * scale)
    except NoUniqueLimit as error:
        raise NoUniqueLimit(
            f"the default rate and length need a limit to aim at, so pass lr= and steps=. {error}"
        ) from None


def _inflow_ratio(matrix: FeatureMatrix, gamma: float) -> float:
    """Return how much more often a feature can occur in a successor than in the data."""
    mrp = matrix.mrp
    restart, _ = mrp.restart_and_mass(gamma)
    inflow = mrp.sampling @ mrp.successors + (mrp.sampling @ restart) * mrp.start
    squares = matrix.X**2
    in_data = mrp.sampling @ squares
    return float(np.max((inflow @ squares)[in_data > 0] / in_data[in_data > 0]))


def _first_weights(matrix: FeatureMatrix, gamma: float) -> np.ndarray:
    """Return a typical start of w. A random one is doubled, as κ's start moves w too."""
    if matrix.feature_map is not None:
        return matrix.mrp.naive_ratio(gamma) * matrix.feature_map.constant
    k = matrix.n_features
    return 2 * np.sqrt(2 / k) * np.random.default_rng(0).uniform(-1, 1, k)


def _needs(matrix: FeatureMatrix, gamma: float, row: Defaults) -> _Needs:
    X = matrix.X
    d = matrix.mrp.sampling
    rewards = matrix.mrp.rewards
    squared_lengths = (X**2).sum(axis=1)
    weights = _limit(matrix, gamma, row.lam, squared_lengths.max())
    ratio = X @ weights
    naive_ratio = matrix.mrp.naive_ratio(gamma)
    mean_square = max(d @ ratio**2, naive_ratio**2)
    naive_error = max(d @ (ratio - naive_ratio) ** 2, MIN_NAIVE_ERROR * mean_square)
    value = max(abs(matrix.reward_vector @ weights), MIN_VALUE * d @ abs(ratio * rewards))
    largest_reward = abs(rewards[d > 0]).max()
    earns = (rewards != 0) & (abs(ratio) > MIN_SHARE * ratio.max())
    value = value if earns.any() else 0

    # The rate must be stable. Its noise adds about ½ rate ‖x‖² E[τ²] to the ratio error.
    scale = max(squared_lengths.max(), 1)
    stable_rate = STABLE_RATE / scale / (1 + gamma**2 * _inflow_ratio(matrix, gamma))
    max_rate = min(stable_rate, 2 * RATIO_NOISE * naive_error / mean_square / (d @ squared_lengths))

    # The run must be long enough.
    start = _first_weights(matrix, gamma)
    loss = Loss(matrix, gamma, row.lam)
    near_times: list[float] = []
    for time, error in loss.descent(start - weights, time=1 / scale):
        has_ratio = d @ (X @ error) ** 2 <= RATIO_TOLERANCE * naive_error
        has_value = not value or abs(matrix.reward_vector @ error) <= VALUE_TOLERANCE * value
        near_times = [*near_times, time] if has_ratio and has_value else []
        if len(near_times) == STEPS_NEAR_THE_LIMIT or time > max_rate * MAX_SAMPLES:
            break
    time = TIME_MARGIN * min(near_times, default=time)

    # The value must have little noise: each seed's if that is quick, and else their mean.
    rate = max_rate
    value_variance = loss.value_variance(ratio, 1 / scale, time)
    if value and value_variance:
        quiet_rate = (VALUE_NOISE * value) ** 2 / value_variance
        rate = min(rate, row.seeds * quiet_rate, max(quiet_rate, time / QUICK_SAMPLES))
        rate = max(rate, time / MAX_SAMPLES)

    return _Needs(
        time,
        rate,
        max_rate,
        stable_rate,
        scale,
        peak=max(1, ratio.max(), np.max((X @ start) ** 2)),
        largest_reward=largest_reward,
        n_features=matrix.n_features,
        length=float(np.linalg.norm(weights)),
    )


def _round_down(rate: float) -> float:
    """Return the next power of √2 below, which is a position of the learning rate's slider."""
    return 2.0 ** (math.floor(2 * math.log2(rate)) / 2)


def _round_up(steps: float) -> int:
    """Return the next of 12, 18, 24, … × 10ⁿ above, which gives round checkpoints."""
    unit = 6 * 10 ** math.floor(math.log10(steps / 12))
    return int(unit * math.ceil(steps / unit))


def _other_methods_rates(
    needs: _Needs, rate: float, batch_size: int
) -> dict[str, dict[str, float]]:
    """Return the multipliers that give each method its rates, if GradientDICE has this one.

    GenDICE's, DualDICE's and BestDICE's steps grow with τ, and BestDICE's with the rewards too. The
    critics of the last two must become far larger than GradientDICE's, so they have higher rates.
    The constants here come from trials on the tuning tasks of benchmarks/defaults.py.
    """
    table_rate = STABLE_RATE / needs.scale
    rates = {
        "gendice": min(rate, _round_down(needs.stable_rate / (needs.peak + 4) / 2)),
        "dualdice": min(rate / 8, _round_down(table_rate / needs.peak)),
        "bestdice": min(rate, _round_down(table_rate / (needs.peak + needs.largest_reward) / 8)),
    }
    # Nothing damps BestDICE's η, which swings further the more weights it has to move.
    calm_rate = 1 / (256 * rates["bestdice"] * needs.n_features * needs.scale)
    critic_rates = {
        "dualdice": min(64 * rate, _round_down(table_rate / 2)),
        "bestdice": min(4 * rate, _round_down(min(needs.stable_rate / batch_size, calm_rate))),
    }
    return {
        "method_lr_multipliers": {name: each / rate for name, each in rates.items()},
        "method_critic_multipliers": {
            name: critic_rates[name] / rates[name] for name in critic_rates
        },
    }


def derive(task: Task, features: Any, row: Defaults, steps: int | None) -> Defaults:
    """Return this row of defaults with its rates, steps and radius. `steps` are the user's."""
    key = (features.shape, features.tobytes()) if isinstance(features, np.ndarray) else features
    known = _known_needs.setdefault(task, {})
    if key not in known:
        with serial_blas():
            known[key] = _needs(task.feature_matrix(features), task.gamma, row)
    needs = known[key]

    # An easy task's spare samples go equally to a lower rate and to a longer time.
    surplus = math.sqrt(max(1, MIN_SAMPLES * needs.rate / needs.time))
    rate = _round_down(needs.rate / surplus)
    own_steps = _round_up(surplus * needs.time / rate / row.batch_size)
    if steps is not None and steps < own_steps:  # in a short run, noise is better than no progress
        rate = _round_down(min(needs.max_rate, rate * own_steps / steps))
    multipliers: dict[str, Any] = _other_methods_rates(needs, rate, row.batch_size)
    radius = max(row.radius, 2 * needs.length)
    return row._replace(lr=row.batch_size * rate, steps=own_steps, radius=radius, **multipliers)
