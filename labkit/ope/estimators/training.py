"""Training an estimator's networks on all cores, with a progress bar. This module needs torch."""

from collections.abc import Sequence
from functools import partial

from labkit._util.progress import progress_bar
from labkit._util.threads import run_all
from labkit.solvers.neural.ensemble import Ensemble

STEPS_PER_UPDATE = 100  # of the progress bar


def train_all(ensembles: Sequence[Ensemble], n_steps: int, title: str, progress: bool) -> None:
    """Train each ensemble for this many steps."""
    stages = [*range(STEPS_PER_UPDATE, n_steps, STEPS_PER_UPDATE), n_steps]
    for step in progress_bar(progress, iterable=stages, desc=title):
        run_all([partial(ensemble.train_until, step) for ensemble in ensembles])
