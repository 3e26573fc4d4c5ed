"""The containers and types that a log may use, and the errors for a log that cannot be used."""

from types import SimpleNamespace

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import labkit as lk
from benchmarks import worlds
from tests.support.log_builders import (
    BEHAVIOUR,
    GAMMA,
    TARGET,
    WORLD,
    estimate,
    feedback_policy,
    flat,
    without,
)

EPISODES = WORLD.log(BEHAVIOUR, 300, 6, 0)
FLAT = flat(EPISODES)
REFERENCE = estimate(EPISODES)
CONTINUOUS = worlds.drifting(100, 20, 2, 0.5, 0.6)  # 100 episodes of 20 steps


@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array,
        lambda array: array[:, None],
        lambda array: array.astype(np.float32),
        lambda array: array.astype(np.float64)[:, None],
        lambda array: array.tolist(),
        lambda array: array.astype(np.uint8) if array.dtype.kind in "bi" else array,
        lambda array: array.astype(array.dtype.newbyteorder(">")),
        torch.tensor,
    ],
)
def test_types_and_shapes_change_nothing(convert):
    def convert_columns(columns):
        return {name: convert(array) for name, array in columns.items()}

    dicts = [convert_columns(episode) for episode in EPISODES]
    objects = (SimpleNamespace(**episode) for episode in dicts)
    assert estimate(dicts) == pytest.approx(REFERENCE)
    assert estimate(objects) == pytest.approx(REFERENCE)
    assert estimate(convert_columns(FLAT)) == pytest.approx(REFERENCE)


def test_open_files(tmp_path):
    np.savez(tmp_path / "log.npz", **FLAT)
    with np.load(tmp_path / "log.npz") as file:
        assert estimate(file) == REFERENCE

    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(FLAT | {"infos/qpos": np.zeros(3)})
    with h5py.File(tmp_path / "log.h5") as file:
        assert estimate(file) == REFERENCE


@pytest.mark.filterwarnings("ignore:.*is set to None", "ignore:.*env_spec")
def test_a_minari_dataset(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    minari.create_dataset_from_buffers(
        "world-v0",
        [EpisodeBuffer(**episode, infos={}) for episode in EPISODES],
        observation_space=gymnasium.spaces.Discrete(8),
        action_space=gymnasium.spaces.Discrete(3),
    )
    assert estimate(minari.load_dataset("world-v0")) == REFERENCE


def test_booleans_as_states():
    log = {"s": np.arange(100) % 2 == 1, "a": np.zeros(100), "r": np.arange(100) % 2}
    found = estimate(log, np.ones((2, 1)), time_limit=10, columns={}, skip_checks=["first_states"])
    assert found == pytest.approx(GAMMA / (1 - GAMMA**2))


def test_gymnasiums_names():
    log = without(FLAT, "next_observations")
    new_names = {"terminals": "terminations", "timeouts": "truncations"}
    renamed = {new_names.get(name, name): array for name, array in log.items()}
    assert estimate(renamed) == estimate(log)


def test_a_data_frame_and_a_policy_table_in_a_tensor():
    assert estimate(pd.DataFrame(FLAT), torch.tensor(TARGET, requires_grad=True)) == REFERENCE


@pytest.mark.parametrize("left_out", ["next_observations", "timeouts"])
def test_episodes_longer_than_the_horizon_are_refused(left_out):
    log = CONTINUOUS | {"terminals": CONTINUOUS["timeouts"], "timeouts": np.zeros(2000)}
    with pytest.raises(ValueError, match="row 10 is past horizon"):
        estimate(without(log, left_out), feedback_policy(), horizon=10)


def test_ids_with_gaps():
    log = FLAT | {
        "observations": 10 * FLAT["observations"],
        "next_observations": 10 * FLAT["next_observations"],
        "actions": 2 * FLAT["actions"],
    }
    table = np.full((80, 6), np.nan)
    table[::10] = 0
    table[::10, ::2] = TARGET
    assert estimate(log, table) == pytest.approx(REFERENCE)


def test_an_unfinished_last_episode_counts_as_truncated():
    truncated = next(episode for episode in EPISODES if not episode["terminations"].any())
    unfinished = truncated | {"truncations": np.zeros(6)}
    expected = estimate([*EPISODES, truncated])
    assert estimate([*EPISODES, unfinished]) == expected
    assert estimate(flat([*EPISODES, unfinished])) == expected


def test_a_cut_episode_never_continues_into_the_next():
    expected = estimate(without(CONTINUOUS, "next_observations"), feedback_policy())
    next_rows = np.roll(CONTINUOUS["observations"], -1, axis=0)
    assert estimate(CONTINUOUS | {"next_observations": next_rows}, feedback_policy()) == expected


def test_missing_last_observations_do_not_overstate_terminations():
    log = flat(WORLD.log(BEHAVIOUR, 20_000, 2, 0), "next_observations")
    assert estimate(log) == pytest.approx(WORLD.exact(TARGET, GAMMA), rel=0.03)


def test_a_horizon_can_replace_timeouts():
    log = without(FLAT, "timeouts", "next_observations")
    assert estimate(log, horizon=6) == estimate(EPISODES, horizon=6)


def test_next_observations_can_replace_timeouts():
    log = without(CONTINUOUS, "timeouts")
    assert estimate(log, feedback_policy()) == estimate(CONTINUOUS, feedback_policy())


def test_a_function_that_samples_actions_agrees_with_its_table():
    rng = np.random.default_rng(0)

    def policy(states):
        thresholds = TARGET[states].cumsum(axis=1)[:, :-1]
        return (thresholds < rng.random((len(states), 1))).sum(axis=1)

    assert estimate(EPISODES, policy) == pytest.approx(REFERENCE, rel=0.01)


@pytest.mark.parametrize(
    "convert",
    [
        lambda actions: torch.tensor(actions, requires_grad=True),
        lambda actions: (actions, None),
        lambda actions: actions[:, 0].tolist(),
    ],
)
def test_what_a_policy_may_return(convert):
    policy = feedback_policy()
    found = estimate(CONTINUOUS, lambda observations: convert(policy(observations)))
    assert found == estimate(CONTINUOUS, feedback_policy())


def test_continuous_actions_that_are_whole_numbers():
    def estimate_with(actions):
        return estimate(CONTINUOUS | {"actions": actions}, feedback_policy(gain=100, noise=30))

    whole = (100 * CONTINUOUS["actions"]).round()
    expected = estimate_with(whole + 1e-4)
    assert estimate_with(whole) == pytest.approx(expected, rel=1e-3)
    assert estimate_with(whole.astype(int)) == pytest.approx(expected, rel=1e-3)


def with_entry(name, row, value):
    """Return FLAT with one entry changed."""
    column = FLAT[name].astype(float)
    column[row] = value
    return FLAT | {name: column}


@pytest.mark.parametrize(
    ("log", "policy", "message"),
    [
        (with_entry("rewards", 7, np.nan), TARGET, r"rewards\[7\] is NaN"),
        (with_entry("terminals", 5, 2), TARGET, r"terminals\[5\] is 2"),
        (with_entry("actions", 4, 3), TARGET, r"actions\[4\] is 3.*0 to 2"),
        (
            FLAT | {"actions": FLAT["actions"][:50]},
            TARGET,
            r"actions has shape \(50,\).* 1,211 rows",
        ),
        (
            [EPISODES[0], EPISODES[1] | {"observations": EPISODES[1]["observations"][:-2]}],
            TARGET,
            r"episodes\[1\].observations has .*or one more for the last",
        ),
        ([without(EPISODES[0], "terminations")], TARGET, "the episodes lack terminals"),
        (EPISODES, np.log(TARGET), r"policy\[0, 0\].*log-probabilities"),
        (EPISODES, TARGET / 2, r"policy\[0\] sums to 0.5"),
        (CONTINUOUS, lambda states: states, r"policy returned shape \(\d+, 2\).*row \d"),
        (CONTINUOUS, lambda states: np.nan * states[:, 0], r"NaN.*observations\[\d+\]"),
        (CONTINUOUS, TARGET, "Pass the policy as a function"),
        (
            without(with_entry("actions", 994, 9), "next_observations"),
            TARGET,
            r"actions\[994\] is 9",
        ),
        (FLAT | {"actions": FLAT["actions"] + 2**60}, TARGET, "renumber"),
        (
            CONTINUOUS | {"actions": CONTINUOUS["actions"] > 0},
            lambda states: 1 / (1 + np.exp(states[:, 0])),
            "look like probabilities",
        ),
        (CONTINUOUS, torch.nn.Linear(2, 1), r"given a batch of observations: a NumPy array"),
        ([], TARGET, "no episodes"),
        ({name: [] for name in FLAT}, TARGET, "no episodes"),
        (without(FLAT, "rewards"), TARGET, "lack rewards"),
        (without(CONTINUOUS, "timeouts", "next_observations"), TARGET, "where episodes begin"),
        ("log.csv", TARGET, "must be a Minari dataset"),
    ],
)
def test_an_error_names_the_array_and_the_row(log, policy, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lk.logged_task(log, policy, GAMMA)


def test_a_log_past_the_limit_is_refused_before_it_is_read(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        for name in FLAT:
            file.create_dataset(name, (10**11,), np.float32, chunks=True)
        with pytest.raises(ValueError, match="the limit is 10,000,000 steps"):
            lk.logged_task(file, TARGET, GAMMA)
