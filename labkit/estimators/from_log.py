"""Making a task of a user's log and policy."""

import warnings
from typing import Any

from labkit._util import checks
from labkit.estimators.evaluation import checked_report
from labkit.ope.episodes import read_log
from labkit.tasks import designs
from labkit.tasks.discreteness import make_rows
from labkit.tasks.logged import LoggedTask
from labkit.tasks.table_rows import TableRows


def logged_task(
    episodes: Any,
    policy: Any,
    gamma: float,
    horizon: int | None = None,
    *,
    time_limit: int | None = None,
) -> LoggedTask:
    """Evaluate `policy` from up to 10,000,000 logged steps. docs/your-data.md has the rules.

    episodes: a Minari dataset; a list of dicts or objects with N or N + 1 `observations` and N
        `actions`, `rewards`, `terminations` and `truncations`; or a dict, data frame, HDF5 file or
        npz file of `observations`, `actions`, `rewards`, `terminals` and, if you have them,
        `timeouts`, `next_observations`, `episode_id`, `step` and `env_id`. Its arrays are flat, or
        [steps, environments], or [episodes, steps]. The common libraries' names work too.
    policy: a table [S, A] of probabilities indexed by the ids, or a function from a batch of
        observations to a batch of sampled actions, or of probabilities over discrete actions.
    horizon: the time limit, if it is part of the task. Without it, a truncated episode is one that
        would have gone on.
    time_limit: the steps after which the logger cut episodes, if that is no part of the task and
        the log marks such cuts as terminations, or not at all.
    """
    gamma = checks.discount(gamma)
    horizon, time_limit = (
        None if value is None else checks.count(name, value, high=10**9)
        for name, value in (("horizon", horizon), ("time_limit", time_limit))
    )
    rows = make_rows(read_log(episodes, horizon, time_limit), policy)
    for words in rows.cautions:
        warnings.warn(words, stacklevel=2)
    given = designs.on_a_table(rows) if isinstance(rows, TableRows) else designs.on_pairs(rows)
    return LoggedTask(given, gamma, checked_report)
