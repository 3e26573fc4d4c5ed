"""What libraries and people call the columns of a log."""

import re
from collections.abc import Iterable
from functools import lru_cache

# For each role, its names from the most to the least trusted. Case, punctuation and a final s are
# ignored. TorchRL keeps a step's outcome under "next", and its other flags belong to the last step.
NAMES = {
    "observations": "observation obs state context s",
    "actions": "action act a",
    "rewards": "reward next/reward rew r",
    "next_observations": "next_observation next_obs obs_next new_obs obs2 observation_next "
    "next_state new_state state_next s_next next_s",
    "terminals": "next/terminated terminal termination terminated is_terminal is_terminated term",
    "timeouts": "next/truncated timeout truncation truncated is_truncated trunc "
    "TimeLimit.truncated infos/TimeLimit.truncated info/TimeLimit.truncated",
    "dones": "next/done done is_done is_last episode_terminal",
    "episode_starts": "episode_start is_first is_init",
    "episode_id": "episode_id episode eps_id ep_id ep episode_index episode_idx episode_number "
    "traj_id collector/traj_id traj trajectory_id trajectory rollout_id",
    "env_id": "env_id env env_index env_idx info/env_id",
    "step": "step t timestep step_id step_index step_idx step_count episode_step frame_index",
    "time": "time timestamp global_step",
    "episode_lengths": "episode_length ep_length ep_len traj_length length",
    "episode_ends": "episode_end meta/episode_end",
    "mask": "collector/mask mask",
}
BEARING = re.compile(
    "done|term|trunc|time.?(out|limit)|reset|first|last|start|end|discount|mask|valid"
)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]|(?<=.)s$", "", name.lower().strip())


@lru_cache(maxsize=256)
def is_known(name: str) -> bool:
    return name[0] != "_" and _plain(name) in map(_plain, " ".join(NAMES.values()).split())


@lru_cache(maxsize=16)
def _roles(keys: tuple[str, ...]) -> dict[str, str]:
    plain = {_plain(key): key for key in sorted(keys, key=lambda key: key in NAMES)}
    found = {
        role: plain[name]
        for role, names in NAMES.items()
        for name in map(_plain, reversed(names.split()))
        if name in plain
    }
    if "state" in found.get("next_observations", "") and "obs" in found.get("observations", ""):
        del found["next_observations"]  # a simulator's state, which the policy does not see
    return found


def roles(keys: Iterable[str], label: str) -> dict[str, str]:
    """The key that fills each role. `label` begins the error, as in "the flat arrays lack"."""
    found = dict(_roles(keys := tuple(keys)))
    missing = [role for role in ("observations", "actions", "rewards") if role not in found]
    if not found.keys() & {"terminals", "dones", "episode_starts"}:
        missing.append("terminals (set where an episode truly ends, and nowhere else)")
    if missing:
        raise ValueError(
            f"{label} {', '.join(missing)}; found {', '.join(sorted(keys)[:20])}. Rename the "
            "columns, with each step's whole observation in one. Episodes go in a list."
        )
    return found
