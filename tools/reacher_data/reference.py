"""Fitting the reference's classifier, and judging a ratio without knowing the true one."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from labkit.tasks.features.maps import Pairs
from labkit.tasks.reacher import HORIZON, GaussianActor
from labkit.tasks.reacher.networks import NOISES, PRECISIONS, Layers, logits_from, state_inputs
from labkit.tasks.reacher.reference import step_shares
from tools.reacher_data import inverse_model
from tools.reacher_data.networks import draw_rows, make_mlp, numpy_layers, train
from tools.reacher_data.rollouts import Rollouts, join, roll_out, take

WIDTHS = (128, 128, 128, 128)
BATCH_SIZE = 1024
N_OUTPUTS = len(NOISES) + 8  # see `logits_from`


def roll_out_each(policy: GaussianActor, episodes: int, rng: np.random.Generator) -> Rollouts:
    """Return this many episodes of each of the three policies, one policy after another."""
    return join([roll_out(replace(policy, std=noise), episodes, rng) for noise in NOISES])


def fit_classifier(examples: Pairs, share: float, batches: int, rng: np.random.Generator) -> Layers:
    """Return a network that predicts which policy reached a state.

    `examples` are the steps of `roll_out_each`. It learns from this share of their episodes.
    """
    torch.manual_seed(int(rng.integers(2**31)))
    rows_per_policy = len(examples.steps) // len(NOISES)
    n_episodes = round(share * rows_per_policy / HORIZON)
    n_inputs = state_inputs(take(examples, slice(1))).shape[1]
    # In training it also predicts the past residuals, which say far more than a label does.
    model = make_mlp(n_inputs, WIDTHS, N_OUTPUTS + inverse_model.N_OUTPUTS, nn.SiLU)
    noises = torch.tensor(NOISES)

    def next_loss() -> Tensor:
        labels = rng.integers(len(NOISES), size=BATCH_SIZE)
        rows = labels * rows_per_policy + draw_rows(n_episodes, BATCH_SIZE, rng)
        outputs = model(torch.from_numpy(state_inputs(take(examples, rows))))
        logits = logits_from(outputs[:, :N_OUTPUTS], torch.from_numpy(PRECISIONS))
        label_loss = nn.functional.cross_entropy(logits, torch.from_numpy(labels))
        residuals = inverse_model.true_past_residuals(examples, rows)
        residual_errors = (NOISES[0] * outputs[:, N_OUTPUTS:] - residuals) / noises[labels, None]
        return label_loss + residual_errors.square().mean()

    train(model, next_loss, batches, "fitting a classifier")
    *hidden_layers, (weight, bias) = numpy_layers(model)
    return (*hidden_layers, (weight[:N_OUTPUTS], bias[:N_OUTPUTS]))


def score(on_behaviour: np.ndarray, on_target: np.ndarray, gamma: float) -> float:
    """Return a ratio's mean squared error minus that of τ = 1, without knowing the true ratio.

    This is E_d[τ²] − 2E_π[τ] + 1, where E_π is discounted. The arguments are τ on whole episodes of
    the two kinds of policy.
    """
    mean_by_step = on_target.reshape(-1, HORIZON).mean(axis=0, dtype=float)
    mean_square = np.square(on_behaviour).mean(dtype=float)
    return float(mean_square - 2 * step_shares(gamma) @ mean_by_step + 1)
