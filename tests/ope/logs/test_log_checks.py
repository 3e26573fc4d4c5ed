"""A log with misleading columns gets the right estimate or an error. A correct log gets none."""

import re

import gymnasium
import numpy as np
import pytest

import labkit as lk
from benchmarks import alarms, control, worlds
from labkit.ope.logs import read_log
from tests.support.log_builders import (
    GAMMA,
    episode_length,
    estimate,
    flat,
    numbered,
    refusal,
    suggested_columns,
    without,
)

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


def failure(log, check, **options):
    """Return the log's error, which must name this check."""
    with pytest.raises(ValueError, match=rf'skip_checks=\["{check}"\]') as caught:
        read_log(log, None, **options)
    return str(caught.value)


def test_time_limits_logged_as_terminations():
    log = flat(EPISODES)
    log["terminals"] |= log.pop("timeouts")
    message = failure(log, "time_limit_as_termination")
    assert re.search(r"rows \d+.*horizon=30.*time_limit=30", message)
    assert estimate(log, POLICY, time_limit=TIME_LIMIT) == pytest.approx(REFERENCE)


def cut_at(last_steps):
    """Return NUMBERED with each episode cut at its own last step, if it lasts so long."""
    last_step = last_steps[NUMBERED["episode_id"]]
    log = NUMBERED | {"timeouts": (NUMBERED["step"] == last_step) & ~NUMBERED["terminals"]}
    return {name: column[NUMBERED["step"] <= last_step] for name, column in log.items()}


def test_a_second_time_limit_logged_as_terminations():
    log = cut_at(np.tile([9, 29], 300))
    log["terminals"] |= log.pop("timeouts")
    assert "reach 10 steps" in failure(log, "time_limit_as_termination", time_limit=30)


def test_a_few_episodes_that_reach_a_goal_at_one_step_are_no_time_limit():
    problem = control.TUNED["MountainCar"]  # its cars arrive in waves, one for each swing
    assert len(read_log(problem.log(21), None).rewards) > 10_000


def test_terminals_at_every_timeout():
    log = cut_at(np.random.default_rng(0).integers(1, 30, 600))
    both = log | {"terminals": log["terminals"] | log["timeouts"]}
    columns = suggested_columns(failure(both, "time_limit_as_termination"))
    assert estimate(both, POLICY, columns=columns) == estimate(log, POLICY)


def test_starts_do_not_turn_off_the_checks_on_rows_in_order():
    log = flat(EPISODES)
    log["terminals"] |= log.pop("timeouts")
    failure(log, "time_limit_as_termination", starts=[0])
    assert estimate(log, POLICY, starts=[0], time_limit=TIME_LIMIT) == pytest.approx(REFERENCE)


@pytest.mark.parametrize("n_states", [4, 9, 12, 20])
@pytest.mark.parametrize("n_overwritten", [0, 3])
def test_first_steps_that_pay_nothing_are_no_reset_rows(n_states, n_overwritten):
    actions = np.random.default_rng(0).integers(2, size=20_000)
    n_moves = np.cumsum(actions)
    states = (n_moves - actions) % n_states
    terminals = (actions == 1) & (n_moves % n_states == 0)
    for rewards in (terminals, states):
        log = {"obs": states, "action": actions, "reward": 1.0 * rewards, "terminal": terminals}
        log = {name: column[n_overwritten:] for name, column in log.items()}
        assert "resets" not in read_log(log, None).description


def test_reset_rows_are_found_when_every_episode_ends_alike():
    actions = np.random.default_rng(0).integers(2, size=(50, 41))
    states = np.minimum(actions.cumsum(axis=1) - actions, 4)
    rewards = states * (np.arange(41) < 40)  # the last row is the reset. First steps pay 0 too
    timeouts = np.tile(np.arange(41) == 39, 50)
    log = {"s": states.ravel(), "a": actions.ravel(), "r": rewards.ravel(), "timeouts": timeouts}
    assert "50 spent on resets" in read_log(log, None, columns={}).description


def test_a_mask_that_is_zero_on_first_rows_is_a_question():
    log = flat(EPISODES) | {"masks": NUMBERED["step"] > 0}
    assert "which may be real steps" in refusal(log, POLICY)


@pytest.mark.parametrize("left_out", [[], ["next_observations"]])
@pytest.mark.parametrize("episodes", [EPISODES, random_episodes("CartPole-v1", 200)])
def test_terminations_logged_as_time_limits(episodes, left_out):
    log = flat(episodes, *left_out)
    log["timeouts"] |= log["terminals"]
    log["terminals"][:] = False
    assert "look like terminations" in failure(log, "termination_as_cut")


def test_resets_with_no_flag():
    log = flat(EPISODES, "timeouts", "next_observations")
    assert re.search(r"no flag after rows \d+.*time_limit=30", failure(log, "unmarked_resets"))
    assert estimate(log, POLICY, time_limit=TIME_LIMIT) == REFERENCE_WITHOUT_NEXT


def test_a_skipped_check_reads_the_log_as_it_is():
    log = flat(EPISODES, "timeouts", "next_observations")
    skipped = ["unmarked_resets"]
    task = lk.logged_task(log, POLICY, GAMMA, skip_checks=skipped)
    assert f"{log['terminals'].sum()} ended" in repr(task)
    ranking = lk.compare(log, {"ours": POLICY}, GAMMA, skip_checks=skipped)
    assert ranking.reports["ours"].expected_return == lk.evaluate(task).expected_return
    assert "unknown check 'resets'" in refusal(log, POLICY, skip_checks=["resets"])


@pytest.mark.parametrize("role", ["episode_id", "step", "episode_starts"])
def test_a_column_with_an_unknown_name_that_shows_the_resets(role):
    log = flat(EPISODES, "timeouts", "next_observations")
    log["bloc"] = NUMBERED.get(role, NUMBERED["step"] == 0)
    columns = suggested_columns(failure(log, "unused_columns"))
    assert columns == {role: "bloc"}
    assert estimate(log, POLICY, columns=columns) == REFERENCE_WITHOUT_NEXT


def test_resets_with_no_flag_after_any_number_of_steps():
    log = numbered(random_episodes("Pendulum-v1", 200, max_episode_steps=40))
    last_steps = np.random.default_rng(0).integers(10, 40, 200)
    last_step = last_steps[log["episode_id"]]
    is_flagged_episode = log["episode_id"] % 3 == 0
    log["terminals"] = (log["step"] == last_step) & is_flagged_episode
    is_kept = log["step"] <= last_step
    log = {name: log[name][is_kept] for name in ("observations", "actions", "rewards", "terminals")}
    assert "reset with no flag" in failure(log, "unmarked_resets")


def test_cuts_with_no_reset():
    log = flat(EPISODES)
    log["timeouts"] |= NUMBERED["step"] % 7 == 6
    assert "no reset follows" in failure(log, "first_states")
    assert "no reset follows" in failure(without(log, "next_observations"), "first_states")
    assert estimate(log, POLICY, starts=[0]) == pytest.approx(REFERENCE)


def repeat_last_step(episode):
    """Return the episode as if its last step, with its flag, were logged until the time limit."""
    n_extra = TIME_LIMIT - episode_length(episode)
    longer = {name: np.pad(column, (0, n_extra), "edge") for name, column in episode.items()}
    longer["truncations"] = np.arange(TIME_LIMIT) == TIME_LIMIT - 1
    return longer


@pytest.mark.parametrize(
    ("left_out", "expected"), [([], REFERENCE), (["next_observations"], REFERENCE_WITHOUT_NEXT)]
)
def test_a_terminal_flag_that_stays_set(left_out, expected):
    log = numbered([repeat_last_step(episode) for episode in EPISODES], *left_out)
    assert estimate(log, POLICY) == expected
    log = without(log, "episode_id", "step")
    columns = suggested_columns(failure(log, "first_states"))
    assert estimate(log, POLICY, columns=columns) == expected


def test_an_id_that_goes_on_after_a_termination():
    log = without(NUMBERED, "step", "timeouts") | {"episode_id": NUMBERED["episode_id"] // 2}
    assert "the same episode continues" in failure(log, "rows_after_termination")


def test_a_terminal_flag_on_every_row_of_its_episode():
    ended = np.array([episode["terminations"][-1] for episode in EPISODES])
    log = NUMBERED | {"terminals": ended[NUMBERED["episode_id"]]}
    assert "keep it only on the last" in failure(log, "rows_after_termination")


def test_flags_that_mark_the_next_episodes_first_row():
    episodes = random_episodes("CartPole-v1", 60)
    log = flat(episodes, "terminals", "timeouts", "next_observations")
    numbering = numbered(episodes)
    log["dones"] = (numbering["step"] == 0) & (numbering["episode_id"] > 0)
    columns = suggested_columns(failure(log, "shifted_flags"))
    found = read_log(log, None, columns=columns)
    assert found.first_index.tolist() == read_log(episodes, None).first_index.tolist()


def test_interleaved_rows_with_nothing_to_sort_them_by():
    log = flat(EPISODES, "next_observations")
    log = {name: column[:9000].reshape(6, -1).T.ravel() for name, column in log.items()}
    assert "6 rows apart" in failure(log, "row_order")


@pytest.mark.parametrize("episodes", [EPISODES, random_episodes("CartPole-v1", 100)])
def test_observations_that_were_logged_after_their_step(episodes):
    log = flat(episodes)
    log["observations"] = log.pop("next_observations")
    columns = suggested_columns(failure(log, "shifted_rows"))
    assert columns == {"previous_actions": "actions", "previous_rewards": "rewards"}


def test_rewards_that_are_one_row_late():
    log = numbered(EPISODES)
    log["rewards"] = np.roll(log["actions"] + 0.1 * log["observations"], 1)
    assert suggested_columns(failure(log, "shifted_rows")) == {"previous_rewards": "rewards"}


def test_rewards_that_are_one_row_early():
    log = numbered(EPISODES)
    log["rewards"] = np.roll(log["actions"] + 0.1 * log["observations"], -1)
    assert "the next row's action" in failure(log, "shifted_rows")


def test_rows_that_come_newest_first():
    log = without(NUMBERED, "step", "next_observations", "timeouts")
    log["day"] = NUMBERED["step"] + NUMBERED["episode_id"]
    log = {name: column[::-1] for name, column in log.items()}
    columns = suggested_columns(failure(log, "row_order"))
    assert estimate(log, POLICY, columns=columns) == pytest.approx(REFERENCE_WITHOUT_NEXT)


def test_missing_rows_are_seen_by_any_regular_clock():
    is_kept = (np.random.default_rng(0).random(len(NUMBERED["step"])) > 0.1) | (
        NUMBERED["step"] == 0
    )
    log = {name: column[is_kept] for name, column in without(NUMBERED, "next_observations").items()}
    expected = pytest.approx(estimate(log, POLICY))
    assert estimate(log | {"step": 10 * log["step"]}, POLICY) == expected
    assert estimate(log | {"step": np.flatnonzero(is_kept)}, POLICY) == expected
    days = np.datetime64("2024-01-01") + log.pop("step")
    for name in ("date", "visited"):
        assert f"{name} usually moves on by one" in failure(log | {name: days}, "missing_steps")


def test_the_complete_transitions_after_missing_steps_are_kept():
    is_kept = np.random.default_rng(0).random(len(NUMBERED["step"])) > 0.05
    log = {name: column[is_kept] for name, column in NUMBERED.items()}
    report = lk.evaluate(lk.logged_task(log, POLICY, GAMMA))
    assert len(report.weights) == is_kept.sum()
    as_transitions = estimate(log, POLICY, starts=[0])
    assert report.expected_return == pytest.approx(as_transitions)

    transitions = read_log(without(log, "next_observations"), TIME_LIMIT)
    assert (transitions.observations[transitions.first_index] == 0).all()
    assert (
        transitions.t == log["step"][transitions.source_rows[transitions.observation_index]]
    ).all()
    goes_on = transitions.next_index >= 0
    before = transitions.source_rows[transitions.observation_index[goes_on]]
    after = transitions.source_rows[transitions.next_index[goes_on]]
    assert (log["step"][after] == log["step"][before] + 1).all()


def test_missing_rows_with_no_steps_are_not_first_states():
    is_kept = np.random.default_rng(0).random(len(NUMBERED["step"])) > 0.02
    log = {name: column[is_kept] for name, column in flat(EPISODES).items()}
    assert "as if rows were missing" in failure(log, "first_states")


def full_buffer(episodes, width):
    """Return arrays [steps, environments] whose first rows have been overwritten."""
    lines = [flat(episodes[index::width]) for index in range(width)]
    height = min(len(line["rewards"]) for line in lines)
    return {name: np.stack([line[name][7:height] for line in lines], axis=1) for name in lines[0]}


def test_a_full_buffer_begins_in_the_middle_of_its_episodes():
    endless = corridor()._replace(terminal=np.zeros(12, dtype=bool))
    buffer = full_buffer(endless.log(np.full((12, 2), 0.5), 96, TIME_LIMIT, 0), width=16)
    transitions = read_log(buffer, None)  # its time limits show that
    assert transitions.observations[transitions.first_index].tolist() == [0] * 80

    buffer = full_buffer(random_episodes("CartPole-v1", 100), width=4)
    assert "begin in the middle" in failure(buffer, "first_states")
    is_end = buffer["terminals"] | buffer["timeouts"]
    starts = buffer["observations"][1:][is_end[:-1]]  # the manual's remedy
    transitions = read_log(buffer, None, starts=starts)
    first_states = transitions.observations[transitions.first_index]
    assert len(first_states) == len(starts)
    assert np.abs(first_states).max() <= 0.05  # where CartPole starts
    assert len(transitions.rewards) == is_end.size

    buffer["episode_id"] = np.cumsum(is_end, axis=0) - is_end
    assert "begin in the middle" in failure(buffer, "first_states")


def test_rows_of_zeros_are_never_dropped_for_their_values():
    stock = np.tile(np.maximum(5 - np.arange(40), 0), 30)
    log = {"observations": stock, "actions": 0 * stock, "rewards": 1.0 * (stock > 0)}
    for numbering in ({"episode_id": np.arange(1200) // 40}, {"step": np.arange(1200) % 40}):
        found = estimate(log | numbering, np.ones((6, 1)), columns={})
        assert found == pytest.approx((1 - GAMMA**5) / (1 - GAMMA))

    unfilled = {name: np.pad(column, (0, 100)) for name, column in flat(EPISODES).items()}
    assert "100 rows hold nothing but zeros" in failure(unfilled, "unfilled_rows")


def test_a_sample_of_the_benchmarks_clean_logs_passes():
    assert [alarms.refusal(alarms.clean_log(seed)) for seed in range(40)] == [None] * 40


def shuffle_rows(log):
    order = np.random.default_rng(0).permutation(len(log["rewards"]))
    return {name: column[order] for name, column in log.items()}


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (shuffle_rows(flat(EPISODES)), "episode_id and the step"),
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
def test_correct_logs_pass(make_episodes):
    all_episodes = make_episodes()
    by_length = sorted(all_episodes, key=episode_length)
    for episodes in (all_episodes, all_episodes[:3], by_length):
        n_terminated = sum(episode["terminations"][-1] for episode in episodes)
        expected_start = f"{len(episodes)} episodes: {n_terminated} ended"
        forms = [episodes, numbered(episodes), flat(episodes), flat(episodes, "next_observations")]
        for log in forms:
            transitions = read_log(log, horizon=None)
            assert transitions.description.startswith(expected_start)
