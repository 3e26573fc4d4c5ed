"""How often the reader refuses a clean log, and how often it catches a fault put into one."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import clean_logs
from benchmarks.clean_logs import Columns
from benchmarks.measure import print_row
from labkit.ope.logs import read_log

SEEDS = range(200_000, 202_000)  # the checks were tuned on seeds below 10,000
N_FAULTY_LOGS = 60  # of each fault
MIN_EPISODES = 100  # in a faulty log
FAMILY_SHARES = {"random MDPs": 0.3, "linear systems": 0.2, "machines": 0.1, "Gymnasium": 0.4}


def refusal(log: Any) -> str | None:
    """Return the name of the check that refuses the log, or the start of any other error."""
    try:
        read_log(log, horizon=None)
    except ValueError as error:
        name = re.search(r'skip_checks=\["(\w+)"', str(error))
        return name[1] if name else str(error)[:40]
    return None


def clean_log(seed: int) -> Any:
    """Return one clean log, of a random task, size and form."""
    rng = np.random.default_rng(seed)
    family = rng.choice(list(FAMILY_SHARES), p=list(FAMILY_SHARES.values()))
    episodes = clean_logs.random_episodes(family, rng)
    return clean_logs.in_form(rng.choice(clean_logs.FORMS), episodes, rng)


# Each fault returns the columns that it changes, or None if it cannot occur in this table.


def _unflagged_cuts(table: Columns) -> Columns | None:
    kept = table["timeouts"] & (table["episode_id"] % 10 == 9)
    return {"timeouts": kept} if table["timeouts"].sum() >= MIN_EPISODES / 2 else None


def _cuts_as_terminations(table: Columns) -> Columns | None:
    changes = {"terminals": table["terminals"] | table["timeouts"], "timeouts": 0 * table["step"]}
    return changes if table["timeouts"].sum() >= MIN_EPISODES / 2 else None


def _terminations_as_cuts(table: Columns) -> Columns | None:
    changes = {"timeouts": table["terminals"] | table["timeouts"], "terminals": 0 * table["step"]}
    return changes if table["terminals"].sum() >= MIN_EPISODES / 2 else None


def _late_flags(table: Columns) -> Columns:
    return {name: np.append(False, table[name][:-1]) for name in ("terminals", "timeouts")}


def _interleaved(table: Columns) -> Columns:
    rows = np.arange(len(table["step"]) // 4 * 4).reshape(4, -1).T.ravel()
    return {name: column[rows] for name, column in table.items()}


def _observed_after_the_step(table: Columns) -> Columns:
    return {"observations": table["next_observations"]}


FAULTS: dict[str, Callable[[Columns], Columns | None]] = {
    "nine cuts in ten have no flag": _unflagged_cuts,
    "cuts are flagged as terminations": _cuts_as_terminations,
    "terminations are flagged as cuts": _terminations_as_cuts,
    "the flags come one row late": _late_flags,
    "four environments take turns": _interleaved,
    "each observation is the one after its step": _observed_after_the_step,
}


def faulty_log(fault: str, seed: int) -> Columns | None:
    """Return a Gymnasium task's log with the fault, and with no ids, steps or next observations."""
    rng = np.random.default_rng(seed)
    name = rng.choice(list(clean_logs.GYMNASIUM_TIME_LIMITS))
    table = clean_logs.as_table(
        clean_logs.gymnasium_task(name, rng.integers(MIN_EPISODES, 400), rng)
    )
    changes = FAULTS[fault](table)
    if changes is None:
        return None
    names = ("observations", "actions", "rewards", "terminals", "timeouts")
    return {name: (table | changes)[name] for name in names}


def main() -> None:
    alarms = Counter(filter(None, (refusal(clean_log(seed)) for seed in SEEDS)))
    counts = "".join(f"; {name}: {count}" for name, count in alarms.most_common())
    print_row(
        "clean logs that are refused",
        100 * alarms.total() / len(SEEDS),
        "%",
        at_most=0.5,
        details=f"{alarms.total()} of {len(SEEDS):,}{counts}",
    )
    for fault in FAULTS:
        logs = filter(None, (faulty_log(fault, seed) for seed in SEEDS))
        caught = [refusal(next(logs)) is not None for _ in range(N_FAULTY_LOGS)]
        print_row(f"logs that are refused if {fault}", 100 * np.mean(caught), "%")
