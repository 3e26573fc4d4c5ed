"""MuJoCo locomotion under trained policies, whose weights are not a part of this project.

Set EXPERTS to an npz file of them. For Hopper and for HalfCheetah it holds three layers, under
names such as "Hopper_W0" [inputs, outputs] and "Hopper_b0". The stored returns are for the experts
of UC Berkeley's course CS 285 (berkeleydeeprlcourse/homework_fall2023, MIT licence),
from 100 rollouts of 550 steps each.
"""

import os
from typing import NamedTuple

import numpy as np

from benchmarks import control

EPISODES_PER_POLICY = 75
LOGGED_STEPS = 400

Setting = tuple[float, float]  # the gain on the expert's action, and the Gaussian noise's size


class Locomotion(NamedTuple):
    """A robot. Its log mixes the episodes of two behaviour policies."""

    robot: str
    behaviours: tuple[Setting, ...]
    noises: tuple[Setting, ...]  # of the target policies

    def _problem(self, gain: float) -> control.Problem:
        with np.load(os.environ["EXPERTS"]) as file:
            layers = [(file[f"{self.robot}_W{i}"], file[f"{self.robot}_b{i}"]) for i in range(3)]

        def expert(observations: np.ndarray) -> np.ndarray:
            hidden = observations
            for weights, biases in layers[:-1]:
                hidden = np.tanh(hidden @ weights + biases)
            weights, biases = layers[-1]
            return gain * np.clip(hidden @ weights + biases, -1, 1)

        return control.Problem(f"{self.robot}-v5", expert, behaviour_noise=0, noises=())

    def policy(self, setting: Setting) -> control.Policy:
        gain, noise = setting
        return self._problem(gain).policy(noise)

    def log(self, seed: int) -> list[control.Episode]:
        episodes = []
        for number, (gain, noise) in enumerate(self.behaviours):
            problem = self._problem(gain)
            episodes += problem.episodes(
                noise, EPISODES_PER_POLICY, LOGGED_STEPS, 2 * seed + number
            )
        return episodes


PROBLEMS = {
    "Hopper": Locomotion("Hopper", ((1, 0.3), (1, 0.7)), ((1, 0.1), (1, 0.5), (0.7, 0.3))),
    "HalfCheetah": Locomotion(
        "HalfCheetah", ((1, 0.2), (1, 0.5)), ((1, 0.05), (1, 0.35), (0.75, 0.2))
    ),
}
