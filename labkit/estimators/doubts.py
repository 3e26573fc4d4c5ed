"""Reasons to doubt an estimate that can be read from the log and the weights."""

import numpy as np

from labkit._util.display import format_value
from labkit.estimators.study import Study
from labkit.estimators.table_coverage import THIN, THIN_SHARE
from labkit.tasks.logged import LoggedTask
from labkit.tasks.pair_rows import PairRows
from labkit.tasks.rows import SAMPLE_ROWS

FEW_EPISODES, FEW_ROWS, FEW_REWARDS = 20, 100, 10
UNFAMILIAR = 25  # the policy's mean square of whitened features, where the data's is 1


UNCHECKED = (
    "Nothing has checked this estimate: fixed features can put it far outside its interval. The "
    "default features are checked, though on a continuous log they need PyTorch."
)


def effective_size(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (np.square(weights).sum() or 1))


def concentration(ratio: np.ndarray, task: LoggedTask) -> list[str]:
    steps = task.rows.steps
    rewards, episodes = steps.rewards[: len(ratio)], len(steps.first_index)
    found, effective = [], effective_size(ratio)
    if effective < max(FEW_ROWS, episodes / 10):
        found.append(
            f"A few rows carry the weight: {len(ratio):,} logged steps count for about "
            f"{format_value(effective, 2)}."
        )
    if not rewards.any():
        found.append("No logged step has a reward, so the data cannot show what the policy earns.")
    elif np.ptp(rewards) == 0 and not task.terminations.any():
        found.append(
            "Every logged step pays the same and no episode terminates, so every policy gets this "
            "return. If one can reach a goal or fail, the log does not show it."
        )
    elif (rewarded := effective_size(abs(ratio * rewards))) < FEW_REWARDS <= effective:
        found.append(
            f"A few rows carry the estimate: it rests on about {rewarded:.0f} rewarded steps, so "
            "the interval is not to be trusted."
        )
    if episodes < FEW_EPISODES:
        found.append(f"There are too few episodes to resample well: {episodes}.")
    return found


def extrapolation(study: Study, rows: PairRows) -> list[str]:
    some = np.sort(np.random.default_rng(0).permutation(rows.drawn)[:SAMPLE_ROWS])
    chances = (rows.moves.sum(axis=0) + rows.starts.sum(axis=0))[some]
    found, weight, steps = [], abs(study.ratio), rows.steps
    if np.average(np.square(study.design.matrix[some]).mean(axis=1), weights=chances) > UNFAMILIAR:
        found.append(
            "The policy goes where the data does not: in the logged states, actions like its "
            "own were rarely taken, so the estimate is an extrapolation."
        )
    if steps.horizon is not None:
        late = np.bincount(steps.t)[steps.t] < THIN
        if (share := weight @ late / (weight.sum() or 1)) > THIN_SHARE:
            found.append(
                f"The policy outlasts the data: {share:.1%} of the weight is on steps that "
                f"fewer than {THIN} logged episodes reach, so the estimate is an extrapolation."
            )
    if rows.choices is None and not np.any(rows.noise):
        found.append(
            "The policy is deterministic, so no density ratio exists. The estimate borrows "
            "from logged actions near its own."
        )
    return found
