"""The Reacher task, and the estimates on it."""

import gymnasium
import numpy as np
import pytest
from scipy import stats

import labkit as lk
from labkit._util import files
from labkit.course import comparison
from labkit.course.nb07_networks import baselines
from labkit.method_registry import PAPER_METHODS
from labkit.plots.charts import legend_of
from labkit.tasks.features import maps
from labkit.tasks.reacher import HORIZON, load_dataset
from labkit.tasks.reacher.arm import joints
from tests.support.installing import ROOT
from tests.support.reference import random_mdp
from tests.support.statements import figures
from tools import reacher_networks


@pytest.mark.parametrize(
    ("gamma", "max_limit_error", "max_run_error"),
    [(0.5, 0.12, 0.18), (0.8, 0.2, 0.28), (0.9, 0.27, 0.38), (1, 0.5, 0.58)],
)
def test_the_limit_and_gradientdice_are_accurate(gamma, max_limit_error, max_run_error):
    task = lk.reacher(gamma)
    limit = lk.solve(task)
    assert limit.ratio_error <= max_limit_error * task.naive_error
    assert limit.value == pytest.approx(task.true_value, rel=0.03)

    run = lk.learn(task, "gradientdice", seeds=30, points=2)
    assert not run.diverged.any()
    assert np.median(run.scores("final")) <= max_run_error * task.naive_error
    assert np.median(run.value_error[:, -1]) <= 0.1
    for method in ("gendice", "dualdice", "bestdice", "projected"):
        run = lk.learn(task, method, points=2)
        assert not run.diverged.any(), method
        if (method, gamma) != ("dualdice", 1):  # there its objective is least at τ = 0
            assert np.median(run.scores("final")) < task.naive_error, method


def gendice_curve(frame):
    """Return GenDICE's error curve in this frame, or None if it has none yet."""
    return next((mark for mark in frame.charts[0].marks if mark.label == "GenDICE"), None)


def test_quick_training_draws_only_the_first_picture_and_the_last(monkeypatch):
    monkeypatch.setattr(comparison, "MIN_PICTURE_INTERVAL", np.inf)
    frames = lk.ui.reacher_panel.__wrapped__(lr=1 / 16)
    assert [frame.progress for frame in frames] == [0, 1]


def test_the_curves_of_slow_training_grow_into_learns(monkeypatch):
    monkeypatch.setattr(comparison, "MIN_PICTURE_INTERVAL", 0)
    frames = list(lk.ui.reacher_panel.__wrapped__(lr=1 / 16))
    first_curve, *curves = map(gendice_curve, frames)
    assert first_curve is None
    assert [curve.x[-1] for curve in curves] == [2000, 4000, 6000]

    task = lk.reacher(0.8)
    run = lk.learn(task, "gendice", seeds=2, points=len(curves[-1].x))
    assert curves[-1].y == pytest.approx(run.ratio_error.mean(axis=0) / task.naive_error)

    first_legend = dict(legend_of(frames[0].charts))
    last_legend = dict(legend_of(frames[-1].charts))
    assert "GenDICE: rate 1/1024, critic's rate 1/2048" in last_legend
    assert last_legend.keys() == first_legend.keys()


def test_the_panels_lowest_rate_is_too_slow_and_its_highest_diverges():
    _, *method_errors = figures(lk.ui.reacher_panel(lr=2**-13))
    assert min(method_errors) > 0.6
    assert repr(lk.ui.reacher_panel(lr=2**-2)).count("2 of 2 diverged") >= 2


def test_the_critics_rate_keeps_its_multiple_of_a_given_rate():
    default = lk.learn(lk.reacher(), "dualdice", steps=1).settings
    assert default["lr"] == 2**-10
    assert default["critic_lr"] == 2
    given = lk.learn(lk.reacher(), "dualdice", steps=1, lr=0.01).settings
    assert given["critic_lr"] == 2048 * given["lr"] == 20.48


def test_ratio_at_gives_the_limits_ratio_on_the_held_out_rows():
    arrays = load_dataset().arrays
    observations = arrays["held_out_observations"]
    actions = arrays["held_out_actions"]
    steps = arrays["held_out_steps"]
    limit = lk.solve(lk.reacher(0.8))
    assert limit.ratio_at(observations, actions, steps) == pytest.approx(limit.ratio, abs=1e-3)
    with pytest.raises(ValueError, match="steps must be given"):
        limit.ratio_at(observations, actions)
    with pytest.raises(ValueError, match="below 50"):
        limit.ratio_at(observations, actions, steps=50)
    with pytest.raises(ValueError, match=r"observations must have a row .* \[n, 10\]"):
        limit.ratio_at(observations[:, :9], actions, steps)


def test_the_episodes_are_a_copy_of_a_log_that_logged_task_takes():
    task = lk.reacher(0.9)
    task.episodes[0]["rewards"][:] = np.nan  # this must not reach the task's own data
    rng = np.random.default_rng(0)
    logged = lk.logged_task(task.episodes, lambda s: task.policy(s, rng), 0.9, horizon=HORIZON)
    assert logged.naive_value == pytest.approx(task.naive_value)
    assert lk.solve(logged).value == pytest.approx(task.true_value, rel=0.08)


def root_mean_square(values):
    return np.sqrt(np.mean(np.square(values, dtype=float)))


def test_the_rows_are_those_that_logged_task_builds_from_the_episodes():
    task = lk.reacher(0.9)
    logged = lk.logged_task(task.episodes, task.policy, task.gamma, horizon=HORIZON)
    n_rows = logged.dataset.n_rows
    # Reacher's held-out rows come last, and have no part in the process.
    assert task.dataset.held_out_rows.tolist() == list(range(n_rows, task.dataset.n_rows))

    rows = np.arange(n_rows)
    pairs = task.dataset.pairs(rows)
    expected_pairs = logged.dataset.pairs(rows)
    for name in ("observations", "steps", "from_policy"):
        assert np.array_equal(getattr(pairs, name), getattr(expected_pairs, name)), name
    # Each draws the policy's actions itself, and `logged_task` estimates their means from 16 draws.
    is_logged = ~pairs.from_policy
    assert np.array_equal(pairs.actions[is_logged], expected_pairs.actions[is_logged])
    std = task.policy.std
    for actions in (pairs.actions, expected_pairs.actions):
        assert root_mean_square((actions - pairs.means)[~is_logged]) == pytest.approx(std, rel=0.01)
    assert root_mean_square(expected_pairs.means - pairs.means) == pytest.approx(std / 4, rel=0.01)

    for name, expected in logged.dataset.steps._asdict().items():
        assert np.array_equal(getattr(task.dataset.steps, name), expected), name
    for name in ("sampling", "start", "rewards", "termination", "idle_steps"):
        vector = getattr(task.mrp, name)
        assert np.array_equal(vector[:n_rows], getattr(logged.mrp, name)), name
        assert not vector[n_rows:].any(), name
    for name in ("successors", "first_pairs"):
        matrix = getattr(task.dataset, name).tocoo()
        expected = getattr(logged.dataset, name).tocoo()
        assert np.array_equal(matrix.coords, expected.coords), name
        assert np.array_equal(matrix.data, expected.data), name


def test_a_users_features_serve_every_call(tmp_path):
    task = lk.reacher(0.5)

    def mine(observations, actions, steps):
        squared_distance = np.square(actions - task.policy.mean(observations)).sum(axis=1)
        closeness = np.exp(-squared_distance / 0.0066)
        one_hot_step = np.minimum(steps, 6)[:, None] == np.arange(7)
        return closeness[:, None] * one_hot_step

    limit = lk.solve(task, features=mine)
    assert limit.ratio_error < 1.5 * lk.solve(task, "tailored").ratio_error
    assert lk.evaluate(task, features=mine).value == pytest.approx(limit.value, rel=1e-4)

    grid = lk.sweep(task, "gradientdice", [mine, "tailored"], lr=1 / 128, seeds=1, progress=False)
    run = grid.runs[0]
    assert np.array_equal(lk.learn(task, **run.settings).ratio, run.ratio)
    grid.save(tmp_path / "grid")
    assert lk.load(tmp_path / "grid").table()["features"] == ["mine (yours)", "tailored"]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (lambda s, a: s[:, 0], r"returned shape \(7,\) for 7 pairs"),
        (lambda s, a: s.T, r"returned shape \(10, 7\)"),
        (lambda s, a: np.where(a > 0.9, np.nan, a), "returned NaN in column"),
        (lambda s, a: np.ones((len(s), 10**6)), "too many columns.*limit is 1,000"),
        (lambda s, a: a[:, :1] * a[:, 0], r"shape \(11, 11\) .* the same columns every time"),
        (lambda s, a: None, "must be an array"),
        (lambda s: s, "It may also take `steps`"),
    ],
)
def test_a_users_bad_features_are_named(features, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lk.solve(lk.reacher(), features=features)


def test_a_run_saved_in_format_version_1_is_made_again_by_its_settings():
    run = lk.load(ROOT / "tests" / "support" / "reacher_run_version_1.npz")
    again = lk.learn(lk.reacher(run.truth.gamma), **run.settings)
    assert again.value == pytest.approx(run.value, rel=1e-4)


def test_the_data_is_small():
    assert sum(file.stat().st_size for file in files.bundled("data").iterdir()) <= 10**7


def test_the_drawn_arm_is_mujocos():
    env = gymnasium.make("Reacher-v5")
    env.reset(seed=0)
    simulator = env.unwrapped
    simulator.set_state(qpos=np.array([0.7, -1.9, 0.1, 0.1]), qvel=np.zeros(4))
    _, elbow, fingertip = joints(simulator._get_obs())
    assert elbow == pytest.approx(simulator.get_body_com("body1")[:2], abs=1e-6)
    assert fingertip == pytest.approx(simulator.get_body_com("fingertip")[:2], abs=1e-6)


def test_importance_weights_are_likelihood_ratios_of_histories():
    residuals = np.random.default_rng(0).normal(0, 0.1, (3, 4, 2))  # [episodes, steps, action]

    def history_likelihood(std):
        step_likelihood = stats.norm.pdf(residuals, 0, std).prod(axis=2)
        return step_likelihood.cumprod(axis=1)

    behaviour_likelihood = (history_likelihood(0.1) + history_likelihood(0.2)) / 2
    weights = baselines.history_weights(residuals, 0.05, (0.1, 0.2))
    assert weights == pytest.approx(history_likelihood(0.05) / behaviour_likelihood)


def test_importance_sampling_on_two_short_episodes():
    weights = np.array([[1, 4], [1, 2]])
    rewards = np.array([[3, 3], [3, 0]])
    assert baselines.importance_sampling(weights, rewards, 0.5) == pytest.approx((4, 8 / 3))


@pytest.mark.parametrize("gamma", [0.5, 1])
def test_least_squares_q_is_exact_on_a_table(gamma):
    task = random_mdp(0, gamma)
    assert baselines.least_squares_q(task, "tabular") == pytest.approx(task.true_value)


def test_reproduce_resumes_where_it_stopped(tmp_path, monkeypatch):
    short = {"features": "neural", "steps": 2, "seeds": 1}
    requests = [(0.9, method, short) for method in ("gradientdice", "gendice", "dualdice")]
    started = []
    learn = lk.learn

    def learn_but_interrupt_the_second_call(task, method, **settings):
        started.append(method)
        if len(started) == 2:
            raise KeyboardInterrupt
        return learn(task, method, **settings)

    monkeypatch.setattr(lk, "learn", learn_but_interrupt_the_second_call)
    path = tmp_path / "grid.npz"
    with pytest.raises(KeyboardInterrupt):
        reacher_networks.train_grid(path, requests)
    assert not path.exists()

    reacher_networks.train_grid(path, requests)
    assert started == ["gradientdice", "gendice", "gendice", "dualdice"]
    assert len(lk.load(path)) == 3
    assert list(tmp_path.iterdir()) == [path]


def test_the_stored_grid_is_what_the_code_gives_now():
    grid = lk.reproduce.stored()
    assert len(grid) == len(reacher_networks.grid())
    assert {len(run.ratio) for run in grid} == {30}
    (run,) = grid.select(gamma=0.9, method="gradientdice", recipe="paper", lr=0.001, lam=1)
    one_seed = run.settings | {"seeds": [7]}
    again = lk.learn(lk.reacher(0.9), **one_seed)
    assert again.value[0] == pytest.approx(run.value[7], abs=1e-3)


@pytest.mark.parametrize("gamma", reacher_networks.GAMMAS)
@pytest.mark.parametrize("method", [*PAPER_METHODS, "bestdice"])
def test_the_stored_grid_has_the_current_default_recipe(method, gamma):
    """If this fails, run `make reproduce`."""
    (stored,) = lk.reproduce.stored().select(gamma=gamma, method=method, recipe="default")
    task = lk.reacher(gamma)
    settings = lk.settings_of(task, method, features="neural", seeds=reacher_networks.SEEDS)
    assert stored.settings == settings

    def first_errors(lr):
        request = settings | {"task": task, "seeds": 10, "lr": lr}
        (run,) = next(lk.learn_in_stages([request], [1 / (settings["points"] - 1)]))
        return run.ratio_error

    def gap(errors, others):
        return np.median(abs(errors / others - 1), axis=0).max()

    # Processors round differently, and some methods magnify that even by the first checkpoint.
    # A tiny change of the rate shows by how much.
    errors = first_errors(settings["lr"])
    by_rounding = gap(first_errors(settings["lr"] * (1 + 1e-5)), errors)
    assert gap(stored.ratio_error[:10, :2], errors) < max(0.01, 3 * by_rounding)


def test_whitening_does_not_depend_on_the_signs_of_eigenvectors(monkeypatch):
    examples = np.random.default_rng(0).normal(size=(50, 4))
    expected = maps.whitening_matrix(examples)
    variances, directions = np.linalg.eigh(examples.T @ examples / 50)
    monkeypatch.setattr(np.linalg, "eigh", lambda _: (variances, directions * [1, -1, -1, 1]))
    assert maps.whitening_matrix(examples) == pytest.approx(expected)
