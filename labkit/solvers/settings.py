"""The checked settings of one run."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit import methods
from labkit._util import checks, devices
from labkit.methods import NONLINEARITIES, PAPER_METHODS, Method
from labkit.results import Curves, Run
from labkit.solvers.neural import recipes
from labkit.tasks.base import Task, Truth

MOST_SEEDS, LARGEST_BATCH = 1_000_000, 1_000_000
SOLVERS = ("compiled", "plain")
DEFAULTS = {"lam": 1.0, "decay": 0.0, "radius": 100.0, "points": 61, "critic_pace": 1}


@dataclass(frozen=True, eq=False)
class Settings:
    method: Method
    features: Any  # a name, an array or a function
    lr: float
    critic_lr: float
    lam: float
    ridge: float
    decay: float
    steps: int
    batch_size: int
    seeds: tuple[int, ...]
    nonlinearity: str
    radius: float
    points: int
    recipe: str | None = None  # None unless the features are "neural"
    device: str = "cpu"
    solver: str = "compiled"

    @property
    def of_the_three(self) -> bool:
        """Whether this is GradientDICE, GenDICE or DualDICE, with its own nonlinearity."""
        return self.method.name in PAPER_METHODS and self.nonlinearity == self.method.nonlinearity

    def checkpoints(self) -> np.ndarray:
        """The steps at which a run is measured."""
        return np.linspace(0, self.steps, self.points).round().astype(np.int64)

    def arguments(self) -> dict[str, Any]:
        """What to pass to `learn`, after the task, to make this run again."""
        arguments = {**vars(self), "method": self.method.name, "seeds": list(self.seeds)}
        if self.recipe is None:
            del arguments["recipe"], arguments["device"]
        if self.solver == "compiled":
            del arguments["solver"]
        return arguments

    def joined(self, truth: Truth, parts: Iterable[Curves]) -> Run:
        """The run whose seeds gave these curves, as far as they go."""
        curves = Curves(*map(np.concatenate, zip(*parts, strict=True)))
        return Run(truth, self.arguments(), self.checkpoints()[: curves.value.shape[1]], *curves)


def seed_list(seeds: Any) -> tuple[int, ...]:
    if isinstance(seeds, str) or not np.iterable(seeds):
        count = checks.count("seeds", seeds)
        checks.memory(f"{count:,} seeds", 2000 * count, "Ask for fewer seeds.")
        return tuple(range(count))
    listed: list[int] = []
    for seed in seeds:
        listed.append(checks.count("each of seeds", seed, 0, 2**64 - 1))
        if len(listed) > MOST_SEEDS:
            raise ValueError(f"too large: seeds lists more than {MOST_SEEDS:,} seeds")
    if not listed:
        raise ValueError("seeds must be a count or a list of at least one seed, not an empty list")
    return tuple(listed)


def _recipe(method: Method, features: Any, given: dict[str, Any]) -> str | None:
    if isinstance(features, str) and features == "neural":
        if method.projected:
            raise ValueError(
                f"method {method.name!r} projects linear weights, so it cannot take "
                'features="neural": use "gradientdice", or other features'
            )
        return checks.choice("recipe", given.get("recipe", "default"), recipes.RECIPES)
    for name, unset in (("recipe", None), ("device", "cpu")):
        if given.get(name, unset) != unset:
            raise ValueError(
                f'{name}={given[name]!r} applies only to features="neural": pass that, or leave '
                f"{name} out"
            )
    return None


def _defaults(task: Task, method: Method, features: Any, recipe: str | None) -> dict[str, Any]:
    """The settings that suit the case. `critic_pace` is critic_lr ÷ an lr that is given."""
    if recipe is None:
        found = {**DEFAULTS, **task.suited(features), **method.defaults}
    else:  # a task has a say in our recipe, and none in the authors'
        suited = task.suited(features) if recipe == "default" else {}
        found = {**DEFAULTS, **recipes.SHARED, **recipes.RECIPES[recipe].defaults, **suited}
    pace, critic_pace = found.get("paces", {}).get(method.name, (1, found["critic_pace"]))
    return found | {"lr": pace * found["lr"], "critic_lr": critic_pace * pace * found["lr"]}


def make_settings(task: Task, method: str | Method, given: dict[str, Any]) -> Settings:
    """Fill in what is None from the method's and the task's defaults, and check everything."""
    solver = checks.choice("solver", given.get("solver") or "compiled", SOLVERS)
    method = methods.find(method, uncompiled=solver == "plain")
    known: Iterable[str] = [name for name in Settings.__annotations__ if name != "method"]
    for name in given.keys() - known:
        raise TypeError(f"unknown setting {name!r}: choose from {', '.join(known)}")
    given = {name: value for name, value in given.items() if value is not None}
    features = task.chosen(given.get("features"), "neural")
    if (recipe := _recipe(method, features, given)) and solver == "plain":
        raise ValueError('solver="plain" steps linear weights, so it cannot take "neural"')
    values = _defaults(task, method, features, recipe) | given
    lr = checks.number("lr (the learning rate)", values["lr"])
    if "lr" in given and "critic_lr" not in given:
        values["critic_lr"] = values["critic_pace"] * lr
    steps = checks.count("steps", values["steps"])
    radius = checks.number("radius", values["radius"])
    if radius == 0:
        raise ValueError("radius must be a finite number > 0, not 0")
    return Settings(
        method=method,
        features=features,
        lr=lr,
        critic_lr=checks.number("critic_lr", values["critic_lr"]),
        lam=checks.number("lam (λ)", values["lam"]),
        ridge=checks.number("ridge", values["ridge"]),
        decay=checks.number("decay", values["decay"]),
        steps=steps,
        batch_size=checks.count("batch_size", values["batch_size"], high=LARGEST_BATCH),
        seeds=seed_list(values["seeds"]),
        nonlinearity=checks.choice(
            "nonlinearity", values.get("nonlinearity", method.nonlinearity), NONLINEARITIES
        ),
        radius=radius,
        points=min(checks.count("points", values["points"], low=2), steps + 1),
        recipe=recipe,
        device=devices.checked(values.get("device", "cpu")) if recipe else "cpu",
        solver=solver,
    )
