"""One table, episode or file of a log, whose columns are each given a row for every step."""

import math

import numpy as np

from labkit.ope.logs import arrays, limits
from labkit.ope.logs.containers import Fields, NpzArray, count_numbers, is_dict_like
from labkit.ope.logs.observations import Parts, parts_of
from labkit.ope.logs.roles import END_FLAG_ROLES, FLAG_ROLES, ID_ROLES, Roles

MAX_UNUSED_NUMBERS = limits.MAX_NUMBERS // 10  # a larger unused column is not loaded

Shape = tuple[int, ...]  # of an item's leading axes, which count its steps


class Item:
    """One table, episode or file. `prefix` names it in a message."""

    def __init__(self, fields: Fields, roles: Roles, prefix: str, may_be_buffer: bool) -> None:
        self.prefix = prefix
        self.roles = roles
        self.fields = fields
        rewards = self._array(roles.name("rewards"))
        if rewards.ndim == 0:
            raise ValueError(f"{prefix}{roles.name('rewards')} must have a row for each step")
        is_buffer = may_be_buffer and self._is_buffer(rewards)
        self.shape: Shape = rewards.shape[: 2 if is_buffer else 1]
        self.n_rows = math.prod(self.shape)

    def _array(self, name: str) -> np.ndarray:
        if name not in self.fields:
            raise ValueError(f"{self.prefix.rstrip('.') or 'the log'} lacks the column {name}")
        return arrays.as_array(self.prefix + name, self.fields[name])

    def _is_buffer(self, rewards: np.ndarray) -> bool:
        """Return whether the arrays have two leading axes, such as [steps, environments]."""
        if rewards.ndim < 2:
            return False
        actions = self._array(self.roles.names_of["actions"][0])
        if rewards.shape[1] > 1:
            return actions.shape[:2] == rewards.shape[:2]
        observations = self.fields[self.roles.names_of["observations"][0]]
        parts = observations.items() if is_dict_like(observations) else [("", observations)]
        shapes = [actions.shape, *(getattr(part, "shape", ()) for _, part in parts)]
        return all(shape[1:2] == (1,) for shape in shapes) and max(map(len, shapes)) > 2

    def rows(self, name: str, array: np.ndarray, hint: str = "") -> np.ndarray:
        """Return the array with one leading axis, if it has a row for each step."""
        if array.shape[: len(self.shape)] != self.shape or 0 in array.shape[1:]:
            raise ValueError(
                f"{self.prefix}{name} has shape {array.shape}, but must have "
                f"{' × '.join(f'{size:,}' for size in self.shape)} rows: one for each reward{hint}"
            )
        return array.reshape(self.n_rows, *array.shape[len(self.shape) :])

    def column(self, name: str, role: str) -> np.ndarray:
        """Return one column of a role other than the observations."""
        if name not in self.fields and role in FLAG_ROLES:
            return np.full(self.n_rows, role in ("mask", "continues"))
        array = self._array(name)
        if array.ndim == 0 and role in END_FLAG_ROLES:  # d3rlpy has one flag for each episode
            return (np.arange(self.n_rows) == self.n_rows - 1) & bool(array)
        if array.ndim == 0 and role in ID_ROLES:
            return np.repeat(array, self.n_rows)
        array = self.rows(name, array)
        if role != "actions" and array.size != self.n_rows:
            raise ValueError(
                f"{self.prefix}{name} must have shape (N,) or (N, 1), not {array.shape}"
            )
        return array if role == "actions" else array.ravel()

    def parts(self, role: str, tuples_hold_parts: bool) -> Parts:
        """Return the arrays of the observations, or of the next observations."""
        parts: Parts = {}
        names = self.roles.names_of[role]
        keys = self.roles.names_of["observations"]
        if len(names) != len(keys):
            raise ValueError(
                f"the observations are {', '.join(keys)}, so {', '.join(names)} cannot be the next "
                f"ones. Give a column for each, or pass{self.roles.line(next_observations=None)}"
            )
        for name, key in zip(names, keys, strict=True):
            value = self.fields[name] if name in self.fields else self._array(name)
            if isinstance(value, tuple | list):
                value = tuple(value) if tuples_hold_parts else list(value)
            parts |= parts_of(self.prefix + name, value, (key,) if len(names) > 1 else ())
        return parts

    def observations(self, tuples_hold_parts: bool) -> tuple[Parts, Parts]:
        """Return the observations, and the next ones: of every row, of the last row, or of none."""
        name = self.roles.name("observations")
        now = {}
        after = {}
        for path, array in self.parts("observations", tuples_hold_parts).items():
            sizes = array.shape[: len(self.shape)]
            extra = [given - size for given, size in zip(sizes, self.shape, strict=False)]
            if extra == [1]:
                after[path] = array[-1:]
                array = array[:-1]
            elif sorted(extra) == [0, 1]:  # a buffer, with one more step along one of its axes
                after[path] = self.rows(name, array[extra[0] :, extra[1] :])
                array = array[: self.shape[0], : self.shape[1]]
            now[path] = self.rows(name, array, ", or one more for the last observation")
        if "next_observations" in self.roles and not after:
            name = self.roles.name("next_observations")
            logged = self.parts("next_observations", tuples_hold_parts)
            after = {path: self.rows(name, array) for path, array in logged.items()}
        return now, after

    def unused_column(self, name: str) -> np.ndarray | None:
        """Return a column of any shape that has a row for each step, and can be loaded."""
        value = self.fields.get(name)
        is_pickled = isinstance(value, NpzArray) and value.dtype.hasobject
        if is_dict_like(value) or is_pickled or count_numbers(value) > MAX_UNUSED_NUMBERS:
            return None
        try:
            array = arrays.as_array(name, value)
        except ValueError:  # its rows differ in length, as lists of allowed actions do
            array = np.fromiter(value, object)  # type: ignore[arg-type]
        except TypeError:  # NumPy has no such type
            return None
        if array.ndim == 0 and self.prefix:
            array = np.repeat(array, self.n_rows)
        elif self.prefix and len(array) == self.n_rows + 1:
            array = array[:-1]
        if array.shape[: len(self.shape)] != self.shape or array.size == 0:
            return None
        if array.dtype.kind not in "biufMm":
            array = np.array(list(map(str, array.flat)), dtype=object).reshape(array.shape)
        array = arrays.flatten_rows(self.rows(name, array))
        return array[:, 0] if array.shape[1] == 1 else array
