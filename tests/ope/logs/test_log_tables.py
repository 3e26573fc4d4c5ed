"""Ordinary tables, as users hold them, give the clean log's estimate or say what is wrong."""

import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import labkit as lk
from tests.support.log_builders import (
    BEHAVIOUR,
    GAMMA,
    STATE_VECTORS,
    TARGET,
    WORLD,
    estimate,
    refusal,
    suggested_columns,
    table,
    target_on_vectors,
    with_vector_states,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

EPISODES = WORLD.log(BEHAVIOUR, 400, 12, seed=0)
ROOMS = np.array(["hall", "attic", "NA room", "cellar", "yard", "barn", "shed", "étage"])
MOVES = np.array(["walk", "rest", "run"])
LABELLED = pd.DataFrame(TARGET, index=ROOMS, columns=MOVES)


@pytest.fixture(scope="module")
def clean():
    return approx(estimate(EPISODES))


def in_words():
    log = table(EPISODES)
    for role in ("observations", "next_observations"):
        log[role] = ROOMS[log[role]]
    return log.assign(actions=MOVES[log["actions"]])


def through_csv(log):
    return pd.read_csv(io.StringIO(log.to_csv(index=False)))


# Words and labels


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_states_and_actions_as_words(dtype, clean):
    log = in_words().astype(dict.fromkeys(["observations", "next_observations", "actions"], dtype))
    assert estimate(log, LABELLED.iloc[::-1, ::-1]) == clean


@pytest.mark.parametrize(
    "policy",
    [
        lambda rooms: LABELLED.loc[rooms],
        lambda rooms: LABELLED.loc[rooms].to_dict("records"),
        LABELLED.to_dict("index"),
    ],
)
def test_a_policy_over_words_gives_labelled_probabilities(policy, clean):
    assert estimate(through_csv(in_words()), policy) == clean


def test_a_policy_over_words_samples_words():
    best = TARGET.argmax(axis=1)
    best_moves = pd.Series(MOVES[best], index=ROOMS)
    expected = estimate(EPISODES, np.eye(3)[best])
    assert estimate(in_words(), lambda rooms: best_moves[rooms]) == approx(expected)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (TARGET, "a policy table needs labels"),
        (lambda rooms: np.full((len(rooms), 3), 1 / 3), "nothing says which word"),
        (LABELLED.drop(index="hall"), "no label 'hall' in its index"),
        (LABELLED.rename(columns={"run": "Run"}), "no label 'run' in its columns"),
    ],
)
def test_a_policy_that_does_not_name_the_words_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        lk.logged_task(in_words(), policy, GAMMA)


def test_a_policy_frame_is_read_by_its_labels(clean):
    policy = pd.DataFrame(TARGET).iloc[[3, 7, 6, 0, 1, 5, 2, 4], [2, 0, 1]]
    assert estimate(EPISODES, policy) == clean
    from_file = pd.read_csv(io.StringIO(policy.to_csv()), index_col=0)  # its header is text
    assert estimate(EPISODES, from_file) == clean


def test_s_a_r_sp_with_ids_from_one():
    world = WORLD._replace(terminal=np.zeros(8, dtype=bool))
    episodes = world.log(BEHAVIOUR, 1, 4000, seed=0)
    steps = table(episodes)
    log = {
        "s": steps["observations"] + 1,
        "a": steps["actions"] + 1,
        "r": steps["rewards"],
        "sp": steps["next_observations"] + 1,
    }
    task = lk.logged_task(log, TARGET, GAMMA, columns={"terminals": None})
    assert lk.evaluate(task).expected_return == approx(estimate(episodes))
    assert "ids start at 1" in repr(task)


# Order


@pytest.mark.parametrize("style", ["3/{}/2024", "2024-03-{:02}T09:00+01:00", "{} March 2024"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_dates_as_text(style, is_shuffled, clean):
    log = table(EPISODES)
    log["timestamp"] = [style.format(step + 1) for step in log.pop("step")]
    assert estimate(log.sample(frac=1, random_state=0) if is_shuffled else log) == clean


def test_days_and_months_that_could_be_either_way_are_a_question(clean):
    log = table(EPISODES).sample(frac=1, random_state=0)
    days = pd.to_datetime([f"2024-{1 + step // 3}-{1 + step % 3}" for step in log.pop("step")])
    log["date"] = days.strftime("%d/%m/%Y")
    month_first, day_first = re.findall(r'log\["date"\] = .*', refusal(log))
    assert 'format="%m/%d/%Y"' in month_first
    exec(day_first)
    assert estimate(log) == clean


def test_text_that_is_no_date_cannot_sort_the_rows():
    log = table(EPISODES)
    log["time"] = [f"visit {step}" for step in log.pop("step")]
    with pytest.raises(ValueError, match="time holds text, such as 'visit 0'") as caught:
        lk.logged_task(log, TARGET, GAMMA)
    assert estimate(log, columns=suggested_columns(caught.value)) == approx(estimate(EPISODES))


@pytest.mark.parametrize("left_out", [[], ["step"], ["step", "timeouts"]])
def test_ids_that_restart_in_each_file(left_out, clean):
    files = [table(EPISODES[:250], *left_out), table(EPISODES[250:], *left_out)]
    assert estimate(files) == clean
    task = lk.logged_task(pd.concat(files), TARGET, GAMMA)
    assert lk.evaluate(task).expected_return == clean
    assert "used again, for new episodes" in repr(task)


def test_restarting_ids_that_nothing_explains_are_refused():
    world = WORLD._replace(terminal=np.zeros(8, dtype=bool))
    episodes = world.log(BEHAVIOUR, 200, 6, seed=0)
    left_out = ("step", "timeouts", "next_observations")
    files = [table(episodes[:100], *left_out), table(episodes[100:], *left_out)]
    with pytest.raises(ValueError, match="ids in episode_id begin again") as caught:
        lk.logged_task(files, TARGET, GAMMA)
    found = estimate(files, columns=suggested_columns(caught.value))
    assert found == approx(estimate(table(episodes, *left_out)))


# Containers


def test_files_that_divide_an_episode(clean):
    log = table(EPISODES)
    assert estimate([log.iloc[start : start + 301] for start in range(0, len(log), 301)]) == clean


def test_records_of_single_steps(clean):
    log = table(EPISODES)
    assert estimate(log.to_dict("records")) == clean
    assert estimate(log.itertuples(index=False)) == clean
    assert estimate([rows.to_dict("records") for _, rows in log.groupby("episode_id")]) == clean


def test_polars_frames(clean):
    assert estimate(pl.DataFrame(table(EPISODES).to_dict("list"))) == clean
    assert estimate(pl.read_csv(io.StringIO(in_words().to_csv(index=False))), LABELLED) == clean

    columns = table(EPISODES).to_dict("list")
    for role in ("observations", "next_observations"):
        columns[role] = STATE_VECTORS[columns[role]].tolist()
    expected = estimate(with_vector_states(EPISODES), target_on_vectors)
    assert estimate(pl.DataFrame(columns), target_on_vectors) == approx(expected)


@pytest.mark.parametrize("uses_words", [False, True])
def test_empty_rows(uses_words, clean):
    log = in_words() if uses_words else table(EPISODES)
    lines = log.to_csv(index=False).splitlines()
    empty = "," * (log.shape[1] - 1)
    text = "\n".join([*lines[:50], empty, *lines[50:], empty, empty])
    task = lk.logged_task(pd.read_csv(io.StringIO(text)), LABELLED if uses_words else TARGET, GAMMA)
    assert lk.evaluate(task).expected_return == clean
    assert "3 rows dropped (3 empty)" in repr(task)


# Rows that hold no action


def with_final_rows(placeholder):
    """Return the episodes as RLDS holds them: the last row has only the last observation."""
    log = []
    for episode in EPISODES:
        is_last = np.arange(len(episode["observations"])) == len(episode["actions"])
        rows = {
            "observation": episode["observations"],
            "action": np.append(episode["actions"], placeholder),
            "reward": np.append(episode["rewards"], 0),
            "is_last": is_last,
            "is_terminal": is_last & episode["terminations"][-1],
        }
        log.append(rows)
    return log


def after_following_the_error(log, match):
    message = refusal(log)
    assert match in message
    return estimate(log, columns=suggested_columns(message))


def test_a_last_row_with_a_missing_action(clean):
    log = with_final_rows(np.nan)
    assert estimate(log) == clean
    assert estimate(through_csv(pd.concat(map(pd.DataFrame, log)))) == clean


def test_a_last_row_with_a_placeholder_action(clean):
    assert after_following_the_error(with_final_rows(0), "The last row of every") == clean


def test_rows_that_hold_the_previous_action(clean):
    log = with_final_rows(0)
    for episode in log:
        episode["action"] = np.roll(episode["action"], 1)
        episode["reward"] = np.roll(episode["reward"], 1)
    assert after_following_the_error(log, "The first row of every") == clean


def test_a_last_row_that_repeats_the_step_before_it(clean):
    log = with_final_rows(0)
    for episode in log:
        episode["action"][-1] = episode["action"][-2]
        episode["reward"][-1] = episode["reward"][-2]
    assert estimate(log, columns={"final_rows": "is_last"}) == clean


def test_an_outcome_row_that_holds_the_reward(clean):
    log = with_final_rows(-1)
    for episode in log:
        episode["reward"] = np.roll(episode["reward"], 1)
    with pytest.raises(ValueError, match="each reward is on the row after its action") as caught:
        lk.logged_task(log, TARGET, GAMMA)
    assert estimate(log, columns=suggested_columns(caught.value)) == clean


# Bandits


@pytest.mark.parametrize("has_propensities", [False, True])
def test_a_bandit_log(has_propensities):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {"context": rng.integers(8, size=5000), "action": rng.integers(3, size=5000)}
    )
    log["reward"] = rng.normal(log["context"] * log["action"])
    if has_propensities:
        log["propensity"] = 1 / 3
    mean_rewards = log.groupby(["context", "action"])["reward"].mean().unstack().to_numpy()
    expected = (TARGET * mean_rewards).sum(axis=1)[log["context"]].mean()
    assert estimate(log, horizon=1) == approx(expected)
    with pytest.raises(ValueError, match="If each row is a whole episode, pass horizon=1"):
        lk.logged_task(log, TARGET, GAMMA)


# Types


@pytest.mark.parametrize(
    ("role", "value", "message"),
    [
        ("rewards", "1,5", r"rewards\[7\] is '1,5', but rewards must hold real numbers"),
        ("terminals", "yes", r"terminals\[7\] is 'yes', but .* a flag, for example, to 0 and 1"),
        ("terminals", 2, r"terminals\[7\] is 2.*: a flag must be 0 or 1"),
        ("rewards", None, r"rewards\[7\]"),
        ("episode_id", None, r"episode_id\[7\] is missing"),
    ],
)
def test_a_bad_cell_is_named(role, value, message):
    log = table(EPISODES).astype({role: object})
    log.loc[7, role] = value
    with pytest.raises((ValueError, TypeError), match=message):
        lk.logged_task(log, TARGET, GAMMA)


def test_vectors_that_were_saved_as_text_are_named():
    log = table(EPISODES, "next_observations")
    log["observations"] = np.random.default_rng(0).normal(size=(len(log), 2)).round(3).tolist()
    with pytest.raises(ValueError, match=r"observations holds text.*turn them back into numbers"):
        lk.logged_task(through_csv(log), lambda batch: np.zeros(len(batch)), GAMMA)


def test_words_in_one_column_and_numbers_in_its_partner_are_named():
    log = table(EPISODES)
    log["next_observations"] = log["next_observations"].astype(str).replace("7", "end")
    with pytest.raises(TypeError, match="next_observations holds text, but observations holds num"):
        lk.logged_task(through_csv(log), TARGET, GAMMA)
    with pytest.raises(TypeError, match="observations holds text, but starts holds numbers"):
        lk.logged_task(in_words(), LABELLED, GAMMA, starts=[0, 1])


def test_nullable_types(clean):
    assert estimate(table(EPISODES).convert_dtypes()) == clean
