"""Reacher: 100,000 logged MuJoCo transitions, with a reference ratio on held-out pairs.

data/README.md says how the policy, the log and the reference were made.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from labkit import defaults
from labkit._util import files
from labkit._util.arrays import chunks
from labkit._util.threads import serial_blas
from labkit.features import basis
from labkit.features.generic import fourier_features
from labkit.features.maps import FeatureMap, Pairs
from labkit.features.scales import Scales
from labkit.features.tailored import tailored_features, tailored_inputs
from labkit.tasks.base import CopiedOnRead
from labkit.tasks.dataset import FIRST_ACTION_DRAWS, ContinuousDataset, DatasetTask, LoggedSteps
from labkit.tasks.feature_matrix import FeatureMatrix

FILE_NAME = "reacher.npz"
FILE_KIND = "Reacher data"
FORMAT_VERSION = 1
REMEDY = (
    "Restore it with `git checkout -- data` in a clone, or by reinstalling gradientdice-lab; "
    "`make data` builds a new one."
)
HORIZON = 50
N_LAYERS = 3  # of each network in the file
RESIDUAL_WIDTHS = (1, 2, 4)  # for "linear", in units of the policy's standard deviation
DEFAULTS_ROW_BY_FEATURES = {
    "tailored": "Reacher, tailored features",
    "linear": "Reacher, random Fourier features",
    "neural": "networks on Reacher",
}

Layers = tuple[tuple[np.ndarray, np.ndarray], ...]  # a weight matrix and a bias for each layer


def pack(prefix: str, layers: Layers) -> dict[str, np.ndarray]:
    """Return a network's arrays under the names that they have in the data file."""
    arrays = {}
    for i, (weight, bias) in enumerate(layers):
        arrays[f"{prefix}_weight_{i}"] = weight
        arrays[f"{prefix}_bias_{i}"] = bias
    return arrays


def unpack(prefix: str, arrays: Mapping[str, np.ndarray]) -> Layers:
    """Return the network that `pack` stored."""
    return tuple(
        (arrays[f"{prefix}_weight_{i}"], arrays[f"{prefix}_bias_{i}"]) for i in range(N_LAYERS)
    )


@dataclass(frozen=True, eq=False)
class GaussianActor:
    """A policy: a ReLU network's action m(s), plus Gaussian noise of standard deviation `std`.

    It runs in NumPy, so using it needs no torch.
    """

    layers: Layers = field(repr=False)
    std: float

    def mean(self, observations: ArrayLike) -> np.ndarray:
        """Return m(s) for one observation [10], or for a batch [..., 10]."""
        hidden = np.asarray(observations, dtype=np.float32)
        first_weight, _ = self.layers[0]
        size = first_weight.shape[1]
        if hidden.shape[-1:] != (size,):
            raise ValueError(f"observations must have shape [..., {size}], not {hidden.shape}")
        for weight, bias in self.layers[:-1]:
            hidden = np.maximum(hidden @ weight.T + bias, 0)
        weight, bias = self.layers[-1]
        return np.tanh(hidden @ weight.T + bias)

    def __call__(
        self, observations: ArrayLike, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Return sampled actions, which are not clipped."""
        mean = self.mean(observations)
        return mean + self.std * np.random.default_rng(rng).standard_normal(mean.shape)


def _residual_features(scales: Scales, pairs: Pairs) -> np.ndarray:
    """These fit the ratio better than the generic action features, and the action values worse."""
    return basis.radial_basis(scales.residuals(pairs), RESIDUAL_WIDTHS)


class ReacherDataset(ContinuousDataset):
    """The rows, in order: logged pairs, their successors, first pairs, and held-out pairs."""

    feature_names = ("tailored", "linear")

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = arrays
        self.policy = GaussianActor(unpack("actor", arrays), float(arrays["policy_std"]))
        n_episodes = len(arrays["rewards"])
        n_steps = n_episodes * HORIZON
        episode, t = np.divmod(np.arange(n_steps), HORIZON)
        rewards = arrays["rewards"].ravel().astype(float)
        self.description = f"{n_episodes:,} episodes of {HORIZON} steps"

        logged_observations = arrays["observations"][:, :-1].reshape(n_steps, -1)
        self.observations = np.vstack([logged_observations, arrays["held_out_observations"]])
        with serial_blas():
            parts = chunks(self.observations)
            self.policy_means = np.vstack([self.policy.mean(part) for part in parts])
        self.policy_std = self.policy.std

        # The policy draws one action at each next state, and several at each first state.
        has_successor = t < HORIZON - 1
        predecessors = np.flatnonzero(has_successor)
        first_states = np.repeat(np.flatnonzero(t == 0), FIRST_ACTION_DRAWS)
        policy_states = np.concatenate([predecessors + 1, first_states])
        means = self.policy_means[policy_states]
        noise = np.random.default_rng(0).standard_normal(means.shape)
        policy_actions = means + self.policy.std * noise

        held_out_states = np.arange(n_steps, len(self.observations))
        self.observation_index = np.r_[:n_steps, policy_states, held_out_states]
        self.t = np.r_[t, t[policy_states], arrays["held_out_steps"]].astype(np.float32)
        logged_actions = arrays["actions"].reshape(n_steps, -1)
        self.actions = np.concatenate(
            [logged_actions, policy_actions, arrays["held_out_actions"]], dtype=np.float32
        )

        n_rows = len(self.t)
        self.policy_rows = n_steps + np.arange(len(policy_states))
        self.held_out_rows = np.arange(n_rows - len(held_out_states), n_rows)
        successor_rows, first_rows = np.split(self.policy_rows, [len(predecessors)])
        successors = sparse.csr_array(
            (np.ones(len(predecessors)), (predecessors, successor_rows)), shape=(n_rows, n_rows)
        )
        shares = np.full(len(first_rows), 1 / FIRST_ACTION_DRAWS)
        first_pairs = sparse.csr_array(
            (shares, (episode[first_states], first_rows)), shape=(n_episodes, n_rows)
        )
        steps = LoggedSteps(
            rewards=rewards,
            t=t,
            episode=episode,
            has_successor=has_successor,
            n_episodes=n_episodes,
            mean_rewards=np.bincount(t, rewards) / n_episodes,
            horizon=HORIZON,
            observation_shape=logged_observations.shape[1:],
            action_shape=logged_actions.shape[1:],
        )
        super().__init__(steps, successors, first_pairs)
        self._tailored = tailored_features(self.sample, self.policy.std)

    def fit_features(self, name: str) -> FeatureMap:
        if name == "tailored":
            return self._tailored
        return fourier_features(self.scales, _residual_features)

    def inputs_of(self, pairs: Pairs, raw: bool) -> np.ndarray:
        if raw:
            return super().inputs_of(pairs, raw)
        return tailored_inputs(self._tailored, self.policy.std, pairs)

    def new_pairs(self, observations: Any, actions: Any, steps: Any) -> Pairs:
        pairs = super().new_pairs(observations, actions, steps)
        return pairs._replace(means=self.policy.mean(pairs.observations))


@cache
def load_dataset() -> ReacherDataset:
    """Return the stored log, which is read once."""
    path = files.bundled("data") / FILE_NAME
    arrays = files.read(path, FILE_KIND, FORMAT_VERSION, REMEDY)
    for array in arrays.values():
        array.flags.writeable = False  # every task shares them, and its policy hands some out
    return ReacherDataset(arrays)


class Reacher(DatasetTask):
    """What `reacher` returns. Its `true_ratio` is an estimate: see data/README.md."""

    name = "Reacher"
    dataset: ReacherDataset
    evaluation_rows = CopiedOnRead()
    evaluation_weights = CopiedOnRead()
    true_ratio = CopiedOnRead()
    true_value: float

    def __init__(self, gamma: float) -> None:
        super().__init__(load_dataset(), gamma)
        arrays = self.dataset.arrays
        self.policy = self.dataset.policy
        self.evaluation_rows = self.dataset.held_out_rows
        self.evaluation_weights = np.full(len(self.evaluation_rows), 1 / len(self.evaluation_rows))
        # The discounted occupancy gives step t a share in proportion to γᵗ. The data gives it 1/50.
        step_share = self.gamma ** np.arange(HORIZON)
        step_share /= step_share.sum()
        self.true_ratio = HORIZON * step_share[arrays["held_out_steps"]] * arrays["held_out_ratio"]
        self.true_value = float(step_share @ arrays["on_policy_rewards"])

    def __reduce__(self) -> tuple[Any, ...]:
        return Reacher, (self.gamma,)  # a worker process reads its own copy of the data

    def at(self, gamma: float) -> "Reacher":
        return Reacher(gamma)

    @property
    def episodes(self) -> list[dict[str, np.ndarray]]:
        """A copy of the log, as `logged_task` takes it with `horizon=50`."""
        arrays = self.dataset.arrays
        return [
            {
                "observations": arrays["observations"][i].copy(),
                "actions": arrays["actions"][i].copy(),
                "rewards": arrays["rewards"][i].copy(),
                "terminations": np.zeros(HORIZON, dtype=bool),
                "truncations": np.arange(HORIZON) == HORIZON - 1,
            }
            for i in range(self.dataset.steps.n_episodes)
        ]

    def default_settings(self, features: Any) -> defaults.Defaults:
        if callable(features):
            return defaults.LEARN["continuous log, or a feature function"]
        return defaults.LEARN[DEFAULTS_ROW_BY_FEATURES[features]]

    def feature_matrix(self, features: Any) -> FeatureMatrix:
        matrix = super().feature_matrix(features)
        matrix.X.materialise()  # the panels come back to every row
        return matrix


def reacher(gamma: float = 0.9) -> Reacher:
    """Return the task of evaluating a noisy TD3 policy on Reacher-v5, from noisier policies' data.

    The step t is part of the state, and step 49 leads to a new start, so every γ up to 1 works.
    """
    return Reacher(gamma)
