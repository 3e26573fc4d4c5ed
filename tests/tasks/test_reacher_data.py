"""How Reacher's data file is made."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from scipy import stats

from labkit._util import files
from labkit.tasks.reacher import dataset, load_dataset
from labkit.tasks.reacher.networks import LAGS, past_residuals, unpack
from tools.reacher_data import build, held_out, inverse_model, rollouts

TINY_PLAN = build.Plan(
    td3_steps=1100,
    logged=4,
    inverse_model_batches=10,
    classifier_episodes=8,
    classifier_batches=12,
    test_episodes=4,
    held_out_rows=50,
    least_return=-1e9,
    worst_score=np.inf,
)


def read(folder):
    return files.read(folder / dataset.FILE_NAME, dataset.FILE_KIND, dataset.FORMAT_VERSION)


def folder_contents(folder):
    return {file: file.read_bytes() for file in folder.iterdir()}


def test_make_data_is_seeded_and_keeps_the_old_files_if_the_new_ones_are_poor(tmp_path):
    folder = tmp_path / "first"
    build.build(folder, 5, TINY_PLAN, keep_log=False)
    build.build(tmp_path / "second", 5, TINY_PLAN, keep_log=False)
    first = read(folder)
    second = read(tmp_path / "second")
    assert first.keys() == dataset.load_arrays().keys()
    for name in first:
        assert np.array_equal(first[name], second[name]), name

    before = folder_contents(folder)
    impossible_plan = replace(TINY_PLAN, worst_score=-1e9)
    with pytest.raises(RuntimeError, match="the reference scores"):
        build.build(folder, 6, impossible_plan)
    assert folder_contents(folder) == before


def test_make_data_keeps_the_log_of_a_version_1_file_and_fits_the_rest(tmp_path, monkeypatch):
    stored = dataset.load_arrays()
    kept = ("actor", "observations", "actions", "rewards")
    log = {name: array for name, array in stored.items() if name.startswith(kept)}
    files.write(tmp_path / dataset.FILE_NAME, dataset.FILE_KIND, 1, log)
    monkeypatch.setattr(files, "bundled", lambda _: tmp_path)
    with pytest.raises(ValueError, match="format version 1: `make data`"):
        dataset.load_arrays.__wrapped__()

    build.build(tmp_path, 0, TINY_PLAN)
    arrays = dataset.load_arrays.__wrapped__()
    for name in (*log, "noise"):
        assert np.array_equal(arrays[name], stored[name]), name
    assert np.unique(arrays["noise"], return_counts=True)[1].tolist() == [1000, 1000]


def test_the_chosen_rows_and_their_weights_give_the_means_of_all_the_rows():
    policy = load_dataset().policy
    rng = np.random.default_rng(0)
    parts = [rollouts.roll_out(replace(policy, std=noise), 200, rng) for noise in (0.1, 0.2)]
    episodes = rollouts.join(parts)
    pairs = rollouts.pairs_of(episodes, policy)
    noise = np.repeat([0.1, 0.2], len(pairs.steps) // 2)
    rows, weights = held_out.choose_rows(pairs, noise, np.zeros((len(noise), 3)), 4000, rng)
    assert pairs.steps[rows].mean() < 20  # so the weights have work to do
    assert weights.sum() == pytest.approx(1, rel=0.01)
    assert weights @ pairs.steps[rows] == pytest.approx(24.5, rel=0.01)
    rewards = episodes.rewards.ravel()
    assert weights @ rewards[rows] == pytest.approx(rewards.mean(), rel=0.04)


def test_the_inverse_model_predicts_the_noise_of_episodes_that_it_has_not_seen():
    policy = replace(load_dataset().policy, std=0.1)
    pairs = rollouts.pairs_of(rollouts.roll_out(policy, 200, np.random.default_rng(0)), policy)
    actual = inverse_model.true_past_residuals(pairs, np.arange(len(pairs.steps))).numpy()
    predicted = past_residuals(unpack("inverse_model", dataset.load_arrays()), pairs)
    assert predicted.shape == (10_000, 2 * len(LAGS))
    assert not predicted[pairs.steps == 0].any()

    # After one step, the state determines the one action that was taken.
    is_second = pairs.steps == 1
    assert np.square(predicted - actual)[is_second].sum() < 0.1 * np.square(actual)[is_second].sum()
    assert np.square(predicted - actual)[:, :2].sum() < 0.65 * np.square(actual)[:, :2].sum()


def test_the_batched_simulator_is_gymnasiums():
    episodes = rollouts.roll_out(
        replace(load_dataset().policy, std=0.2), 5, np.random.default_rng(0)
    )
    first_states = rollouts.first_states(5, np.random.default_rng(0))
    env = gymnasium.make("Reacher-v5")
    for state, observations, actions, rewards in zip(first_states, *episodes, strict=True):
        env.reset()
        env.unwrapped.set_state(qpos=state[1:5], qvel=state[5:])
        for t, action in enumerate(actions):
            observation, reward, *_ = env.step(action)
            assert observation == pytest.approx(observations[t + 1], abs=1e-4)
            assert reward == pytest.approx(rewards[t], abs=1e-4)


def test_the_batched_simulator_starts_as_gymnasium_does():
    env = gymnasium.make("Reacher-v5")
    expected = np.array([env.reset(seed=seed)[0] for seed in range(2000)])
    observations = rollouts.observe(rollouts.first_states(2000, np.random.default_rng(0)))
    assert stats.ks_2samp(observations, expected).pvalue.min() > 1e-4
