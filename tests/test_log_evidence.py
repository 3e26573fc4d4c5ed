"""Logs whose columns mislead get the right answer or a message, and clean logs get no alarm."""

import gymnasium
import numpy as np
import pytest

import labkit as lk
from benchmarks import worlds
from labkit.ope.episodes import read_log
from tests.test_log_forms import numbered, plain
from tests.test_logs import answer, without

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def corridor():
    """Twelve cells, entered at the left. The last is a goal, which pays and terminates."""
    moves = np.zeros((12, 2, 12))
    for cell, (action, right) in ((c, a) for c in range(12) for a in enumerate((0.4, 0.85))):
        moves[cell, action, [min(cell + 1, 11), max(cell - 1, 0)]] = right, 1 - right
    goal = np.arange(12) == 11
    return worlds.World(moves, np.broadcast_to(1.0 * goal, moves.shape), goal, np.eye(12)[0])


CORRIDOR, POLICY = corridor(), np.tile([0.2, 0.8], (12, 1))
EPISODES = CORRIDOR.log(np.full((12, 2), 0.5), 600, 30, 0)
ROWS, CLEAN = numbered(EPISODES), answer(EPISODES, POLICY)
BLIND = answer(plain(EPISODES, "next_observations"), POLICY)
DONE = ROWS["terminals"] | ROWS["timeouts"]


def rollouts(name, count, **keywords):
    env, episodes = gymnasium.make(name, **keywords), []
    env.action_space.seed(0)
    for seed in range(count):
        seen, steps = [env.reset(seed=seed)[0]], []
        while not steps or not any(steps[-1][2:]):
            following, *outcome, _ = env.step(action := env.action_space.sample())
            seen, steps = [*seen, following], [*steps, (action, *outcome)]
        names = ("actions", "rewards", "terminations", "truncations")
        episodes.append(
            dict(
                zip(names, map(np.array, zip(*steps, strict=True)), strict=False),
                observations=np.array(seen),
            )
        )
    return episodes


def test_time_limits_taken_for_terminations():
    both = plain(EPISODES) | {"terminals": DONE}
    with pytest.warns(UserWarning, match=r"set wherever timeouts is, at rows \d+.*horizon"):
        assert answer(both, POLICY) == pytest.approx(CLEAN, rel=0.03)
    with pytest.warns(UserWarning, match=r"rows \d+.*horizon=30.*time_limit=30"):
        answer(without(both, "timeouts"), POLICY)
    assert answer(without(both, "timeouts"), POLICY, time_limit=30) == pytest.approx(CLEAN, 0.03)


@pytest.mark.parametrize("episodes", [EPISODES, rollouts("CartPole-v1", 200)])
def test_terminations_taken_for_time_limits(episodes):
    log = plain(episodes)
    log |= {"timeouts": log["terminals"] | log["timeouts"], "terminals": 0 * log["terminals"]}
    assert "look like terminations" in read_log(log, None).warnings[0]


def test_resets_with_no_flag():
    log = plain(EPISODES, "timeouts", "next_observations")
    with pytest.warns(UserWarning, match=r"reset with no flag after rows \d+.*time_limit=30"):
        answer(log, POLICY)
    assert answer(log, POLICY, time_limit=30) == BLIND
    for column, role in (("episode_id", "episode_id"), ("step", "step")):
        words = read_log(log | {"bloc": ROWS[column]}, None).warnings[-1]
        assert "column bloc was not used" in words and f"name it {role}" in words


def test_resets_with_no_flag_after_any_number_of_steps():
    rng, episodes = np.random.default_rng(0), rollouts("Pendulum-v1", 200, max_episode_steps=40)
    lengths = rng.integers(10, 40, 200)
    log = numbered(episodes)
    log["terminals"] = (log["step"] == lengths[log["episode_id"]]) & (log["episode_id"] % 3 == 0)
    kept = log["step"] <= lengths[log["episode_id"]]
    log = {name: log[name][kept] for name in ("observations", "actions", "rewards", "terminals")}
    assert "reset with no flag" in read_log(log, None).warnings[0]


def test_flags_with_no_reset():
    pieces = plain(EPISODES) | {"timeouts": ROWS["timeouts"] | (ROWS["step"] % 7 == 6)}
    with pytest.warns(UserWarning, match="no reset follows.*pieces were joined"):
        assert answer(pieces, POLICY) == pytest.approx(CLEAN, rel=0.01)
    with pytest.warns(UserWarning, match="no reset follows.*counts as a start"):
        answer(without(pieces, "next_observations"), POLICY)


@pytest.mark.parametrize(
    "left_out", [(), ("episode_id", "step"), ("episode_id", "step", "next_observations")]
)
def test_runs_of_terminal_flags(left_out):
    def lingering(episode):
        extra = 30 - len(episode["rewards"])
        longer = {name: np.pad(column, (0, extra), "edge") for name, column in episode.items()}
        return longer | {"truncations": np.arange(30) == 29}

    log = without(numbered([*map(lingering, EPISODES)]), *left_out)
    with pytest.warns(UserWarning, match=r"terminals is set at rows \d+.*no reset follows"):
        assert answer(log, POLICY) == (BLIND if len(left_out) == 3 else CLEAN)


def test_flags_that_mark_the_next_episodes_first_row():
    episodes = rollouts("CartPole-v1", 60)
    log, late = plain(episodes, "terminals", "timeouts", "next_observations"), numbered(episodes)
    late = (late["step"] == 0) & (late["episode_id"] > 0)
    assert "name that column episode_starts" in read_log(log | {"dones": late}, None).warnings[0]
    steps = read_log(log | {"episode_starts": late}, None)
    assert (
        steps.first_index.tolist() == read_log(episodes, None).first_index.tolist()
        and not steps.warnings
    )


def test_interleaved_rows_with_nothing_to_sort_them_by():
    log = plain(EPISODES, "next_observations")
    log = {name: column[:9000].reshape(6, -1).T.ravel() for name, column in log.items()}
    assert any("6 environments" in words for words in read_log(log, None).warnings)


def test_missing_rows_cut_their_episodes():
    row = np.flatnonzero(ROWS["step"] == 5)[0]
    shorter = {name: column[: 5 + (name == "observations")] for name, column in EPISODES[0].items()}
    with pytest.warns(UserWarning, match=f"missing or repeated before row {row},"):
        found = answer({name: np.delete(column, row) for name, column in ROWS.items()}, POLICY)
    assert found == answer([shorter, *EPISODES[1:]], POLICY)


ORDER = np.random.default_rng(0).permutation(len(DONE))


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ({n: c[ORDER] for n, c in plain(EPISODES).items()}, "episode_id and a step"),
        ({n: c[ORDER] for n, c in without(ROWS, "episode_id").items()}, "order of the rows"),
        (ROWS | {"timeouts": ROWS["step"] == 3}, "timeouts is set at rows 3, .* by episode_id"),
        (plain(EPISODES) | {"lengths": [5, 5]}, "lengths sum to 10"),
    ],
)
def test_evidence_that_conflicts_is_refused(log, words):
    with pytest.raises(ValueError, match=words):
        lk.logged_task(log, POLICY, 0.9)


def layered():
    """Every episode truly terminates after five steps, and the state shows how many are left."""
    moves = np.kron(np.eye(6, k=1) + np.diag(np.arange(6) == 5), np.full((2, 2), 0.5))
    moves = np.stack([moves, moves], axis=1)
    world = worlds.World(moves, moves, np.arange(12) >= 10, np.eye(12)[0])
    return world.log(np.full((12, 2), 0.5), 300, 5, 0)


def bandit():
    rng, step = np.random.default_rng(0), {"terminations": [True], "truncations": [True]}
    contexts = rng.normal(size=(300, 2, 3))
    return [step | {"observations": x, "actions": [0], "rewards": x[0, :1]} for x in contexts]


@pytest.mark.parametrize(
    "make",
    [
        lambda: EPISODES,
        layered,
        bandit,
        lambda: rollouts("Blackjack-v1", 500),
        lambda: rollouts("FrozenLake-v1", 300),
        lambda: rollouts("CartPole-v1", 100, max_episode_steps=25),
        lambda: rollouts("MountainCar-v0", 40, max_episode_steps=40),
        lambda: rollouts("Hopper-v5", 40),
    ],
)
def test_clean_logs_raise_no_alarm(make):
    whole = make()
    for episodes in (whole, whole[:3], sorted(whole, key=lambda each: len(each["rewards"]))):
        ended = sum(each["terminations"][-1] for each in episodes)
        for log in (
            episodes,
            numbered(episodes),
            plain(episodes),
            plain(episodes, "next_observations"),
        ):
            steps = read_log(log, None)
            assert not steps.warnings
            assert steps.description.startswith(f"{len(episodes)} episodes: {ended} ended")
