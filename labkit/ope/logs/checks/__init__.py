"""Check: each function reads a table, and returns what is wrong with it, or None.

It never changes a row. docs/your-data.md lists the checks by their names in `skip_checks`.
"""

import json
import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from labkit._util import checks
from labkit._util.threads import serial_blas
from labkit.ope.logs.checks import alignment, buffers, ends, first_states, order, unused
from labkit.ope.logs.checks.call import Call
from labkit.ope.logs.table import Table

Check = tuple[str, Callable[[Table, Call], str | None]]

# One fault can set off several checks, so those that name its cause best come first.
OF_RECORDINGS: list[Check] = [
    ("row_order", order.unused_clock),
    ("reused_ids", order.reused_ids),
    ("rows_after_termination", ends.rows_after_termination),
]
OF_EPISODES: list[Check] = [
    ("unfilled_rows", buffers.unfilled_rows),
    ("row_order", order.broken_chain),
    ("row_order", order.better_order),
    ("missing_steps", order.missing_steps),
    ("unused_columns", unused.shows_ends),
    ("unmarked_resets", ends.no_ends),
    ("shifted_flags", ends.shifted_flags),
    ("unmarked_resets", ends.unmarked_resets),
    ("shifted_rows", alignment.placeholders),
    ("first_states", first_states.no_reset),
    ("first_states", first_states.unlike_the_others),
    ("time_limit_as_termination", ends.terminals_at_every_timeout),
    ("time_limit_as_termination", ends.time_limit_as_termination),
    ("termination_as_cut", ends.termination_as_cut),
]
OF_STEPS: list[Check] = [
    ("scaled_actions", buffers.scaled_actions),
    ("shifted_rows", alignment.shifted_columns),
    ("unused_columns", unused.bears_on_steps),
]
OF_POLICY = ["policy_table", "many_actions"]  # these call `refuse` where the policy is read

ALL_CHECKS = [*OF_RECORDINGS, *OF_EPISODES, *OF_STEPS]
NAMES = [*dict.fromkeys(name for name, _ in ALL_CHECKS), *OF_POLICY]


def checked_names(skip_checks: Any) -> tuple[str, ...]:
    """Return a call's `skip_checks` argument as a tuple of names."""
    names = [skip_checks] if isinstance(skip_checks, str) else skip_checks or []
    if not isinstance(names, Iterable):
        raise TypeError(f"skip_checks must be a list of names, not {reprlib.repr(skip_checks)}")
    return tuple(checks.choice("check", name, NAMES) for name in names)


def refuse(name: str, message: str, skip_checks: Sequence[str]) -> None:
    """Raise a check's error, unless the user skips that check."""
    if name not in skip_checks:
        raise ValueError(
            f"{message.rstrip()}\nIf the log is right as it is, pass "
            f"skip_checks={json.dumps([*skip_checks, name])}."
        )


def run(stage: Sequence[Check], table: Table, call: Call) -> None:
    """Raise the error of the first check that fails."""
    with serial_blas():
        for name, check in stage:
            message = None if name in call.skip_checks else check(table, call)
            if message:
                refuse(name, message, call.skip_checks)
