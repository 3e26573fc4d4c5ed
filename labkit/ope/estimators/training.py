"""Training an estimator's networks on all cores, with a progress bar. This module needs torch."""

from collections.abc import Sequence
from functools import partial

from tqdm.auto import tqdm

from labkit._util.display import PROGRESS_DELAY, unattended
from labkit._util.threads import current_stop, run_all
from labkit.solvers.neural.ensemble import Ensemble

STEPS_PER_UPDATE = 100  # of the progress bar


def train_all(ensembles: Sequence[Ensemble], n_steps: int, title: str, progress: bool) -> None:
    """Train each ensemble for this many steps."""
    in_a_panel = current_stop.get() is not None  # where nothing can be printed
    hidden = not progress or unattended() or in_a_panel
    stages = [*range(STEPS_PER_UPDATE, n_steps, STEPS_PER_UPDATE), n_steps]
    for step in tqdm(stages, title, delay=PROGRESS_DELAY, leave=False, disable=hidden):
        run_all([partial(ensemble.train_until, step) for ensemble in ensembles])
