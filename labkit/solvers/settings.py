"""The settings of one run: filled in from labkit/defaults.py, and checked."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labkit import defaults, method_registry
from labkit._util import checks, devices, memory
from labkit.defaults import RESERVED_NAMES, SETTING_NAMES
from labkit.method_registry import PAPER_METHODS, Method, MethodName
from labkit.methods import NONLINEARITIES
from labkit.solvers import rates
from labkit.tasks.base import Task, is_neural
from labkit.tasks.dataset import DatasetTask
from labkit.tasks.feature_matrix import FeatureMatrix

MAX_SEEDS = 1_000_000
MAX_BATCH_SIZE = 1_000_000
BYTES_PER_SEED = 2000  # at least this much goes to each seed's results
MAX_HISTORY_MEGABYTES = 500  # for one run
MAX_DEFAULT_SECONDS = 60
# Rough times on two cores. They only decide whether a run of the default length is refused.
SECONDS_PER_SAMPLE = 1.2e-8
SECONDS_PER_WEIGHT = 6e-10  # that the compiled solver reads or writes
SECONDS_PER_PLAIN_SAMPLE = 3e-5
SOLVERS = ("compiled", "plain")
OPTIMIZERS = ("sgd", "adam")


@dataclass(frozen=True, eq=False)
class Settings:
    """The arguments of `learn`, whose docstring says what each one means."""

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
    optimizer: str = "sgd"
    history: bool = False
    parameters: Mapping[str, float] = field(default_factory=dict)  # the method's own, by name

    @property
    def is_paper_method(self) -> bool:
        """Whether this is GradientDICE, GenDICE or DualDICE, with its usual nonlinearity."""
        return self.method.name in PAPER_METHODS and self.nonlinearity == self.method.nonlinearity

    def checkpoints(self) -> np.ndarray:
        """Return the steps at which the run is measured."""
        return np.linspace(0, self.steps, self.points).round().astype(np.int64)

    def work_per_step(self, matrix: FeatureMatrix) -> int:
        """Return about how many weights one step of one linear run reads or writes."""
        work = self.batch_size * 8 * matrix.entries_per_row  # four products, and four updates
        if self.ridge or self.method.projected:
            work += matrix.n_features
        if self.optimizer == "adam":
            work += 8 * matrix.n_features  # it reads and writes both moments of κ and of w
        return work

    def arguments(self) -> dict[str, Any]:
        """Return what to pass to `learn`, after the task, to make this run again."""
        arguments = vars(self) | {"method": MethodName.of(self.method), "seeds": list(self.seeds)}
        del arguments["parameters"]
        if self.recipe is None:
            del arguments["recipe"]
            del arguments["device"]
        if self.solver == "compiled":
            del arguments["solver"]
        if not self.history:
            del arguments["history"]
        return arguments | dict(self.parameters)


def rate_decay(t: Any, decay: float) -> Any:
    """Return the factor on the learning rates at step t, which may be an array of steps."""
    return (1 + t / defaults.DECAY_STEPS) ** -decay


def check_seeds(seeds: Any) -> tuple[int, ...]:
    """Return the seeds that a count, or a list of seeds, means."""
    if isinstance(seeds, str) or not np.iterable(seeds):
        count = checks.count("seeds", seeds)
        memory.check(f"{count:,} seeds", BYTES_PER_SEED * count, "Ask for fewer seeds.")
        return tuple(range(count))
    listed: list[int] = []
    for seed in seeds:
        listed.append(checks.count("each of seeds", seed, 0, 2**64 - 1))
        if len(listed) > MAX_SEEDS:
            raise ValueError(f"too large: seeds lists more than {MAX_SEEDS:,} seeds")
    if not listed:
        raise ValueError("seeds must be a count or a list of at least one seed, not an empty list")
    return tuple(listed)


def _check_recipe(method: Method, features: Any, solver: str, given: dict[str, Any]) -> str | None:
    """Return the recipe by which networks are trained, or None if the model is linear."""
    if not is_neural(features):
        for name, unset in (("recipe", None), ("device", "cpu")):
            if given.get(name, unset) != unset:
                raise ValueError(
                    f'{name}={given[name]!r} applies only to features="neural": pass that, or '
                    f"leave {name} out"
                )
        return None
    if method.projected:
        raise ValueError(
            f"method {method.name!r} projects linear weights, so it cannot take "
            'features="neural": use "gradientdice", or other features'
        )
    if solver == "plain":
        raise ValueError('solver="plain" steps linear weights, so it cannot take "neural"')
    return checks.choice("recipe", given.get("recipe", "default"), defaults.RECIPES)


def _defaults(
    task: Task, method: Method, features: Any, recipe: str | None, given: dict[str, Any]
) -> defaults.Defaults:
    if recipe == "paper":
        return defaults.LEARN["networks, the paper's recipe"]
    row = task.default_settings(features)
    if not row.is_derived:
        projected = row._replace(lr=defaults.PROJECTED_LR, decay=defaults.PROJECTED_DECAY)
        return projected if method.projected else row
    derived = {"lr", "steps", *rates.ALSO_DERIVED.get(method.name, ())}
    if derived <= given.keys():
        return row
    steps = checks.count("steps", given["steps"]) if "steps" in given else None
    row = rates.derive(task, features, row, steps)
    default_lr = row.method_lr_multipliers.get(method.name, 1) * row.lr
    lr = checks.number("lr (the learning rate)", given.get("lr", default_lr))
    multiplier = row.method_critic_multipliers.get(method.name, 1)
    if lr > default_lr and multiplier > 1:  # a quick critic is already as quick as is stable
        multiplier = max(1, multiplier * default_lr / lr)
        return row._replace(method_critic_multipliers={method.name: multiplier})
    return row


def _check_history(task: Task, settings: Settings) -> None:
    if isinstance(task, DatasetTask):
        raise ValueError(
            "history=True needs a finite task or its dataset, and not Reacher or a log"
        )
    n_numbers = len(settings.seeds) * settings.points * (2 * len(task.evaluation_rows) + 1)
    remedy = "Ask for fewer seeds or points."
    checks.size_limit(
        math.ceil(8 * n_numbers / 1e6), MAX_HISTORY_MEGABYTES, "MB of history", remedy
    )


def _refuse_if_slow(task: Task, settings: Settings) -> None:
    """Refuse a run whose length we chose, if it would keep the user waiting."""
    work = settings.work_per_step(task.feature_matrix(settings.features))
    step_seconds = SECONDS_PER_SAMPLE * settings.batch_size + SECONDS_PER_WEIGHT * work
    if settings.solver == "plain":
        step_seconds = SECONDS_PER_PLAIN_SAMPLE * settings.batch_size
    seconds = step_seconds * settings.steps * len(settings.seeds)
    if seconds > MAX_DEFAULT_SECONDS:
        raise ValueError(
            f"to converge on this task, {settings.method.label} needs about {settings.steps:,} "
            f"steps or more, which would take about {seconds / 60:,.0f} minute(s) for "
            f"{len(settings.seeds)} seed(s). lk.solve(task) gives GradientDICE's limit with no "
            "training. To train anyway, pass steps=, and perhaps fewer seeds=. Learning is slow if "
            "γ is near 1, if the policy visits pairs that are rare in the data, or if the features "
            "are small or badly scaled."
        )


def _learning_rates(
    method: Method, row: defaults.Defaults, given: dict[str, Any]
) -> tuple[float, float]:
    """Return the ratio's and the critic's rates. `lr` alone moves both, and keeps their ratio."""
    default_lr = row.method_lr_multipliers.get(method.name, 1) * row.lr
    lr = checks.number("lr (the learning rate)", given.get("lr", default_lr))
    critic_multiplier = row.method_critic_multipliers.get(method.name, row.critic_multiplier)
    critic_lr = checks.number("critic_lr", given.get("critic_lr", critic_multiplier * lr))
    return lr, critic_lr


def check_solver(solver: Any) -> str:
    """Return the name of the solver that a call's `solver` argument means."""
    return checks.choice("solver", solver or "compiled", SOLVERS)


def check_names(given: Iterable[str], chosen_methods: Iterable[Method]) -> None:
    """Refuse a name that is neither a setting nor a parameter of one of these methods."""
    parameters = [name for method in chosen_methods for name in method.parameters]
    known = dict.fromkeys([*parameters, *SETTING_NAMES])
    for name in given:
        if name not in known:
            raise TypeError(f"unknown setting {name!r}: choose from {', '.join(known)}")


def applicable(method: Method, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return these settings without the parameters that belong only to other methods."""
    names = {*SETTING_NAMES, *method.parameters}
    return {name: value for name, value in given.items() if name in names}


def check_parameter(name: str, value: Any) -> float:
    """Return the value of a method's parameter. A bool or an int keeps its type."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool) or (isinstance(value, float) and math.isinf(value)):
        return value  # infinity is the usual way to turn a limit off
    number = checks.number(name, value, low=-math.inf)
    return value if isinstance(value, int) else number


def _parameters(method: Method, given: dict[str, Any]) -> dict[str, float]:
    parameters = {}
    for name, default in method.parameters.items():
        if name not in RESERVED_NAMES:  # `lk.method` refuses those, but a plain function skips it
            parameters[name] = check_parameter(name, given.get(name, default))
    return parameters


def _default_optimizer(recipe: str | None) -> str:
    return "adam" if recipe and defaults.RECIPES[recipe].adam else "sgd"


def make_settings(
    task: Task, method: str | Method, given: dict[str, Any], will_run: bool = True
) -> Settings:
    """Return the checked settings. Any that is not given, or is None, takes its default."""
    solver = check_solver(given.get("solver"))
    method = method_registry.find(method, uncompiled=solver == "plain")
    check_names(given, [method])
    given = {name: value for name, value in given.items() if value is not None}

    features = task.check_features(given.get("features"), allow_neural=True)
    recipe = _check_recipe(method, features, solver, given)
    row = _defaults(task, method, features, recipe, given)
    values = row._asdict() | given

    lr, critic_lr = _learning_rates(method, row, given)
    steps = checks.count("steps", values["steps"])
    nonlinearity = given.get("nonlinearity", method.nonlinearity)
    optimizer = given.get("optimizer", _default_optimizer(recipe))
    radius = checks.number("radius", values["radius"])
    if radius == 0:
        raise ValueError("radius must be a finite number > 0, not 0")
    settings = Settings(
        method=method,
        features=features,
        lr=lr,
        critic_lr=critic_lr,
        lam=checks.number("lam (λ)", values["lam"]),
        ridge=checks.number("ridge", values["ridge"]),
        decay=checks.number("decay", values["decay"]),
        steps=steps,
        batch_size=checks.count("batch_size", values["batch_size"], high=MAX_BATCH_SIZE),
        seeds=check_seeds(values["seeds"]),
        nonlinearity=checks.choice("nonlinearity", nonlinearity, NONLINEARITIES),
        radius=radius,
        points=min(checks.count("points", values["points"], low=2), steps + 1),
        optimizer=checks.choice("optimizer", optimizer, OPTIMIZERS),
        recipe=recipe,
        device=devices.check_device(given.get("device", "cpu")) if recipe else "cpu",
        solver=solver,
        history=checks.boolean("history", given.get("history", False)),
        parameters=_parameters(method, given),
    )
    if settings.history:
        _check_history(task, settings)
    if row.is_derived and "steps" not in given and will_run:
        _refuse_if_slow(task, settings)
    return settings
