"""`learn` makes one run over many seeds, `sweep` a grid of runs, and `learn_all` any list."""

import itertools
import math
import reprlib
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from labkit import defaults
from labkit._util import checks
from labkit._util.display import in_a_panel, warn
from labkit._util.progress import progress_bar
from labkit._util.threads import run_all
from labkit.method_registry import Method, find_all
from labkit.results import Curves, Run, Sweep
from labkit.solvers import jobs
from labkit.solvers.jobs import Request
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
    radius: float | None = None,
    points: int | None = None,
    recipe: str | None = None,
    device: str = "cpu",
    solver: str = "compiled",
    optimizer: str | None = None,
    history: bool = False,
    **parameters: float,
) -> Run:
    """Learn the density ratio from samples. A setting left as None takes its default.

    The chain, Reacher and continuous logs have theirs in labkit/defaults.py. On other finite tasks
    and on discrete logs, the rates and `steps` are derived from the task. If converging there would
    take over a minute, the call is refused unless it gives `steps`.

    method: "gradientdice", "gendice", "dualdice", "bestdice" or "projected", in any letter case,
        or your own from `lk.method`.
    features: "tabular", "linear", "neural" (two 64×64 networks), or on Reacher "inverse_model"
        and "tailored". On a finite task, also an array [S*A, k]. On a log, also a function from
        observations, actions and perhaps steps to [n, k].
    lr, decay: step t has size lr / (1 + t/1000)^decay.
    critic_lr: the rate of the critic and of η. Left out, it stays at its default multiple of lr,
        so lr alone moves both rates. That multiple is 1, except with networks, and for some
        methods on Reacher. Derived rates set both, if you give neither.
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
    history: on a finite task, keep τ, f and η at every measured step, in up to 500 MB.
    parameters: values for the keyword arguments of your own method.

    On a continuous log the result is unchecked. `lk.evaluate` gives a checked estimate.
    """
    given = {name: value for name, value in locals().items() if name in defaults.SETTING_NAMES}
    (run,) = _learn_together([_request({"task": task, "method": method} | given | parameters)])
    for message in run.warnings:
        warn(message)
    return run


def _request(arguments: Mapping[str, Any]) -> Request:
    if not (isinstance(arguments, Mapping) and arguments.keys() >= {"task", "method"}):
        raise TypeError(
            "each of requests must be a dict of learn's arguments, with a task and a method, not "
            f"{reprlib.repr(arguments)}"
        )
    given = dict(arguments)
    task = check_task(given.pop("task"))
    return task, make_settings(task, given.pop("method"), given)


def _learn_together(requests: Sequence[Request]) -> Sweep:
    planned = jobs.plan(requests)
    return Sweep(tuple(jobs.gather(planned, dict(jobs.run(planned)))))


def settings_of(task: Task, method: str | Method, **settings: Any) -> dict[str, Any]:
    """Return the `settings` that this call of `learn` would give its run, without any training."""
    return make_settings(check_task(task), method, settings, will_run=False).arguments()


def learn_all(requests: Iterable[Mapping[str, Any]]) -> Sweep:
    """Return the run of `learn(**request)` for each request. Together they take less time."""
    runs = _learn_together(list(map(_request, requests)))
    for message in runs.warnings:
        warn(message)
    return runs


def learn_in_stages(
    requests: Iterable[Mapping[str, Any]], stages: Iterable[float], min_seconds: float = 0
) -> Iterator[Sweep]:
    """Yield the runs of `learn_all` as they stand at each stage, and then at their end.

    A stage is a share of the steps, from 0 up to 1. One that comes within `min_seconds` of
    the start, or of the result before, is left out. Nothing runs while the caller has one.
    """
    if not np.iterable(stages):
        raise TypeError(f"stages must be a list of shares, such as [0, 0.5], not {stages!r}")
    shares = sorted({checks.number("each of stages", each, 0, 1) for each in [*stages, 1]})
    planned = jobs.plan(list(map(_request, requests)))
    learners = run_all([job.start for job in planned])
    next_result_time = time.monotonic() + min_seconds
    for share in shares:
        counts = [1 + round(share * (job.group[0].points - 1)) for job in planned]
        targets = list(zip(learners, counts, strict=True))
        if share < 1 and time.monotonic() < next_result_time:
            run_all([partial(learner.advance_to, count) for learner, count in targets])
            if time.monotonic() < next_result_time:
                continue
        results = run_all([partial(learner.curves_until, count) for learner, count in targets])
        runs = Sweep(tuple(jobs.gather(planned, dict(enumerate(results)))))
        if share == 1:
            for message in runs.warnings:
                warn(message)
        yield runs
        next_result_time = time.monotonic() + min_seconds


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
    gamma = settings.pop("gamma", None)
    if gamma is not None:
        gammas = _options("gamma", gamma)
        checks.size_limit(len(tasks) * len(gammas), MAX_SETTINGS, "settings")
        tasks = [each.at(one_gamma) for each, one_gamma in itertools.product(tasks, gammas)]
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
                jobs.check_result_size(requests, copies=n_settings)
    return requests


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

    Tasks, methods, features and your own method's parameters can be lists too. `gamma` replaces
    each task's own. All settings share `seeds`. Each run has exactly the numbers that `learn` gives
    it. An interrupt returns the settings that finished. Inside
    `joblib.parallel_config(backend="dask")` the same call runs on a Dask cluster.
    """
    planned = jobs.plan(_grid(task, method, {"features": features, **settings}))
    n_runs = [len(job.group) * len(job.seeds) for job in planned]
    results: dict[int, list[Curves]] = {}
    with progress_bar(progress, total=sum(n_runs), unit="run") as bar:
        try:
            with closing(jobs.run(planned, n_jobs)) as running:
                for index, result in running:
                    results[index] = result
                    bar.update(n_runs[index])
        except KeyboardInterrupt:
            if in_a_panel():  # which would take these runs for all of them
                raise
    grid = Sweep(tuple(jobs.gather(planned, results)), complete=len(results) == len(planned))
    if not grid.complete:
        warn(f"interrupted: kept the {len(grid):,} settings that finished")
    for message in grid.warnings:
        warn(message)
    return grid
