"""One set of episodes, written in each form that we take, gives one answer."""

import warnings
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labkit as lk
from benchmarks import worlds
from tests.test_logs import answer, flat, without

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
WORLD, BEHAVIOUR, TARGET = worlds.random_world(0)
CODES = np.random.default_rng(1).normal(size=(8, 3))
NAMES = {
    "Tianshou": "obs obs_next act rew terminated truncated episode step",
    "RLlib": "obs new_obs actions rewards terminateds truncateds eps_id t",
    "a table": "State,Next State,Action,Reward,Terminal,Timeout,Episode ID,Time step",
}


def numbered(episodes):
    lengths = [len(each["rewards"]) for each in episodes]
    ids = np.repeat(np.arange(len(episodes)), lengths)
    return flat(episodes) | {"episode_id": ids, "step": np.concatenate([*map(np.arange, lengths)])}


def plain(episodes, *left_out):
    return without(numbered(episodes), "episode_id", "step", *left_out)


def renamed(episodes, library):
    names = NAMES[library]
    return dict(
        zip(names.split("," if "," in names else None), numbered(episodes).values(), strict=True)
    )


def shuffled(episodes):
    frame = pd.DataFrame({name: list(column) for name, column in numbered(episodes).items()})
    frame["episode_id"] = [f"patient {each}" for each in frame["episode_id"]]
    return (
        frame.assign(step=frame["step"] + 1).set_index("episode_id").sample(frac=1, random_state=0)
    )


def torchrl(episodes):
    seen, following, action, reward, ended, cut, ids, step = numbered(episodes).values()
    outcome = {"observation": following, "reward": reward[:, None], "done": ended | cut}
    return {"observation": seen, "action": action, "step_count": step, "done": 0 * ended} | {
        "next": outcome | {"terminated": ended, "truncated": cut},
        "collector": {"traj_ids": ids},
    }


def padded(episodes, filler, told):
    def grid(column):
        found = np.full((len(episodes), 6, *column.shape[1:]), filler, dtype=float)
        found[rows["episode_id"], rows["step"]] = column
        return found

    rows = numbered(episodes)
    extra = {"mask": grid(rows["step"] + 1) > 0, "lengths": np.bincount(rows["episode_id"])}
    return {name: grid(column) for name, column in plain(episodes).items()} | {
        name: extra[name] for name in told
    }


def with_final_rows(episodes):
    """A table with a row for every observation, and no action in each episode's last."""
    blank = {"actions": np.nan, "rewards": np.nan, "terminations": False, "truncations": False}
    longer = [e | {name: np.r_[e[name], value] for name, value in blank.items()} for e in episodes]
    return {name: np.concatenate([each[name] for each in longer]) for name in longer[0]}


def nan_after_terminations(episodes):
    rows = plain(episodes)
    following = rows["next_observations"].astype(float)
    following[rows["terminals"]] = np.nan
    return rows | {"next_observations": following}


def unfilled(episodes):
    return {n: np.concatenate([a, 0 * a])[:, None] for n, a in plain(episodes).items()}


FORMS = {
    "flat": plain,
    "ids and no timeouts": lambda e: without(numbered(e), "timeouts", "step"),
    "steps and no timeouts": lambda e: without(numbered(e), "timeouts", "episode_id"),
    "ids used twice": lambda e: plain(e) | {"episode": numbered(e)["episode_id"] % 50},
    "a count of all steps": lambda e: plain(e) | {"step": np.arange(len(plain(e)["rewards"]))},
    "lengths": lambda e: plain(e, "timeouts") | {"lengths": [len(x["rewards"]) for x in e]},
    "ends": lambda e: (
        plain(e, "timeouts") | {"episode_ends": np.cumsum([len(x["rewards"]) for x in e])}
    ),
    "a clock": lambda e: plain(e, "timeouts") | {"time": 0.05 * numbered(e)["step"]},
    "starts": lambda e: plain(e, "timeouts") | {"is_first": numbered(e)["step"] == 0},
    "dones": lambda e: (
        plain(e, "timeouts") | {"done": plain(e)["terminals"] | plain(e)["timeouts"]}
    ),
    **{library: lambda e, library=library: renamed(e, library) for library in NAMES},
    "shuffled": shuffled,
    "TorchRL": torchrl,
    "padded with NaN": lambda e: padded(e, np.nan, []),
    "padded, with a mask": lambda e: padded(e, 0, ["mask"]),
    "padded, with lengths": lambda e: padded(e, 0, ["lengths"]),
    "final rows": with_final_rows,
    "NaN after terminations": nan_after_terminations,
    "an unfilled buffer": unfilled,
    "a list of frames": lambda e: [
        pd.DataFrame({name: list(column) for name, column in flat([each]).items()}) for each in e
    ],
}


def chances(seen):
    return TARGET[abs(np.reshape(seen, (-1, 3))[:, :1] - CODES[:, 0]).argmin(axis=1)]


def coded(episodes):
    return [each | {"observations": CODES[each["observations"]]} for each in episodes]


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 10**6))
def test_every_form_gives_one_answer(form, seed):
    episodes = WORLD.log(BEHAVIOUR, 150, 6, seed)
    assert answer(FORMS[form](episodes)) == pytest.approx(answer(episodes), rel=1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_continuous_log_gives_one_answer(form):
    episodes = coded(WORLD.log(BEHAVIOUR, 150, 6, 0))
    found = answer(FORMS[form](episodes), chances)
    assert found == pytest.approx(answer(episodes, chances), rel=1e-4)


@pytest.mark.parametrize("horizon", [None, 8])
@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 10**6))
def test_the_order_of_episodes_changes_nothing(horizon, seed):
    episodes = [
        each for limit in (2, 4, 8) for each in WORLD.log(BEHAVIOUR, 60, limit, seed + limit)
    ]
    blind = [each | {"observations": each["observations"][:-1]} for each in episodes]
    wanted = answer(plain(episodes, "next_observations"), horizon=horizon)
    for key in (lambda e: e["rewards"].sum(), lambda e: -len(e["rewards"])):
        assert answer(sorted(blind, key=key), horizon=horizon) == pytest.approx(wanted, rel=1e-9)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_buffer_may_hold_the_last_observations(axis):
    episodes = [e for e in WORLD.log(BEHAVIOUR, 150, 6, 0) if len(e["rewards"]) == 6]
    buffer = {name: np.stack([each[name] for each in episodes], axis) for name in episodes[0]}
    assert answer(buffer) == pytest.approx(answer(episodes))


def test_d3rlpys_episodes_have_one_flag_each():
    episodes = WORLD.log(BEHAVIOUR, 150, 6, 0)
    theirs = [
        SimpleNamespace(
            observations=each["observations"][:-1, None],
            actions=each["actions"][:, None],
            rewards=each["rewards"][:, None],
            terminated=each["terminations"][-1],
        )
        for each in episodes
    ]
    assert answer(theirs) == pytest.approx(answer(plain(episodes, "next_observations")))


def vector_log(name, mode, steps=600, count=4):
    """What a vector environment gives, [steps, count]; and the same steps as clean episodes."""
    keywords = {"vector_kwargs": {"autoreset_mode": mode}, "max_episode_steps": 25}
    envs = gymnasium.make_vec(name, count, "sync", **keywords)
    envs.action_space.seed(0)
    seen, rows, finals = envs.reset(seed=0)[0], [], []
    for _ in range(steps):
        following, *outcome, info = envs.step(action := envs.action_space.sample())
        rows.append((seen, following, action, *outcome))
        final = info.get("final_obs", [None] * count)
        finals.append(
            [now if last is None else last for now, last in zip(following, final, strict=True)]
        )
        seen = following
    names = ("observations", "next_observations", "actions", "rewards", "terminals", "timeouts")
    log = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=False))
    done = log["terminals"] | log["timeouts"]
    spent = np.r_[0 * done[:1], done[:-1]] * (mode == "NextStep")
    true = log | {"next_observations": np.array(finals), "env_id": np.indices(done.shape)[1]}
    return log, {name: column.swapaxes(0, 1)[spent.T == 0] for name, column in true.items()}


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Pendulum-v1"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_vector_environments(name, mode):
    def steps(log):
        found = lk.logged_task(log, lambda seen: np.zeros((len(seen), 1)), 0.9).rows.steps
        return (
            found.t.tolist(),
            found.observations[found.observation_index].tolist(),
            found.rewards.tolist(),
        )

    log, clean = vector_log(name, mode)
    blind = steps(without(clean, "next_observations"))
    wanted = steps(clean) if mode == "NextStep" else blind
    assert steps(log) == wanted
    assert steps({n: column.swapaxes(0, 1) for n, column in log.items()}) == wanted
    assert steps({n: np.concatenate(column) for n, column in log.items()}) == wanted


def test_a_replay_buffers_dones_include_its_timeouts():
    log = vector_log("FrozenLake-v1", "SameStep", 3000)[0]
    log["timeouts"] &= ~log["terminals"]
    buffer = without(log, "terminals") | {"dones": log["terminals"] | log["timeouts"], "pos": 0}
    policy = np.full((16, 4), 1 / 4)
    assert answer(buffer, policy) == answer(log, policy)


@pytest.mark.parametrize("cells", [False, True])
@pytest.mark.parametrize("kind", [dict, tuple])
def test_dict_and_tuple_observations_reach_the_policy_as_they_were_logged(kind, cells):
    def split(seen):
        parts = {"a": seen[..., 0], "b": seen[..., 1:]}
        return parts if kind is dict else tuple(parts.values())

    def policy(seen):
        return chances(np.column_stack([*seen.values()] if kind is dict else [seen[0], seen[1]]))

    episodes = coded(WORLD.log(BEHAVIOUR, 150, 6, 0))
    parted = [
        e
        | {"observations": [*map(split, e["observations"])] if cells else split(e["observations"])}
        for e in episodes
    ]
    assert answer(parted, policy) == answer(episodes, chances) == answer(parted, chances)


def test_minaris_tuple_observations(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes, spaces = WORLD.log(BEHAVIOUR, 100, 6, 0), gymnasium.spaces
    buffers = [
        EpisodeBuffer(**each | {"observations": divmod(each["observations"], 2)}, infos={})
        for each in episodes
    ]
    seen = spaces.Tuple([spaces.Discrete(4), spaces.Discrete(2)])
    with warnings.catch_warnings(action="ignore"):  # about the dataset's missing metadata
        dataset = minari.create_dataset_from_buffers(
            "world-v0", buffers, observation_space=seen, action_space=spaces.Discrete(3)
        )
    found = answer(dataset, lambda parts: TARGET[2 * parts[0] + parts[1]])
    assert found == pytest.approx(answer(episodes))


@pytest.mark.parametrize(("offset", "scale"), [(51.5, 3e-7), (0, 1e-9), (1e9, 1), (0, 1e12)])
def test_units_and_constant_columns_change_nothing(offset, scale):
    def found(offset, scale, extra):
        def policy(seen):
            return offset - (seen[:, :1] - offset) + 0.3 * scale * rng.normal(size=(len(seen), 1))

        moved = {"actions": offset + scale * log["actions"].astype(float)}
        for name in ("observations", "next_observations"):
            moved[name] = np.c_[offset + scale * log[name].astype(float), np.full((2000, extra), 7)]
        rng = np.random.default_rng(0)
        return answer(without(log, "timeouts") | moved, policy)

    log = worlds.drifting(100, 20, 2, 0.5, 0.6)
    assert found(offset, scale, 2) == pytest.approx(found(0, 1, 0), rel=1e-3)


def test_the_users_arrays_are_left_alone():
    log = vector_log("CartPole-v1", "NextStep", count=1)[0]
    for column in log.values():
        column.flags.writeable = False
    task = lk.logged_task(log, lambda seen: np.full((len(seen), 2), 0.5), 0.9)
    done, ended = (log["terminals"] | log["timeouts"]).ravel(), log["terminals"].sum()
    resets = done[:-1].sum()
    count = resets + (not done[-2])
    assert task.rows.reading == (
        f"{count} episodes: {ended} ended, {count - ended} cut; "
        f"{resets} rows dropped ({resets} spent on resets)"
    )


def test_an_unused_column_with_a_greek_field_does_not_spoil_an_npz_file(tmp_path):
    log = flat(WORLD.log(BEHAVIOUR, 200, 6, 0))
    with pytest.warns(UserWarning, match="format 3.0"):
        np.savez(tmp_path / "log.npz", **log, meta=np.zeros(1, [("γ", "f8")]))
    with np.load(tmp_path / "log.npz") as stored:
        tasks = [lk.logged_task(each, TARGET, 0.9) for each in (stored, log)]
    assert lk.solve(tasks[0]).value == lk.solve(tasks[1]).value


def test_impossible_episode_lengths_are_named():
    log = flat(WORLD.log(BEHAVIOUR, 200, 6, 0))
    with pytest.raises(ValueError, match="episode_lengths gives episode 1 a negative length"):
        lk.logged_task(log | {"episode_lengths": [len(log["rewards"]) + 10, -10]}, TARGET, 0.9)
    with pytest.raises(ValueError, match="lengths sum to 0"):
        lk.logged_task(log | {"episode_ends": np.zeros(0, int)}, TARGET, 0.9)
