"""Splitting runs into jobs that share samples, fit in memory and keep every core busy."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from labkit._util import memory
from labkit._util.threads import StopSignal, cores, run_all, serial_blas, split_evenly
from labkit.results import Curves, RatioFunction, Run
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

    def ratio_function(self, settings: Settings, weights: np.ndarray) -> RatioFunction:
        """Return the ratio that the weights of some curves give."""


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


def check_result_size(requests: Sequence[Request], copies: int = 1) -> None:
    """Refuse requests whose results, `copies` times over, would not fit in memory."""
    sizes = []
    for task, settings in requests:
        numbers_per_seed = 2 * settings.points + 2 * len(task.evaluation_rows)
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
    memory.check("measuring one run", bytes_per_run, "Ask for fewer points.")
    max_runs = max(1, JOB_MEMORY // bytes_per_run)
    n_groups = math.ceil(len(positions) / min(max_runs, MAX_GROUP_SIZE))
    jobs = []
    for group_positions in split_evenly(positions, n_groups):
        group = tuple(requests[position][1] for position in group_positions)
        work = len(shared.seeds) * shared.steps * sum(map(solver.work_per_step, group))
        n_runs = len(shared.seeds) * len(group)
        n_jobs = math.ceil(max(cores(), work / JOB_WORK, n_runs / max_runs))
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


def _join_seeds(solver: Solver, settings: Settings, parts: Sequence[Curves]) -> Run:
    curves = Curves(*map(np.concatenate, zip(*parts, strict=True)))
    return Run(
        solver.truth,
        settings.arguments(),
        steps=settings.checkpoints()[: curves.value.shape[1]],
        **curves.measurements(),
        method_warnings=settings.method.warnings,
        ratio_at=solver.ratio_function(settings, curves.weights),
    )


def gather(jobs: Sequence[Job], results: Sequence[list[Curves] | None]) -> list[Run]:
    """Return the runs whose jobs all have a result, in the order of the requests.

    It empties each result, so that a run's parts are freed as soon as they are joined.
    """
    requested: dict[int, tuple[Solver, Settings]] = {}
    parts: dict[int, list[Curves]] = {}
    unfinished: set[int] = set()
    for job, result in zip(jobs, results, strict=True):
        if result is None:
            unfinished.update(job.positions)
            continue
        for position, settings, curves in zip(job.positions, job.group, result, strict=True):
            requested[position] = (job.solver, settings)
            parts.setdefault(position, []).append(curves)
        result.clear()
    finished = sorted(parts.keys() - unfinished)
    return [_join_seeds(*requested[position], parts.pop(position)) for position in finished]


def _streaming_jobs(task: Task, requests: Sequence[Settings]) -> list[Job]:
    """Return a job for each group of settings that can be stepped together, and each few seeds."""
    shared = requests[0]
    solver: Any
    if shared.recipe is None:
        solver = CompiledSolver(task, shared.features)
        seed_groups = split_evenly(shared.seeds, len(shared.seeds))
    else:
        from labkit.solvers.neural.solver import NeuralSolver  # imports torch

        solver = NeuralSolver(task)
        solver.check_memory_for_all_seeds(shared)
        seed_groups = solver.seed_groups(shared)

    groups: dict[Any, list[int]] = {}
    for position, settings in enumerate(requests):
        groups.setdefault(_group_key(settings), []).append(position)
    jobs = []
    for positions in groups.values():
        group = tuple(requests[position] for position in positions)
        jobs += [Job(solver, group, seeds, tuple(positions)) for seeds in seed_groups]
    return jobs


def stream(
    task: Task, requests: Sequence[Settings], stages: int | None = None, min_interval: float = 0
) -> Iterator[list[Run]]:
    """Yield the runs so far, for a panel to draw. The last are those that `learn` gives.

    The requests share their features, seeds and checkpoints. There are `stages` evenly spaced
    results, or by default one for each checkpoint from step 0. One that would come within
    `min_interval` seconds of the one before is left out, unless it is the last. Nothing runs while
    the caller has a result, and `threads.current_stop` cancels the work.
    """
    jobs: list[Any] = _streaming_jobs(task, requests)
    learners = run_all([lambda _, job=job: job.solver.start(job.group, job.seeds) for job in jobs])

    points = requests[0].points
    counts: Sequence[int] = range(1, points + 1)
    if stages is not None:
        counts = [1 + (points - 1) * stage // stages for stage in range(1, stages + 1)]
    next_result_time = time.monotonic() + min_interval
    for count in counts:
        if count < points and time.monotonic() < next_result_time:
            run_all([partial(learner.advance_to, count) for learner in learners])
            if time.monotonic() < next_result_time:
                continue
        yield gather(jobs, run_all([partial(learner.curves_until, count) for learner in learners]))
        next_result_time = time.monotonic() + min_interval
