"""The time of `evaluate` on large tabular problems, given as models or as logs."""

import numpy as np

import labkit as lk
from benchmarks.measure import median_seconds, print_row

GAMMA = 0.99
SUCCESSORS = 30  # are drawn for each state-action pair
LOG_STEPS = 200_000
TERMINATION_PROBABILITY = 0.1

# The targets in seconds, by the numbers of states and actions.
MODEL_TARGETS = {(716, 25): 2, (5000, 4): 10}
LOG_TARGETS = {(716, 13): 2, (5000, 4): 10}


def random_model(states: int, actions: int) -> list[np.ndarray]:
    """Return the transitions, rewards, policy and start distribution that `finite_task` takes."""
    rng = np.random.default_rng(0)
    successors = rng.integers(states, size=(states, actions, SUCCESSORS))
    transitions = np.zeros((states, actions, states))
    np.put_along_axis(transitions, successors, 1, axis=2)
    transitions /= transitions.sum(axis=2, keepdims=True)
    policy = rng.dirichlet(np.ones(actions), states)
    rewards = rng.random((states, actions))
    start = np.full(states, 1 / states)
    return [transitions, rewards, policy, start]


def model_seconds(states: int, actions: int) -> float:
    """Return the time from a random model's arrays to its report."""
    model = random_model(states, actions)
    return median_seconds(lambda: lk.evaluate(lk.finite_task(*model, GAMMA)), repeats=1)


def log_seconds(states: int, actions: int) -> float:
    """Return the time from a random log's arrays to its report."""
    rng = np.random.default_rng(0)
    policy = np.full((states, actions), 1 / actions)
    log = {
        "observations": rng.integers(states, size=LOG_STEPS),
        "actions": rng.integers(actions, size=LOG_STEPS),
        "rewards": rng.random(LOG_STEPS),
        "terminals": rng.random(LOG_STEPS) < TERMINATION_PROBABILITY,
    }
    return median_seconds(lambda: lk.evaluate(lk.logged_task(log, policy, GAMMA)), repeats=1)


def main() -> None:
    for (states, actions), target in MODEL_TARGETS.items():
        measure = f"time to evaluate a model with {states:,} states and {actions} actions"
        print_row(measure, model_seconds(states, actions), " s", at_most=target)
    for (states, actions), target in LOG_TARGETS.items():
        size = f"{states:,} states and {actions} actions"
        measure = f"time to evaluate a log of {LOG_STEPS:,} steps with {size}"
        print_row(measure, log_seconds(states, actions), " s", at_most=target)
