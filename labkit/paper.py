"""The paper's experiments on Boyan's Chain (its §5.1), as in notebook 05."""

from labkit.course.nb05_reproducing.paper import figure, protocol, scoreboard

__all__ = ["figure", "protocol", "scoreboard"]
