"""Every default hyperparameter. docs/methods.md says how they were chosen.

A setting that the caller leaves out comes from the row of `LEARN` that fits the task and features.
"""

from collections.abc import Mapping
from typing import NamedTuple

SETTING_NAMES = (
    *("features", "lr", "critic_lr", "lam", "ridge", "decay", "steps", "batch_size", "seeds"),
    *("nonlinearity", "radius", "points", "recipe", "device", "solver", "optimizer"),
    "history",
)
# No parameter of a user's method can have these names. Calls, tables and panels use them.
RESERVED_NAMES = {
    *SETTING_NAMES,
    *("task", "method", "methods", "gamma", "n_jobs", "progress"),
    *("seed", "auc", "final", "value", "value_error", "naive_error", "diverged"),
    "pinned",
}


class Defaults(NamedTuple):
    """The default settings of `learn`. `solve` takes its ridge from here too."""

    lr: float  # GradientDICE's learning rate
    ridge: float  # ξ
    steps: int
    batch_size: int
    seeds: int
    points: int = 61  # checkpoints, at which a run is measured
    lam: float = 1.0  # λ; a log with terminations lowers it
    decay: float = 0.0  # a constant learning rate, as in the authors' code
    radius: float = 100.0  # of Projected GradientDICE's balls
    critic_multiplier: float = 1  # critic_lr ÷ lr
    # Some methods need other rates. By name: their lr ÷ the one above, and their critic_lr ÷ lr.
    method_lr_multipliers: Mapping[str, float] = {}
    method_critic_multipliers: Mapping[str, float] = {}
    is_derived: bool = False  # solvers/rates.py sets the rates, steps and radius from the task


# GenDICE and BestDICE square their output, so their steps grow with τ, and their rates are lower.
# On Reacher τ passes 100. There DualDICE's critic must grow as τ² does, and BestDICE's as τ does,
# so they need high rates.
# Networks have fewer checkpoints, because each one costs a pass over the data.
LEARN = {
    "Boyan's Chain": Defaults(lr=1 / 32, ridge=0.0, steps=30_000, batch_size=1, seeds=30),
    "finite task": Defaults(lr=0, ridge=0.0, steps=0, batch_size=1, seeds=30, is_derived=True),
    "Reacher, inverse model": Defaults(
        lr=1 / 16,
        decay=1.0,  # a constant rate is either too slow at γ = 0.9 or too noisy at γ = 0.5
        ridge=1e-6,
        steps=6000,
        batch_size=64,
        seeds=3,
        method_lr_multipliers={
            "gendice": 1 / 64,
            "dualdice": 1 / 64,
            "bestdice": 1 / 256,
            "projected": 1 / 2,
        },
        method_critic_multipliers={"gendice": 1 / 2, "dualdice": 2048, "bestdice": 64},
    ),
    "Reacher, tailored features": Defaults(
        lr=1 / 64,
        ridge=1e-6,
        steps=6000,
        batch_size=64,
        seeds=3,
        method_lr_multipliers={"gendice": 1 / 16, "dualdice": 1 / 64, "bestdice": 1 / 64},
        method_critic_multipliers={"dualdice": 1024, "bestdice": 64},
    ),
    "Reacher, random Fourier features": Defaults(
        lr=1 / 128,
        ridge=3e-4,  # gives a better ratio than a log's usual ridge, which suits the value
        steps=2000,
        batch_size=64,
        seeds=3,
        method_lr_multipliers={"gendice": 1 / 8, "dualdice": 1 / 32, "bestdice": 1 / 32},
        method_critic_multipliers={"dualdice": 512, "bestdice": 64},
    ),
    "discrete log": Defaults(lr=0, ridge=0.0, steps=0, batch_size=8, seeds=10, is_derived=True),
    "continuous log, or a feature function": Defaults(
        lr=1 / 512,
        ridge=1e-6,
        steps=2000,
        batch_size=64,
        seeds=3,
        method_lr_multipliers={"gendice": 1 / 8, "bestdice": 1 / 8},
    ),
    "networks": Defaults(
        lr=2e-3, ridge=0.0, steps=8000, batch_size=128, seeds=5, points=21, critic_multiplier=2
    ),
    "networks on Reacher": Defaults(
        lr=2e-3,
        ridge=3e-4,
        steps=8000,
        batch_size=128,
        seeds=5,
        points=21,
        critic_multiplier=3,
        method_lr_multipliers={"gendice": 1 / 4, "dualdice": 1 / 2},
        method_critic_multipliers={"gendice": 6},
    ),
    "networks, the paper's recipe": Defaults(
        lr=0.01, ridge=0.0, steps=1000, batch_size=128, seeds=5, points=21
    ),
}

DECAY_STEPS = 1000  # step t has size lr / (1 + t / DECAY_STEPS) ** decay

# Projected GradientDICE has these, unless the rates are derived from the task.
PROJECTED_LR = 1 / 8
PROJECTED_DECAY = 0.5


class Adam(NamedTuple):
    """The settings of the Adam optimiser, other than its rate."""

    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    # Adam has two usual forms: ε is added after the second moment's bias correction, or before it.
    epsilon_after_correction: bool = True


ADAM = Adam()  # for `optimizer="adam"`. These are PyTorch's defaults too


class Recipe(NamedTuple):
    """A way of training the ratio's and the critic's networks."""

    raw_inputs: bool  # the plain (s, a), and not the task's prepared inputs
    naive_start: bool  # start at τ ≡ 1 and f ≡ 0, and not at τ ≈ 0 and f ≈ 0
    adam: Adam | None  # None for plain SGD
    annealed: bool  # the rates fall linearly to zero over the run
    averaged: bool  # τ is read from a running average of the weights
    eta_multiplier: float  # η's rate ÷ critic_lr: one number moves far less per step than a network
    critic_ridge_multiplier: float  # the ridge on the critic ÷ ξ
    hidden_layers: int = 2


RECIPES = {
    "default": Recipe(
        raw_inputs=False,
        naive_start=True,
        adam=Adam(beta_1=0.0, epsilon_after_correction=False),
        annealed=True,
        averaged=True,
        eta_multiplier=10,
        critic_ridge_multiplier=3,
    ),
    "paper": Recipe(
        raw_inputs=True,
        naive_start=False,
        adam=None,
        annealed=False,
        averaged=False,
        eta_multiplier=1,
        critic_ridge_multiplier=0,
    ),
}
NETWORK_WIDTH = 64  # units in each hidden layer, of every network


class QNetworkDefaults(NamedTuple):
    """How `evaluate` fits action values on a continuous log. docs/estimates.md describes it."""

    lr: float = 5e-3
    adam: Adam = Adam()
    steps: int = 3500  # on a log of up to `usual_log_size` steps
    usual_log_size: int = 40_000  # past this, training grows as the square root of the log's size
    max_steps_multiplier: float = 3
    batch_size: int = 256
    networks: int = 4
    hidden_layers: int = 3
    first_layer_gain: float = 2.0  # on the range of its initial weights
    average_reward_discount: float = 0.99  # stands in for γ = 1, where Q would be infinite
    ridge: float = 1e-3  # on the networks' features, in units of 1 / (effective horizon)²


Q_NETWORKS = QNetworkDefaults()


class DynamicsModelDefaults(NamedTuple):
    """How `evaluate` fits its dynamics model. docs/estimates.md describes it."""

    lr: float = 6e-3
    epochs: int = 25  # passes over the log, within the next two limits
    min_steps: int = 1000
    max_steps: int = 4000
    batch_size: int = 256
    width: int = 96
    hidden_layers: int = 3


DYNAMICS_MODEL = DynamicsModelDefaults()
