"""The compiled update loop, specialised to a method and to the layout of the features.

It computes what `iterates` in solvers/plain.py does. Runs that see the same samples have their θ
end to end in one array, and take each sample in turn. The sample's rows are then fetched once, and
one run's arithmetic fills the time that another spends waiting.

The same code steps eight runs at once with SIMD. Each entry of θ is then a vector of eight floats,
which is why θ is read and written through `load` and `store`.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba import njit, uint64
from numba.extending import register_jitable

from labkit import defaults, method_registry, methods
from labkit._util.compiling import NO_ARRAYS, inlined, njit_cached
from labkit.method_registry import METHODS, PAPER_METHODS
from labkit.methods import NONLINEARITIES, Sample, Slopes
from labkit.solvers.compiled import adam, products, simd
from labkit.solvers.compiled.simd import LANES, load, load_tuple, select, store

PREFETCH_DISTANCE = 4  # samples; dense rows come from main memory, so they are asked for early
# A run's hyperparameters are its place in PAPER_METHODS, lr, critic_lr, λ, ridge and radius. The
# parameters of its method follow these.
N_HYPERPARAMETERS = 6

# numba notices edits to this file alone, so the files compiled into it join its cache key.
_COMPILED_IN = (adam, defaults, method_registry, methods, products, simd)
_SOURCE_HASH = hashlib.sha256(
    b"".join(Path(str(module.__file__)).read_bytes() for module in _COMPILED_IN)
).hexdigest()

# The paper's three methods can share one loop. Compiled code cannot call the members of a list of
# functions, so each gets a name.
_PAPER_METHODS = [METHODS[name] for name in PAPER_METHODS]
_slopes_0, _slopes_1, _slopes_2 = (method.slopes for method in _PAPER_METHODS)
_ratio_0, _ratio_1, _ratio_2 = (NONLINEARITIES[m.nonlinearity].apply for m in _PAPER_METHODS)


class Data(NamedTuple):
    """The task's rows."""

    columns: np.ndarray  # of the features' entries, row after row. Empty if the rows are dense
    entries: np.ndarray
    mass: np.ndarray
    rewards: np.ndarray
    gamma: float


class Steps(NamedTuple):
    """The steps that one call takes."""

    decays: np.ndarray  # the factor on the learning rates, at each step
    average_weights: np.ndarray  # each step's weight in the running average
    adam_corrections: np.ndarray  # from `adam.corrections`
    checkpoints: np.ndarray  # counted from the first of these steps
    n_recorded: int  # how many checkpoints lie before these steps


class Runs(NamedTuple):
    """The runs' settings and their state. Each array after `has_ridge` has a row for each seed."""

    hyperparameters: np.ndarray
    has_ridge: bool
    thetas: np.ndarray  # the θ of all the seed's runs
    averages: np.ndarray  # what is recorded: the running averages if projected, and else `thetas`
    snapshots: np.ndarray  # where gradients are taken: θ as the batch began, or `thetas` itself
    adam_states: np.ndarray  # what `adam.initial_states` describes
    paths: np.ndarray  # the result, [seeds, runs, checkpoints, 2k + 1]


@inlined
def _paper_method_ratio(method: Any, z: Any) -> tuple[Any, Any]:
    """Return τ and dτ/dz for this place in PAPER_METHODS, which can differ between SIMD lanes."""
    a = _ratio_0(z)
    b = _ratio_1(z)
    c = _ratio_2(z)
    return select(method, a[0], b[0], c[0]), select(method, a[1], b[1], c[1])


@inlined
def _paper_method_slopes(method: Any, sample: Sample) -> Slopes:
    a = _slopes_0(sample)
    b = _slopes_1(sample)
    c = _slopes_2(sample)
    return Slopes(
        select(method, a.ratio, b.ratio, c.ratio),
        select(method, a.f, b.f, c.f),
        select(method, a.f_next, b.f_next, c.f_next),
        select(method, a.f_first, b.f_first, c.f_first),
        select(method, a.eta, b.eta, c.eta),
    )


@register_jitable(fastmath={"reassoc", "contract"})  # lets LLVM vectorise the sum
def _may_be_longer(theta: Any, radius: float) -> bool:
    """Return False only if θ is surely shorter. Each kernel may round this sum in its own way."""
    total = 0.0
    for j in range(len(theta)):
        total += theta[j] ** 2
    return total > 0.99 * radius**2


@register_jitable
def _project(theta: Any, radius: float) -> None:
    """Limit the length of w, and that of (κ, η)."""
    k = uint64(len(theta) // 2)
    critic_squared = theta[k + k] ** 2
    ratio_squared = 0.0
    for j in range(k):
        critic_squared += theta[j] ** 2
        ratio_squared += theta[k + j] ** 2
    critic_factor = radius / max(np.sqrt(critic_squared), radius)
    ratio_factor = radius / max(np.sqrt(ratio_squared), radius)
    for j in range(k):
        theta[j] *= critic_factor
        theta[k + j] *= ratio_factor
    theta[k + k] *= critic_factor


@register_jitable
def _project_and_average(theta: Any, average: Any, radius: float, average_weight: float) -> None:
    """Project θ, and then move the running average towards it."""
    if _may_be_longer(theta, radius):
        _project(theta, radius)
    for j in range(len(theta)):
        average[j] += average_weight * (theta[j] - average[j])


@inlined
def _copy(source: Any, target: Any) -> None:
    for j in range(len(source)):
        store(target, j, load(source, j))


@inlined
def _copy_sampled(features: Any, samples: Any, source: Any, target: Any, size: int) -> None:
    """Copy the part of each run's θ that these samples can have changed."""
    columns, _, width = features
    n_rows = len(columns) // width
    for kappa_at in range(0, len(source), size):
        w_at = kappa_at + size // 2
        store(target, kappa_at + size - 1, load(source, kappa_at + size - 1))  # η
        for i in range(len(samples)):
            for part in range(3):
                row = min(uint64(samples[i, part]), uint64(n_rows - 1))  # a termination has none
                for j in range(row * width, row * width + width):
                    store(target, kappa_at + columns[j], load(source, kappa_at + columns[j]))
                    if part == 0:
                        store(target, w_at + columns[j], load(source, w_at + columns[j]))


@register_jitable(**NO_ARRAYS)
def _record(theta: Any, paths: Any, checkpoint: int) -> None:
    """Copy each run's θ from the kernel's layout to `paths`, [runs, checkpoints, 2k + 1]."""
    size = paths.shape[-1]
    for run in range(len(paths)):
        for j in range(size):
            if theta.ndim == 1:
                paths[run, checkpoint, j] = theta[uint64(run * size + j)]
            else:
                paths[run, checkpoint, j] = theta[uint64(run // LANES * size + j), run % LANES]


@cache
def make_kernel(
    slopes_of: Callable[..., Any] | None,
    n_parameters: int,
    nonlinearity: str,
    projected: bool,
    uses_adam: bool,
    is_dense: bool,
    fixed_width: int | None,
    uses_simd: bool,
    single: bool,
) -> Callable[..., None]:
    """Return the compiled loop. numba takes these arguments as constants, and drops dead branches.

    If `slopes_of` is None, each run uses one of the paper's methods, with its usual nonlinearity.
    With a `fixed_width` for the features' rows, the loops along a row are unrolled.
    A `single` kernel takes one run (or one vector of runs) at batch size 1, which saves two loops.
    """
    source_hash = _SOURCE_HASH
    mixes_methods = slopes_of is None
    per_run = N_HYPERPARAMETERS + n_parameters
    ratio_of = NONLINEARITIES[nonlinearity].apply
    short_rows = {1: products.row_of_one, 2: products.row_of_two}
    row_of = products.dense_row if is_dense else short_rows.get(fixed_width or 0, products.long_row)
    outputs_of = products.dense_outputs if is_dense else products.sparse_outputs
    take_step = products.dense_step if is_dense else products.sparse_step

    def kernel(data: Data, steps: Steps, runs: Runs, samples_by_seed: Any) -> None:
        """Take the steps. The samples are [seeds, steps × batch size, 3]."""
        _ = source_hash
        columns, entries, mass, rewards, gamma = data
        decays, average_weights, adam_corrections, checkpoints, n_recorded = steps
        hyperparameters, has_ridge, thetas, averages, snapshots, adam_states, paths = runs
        width = uint64(len(entries) // len(mass) if fixed_width is None else fixed_width)
        features = (columns, entries, width)
        n_runs = 1 if single else len(hyperparameters) // per_run
        batch_size = 1 if single else len(samples_by_seed[0]) // len(decays)
        size = thetas.shape[1] // n_runs
        k = size // 2
        first_values = load_tuple(hyperparameters, 0, per_run)

        for seed in range(len(thetas)):
            samples = samples_by_seed[seed]
            theta = thetas[seed]
            average = averages[seed]
            snapshot = snapshots[seed]
            adam_state = adam_states[seed]
            step = 0
            left_in_batch = batch_size
            checkpoint = n_recorded

            for i in range(len(samples)):
                if is_dense:
                    later = min(i + PREFETCH_DISTANCE, len(samples) - 1)
                    products.prefetch_sample(features, mass, samples, later)
                row = uint64(samples[i, 0])
                continues = 1.0 if samples[i, 1] < len(mass) else 0.0
                next_row = uint64(samples[i, 1]) if continues else row
                first_row = uint64(samples[i, 2])
                rows = (
                    row_of(features, row),
                    row_of(features, next_row),
                    row_of(features, first_row),
                )
                row_mass = mass[row]
                reward = rewards[row]
                decay = decays[uint64(step)]
                if batch_size > 1 and left_in_batch == batch_size and not uses_adam:
                    if is_dense or projected or has_ridge or i == 0:
                        _copy(theta, snapshot)
                    else:  # most of a large table has not changed
                        _copy_sampled(features, samples[i - batch_size : i], theta, snapshot, size)

                for run in range(n_runs):
                    kappa_at = uint64(run * size)
                    w_at = uint64(run * size + k)
                    eta_at = run * size + 2 * k
                    values = first_values
                    if not single:
                        values = load_tuple(hyperparameters, per_run * run, per_run)
                    method, lr, critic_lr, lam, ridge, _ = values[:N_HYPERPARAMETERS]

                    z, f, f_next, f_first = outputs_of(features, rows, snapshot, kappa_at, w_at)
                    f_next = continues * f_next
                    eta = load(snapshot, eta_at)
                    if mixes_methods:
                        ratio, ratio_derivative = _paper_method_ratio(method, z)
                    else:
                        ratio, ratio_derivative = ratio_of(z)
                    sample = Sample(ratio, f, f_next, f_first, eta, gamma, lam, row_mass, reward)
                    if mixes_methods:
                        slopes = _paper_method_slopes(method, sample)
                    else:
                        slopes = slopes_of(sample, *values[N_HYPERPARAMETERS:])  # type: ignore[misc]
                    # A user's method may return a plain tuple, which has no field names.
                    d_ratio, d_f, d_next, d_first, d_eta = slopes

                    if uses_adam:  # it collects the batch's gradient, and takes its step later
                        target = adam_state[adam.GRADIENT]
                        ratio_scale = critic_scale = 1 / batch_size
                    else:
                        target = theta
                        ratio_scale = decay * (-1 / batch_size) * lr
                        critic_scale = decay * (1 / batch_size) * critic_lr
                        if has_ridge and left_in_batch == batch_size:
                            shrinkage = 1 - decay * lr * ridge
                            for j in range(eta_at - k, eta_at):
                                store(theta, j, shrinkage * load(theta, j))
                    amounts = (
                        ratio_scale * ratio_derivative * d_ratio,
                        critic_scale * d_f,
                        continues * critic_scale * d_next,
                        critic_scale * d_first,
                    )
                    take_step(features, rows, target, kappa_at, w_at, amounts)
                    store(target, eta_at, load(target, eta_at) + critic_scale * d_eta)

                left_in_batch -= 1
                if left_in_batch == 0:
                    if uses_adam:
                        adam.step(theta, adam_state, decay, adam_corrections, step)
                    if projected:
                        for run in range(n_runs):
                            own = slice(run * size, (run + 1) * size)
                            radius = hyperparameters[per_run * run + N_HYPERPARAMETERS - 1]
                            _project_and_average(
                                theta[own], average[own], radius, average_weights[step]
                            )
                    step += 1
                    left_in_batch = batch_size
                    if checkpoint < len(checkpoints) and step == checkpoints[uint64(checkpoint)]:
                        _record(average, paths[seed], checkpoint)
                        checkpoint += 1

    # A name of its own gives each specialisation its own cache file. Otherwise, processes that
    # compile at the same moment would overwrite each other's entries.
    name = "mixed" if slopes_of is None else slopes_of.__name__
    flags = f"{projected:d}{uses_adam:d}{is_dense:d}{uses_simd:d}{single:d}"
    kernel.__qualname__ = f"{name}_{nonlinearity}_{flags}_{fixed_width}"
    is_built_in = slopes_of is None or slopes_of.__module__ == methods.__name__
    if is_built_in:
        return njit_cached(**NO_ARRAYS)(kernel)
    return njit(kernel, nogil=True, error_model="numpy")  # a user's method may make an array
