"""Whether a log's states and actions are discrete, which settles how its rows are laid out."""

from typing import Any

import numpy as np

from labkit._util.threads import serial_blas
from labkit.features.maps import Pairs
from labkit.ope.arrays import is_whole
from labkit.ope.episodes import Transitions
from labkit.ope.policy import PolicyFunction, check_policy_table, seeded_global_generators
from labkit.tasks import table_rows
from labkit.tasks.pair_rows import PairRows
from labkit.tasks.table_rows import TableRows

MOST_ID_COLUMNS, REPEATS = 8, 2  # rows of whole numbers are states if they recur this often
MOST_CHOICES = 500  # beside continuous states, more whole actions than this are read as amounts
PROBES = 4096


def _numbered(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Where each different state first occurs, and each row's state; None unless discrete."""
    flat = observations.reshape(len(observations), -1)
    if flat.shape[1] > MOST_ID_COLUMNS or not is_whole(flat):
        return None
    axis = None if flat.shape[1] == 1 else 0
    _, examples, states = np.unique(flat, return_index=True, return_inverse=True, axis=axis)
    few = len(examples) <= min(len(flat) / REPEATS, table_rows.MOST_PAIRS)
    return (examples, states.ravel()) if axis is None or few else None


def _choices(
    policy: PolicyFunction, steps: Transitions, discrete_states: bool
) -> np.ndarray | None:
    """The logged actions, if they are ids and not amounts."""
    if steps.actions.shape[1] > 1:
        return None
    seen = steps.observations  # asked whatever was logged, so that later draws are the same
    drawn = policy(seen, np.linspace(0, len(seen) - 1, PROBES).astype(np.int64))
    if not is_whole(steps.actions):
        return None
    logged = np.unique(steps.actions)
    if policy.action_ids is None and not is_whole(drawn):
        if logged.tolist() == [0, 1] and 0 <= drawn.min() <= drawn.max() <= 1:
            raise ValueError(
                "the logged actions are 0 or 1, but policy returned fractions, which look like "
                "probabilities: return a sampled action for each observation, or a row [1 − p, p]"
            )
        return None
    if discrete_states or len(logged) <= MOST_CHOICES:
        return logged
    limit = f"the log has {len(logged):,} action ids, and beside continuous states the limit is"
    limit += f" {MOST_CHOICES}"
    if policy.action_ids is not None:
        raise ValueError(f"too large: {limit}. Group them, or describe each by a few numbers.")
    policy.warnings.append(
        f"The actions were read as amounts, since {limit}. If they are ids, group them, or "
        "describe each by a few numbers. If they are amounts, pass them on a fractional scale."
    )
    return None


def make_rows(steps: Transitions, policy: Any, extra: Pairs | None = None) -> TableRows | PairRows:
    """A table if states and actions are both discrete, and drawn pairs otherwise."""
    if extra is not None:
        steps = steps._replace(observations=np.vstack([steps.observations, extra.observations]))
    observations = steps.observations
    examples, states = _numbered(observations) or (None, None)
    if states is not None and observations.size == len(observations):
        kind = np.uint64 if observations.max() >= 2**63 else np.int64
        observations = observations.ravel().astype(kind)  # ids that can index a table
        steps = steps._replace(observations=observations)
    with seeded_global_generators(), serial_blas():
        if callable(policy):
            policy = PolicyFunction(policy, steps)
            choices, cautions = _choices(policy, steps, states is not None), policy.warnings
        else:
            (policy, cautions), choices = (
                check_policy_table(policy, steps),
                np.unique(steps.actions),
            )
        rows: TableRows | PairRows
        if examples is None or states is None or choices is None:
            rows = PairRows(steps, policy, states, choices, extra)
        else:
            table_rows.refuse_past_limit(
                states[steps.observation_index], np.searchsorted(choices, steps.actions[:, 0])
            )
            if callable(policy):
                table = table_rows.asked_table(policy, steps, examples, choices)
            else:
                table = policy[np.ix_(observations[examples], choices.astype(np.int64))]
            rows = TableRows(steps, states, table)
    rows.cautions = [*steps.warnings, *cautions, *rows.cautions]
    return rows
