"""The paper's experiment with networks on Reacher (its §5.2), as in notebook 07."""

from labkit.course.nb07_networks.stored_runs import comparison, figure, stored

__all__ = ["comparison", "figure", "stored"]
