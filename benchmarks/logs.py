"""`evaluate` on logs: its intervals, its error beside importance sampling, and its cost."""

import importlib
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import psutil

import labkit as lk
from benchmarks import control, worlds
from benchmarks.measure import MEGABYTE, in_a_new_process, peak_megabytes, print_row

GAMMA = 0.9
N_LOGS = 200
EPISODES = 1000
FEW_EPISODES = 200  # too few of a random policy to cover FrozenLake
TIME_LIMIT = 100
EXACT_HORIZON = 300  # the discount is below 10⁻¹³ by this step

MODEL_SECONDS = 30  # what the dynamics model may add, on one core
PENDULUM_EPISODES = 200  # of 200 steps each
LINEAR_SYSTEM_STEPS = 100_000
LINEAR_SYSTEM_EPISODE_LENGTH = 50
LINEAR_SYSTEM_STATE_SIZE = 10

Problem = tuple[worlds.World, np.ndarray, np.ndarray]  # with the behaviour and the target policy


class Accuracy(NamedTuple):
    """Results over many logs. Each error is a root mean square."""

    percent_covered: float  # of intervals that contain the exact return
    percent_warned: float
    error: float
    per_episode_error: float  # of weighted importance sampling, as is the next
    per_decision_error: float


class Cost(NamedTuple):
    """The time and memory of one call."""

    seconds: float
    megabytes: float


def weighted_importance_sampling(
    episodes: list[worlds.Episode], behaviour: np.ndarray, target: np.ndarray
) -> tuple[float, float]:
    """Return two estimates of the return: with a weight for each episode, and for each decision."""
    longest = max(len(episode["rewards"]) for episode in episodes)
    ratios = np.ones((len(episodes), longest))
    rewards = np.zeros((len(episodes), longest))
    for i, episode in enumerate(episodes):
        states = episode["observations"][:-1]
        actions = episode["actions"]
        ratios[i, : len(actions)] = target[states, actions] / behaviour[states, actions]
        rewards[i, : len(actions)] = episode["rewards"]
    weights = ratios.cumprod(axis=1)
    discounted_rewards = rewards * GAMMA ** np.arange(longest)
    per_episode = np.average(discounted_rewards.sum(axis=1), weights=weights[:, -1])
    per_decision = np.average(discounted_rewards, axis=0, weights=weights).sum()
    return per_episode, per_decision


def accuracy_on(problems: Iterable[Problem], episodes: int) -> Accuracy:
    """Return the accuracy over one log of each problem."""
    covered = []
    warned = []
    errors = []
    for seed, (world, behaviour, target) in enumerate(problems):
        log = world.log(behaviour, episodes, limit=TIME_LIMIT, seed=[seed, 1])
        truth = world.exact(target, GAMMA, EXACT_HORIZON)
        report = lk.evaluate(lk.logged_task(log, target, GAMMA))
        low, high = report.interval
        covered.append(low <= truth <= high)
        warned.append(bool(report.warnings))
        per_episode, per_decision = weighted_importance_sampling(log, behaviour, target)
        errors.append(np.array([report.expected_return, per_episode, per_decision]) - truth)
    root_mean_squares = np.sqrt(np.mean(np.square(errors), axis=0))
    return Accuracy(100 * np.mean(covered), 100 * np.mean(warned), *root_mean_squares)


def lake_problems(behaviour_epsilon: float) -> list[Problem]:
    """Return the same FrozenLake problem once for each log."""
    behaviour = worlds.lake_policy(behaviour_epsilon)
    target = worlds.lake_policy(0.2)
    return [(worlds.frozen_lake(), behaviour, target)] * N_LOGS


def measure_accuracy(name: str, problems: Iterable[Problem]) -> None:
    """Print the intervals' coverage, and the error beside that of importance sampling."""
    accuracy = accuracy_on(problems, EPISODES)
    print_row(
        f"{name}: intervals that contain the exact return",
        accuracy.percent_covered,
        "%",
        at_least=90,
        at_most=99,
        details=(
            f"{N_LOGS} logs of {EPISODES:,} episodes; {accuracy.percent_warned:g}% had a warning"
        ),
    )
    baseline_error = min(accuracy.per_episode_error, accuracy.per_decision_error)
    print_row(
        f"{name}: error of `evaluate` ÷ error of the better weighted importance sampling",
        accuracy.error / baseline_error,
        at_most=1,
        details=(
            f"errors: `evaluate` {accuracy.error:.2g}, "
            f"per-episode weights {accuracy.per_episode_error:.2g}, "
            f"per-decision weights {accuracy.per_decision_error:.2g}"
        ),
    )


def measure_warnings() -> None:
    """Print how often a log that covers the target policy poorly gets a warning."""
    accuracy = accuracy_on(lake_problems(behaviour_epsilon=1), FEW_EPISODES)
    print_row(
        f"FrozenLake, {FEW_EPISODES} episodes of random actions: logs that get a warning",
        accuracy.percent_warned,
        "%",
        at_least=100,
        details=f"{accuracy.percent_covered:g}% of the intervals contain the exact return",
    )


def evaluate_pendulum(episodes: int) -> Cost:
    """Return the time from the log to the report, with torch's import, and the peak memory."""
    pendulum = control.TUNED["Pendulum"]
    log = pendulum.log(seed=11, count=episodes)
    start = time.perf_counter()
    task = lk.logged_task(log, pendulum.policy(0.6), control.GAMMA)
    lk.evaluate(task, progress=False)
    return Cost(time.perf_counter() - start, peak_megabytes())


def measure_learned_features() -> None:
    """Print the cost of the default estimate, on a usual log and on one ten times as large."""
    small = in_a_new_process(evaluate_pendulum, PENDULUM_EPISODES)
    large = in_a_new_process(evaluate_pendulum, 10 * PENDULUM_EPISODES)
    steps = PENDULUM_EPISODES * control.LOGGED_STEPS
    measure = f"learned features: time to evaluate one policy on {steps:,} steps"
    print_row(measure, small.seconds, " s", at_most=20 + MODEL_SECONDS)
    print_row(
        f"learned features: time on {10 * steps:,} steps ÷ time on {steps:,}",
        large.seconds / small.seconds,
        at_most=10,
        details=f"{large.seconds:.0f} s on {10 * steps:,} steps",
    )
    measure = f"learned features: peak memory on {10 * steps:,} steps"
    print_row(measure, large.megabytes, " MB", at_most=1500)


def time_dynamics_model() -> tuple[float, float, float]:
    """Return one core's time for the model's fit, for its rollouts, and for the other families."""
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[:1])
    log = worlds.drifting(
        LINEAR_SYSTEM_STEPS // LINEAR_SYSTEM_EPISODE_LENGTH,
        LINEAR_SYSTEM_EPISODE_LENGTH,
        LINEAR_SYSTEM_STATE_SIZE,
        gain=0.5,
        noise=0.6,
    )
    task = lk.logged_task(log, lambda states: -states[:, 0], control.GAMMA)
    source = task.dataset.source

    def processor_seconds() -> float:
        start = time.process_time()
        lk.evaluate(task, progress=False)
        return time.process_time() - start

    importlib.import_module("torch")  # so that this is not timed
    with_fit = processor_seconds()
    with_neither = processor_seconds()  # the task keeps its model and its rollouts
    source.task_cache.clear()
    with_rollouts = processor_seconds()
    return with_fit - with_rollouts, with_rollouts - with_neither, with_neither


def measure_dynamics_model() -> None:
    """Print what the dynamics model adds to the time of `evaluate`."""
    fit, rollouts, others = in_a_new_process(time_dynamics_model)
    print_row(
        f"dynamics model: time to fit it to {LINEAR_SYSTEM_STEPS:,} steps, on one core",
        fit,
        " s",
        at_most=MODEL_SECONDS,
        details=f"each policy adds {rollouts:.0f} s of rollouts to the others' {others:.0f} s",
    )


def evaluate_linear_system(steps: int) -> tuple[Cost, float]:
    """Return the time and the memory beyond the log's own, and the relative error."""
    log = worlds.drifting(
        episodes=steps // LINEAR_SYSTEM_EPISODE_LENGTH,
        length=LINEAR_SYSTEM_EPISODE_LENGTH,
        size=LINEAR_SYSTEM_STATE_SIZE,
        gain=0.5,
        noise=0.6,
    )
    target_noise = 0.3
    truth = worlds.drifting_return(gain=1, noise=target_noise, gamma=GAMMA)
    rng = np.random.default_rng(1)

    def target_policy(states: np.ndarray) -> np.ndarray:
        return target_noise * rng.normal(size=len(states)) - states[:, 0]

    megabytes_before = psutil.Process().memory_info().rss / MEGABYTE
    start = time.perf_counter()
    report = lk.evaluate(lk.logged_task(log, target_policy, GAMMA), features="linear")
    cost = Cost(time.perf_counter() - start, peak_megabytes() - megabytes_before)
    return cost, abs(report.expected_return / truth - 1)


def measure_linear_features() -> None:
    """Print the cost and the error with random Fourier features, on a very large log."""
    steps = LINEAR_SYSTEM_STEPS
    small, _ = in_a_new_process(evaluate_linear_system, steps)
    large, error = in_a_new_process(evaluate_linear_system, 10 * steps)
    name = '`features="linear"`'
    print_row(
        f"{name}: time on {10 * steps:,} steps ÷ time on {steps:,}",
        large.seconds / small.seconds,
        at_most=12,
        details=(
            f"{large.seconds:.1f} s and {small.seconds:.1f} s; "
            f"a state has {LINEAR_SYSTEM_STATE_SIZE} numbers"
        ),
    )
    measure = f"{name}: memory on {10 * steps:,} steps, not counting the log"
    print_row(measure, large.megabytes, " MB", at_most=1000)
    measure = f"{name}: error on {10 * steps:,} steps"
    print_row(measure, 100 * error, "%", details="this error is the bias of the features")


def main() -> None:
    measure_learned_features()
    measure_dynamics_model()
    measure_accuracy("FrozenLake", lake_problems(behaviour_epsilon=0.5))
    measure_accuracy("random MDPs", map(worlds.random_world, range(N_LOGS)))
    measure_warnings()
    measure_linear_features()
