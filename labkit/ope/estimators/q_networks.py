"""Fitting Q networks to a continuous log, and reading off their values and their features.

docs/estimates.md describes the recipe, under "Learned features". This module needs torch.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import linalg

from labkit import defaults
from labkit._util.devices import serial_torch
from labkit._util.threads import StopSignal
from labkit.ope.estimators.shared_fit import SharedFit, reward_offset
from labkit.ope.estimators.training import train_all
from labkit.solvers import sampling
from labkit.solvers.neural.ensemble import SILU, Ensemble, InitialParameters, Networks
from labkit.tasks.dataset import ContinuousDataset, DatasetTask
from labkit.tasks.features.maps import PairFunction, Pairs, whiten, whitening_matrix
from labkit.tasks.features.scales import Scales, mean_and_std

ENSEMBLE_SIZE = 2  # networks on one thread. It is fixed, so results do not depend on the cores.
INPUT_LIMIT = 4.0  # standard deviations; past this, an input grows only as its logarithm
Q_SCALE_STEPS = 3  # Q is measured in the rewards of 1/3 of the effective horizon, so it is near 1
MAX_STORED_NUMBERS = 50_000_000  # with more, the features are computed again at each pass
SUBSPACE_TOLERANCE = 1e-3  # a direction of a network's features this much weaker is rounding error

Layer = tuple[np.ndarray, np.ndarray]  # weights [networks, in, out] and biases [networks, 1, out]


class BellmanProblem(NamedTuple):
    """Q = reward + discount × Q at the successor, in units that make Q about 1."""

    inputs: np.ndarray  # [rows, size], float32
    rewards: np.ndarray  # [logged rows], float32
    sampler: sampling.Sampler
    discount: float
    q_bounds: tuple[float, float]  # Q at a successor is clipped to what the rewards allow
    unit: float  # the return that Q = 1 stands for


def _initial_parameters(n_inputs: int, rng: np.random.Generator) -> list[InitialParameters]:
    """Return an ensemble's start: uniform weights, as PyTorch's own layers have."""
    recipe = defaults.Q_NETWORKS
    sizes = [n_inputs, *[defaults.NETWORK_WIDTH] * recipe.hidden_layers, 1]
    weights = []
    biases = []
    for layer, (fan_in, fan_out) in enumerate(itertools.pairwise(sizes)):
        gain = recipe.first_layer_gain if layer == 0 else 1
        bound = gain / math.sqrt(fan_in)
        weights.append(rng.uniform(-bound, bound, (ENSEMBLE_SIZE, fan_in, fan_out)))
        biases.append(rng.uniform(-bound, bound, (ENSEMBLE_SIZE, 1, fan_out)))
    weights[-1] = weights[-1].mT  # `Networks` holds the output layer as one row
    return [
        InitialParameters(
            weights=[layer[i] for layer in weights],
            hidden_biases=[layer[i] for layer in biases[:-1]],
            output_bias=biases[-1][i].item(),
        )
        for i in range(ENSEMBLE_SIZE)
    ]


class QEnsemble(Ensemble):
    """Q networks that learn by semi-gradient TD(0), with no target network."""

    def __init__(self, problem: BellmanProblem, n_steps: int, rng: np.random.Generator) -> None:
        self._problem = problem
        self._n_steps = n_steps
        self._rng_state = sampling.state_of(sampling.make_rng(int(rng.integers(2**63))))
        initial = _initial_parameters(problem.inputs.shape[1], rng)
        with serial_torch():
            self._networks = Networks(initial, SILU, defaults.Q_NETWORKS.adam)

    def _inputs_of(self, rows: np.ndarray) -> torch.Tensor:
        # After a termination the row is one past the last. Any row will do there.
        return torch.from_numpy(self._problem.inputs.take(rows, axis=0, mode="clip"))

    def update(self, stop: StopSignal) -> None:
        problem = self._problem
        recipe = defaults.Q_NETWORKS
        samples = problem.sampler.draw(self._rng_state, ENSEMBLE_SIZE * recipe.batch_size)
        rows, next_rows, _ = samples.T.reshape(3, ENSEMBLE_SIZE, recipe.batch_size)
        continues = next_rows < len(problem.inputs)

        q_next, _ = self._networks.forward(self._inputs_of(next_rows))
        q_next = q_next.clamp(*problem.q_bounds)
        target = problem.rewards[rows] + problem.discount * q_next.numpy() * continues
        q_values, activations = self._networks.forward(self._inputs_of(rows))
        td_error = torch.from_numpy(target) - q_values

        # The loss is the mean squared TD error, and the rate follows a cosine decay.
        self._networks.backward(-2 * td_error / td_error.numel(), activations)
        decay = (1 + math.cos(math.pi * self.step / self._n_steps)) / 2
        self._networks.step(-decay * recipe.lr)

    def layers(self) -> list[Layer]:
        """Return the networks as NumPy arrays."""
        weights, biases = self._networks.parameters
        layers = [
            (weight.numpy(), bias.numpy()) for weight, bias in zip(weights, biases, strict=True)
        ]
        output_weights, output_biases = layers[-1]
        layers[-1] = (output_weights.mT, output_biases[..., :1])
        return layers


def train(problem: BellmanProblem, seed: int, progress: bool) -> list[Layer]:
    """Return the layers of all the trained networks."""
    recipe = defaults.Q_NETWORKS
    multiplier = math.sqrt(len(problem.rewards) / recipe.usual_log_size)
    n_steps = round(recipe.steps * np.clip(multiplier, 1, recipe.max_steps_multiplier))
    rngs = np.random.default_rng(seed).spawn(recipe.networks // ENSEMBLE_SIZE)
    ensembles = [QEnsemble(problem, n_steps, rng) for rng in rngs]
    train_all(ensembles, n_steps, "fitting Q networks", progress)

    layers = []
    for same_layer in zip(*(ensemble.layers() for ensemble in ensembles), strict=True):
        weights, biases = zip(*same_layer, strict=True)
        layers.append((np.concatenate(weights), np.concatenate(biases)))
    return layers


def _standardised_inputs(
    scales: Scales, action_mean: np.ndarray, action_std: np.ndarray, pairs: Pairs
) -> np.ndarray:
    """Return the state, the step if there is a horizon, and the action, all standardised."""
    actions = (scales.actions(pairs) - action_mean) / action_std
    inputs = np.hstack([scales.states(pairs), scales.steps(pairs), actions])
    return (INPUT_LIMIT * np.arcsinh(inputs / INPUT_LIMIT)).astype(np.float32)


def _last_hidden_layer(hidden_layers: Sequence[Layer], x: np.ndarray) -> np.ndarray:
    """Return each network's last hidden layer, [networks, n, width], computed in NumPy."""
    for weights, biases in hidden_layers:
        half = (x @ weights + biases) / 2
        x = half + half * np.tanh(half)  # SiLU, z · sigmoid(z), through the quicker function
    return x


def _with_constant(*columns: np.ndarray) -> np.ndarray:
    return np.hstack([*columns, np.ones((len(columns[0]), 1))])


def _joined_features(
    inputs_of: PairFunction, hidden_layers: Sequence[Layer], pairs: Pairs
) -> np.ndarray:
    """Return every network's last hidden layer side by side, and a constant."""
    return _with_constant(*_last_hidden_layer(hidden_layers, inputs_of(pairs)))


def _q_horizon(task: DatasetTask) -> float:
    """Return the effective horizon of the action values that the networks fit."""
    if task.is_average_reward:
        return 1 / (1 - defaults.Q_NETWORKS.average_reward_discount)
    return task.effective_horizon


def _bellman_problem(task: DatasetTask, inputs_of: PairFunction) -> BellmanProblem:
    steps = task.dataset.steps
    rewards = steps.rewards - reward_offset(task)
    horizon = _q_horizon(task)
    termination_rate = steps.terminated.mean()
    episode_length = 1 / termination_rate if termination_rate else np.inf
    typical_reward = np.sqrt(np.mean(rewards**2)) or 1
    unit = typical_reward * max(1, min(horizon / Q_SCALE_STEPS, episode_length))

    if task.is_average_reward:
        mrp = task.mrp
        discount = defaults.Q_NETWORKS.average_reward_discount
    else:  # a return stops at the episode's end, so no new episode follows it
        mrp = replace(task.mrp, termination=np.zeros_like(task.mrp.termination))
        discount = task.gamma
    return BellmanProblem(
        inputs=task.dataset.on_every_row(inputs_of).materialise(),
        rewards=(rewards / unit).astype(np.float32),
        sampler=sampling.make_sampler(mrp, task.gamma),
        discount=discount,
        q_bounds=(horizon / unit * min(rewards.min(), 0), horizon / unit * max(rewards.max(), 0)),
        unit=unit,
    )


def fit(task: DatasetTask, ridge: float | None, seed: int, progress: bool) -> SharedFit:
    """Train the Q networks, and return their action values with their hidden layers as features."""
    dataset = task.dataset
    assert isinstance(dataset, ContinuousDataset)
    action_mean, action_std = mean_and_std(dataset.scales.actions(dataset.sample))
    inputs_of = partial(_standardised_inputs, dataset.scales, action_mean, action_std)
    problem = _bellman_problem(task, inputs_of)
    *hidden_layers, (output_weights, output_biases) = train(problem, seed, progress)

    def q_of(pairs: Pairs) -> np.ndarray:
        hidden = _last_hidden_layer(hidden_layers, inputs_of(pairs))
        outputs = hidden @ output_weights + output_biases
        return outputs[..., 0].T.clip(*problem.q_bounds)

    q_values = problem.unit * dataset.on_every_row(q_of).materialise().astype(float).T

    features = whiten(
        partial(_joined_features, inputs_of, hidden_layers), dataset.sample, "learned"
    )
    matrix = dataset.feature_matrix(features)
    if matrix.n_features * dataset.n_rows <= MAX_STORED_NUMBERS:
        matrix.X.materialise()

    joined = features(dataset.sample)
    subspaces = []
    for hidden in _last_hidden_layer(hidden_layers, inputs_of(dataset.sample)):
        own = _with_constant(hidden)
        subspaces.append(linalg.orth(joined.T @ own @ whitening_matrix(own), SUBSPACE_TOLERANCE))

    if ridge is None:
        ridge = defaults.Q_NETWORKS.ridge / _q_horizon(task) ** 2
    return SharedFit(task, matrix, ridge, tuple(q_values), subspaces)
