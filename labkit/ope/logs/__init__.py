"""Reading a user's log, in any accepted form, into one checked set of transitions.

docs/your-data.md has the rules. Each stage returns a new value, and `read_log` runs them in order.
"""

import itertools
from typing import Any

from labkit._util.checks import count
from labkit.ope.logs import checks, containers, episodes, flags, ordering, questions
from labkit.ope.logs.flatten import flatten
from labkit.ope.logs.roles import check_columns, match_roles, require_roles
from labkit.ope.logs.table import Table
from labkit.ope.logs.transitions import Transitions, to_transitions, with_starts

MAX_HORIZON = 10**9


def _named_table(source: Any, columns: Any, needs_flag: bool) -> Table:
    """Adapt the container, and name its columns."""
    stated = check_columns({} if columns is None else columns)
    items, is_list = containers.items_of(source, stated)
    roles = match_roles(dict.fromkeys(itertools.chain.from_iterable(items)), stated)
    require_roles(roles, "the episodes lack" if is_list else "the columns lack", needs_flag)
    questions.ask_about_rivals(roles, items[0])
    table = flatten(items, roles, is_list, is_minari=hasattr(source, "observation_space"))
    return flags.with_end_flags(table)


def read_log(
    source: Any,
    horizon: int | None,
    time_limit: int | None = None,
    columns: Any = None,
    starts: Any = None,
    skip_checks: Any = (),
) -> Transitions:
    """Return the log's transitions. The arguments are those of `logged_task`."""
    if horizon is not None:
        horizon = count("horizon", horizon, high=MAX_HORIZON)
    if time_limit is not None:
        time_limit = count("time_limit", time_limit, high=MAX_HORIZON)
    call = checks.Call(horizon, time_limit, starts is not None, checks.checked_names(skip_checks))
    table = _named_table(source, columns, columns is None and starts is None and horizon != 1)

    has_next_observations = len(table.next_observations) > 0 and not table.is_list_of_episodes
    are_separate = call.has_starts and has_next_observations
    are_separate = are_separate and not ordering.rows_follow_each_other(table)
    if are_separate and (horizon or time_limit):
        raise ValueError(
            "with starts, the rows are separate transitions, so horizon and time_limit have no "
            "steps to count. Make the step a part of the observation, and set terminals at the "
            "last step."
        )
    if are_separate:
        table = ordering.without_padding(table, order_matters=False)
        table = episodes.with_checked_steps(episodes.as_separate_transitions(table))
    else:
        table = episodes.without_final_rows(ordering.in_order(table, horizon or time_limit))
        checks.run(checks.OF_RECORDINGS, table, call)
        table = episodes.with_episodes(table, horizon, time_limit)
        checks.run(checks.OF_EPISODES, table, call)
        table = episodes.with_checked_steps(episodes.without_false_last_observations(table))
    checks.run(checks.OF_STEPS, table, call)

    transitions = to_transitions(table, horizon, call.skip_checks, are_separate)
    return with_starts(transitions, starts) if call.has_starts else transitions
