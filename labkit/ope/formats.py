"""A list of episodes, flat arrays or a [steps, environments] buffer, as one sheet of rows."""

import math
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np

from labkit._util import checks
from labkit.ope import arrays
from labkit.ope import columns as names
from labkit.ope.raw_log import Sheet

ENDINGS = ("terminals", "timeouts", "dones")
FLAGS = (*ENDINGS, "episode_starts", "mask")
LABELS = ("episode_id", "env_id", "time")  # need not be numbers
PER_EPISODE = ("episode_lengths", "episode_ends")
SEEN = ("observations", "next_observations")


def _sized(name: str, array: np.ndarray, length: int, why: str = "") -> np.ndarray:
    if len(array) != length:
        raise ValueError(
            f"{name} has {len(array):,} rows, but must have {length:,} (one for each reward{why}): "
            f"the lengths part at row {min(length, len(array)):,}"
        )
    return array


def _column(role: str, name: str, array: np.ndarray, length: int) -> np.ndarray:
    """Checked to have a row for each step and, but for observations and actions, one entry each."""
    array = _sized(name, array, length, "; episodes go in a list" * (role == "observations"))
    if role in (*SEEN, "actions"):
        return array
    if array.size != length:
        raise ValueError(f"{name} must have shape (N,) or (N, 1), not {array.shape}")
    if (bad := array != array).any() and role in (*LABELS, "step"):
        raise ValueError(f"{name}[{bad.argmax()}] is missing: every row needs one")
    return array.ravel()


def _in_parts(observations: Any, rewards: Any) -> tuple[bool, bool]:
    """Whether a tuple could hold an array for each part, and whether it could hold rows."""
    if not isinstance(observations, tuple):
        return False, True
    lengths = (length := np.shape(rewards)[:1] or (0,))[0], length[0] + 1
    parts = (
        arrays.is_nested(p) or (isinstance(p, Sized) and len(p) in lengths) for p in observations
    )
    return all(parts), len(observations) in lengths


def _sheet(columns: dict[str, np.ndarray], keys: dict[str, str], layout: Any) -> Sheet:
    seen, following = columns["observations"], columns.pop("next_observations", None)
    if following is None:
        following, columns["after"] = seen[:0], np.full(len(seen), -1)
    elif following[:1].size != seen[0].size and len(following):
        raise ValueError(f"{keys[SEEN[1]]} has shape {following.shape}, not {seen.shape}")
    following = following.reshape(-1, *seen.shape[1:])
    after = columns.get("after", np.arange(len(seen)))
    known = np.r_[np.isfinite(following).reshape(-1, seen[0].size).all(axis=1), False]
    columns |= {"after": np.where(known[after], after, -1), "row": np.arange(len(seen))}
    return Sheet(columns, following, keys, layout)


def _fields(episode: Any) -> dict[str, Any]:
    if hasattr(episode, "keys"):
        return dict(arrays.entries(episode))
    fields = {name: getattr(episode, name) for name in dir(episode) if names.is_known(name)}
    return {name: value for name, value in fields.items() if not callable(value)}


def from_episodes(episodes: Iterable[Any], horizon: int | None) -> Sheet:
    arrays.refuse_past_limit(getattr(episodes, "total_steps", 0), 0)  # Minari knows its size
    given, steps, numbers = [], 0, 0
    for index, each in enumerate(episodes):
        fields = _fields(each)
        keys = names.roles(fields, f"episodes[{index}] lacks")
        found = {role: fields[key] for role, key in keys.items()}
        steps += arrays.size(found["rewards"])
        numbers += arrays.size(found["observations"])
        arrays.refuse_past_limit(steps + index + 1, numbers)
        given.append((found, keys))
    forms = [_in_parts(found["observations"], found["rewards"]) for found, _ in given]
    as_parts, as_rows = (all(form[i] for form in forms) for i in (0, 1))
    in_parts = hasattr(episodes, "observation_space") or (as_parts and not as_rows)

    parts: list[dict[str, np.ndarray]] = []
    for index, (found, keys) in enumerate(given):
        label = {role: f"episodes[{index}].{key}" for role, key in keys.items()}
        if not (length := len(rewards := arrays.numbers(label["rewards"], found["rewards"]))):
            continue  # reset, and then left
        if horizon is not None and length > horizon:
            raise ValueError(
                f"episodes[{index}] has {length:,} steps, which is past horizon = {horizon:,}"
            )
        seen, layout = arrays.join_observations(label[SEEN[0]], found[SEEN[0]], 1, in_parts)
        last = seen[length:]
        if len(seen) != length + 1:
            _sized(label[SEEN[0]], seen, length, ", or one more for the last one")
            if SEEN[1] in found:
                last = arrays.join_observations(label[SEEN[1]], found[SEEN[1]], 1, in_parts)[0][-1:]
        part = {"observations": seen[:length], "next_observations": last}
        for role in found.keys() & {"actions", "rewards", *FLAGS}:
            value = rewards if role == "rewards" else found[role]
            if role in ENDINGS and np.ndim(value) == 0:  # d3rlpy has one flag for the episode
                value = (np.arange(length) == length - 1) & bool(value)
            part[role] = _column(role, label[role], arrays.numbers(label[role], value), length)
        for role in (*SEEN, "actions") if parts else ():
            if math.prod(part[role].shape[1:]) != math.prod(shape := parts[0][role].shape[1:]):
                raise ValueError(
                    f"{label.get(role, role)}[0] has shape {part[role].shape[1:]}, but earlier "
                    f"episodes' rows have shape {shape}"
                )
            part[role] = part[role].reshape(-1, *shape)
        parts.append(part)
    if not parts:
        raise ValueError("episodes is empty: there are no episodes to evaluate from")
    lengths, known = np.transpose([(len(p["rewards"]), len(p[SEEN[1]])) for p in parts])
    columns = {
        role: np.concatenate(
            [p[role] if role in p else np.full(len(p["rewards"]), role == "mask") for p in parts]
        )
        for role in set().union(*parts)
    }
    columns["episode_id"] = np.repeat(np.arange(len(parts)), lengths)
    columns["after"] = np.full(lengths.sum(), -1)
    columns["after"][lengths.cumsum()[known > 0] - 1] = np.arange(known.sum())
    used = {role: key for role, key in keys.items() if role in (*FLAGS, "observations")}
    return _sheet(columns, used | {"episode_id": "the list of episodes"}, layout)


def from_flat(source: Any) -> tuple[Sheet, dict[str, np.ndarray]]:
    """The sheet, and the other columns that have one entry for each row.

    A buffer of two axes is flattened as it lies in memory. Its `line` column is the first axis.
    """
    given = {
        key: value
        for key, value in arrays.entries(source)
        if arrays.size(value) != 1 or np.ndim(value)
    }
    keys = names.roles(given, "the flat arrays lack")
    length = arrays.size(given[keys["rewards"]])
    for key in keys.values():
        arrays.refuse_past_limit(length, arrays.size(given[key]))
    if not length:
        raise ValueError("rewards is empty: there are no episodes to evaluate from")
    rewards = arrays.numbers(keys["rewards"], given[keys["rewards"]])
    flags = next(given[keys[role]] for role in FLAGS if role in keys)
    axes = 2 if arrays.size(flags) == length > len(rewards) else 1
    shape, columns, layouts = rewards.shape[:axes], {}, {}
    if "mask" in keys and arrays.size(given[keys["mask"]]) != length:
        del keys["mask"]  # of actions, perhaps
    bounds = {role: np.ravel(given[keys.pop(role)]) for role in PER_EPISODE if role in keys}
    for role, key in keys.items():
        if role in SEEN:
            as_parts, as_rows = _in_parts(given[key], rewards)
            array, layouts[role] = arrays.join_observations(
                key, given[key], axes, as_parts and not as_rows
            )
        else:
            array = np.asarray(given[key]) if role in LABELS else arrays.numbers(key, given[key])
        if axes == 2 and role == SEEN[0] and sorted(np.subtract(array.shape[:2], shape)) == [0, 1]:
            columns[SEEN[1]] = array[-shape[0] :, -shape[1] :].reshape(length, *array.shape[2:])
            array = array[: shape[0], : shape[1]]  # the buffer also holds the last observations
        if axes == 2 and array.shape[:2] != shape:
            raise ValueError(
                f"{key} has shape {array.shape}, but must begin {shape}, as rewards do"
            )
        array = array.reshape(-1, *array.shape[axes:])
        columns[role] = _column(role, key, array, math.prod(shape))
    if axes == 2:
        columns["line"] = np.arange(length) // shape[1]
    for role, values in bounds.items():
        if len(values) != length:
            if role == "episode_ends":  # each episode's last row, or the row after it
                values = np.diff(values + (values[-1:] == length - 1), prepend=0)
            if ((lengths := checks.numeric(role, values)) < 0).any():
                raise ValueError(f"{role} gives episode {np.argmax(lengths < 0)} a negative length")
            columns |= _from_lengths(lengths, shape)
    others = {
        key: np.ravel(value)
        for key, value in given.items()
        if key not in keys.values() and _is_plain(value, length)
    }
    return _sheet(columns, keys, layouts["observations"]), others


def _is_plain(value: Any, length: int) -> bool:
    if arrays.is_nested(value) or (isinstance(value, arrays.Stored) and value.dtype.hasobject):
        return False
    return arrays.size(value) == length and np.isscalar(np.ravel(value)[0])


def _from_lengths(lengths: np.ndarray, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The episodes lie end to end, or one on each line of a padded buffer."""
    if len(shape) == 2 and len(lengths) in shape:
        axis = shape.index(len(lengths))
        episode, step = np.indices(shape).reshape(2, -1)[[axis, 1 - axis]]
        return {"episode_id": episode, "mask": step < lengths[episode]}
    if lengths.sum() != math.prod(shape):
        raise ValueError(
            f"the episodes' lengths sum to {lengths.sum():,}, but there are {math.prod(shape):,} "
            "rows: correct the lengths, or give an episode_id for each row"
        )
    return {"episode_id": np.repeat(np.arange(len(lengths)), lengths.astype(np.int64))}
