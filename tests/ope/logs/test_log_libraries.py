"""Stand-ins with the shapes of other libraries' buffers. docs/your-data.md has their recipes."""

from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

import labkit as lk
from benchmarks import worlds
from tests.support.log_builders import (
    BEHAVIOUR,
    GAMMA,
    STATE_VECTORS,
    TARGET,
    WORLD,
    estimate,
    feedback_policy,
    flat,
    refusal,
    suggested_columns,
    target_on_vectors,
    with_vector_states,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TIME_LIMIT = 6
EPISODES = WORLD.log(BEHAVIOUR, 400, TIME_LIMIT, seed=0)


@pytest.fixture(scope="module")
def clean():
    return approx(estimate(EPISODES))


def stable_baselines_buffer(log):
    """Return flat arrays as the replay buffer of one environment."""
    buffer = {key: column[:, None] for key, column in log.items()}
    buffer["dones"] = buffer.pop("terminals") | buffer["timeouts"]
    return buffer | {"pos": 0, "full": True, "n_envs": 1}


def test_stable_baselines_axis_for_one_environment_does_not_reach_the_policy():
    log = worlds.drifting(40, 20, size=2, gain=0.5, noise=0.6)
    policy = feedback_policy()
    shapes = set()

    def watched(batch):
        shapes.add(batch.shape[1:])
        return policy(batch)

    found = estimate(stable_baselines_buffer(log), watched)
    assert shapes == {(2,)}
    assert found == approx(estimate(log, feedback_policy()))


def test_stable_baselines_scaled_actions_are_refused():
    log = worlds.drifting(40, 20, size=2, gain=0.5, noise=0.6)
    space = SimpleNamespace(low=np.array([-5.0]), high=np.array([5.0]))
    buffer = stable_baselines_buffer(log) | {"action_space": space}
    assert not lk.logged_task(buffer, feedback_policy(), GAMMA).warnings
    buffer["actions"] = buffer["actions"] / 5
    assert "unscale_action" in refusal(buffer, feedback_policy())


def test_tianshous_part_filled_buffer(clean):
    shares = [flat(EPISODES[index::4]) for index in range(4)]
    names = ["obs", "obs_next", "act", "rew", "terminated", "truncated"]
    buffer = {}
    for name, key in zip(names, shares[0], strict=True):
        pieces = [np.pad(share[key], (0, 1000 - len(share[key]))) for share in shares]
        buffer[name] = np.concatenate(pieces)
    assert "rows hold nothing but zeros" in refusal(buffer)
    is_filled = np.concatenate([np.arange(1000) < len(share["rewards"]) for share in shares])
    assert estimate(buffer | {"filled": is_filled}, columns={"mask": "filled"}) == clean
    assert estimate({name: column[is_filled] for name, column in buffer.items()}) == clean


def torchrl_batch():
    log = flat(EPISODES)
    outcome = {
        "observation": log["next_observations"],
        "reward": log["rewards"][:, None],
        "terminated": log["terminals"][:, None],
        "truncated": log["timeouts"][:, None],
    }
    actions = np.eye(3, dtype=int)[log["actions"]]
    return {"observation": log["observations"], "action": actions, "next": outcome}


@pytest.mark.parametrize("policy", [TARGET, lambda states: TARGET[states]])
def test_torchrls_one_hot_actions_with_probabilities(policy, clean):
    assert estimate(torchrl_batch(), policy) == clean


def test_torchrls_one_hot_actions_with_samples():
    best = TARGET.argmax(axis=1)
    expected = approx(estimate(EPISODES, np.eye(3)[best]))
    assert estimate(torchrl_batch(), lambda states: np.eye(3)[best[states]]) == expected
    assert estimate(torchrl_batch(), lambda states: best[states]) == expected


def test_d3rlpys_tuple_observations():
    episodes = [each | {"observations": each["observations"][:-1]} for each in EPISODES]
    log = []
    for episode in episodes:
        vectors = STATE_VECTORS[episode["observations"]]
        fields = {
            "observations": [vectors[:, :1], vectors[:, 1:]],
            "actions": episode["actions"][:, None],
            "rewards": episode["rewards"][:, None],
            "terminated": bool(episode["terminations"][-1]),
        }
        log.append(SimpleNamespace(**fields))
    found = estimate(log, lambda parts: target_on_vectors(np.hstack(parts)))
    assert found == approx(estimate(with_vector_states(episodes), target_on_vectors))


def test_d3rlpys_single_numbers_reach_the_policy_with_their_axis():
    log = [
        SimpleNamespace(
            observations=episode["observations"][:-1, None].astype(np.float32),
            actions=episode["actions"][:, None],
            rewards=episode["rewards"][:, None],
            terminated=episode["terminations"][-1],
        )
        for episode in EPISODES
    ]
    assert estimate(log, lambda batch: TARGET[batch[:, 0].astype(int)]) == approx(estimate(log))


def test_the_columns_that_libraries_add_are_no_alarm(clean):
    log = flat(EPISODES)
    rng = np.random.default_rng(0)
    log["action_logp"] = np.log(BEHAVIOUR[log["observations"], log["actions"]])
    log["advantages"] = log["rewards"] + rng.normal(0, 0.1, len(log["rewards"]))
    log["prev_actions"] = np.roll(log["actions"], 1)
    log["not_done"] = ~log["terminals"]
    log["unroll_id"] = np.arange(len(log["rewards"])) // 100
    log["infos"] = {"qpos": STATE_VECTORS[log["next_observations"]]}
    assert estimate(log) == clean


def test_masks_that_mark_the_goal():
    # As in OGBench: the recording goes on past the goal, and terminals only closes it.
    endless = WORLD._replace(terminal=np.zeros(8, dtype=bool))
    recordings = endless.log(BEHAVIOUR, 400, TIME_LIMIT, seed=0)
    log = flat(recordings)
    log["terminals"] = log.pop("timeouts")
    log["masks"] = 1.0 - WORLD.terminal[log["next_observations"]]
    columns = suggested_columns(refusal(log))
    assert columns == {"continues": "masks", "dones": "terminals"}

    episodes = [WORLD._episode(each["observations"], each["actions"]) for each in recordings]
    assert estimate(log, columns=columns) == approx(estimate(episodes))


def test_a_true_ending_at_the_time_limit_stays_a_termination(clean):
    log = flat(EPISODES)
    assert (log["terminals"] & log["timeouts"]).sum() > 5
    log["dones"] = log.pop("terminals") | log.pop("timeouts")
    assert estimate(log, time_limit=TIME_LIMIT) == clean
