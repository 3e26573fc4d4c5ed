"""Computes the quantities in linear GradientDICE's convergence theory (§4 of the paper).

The notation is that of "Linear GradientDICE" in docs/methods.md. With k features, θ = (κ, w, η)
holds the critic's k weights, the ratio's k weights and the dual variable η, in that order.
"""

import itertools
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from labkit._util import checks, memory
from labkit._util.compiling import njit_cached
from labkit._util.threads import cores, run_all, split_evenly
from labkit.method_registry import Method, find
from labkit.methods import Sample, Slopes
from labkit.solvers.compiled.solver import CompiledSolver
from labkit.solvers.settings import make_settings, rate_decay
from labkit.tasks.base import Task, check_task
from labkit.tasks.feature_matrix import Moments

__all__ = [
    "ZERO_TOLERANCE",
    "expected_update",
    "largest_stable_rate",
    "mean_path",
    "moments",
    "sampled_paths",
    "slopes",
]

# An eigenvalue, a singular value or an error below this is rounding error, and counts as zero.
ZERO_TOLERANCE = 1e-10
# G is as large as four k × k matrices, and as many again are needed to build it.
BYTES_PER_FEATURE_PAIR = 8 * (4 + 4)


def slopes(method: str | Method, sample: Sample, **parameters: float) -> Slopes:
    """Return a method's five slopes at one sample. A parameter that is left out has its default."""
    method = find(method, uncompiled=True)
    values = {**method.parameters, **parameters}.values()
    return Slopes(*method.slopes(Sample(*map(float, sample)), *map(float, values)))


def moments(task: Task, features: Any = None) -> Moments:
    """Return these features' matrices `A` and `C`, and vectors `v`, `first` and `reward`."""
    matrix = check_task(task).feature_matrix(features)
    k = matrix.n_features
    memory.check(f"the matrices of {k:,} features", BYTES_PER_FEATURE_PAIR * k**2, "Use fewer.")
    return Moments(*map(np.array, matrix.moments(task.gamma)))  # a copy, as the task keeps some


def expected_update(
    task: Task, features: str | ArrayLike | None = None, *, lam: float = 1.0, ridge: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return G and g such that a step of size α moves θ = (κ, w, η) by α(Gθ + g) on average."""
    lam = checks.number("lam (λ)", lam)
    ridge = checks.number("ridge", ridge)
    return moments(task, features).expected_update(lam, ridge)


def largest_stable_rate(G: ArrayLike) -> float:
    """Return the learning rate α above which the iteration θ ← θ + αGθ diverges.

    Zero eigenvalues are ignored, because θ neither grows nor shrinks along their eigenvectors.
    """
    eigenvalues = linalg.eigvals(checks.array("G", G, "n n", {}))
    nonzero = eigenvalues[abs(eigenvalues) > ZERO_TOLERANCE]
    # For an eigenvalue σ, |1 + ασ| < 1 exactly when α < −2 Re σ / |σ|².
    rate_bounds = -2 * nonzero.real / abs(nonzero) ** 2
    return float(max(0, np.min(rate_bounds, initial=np.inf)))


@njit_cached(fastmath={"reassoc", "contract"})
def _apply_expected_updates(
    G: np.ndarray, g: np.ndarray, theta: np.ndarray, learning_rates: np.ndarray
) -> None:
    """Apply θ ← θ + α(Gθ + g) in place, once for each learning rate α."""
    direction = np.empty(len(g))
    for learning_rate in learning_rates:
        for i in range(len(g)):
            total = g[i]
            for j in range(len(g)):
                total += G[i, j] * theta[j]
            direction[i] = total
        for i in range(len(g)):
            theta[i] += learning_rate * direction[i]


def mean_path(
    G: np.ndarray,
    g: np.ndarray,
    start: ArrayLike,
    checkpoints: ArrayLike,
    lr: float,
    decay: float = 0,
) -> np.ndarray:
    """Return the exact mean of θ over all runs from `start`, as [checkpoints, 2k + 1]."""
    sizes: dict[str, int] = {}
    G = checks.array("G", G, "n n", sizes)
    g = checks.array("g", g, "n", sizes)
    theta = checks.array("start", start, "n", sizes)
    path = []
    for begin, end in itertools.pairwise([0, *_check_checkpoints(checkpoints)]):
        _apply_expected_updates(G, g, theta, lr * rate_decay(np.arange(begin, end), decay))
        path.append(theta.copy())
    return np.array(path)


def _check_checkpoints(checkpoints: Any) -> np.ndarray:
    steps = np.array([checks.count("each of checkpoints", each, low=0) for each in checkpoints])
    if len(steps) < 2 or steps[0] != 0 or (np.diff(steps) <= 0).any():
        raise ValueError("checkpoints must be two or more rising steps, and begin with 0")
    return steps


def sampled_paths(
    task: Task,
    method: str | Method,
    *,
    checkpoints: ArrayLike | None = None,
    start: ArrayLike | None = None,
    batch: ArrayLike | None = None,
    **settings: Any,
) -> np.ndarray:
    """Return θ along the linear runs that `learn` makes, as [seeds, checkpoints, 2k + 1].

    checkpoints: the steps at which θ is wanted, from 0. They replace `steps` and `points`.
    start: θ at step 0, in place of each seed's own.
    batch: the samples of every step, as the `triples` of `lk.samples`, in place of random ones.
    """
    options: dict[str, Any] = {}
    if checkpoints is not None:
        options["checkpoints"] = steps = _check_checkpoints(checkpoints)
        settings |= {"steps": steps[-1], "points": len(steps)}
    if batch is not None:
        options["fixed_batch"] = triples = checks.array("batch", batch, "n 3", {"3": 3})
        n_rows = len(check_task(task).mrp.start)
        if triples.min() < 0 or (triples >= [n_rows, n_rows + 1, n_rows]).any():
            raise ValueError(f"batch must hold numbers of the task's {n_rows:,} rows")
        settings["batch_size"] = len(triples)
    checked = make_settings(check_task(task), method, settings)
    solver = CompiledSolver(task, checked.features)
    size = 2 * solver.matrix.n_features + 1
    if start is not None:
        options["initial_theta"] = checks.array("start", start, "2k+1", {"2k+1": size})
    n_bytes = 2 * 8 * len(checked.seeds) * checked.points * size
    memory.check("the paths", n_bytes, "Ask for fewer seeds or checkpoints.")

    seed_groups = split_evenly(checked.seeds, cores())
    jobs = [partial(solver.paths, [checked], seeds, **options) for seeds in seed_groups]
    paths = np.concatenate(run_all(jobs))
    return paths[:, 0]  # the solver has an axis for settings, and there is only one
