"""Preparing the compiled kernel's arrays, and calling it on one slice of steps after another."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from labkit._util.threads import StopSignal
from labkit.method_registry import PAPER_METHODS
from labkit.methods import NONLINEARITIES
from labkit.results import Curves
from labkit.solvers.compiled import adam, kernel
from labkit.solvers.compiled.simd import LANES, aligned
from labkit.solvers.linear import LinearSolver
from labkit.solvers.sampling import make_rng, state_of
from labkit.solvers.settings import Settings, rate_decay
from labkit.tasks.base import Task

# Weights read or written between two looks at the stop signal, which takes tens of milliseconds.
WORK_PER_CALL = 8_000_000
SAMPLES_PER_CALL = 2**17  # are drawn at a time. More would not fit in the processor's cache
MAX_CACHED_BYTES = 24 * 2**20
# Rows this short get a kernel of their own: the chain's sparse ones, and Reacher's default ones.
MAX_FIXED_SPARSE_WIDTH = 2
MAX_FIXED_DENSE_WIDTH = 32

# Drawing costs nearly as much as stepping, and a panel needs the same samples at most settings.
# The key is the sampler's fingerprint, the generators' states and a count. The value is the
# samples, and the generators' states after them.
_sample_cache: dict[tuple[bytes, bytes, int], tuple[np.ndarray, np.ndarray]] = {}


def _kernel_features(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and the entries of X. Short sparse rows are padded with zeros."""
    if not sparse.issparse(X):
        return np.zeros((0, 0), np.uint32), X.materialise()
    row_lengths = np.diff(X.indptr)
    width = max(int(row_lengths.max()), 1)
    is_filled = np.arange(width) < row_lengths[:, None]
    columns = np.zeros(is_filled.shape, np.uint32)
    entries = np.zeros(is_filled.shape)
    columns[is_filled] = X.indices
    entries[is_filled] = X.data
    return columns, entries


def _hyperparameters(settings: Settings) -> list[float]:
    method = PAPER_METHODS.index(settings.method.name) if settings.is_paper_method else 0
    rates = [settings.lr, settings.critic_lr]
    penalties = [settings.lam, settings.ridge]
    return [method, *rates, *penalties, settings.radius, *settings.parameters.values()]


def _kernel_layout(array: np.ndarray, uses_simd: bool) -> np.ndarray:
    """Return a copy of [seeds, runs, size] with the runs end to end, or in SIMD vectors."""
    n_seeds, n_runs, size = array.shape
    if not uses_simd:
        return aligned(array.reshape(n_seeds, -1))
    padded = np.pad(array, [(0, 0), (0, -n_runs % LANES), (0, 0)])
    vectors = padded.reshape(n_seeds, -1, LANES, size).swapaxes(2, 3)
    return aligned(vectors).reshape(n_seeds, -1, LANES)


class CompiledSolver(LinearSolver):
    """Gives the plain solver's numbers, quickly."""

    def __init__(self, task: Task, features: Any) -> None:
        super().__init__(task, features)
        self._columns, self._entries = _kernel_features(self.matrix.X)
        self.is_dense = not sparse.issparse(self.matrix.X)
        width = self._entries.shape[1]
        max_fixed_width = MAX_FIXED_DENSE_WIDTH if self.is_dense else MAX_FIXED_SPARSE_WIDTH
        self.fixed_width = width if width <= max_fixed_width else None

    @cached_property
    def kernel_data(self) -> kernel.Data:
        mrp = self.task.mrp
        gamma = self.task.gamma
        columns = self._columns.ravel()
        return kernel.Data(columns, self._entries.ravel(), mrp.mass(gamma), mrp.rewards, gamma)

    def draw_cached(self, rng_states: np.ndarray, count: int) -> np.ndarray:
        """Do what `Sampler.draw_for_each` does, and remember the samples."""
        if len(rng_states) * count > SAMPLES_PER_CALL:
            return self.sampler.draw_for_each(rng_states, count)
        key = (self.sampler.fingerprint, rng_states.tobytes(), count)
        entry = _sample_cache.get(key)
        if entry is None:
            n_bytes = sum(samples.nbytes for samples, _ in list(_sample_cache.values()))
            if n_bytes > MAX_CACHED_BYTES:
                _sample_cache.clear()
            entry = (self.sampler.draw_for_each(rng_states, count), rng_states.copy())
            _sample_cache[key] = entry
        samples, rng_states[:] = entry
        return samples

    def paths(
        self, group: Sequence[Settings], seeds: Sequence[int], stop: StopSignal, **options: Any
    ) -> np.ndarray:
        """Return θ at each checkpoint. The `options` are those of `CompiledLearner`."""
        learner = CompiledLearner(self, group, seeds, cache_samples=stop.in_a_panel, **options)
        return learner.paths_until(len(learner.checkpoints), stop)

    def start(self, group: Sequence[Settings], seeds: Sequence[int]) -> "CompiledLearner":
        """Return these runs at step 0, for a panel to advance in stages."""
        return CompiledLearner(self, group, seeds, cache_samples=True)


class CompiledLearner:
    """Some seeds of a group of runs, part of the way through their steps."""

    def __init__(
        self,
        solver: CompiledSolver,
        group: Sequence[Settings],
        seeds: Sequence[int],
        cache_samples: bool,
        checkpoints: np.ndarray | None = None,  # in place of the settings' own
        initial_theta: np.ndarray | None = None,  # in place of each seed's own
        fixed_batch: np.ndarray | None = None,  # samples to use at every step, [batch size, 3]
    ) -> None:
        self.solver = solver
        self.group = group
        self.shared = shared = group[0]
        self.checkpoints = shared.checkpoints() if checkpoints is None else checkpoints
        self.step = 0
        self._draw = solver.draw_cached if cache_samples else solver.sampler.draw_for_each
        self._fixed_batch = fixed_batch
        self._total_decay = 0.0
        self._uses_adam = shared.optimizer == "adam"
        self._curves: list[Curves] = []  # each setting's, as far as they have been measured

        size = 2 * solver.matrix.n_features + 1
        self._paths = np.empty((len(seeds), len(group), len(self.checkpoints), size))
        self._rng_states = np.empty((len(seeds), 4), np.uint64)
        for i, seed in enumerate(seeds):
            rng = make_rng(seed)
            if initial_theta is None:
                self._paths[i, :, 0] = solver.initial_thetas(group, rng)
            else:
                self._paths[i, :, 0] = initial_theta
            self._rng_states[i] = state_of(rng)

        uses_simd = self._can_use_simd()
        n_runs = math.ceil(len(group) / LANES) if uses_simd else len(group)
        self._kernel = self._choose_kernel(uses_simd, single=n_runs == shared.batch_size == 1)
        hyperparameters = np.array([_hyperparameters(settings) for settings in group], float)
        self._hyperparameters = _kernel_layout(hyperparameters[None], uses_simd)[0]
        self._thetas = _kernel_layout(self._paths[:, :, 0], uses_simd)
        self._averages = aligned(self._thetas) if shared.method.projected else self._thetas
        moves_within_a_batch = shared.batch_size > 1 and not self._uses_adam
        self._snapshots = aligned(self._thetas) if moves_within_a_batch else self._thetas
        self._adam_states = adam.initial_states(group if self._uses_adam else [], len(seeds), size)

        work = len(seeds) * n_runs * max(map(solver.work_per_step, group))
        n_samples = len(seeds) * shared.batch_size
        self._steps_per_slice = max(1, min(WORK_PER_CALL // work, SAMPLES_PER_CALL // n_samples))

    def _can_use_simd(self) -> bool:
        method = self.shared.method
        return (
            len(self.group) > 1
            and method.supports_simd
            and NONLINEARITIES[self.shared.nonlinearity].supports_simd
            and not method.projected
            and not self._uses_adam  # its lanes hold parameters
            and not self.solver.is_dense  # there the lanes hold features, and not runs
        )

    def _choose_kernel(self, uses_simd: bool, single: bool) -> Any:
        method = self.shared.method
        mixes_methods = any(settings.method is not method for settings in self.group)
        return kernel.make_kernel(
            slopes_of=None if mixes_methods else method.slopes,
            n_parameters=len(method.parameters),
            nonlinearity="none" if mixes_methods else self.shared.nonlinearity,
            projected=method.projected,
            uses_adam=self._uses_adam,
            is_dense=self.solver.is_dense,
            fixed_width=self.solver.fixed_width,
            uses_simd=uses_simd,
            single=single,
        )

    def advance_to(self, n_checkpoints: int, stop: StopSignal) -> None:
        """Take steps until the first n checkpoints have been passed."""
        while self.step < self.checkpoints[n_checkpoints - 1]:
            stop.check()
            self._run_slice()

    def paths_until(self, n_checkpoints: int, stop: StopSignal) -> np.ndarray:
        """Return θ at the first n checkpoints, as [seeds, settings, checkpoints, 2k + 1]."""
        self.advance_to(n_checkpoints, stop)
        return self._paths[:, :, :n_checkpoints]

    def curves_until(self, n_checkpoints: int, stop: StopSignal) -> list[Curves]:
        """Return each setting's curves over the first n checkpoints."""
        paths = self.paths_until(n_checkpoints, stop)
        if not self._curves:
            self._curves = self.solver.measure(self.group, paths, stop)
        n_measured = self._curves[0].value.shape[1]
        if n_measured < n_checkpoints:
            later_paths = paths[:, :, n_measured:]
            later_curves = self.solver.measure(self.group, later_paths, stop, first=n_measured)
            self._curves = list(map(Curves.followed_by, self._curves, later_curves))
        return list(self._curves)

    def _samples(self, n_steps: int) -> np.ndarray:
        if self._fixed_batch is not None:
            return np.tile(self._fixed_batch.astype(np.uint32), (len(self._paths), n_steps, 1))
        return self._draw(self._rng_states, n_steps * self.shared.batch_size)

    def _run_slice(self) -> None:
        shared = self.shared
        n_steps = min(self._steps_per_slice, shared.steps - self.step)
        decays = np.ones(n_steps)
        if shared.decay:
            decays = rate_decay(self.step + np.arange(n_steps), shared.decay)
        average_weights = decays  # not read unless the method is projected
        if shared.method.projected:
            totals = np.cumsum(np.append(self._total_decay, decays))[1:]
            average_weights = decays / totals
            self._total_decay = totals[-1]
        adam_corrections = np.empty((0, 2))  # not read without Adam
        if self._uses_adam:
            adam_corrections = adam.corrections(self.step + np.arange(n_steps))
        checkpoints = self.checkpoints - self.step
        n_recorded = int(np.sum(checkpoints <= 0))
        steps = kernel.Steps(decays, average_weights, adam_corrections, checkpoints, n_recorded)
        runs = kernel.Runs(
            hyperparameters=self._hyperparameters,
            has_ridge=any(settings.ridge for settings in self.group),
            thetas=self._thetas,
            averages=self._averages,
            snapshots=self._snapshots,
            adam_states=self._adam_states,
            paths=self._paths,
        )
        try:
            self._kernel(self.solver.kernel_data, steps, runs, self._samples(n_steps))
        except Exception as error:  # compiled code leaves no traceback
            error.add_note(f'(In {shared.method.label}; solver="plain" shows the line.)')
            raise
        self.step += n_steps
