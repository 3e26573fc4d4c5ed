"""What `learn`, `sweep` and `solve` return: data, with no solver inside."""

from labkit.results.curves import DIVERGED_PAST, Curves
from labkit.results.limit import Limit
from labkit.results.ratio_function import RatioFunction
from labkit.results.run import CRITERIA, Run
from labkit.results.sweep import Sweep

__all__ = [
    "CRITERIA",
    "DIVERGED_PAST",
    "Curves",
    "Limit",
    "RatioFunction",
    "Run",
    "Sweep",
]
