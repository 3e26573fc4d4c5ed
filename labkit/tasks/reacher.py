"""Reacher: 100,000 logged MuJoCo transitions, with a reference ratio on held-out rows."""

from functools import cache
from typing import Any

import numpy as np

from labkit import archive, checks
from labkit.tasks.actor import GaussianActor, unpack
from labkit.tasks.base import Task
from labkit.tasks.flow import Design
from labkit.tasks.log import Log, Pairs, make_log

FILE_NAME, FILE_KIND, FORMAT_VERSION = "reacher.npz", "Reacher data", 1
HORIZON = 50
REMEDY = (
    "Restore it with `git checkout -- data` in a clone, or by reinstalling gradientdice-lab; "
    "`make data` builds a new one."
)


@cache
def stored() -> tuple[dict[str, np.ndarray], GaussianActor, Log]:
    """The file's arrays, the target policy, and the rows made of them. Every γ shares these."""
    path = archive.bundled("data") / FILE_NAME
    arrays = archive.read(path, FILE_KIND, FORMAT_VERSION, REMEDY)
    policy = GaussianActor(unpack("actor", arrays), float(arrays["policy_std"]))
    observations, rewards = arrays["observations"], arrays["rewards"].ravel()
    logged = Pairs(
        observations[:, :-1].reshape(len(rewards), -1),
        arrays["actions"].reshape(len(rewards), -1),
        np.arange(len(rewards)) % HORIZON,
    )
    following = observations[:, 1:].reshape(len(rewards), -1)
    held_out = Pairs(*(arrays[f"held_out_{name}"] for name in Pairs._fields))
    return arrays, policy, make_log(logged, rewards, following, policy, HORIZON, held_out)


class Reacher(Task):
    """Made by `reacher`. Its `true_ratio` is an estimate: see data/README.md."""

    name = "Reacher"
    true_ratio: np.ndarray
    true_value: float

    def __init__(self, gamma: float) -> None:
        self.gamma = checks.discount(gamma)
        arrays, self.policy, self._log = stored()
        self.flow, self.evaluation_rows = self._log.flow, self._log.held_out
        self.evaluation_weights = np.full(len(self.evaluation_rows), 1 / len(self.evaluation_rows))
        share = self.gamma ** np.arange(HORIZON)
        share /= share.sum()
        self.true_ratio = HORIZON * share[arrays["held_out_steps"]] * arrays["held_out_ratio"]
        self.true_value = float(share @ arrays["on_policy_rewards"])
        self.defaults = {
            "features": "linear",
            "lr": 1 / 512,
            "ridge": 3e-4,
            "steps": 2000,
            "batch_size": 64,
            "seeds": 3,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Reacher, (self.gamma,)  # a worker reads its own copy of the data

    def at(self, gamma: float) -> "Reacher":
        return Reacher(gamma)

    def _design(self, features: Any) -> Design:
        checks.choice("features", features, ["linear"])
        return self._log.linear

    def _network_inputs(self, raw: bool) -> np.ndarray:
        return self._log.raw_inputs if raw else self._log.network_inputs


def reacher(gamma: float = 0.9) -> Reacher:
    """Evaluate a noisy TD3 policy on Reacher-v5 from two noisier policies' episodes.

    The step t is part of the state and step 49 leads to a fresh start, so every γ up to 1 works.
    """
    return Reacher(gamma)
