"""The two ways of training the networks, and the settings that suit each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    raw_inputs: bool  # the plain (s, a), not the task's prepared inputs
    normalised_start: bool  # τ ≡ 1 and f ≡ 0 from unit-scale layers, not τ ≈ 0 and f ≈ 0
    adam: bool  # Adam without momentum, not plain SGD
    annealed: bool  # the rates fall linearly to zero over the run
    averaged: bool  # τ is read from a running average of the weights
    eta_pace: float  # η's rate ÷ critic_lr: a lone number moves far less per step than a network
    critic_ridge: float  # the ridge on the critic ÷ ξ
    defaults: Mapping[str, Any]  # critic_pace is critic_lr ÷ lr


RECIPES = {
    "default": Recipe(
        raw_inputs=False,
        normalised_start=True,
        adam=True,
        annealed=True,
        averaged=True,
        eta_pace=10,
        critic_ridge=3,
        defaults={"lr": 2e-3, "steps": 8000, "batch_size": 128, "critic_pace": 2},
    ),
    "paper": Recipe(
        raw_inputs=True,
        normalised_start=False,
        adam=False,
        annealed=False,
        averaged=False,
        eta_pace=1,
        critic_ridge=0,
        defaults={"lr": 0.01, "steps": 1000, "batch_size": 128},
    ),
}
# Fewer points than a linear run has, because each one is a pass over the data.
SHARED = {"ridge": 0.0, "seeds": 5, "points": 21}
