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


def _is_the_usual_choice(log: RawLog, is_marked: np.ndarray) -> bool:
    """Return whether these rows' states occur elsewhere, and always with the same action."""
    states = flatten_rows(log["observations"]) @ np.random.default_rng(0).random(
        log["observations"][0].size
    )
    is_revisit = np.isin(states, states[is_marked]) & ~is_marked
    return bool(
        is_revisit.any() and (log["actions"][is_revisit] == log["actions"][is_marked][0]).all()
    )


def _are_placeholders(log: RawLog, is_marked: np.ndarray) -> bool:
    """Return whether these rows have one action: missing, unknown elsewhere, or 0 with no reward."""
    actions = flatten_rows(log["actions"])
    if not _have_one_action(actions, is_marked):
        return False
    action = actions[is_marked][0]
    if not (actions[~is_marked] == action).all(axis=1).any():
        return not _is_a_real_stop(log, is_marked) or bool(np.isnan(action).all())
    is_zero = not action.any() and not np.nan_to_num(log["rewards"][is_marked]).any()
    return is_zero and not _is_the_usual_choice(log, is_marked)


def _is_a_real_stop(log: RawLog, is_marked: np.ndarray) -> bool:
    """Return whether an action that only these rows have may be a choice, such as "stop".

    It may if it is a valid id, and is taken in states where other actions are taken too.
    """
    action = log["actions"][is_marked][0]
    if (action < 0).any() or not log["terminals"][is_marked].all():
        return False
    observations = flatten_rows(log["observations"])
    if not log.continuity.is_discrete:
        return True
    states = observations @ np.random.default_rng(0).random(observations.shape[1])
    return bool(np.isin(states[is_marked], states[~is_marked]).any())


def _message(log: RawLog) -> str | None:
    actions = log.user_name("actions")
    rewards = log.user_name("rewards")
    is_last = log["is_last"]
    is_first = at_previous_row(is_last)
    if _are_placeholders(log, is_first):
        line = log.roles.line(
            "actions", "rewards", previous_actions=actions, previous_rewards=rewards
        )
        return (
            f"The first row of every episode has the same placeholder in {actions}, so each row may "
            "hold the previous action and reward, which led to its observation. They would then be "
            f"read one row late. If so, pass {line}."
        )

    is_complete = is_last & (log.has_end_flag | ~log.is_last_of("env_id"))
    if not is_complete.any() or not _are_placeholders(log, is_complete):
        return None
    if np.nan_to_num(log["rewards"][is_complete]).any() or "dones" not in log.roles:
        line = log.roles.line("rewards", previous_rewards=rewards)
        condition = "If it does, and each reward is on the row after its action"
        if not np.nan_to_num(log["rewards"][is_complete]).any():
            line = log.roles.line(final_rows=log.roles.guess("is_last"))
            condition = "If it does, and a column marks those rows"
    else:
        flag = log.user_name("dones")
        terminals = {} if "terminals" in log.roles else {"terminals": flag}
        line = log.roles.line("dones", final_rows=flag, **terminals)
        condition = "If it does"
    return (
        f"The last row of every episode has the same placeholder in {actions}, so it may hold only "
        f"the last observation, and no action. {condition}, pass {line}."
    )


def warnings(log: RawLog) -> list[str]:
    """Return a warning if the rows seem to be in one of those formats. A missing action is refused."""
    shows_successors = log.has_next_observation[log["is_last"]].any()
    if log.roles.has_final_rows or shows_successors or log["is_last"].all():
        return []
    message = _message(log)
    if message is None:
        return []
    if np.isnan(log["actions"]).any():
        raise ValueError(message)
    return [message]
