"""`learn`: one method, one setting, many seeds."""

from collections.abc import Sequence
from typing import Any

from labkit._util.threads import StopSignal, current_stop, run_all
from labkit.methods import Method
from labkit.results import Run
from labkit.solvers.jobs import gather, plan
from labkit.solvers.settings import make_settings
from labkit.tasks.base import Task, checked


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
    radius: float = 100.0,
    points: int | None = None,
    recipe: str | None = None,
    device: str = "cpu",
    solver: str = "compiled",
) -> Run:
    """Learn the density ratio from samples. A setting left as None suits the task and the method.

    method: "gradientdice", "gendice", "dualdice", "bestdice" or "projected", in any letter case.
    features: "tabular", "linear", "neural" (two 64×64 networks), or on Reacher "tailored"; on a
        finite task an array [S*A, k]; on a log a function from observations, actions and perhaps
        steps to [n, k].
    lr, decay: step t has size lr / (1 + t/1000)^decay.
    critic_lr: the rate of the critic and of η. With linear features it follows an lr that is given.
    lam: λ, the weight on E[τ] = 1: 1, or less on a log with terminations. DualDICE ignores it.
    ridge: ξ, which adds (ξ/2)‖w‖² on the ratio's weights. The default recipe gives the critic 3ξ.
    seeds: a count, meaning 0 … n−1, or a list. A seed fixes its run, whatever runs beside it.
    nonlinearity: "square", "exp", "softplus" or "none", applied to the model's output to give τ.
        GenDICE and BestDICE use "square" by default, and the others "none".
    radius: of the balls onto which "projected" projects.
    points: how many times the run is measured, from step 0 to the last: 61, or 21 with networks.
    recipe: how networks are trained: "default", or "paper" for the authors' way.
    device: where networks are trained, as torch names it: "cpu", "cuda", "cuda:1", …
    solver: "compiled", or "plain" for the NumPy loop of solvers/plain.py, which gives the same
        numbers slowly. It runs your method as Python, so `print` and a debugger work inside it.
    """
    given = {name: value for name, value in locals().items() if name not in ("task", "method")}
    jobs = plan([(checked(task), settings := make_settings(task, method, given))])
    if settings.solver == "plain":  # on this thread, where printing and debuggers work
        return gather(jobs, [job(StopSignal(current_stop.get())) for job in jobs])[0]
    return gather(jobs, run_all(jobs))[0]
