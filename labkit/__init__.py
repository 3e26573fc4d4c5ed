"""Density-ratio off-policy evaluation: GradientDICE, GenDICE and DualDICE."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors and type checkers. At run time, see `__getattr__`
    from labkit import exercises, paper, reproduce, theory, ui
    from labkit.methods import Slopes
    from labkit.ope.compare import compare
    from labkit.ope.estimators.base import Estimate
    from labkit.ope.evaluate import evaluate
    from labkit.ope.task import logged_task
    from labkit.solvers.custom import method
    from labkit.solvers.exact import solve
    from labkit.solvers.learning import learn, sweep
    from labkit.solvers.plain import samples
    from labkit.storage import load
    from labkit.tasks.boyan import boyan_chain
    from labkit.tasks.finite import finite_task
    from labkit.tasks.reacher import reacher
    from labkit.tasks.toy_text import from_gymnasium

__version__ = "0.3.0"

__all__ = [
    "Estimate",
    "Slopes",
    "boyan_chain",
    "compare",
    "evaluate",
    "exercises",
    "finite_task",
    "from_gymnasium",
    "learn",
    "load",
    "logged_task",
    "method",
    "paper",
    "reacher",
    "reproduce",
    "samples",
    "solve",
    "sweep",
    "theory",
    "ui",
]

# The module of each public name that is not a module itself.
_HOMES = {
    "Estimate": "ope.estimators.base",
    "Slopes": "methods",
    "boyan_chain": "tasks.boyan",
    "compare": "ope.compare",
    "evaluate": "ope.evaluate",
    "finite_task": "tasks.finite",
    "from_gymnasium": "tasks.toy_text",
    "learn": "solvers.learning",
    "load": "storage",
    "logged_task": "ope.task",
    "method": "solvers.custom",
    "reacher": "tasks.reacher",
    "samples": "solvers.plain",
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
