"""Density-ratio off-policy evaluation: GradientDICE, GenDICE and DualDICE."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors and type checkers. At run time, see `__getattr__`
    from labkit import exercises, methods, paper, plots, reproduce, theory, ui
    from labkit._util.files import bundled
    from labkit.method_registry import Method
    from labkit.methods import Slopes
    from labkit.ope.compare import compare
    from labkit.ope.estimators.interface import Estimate
    from labkit.ope.evaluate import evaluate
    from labkit.ope.report.results import Report
    from labkit.ope.task import logged_task
    from labkit.results import Limit, Run, Sweep
    from labkit.solvers.custom import method
    from labkit.solvers.exact import solve
    from labkit.solvers.learning import learn, learn_all, learn_in_stages, settings_of, sweep
    from labkit.solvers.plain import samples
    from labkit.solvers.tabular import NoUniqueLimit
    from labkit.storage import load
    from labkit.tasks.base import Task
    from labkit.tasks.boyan import boyan_chain
    from labkit.tasks.mdp import finite_task
    from labkit.tasks.reacher import reacher
    from labkit.tasks.toy_text import from_gymnasium

__version__ = "0.3.0"

__all__ = [
    "Estimate",
    "Limit",
    "Method",
    "NoUniqueLimit",
    "Report",
    "Run",
    "Slopes",
    "Sweep",
    "Task",
    "boyan_chain",
    "bundled",
    "compare",
    "evaluate",
    "exercises",
    "finite_task",
    "from_gymnasium",
    "learn",
    "learn_all",
    "learn_in_stages",
    "load",
    "logged_task",
    "method",
    "methods",
    "paper",
    "plots",
    "reacher",
    "reproduce",
    "samples",
    "settings_of",
    "solve",
    "sweep",
    "theory",
    "ui",
]

# The module of each public name that is not a module itself.
_HOMES = {
    "Estimate": "ope.estimators.interface",
    "Limit": "results",
    "Method": "method_registry",
    "NoUniqueLimit": "solvers.tabular",
    "Report": "ope.report.results",
    "Run": "results",
    "Slopes": "methods",
    "Sweep": "results",
    "Task": "tasks.base",
    "boyan_chain": "tasks.boyan",
    "bundled": "_util.files",
    "compare": "ope.compare",
    "evaluate": "ope.evaluate",
    "finite_task": "tasks.mdp",
    "from_gymnasium": "tasks.toy_text",
    "learn": "solvers.learning",
    "learn_all": "solvers.learning",
    "learn_in_stages": "solvers.learning",
    "load": "storage",
    "logged_task": "ope.task",
    "method": "solvers.custom",
    "reacher": "tasks.reacher",
    "samples": "solvers.plain",
    "settings_of": "solvers.learning",
    "solve": "solvers.exact",
    "sweep": "solvers.learning",
}


def __getattr__(name: str) -> Any:
    """Load a name on first use. Jupyter's server and pytest import this package, and need none."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
