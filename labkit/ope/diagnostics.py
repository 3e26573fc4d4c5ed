"""Warnings for a log whose observations disagree with its flags.

Two facts are used. A step depends on the row before it, and a reset does not. A termination
depends on the state, and a time limit does not.

Each `…_warning` function returns its message, or None. Throughout, `t` is each row's step in its
episode.
"""

import numpy as np

from labkit.ope.arrays import flatten_rows
from labkit.ope.continuity import (
    MIN_SIGN_MARGIN,
    SMALL_SAMPLE,
    Z_THRESHOLD,
    separability,
    sign_test,
)
from labkit.ope.raw_log import RawLog, step_numbers

MIN_ROWS = 20  # a sign test on fewer rows can never be significant

# How well a classifier must separate two sets of states (0 is chance, and 1 is perfect).
STATE_EXPLAINS_SEPARABILITY = 0.5  # high, because it cancels a warning
TERMINAL_STATE_SEPARABILITY = 0.25  # from this value on, the states at cuts differ from others
START_STATE_SEPARABILITY = 0.3  # below this value, states look like starts

# Many episodes that end at the same step
MIN_SIMULTANEOUS_ENDS = 5  # fewer may be a coincidence
MAX_P_VALUE = 1e-5  # small, because the step that is tested was chosen from the data
EARLIER_STEPS_SHARE = 0.25  # of the steps before it, which give the usual rate of ending

# Cuts that may be terminations
MAX_SHARE_AT_ONE_STEP = 0.8  # if more of them are at one step, that is a second time limit
MIN_DIFFERENT_LENGTHS = 3  # likewise if they have fewer different lengths
PEAK_FACTOR = 5  # a time limit cuts this many times more episodes than nearby steps do
N_NEARBY_STEPS = 5  # enough for a stable median

# Resets that have no flag
MAX_SEARCHED_ROWS = 50 * SMALL_SAMPLE  # limits the time, and holds many episodes of any limit tried
MAX_TIME_LIMIT = 5000
USUAL_MOVE_QUANTILE = 0.8  # a move of this size is a step, even if episodes are short
JUMP_FACTOR = 4  # a move this many times longer may be a reset
MIN_JUMPS = 2 * MIN_ROWS  # they must show that a dependence is absent, which needs more rows
MAX_OUTSIDE_RANGE = 8  # a new sample is outside the range of n others 2 times in n; allow 8 in n

# Interleaved environments
MAX_LAG = 64  # the most environments that are looked for, which limits the time
MIN_ROWS_PER_LAG = 8  # a shorter log gives no useful estimate of mutual information
BASELINE_QUANTILE = 0.25  # of the lags' information: the estimate for independent rows
LAG_FACTOR = 2  # a lag must have this many times more information than lag 1, and than the noise
INFORMATION_NOISE = 0.03  # nats, in a long log
INFORMATION_NOISE_ROWS = 20  # in a short log the noise is this number divided by its length


# Terminations and time limits that were confused


def _state_explains(log: RawLog, rows: np.ndarray) -> bool:
    """Return whether these rows' states and actions clearly differ from those one step earlier."""

    def state_action_pairs(rows: np.ndarray) -> np.ndarray:
        observations = flatten_rows(log["observations"][rows])
        actions = flatten_rows(log["actions"][rows])
        return np.hstack([observations, actions])

    rows = rows[:SMALL_SAMPLE]
    score = separability(state_action_pairs(rows), state_action_pairs(rows - 1))
    return score > STATE_EXPLAINS_SEPARABILITY


def _too_many_end_together(rows: np.ndarray, is_end: np.ndarray, t: np.ndarray) -> bool:
    """Return whether it is unlikely that all these rows are ends, at the rate of nearby steps."""
    if len(rows) < MIN_SIMULTANEOUS_ENDS:
        return False
    step = t[rows].min()
    if step == 0:
        return False
    n_earlier_steps = max(int(EARLIER_STEPS_SHARE * step), 1)
    is_nearby = t >= step - n_earlier_steps
    is_nearby[rows] = False
    end_probability = (is_end[is_nearby].sum() + 1) / (is_nearby.sum() + 1)
    return bool(end_probability ** len(rows) < MAX_P_VALUE)


def look_like_time_limits(log: RawLog, rows: np.ndarray, t: np.ndarray) -> bool:
    """Return whether the step, and not the state, explains the terminations at these rows."""
    rows = rows[t[rows] > 0]
    return _too_many_end_together(rows, log["terminals"], t) and not _state_explains(log, rows)


def _time_limit_as_termination_warning(
    log: RawLog, t: np.ndarray, horizon: int | None
) -> str | None:
    limit = t.max() + 1
    rows = np.flatnonzero(t == t.max())
    if limit == horizon or not log["terminals"][rows].all():
        return None
    if not look_like_time_limits(log, rows, t):
        return None
    return (
        f"Every episode that reaches {limit:,} steps terminates there ({log.describe_rows(rows)}), "
        "in states from which other episodes continue. That looks like a time limit. If the limit "
        f"is part of the task, pass horizon={limit}. If it is not, pass time_limit={limit}, or set "
        "timeouts there instead of terminals."
    )


def _cuts_have_distinct_states(log: RawLog, cuts: np.ndarray, t: np.ndarray) -> bool:
    """Return whether the states at these cuts differ from those of episodes that continue."""
    rng = np.random.default_rng(0)
    cuts = rng.permutation(cuts)[:SMALL_SAMPLE]

    # For each cut, choose a random row at the same step whose episode continues.
    continuing = np.flatnonzero(~log["is_last"])
    continuing = continuing[np.argsort(t[continuing], kind="stable")]
    start = np.searchsorted(t[continuing], t[cuts])
    stop = np.searchsorted(t[continuing], t[cuts] + 1)
    controls = continuing[rng.integers(start, stop)]

    observations = log["observations"]
    if log.has_next_observation[cuts].all():
        last_observations = log.next_observations[log["next_index"][cuts]]
        score = separability(last_observations, observations[controls + 1])
    else:
        score = separability(observations[cuts], observations[controls])
    return bool(score >= max(TERMINAL_STATE_SEPARABILITY, Z_THRESHOLD / np.sqrt(len(cuts))))


def _only_end_is_a_later_time_limit(log: RawLog, early_cuts: np.ndarray, t: np.ndarray) -> bool:
    """Return whether nothing terminates, and a time limit comes later than these flagged cuts."""
    if log["terminals"].any() or log["timeouts"][early_cuts].sum() < MIN_ROWS:
        return False
    longest = np.flatnonzero(t == t.max())
    if not _too_many_end_together(longest, log["is_last"], t):
        return False
    cuts_at_nearby_steps = np.bincount(t[early_cuts])[-N_NEARBY_STEPS:]
    return bool(len(longest) >= PEAK_FACTOR * np.median(cuts_at_nearby_steps))


def _termination_as_cut_warning(log: RawLog, t: np.ndarray) -> str | None:
    is_cut = log["is_last"] & ~log["terminals"]
    is_unfinished = log.is_last_of("env_id") & ~log["timeouts"]  # logging stopped there
    early_cuts = np.flatnonzero(is_cut & ~is_unfinished & (t < t.max()))
    if len(early_cuts) < MIN_ROWS:
        return None
    cuts_at_step = np.bincount(t[early_cuts])
    if cuts_at_step.max() > MAX_SHARE_AT_ONE_STEP * len(early_cuts):
        return None
    if np.count_nonzero(cuts_at_step) < MIN_DIFFERENT_LENGTHS:
        return None

    if _cuts_have_distinct_states(log, early_cuts, t):
        evidence = "in states unlike those from which other episodes continue"
    elif _only_end_is_a_later_time_limit(log, early_cuts, t):
        evidence = (
            f"although the time limit seems to be {t.max() + 1:,} steps, and no episode terminates"
        )
    else:
        return None
    return (
        f"Episodes are cut after varying numbers of steps ({log.describe_rows(early_cuts)}), "
        f"{evidence}. These ends look like terminations, but were read as truncations. If the task "
        "ends there, set terminals to 1 there."
    )


# Resets that are flagged late, or not at all


def late_flags_warning(log: RawLog) -> str | None:
    """Return a warning if the reset comes before each flagged row, and not after it."""
    tests = log.continuity
    has_end_flag = log.has_end_flag
    rows = np.flatnonzero(has_end_flag & ~log.is_last_of("env_id"))
    rows = rows[(rows > 0) & ~has_end_flag[rows - 1]][:SMALL_SAMPLE]
    if len(rows) < MIN_ROWS:
        return None

    mostly_has_next = log.has_next_observation.mean() > 0.5
    if mostly_has_next and not log.leads_to_next_row(rows).all():
        return None  # the next observations show resets after the flags
    if tests.next_rows_depend_on(rows - 1):
        return None  # the moves into the flagged rows are steps
    move_in_is_longer = sign_test(tests.step_distance(rows - 1) - tests.step_distance(rows))
    if not move_in_is_longer:
        return None

    flags_are_at_starts = tests.are_more_like_starts(rows, rows + 1) and not has_end_flag[0]
    if not (tests.next_rows_depend_on(rows) or flags_are_at_starts):
        return None
    return (
        f"The flags at {log.describe_rows(rows)} seem to come one row late, after the reset. If "
        "they mark where episodes begin, as in CleanRL's PPO, name that column episode_starts: "
        f"{log.roles.line('terminals', 'dones', episode_starts=log.user_name('terminals'))}."
    )


def _likeliest_time_limit(t: np.ndarray, is_longer: np.ndarray) -> int:
    """Return the n for which the move after every nth step is most significantly long.

    `is_longer` is +1 where a move is longer than the one before it, and −1 where it is shorter.
    """
    margin_at_step = np.bincount(t, is_longer)
    count_at_step = np.bincount(t, abs(is_longer))

    def z_score(limit: int) -> float:
        last_steps = slice(limit - 1, None, limit)
        return margin_at_step[last_steps].sum() / np.sqrt(count_at_step[last_steps].sum() + 1)

    longest = min(len(margin_at_step), MAX_TIME_LIMIT)
    return max(range(2, longest + 1), key=z_score)


def _are_jumps_to_starts(log: RawLog, jumps: np.ndarray, first_rows: np.ndarray) -> bool:
    """Return whether these moves ignore the state that they leave, and end among the starts."""
    if len(jumps) <= MIN_JUMPS:
        return False
    dependence = np.sign(log.continuity.dependence_scores(jumps)).mean()
    are_independent = abs(dependence) < MIN_SIGN_MARGIN
    if not are_independent:
        return False
    arrivals = log["observations"][jumps + 1]
    starts = log["observations"][first_rows]
    is_outside = (arrivals < starts.min(axis=0)) | (arrivals > starts.max(axis=0))
    return bool(is_outside.mean() < MAX_OUTSIDE_RANGE / len(starts))


def _look_like_resets(log: RawLog, rows: np.ndarray, first_rows: np.ndarray) -> bool:
    """Return whether the rows after these look like starts, and the state does not explain why."""
    if log.continuity.next_rows_depend_on(rows) or _state_explains(log, rows):
        return False
    if len(first_rows) < MIN_ROWS:
        return True  # too few starts are known to compare with
    arrivals = log["observations"][rows[:SMALL_SAMPLE] + 1]
    starts = log["observations"][first_rows]
    return separability(arrivals, starts) < START_STATE_SEPARABILITY


def _unflagged_reset_warning(log: RawLog, t: np.ndarray) -> str | None:
    tests = log.continuity
    first_rows = np.flatnonzero(t == 0)[:SMALL_SAMPLE]
    rows = np.flatnonzero(~log["is_last"] & (t > 0))[:MAX_SEARCHED_ROWS]
    if len(rows) < MIN_ROWS:
        return None
    distances = tests.step_distance(rows)

    def message(resets: np.ndarray, remedy: str) -> str:
        return (
            f"The log seems to be reset with no flag after {log.describe_rows(resets)}: the next "
            "row looks like the start of an episode, and not like the result of a step. To show "
            f"where episodes end, add a column timeouts or next_observations, or {remedy}."
        )

    # Resets after a fixed number of steps
    is_longer = np.sign(distances - tests.step_distance(rows - 1))
    limit = _likeliest_time_limit(t[rows], is_longer)
    is_at_limit = t[rows] % limit == limit - 1
    if sign_test(is_longer[is_at_limit]) and _look_like_resets(log, rows[is_at_limit], first_rows):
        remedy = f"pass time_limit={limit} (or horizon={limit} if the limit is part of the task)"
        return message(rows[is_at_limit], remedy)

    # Resets after any number of steps, which only continuous observations can show
    if tests.is_discrete or len(first_rows) < MIN_ROWS:
        return None
    jumps = rows[distances > JUMP_FACTOR * np.quantile(distances, USUAL_MOVE_QUANTILE)]
    if _are_jumps_to_starts(log, jumps, first_rows) and _look_like_resets(log, jumps, first_rows):
        return message(jumps, "give an episode_id for each row")
    return None


# Rows in the wrong order


def _interleaved_warning(log: RawLog, t: np.ndarray) -> str | None:
    """Return a warning if a row says more about a later row than about the next one.

    That cannot happen in a Markov chain.
    """
    has_several_environments = log.is_last_of("env_id").sum() > 1
    if has_several_environments or len(log) < MIN_ROWS_PER_LAG * MAX_LAG:
        return None
    tests = log.continuity
    if not tests.is_discrete:
        rows = np.arange(min(len(log) - 2, SMALL_SAMPLE))
        next_row_is_nearer = sign_test(tests.distance(rows, rows + 2) - tests.step_distance(rows))
        if next_row_is_nearer:
            return None

    information = tests.mutual_information(range(1, MAX_LAG + 1))
    lag = information.argmax() + 1
    excess = information - np.quantile(information, BASELINE_QUANTILE)
    noise = max(INFORMATION_NOISE, INFORMATION_NOISE_ROWS / len(log))
    if lag > t.max() or excess.max() < LAG_FACTOR * max(excess[0], noise):
        return None
    return (
        f"Each row depends more on the one {lag} rows before it than on the previous row, as if "
        f"{lag} environments took turns to write rows. If they did, give an env_id for each row, "
        f"or pass arrays shaped [steps, {lag}]."
    )


def _one_step_cuts_warnings(log: RawLog, horizon: int | None) -> list[str]:
    if horizon == 1 or log["terminals"].all() or len(log) < MIN_ROWS:
        return []
    return [
        "Every row is an episode of its own, so every logged state counts as a start. If the rows "
        "are independent transitions, pass a sample of first observations as starts=."
    ]


def diagnose(log: RawLog, horizon: int | None) -> list[str]:
    """Return the warnings about a log whose episode ends have been found."""
    if log["is_last"].all():  # episodes of one step have no moves to test
        return _one_step_cuts_warnings(log, horizon)
    t = step_numbers(log["is_last"])

    order_warning = None
    only_flags_show_ends = not log.is_numbered and not log["is_discontinuous"].any()
    if only_flags_show_ends:
        order_warning = _interleaved_warning(log, t)
        if not order_warning and not log.warnings and t.max() + 1 != horizon:
            order_warning = _unflagged_reset_warning(log, t)

    warnings: list[str | None] = []
    if order_warning:  # then t is wrong, so the tests that use it would mislead
        warnings.append(order_warning)
    else:
        warnings.append(_time_limit_as_termination_warning(log, t, horizon))
        warnings.append(_termination_as_cut_warning(log, t))
    return [warning for warning in warnings if warning]
