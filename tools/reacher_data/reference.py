"""The reference ratio at γ = 1, from a classifier that predicts which policy reached a state.

With the target policy π and the behaviour policies b, the ratio at step t is

    τ(s, a) = p_π(s | t) π(a | s) / mean over b of p_b(s | t) b(a | s).

The action densities are known Gaussians. The classifier's softmax gives the state densities p, up
to a common factor that cancels.
"""

import numpy as np
import torch
from scipy.special import expit, logsumexp
from torch import nn
from tqdm import trange

from labkit.lessons.baselines import BEHAVIOUR_STDS
from labkit.tasks.reacher import HORIZON, GaussianActor, Layers
from tools.reacher_data.networks import make_mlp, numpy_layers
from tools.reacher_data.rollouts import STATE_SIZE, Rollouts

INPUT_SIZE = STATE_SIZE + 1  # the state and the step
WIDTH = 64
BATCH_SIZE = 768
LEARNING_RATE = 3e-3
FINAL_RATE_FACTOR = 0.1  # for the last fifth of the batches


def _states_with_steps(rollouts: Rollouts) -> np.ndarray:
    """Return the classifier's inputs (s, t), as [episodes, 50, 11]."""
    states = rollouts.observations[:, :HORIZON]
    steps = np.arange(HORIZON, dtype=np.float32)
    step_column = np.broadcast_to(steps[:, None], (len(states), HORIZON, 1))
    return np.concatenate([states, step_column], axis=-1)


def fit_classifier(by_policy: list[Rollouts], batches: int, rng: np.random.Generator) -> Layers:
    """Return the layers of a network from (s, t) to a logit for each policy.

    `by_policy` has the same number of episodes of each policy, with the target policy first.
    """
    torch.manual_seed(int(rng.integers(2**31)))
    policies = len(by_policy)
    parts = [_states_with_steps(rollouts) for rollouts in by_policy]
    raw_inputs = np.concatenate(parts).reshape(-1, INPUT_SIZE)
    mean = raw_inputs.mean(axis=0)
    std = raw_inputs.std(axis=0)
    inputs = torch.from_numpy((raw_inputs - mean) / std)
    labels = torch.arange(policies).repeat_interleave(len(inputs) // policies)

    model = make_mlp(INPUT_SIZE, WIDTH, policies, nn.SiLU)
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.MultiStepLR(
        optimiser, milestones=[batches * 4 // 5], gamma=FINAL_RATE_FACTOR
    )
    for _ in trange(batches, desc="fitting the reference"):
        rows = torch.from_numpy(rng.integers(len(inputs), size=BATCH_SIZE))
        loss = nn.functional.cross_entropy(model(inputs[rows]), labels[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()

    # Move the standardisation into the first layer, so that the stored network takes raw inputs.
    first_layer, *later_layers = numpy_layers(model)
    weight, bias = first_layer
    raw_weight = weight / std
    raw_bias = bias - weight @ (mean / std)
    return ((raw_weight, raw_bias), *later_layers)


def _logits(classifier: Layers, inputs: np.ndarray) -> np.ndarray:
    hidden = inputs
    for weight, bias in classifier[:-1]:
        hidden = hidden @ weight.T + bias
        hidden *= expit(hidden)  # SiLU
    weight, bias = classifier[-1]
    return hidden @ weight.T + bias


def reference_ratio(classifier: Layers, target: GaussianActor, rollouts: Rollouts) -> np.ndarray:
    """Return the reference ratio at γ = 1 for every step of every episode, as [episodes, 50]."""
    logits = _logits(classifier, _states_with_steps(rollouts))
    residuals = rollouts.actions - target.mean(rollouts.observations[:, :HORIZON])
    squared_sizes = np.square(residuals).sum(axis=-1, keepdims=True)
    variances = np.square([target.std, *BEHAVIOUR_STDS])
    # Each policy's log density of (s, a), up to a common constant. The action has two dimensions.
    log_densities = logits - squared_sizes / 2 / variances - np.log(variances)
    log_target = log_densities[..., 0]
    log_data = logsumexp(log_densities[..., 1:], axis=-1, b=1 / len(BEHAVIOUR_STDS))
    return np.exp(log_target - log_data)


def score(on_behaviour: np.ndarray, on_target: np.ndarray) -> float:
    """Return a ratio's mean squared error minus that of τ = 1, without knowing the true ratio.

    This is E_d[τ²] − 2E_π[τ] + 1. The arguments are τ on episodes of the two kinds of policy.
    """
    return float(np.mean(on_behaviour**2) - 2 * np.mean(on_target) + 1)
