"""Runs as jobs that share samples and keep every core busy: `plan`, `run`, and then `gather`."""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import joblib
import numpy as np

from labkit._util import memory
from labkit._util.threads import StopSignal, cores, results_of, serial_blas, split_evenly
from labkit.results import Curves, Limit, RatioFunction, Run
from labkit.solvers.compiled.solver import CompiledSolver
from labkit.solvers.linear import LinearSolver
from labkit.solvers.plain import PlainSolver
from labkit.solvers.settings import Settings
from labkit.tasks.base import Task, Truth

MAX_GROUP_SIZE = 32  # more settings share samples no better, and delay the first finished run
JOB_WORK = 100_000_000  # weights read or written, which takes about a tenth of a second
JOB_MEMORY = 32 * 2**20  # bytes

Request = tuple[Task, Settings]  # one run that is wanted


class Solver(Protocol):
    """What a job needs of a solver."""

    truth: Truth

    def run(
        self, group: Sequence[Settings], seeds: Sequence[int], stop: StopSignal
    ) -> list[Curves]:
        """Return each setting's curves over these seeds."""

    def start(self, group: Sequence[Settings], seeds: Sequence[int]) -> Any:
        """Return the same runs at step 0, to be advanced in stages."""

    def ratio_function(self, settings: Settings, weights: np.ndarray) -> RatioFunction:
        """Return the ratio that the weights of some curves give."""

    def limit(self, settings: Settings) -> Limit | None:
        """Return what GradientDICE would converge to, if that is known."""


@dataclass(frozen=True, eq=False)
class Job:
    """Some of the seeds of a group of settings."""

    solver: Solver
    group: tuple[Settings, ...]
    seeds: tuple[int, ...]
    positions: tuple[int, ...]  # of the group's settings, in the list of requests

    def __call__(self, stop: StopSignal) -> list[Curves]:
        with serial_blas():
            return self.solver.run(self.group, self.seeds, stop)

    def start(self, stop: StopSignal) -> Any:
        """Return these runs at step 0, as a learner with `advance_to` and `curves_until`."""
        return self.solver.start(self.group, self.seeds)


def check_result_size(requests: Sequence[Request], copies: int = 1) -> None:
    """Refuse requests whose results, `copies` times over, would not fit in memory."""
    sizes = []
    for task, settings in requests:
        numbers_per_seed = 2 * settings.points + 2 * len(task.evaluation_rows)
        if settings.history:
            numbers_per_seed += settings.points * (2 * len(task.evaluation_rows) + 1)
        sizes.append(8 * len(settings.seeds) * numbers_per_seed)
    # While `gather` joins a run's seeds, that run is in memory twice.
    n_bytes = copies * sum(sizes) + max(sizes, default=0)
    memory.check("the results", n_bytes, "Ask for fewer seeds, points or settings.")


def _solver_key(task: Task, settings: Settings) -> tuple[Any, ...]:
    """Runs that agree on these share a solver."""
    features = settings.features
    if isinstance(features, np.ndarray):
        features = (features.shape, features.tobytes())
    return task, settings.solver, features


def _group_key(settings: Settings) -> tuple[Any, ...]:
    """Runs that share a solver, and agree on these, can be stepped together."""
    update = None if settings.is_paper_method else (settings.method, settings.nonlinearity)
    schedule = (settings.decay, settings.steps, settings.batch_size, settings.points)
    return update, settings.optimizer, schedule, settings.seeds


def _linear_jobs(
    solver: LinearSolver, requests: Sequence[Request], positions: Sequence[int]
) -> list[Job]:
    """Return the jobs for the requests at these positions, which can be stepped together."""
    _, shared = requests[positions[0]]
    bytes_per_run = solver.bytes_per_run(shared)
    bytes_to_measure = solver.bytes_to_measure(shared)
    memory.check("measuring one run", bytes_per_run + bytes_to_measure, "Ask for fewer points.")
    max_runs = max(1, JOB_MEMORY // bytes_per_run)
    n_groups = math.ceil(len(positions) / min(max_runs, MAX_GROUP_SIZE))
    jobs = []
    for group_positions in split_evenly(positions, n_groups):
        group = tuple(requests[position][1] for position in group_positions)
        work = len(shared.seeds) * shared.steps * sum(map(solver.work_per_step, group))
        n_bytes = len(shared.seeds) * (len(group) * bytes_per_run + bytes_to_measure)
        n_jobs = math.ceil(max(cores(), work / JOB_WORK, n_bytes / JOB_MEMORY))
        for seeds in split_evenly(shared.seeds, n_jobs):
            jobs.append(Job(solver, group, seeds, group_positions))
    return jobs


def plan(requests: Sequence[Request]) -> list[Job]:
    """Return jobs that together make the runs. Each run's jobs are in the order of its seeds."""
    check_result_size(requests)
    jobs = []
    solvers: dict[Any, LinearSolver] = {}
    groups: dict[tuple[LinearSolver, Any], list[int]] = {}
    for position, (task, settings) in enumerate(requests):
        if settings.recipe is not None:
            from labkit.solvers.neural.solver import NeuralSolver  # imports torch

            neural_solver = NeuralSolver(task)
            for seeds in neural_solver.seed_groups(settings):
                jobs.append(Job(neural_solver, (settings,), seeds, (position,)))
            continue
        key = _solver_key(task, settings)
        if key not in solvers:
            solver_class = PlainSolver if settings.solver == "plain" else CompiledSolver
            solvers[key] = solver_class(task, settings.features)
        groups.setdefault((solvers[key], _group_key(settings)), []).append(position)
    for (solver, _), positions in groups.items():
        jobs += _linear_jobs(solver, requests, positions)
    return jobs


def _run_numbered(index: int, job: Job) -> tuple[int, list[Curves]]:
    return index, job(StopSignal())


def run(
    jobs: Sequence[Job], n_jobs: int | None = None
) -> Generator[tuple[int, list[Curves]], None, None]:
    """Yield each job's index and result as it finishes, by default on a thread for each core.

    `n_jobs` is as in joblib. With it, they run on any other back end that joblib has been given.
    """
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    if n_jobs is not None and not getattr(backend, "uses_threads", False):
        # The "multiprocessing" back end gives all its results at the end.
        return_as = "generator_unordered" if backend.supports_return_generator else "list"
        calls = (joblib.delayed(_run_numbered)(index, job) for index, job in enumerate(jobs))
        yield from joblib.Parallel(n_jobs, return_as=return_as)(calls)
    elif all(job.group[0].solver == "plain" for job in jobs):
        yield from results_of(jobs, n_threads=1)  # more cannot speed Python up
    else:
        yield from results_of(jobs, cores() if n_jobs is None else backend.effective_n_jobs(n_jobs))


def _join_seeds(solver: Solver, settings: Settings, parts: Sequence[Curves]) -> Run:
    curves = Curves(*map(np.concatenate, zip(*parts, strict=True)))
    limit = solver.limit(settings)
    return Run(
        solver.truth,
        settings.arguments(),
        steps=settings.checkpoints()[: curves.value.shape[1]],
        **curves.measurements(),
        limit_value=limit.value if limit else None,
        limit_distance=limit.distance_to(curves.ratio) if limit else None,
        ratio_at=solver.ratio_function(settings, curves.weights),
    )


def gather(jobs: Sequence[Job], results: Mapping[int, list[Curves]]) -> list[Run]:
    """Return the runs whose jobs all have a result, in the order of the requests.

    `results` holds them by the job's index. Each is emptied, so that a run's parts are freed as
    soon as they are joined.
    """
    requested: dict[int, tuple[Solver, Settings]] = {}
    parts: dict[int, list[Curves]] = {}
    unfinished: set[int] = set()
    for index, job in enumerate(jobs):
        result = results.get(index)
        if result is None:
            unfinished.update(job.positions)
            continue
        for position, settings, curves in zip(job.positions, job.group, result, strict=True):
            requested[position] = (job.solver, settings)
            parts.setdefault(position, []).append(curves)
        result.clear()
    finished = sorted(parts.keys() - unfinished)
    return [_join_seeds(*requested[position], parts.pop(position)) for position in finished]
