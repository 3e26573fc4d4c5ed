"""One run with its history: what the learning panel plays back."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

import labkit as lk
from labkit.methods import Sample

SINGLE_STEPS = 20  # at the start, every step is kept
MAX_STEPS = 6_000_000  # take a tenth of a second for one seed


class Recording(NamedTuple):
    """One seed's numbers. Each array is [kept steps], or [kept steps, pairs]."""

    task: Any
    run: lk.Run
    steps: np.ndarray
    ratio: np.ndarray
    critic: np.ndarray
    eta: np.ndarray
    error: np.ndarray
    scaled_residual: np.ndarray  # δ/d, which GradientDICE's critic estimates
    excess_mean: np.ndarray  # the mean of τ, minus 1, which η estimates
    triples: np.ndarray  # the data pair, next pair and first pair of each single step

    def sample(self, step: int) -> Sample:
        """Return what the method saw in one of the single steps, which are counted from 1."""
        pair, next_pair, first_pair = self.triples[step - 1]
        critic = self.critic[step - 1]
        return Sample(
            ratio=self.ratio[step - 1, pair],
            f=critic[pair],
            f_next=critic[next_pair],
            f_first=critic[first_pair],
            eta=self.eta[step - 1],
            gamma=self.task.gamma,
            lam=self.run.settings["lam"],
            reward=self.task.rewards.ravel()[pair],
        )


def _stages(total_steps: int) -> list[tuple[int, int]]:
    """Return the steps and points of a few runs. Each looks more closely at an earlier time."""
    stages = [(total_steps, 61)]
    while stages[0][0] // 30 > 2 * SINGLE_STEPS:
        stages.insert(0, (stages[0][0] // 30, 21))
    return [(SINGLE_STEPS, SINGLE_STEPS + 1), *stages]


def kept_steps(total_steps: int) -> list[int]:
    """Return the steps that a recording keeps."""
    checkpoints = [np.linspace(0, steps, points).round() for steps, points in _stages(total_steps)]
    return np.unique(np.concatenate(checkpoints)).astype(int).tolist()


@lru_cache(maxsize=8)  # so that moving through the steps trains nothing
def record(
    task: Any,
    gamma: float,
    method: str | lk.Method,
    features: Any,  # a name, or a matrix as a tuple of rows
    total_steps: int,
    **chosen: float,
) -> Recording:
    """Return the history of seed 0. A seed fixes the samples, so the stages' runs are one run."""
    task = task.at(gamma)
    # Some defaults depend on the number of steps, so all the stages take the whole run's.
    settings = lk.settings_of(
        task, method, features=features, steps=total_steps, seeds=1, history=True, **chosen
    )
    runs = [
        lk.learn(task, **{**settings, "steps": steps, "points": points})
        for steps, points in _stages(total_steps)
    ]
    steps, kept = np.unique(np.concatenate([run.steps for run in runs]), return_index=True)

    def joined(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([array[0] for array in arrays])[kept]

    histories = [run.history for run in runs if run.history]
    ratio = joined([history.ratio for history in histories])
    table = lk.theory.moments(task, "tabular")
    d = table.v
    residual = table.first - ratio @ table.A.T
    return Recording(
        task,
        runs[-1],
        steps,
        ratio,
        critic=joined([history.critic for history in histories]),
        eta=joined([history.eta for history in histories]),
        error=joined([run.ratio_error for run in runs]),
        scaled_residual=residual / np.where(d > 0, d, np.nan),
        excess_mean=ratio @ d - 1,
        triples=lk.samples(task, SINGLE_STEPS, features=features).triples,
    )
