"""The exercises of notebook 02."""

import itertools
from functools import partial
from typing import Any

import numpy as np

import labkit as lk
from labkit.course.answers import SEEDS, START_WEIGHT_HINT, exact_slider_rate
from labkit.exercises import MalformedAnswer, as_function, as_vector, define
from labkit.methods import Sample, gradientdice_slopes

# 2a. The best method at γ = 0.1

define(
    "2a",
    choices=["gradientdice", "gendice", "dualdice"],
    answer="dualdice",
    hints={
        "gradientdice": (
            "GradientDICE is best at γ = 0.5. "
            "Which other method learns faster when the factor 1 − γ is larger?"
        ),
        "gendice": (
            "At this learning rate GenDICE's ratio stays noisy, at any γ. Set γ = 0.1 and look."
        ),
    },
)


# 2b. GradientDICE's update with tabular features
#
# An update changes five parameters, and each gets its own hint. The test values all differ, so
# that different mistakes give different results.

TAU = np.array([1.3, -0.6, 2.1])
CRITIC = np.array([0.4, -0.7, 0.9])
ETA = 0.23
GAMMA = 0.8
LAM = 0.55
LR = 0.3
OLD_PARAMETERS = np.concatenate([TAU, CRITIC, [ETA]])
DISTINCT_PAIRS = (0, 1, 2)  # i, j and first
# With those pairs, the index in OLD_PARAMETERS of each parameter that the update changes.
UPDATED_INDICES = {"tau[i]": 0, "f[i]": 3, "f[j]": 4, "f[first]": 5, "eta": 6}


def _expected_changes(pairs: tuple[int, ...], tau: np.ndarray = TAU) -> np.ndarray:
    """Return how much the right update changes each parameter."""
    i, j, first = pairs
    sample = Sample(
        ratio=tau[i],
        f=CRITIC[i],
        f_next=CRITIC[j],
        f_first=CRITIC[first],
        eta=ETA,
        gamma=GAMMA,
        lam=LAM,
    )
    slopes = gradientdice_slopes(sample)
    tau_changes = np.zeros(len(TAU))
    tau_changes[i] -= LR * slopes.ratio
    critic_changes = np.zeros(len(CRITIC))
    critic_changes[i] += LR * slopes.f
    critic_changes[j] += LR * slopes.f_next
    critic_changes[first] += LR * slopes.f_first
    eta_change = LR * slopes.eta
    return np.concatenate([tau_changes, critic_changes, [eta_change]])


def _actual_changes(answer: Any, pairs: tuple[int, ...]) -> np.ndarray:
    """Return how much the student's update changes each parameter."""
    i, j, first = pairs
    update = as_function(answer)
    result = update(TAU.copy(), CRITIC.copy(), ETA, i, j, first, GAMMA, LAM, LR)
    new_parameters = as_vector(result)
    if new_parameters.shape != OLD_PARAMETERS.shape:
        raise MalformedAnswer("Return all three: tau, f, eta.")
    return new_parameters - OLD_PARAMETERS


def _describe_wrong_change(index: int, change: float) -> str:
    """Return the rest of a sentence that begins with the name of the parameter at `index`."""
    old_value = OLD_PARAMETERS[index]
    expected_changes = _expected_changes(DISTINCT_PAIRS)
    expected = expected_changes[index]
    new_tau = TAU + expected_changes[: len(TAU)]
    with_new_tau = _expected_changes(DISTINCT_PAIRS, tau=new_tau)[index]

    mistakes = [
        (0, "does not move"),
        (-expected, "moves the wrong way. τ does gradient descent, and f and η do gradient ascent"),
        (with_new_tau, "uses a τ that has already moved. Compute every slope from the old values"),
        (expected - old_value, "is replaced by its step. Add the step to the old value"),
        (expected + old_value, "is added to itself. After +=, write only the step"),
    ]
    factors = {"lr": LR, "γ": GAMMA, "1 − γ": 1 - GAMMA, "λ": LAM}
    for name, factor in factors.items():
        mistakes.append((expected / factor, f"lacks a factor {name}"))
    for name, factor in factors.items():
        mistakes.append((expected * factor, f"has an extra factor {name}"))

    for mistaken_change, description in mistakes:
        if np.isclose(change, mistaken_change):
            return description
    return "moves by the wrong amount. Compare it with its slope in the function by_hand"


def _judge_update(answer: Any) -> str:
    changes = _actual_changes(answer, DISTINCT_PAIRS)
    expected = _expected_changes(DISTINCT_PAIRS)
    hints = []
    for name, index in UPDATED_INDICES.items():
        if not np.isclose(changes[index], expected[index]):
            hints.append(f"{name} {_describe_wrong_change(index, changes[index])}.")
    if hints:
        return " ".join(hints)
    if not np.allclose(changes, expected):
        return "In tau, only the entry tau[i] should change."

    for pairs in itertools.product(range(len(TAU)), repeat=3):
        if not np.allclose(_actual_changes(answer, pairs), _expected_changes(pairs)):
            return (
                "Your update is right when i, j and first all differ, but they may be the same "
                "pair. Read the old values first, and add each step with +=."
            )
    return ""


define("2b", judge=_judge_update)


# 2c. A setting at which GenDICE diverges and GradientDICE does not


def _judge_only_gendice_diverges(answer: Any) -> str:
    if not isinstance(answer, dict) or set(answer) != {"gamma", "lr"}:
        raise MalformedAnswer('Answer in the form {"gamma": 0.3, "lr": 0.01}.')
    gamma, lr = as_vector([answer["gamma"], answer["lr"]])
    task = lk.boyan_chain(gamma)
    lr = exact_slider_rate(lr)

    run = lk.learn(task, "gradientdice", features="linear", lr=lr, seeds=SEEDS)
    if run.diverged.any():
        return (
            f"GradientDICE also diverges, on {run.diverged.sum()} of its {SEEDS} seeds. "
            "Try a smaller learning rate."
        )
    run = lk.learn(task, "gendice", features="linear", lr=lr, seeds=SEEDS)
    if run.diverged.sum() < SEEDS / 2:
        return (
            f"GenDICE diverges on {run.diverged.sum()} of its {SEEDS} seeds, which is less than "
            "half. Try a larger learning rate."
        )
    return ""


define("2c", judge=_judge_only_gendice_diverges)


# 2d. What the critic estimates


def _critic_target(
    tau: np.ndarray,
    d: np.ndarray,
    P: np.ndarray,
    start: np.ndarray,
    gamma: float,
    mistake: str = "",
) -> np.ndarray:
    occupancy = d * tau
    restart = start if mistake == "no 1 − γ" else (1 - gamma) * start
    inflow = gamma * (P if mistake == "no transpose" else P.T) @ occupancy
    residual = restart + inflow - occupancy
    return {"not divided": residual, "negated": -residual / d}.get(mistake, residual / d)


def _critic_target_input(rng: np.random.Generator) -> tuple:
    d, start, *P = rng.dirichlet(np.ones(5), size=7)
    return rng.uniform(0, 3, 5), d, np.array(P), start, rng.uniform(0.3, 0.95)


define(
    "2d",
    solution=_critic_target,
    inputs=_critic_target_input,
    hints={
        partial(_critic_target, mistake="no 1 − γ"): START_WEIGHT_HINT,
        partial(_critic_target, mistake="no transpose"): (
            "The inflow of a pair comes from the pairs before it. Do you need P, or its transpose?"
        ),
        partial(_critic_target, mistake="not divided"): "That is δ. Divide it by d.",
        partial(_critic_target, mistake="negated"): (
            "The sign is wrong. δ is what a pair should have, minus what it has."
        ),
    },
    general_hint="Begin with the estimated occupancy, d * tau.",
)


# 2e. The bias of a squared estimate

define(
    "2e",
    answer=4,
    hints={
        0: "The square of the mean is not the mean of the square. Compute both.",
        1: "That is the square of the true residual. Compare it with the mean of the square.",
        5: "That is the mean of the square. Subtract the square of the true residual.",
    },
    general_hint="The true residual is the mean of the two estimates.",
)


# 2f. What removes the rotation

define(
    "2f",
    choices=["larger", "smaller"],
    answer="smaller",
    hints={"larger": "The ratio then goes even further before the critic can stop it."},
)
