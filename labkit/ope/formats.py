"""The forms that a log comes in: a list of episodes, flat arrays, or a buffer with two axes.

Each form is turned into a `RawLog`, whose rows are not yet sorted or divided into episodes.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labkit._util import checks
from labkit.ope import tables
from labkit.ope.arrays import (
    NpzArray,
    as_cells,
    check_log_fits,
    check_log_size,
    count_numbers,
    flatten_rows,
    is_dict_like,
    named_columns,
    to_array,
)
from labkit.ope.codes import Words
from labkit.ope.columns import (
    END_FLAG_ROLES,
    FLAG_ROLES,
    OBSERVATION_ROLES,
    PER_EPISODE_ROLES,
    Roles,
    Stated,
    find_roles,
)
from labkit.ope.conflicts import check_conflicts
from labkit.ope.observations import Joiner, Layout
from labkit.ope.raw_log import RawLog
from labkit.ope.values import VECTOR_ROLES, check_column, check_length, read_column, select

Columns = dict[str, np.ndarray]


@dataclass(eq=False)
class Reader:
    """What the user said of a log, and the words that have been met in it."""

    stated: Stated | None
    needs_flag: bool  # whether the log must have a column that shows terminations
    horizon: int | None
    joiner: Joiner = field(default_factory=Joiner)
    action_words: Words = field(default_factory=lambda: Words("actions"))

    def roles(self, fields: Mapping[str, Any], subject: str) -> Roles:
        """Return the roles of these columns. An error begins with `subject`."""
        return find_roles(fields, self.stated, subject, self.needs_flag)


def _has_rows(value: Any) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0


def _tuples_hold_parts(samples: list[tuple[Any, Any]]) -> bool:
    """Return whether a tuple or list of observations holds an array for each of their parts.

    Otherwise it holds an observation for each step, which is assumed if the lengths allow both.
    Each sample is the observations and the rewards of one episode, or of the whole log.
    """
    fits_steps = True
    for observations, rewards in samples:
        if not isinstance(observations, tuple | list) or not observations:
            return False
        if isinstance(observations, list) and not isinstance(observations[0], np.ndarray):
            return False  # d3rlpy's parts are arrays
        shape = np.shape(rewards)
        n_steps = shape[0] if shape else 0
        lengths = (n_steps, n_steps + 1)
        for part in observations:
            has_row_per_step = _has_rows(part) and len(part) in lengths
            if not (is_dict_like(part) or has_row_per_step):
                return False
        if len(observations) not in lengths:
            fits_steps = False
    return not fits_steps


def _make_log(reader: Reader, columns: Columns, roles: Roles, layout: Layout) -> RawLog:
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
            f"{roles.name('next_observations')} has shape {next_observations.shape}, but must have "
            f"the shape of the observations, {observations.shape}. If it is something else, pass "
            f"{roles.line(next_observations=None)}"
        )
    next_observations = next_observations.reshape(-1, *observations.shape[1:])

    # A next observation with a NaN counts as not logged. The added entry is for the index −1.
    is_finite = flatten_rows(np.isfinite(next_observations)).all(axis=1)
    is_usable = np.append(is_finite, False)
    columns["next_index"] = np.where(is_usable[next_index], next_index, -1)
    columns["source_row"] = rows
    log = RawLog(columns, next_observations, roles, reader.joiner, layout)
    reader.action_words.name = roles.name("actions")
    for words in (*reader.joiner.words, reader.action_words):
        words.check_they_repeat(len(rows))
    if reader.action_words.codes:
        log.action_code = reader.action_words
    return log


def _has_one_scalar_per_row(value: Any, n_rows: int) -> bool:
    if is_dict_like(value) or (not hasattr(value, "__len__") and not isinstance(value, NpzArray)):
        return False
    if isinstance(value, NpzArray) and value.dtype.hasobject:
        return False  # loading it would need pickle
    if count_numbers(value) != n_rows:
        return False
    return not isinstance(value, list) or all(np.ndim(cell) == 0 for cell in value)


def _unused_columns(fields: Mapping[str, Any], roles: Roles, n_rows: int) -> Columns:
    """Return the columns that have one entry for each row, and that the user has not explained."""
    explained = {key for keys in (*roles.keys.values(), *roles.stated.values()) for key in keys}
    unused = {}
    for key, value in fields.items():
        is_part_of_used = key.partition("/")[0] in explained
        if not is_part_of_used and key not in explained and _has_one_scalar_per_row(value, n_rows):
            cells = as_cells(key, value).ravel()
            if len(cells) == n_rows and np.isscalar(cells[0]):
                unused[key] = cells
    return unused


# A list of episodes


Item = tuple[dict[str, Any], Roles]  # the columns of one item in a list, and their roles


def _collect_items(reader: Reader, items: Iterable[Any]) -> list[Item]:
    """Return each item's columns and roles. A log that is too large stops this early."""
    names_file = any(tables.FILE_COLUMN in keys for keys in (reader.stated or {}).values())
    collected = []
    n_steps = 0
    n_numbers = 0
    for index, item in enumerate(items):
        fields = tables.fields_of(item, reader.stated)
        if names_file:
            fields[tables.FILE_COLUMN] = index
        roles = reader.roles(fields, f"episodes[{index}] lacks")
        n_steps += count_numbers(fields[roles.name("rewards")]) + 1  # with the last observation
        n_numbers += sum(count_numbers(fields[key]) for key in roles.keys["observations"])
        check_log_size(n_steps, n_numbers)
        collected.append((fields, roles))
    check_log_fits(n_steps, n_numbers)
    return collected


def _episode_columns(
    reader: Reader, values: dict[str, Any], names: dict[str, str], n_steps: int, in_parts: bool
) -> tuple[Columns, Layout]:
    """Return one episode's columns, and its observations' layout.

    Its "next_observations" holds only the observation after the last step, or nothing.
    """

    def join(role: str) -> tuple[np.ndarray, Layout]:
        return reader.joiner.join(names[role], values[role], axes=1, in_parts=in_parts)

    observations, layout = join("observations")
    last_observation = observations[n_steps:]
    if len(observations) != n_steps + 1:
        hint = ", or one more for the last observation"
        check_length(names["observations"], observations, n_steps, hint)
        if "next_observations" in values:
            next_observations, _ = join("next_observations")
            last_observation = next_observations[-1:]

    columns = {"observations": observations[:n_steps], "next_observations": last_observation}
    for role in ("rewards", "actions", *FLAG_ROLES):
        if role not in values:
            continue
        value = values[role]
        if role in END_FLAG_ROLES and np.ndim(value) == 0:  # d3rlpy has one flag for the episode
            is_last = np.arange(n_steps) == n_steps - 1
            value = is_last & bool(value)
        array = read_column(role, names[role], value, reader.action_words)
        columns[role] = check_column(role, names[role], array, n_steps)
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
        default = role in ("mask", "continues")  # an episode that lacks the column has no flag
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


def _from_episodes(reader: Reader, items: list[Item], is_minari: bool) -> RawLog:
    all_values = [select(roles, fields) for fields, roles in items]
    samples = [(values["observations"], values["rewards"]) for values in all_values]
    is_tuple = isinstance(samples[0][0], tuple)
    in_parts = (is_minari and is_tuple) or _tuples_hold_parts(samples)

    converted: list[Columns] = []
    unused: list[Columns] = []
    for index, ((fields, roles), values) in enumerate(zip(items, all_values, strict=True)):
        names = {role: f"episodes[{index}].{roles.name(role)}" for role in roles.keys}
        n_rows = len(to_array(names["rewards"], values["rewards"]))
        if n_rows == 0:
            continue  # the environment was reset, but took no step
        n_steps = n_rows - roles.has_final_rows
        if reader.horizon is not None and n_steps > reader.horizon:
            raise ValueError(
                f"episodes[{index}] has {n_steps:,} steps, which is past horizon = "
                f"{reader.horizon:,}. Pass a longer horizon, or shorten the episodes."
            )
        columns, layout = _episode_columns(reader, values, names, n_rows, in_parts)
        if converted:
            _match_row_shapes(columns, converted[0], names)
        converted.append(columns)
        unused.append(_unused_columns(fields, roles, n_rows))
    if not converted:
        raise ValueError("episodes is empty: there are no episodes to evaluate from")

    fields, roles = items[0]
    warnings = check_conflicts(roles, fields)
    # The list shows the episodes and their order, so no column is used for those.
    roles = roles.only(*OBSERVATION_ROLES, "actions", "rewards", *FLAG_ROLES)
    log = _make_log(reader, _concatenate_episodes(converted), roles, layout)
    log.is_list = True
    log.warnings += warnings
    for key in unused[0]:
        if all(key in episode and episode[key].dtype != object for episode in unused):
            log.unused[key] = np.concatenate([episode[key] for episode in unused])
        elif all(key in episode for episode in unused):
            log.unused[key] = np.concatenate([episode[key].astype(object) for episode in unused])
    return log


def from_list(reader: Reader, source: Iterable[Any]) -> RawLog:
    """Return a Minari dataset, or a list of episodes, of files or of single steps, as one table."""
    n_steps = getattr(source, "total_steps", 0)  # a Minari dataset knows its size
    check_log_size(n_steps, 0)
    check_log_fits(n_steps, 0)
    iterator = iter(source)
    first = list(itertools.islice(iterator, 1))
    if not first:
        raise ValueError("episodes is empty: there are no episodes to evaluate from")
    all_items = itertools.chain(first, iterator)
    if tables.is_one_step(tables.fields_of(first[0], reader.stated), reader.stated):
        log = from_flat_arrays(reader, tables.from_records(all_items, reader.stated))
        log.assumed.append("Each item of the list is one step.")
        return log

    items = _collect_items(reader, all_items)
    if not any(tables.is_a_file(*item) for item in items):
        return _from_episodes(reader, items, is_minari=hasattr(source, "observation_space"))
    table = tables.from_files([fields for fields, _ in items], roles=items[0][1])
    log = from_flat_arrays(reader, table)
    log["file"] = table[tables.FILE_COLUMN]
    log.unused.pop(tables.FILE_COLUMN, None)
    log.assumed.append("Each item of the list is a part of one table, such as a file.")
    return log


# Flat arrays, and buffers shaped [steps, environments] or [episodes, steps]


def _is_scalar(value: Any) -> bool:
    """Return whether the value is one number, such as a replay buffer's write position."""
    return count_numbers(value) == 1 and np.ndim(value) == 0


def _has_one_environment(values: dict[str, Any], rewards: np.ndarray) -> bool:
    """Return whether the arrays are [steps, 1, …], as in a buffer that one environment filled."""
    observations = values["observations"]
    parts = [part for _, part in observations.items()] if is_dict_like(observations) else None
    shapes = [getattr(part, "shape", ()) for part in parts or [observations]]
    all_shapes = [*shapes, getattr(values["actions"], "shape", ())]
    if rewards.shape[1:] != (1,) or any(shape[1:2] != (1,) for shape in all_shapes):
        return False
    return any(len(shape) > 2 for shape in shapes)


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
    reader: Reader, values: dict[str, Any], roles: Roles, shape: tuple[int, ...]
) -> tuple[Columns, Layout]:
    """Return the values as columns, and the observations' layout.

    `shape` is that of the leading axes, which count steps.
    """
    columns = {}
    layouts = {}
    for role, value in values.items():
        key = roles.name(role)
        if role in OBSERVATION_ROLES:
            in_parts = _tuples_hold_parts([(value, values["rewards"])])
            array, layouts[role] = reader.joiner.join(key, value, len(shape), in_parts)
        else:
            array = read_column(role, key, value, reader.action_words)

        if role == "observations" and len(shape) == 2 and _has_extra_step(array, shape):
            height, width = shape
            columns["next_observations"] = _flatten_buffer(key, array[-height:, -width:], shape)
            array = array[:height, :width]
        array = _flatten_buffer(key, array, shape)
        columns[role] = check_column(role, key, array, math.prod(shape))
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


def _scaled_actions_warnings(source: Any, actions: np.ndarray) -> list[str]:
    """Return a warning if a buffer's actions lie in [−1, 1], and its `action_space` is another."""
    space: Any = source.get("action_space") if isinstance(source, Mapping) else None
    if not hasattr(space, "low") or not np.isfinite([space.low, space.high]).all():
        return []
    is_unit_range = np.all(space.low == -1) and np.all(space.high == 1)
    if is_unit_range or np.nanmax(abs(actions)) > 1:
        return []
    return [
        f"The logged actions lie between −1 and 1, but action_space is from {np.min(space.low):g} "
        f"to {np.max(space.high):g}. Stable-Baselines3 stores scaled actions, while predict "
        "returns the environment's own. If your policy returns those, the estimate is wrong: pass "
        "model.policy.unscale_action(actions) in the log. If both have one scale, remove "
        "action_space from the log."
    ]


def from_flat_arrays(reader: Reader, source: Any) -> RawLog:
    """Return a dict, a data frame or an open file as one table.

    A buffer with two leading axes is flattened, one index of its first axis after another.
    """
    fields = {key: value for key, value in named_columns(source) if not _is_scalar(value)}
    roles = reader.roles(fields, "the columns lack")
    n_rows = count_numbers(fields[roles.name("rewards")])
    sizes = [sum(count_numbers(fields[key]) for key in keys) for keys in roles.keys.values()]
    check_log_size(n_rows, max(sizes))
    check_log_fits(n_rows, max(sizes))
    if n_rows == 0:
        raise ValueError("rewards is empty: there are no episodes to evaluate from")
    warnings = check_conflicts(roles, fields)
    values = select(roles, fields)
    if "mask" in values and count_numbers(values["mask"]) != n_rows and "mask" not in roles.stated:
        del values["mask"]  # it does not mask rows; it may mask actions

    # Rewards with two axes are a buffer only if any flags have as many entries.
    values["rewards"] = rewards = to_array(roles.name("rewards"), values["rewards"])
    flag_sizes = [count_numbers(values[role]) for role in FLAG_ROLES if role in values]
    is_buffer = n_rows > len(rewards) and flag_sizes[:1] in ([], [n_rows])
    has_two_axes = is_buffer or _has_one_environment(values, rewards)
    shape = rewards.shape[:2] if has_two_axes else rewards.shape[:1]

    per_episode = {role: np.ravel(values.pop(role)) for role in PER_EPISODE_ROLES if role in values}
    columns, layout = _flat_columns(reader, values, roles, shape)
    used_roles = list(values)
    if is_buffer:
        columns["buffer_row"] = np.arange(n_rows) // shape[1]
    for role, entries in per_episode.items():
        # With an entry for each row, it is probably an ordinary column with a similar name.
        if len(entries) != n_rows or role in roles.stated:
            columns |= _columns_from_lengths(_episode_lengths(role, entries, n_rows), shape)
            used_roles.append(role)

    roles = roles.only(*used_roles)
    log = _make_log(reader, columns, roles, layout)
    log.unused = _unused_columns(fields, roles, n_rows)
    log.warnings += warnings + _scaled_actions_warnings(source, log["actions"])
    if "time" in log and log["time"].dtype.kind == "M":
        first_time = as_cells("time", values["time"]).flat[0]
        if isinstance(first_time, str):
            log.assumed.append(f'The time "{first_time}" is {log["time"][0].astype("M8[s]")}.')
    return log
