"""Name: which column has which role, as the user says in `columns=`, or else by a standard name."""

import json
import re
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

# Letter case, punctuation and a final s are ignored. If a log has several, the first is preferred.
# TorchRL keeps a step's outcome under "next". Its other flags describe the step before.
STANDARD_NAMES = {
    "observations": "observation obs state context s",
    "actions": "action act a",
    "rewards": "reward next/reward rew r",
    "next_observations": (
        "next_observation next_obs obs_next new_obs obs2 observation_next "
        "next_state new_state state_next s_next next_s sp"
    ),
    "terminals": "next/terminated terminal termination terminated is_terminal is_terminated term",
    "timeouts": (
        "next/truncated timeout truncation truncated is_truncated trunc "
        "TimeLimit.truncated infos/TimeLimit.truncated info/TimeLimit.truncated"
    ),
    "dones": "next/done done is_done is_last episode_terminal",
    "episode_starts": "episode_start is_first is_init",
    "episode_id": (
        "episode_id episode eps_id ep_id ep episode_index episode_idx episode_number "
        "traj_id collector/traj_id traj trajectory_id trajectory rollout_id"
    ),
    "env_id": "env_id env env_index env_idx info/env_id",
    "step": "step t timestep step_id step_index step_idx step_count episode_step frame_index",
    "time": "timestamp global_step datetime date time",
    "episode_lengths": "episode_length ep_length ep_len traj_length length",
    "episode_ends": "episode_end meta/episode_end",
    "mask": "collector/mask mask",
}
# These are never found by name. The first two take the place of the role that they are listed with.
PREVIOUS_ROLES = {"previous_actions": "actions", "previous_rewards": "rewards"}
ROLES = (*STANDARD_NAMES, *PREVIOUS_ROLES, "continues", "final_rows", "ignored")

REQUIRED_ROLES = ("observations", "actions", "rewards")
TERMINATION_ROLES = ("terminals", "dones", "episode_starts", "continues")
OBSERVATION_ROLES = ("observations", "next_observations")
END_FLAG_ROLES = ("terminals", "timeouts", "dones")
FLAG_ROLES = (*END_FLAG_ROLES, "episode_starts", "mask", "continues", "final_rows")
ID_ROLES = ("episode_id", "env_id")
PER_EPISODE_ROLES = ("episode_lengths", "episode_ends")
ROLES_WITH_SEVERAL = (
    *(*OBSERVATION_ROLES, *END_FLAG_ROLES, *ID_ROLES),
    *("time", "actions", "previous_actions", "ignored"),
)

# `columns=` can name these, although the user's data has no such column.
ITEM_COLUMN = "position in the list"
AXIS_COLUMNS = ("axis 0", "axis 1")

MAX_NAMES_SHOWN = 40  # keeps a message short when a file has hundreds of columns

Names = tuple[str, ...]
Stated = Mapping[str, Names]  # `columns=`, checked. A role that is None has no names


def normalise(name: str) -> str:
    """Return the name in lower case, without punctuation or a final s."""
    return re.sub(r"[\W_]|(?<=.)s$", "", name.lower().strip())


@lru_cache(maxsize=256)  # asked for every attribute of every episode
def is_standard_name(name: str) -> bool:
    """Return whether the name is public and belongs to some role."""
    return not name.startswith("_") and bool(claimants((name,)))


def named_in(stated: Stated) -> set[str]:
    """Return every column that these roles name."""
    return {name for names in stated.values() for name in names}


def list_names(names: Iterable[str]) -> str:
    """Return the names with commas between them, and a count in place of too many."""
    names = list(names)
    text = ", ".join(names[:MAX_NAMES_SHOWN])
    if len(names) > MAX_NAMES_SHOWN:
        text += f" and {len(names) - MAX_NAMES_SHOWN:,} more"
    return text


def _checked_names(role: str, given: Any) -> Names:
    if given is ...:
        raise ValueError(f'columns["{role}"] is still "...": put the name of your column there')
    if given is None:
        if PREVIOUS_ROLES.get(role, role) in REQUIRED_ROLES:
            raise ValueError(f'columns["{role}"] cannot be None: every log needs its {role}')
        return ()
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    names = [given] if is_one else list(given)
    if isinstance(given, set) or not names or any(isinstance(n, bool | float) for n in names):
        raise TypeError(
            f'columns["{role}"] must be a column\'s name, a list of names, or None, '
            f"not {reprlib.repr(given)}"
        )
    if len(names) > 1 and role not in ROLES_WITH_SEVERAL:
        raise ValueError(f'columns["{role}"] must be one column, not {reprlib.repr(given)}')
    return tuple(map(str, names))


def check_columns(columns: Any) -> Stated:
    """Return a call's `columns` argument, with a tuple of names for each role."""
    if not isinstance(columns, Mapping):
        raise TypeError(
            'columns must be a dict from roles to names, such as {"observations": ["x", "y"]}, '
            f"not {reprlib.repr(columns)}"
        )
    for role in columns:
        if role not in ROLES:
            raise ValueError(
                f"columns has the unknown role {role!r}. Its keys are roles, and its values are "
                f"your columns' names. The roles are {', '.join(ROLES)}."
            )
    for previous_role, role in PREVIOUS_ROLES.items():
        if previous_role in columns and role in columns:
            raise ValueError(f"columns can have {role} or {previous_role}, but not both")
    return {role: _checked_names(role, given) for role, given in columns.items()}


@lru_cache(maxsize=16)  # the episodes in a list usually have the same names
def claimants(names: Names) -> dict[str, list[str]]:
    """Return the names that are standard for each role, with the preferred one first."""
    found = {}
    for role, standard_names in STANDARD_NAMES.items():
        ranks = list(map(normalise, standard_names.split()))
        matches = [name for name in names if normalise(name) in ranks]
        matches.sort(key=lambda name: (ranks.index(normalise(name)), name != role, len(name)))
        found[role] = matches

    # Beside "obs", a "state" or a "next_state" is the simulator's, which the policy does not see.
    if "obs" in "".join(found["observations"][:1]).lower():
        for role in OBSERVATION_ROLES:
            found[role] = [name for name in found[role] if "state" not in name.lower()]
    return {role: matches for role, matches in found.items() if matches}


def _as_argument(names_of: Stated) -> dict[str, Any]:
    return {
        role: list(names) if len(names) > 1 else next(iter(names), None)
        for role, names in names_of.items()
    }


@dataclass(frozen=True)
class Roles:
    """The columns of each role that one log has."""

    names_of: Mapping[str, Names]  # "actions" and "rewards" stand for their `PREVIOUS_ROLES` too
    stated: Stated  # the part that the user said
    all_names: Names

    def __contains__(self, role: str) -> bool:
        return role in self.names_of

    def name(self, role: str) -> str:
        """Return the role's columns, for a message."""
        return ", ".join(self.names_of.get(role, [role]))

    def is_absent(self, role: str) -> bool:
        """Return whether the user said that the log has no such column."""
        return self.stated.get(role) == ()

    @property
    def has_final_rows(self) -> bool:
        """Whether the user said that episodes end with a row that holds only an observation."""
        return "final_rows" in self or any(role in self.stated for role in PREVIOUS_ROLES)

    def without(self, *roles: str) -> "Roles":
        """Return the other roles. The columns of these become unused."""
        names_of = {role: names for role, names in self.names_of.items() if role not in roles}
        return Roles(names_of, self.stated, self.all_names)

    def as_argument(self) -> dict[str, Any]:
        """Return the `columns` that says everything that was stated or found."""
        renamed = {role: name for name, role in PREVIOUS_ROLES.items() if name in self.stated}
        found = {renamed.get(role, role): names for role, names in self.names_of.items()}
        return _as_argument(found | dict(self.stated))

    @property
    def unused(self) -> list[str]:
        """The columns that have no role. A group that is unused as a whole is named once."""
        used = named_in(self.names_of)
        used_groups = {name.partition("/")[0] for name in used if "/" in name}
        unused = []
        for name in self.all_names:
            group, slash, _ = name.partition("/")
            is_in_listed_group = slash and group in self.all_names and group not in used_groups
            if name not in used and name not in used_groups and not is_in_listed_group:
                unused.append(name)
        return unused

    def line(self, *left_out: str, **changes: Any) -> str:
        """Return a `columns={…}` on a line of its own: what the user stated, with these changes."""
        kept = {role: names for role, names in self.stated.items() if role not in left_out}
        items = []
        for role, value in (_as_argument(kept) | changes).items():
            if value is None or value is ...:
                items.append(f'"{role}": {"None" if value is None else "..."}')
            else:
                items.append(f'"{role}": {json.dumps(value, ensure_ascii=False)}')
        return f"\n    columns={{{', '.join(items)}}}\n"

    def ignoring(self, name: str) -> str:
        """Return a `line` that says that this column does not matter."""
        return self.line(ignored=[*self.stated.get("ignored", ()), name])

    def blanks_for(self, *roles: str) -> str:
        """Return a `line` with a blank for each role, and the columns that could fill them."""
        if not self.unused:
            return " Every column has a role already, so you may need to add one. "
        line = self.line(**dict.fromkeys(roles, ...))
        return f"{line}Replace each ... with your column's name: {list_names(self.unused)}. "


def match_roles(names: Iterable[str], stated: Stated) -> Roles:
    """Return the stated roles, and those that the other columns have a standard name for."""
    names = tuple(names)
    names_of = {PREVIOUS_ROLES.get(role, role): given for role, given in stated.items()}
    taken = named_in(stated)
    for role, found in claimants(tuple(name for name in names if name not in taken)).items():
        names_of.setdefault(role, (found[0],))
    names_of.pop("ignored", None)
    return Roles({role: names_of[role] for role in ROLES if names_of.get(role)}, stated, names)


def require_roles(roles: Roles, subject: str, needs_flag: bool) -> None:
    """Refuse a log that lacks a role. The error begins with `subject`, such as "the log lacks"."""
    found = f"found {list_names(roles.all_names) or 'no columns'}"
    for role, names in roles.stated.items():
        for name in names:
            if name not in (*roles.all_names, ITEM_COLUMN, *AXIS_COLUMNS) and role != "ignored":
                raise ValueError(f'{subject} {name!r}, which columns["{role}"] names; {found}')

    missing = [role for role in REQUIRED_ROLES if role not in roles]
    if needs_flag and not any(role in roles for role in TERMINATION_ROLES):
        missing.append("terminals")
    if not missing:
        return
    message = f"{subject} {', '.join(missing)}; {found}. "
    for name in roles.all_names:
        if missing == ["terminals"] and normalise(name) in ("mask", "discount"):
            message += f"If {name} is 0 where the task ends, pass{roles.line(continues=name)}"
    if missing == ["terminals"] and "mask" in roles:
        as_padding = roles.line(mask=roles.name("mask"), terminals=None)
        message += f"If it is 0 on rows of padding, and nothing terminates, pass{as_padding}"
    message += f"Say which column has each missing role.{roles.blanks_for(*missing)}"
    if "terminals" in missing:
        message += (
            'terminals is 1 where the task ends, and 0 elsewhere. Give "terminals": None if '
            "nothing terminates. If each row is a whole episode, pass horizon=1."
        )
    raise ValueError(message)
