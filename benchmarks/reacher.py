"""Linear features on Reacher: the errors of the limit and of learning, and a sample's cost."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats

import labkit as lk
from benchmarks.measure import median_seconds, print_row
from labkit.method_registry import PAPER_METHODS
from labkit.results import Limit, Run
from labkit.tasks.features.maps import Pairs
from labkit.tasks.reacher import Reacher
from labkit.tasks.reacher.networks import NOISES
from tools.reacher_data import reference, rollouts


class Targets(NamedTuple):
    """The largest acceptable figures at one γ."""

    score: float  # of the reference
    limit: float  # ratio error ÷ naive error
    gradientdice: float  # the same


TARGETS = {
    0.5: Targets(-80, 0.12, 0.18),
    0.8: Targets(-37.7, 0.2, 0.28),
    0.9: Targets(-21.6, 0.27, 0.38),
    1: Targets(-13.4, 0.5, 0.58),
}
SEEDS = range(100, 130)  # the defaults were tuned on seeds from 1000 up
NEW_EPISODES = 20_000  # of each policy
GROUPS = 20  # of those episodes. The spread of their scores gives a standard error

TIMED_STEPS = 6000
BATCH_SIZE = 64  # the default on Reacher


class Errors(NamedTuple):
    """How far a learned ratio, and the value that it gives, are from the truth."""

    ratio: float  # as a share of the naive error
    value: float  # in per cent


def final_errors(run: Run) -> Errors:
    """Return the errors at the end of a run, as medians over its seeds."""
    ratio_error = np.median(run.scores("final"))
    value_error = np.median(run.value_error[:, -1])
    return Errors(ratio_error / run.truth.naive_error, 100 * value_error)


def limit_errors(task: Reacher, limit: Limit) -> Errors:
    """Return the errors of what `solve` returned."""
    value_error = abs(limit.value / task.true_value - 1)
    return Errors(limit.ratio_error / task.naive_error, 100 * value_error)


def measure_errors(gamma: float) -> None:
    """Print the errors of the limit, and of the paper's three methods."""
    task = lk.reacher(gamma)
    limit = limit_errors(task, lk.solve(task))
    tailored_limit = limit_errors(task, lk.solve(task, "tailored"))
    fourier_limit = limit_errors(task, lk.solve(task, "linear"))
    print_row(
        f"γ = {gamma}: the limit's ratio error ÷ naive error",
        limit.ratio,
        "",
        at_most=TARGETS[gamma].limit,
        details=f"tailored: {tailored_limit.ratio:.2f}; random Fourier: {fourier_limit.ratio:.2f}",
    )
    print_row(f"γ = {gamma}: the limit's value error", limit.value, "%", at_most=3)

    runs = {method: lk.learn(task, method, seeds=SEEDS) for method in PAPER_METHODS}
    gradientdice = final_errors(runs["gradientdice"])
    gendice = final_errors(runs["gendice"])
    dualdice = final_errors(runs["dualdice"])
    n_diverged = sum(run.diverged.sum() for run in runs.values())
    print_row(
        f"γ = {gamma}: GradientDICE's ratio error ÷ naive error",
        gradientdice.ratio,
        "",
        at_most=TARGETS[gamma].gradientdice,
        details=(
            f"GenDICE {gendice.ratio:.2f}, DualDICE {dualdice.ratio:.2f}; "
            f"{n_diverged} of {len(runs) * len(SEEDS)} runs diverged"
        ),
    )
    print_row(
        f"γ = {gamma}: GradientDICE's value error",
        gradientdice.value,
        "%",
        at_most=10,
        details=f"GenDICE {gendice.value:.0f}%, DualDICE {dualdice.value:.0f}%",
    )


def new_episodes() -> list[Pairs]:
    """Return the steps of new Gymnasium episodes of each policy, with the target policy first."""
    rng = np.random.default_rng(7)
    policies = [replace(lk.reacher().policy, std=noise) for noise in NOISES]
    return [
        rollouts.pairs_of(rollouts.roll_out_in_gymnasium(policy, NEW_EPISODES, rng), policy)
        for policy in policies
    ]


def ratios_on(episodes: list[Pairs], ratio_at: Callable[..., np.ndarray]) -> np.ndarray:
    """Return a ratio on those steps, as [policies, groups of episodes, steps]."""
    ratios = []
    for pairs in episodes:
        groups = zip(*(np.split(array, GROUPS) for array in pairs[:3]), strict=True)
        ratios.append([ratio_at(*group) for group in groups])
    return np.array(ratios)


def group_scores(ratios: np.ndarray, gamma: float) -> np.ndarray:
    """Return the score in each group of what `ratios_on` gave."""
    groups = ratios.swapaxes(0, 1)
    return np.array([reference.score(group[1:], group[0], gamma) for group in groups])


def measure_on_new_episodes(gamma: float, episodes: list[Pairs]) -> None:
    """Print scores, which need no reference, and check the held-out rows against whole episodes."""
    task = lk.reacher(gamma)
    limits = {features: lk.solve(task, features) for features in ("inverse_model", "tailored")}
    true_ratios = ratios_on(episodes, task.reference_ratio)
    scores = group_scores(true_ratios, gamma)
    details = f"standard error {stats.sem(scores):.1f}"
    gaps = []
    for features, limit in limits.items():
        ratios = ratios_on(episodes, limit.ratio_at)
        details += f"; the limit on {features}: {group_scores(ratios, gamma).mean():.1f}"
        error = np.mean((ratios - true_ratios)[1:] ** 2) / np.mean((1 - true_ratios)[1:] ** 2)
        gaps.append(abs(error - limit.ratio_error / task.naive_error))
    print_row(
        f"γ = {gamma}: the reference's score",
        scores.mean(),
        "",
        at_most=TARGETS[gamma].score,
        details=details,
    )
    print_row(
        f"γ = {gamma}: gap in ratio error ÷ naive error, between held-out rows and new episodes",
        max(gaps),
        "",
        at_most=0.02,
        details="the larger of those two limits' gaps",
    )


def nanoseconds_per_sample(features: str) -> float:
    """Return the time that GradientDICE spends on one sample."""
    task = lk.reacher(1)

    def learn() -> None:
        lk.learn(task, "gradientdice", features, steps=TIMED_STEPS, seeds=1)

    return 1e9 * median_seconds(learn) / (TIMED_STEPS * BATCH_SIZE)


def main() -> None:
    episodes = new_episodes()
    for gamma in TARGETS:
        measure_errors(gamma)
        measure_on_new_episodes(gamma, episodes)

    default = nanoseconds_per_sample("inverse_model")
    fourier = nanoseconds_per_sample("linear")
    print_row(
        "time per sample with the default features ÷ time with random Fourier features",
        default / fourier,
        details=f"default {default:.0f} ns, random Fourier {fourier:.0f} ns",
    )
