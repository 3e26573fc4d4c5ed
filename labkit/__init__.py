"""Density-ratio off-policy evaluation: GradientDICE, GenDICE and DualDICE."""

from labkit.solvers.exact import solve
from labkit.solvers.learning import learn
from labkit.tasks.boyan import boyan_chain
from labkit.tasks.finite import finite_task
from labkit.tasks.reacher import reacher

__all__ = ["boyan_chain", "finite_task", "learn", "reacher", "solve"]
