"""The three stored networks: the policy, the inverse model and the reference's classifier.

They run in NumPy, so using them needs no torch. tools/reacher_data/ trains them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from labkit._util.arrays import ROWS_PER_JOB
from labkit.tasks.features.maps import Pairs
from labkit.tasks.reacher import arm

NOISES = (0.05, 0.1, 0.2)  # the standard deviations of the three policies' action noise
PRECISIONS = np.array([4, 1, 1 / 4], dtype=np.float32)  # 1 / noise², in units of the second
LAGS = np.arange(1, 7)  # the inverse model predicts the residuals of these many steps ago

Layers = tuple[tuple[np.ndarray, np.ndarray], ...]  # a weight matrix and a bias for each layer


def pack(prefix: str, layers: Layers) -> dict[str, np.ndarray]:
    """Return a network's arrays under the names that they have in the data file."""
    arrays = {}
    for i, (weight, bias) in enumerate(layers):
        arrays[f"{prefix}_weight_{i}"] = weight
        arrays[f"{prefix}_bias_{i}"] = bias
    return arrays


def unpack(prefix: str, arrays: Mapping[str, np.ndarray]) -> Layers:
    """Return the network that `pack` stored."""
    n_layers = sum(name.startswith(f"{prefix}_weight_") for name in arrays)
    return tuple(
        (arrays[f"{prefix}_weight_{i}"], arrays[f"{prefix}_bias_{i}"]) for i in range(n_layers)
    )


def _relu(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0)


def _silu(x: np.ndarray) -> np.ndarray:
    """Return x times its sigmoid. Written with tanh, it is quick and cannot overflow."""
    half = x / 2
    return half + half * np.tanh(half)


def _forward(
    layers: Layers, activation: Callable[[np.ndarray], np.ndarray], inputs: np.ndarray
) -> np.ndarray:
    """Return a multilayer perceptron's outputs for a matrix of inputs."""
    *hidden_layers, (last_weight, last_bias) = layers
    outputs = np.empty((len(inputs), len(last_bias)), dtype=np.float32)
    for begin in range(0, len(inputs), ROWS_PER_JOB):
        rows = slice(begin, begin + ROWS_PER_JOB)
        hidden = inputs[rows]
        for weight, bias in hidden_layers:
            hidden = activation(hidden @ weight.T + bias)
        outputs[rows] = hidden @ last_weight.T + last_bias
    return outputs


@dataclass(frozen=True, eq=False)
class GaussianActor:
    """A policy: a ReLU network's action m(s), plus Gaussian noise of standard deviation `std`."""

    layers: Layers = field(repr=False)
    std: float

    def mean(self, observations: ArrayLike) -> np.ndarray:
        """Return m(s) for one observation [10], or for a batch [..., 10]."""
        inputs = np.asarray(observations, dtype=np.float32)
        first_weight, _ = self.layers[0]
        size = first_weight.shape[1]
        if inputs.shape[-1:] != (size,):
            raise ValueError(f"observations must have shape [..., {size}], not {inputs.shape}")
        outputs = _forward(self.layers, _relu, inputs.reshape(-1, size))
        return np.tanh(outputs).reshape(*inputs.shape[:-1], outputs.shape[1])

    def __call__(
        self, observations: ArrayLike, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Return sampled actions, which are not clipped. By default, `np.random` draws them."""
        mean = self.mean(observations)
        generator: Any = np.random if rng is None else np.random.default_rng(rng)
        return mean + self.std * generator.standard_normal(mean.shape)


def state_inputs(pairs: Pairs) -> np.ndarray:
    """Return what the inverse model and the classifier see of each state, scaled to about ±1.

    Near the goal, small differences matter. The arcsinh magnifies those, and shrinks large values.
    """
    observations = pairs.observations
    goal = observations[:, arm.GOAL]
    speeds = observations[:, arm.SPEEDS]
    # Gymnasium's own offset lags slightly behind the angles, which could reveal the last action.
    offset = arm.joints(observations)[:, -1] - goal
    t = pairs.steps[:, None].astype(np.float32)
    columns = [
        *(observations[:, arm.COSINES], observations[:, arm.SINES], 8 * goal),
        *(speeds / 5, np.arcsinh(speeds), np.arcsinh(50 * offset)),
        *(4 * pairs.means, np.arcsinh(20 * pairs.means)),
        *(t / 25, np.log1p(t), np.minimum(t, 4)),
    ]
    return np.hstack(columns, dtype=np.float32)


def past_residuals(inverse_model: Layers, pairs: Pairs) -> np.ndarray:
    """Return the inverse model's guess at the residuals that led to each state, [n, 2 × lags]."""
    outputs = _forward(inverse_model, _silu, state_inputs(pairs))
    is_in_episode = pairs.steps[:, None] >= LAGS
    return NOISES[0] * outputs * is_in_episode.repeat(2, axis=1)


def logits_from(outputs: Any, precisions: Any = PRECISIONS) -> Any:
    """Return a logit for each policy, from the classifier's outputs. Both may be tensors.

    The first three outputs are free. The rest are a vector whose squared length lowers each logit,
    as the noise that led to a state lowers a Gaussian's log density.
    """
    free = outputs[:, : len(NOISES)]
    squared_length = (outputs[:, len(NOISES) :] ** 2).sum(1)
    return free - squared_length[:, None] * precisions / 2


def state_logits(classifier: Layers, pairs: Pairs) -> np.ndarray:
    """Return each policy's log density of each state, up to a term that they share, [n, 3]."""
    return logits_from(_forward(classifier, _silu, state_inputs(pairs)))
