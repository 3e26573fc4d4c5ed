"""Where each episode ends, and whether it terminates there or is cut.

An episode *terminates* when the task ends. It is *cut* (truncated) when the log stops following
it, although it would have continued. The evidence is the flags, the ids, the step numbers and the
observations. `find_episode_ends`, at the bottom, gives the order of the stages.
"""

import numpy as np
import pandas as pd

from labkit.ope import diagnostics
from labkit.ope.arrays import flatten_rows, is_whole
from labkit.ope.columns import PREVIOUS_ROLES
from labkit.ope.continuity import Z_THRESHOLD
from labkit.ope.raw_log import (
    RawLog,
    at_next_row,
    at_previous_row,
    extend_to_episode_end,
    step_numbers,
)

MATCH_Z_THRESHOLD = 3  # standard deviations; lower than usual, as exact matches are strong evidence
MIN_DISCRETE_MATCHES = 20  # fewer discrete episodes may each end in the next one's start by chance
MAX_LOG10_P_VALUE = -6  # for zero rewards after every end; small, because rows are then dropped
MIN_RESTART_SHARE = 0.25  # of episodes; if fewer begin at the first step number, it counts the log
MIN_UNIT_STEP_SHARE = 0.25  # if the step number rises by 1 less often, larger rises are normal
MIN_KNOWN_RESETS = 3  # fewer do not show that the log marks all its resets


def _ends_without_reset(log: RawLog, ends: np.ndarray) -> np.ndarray:
    """Return the ends that no reset follows, or none of them if the evidence is weak."""
    ends = ends[~log.is_last_of("env_id")[ends]]
    no_rows = ends[:0]
    with_next = ends[log.has_next_observation[ends]]
    if len(with_next) <= len(ends) / 2:
        return ends if log.continuity.continues_after(ends) else no_rows

    # A discrete episode may end where the next starts by chance. False pairs measure how often.
    continuing = with_next[log.leads_to_next_row(with_next)]
    n_by_chance = log.leads_to(with_next[:-1], with_next[1:] + 1).sum()
    standard_deviation = np.sqrt(len(continuing) + n_by_chance)
    if len(continuing) - n_by_chance <= MATCH_Z_THRESHOLD * standard_deviation:
        return no_rows

    # Some loggers write the next episode's first observation at every end. Then every end matches
    # the next row, so a match counts only if one of these three tests excludes such a logger.
    if len(continuing) < len(with_next):
        return continuing
    if log["is_discontinuous"].any() and log.continuity.has_usual_distances(continuing):
        return continuing
    if log.continuity.continues_after(continuing):
        return continuing
    return no_rows


def _all_lead_to_next_row(log: RawLog, rows: np.ndarray) -> bool:
    """Return whether every row's next observation is in the next row, and this is not by chance."""
    needed = MIN_DISCRETE_MATCHES if is_whole(log["observations"][rows]) else 1
    return len(rows) >= needed and bool(log.leads_to_next_row(rows).all())


# Rows that hold an episode's last observation, and are not steps


def _are_followed_by_reset_rows(log: RawLog, ends: np.ndarray) -> bool:
    """Return whether the row after each end is a move from the last observation to a new start.

    Gymnasium's vector environments log such a row. Its reward is 0, and its action is ignored.
    """
    if len(ends) == 0:
        return False
    reset_rows = ends + 1
    has_zero_reward = log["rewards"] == 0
    if not has_zero_reward[reset_rows].all() or log.has_end_flag[reset_rows].any():
        return False
    with_next = ends[log.has_next_observation[ends]]
    if not log.leads_to_next_row(with_next).all():
        return False
    if log.continuity.continues_after(reset_rows):
        return False

    # The zero rewards are enough if they are rare elsewhere, and a true first step has a reward.
    n_other_zeros = has_zero_reward.sum() - len(reset_rows)
    zero_probability = (n_other_zeros + 1) / (len(log) - len(reset_rows))
    log10_p_value = len(reset_rows) * np.log10(zero_probability)
    if not has_zero_reward[0] and log10_p_value < MAX_LOG10_P_VALUE:
        return True

    if log.continuity.continues_after(ends):
        return True
    after_terminations = reset_rows[log["terminals"][ends]]
    return log.continuity.has_exclusive_states(after_terminations)


def _move_observations_back(log: RawLog, rows: np.ndarray) -> None:
    """End an episode at the row before each of these, with this row's observation as its last."""
    last_steps = rows - 1
    log["terminals"][last_steps] |= log["terminals"][rows]
    log["timeouts"][last_steps] |= ~log["terminals"][last_steps]
    log["next_index"][last_steps] = len(log.next_observations) + np.arange(len(rows))
    log.next_observations = np.concatenate([log.next_observations, log["observations"][rows]])


def _drop_stated_final_rows(log: RawLog, is_final: np.ndarray) -> None:
    """Drop the rows that, as the user says, hold only a last observation."""
    for previous_role, role in PREVIOUS_ROLES.items():
        if previous_role in log.roles.stated:
            log[role] = np.roll(log[role], -1, axis=0)
    if "previous_rewards" not in log.roles.stated:
        rewarded = np.flatnonzero(is_final & (np.nan_to_num(log["rewards"]) != 0))
        if len(rewarded) > 0:
            name = log.user_name("rewards")
            raise ValueError(
                f"{name} is not 0 at {log.describe_rows(rewarded)}, where no action is taken. If "
                "each row has the reward of the step before it, pass\n"
                f"{log.roles.line('rewards', previous_rewards=name)}"
            )
    follows_a_step = ~at_previous_row(is_final | log.is_last_of("env_id", "episode_id"))
    _move_observations_back(log, np.flatnonzero(is_final & follows_a_step))
    log.drop(is_final, "holding only a last observation")


def _drop_last_observation_rows(log: RawLog) -> None:
    """Drop each row that holds only a last observation, and give that to the step before it."""
    has_next_row = ~log.is_last_of("env_id")
    is_end = log.has_end_flag | log.is_last_of("env_id", "episode_id")
    if "step" in log:
        is_end |= at_next_row(log["step"]) < log["step"]

    if log.roles.has_final_rows:
        _drop_stated_final_rows(log, log.columns.get("final_rows", is_end))
        return

    has_no_action = np.isnan(flatten_rows(log["actions"])).all(axis=1)
    has_no_reward = np.nan_to_num(log["rewards"]) == 0
    is_at_an_end = is_end | at_previous_row(log.has_end_flag)
    is_extra = has_no_action & has_no_reward & is_at_an_end & at_previous_row(has_next_row)
    if is_extra.any():
        _move_observations_back(log, np.flatnonzero(is_extra))
        log.drop(is_extra, "holding only a last observation")
        return

    flagged_ends = np.flatnonzero(log.has_end_flag & has_next_row)
    if _are_followed_by_reset_rows(log, flagged_ends):
        is_extra[flagged_ends + 1] = True
        _move_observations_back(log, flagged_ends + 1)
        if "step" in log:  # the user's step numbers may count the reset as a step
            log["step"] = step_numbers(is_extra | (is_end & ~log.has_end_flag))
        log.drop(is_extra, "spent on resets")


# What ids, step numbers and next observations show


def _discontinuities(log: RawLog) -> np.ndarray:
    """Return which rows have a logged next observation that differs from the next row's."""
    is_comparable = log.has_next_observation & ~log.is_last_of("env_id")
    matches = log.leads_to_next_row(np.arange(len(log) - 1))
    return is_comparable & ~np.append(matches, False)


def _step_restarts(log: RawLog) -> np.ndarray:
    """Return the rows after which the step number starts again."""
    step = log["step"].astype(float)
    change = np.diff(step, append=0)
    restarts = (change < 0) | ((change == 0) & (step == step.min()))
    if "episode_id" in log:  # inside one id, only a flag makes it a new episode
        restarts &= log.has_end_flag
    return restarts


def _step_counts_whole_log(log: RawLog) -> bool:
    """Return whether the "step" column counts the steps of the log, and not those of an episode."""
    id_ends = log.is_last_of("env_id", "episode_id")
    if (_step_restarts(log) & ~id_ends).any():
        return False
    step = log["step"].astype(float)
    n_first_steps = np.sum(step == step.min())
    n_episodes = np.sum(id_ends | log.has_end_flag)
    n_environments = log.is_last_of("env_id").sum()
    return bool(n_first_steps <= max(MIN_RESTART_SHARE * n_episodes, n_environments))


def _find_boundaries(log: RawLog) -> np.ndarray:
    """Return which rows are the last of an episode, according to the ids and step numbers."""
    boundaries = log.is_last_of("env_id", "episode_id")
    if "step" in log:
        return boundaries | _step_restarts(log)

    # An id may be used again later in the log. Sorting has then joined rows that were far apart.
    was_not_adjacent = np.diff(log["source_row"], append=0) != 1
    if was_not_adjacent.mean() < 0.5:  # otherwise the rows were interleaved or shuffled
        boundaries |= was_not_adjacent & log.has_end_flag
    return boundaries


def _rows_after_gaps(log: RawLog, boundaries: np.ndarray) -> np.ndarray:
    """Return which rows come directly after a missing or repeated step."""
    if not log.is_numbered:
        return np.zeros(len(log), dtype=bool)
    follows_gap = at_previous_row(log["is_discontinuous"] & ~boundaries)
    if "step" not in log:
        return follows_gap

    step = log["step"].astype(float)
    starts_late = at_previous_row(boundaries) & (step != step.min())
    follows_gap |= starts_late

    rises_by_one = np.diff(step, append=0) == 1
    inside = ~boundaries
    if is_whole(step) and np.sum(rises_by_one & inside) > MIN_UNIT_STEP_SHARE * inside.sum():
        # A next observation that matches the next row shows that nothing is missing.
        skips_numbers = inside & ~rises_by_one & ~log.has_next_observation
        follows_gap |= at_previous_row(skips_numbers)
    return follows_gap


def _files_hint(log: RawLog) -> str:
    if not log.is_list:
        return ""
    return " If an item of the list holds several episodes, join the items with pd.concat."


def _check_columns_agree(log: RawLog, boundaries: np.ndarray) -> None:
    """Refuse a log whose columns contradict each other about where episodes end."""
    inside = ~(boundaries | log.has_end_flag)
    mismatches = np.flatnonzero(log["is_discontinuous"] & inside)
    if len(mismatches) > inside.sum() / 2:
        raise ValueError(
            f"cannot tell where episodes begin: {log.user_name('next_observations')} differs from "
            f"the next row of observations at {log.describe_rows(mismatches)}. If the rows are "
            "independent transitions, pass a sample of first observations as starts=. If they are "
            "steps of episodes, sort them, or say which columns are the episode_id and a step:\n"
            f"{log.roles.line(episode_id=log.roles.guess('episode'), step='step')}"
        )

    has_terminated = extend_to_episode_end(log["terminals"], boundaries)
    early_timeouts = np.flatnonzero(log["timeouts"] & ~has_terminated & ~boundaries)
    if log.is_numbered and len(early_timeouts) > 0:
        numbering = log.user_name("episode_id" if "episode_id" in log else "step")
        raise ValueError(
            f"{log.user_name('timeouts')} is set at {log.describe_rows(early_timeouts)}, but by "
            f"{numbering} the same episode continues. Set the flag to 0 there, or make the rows "
            f"after it a new episode.{_files_hint(log)}"
        )


def _check_ends_are_shown(log: RawLog, boundaries: np.ndarray) -> None:
    """Refuse a log in which nothing could show the end of an episode."""
    if log.has_end_flag.any() or len(log.next_observations) > 0 or boundaries[:-1].any():
        return
    raise ValueError(
        "cannot tell where episodes begin: no row of terminals or timeouts is set. Pass time_limit "
        "or horizon, which is 1 if each row is a whole episode. Or say which column is the "
        "episode_id, the timeouts or the next_observations:\n"
        f"{log.roles.line(episode_id=log.roles.guess('episode'))}"
    )


# Rows that were logged after a termination, with no reset


def _is_more_frequent(flags: np.ndarray, other_flags: np.ndarray) -> bool:
    """Return whether most `flags` are set, and significantly more than `other_flags`: a z-test."""
    if len(flags) == 0 or len(other_flags) == 0 or flags.mean() <= 0.5:
        return False
    pooled_variance = np.concatenate([flags, other_flags]).var()
    standard_error = np.sqrt(pooled_variance * (1 / len(flags) + 1 / len(other_flags)))
    return bool(flags.mean() - other_flags.mean() > Z_THRESHOLD * standard_error)


def _terminal_flags_come_in_runs(log: RawLog) -> bool:
    """Return whether the terminal flag stays set after a termination, as at AntMaze's goal.

    Such a run looks like episodes of one step. Real ones would follow every kind of end equally
    often, but these follow the terminations of longer episodes.
    """
    is_one_step = log["terminals"] & at_previous_row(log.has_end_flag)
    ends_longer_episode = log["terminals"] & ~is_one_step & ~log["timeouts"]

    def one_step_follows(is_end: np.ndarray) -> np.ndarray:
        return is_one_step[1:][is_end[:-1]]

    after_longer = one_step_follows(ends_longer_episode)
    if _is_more_frequent(after_longer, one_step_follows(log["timeouts"])):
        return True
    return _is_more_frequent(after_longer, one_step_follows(is_one_step))


def _infer_resets(log: RawLog, boundaries: np.ndarray) -> np.ndarray:
    """Return which rows a reset follows, in a log whose terminal flags do not show that."""
    resets = boundaries | log["is_discontinuous"] | log["timeouts"]
    ends_run_of_flags = log["terminals"] & ~at_next_row(log["terminals"]) & ~resets
    if resets.sum() < MIN_KNOWN_RESETS:
        return resets | ends_run_of_flags

    spacing = np.diff(np.flatnonzero(log["timeouts"]))
    has_regular_timeouts = len(spacing) > 1 and np.ptp(spacing) == 0
    if has_regular_timeouts:
        return resets
    continues_after_runs = len(_ends_without_reset(log, np.flatnonzero(ends_run_of_flags))) > 0
    if continues_after_runs:
        return resets
    return resets | ends_run_of_flags


def _rows_after_terminations(log: RawLog, boundaries: np.ndarray) -> np.ndarray:
    """Return which rows come after a termination and before the next reset, and warn of them."""
    terminals = log["terminals"]
    no_rows = np.zeros(len(log), dtype=bool)
    if log.is_numbered:
        resets = boundaries
        suspected = np.zeros(0, dtype=int)
    else:
        late_flags_warning = diagnostics.late_flags_warning(log)
        if late_flags_warning:  # late flags also have no reset after them, but need another remedy
            log.warnings.append(late_flags_warning)
            return no_rows
        suspected = np.flatnonzero(terminals & ~log["timeouts"] & ~at_previous_row(terminals))
        if not _terminal_flags_come_in_runs(log) and len(_ends_without_reset(log, suspected)) == 0:
            return no_rows
        resets = _infer_resets(log, boundaries)

    lacks_reset = terminals & ~resets
    is_after_termination = extend_to_episode_end(at_previous_row(lacks_reset), resets)
    reported = np.flatnonzero(lacks_reset & ~is_after_termination)
    if len(reported) == 0:
        reported = suspected
    if len(reported) > 0 and "continues" not in log:  # that column is expected to do this
        log.warnings.append(
            f"{log.user_name('terminals')} is set at {log.describe_rows(reported)}, but no reset "
            f"follows: the same episode continues. The {is_after_termination.sum():,} rows that "
            "certainly came after a termination were dropped. If the task does not end there, set "
            "terminals to 0 there. If new episodes do begin there, give each its own episode_id."
            + _files_hint(log)
        )
    return is_after_termination


def _mark_last_rows(log: RawLog, boundaries: np.ndarray) -> None:
    """Add the column "is_last", and drop the rows after a termination or after missing steps."""
    is_after_termination = _rows_after_terminations(log, boundaries)
    follows_gap = _rows_after_gaps(log, boundaries)
    is_after_gap = extend_to_episode_end(follows_gap, boundaries) & ~is_after_termination
    if is_after_gap.any():
        gaps = np.flatnonzero(follows_gap & ~is_after_termination)
        log.warnings.append(
            f"Steps are missing or repeated before {log.describe_rows(gaps)}, so those episodes "
            f"were cut there, and {is_after_gap.sum():,} rows were dropped. Give complete "
            "episodes. If no row is missing, pass "
            f"{log.roles.line(step=None, next_observations=None)}."
        )

    precedes_gap = at_next_row(is_after_gap)
    log["is_last"] = boundaries | log.has_end_flag | log["is_discontinuous"] | precedes_gap
    log.drop(is_after_termination, "after a termination")
    log.drop(is_after_gap[~is_after_termination], "after missing steps")


# Time limits and other cuts


def _reaches_limit(log: RawLog, limit: int) -> np.ndarray:
    """Return which rows would be last if each episode were cut every `limit` steps."""
    return step_numbers(log["is_last"]) % limit == limit - 1


def _check_horizon(log: RawLog, horizon: int) -> None:
    """Refuse a log which shows that an episode continues past the horizon."""
    unmarked = np.flatnonzero(_reaches_limit(log, horizon) & ~log["is_last"])
    if len(unmarked) == 0:
        return
    marks_its_cuts = "timeouts" in log.roles or log.is_numbered
    if marks_its_cuts or _all_lead_to_next_row(log, unmarked):
        raise ValueError(
            f"{log.describe_rows(unmarked[:1] + 1)} is past horizon = {horizon:,}: neither "
            "terminals nor timeouts is set on the row before it. Pass a longer horizon, or end "
            "the episode there."
        )


def _discard_starts_logged_as_last_observations(log: RawLog, cuts: np.ndarray) -> None:
    """Forget the last observations, if the logger wrote the next episodes' first ones there."""
    is_comparable = log.has_next_observation & ~log.is_last_of("env_id")
    comparable_cuts = cuts[is_comparable[cuts]]
    comparable_ends = np.flatnonzero(log["is_last"] & is_comparable)
    if _all_lead_to_next_row(log, comparable_cuts) or _all_lead_to_next_row(log, comparable_ends):
        log["next_index"][log["is_last"]] = -1


def _check_resets_follow_cuts(log: RawLog, may_join: bool) -> None:
    """Warn of cuts that only divide one episode into pieces, and join those if `may_join`."""
    cuts = np.flatnonzero(log["is_last"] & ~log["terminals"] & ~log.is_last_of("env_id"))
    without_reset = _ends_without_reset(log, cuts)
    if len(without_reset) == 0:
        _discard_starts_logged_as_last_observations(log, cuts)
        return

    if may_join and log.has_next_observation[cuts].any():
        log["is_last"][without_reset] = False
        log["timeouts"][without_reset] = False
        outcome = (
            "The pieces were joined into longer episodes. If each piece is a real start of the "
            "task, give it its own episode_id."
        )
    else:
        outcome = (
            "The first observation of each piece counts as a start of the task. If it is not one, "
            "join the pieces: use timeouts, episode_id, time_limit and horizon only for real "
            "resets."
        )
    log.warnings.append(
        f"Episodes are cut at {log.describe_rows(without_reset)}, but no reset follows: the next "
        f"row continues from the same state. {outcome}"
    )


def _cut_unless_terminal_state(log: RawLog, is_at_limit: np.ndarray) -> int:
    """Turn these terminations into cuts, and return how many were.

    An episode can truly end on its last allowed step. Discrete states show that: it ends in a state
    where episodes also terminate before the limit, and in which no step is ever taken.
    """
    is_cut = is_at_limit.copy()
    ends = np.flatnonzero(log["terminals"] & log.has_next_observation)
    last_observations = log.next_observations[log["next_index"][ends]]
    if len(ends) > 0 and is_whole(last_observations):
        all_rows = flatten_rows(np.concatenate([last_observations, log["observations"]]))
        states = pd.DataFrame(all_rows).groupby(list(range(all_rows.shape[1]))).ngroup().to_numpy()
        end_states, step_states = np.split(states, [len(ends)])
        terminal_states = np.setdiff1d(end_states[~is_at_limit[ends]], step_states)
        is_cut[ends[np.isin(end_states, terminal_states)]] = False
    log["terminals"] = log["terminals"] & ~is_cut
    return int(is_cut.sum())


def _clear_terminals_at_time_limit(
    log: RawLog, horizon: int | None, time_limit: int | None
) -> None:
    """Turn terminations into cuts where the caller or the log shows that they are a time limit."""
    terminals = log["terminals"]
    timeouts = log["timeouts"]
    logger_separates_them = (timeouts & ~terminals).any()
    if logger_separates_them or "continues" in log:
        return

    t = step_numbers(log["is_last"])
    if time_limit:
        n_cut = _cut_unless_terminal_state(log, terminals & (t == time_limit - 1))
        if n_cut:
            log.assumed.append(f"{n_cut:,} ends at step {time_limit:,} are the time limit.")
        return

    with_both_flags = np.flatnonzero(timeouts & (t + 1 != horizon))
    if diagnostics.look_like_time_limits(log, with_both_flags, t):
        _cut_unless_terminal_state(log, terminals & timeouts)
        log.warnings.append(
            f"{log.user_name('terminals')} is set wherever {log.user_name('timeouts')} is, at "
            f"{log.describe_rows(with_both_flags)}, so these were read as time limits and not as "
            "terminations. Set terminals to 0 there, or pass horizon if the limit is part of the "
            "task."
        )


def find_episode_ends(log: RawLog, horizon: int | None, time_limit: int | None) -> None:
    """Drop the rows that are not usable steps, and add the column "is_last".

    Afterwards an episode terminates if "terminals" is set on its last row.
    """
    _drop_last_observation_rows(log)
    log["is_discontinuous"] = _discontinuities(log)
    if "step" in log and _step_counts_whole_log(log):
        del log["step"]

    boundaries = _find_boundaries(log)
    _check_columns_agree(log, boundaries)
    ends_are_explicit = bool(log.is_numbered or horizon or time_limit)
    if not ends_are_explicit:
        _check_ends_are_shown(log, boundaries)
    _mark_last_rows(log, boundaries)

    if time_limit:
        log["is_last"] |= _reaches_limit(log, time_limit)
    if horizon:
        _check_horizon(log, horizon)
        log["is_last"] |= _reaches_limit(log, horizon)
    if horizon != 1:  # a bandit's contexts may follow each other in any way
        _check_resets_follow_cuts(log, may_join=not ends_are_explicit)
    _clear_terminals_at_time_limit(log, horizon, time_limit)
