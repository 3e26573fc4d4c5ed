"""The algorithm, one sample at a time: `learn(..., solver="plain")`.

It is stochastic gradient descent on the ratio, and ascent on the critic. Both models are linear in
the features x of a state-action pair: τ = h(x·w) for a nonlinearity h, and f = x·κ.

This solver is for reading, for debugging a method, and for testing the compiled solver. The two
give the same numbers, seed for seed, but this one is about a thousand times slower.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from labkit._util import checks, memory
from labkit._util.arrays import dense
from labkit._util.debugging import working_breakpoints
from labkit._util.threads import StopSignal
from labkit.defaults import ADAM
from labkit.methods import NONLINEARITIES, Sample, Slopes
from labkit.solvers.linear import LinearSolver, project, split_theta
from labkit.solvers.sampling import make_rng, state_of
from labkit.solvers.settings import Settings, make_settings, rate_decay
from labkit.tasks.base import Task, check_task

FEATURE_VALUES_PER_CHUNK = 2**14  # features are looked up for a chunk of samples at a time
BYTES_PER_TRIPLE = 3 * (4 + 8)  # `samples` draws three 32-bit numbers, and copies them to 64 bits


class SampleFeatures(NamedTuple):
    """One transition from the data, and one independent first pair, as features."""

    x: np.ndarray  # of (s, a)
    x_next: np.ndarray  # of (s′, a′), or zeros if the episode terminates
    x_first: np.ndarray  # of (s₀, a₀)
    mass: float  # 1, unless the episode terminates: see `methods.Sample`
    reward: float


class Adam:
    """Adam's state for one parameter vector (Kingma and Ba, 2015)."""

    def __init__(self) -> None:
        self.t = 0
        self.first_moment: Any = 0.0  # a running average of the gradient
        self.second_moment: Any = 0.0  # and of its square

    def direction(self, gradient: Any) -> Any:
        """Return what Adam moves along, in place of this gradient."""
        self.t += 1
        self.first_moment = ADAM.beta_1 * self.first_moment + (1 - ADAM.beta_1) * gradient
        self.second_moment = ADAM.beta_2 * self.second_moment + (1 - ADAM.beta_2) * gradient**2
        # Both averages began at 0, so they are too small until this bias is corrected.
        mean = self.first_moment / (1 - ADAM.beta_1**self.t)
        mean_square = self.second_moment / (1 - ADAM.beta_2**self.t)
        return mean / (np.sqrt(mean_square) + ADAM.epsilon)


def iterates(
    theta: np.ndarray, data: Iterator[SampleFeatures], gamma: float, settings: Settings
) -> Iterator[np.ndarray]:
    """Yield all the parameters, θ = (κ, w, η), before the first step and after each step."""
    # `py_func` is a user's method as they wrote it, before it was compiled.
    slopes_of = getattr(settings.method.slopes, "py_func", settings.method.slopes)
    nonlinearity = NONLINEARITIES[settings.nonlinearity].apply
    kappa, w, eta = split_theta(theta)
    eta = np.float64(eta)
    average = theta
    total_scale = 0.0
    adam = Adam()
    yield theta

    for t in range(settings.steps):
        # The gradient of the objective J, averaged over a batch.
        grad_kappa = np.zeros_like(kappa)
        grad_w = np.zeros_like(w)
        grad_eta = 0.0
        for _ in range(settings.batch_size):
            x, x_next, x_first, mass, reward = next(data)
            ratio, ratio_derivative = nonlinearity(x @ w)
            sample = Sample(
                ratio=ratio,
                f=x @ kappa,
                f_next=x_next @ kappa,
                f_first=x_first @ kappa,
                eta=eta,
                gamma=gamma,
                lam=settings.lam,
                mass=mass,
                reward=reward,
            )
            slopes = Slopes(*slopes_of(sample, **settings.parameters))
            # The chain rule leads from the models' outputs to their weights.
            grad_w += slopes.ratio * ratio_derivative * x
            grad_kappa += slopes.f * x + slopes.f_next * x_next + slopes.f_first * x_first
            grad_eta += slopes.eta
        grad_w /= settings.batch_size
        grad_kappa /= settings.batch_size
        grad_eta /= settings.batch_size
        grad_w += settings.ridge * w  # an L2 penalty on w

        if settings.optimizer == "adam":  # it gives each weight a step size of its own
            gradient = np.concatenate([grad_kappa, grad_w, [grad_eta]])
            grad_kappa, grad_w, grad_eta = split_theta(adam.direction(gradient))

        # The ratio descends. The critic and η ascend.
        rate_scale = rate_decay(t, settings.decay)  # 1 at first, and it falls as t ** -decay
        w = w - rate_scale * settings.lr * grad_w
        kappa = kappa + rate_scale * settings.critic_lr * grad_kappa
        eta = eta + rate_scale * settings.critic_lr * grad_eta

        if not settings.method.projected:
            yield np.concatenate([kappa, w, [eta]])
            continue

        # Projected GradientDICE (the paper's Algorithm 1) limits the length of w and of (κ, η).
        # It reports the average of its iterates, each weighted by its step size.
        w = project(w, settings.radius)
        critic = project(np.append(kappa, eta), settings.radius)
        kappa = critic[:-1]
        eta = critic[-1]
        total_scale += rate_scale
        average = average + rate_scale / total_scale * (np.concatenate([kappa, w, [eta]]) - average)
        yield average


class PlainSolver(LinearSolver):
    """Runs `iterates` for each seed, and for each of a group of settings."""

    def _data(self, rng: np.random.Generator, stop: StopSignal) -> Iterator[SampleFeatures]:
        """Yield the features of one random sample after another, for ever.

        The sampler draws rows of the feature matrix X, and each row is a state-action pair. After a
        termination, the successor is a number past the last row.
        """
        mrp = self.task.mrp  # the Markov reward process: the MDP under the target policy
        mass = mrp.mass(self.task.gamma)
        rng_state = state_of(rng)
        count = max(1, FEATURE_VALUES_PER_CHUNK // self.matrix.n_features)
        while True:
            stop.check()
            rows, next_rows, first_rows = self.sampler.draw(rng_state, count).T
            has_successor = next_rows < len(mass)
            x = self._features(rows)
            x_next = self._features(np.where(has_successor, next_rows, 0))
            x_next[~has_successor] = 0
            x_first = self._features(first_rows)
            yield from map(SampleFeatures, x, x_next, x_first, mass[rows], mrp.rewards[rows])

    def _features(self, rows: np.ndarray) -> np.ndarray:
        return dense(self.matrix.X[rows]).astype(float)

    def _theta_history(self, settings: Settings, seed: int, stop: StopSignal) -> np.ndarray:
        """Return θ at each checkpoint, which is a step at which the run is measured."""
        rng = make_rng(seed)
        initial_theta = self.initial_thetas([settings], rng)[0]
        data = self._data(rng, stop)
        position_of = {t: i for i, t in enumerate(settings.checkpoints())}
        history = np.full((settings.points, len(initial_theta)), np.nan)
        with np.errstate(all="ignore"), contextlib.suppress(OverflowError):  # a run may diverge
            for t, theta in enumerate(iterates(initial_theta, data, self.task.gamma, settings)):
                if t in position_of:
                    history[position_of[t]] = theta
        return history

    def paths(
        self, group: Sequence[Settings], seeds: Sequence[int], stop: StopSignal
    ) -> np.ndarray:
        """Return the history of θ for each seed and setting."""
        with working_breakpoints():
            return np.array(
                [[self._theta_history(each, seed, stop) for each in group] for seed in seeds]
            )


class RunRandomness(NamedTuple):
    """Everything in a run that is random. η starts at 0."""

    kappa: np.ndarray  # the critic's initial weights
    w: np.ndarray  # the ratio's initial weights, for a method with no nonlinearity
    triples: np.ndarray  # [count, 3]: the rows of a data pair, its successor and a first pair

    def __repr__(self) -> str:
        return f"<{len(self.triples):,} samples, and the first weights of {len(self.w)} features>"


def samples(task: Task, count: int, seed: int = 0, features: Any = None) -> RunRandomness:
    """Return the initial weights and the first `count` samples that `learn` uses for this seed.

    The samples are row numbers of `task.feature_rows(features)`. After a termination nothing
    follows, and the successor is one past the last row.
    """
    count = checks.count("count", count)
    features = check_task(task).check_features(features)
    memory.check(f"{count:,} samples", BYTES_PER_TRIPLE * count, "Ask for fewer.")
    given = {"features": features, "seeds": [seed], "lr": 0, "steps": count}
    settings = make_settings(task, "gradientdice", given)
    solver = PlainSolver(task, features)
    rng = make_rng(settings.seeds[0])
    kappa, w, _ = split_theta(solver.initial_thetas([settings], rng)[0])
    triples = solver.sampler.draw(state_of(rng), count)
    return RunRandomness(kappa, w, triples.astype(np.int64))
