"""The paper's protocol on Boyan's Chain, and the statistics that judge its claims."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import labkit as lk
from labkit.course.nb05_reproducing import claims, paper
from labkit.results import Sweep
from tests.support import reference

N_SEEDS = 30
N_STEPS = 30_000
N_STATES = 13
N_PAIRS = 26
SHORT_RUN = lk.learn(lk.boyan_chain(), "gradientdice", steps=60)


def run_with_errors(errors):
    """Return a run in which each seed has its given error at every checkpoint."""
    n_checkpoints = len(SHORT_RUN.steps)
    return replace(SHORT_RUN, ratio_error=np.tile(errors[:, None], n_checkpoints))


def test_the_protocol_is_the_papers(protocol):
    table = protocol.table()
    assert len(table["seed"]) == 9720
    assert set(table["steps"]) == {N_STEPS}
    assert sorted(set(table["lr"])) == [4.0**-power for power in range(6, 0, -1)]
    has_ridge = np.array(table["ridge"]) > 0
    assert set(np.array(table["gamma"])[has_ridge]) == {1}


def reference_ratio(method, z):
    """Return the ratio τ for the linear output z."""
    return z**2 if method == "gendice" else z


def reference_gradients(method, z, f, f_next, eta, gamma):
    """Return the objective's derivatives with respect to z and f, at λ = 1."""
    tau = reference_ratio(method, z)
    td_error = gamma * f_next - f
    if method == "gradientdice":
        return td_error + eta, -tau - f
    if method == "gendice":
        return 2 * z * (td_error - f**2 / 4 + eta), -tau * (1 + f / 2)
    return td_error + tau * abs(tau), -tau


def reference_training(method, X, tasks, settings):
    """Return the final ratios, [tasks, seeds, pairs], of a NumPy loop with its own samples.

    `settings` has one dict for each task.
    """
    rng = np.random.default_rng(0)
    shape = (len(tasks), N_SEEDS)
    # These columns broadcast against arrays of shape [tasks, seeds].
    task_index = np.arange(len(tasks))[:, None]
    gamma = np.array([[task.gamma] for task in tasks])
    lr = np.array([[setting["lr"]] for setting in settings])
    ridge = np.array([[setting["ridge"]] for setting in settings])

    transitions = np.array([reference.matrices(task)[0] for task in tasks])
    cumulative_transitions = transitions.cumsum(axis=2)
    _, start, _ = reference.matrices(tasks[0])  # the same at every γ

    n_features = X.shape[1]
    w, kappa = rng.uniform(-1, 1, (2, *shape, n_features)) * np.sqrt(2 / n_features)
    eta = np.zeros(shape)
    first_pairs = rng.choice(N_PAIRS, (N_STEPS, *shape), p=start)
    pairs = rng.integers(N_PAIRS, size=(N_STEPS, *shape))
    for pair, first_pair in zip(pairs, first_pairs, strict=True):
        thresholds = cumulative_transitions[task_index, pair, :-1]
        next_pair = (thresholds < rng.random((*shape, 1))).sum(axis=2)

        z = np.vecdot(X[pair], w)
        f = np.vecdot(X[pair], kappa)
        f_next = np.vecdot(X[next_pair], kappa)
        tau = reference_ratio(method, z)
        z_gradient, f_gradient = reference_gradients(method, z, f, f_next, eta, gamma)

        w -= (lr * z_gradient)[..., None] * X[pair] + (lr * ridge)[..., None] * w
        kappa += (lr * f_gradient)[..., None] * X[pair]
        kappa += (lr * (gamma * tau))[..., None] * X[next_pair]
        kappa += (lr * (1 - gamma))[..., None] * X[first_pair]
        eta += lr * (tau - 1 - eta)
    return reference_ratio(method, w @ X.T)


@pytest.mark.parametrize("features", ["tabular", "linear"])
@pytest.mark.parametrize("method", ["gradientdice", "gendice", "dualdice"])
def test_the_protocols_best_runs_agree_with_an_independent_loop(protocol, method, features):
    X = reference.triangular_features() if features == "linear" else np.eye(N_PAIRS)
    grid = protocol.select(features=features, method=method)
    best_runs = [grid.select(gamma=gamma).best("final") for gamma in paper.GAMMAS]
    tasks = [lk.boyan_chain(gamma) for gamma in paper.GAMMAS]
    final_ratios = reference_training(method, X, tasks, [run.settings for run in best_runs])

    significance = 0.05 / 36  # Bonferroni's correction for 3 methods × 2 kinds of features × 6 γ
    for task, run, ratios in zip(tasks, best_runs, final_ratios, strict=True):
        errors = np.mean((ratios - task.true_ratio) ** 2, axis=1)
        assert stats.mannwhitneyu(errors, run.scores("final")).pvalue > significance


def test_gendice_at_gamma_point_nine_agrees_with_a_plain_numpy_loop():
    n_runs = 300  # a few runs end far above the rest, so the mean needs many
    lr = 1 / 64
    p_short = 0.1
    task = lk.boyan_chain(0.9, p_short)
    rng = np.random.default_rng(0)
    runs = np.arange(n_runs)

    z, f = rng.uniform(-1, 1, (2, n_runs, N_PAIRS)) * np.sqrt(2 / N_PAIRS)
    eta = np.zeros(n_runs)
    for _ in range(N_STEPS):
        pair = rng.integers(N_PAIRS, size=n_runs)
        first_state = rng.integers(N_STATES, size=n_runs)
        next_action, first_action = rng.random((2, n_runs)) > p_short
        state, action = np.divmod(pair, 2)
        next_state = np.maximum(state - 1 - action, 0)
        next_pair = 2 * next_state + next_action
        first_pair = 2 * first_state + first_action

        tau = z[runs, pair] ** 2
        z_gradient, f_gradient = reference_gradients(
            "gendice", z[runs, pair], f[runs, pair], f[runs, next_pair], eta, task.gamma
        )
        z[runs, pair] -= lr * z_gradient
        f[runs, pair] += lr * f_gradient
        f[runs, next_pair] += lr * task.gamma * tau
        f[runs, first_pair] += lr * (1 - task.gamma)
        eta += lr * (tau - 1 - eta)

    reference_errors = np.mean((z**2 - task.true_ratio) ** 2, axis=1)
    errors = lk.learn(task, "gendice", lr=lr, seeds=n_runs).scores("final")
    assert stats.ks_2samp(reference_errors, errors).pvalue > 0.01
    assert reference_errors.mean() > 0.3


def test_settings_are_chosen_on_some_seeds_and_judged_on_others(protocol):
    chosen = protocol.select(method="gendice", features="linear", gamma=0.5).best("final")
    judged = paper.best_runs(protocol, "final", 0.0)[paper.Condition("gendice", "linear", 0.5)]
    assert judged.settings["lr"] == chosen.settings["lr"]
    assert set(judged.settings["seeds"]).isdisjoint(chosen.settings["seeds"])


def test_wins_losses_and_ties():
    def outcome(errors, rival_errors):
        comparison = claims.compare(run_with_errors(errors), run_with_errors(rival_errors), "final")
        return comparison.outcome

    errors, other_errors = np.random.default_rng(0).uniform(1, 2, (2, N_SEEDS))
    diverged = np.full(N_SEEDS, np.inf)
    assert outcome(errors / 2, other_errors) == "win"
    assert outcome(errors, diverged) == "win"
    assert outcome(2 * errors, other_errors) == "loss"
    assert outcome(errors, errors[::-1]) == "tie"
    assert outcome(1.01 * errors, errors) == "tie"  # a certain difference, but a small one
    assert outcome(diverged, diverged) == "tie"


def test_the_interval_matches_the_normal_approximation():
    errors = np.random.default_rng(0).normal(10, 1, N_SEEDS)
    comparison = claims.compare(run_with_errors(errors), run_with_errors(np.ones(N_SEEDS)), "auc")
    mean = errors.mean()
    half_width = 1.96 * errors.std() / np.sqrt(N_SEEDS)
    expected = (mean, mean - half_width, mean + half_width)
    assert comparison == pytest.approx(expected, abs=0.1 * half_width)


def test_the_scoreboard_follows_the_runs(protocol):
    """If the rivals may use only the smallest learning rate, GradientDICE is always faster."""
    *_, verdict = paper.scoreboard(protocol).rows[0]
    assert verdict == "partly"

    runs = [run for run in protocol if run.method == "gradientdice" or run.settings["lr"] == 4**-6]
    *_, outcomes, verdict = paper.scoreboard(Sweep(tuple(runs))).rows[0]
    assert outcomes == "win 6"
    assert verdict == "holds"


def test_the_scoreboard_refuses_a_part_of_the_protocol(protocol):
    with pytest.raises(ValueError, match="not the whole protocol"):
        paper.scoreboard(protocol.select(gamma=0.5))


def test_the_scoreboard_uses_the_decay_of_the_users_grid():
    grid = paper.protocol(0.4, methods=["gradientdice", "dualdice"])
    table = paper.scoreboard(grid)
    assert table.title.endswith("with decay 0.4")
    with pytest.raises(ValueError, match=r"no runs with decay 0: it has \[0.4\]"):
        paper.scoreboard(grid, decay=0)

    panel = lk.ui.scoreboard_panel(grid)
    assert "The decay is 0.4." in panel.status.value
    shown = [row.data["y"].tolist() for row in panel.frame.charts[0].marks]
    rows = paper.scoreboard_rows(grid, "auc", 0.4)
    assert shown == [[comparison.quotient for comparison in row.comparisons] for row in rows]


def test_an_interrupted_grid_is_not_judged(protocol):
    interrupted = Sweep(protocol.runs[:-1], complete=False)
    for judge in (paper.scoreboard, lk.ui.scoreboard_panel):
        with pytest.raises(ValueError, match="it was interrupted"):
            judge(interrupted)
