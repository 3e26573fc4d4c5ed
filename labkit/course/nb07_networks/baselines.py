"""Other estimators on Reacher, which notebook 07 compares with the networks.

Each estimates the target policy's value, as a reward per step.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

import labkit as lk

BEHAVIOUR_NOISES = (0.1, 0.2)


class Estimate(NamedTuple):
    value: float
    ratio_error: float | None = None  # None if the estimator has no density ratio


def _history_log_likelihoods(residuals: np.ndarray, std: float) -> np.ndarray:
    """Return the Gaussian log-likelihood of the actions up to each step, without its constant."""
    action_size = residuals.shape[-1]
    squared_sizes = np.square(residuals, dtype=np.float64).sum(axis=-1)
    per_step = -squared_sizes / (2 * std**2) - action_size * np.log(std)
    return np.cumsum(per_step, axis=1)


def history_weights(
    residuals: np.ndarray, target_std: float, behaviour_stds: tuple[float, ...]
) -> np.ndarray:
    """Return the importance weight of each episode's actions up to each step, [episodes, steps].

    `residuals` are the actions minus the policy's mean actions, [episodes, steps, action size].
    Each episode comes from one of the behaviour policies, which are equally likely. So the data's
    likelihood is a mixture over whole histories, not over single actions.
    """
    log_target = _history_log_likelihoods(residuals, target_std)
    log_behaviours = [_history_log_likelihoods(residuals, std) for std in behaviour_stds]
    log_mixture = special.logsumexp(log_behaviours, axis=0) - np.log(len(behaviour_stds))
    return np.exp(log_target - log_mixture)


def importance_sampling(
    weights: np.ndarray, rewards: np.ndarray, gamma: float
) -> tuple[float, float]:
    """Return the estimates of per-decision importance sampling and of its weighted form.

    The weighted form divides the weights of each step by their mean.
    """
    discounts = gamma ** np.arange(rewards.shape[1])
    discounts = discounts / discounts.sum()
    reward_by_step = (weights * rewards).mean(axis=0)
    per_decision = discounts @ reward_by_step
    weighted = discounts @ (reward_by_step / weights.mean(axis=0))
    return float(per_decision), float(weighted)


def least_squares_q(task: lk.Task, features: str) -> float:
    """Return the value ρ by least-squares temporal-difference learning of Q (LSTD-Q).

    The features X must be able to express a constant. We write Q = ρ/(1 − γ) + Xq, where Xq has
    mean 0 over the first pairs, and solve for q and ρ together. Then the equations have a solution
    even at γ = 1, where they are those of average-reward LSTD.
    """
    moments = lk.theory.moments(task, features)
    mean_first_features = lk.theory.moments(task.at(0), features).first
    bellman_rows = np.column_stack([moments.A.T, moments.v])
    zero_mean_row = np.append(mean_first_features, 0)
    matrix = np.vstack([bellman_rows, zero_mean_row])
    vector = np.append(moments.reward, 0)
    q_and_rho, *_ = linalg.lstsq(matrix, vector)
    return float(q_and_rho[-1])


def estimates(gamma: float) -> dict[str, Estimate]:
    """Return each baseline's estimate of Reacher's value at this γ, by the baseline's name.

    Importance sampling is given the behaviour policies. No other estimator here needs them.
    """
    task = lk.reacher(gamma, behaviour_noise=BEHAVIOUR_NOISES)
    episodes = task.episodes
    observations, actions, rewards = (
        np.array([episode[name] for episode in episodes])
        for name in ("observations", "actions", "rewards")
    )
    residuals = actions - task.policy.mean(observations[:, :-1])
    weights = history_weights(residuals, task.policy.std, BEHAVIOUR_NOISES)
    per_decision, weighted = importance_sampling(weights, rewards, gamma)
    limit = lk.solve(task)
    return {
        "naive average": Estimate(task.naive_value, task.naive_error),
        "per-decision importance sampling": Estimate(per_decision),
        "weighted importance sampling": Estimate(weighted),
        "least-squares Q evaluation": Estimate(least_squares_q(task, "inverse_model")),
        "closed-form GradientDICE": Estimate(limit.value, limit.ratio_error),
    }
