"""Reacher's stored networks against its default linear features, given the same samples."""

import labkit as lk
from benchmarks.measure import print_row
from benchmarks.reacher import final_errors, limit_errors

GAMMAS = (0.9, 1)
LEARNING_RATES = [1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64]


def compare_at(gamma: float) -> None:
    """Print the networks' errors. The targets are the linear features' errors at the best rate."""
    task = lk.reacher(gamma)
    stored = lk.reproduce.stored()
    (network_run,) = stored.select(gamma=gamma, method="gradientdice", recipe="default")
    linear_runs = lk.sweep(
        task,
        "gradientdice",
        lr=LEARNING_RATES,
        steps=network_run.settings["steps"],
        batch_size=network_run.settings["batch_size"],
        seeds=network_run.settings["seeds"],
        points=2,
        progress=False,
    )
    networks = final_errors(network_run)
    linear = final_errors(linear_runs.best("final"))
    limit = limit_errors(task, lk.solve(task))

    rival = "the linear model"
    print_row(
        f"γ = {gamma}: the networks' ratio error ÷ naive error",
        networks.ratio,
        "",
        at_most=linear.ratio,
        details=f"{rival}: {linear.ratio:.3g} after learning, {limit.ratio:.3g} at the limit",
    )
    print_row(
        f"γ = {gamma}: the networks' value error",
        networks.value,
        "%",
        at_most=linear.value,
        details=f"{rival}: {linear.value:.3g}% after learning, {limit.value:.3g}% at the limit",
    )


def main() -> None:
    for gamma in GAMMAS:
        compare_at(gamma)
