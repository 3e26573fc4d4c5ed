from dataclasses import replace

import numpy as np
import pytest
from labkit.lessons.chain_grid import GAMMAS
from scipy import stats

import labkit as lk
from labkit.lessons import chain_grid, scoreboard
from tests import reference

RUN = lk.learn(lk.boyan_chain(), "gradientdice", steps=60)


def scoring(errors):
    return replace(RUN, ratio_error=np.tile(np.reshape(errors, (30, 1)), 61))


def test_the_protocol_is_the_papers(protocol):
    table = protocol.table()
    assert len(table["seed"]) == 9720 and set(table["steps"]) == {30_000}
    assert sorted(set(table["lr"])) == [4.0**-power for power in range(6, 0, -1)]
    ridged = {gamma for gamma, ridge in zip(table["gamma"], table["ridge"], strict=True) if ridge}
    assert ridged == {1}


@pytest.mark.parametrize("features", ["tabular", "linear"])
@pytest.mark.parametrize("method", ["gradientdice", "gendice", "dualdice"])
def test_the_protocols_best_runs_agree_with_a_loop_written_apart(protocol, method, features):
    """It has its own samples, its own slopes and the reference matrices, for 30 seeds of each γ."""
    X = reference.hats() if features == "linear" else np.eye(26)
    best = [
        protocol.select(features=features, method=method, gamma=g).best("final") for g in GAMMAS
    ]
    tasks, rng = list(map(lk.boyan_chain, GAMMAS)), np.random.default_rng(0)
    onward, start, _ = map(np.array, zip(*map(reference.matrices, tasks), strict=True))
    onward, start, which = onward.cumsum(axis=2), start[0], np.arange(6)[:, None]
    gamma, lr, ridge = np.array(
        [[r.truth.gamma, r.settings["lr"], r.settings["ridge"]] for r in best]
    ).T[..., None]
    (w, kappa), eta = rng.uniform(-1, 1, (2, 6, 30, X.shape[1])) * np.sqrt(2 / X.shape[1]), 0.0
    firsts = rng.choice(26, (30_000, 6, 30), p=start)
    for i, first in zip(rng.integers(26, size=(30_000, 6, 30)), firsts, strict=True):
        j = (onward[which, i, :-1] < rng.random((6, 30, 1))).sum(axis=2)
        z, f, f_next = np.vecdot(X[i], w), np.vecdot(X[i], kappa), np.vecdot(X[j], kappa)
        tau, flow = z**2 if method == "gendice" else z, gamma * f_next - f
        d_z, d_f = {
            "gradientdice": (flow + eta, -tau - f),
            "gendice": (2 * z * (flow - f**2 / 4 + eta), -tau * (1 + f / 2)),
            "dualdice": (flow + tau * abs(tau), -tau),
        }[method]
        w -= (lr * d_z)[..., None] * X[i] + (lr * ridge)[..., None] * w
        for rows, slope in ((i, d_f), (j, gamma * tau), (first, 1 - gamma)):
            kappa += (lr * slope)[..., None] * X[rows]
        eta += lr * (tau - 1 - eta)
    for task, run, z in zip(tasks, best, w @ X.T, strict=True):
        errors = np.mean(((z**2 if method == "gendice" else z) - task.true_ratio) ** 2, axis=1)
        assert stats.mannwhitneyu(errors, run.scores("final")).pvalue > 0.05 / 36


def test_gendice_at_gamma_point_nine_agrees_with_a_plain_numpy_loop():
    """A few seeds end far above the rest here, so it takes 300 to see the mean."""
    task, rng, runs = lk.boyan_chain(0.9), np.random.default_rng(0), np.arange(300)
    (z, f), eta = rng.uniform(-1, 1, (2, 300, 26)) * np.sqrt(2 / 26), np.zeros(300)
    for _ in range(30_000):
        i, start = rng.integers(26, size=300), rng.integers(13, size=300)
        j, first = 2 * np.array([np.maximum(i // 2 - 1 - i % 2, 0), start]) + (
            rng.random((2, 300)) > 0.1
        )
        tau, here = z[runs, i] ** 2, f[runs, i]
        z[runs, i] -= 2 * z[runs, i] * (0.9 * f[runs, j] - here - here**2 / 4 + eta) / 64
        for pair, slope in ((i, -tau * (1 + here / 2)), (j, 0.9 * tau), (first, 0.1)):
            f[runs, pair] += slope / 64
        eta += (tau - 1 - eta) / 64
    plain = np.mean((z**2 - task.true_ratio) ** 2, axis=1)
    ours = lk.learn(task, "gendice", lr=1 / 64, seeds=300).scores("final")
    assert stats.ks_2samp(plain, ours).pvalue > 0.01
    assert plain.mean() > 0.3


def test_settings_are_chosen_on_some_seeds_and_judged_on_others(protocol):
    judged = chain_grid.winners(protocol, "final", 0.0)["gendice", "linear", 0.5, 1.0]
    chosen = protocol.select(method="gendice", features="linear", gamma=0.5).best("final")
    assert judged.settings["lr"] == chosen.settings["lr"]
    assert not set(judged.settings["seeds"]) & set(chosen.settings["seeds"])


def test_wins_losses_and_ties():
    one, other = np.random.default_rng(0).uniform(1, 2, (2, 30))
    for ours, theirs, outcome in [
        (one / 2, other, "win"),
        (one, np.inf * one, "win"),
        (2 * one, other, "loss"),
        (one, one[::-1], "tie"),
        (1.01 * one, one, "tie"),
        (np.inf * one, np.inf * one, "tie"),
    ]:
        assert scoreboard.compare(scoring(ours), scoring(theirs), "final").outcome == outcome


def test_the_interval_matches_the_normal_approximation():
    errors = np.random.default_rng(0).normal(10, 1, 30)
    found = scoreboard.compare(scoring(errors), scoring(np.ones(30)), "auc")
    half = 1.96 * errors.std() / np.sqrt(30)
    assert found == pytest.approx(errors.mean() + np.array([0, -half, half]), abs=0.1 * half)


def test_the_scoreboard_follows_the_runs(protocol):
    """If the rivals are left only the smallest rate, every loss in speed turns into a win."""
    hobbled = type(protocol)(
        tuple(r for r in protocol if r.method == "gradientdice" or r.settings["lr"] == 4.0**-6)
    )
    assert scoreboard.scoreboard(protocol).rows[0][-1] == "partly"
    assert scoreboard.scoreboard(hobbled).rows[0][-2:] == ["win 6", "holds"]
    with pytest.raises(ValueError, match="not the whole protocol"):
        scoreboard.scoreboard(protocol.select(gamma=0.5))
