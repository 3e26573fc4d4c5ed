"""What one would use on Reacher in place of a learned ratio. Each gives a reward per step."""

import numpy as np
from scipy import linalg, special

from labkit._util.threads import serial_blas
from labkit.solvers.exact import solve
from labkit.tasks.base import Task
from labkit.tasks.reacher import Reacher, stored

BEHAVIOUR_STDS = (0.1, 0.2)  # of the noise in the logged episodes: see data/README.md


def history_weights(
    residuals: np.ndarray, std: float, behaviour_stds: tuple[float, ...]
) -> np.ndarray:
    """π's likelihood of each episode's actions up to step t, over the data's, as [episodes, steps].

    `residuals` are a − m(s), [episodes, steps, action size]. A whole episode comes from one of the
    equally likely behaviour policies, so the mixture is of histories, not of single actions.
    """
    squares = np.square(residuals, dtype=np.float64).sum(axis=-1)

    def log_likelihood(noise: float) -> np.ndarray:
        return np.cumsum(-squares / (2 * noise**2) - residuals.shape[-1] * np.log(noise), axis=1)

    mixture = special.logsumexp([log_likelihood(noise) for noise in behaviour_stds], axis=0)
    return np.exp(log_likelihood(std) - mixture + np.log(len(behaviour_stds)))


def importance_sampling(
    weights: np.ndarray, rewards: np.ndarray, gamma: float
) -> tuple[float, float]:
    """The per-decision estimate, and the one whose weights are normalised at each step."""
    share = gamma ** np.arange(rewards.shape[1])
    share = share / share.sum()
    weighted = (weights * rewards).mean(axis=0)
    return float(share @ weighted), float(share @ (weighted / weights.mean(axis=0)))


def least_squares_q(task: Task, features: str) -> float:
    """LSTD-Q's reward per step ρ, on features that span the constant.

    Q = ρ/(1−γ) + Xq, where Xq averages 0 over first pairs. Solving for ρ and q together keeps the
    system regular up to γ = 1, where it is the average-reward form.
    """
    design = task.feature_matrix(features)
    with serial_blas():
        moments, first = design.moments(task.gamma), design.total(task.mrp.start)
        system = np.block([[moments.A.T, moments.v[:, None]], [first, 0]])
        return float(linalg.lstsq(system, np.r_[moments.reward, 0])[0][-1])


def estimates(task: Reacher) -> dict[str, tuple[float, float | None]]:
    """Each baseline's estimate of `task.true_value`, and its ratio error if it has a ratio.

    Importance sampling is told the behaviour policies, which no other estimate here needs.
    """
    if not isinstance(task, Reacher):
        raise TypeError(f"task must be made by lk.reacher(), not {type(task).__name__}")
    arrays, policy, _ = stored()
    with serial_blas():
        residuals = arrays["actions"] - policy.mean(arrays["observations"][:, :-1])
    weights = history_weights(residuals, policy.std, BEHAVIOUR_STDS)
    per_decision, weighted = importance_sampling(weights, arrays["rewards"], task.gamma)
    limit = solve(task)
    return {
        "naive average": (task.naive_value, task.naive_error),
        "per-decision importance sampling": (per_decision, None),
        "weighted importance sampling": (weighted, None),
        "least-squares Q evaluation": (least_squares_q(task, "tailored"), None),
        "closed-form GradientDICE": (limit.value, limit.ratio_error),
    }
