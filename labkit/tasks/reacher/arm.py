"""The arm's geometry, and what the ten numbers of an observation mean."""

import numpy as np

HORIZON = 50  # steps in an episode
STATE_SIZE = 10
ACTION_SIZE = 2
LINK_LENGTHS = np.array([0.1, 0.11])  # metres, as in Gymnasium's reacher.xml
# The columns of an observation. The last two are the fingertip's offset from the goal.
COSINES = slice(0, 2)
SINES = slice(2, 4)
GOAL = slice(4, 6)
SPEEDS = slice(6, 8)


def joints(observations: np.ndarray) -> np.ndarray:
    """Return the (x, y) of the shoulder, the elbow and the fingertip, as [..., 3, 2]."""
    # The elbow's angle is measured from the direction of the upper arm.
    angles = np.arctan2(observations[..., SINES], observations[..., COSINES]).cumsum(axis=-1)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    links = LINK_LENGTHS[:, None] * directions
    upper_arm = links[..., 0, :]
    forearm = links[..., 1, :]
    return np.stack([np.zeros_like(upper_arm), upper_arm, upper_arm + forearm], axis=-2)
