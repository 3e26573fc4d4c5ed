"""Multilayer perceptrons in torch, and how the inverse model and the classifier are trained."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from labkit.ope.estimators.soap import BETA_1, BETA_2, Soap
from labkit.tasks.reacher import HORIZON
from labkit.tasks.reacher.networks import Layers

LEARNING_RATE = 1e-2  # the peak. The rate then falls linearly to 0
WARM_UP_BATCHES = 100
WEIGHT_DECAY = 0.03
# Step t is drawn in proportion to this. Early steps are few, and a discount gives them the weight.
STEP_FREQUENCIES = (np.arange(HORIZON) + 5) ** -0.6


def make_mlp(
    inputs: int, widths: Sequence[int], outputs: int, activation: type[nn.Module]
) -> nn.Sequential:
    """Return a network with hidden layers of these widths."""
    model = nn.Sequential()
    for width in widths:
        model.extend([nn.Linear(inputs, width), activation()])
        inputs = width
    return model.append(nn.Linear(inputs, outputs))


def numpy_layers(model: nn.Sequential) -> Layers:
    """Return a copy of each linear layer's weight and bias, as NumPy arrays."""
    layers = []
    for layer in model:
        if isinstance(layer, nn.Linear):
            weight = layer.weight.detach().numpy().copy()
            bias = layer.bias.detach().numpy().copy()
            layers.append((weight, bias))
    return tuple(layers)


def draw_rows(n_episodes: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return a batch of row numbers, for episodes that lie one after another."""
    episodes = rng.integers(n_episodes, size=size)
    steps = rng.choice(HORIZON, size, p=STEP_FREQUENCIES / STEP_FREQUENCIES.sum())
    return HORIZON * episodes + steps


def train(model: nn.Module, next_loss: Callable[[], Tensor], batches: int, name: str) -> None:
    """Minimise the loss, with SOAP for the weight matrices and Adam for the biases."""
    matrices = [parameter for parameter in model.parameters() if parameter.ndim == 2]
    biases = [parameter for parameter in model.parameters() if parameter.ndim == 1]
    soaps = [Soap(matrix) for matrix in matrices]
    adam = torch.optim.Adam(biases, betas=(BETA_1, BETA_2))
    for batch in trange(batches, desc=name):
        rate = LEARNING_RATE * min((batch + 1) / WARM_UP_BATCHES, 1 - batch / batches)
        model.zero_grad()
        next_loss().backward()
        for matrix, soap in zip(matrices, soaps, strict=True):
            assert matrix.grad is not None
            soap.step(matrix.grad, rate)
            matrix.data *= 1 - rate * WEIGHT_DECAY
        adam.param_groups[0]["lr"] = rate
        adam.step()
