"""Where each episode of an ordered table ends, as its flags, its ids and the arguments say.

An episode *terminates* when the task ends. It is *cut* (truncated) when the log stops following
it, although it would have continued.
"""

from dataclasses import replace

import numpy as np

from labkit._util import checks
from labkit.ope.logs import limits
from labkit.ope.logs.arrays import OneHot, flatten_rows, is_whole, row_ids
from labkit.ope.logs.moves import mostly_positive
from labkit.ope.logs.roles import PREVIOUS_ROLES
from labkit.ope.logs.table import Table, at_next_row, at_previous_row, first_row_of_run

MAX_ACTION_ID = 2**53  # actions are compared as floats, which hold no larger integer exactly
MAX_CHANCE = 1e-3  # that every row after an end has the reward 0, if those rows are real steps
RESET_ROW_Z = 3  # lower than a check's, since the flags and the rewards already point that way
MIN_DISCRETE_MATCHES = 5  # fewer discrete episodes may each end in the next one's start by chance
MIN_TIMEOUTS = 3  # of one length, to show the time limit


# Rows that hold an episode's last observation, and are not steps


def _stated_final_rows(table: Table) -> np.ndarray:
    is_end = table.has_end_flag | table.is_last_of("recording")
    is_final = table.columns.get("final_rows", is_end)
    rows = np.flatnonzero(is_final)
    rewards = np.nan_to_num(table["rewards"][rows])
    if "previous_rewards" in table.roles.stated or not rewards.any():
        return is_final
    if all(np.array_equal(table[r][rows], table[r][rows - 1]) for r in ("actions", "rewards")):
        return is_final  # they only repeat the step before
    name = table.name("rewards")
    raise ValueError(
        f"{name} is not 0 at {table.describe_rows(rows[rewards != 0])}, where no action is taken. "
        "If each row has the reward of the step before it, pass"
        f"{table.roles.line('rewards', previous_rewards=name)}"
        "If those rewards mean nothing, or only repeat the one before, set them to 0."
    )


def _resets_come_after(table: Table, rows: np.ndarray) -> bool:
    """Return whether the moves into these rows are steps, and the moves out of them are resets."""
    moves = table.moves
    inner = rows[~table.is_last_of("env_id")[rows]]
    are_steps = moves.next_rows_depend_on(rows - 1, RESET_ROW_Z)
    if are_steps and moves.are_longer(inner, inner - 1, RESET_ROW_Z):
        return True
    if not moves.is_discrete:
        return False

    # Discrete episodes may all end alike. Then other steps make that move, or it is to a state
    # that only follows terminations.
    others = np.delete(np.append(moves.ids, -1), np.r_[rows - 1, rows])
    is_known = np.isin(moves.ids, others)
    if mostly_positive(1 * is_known[inner - 1] - is_known[inner], RESET_ROW_Z):
        return True
    states = moves.states[rows[table["terminals"][rows - 1]]]
    are_few = 0 < len(np.unique(states)) * MIN_DISCRETE_MATCHES <= len(states)
    return are_few and not np.isin(np.delete(moves.states, rows), states).any()


def _reset_rows(table: Table) -> np.ndarray:
    """Return the rows that a vector environment writes while it resets, if it wrote any.

    One follows every end flag. It has the last observation, no flag, and the reward 0.
    """
    is_reset = at_previous_row(table.has_end_flag & ~table.is_last_of("env_id"))
    no_rows = np.zeros_like(is_reset)
    rows = np.flatnonzero(is_reset)
    has_no_reward = table["rewards"] == 0
    if len(rows) == 0 or not has_no_reward[rows].all() or table.has_end_flag[rows].any():
        return no_rows
    is_stated = table.is_list_of_episodes or table.roles.is_absent("final_rows")
    if is_stated or table.breaks()[rows - 1].any():
        return no_rows
    if _resets_come_after(table, rows):
        return is_reset

    # The zeros are enough if other rows seldom pay 0, and these are not like first rows.
    first_rows_pay = not has_no_reward[at_previous_row(table.is_last_of("env_id"))].any()
    chance = ((np.sum(has_no_reward & ~is_reset) + 1) / np.sum(~is_reset)) ** len(rows)
    have_one_state = len(np.unique(table.moves.states[rows])) == 1 < len(rows)
    lead_on = table.moves.next_rows_depend_on(rows[rows < len(table) - 1], RESET_ROW_Z)
    is_proven = first_rows_pay and chance < MAX_CHANCE and not (have_one_state or lead_on)
    return is_reset if is_proven else no_rows


def _ending_before(table: Table, is_final: np.ndarray, reason: str) -> Table:
    """Return the table without these rows. Each gives the step before it its last observation."""
    has_no_successor = is_final | table.is_last_of("env_id") | table.columns.get("skips", False)
    has_no_successor |= table.is_last_of("recording") & ~table.has_end_flag
    is_last_step = at_next_row(is_final) & ~has_no_successor
    if table.roles.has_final_rows:  # a final row that is a whole episode follows no step
        is_last_step &= ~table.is_last_of("recording")
    finals = np.flatnonzero(is_last_step) + 1
    terminals = table["terminals"] | (is_last_step & at_next_row(table["terminals"]))
    next_index = table["next_index"].copy()
    next_index[is_last_step] = len(table.next_observations) + np.arange(len(finals))
    table = table.with_columns(
        terminals=terminals,
        timeouts=table["timeouts"] | (is_last_step & ~terminals),
        next_index=next_index,
        final_row=np.where(is_last_step, at_next_row(table["source_row"]), table["source_row"]),
    )
    observations = np.concatenate([table.next_observations, table["observations"][finals]])
    return replace(table, next_observations=observations).drop(is_final, reason)


def without_final_rows(table: Table) -> Table:
    """Return the table without the rows that hold only a last observation."""
    reason = "holding only a last observation"
    if table.roles.has_final_rows:
        is_final = _stated_final_rows(table)
        stated = [role for name, role in PREVIOUS_ROLES.items() if name in table.roles.stated]
        table = table.with_columns(**{role: at_next_row(table[role]) for role in stated})
        return _ending_before(table, is_final, reason)

    has_no_action = np.isnan(flatten_rows(table["actions"])).all(axis=1)
    is_at_an_end = table.has_end_flag | table.is_last_of("recording")
    is_at_an_end |= at_previous_row(table.has_end_flag)
    is_final = has_no_action & (np.nan_to_num(table["rewards"]) == 0) & is_at_an_end
    if is_final.any():
        return _ending_before(table, is_final, reason)

    is_reset = _reset_rows(table)
    if is_reset.any():  # the user's step numbers may count the reset as a step
        return _ending_before(table, is_reset, "spent on resets").without("skips")
    return table


# Ends


def rows_after_terminations(table: Table) -> np.ndarray:
    """Return which rows come after a termination, in an episode that the ids or steps continue."""
    if not table.is_numbered:
        return np.zeros(len(table), dtype=bool)
    n_earlier = np.cumsum(table["terminals"]) - table["terminals"]
    return n_earlier > n_earlier[first_row_of_run(table.is_last_of("recording"))]


def _steps(table: Table, is_last: np.ndarray) -> np.ndarray:
    """Return each row's step. It begins above 0 if the episode's first rows are missing."""
    first_rows = first_row_of_run(is_last)
    if "skips" in table:
        step = table["step"]
        first_steps = step[at_previous_row(is_last)]
        most_begin_together = table.is_numbered and np.mean(first_steps == step.min()) > 0.5
        t = step - (step.min() if most_begin_together else step[first_rows])
        remedy = f"{table.name('step')} skips that many: give it the role time."
        checks.size_limit(int(t.max()), limits.MAX_STEPS, "steps in one episode", remedy)
        return t

    # A full buffer begins in the middle of an episode, which then reaches the time limit too soon.
    t = np.arange(len(table)) - first_rows
    is_oldest = at_previous_row(table.is_last_of("env_id"))[first_rows] & (
        not table.is_list_of_episodes
    )
    last_steps = t[table["timeouts"] & ~is_oldest]
    if len(last_steps) >= MIN_TIMEOUTS and (last_steps == t.max()).all():
        n_missing = np.zeros(len(table), dtype=np.int64)
        ends = np.flatnonzero(table["timeouts"] & is_oldest)
        n_missing[first_rows[ends]] = t.max() - t[ends]
        t = t + n_missing[first_rows]
    return t


def _all_lead_to_next_row(table: Table, is_chosen: np.ndarray) -> bool:
    """Return whether the next row holds each chosen row's next observation, and not by chance."""
    rows = np.flatnonzero(is_chosen & table.has_next_observation & ~table.is_last_of("env_id"))
    needed = MIN_DISCRETE_MATCHES if is_whole(table["observations"][rows]) else 1
    return len(rows) >= needed and bool(table.leads_to(rows, rows + 1).all())


def _check_horizon(table: Table, horizon: int) -> None:
    """Refuse a log whose columns show that an episode continues past the horizon."""
    is_past = table["t"] >= horizon
    if not is_past.any():
        return
    is_unmarked = (table["t"] % horizon == horizon - 1) & ~table["is_last"]
    if table.is_numbered or "timeouts" in table.roles or _all_lead_to_next_row(table, is_unmarked):
        raise ValueError(
            f"{table.describe_rows(np.flatnonzero(is_past)[:1])} is past horizon = {horizon:,}: "
            "its episode does not end before it. Pass a longer horizon, or end the episode there. "
            "If the steps are days of a calendar, give them the role time."
        )


def _cut_every(table: Table, limit: int) -> Table:
    n_cuts_before, t = np.divmod(table["t"], limit)
    is_last = table["is_last"] | (at_next_row(n_cuts_before) != n_cuts_before)
    return table.with_columns(t=t, is_last=is_last, follows=table["follows"] & ~is_last)


def _with_cuts_at_time_limit(table: Table, time_limit: int) -> Table:
    """Return the table with its terminations at the time limit as cuts, unless it has real cuts.

    A last observation stays terminal if earlier terminations reach it, and no step leaves it.
    """
    terminals = table["terminals"]
    if (table["timeouts"] & ~terminals).any() or "continues" in table:
        return table
    is_cut = terminals & (table["t"] == time_limit - 1)
    ends = np.flatnonzero(terminals & table.has_next_observation)
    if table.moves.is_discrete:
        states = row_ids(np.concatenate([table.observations_after(ends), table["observations"]]))
        end_states, step_states = np.split(states, [len(ends)])
        terminal_states = np.setdiff1d(end_states[~is_cut[ends]], step_states)
        is_cut[ends[np.isin(end_states, terminal_states)]] = False
    if is_cut.any():
        table = table.assuming(f"{is_cut.sum():,} ends at step {time_limit:,} are the time limit.")
    return table.with_columns(terminals=terminals & ~is_cut)


def with_episodes(table: Table, horizon: int | None, time_limit: int | None) -> Table:
    """Return the table with "t", "is_last" and "follows", without any rows after a termination."""
    table = table.drop(rows_after_terminations(table), "after a termination")
    is_last = table.is_last_of("recording")
    early_timeouts = np.flatnonzero(table["timeouts"] & ~is_last)
    if table.is_numbered and len(early_timeouts) > 0:
        role = "timeouts" if "timeouts" in table.roles else "dones"
        raise ValueError(
            f"{table.name(role)} is set at {table.describe_rows(early_timeouts)}, but by "
            f"{table.name('episode_id' if 'episode_id' in table else 'step')} the same episode "
            "continues. Give each episode its own id, or join a list's items with pd.concat. If "
            f"the column does not end episodes, pass{table.roles.line(**{role: None})}"
        )

    breaks = table.breaks()
    is_last |= table.has_end_flag | (breaks & (not table.is_numbered))
    follows = ~(is_last | breaks | table.columns.get("skips", False))
    table = table.with_columns(is_last=is_last, follows=follows, t=_steps(table, is_last))
    if time_limit:
        table = _with_cuts_at_time_limit(_cut_every(table, time_limit), time_limit)
    if horizon:
        _check_horizon(table, horizon)
        table = _cut_every(table, horizon)
    return table


def without_false_last_observations(table: Table) -> Table:
    """Return the table without its last observations, if they are the next episodes' first ones.

    Gymnasium's vector environments write those, in the mode that resets in the same step.
    """
    is_end = table["is_last"] & (table.has_end_flag | ~table.is_last_of("env_id"))
    is_cut = is_end & ~table["terminals"]
    if _all_lead_to_next_row(table, is_cut) or _all_lead_to_next_row(table, is_end):
        return table.with_columns(next_index=np.where(is_end, -1, table["next_index"]))
    return table


def as_separate_transitions(table: Table) -> Table:
    """Return the table with each row on its own."""
    unknown = np.flatnonzero(~table["terminals"] & ~table.has_next_observation)
    if len(unknown) > 0:
        raise ValueError(
            f"{table.name('next_observations')} is missing at {table.describe_rows(unknown)}: "
            "with starts, every row needs one, unless it terminates"
        )
    is_last = np.ones(len(table), dtype=bool)
    table = table.with_columns(is_last=is_last, follows=~is_last, t=np.zeros(len(table), dtype=int))
    return replace(table, roles=table.roles.without("step", "time", "env_id"))


def with_checked_steps(table: Table) -> Table:
    """Return the table with any one-hot actions as ids. A missing action or reward is refused."""
    for role in ("actions", "rewards"):
        checks.finite(table.name(role), table[role], table["source_row"])
    actions = table["actions"]
    if actions.dtype.kind in "iu" and max(int(actions.max()), -int(actions.min())) > MAX_ACTION_ID:
        raise ValueError("an action is larger than 2⁵³: renumber the actions with smaller ids")
    if not OneHot.fits(actions):
        return table
    table = table.assuming(f"The actions are one-hot, with {actions.shape[1]} choices.")
    code = OneHot(actions.shape[1], actions.dtype)
    return replace(table.with_columns(actions=actions.argmax(axis=1)), action_code=code)
