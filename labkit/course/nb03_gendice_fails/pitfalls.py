"""The calculations behind notebook 03 and the paper's §3: divergences, and the one-state example.

The example has one state and two actions. GenDICE has a spurious stationary point there: at
z = (0, 0), f = (0, 0) and η = −1 every gradient is zero, although the true ratio is (1, 1).
"""

import itertools

import numpy as np

import labkit as lk
from labkit.methods import NONLINEARITIES, Sample, gendice_objective, gradientdice_objective

OBJECTIVES = {"gendice": gendice_objective, "gradientdice": gradientdice_objective}
USUAL_NONLINEARITIES = {"gendice": "square", "gradientdice": "none"}
# Every sample of the one-state example, as (data pair, next pair, first pair). The samples are
# equally likely, so a batch of all eight gives the exact gradient.
ALL_SAMPLES = np.array(list(itertools.product(range(2), repeat=3)))
STATIONARY_CRITIC = (0.0, 0.0)  # f at the spurious stationary point
STATIONARY_ETA = -1.0  # η at the same point
ESCAPE_RATIO = 0.5  # a run has escaped once both ratios are halfway from 0 to the true ratio
MAX_OUTPUT = 1e30  # an output z this large has diverged, and is reported as NaN


def kl(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return the KL divergence Σ p log(p/q) over the last axis, without normalising p or q."""
    return np.sum(p * np.log(p / q), axis=-1)


def chi_square(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return the χ² divergence Σ (p − q)²/q over the last axis, without normalising p or q."""
    return np.sum((p - q) ** 2 / q, axis=-1)


def one_state_task() -> lk.Task:
    """Return the one-state example: γ = 1, and the data matches the policy, so τ* = (1, 1)."""
    return lk.finite_task(
        transitions=[[[1], [1]]], rewards=[[0, 0]], policy=[[0.5, 0.5]], start=[1], gamma=1
    )


def objective(method: str, ratio: np.ndarray, critic: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Return a method's objective E[J] on the one-state example, at λ = 1.

    `ratio` and `critic` have shape [..., 2], with an entry for each action. `eta` has shape [...].
    """
    pair, next_pair, first_pair = ALL_SAMPLES.T
    samples = Sample(
        ratio=ratio[..., pair],
        f=critic[..., pair],
        f_next=critic[..., next_pair],
        f_first=critic[..., first_pair],
        eta=eta[..., None],
        gamma=1.0,
        lam=1.0,
    )
    return OBJECTIVES[method](samples).mean(axis=-1)


def loss(method: str, ratio: np.ndarray) -> np.ndarray:
    """Return GradientDICE's or GenDICE's `objective`, maximised over the critic and η.

    The loss is inf where the objective has no maximum.
    """
    mean_ratio = ratio.mean(axis=-1, keepdims=True)
    best_eta = mean_ratio[..., 0] - 1
    # With one state, the flow into either action is the mean of the two ratios.
    flow_residual = mean_ratio - ratio
    if method == "gradientdice":
        return objective(method, ratio, flow_residual, best_eta)

    # GenDICE's term −τf²/4 bounds the critic only where τ > 0. If both ratios are 0, the critic
    # has no effect on the objective.
    has_maximum = (ratio > 0).all(axis=-1) | (ratio == 0).all(axis=-1)
    divisor = np.where(ratio > 0, ratio, 1.0)
    best_critic = 2 * flow_residual / divisor
    return np.where(has_maximum, objective(method, ratio, best_critic, best_eta), np.inf)


def trajectory(
    method: str, initial_z: tuple[float, float], lr: float, steps: int, exact: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Train on the one-state example, and return the outputs z and the ratios τ at every step.

    Both have shape [steps + 1, 2]. The critic and η start at their values at the spurious
    stationary point. Each step uses the exact gradient if `exact`, and otherwise one sample's.
    """
    (theta,) = lk.theory.sampled_paths(
        one_state_task(),
        method,
        lr=lr,
        steps=steps,
        points=steps + 1,
        seeds=1,
        start=[*STATIONARY_CRITIC, *initial_z, STATIONARY_ETA],
        batch=ALL_SAMPLES if exact else None,
    )
    z = theta[:, 2:4]  # θ = (f₁, f₂, z₁, z₂, η)
    z = np.where(abs(z) < MAX_OUTPUT, z, np.nan)
    ratios, _ = NONLINEARITIES[USUAL_NONLINEARITIES[method]].apply(z)
    return z, ratios


def escape_time(ratios: np.ndarray) -> float:
    """Return the first step at which both ratios reach `ESCAPE_RATIO`, or inf if they never do."""
    escaped = (ratios >= ESCAPE_RATIO).all(axis=1)
    return float(escaped.argmax()) if escaped.any() else np.inf
