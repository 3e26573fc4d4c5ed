"""Rows whose action is only a placeholder: the first of each episode, or the last.

A row should hold an observation, the action taken there, and its reward. Some formats have one more
row in each episode. It is the last if it holds only the final observation. It is the first if each
row holds the action and the reward that led to its observation.
"""

import numpy as np

from labkit.ope.arrays import flatten_rows
from labkit.ope.raw_log import RawLog, at_previous_row

MIN_EPISODES = 20  # fewer may all begin or end with the same action by chance
MAX_USUAL_SHARE = 0.75  # an action that more of the other rows have is no surprise anywhere


def _have_one_action(actions: np.ndarray, is_marked: np.ndarray) -> bool:
    marked = actions[is_marked]
    if np.isnan(marked).all():
        return True
    if len(marked) < MIN_EPISODES or (marked != marked[0]).any():
        return False
    return bool((actions[~is_marked] == marked[0]).all(axis=1).mean() <= MAX_USUAL_SHARE)


def _revisits(log: RawLog, is_marked: np.ndarray) -> np.ndarray:
    """Return which other rows have the state of a marked row."""
    states = log.continuity.ids
    return np.isin(states, states[is_marked]) & ~is_marked


def _are_placeholders(log: RawLog, is_marked: np.ndarray) -> bool:
    """Return whether these rows have one action, which does not look like a choice."""
    actions = flatten_rows(log["actions"])
    if not _have_one_action(actions, is_marked):
        return False
    action = actions[is_marked][0]
    if np.isnan(action).all():
        return True

    has_action = (actions == action).all(axis=1)
    revisits = _revisits(log, is_marked)
    if not has_action[~is_marked].any():
        # A real action such as "stop" ends the episode, in states where there are other choices.
        has_other_choices = revisits.any() or not log.continuity.is_discrete
        may_be_stop = (
            (action >= 0).all() and log["terminals"][is_marked].all() and has_other_choices
        )
        return not may_be_stop
    is_zero = not action.any() and not np.nan_to_num(log["rewards"][is_marked]).any()
    is_the_usual_choice = revisits.any() and has_action[revisits].all()
    return is_zero and not is_the_usual_choice


def _first_row_message(log: RawLog) -> str:
    actions = log.user_name("actions")
    previous = {"previous_actions": actions, "previous_rewards": log.user_name("rewards")}
    return (
        f"The first row of every episode has the same placeholder in {actions}, so each row may "
        "hold the previous action and reward, which led to its observation. They would then be "
        f"read one row late. If so, pass {log.roles.line('actions', 'rewards', **previous)}."
    )


def _last_row_message(log: RawLog, is_last: np.ndarray) -> str:
    roles = log.roles
    if np.nan_to_num(log["rewards"][is_last]).any():
        condition = "and each reward is on the row after its action"
        line = roles.line("rewards", previous_rewards=log.user_name("rewards"))
    else:
        flag = log.user_name("dones") if "dones" in roles else roles.guess("is_last")
        condition = f"and {flag} marks those rows"
        terminals = roles.name("terminals") if "terminals" in roles else flag
        line = roles.line("dones", final_rows=flag, terminals=terminals)
    return (
        f"The last row of every episode has the same placeholder in {log.user_name('actions')}, so "
        f"it may hold only the last observation, and no action. If it does, {condition}, "
        f"pass {line}."
    )


def _message(log: RawLog) -> str | None:
    if _are_placeholders(log, at_previous_row(log["is_last"])):
        return _first_row_message(log)
    is_unfinished = log.is_last_of("env_id") & ~log.has_end_flag
    is_last = log["is_last"] & ~is_unfinished
    if is_last.any() and _are_placeholders(log, is_last):
        return _last_row_message(log, is_last)
    return None


def warnings(log: RawLog) -> list[str]:
    """Return a warning if the rows seem to be in such a format. Missing actions are refused."""
    shows_successors = log.has_next_observation[log["is_last"]].any()
    is_stated = log.roles.has_final_rows or log.roles.is_absent("final_rows")
    if is_stated or shows_successors or log["is_last"].all():
        return []
    message = _message(log)
    if message is None:
        return []
    if np.isnan(log["actions"]).any():
        raise ValueError(message)
    return [f'{message} If every row is a real step, add "final_rows": None to columns.']
