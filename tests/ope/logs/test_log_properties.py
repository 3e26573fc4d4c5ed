"""Changes to a log that must not change its estimate. An error that names the cause may do."""

import io

import numpy as np
import pandas as pd
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from benchmarks import worlds
from labkit.ope.logs.roles import STANDARD_NAMES
from tests.support.log_builders import estimate, table

STATED = {role: role for role in ("observations", "actions", "rewards", "episode_id", "step")}
NAMES = sorted({*" ".join(STANDARD_NAMES.values()).split(), "discount", "weather", "value"})
DATE_SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%d %H:%M:%S+02:00"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y %H:%M", "%d/%m/%y", "%m/%d/%y"),
    *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%a, %d %b %Y", "%m/%d/%Y 03:00 PM"),
]
CONTAINERS = {
    "dict": lambda frame: {name: column.to_numpy() for name, column in frame.items()},
    "lists": lambda frame: frame.to_dict("list"),
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
    "records": lambda frame: frame.to_dict("records"),
    "named tuples": lambda frame: frame.itertuples(index=False),
    "structured array": lambda frame: frame.to_records(index=False),
    "index": lambda frame: frame.set_index(["episode_id", "step"]),
    "CSV": lambda frame: pd.read_csv(io.StringIO(frame.to_csv(index=False))),
    "episodes": lambda frame: [rows for _, rows in frame.groupby("episode_id")],
    "a file for each step": lambda frame: [rows for _, rows in frame.groupby("step")],
}

seeds = st.integers(0, 10**6)


def examples(count):
    return settings(max_examples=count, deadline=None, derandomize=True, database=None)


def random_log(seed):
    """Return a table with ids and steps, its policy, and a generator. It may lack some columns."""
    rng = np.random.default_rng(seed)
    world, behaviour, target = worlds.random_world(seed)
    left_out = [name for name in ("next_observations", "timeouts") if rng.random() < 0.5]
    log = table(world.log(behaviour, 150, 8, seed), *left_out)
    return log, target, rng


def assert_same_or_named(expected, cause, log, policy, **options):
    try:
        found = estimate(log, policy, **options)
    except (ValueError, TypeError) as error:
        assert cause in str(error)
    else:
        assert found == approx(expected)


@examples(20)
@given(seeds, st.booleans())
def test_states_and_actions_may_be_renamed(seed, as_words):
    log, policy, rng = random_log(seed)
    states = rng.permutation(40)[:8]
    actions = rng.permutation(40)[:3]
    if as_words:
        states, actions = (np.char.add("no. ", ids.astype(str)) for ids in (states, actions))
    renamed = log.assign(actions=actions[log["actions"]])
    for name in {"observations", "next_observations"} & set(log):
        renamed[name] = states[log[name]]
    labelled = pd.DataFrame(policy, index=states, columns=actions)
    assert estimate(renamed, labelled) == approx(estimate(log, policy))


@examples(25)
@given(seeds, st.sampled_from(["step", "observations", "rewards", "random"]), st.booleans())
def test_rows_may_come_in_any_order(seed, key, ascending):
    log, policy, rng = random_log(seed)
    keys = rng.random(len(log)) if key == "random" else log[key].to_numpy()
    reordered = log.iloc[np.argsort(keys if ascending else -keys, kind="stable")]
    assert estimate(reordered, policy, columns=STATED) == approx(estimate(log, policy))


@examples(150)
@given(seeds, st.sampled_from(NAMES), st.integers(0, 5))
def test_an_irrelevant_column_may_have_any_name(seed, name, kind):
    log, policy, rng = random_log(seed)
    expected = estimate(log, policy)
    columns = STATED
    if rng.random() < 0.5:
        log = log.drop(columns="step")
        columns = {role: role for role in STATED if role != "step"}
    n = len(log)
    values = [
        rng.normal(size=n),
        rng.integers(2, size=n),
        rng.integers(5, size=n),
        rng.choice(["east", "west"], n),
        pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(n), unit="D"),
        rng.permutation(n),
    ][kind]
    if name not in log:
        assert_same_or_named(expected, name, log.assign(**{name: values}), policy, columns=columns)


@examples(30)
@given(seeds, st.sampled_from(list(CONTAINERS)))
def test_every_container_gives_the_same_estimate(seed, container):
    log, policy, _ = random_log(seed)
    assert estimate(CONTAINERS[container](log), policy) == approx(estimate(log, policy))


@examples(60)
@given(seeds, st.sampled_from(DATE_SPELLINGS), st.sampled_from([1, 7, 31]), st.booleans())
def test_dates_may_have_any_common_spelling(seed, spelling, days_apart, is_shuffled):
    log, policy, rng = random_log(seed)
    expected = estimate(log, policy)
    days = rng.integers(365) + days_apart * log.pop("step")
    log["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).dt.strftime(spelling)
    log = log.sample(frac=1, random_state=0) if is_shuffled else log
    assert_same_or_named(expected, "pd.to_datetime", log, policy, columns={"time": "day"})
    if spelling.startswith("%Y"):
        assert estimate(log, policy, columns={"time": "day"}) == approx(expected)
