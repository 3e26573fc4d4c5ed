"""Where the policy goes and a table's data does not, and what that could be worth."""

import numpy as np
from scipy import sparse

from labkit.estimators.bounds import possible_returns, possible_values
from labkit.solvers.tables import solved
from labkit.tasks.logged import LoggedTask
from labkit.tasks.table_rows import TableRows

UNSEEN_SHARE = 0.002  # of the policy's episodes, past which we warn
THIN, THIN_SHARE = 10, 0.01  # we warn if more than this share of the time rests on fewer visits
NEARLY_ONE = 1 - 1e-6  # stands in for γ = 1, where an episode may never end


def until_missing(rows: TableRows, gamma: float) -> tuple[float, float]:
    """The discounted chance of reaching a pair that was never logged, and the return before it."""
    count, acts = len(rows.pair), rows.acts(borrow=False)
    if (missing := 1 - acts.sum(axis=1)).max() < 1e-9:
        return 0.0, 0.0
    means = (1 / np.bincount(rows.pair)[rows.pair], (count + rows.pair, np.arange(count)))
    means = sparse.csr_array(means, (len(rows), len(rows)))
    gamma = gamma if rows.steps.horizon else min(gamma, NEARLY_ONE)
    balance = sparse.eye_array(len(missing)) - gamma * (acts @ (means @ rows.arrivals)).T
    visits = solved(balance, rows.begins.mean(axis=0))
    return float(visits @ missing), float(visits @ acts @ means @ rows.padded(rows.steps.rewards))


def span(task: LoggedTask, value: float, lost: float, earned: float) -> np.ndarray:
    """The least and the most that the value could be, if no reward is past the logged ones."""
    if lost < 1e-9:
        return np.array([value, value])
    if task.is_average_reward:
        return (1 - lost) * value + lost * possible_values(task)
    return (earned + lost * possible_returns(task)) / task.effective_horizon


def gaps(rows: TableRows, ratio: np.ndarray, lost: float) -> list[str]:
    """Warnings, given τ on the logged rows."""
    found = []
    if lost > UNSEEN_SHARE:
        found.append(
            f"The policy goes where the data does not: in about {min(lost, 1):.1%} of its "
            "episodes it reaches a state-action pair that was never logged. The estimate borrows "
            "from that state's logged actions, if it has any, and may be biased. The interval "
            "spans what such pairs could be worth."
        )
    visits = np.bincount(rows.pair)
    thin = ratio @ (visits[rows.pair] < THIN) / ratio.sum()
    if thin > THIN_SHARE:
        found.append(
            f"Coverage is thin: the policy spends {thin:.1%} of its time on state-action pairs "
            f"that were logged fewer than {THIN} times, so the interval may be too narrow."
        )
    if found and rows.steps.horizon is not None:
        found[-1] += " With a horizon each step counts apart: leave it out if it hardly matters."
    return found
