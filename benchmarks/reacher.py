"""Linear features on Reacher: the limit, the runs that head for it, and what a sample costs."""

from dataclasses import replace

import numpy as np

import labkit as lk
from benchmarks.measure import row, seconds
from labkit.methods import PAPER_METHODS
from tools.reacher_data import reference, rollouts

SEEDS = range(100, 115)  # the defaults were tuned on 1000–1007
MOST_ERROR = {0.5: 0.2, 0.7: 0.28, 0.8: 0.33, 0.9: 0.43, 1: 0.68}


def fresh_score() -> float:
    """E_d[τ²] − 2E_π[τ] + 1 for the limit at γ = 1, on new MuJoCo episodes."""
    task, rng = lk.reacher(1), np.random.default_rng(7)
    ratios, limit = [], lk.solve(task)
    for std in (0.05, 0.1, 0.2):
        seen, actions, _ = rollouts.roll_out(replace(task.policy, std=std), 2000, rng)
        pairs = seen[:, :-1].reshape(-1, 10), actions.reshape(-1, 2), np.tile(np.arange(50), 2000)
        ratios.append(limit.ratio_at(*pairs))
    return reference.score(np.concatenate(ratios[1:]), ratios[0])


def main() -> None:
    for gamma, most in MOST_ERROR.items():
        task, at = lk.reacher(gamma), f"γ = {gamma}:"
        limit, generic = (lk.solve(task, features) for features in (None, "linear"))
        least = limit.ratio_error / task.naive_error
        behind = f"random features {generic.ratio_error / task.naive_error:.2f}"
        row(f"{at} the limit's ratio error ÷ naive", least, "", most=most, behind=behind)
        row(f"{at} its value error", 100 * abs(limit.value / task.true_value - 1), "%", most=4)
        runs = [lk.learn(task, method, seeds=SEEDS) for method in PAPER_METHODS]
        ratios = [np.median(run.scores("final")) / task.naive_error for run in runs]
        values = [100 * np.median(run.value_error[:, -1]) for run in runs]
        lost = sum(run.diverged.sum() for run in runs)
        behind = "{:.2f}; GenDICE {:.2f}, DualDICE {:.2f}; {} diverged".format(*ratios, lost)
        row(f"{at} GradientDICE above its limit", ratios[0] - least, "", most=0.08, behind=behind)
        behind = "GenDICE {:.0f}%, DualDICE {:.0f}%".format(*values[1:])
        row(f"{at} GradientDICE's value error", values[0], "%", most=15, behind=behind)
    row("the limit's reference-free score at γ = 1", fresh_score(), "", most=-3.9)

    def nanoseconds(features: str) -> float:
        took = seconds(lambda: lk.learn(task, "gradientdice", features, steps=6000, seeds=1))
        return 1e9 * took / 6000 / 64

    tailored, generic = map(nanoseconds, ("tailored", "linear"))
    behind = f"{tailored:.0f} ns against {generic:.0f} ns"
    row("a sample's cost ÷ that with random features", tailored / generic, behind=behind)
