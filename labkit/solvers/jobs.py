"""Splitting runs into jobs that share samples, fit in memory and keep every core busy."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from labkit._util import checks
from labkit._util.threads import StopSignal, cores, run_all, serial_blas, split_evenly
from labkit.results import Curves, Run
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
    n_numbers = 0
    for task, settings in requests:
        n_numbers += len(settings.seeds) * (2 * settings.points + len(task.evaluation_rows))
    # The jobs' curves and the joined runs are in memory together, at 8 bytes a number.
    checks.memory(
        "the results", 16 * n_numbers * copies, "Ask for fewer seeds, points or settings."
    )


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
    return update, schedule, settings.seeds


def _linear_jobs(
    solver: LinearSolver, requests: Sequence[Request], positions: Sequence[int]
) -> list[Job]:
    """Return the jobs for the requests at these positions, which can be stepped together."""
    _, shared = requests[positions[0]]
    bytes_per_run = solver.bytes_per_run(shared)
    checks.memory("measuring one run", bytes_per_run, "Ask for fewer points.")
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


def _join_seeds(truth: Truth, settings: Settings, parts: Sequence[Curves]) -> Run:
    value = np.concatenate([part.value for part in parts])
    return Run(
        truth=truth,
        settings=settings.arguments(),
        steps=settings.checkpoints()[: value.shape[1]],
        ratio_error=np.concatenate([part.ratio_error for part in parts]),
        value=value,
        ratio=np.concatenate([part.ratio for part in parts]),
    )


def gather(jobs: Sequence[Job], results: Sequence[list[Curves] | None]) -> list[Run]:
    """Return the runs whose jobs all have a result, in the order of the requests."""
    requested: dict[int, tuple[Truth, Settings]] = {}
    parts: dict[int, list[Curves]] = {}
    unfinished: set[int] = set()
    for job, result in zip(jobs, results, strict=True):
        if result is None:
            unfinished.update(job.positions)
            continue
        for position, settings, curves in zip(job.positions, job.group, result, strict=True):
            requested[position] = (job.solver.truth, settings)
            parts.setdefault(position, []).append(curves)
    finished = sorted(parts.keys() - unfinished)
    return [_join_seeds(*requested[position], parts[position]) for position in finished]


def stream(task: Task, group: Sequence[Settings], stages: int | None = None) -> Iterator[list[Run]]:
    """Yield the group's runs so far, for a panel to draw. The last are those that `learn` gives.

    There are `stages` evenly spaced results, or by default one for each checkpoint from step 0.
    Nothing runs between two results, and `threads.current_stop` cancels the work.
    """
    shared = group[0]
    solver: Any
    if shared.recipe is None:
        solver = CompiledSolver(task, shared.features)
        seed_groups = split_evenly(shared.seeds, len(shared.seeds))
    else:
        from labkit.solvers.neural.solver import NeuralSolver  # imports torch

        solver = NeuralSolver(task)
        solver.check_memory_for_all_seeds(shared)
        seed_groups = solver.seed_groups(shared)
    jobs = [Job(solver, tuple(group), seeds, tuple(range(len(group)))) for seeds in seed_groups]
    learners = run_all([lambda _, job=job: solver.start(job.group, job.seeds) for job in jobs])

    counts: Sequence[int] = range(1, shared.points + 1)
    if stages is not None:
        counts = [1 + (shared.points - 1) * stage // stages for stage in range(1, stages + 1)]
    for n_checkpoints in counts:
        results = run_all([partial(learner.curves_until, n_checkpoints) for learner in learners])
        yield gather(jobs, results)
