"""Training an ensemble of small networks at once, as batched matrix products.

Both `learn(..., features="neural")` and `evaluate`'s Q networks train through these classes. The
backward pass is written out, because autograd's bookkeeping would cost more than the arithmetic.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from labkit._util.devices import serial_torch
from labkit._util.threads import StopSignal
from labkit.defaults import NETWORK_WIDTH, Adam


class Activation(NamedTuple):
    forward: Callable[[Tensor], Tensor]  # may overwrite its input
    backward: Callable[[Tensor, Tensor], Tensor]  # from the output's gradient, and that input


def _relu_backward(gradient: Tensor, output: Tensor) -> Tensor:
    """Zero the gradient in place where the ReLU was off. A mask would take three passes."""
    return torch.ops.aten.threshold_backward.grad_input(gradient, output, 0, grad_input=gradient)


RELU = Activation(torch.relu_, _relu_backward)
SILU = Activation(torch.nn.functional.silu, torch.ops.aten.silu_backward)


class Parameters(NamedTuple):
    """A weight matrix and a bias for each layer, each [networks, rows, NETWORK_WIDTH].

    Equal widths keep each network's entries in whole SIMD blocks, so that its rounding does not
    depend on its neighbours. For that, the output layer's weights are one row, and its bias is the
    first entry of a row of zeros.
    """

    weights: Sequence[Tensor]
    biases: Sequence[Tensor]


class InitialParameters(NamedTuple):
    """The same for one network, with a plain number as the output's bias."""

    weights: Sequence[np.ndarray]
    hidden_biases: Sequence[np.ndarray]
    output_bias: float

    def arrays(self) -> list[np.ndarray]:
        output_bias = np.zeros((1, NETWORK_WIDTH))
        output_bias[0, 0] = self.output_bias
        return [*self.weights, *self.hidden_biases, output_bias]


class Activations(NamedTuple):
    """What the backward pass needs from the forward pass."""

    layer_inputs: list[Tensor]
    pre_activations: list[Tensor]


class Networks:
    """Multilayer perceptrons of one shape, each with one output, and their optimiser."""

    def __init__(
        self,
        initial: Sequence[InitialParameters],
        activation: Activation,
        adam: Adam | None,  # None for plain SGD
        device: str = "cpu",
    ) -> None:
        self._activation = activation
        self._adam = adam
        by_network = [network.arrays() for network in initial]
        stacked = [np.stack(arrays) for arrays in zip(*by_network, strict=True)]
        self._shapes = [array.shape for array in stacked]
        self._n_layers = len(stacked) // 2
        self._n_weights = sum(array.size for array in stacked[: self._n_layers])

        # All the parameters are one flat vector, so the optimiser takes few calls.
        flat = np.concatenate([array.ravel() for array in stacked], dtype=np.float32)
        self.flat = torch.tensor(flat, device=device)
        self.parameters = self.unflatten(self.flat)
        self._gradient = torch.zeros_like(self.flat)
        self._gradients = self.unflatten(self._gradient)
        self._first_moment = torch.zeros_like(self.flat)
        self._second_moment = torch.zeros_like(self.flat)
        self._n_updates = 0

    def unflatten(self, flat: Tensor) -> Parameters:
        """Return views of a flat vector, layer by layer."""
        parts = flat.split([math.prod(shape) for shape in self._shapes])
        views = [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]
        return Parameters(views[: self._n_layers], views[self._n_layers :])

    def by_network(self, flat: Tensor) -> np.ndarray:
        """Return a flat vector as a row for each network: its weights, and then its biases."""
        weights, biases = self.unflatten(flat)
        return torch.cat([*weights, *biases], dim=1).flatten(1).cpu().numpy()

    def forward(
        self, x: Tensor, parameters: Parameters | None = None
    ) -> tuple[Tensor, Activations]:
        """Return the outputs [networks, n] for inputs [networks, n, size], and the activations."""
        weights, biases = parameters or self.parameters
        activations = Activations(layer_inputs=[x], pre_activations=[])
        for layer in range(self._n_layers - 1):
            pre_activation = torch.bmm(x, weights[layer]).add_(biases[layer])
            x = self._activation.forward(pre_activation)
            activations.pre_activations.append(pre_activation)
            activations.layer_inputs.append(x)
        outputs = torch.bmm(weights[-1], x.mT)[:, 0] + biases[-1][:, 0, :1]
        return outputs, activations

    def backward(self, output_gradient: Tensor, activations: Activations) -> None:
        """Add to the stored gradient that of the sum of `output_gradient` × output."""
        weights = self.parameters.weights
        weight_gradients, bias_gradients = self._gradients
        weight_gradients[-1].baddbmm_(output_gradient[:, None], activations.layer_inputs[-1])
        bias_gradients[-1][:, 0, 0].add_(output_gradient.sum(1))
        gradient = output_gradient[:, :, None] * weights[-1]
        for layer in reversed(range(self._n_layers - 1)):
            gradient = self._activation.backward(gradient, activations.pre_activations[layer])
            weight_gradients[layer].baddbmm_(activations.layer_inputs[layer].mT, gradient)
            bias_gradients[layer].add_(gradient.sum(1, keepdim=True))
            if layer > 0:
                gradient = torch.bmm(gradient, weights[layer].mT)

    def add_ridge(self, ridge: float) -> None:
        """Add to the stored gradient that of (ξ/2)‖weights‖². The biases are not penalised."""
        self._gradient[: self._n_weights].add_(self.flat[: self._n_weights] * ridge)

    def step(self, rate: float) -> None:
        """Move along the stored gradient, and clear it. A negative rate descends."""
        self._n_updates += 1
        direction = self._gradient
        adam = self._adam
        if adam is not None:
            self._second_moment.lerp_(direction.square(), 1 - adam.beta_2)
            if adam.beta_1:
                direction.copy_(self._first_moment.lerp_(direction, 1 - adam.beta_1))
            # The bias corrections go into the rate and ε, which saves passes over the vectors.
            first_correction = 1 - adam.beta_1**self._n_updates
            second_correction = math.sqrt(1 - adam.beta_2**self._n_updates)
            epsilon = adam.epsilon
            if adam.epsilon_after_correction:
                epsilon *= second_correction
            direction /= self._second_moment.sqrt().add_(epsilon)
            rate *= second_correction / first_correction
        self.flat += direction.mul_(rate)
        self._gradient.zero_()


class Ensemble(ABC):
    """Networks that train together on one thread, and can pause after any step."""

    step = 0  # how many steps have been taken

    @abstractmethod
    def update(self, stop: StopSignal) -> None:
        """Take one step of training."""

    def train_until(self, step: int, stop: StopSignal) -> None:
        """Take steps until this many have been taken."""
        with serial_torch(), np.errstate(all="ignore"):  # divergence is a result, and not an error
            while self.step < step:
                stop.check()
                self.update(stop)
                self.step += 1
