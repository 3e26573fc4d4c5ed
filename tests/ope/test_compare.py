"""`compare`, which ranks several policies on one log."""

import numpy as np
import pytest

import labkit as lk
from benchmarks import worlds
from tests.support.log_builders import BEHAVIOUR, LAKE, TARGET, WORLD, feedback_policy

LOG = LAKE.log(worlds.lake_policy(0.5), 1000, 100, 0)


def test_the_order_and_the_reports_are_evaluates():
    policies = {epsilon: worlds.lake_policy(epsilon) for epsilon in (0.5, 0, 0.8, 0.2)}
    ranking = lk.compare(iter(LOG), policies, 0.9, level=0.9)
    assert ranking.order == [0, 0.2, 0.5, 0.8]
    assert not ranking.ties
    alone = lk.evaluate(lk.logged_task(LOG, policies[0.2], 0.9), level=0.9)
    assert repr(ranking.reports[0.2]) == repr(alone)

    difference, low, high = ranking.difference(0, 0.2)
    assert ranking.difference(0.2, 0) == pytest.approx((-difference, -high, -low))
    assert ranking.difference(0, 0) == (0, 0, 0)
    with pytest.raises(ValueError, match="no policy is named 'x'"):
        ranking.difference(0, "x")


def test_paired_differences_are_narrow_and_cover_about_95_times_in_100():
    similar = 0.9 * TARGET + 0.1 * BEHAVIOUR
    true_difference = WORLD.exact(TARGET, 0.9) - WORLD.exact(similar, 0.9)
    n_covered = 0
    for seed in range(100):
        episodes = WORLD.log(BEHAVIOUR, 300, 40, seed)
        ranking = lk.compare(episodes, {"target": TARGET, "similar": similar}, 0.9)
        _, low, high = ranking.difference("target", "similar")
        n_covered += low <= true_difference <= high
        assert high - low < np.ptp(ranking.reports["target"].interval) / 3
    assert 89 <= n_covered <= 99


def test_warnings_are_kept_and_what_the_log_lacks_makes_a_tie():
    down_or_right = np.tile([0, 0.5, 0.5, 0], (16, 1))
    name_with_markup = "<b>$\\x$"
    policies = {name_with_markup: worlds.lake_policy(0.2), "down or right": down_or_right}
    ranking = lk.compare(LAKE.log(down_or_right, 1000, 100, 0), policies, 0.9)
    assert len(ranking.ties) == 1
    assert "cannot be told apart" in repr(ranking)
    warning = ranking.warnings[0]
    assert warning.startswith(f"[{name_with_markup}] The policy goes where the data does not")
    assert "<b>$" not in ranking._repr_html_()


def test_continuous_policies_come_in_their_true_order(brief_fitting):
    log = worlds.drifting(400, 20, size=1, gain=0.5, noise=0.8)
    policies = {gain: feedback_policy(gain) for gain in (0.5, 0.0, 1.0)}
    ranking = lk.compare(log, policies, 0.9)
    assert ranking.order == [1.0, 0.5, 0.0]
    assert not ranking.ties
    best_return = worlds.drifting_return(gain=1, noise=0.3, gamma=0.9)
    worst_return = worlds.drifting_return(gain=0, noise=0.3, gamma=0.9)
    _, low, high = ranking.difference(1.0, 0.0)
    assert low < best_return - worst_return < high


def test_progress_names_the_policy_and_the_logs_warning_comes_once(monkeypatch, capsys):
    monkeypatch.delenv("LABKIT_UNATTENDED")
    shared_draws = np.random.default_rng(0)

    def one_action_for_all(states):
        return np.full(len(states), shared_draws.integers(4))

    with pytest.warns(UserWarning) as caught:
        lk.compare(LOG, {"first": one_action_for_all, "second": one_action_for_all}, 0.9)
    assert len(caught) == 1
    progress = capsys.readouterr().err
    assert 0 <= progress.index("evaluating first") < progress.index("evaluating second")


def test_long_names_leave_room_for_the_chart():
    names = [f"a_checkpoint_of_{'a_very_long_run_' * 10}{number}" for number in (1, 2)]
    picture = lk.compare(LOG, dict.fromkeys(names, worlds.lake_policy(0.2)), 0.9).plot()
    picture.draw_without_rendering()
    (axes,) = picture.axes
    assert axes.get_position().width > 0.7
    assert [label.get_text()[-1] for label in axes.get_yticklabels()] == ["1", "2"]


def test_a_bad_policy_is_named():
    with pytest.raises(ValueError, match="with the policy 'half'"):
        lk.compare(LOG, {"half": worlds.lake_policy(0) / 2}, 0.9)
    with pytest.raises(TypeError, match="must be a dict"):
        lk.compare(LOG, [worlds.lake_policy(0)], 0.9)
