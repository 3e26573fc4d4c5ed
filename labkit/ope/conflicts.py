"""Two columns whose names claim one role. Unless they say the same, the user must choose."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from labkit.ope.arrays import count_numbers, is_dict_like
from labkit.ope.columns import ID_ROLES, Roles, claimants, normalise

NEXT_STATE_ENDINGS = ("_", "'", "′")  # of names such as state_ and s'


def _say_the_same(role: str, first: Any, second: Any) -> bool:
    if is_dict_like(first) or is_dict_like(second):
        return first is second
    first = np.asarray(first)
    second = np.asarray(second)
    if first.shape == second.shape and first.ndim == 1:
        if role in ID_ROLES:  # only where they change matters
            return np.array_equal(first[1:] != first[:-1], second[1:] != second[:-1])
        if role in ("step", "time"):  # only where they fall matters
            return np.array_equal(first[1:] < first[:-1], second[1:] < second[:-1])
    return first.ravel().astype(str).tolist() == second.ravel().astype(str).tolist() or (
        first.dtype.kind in "biuf" and np.array_equal(first.ravel(), second.ravel())
    )


def _is_a_convention(chosen: str, other: str) -> bool:
    """Return whether libraries use both names, each with its own meaning."""
    if normalise(chosen) == normalise(other):
        return False
    is_nested = "/" in chosen + other or "." in other  # as in next/done and TimeLimit.truncated
    is_simulator_state = "obs" in chosen.lower() and "obs" not in other.lower()
    return is_nested or is_simulator_state


def check_conflicts(roles: Roles, fields: Mapping[str, Any]) -> list[str]:
    """Refuse two different columns for one role. Return a warning if one is only a letter."""
    taken = {key for keys in roles.stated.values() for key in keys}
    warnings = []
    for role, (chosen, *others) in claimants(
        tuple(n for n in roles.names if n not in taken)
    ).items():
        if roles.keys.get(role) != (chosen,):
            continue
        for other in others:
            is_per_episode = count_numbers(fields[other]) == 1 < count_numbers(fields[chosen])
            if is_per_episode or _is_a_convention(chosen, other):
                continue
            if _say_the_same(role, fields[chosen], fields[other]):
                continue
            changes = {"ignored": [*roles.stated.get("ignored", ()), other]}
            if role == "observations" and other.endswith(NEXT_STATE_ENDINGS):
                changes = {"next_observations": other}  # type: ignore[dict-item]
            message = (
                f"The columns {chosen} and {other} differ, and either could be the {role}. Say "
                f"what each one is. Check and edit this, and pass it:\n{roles.line(**changes)}"
            )
            # A letter beside a whole word is probably something else, such as an acceleration a.
            if not len(normalise(other)) == 1 < len(normalise(chosen)):
                raise ValueError(message)
            warnings.append(f"{chosen} was used. {message}")
    return warnings
