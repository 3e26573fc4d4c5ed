"""Where a log has data, beside where the target policy goes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import labkit as lk
from labkit import plots
from labkit.course import drawing
from labkit.plots import Axis, Chart, ColourScale, Curve, Mark, Style
from labkit.ui import Frame, controls, live

MAX_DRAWN_STEPS = 100_000  # of a dataset, if no log is given
MISSING_LABEL = "the policy goes here, but the log never does"
MISSING_STYLE = plots.CROSS._replace(color="#CC3311", markersize=9)
SHARES = ColourScale("share of the steps", 1e-3, 0.3, "log", "viridis_r")

Episodes = Sequence[Mapping[str, Any]]


def _logged_pairs(task: Any, episodes: Episodes) -> np.ndarray:
    """Return the pair of every logged step, in order."""
    pairs = []
    for episode in episodes:
        actions = np.asarray(episode["actions"])
        states = np.asarray(episode["observations"])[: len(actions)]
        pairs.append(np.ravel_multi_index((states, actions), task.policy.shape))
    return np.concatenate(pairs)


def _log_length(values: Mapping[str, Any]) -> int:
    episodes = values.get("episodes")
    return MAX_DRAWN_STEPS if episodes is None else sum(len(each["actions"]) for each in episodes)


def _is_a_dataset(values: Mapping[str, Any]) -> bool:
    return values.get("episodes") is None and hasattr(values.get("task"), "counts")


def _length_slider(values: Mapping[str, Any]) -> dict[str, Any]:
    if _is_a_dataset(values):
        return {}
    return {"n": controls.whole_log_slider("logged steps", 1, max(_log_length(values), 2))}


def _whole_log(values: Mapping[str, Any]) -> dict[str, int]:
    if _is_a_dataset(values):
        return {}
    return {"n": 50 if values.get("episodes") is None else _log_length(values)}


def _occupancy_before_the_end(task: Any) -> np.ndarray:
    """Return the policy's share of each pair, without states in which an episode is over."""
    states = np.arange(len(task.start))
    never_leaves = (task.transitions[states, :, states] == 1).all(axis=1)
    is_over = never_leaves & ~task.rewards.any(axis=1) & bool(task.grid)
    occupancy = np.where(is_over[:, None], 0, task.occupancy).ravel()
    return occupancy / occupancy.sum()


@live(controls_of=_length_slider, presets=_whole_log, pins=False)
def coverage_panel(
    task: Any = None, episodes: Episodes | None = None, n: int | None = None
) -> Frame:
    """How often the target policy takes each action in each state, and how often the log does.
    A cross marks each pair that the policy visits and the log lacks.

    `task` is a small finite task. `episodes` is a list of dicts with `observations` and `actions`,
    of which the first `n` steps count. Without it, `n` steps are drawn from the task's data,
    unless the task is a dataset already.
    """
    task = task or lk.boyan_chain()
    layout = drawing.layout_of(task)
    if episodes is None:
        dataset = task if hasattr(task, "counts") else task.dataset(n)
        counts = dataset.counts.pairs.ravel()
    else:
        counts = np.bincount(_logged_pairs(task, episodes)[:n], minlength=task.policy.size)
    shares = counts / counts.sum()
    occupancy = _occupancy_before_the_end(task)
    missing = np.flatnonzero((counts == 0) & (occupancy > 0))

    if isinstance(layout, drawing.Grid):
        crosses = layout.markers(MISSING_LABEL, missing, MISSING_STYLE)
        visited, logged = (np.where(each > 0, each, np.nan) for each in (occupancy, shares))
        charts = [
            layout.chart("The target policy", visited, SHARES._replace(bar=False), (0, 0, 1, 1)),
            layout.chart("The log", logged, SHARES, (0, 1, 1, 1), crosses),
        ]
    else:
        marks: list[Mark] = [
            layout.bars("the target policy", occupancy, plots.TRUE_BARS),
            layout.dots("the log", shares, Style("#332288")),
            Curve(MISSING_LABEL, layout.positions[missing], 0 * missing, MISSING_STYLE, data=None),
        ]
        y = Axis("share of the steps", -0.03, 0.3).widened_to(occupancy, shares)
        charts = [
            layout.diagram(layout.all_arrows(), area=(0, 0, 1, 1)),
            Chart("", layout.axis(), y, marks, area=(1, 0, 2, 1)),
        ]
    headline = (
        f"These {counts.sum():,} steps lack {len(missing)} of the pairs that the policy visits. "
        f"It spends {occupancy[missing].sum():.0%} of its steps there."
    )
    return Frame(charts, headline, warnings=[])  # the picture is the warning
