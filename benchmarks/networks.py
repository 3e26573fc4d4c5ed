"""Networks on Reacher: their accuracy, and their speed against a plain PyTorch loop."""

import time
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

import labkit as lk
from benchmarks.measure import in_a_new_process, median_seconds, peak_megabytes, print_row
from benchmarks.reacher import final_errors
from labkit import method_registry, methods
from labkit._util.threads import cores
from labkit.solvers import sampling

METHODS = (*method_registry.PAPER_METHODS, "bestdice")
MAX_RATIO_ERROR = {0.9: 0.35, 1: 0.6}  # by γ, as a share of the naive error
MAX_VALUE_ERROR = {0.9: 10, 1: 10}  # by γ, in per cent

TIMED_GAMMA = 0.9
TIMED_SEEDS = 10
PLAIN_STEPS = 300
BATCHED_STEPS = 3000  # more than the plain loop's, since each step is quicker
BATCH_SIZE = 128
WIDTH = 64
ADAM_BETAS = (0.0, 0.999)


class Training(NamedTuple):
    """The errors and the cost of one call of `learn`."""

    ratio_error: float  # as a share of the naive error
    value_error: float  # in per cent
    seconds: float
    megabytes: float


def train(method: str, gamma: float) -> Training:
    """Return the errors and the cost of training networks with the default settings."""
    task = lk.reacher(gamma)
    start = time.perf_counter()
    run = lk.learn(task, method, "neural")
    ratio_error, value_error = final_errors(run)
    return Training(ratio_error, value_error, time.perf_counter() - start, peak_megabytes())


def measure_default_training() -> None:
    """Print GradientDICE's errors, and the largest cost of any method."""
    trainings = {}
    for method in METHODS:
        for gamma in MAX_RATIO_ERROR:
            trainings[method, gamma] = in_a_new_process(train, method, gamma)

    details = "median of seeds 0–4"
    for gamma in MAX_RATIO_ERROR:
        training = trainings["gradientdice", gamma]
        print_row(
            f"γ = {gamma}: GradientDICE's ratio error ÷ naive error",
            training.ratio_error,
            "",
            at_most=MAX_RATIO_ERROR[gamma],
            details=details,
        )
        print_row(
            f"γ = {gamma}: GradientDICE's value error",
            training.value_error,
            "%",
            at_most=MAX_VALUE_ERROR[gamma],
            details=details,
        )

    seconds = max(training.seconds for training in trainings.values())
    megabytes = max(training.megabytes for training in trainings.values())
    details = f"the largest of {len(METHODS)} methods at {len(MAX_RATIO_ERROR)} values of γ"
    print_row("time to train five seeds", seconds, " s", at_most=90, details=details)
    print_row("peak memory to train five seeds", megabytes, " MB", at_most=1500, details=details)


def make_network(n_inputs: int) -> torch.nn.Module:
    """Return a network of the shape that `learn` trains."""
    return torch.nn.Sequential(
        torch.nn.Linear(n_inputs, WIDTH),
        torch.nn.ReLU(),
        torch.nn.Linear(WIDTH, WIDTH),
        torch.nn.ReLU(),
        torch.nn.Linear(WIDTH, 1),
    )


def plain_loop(threads: int) -> None:
    """Train with the networks, inputs, samples and objective of `learn`, one seed after another."""
    torch.set_num_threads(threads)
    task = lk.reacher(TIMED_GAMMA)
    inputs = torch.from_numpy(task.network_inputs(raw=False))
    sampler = sampling.make_sampler(task.mrp, TIMED_GAMMA)
    for seed in range(TIMED_SEEDS):
        ratio = make_network(inputs.shape[1])
        critic = make_network(inputs.shape[1])
        eta = torch.zeros(1, requires_grad=True)
        rng_state = sampling.state_of(sampling.make_rng(seed))
        descent = torch.optim.Adam(ratio.parameters(), lr=2e-3, betas=ADAM_BETAS)
        ascent = torch.optim.Adam(
            [*critic.parameters(), eta], lr=4e-3, betas=ADAM_BETAS, maximize=True
        )
        for _ in range(PLAIN_STEPS):
            rows = sampler.draw(rng_state, BATCH_SIZE).T.astype(np.int64)
            x = inputs[rows]  # the logged pairs, their successors, and first pairs
            tau = ratio(x[0])
            f, f_next, f_first = critic(x)
            sample = methods.Sample(tau, f, f_next, f_first, eta=eta, gamma=TIMED_GAMMA, lam=1.0)
            methods.gradientdice_objective(sample).mean().backward()
            for optimiser in (descent, ascent):
                optimiser.step()
                optimiser.zero_grad()


def measure_speed() -> None:
    """Print the speed of `learn`, which trains its seeds together, against the plain loop."""
    task = lk.reacher(TIMED_GAMMA)

    def train_together() -> None:
        lk.learn(task, "gradientdice", "neural", seeds=TIMED_SEEDS, steps=BATCHED_STEPS, points=2)

    batched_seconds = median_seconds(train_together, repeats=3)
    one_thread_seconds = median_seconds(partial(plain_loop, threads=1), repeats=1)
    all_threads_seconds = median_seconds(partial(plain_loop, threads=cores()), repeats=1)
    batched_speed = TIMED_SEEDS * BATCHED_STEPS / batched_seconds
    plain_speed = TIMED_SEEDS * PLAIN_STEPS / min(one_thread_seconds, all_threads_seconds)
    print_row(
        f"speed of `learn` with {TIMED_SEEDS} seeds ÷ speed of a plain PyTorch loop",
        batched_speed / plain_speed,
        at_least=4,
        details=f"updates per second: `learn` {batched_speed:,.0f}, the loop {plain_speed:,.0f}",
    )


def main() -> None:
    measure_default_training()
    measure_speed()
