"""A log once it has been read: one checked table of steps."""

from typing import Any, NamedTuple

import numpy as np

from labkit._util.arrays import chunks


class Steps(NamedTuple):
    """N usable steps from E episodes. Each observation is held once, and steps point to it."""

    observations: np.ndarray  # in the shape and type that the user's policy expects
    here: np.ndarray  # [N]
    following: np.ndarray  # [N]; −1 after a termination, or at the horizon
    actions: np.ndarray  # [N, action size]
    rewards: np.ndarray  # [N]
    t: np.ndarray  # [N], counted from the episode's start
    episode: np.ndarray  # [N]
    firsts: np.ndarray  # [E]
    mean_rewards: np.ndarray  # at each t, over all E episodes
    horizon: int | None
    action_shape: tuple[int, ...]  # of one action, as it was logged
    source: np.ndarray  # each observation's row in the user's data, but for the cut episodes' last
    layout: Any  # how a dict or tuple observation was joined into a row, or None
    reading: str  # how the log was read, in a line
    cautions: list[str]

    def place(self, name: str, index: int) -> str:
        """Where an entry of `observations` stood in the user's data, for an error message."""
        if index >= len(self.source):
            return (
                f"the last of episode {self.episode[np.argmax(self.following == index)]}'s {name}"
            )
        episode = np.searchsorted(self.firsts, index, side="right") - 1
        row = self.source[index]
        return f"{name}[{row}] (episode {episode}, step {index - self.firsts[episode]})"


def is_whole(array: np.ndarray) -> bool:
    """Floats so large that they have no room for a fraction do not count."""
    if array.dtype.kind != "f":
        return True
    parts = (array[rows] for rows in chunks(np.arange(len(array))))
    largest = 2 / np.finfo(array.dtype).eps
    return not any(((abs(part - part.round()) > 0) | (abs(part) > largest)).any() for part in parts)
