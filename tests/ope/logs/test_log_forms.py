"""One set of episodes gives the same estimate in every form that a log may have."""

import warnings
from collections import defaultdict, namedtuple
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labkit as lk
from benchmarks import worlds
from labkit.ope.logs import read_log
from tests.support.log_builders import (
    BEHAVIOUR,
    GAMMA,
    TARGET,
    WORLD,
    episode_length,
    estimate,
    flat,
    numbered,
    offered_lines,
    refusal,
    suggested_columns,
    target_on_vectors,
    with_vector_states,
    without,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TIME_LIMIT = 6

# Other names for the columns of `numbered`, in the same order.
TIANSHOU_NAMES = "obs,obs_next,act,rew,terminated,truncated,episode,step"
RLLIB_NAMES = "obs,new_obs,actions,rewards,terminateds,truncateds,eps_id,t"
SPREADSHEET_NAMES = "State,Next State,Action,Reward,Terminal,Timeout,Episode ID,Time step"


def make_episodes(count=150, seed=0):
    return WORLD.log(BEHAVIOUR, count, TIME_LIMIT, seed)


def ids_instead_of_timeouts(episodes):
    return numbered(episodes, "timeouts", "step")


def steps_instead_of_timeouts(episodes):
    return numbered(episodes, "timeouts", "episode_id")


def reused_ids(episodes):
    return flat(episodes) | {"episode": numbered(episodes)["episode_id"] % 50}


def step_counts_the_whole_log(episodes):
    log = flat(episodes)
    return log | {"step": np.arange(len(log["rewards"]))}


def lengths_instead_of_timeouts(episodes):
    lengths = [episode_length(episode) for episode in episodes]
    return flat(episodes, "timeouts") | {"lengths": lengths}


def ends_instead_of_timeouts(episodes):
    lengths = [episode_length(episode) for episode in episodes]
    return flat(episodes, "timeouts") | {"episode_ends": np.cumsum(lengths)}


def time_instead_of_timeouts(episodes):
    return flat(episodes, "timeouts") | {"time": 0.05 * numbered(episodes)["step"]}


def starts_instead_of_timeouts(episodes):
    return flat(episodes, "timeouts") | {"is_first": numbered(episodes)["step"] == 0}


def dones_instead_of_timeouts(episodes):
    log = flat(episodes)
    return without(log, "timeouts") | {"done": log["terminals"] | log["timeouts"]}


def renamed(episodes, names):
    return dict(zip(names.split(","), numbered(episodes).values(), strict=True))


def data_frame(log):
    return pd.DataFrame({name: list(column) for name, column in log.items()})


def shuffled_data_frame(episodes):
    frame = data_frame(numbered(episodes))
    frame["episode_id"] = [f"patient {number}" for number in frame["episode_id"]]
    frame["step"] += 1
    return frame.set_index("episode_id").sample(frac=1, random_state=0)


def list_of_data_frames(episodes):
    return [data_frame(flat([episode])) for episode in episodes]


def torchrl(episodes):
    log = numbered(episodes)
    return {
        "observation": log["observations"],
        "action": log["actions"],
        "step_count": log["step"],
        "done": np.zeros(len(log["rewards"]), dtype=int),
        "next": {
            "observation": log["next_observations"],
            "reward": log["rewards"][:, None],
            "done": log["terminals"] | log["timeouts"],
            "terminated": log["terminals"],
            "truncated": log["timeouts"],
        },
        "collector": {"traj_ids": log["episode_id"]},
    }


def padded(episodes, padding):
    """Return arrays shaped [episodes, steps]."""
    numbering = numbered(episodes)
    buffer = {}
    for name, column in flat(episodes).items():
        shape = (len(episodes), TIME_LIMIT, *column.shape[1:])
        buffer[name] = np.full(shape, padding, dtype=float)
        buffer[name][numbering["episode_id"], numbering["step"]] = column
    return buffer


def padded_with_lengths(episodes):
    lengths = np.array([episode_length(episode) for episode in episodes])
    return padded(episodes, padding=0) | {"lengths": lengths}


def padded_with_mask(episodes):
    lengths = np.array([episode_length(episode) for episode in episodes])
    return padded(episodes, padding=0) | {"mask": np.arange(TIME_LIMIT) < lengths[:, None]}


def row_for_last_observation(episodes):
    """Return a table with a row for every observation. Each episode's last row has no action."""
    last_row = {"actions": np.nan, "rewards": np.nan, "terminations": False, "truncations": False}
    log = {"observations": np.concatenate([episode["observations"] for episode in episodes])}
    for name, value in last_row.items():
        log[name] = np.concatenate([np.append(episode[name], value) for episode in episodes])
    return log


def nan_after_terminations(episodes):
    log = flat(episodes)
    log["next_observations"] = log["next_observations"].astype(float)
    log["next_observations"][log["terminals"]] = np.nan
    return log


def in_order_of_step(episodes):
    log = numbered(episodes)
    order = np.argsort(log["step"], kind="stable")
    return {name: column[order] for name, column in log.items()}


def named_tuple(episodes):
    log = flat(episodes)
    return namedtuple("Batch", log)(**log)


FORMS = {
    "flat": flat,
    "ids and no timeouts": ids_instead_of_timeouts,
    "steps and no timeouts": steps_instead_of_timeouts,
    "ids used twice": reused_ids,
    "a count of all steps": step_counts_the_whole_log,
    "lengths": lengths_instead_of_timeouts,
    "ends": ends_instead_of_timeouts,
    "times": time_instead_of_timeouts,
    "starts": starts_instead_of_timeouts,
    "dones": dones_instead_of_timeouts,
    "Tianshou": partial(renamed, names=TIANSHOU_NAMES),
    "RLlib": partial(renamed, names=RLLIB_NAMES),
    "a spreadsheet": partial(renamed, names=SPREADSHEET_NAMES),
    "shuffled": shuffled_data_frame,
    "TorchRL": torchrl,
    "padded with NaN": partial(padded, padding=np.nan),
    "padded, with a mask": padded_with_mask,
    "padded, with lengths": padded_with_lengths,
    "rows for last observations": row_for_last_observation,
    "NaN after terminations": nan_after_terminations,
    "in order of step": in_order_of_step,
    "a named tuple": named_tuple,
    "a list of frames": list_of_data_frames,
}


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 10**6))
def test_every_form_gives_the_same_estimate(form, seed):
    episodes = make_episodes(seed=seed)
    log = FORMS[form](episodes)
    assert estimate(log) == pytest.approx(estimate(episodes), rel=1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_continuous_log_gives_the_same_estimate(form):
    episodes = with_vector_states(make_episodes())
    log = FORMS[form](episodes)
    expected = estimate(episodes, target_on_vectors)
    assert estimate(log, target_on_vectors) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("horizon", [None, 8])
@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 10**6))
def test_the_order_of_episodes_changes_nothing(horizon, seed):
    episodes = []
    for time_limit in (2, 4, 8):
        episodes += WORLD.log(BEHAVIOUR, 60, time_limit, seed + time_limit)
    expected = estimate(flat(episodes, "next_observations"), horizon=horizon)

    for episode in episodes:
        episode["observations"] = episode["observations"][:-1]
    by_return = sorted(episodes, key=lambda episode: episode["rewards"].sum())
    longest_first = sorted(episodes, key=episode_length, reverse=True)
    assert estimate(by_return, horizon=horizon) == pytest.approx(expected, rel=1e-9)
    assert estimate(longest_first, horizon=horizon) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("episode_axis", [0, 1])
def test_a_buffer_may_hold_the_last_observations(episode_axis):
    episodes = [episode for episode in make_episodes() if episode_length(episode) == TIME_LIMIT]
    buffer = {}
    for name in episodes[0]:
        buffer[name] = np.stack([episode[name] for episode in episodes], episode_axis)
    assert estimate(buffer) == pytest.approx(estimate(episodes))


def test_d3rlpys_episodes_have_one_flag_each():
    episodes = make_episodes()
    d3rlpy_episodes = [
        SimpleNamespace(
            observations=episode["observations"][:-1, None],
            actions=episode["actions"][:, None],
            rewards=episode["rewards"][:, None],
            terminated=episode["terminations"][-1],
        )
        for episode in episodes
    ]
    expected = estimate(flat(episodes, "next_observations"))
    assert estimate(d3rlpy_episodes) == pytest.approx(expected)


def vector_log(env_name, autoreset_mode, n_steps=600, n_envs=4):
    """Return what a vector environment gives, as arrays shaped [steps, environments]."""
    envs = gymnasium.make_vec(
        env_name,
        n_envs,
        "sync",
        vector_kwargs={"autoreset_mode": autoreset_mode},
        max_episode_steps=25,
    )
    envs.action_space.seed(0)
    observations, _ = envs.reset(seed=0)
    log = defaultdict(list)
    for _ in range(n_steps):
        actions = envs.action_space.sample()
        next_observations, rewards, terminals, timeouts, _ = envs.step(actions)
        log["observations"].append(observations)
        log["next_observations"].append(next_observations)
        log["actions"].append(actions)
        log["rewards"].append(rewards)
        log["terminals"].append(terminals)
        log["timeouts"].append(timeouts)
        observations = next_observations
    return {name: np.array(rows) for name, rows in log.items()}


def real_steps(log, autoreset_mode):
    """Return a vector environment's log as unambiguous flat arrays, with an env_id."""
    done = log["terminals"] | log["timeouts"]
    is_step = np.ones(done.shape, dtype=bool)
    if autoreset_mode == "NextStep":
        is_step[1:] = ~done[:-1]  # the row after an end is only a reset
    else:
        next_observations = log["next_observations"].astype(float)
        next_observations[done] = np.nan  # it is already the next start
        log = log | {"next_observations": next_observations}
    log = log | {"env_id": np.indices(done.shape)[1]}
    return {name: column.swapaxes(0, 1)[is_step.T] for name, column in log.items()}


@pytest.mark.parametrize("env_name", ["CartPole-v1", "FrozenLake-v1", "Pendulum-v1"])
@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
def test_vector_environments(env_name, autoreset_mode):
    def steps_of(log):
        transitions = read_log(log, horizon=None)
        observations = transitions.observations[transitions.observation_index]
        return transitions.t.tolist(), observations.tolist(), transitions.rewards.tolist()

    log = vector_log(env_name, autoreset_mode)
    transposed = {name: column.swapaxes(0, 1) for name, column in log.items()}
    interleaved = {name: np.concatenate(column) for name, column in log.items()}
    expected = steps_of(real_steps(log, autoreset_mode))
    assert steps_of(log) == expected
    assert steps_of(transposed) == expected
    assert steps_of(interleaved) == expected
    for form in (log, transposed, interleaved):  # making the task must raise no warning either
        lk.logged_task(form, lambda observations: np.zeros((len(observations), 1)), GAMMA)


@pytest.mark.parametrize("env_name", ["CartPole-v1", "FrozenLake-v1", "Pendulum-v1"])
def test_a_vector_environments_reset_rows_need_no_next_observations(env_name):
    log = vector_log(env_name, "NextStep")
    expected = read_log(log, horizon=None)
    found = read_log(without(log, "next_observations"), horizon=None)
    assert found.first_index.tolist() == expected.first_index.tolist()


def test_a_buffer_with_its_steps_along_the_second_axis_says_so_or_is_asked():
    log = without(vector_log("CartPole-v1", "SameStep"), "next_observations")
    transposed = {name: column.swapaxes(0, 1) for name, column in log.items()}
    columns = suggested_columns(refusal(transposed))
    assert columns == {"env_id": "axis 0"}
    found = read_log(transposed, None, columns=columns)
    assert np.array_equal(found.observations, read_log(log, None).observations)

    lines = offered_lines(refusal(without(log, "terminals", "timeouts"), columns={}))
    assert lines == [{"env_id": "axis 1"}, {"env_id": "axis 0"}]


def test_a_replay_buffers_dones_include_its_timeouts():
    log = vector_log("FrozenLake-v1", "SameStep", n_steps=3000)
    log["timeouts"] &= ~log["terminals"]
    buffer = without(log, "terminals") | {"dones": log["terminals"] | log["timeouts"], "pos": 0}
    policy = np.full((16, 4), 1 / 4)
    assert estimate(buffer, policy) == estimate(log, policy)


@pytest.mark.parametrize("one_per_step", [False, True])
@pytest.mark.parametrize("container", [dict, tuple])
def test_dict_and_tuple_observations_reach_the_policy_as_they_were_logged(container, one_per_step):
    def split(observations):
        parts = {"a": observations[..., 0], "b": observations[..., 1:]}
        return parts if container is dict else tuple(parts.values())

    def policy_on_parts(parts):
        arrays = list(parts.values()) if container is dict else [parts[0], parts[1]]
        return target_on_vectors(np.column_stack(arrays))

    episodes = with_vector_states(make_episodes())
    split_episodes = []
    for episode in episodes:
        if one_per_step:
            observations = [split(observation) for observation in episode["observations"]]
        else:
            observations = split(episode["observations"])
        split_episodes.append(episode | {"observations": observations})

    expected = estimate(episodes, target_on_vectors)
    assert estimate(split_episodes, policy_on_parts) == expected


def test_minaris_tuple_observations(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = make_episodes(count=100)
    buffers = []
    for episode in episodes:
        parts = divmod(episode["observations"], 2)
        buffers.append(EpisodeBuffer(**episode | {"observations": parts}, infos={}))

    spaces = gymnasium.spaces
    with warnings.catch_warnings(action="ignore"):  # about the dataset's missing metadata
        dataset = minari.create_dataset_from_buffers(
            "world-v0",
            buffers,
            observation_space=spaces.Tuple([spaces.Discrete(4), spaces.Discrete(2)]),
            action_space=spaces.Discrete(3),
        )
    found = estimate(dataset, lambda parts: TARGET[2 * parts[0] + parts[1]])
    assert found == pytest.approx(estimate(episodes))


def estimate_in_units(offset, scale, n_constant_columns):
    """Return the estimate for one fixed problem, with its states and actions in other units."""
    log = without(worlds.drifting(100, 20, 2, 0.5, 0.6), "timeouts")
    for name in ("observations", "next_observations", "actions"):
        log[name] = offset + scale * log[name].astype(float)
    constants = np.full((2000, n_constant_columns), 7)
    for name in ("observations", "next_observations"):
        log[name] = np.hstack([log[name], constants])

    rng = np.random.default_rng(0)

    def policy(observations):
        position = observations[:, :1] - offset
        return offset - position + 0.3 * scale * rng.normal(size=(len(observations), 1))

    return estimate(log, policy)


@pytest.mark.parametrize(("offset", "scale"), [(51.5, 3e-7), (0, 1e-9), (1e9, 1), (0, 1e12)])
def test_units_and_constant_columns_change_nothing(offset, scale):
    found = estimate_in_units(offset, scale, n_constant_columns=2)
    expected = estimate_in_units(offset=0, scale=1, n_constant_columns=0)
    assert found == pytest.approx(expected, rel=1e-3)


def test_the_users_arrays_are_not_changed():
    log = vector_log("CartPole-v1", "NextStep", n_envs=1)
    for column in log.values():
        column.flags.writeable = False
    lk.logged_task(log, lambda observations: np.full((len(observations), 2), 0.5), GAMMA)


def test_the_description_counts_episodes_and_dropped_rows():
    log = vector_log("CartPole-v1", "NextStep", n_envs=1)
    done = (log["terminals"] | log["timeouts"]).ravel()
    n_terminated = log["terminals"].sum()
    n_resets = done[:-1].sum()
    ends_with_a_reset = done[-2]
    n_episodes = n_resets if ends_with_a_reset else n_resets + 1
    assert read_log(log, horizon=None).description == (
        f"{n_episodes} episodes: {n_terminated} ended, {n_episodes - n_terminated} cut; "
        f"{n_resets} rows dropped ({n_resets} spent on resets)"
    )


def test_an_npz_file_may_have_an_unused_column_with_a_greek_field_name(tmp_path):
    log = flat(make_episodes(count=200))
    with pytest.warns(UserWarning, match="format 3.0"):
        np.savez(tmp_path / "log.npz", **log, meta=np.zeros(1, [("γ", "f8")]))
    with np.load(tmp_path / "log.npz") as file:
        task_from_file = lk.logged_task(file, TARGET, GAMMA)
    task_from_dict = lk.logged_task(log, TARGET, GAMMA)
    assert lk.solve(task_from_file).value == lk.solve(task_from_dict).value


def test_impossible_episode_lengths_are_named():
    log = flat(make_episodes(count=200))
    with pytest.raises(ValueError, match="episode_lengths gives episode 1 a negative length"):
        lk.logged_task(log | {"episode_lengths": [len(log["rewards"]) + 10, -10]}, TARGET, GAMMA)
    with pytest.raises(ValueError, match="lengths sum to 0"):
        lk.logged_task(log | {"episode_ends": np.zeros(0, int)}, TARGET, GAMMA)


def test_an_episodes_next_observations_of_another_width_are_named():
    episode = {
        "observations": np.zeros((3, 2)),
        "next_observations": np.zeros((3, 4)),
        "actions": np.zeros(3),
        "rewards": np.zeros(3),
        "terminations": [False, False, True],
        "truncations": [False, False, False],
    }
    with pytest.raises(ValueError, match="next_observations has shape"):
        lk.logged_task([episode], lambda observations: observations[:, 0], GAMMA)
