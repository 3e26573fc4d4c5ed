"""The user's target policy, as a table of probabilities, checked against the log."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from labkit._util import checks
from labkit.ope.logs.arrays import Words, flatten_rows
from labkit.ope.logs.checks import refuse
from labkit.ope.logs.containers import with_keys
from labkit.ope.logs.transitions import Transitions

ROWS_PER_STATE_ID = 2  # a table with more rows than this for each id is not indexed by the ids


def first_id(role: str, transitions: Transitions, n_ids: int, table_name: str) -> int:
    """Return the id of a table's first row or column: 0, or 1 if only that fits the logged ids.

    `role` is "observations" for the rows, or "actions" for the columns.
    """
    ids = getattr(transitions, role)
    if ids.size != len(ids):
        raise ValueError(
            f"{role} has rows of shape {ids.shape[1:]}, but a policy table needs one id in each "
            "row, so this cannot be a table over these states. Pass the policy as a function."
        )
    ids = ids.ravel()
    is_coded = role == "actions" and transitions.action_code is not None
    first = 1 if ids.min() >= 1 and ids.max() == n_ids and not is_coded else 0
    is_invalid = (ids < 0) | (ids >= first + n_ids) | (ids % 1 != 0)
    if is_invalid.any():
        position = int(is_invalid.argmax())
        index = transitions.observation_index[position] if role == "actions" else position
        raise ValueError(
            f"{transitions.describe_entry(role, index)} is {ids[position]}, but with {table_name} "
            f"the ids must be whole numbers from 0 to {n_ids - 1}, or from 1 to {n_ids}"
        )
    if first == 1:
        transitions.reading.assumed.append(f"The {role}' ids start at 1.")
    return first


def _replace_unused_rows(table: np.ndarray, used_rows: np.ndarray) -> None:
    """Overwrite the rows of states that were never logged, so that no error is about them."""
    is_used = np.zeros(len(table), dtype=bool)
    is_used[used_rows] = True
    holds_logarithms = table[is_used].max() <= 0 and table[is_used].min() < 0
    if holds_logarithms:
        table[~is_used] = 0  # so that the error can still say that these are log-probabilities
    else:
        table[~is_used] = 1 / table.shape[1]


def _as_frame(policy: Any) -> pd.DataFrame | None:
    """Return a policy that has labels as a data frame, or else None."""
    columns = with_keys(policy)
    if columns is not policy:
        return pd.DataFrame(columns)
    if isinstance(policy, Mapping):
        return pd.DataFrame.from_dict(dict(policy), orient="index").fillna(0)
    return policy if isinstance(policy, pd.DataFrame) else None


def _state_labels(transitions: Transitions, examples: np.ndarray) -> pd.Index:
    """Return the states of these observations, as the user knows them."""
    observations = transitions.observations[examples]
    parts = transitions.layout.split(observations) if transitions.layout.has_words else {}
    arrays = parts.values() or [observations]
    columns = [column for array in arrays for column in flatten_rows(array).T]
    return pd.Index(columns[0]) if len(columns) == 1 else pd.MultiIndex.from_arrays(columns)


def _action_labels(transitions: Transitions, action_ids: np.ndarray) -> pd.Index:
    code = transitions.action_code
    return pd.Index(code.decode(action_ids) if isinstance(code, Words) else action_ids)


def _as_numbers(labels: pd.Index) -> pd.Index:
    """Return labels such as "2", from a file's header, as numbers. Others stay as they are."""
    if labels.nlevels > 1:
        return labels
    numbers = pd.to_numeric(labels, errors="coerce")
    return labels if numbers.hasnans else numbers


def _positions_by_label(axis: str, labels: pd.Index, logged: pd.Index) -> np.ndarray | None:
    """Return where each logged state or action is among a frame's labels.

    Return None if the log has ids and the labels are not those ids, so that positions must serve.
    """
    labels = _as_numbers(labels)
    are_ids = logged.nlevels == 1 and logged.dtype.kind in "biuf"
    logged = _as_numbers(logged)
    if not labels.is_unique:
        raise ValueError(
            f"policy has the label {labels[labels.duplicated()][0]!r} twice in its {axis}"
        )
    positions = np.full(len(logged), -1)
    if labels.nlevels == logged.nlevels:
        positions = labels.get_indexer(logged)
    if (positions >= 0).all():
        return positions
    is_a_count = labels.dtype.kind in "iu" and (np.diff(labels) == 1).all() and labels[0] in (0, 1)
    if are_ids and (is_a_count or labels.dtype.kind not in "iuf"):
        return None
    absent = logged[positions < 0].tolist()[0]
    raise ValueError(
        f"policy has no label {absent!r} in its {axis}, which begins {labels[:3].tolist()}. Its "
        "index must name every logged state, and its columns every logged action."
    )


def _check_is_by_state(n_rows: int, transitions: Transitions) -> None:
    largest_id = transitions.observations.max()
    has_row_per_step = n_rows in (len(transitions.source_rows), transitions.source_rows.max() + 1)
    if has_row_per_step and n_rows > ROWS_PER_STATE_ID * (largest_id + 1.0):
        message = (
            f"The policy table has {n_rows:,} rows, one for each logged step, but the largest "
            f"state id is {largest_id:g}, so it cannot be a table over these states. Give a table "
            "with one row for each state, or a function that returns probabilities."
        )
        refuse("policy_table", message, transitions.skip_checks)


def _check_ids_start_alike(transitions: Transitions, first_ids: dict[str, int]) -> None:
    no_id_is_zero = transitions.observations.min() >= 1 and transitions.actions.min() >= 1
    if no_id_is_zero and set(first_ids.values()) == {0, 1}:
        from_one = "states" if first_ids["observations"] == 1 else "actions"
        other = "actions" if from_one == "states" else "states"
        message = (
            f"The {from_one}' ids start at 1. The {other}' may too, but would be read as starting "
            "at 0 in the policy table. Subtract 1 from all ids that start at 1, or pass the policy "
            "as a data frame whose labels are the ids."
        )
        refuse("policy_table", message, transitions.skip_checks)


def table_over_log(
    policy: Any, transitions: Transitions, examples: np.ndarray | None
) -> np.ndarray:
    """Return each logged action's probability in each logged state.

    `examples` has one observation of each state, or is None if the states are continuous. A data
    frame is read by its labels, and an array by position. Unused rows may hold anything.
    """
    frame = _as_frame(policy)
    table = checks.numeric("policy", policy if frame is None else frame.infer_objects())
    if table.ndim != 2 or table.size == 0:
        raise ValueError(f"policy must be a function or a table [S, A], not shape {table.shape}")
    action_ids = np.unique(transitions.actions)
    rows = columns = None
    if frame is not None and examples is not None and transitions.actions.shape[1] == 1:
        rows = _positions_by_label("index", frame.index, _state_labels(transitions, examples))
        columns = _positions_by_label(
            "columns", frame.columns, _action_labels(transitions, action_ids)
        )
    elif transitions.layout.has_words or isinstance(transitions.action_code, Words):
        raise ValueError(
            "the log has words for its states or actions, so a policy table needs labels: pass a "
            "data frame whose index names the states and whose columns name the actions, or a "
            "function"
        )

    table_name = f"a policy table of shape {table.shape}, read as [states, actions],"
    first_ids = {}
    if rows is None:
        first_ids["observations"] = first_id("observations", transitions, len(table), table_name)
        state_ids = transitions.observations[examples].ravel()
        rows = state_ids.astype(np.int64) - first_ids["observations"]
    if columns is None:
        first_ids["actions"] = first_id("actions", transitions, table.shape[1], table_name)
        columns = action_ids.astype(np.int64) - first_ids["actions"]
    if frame is not None:
        for role in first_ids:
            note = f"The policy's labels are not the {role}' ids, so their order was used."
            transitions.reading.assumed.append(note)

    table = table.astype(np.float64)
    _replace_unused_rows(table, rows)
    table = checks.probabilities("policy", table, "S A", {})
    _check_ids_start_alike(transitions, first_ids)
    if not transitions.layout.has_words:
        _check_is_by_state(len(table), transitions)
    return table[np.ix_(rows, columns)]
