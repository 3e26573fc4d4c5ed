"""Checks on the columns that have no role, in case the log cannot do without one of them."""

import re

import numpy as np
import pandas as pd

from labkit.ope.columns import END_FLAG_ROLES, claimants, is_flag_name
from labkit.ope.confounding import Matches
from labkit.ope.continuity import SMALL_SAMPLE
from labkit.ope.raw_log import RawLog, episode_numbers, step_numbers

MIN_EPISODES = 10  # with fewer, any column may fit their ends by chance
# Columns that libraries compute from the outcome or the action, and so are no cause of them.
RESULT_NAME_PATTERN = re.compile(
    r"return|advantage|^values?$|log_?p|reward|^infos?/|^next[/_]|_next$|^cum|success", re.I
)
# These describe the choice of the action. They matter only if they also bear on the outcome.
PROPENSITY_NAME_PATTERN = re.compile("prob|propensit|pscore", re.I)


def _is_a_result(name: str) -> bool:
    """Return whether the column's name says that it comes after the step's action."""
    roles = claimants((name,)).keys()
    return bool(RESULT_NAME_PATTERN.search(name) or roles & {"rewards", *END_FLAG_ROLES})


def _ignoring(log: RawLog, name: str) -> str:
    return log.roles.line(ignored=[*log.roles.stated.get("ignored", ()), name])


def check_no_id_is_unused(log: RawLog) -> None:
    """Refuse rows of several episodes that take turns, if only an unused column tells them apart.

    Such a column has its groups' rows far apart, and every end flag is on the last row of a group.
    """
    is_end = log.has_end_flag
    if log.is_numbered or log.is_last_of("env_id").sum() > 1 or is_end.sum() < MIN_EPISODES:
        return
    for name in log.unused:
        column = pd.Series(log.unused_column(name))
        is_last_of_group = ~column.duplicated(keep="last").to_numpy()
        n_groups = is_last_of_group.sum()
        n_runs = (column != column.shift()).sum()
        if is_last_of_group[is_end].all() and 2 * n_groups <= n_runs:
            raise ValueError(
                f"cannot tell which episode a row belongs to: the column {name} has no role, but "
                "each end flag is on the last row with some value of it, and those values take "
                f"turns. If it is the episode, pass\n{log.roles.line(episode_id=name)}\n"
                f"If it is not, pass\n{_ignoring(log, name)}"
            )


def check_no_step_is_unused(log: RawLog) -> None:
    """Refuse episodes whose rows an unused column of step numbers, or of dates, would reorder."""
    if "episode_id" not in log or "step" in log or "time" in log:
        return
    is_last = log.is_last_of("env_id", "episode_id")
    for name in log.unused:
        column = log.unused_column(name)
        if column.dtype.kind not in "iuM" or not (column[1:] < column[:-1])[~is_last[:-1]].any():
            continue
        in_order = column[np.lexsort((column, episode_numbers(is_last)))]
        is_date = column.dtype.kind == "M"
        if is_date or np.array_equal(in_order - column.min(), step_numbers(is_last)):
            role = "time" if is_date else "step"
            raise ValueError(
                f"cannot tell the order of the rows: the column {name} has no role, but it gives "
                f"each episode another order. If it is the {role}, pass\n"
                f"{log.roles.line(**{role: name})}\nIf it is not, pass\n{_ignoring(log, name)}"
            )


def _ends_shown_by(log: RawLog, name: str, column: np.ndarray) -> tuple[np.ndarray, str] | None:
    """Return which rows an unused column marks as last, and the role that it seems to have.

    The log's final row is left out. Return None if the column is like no flag, step or id.
    """
    is_last = log["is_last"][:-1]
    if np.isin(column[:SMALL_SAMPLE], (0, 1)).all() and is_flag_name(name):
        rarer_value = 1 if np.mean(column == 1) < 0.5 else 0
        is_set = column == rarer_value
        marks_new_ends = is_set[:-1][~is_last].any()
        marks_new_starts = is_set[1:][~is_last].any()
        if marks_new_ends and marks_new_starts:  # otherwise one meaning of the flag adds nothing
            return is_set[:-1], "timeouts"
        return None

    changes = column[1:] != column[:-1]
    if log.is_numbered or not changes[is_last].all():
        return None

    if column.dtype.kind in "iuf":
        rises_by_one = np.diff(1.0 * column) == 1  # as floats, since unsigned integers would wrap
        if rises_by_one[~is_last].mean() > 0.5:
            restarts = column[1:] == column.min()
            return (restarts, "step") if restarts[is_last].all() else None

    if changes.mean() < 0.5:
        new_values = column[1:][changes].tolist()
        if len(set(new_values)) == len(new_values):
            return changes, "episode_id"
    return None


def _more_ends_warning(log: RawLog, name: str) -> str | None:
    """Return a warning if the column shows more ends of episodes than were found."""
    shown = None if log["is_last"].all() else _ends_shown_by(log, name, log.unused_column(name))
    if shown is None:
        return None
    is_end, role = shown
    new_ends = np.flatnonzero(is_end & ~log["is_last"][:-1])
    if len(new_ends) == 0:
        return None
    others = " It may also be terminals or episode_starts." if role == "timeouts" else ""
    return (
        f"The column {name} was not used, but it suggests that episodes also end at "
        f"{log.describe_rows(new_ends)}. If they do, name it {role}: "
        f"{log.roles.line(**{role: name})}.{others} "
        'If they do not, list it under "ignored" there.'
    )


def _hidden_state_warning(log: RawLog, name: str, matches: Matches) -> str | None:
    """Return a warning if the column tells more about a step than the observation does."""
    column = log.unused_column(name)
    is_propensity = PROPENSITY_NAME_PATTERN.search(name) is not None
    outcome = matches.outcome_that_follows(column)
    if outcome and is_propensity:
        return (
            f"The propensities in {name} are not used, and they predict {outcome} in rows with the "
            "same observation and action. So the logging policy saw something that the "
            "observations lack, and the estimate is confounded. Add that to the observations."
        )
    if not outcome and (is_propensity or not matches.action_follows(column)):
        return None
    observations = [*log.roles.keys["observations"], name]
    return (
        f"The column {name} is ignored, but it seems to bear on "
        f"{outcome or 'which action was taken'}, beyond what the observations show. The estimate "
        "may be biased. If it was known before the action, make it a part of the state: "
        f"{log.roles.line(observations=observations)}. If it does not matter, or is only a result "
        'of the step, list it under "ignored" there.'
    )


def warnings(log: RawLog, has_episodes: bool) -> list[str]:
    """Return a warning for each unused column that seems to matter."""
    found = []
    matches = Matches(log)
    for name in log.unused:
        warning = _more_ends_warning(log, name) if has_episodes else None
        if warning is None and not _is_a_result(name):
            warning = _hidden_state_warning(log, name, matches)
        if warning is not None:
            found.append(warning)
    return found
