"""Tasks whose data is a fixed set of episodes: Reacher, and users' logs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from labkit._util import checks
from labkit._util.arrays import LazyMatrix
from labkit._util.threads import serial_blas
from labkit.tasks.base import RowFunction, Task
from labkit.tasks.feature_matrix import FeatureMatrix
from labkit.tasks.features import generic
from labkit.tasks.features.custom import custom_features
from labkit.tasks.features.maps import FeatureMap, PairFunction, Pairs, check_pairs
from labkit.tasks.features.scales import Scales
from labkit.tasks.mrp import MarkovRewardProcess

SAMPLE_SIZE = 25_000  # logged pairs are enough to measure scales and whitening on
NEGLIGIBLE = 1e-9  # a smaller probability, share or difference is rounding error
FIRST_ACTION_DRAWS = 8  # actions drawn at each first state, since there are few first states


class LoggedSteps(NamedTuple):
    """The N logged steps of a dataset, from E episodes."""

    rewards: np.ndarray  # [N]
    t: np.ndarray  # [N], counted from the episode's start
    episode: np.ndarray  # [N]
    has_successor: np.ndarray  # [N]; False at a termination, and at the horizon
    n_episodes: int
    mean_rewards: np.ndarray | None  # at each t, over all E episodes, unless `starts` replace them
    horizon: int | None
    observation_shape: tuple[int, ...]
    action_shape: tuple[int, ...]  # as it was logged
    has_separate_starts: bool = False  # the first states are a sample of their own

    @property
    def terminated(self) -> np.ndarray:
        """Whether each step ends its episode, before any horizon does."""
        return ~self.has_successor & (self.t + 1 != self.horizon)


class Dataset(ABC):
    """Episodes laid out as the rows of a Markov reward process. Every γ shares one dataset.

    The first N rows are the logged steps. After them come the pairs that the target policy
    chooses: (s′, a′) at the logged next states, and (s₀, a₀) at the first states.
    """

    feature_names: Sequence[str]  # the first is the default
    description: str  # of the episodes, in a line
    warnings: Sequence[str] = ()  # what is known to be wrong before anything is estimated
    action_ids: np.ndarray | None = None  # the logged actions, if they are discrete
    how_to_use_less = "give lk.logged_task fewer episodes"

    def __init__(
        self, steps: LoggedSteps, successors: sparse.csr_array, first_pairs: sparse.csr_array
    ) -> None:
        self.steps = steps
        self.successors = successors  # from each logged row to the policy's pairs, [rows, rows]
        self.first_pairs = first_pairs  # from each episode to its first pairs, [episodes, rows]
        self.n_steps = len(steps.t)
        self.n_rows = int(successors.shape[0])
        self._feature_matrices: dict[str, FeatureMatrix] = {}
        self._network_inputs: dict[bool, np.ndarray] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Explain why `task.dataset(n)`, which a finite task has, does not work on a log."""
        raise TypeError(
            "only a finite task can draw a new dataset, and this task's log is fixed. "
            f"To use less of it, {self.how_to_use_less}."
        )

    @abstractmethod
    def pairs(self, rows: np.ndarray) -> Pairs:
        """Return the state-action pairs of these rows."""

    @abstractmethod
    def fit_features(self, name: str) -> FeatureMap:
        """Return the feature map of this name, fitted to the data."""

    @abstractmethod
    def inputs_of(self, pairs: Pairs, raw: bool) -> np.ndarray:
        """Return a network's inputs for these pairs."""

    def new_pairs(self, observations: Any, actions: Any, steps: Any) -> Pairs:
        """Return a user's pairs, checked, in the form that this dataset's feature maps take."""
        logged = self.steps
        action_size = int(np.prod(logged.action_shape))
        return check_pairs(
            observations, actions, steps, logged.observation_shape, action_size, logged.horizon
        )

    def on_new_pairs(
        self, function: PairFunction, observations: Any, actions: Any, steps: Any
    ) -> Any:
        """Return the function's matrix on a user's pairs."""
        with serial_blas():
            return function(self.new_pairs(observations, actions, steps))

    def per_logged_step(self, ratio: np.ndarray) -> np.ndarray:
        """Return a ratio on the first N rows as one number for each step of the user's log."""
        return ratio

    @property
    def logged_rewards(self) -> np.ndarray:
        """The reward of each step of the user's log."""
        return self.steps.rewards

    @cached_property
    def sample(self) -> Pairs:
        """A random sample of the logged pairs."""
        rows = np.random.default_rng(0).permutation(self.n_steps)[:SAMPLE_SIZE]
        return self.pairs(np.sort(rows))

    def pad(self, per_step: Any) -> np.ndarray:
        """Return a vector over all rows, with these values on the logged steps and 0 elsewhere."""
        vector = np.zeros(self.n_rows)
        vector[: self.n_steps] = per_step
        return vector

    @cached_property
    def mrp(self) -> MarkovRewardProcess:
        return self._build_mrp()

    def _build_mrp(self) -> MarkovRewardProcess:
        steps = self.steps
        # A state that has no rows ends the episode. If it is a first state, nothing is earned.
        termination = 1 - self.successors.sum(axis=1)[: self.n_steps]
        start = self.first_pairs.mean(axis=0)
        share_started = start.sum()
        if share_started == 0:  # all rewards become 0, so any start will do
            start = self.pad(1)
        idle_steps = np.inf if steps.horizon is None else steps.horizon - 1 - steps.t
        return MarkovRewardProcess(
            sampling=self.pad(1 / self.n_steps),
            start=start / start.sum(),
            successors=self.successors,
            rewards=self.pad(share_started * steps.rewards),
            termination=self.pad(np.where(termination > NEGLIGIBLE, termination, 0)),
            idle_steps=self.pad(idle_steps),
        )

    def on_every_row(self, function: PairFunction) -> Any:
        """Return the function's matrix over all rows: sparse, or else computed on request."""
        first_row = function(self.pairs(np.arange(1)))
        if sparse.issparse(first_row):
            return function(self.pairs(np.arange(self.n_rows)))
        return LazyMatrix((self.n_rows, first_row.size), lambda rows: function(self.pairs(rows)))

    def as_logged(self, pairs: Pairs) -> tuple[Any, np.ndarray]:
        """Return copies of the observations and the actions, as a user's function expects them."""
        dtype = float if self.action_ids is None else np.int64
        actions = pairs.actions.reshape(-1, *self.steps.action_shape).astype(dtype)
        return pairs.observations.copy(), actions

    def feature_matrix(self, features: str | FeatureMap | Callable[..., Any]) -> FeatureMatrix:
        """Return the features on every row. They are a name, a feature map or a user's function."""
        if isinstance(features, FeatureMap):
            X = self.on_every_row(features)
            return FeatureMatrix(self.mrp, X, features, is_table=sparse.issparse(X))
        if callable(features):  # not cached, since what a function reads may change between calls
            return self.feature_matrix(custom_features(features, self.sample, self.as_logged))
        if features not in self._feature_matrices:
            self._feature_matrices[features] = self.feature_matrix(self.fit_features(features))
        return self._feature_matrices[features]

    def forget_fits(self) -> None:
        """Free the memory of the process and the features. They are made again if needed."""
        self._feature_matrices.clear()
        for name in ("mrp", "sample"):
            vars(self).pop(name, None)

    def network_inputs(self, raw: bool) -> np.ndarray:
        """Return a network's inputs for every row."""
        if raw not in self._network_inputs:
            inputs = self.on_every_row(partial(self.inputs_of, raw=raw))
            self._network_inputs[raw] = inputs.materialise()
        return self._network_inputs[raw]


class ContinuousDataset(Dataset):
    """A dataset with continuous states or actions, where the policy's actions are drawn.

    Each observation is held once, and rows point to it. A subclass fills in these fields.
    """

    feature_names: Sequence[str] = ("linear",)

    observations: np.ndarray
    states: np.ndarray | None = None  # each observation's number, if states are discrete
    policy_means: np.ndarray  # the target policy's mean action at each observation
    policy_std: Any  # its typical standard deviation

    observation_index: np.ndarray  # [rows]
    actions: np.ndarray  # [rows, action size]
    t: np.ndarray  # [rows]; 0 if there is no horizon, as the step is then no part of the state
    policy_rows: np.ndarray  # the consecutive rows whose action the target policy chose

    def pairs(self, rows: np.ndarray) -> Pairs:
        index = self.observation_index[rows]
        return Pairs(
            observations=self.observations[index],
            actions=self.actions[rows],
            steps=self.t[rows],
            states=None if self.states is None else self.states[index],
            means=self.policy_means[index],
            from_policy=(self.policy_rows[0] <= rows) & (rows <= self.policy_rows[-1]),
        )

    @cached_property
    def scales(self) -> Scales:
        return Scales(
            self.sample,
            has_horizon=self.steps.horizon is not None,
            policy_std=self.policy_std,
            action_ids=self.action_ids,
            n_states=None if self.states is None else self.states.max() + 1,
        )

    def fit_features(self, name: str) -> FeatureMap:
        return generic.fourier_features(self.scales)

    def inputs_of(self, pairs: Pairs, raw: bool) -> np.ndarray:
        if raw:
            return generic.raw_inputs(self.scales, pairs)
        return generic.prepared_inputs(self.scales, pairs)


class DatasetTask(Task):
    """A dataset under a discount."""

    def __init__(self, dataset: Dataset, gamma: float) -> None:
        self.dataset = dataset
        self.gamma = checks.discount(gamma)
        self.horizon = dataset.steps.horizon
        self.feature_names = dataset.feature_names

    @property
    def mrp(self) -> MarkovRewardProcess:  # type: ignore[override]
        return self.dataset.mrp

    @property
    def warnings(self) -> Sequence[str]:
        return list(self.dataset.warnings)

    @cached_property
    def naive_value(self) -> float:
        return float(self.dataset.logged_rewards.mean())

    def check_custom_features(self, features: Any) -> Any:
        if not callable(features):
            raise TypeError(
                f"on a log, features must be one of {', '.join(map(repr, self.feature_names))}, or "
                f"a function from observations and actions to rows, not {type(features).__name__}"
            )
        return features

    def feature_matrix(self, features: Any) -> FeatureMatrix:
        return self.dataset.feature_matrix(self.check_features(features))

    def features_function(self, matrix: FeatureMatrix) -> RowFunction:
        assert matrix.feature_map is not None
        return partial(self.dataset.on_new_pairs, matrix.feature_map)

    def network_inputs(self, raw: bool) -> np.ndarray:
        return self.dataset.network_inputs(raw)

    def network_inputs_function(self, raw: bool) -> RowFunction:
        return partial(self.dataset.on_new_pairs, partial(self.dataset.inputs_of, raw=raw))
