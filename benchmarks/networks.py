"""Networks on Reacher: their accuracy, and batched seeds against a plain PyTorch loop."""

import time
from functools import partial

import numpy as np
import torch

import labkit as lk
from benchmarks.measure import in_a_new_process, peak_megabytes, row, seconds
from labkit import methods
from labkit._util.threads import cores
from labkit.solvers import sampling

STEPS = 300


def plain_loop(seeds: int, threads: int) -> None:
    """The same networks, inputs, samples and objective, one seed after another."""
    torch.set_num_threads(threads)
    task = lk.reacher(0.9)
    inputs = torch.from_numpy(task.network_inputs(raw=False))
    sampler = sampling.make_sampler(task.mrp, 0.9)
    for seed in range(seeds):
        ratio, critic = (
            torch.nn.Sequential(
                *(torch.nn.Linear(inputs.shape[1], 64), torch.nn.ReLU()),
                *(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)),
            )
            for _ in range(2)
        )
        eta, words = torch.zeros(1, requires_grad=True), sampling.state_of(sampling.stream(seed))
        down = torch.optim.Adam(ratio.parameters(), 2e-3, (0.0, 0.999))
        up = torch.optim.Adam([*critic.parameters(), eta], 4e-3, (0.0, 0.999), maximize=True)
        for _ in range(STEPS):
            x = inputs[sampling.draw(*sampler, words, 128).T.astype(np.int64)]
            sample = methods.Sample(ratio(x[0]), *critic(x), eta, 0.9, 1.0)
            methods.gradientdice_objective(sample).mean().backward()
            for optimiser in (down, up):
                optimiser.step()
                optimiser.zero_grad()


def trained(method: str, gamma: float) -> tuple[float, float, float, float]:
    task, began = lk.reacher(gamma), time.perf_counter()
    run = lk.learn(task, method, "neural")
    ratio, value = np.median([run.scores("final"), run.value_error[:, -1]], axis=1)
    return ratio / task.naive_error, 100 * value, time.perf_counter() - began, peak_megabytes()


def main() -> None:
    results = {
        (method, gamma): in_a_new_process(trained, method, gamma)
        for method in (*methods.PAPER_METHODS, "bestdice")
        for gamma in (0.9, 1)
    }
    for gamma, most_ratio, most_value in ((0.9, 0.45, 5), (1, 0.7, 10)):
        (ratio, value, *_), what = results["gradientdice", gamma], f"GradientDICE at γ = {gamma}"
        row(
            f"{what}, ratio error ÷ naive", ratio, "", most=most_ratio, behind="median of seeds 0–4"
        )
        row(f"{what}, value error", value, "%", most=most_value)
    *_, slowest, largest = np.max(list(results.values()), axis=0)
    row("five seeds, the slowest of four methods at two γ", slowest, " s", most=90)
    row("peak memory, the largest of them", largest, " MB", most=1500)

    batched_against_plain()


def batched_against_plain() -> None:
    task, steps = lk.reacher(0.9), 10 * STEPS
    together = seconds(
        lambda: lk.learn(task, "gradientdice", "neural", seeds=10, steps=steps, points=2), 3
    )
    apart = min(seconds(partial(plain_loop, 10, threads), 1) for threads in (1, cores()))
    ours, plain = 10 * steps / together, 10 * STEPS / apart
    behind = f"{ours:,.0f} against {plain:,.0f}"
    row(
        "10 seeds together ÷ a plain loop, in updates per second",
        ours / plain,
        least=4,
        behind=behind,
    )
