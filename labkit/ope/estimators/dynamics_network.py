"""One network of the dynamics model, and its training. This module needs torch."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from labkit import defaults
from labkit._util.devices import serial_torch
from labkit._util.threads import StopSignal
from labkit.ope.estimators.soap import Soap
from labkit.solvers.neural.ensemble import Ensemble

MIN_LOG_STD = -6.0  # in standardised units; without a floor, the easiest rows take all the effort
MAX_LOG_STD = 5.0  # far from the log, a network's output could otherwise overflow
OUTPUT_GAIN = 0.1  # on the last layer's initial weights, so that it starts near the mean
WARM_UP_STEPS = 50
STEPS_PER_CHECK = 100  # on the held-out rows
MIN_SQUARED_ERROR = 1e-8  # a column that is constant has no error, whose logarithm is −∞


class Examples(NamedTuple):
    """Standardised transitions, as float32."""

    inputs: np.ndarray  # the state, the step if there is a horizon, and the action
    changes: np.ndarray  # s′ − s, or zeros if there is no s′
    rewards: np.ndarray
    continues: np.ndarray  # 1 if there is an s′
    terminates: np.ndarray  # both are 0 at the horizon, where neither is known

    def take(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(*(column[rows] for column in self))


class Prediction(NamedTuple):
    """What a network expects of a step, in standardised units. Tensors or arrays."""

    change: Tensor  # the mean of s′ − s
    log_std: Tensor  # of each entry of s′ − s
    reward: Tensor
    termination_logit: Tensor


def _termination_loss(prediction: Prediction, batch: Examples) -> Tensor:
    return functional.binary_cross_entropy_with_logits(
        prediction.termination_logit,
        torch.from_numpy(batch.terminates),
        weight=torch.from_numpy(batch.terminates + batch.continues),
    )


def _errors(prediction: Prediction, batch: Examples) -> tuple[Tensor, Tensor]:
    """Return the errors of the change, which are 0 where there is no s′, and of the reward."""
    continues = torch.from_numpy(batch.continues)[:, None]
    change_errors = (torch.from_numpy(batch.changes) - prediction.change) * continues
    return change_errors, torch.from_numpy(batch.rewards) - prediction.reward


def training_loss(prediction: Prediction, batch: Examples) -> Tensor:
    """Return the sum of the losses of the change, the reward and the termination."""
    change_errors, reward_errors = _errors(prediction, batch)
    std = prediction.log_std.exp()
    negative_log_likelihood = (change_errors / std).square() / 2 + prediction.log_std
    # Weighted by σ (β-NLL, with β = ½), or else the network would give up on the hard rows.
    weights = std.detach() * torch.from_numpy(batch.continues)[:, None]
    change_loss = (weights * negative_log_likelihood).mean(dim=0).sum()
    # Every reward has the same weight, so that rare ones count in full in the mean.
    reward_loss = (reward_errors.square().mean() + MIN_SQUARED_ERROR).sqrt()
    n_columns = change_errors.shape[1] + 1
    return (change_loss + reward_loss) / n_columns + _termination_loss(prediction, batch)


def held_out_loss(prediction: Prediction, batch: Examples) -> float:
    """Return the negative log-likelihood if each column has one σ, so that no row can dominate."""
    squared_errors = torch.column_stack(_errors(prediction, batch)).square().mean(dim=0)
    log_stds = (squared_errors + MIN_SQUARED_ERROR).log() / 2
    return float(log_stds.sum() + _termination_loss(prediction, batch))


def _initial_layers(examples: Examples, rng: np.random.Generator) -> list[np.ndarray]:
    """Return uniform weights. Each layer is one matrix, whose last row is the bias."""
    recipe = defaults.DYNAMICS_MODEL
    n_outputs = 2 * examples.changes.shape[1] + 2
    sizes = [examples.inputs.shape[1], *[recipe.width] * recipe.hidden_layers, n_outputs]
    layers = []
    for fan_in, fan_out in itertools.pairwise(sizes):
        bound = 1 / math.sqrt(fan_in)
        layers.append(rng.uniform(-bound, bound, (fan_in + 1, fan_out)))
    layers[-1] *= OUTPUT_GAIN
    termination_rate = (examples.terminates.sum() + 1) / len(examples.terminates)
    layers[-1][-1, -1] = math.log(termination_rate)
    return layers


def _forward(layers: list[Tensor], inputs: np.ndarray) -> Prediction:
    def linear(layer: Tensor, x: Tensor) -> Tensor:
        weights, bias = layer.split([len(layer) - 1, 1])
        return torch.addmm(bias, x, weights)

    hidden = functional.silu(linear(layers[0], torch.from_numpy(inputs)))
    for layer in layers[1:-1]:
        hidden = hidden + functional.silu(linear(layer, hidden))
    outputs = linear(layers[-1], hidden)
    state_size = outputs.shape[1] // 2 - 1
    change, raw_log_std, reward, logit = outputs.split([state_size, state_size, 1, 1], dim=1)
    log_std = MIN_LOG_STD + functional.softplus(raw_log_std - MIN_LOG_STD)
    return Prediction(change, log_std.clamp(max=MAX_LOG_STD), reward[:, 0], logit[:, 0])


class DynamicsNetwork(Ensemble):
    """A network that predicts with the weights that did best on the held-out rows."""

    def __init__(
        self, training: Examples, held_out: Examples, n_steps: int, rng: np.random.Generator
    ) -> None:
        self._training = training
        self._held_out = held_out
        self._n_steps = n_steps
        self._rng = rng
        with torch.inference_mode(False):
            self._layers = [
                torch.tensor(layer, dtype=torch.float32, requires_grad=True)
                for layer in _initial_layers(training, rng)
            ]
            self._optimisers = [Soap(layer) for layer in self._layers]
        self.best_layers = [layer.detach().clone() for layer in self._layers]
        self._best_loss = math.inf

    def update(self, stop: StopSignal) -> None:
        recipe = defaults.DYNAMICS_MODEL
        rows = self._rng.integers(len(self._training.rewards), size=recipe.batch_size)
        batch = self._training.take(rows)
        n_done = self.step + 1
        warm_up = min(1, n_done / WARM_UP_STEPS)
        decay = (1 + math.cos(math.pi * self.step / self._n_steps)) / 2
        with torch.inference_mode(False), torch.enable_grad():
            loss = training_loss(_forward(self._layers, batch.inputs), batch)
            gradients = torch.autograd.grad(loss, self._layers)
            for optimiser, gradient in zip(self._optimisers, gradients, strict=True):
                optimiser.step(gradient, recipe.lr * warm_up * decay)
        if n_done % STEPS_PER_CHECK == 0 or n_done == self._n_steps:
            self._keep_if_best()

    def _keep_if_best(self) -> None:
        loss = held_out_loss(_forward(self._layers, self._held_out.inputs), self._held_out)
        if loss < self._best_loss:
            self._best_loss = loss
            self.best_layers = [layer.detach().clone() for layer in self._layers]


def predict(networks: list[list[Tensor]], inputs: np.ndarray) -> list[np.ndarray]:
    """Return the fields of each network's `Prediction`, with the networks on the first axis."""
    with serial_torch():
        predictions = [_forward(layers, inputs) for layers in networks]
        return [torch.stack(field).numpy() for field in zip(*predictions, strict=True)]
