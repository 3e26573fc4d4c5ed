"""What the exercises of several notebooks share."""

import numpy as np

START_WEIGHT_HINT = "The next pairs have the weight γ. What weight must the first pairs have?"
SEEDS = 30  # as in the panels, so that a check sees the runs that the student saw
SLIDER_RATES = 2 ** np.arange(-12, 0.25, 0.5)  # the positions of the learning rate's slider


def exact_slider_rate(lr: float) -> float:
    """Return the slider's rate that is displayed as `lr`, or `lr` itself if there is none.

    The slider displays three digits, and rounding can change how many seeds diverge.
    """
    for rate in SLIDER_RATES:
        displayed = float(f"{rate:.3g}")
        if displayed == lr:
            return float(rate)
    return lr
