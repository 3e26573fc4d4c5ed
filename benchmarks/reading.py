"""The time that `logged_task` takes to read a log, and one that is ten times as long."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import labkit as lk
from benchmarks.measure import median_seconds, print_row

USUAL_ROWS = 40_000  # as in the logs of benchmarks/control.py
EPISODE_LENGTH = 50
STATES = np.array([f"state {number}" for number in range(20)])
ACTIONS = np.array(["wait", "call", "write"])
POLICY = pd.DataFrame(1 / len(ACTIONS), index=STATES, columns=ACTIONS)
COLUMNS = {"episode_id": "user", "time": "day"}


def shuffled_table(n_rows: int) -> pd.DataFrame:
    """Return a table of words, with dates as text and an unused column, in a random order."""
    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(n_rows), EPISODE_LENGTH)
    table = {
        "user": [f"user {number}" for number in episode],
        "day": (np.datetime64("2026-01-01") + step).astype(str),
        "state": rng.choice(STATES, n_rows),
        "action": rng.choice(ACTIONS, n_rows),
        "reward": rng.normal(size=n_rows),
        "weather": rng.normal(size=n_rows),
    }
    return pd.DataFrame(table).sample(frac=1, random_state=0)


def records(n_rows: int) -> list[dict[str, Any]]:
    """Return the same table as a dict for each step."""
    return shuffled_table(n_rows).to_dict("records")


def files(n_rows: int) -> list[pd.DataFrame]:
    """Return the same table as a frame for each day."""
    return [frame for _, frame in shuffled_table(n_rows).groupby("day")]


def seconds_to_read(log: Any) -> float:
    """Return the time from the log to the task."""
    return median_seconds(lambda: lk.logged_task(log, POLICY, 0.9, columns=COLUMNS), repeats=3)


def main() -> None:
    forms: dict[str, Callable[[int], Any]] = {
        "a shuffled table": shuffled_table,
        "a list of records": records,
        "a list of files": files,
    }
    for name, make_log in forms.items():
        usual = seconds_to_read(make_log(USUAL_ROWS))
        large = seconds_to_read(make_log(10 * USUAL_ROWS))
        print_row(
            f"{name}: time to read {10 * USUAL_ROWS:,} rows ÷ time to read {USUAL_ROWS:,}",
            large / usual,
            at_most=12,
            details=f"{large:.2f} s and {usual:.2f} s",
        )
