"""Checks on the columns that have no role, in case the log cannot do without one of them."""

import re

import numpy as np

from labkit.ope.logs.arrays import is_whole, row_ids
from labkit.ope.logs.checks import ends
from labkit.ope.logs.checks.call import Call
from labkit.ope.logs.checks.statistics import N_DISCRETE_ROWS, Matching, difference
from labkit.ope.logs.moves import is_discrete, mostly_positive, sample_of
from labkit.ope.logs.roles import END_FLAG_ROLES, claimants
from labkit.ope.logs.table import Table, at_next_row

MIN_ROWS = 50  # fewer can show no significant link
MAX_CHANCE = 1e-4  # that a column marks only last rows, if it has nothing to do with them
MIN_CORRELATION = 0.1  # a weaker link is not evident, and hardly biases an estimate

# Columns that libraries compute from a step or its episode, and that are no cause of it.
RESULT_NAMES = re.compile(
    r"(infos?|next)[/.](?!.*mask).*|cum(ulative)?_.*|.*_(to_go|so_far)|rtgs?|value_targets?"
    r"|((total|ep|episode|discounted|mc|prev|raw|shaped|clipped)_)?"
    r"(returns?|rewards?|actions?|lengths?|advantages?)|(is_)?success|n_steps|valids",
    re.IGNORECASE,
)
# These describe the choice of the action. They matter only if they also bear on the outcome.
POLICY_NAMES = re.compile(
    r"prob|propensit|pscore|logit|log_?p|action_dist|^(loc|scale|param|epsilon|vf_preds)$"
    r"|^(q_?|state_|action_|chosen_action_)?values?$",
    re.IGNORECASE,
)


def may_label_rows(column: np.ndarray) -> bool:
    """Return whether the column could be a flag, an id or a count, and is no measurement."""
    return column.ndim == 1 and (is_whole(sample_of(column)) or is_discrete(column))


def _is_a_clock(table: Table, column: np.ndarray) -> bool:
    """Return whether the column only rises in each episode, or never falls in the user's data."""
    if column.ndim > 1 or column.dtype == object:
        return False
    rows = np.flatnonzero(table["follows"])
    as_given = column[np.argsort(table["source_row"])]
    rises = len(rows) > 0 and np.all(column[rows] < column[rows + 1])
    return bool(rises or np.all(as_given[:-1] <= as_given[1:]))


def _more_ends(table: Table, name: str, column: np.ndarray) -> str | None:
    """Return a message if the column is an id, a step or a flag that shows more ends."""
    is_last = table["is_last"]
    following = at_next_row(column)
    values = row_ids(column)
    meanings = {}
    if values.max() == 1 and Matching(table["observations"]).gaps(column, True).size > 0:
        is_set = values == np.argmin(np.bincount(values))
        for role, is_end in (("timeouts", is_set), ("episode_starts", at_next_row(is_set))):
            if ends.look_like_resets(table, np.flatnonzero(is_end)):
                meanings[role] = is_end
    changes = following != column
    if changes[is_last].all() and changes.sum() == values.max() + 1 < len(table) / 2:
        meanings["episode_id"] = changes  # each id is new
    if column.dtype.kind in "iuf":
        restarts = following == column.min()
        counts = np.all(restarts | (following == column + 1)) and restarts.mean() < 0.5
        if counts and restarts[is_last].all() and values.max() > 1:
            meanings["step"] = restarts

    for role, is_end in meanings.items():
        new_ends = np.flatnonzero(is_end & ~is_last)
        if len(new_ends) > 0:
            advice = f"If they do, pass{table.roles.line(**{role: name})}"
            if role == "timeouts":
                advice = _kinds_of_end(table, name, column, is_end)
            return (
                f"The column {name} has no role, but it suggests that episodes also end at "
                f"{table.describe_rows(new_ends)}. {advice}If not, pass{table.roles.ignoring(name)}"
            )
    return None


def _kinds_of_end(table: Table, name: str, column: np.ndarray, is_marked: np.ndarray) -> str:
    """Return the lines that give a flag each of its possible roles."""
    roles = table.roles

    def also(role: str) -> str:
        names = [*roles.names_of.get(role, ()), name]
        return roles.line(**{role: names if len(names) > 1 else name})

    is_numeric = column.dtype.kind in "biuf"
    if is_numeric and np.array_equal(column, is_marked):
        as_termination = f"If the task ends there, pass{also('terminals')}"
        return f"{as_termination}If only the log does, pass{also('timeouts')}"
    if is_numeric and np.array_equal(column, ~is_marked) and "terminals" not in roles:
        return f"If it is 0 where the task ends, pass{roles.line('terminals', continues=name)}"
    return "If it shows where the task ends, make a column terminals from it, of 0 and 1. "


def _ends_of_unknown_kind(table: Table, name: str, is_marked: np.ndarray) -> np.ndarray:
    """Return the marked last rows for which no flag says whether the task ends."""
    roles = table.roles
    terminals = table["terminals"]
    if "dones" in roles and not any(r in roles for r in ("terminals", "continues", "timeouts")):
        tells_kinds_apart = (terminals & ~is_marked).any() and not is_a_result(table, name)
        return np.flatnonzero(is_marked & tells_kinds_apart)
    is_longest = table["t"] == table["t"].max()
    is_time_limit = is_longest & is_marked[is_longest].all()
    return np.flatnonzero(is_marked & ~table.has_end_flag & ~is_time_limit)


def _kind_of_end(table: Table, name: str, values: np.ndarray) -> str | None:
    """Return a message if the column says how episodes end, and no flag does."""
    is_last = table["is_last"]
    column = values[table["source_row"]]
    if "final_row" in table and row_ids(column).max() == 0:
        column = values[table["final_row"]]  # the marks may be on the rows of last observations
    ids = row_ids(column)
    is_marked = ids != ids[np.argmin(is_last)]

    problem = ""
    if is_last[is_marked].all() and is_last.mean() ** is_marked.sum() < MAX_CHANCE:
        rows = _ends_of_unknown_kind(table, name, is_marked)
        if len(rows) > 0:
            problem = f"marks the ends of episodes at {table.describe_rows(rows)}"
    elif ids.max() == 1 and not table["terminals"].any() and not is_a_result(table, name):
        cuts, controls = ends.early_cuts_and_controls(table)
        if len(cuts) > 0 and difference(column[cuts], column[controls]) > 0:
            problem = "bears on when an episode ends"
    if not problem:
        return None
    return (
        f"The column {name} has no role, but it {problem}. "
        f"{_kinds_of_end(table, name, column, is_marked & is_last)}If it does not matter, pass"
        f"{table.roles.ignoring(name)}"
    )


def shows_ends(table: Table, call: Call) -> str | None:
    """Look for a column that shows more ends of episodes, or their kind."""
    for name, values in table.unused.items():
        if not may_label_rows(values) or table["is_last"].all():
            continue
        message = None
        if not table.is_numbered and not table.breaks().any():
            message = _more_ends(table, name, values[table["source_row"]])
        message = message or _kind_of_end(table, name, values)
        if message:
            return message
    return None


def is_a_result(table: Table, name: str) -> bool:
    """Return whether the column's name says that it is computed from a step or its episode."""
    outcome_roles = {*END_FLAG_ROLES, "rewards", "next_observations"}
    is_an_outcome = len(name) > 2 and claimants((name,)).keys() & outcome_roles
    of_this_row = re.sub("^next_|_next$", "", name)
    is_of_next_row = of_this_row != name and of_this_row in table.roles.all_names
    return bool(RESULT_NAMES.fullmatch(name) or is_an_outcome or is_of_next_row)


def _repeats_the_outcome(table: Table, column: np.ndarray) -> bool:
    """Return whether the column holds only what the reward or the ends do."""
    if not may_label_rows(column):
        return np.array_equal(column, table["rewards"])
    ids = row_ids(column)
    is_copy = np.array_equal(column, table["rewards"])
    is_copy |= np.array_equal(ids, row_ids(table["terminals"]))
    inner = ids[~table["is_last"]]
    marks_only_ends = len(inner) > 0 and np.ptp(inner) == 0  # `shows_ends` has seen those
    return is_copy or marks_only_ends


def _allows_the_actions(column: np.ndarray, actions: np.ndarray, by_state: Matching) -> bool:
    """Return whether a row's entry for its own action is larger than a like row's entry for it."""
    if column.ndim == 1 or column.dtype == object or actions.size > len(actions):
        return False
    if not is_whole(actions) or actions.min() < 0 or actions.max() >= column.shape[1]:
        return False
    first, second = by_state.pairs()
    chosen = actions.ravel()[first].astype(int)
    differences = column[first, chosen].astype(float) - column[second, chosen]
    return by_state.is_exact and mostly_positive(differences[differences != 0])


def _outcome_gaps(table: Table, rows: np.ndarray, by_pair: Matching) -> dict[str, np.ndarray]:
    """Return how each part of the outcome differs between these rows' matched pairs."""
    after = table["observations"][(rows + 1) % len(table)].astype(float)
    is_logged = table.has_next_observation[rows]
    after[is_logged] = table.observations_after(rows[is_logged])
    is_known = table["follows"][rows] | is_logged
    first, second = by_pair.pairs()
    return {
        "the reward": by_pair.gaps(table["rewards"][rows]),
        "termination": by_pair.gaps(table["terminals"][rows]),
        "the next observation": by_pair.gaps(after) * (is_known[first] & is_known[second])[:, None],
    }


def bears_on_steps(table: Table, call: Call) -> str | None:
    """Look for a column that says more about a step's action or outcome than its observation."""
    columns = {}
    for name, values in table.unused.items():
        column = values[table["source_row"]]
        if not is_a_result(table, name) and not _repeats_the_outcome(table, column):
            columns[name] = column
    if not columns or len(table) < MIN_ROWS:
        return None
    rows = sample_of(np.arange(len(table)), N_DISCRETE_ROWS)
    actions = table["actions"][rows]
    by_state = Matching(table["observations"][rows])
    by_pair = Matching(table["observations"][rows], actions)
    action_gaps = by_state.gaps(actions)
    outcome_gaps = _outcome_gaps(table, rows, by_pair)

    for name, column in columns.items():
        if call.horizon and row_ids(table["t"], column).max() == table["t"].max():
            continue  # it only counts the steps, which are a part of the state already
        gaps = by_pair.gaps(column[rows], unexplained_only=True)
        strengths = {key: by_pair.correlation(gaps, each) for key, each in outcome_gaps.items()}
        # A behaviour policy may change with time, and that alone biases nothing.
        if gaps.size and not (POLICY_NAMES.search(name) or _is_a_clock(table, column)):
            gaps = by_state.gaps(column[rows], unexplained_only=True)
            is_mask = _allows_the_actions(column[rows], actions, by_state)
            strengths["which action was taken"] = is_mask or by_state.correlation(gaps, action_gaps)
        effect = max(strengths, key=strengths.__getitem__)
        if strengths[effect] <= MIN_CORRELATION:
            continue
        roles = table.roles
        advice = f"pass{roles.line(observations=[*roles.names_of['observations'], name])}"
        if "next_observations" in roles or POLICY_NAMES.search(name):
            advice = "add it, or what it is computed from, to the observations. "
        return (
            f"The column {name} has no role, but it bears on {effect}, beyond what the "
            f"observations show. If it was known before the action, it is a part of the state: "
            f"{advice}If it is only a result of the step, pass{roles.ignoring(name)}"
        )
    return None
