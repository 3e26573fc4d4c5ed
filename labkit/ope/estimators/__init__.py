"""The estimators of a policy's return on a log. interface.py says how one is called."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from labkit._util.display import function_name
from labkit.ope.estimators.closed_form import gradientdice
from labkit.ope.estimators.fitted_q import fitted_q
from labkit.ope.estimators.interface import Estimator
from labkit.ope.estimators.rollouts import model_rollouts


class Family(NamedTuple):
    """An estimator. Its estimates are relatives, so together they give one figure."""

    name: str
    estimator: Estimator
    votes: float = 1.0  # its weight, among families that are equally certain
    hidden_error: float = 0.0  # a standard deviation that no spread shows, as a share of the return
    is_benchmarked: bool = True  # whether its claims of precision have been checked


MODEL_NAME = "dynamics model"
# The model has most votes. On the problems that we tuned on, the errors of the two families that
# share the Q networks were often far larger than their spread suggested. The model's own
# estimates could agree and be a few per cent off.
FAMILIES = (
    Family("GradientDICE", gradientdice),
    Family("fitted Q", fitted_q),
    Family(MODEL_NAME, model_rollouts, votes=6, hidden_error=0.02),
)


def users_families(estimators: Any) -> tuple[Family, ...]:
    """Return a family for each function in a call's `estimators` argument."""
    if estimators is None:
        return ()
    if callable(estimators):
        estimators = [estimators]
    if isinstance(estimators, Mapping):
        named = [(str(name), function) for name, function in estimators.items()]
    elif isinstance(estimators, list | tuple):
        named = [(function_name(function), function) for function in estimators]
    else:
        raise TypeError(
            "estimators must be a list of functions, or a dict from names to functions, not "
            f"{type(estimators).__name__}"
        )

    taken = {family.name for family in FAMILIES}
    for name, function in named:
        if not callable(function):
            raise TypeError(
                f"each of estimators must be a function of (transitions, policy), not {function!r}"
            )
        if name in taken:
            raise ValueError(
                f"two estimators have the name {name!r}. Pass a dict from other names to yours."
            )
        taken.add(name)
    return tuple(Family(name, function, is_benchmarked=False) for name, function in named)
