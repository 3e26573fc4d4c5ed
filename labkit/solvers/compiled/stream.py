"""Linear runs that can be drawn while they are computed."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from labkit._util.threads import StopSignal, run_all
from labkit.results import Curves, Run
from labkit.solvers.compiled.solver import CompiledSolver
from labkit.solvers.settings import Settings
from labkit.tasks.base import Task


def stream(task: Task, requests: Sequence[Settings], stages: int) -> Iterator[list[Run]]:
    """The three methods' runs so far, at even stages. The last are those that `learn` gives.

    The requests differ only in their methods and rates. Nothing runs between two yields.
    """
    shared = requests[0]
    solver = CompiledSolver(task, shared.features)
    growing = {
        seed: solver.growing_paths(requests, [seed], StopSignal(), True) for seed in shared.seeds
    }
    reached: dict[int, np.ndarray] = {}

    def reach(seed: int, points: int, stop: StopSignal) -> list[Curves]:
        while seed not in reached or reached[seed].shape[2] < points:
            stop.check()
            reached[seed] = next(growing[seed])
        paths = zip(reached[seed].swapaxes(0, 1), requests, strict=True)
        return [solver.measure(path[:, :points], s.nonlinearity) for path, s in paths]

    for stage in range(1, stages + 1):
        points = 1 + (len(shared.checkpoints()) - 1) * stage // stages
        by_seed = run_all([partial(reach, seed, points) for seed in shared.seeds])
        yield [s.joined(solver.truth, parts) for s, *parts in zip(requests, *by_seed, strict=True)]
