"""`learn(history=True)`."""

import numpy as np
import pytest

import labkit as lk

CHAIN = lk.boyan_chain(0.5)


def arrays(history):
    return history.ratio, history.critic, history.eta


@pytest.mark.parametrize(
    "settings",
    [{}, {"features": "linear"}, {"solver": "plain"}, {"features": "neural", "recipe": "paper"}],
)
def test_each_checkpoint_is_the_end_of_a_shorter_run(settings):
    run = lk.learn(CHAIN, "gendice", steps=40, points=5, seeds=2, history=True, **settings)
    assert [array.shape for array in arrays(run.history)] == [(2, 5, 26), (2, 5, 26), (2, 5)]
    shorter = lk.learn(CHAIN, "gendice", steps=30, seeds=2, **settings)
    assert shorter.history is None
    for array, end in zip(arrays(run.history), arrays(shorter), strict=True):
        assert array[:, 3] == pytest.approx(end)
    assert CHAIN.error(run.history.ratio) == pytest.approx(run.ratio_error)


def test_it_is_nan_from_a_divergence_on_and_is_the_same_in_stages():
    request = {"task": CHAIN, "method": "gendice", "lr": 0.125, "history": True}
    run = lk.learn(**request)
    assert run.diverged.all()
    assert np.array_equal(np.isnan(run.history.eta), np.isinf(run.ratio_error))
    *_, (staged,) = lk.learn_in_stages([request], [0.1, 0.5])
    assert np.array_equal(staged.history.critic, run.history.critic, equal_nan=True)


def test_it_survives_a_save_beside_runs_without_one(tmp_path):
    grid = lk.sweep(CHAIN, "gradientdice", history=[True, False], steps=100)
    grid.save(tmp_path / "grid.npz")
    kept, not_kept = lk.load(tmp_path / "grid.npz")
    assert all(map(np.array_equal, arrays(kept.history), arrays(grid.runs[0].history)))
    assert not_kept.history is None
    assert lk.learn(CHAIN, **kept.settings).history is not None


def test_it_is_refused_past_its_limit_and_on_reacher():
    with pytest.raises(ValueError, match=r"limit is 500 MB.*fewer seeds or points"):
        lk.learn(CHAIN, "gradientdice", points=30_001, seeds=60, history=True)
    with pytest.raises(ValueError, match="needs a finite task"):
        lk.learn(lk.reacher(n_episodes=2), "gradientdice", history=True)
