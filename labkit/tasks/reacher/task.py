"""The Reacher task: a part of the log under a discount, and the truth that goes with it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from labkit import defaults
from labkit._util.threads import serial_blas
from labkit.tasks.base import RowFunction, read_only
from labkit.tasks.dataset import DatasetTask
from labkit.tasks.feature_matrix import FeatureMatrix
from labkit.tasks.features.maps import Pairs
from labkit.tasks.reacher import arm, reference
from labkit.tasks.reacher.dataset import ReacherDataset, checked_pairs, load_dataset
from labkit.tasks.reacher.networks import NOISES, state_logits, unpack

DEFAULTS_ROW_BY_FEATURES = {
    "inverse_model": "Reacher, inverse model",
    "tailored": "Reacher, tailored features",
    "linear": "Reacher, random Fourier features",
    "neural": "networks on Reacher",
}
FARTHEST_POLICIES = reference.Noises(target=0.05, behaviours=(0.2,))


def _usual_settings(features: Any) -> defaults.Defaults:
    """Return the row of labkit/defaults.py for these features, with the default policies."""
    if callable(features):
        return defaults.LEARN["continuous log, or a feature function"]
    return defaults.LEARN[DEFAULTS_ROW_BY_FEATURES[features]]


class Reacher(DatasetTask):
    """What `reacher` returns. Its `true_ratio` is an estimate: see data/README.md."""

    dataset: ReacherDataset
    true_ratio: np.ndarray
    true_value: float

    def __init__(self, dataset: ReacherDataset, gamma: float) -> None:
        super().__init__(dataset, gamma)
        arrays = dataset.arrays
        choices = [f"{name} = {value}" for name, value in dataset.choices.items()]
        self.name = ", ".join(["Reacher", *choices])
        self.policy = dataset.policy
        self._evaluation_rows = dataset.held_out_rows
        weights = arrays["held_out_weights"].astype(float)
        self.evaluation_weights = read_only(weights / weights.sum())
        factors = reference.discount_factors(arrays["held_out_steps"], self.gamma)
        self.true_ratio = read_only(factors * dataset.held_out_ratio)
        mean_rewards = arrays["on_policy_rewards"][NOISES.index(self.policy.std)]
        self.true_value = float(reference.step_shares(self.gamma) @ mean_rewards)

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker process reads its own copy of the data.
        return reacher, (self.gamma, self.dataset.steps.n_episodes, *self.dataset.noises)

    def at(self, gamma: float) -> "Reacher":
        return Reacher(self.dataset, gamma)

    def reference_ratio(
        self, observations: ArrayLike, actions: ArrayLike, steps: ArrayLike
    ) -> np.ndarray:
        """Return the reference ratio at this task's γ, on any n pairs.

        `observations` is [n, 10] and `actions` is [n, 2]. `steps` is [n], or one step for all.
        """
        with serial_blas():
            pairs = self.dataset.new_pairs(observations, actions, steps)
            logits = state_logits(unpack("classifier", self.dataset.arrays), pairs)
        return reference.ratio(logits, pairs, self.dataset.noises, self.gamma)

    @property
    def episodes(self) -> list[dict[str, np.ndarray]]:
        """A copy of the log, as `logged_task` takes it with `horizon=50`."""
        return self.dataset.episodes()

    @property
    def evaluation_pairs(self) -> Pairs:
        """The held-out rows' `observations`, `actions` and `steps`, and the policy's `means`."""
        return self.dataset.pairs(self.evaluation_rows)

    joints = staticmethod(arm.joints)

    def default_settings(self, features: Any) -> defaults.Defaults:
        row = _usual_settings(features)
        if self.dataset.noises != FARTHEST_POLICIES or features == "neural":
            return row
        # The ratio is several times higher there, and the other methods' steps grow with it.
        lower = {name: each / 4 for name, each in row.method_lr_multipliers.items()}
        return row._replace(method_lr_multipliers=lower)

    def features_function(self, matrix: FeatureMatrix) -> RowFunction:
        # This holds no dataset, so that the runs of a loop over n_episodes do not keep theirs.
        policy = self.policy
        feature_map = matrix.feature_map
        assert feature_map is not None

        def features_at(*pairs: Any) -> np.ndarray:
            with serial_blas():
                return feature_map(checked_pairs(policy, *pairs))

        return features_at

    def feature_matrix(self, features: Any) -> FeatureMatrix:
        matrix = super().feature_matrix(features)
        matrix.X.materialise()  # the panels come back to every row
        return matrix


def reacher(
    gamma: float = 0.9,
    n_episodes: int | None = None,
    target_noise: float = 0.05,
    behaviour_noise: float | Sequence[float] = (0.1, 0.2),
) -> Reacher:
    """Return the task of evaluating a noisy TD3 policy on Reacher-v5, from noisier policies' data.

    The step t is part of the state, and step 49 leads to a new start, so every γ up to 1 works.

    - `n_episodes`: how many logged episodes to use, in equal shares from the behaviour policies.
      By default it is all of them, 1,000 from each.
    - `target_noise`: the standard deviation of the target policy's noise, 0.05 or 0.1.
    - `behaviour_noise`: that of the policies whose episodes are used: 0.1, 0.2 or both.

    The true value and the reference ratio follow these choices. The features "inverse_model" do
    not: their network has seen the whole log.
    """
    noises = reference.check_noises(target_noise, behaviour_noise)
    return Reacher(load_dataset(n_episodes, noises), gamma)
