"""`sweep`: many settings at once, through joblib."""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import joblib
import numpy as np
from tqdm.auto import tqdm

from labkit._util.display import unattended
from labkit._util.threads import StopSignal, current_stop, run_all, serial_blas
from labkit.methods import Method, find_all
from labkit.results import Curves, Sweep
from labkit.solvers.jobs import Job, gather, plan, refuse_past_limit
from labkit.solvers.settings import MOST_SEEDS, Settings, make_settings
from labkit.tasks.base import Task, checked

MOST_SETTINGS = 100_000


def _options(name: str, value: Any) -> Sequence[Any]:
    """The values to cross. The list of seeds and an array of features are each one value."""
    if name == "seeds" and isinstance(value, Iterator):
        return [list(itertools.islice(value, MOST_SEEDS + 1))]
    if name == "seeds" or isinstance(value, str) or not np.iterable(value):
        return [value]
    options = list(itertools.islice(value, MOST_SETTINGS + 1))
    if not options:
        raise ValueError(f"{name} is an empty list: give at least one value")
    if name == "features" and not all(
        np.ndim(o) == 2 or isinstance(o, str) or callable(o) for o in options
    ):
        return [value]
    return options


def _crossed(task: Any, method: Any, settings: dict[str, Any]) -> list[tuple[Task, Settings]]:
    tasks = list(map(checked, _options("task", task)))
    methods = find_all(_options("method", method))
    options = {name: _options(name, value) for name, value in settings.items()}
    if (count := len(tasks) * len(methods) * math.prod(map(len, options.values()))) > MOST_SETTINGS:
        raise ValueError(f"too large: {count:,} settings, and the limit is {MOST_SETTINGS:,}")
    requests = []
    for each, way, *values in itertools.product(tasks, methods, *options.values()):
        requests.append((each, make_settings(each, way, dict(zip(options, values, strict=True)))))
        if len(requests) == 1:  # refuse now, and not after listing every setting's seeds
            refuse_past_limit(requests, copies=count)
    return requests


def run_requests(requests: Sequence[tuple[Task, Settings]]) -> Sweep:
    jobs = plan(requests)
    return Sweep(tuple(gather(jobs, run_all(jobs))))


def silent_sweep(task: Any, method: Any, **settings: Any) -> Sweep:
    """`sweep` for a panel: on this process's threads, and silent."""
    return run_requests(_crossed(task, method, settings))


def _numbered(number: int, job: Job, stop: StopSignal) -> tuple[int, list[Curves]]:
    return number, job(stop)


def sweep(
    task: Task | Sequence[Task],
    method: str | Method | Sequence[str | Method],
    features: Any = None,
    *,
    n_jobs: int = -1,
    progress: bool = True,
    **settings: Any,
) -> Sweep:
    """`learn` at every combination of the arguments given as lists, up to 100,000 settings.

    Tasks, methods and features can be lists too; `seeds` is shared, not crossed. Each run has
    exactly the numbers that `learn` gives it. An interrupt returns the settings that finished.
    Inside `joblib.parallel_config(backend="dask")` the same call runs on a Dask cluster.
    """
    jobs = plan(_crossed(task, method, {"features": features, **settings}))
    results: list[list[Curves] | None] = [None] * len(jobs)
    stop = StopSignal(current_stop.get())
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    streams = backend.supports_return_generator  # "multiprocessing" gives all results at the end
    parallel = joblib.Parallel(
        n_jobs, prefer="threads", return_as="generator_unordered" if streams else "list"
    )
    runs = [len(job.lanes) * len(job.seeds) for job in jobs]
    hidden = not progress or unattended()
    bar = tqdm(total=sum(runs), unit="run", delay=0.5, leave=False, disable=hidden)
    with bar, serial_blas():
        try:
            calls = (joblib.delayed(_numbered)(i, job, stop) for i, job in enumerate(jobs))
            for number, curves in parallel(calls):
                results[number] = curves
                bar.update(runs[number])
        except KeyboardInterrupt:
            pass
        finally:
            stop.request()
    found = Sweep(tuple(gather(jobs, results)), complete=None not in results)
    if not found.complete:
        warnings.warn(f"interrupted: kept the {len(found):,} settings that finished", stacklevel=2)
    return found
