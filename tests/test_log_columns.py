"""The user can say what each column is, and the lab says how it read them."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import labkit as lk
from benchmarks import worlds
from tests.log_builders import (
    BEHAVIOUR,
    GAMMA,
    TARGET,
    WORLD,
    estimate,
    feedback_policy,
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


def refusal(log, policy=TARGET, **options):
    with pytest.raises(ValueError) as caught:
        lk.logged_task(log, policy, GAMMA, **options)
    return str(caught.value)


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
    assert estimate(log, lambda rows: TARGET[4 * rows["y"] + rows["x"]], columns=columns) == clean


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


# Refusals have a line to paste


@pytest.mark.parametrize("role", ["observations", "actions", "rewards"])
def test_a_missing_role_gets_a_line_with_the_users_names(role, clean):
    log = table(EPISODES).rename(columns={role: 'my "own" name'})
    assert estimate(log, columns=suggested_columns(refusal(log))) == clean


def test_a_missing_flag_gets_a_line(clean):
    log = table(EPISODES).rename(columns={"terminals": "game_ended"})
    assert estimate(log, columns=suggested_columns(refusal(log))) == clean


@pytest.mark.parametrize("name", ["state_", "state'"])
def test_two_columns_for_one_role_are_refused(name, clean):
    log = table(EPISODES).rename(columns={"observations": "state", "next_observations": name})
    message = refusal(log)
    assert f"state and {name} differ" in message
    assert estimate(log, columns=suggested_columns(message)) == clean


def test_two_equal_columns_for_one_role_are_no_conflict(clean):
    log = table(EPISODES)
    assert estimate(log.assign(rew=log["rewards"])) == clean


def test_two_different_rewards_are_refused(clean):
    log = table(EPISODES)
    log["rew"] = log["rewards"].clip(0.5)
    message = refusal(log)
    assert "rewards and rew differ" in message
    assert estimate(log, columns=suggested_columns(message)) == clean


def test_users_who_take_turns_are_refused_until_their_column_is_named():
    log = table(EPISODES, "next_observations")
    expected = estimate(log)
    log = log.sort_values("step", kind="stable").drop(columns="step")
    log = log.rename(columns={"episode_id": "customer"})
    message = refusal(log)
    assert "which episode a row belongs to" in message
    assert estimate(log, columns=suggested_columns(message)) == approx(expected)


def test_shuffled_rows_are_refused_until_their_step_is_named():
    log = table(EPISODES, "next_observations")
    expected = estimate(log)
    log = log.sample(frac=1, random_state=0).rename(columns={"step": "visit"})
    message = refusal(log)
    assert "the order of the rows" in message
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
    with pytest.warns(UserWarning, match=f"member is ignored, but it seems to bear on {words}"):
        task = lk.logged_task(log, TARGET, GAMMA, horizon=1)

    def policy(rows):
        return TARGET[rows[:, 0].astype(int)]

    columns = suggested_columns(task.warnings[0])
    assert columns["observations"] == ["context", "member"]
    assert not lk.logged_task(log, policy, GAMMA, horizon=1, columns=columns).warnings
    assert not lk.logged_task(log, TARGET, GAMMA, 1, columns={"ignored": "member"}).warnings


@pytest.mark.parametrize("seed", range(5))
def test_harmless_columns_get_no_warning(seed):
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
    with pytest.warns(UserWarning, match="propensities in pscore .* confounded"):
        lk.logged_task(log, TARGET, GAMMA, horizon=1)
