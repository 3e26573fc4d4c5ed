"""Fitting the inverse model, which predicts from a state the noise that led to it.

It sees the logged episodes and the policy's mean action, and nothing else.
"""

import numpy as np
import torch
from torch import Tensor, nn

from labkit.tasks.features.maps import Pairs
from labkit.tasks.reacher import HORIZON
from labkit.tasks.reacher.arm import ACTION_SIZE
from labkit.tasks.reacher.networks import LAGS, NOISES, Layers, state_inputs
from tools.reacher_data.networks import draw_rows, make_mlp, numpy_layers, train

WIDTHS = (64, 64, 64)  # a larger network fits the log more closely, and new episodes no better
BATCH_SIZE = 512
N_OUTPUTS = len(LAGS) * ACTION_SIZE


def true_past_residuals(pairs: Pairs, rows: np.ndarray) -> Tensor:
    """Return the residuals before each row, as [rows, 2 × lags]. Before step 0 they are 0."""
    earlier_rows = rows[:, None] - LAGS
    residuals = pairs.actions[earlier_rows] - pairs.means[earlier_rows]
    residuals[pairs.steps[rows, None] < LAGS] = 0
    return torch.from_numpy(residuals.reshape(len(rows), N_OUTPUTS))


def fit_inverse_model(logged: Pairs, batches: int, rng: np.random.Generator) -> Layers:
    """Return a network from a state to the residuals before it, in units of the least noise."""
    torch.manual_seed(int(rng.integers(2**31)))
    inputs = torch.from_numpy(state_inputs(logged))
    model = make_mlp(inputs.shape[1], WIDTHS, N_OUTPUTS, nn.SiLU)

    def next_loss() -> Tensor:
        rows = draw_rows(len(inputs) // HORIZON, BATCH_SIZE, rng)
        targets = true_past_residuals(logged, rows) / NOISES[0]
        return nn.functional.mse_loss(model(inputs[rows]), targets)

    train(model, next_loss, batches, "fitting the inverse model")
    return numpy_layers(model)
