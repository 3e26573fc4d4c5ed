"""The compiled solvers against a PyTorch loop, how they scale, and the closed form."""

import tracemalloc
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch

import labkit as lk
from benchmarks.measure import row, seconds
from labkit import methods
from labkit.paper import LEARNING_RATES

CHAIN = lk.boyan_chain(0.5)


def autograd_loop(steps: int) -> None:
    """GradientDICE one sample at a time, as it is usually run: linear layers and optimisers."""
    flow, rng, one_hot = CHAIN.mrp, np.random.default_rng(0), torch.eye(26)
    onward, eta = flow.successors.toarray(), torch.zeros(1, requires_grad=True)
    ratio, critic = (torch.nn.Linear(26, 1, bias=False) for _ in range(2))
    down = torch.optim.SGD(ratio.parameters(), 1 / 32)
    up = torch.optim.SGD([*critic.parameters(), eta], 1 / 32, maximize=True)
    for _ in range(steps):
        pair = rng.integers(26)
        pairs = (pair, rng.choice(26, p=onward[pair]), rng.choice(26, p=flow.start))
        critics = (critic(one_hot[each]) for each in pairs)
        sample = methods.Sample(ratio(one_hot[pair]), *critics, eta, 0.5, 1.0)
        methods.gradientdice_objective(sample).backward()
        for optimiser in (down, up):
            optimiser.step()
            optimiser.zero_grad()


@lk.method
def mine(s: methods.Sample) -> lk.Slopes:
    ratio, eta = s.gamma * s.f_next - s.f + s.lam * s.eta, s.lam * (s.ratio - 1 - s.eta)
    return lk.Slopes(ratio, -s.ratio - s.f, s.gamma * s.ratio, 1 - s.gamma, eta)


def traced_peak(**given: Any) -> int:
    tracemalloc.start()
    lk.sweep(CHAIN, "gradientdice", lr=[0.01, 0.02], seeds=1, progress=False, **given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    loop = seconds(lambda: autograd_loop(2000)) / 2000
    each = seconds(lambda: [lk.learn(CHAIN, m) for m in methods.PAPER_METHODS], 15) / 90 / 30_000
    behind = f"{each * 1e9:.1f} ns against {loop * 1e6:.0f} µs an update"
    row("chain updates per second ÷ the PyTorch loop's", loop / each, least=20_000, behind=behind)
    whole = seconds(lk.paper.protocol, 3)
    each = whole / 9720 / 30_000
    behind = f"{whole:.1f} s, or {each * 1e9:.1f} ns an update"
    row("the same for the paper's protocol", loop / each, least=60_000, behind=behind)

    sweep = partial(lk.sweep, CHAIN, lr=LEARNING_RATES, progress=False)
    base = seconds(lambda: sweep("gradientdice"), 15)
    for name, more in (("seeds", 300), ("steps", 300_000)):
        took = seconds(partial(sweep, "gradientdice", **{name: more}))
        row(f"a sweep's time with ten times the {name}", took / base, most=12)
    growth = traced_peak(steps=3_000_000) / traced_peak(steps=300_000)
    row("a sweep's peak allocation with ten times the steps", growth, most=1.1)
    for name, run in (("learn", partial(lk.learn, CHAIN)), ("sweep", sweep)):
        own, built_in = (seconds(partial(run, m), 15) for m in (mine, "gradientdice"))
        row(f"a reader's method in `{name}` ÷ the built-in one's time", own / built_in, most=2)

    taxi = gymnasium.make(max(name for name in gymnasium.registry if name.startswith("Taxi")))
    took = seconds(lambda: lk.solve(lk.from_gymnasium(taxi, np.full((500, 6), 1 / 6), 0.9)), 1)
    row("Taxi, `from_gymnasium` and `solve`", took, " s", most=10)
