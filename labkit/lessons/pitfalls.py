"""The paper's §3 as numbers: divergences, and the one-state example that traps GenDICE."""

import itertools

import numpy as np

from labkit._util.threads import StopSignal, current_stop
from labkit.methods import METHODS, NONLINEARITIES, Sample
from labkit.solvers.compiled.solver import CompiledSolver
from labkit.solvers.settings import make_settings
from labkit.tasks.finite import FiniteTask, finite_task

# Every (pair, successor, first pair) of the one-state example. They are equally likely, so a batch
# of all eight gives the exact gradient.
TRIPLES = np.array(list(itertools.product(range(2), repeat=3)))
BAD_ETA = -1.0
ESCAPED = 0.5  # the ratio that both actions must reach


def kl(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    return np.sum(p * np.log(p / q), axis=-1)


def chi_square(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    return np.sum((p - q) ** 2 / q, axis=-1)


def one_state() -> FiniteTask:
    """One state, two actions, γ = 1, and a policy that matches the data, so τ* = (1, 1)."""
    return finite_task([[[1], [1]]], [[0, 0]], [[0.5, 0.5]], [1], gamma=1)


def objective(method: str, ratio: np.ndarray, critic: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """E[J] at λ = 1, for ratios and critics [..., 2]."""
    row, following, first = TRIPLES.T
    critics = (critic[..., each] for each in (row, following, first))
    sample = Sample._make([ratio[..., row], *critics, eta[..., None], 1.0, 1.0, 1.0, 0.0])
    state = METHODS[method].objective
    assert state is not None
    return state(sample).mean(axis=-1)


def loss(method: str, ratio: np.ndarray) -> np.ndarray:
    """The objective at its best critic and η. GenDICE's has no maximum unless τ > 0."""
    mean = ratio.mean(axis=-1, keepdims=True)
    if method == "gradientdice":
        return objective(method, ratio, mean - ratio, mean[..., 0] - 1)
    safe = np.where(ratio > 0, ratio, 1.0)
    best = objective(method, ratio, 2 * (mean - ratio) / safe, mean[..., 0] - 1)
    return np.where((ratio > 0).all(axis=-1) | (ratio == 0).all(axis=-1), best, np.inf)


def path(
    method: str, start: tuple[float, float], lr: float, steps: int, exact: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """z and τ, each [steps + 1, 2], from z = `start` with the critic and η of the bad point."""
    task, batch = one_state(), TRIPLES if exact else None
    given = {"lr": lr, "steps": steps, "points": steps + 1, "batch_size": 8 if exact else 1}
    settings, theta = (
        make_settings(task, method, given),
        np.array([0, 0, *start, BAD_ETA], dtype=float),
    )
    stop = StopSignal(current_stop.get())
    z = CompiledSolver(task, "tabular").paths([settings], [0], stop, start=theta, batch=batch)
    z = np.where(abs(z) < 1e30, z, np.nan)[0, 0, :, 2:4]
    return z, NONLINEARITIES[settings.nonlinearity].apply(z)[0]


def escape_time(ratios: np.ndarray) -> float:
    """The first step at which both ratios reach ½, or inf."""
    free = (ratios >= ESCAPED).all(axis=1)
    return float(free.argmax()) if free.any() else np.inf
