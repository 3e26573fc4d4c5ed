"""`learn` with its defaults, on finite tasks and discrete logs.

The rule in labkit/solvers/rates.py was tuned on `tasks(seed)` for seeds below 10.
"""

import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import labkit as lk
from benchmarks import worlds
from benchmarks.measure import print_row

GAMMAS = (0.5, 0.8, 0.9, 0.95, 0.99, 1)
SEEDS = range(100, 112)
OTHER_METHODS_SEEDS = 4


def random_mdp(rng: np.random.Generator, gamma: float) -> lk.Task:
    """Return an MDP of random size, branching, rewards and skew of its data."""
    n_states = int(rng.choice([3, 10, 30, 100]))
    n_actions = int(rng.integers(2, 5))
    transitions = np.zeros((n_states, n_actions, n_states))
    for state, action in np.ndindex(n_states, n_actions):
        # The next state in a ring is among these, so that every state can be reached.
        next_states = [(state + 1) % n_states, *rng.choice(n_states, rng.integers(1, 4))]
        np.add.at(transitions[state, action], next_states, rng.dirichlet([1] * len(next_states)))
    rewards = 10.0 ** rng.integers(-1, 3) * rng.normal(1, 1, (n_states, n_actions))
    policy = rng.dirichlet(np.full(n_actions, rng.choice([0.3, 3])), n_states)
    start = rng.dirichlet(np.full(n_states, 0.2))
    sampling = rng.lognormal(0, rng.choice([0, 0.5, 1]), (n_states, n_actions))
    return lk.finite_task(transitions, rewards, policy, start, gamma, sampling / sampling.sum())


def tasks(seed: int) -> Iterator[tuple[str, lk.Task, Any]]:
    """Yield one task of each kind, after the kind's name, and then its features."""
    rng = np.random.default_rng(seed)

    def gamma() -> float:
        return float(rng.choice(GAMMAS))

    name = rng.choice(["FrozenLake", "CliffWalking", "Taxi"], p=[0.5, 0.25, 0.25])
    env = worlds.newest_version(name)
    if name == "FrozenLake":
        env = gymnasium.make("FrozenLake-v1", desc=generate_random_map(4 + seed % 3, seed=seed))
    world = worlds.world_of(env)
    target = world.greedy(rng.choice([0, 0.1, 0.5]), 0.95)
    yield "toy-text tasks", lk.from_gymnasium(env, target, gamma()), None
    log = world.log(world.greedy(0.6, 0.95), 500, 100, rng)
    yield "toy-text logs", lk.logged_task(log, target, gamma()), None

    yield "random MDPs", random_mdp(rng, gamma()), None
    task = random_mdp(rng, gamma())
    n_pairs = task.policy.size
    columns = [
        np.ones(n_pairs),
        task.true_ratio / task.true_ratio.std(),
        *rng.normal(size=(3, n_pairs)),
    ]
    yield (
        "random MDPs with a feature array",
        task,
        4.0 ** rng.integers(3) * np.column_stack(columns),
    )

    world, behaviour, target = worlds.random_world(seed)
    log = world.log(behaviour, 300, 40, rng)
    horizon = rng.choice([None, 40], p=[0.75, 0.25])
    yield "logs of random MDPs", lk.logged_task(log, target, gamma(), horizon), None


class Outcome(NamedTuple):
    """What the default runs gave on one task."""

    seconds: float  # of GradientDICE's run, with the derivation of its settings
    ratio_error: float  # its distance from the limit ÷ that of no reweighting
    value_gap: float  # from the limit's value, as a share of it
    n_diverged: int  # seeds, of all the methods


def outcome(task: lk.Task, features: Any) -> Outcome | None:
    """Return what the default runs give, or None if they are refused."""
    start = time.perf_counter()
    try:
        run = lk.learn(task, "gradientdice", features)
    except ValueError as error:
        assert "steps=" in str(error), error
        return None
    seconds = time.perf_counter() - start
    limit = lk.solve(task, features)
    naive_distance = (limit.ratio - 1) ** 2 @ task.evaluation_weights
    others = lk.learn_all(
        {"task": task, "method": method, "features": features, "seeds": OTHER_METHODS_SEEDS}
        for method in ("gendice", "dualdice", "bestdice")
    )
    return Outcome(
        seconds,
        ratio_error=run.limit_distance.mean() / naive_distance,
        value_gap=abs(run.value[:, -1].mean() / limit.value - 1),
        n_diverged=sum(each.diverged.sum() for each in [run, *others]),
    )


def main() -> None:
    warnings.simplefilter("ignore")  # some of these logs lack pairs
    by_kind: dict[str, list[Outcome | None]] = {}
    for seed in SEEDS:
        for kind, task, features in tasks(seed):
            by_kind.setdefault(kind, []).append(outcome(task, features))
            print(seed, kind, task.gamma, by_kind[kind][-1], file=sys.stderr)
    for kind, outcomes in by_kind.items():
        seconds, ratio_errors, value_gaps, n_diverged = np.transpose(list(filter(None, outcomes)))
        print_row(
            f"{kind}: largest gap to the limit's value",
            100 * value_gaps.max(),
            "%",
            at_most=10,
            details=(
                f"{len(outcomes) - len(seconds)} of {len(outcomes)} refused; largest ratio error ÷ "
                f"naive {ratio_errors.max():.2f}; {n_diverged.sum():.0f} seeds diverged; median "
                f"{np.median(seconds):.1f} s, longest {seconds.max():.0f} s"
            ),
        )
