"""A study on learned features: fit Q networks, then read off their values and their features."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from labkit._util import interrupts
from labkit.estimators.study import Critics, Study
from labkit.features import learned
from labkit.features.maps import Pairs, whitened, whitening
from labkit.solvers.sampling import make_sampler
from labkit.tasks.logged import LoggedTask
from labkit.tasks.pair_rows import PairRows

RIDGE = 1e-3  # of the slowest mode's curvature, 1 / (steps in a return)²
AVERAGING = 0.99  # the discount of the action values where the task is the reward per step
HELD_NUMBERS = 50_000_000  # features are computed once if there are no more, and else at each pass


def learned_study(
    task: LoggedTask, ridge: float | None, level: float, seed: int, progress: bool
) -> Study:
    with interrupts.deferred():
        import torch._dynamo  # noqa: F401  (the first optimiser would import it, unguarded)

        from labkit.estimators import q_networks

    rows, flow = task.rows, task.mrp
    assert isinstance(rows, PairRows)
    steps, of_pairs = rows.steps, learned.standard_inputs(rows.scales)
    rewards, ends = steps.rewards - task.offset, task.terminations.mean()
    discount = AVERAGING if task.is_average_reward else task.gamma
    lasting = 1 / (1 - AVERAGING) if task.is_average_reward else task.effective_horizon
    span = max(1, min(lasting / 3, 1 / ends if ends else np.inf))
    unit = span * (np.sqrt(np.mean(rewards**2)) or 1)
    low, high = lasting / unit * min(rewards.min(), 0), lasting / unit * max(rewards.max(), 0)
    # Only the reward per step looks past an episode's end, to the next one's start.
    episodic = flow if task.is_average_reward else replace(flow, ending=0 * flow.ending)
    inputs = task.designs.matrix(of_pairs).whole()
    problem = q_networks.Problem(
        inputs,
        (rewards / unit).astype(np.float32),
        make_sampler(episodic, task.gamma),
        discount,
        (low, high),
    )
    *layers, (last, bias) = q_networks.fit(problem, seed, progress)

    def outputs(pairs: Pairs) -> np.ndarray:
        return (learned.hidden(layers, of_pairs(pairs)) @ last + bias)[..., 0].T.clip(low, high)

    worth = unit * task.designs.matrix(outputs).whole().astype(float)
    features = whitened(partial(learned.joined, of_pairs, layers), rows.sample, "learned")
    design = task.designs.fitted(features)
    if design.size * len(rows) <= HELD_NUMBERS:
        design.matrix.whole()
    # Each network's layer, and the constant, as combinations of the joined features.
    white, spans = features.of(rows.sample), []
    for layer in learned.hidden(layers, of_pairs(rows.sample)):
        own = np.column_stack([layer, np.ones(len(layer))])
        spans.append(linalg.orth(white.T @ own @ whitening(own), 1e-3))
    ridge = RIDGE / lasting**2 if ridge is None else ridge
    return Study(task, design, ridge, level, Critics(worth.T, spans))
