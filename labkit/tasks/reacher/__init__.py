"""Reacher: logged MuJoCo episodes, with a reference ratio to measure errors against.

data/README.md says how the policy, the log and the reference were made.
"""

from labkit.tasks.reacher.dataset import HORIZON, load_dataset
from labkit.tasks.reacher.networks import GaussianActor
from labkit.tasks.reacher.task import Reacher, reacher

__all__ = ["HORIZON", "GaussianActor", "Reacher", "load_dataset", "reacher"]
