"""The stored log, or a part of it, as the rows of a dataset."""

from collections.abc import Mapping
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from labkit._util import checks, files
from labkit._util.threads import serial_blas
from labkit.tasks.base import read_only
from labkit.tasks.dataset import FIRST_ACTION_DRAWS, ContinuousDataset, LoggedSteps
from labkit.tasks.features import basis
from labkit.tasks.features.generic import fourier_features
from labkit.tasks.features.maps import FeatureMap, Pairs, check_pairs
from labkit.tasks.features.scales import Scales
from labkit.tasks.features.tailored import inverse_model_features, network_inputs, tailored_features
from labkit.tasks.reacher.arm import ACTION_SIZE, HORIZON, STATE_SIZE
from labkit.tasks.reacher.networks import GaussianActor, past_residuals, unpack
from labkit.tasks.reacher.reference import Noises, ratio

FILE_NAME = "reacher.npz"
FILE_KIND = "Reacher data"
FORMAT_VERSION = 2
REMEDY = "Restore it with `git checkout -- data` in a clone, or by reinstalling gradientdice-lab."
LOGGED_ARRAYS = ("observations", "actions", "rewards", "noise")  # a row for each episode
MIN_EPISODES = 2  # one from each behaviour policy
CACHED_DATASETS = 2  # each holds up to 200 MB of features
RESIDUAL_WIDTHS = (1, 2, 4)  # for "linear", in units of the policy's standard deviation
USUAL_NOISES = Noises()


@cache
def load_arrays() -> dict[str, np.ndarray]:
    """Return the arrays of the data file, which is read once."""
    path = files.bundled("data") / FILE_NAME
    arrays = files.read(path, FILE_KIND, FORMAT_VERSION, REMEDY)
    if "noise" not in arrays:
        raise ValueError(f"{path} has format version 1: `make data` keeps its log, and updates it.")
    for array in arrays.values():
        read_only(array)  # every task shares them, and its policy hands some out
    return arrays


def _count_episodes(arrays: Mapping[str, np.ndarray], noises: Noises) -> int:
    return int(np.isin(arrays["noise"], noises.behaviours).sum())


def _part_of(
    arrays: Mapping[str, np.ndarray], n_episodes: int, noises: Noises
) -> dict[str, np.ndarray]:
    """Return the arrays with only these behaviour policies' first episodes and held-out rows."""
    shares = np.array_split(np.arange(n_episodes), len(noises.behaviours))
    is_used = np.zeros(len(arrays["noise"]), dtype=bool)
    for noise, share in zip(noises.behaviours, shares, strict=True):
        is_used[np.flatnonzero(arrays["noise"] == noise)[: len(share)]] = True
    is_held_out = np.isin(arrays["held_out_noise"], noises.behaviours)

    part = dict(arrays)
    for name, array in arrays.items():
        if name in LOGGED_ARRAYS:
            part[name] = array[is_used]
        elif name.startswith("held_out_"):
            part[name] = array[is_held_out]
    return part


def checked_pairs(policy: GaussianActor, observations: Any, actions: Any, steps: Any) -> Pairs:
    """Return a user's pairs, checked, with the policy's mean actions."""
    pairs = check_pairs(observations, actions, steps, (STATE_SIZE,), ACTION_SIZE, HORIZON)
    return pairs._replace(means=policy.mean(pairs.observations))


def _residual_features(scales: Scales, pairs: Pairs) -> np.ndarray:
    """These fit the ratio better than the generic action features, and the action values worse."""
    return basis.radial_basis(scales.residuals(pairs), RESIDUAL_WIDTHS)


class ReacherDataset(ContinuousDataset):
    """The rows, in order: logged pairs, their successors, first pairs, and held-out pairs."""

    feature_names = ("inverse_model", "tailored", "linear")
    how_to_use_less = "call lk.reacher(gamma, n_episodes=200)"

    def __init__(self, stored: Mapping[str, np.ndarray], n_episodes: int, noises: Noises) -> None:
        self.arrays = arrays = _part_of(stored, n_episodes, noises)
        self.noises = noises
        self.policy = GaussianActor(unpack("actor", arrays), noises.target)
        self._past_residuals = partial(past_residuals, unpack("inverse_model", arrays))
        self._is_whole = n_episodes == _count_episodes(stored, noises)
        n_steps = n_episodes * HORIZON
        episode, t = np.divmod(np.arange(n_steps), HORIZON)
        rewards = arrays["rewards"].ravel().astype(float)
        self.description = f"{n_episodes:,} episodes of {HORIZON} steps"

        logged_observations = arrays["observations"][:, :-1].reshape(n_steps, -1)
        self.observations = np.vstack([logged_observations, arrays["held_out_observations"]])
        with serial_blas():
            self.policy_means = self.policy.mean(self.observations)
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

    @cached_property
    def held_out_ratio(self) -> np.ndarray:
        """The reference ratio of the held-out rows, at γ = 1."""
        pairs = self.pairs(self.held_out_rows)
        return ratio(self.arrays["held_out_logits"], pairs, self.noises, gamma=1)

    @property
    def choices(self) -> dict[str, Any]:
        """The arguments of `reacher` that give this dataset, except those that are defaults."""
        choices: dict[str, Any] = {}
        if not self._is_whole:
            choices["n_episodes"] = self.steps.n_episodes
        if self.noises.target != USUAL_NOISES.target:
            choices["target_noise"] = self.noises.target
        if self.noises.behaviours != USUAL_NOISES.behaviours:
            (choices["behaviour_noise"],) = self.noises.behaviours
        return choices

    def episodes(self) -> list[dict[str, np.ndarray]]:
        """Return a copy of the logged episodes."""
        return [
            {
                "observations": self.arrays["observations"][i].copy(),
                "actions": self.arrays["actions"][i].copy(),
                "rewards": self.arrays["rewards"][i].copy(),
                "terminations": np.zeros(HORIZON, dtype=bool),
                "truncations": np.arange(HORIZON) == HORIZON - 1,
            }
            for i in range(self.steps.n_episodes)
        ]

    @cached_property
    def _inverse_model_features(self) -> FeatureMap:
        return inverse_model_features(self.sample, self.policy.std, self._past_residuals)

    def fit_features(self, name: str) -> FeatureMap:
        if name == "inverse_model":
            return self._inverse_model_features
        if name == "tailored":
            return tailored_features(self.sample, self.policy.std)
        return fourier_features(self.scales, _residual_features)

    def inputs_of(self, pairs: Pairs, raw: bool) -> np.ndarray:
        if raw:
            return super().inputs_of(pairs, raw)
        return network_inputs(
            self._inverse_model_features, self.policy.std, self._past_residuals, pairs
        )

    def new_pairs(self, observations: Any, actions: Any, steps: Any) -> Pairs:
        return checked_pairs(self.policy, observations, actions, steps)


@lru_cache(maxsize=CACHED_DATASETS)
def _cached_dataset(n_episodes: int, noises: Noises) -> ReacherDataset:
    return ReacherDataset(load_arrays(), n_episodes, noises)


def load_dataset(n_episodes: Any = None, noises: Noises = USUAL_NOISES) -> ReacherDataset:
    """Return this many episodes of these behaviour policies, or by default all of them."""
    available = _count_episodes(load_arrays(), noises)
    if n_episodes is None:
        n_episodes = available
    return _cached_dataset(checks.count("n_episodes", n_episodes, MIN_EPISODES, available), noises)
