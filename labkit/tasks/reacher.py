"""Reacher: 100,000 logged MuJoCo transitions, with a reference ratio on held-out rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from labkit._util import files
from labkit.features.arm import network_inputs, tailored
from labkit.features.maps import Family, Pairs
from labkit.features.waves import bumps_alone, random_waves
from labkit.logs.actor import GaussianActor, unpack
from labkit.ope.episodes import read_log
from labkit.tasks.base import Task
from labkit.tasks.designs import WHITENED, Designs, on_pairs
from labkit.tasks.discreteness import make_rows
from labkit.tasks.logged import LoggedTask
from labkit.tasks.mrp import Design
from labkit.tasks.pair_rows import PairRows

FILE_NAME, FILE_KIND, FORMAT_VERSION = "reacher.npz", "Reacher data", 1
HORIZON = 50
TAILORED = WHITENED | {
    "lr": 1 / 64,
    "steps": 6000,
    # GenDICE's steps grow with τ, which reaches 100. DualDICE's critic must grow as τ² does.
    "paces": {"gendice": (1 / 16, 1), "bestdice": (1 / 64, 1), "dualdice": (1 / 64, 1024)},
}
WAVES = WHITENED | {
    "lr": 1 / 128,
    "ridge": 3e-4,  # gives a better ratio than a log's usual ridge, which suits the value
    "paces": {"gendice": (1 / 8, 1), "bestdice": (1 / 32, 1), "dualdice": (1 / 32, 512)},
}
NETWORKS = {"lr": 1e-3, "critic_pace": 3, "ridge": 3e-4}
REMEDY = (
    "Restore it with `git checkout -- data` in a clone, or by reinstalling gradientdice-lab; "
    "`make data` builds a new one."
)


@cache
def stored() -> tuple[dict[str, np.ndarray], GaussianActor, Designs]:
    """The file's arrays, the target policy, and the rows made of them. Every γ shares these."""
    path = files.bundled("data") / FILE_NAME
    arrays = files.read(path, FILE_KIND, FORMAT_VERSION, REMEDY)
    policy = GaussianActor(unpack("actor", arrays), float(arrays["policy_std"]))
    rewards = arrays["rewards"].ravel()
    flat = {
        "observations": arrays["observations"][:, :-1].reshape(len(rewards), -1),
        "actions": arrays["actions"].reshape(len(rewards), -1),
        "rewards": rewards,
        "terminals": np.zeros(len(rewards)),
    }
    held_out = Pairs(*(arrays[f"held_out_{name}"] for name in Pairs._fields[:3]))
    rows = make_rows(read_log(flat, HORIZON), policy, held_out)
    assert isinstance(rows, PairRows)
    features = tailored(rows.sample, policy.std)
    waves = Family(partial(random_waves, rows.scales, bumps_alone), WAVES)
    designs = on_pairs(rows, {"tailored": Family(lambda: features, TAILORED), "linear": waves})
    return (
        arrays,
        policy,
        replace(designs, shaped_inputs=partial(network_inputs, features, policy.std)),
    )


class Reacher(LoggedTask):
    """Made by `reacher`: a logged task that has a true value, and a reference ratio to judge by.

    Its `true_ratio` is an estimate: see data/README.md.
    """

    name, error_name = "Reacher", "ratio error"
    true_ratio: np.ndarray
    true_value: float
    rows: PairRows
    score, summary = Task.score, Task.summary

    def __init__(self, gamma: float) -> None:
        arrays, self.policy, designs = stored()
        super().__init__(designs, gamma, check=None)
        self.evaluation_rows = self.rows.extra_rows
        self.evaluation_weights = np.full(len(self.evaluation_rows), 1 / len(self.evaluation_rows))
        share = self.gamma ** np.arange(HORIZON)
        share /= share.sum()
        self.true_ratio = HORIZON * share[arrays["held_out_steps"]] * arrays["held_out_ratio"]
        self.true_value = float(share @ arrays["on_policy_rewards"])

    def __reduce__(self) -> tuple[Any, ...]:
        return Reacher, (self.gamma,)  # a worker reads its own copy of the data

    def at(self, gamma: float) -> "Reacher":
        return Reacher(gamma)

    @property
    def episodes(self) -> list[dict[str, np.ndarray]]:
        """A copy of the log, as `logged_task` takes it. This task has `horizon=50`."""
        names, last = ("observations", "actions", "rewards"), np.arange(HORIZON) == HORIZON - 1
        return [
            dict(zip(names, parts, strict=True), terminations=last & False, truncations=last.copy())
            for parts in zip(*(stored()[0][name].copy() for name in names), strict=True)
        ]

    def suited(self, features: Any) -> Mapping[str, Any]:
        return NETWORKS if features == "neural" else self.designs.suited(features)

    def feature_matrix(self, features: Any) -> Design:
        design = super().feature_matrix(features)
        design.matrix.whole()  # the sliders come back to every row
        return design


def reacher(gamma: float = 0.9) -> Reacher:
    """Evaluate a noisy TD3 policy on Reacher-v5 from two noisier policies' episodes.

    The step t is part of the state and step 49 leads to a fresh start, so every γ up to 1 works.
    """
    return Reacher(gamma)
