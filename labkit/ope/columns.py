"""Which column of a log has which role, found from the names that libraries and people use."""

import re
from collections.abc import Iterable
from functools import lru_cache

# The names of each role. If a log has several of them, the one that is listed first is used.
# Letter case, punctuation and a final s are ignored.
# TorchRL keeps a step's outcome under "next". Its other flags describe the step before.
ROLE_NAMES = {
    "observations": "observation obs state context s",
    "actions": "action act a",
    "rewards": "reward next/reward rew r",
    "next_observations": (
        "next_observation next_obs obs_next new_obs obs2 observation_next "
        "next_state new_state state_next s_next next_s"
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
    "time": "time timestamp global_step",
    "episode_lengths": "episode_length ep_length ep_len traj_length length",
    "episode_ends": "episode_end meta/episode_end",
    "mask": "collector/mask mask",
}

REQUIRED_ROLES = ("observations", "actions", "rewards")
TERMINATION_ROLES = ("terminals", "dones", "episode_starts")  # a log needs one of these too
OBSERVATION_ROLES = ("observations", "next_observations")
END_FLAG_ROLES = ("terminals", "timeouts", "dones")
FLAG_ROLES = (*END_FLAG_ROLES, "episode_starts", "mask")
LABEL_ROLES = ("episode_id", "env_id", "time")  # these need not be numbers
PER_EPISODE_ROLES = ("episode_lengths", "episode_ends")

FLAG_NAME_PATTERN = re.compile(
    "done|term|trunc|time.?(out|limit)|reset|first|last|start|end|discount|mask|valid"
)
MAX_NAMES_SHOWN = 20  # keeps an error short when a file has hundreds of columns


def _normalise(name: str) -> str:
    """Return the name in lower case, without punctuation or a final s."""
    return re.sub(r"[\W_]|(?<=.)s$", "", name.lower().strip())


KNOWN_NAMES = {_normalise(name) for name in " ".join(ROLE_NAMES.values()).split()}


@lru_cache(maxsize=256)  # asked for every attribute of every episode
def is_known_name(name: str) -> bool:
    """Return whether the name is public and belongs to some role."""
    return not name.startswith("_") and _normalise(name) in KNOWN_NAMES


def is_flag_name(name: str) -> bool:
    """Return whether a name that has no role may belong to a flag for an episode's start or end."""
    return FLAG_NAME_PATTERN.search(name.lower()) is not None


@lru_cache(maxsize=16)  # the episodes in a list usually have the same keys
def _match_roles(keys: tuple[str, ...]) -> dict[str, str]:
    key_of_name: dict[str, str] = {}
    for key in keys:
        name = _normalise(key)
        # Of two keys that differ only in spelling, prefer the one that is spelt like the role.
        if key_of_name.get(name) not in ROLE_NAMES:
            key_of_name[name] = key

    key_of_role = {}
    for role, names in ROLE_NAMES.items():
        for name in map(_normalise, names.split()):
            if name in key_of_name:
                key_of_role[role] = key_of_name[name]
                break

    # Beside "obs", a "next_state" is the simulator's state, which the policy does not see.
    observations_key = key_of_role.get("observations", "")
    next_key = key_of_role.get("next_observations", "")
    if "obs" in observations_key and "state" in next_key:
        del key_of_role["next_observations"]
    return key_of_role


def find_roles(keys: Iterable[str], error_start: str) -> dict[str, str]:
    """Return the user's key for each role that the log has.

    If a required role is missing, the error begins with `error_start`: "the flat arrays lack".
    """
    keys = tuple(keys)
    key_of_role = dict(_match_roles(keys))
    missing = [role for role in REQUIRED_ROLES if role not in key_of_role]
    if not any(role in key_of_role for role in TERMINATION_ROLES):
        missing.append("terminals (1 where the task ends, and 0 on every other step)")
    if missing:
        shown = sorted(keys)[:MAX_NAMES_SHOWN]
        raise ValueError(
            f"{error_start} {', '.join(missing)}; found {', '.join(shown)}. Add or rename the "
            "columns. Each step's whole observation must be in one column. To pass separate "
            "episodes, put them in a list."
        )
    return key_of_role
