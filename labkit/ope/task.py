"""`logged_task`: a user's log and policy as a task, with discrete or continuous rows."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from labkit import defaults
from labkit._util import checks, memory
from labkit._util.display import warn
from labkit._util.threads import serial_blas
from labkit.ope.evaluate import evaluate
from labkit.ope.logs import read_log
from labkit.ope.logs.arrays import is_whole
from labkit.ope.logs.checks import refuse
from labkit.ope.logs.datasets import MAX_TABLE_SIZE, ContinuousLog, DiscreteLog, LogDataset
from labkit.ope.logs.limits import FEWER_STEPS
from labkit.ope.logs.log_and_policy import LogSource
from labkit.ope.logs.policy.function import SHARED_DRAW_WARNING, PolicyFunction
from labkit.ope.logs.policy.sampled_table import table_from_draws
from labkit.ope.logs.policy.table import table_over_log
from labkit.ope.logs.transitions import Reading, Transitions
from labkit.ope.report.results import Report
from labkit.solvers.exact import solve
from labkit.solvers.tabular import solve_table
from labkit.tasks.base import is_neural, read_only
from labkit.tasks.dataset import DatasetTask

MAX_EVALUATION_ROWS = 50_000  # on which a run keeps its ratio, so that results stay small
MAX_UNSEEN_SHARE = 0.01  # of a return, that may lie past every logged step

# Rows of whole numbers are discrete states if they are short, and if they repeat.
MAX_STATE_COLUMNS = 8
MIN_VISITS_PER_STATE = 2
MAX_ACTION_IDS = 500  # beside continuous states; each id adds features, so more are read as amounts
N_TRIAL_ACTIONS = 4096  # enough to see whether a policy ever returns a fraction


class _DiscreteStates(NamedTuple):
    examples: np.ndarray  # for each state, the first observation that shows it
    numbers: np.ndarray  # for each observation, its state


def _find_discrete_states(observations: np.ndarray) -> _DiscreteStates | None:
    """Return the states, or None if the observations are continuous."""
    flat = observations.reshape(len(observations), -1)
    n_columns = flat.shape[1]
    if n_columns > MAX_STATE_COLUMNS or not is_whole(flat):
        return None
    axis = None if n_columns == 1 else 0
    _, examples, numbers = np.unique(flat, return_index=True, return_inverse=True, axis=axis)
    if n_columns > 1 and len(examples) > min(len(flat) / MIN_VISITS_PER_STATE, MAX_TABLE_SIZE):
        return None
    return _DiscreteStates(examples, numbers.ravel())


def _find_action_ids(
    policy: PolicyFunction, transitions: Transitions, has_discrete_states: bool
) -> np.ndarray | None:
    """Return the different logged actions if they are ids, or None if they are amounts."""
    if transitions.actions.shape[1] > 1:
        return None
    # The policy is called whatever was logged, so that its later draws do not depend on that.
    observations = transitions.observations
    rows = np.linspace(0, len(observations) - 1, N_TRIAL_ACTIONS).astype(np.int64)
    trial_actions = policy(observations, rows)
    if not is_whole(transitions.actions):
        return None
    logged = np.unique(transitions.actions)
    if policy.action_ids is None and not is_whole(trial_actions):
        if logged.tolist() == [0, 1] and trial_actions.min() >= 0 and trial_actions.max() <= 1:
            raise ValueError(
                "the logged actions are 0 or 1, but policy returned fractions, which look like "
                "probabilities: return a sampled action for each observation, or a row [1 − p, p]"
            )
        return None
    if has_discrete_states or len(logged) <= MAX_ACTION_IDS:
        return logged
    reason = (
        f"the log has {len(logged):,} action ids, and beside continuous states the limit is "
        f"{MAX_ACTION_IDS}"
    )
    if policy.action_ids is not None:
        raise ValueError(f"too large: {reason}. Group them, or describe each by a few numbers.")
    message = (
        f"The actions could only be read as amounts, since {reason}. If they are ids, group them, "
        "or describe each by a few numbers."
    )
    refuse("many_actions", message, transitions.skip_checks)
    return None


def _check_table_size(transitions: Transitions, states: _DiscreteStates) -> None:
    action_ids, actions = np.unique(transitions.actions[:, 0], return_inverse=True)
    pairs = states.numbers[transitions.observation_index] * len(action_ids) + actions
    remedy = "Describe the states by real-valued features."
    checks.size_limit(len(np.unique(pairs)), MAX_TABLE_SIZE, "state-action pairs", remedy)


def _tabulate(
    policy: PolicyFunction, transitions: Transitions, states: _DiscreteStates, gamma: float
) -> DiscreteLog:
    """Return the log's table, with the policy's probability of each logged action in each state."""
    if policy.action_ids is None:
        return table_from_draws(policy, transitions, states.examples, states.numbers, gamma)
    table = policy(transitions.observations, states.examples)
    columns = np.searchsorted(policy.action_ids, np.unique(transitions.actions))
    return DiscreteLog(transitions, states.numbers, table[:, columns])


@serial_blas()
def make_dataset(transitions: Transitions, policy: Any, gamma: float) -> LogDataset:
    """Return a table if states and actions are both discrete, and otherwise a continuous log."""
    # A policy table may add to what was assumed, and `compare` reads the log only once.
    transitions = transitions._replace(reading=copy.deepcopy(transitions.reading))
    observations = transitions.observations
    states = _find_discrete_states(observations)
    if states is not None and observations.size == len(observations):
        id_type = np.uint64 if int(observations.max()) >= 2**63 else np.int64
        observations = observations.ravel().astype(id_type)  # ids that can index a table
        transitions = transitions._replace(observations=observations)

    dataset: LogDataset
    function = None
    if callable(policy):
        function = PolicyFunction(policy, transitions)
        action_ids = _find_action_ids(function, transitions, states is not None)
        if states is None or action_ids is None:
            numbers = None if states is None else states.numbers
            dataset = ContinuousLog(transitions, function, numbers, action_ids)
        else:
            _check_table_size(transitions, states)
            dataset = _tabulate(function, transitions, states, gamma)
    else:
        examples = None if states is None else states.examples
        table = table_over_log(policy, transitions, examples)
        assert states is not None  # any other observations have been refused
        _check_table_size(transitions, states)
        dataset = DiscreteLog(transitions, states.numbers, table)
    dataset.source = LogSource(transitions, policy, function)
    if function is not None and function.shares_one_draw:
        dataset.warnings = [SHARED_DRAW_WARNING, *dataset.warnings]
    return dataset


class LoggedTask(DatasetTask):
    """What `logged_task` returns. No true ratio is known, so a run is judged by its value.

    That is compared with the closed form's value. On a table this is also what `evaluate` gives.
    On a continuous log it is unchecked, unless the task came from `checked()`.
    """

    name = "your episodes"
    dataset: LogDataset
    true_ratio = None
    true_value = None

    def __init__(
        self, dataset: LogDataset, gamma: float, checked_value: float | None = None
    ) -> None:
        super().__init__(dataset, gamma)
        self._check_horizon_is_reached()
        n_logged = len(dataset.logged_rewards)
        evenly_spaced = np.linspace(0, n_logged - 1, min(n_logged, MAX_EVALUATION_ROWS))
        self._evaluation_rows = evenly_spaced.round().astype(np.int64)
        n_rows = len(self._evaluation_rows)
        self.evaluation_weights = read_only(np.full(n_rows, 1 / n_rows))
        self._given_value = checked_value
        self._is_checked = checked_value is not None or isinstance(dataset, DiscreteLog)
        target = "checked" if self._is_checked else "closed-form"
        self.error_name = f"gap to the {target} value"

    def _check_horizon_is_reached(self) -> None:
        steps = self.dataset.steps
        longest = int(steps.t.max()) + 1
        if self.horizon is None or longest == self.horizon:
            return
        share_cut = 1 - np.sum(~steps.has_successor) / steps.n_episodes
        share_seen = np.sum(self.gamma ** np.arange(longest)) / self.effective_horizon
        if share_cut * (1 - share_seen) > MAX_UNSEEN_SHARE:
            raise ValueError(
                f"horizon = {self.horizon:,} is longer than the logged episodes, which are cut "
                f"after {longest:,} steps at most, so nothing shows what the later steps earn. "
                "Pass the horizon that they were logged with, or leave it out for the return with "
                "no time limit."
            )

    @property
    def reading(self) -> Reading:
        """What each column was taken for, which were ignored, and what was assumed."""
        return copy.deepcopy(self.dataset.reading)

    def at(self, gamma: float) -> "LoggedTask":
        return LoggedTask(self.dataset, gamma)

    def report(self) -> Report:
        """Return `evaluate(task)`, without fitting again if that has been done at this γ."""
        return copy.deepcopy(self.dataset.default_reports.get(self.gamma)) or evaluate(self)

    def checked(self) -> "LoggedTask":
        """Return this task, with its runs judged by the value that `evaluate` gives at this γ."""
        return LoggedTask(self.dataset, self.gamma, self.report().value)

    @cached_property
    def _target_value(self) -> float:
        if self._given_value is not None:
            return self._given_value
        if not isinstance(self.dataset, DiscreteLog):
            return solve(self).value
        table = self.feature_matrix("tabular")
        with serial_blas():
            return float(table.reward_vector @ solve_table(table, self.gamma).ratio)

    @property
    def checked_value(self) -> float | None:  # type: ignore[override]
        return self._target_value if self._is_checked else None

    def score(self, ratios: np.ndarray, values: Any) -> np.ndarray:
        return abs(values - np.float64(self._target_value))

    def default_settings(self, features: Any) -> defaults.Defaults:
        if is_neural(features):
            row = defaults.LEARN["networks"]
        elif features == "tabular":
            row = defaults.LEARN["discrete log"]
        else:
            row = defaults.LEARN["continuous log, or a feature function"]
        # A termination has a mass of up to 1/(1−γ), and at λ = 1 any useful rate would diverge.
        mean_squared_mass = self.mrp.sampling @ self.mrp.mass(self.gamma) ** 2
        return row._replace(lam=2.0 ** -round(np.log2(mean_squared_mass)))

    def summary(self) -> tuple[str, dict[str, Any]]:
        return f"{self.name.capitalize()}, γ = {self.gamma:g}", {
            "read as": self.dataset.description,
            **self.dataset.reading.rows(),
            "horizon": self.horizon or "none",
            "features": self.feature_matrix(None).description,
            "naive value": self.naive_value,
            **({"warning": " ".join(self.warnings)} if self.warnings else {}),
        }


def logged_task(
    episodes: Any,
    policy: Any,
    gamma: float,
    horizon: int | None = None,
    *,
    time_limit: int | None = None,
    columns: Mapping[str, Any] | None = None,
    starts: Any = None,
    skip_checks: Sequence[str] = (),
) -> LoggedTask:
    """Return the task of evaluating `policy` from up to 10,000,000 logged steps.

    episodes: one of these. docs/your-data.md has the rules, and other libraries' names for them.
        - A Minari dataset.
        - A list of dicts or objects, each with N or N + 1 `observations`, and N `actions`,
          `rewards`, `terminations` and `truncations`.
        - A list of files' tables, or of records of single steps.
        - A dict, data frame, HDF5 file or npz file of `observations`, `actions`, `rewards` and
          `terminals`. It may also have `timeouts`, `next_observations`, `episode_id`, `step` and
          `env_id`. Its arrays are flat, or [steps, environments], or [episodes, steps].
    policy: a table [S, A] of probabilities, indexed by the ids or, as a data frame, by its labels.
        Or a function from a batch of observations to sampled actions, or to probabilities over
        discrete actions.
    horizon: the time limit, if it is part of the task. Without it, a truncated episode is one that
        would have gone on.
    time_limit: the step at which the logger cut episodes, if that is no part of the task and the
        log marks such cuts as terminations, or does not mark them.
    columns: maps a role to a column, to several, or to None, as in
        {"observations": ["x", "y"], "episode_id": "user"}. Other roles are found by name. With it,
        a log that has no termination flag is one in which nothing terminates.
    starts: a sample of first observations. The rows of a table with `next_observations` are then
        separate transitions, in any order.
    skip_checks: the names of checks to leave out. A check's error gives its name.

    Show the task, or its report, to see how the log was read.
    """
    gamma = checks.discount(gamma)
    with memory.refusing_if_short("this log", FEWER_STEPS):
        transitions = read_log(episodes, horizon, time_limit, columns, starts, skip_checks)
        dataset = make_dataset(transitions, policy, gamma)
    for message in dataset.warnings:
        warn(message)
    return LoggedTask(dataset, gamma)
