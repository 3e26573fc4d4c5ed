"""The values of each role, as arrays of numbers with a row for each step."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from labkit.ope.arrays import as_cells, to_array
from labkit.ope.codes import Words
from labkit.ope.columns import END_FLAG_ROLES, LABEL_ROLES, OBSERVATION_ROLES, Roles
from labkit.ope.observations import ColumnGroup

VECTOR_ROLES = (*OBSERVATION_ROLES, "actions")  # every other role has one entry for each step


def read_times(cells: np.ndarray) -> np.ndarray:
    """Return dates that are text as times. Text that pandas cannot read is returned as it is."""
    if cells.dtype != object:
        return cells
    try:
        with warnings.catch_warnings(action="ignore"):  # pandas tells which format it inferred
            times = pd.to_datetime(cells.ravel(), utc=True)
    except (ValueError, TypeError):
        return cells
    return times.tz_localize(None).to_numpy().reshape(cells.shape)


def _joint_labels(role: str, columns: Mapping[str, Any]) -> np.ndarray:
    """Return one number for each combination of the labels, in their order. It is NaN if one is."""
    cells = {name: as_cells(name, column) for name, column in columns.items()}
    if role == "time":
        cells = {name: read_times(column) for name, column in cells.items()}
    frame = pd.DataFrame({name: column.ravel() for name, column in cells.items()})
    numbers = frame.groupby(list(frame)).ngroup().to_numpy()
    return numbers.reshape(next(iter(cells.values())).shape)


def select(roles: Roles, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return each role's value. Several flags are joined by "or", and several labels together."""
    values = {}
    for role, keys in roles.keys.items():
        group = ColumnGroup({key: fields[key] for key in keys})
        if len(keys) == 1:
            values[role] = fields[keys[0]]
        elif role in END_FLAG_ROLES:
            flags = [np.asarray(to_array(key, np.atleast_1d(group[key]))) for key in keys]
            values[role] = np.max(flags, axis=0).reshape(np.shape(group[keys[0]]))
        elif role in LABEL_ROLES:
            values[role] = _joint_labels(role, group)
        else:
            values[role] = group
    return values


def read_column(role: str, name: str, value: Any, action_words: Words) -> np.ndarray:
    """Return the value of any role but the observations as an array."""
    if role == "time":
        return read_times(as_cells(name, value))
    if role in LABEL_ROLES:
        return as_cells(name, value)
    if isinstance(value, ColumnGroup):
        return np.stack([to_array(key, column) for key, column in value.items()], axis=-1)
    return to_array(name, value, action_words if role == "actions" else None)


def check_length(name: str, array: np.ndarray, n_steps: int, hint: str = "") -> None:
    """Refuse a column that does not have a row for each step."""
    if len(array) != n_steps:
        raise ValueError(
            f"{name} has {len(array):,} rows, but must have {n_steps:,} (one for each reward"
            f"{hint}): the shorter array has no row {min(n_steps, len(array)):,}"
        )


def check_column(role: str, name: str, array: np.ndarray, n_steps: int) -> np.ndarray:
    """Return the column with a row for each step. A column of single entries has shape (N,)."""
    hint = "; to pass separate episodes, put them in a list" if role == "observations" else ""
    check_length(name, array, n_steps, hint)
    if role in VECTOR_ROLES:
        return array
    if array.size != n_steps:
        raise ValueError(f"{name} must have shape (N,) or (N, 1), not {array.shape}")
    return array.ravel()
