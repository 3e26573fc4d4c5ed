"""The user can say what each column is, and the lab says how it read them."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import labkit as lk
from benchmarks import worlds
from tests.support.log_builders import (
    BEHAVIOUR,
    GAMMA,
    TARGET,
    WORLD,
    estimate,
    feedback_policy,
    offered_lines,
    refusal,
    suggested_columns,
    table,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

EPISODES = WORLD.log(BEHAVIOUR, 400, 6, seed=0)
OWN_NAMES = {
    "observations": "room",
    "actions": "door",
    "rewards": "gold",
    "next_observations": "then",
    "terminals": "won",
    "timeouts": "bell",
    "episode_id": "player",
    "step": "turn",
}


@pytest.fixture(scope="module")
def clean():
    return approx(estimate(EPISODES))


# Saying it


def test_every_role_can_have_any_name(clean):
    log = table(EPISODES).rename(columns=OWN_NAMES).sample(frac=1, random_state=0)
    assert estimate(log, columns=OWN_NAMES) == clean


def test_columns_name_the_fields_of_a_list_of_episodes(clean):
    names = {"observations": "room", "rewards": "gold"}
    log = [{names.get(key, key): value for key, value in each.items()} for each in EPISODES]
    assert estimate(log, columns=names) == clean


def test_a_stated_role_overrules_a_misleading_name(clean):
    log = table(EPISODES).rename(columns={"rewards": "actions", "actions": "rewards"})
    assert estimate(log, columns={"actions": "rewards", "rewards": "actions"}) == clean


def test_none_turns_off_a_column_with_a_known_name():
    log = table(EPISODES).assign(next_observations=0)
    without_it = approx(estimate(table(EPISODES, "next_observations")))
    assert estimate(log, columns={"next_observations": None}) == without_it


def test_an_observation_in_several_columns_reaches_the_policy_in_the_stated_order(clean):
    log = table(EPISODES)
    for role, prefix in [("observations", ""), ("next_observations", "next ")]:
        log[f"{prefix}y"], log[f"{prefix}x"] = np.divmod(log.pop(role), 4)
    columns = {"observations": ["y", "x"], "next_observations": ["next y", "next x"]}
    assert estimate(log, lambda rows: TARGET[4 * rows[:, 0] + rows[:, 1]], columns=columns) == clean
    with pytest.raises(IndexError, match=r"a NumPy array of shape .* columns are \['y', 'x'\]"):
        estimate(log, lambda rows: TARGET[4 * rows["y"] + rows["x"]], columns=columns)


def test_continuous_variables_and_actions_in_several_columns():
    arrays = worlds.drifting(40, 20, size=2, gain=0.5, noise=0.6)
    arrays["actions"] = np.hstack([arrays["actions"], np.cos(arrays["actions"])])
    log = pd.DataFrame({key: value for key, value in arrays.items() if value.ndim == 1})
    columns = {}
    for role in ("observations", "next_observations", "actions"):
        columns[role] = [f"{role} {index}" for index in range(2)]
        log[columns[role]] = arrays[role]

    def policy():
        first = feedback_policy()
        return lambda rows: np.hstack([first(rows), 0.8 + 0.1 * first(rows * 0)])

    assert estimate(log, policy(), columns=columns) == approx(estimate(arrays, policy()))


def test_several_columns_can_make_one_episode_id(clean):
    log = table(EPISODES)
    log["day"], log["user"] = np.divmod(log.pop("episode_id"), 20)
    shuffled = log.sample(frac=1, random_state=0)
    assert estimate(shuffled, columns={"episode_id": ["day", "user"]}) == clean


def test_with_columns_a_log_without_flags_never_terminates():
    world = WORLD._replace(terminal=np.zeros(8, dtype=bool))
    episodes = world.log(BEHAVIOUR, 300, 6, seed=0)
    log = table(episodes, "terminals", "timeouts")
    task = lk.logged_task(log, TARGET, GAMMA, columns={"episode_id": "episode_id"})
    assert lk.evaluate(task).expected_return == approx(estimate(episodes))
    assert "Nothing terminates" in repr(task)


def test_compare_takes_columns(clean):
    log = table(EPISODES).rename(columns=OWN_NAMES)
    ranking = lk.compare(log, {"new": TARGET, "old": BEHAVIOUR}, GAMMA, columns=OWN_NAMES)
    assert ranking.reports["new"].expected_return == clean
    assert "rewards: gold" in repr(ranking)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["observations"], "columns must be a dict"),
        ({"room": "observations"}, "unknown role 'room'. Its keys are roles"),
        ({"rewards": None}, "every log needs its rewards"),
        ({"rewards": ["rewards", "step"]}, "must be one column"),
        ({"observations": []}, "a list of names"),
        ({"rewards": "gold"}, "lack 'gold', which columns\\[\"rewards\"\\] names"),
        ({"actions": "actions", "previous_actions": "actions"}, "not both"),
    ],
)
def test_bad_columns_are_named(columns, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lk.logged_task(table(EPISODES), TARGET, GAMMA, columns=columns)


# A line that is offered never guesses


@pytest.mark.parametrize("role", ["observations", "actions", "rewards", "terminals"])
def test_a_missing_role_gets_a_blank_and_the_users_names(role, clean):
    log = table(EPISODES).rename(columns={role: 'my "own" name'}).assign(weather=0)
    message = refusal(log)
    assert offered_lines(message) == [{role: ...}]
    assert 'name: my "own" name, weather' in message
    assert "put the name of your column there" in refusal(log, columns={role: ...})
    assert estimate(log, columns={role: 'my "own" name'}) == clean


@pytest.mark.parametrize("name", ["state_", "state'"])
def test_two_columns_for_one_role_are_refused(name):
    log = table(EPISODES).rename(columns={"observations": "state", "next_observations": name})
    message = refusal(log)
    assert f"state and {name} differ" in message
    assert offered_lines(message) == [{"observations": ..., "next_observations": ...}]


def test_a_mask_that_is_the_only_flag_is_offered_with_both_meanings(clean):
    log = table(EPISODES, "timeouts")
    log["mask"] = ~log.pop("terminals")
    lines = offered_lines(refusal(log))
    assert lines == [{"continues": "mask"}, {"mask": "mask", "terminals": None}]
    assert estimate(log, columns=lines[0]) == clean


def test_a_time_that_may_be_a_duration_is_a_question():
    log = table(EPISODES, "step", "next_observations")
    expected = approx(estimate(log))
    assert estimate(log.assign(time=np.arange(len(log)) / 10)) == expected  # both readings agree
    log["time"] = np.random.default_rng(0).exponential(size=len(log))
    lines = offered_lines(refusal(log))
    assert lines == [{"time": "time"}, {"ignored": ["time"]}]
    assert estimate(log, columns=lines[1]) == expected


def test_an_env_that_would_split_the_stated_episodes_is_a_question(clean):
    log = table(EPISODES)
    assert estimate(log.assign(env=log["episode_id"] % 3)) == clean
    log["env"] = np.random.default_rng(0).choice(["test", "live"], len(log))
    lines = offered_lines(refusal(log, columns={"episode_id": "episode_id"}))
    assert [line["env_id"] for line in lines] == ["env", None]
    assert estimate(log, columns=lines[1]) == clean


def test_two_equal_columns_for_one_role_are_no_conflict(clean):
    log = table(EPISODES)
    assert estimate(log.assign(rew=log["rewards"])) == clean


def test_two_different_rewards_are_refused(clean):
    log = table(EPISODES)
    log["rew"] = log["rewards"].clip(0.5)
    message = refusal(log)
    assert "rewards and rew differ" in message
    assert estimate(log, columns={"rewards": "rewards"}) == clean


def test_users_who_take_turns_are_refused_until_their_column_is_named():
    log = table(EPISODES, "next_observations")
    expected = estimate(log)
    log = log.sort_values("step", kind="stable").drop(columns="step")
    log = log.rename(columns={"episode_id": "customer"})
    message = refusal(log)
    assert "those with one value of customer" in message
    assert estimate(log, columns=suggested_columns(message)) == approx(expected)


def test_shuffled_rows_are_refused_until_their_step_is_named():
    log = table(EPISODES, "next_observations")
    expected = estimate(log)
    log = log.sample(frac=1, random_state=0).rename(columns={"step": "visit"})
    message = refusal(log)
    assert "visit has no role, but it gives each episode's rows another order" in message
    assert estimate(log, columns=suggested_columns(message)) == approx(expected)


# Showing it


def test_the_task_and_the_saved_report_say_how_the_log_was_read(tmp_path):
    log = table(EPISODES).rename(columns=OWN_NAMES).assign(site="<b>north</b>")
    log = log.rename(columns={"site": "<site>"}).sample(frac=1, random_state=0)
    task = lk.logged_task(log, TARGET, GAMMA, columns=OWN_NAMES)
    lk.evaluate(task).save(tmp_path / "report.npz")
    report = lk.load(tmp_path / "report.npz")

    n_ended = log["won"].sum()
    for shown in (task, report):
        text = repr(shown)
        assert all(f"{role}: {name}" in text for role, name in OWN_NAMES.items())
        assert f"400 episodes: {n_ended} ended, {400 - n_ended} cut; 0 rows dropped" in text
        assert "rows reordered, by player and turn" in text
        assert "&lt;site&gt;" in shown._repr_html_()
    assert task.reading.columns == report.columns == OWN_NAMES
    assert task.reading.ignored == report.ignored == ["<site>"]


def test_rows_in_order_are_not_called_reordered():
    assert "reordered" not in repr(lk.logged_task(table(EPISODES), TARGET, GAMMA))


# Ignored columns


def customers(seed, *, changes_reward=False, changes_action=False):
    """Return one-step episodes with a column, "member", that the context does not hold."""
    rng = np.random.default_rng(seed)
    n = 6000
    context = rng.integers(8, size=n)
    member = rng.random(n) < 0.5
    action = np.where(changes_action & member & (rng.random(n) < 0.6), 2, rng.integers(3, size=n))
    reward = rng.normal(context / 8 + action / 3 + changes_reward * member)
    return pd.DataFrame({"context": context, "action": action, "reward": reward, "member": member})


@pytest.mark.parametrize(
    ("effect", "words"),
    [("changes_reward", "the reward"), ("changes_action", "which action was taken")],
)
def test_an_ignored_column_that_matters_is_named(effect, words):
    log = customers(0, **{effect: True})
    message = refusal(log, horizon=1)
    assert f"member has no role, but it bears on {words}" in message

    def policy(rows):
        return TARGET[rows[:, 0].astype(int)]

    columns = suggested_columns(message)
    assert columns["observations"] == ["context", "member"]
    assert not lk.logged_task(log, policy, GAMMA, horizon=1, columns=columns).warnings
    assert not lk.logged_task(log, TARGET, GAMMA, 1, columns={"ignored": "member"}).warnings


@pytest.mark.parametrize("seed", range(5))
def test_harmless_columns_pass(seed):
    rng = np.random.default_rng(seed)
    log = table(WORLD.log(BEHAVIOUR, 1000, 6, seed))
    log["noise"] = rng.normal(size=len(log))
    log["server"] = rng.choice(["east", "west"], len(log))
    log["state_name"] = "room " + log["observations"].astype(str)
    log["prob"] = BEHAVIOUR[log["observations"], log["actions"]]
    log["return_so_far"] = log.groupby("episode_id")["rewards"].cumsum()
    assert not lk.logged_task(log, TARGET, GAMMA).warnings

    arrays = worlds.drifting(100, 20, size=2, gain=0.5, noise=0.6, seed=seed)
    arrays["distance"] = np.linalg.norm(arrays["observations"], axis=1)
    arrays["noise"] = rng.normal(size=2000)
    assert not lk.logged_task(arrays, feedback_policy(), GAMMA).warnings


def test_propensities_that_reveal_a_hidden_cause_are_named():
    log = customers(0, changes_reward=True, changes_action=True)
    probabilities = np.where(log.pop("member").to_numpy()[:, None], [2, 2, 11], 5) / 15
    log["pscore"] = probabilities[np.arange(len(log)), log["action"]]
    assert "pscore has no role, but it bears on the reward" in refusal(log, horizon=1)


@pytest.mark.parametrize("n_actions", [3, 40])
@pytest.mark.parametrize("as_lists", [False, True])
def test_a_column_of_the_allowed_actions_is_named(n_actions, as_lists):
    rng = np.random.default_rng(0)
    choices = rng.random((4 if as_lists else 6000, n_actions)) < 0.5
    choices[:, 0] = True
    allowed = choices[rng.integers(len(choices), size=6000)]
    actions = (allowed * rng.random(allowed.shape)).argmax(axis=1)
    log = {"context": rng.integers(3, size=6000), "action": actions, "reward": 1.0 * actions}
    log["stock"] = [np.flatnonzero(row).tolist() for row in allowed] if as_lists else allowed
    message = refusal(log, np.full((3, n_actions), 1 / n_actions), horizon=1)
    assert "stock has no role, but it bears on which action was taken" in message


@pytest.mark.parametrize("name", ["total_retail", "return_customer", "next_gen", "info_premium"])
def test_a_name_that_only_resembles_a_results_does_not_hide_a_cause(name):
    log = customers(0, changes_reward=True).rename(columns={"member": name}).sort_values(name)
    assert f"{name} has no role" in refusal(log, horizon=1)


def test_a_link_whose_sign_differs_by_state_is_found():
    log = customers(0)
    log["reward"] += np.where(log["context"] % 2, 1, -1) * log["member"]
    assert "member has no role, but it bears on the reward" in refusal(log, horizon=1)


def test_a_hidden_cause_among_continuous_states_is_named():
    log = worlds.drifting(100, 20, size=2, gain=0.5, noise=0.6)
    log["wind"] = np.random.default_rng(1).normal(size=(2000, 2))
    log["rewards"] = log["rewards"] + log["wind"][:, 1]
    assert "wind has no role, but it bears on the reward" in refusal(log, feedback_policy())


@pytest.mark.parametrize(
    ("spell", "role"),
    [(lambda ended: 1 * ended, "terminals"), (lambda ended: 1.0 - ended, "continues")],
)
def test_an_unnamed_flag_is_offered_only_as_what_it_could_be(spell, role, clean):
    log = table(EPISODES, "timeouts")
    log["discount"] = spell(log.pop("terminals"))
    lines = offered_lines(refusal(log, columns={}))
    assert estimate(log, columns=lines[0]) == clean
    roles = [role for line in lines for role in line]
    assert roles == [role, *["timeouts"] * (role == "terminals"), "ignored"]


def test_a_column_that_says_how_its_whole_episode_ended_is_named():
    rng = np.random.default_rng(0)
    endless = WORLD._replace(terminal=np.zeros(8, dtype=bool))
    log = table(endless.log(BEHAVIOUR, 400, 12, seed=0), "terminals", "timeouts")
    last_step = rng.geometric(0.1, 400)[log["episode_id"]]
    log = log.assign(churned=last_step < 11)[log["step"] <= last_step]
    assert "churned has no role, but it bears on when an episode ends" in refusal(log, columns={})


def test_a_flag_that_tells_two_kinds_of_done_apart_is_named(clean):
    log = table(EPISODES)
    log["censored"] = log.pop("timeouts") & ~log["terminals"]
    log["done"] = log.pop("terminals") | log["censored"]
    assert estimate(log, columns=suggested_columns(refusal(log), 1)) == clean
