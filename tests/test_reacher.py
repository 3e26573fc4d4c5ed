"""The stored Reacher data, how it is made, and the estimates on it."""

import itertools
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from scipy import stats

import labkit as lk
from labkit import reproduce
from labkit._util import files
from labkit.lessons import baselines
from labkit.methods import PAPER_METHODS
from labkit.plots.charts import legend_of
from labkit.solvers.jobs import stream
from labkit.solvers.settings import make_settings
from labkit.tasks.reacher import load_dataset, unpack
from labkit.ui.panels.reacher import joints
from tests.reference import random_mdp
from tests.statements import figures
from tools.reacher_data import build, reference, rollouts

TINY = build.Plan(1100, 4, 10, 4, 10, 4, least_return=-1e9, worst_score=1e9)


def test_the_policy_the_reference_and_the_limit_hold_on_fresh_rollouts():
    arrays, policy, rng = load_dataset().arrays, load_dataset().policy, np.random.default_rng(2024)
    own = rollouts.roll_out(policy, 1000, rng)
    others = rollouts.join(
        [rollouts.roll_out(replace(policy, std=s), 1000, rng) for s in (0.1, 0.2)]
    )
    on_data, on_policy = (
        reference.reference_ratio(unpack("classifier", arrays), policy, e) for e in (others, own)
    )
    assert own.rewards.sum(axis=1).mean() > -5.5
    assert np.mean(on_data**2) - 2 * on_policy.mean() + 1 <= -5
    limit, steps = lk.solve(lk.reacher(1)), np.arange(50)
    on_data, on_policy = (
        limit.ratio_at(
            e.observations[:, :-1].reshape(-1, 10),
            e.actions.reshape(-1, 2),
            np.tile(steps, len(e.actions)),
        )
        for e in (others, own)
    )
    assert np.mean(on_data**2) - 2 * on_policy.mean() + 1 <= -3.9
    for gamma in (0.9, 1):
        share = gamma ** np.arange(50)
        values = own.rewards @ share / share.sum()
        assert lk.reacher(gamma).true_value == pytest.approx(
            values.mean(), abs=4 * stats.sem(values)
        )


@pytest.mark.parametrize("gamma", [0, 0.5, 0.9, 1])
def test_the_reference_reweights_held_out_rewards_to_the_true_value(gamma):
    task = lk.reacher(gamma)
    assert len(task.true_ratio) >= 25_000
    value = np.average(load_dataset().arrays["held_out_rewards"], weights=task.true_ratio)
    assert value == pytest.approx(task.true_value, rel=0.06)


@pytest.mark.parametrize(
    ("gamma", "most"), {0.5: 0.2, 0.7: 0.28, 0.8: 0.33, 0.9: 0.43, 1: 0.68}.items()
)
def test_the_limit_is_sharp_and_gradientdice_reaches_it(gamma, most):
    task = lk.reacher(gamma)
    limit, runs = lk.solve(task), [lk.learn(task, method) for method in PAPER_METHODS]
    assert limit.ratio_error <= most * task.naive_error
    assert limit.value == pytest.approx(task.true_value, rel=0.04)
    assert np.median(runs[0].scores("final")) < limit.ratio_error + 0.08 * task.naive_error
    assert np.median(runs[0].value_error[:, -1]) < 0.15
    assert not any(run.diverged.any() for run in runs)


def test_the_panels_curves_grow_into_learns_and_its_ends_are_too_slow_and_too_fast():
    first, *_, last = frames = list(lk.ui.reacher_panel.__wrapped__(lr=1 / 64))
    curves = [next((m for m in f.charts[0].marks if m.label == "GenDICE"), None) for f in frames]
    assert curves[0] is None and [curve.x[-1] for curve in curves[1:]] == [2000, 4000, 6000]
    task = lk.reacher(0.8)
    run = lk.learn(task, "gendice", seeds=2, points=len(curves[-1].x))
    assert curves[-1].y == pytest.approx(run.ratio_error.mean(axis=0) / task.naive_error)
    legend = dict(legend_of(last.charts))
    assert (
        "GenDICE, rate 1/1024" in legend and legend.keys() == dict(legend_of(first.charts)).keys()
    )
    assert min(figures(lk.ui.reacher_panel(lr=2**-13))[1:]) > 0.6
    assert repr(lk.ui.reacher_panel(lr=2**-2)).count("2 of 2 diverged") >= 2


def test_a_given_rate_is_the_critics_too():
    rates = [lk.learn(lk.reacher(), "dualdice", steps=1, **g).settings for g in ({}, {"lr": 0.01})]
    assert [(each["lr"], each["critic_lr"]) for each in rates] == [(2**-12, 1 / 4), (0.01, 0.01)]


def test_ratio_at_gives_the_limits_ratio_on_the_held_out_rows():
    arrays, limit = load_dataset().arrays, lk.solve(lk.reacher(0.8))
    pairs = [arrays[f"held_out_{name}"] for name in ("observations", "actions", "steps")]
    assert limit.ratio_at(*pairs) == pytest.approx(limit.ratio, abs=1e-3)
    for bad, words in [(pairs[:2], "steps must be given"), ([*pairs[:2], 50], "below 50")]:
        with pytest.raises(ValueError, match=words):
            limit.ratio_at(*bad)
    with pytest.raises(ValueError, match=r"observations must have a row .* \[n, 10\]"):
        limit.ratio_at(pairs[0][:, :9], *pairs[1:])


def test_the_episodes_are_a_copy_of_a_log_that_logged_task_takes():
    task, rng = lk.reacher(0.9), np.random.default_rng(0)
    task.episodes[0]["rewards"][:] = np.nan
    own = lk.logged_task(task.episodes, lambda seen: task.policy(seen, rng), 0.9, horizon=50)
    assert own.naive_value == pytest.approx(task.naive_value)
    assert lk.solve(own).value == pytest.approx(task.true_value, rel=0.08)


def test_a_readers_features_serve_every_call(tmp_path):
    task = lk.reacher(0.5)

    def mine(observations, actions, steps):
        near = np.exp(-np.square(actions - task.policy.mean(observations)).sum(axis=1) / 0.0066)
        return near[:, None] * (np.minimum(steps, 6)[:, None] == np.arange(7))

    limit = lk.solve(task, features=mine)
    assert limit.ratio_error < 0.25 * task.naive_error
    assert lk.evaluate(task, features=mine).value == pytest.approx(limit.value, rel=1e-4)
    grid = lk.sweep(task, "gradientdice", [mine, "tailored"], lr=1 / 128, seeds=1, progress=False)
    assert np.array_equal(lk.learn(task, **grid.runs[0].settings).ratio, grid.runs[0].ratio)
    grid.save(tmp_path / "grid")
    assert lk.load(tmp_path / "grid").table()["features"] == ["mine (yours)", "tailored"]


@pytest.mark.parametrize(
    ("mine", "words"),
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
def test_a_readers_bad_features_are_named(mine, words):
    with pytest.raises((ValueError, TypeError), match=words):
        lk.solve(lk.reacher(), features=mine)


def test_a_run_saved_in_format_version_1_is_made_again_by_its_settings():
    run = lk.load(Path(__file__).with_name("reacher_run_version_1.npz"))
    again = lk.learn(lk.reacher(run.truth.gamma), **run.settings)
    assert again.value == pytest.approx(run.value, rel=1e-4)


def test_the_data_is_small():
    assert sum(file.stat().st_size for file in files.bundled("data").iterdir()) <= 10**7


def test_make_data_is_seeded_and_keeps_the_old_files_if_it_falls_short(tmp_path):
    for folder in "ab":
        build.build(tmp_path / folder, 5, TINY)
    one, other = (files.read(tmp_path / f / "reacher.npz", "Reacher data", 1) for f in "ab")
    assert one.keys() == load_dataset().arrays.keys()
    assert all(np.array_equal(one[name], other[name]) for name in one)
    before = {file: file.read_bytes() for file in (tmp_path / "a").iterdir()}
    with pytest.raises(RuntimeError, match="the reference scores"):
        build.build(tmp_path / "a", 6, replace(TINY, worst_score=-1e9))
    assert {file: file.read_bytes() for file in (tmp_path / "a").iterdir()} == before


def test_the_drawn_arm_is_mujocos():
    env = gymnasium.make("Reacher-v5")
    env.reset(seed=0)
    env.unwrapped.set_state(np.array([0.7, -1.9, 0.1, 0.1]), np.zeros(4))
    drawn = joints(env.unwrapped._get_obs())
    for point, body in zip(drawn[1:], ("body1", "fingertip"), strict=True):
        assert point == pytest.approx(env.unwrapped.get_body_com(body)[:2], abs=1e-6)


def test_importance_weights_are_likelihood_ratios_of_histories():
    residuals = np.random.default_rng(0).normal(0, 0.1, (3, 4, 2))
    target, *behaviours = (
        stats.norm.pdf(residuals, 0, std).prod(axis=2).cumprod(axis=1) for std in (0.05, 0.1, 0.2)
    )
    found = baselines.history_weights(residuals, 0.05, (0.1, 0.2))
    assert found == pytest.approx(target / np.mean(behaviours, axis=0))
    weights, rewards = np.array([[1, 4], [1, 2]]), np.array([[3, 3], [3, 0]])
    assert baselines.importance_sampling(weights, rewards, 0.5) == pytest.approx((4, 8 / 3))


@pytest.mark.parametrize("gamma", [0.5, 1])
def test_least_squares_q_is_exact_on_a_table(gamma):
    task = random_mdp(0, gamma)
    assert baselines.least_squares_q(task, "tabular") == pytest.approx(task.true_value)


def test_reproduce_resumes_where_it_stopped(tmp_path, monkeypatch):
    given = {"features": "neural", "steps": 2, "seeds": 1}
    requests, trained = [(0.9, m, given) for m in ("gradientdice", "gendice", "dualdice")], []

    def learn(task, method, **given):
        trained.append(method)
        if len(trained) == 2:
            raise KeyboardInterrupt
        return lk.learn(task, method, **given)

    monkeypatch.setattr(reproduce, "learn", learn)
    path = tmp_path / "grid.npz"
    with pytest.raises(KeyboardInterrupt):
        reproduce.train_grid(path, requests)
    assert not path.exists()
    reproduce.train_grid(path, requests)
    assert trained == ["gradientdice", "gendice", "gendice", "dualdice"]
    assert len(lk.load(path)) == 3 and list(tmp_path.iterdir()) == [path]


def test_the_stored_grid_is_what_the_code_gives_now():
    grid = reproduce.stored()
    assert len(grid) == len(reproduce.grid()) and {len(run.ratio) for run in grid} == {30}
    (run,) = grid.select(gamma=0.9, method="gradientdice", recipe="paper", lr=0.001, lam=1)
    again = lk.learn(lk.reacher(0.9), **{**run.settings, "seeds": [7]})
    assert again.value[0] == pytest.approx(run.value[7], abs=1e-3)


@pytest.mark.parametrize("gamma", reproduce.GAMMAS)
@pytest.mark.parametrize("method", [*PAPER_METHODS, "bestdice"])
def test_the_stored_grid_has_todays_default_recipe(method, gamma):
    """If this fails, run `make reproduce`. Later points drift apart between processors."""
    (run,) = reproduce.stored().select(gamma=gamma, method=method, recipe="default")
    task, given = lk.reacher(gamma), {"features": "neural", "seeds": reproduce.SEEDS}
    assert run.settings == make_settings(task, method, given).arguments()
    _, (begun,) = itertools.islice(
        stream(task, [make_settings(task, method, given | {"seeds": 1})]), 2
    )
    assert begun.ratio_error[0] == pytest.approx(run.ratio_error[0, :2], rel=0.01)
    assert begun.value[0] == pytest.approx(run.value[0, :2], rel=0.02)
