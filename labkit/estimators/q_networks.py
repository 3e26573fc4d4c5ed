"""Fitting small networks to the policy's action values. This module needs torch."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from labkit._util.devices import serial_torch
from labkit._util.display import unattended
from labkit._util.threads import StopSignal, current_stop, run_all
from labkit.features.learned import Layer
from labkit.solvers import sampling

TEAMS, TEAM_SIZE = 2, 2  # a team is one batched product, on one thread
WIDTHS, FIRST_GAIN = (64, 64, 64), 2.0
STEPS, BATCH, RATE = 3500, 256, 5e-3
USUAL_ROWS, MOST_STRETCH = 40_000, 3  # a longer log gets more steps, as its length's square root
ROUND = 100  # steps between two updates of the progress bar


class Problem(NamedTuple):
    """Q = reward + discount × Q at the successor, which is held within `bounds`."""

    inputs: np.ndarray  # [rows, size], float32
    rewards: np.ndarray  # [logged rows], in units that make Q about 1
    sampler: sampling.Sampler
    discount: float
    bounds: tuple[float, float]


class Team:
    def __init__(self, problem: Problem, rng: np.random.Generator, steps: int) -> None:
        self.problem, self.steps, self.step = problem, steps, 0
        self.words = sampling.state_of(sampling.stream(int(rng.integers(2**63))))
        self.layers = []
        for i, (size, width) in enumerate(
            itertools.pairwise([problem.inputs.shape[1], *WIDTHS, 1])
        ):
            reach = (1 if i else FIRST_GAIN) / math.sqrt(size)
            drawn = (rng.uniform(-reach, reach, (TEAM_SIZE, n, width)) for n in (size, 1))
            self.layers.append(
                [torch.tensor(a, dtype=torch.float32, requires_grad=True) for a in drawn]
            )
        self.optimiser = torch.optim.Adam(itertools.chain(*self.layers), RATE, fused=True)

    def _worth(self, rows: np.ndarray) -> torch.Tensor:
        x = torch.from_numpy(self.problem.inputs.take(rows, axis=0, mode="clip"))
        for weights, biases in self.layers[:-1]:
            x = torch.nn.functional.silu(torch.baddbmm(biases, x, weights))
        weights, biases = self.layers[-1]
        return torch.baddbmm(biases, x, weights)[..., 0]

    def reach(self, mark: int, stop: StopSignal) -> None:
        """Temporal-difference steps, with no target network, under a cosine decay."""
        inputs, rewards, sampler, discount, bounds = self.problem
        with serial_torch(), torch.inference_mode(False):
            for step in range(self.step, mark):
                stop.check()
                drawn = sampling.draw(*sampler, self.words, TEAM_SIZE * BATCH)
                here, following, _ = drawn.T.reshape(3, TEAM_SIZE, BATCH)
                with torch.no_grad():
                    onward = self._worth(following).clamp(*bounds).numpy()
                target = rewards[here] + discount * onward * (following < len(inputs))
                rate = RATE * (1 + math.cos(math.pi * step / self.steps)) / 2
                self.optimiser.param_groups[0]["lr"] = rate
                self.optimiser.zero_grad()
                (self._worth(here) - torch.from_numpy(target)).square().mean().backward()
                self.optimiser.step()
        self.step = mark


def fit(problem: Problem, seed: int, progress: bool) -> Sequence[Layer]:
    """The layers of every network. They depend on the seed, and not on the number of cores."""
    steps = round(STEPS * np.clip(math.sqrt(len(problem.rewards) / USUAL_ROWS), 1, MOST_STRETCH))
    with torch.inference_mode(False):
        teams = [Team(problem, rng, steps) for rng in np.random.default_rng(seed).spawn(TEAMS)]
    hidden = not progress or unattended() or current_stop.get() is not None  # a panel cannot print
    marks = [*range(ROUND, steps, ROUND), steps]
    for mark in tqdm(marks, "fitting Q networks", delay=0.5, leave=False, disable=hidden):
        run_all([partial(team.reach, mark) for team in teams])
    return [
        (torch.cat(weights).detach().numpy(), torch.cat(biases).detach().numpy())
        for weights, biases in (
            zip(*each, strict=True) for each in zip(*(t.layers for t in teams), strict=True)
        )
    ]
