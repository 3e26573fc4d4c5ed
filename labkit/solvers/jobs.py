"""Cutting runs into jobs that share samples, fit in memory and keep every core busy."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from labkit._util import checks
from labkit._util.threads import StopSignal, cores, serial_blas
from labkit.results import Curves, Run
from labkit.solvers.compiled.solver import CompiledSolver
from labkit.solvers.linear import LinearSolver
from labkit.solvers.plain import PlainSolver
from labkit.solvers.settings import Settings
from labkit.tasks.base import Task

if TYPE_CHECKING:
    from labkit.solvers.neural.training import NeuralSolver

MOST_LANES = 32  # more share samples no better, and delay the first finished run
JOB_WORK = 100_000_000  # weights touched: about a tenth of a second
JOB_MEMORY = 32 * 2**20


@dataclass(frozen=True, eq=False)
class Job:
    solver: "LinearSolver | NeuralSolver"
    lanes: tuple[Settings, ...]
    seeds: tuple[int, ...]
    places: tuple[int, ...]  # of the lanes among the requests

    def __call__(self, stop: StopSignal) -> list[Curves]:
        with serial_blas():
            return self.solver.run(self.lanes, self.seeds, stop)


def _features_key(settings: Settings) -> Any:
    features = settings.features
    return (features.shape, features.tobytes()) if isinstance(features, np.ndarray) else features


def _lane_key(s: Settings) -> tuple[Any, ...]:
    """Runs that agree on these can be lanes of one job."""
    way = None if s.of_the_three else (s.method, s.nonlinearity)
    return way, s.decay, s.steps, s.batch_size, s.seeds, s.points


def refuse_past_limit(requests: Sequence[tuple[Task, Settings]], copies: int = 1) -> None:
    size = sum(8 * len(s.seeds) * (2 * s.points + len(t.evaluation_rows)) for t, s in requests)
    checks.memory("the results", 2 * size * copies, "Ask for fewer seeds, points or settings.")


def plan(requests: Sequence[tuple[Task, Settings]]) -> list[Job]:
    """Jobs in order of seed within each group of lanes."""
    refuse_past_limit(requests)
    solvers: dict[Any, LinearSolver] = {}
    groups: dict[tuple[Any, ...], list[int]] = {}
    jobs = []
    for place, (task, settings) in enumerate(requests):
        if settings.recipe is not None:
            from labkit.solvers.neural import training  # imports torch

            networks = training.NeuralSolver(task)
            jobs += [Job(networks, (settings,), s, (place,)) for s in networks.teams(settings)]
            continue
        if (key := (task, settings.solver, _features_key(settings))) not in solvers:
            kind = PlainSolver if settings.solver == "plain" else CompiledSolver
            solvers[key] = kind(task, settings.features)
        groups.setdefault((solvers[key], *_lane_key(settings)), []).append(place)

    for (solver, *_), places in groups.items():
        shared = requests[places[0]][1]
        checks.memory("measuring one run", solver.scratch(shared), "Ask for fewer points.")
        runs = max(1, JOB_MEMORY // solver.scratch(shared))
        for part in _split(places, math.ceil(len(places) / min(runs, MOST_LANES))):
            lanes = tuple(requests[place][1] for place in part)
            work = len(shared.seeds) * shared.steps * sum(map(solver.work, lanes))
            pieces = max(cores(), work / JOB_WORK, len(shared.seeds) * len(lanes) / runs)
            for seeds in _split(shared.seeds, math.ceil(pieces)):
                jobs.append(Job(solver, lanes, seeds, part))
    return jobs


def _split(items: Sequence[int], pieces: int) -> list[tuple[int, ...]]:
    pieces = min(pieces, len(items))
    return [
        tuple(items[len(items) * i // pieces : len(items) * (i + 1) // pieces])
        for i in range(pieces)
    ]


def gather(jobs: Sequence[Job], results: Iterable[list[Curves] | None]) -> list[Run]:
    """The runs whose jobs all have a result, in the order of the requests."""
    runs = {}
    for places, group in groupby(zip(jobs, results, strict=True), lambda pair: pair[0].places):
        (job, *_), parts = zip(*group, strict=True)
        if any(part is None for part in parts):
            continue
        for place, settings, *pieces in zip(places, job.lanes, *parts, strict=True):
            runs[place] = settings.joined(job.solver.truth, pieces)
    return [runs[place] for place in sorted(runs)]
