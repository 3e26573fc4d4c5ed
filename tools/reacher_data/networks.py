"""The multilayer perceptrons behind the target policy and the reference ratio."""

from torch import nn

from labkit.tasks.reacher import Layers


def make_mlp(inputs: int, width: int, outputs: int, activation: type[nn.Module]) -> nn.Sequential:
    """Return a network with two hidden layers of `width` units."""
    return nn.Sequential(
        nn.Linear(inputs, width),
        activation(),
        nn.Linear(width, width),
        activation(),
        nn.Linear(width, outputs),
    )


def numpy_layers(model: nn.Sequential) -> Layers:
    """Return a copy of each linear layer's weight and bias, as NumPy arrays."""
    layers = []
    for layer in model:
        if isinstance(layer, nn.Linear):
            weight = layer.weight.detach().numpy().copy()
            bias = layer.bias.detach().numpy().copy()
            layers.append((weight, bias))
    return tuple(layers)
