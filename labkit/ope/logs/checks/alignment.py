"""Checks that a row holds an observation, the action taken there, and that action's reward."""

import numpy as np

from labkit.ope.logs.arrays import flatten_rows
from labkit.ope.logs.checks.call import Call
from labkit.ope.logs.checks.statistics import N_DISCRETE_ROWS, Matching
from labkit.ope.logs.moves import sample_of
from labkit.ope.logs.table import Table, at_previous_row

MIN_EPISODES = 20  # fewer may all begin or end with the same action by chance
MAX_USUAL_SHARE = 0.75  # an action that more of the other rows have is no surprise anywhere
MIN_STEPS = 200
MIN_CORRELATION = 0.2  # of a neighbouring row's action with this step's outcome
MIN_REWARD_CORRELATION = 0.4  # higher, as a state that is not quite Markov gives a weak one


def _are_placeholders(table: Table, is_marked: np.ndarray) -> bool:
    """Return whether these rows all have one action, which does not look like a choice."""
    actions = flatten_rows(table["actions"])
    marked = actions[is_marked]
    if len(marked) > 0 and np.isnan(marked).all():
        return True
    if len(marked) < MIN_EPISODES or (marked != marked[0]).any():
        return False
    has_action = (actions == marked[0]).all(axis=1)
    states = table.moves.states
    revisits = np.isin(states, states[is_marked]) & ~is_marked
    if not has_action[~is_marked].any():
        # A real action such as "stop" ends the episode, in states where there are other choices.
        has_other_choices = revisits.any() or not table.moves.is_discrete
        ends = (marked >= 0).all() and table["terminals"][is_marked].all()
        return not (ends and has_other_choices)
    is_zero = not marked.any() and not np.nan_to_num(table["rewards"][is_marked]).any()
    is_usual = has_action[~is_marked].mean() > MAX_USUAL_SHARE
    is_usual |= revisits.any() and has_action[revisits].mean() > MAX_USUAL_SHARE
    return is_zero and not is_usual


def _if_rows_are_late(table: Table) -> str:
    """Return the lines for rows that hold the previous action, with or without its reward."""
    roles = table.roles
    actions = roles.as_argument()["actions"]
    both = roles.line(
        "actions", "rewards", previous_actions=actions, previous_rewards=table.name("rewards")
    )
    return (
        f"If each row holds the action and the reward that led to its observation, pass{both}If "
        f"that is so only of the action, pass{roles.line('actions', previous_actions=actions)}"
    )


def placeholders(table: Table, call: Call) -> str | None:
    """Look for an extra first or last row in each episode, whose action is only a filler."""
    roles = table.roles
    is_stated = roles.has_final_rows or roles.is_absent("final_rows")
    if is_stated or table["is_last"].all() or table.has_next_observation[table["is_last"]].any():
        return None
    name = table.name("actions")
    if _are_placeholders(table, table["t"] == 0):
        problem = f"The first row of every episode has the same placeholder in {name}."
        return f"{problem} {_if_rows_are_late(table)}"

    is_last = table["is_last"] & (table.has_end_flag | ~table.is_last_of("env_id"))
    if not _are_placeholders(table, is_last):
        return None
    problem = (
        f"The last row of every episode has the same placeholder in {name}, so it may hold only "
        "the last observation."
    )
    if np.nan_to_num(table["rewards"][is_last]).any():
        line = roles.line("rewards", previous_rewards=table.name("rewards"))
        return f"{problem} If each reward is on the row after its action, pass{line}"
    if "dones" not in roles:
        return f"{problem} If so, give a column that is 1 on those rows the role final_rows."
    line = roles.line(dones=table.name("dones"), final_rows=table.name("dones"))
    return f"{problem} If it does, pass{line}"


def shifted_columns(table: Table, call: Call) -> str | None:
    """Look for a step whose outcome goes with a neighbouring row's action, and not with its own."""
    follows = table["follows"]
    rows = sample_of(np.flatnonzero(follows & at_previous_row(follows)), N_DISCRETE_ROWS)
    if len(rows) < MIN_STEPS:
        return None
    state, next_state = table["observations"][rows], table["observations"][rows + 1]
    action, next_action = table["actions"][rows], table["actions"][rows + 1]
    by_state = Matching(state)

    def effect_on(outcome: np.ndarray, actions: np.ndarray, is_suspect: bool) -> float:
        return by_state.correlation(by_state.gaps(actions, is_suspect), by_state.gaps(outcome))

    least = max(MIN_CORRELATION, 2 * effect_on(next_state, action, is_suspect=False))
    if effect_on(next_state, next_action, is_suspect=True) > least:
        # A policy explains that too, unless the next action also tells of the state before.
        by_next = Matching(next_state)
        if (
            by_next.correlation(by_next.gaps(next_action, True), by_next.gaps(state))
            > MIN_CORRELATION
        ):
            problem = f"The observation changes with the next row's {table.name('actions')}"
            is_stated = "previous_actions" in table.roles.stated
            advice = "Correct the column." if is_stated else _if_rows_are_late(table)
            return f"{problem}, and not with its own row's. {advice}"
    if effect_on(next_state, table["actions"][rows - 1], is_suspect=True) > 2 * least:
        return (
            f"The observation changes with the previous row's {table.name('actions')}, and not "
            "with its own row's. If the actions are one row early, move them. If they act after a "
            "delay, add the previous action to the observations."
        )

    by_pair = Matching(next_state, next_action)
    next_rewards = by_pair.gaps(table["rewards"][rows + 1], unexplained_only=True)
    late_effect = max(by_pair.correlation(by_pair.gaps(x), next_rewards) for x in (state, action))
    own_effect = effect_on(table["rewards"][rows], action, is_suspect=False)
    least = max(MIN_REWARD_CORRELATION, 2 * own_effect)
    name = table.name("rewards")
    by_step = Matching(state, action, next_state)
    rewards = by_step.gaps(table["rewards"][rows], unexplained_only=True)
    if by_step.correlation(by_step.gaps(next_action, True), rewards) > least:
        return f"{name} depends on the next row's action, and not on its own row's: move it there."
    if late_effect < least:
        return None
    return (
        f"{name} depends on the row before it, and not on its own row's action. If each reward is "
        f"on the row after its action, pass{table.roles.line('rewards', previous_rewards=name)}"
        "If not, the observations lack something that the reward depends on: add it."
    )
