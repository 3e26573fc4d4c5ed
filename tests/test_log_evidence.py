"""A log with misleading columns gets the right estimate or a message. A correct log gets none."""

import gymnasium
import numpy as np
import pytest

import labkit as lk
from benchmarks import worlds
from labkit.ope.episodes import read_log
from tests.log_builders import GAMMA, episode_length, estimate, flat, numbered, without

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def corridor():
    """Return a world of twelve cells, entered at the left. The last gives reward 1 and ends."""
    transitions = np.zeros((12, 2, 12))
    for cell in range(12):
        for action, probability_right in enumerate((0.4, 0.85)):
            transitions[cell, action, min(cell + 1, 11)] = probability_right
            transitions[cell, action, max(cell - 1, 0)] = 1 - probability_right
    is_goal = np.arange(12) == 11
    rewards = np.broadcast_to(is_goal.astype(float), transitions.shape)
    start = np.eye(12)[0]
    return worlds.World(transitions, rewards, is_goal, start)


TIME_LIMIT = 30
POLICY = np.tile([0.2, 0.8], (12, 1))
EPISODES = corridor().log(np.full((12, 2), 0.5), 600, TIME_LIMIT, 0)
NUMBERED = numbered(EPISODES)
REFERENCE = estimate(EPISODES, POLICY)
REFERENCE_WITHOUT_NEXT = estimate(flat(EPISODES, "next_observations"), POLICY)


def random_episode(env, seed):
    observation, _ = env.reset(seed=seed)
    episode = {
        "observations": [observation],
        "actions": [],
        "rewards": [],
        "terminations": [],
        "truncations": [],
    }
    done = False
    while not done:
        action = env.action_space.sample()
        observation, reward, terminated, truncated, _ = env.step(action)
        episode["observations"].append(observation)
        episode["actions"].append(action)
        episode["rewards"].append(reward)
        episode["terminations"].append(terminated)
        episode["truncations"].append(truncated)
        done = terminated or truncated
    return {name: np.array(values) for name, values in episode.items()}


def random_episodes(env_name, count, **options):
    env = gymnasium.make(env_name, **options)
    env.action_space.seed(0)
    return [random_episode(env, seed) for seed in range(count)]


def warnings_for(log):
    return read_log(log, horizon=None).warnings


def test_time_limits_logged_as_terminations():
    log = flat(EPISODES)
    log["terminals"] |= log["timeouts"]
    with pytest.warns(UserWarning, match=r"set wherever timeouts is, at rows \d+.*horizon"):
        assert estimate(log, POLICY) == pytest.approx(REFERENCE, rel=0.03)

    log = without(log, "timeouts")
    with pytest.warns(UserWarning, match=r"rows \d+.*horizon=30.*time_limit=30"):
        estimate(log, POLICY)
    assert estimate(log, POLICY, time_limit=TIME_LIMIT) == pytest.approx(REFERENCE, rel=0.03)


@pytest.mark.parametrize("episodes", [EPISODES, random_episodes("CartPole-v1", 200)])
def test_terminations_logged_as_time_limits(episodes):
    log = flat(episodes)
    log["timeouts"] |= log["terminals"]
    log["terminals"][:] = False
    assert "look like terminations" in warnings_for(log)[0]


def test_resets_with_no_flag():
    log = flat(EPISODES, "timeouts", "next_observations")
    with pytest.warns(UserWarning, match=r"reset with no flag after rows \d+.*time_limit=30"):
        estimate(log, POLICY)
    assert estimate(log, POLICY, time_limit=TIME_LIMIT) == REFERENCE_WITHOUT_NEXT


@pytest.mark.parametrize("role", ["episode_id", "step"])
def test_a_column_with_an_unknown_name_that_shows_the_resets(role):
    log = flat(EPISODES, "timeouts", "next_observations")
    warning = warnings_for(log | {"bloc": NUMBERED[role]})[-1]
    assert "column bloc was not used" in warning
    assert f"name it {role}" in warning


def test_resets_with_no_flag_after_any_number_of_steps():
    log = numbered(random_episodes("Pendulum-v1", 200, max_episode_steps=40))
    last_steps = np.random.default_rng(0).integers(10, 40, 200)
    last_step = last_steps[log["episode_id"]]
    is_flagged_episode = log["episode_id"] % 3 == 0
    log["terminals"] = (log["step"] == last_step) & is_flagged_episode
    is_kept = log["step"] <= last_step
    log = {name: log[name][is_kept] for name in ("observations", "actions", "rewards", "terminals")}
    assert "reset with no flag" in warnings_for(log)[0]


def test_flags_with_no_reset():
    log = flat(EPISODES)
    log["timeouts"] |= NUMBERED["step"] % 7 == 6
    with pytest.warns(UserWarning, match="no reset follows.*pieces were joined"):
        assert estimate(log, POLICY) == pytest.approx(REFERENCE, rel=0.01)
    with pytest.warns(UserWarning, match="no reset follows.*counts as a start"):
        estimate(without(log, "next_observations"), POLICY)


def repeat_last_step(episode):
    """Return the episode as if its last step, with its flag, were logged until the time limit."""
    n_extra = TIME_LIMIT - episode_length(episode)
    longer = {name: np.pad(column, (0, n_extra), "edge") for name, column in episode.items()}
    longer["truncations"] = np.arange(TIME_LIMIT) == TIME_LIMIT - 1
    return longer


@pytest.mark.parametrize(
    ("left_out", "expected"),
    [
        ((), REFERENCE),
        (("episode_id", "step"), REFERENCE),
        (("episode_id", "step", "next_observations"), REFERENCE_WITHOUT_NEXT),
    ],
    ids=["all columns", "no numbering", "no next observations"],
)
def test_runs_of_terminal_flags(left_out, expected):
    log = numbered([repeat_last_step(episode) for episode in EPISODES], *left_out)
    with pytest.warns(UserWarning, match=r"terminals is set at rows \d+.*no reset follows"):
        assert estimate(log, POLICY) == expected


def test_flags_that_mark_the_next_episodes_first_row():
    episodes = random_episodes("CartPole-v1", 60)
    log = flat(episodes, "terminals", "timeouts", "next_observations")
    numbering = numbered(episodes)
    flags = (numbering["step"] == 0) & (numbering["episode_id"] > 0)
    assert "name that column episode_starts" in warnings_for(log | {"dones": flags})[0]

    found = read_log(log | {"episode_starts": flags}, horizon=None)
    expected = read_log(episodes, horizon=None)
    assert found.first_index.tolist() == expected.first_index.tolist()
    assert not found.warnings


def test_interleaved_rows_with_nothing_to_sort_them_by():
    log = flat(EPISODES, "next_observations")
    log = {name: column[:9000].reshape(6, -1).T.ravel() for name, column in log.items()}
    assert any("6 environments" in warning for warning in warnings_for(log))


def test_missing_rows_cut_their_episodes():
    row = np.flatnonzero(NUMBERED["step"] == 5)[0]
    log = {name: np.delete(column, row) for name, column in NUMBERED.items()}
    with pytest.warns(UserWarning, match=f"missing or repeated before row {row},"):
        found = estimate(log, POLICY)

    first_five_steps = {name: column[:5] for name, column in EPISODES[0].items()}
    first_five_steps["observations"] = EPISODES[0]["observations"][:6]
    assert found == estimate([first_five_steps, *EPISODES[1:]], POLICY)


def shuffle_rows(log):
    order = np.random.default_rng(0).permutation(len(log["rewards"]))
    return {name: column[order] for name, column in log.items()}


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (shuffle_rows(flat(EPISODES)), "episode_id and a step"),
        (shuffle_rows(numbered(EPISODES, "episode_id")), "order of the rows"),
        (
            NUMBERED | {"timeouts": NUMBERED["step"] == 3},
            "timeouts is set at rows 3, .* by episode_id",
        ),
        (flat(EPISODES) | {"lengths": [5, 5]}, "lengths sum to 10"),
    ],
)
def test_columns_that_contradict_each_other_are_refused(log, message):
    with pytest.raises(ValueError, match=message):
        lk.logged_task(log, POLICY, GAMMA)


def five_step_episodes():
    """Return episodes that truly terminate after five steps. The state shows how many are left."""
    next_layer = np.eye(6, k=1)
    next_layer[5, 5] = 1
    within_layer = np.full((2, 2), 0.5)  # each layer has two states
    state_transitions = np.kron(next_layer, within_layer)
    transitions = np.stack([state_transitions, state_transitions], axis=1)
    rewards = transitions
    is_terminal = np.arange(12) >= 10
    start = np.eye(12)[0]
    world = worlds.World(transitions, rewards, is_terminal, start)
    return world.log(np.full((12, 2), 0.5), 300, 5, 0)


def bandit_episodes():
    episodes = []
    for contexts in np.random.default_rng(0).normal(size=(300, 2, 3)):
        step = {"observations": contexts, "actions": [0], "rewards": contexts[0, :1]}
        episodes.append(step | {"terminations": [True], "truncations": [True]})
    return episodes


@pytest.mark.parametrize(
    "make_episodes",
    [
        lambda: EPISODES,
        five_step_episodes,
        bandit_episodes,
        lambda: random_episodes("Blackjack-v1", 500),
        lambda: random_episodes("FrozenLake-v1", 300),
        lambda: random_episodes("CartPole-v1", 100, max_episode_steps=25),
        lambda: random_episodes("MountainCar-v0", 40, max_episode_steps=40),
        lambda: random_episodes("Hopper-v5", 40),
    ],
)
def test_correct_logs_get_no_warning(make_episodes):
    all_episodes = make_episodes()
    by_length = sorted(all_episodes, key=episode_length)
    for episodes in (all_episodes, all_episodes[:3], by_length):
        n_terminated = sum(episode["terminations"][-1] for episode in episodes)
        expected_start = f"{len(episodes)} episodes: {n_terminated} ended"
        forms = [episodes, numbered(episodes), flat(episodes), flat(episodes, "next_observations")]
        for log in forms:
            transitions = read_log(log, horizon=None)
            assert not transitions.warnings
            assert transitions.description.startswith(expected_start)
