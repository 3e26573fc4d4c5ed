"""The forms that a log comes in: a list of episodes, flat arrays, or a buffer with two axes.

Each form is turned into a `RawLog`, whose rows are not yet sorted or divided into episodes.
"""

import math
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np

from labkit._util import checks
from labkit.ope.arrays import (
    NpzArray,
    check_log_size,
    count_numbers,
    flatten_rows,
    is_dict_like,
    join_observations,
    named_columns,
    to_array,
)
from labkit.ope.columns import (
    END_FLAG_ROLES,
    FLAG_ROLES,
    LABEL_ROLES,
    OBSERVATION_ROLES,
    PER_EPISODE_ROLES,
    find_roles,
    is_known_name,
)
from labkit.ope.raw_log import RawLog

Columns = dict[str, np.ndarray]
VECTOR_ROLES = (*OBSERVATION_ROLES, "actions")  # every other role has one entry for each step


def _check_length(name: str, array: np.ndarray, n_steps: int, hint: str = "") -> None:
    if len(array) != n_steps:
        raise ValueError(
            f"{name} has {len(array):,} rows, but must have {n_steps:,} (one for each reward"
            f"{hint}): the shorter array has no row {min(n_steps, len(array)):,}"
        )


def _check_column(role: str, name: str, array: np.ndarray, n_steps: int) -> np.ndarray:
    """Return the column with a row for each step. A column of single entries has shape (N,)."""
    hint = "; to pass separate episodes, put them in a list" if role == "observations" else ""
    _check_length(name, array, n_steps, hint)
    if role in VECTOR_ROLES:
        return array
    if array.size != n_steps:
        raise ValueError(f"{name} must have shape (N,) or (N, 1), not {array.shape}")
    is_missing = array != array  # unlike np.isnan, this works on text and dates too
    if role in (*LABEL_ROLES, "step") and is_missing.any():
        raise ValueError(f"{name}[{is_missing.argmax()}] is missing: every row needs a value there")
    return array.ravel()


def _tuples_hold_parts(samples: list[tuple[Any, Any]]) -> bool:
    """Return whether a tuple of observations holds an array for each part of an observation.

    Otherwise it holds an observation for each step, which is assumed if the lengths allow both.
    Each sample is the observations and the rewards of one episode, or of the whole log.
    """
    fits_steps = True
    for observations, rewards in samples:
        if not isinstance(observations, tuple):
            return False
        shape = np.shape(rewards)
        n_steps = shape[0] if shape else 0
        lengths = (n_steps, n_steps + 1)
        for part in observations:
            has_row_per_step = isinstance(part, Sized) and len(part) in lengths
            if not (is_dict_like(part) or has_row_per_step):
                return False
        if len(observations) not in lengths:
            fits_steps = False
    return not fits_steps


def _make_log(columns: Columns, user_names: dict[str, str], layout: Any) -> RawLog:
    """Return the columns as a `RawLog`, which holds the next observations separately."""
    observations = columns["observations"]
    rows = np.arange(len(observations))
    if "next_observations" in columns:
        next_observations = columns.pop("next_observations")
        next_index = columns.get("next_index", rows)
    else:
        next_observations = observations[:0]
        next_index = np.full(len(rows), -1)

    if len(next_observations) > 0 and next_observations[:1].size != observations[0].size:
        raise ValueError(
            f"{user_names['next_observations']} has shape {next_observations.shape}, but must have "
            f"the shape of the observations, {observations.shape}"
        )
    next_observations = next_observations.reshape(-1, *observations.shape[1:])

    # A next observation with a NaN counts as not logged. The added entry is for the index −1.
    is_finite = flatten_rows(np.isfinite(next_observations)).all(axis=1)
    is_usable = np.append(is_finite, False)
    columns["next_index"] = np.where(is_usable[next_index], next_index, -1)
    columns["source_row"] = rows
    return RawLog(columns, next_observations, user_names, layout)


# A list of episodes


def _episode_fields(episode: Any) -> dict[str, Any]:
    """Return the items of a dict or a data frame, or an object's attributes that have a role."""
    if hasattr(episode, "keys"):
        return dict(named_columns(episode))
    attributes = {name: getattr(episode, name) for name in dir(episode) if is_known_name(name)}
    return {name: value for name, value in attributes.items() if not callable(value)}


def _collect_episodes(episodes: Iterable[Any]) -> list[tuple[dict[str, Any], dict[str, str]]]:
    """Return each episode's values and keys, by role. A log that is too large stops this early."""
    check_log_size(getattr(episodes, "total_steps", 0), 0)  # a Minari dataset knows its size
    collected = []
    n_steps = 0
    n_numbers = 0
    for index, episode in enumerate(episodes):
        fields = _episode_fields(episode)
        keys = find_roles(fields, f"episodes[{index}] lacks")
        values = {role: fields[key] for role, key in keys.items()}
        n_steps += count_numbers(values["rewards"]) + 1  # with the last observation
        n_numbers += count_numbers(values["observations"])
        check_log_size(n_steps, n_numbers)
        collected.append((values, keys))
    return collected


def _episode_columns(
    values: dict[str, Any], names: dict[str, str], rewards: np.ndarray, in_parts: bool
) -> tuple[Columns, Any]:
    """Return one episode's columns, and its observations' layout.

    Its "next_observations" holds only the observation after the last step, or nothing.
    """
    n_steps = len(rewards)

    def join(role: str) -> tuple[np.ndarray, Any]:
        return join_observations(names[role], values[role], axes=1, in_parts=in_parts)

    observations, layout = join("observations")
    last_observation = observations[n_steps:]
    if len(observations) != n_steps + 1:
        hint = ", or one more for the last observation"
        _check_length(names["observations"], observations, n_steps, hint)
        if "next_observations" in values:
            next_observations, _ = join("next_observations")
            last_observation = next_observations[-1:]

    columns = {"observations": observations[:n_steps], "next_observations": last_observation}
    columns["rewards"] = _check_column("rewards", names["rewards"], rewards, n_steps)
    for role in ("actions", *FLAG_ROLES):
        if role not in values:
            continue
        value = values[role]
        if role in END_FLAG_ROLES and np.ndim(value) == 0:  # d3rlpy has one flag for the episode
            is_last = np.arange(n_steps) == n_steps - 1
            value = is_last & bool(value)
        columns[role] = _check_column(role, names[role], to_array(names[role], value), n_steps)
    return columns, layout


def _match_row_shapes(columns: Columns, first_episode: Columns, names: dict[str, str]) -> None:
    """Give an episode's observations and actions the row shapes of the first episode's."""
    for role in VECTOR_ROLES:
        shape = columns[role].shape[1:]
        expected = first_episode[role].shape[1:]
        if math.prod(shape) != math.prod(expected):
            raise ValueError(
                f"{names.get(role, role)}[0] has shape {shape}, but earlier episodes' rows have "
                f"shape {expected}"
            )
        columns[role] = columns[role].reshape(-1, *expected)


def _concatenate_episodes(episodes: list[Columns]) -> Columns:
    """Return the episodes' columns end to end, with an episode id for each row."""
    lengths = np.array([len(episode["rewards"]) for episode in episodes])
    columns = {}
    for role in set().union(*episodes):
        default = (
            role == "mask"
        )  # where an episode lacks a column, no flag is set and no row masked
        pieces = []
        for episode, length in zip(episodes, lengths, strict=True):
            pieces.append(episode[role] if role in episode else np.full(length, default))
        columns[role] = np.concatenate(pieces)
    columns["episode_id"] = np.repeat(np.arange(len(episodes)), lengths)

    last_rows = lengths.cumsum() - 1
    has_last_observation = np.array([len(episode["next_observations"]) > 0 for episode in episodes])
    columns["next_index"] = np.full(lengths.sum(), -1)
    columns["next_index"][last_rows[has_last_observation]] = np.arange(has_last_observation.sum())
    return columns


def from_episodes(episodes: Iterable[Any], horizon: int | None) -> RawLog:
    """Return a Minari dataset, or a list of dicts, data frames or objects, as one table."""
    collected = _collect_episodes(episodes)
    is_minari = hasattr(episodes, "observation_space")  # whose tuples always hold parts
    samples = [(values["observations"], values["rewards"]) for values, _ in collected]
    in_parts = is_minari or _tuples_hold_parts(samples)

    converted: list[Columns] = []
    for index, (values, keys) in enumerate(collected):
        names = {role: f"episodes[{index}].{key}" for role, key in keys.items()}
        rewards = to_array(names["rewards"], values["rewards"])
        if len(rewards) == 0:
            continue  # the environment was reset, but took no step
        if horizon is not None and len(rewards) > horizon:
            raise ValueError(
                f"episodes[{index}] has {len(rewards):,} steps, which is past horizon = "
                f"{horizon:,}. Pass a longer horizon, or shorten the episodes."
            )
        columns, layout = _episode_columns(values, names, rewards, in_parts)
        if converted:
            _match_row_shapes(columns, converted[0], names)
        converted.append(columns)
    if not converted:
        raise ValueError("episodes is empty: there are no episodes to evaluate from")

    named_roles = ("observations", "next_observations", *FLAG_ROLES)
    user_names = {role: keys[role] for role in named_roles if role in keys}
    user_names["episode_id"] = "the list of episodes"
    return _make_log(_concatenate_episodes(converted), user_names, layout)


# Flat arrays, and buffers shaped [steps, environments] or [episodes, steps]


def _is_scalar(value: Any) -> bool:
    """Return whether the value is one number, such as a replay buffer's write position."""
    return count_numbers(value) == 1 and np.ndim(value) == 0


def _has_one_scalar_per_row(value: Any, n_rows: int) -> bool:
    if is_dict_like(value):
        return False
    if isinstance(value, NpzArray) and value.dtype.hasobject:
        return False  # loading it would need pickle
    return count_numbers(value) == n_rows and np.isscalar(np.ravel(value)[0])


def _has_extra_step(observations: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Return whether a buffer's observations are one longer than `shape` along one of its axes."""
    return sorted(np.subtract(observations.shape[:2], shape)) == [0, 1]


def _flatten_buffer(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the array with its leading axes, which must have this shape, merged into one."""
    if len(shape) == 2 and array.shape[:2] != shape:
        raise ValueError(
            f"{name} has shape {array.shape}, but its first two axes must have shape {shape}, as "
            "those of rewards do"
        )
    return array.reshape(-1, *array.shape[len(shape) :])


def _flat_columns(
    values: dict[str, Any], keys: dict[str, str], rewards: np.ndarray, shape: tuple[int, ...]
) -> tuple[Columns, Any]:
    """Return the columns that `keys` names, and the observations' layout.

    `shape` is that of the leading axes, which count steps.
    """
    columns = {}
    layouts = {}
    for role, key in keys.items():
        if role in OBSERVATION_ROLES:
            in_parts = _tuples_hold_parts([(values[key], rewards)])
            array, layouts[role] = join_observations(key, values[key], len(shape), in_parts)
        elif role in LABEL_ROLES:
            array = np.asarray(values[key])
        else:
            array = to_array(key, values[key])

        if role == "observations" and len(shape) == 2 and _has_extra_step(array, shape):
            height, width = shape
            columns["next_observations"] = _flatten_buffer(key, array[-height:, -width:], shape)
            array = array[:height, :width]
        array = _flatten_buffer(key, array, shape)
        columns[role] = _check_column(role, key, array, math.prod(shape))
    return columns, layouts["observations"]


def _episode_lengths(role: str, values: np.ndarray, n_rows: int) -> np.ndarray:
    """Return each episode's length, from its entry in "episode_lengths" or "episode_ends"."""
    if role == "episode_ends":
        # An end is the episode's last row, or the row after that. The final end shows which.
        are_last_rows = values[-1:] == n_rows - 1
        values = np.diff(values + are_last_rows, prepend=0)
    lengths = checks.numeric(role, values)
    if (lengths < 0).any():
        raise ValueError(f"{role} gives episode {np.argmax(lengths < 0)} a negative length")
    return lengths


def _columns_from_lengths(lengths: np.ndarray, shape: tuple[int, ...]) -> Columns:
    """Return each row's episode id and, for a padded buffer, a mask of the real steps."""
    is_padded_buffer = len(shape) == 2 and len(lengths) in shape
    if is_padded_buffer:
        episode_axis = shape.index(len(lengths))
        indices = np.indices(shape).reshape(2, -1)
        episode = indices[episode_axis]
        step = indices[1 - episode_axis]
        return {"episode_id": episode, "mask": step < lengths[episode]}

    if lengths.sum() != math.prod(shape):
        raise ValueError(
            f"the episodes' lengths sum to {lengths.sum():,}, but there are {math.prod(shape):,} "
            "rows: correct the lengths, or give an episode_id for each row"
        )
    return {"episode_id": np.repeat(np.arange(len(lengths)), lengths.astype(np.int64))}


def from_flat_arrays(source: Any) -> tuple[RawLog, Columns]:
    """Return a dict, a data frame or an open file as one table, and the columns that have no role.

    A buffer with two leading axes is flattened, one index of its first axis after another.
    """
    values = {key: value for key, value in named_columns(source) if not _is_scalar(value)}
    keys = find_roles(values, "the flat arrays lack")
    sizes = {role: count_numbers(values[key]) for role, key in keys.items()}
    n_rows = sizes["rewards"]
    for size in sizes.values():
        check_log_size(n_rows, size)
    if n_rows == 0:
        raise ValueError("rewards is empty: there are no episodes to evaluate from")

    # Rewards with two axes are a buffer only if the flags have as many entries.
    rewards = to_array(keys["rewards"], values[keys["rewards"]])
    n_flags = next(sizes[role] for role in FLAG_ROLES if role in keys)
    is_buffer = n_rows > len(rewards) and n_flags == n_rows
    shape = rewards.shape[:2] if is_buffer else rewards.shape[:1]

    if "mask" in keys and sizes["mask"] != n_rows:
        del keys["mask"]  # it does not mask rows; it may mask actions
    per_episode = {}
    for role in PER_EPISODE_ROLES:
        if role in keys:
            per_episode[role] = np.ravel(values[keys.pop(role)])

    columns, layout = _flat_columns(values, keys, rewards, shape)
    if is_buffer:
        columns["buffer_row"] = np.arange(n_rows) // shape[1]
    for role, entries in per_episode.items():
        if len(entries) != n_rows:  # otherwise it is an ordinary column with a similar name
            lengths = _episode_lengths(role, entries, n_rows)
            columns |= _columns_from_lengths(lengths, shape)

    unused_columns = {}
    for key, value in values.items():
        if key not in keys.values() and _has_one_scalar_per_row(value, n_rows):
            unused_columns[key] = np.ravel(value)
    return _make_log(columns, keys, layout), unused_columns
