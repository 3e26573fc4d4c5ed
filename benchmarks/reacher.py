"""Linear features on Reacher: the errors of the limit and of learning, and a sample's cost."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

import labkit as lk
from benchmarks.measure import median_seconds, print_row
from labkit.methods import PAPER_METHODS
from labkit.results import Limit, Run
from labkit.tasks.reacher import HORIZON, Reacher
from tools.reacher_data import reference, rollouts

SEEDS = range(100, 115)  # the defaults were tuned on 1000–1007
# By γ: the target for the limit's ratio error, as a share of the naive error.
MAX_RATIO_ERROR = {0.5: 0.2, 0.7: 0.28, 0.8: 0.33, 0.9: 0.43, 1: 0.68}

NEW_EPISODES = 2000  # of each policy
TARGET_STD = 0.05
BEHAVIOUR_STDS = (0.1, 0.2)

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
    fourier_limit = limit_errors(task, lk.solve(task, "linear"))
    print_row(
        f"γ = {gamma}: the limit's ratio error ÷ naive error",
        limit.ratio,
        "",
        at_most=MAX_RATIO_ERROR[gamma],
        details=f"with random Fourier features: {fourier_limit.ratio:.2f}",
    )
    print_row(f"γ = {gamma}: the limit's value error", limit.value, "%", at_most=4)

    runs = {method: lk.learn(task, method, seeds=SEEDS) for method in PAPER_METHODS}
    gradientdice = final_errors(runs["gradientdice"])
    gendice = final_errors(runs["gendice"])
    dualdice = final_errors(runs["dualdice"])
    n_diverged = sum(run.diverged.sum() for run in runs.values())
    print_row(
        f"γ = {gamma}: (GradientDICE's ratio error − the limit's) ÷ naive error",
        gradientdice.ratio - limit.ratio,
        "",
        at_most=0.08,
        details=(
            f"ratio error ÷ naive error: GradientDICE {gradientdice.ratio:.2f}, "
            f"GenDICE {gendice.ratio:.2f}, DualDICE {dualdice.ratio:.2f}; "
            f"{n_diverged} of {len(runs) * len(SEEDS)} runs diverged"
        ),
    )
    print_row(
        f"γ = {gamma}: GradientDICE's value error",
        gradientdice.value,
        "%",
        at_most=15,
        details=f"value error: GenDICE {gendice.value:.0f}%, DualDICE {dualdice.value:.0f}%",
    )


def reference_free_score() -> float:
    """Return E_d[τ²] − 2E_π[τ] + 1 for the limit at γ = 1, on new MuJoCo episodes."""
    task = lk.reacher(1)
    limit = lk.solve(task)
    rng = np.random.default_rng(7)

    def ratios_on_new_episodes(std: float) -> np.ndarray:
        policy = replace(task.policy, std=std)
        observations, actions, _ = rollouts.roll_out(policy, NEW_EPISODES, rng)
        steps = np.tile(np.arange(HORIZON), NEW_EPISODES)
        observations = observations[:, :-1].reshape(len(steps), -1)
        actions = actions.reshape(len(steps), -1)
        return limit.ratio_at(observations, actions, steps)

    on_target = ratios_on_new_episodes(TARGET_STD)
    on_behaviour = np.concatenate([ratios_on_new_episodes(std) for std in BEHAVIOUR_STDS])
    return reference.score(on_behaviour, on_target)


def nanoseconds_per_sample(features: str) -> float:
    """Return the time that GradientDICE spends on one sample."""
    task = lk.reacher(1)

    def learn() -> None:
        lk.learn(task, "gradientdice", features, steps=TIMED_STEPS, seeds=1)

    return 1e9 * median_seconds(learn) / (TIMED_STEPS * BATCH_SIZE)


def main() -> None:
    for gamma in MAX_RATIO_ERROR:
        measure_errors(gamma)
    print_row("γ = 1: the limit's reference-free score", reference_free_score(), "", at_most=-3.9)

    tailored = nanoseconds_per_sample("tailored")
    fourier = nanoseconds_per_sample("linear")
    print_row(
        "time per sample with tailored features ÷ time with random Fourier features",
        tailored / fourier,
        details=f"tailored {tailored:.0f} ns, random Fourier {fourier:.0f} ns",
    )
