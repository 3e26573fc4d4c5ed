"""Which column of a log has which role: as the user says in `columns=`, or else by its name."""

import json
import re
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

# The names of each role. Letter case, punctuation and a final s are ignored. If a log has several,
# the first is used, and `conflicts.py` checks that the others do not contradict it.
# TorchRL keeps a step's outcome under "next". Its other flags describe the step before.
ROLE_NAMES = {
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
    "time": "time timestamp global_step datetime date",
    "episode_lengths": "episode_length ep_length ep_len traj_length length",
    "episode_ends": "episode_end meta/episode_end",
    "mask": "collector/mask mask",
}
# These are never found by name. The first two take the place of the role that they are listed with.
PREVIOUS_ROLES = {"previous_actions": "actions", "previous_rewards": "rewards"}
ROLES = (*ROLE_NAMES, *PREVIOUS_ROLES, "continues", "final_rows", "ignored")

REQUIRED_ROLES = ("observations", "actions", "rewards")
TERMINATION_ROLES = ("terminals", "dones", "episode_starts", "continues")
OBSERVATION_ROLES = ("observations", "next_observations")
END_FLAG_ROLES = ("terminals", "timeouts", "dones")
FLAG_ROLES = (*END_FLAG_ROLES, "episode_starts", "mask", "continues", "final_rows")
ID_ROLES = ("episode_id", "env_id")
LABEL_ROLES = (*ID_ROLES, "time")  # these need not be numbers
PER_EPISODE_ROLES = ("episode_lengths", "episode_ends")
ROLES_WITH_SEVERAL = (
    *OBSERVATION_ROLES,
    *END_FLAG_ROLES,
    *LABEL_ROLES,
    *("actions", "previous_actions", "ignored"),
)

FLAG_NAME_PATTERN = re.compile(
    "done|term|trunc|time.?(out|limit)|reset|first|last|start|end|discount|mask|valid"
)
MAX_NAMES_SHOWN = 20  # keeps a message short when a file has hundreds of columns

Keys = tuple[str, ...]  # the names of one role's columns. It is empty if the user says None
Stated = Mapping[str, Keys]  # `columns=`, checked


def normalise(name: str) -> str:
    """Return the name in lower case, without punctuation or a final s."""
    return re.sub(r"[\W_]|(?<=.)s$", "", name.lower().strip())


KNOWN_NAMES = {normalise(name) for name in " ".join(ROLE_NAMES.values()).split()}


@lru_cache(maxsize=256)  # asked for every attribute of every episode
def is_known_name(name: str) -> bool:
    """Return whether the name is public and belongs to some role."""
    return not name.startswith("_") and normalise(name) in KNOWN_NAMES


def is_flag_name(name: str) -> bool:
    """Return whether a name that has no role may belong to a flag for an episode's start or end."""
    return FLAG_NAME_PATTERN.search(name.lower()) is not None


def list_names(names: Iterable[str]) -> str:
    """Return the names with commas between them, and a count in place of too many."""
    names = list(names)
    text = ", ".join(names[:MAX_NAMES_SHOWN])
    if len(names) > MAX_NAMES_SHOWN:
        text += f" and {len(names) - MAX_NAMES_SHOWN:,} more"
    return text


def _check_keys(role: str, given: Any) -> Keys:
    if given is None:
        if PREVIOUS_ROLES.get(role, role) in REQUIRED_ROLES:
            raise ValueError(f'columns["{role}"] cannot be None: every log needs its {role}')
        return ()
    is_one = isinstance(given, str | int) or not isinstance(given, Iterable)
    keys = [given] if is_one else list(given)
    if isinstance(given, set) or not keys or any(isinstance(key, bool | float) for key in keys):
        raise TypeError(
            f'columns["{role}"] must be a column\'s name, a list of names, or None, '
            f"not {reprlib.repr(given)}"
        )
    if len(keys) > 1 and role not in ROLES_WITH_SEVERAL:
        raise ValueError(f'columns["{role}"] must be one column, not {reprlib.repr(given)}')
    return tuple(map(str, keys))


def check_columns(columns: Any) -> Stated | None:
    """Return a call's `columns` argument, with a tuple of names for each role."""
    if columns is None:
        return None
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
    return {role: _check_keys(role, given) for role, given in columns.items()}


@lru_cache(maxsize=16)  # the episodes in a list usually have the same names
def claimants(names: Keys) -> dict[str, list[str]]:
    """Return the names that suggest each role, with the likeliest first."""
    found = {}
    for role, role_names in ROLE_NAMES.items():
        ranks = list(map(normalise, role_names.split()))
        keys = [name for name in names if normalise(name) in ranks]
        # Of two names that differ only in spelling, the one that is spelt like the role is first.
        keys.sort(key=lambda key: (ranks.index(normalise(key)), key != role, len(key)))
        if keys:
            found[role] = keys

    # Beside "obs", a "next_state" is the simulator's state, which the policy does not see.
    if "obs" in found.get("observations", [""])[0]:
        next_keys = [key for key in found.pop("next_observations", []) if "state" not in key]
        if next_keys:
            found["next_observations"] = next_keys
    return found


@dataclass(frozen=True)
class Roles:
    """The columns of each role that one log has."""

    keys: Mapping[str, Keys]  # "actions" and "rewards" stand for their `PREVIOUS_ROLES` too
    stated: Stated  # the part that the user said
    names: Keys  # of all the log's columns

    def __contains__(self, role: str) -> bool:
        return role in self.keys

    def name(self, role: str) -> str:
        """Return the role's columns, for a message."""
        return ", ".join(self.keys.get(role, [role]))

    def is_absent(self, role: str) -> bool:
        """Return whether the user said that the log has no such column."""
        return self.stated.get(role) == ()

    @property
    def has_final_rows(self) -> bool:
        """Whether the user said that episodes end with a row that holds only an observation."""
        return "final_rows" in self or any(role in self.stated for role in PREVIOUS_ROLES)

    def only(self, *roles: str) -> "Roles":
        """Return these roles alone. The others' columns become unused."""
        keys = {role: keys for role, keys in self.keys.items() if role in roles}
        return Roles(keys, self.stated, self.names)

    def as_argument(self) -> dict[str, Any]:
        """Return the `columns` that says everything that was found, in the user's own terms."""
        renamed = {role: name for name, role in PREVIOUS_ROLES.items() if name in self.stated}
        all_keys = {renamed.get(role, role): keys for role, keys in self.keys.items()}
        argument: dict[str, Any] = {}
        for role, keys in (all_keys | dict(self.stated)).items():
            argument[role] = list(keys) if len(keys) > 1 else next(iter(keys), None)
        return argument

    @property
    def unused(self) -> list[str]:
        """The columns that have no role. A group that is unused as a whole is named once."""
        used = {key for keys in self.keys.values() for key in keys}
        used_groups = {key.partition("/")[0] for key in used if "/" in key}
        unused = []
        for name in self.names:
            group, slash, _ = name.partition("/")
            is_in_listed_group = bool(slash) and group in self.names and group not in used_groups
            if name not in used and name not in used_groups and not is_in_listed_group:
                unused.append(name)
        return unused

    def line(self, *left_out: str, **changes: Any) -> str:
        """Return a `columns={…}` for the user to paste: what was found, with these changes."""
        argument = self.as_argument() | changes
        items = []
        for role, value in argument.items():
            if role not in left_out:
                text = "None" if value is None else json.dumps(value, ensure_ascii=False)
                items.append(f'"{role}": {text}')
        return f"columns={{{', '.join(items)}}}"

    def guess(self, default: str) -> str:
        """Return an unused column to put in a `line`, for the user to correct."""
        return next(iter(self.unused), default)


def _missing_roles_error(roles: Roles, missing: list[str], subject: str) -> ValueError:
    """Return an error whose `columns={…}` gives the unused columns to the missing roles."""
    unused = roles.unused
    guesses: dict[str, Any] = {}
    if "terminals" in missing:
        guesses["terminals"] = next(filter(is_flag_name, unused), None)
    free = [name for name in unused if name != guesses.get("terminals")]
    for role in ("rewards", "actions"):  # tables usually have the state first
        if role in missing:
            guesses[role] = free.pop() if free else role
    if "observations" in missing:
        guesses["observations"] = free[:MAX_NAMES_SHOWN] or "observations"

    message = (
        f"{subject} {', '.join(missing)}; found {list_names(roles.names) or 'no columns'}. Say "
        "what each column is. Check and edit these guesses, and pass them:\n"
        f"{roles.line(**dict(reversed(guesses.items())))}"
    )
    if "terminals" in missing:
        message += (
            "\nterminals is 1 where the task ends, and 0 on every other step. None means that "
            "nothing terminates. If each row is a whole episode, pass horizon=1."
        )
    return ValueError(message)


def match_roles(names: Iterable[str], stated: Stated | None) -> Roles:
    """Return the stated roles, and those that the other columns' names suggest."""
    names = tuple(names)
    stated = stated or {}
    keys = {PREVIOUS_ROLES.get(role, role): given for role, given in stated.items()}
    taken = {key for given in stated.values() for key in given}
    for role, found in claimants(tuple(name for name in names if name not in taken)).items():
        keys.setdefault(role, (found[0],))
    keys.pop("ignored", None)
    return Roles({role: keys[role] for role in ROLES if keys.get(role)}, stated, names)


def find_roles(
    names: Iterable[str], stated: Stated | None, subject: str, needs_flag: bool
) -> Roles:
    """Return `match_roles`, or refuse a log that lacks a role.

    The error begins with `subject`, such as "the columns lack".
    """
    roles = match_roles(names, stated)
    for role, keys in roles.stated.items():
        for key in keys:
            if key not in roles.names and role != "ignored":
                raise ValueError(
                    f'{subject} {key!r}, which columns["{role}"] names; found '
                    f"{list_names(roles.names)}. Correct it here:\n{roles.line()}"
                )
    missing = [role for role in REQUIRED_ROLES if role not in roles]
    if needs_flag and not any(role in roles for role in TERMINATION_ROLES):
        missing.append("terminals")
    if missing:
        raise _missing_roles_error(roles, missing, subject)
    return roles
