"""Density-ratio off-policy evaluation: GradientDICE, GenDICE and DualDICE."""

import importlib
from typing import TYPE_CHECKING, Any

from labkit._util import interrupts

with interrupts.deferred():
    from labkit.methods import Slopes
    from labkit.solvers.custom import method
    from labkit.solvers.exact import solve
    from labkit.solvers.learning import learn, sweep
    from labkit.solvers.plain import samples
    from labkit.storage import load
    from labkit.tasks.boyan import boyan_chain
    from labkit.tasks.finite import finite_task
    from labkit.tasks.reacher import reacher
    from labkit.tasks.toy_text import from_gymnasium

interrupts.defer_during_imports()

if TYPE_CHECKING:
    from labkit import exercises, paper, reproduce, theory, ui
    from labkit.ope.compare import compare
    from labkit.ope.estimators.base import Estimate
    from labkit.ope.evaluate import evaluate
    from labkit.ope.task import logged_task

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

# These are loaded on first use: a script need not wait for matplotlib, nor the lab for `ope`.
_LAZY_MODULES = ("exercises", "paper", "reproduce", "theory", "ui")
_LAZY_NAMES = {
    "Estimate": "ope.estimators.base",
    "compare": "ope.compare",
    "evaluate": "ope.evaluate",
    "logged_task": "ope.task",
}


def _import(module: str) -> Any:
    with interrupts.deferred():
        return importlib.import_module(f"{__name__}.{module}")


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return _import(name)
    if name in _LAZY_NAMES:
        return getattr(_import(_LAZY_NAMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
