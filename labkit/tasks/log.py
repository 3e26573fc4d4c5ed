"""Logged steps with continuous states and actions, as rows that the solvers can use."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from labkit import features
from labkit.tasks.actor import GaussianActor
from labkit.tasks.flow import Design, Flow, chunks
from labkit.threads import run_all, serial_blas

START_DRAWS = 8  # actions drawn at each first state, since there are few first states
WHITENING_ROWS = 25_000
OBSERVATION_GAIN = 0.2
EARLY_SPANS = (2, 8)  # in steps; a discounted ratio changes fastest at the start
RESIDUAL_WIDTHS, MEAN_WIDTHS = (1, 2), (0.5, 1, 2)  # of bumps, in units of the policy's noise


class Pairs(NamedTuple):
    observations: np.ndarray  # [rows, observation size]
    actions: np.ndarray  # [rows, action size]
    steps: np.ndarray  # [rows], counted from the start of the episode


@dataclass(frozen=True, eq=False)
class Log:
    """Rows in order: the logged pairs, their successors, first pairs, and held-out pairs."""

    flow: Flow
    pairs: Pairs
    residuals: np.ndarray  # each action less the policy's mean, in units of the policy's noise
    means: np.ndarray  # the policy's mean action, in the same units
    logged: int
    held_out: np.ndarray

    @cached_property
    def states(self) -> np.ndarray:
        """The observation and the step, standardised over the logged rows."""
        states = np.column_stack([self.pairs.observations, self.pairs.steps]).astype(np.float32)
        states -= states[: self.logged].mean(axis=0, dtype=np.float64)
        scale = states[: self.logged].std(axis=0, dtype=np.float64)
        states /= np.where(scale > 0, scale, 1)
        return states

    @cached_property
    def raw_inputs(self) -> np.ndarray:
        return np.column_stack([self.pairs.observations, self.pairs.actions]).astype(np.float32)

    @cached_property
    def network_inputs(self) -> np.ndarray:
        """The state, the residual and the policy's mean action, in shapes a small network can use.

        The mean action says how hard the policy is correcting, and so how far noise has pushed the
        state. The observation is turned down, or the networks learn the logged episodes by heart.
        """
        steps = self.pairs.steps[:, None].astype(np.float32)
        residuals, means = self.residuals.astype(np.float32), self.means.astype(np.float32)
        columns = [
            OBSERVATION_GAIN * features.REACH * np.tanh(self.states[:, :-1] / features.REACH),
            self.states[:, -1:],
            2 * (steps == 0),
            *(2 * np.exp(-steps / span) for span in EARLY_SPANS),
            residuals / 3,
            3 * np.tanh(means / 6),
        ]
        for vectors, widths in ((residuals, RESIDUAL_WIDTHS), (means, MEAN_WIDTHS)):
            squares = np.einsum("ij,ij->i", vectors, vectors)
            columns += [2 * np.exp(-squares / (2 * width**2)) for width in widths]
        return np.column_stack(columns).astype(np.float32, copy=False)

    @cached_property
    def linear(self) -> Design:
        """Waves over the state × bumps in the residual, and a constant, whitened."""
        rng = np.random.default_rng(0)
        frequencies = np.full(self.states.shape[1], features.OBSERVATION_FREQUENCY)
        frequencies[-1] = features.STEP_FREQUENCY
        waves = features.waves(frequencies, rng)
        sample = np.sort(rng.permutation(self.logged)[:WHITENING_ROWS])

        def raw(rows: Any) -> np.ndarray:
            products = features.crossed(
                features.tamed(waves(self.states[rows]) @ flat),
                features.bumps(self.residuals[rows]),
            )
            return np.column_stack([products, np.ones(len(products))])

        with serial_blas():
            flat = features.whitening(waves(self.states[sample]))
            examples = raw(sample)
            whitening = features.whitening(examples)
            constant = examples.mean(axis=0) @ whitening
        matrix = np.empty((len(self.states), len(constant)), dtype=np.float32)

        def fill(rows: np.ndarray) -> None:
            matrix[rows] = raw(rows) @ whitening

        run_all([lambda _, rows=rows: fill(rows) for rows in chunks(np.arange(len(matrix)))])  # type: ignore[misc]
        return Design(self.flow, matrix, constant)


def make_log(
    logged: Pairs,
    rewards: np.ndarray,
    next_observations: np.ndarray,
    policy: GaussianActor,
    horizon: int,
    held_out: Pairs,
) -> Log:
    """Draw the policy's actions at every successor and first state, once, and link the rows."""
    rng = np.random.default_rng(0)
    count, goes_on = len(rewards), logged.steps < horizon - 1
    onward = next_observations[goes_on]
    firsts = np.repeat(logged.observations[logged.steps == 0], START_DRAWS, axis=0)
    with serial_blas():
        parts = (
            logged,
            Pairs(onward, policy(onward, rng), logged.steps[goes_on] + 1),
            Pairs(firsts, policy(firsts, rng), np.zeros(len(firsts), dtype=int)),
            held_out,
        )
        pairs = Pairs(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
        means = policy.mean(pairs.observations)
        residuals = (pairs.actions - means) / policy.std
    _, end_onward, end_firsts, rows = np.cumsum([len(part.steps) for part in parts])

    def over(begin: int, end: int, values: Any) -> np.ndarray:
        vector = np.zeros(rows)
        vector[begin:end] = values
        return vector

    links = (np.flatnonzero(goes_on), np.arange(count, end_onward))
    flow = Flow(
        sampling=over(0, count, 1 / count),
        start=over(end_onward, end_firsts, 1 / len(firsts)),
        successors=sparse.csr_array((np.ones(len(onward)), links), shape=(rows, rows)),
        rewards=over(0, count, rewards),
        ending=over(0, count, ~goes_on),
        wait=np.zeros(rows),
    )
    return Log(flow, pairs, residuals, means / policy.std, count, np.arange(end_firsts, rows))
