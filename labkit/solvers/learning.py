"""`learn` makes one run over many seeds, and `sweep` makes many runs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import joblib
import numpy as np

from labkit import defaults
from labkit._util import checks
from labkit._util.display import warn
from labkit._util.progress import progress_bar
from labkit._util.threads import StopSignal, current_stop, run_all, serial_blas
from labkit.methods import Method, find_all
from labkit.results import Curves, Run, Sweep
from labkit.solvers.jobs import Job, Request, check_result_size, gather, plan
from labkit.solvers.settings import MAX_SEEDS, applicable, check_names, check_solver, make_settings
from labkit.tasks.base import Task, check_task

MAX_SETTINGS = 100_000


def learn(
    task: Task,
    method: str | Method,
    features: Any = None,
    *,
    lr: float | None = None,
    critic_lr: float | None = None,
    lam: float | None = None,
    ridge: float | None = None,
    decay: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seeds: int | Sequence[int] | None = None,
    nonlinearity: str | None = None,
    radius: float = defaults.PROJECTED_RADIUS,
    points: int | None = None,
    recipe: str | None = None,
    device: str = "cpu",
    solver: str = "compiled",
    optimizer: str | None = None,
    **parameters: float,
) -> Run:
    """Learn the density ratio from samples. A setting left as None comes from labkit/defaults.py.

    method: "gradientdice", "gendice", "dualdice", "bestdice" or "projected", in any letter case,
        or your own from `lk.method`.
    features: "tabular", "linear", "neural" (two 64×64 networks), or on Reacher "inverse_model"
        and "tailored". On a finite task, also an array [S*A, k]. On a log, also a function from
        observations, actions and perhaps steps to [n, k].
    lr, decay: step t has size lr / (1 + t/1000)^decay.
    critic_lr: the rate of the critic and of η. Left out, it stays at its default multiple of lr,
        so lr alone moves both rates. That multiple is 1, except with networks, and for some
        methods on Reacher.
    lam: λ, the weight on E[τ] = 1. It is 1, or less on a log with terminations. DualDICE has none.
    ridge: ξ, which adds (ξ/2)‖w‖² on the ratio's weights. The default recipe gives the critic 3ξ.
    seeds: a count, meaning 0 … n−1, or a list. A seed fixes its run, whatever runs beside it.
    nonlinearity: "square", "exp", "softplus" or "none", applied to the model's output to give τ.
        GenDICE and BestDICE use "square" by default, and the others "none".
    radius: the largest length that "projected" allows its weights.
    points: how many times the run is measured, from step 0 to the last: 61, or 21 with networks.
    recipe: how networks are trained: "default", or "paper" for the authors' way.
    device: where networks are trained, as torch names it: "cpu", "cuda", "cuda:1", …
    solver: "compiled", or "plain" for the NumPy loop of solvers/plain.py, which gives the same
        numbers slowly. It runs your method as Python, so `print` and a debugger work inside it.
    optimizer: "sgd" or "adam". It is "sgd" by default, except in the networks' default recipe.
    parameters: values for the keyword arguments of your own method.

    On a continuous log the result is unchecked. `lk.evaluate` gives a checked estimate.
    """
    given = {name: value for name, value in locals().items() if name in defaults.SETTING_NAMES}
    settings = make_settings(check_task(task), method, given | parameters)
    jobs = plan([(task, settings)])
    if settings.solver == "plain":  # on this thread, where printing and debuggers work
        results = [job(StopSignal(current_stop.get())) for job in jobs]
    else:
        results = run_all(jobs)
    (run,) = gather(jobs, results)
    for message in run.warnings:
        warn(message)
    return run


def _is_features_argument(value: Any) -> bool:
    return isinstance(value, str) or callable(value) or np.ndim(value) == 2


def _options(name: str, value: Any) -> Sequence[Any]:
    """Return the values that a sweep's argument lists.

    A list of seeds is one value, and so is a matrix of features.
    """
    if name == "seeds" and isinstance(value, Iterator):
        return [list(itertools.islice(value, MAX_SEEDS + 1))]
    if name == "seeds" or isinstance(value, str) or not np.iterable(value):
        return [value]
    options = list(itertools.islice(value, MAX_SETTINGS + 1))
    if not options:
        raise ValueError(f"{name} is an empty list: give at least one value")
    if name == "features" and not all(map(_is_features_argument, options)):
        return [value]
    return options


def _grid(task: Any, method: Any, settings: dict[str, Any]) -> list[Request]:
    """Return a request for every combination of the listed values.

    A method is not repeated for the values of a parameter that it does not have.
    """
    tasks = list(map(check_task, _options("task", task)))
    options = {name: _options(name, value) for name, value in settings.items()}
    solvers = set(map(check_solver, options.get("solver", [None])))
    methods = find_all(_options("method", method), uncompiled=solvers == {"plain"})
    check_names(options, methods)

    n_combinations = [math.prod(map(len, applicable(each, options).values())) for each in methods]
    n_settings = len(tasks) * sum(n_combinations)
    checks.size_limit(n_settings, MAX_SETTINGS, "settings")
    requests = []
    for one_task, one_method in itertools.product(tasks, methods):
        own_options = applicable(one_method, options)
        for values in itertools.product(*own_options.values()):
            given = dict(zip(own_options, values, strict=True))
            requests.append((one_task, make_settings(one_task, one_method, given)))
            if len(requests) == 1:  # refuse now, and not after listing every setting's seeds
                check_result_size(requests, copies=n_settings)
    return requests


def run_requests(requests: Sequence[Request]) -> Sweep:
    """Return a run for each request, made on this process's threads with no progress bar."""
    jobs = plan(requests)
    return Sweep(tuple(gather(jobs, run_all(jobs))))


def silent_sweep(task: Any, method: Any, **settings: Any) -> Sweep:
    """Return what `sweep` does, in the way of `run_requests`. Panels use this."""
    return run_requests(_grid(task, method, settings))


def _run_numbered(number: int, job: Job, stop: StopSignal) -> tuple[int, list[Curves]]:
    return number, job(stop)


def _run_with_joblib(jobs: Sequence[Job], n_jobs: int, progress: bool) -> list[list[Curves] | None]:
    """Return each job's result, or None if an interrupt came first."""
    results: list[list[Curves] | None] = [None] * len(jobs)
    stop = StopSignal(current_stop.get())
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    is_all_python = all(job.group[0].solver == "plain" for job in jobs)
    if is_all_python and getattr(backend, "uses_threads", False):
        n_jobs = 1  # threads cannot speed Python up, and printing works only on this one
    # The "multiprocessing" back end gives all its results at the end.
    return_as = "generator_unordered" if backend.supports_return_generator else "list"
    parallel = joblib.Parallel(n_jobs, prefer="threads", return_as=return_as)
    n_runs = [len(job.group) * len(job.seeds) for job in jobs]
    with progress_bar(progress, total=sum(n_runs), unit="run") as bar, serial_blas():
        try:
            calls = (joblib.delayed(_run_numbered)(i, job, stop) for i, job in enumerate(jobs))
            for number, curves in parallel(calls):
                results[number] = curves
                bar.update(n_runs[number])
        except KeyboardInterrupt:
            pass
        finally:
            stop.request()
    return results


def sweep(
    task: Task | Sequence[Task],
    method: str | Method | Sequence[str | Method],
    features: Any = None,
    *,
    n_jobs: int = -1,
    progress: bool = True,
    **settings: Any,
) -> Sweep:
    """Run `learn` at every combination of the arguments given as lists, up to 100,000 settings.

    Tasks, methods, features and your own method's parameters can be lists too. All settings share
    `seeds`. Each run has exactly the numbers that `learn` gives it. An interrupt returns the
    settings that finished. Inside `joblib.parallel_config(backend="dask")` the same call runs on a
    Dask cluster.
    """
    jobs = plan(_grid(task, method, {"features": features, **settings}))
    results = _run_with_joblib(jobs, n_jobs, progress)
    grid = Sweep(tuple(gather(jobs, results)), complete=None not in results)
    if not grid.complete:
        warn(f"interrupted: kept the {len(grid):,} settings that finished")
    for message in grid.warnings:
        warn(message)
    return grid
