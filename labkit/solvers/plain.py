"""The algorithm, one sample at a time: `learn(..., solver="plain")`.

It is for reading, for debugging a method, and for testing the compiled kernel, whose numbers it
gives seed for seed. It is about a thousand times slower.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from labkit._util import checks
from labkit._util.arrays import dense
from labkit._util.threads import StopSignal
from labkit.methods import NONLINEARITIES, Sample, Slopes
from labkit.solvers import sampling
from labkit.solvers.linear import LinearSolver, first_weights
from labkit.solvers.settings import Settings, make_settings
from labkit.tasks.base import Task, checked


def iterates(
    theta: np.ndarray, samples: Iterator[tuple[Any, ...]], gamma: float, s: Settings
) -> Iterator[np.ndarray]:
    """θ = (κ, w, η) before the first step and after each; if projected, the running average."""
    slopes = getattr(s.method.slopes, "py_func", s.method.slopes)  # a reader's, as they wrote it
    output, k = NONLINEARITIES[s.nonlinearity].apply, len(theta) // 2
    kappa, w, eta = theta[:k], theta[k:-1], theta[-1]
    average, total = theta, 0.0
    yield theta
    for t in range(s.steps):
        d_kappa, d_w, d_eta = np.zeros(k), np.zeros(k), 0.0
        for x, x_next, x_first, mass, reward in itertools.islice(samples, s.batch_size):
            ratio, gain = output(x @ w)
            f, f_next, f_first = x @ kappa, x_next @ kappa, x_first @ kappa
            d = Slopes(*slopes(Sample(ratio, f, f_next, f_first, eta, gamma, s.lam, mass, reward)))
            d_w += d.ratio * gain * x
            d_kappa += d.f * x + d.f_next * x_next + d.f_first * x_first
            d_eta += d.eta

        size = (1 + t / 1000) ** -s.decay
        w = w - size * s.lr * (d_w / s.batch_size + s.ridge * w)  # the ratio descends
        kappa = kappa + size * s.critic_lr * d_kappa / s.batch_size  # and the critics ascend
        eta = eta + size * s.critic_lr * d_eta / s.batch_size

        if s.method.projected:  # Algorithm 1: back onto the two balls, and average
            w = w / max(1, np.linalg.norm(w) / s.radius)
            shrink = max(1, np.hypot(np.linalg.norm(kappa), eta) / s.radius)
            kappa, eta, total = kappa / shrink, eta / shrink, total + size
        theta = np.concatenate([kappa, w, [eta]])
        yield (average := average + size / total * (theta - average)) if total else theta


class PlainSolver(LinearSolver):
    def _samples(self, words: np.ndarray, stop: StopSignal) -> Iterator[tuple[Any, ...]]:
        """The features of the data pair, its successor and a first pair; its mass and reward."""
        flow, count = self.task.mrp, max(1, 2**14 // self.design.size)
        _, mass = flow.restart_and_mass(self.task.gamma)
        while True:
            stop.check()
            rows = sampling.draw(*self.sampler, words, count).T
            exists = rows < len(mass)  # nothing follows a termination: there the features are 0
            x = dense(self.design.matrix[(rows * exists).ravel()]).reshape(3, count, -1)
            x = x.astype(float) * exists[..., None]
            yield from zip(*x, mass[rows[0]], flow.rewards[rows[0]], strict=True)

    def paths(
        self, lanes: Sequence[Settings], seeds: Sequence[int], stop: StopSignal
    ) -> np.ndarray:
        found = np.full((len(seeds), len(lanes), lanes[0].points, 2 * self.design.size + 1), np.nan)
        for (i, seed), (j, settings) in itertools.product(enumerate(seeds), enumerate(lanes)):
            rng, marks = sampling.stream(seed), {t: n for n, t in enumerate(settings.checkpoints())}
            (start,) = first_weights(self.design, self.task.gamma, [settings], rng)
            drawn = self._samples(sampling.state_of(rng), stop)
            with np.errstate(all="ignore"), contextlib.suppress(OverflowError):  # it has diverged
                for t, theta in enumerate(iterates(start, drawn, self.task.gamma, settings)):
                    if t in marks:
                        found[i, j, marks[t]] = theta
        return found


class Samples(NamedTuple):
    """What a seed decides. η starts at 0."""

    kappa: np.ndarray  # the critic's first weights
    w: np.ndarray  # the ratio's, for a method with no nonlinearity
    triples: np.ndarray  # [count, 3]: the rows of a data pair, its successor and a first pair

    def __repr__(self) -> str:
        return f"<{len(self.triples):,} samples, and the first weights of {len(self.w)} features>"


def samples(task: Task, count: int, seed: int = 0, features: Any = None) -> Samples:
    """The first weights and the first `count` samples that `learn` uses for this seed.

    The samples index `task.feature_rows(features)`. After a termination nothing follows, and the
    successor is one past the last row.
    """
    count, features = checks.count("count", count), checked(task).chosen(features)
    checks.memory(f"{count:,} samples", 36 * count, "Ask for fewer.")
    settings = make_settings(task, "gradientdice", {"features": features, "seeds": [seed]})
    sampler, rng = sampling.make_sampler(task.mrp, task.gamma), sampling.stream(*settings.seeds)
    (theta,) = first_weights(task.feature_matrix(features), task.gamma, [settings], rng)
    kappa, w = theta[:-1].reshape(2, -1)
    triples = sampling.draw(*sampler, sampling.state_of(rng), count)
    return Samples(kappa, w, triples.astype(np.int64))
