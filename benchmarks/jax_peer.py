"""The speed of `sweep` against the same runs in JAX. `make bench-jax` installs JAX and runs this.

As in the lab, all the runs of a seed share its samples, and the error is measured 61 times. JAX has
its default of 32-bit floats, where the lab has 64. Neither time includes compiling.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import labkit as lk
from benchmarks.measure import medians_in_turn, print_header, print_row
from labkit import method_registry, methods

GAMMA = 0.5
CHAIN = lk.boyan_chain(GAMMA)
N_PAIRS = 26
SEEDS = 30
BLOCKS = 60  # the error is measured after each
STEPS_PER_BLOCK = 500
METHODS = method_registry.find_all(method_registry.PAPER_METHODS)
RATES = {8: [1 / 32], 12: [2.0**-power for power in range(5, 13)]}  # by the target speed
MAX_DISAGREEMENT = 2  # between the two's errors. They draw different samples


def draw_block(key: Any) -> Any:
    """Return a block's data pairs, successors and first pairs. The chain's moves are not random."""
    next_states = jnp.asarray(CHAIN.transitions.argmax(axis=2).ravel())
    pair, next_action, first_state, first_action = jax.random.uniform(key, (4, STEPS_PER_BLOCK))
    p_short = CHAIN.policy[0, 0]
    pairs = (N_PAIRS * pair).astype(int)
    successors = 2 * next_states[pairs] + (next_action > p_short)
    firsts = 2 * (N_PAIRS // 2 * first_state).astype(int) + (first_action > p_short)
    return jnp.stack([pairs, successors, firsts], axis=1)


def update(method: Any, lr: Any, weights: Any, triple: Any) -> Any:
    """Return the tables and η after one sample."""
    w, kappa, eta = weights
    ratio, derivative = methods.NONLINEARITIES[method.nonlinearity].apply(w[triple[0]])
    f, f_next, f_first = kappa[triple]
    slopes = method.slopes(methods.Sample(ratio, f, f_next, f_first, eta, GAMMA, lam=1.0))
    w = w.at[triple[0]].add(-lr * derivative * slopes.ratio, mode="promise_in_bounds")
    critic_slopes = jnp.array([slopes.f, slopes.f_next, slopes.f_first])
    kappa = kappa.at[triple].add(lr * critic_slopes, mode="promise_in_bounds")
    return (w, kappa, eta + lr * slopes.eta), None


def one_run(method: Any, lr: Any, initial: Any, blocks: Any) -> Any:
    """Return one run's ratio error after each block."""

    def take_block(weights: Any, block: Any) -> Any:
        weights, _ = jax.lax.scan(partial(update, method, lr), weights, block)
        ratio, _ = methods.NONLINEARITIES[method.nonlinearity].apply(weights[0])
        return weights, jnp.mean((ratio - CHAIN.true_ratio) ** 2)

    _, errors = jax.lax.scan(take_block, (*initial, jnp.zeros(())), blocks)
    return errors


def one_seed(rates: Any, seed: Any) -> Any:
    """Return the errors of every method at every rate, as [methods, rates, blocks]."""
    keys = jax.random.split(jax.random.key(seed), BLOCKS + 1)
    bound = np.sqrt(2 / N_PAIRS)
    initial = jax.random.uniform(keys[0], (2, N_PAIRS), minval=-bound, maxval=bound)
    blocks = jax.vmap(draw_block)(keys[1:])
    each_method = [partial(one_run, method, initial=initial, blocks=blocks) for method in METHODS]
    return jnp.stack([jax.vmap(run)(rates) for run in each_method])


all_seeds = jax.jit(jax.vmap(one_seed, in_axes=(None, 0)))


def in_jax(rates: Sequence[float]) -> np.ndarray:
    """Return the mean final error of each method at each rate."""
    errors = all_seeds(jnp.array(rates), jnp.arange(SEEDS))
    return np.asarray(errors)[..., -1].mean(axis=0).ravel()


def in_the_lab(rates: Sequence[float]) -> np.ndarray:
    """Return what `in_jax` does, from `sweep`."""
    grid = lk.sweep(CHAIN, METHODS, lr=rates, progress=False)
    return np.array([run.ratio_error[:, -1].mean() for run in grid])


def main() -> None:
    print_header("jax")
    for target, rates in RATES.items():
        quotients = in_jax(rates) / in_the_lab(rates)
        assert np.all(abs(np.log(quotients)) < np.log(MAX_DISAGREEMENT)), quotients
        theirs, ours = medians_in_turn(partial(in_jax, rates), partial(in_the_lab, rates))
        print_row(
            f"{len(quotients) * SEEDS} runs: speed of `sweep` ÷ speed of JAX",
            theirs / ours,
            at_least=target,
            details=f"`sweep` {ours * 1000:.0f} ms, JAX {jax.__version__} {theirs * 1000:.0f} ms",
        )


if __name__ == "__main__":
    main()
