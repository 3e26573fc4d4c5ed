"""The exercises of notebooks 01 to 05, which use Boyan's Chain, in the notebooks' order.

A solution's argument `mistake` makes one common mistake on purpose, for the hint that goes with it.
"""

import itertools
from functools import partial
from typing import Any

import numpy as np

from labkit import theory
from labkit.exercises.answers import MalformedAnswer, as_function, as_number, as_vector
from labkit.exercises.definitions import define
from labkit.lessons import pitfalls
from labkit.methods import Sample, gendice_slopes, gradientdice_slopes
from labkit.solvers.learning import learn
from labkit.tasks.boyan import boyan_chain

SEEDS = 30  # as in the panels, so that a check sees the runs that the student saw
SLIDER_RATES = 2 ** np.arange(-12, 0.25, 0.5)  # the positions of the learning rate's slider
START_WEIGHT_HINT = "The next pairs have the weight γ. What weight must the first pairs have?"


def _exact_slider_rate(lr: float) -> float:
    """Return the slider's rate that is displayed as `lr`, or `lr` itself if there is none.

    The slider displays three digits, and rounding can change how many seeds diverge.
    """
    for rate in SLIDER_RATES:
        displayed = float(f"{rate:.3g}")
        if displayed == lr:
            return float(rate)
    return lr


# 1a. How the ratio at state 12 changes with γ

define(
    "1a",
    choices=["rises", "falls", "stays"],
    answer="falls",
    hints={
        "rises": (
            "The policy is in state 12 only at the first step. "
            "How much weight does the first step have when γ is large?"
        ),
        "stays": (
            "The data's distribution does not depend on γ, but the policy's occupancy does. "
            "Move the γ slider and watch."
        ),
    },
)


# 1b. The value as a weighted mean over the data


def _reweighted_value(
    d: np.ndarray, ratio: np.ndarray, rewards: np.ndarray, mistake: str = ""
) -> float:
    mistaken_weights = {
        "no d": ratio,
        "uniform d": ratio / len(d),
        "averaged twice": d * ratio / len(d),
        "normalised ratio": ratio / ratio.sum(),
        "no ratio": d,
        "divided by the ratio": d / ratio,
    }
    weights = mistaken_weights[mistake] if mistake else d * ratio
    return weights @ rewards


def _reweighted_value_input(rng: np.random.Generator) -> tuple:
    d, occupancy = rng.dirichlet(np.ones(5), size=2)
    ratio = occupancy / d  # a true ratio, so that d * ratio sums to 1
    rewards = rng.normal(size=5)
    return d, ratio, rewards


define(
    "1b",
    solution=_reweighted_value,
    inputs=_reweighted_value_input,
    hints={
        partial(_reweighted_value, mistake="no d"): (
            "That is a sum over the pairs, not a mean over the data. "
            "How often does each pair appear in the data?"
        ),
        partial(_reweighted_value, mistake="uniform d"): (
            "That is right only if every pair appears equally often in the data. "
            "In the test inputs, d is not uniform."
        ),
        partial(_reweighted_value, mistake="averaged twice"): (
            "The product is right, but you have averaged twice: d already sums to 1."
        ),
        partial(_reweighted_value, mistake="normalised ratio"): (
            "That treats all pairs as equally common in the data. Use d too."
        ),
        partial(_reweighted_value, mistake="no ratio"): (
            "That is the mean reward of the data, with no reweighting. Use the ratio too."
        ),
        partial(_reweighted_value, mistake="divided by the ratio"): (
            "A pair with a large ratio should get more weight, not less."
        ),
    },
    general_hint="Which product gives the policy's occupancy of a pair?",
)


# 1c. The occupancy from the Bellman flow equation


def _occupancy(P: np.ndarray, start: np.ndarray, gamma: float, mistake: str = "") -> np.ndarray:
    # The equation is: occupancy = source + inflow @ occupancy.
    source = (1 - gamma) * start
    inflow = gamma * P.T
    identity = np.eye(len(P))
    match mistake:
        case "no transpose":
            inflow = gamma * P
        case "no 1 − γ":
            source = start
        case "no transpose and no 1 − γ":
            inflow = gamma * P
            source = start
        case "γ and 1 − γ swapped":
            inflow = (1 - gamma) * P.T
            source = gamma * start
        case "elementwise inverse":
            return (1 / (identity - inflow)) @ source
        case "ones for the identity":
            identity = np.ones_like(P)
        case "wrong sign":
            inflow = -inflow
        case "one iteration":
            return source + inflow @ start
    return np.linalg.solve(identity - inflow, source)


def _occupancy_input(rng: np.random.Generator) -> tuple:
    P = rng.dirichlet(np.ones(5), size=5)
    start = rng.dirichlet(np.ones(5))
    gamma = rng.uniform(0.3, 0.95)
    return P, start, gamma


TRANSPOSE_HINT = (
    "P[i, j] is the probability of going from pair i to pair j. "
    "At each pair, do you add up what flows in, or out?"
)
define(
    "1c",
    solution=_occupancy,
    inputs=_occupancy_input,
    hints={
        partial(_occupancy, mistake="no transpose"): TRANSPOSE_HINT,
        partial(_occupancy, mistake="no 1 − γ"): (
            f"The proportions are right, but your result does not sum to 1. {START_WEIGHT_HINT}"
        ),
        partial(_occupancy, mistake="no transpose and no 1 − γ"): (
            f"Your result does not sum to 1, and there is a second mistake. {TRANSPOSE_HINT}"
        ),
        partial(_occupancy, mistake="γ and 1 − γ swapped"): (
            "γ is the weight of the next pairs, and 1 − γ is the weight of the first pairs."
        ),
        partial(_occupancy, mistake="elementwise inverse"): (
            "For a matrix M, 1 / M divides entry by entry. It is not the inverse. "
            "Use np.linalg.solve."
        ),
        partial(_occupancy, mistake="ones for the identity"): (
            "For a matrix M, 1 - M subtracts every entry from 1. "
            "You need the identity matrix, np.eye(n)."
        ),
        partial(_occupancy, mistake="wrong sign"): (
            "Check the sign of the term that you moved to the other side."
        ),
        partial(_occupancy, mistake="one iteration"): (
            "That applies the equation only once. "
            "The occupancy appears on both sides, so you must solve for it."
        ),
    },
    general_hint="Move the terms with the occupancy to one side, and use np.linalg.solve.",
)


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
    task = boyan_chain(gamma)
    lr = _exact_slider_rate(lr)

    run = learn(task, "gradientdice", features="linear", lr=lr, seeds=SEEDS)
    if run.diverged.any():
        return (
            f"GradientDICE also diverges, on {run.diverged.sum()} of its {SEEDS} seeds. "
            "Try a smaller learning rate."
        )
    run = learn(task, "gendice", features="linear", lr=lr, seeds=SEEDS)
    if run.diverged.sum() < SEEDS / 2:
        return (
            f"GenDICE diverges on {run.diverged.sum()} of its {SEEDS} seeds, which is less than "
            "half. Try a larger learning rate."
        )
    return ""


define("2c", judge=_judge_only_gendice_diverges)


# 3a. A negative KL divergence

Q = np.array([0.4, 0.3, 0.2, 0.1])
KL_TO_BEAT = -0.35  # the panel's slider reaches −0.349, and the minimum is −1/e ≈ −0.368
FULL_MASS = 0.999  # a sum of 1, with room for rounding


def _judge_negative_kl(answer: Any) -> str:
    p = as_vector(answer)
    if len(p) != len(Q) or not (p > 0).all():
        return "p must be four positive numbers."
    kl = pitfalls.kl(p, Q)
    if kl < KL_TO_BEAT:
        return ""
    if p.sum() > FULL_MASS:
        return f"KL is {kl:.3f}. It cannot be negative while p sums to 1 or more."
    return f"KL is {kl:.3f}. Each term p log(p/q) has its own minimum. At which p is it?"


define("3a", judge=_judge_negative_kl)


# 3b. GenDICE from the start z = (0.5, 0)

define(
    "3b",
    choices=[0, 1, 2],
    answer="0",
    hints={
        "1": (
            "The second ratio is z₂², so the derivative with respect to z₂ has the factor 2z₂. "
            "What is that factor at this start?"
        ),
        "2": "For that, z₂ would have to move. Set this start in the panel, and look at the path.",
    },
)


# 3c. The derivative of GenDICE's objective with respect to z, where τ = z²


def _slope_in_z(
    z: float, f: float, f_next: float, eta: float, gamma: float, lam: float, mistake: str = ""
) -> float:
    sample = Sample(ratio=z * z, f=f, f_next=f_next, f_first=0.0, eta=eta, gamma=gamma, lam=lam)
    dJ_dtau = gendice_slopes(sample).ratio
    dtau_dz = 2 * z
    match mistake:
        case "no chain rule":
            dtau_dz = 1
        case "no 2":
            dtau_dz = z
        case "no f²/4":
            dJ_dtau += f**2 / 4
        case "f²/2 for f²/4":
            dJ_dtau -= f**2 / 4
        case "no λη":
            dJ_dtau -= lam * eta
        case "extra τ":
            dJ_dtau *= sample.ratio
        case "wrong sign":
            dJ_dtau = -dJ_dtau
    return dJ_dtau * dtau_dz


def _slope_in_z_input(rng: np.random.Generator) -> tuple:
    z, f, f_next, eta = rng.normal(size=4)
    gamma, lam = rng.uniform(0.2, 0.9, size=2)
    return z, f, f_next, eta, gamma, lam


define(
    "3c",
    solution=_slope_in_z,
    inputs=_slope_in_z_input,
    hints={
        partial(_slope_in_z, mistake="no chain rule"): (
            "That is the derivative with respect to τ. You also need dτ/dz."
        ),
        partial(_slope_in_z, mistake="no 2"): (
            "Your result is too small by a constant factor. Differentiate z² again."
        ),
        partial(_slope_in_z, mistake="no f²/4"): (
            "That is right for GradientDICE's J. Which other term of GenDICE's J has τ?"
        ),
        partial(_slope_in_z, mistake="f²/2 for f²/4"): (
            "One term is twice too large. In τf²/4, the variable is τ, not f."
        ),
        partial(_slope_in_z, mistake="no λη"): "The λ term also contains τ.",
        partial(_slope_in_z, mistake="extra τ"): (
            "J is linear in τ, so its derivative with respect to τ contains no τ."
        ),
        partial(_slope_in_z, mistake="wrong sign"): (
            "That is the direction of gradient descent. Return the derivative itself."
        ),
    },
    general_hint="List the terms of J that contain τ. Then apply the chain rule.",
)


# 4a. The limit with a ridge penalty and λ = 0

define(
    "4a",
    choices=["the true ratio", "zero", "not unique"],
    answer="zero",
    hints={
        "the true ratio": "With λ = 0, does any term of the loss require the mean of τ to be 1?",
        "not unique": (
            "That is true without a ridge penalty. "
            "With one, do all multiples of the true ratio have the same loss?"
        ),
    },
)


# 4b. A learning rate at which the mean update is stable and every sampled run diverges


def _judge_only_the_mean_is_stable(answer: Any) -> str:
    lr = _exact_slider_rate(as_number(answer))
    task = boyan_chain(gamma=0.9)
    lam = 4
    G, _ = theory.expected_update(task, lam=lam)
    if lr >= theory.largest_stable_rate(G):
        return "At that learning rate the mean is unstable too. Try a smaller one."
    run = learn(task, "gradientdice", lr=lr, lam=lam, seeds=SEEDS)
    if not run.diverged.all():
        stable_runs = SEEDS - run.diverged.sum()
        return (
            f"The mean is stable, but {stable_runs} of {SEEDS} sampled runs do not diverge. "
            "Try a larger learning rate."
        )
    return ""


define("4b", judge=_judge_only_the_mean_is_stable)


# 4c. The limit of linear GradientDICE


def _limit(
    A: np.ndarray,
    C: np.ndarray,
    v: np.ndarray,
    x0: np.ndarray,
    gamma: float,
    lam: float,
    mistake: str = "",
) -> np.ndarray:
    # The equation is: (AᵀC⁻¹A + λvvᵀ) w = (1 − γ)AᵀC⁻¹x₀ + λv.
    A_transpose = A.T
    C_inverse = np.linalg.inv(C)
    penalty_matrix = lam * np.outer(v, v)
    penalty_vector = lam * v
    source = (1 - gamma) * x0
    match mistake:
        case "no transpose":
            A_transpose = A
        case "no 1 − γ":
            source = x0
        case "no C":
            C_inverse = np.eye(len(C))
        case "C not inverted":
            C_inverse = C
        case "inner product":
            penalty_matrix = lam * (v @ v)
        case "no λv":
            penalty_vector = np.zeros_like(v)
    matrix = A_transpose @ C_inverse @ A + penalty_matrix
    vector = A_transpose @ C_inverse @ source + penalty_vector
    return np.linalg.solve(matrix, vector)


def _limit_input(rng: np.random.Generator) -> tuple:
    A, root = rng.normal(size=(2, 4, 4))
    C = root @ root.T + np.eye(4)  # positive definite, as the features' second moments are
    v, x0 = rng.normal(size=(2, 4))
    gamma, lam = rng.uniform(0.2, 0.9, size=2)
    return A, C, v, x0, gamma, lam


define(
    "4c",
    solution=_limit,
    inputs=_limit_input,
    hints={
        partial(_limit, mistake="no transpose"): (
            "The matrix that multiplies w should be symmetric, and yours is not. "
            "Remember that Aᵀ differs from A."
        ),
        partial(_limit, mistake="no 1 − γ"): (
            f"The matrix that multiplies w is right. {START_WEIGHT_HINT}"
        ),
        partial(_limit, mistake="no C"): (
            "Your answer does not use C. Solve the first row of Gθ + g = 0 for κ."
        ),
        partial(_limit, mistake="C not inverted"): (
            "Solve the first row of Gθ + g = 0 for κ again. Do you need C, or C⁻¹?"
        ),
        partial(_limit, mistake="inner product"): (
            "For a NumPy vector, v @ v.T is a single number. You need the matrix vvᵀ."
        ),
        partial(_limit, mistake="no λv"): "η is vᵀw − 1, not vᵀw. Where does the − 1 go?",
    },
    general_hint=(
        "Solve the first row of Gθ + g = 0 for κ, and the last row for η. "
        "Then substitute both into the middle row."
    ),
)


# 5a. The best learning rate by final error

define(
    "5a",
    choices=["smaller", "larger", "the same"],
    answer="smaller",
    hints={
        "larger": (
            "A larger learning rate leaves more noise at the end. "
            "Which of the two criteria depends more on that noise?"
        ),
        "the same": (
            "Only one of the two criteria penalises a slow start. "
            'Change "choose by", and watch the star.'
        ),
    },
)


# 5b. A paired bootstrap of the ratio of two mean errors


def _resampled_ratios(
    ours: np.ndarray, theirs: np.ndarray, picks: np.ndarray, mistake: str = ""
) -> np.ndarray:
    our_means = ours[picks].mean(axis=1)
    their_means = theirs[picks].mean(axis=1)
    match mistake:
        case "inverted":
            return their_means / our_means
        case "mean of ratios":
            return (ours / theirs)[picks].mean(axis=1)
        case "difference":
            return our_means - their_means
        case "wrong axis":
            return ours[picks].mean(axis=0) / theirs[picks].mean(axis=0)
        case "theirs not resampled":
            return our_means / theirs.mean()
    return our_means / their_means


def _resampled_ratios_input(rng: np.random.Generator) -> tuple:
    seeds = 5
    resamples = 7
    ours, theirs = rng.uniform(0.1, 2, size=(2, seeds))
    picks = rng.integers(seeds, size=(resamples, seeds))
    return ours, theirs, picks


define(
    "5b",
    solution=_resampled_ratios,
    inputs=_resampled_ratios_input,
    hints={
        partial(_resampled_ratios, mistake="inverted"): (
            "A result below 1 should mean that our error is the smaller one."
        ),
        partial(_resampled_ratios, mistake="mean of ratios"): (
            "A mean of ratios is not a ratio of means. Take each mean, then divide."
        ),
        partial(_resampled_ratios, mistake="difference"): (
            "Divide the two means. Do not subtract them."
        ),
        partial(_resampled_ratios, mistake="wrong axis"): (
            "You have one number for each seed, but you need one for each resample. "
            "A resample is a row of picks."
        ),
        partial(_resampled_ratios, mistake="theirs not resampled"): (
            "The other method's mean is uncertain too. Resample it with the same picks."
        ),
    },
    general_hint="ours[picks] has a row for each resample.",
)
