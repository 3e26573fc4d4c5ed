"""The speed of the compiled solver against a PyTorch loop, how it scales, and `solve`'s speed."""

import tracemalloc
from functools import partial
from typing import Any

import numpy as np
import torch

import labkit as lk
from benchmarks import worlds
from benchmarks.measure import median_seconds, print_row
from labkit import method_registry, methods
from labkit.course.nb05_reproducing.paper import LEARNING_RATES

GAMMA = 0.5
CHAIN = lk.boyan_chain(GAMMA)
N_PAIRS = 26

# The defaults of `learn` on the chain.
SEEDS = 30
STEPS = 30_000
LEARNING_RATE = 1 / 32

PROTOCOL_RUNS = 9720  # over all the settings and seeds of `lk.paper.protocol`
PYTORCH_STEPS = 2000
SHORT_CALL_REPEATS = 15  # the time of a short call varies more


def pytorch_loop() -> None:
    """Run GradientDICE in the usual way: one sample at a time, with autograd and optimisers."""
    rng = np.random.default_rng(0)
    one_hot = torch.eye(N_PAIRS)
    successors = CHAIN.mrp.successors.toarray()
    start = CHAIN.mrp.start
    ratio = torch.nn.Linear(N_PAIRS, 1, bias=False)
    critic = torch.nn.Linear(N_PAIRS, 1, bias=False)
    eta = torch.zeros(1, requires_grad=True)
    descent = torch.optim.SGD(ratio.parameters(), LEARNING_RATE)
    ascent = torch.optim.SGD([*critic.parameters(), eta], LEARNING_RATE, maximize=True)
    for _ in range(PYTORCH_STEPS):
        pair = rng.integers(N_PAIRS)
        next_pair = rng.choice(N_PAIRS, p=successors[pair])
        first_pair = rng.choice(N_PAIRS, p=start)
        sample = methods.Sample(
            ratio=ratio(one_hot[pair]),
            f=critic(one_hot[pair]),
            f_next=critic(one_hot[next_pair]),
            f_first=critic(one_hot[first_pair]),
            eta=eta,
            gamma=GAMMA,
            lam=1.0,
        )
        methods.gradientdice_objective(sample).backward()
        for optimiser in (descent, ascent):
            optimiser.step()
            optimiser.zero_grad()


def learn_paper_methods() -> None:
    """Run each of the paper's three methods on the chain, with the defaults."""
    for method in method_registry.PAPER_METHODS:
        lk.learn(CHAIN, method)


def measure_update_speed() -> None:
    """Print the updates per second of `learn` and of the protocol, against the PyTorch loop."""
    pytorch_update = median_seconds(pytorch_loop) / PYTORCH_STEPS

    learn_seconds = median_seconds(learn_paper_methods, SHORT_CALL_REPEATS)
    learn_update = learn_seconds / (len(method_registry.PAPER_METHODS) * SEEDS * STEPS)
    print_row(
        "speed of `learn` on the chain ÷ speed of a PyTorch loop",
        pytorch_update / learn_update,
        at_least=20_000,
        details=(
            f"time per update: `learn` {learn_update * 1e9:.1f} ns, "
            f"the loop {pytorch_update * 1e6:.0f} µs"
        ),
    )

    protocol_seconds = median_seconds(lk.paper.protocol, repeats=3)
    protocol_update = protocol_seconds / (PROTOCOL_RUNS * STEPS)
    print_row(
        "speed of the paper's protocol ÷ speed of a PyTorch loop",
        pytorch_update / protocol_update,
        at_least=60_000,
        details=f"{protocol_seconds:.1f} s in total, or {protocol_update * 1e9:.1f} ns per update",
    )


def sweep_rates(method: Any = "gradientdice", **settings: Any) -> None:
    """Run a method on the chain at each of the paper's learning rates."""
    lk.sweep(CHAIN, method, lr=LEARNING_RATES, progress=False, **settings)


def peak_allocation(steps: int) -> int:
    """Return the most bytes that a small sweep of this many steps allocates at one time."""
    tracemalloc.start()
    lk.sweep(CHAIN, "gradientdice", lr=[0.01, 0.02], seeds=1, steps=steps, progress=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def measure_scaling() -> None:
    """Print how a sweep's time and memory grow with its size."""
    default_seconds = median_seconds(sweep_rates, SHORT_CALL_REPEATS)
    for name, default in (("seeds", SEEDS), ("steps", STEPS)):
        larger = {name: 10 * default}
        seconds = median_seconds(partial(sweep_rates, **larger))
        measure = f"time of a sweep with {10 * default:,} {name} ÷ time with {default:,}"
        print_row(measure, seconds / default_seconds, at_most=12)

    steps = 10 * STEPS
    growth = peak_allocation(10 * steps) / peak_allocation(steps)
    measure = f"peak allocated memory of a sweep with {10 * steps:,} steps ÷ memory with {steps:,}"
    print_row(measure, growth, at_most=1.1)


@lk.method
def own_gradientdice(s: methods.Sample) -> lk.Slopes:
    """Return GradientDICE's slopes, as a student would write them."""
    return lk.Slopes(
        ratio=s.gamma * s.f_next - s.f + s.lam * s.eta,
        f=-s.ratio - s.f,
        f_next=s.gamma * s.ratio,
        f_first=1 - s.gamma,
        eta=s.lam * (s.ratio - 1 - s.eta),
    )


def measure_own_method() -> None:
    """Print the time of a method from `lk.method`, against the same method built in."""
    calls = {"learn": partial(lk.learn, CHAIN), "sweep": sweep_rates}
    for name, call in calls.items():
        own = median_seconds(partial(call, own_gradientdice), SHORT_CALL_REPEATS)
        built_in = median_seconds(partial(call, "gradientdice"), SHORT_CALL_REPEATS)
        measure = f"time of your own method in `{name}` ÷ time of the built-in method"
        print_row(measure, own / built_in, at_most=2)


def measure_adam() -> None:
    """Print the time of runs with Adam, against the same runs with SGD."""
    taxi = lk.from_gymnasium(worlds.newest_version("Taxi"), np.full((500, 6), 1 / 6), 0.9)
    calls = {
        "`learn` on the tabular chain": partial(lk.learn, CHAIN, "gradientdice"),
        "`learn` on the linear chain": partial(lk.learn, CHAIN, "gradientdice", "linear"),
        "`learn` on Reacher": partial(lk.learn, lk.reacher(), "gradientdice"),
        "a sweep on the tabular chain": sweep_rates,
        "`learn` on Taxi's table of 3,000 pairs": partial(
            lk.learn, taxi, "gradientdice", seeds=4, steps=STEPS, lr=LEARNING_RATE
        ),
    }
    for name, call in calls.items():
        adam = median_seconds(partial(call, optimizer="adam"))
        sgd = median_seconds(call, SHORT_CALL_REPEATS)
        print_row(f"{name}: time with Adam ÷ time with SGD", adam / sgd, at_most=10)


def measure_taxi() -> None:
    """Print the time to read Gymnasium's Taxi and solve it."""
    taxi = worlds.newest_version("Taxi")
    uniform_policy = np.full((500, 6), 1 / 6)

    def read_and_solve() -> None:
        lk.solve(lk.from_gymnasium(taxi, uniform_policy, 0.9))

    seconds = median_seconds(read_and_solve, repeats=1)
    print_row("time of `from_gymnasium` and `solve` on Taxi", seconds, " s", at_most=10)


def main() -> None:
    measure_update_speed()
    measure_scaling()
    measure_own_method()
    measure_adam()
    measure_taxi()
