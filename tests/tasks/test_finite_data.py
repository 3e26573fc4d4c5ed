"""Fixed datasets from finite tasks, and the chain under another sampling distribution."""

import pickle

import numpy as np
import pytest

import labkit as lk
from tests.support.helpers import same_curves
from tests.support.reference import random_mdp

CHAIN = lk.boyan_chain(0.5)
SKEWED = np.arange(1, 27).reshape(13, 2) / 351


def plug_in_ratio(data):
    """Return the occupancy of the MDP that the counts define, divided by the data's frequencies."""
    counts = data.counts
    next_states = counts.transitions / counts.pairs[..., None]
    P = np.einsum("sat,tb->satb", next_states, data.policy).reshape(counts.pairs.size, -1)
    first_pairs = (counts.first_states[:, None] * data.policy).ravel() / data.n
    occupancy = np.linalg.solve(np.eye(len(P)) - data.gamma * P.T, (1 - data.gamma) * first_pairs)
    return occupancy / (counts.pairs.ravel() / data.n)


@pytest.mark.quick
def test_the_limit_is_the_plug_in_estimate_and_the_truth_stays():
    task = random_mdp(0, 0.8)
    data = task.dataset(20_000, seed=3)
    counts = data.counts
    assert [each.sum() for each in (counts.pairs, counts.transitions, counts.first_states)] == [
        20_000
    ] * 3
    limit = lk.solve(data)
    assert limit.ratio == pytest.approx(plug_in_ratio(data))
    assert data.true_value == task.true_value
    gaps = limit.ratio - task.true_ratio
    assert limit.ratio_error == pytest.approx(task.sampling.ravel() @ gaps**2)


@pytest.mark.parametrize(("gamma", "error_times_n"), [(0.5, 52), (0.9, 130)])
def test_the_limits_error_falls_as_one_over_n(gamma, error_times_n):
    """The reference is n × the median error of 400 datasets, from a separate program."""
    chain = lk.boyan_chain(gamma)
    for n in (3000, 30_000):
        errors = [lk.solve(chain.dataset(n, seed)).ratio_error for seed in range(400)]
        assert n * np.median(errors) == pytest.approx(error_times_n, rel=0.25)


def test_learning_sees_only_the_data_and_converges_to_its_limit():
    with pytest.warns(UserWarning, match="lacks .* of the pairs that the policy visits"):
        small = CHAIN.dataset(40)
    triples = lk.samples(small, 5000).triples
    assert set(triples[:, 0]) == set(np.flatnonzero(small.counts.pairs))
    assert set(triples[:, 2] // 2) == set(np.flatnonzero(small.counts.first_states))
    assert "warning" in repr(small)

    for data in (small, CHAIN.dataset(1000)):
        run = lk.learn(data, "gradientdice", lr=1 / 4, decay=0.6, steps=2_000_000, seeds=16)
        assert run.ratio.mean(axis=0) == pytest.approx(lk.solve(data).ratio, abs=0.1)


@pytest.mark.parametrize("features", ["tabular", "linear"])
def test_the_solvers_agree_on_a_dataset(features):
    data = CHAIN.dataset(500)
    short = {"steps": 200, "seeds": 2}
    run = lk.learn(data, "gendice", features, **short)
    plain = lk.learn(data, "gendice", features, solver="plain", **short)
    assert plain.ratio == pytest.approx(run.ratio)
    (swept,) = lk.sweep(pickle.loads(pickle.dumps(data)), "gendice", features, **short)
    assert same_curves(swept, run)


def test_a_seed_fixes_the_data_at_every_discount():
    data = CHAIN.dataset(500, seed=1)
    assert np.array_equal(data.at(0.9).counts.transitions, data.counts.transitions)
    assert data.at(1).true_value == lk.boyan_chain(1).true_value
    assert not np.array_equal(CHAIN.dataset(500, seed=2).counts.pairs, data.counts.pairs)


def test_the_chain_keeps_its_name_features_and_restart_under_other_sampling():
    chain = lk.boyan_chain(0.9, sampling=SKEWED)
    usual = lk.boyan_chain(0.9)
    assert chain.name == usual.name
    assert np.array_equal(chain.feature_rows("linear"), usual.feature_rows("linear"))
    assert chain.true_ratio == pytest.approx((usual.occupancy / SKEWED).ravel())
    assert lk.solve(chain).ratio == pytest.approx(chain.true_ratio)
    assert lk.solve(usual).ratio == pytest.approx(usual.true_ratio)  # they share no cache
    assert chain.at(1).true_value == pytest.approx(lk.boyan_chain(1).true_value)
    assert chain.at(1).sampling == pytest.approx(SKEWED)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CHAIN.dataset(0), "n must be a whole number from 1 to 1,000,000,000"),
        (lambda: CHAIN.dataset(10**9 + 1), "n must be"),
        (lambda: CHAIN.dataset(2.5), "n must be"),
        (lambda: CHAIN.dataset(100, seed=-1), "seed must be"),
        (lambda: lk.boyan_chain(sampling=np.ones(26) / 26), "sampling must have shape"),
        (lambda: lk.boyan_chain(sampling=np.ones((13, 2))), "sampling sums to 26"),
        (lambda: lk.boyan_chain(sampling=np.eye(13, 2) / 2), "the data never does"),
        (lambda: lk.evaluate(CHAIN.dataset(1000)), r"lk\.solve"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
