"""`evaluate` on continuous logs, with learned features."""

import _thread
import signal
import time

import numpy as np
import pytest
import torch

import labkit as lk
from benchmarks import control, worlds
from labkit.ope.estimators import Family
from labkit.ope.estimators.q_networks import QEnsemble
from labkit.ope.report import conclusions
from labkit.ope.report.interval import possible_values
from tests.support.helpers import BRIEF_STEPS, labkit_threads, run_python, set_training_steps
from tests.support.log_builders import (
    BEHAVIOUR,
    TARGET,
    WORLD,
    feedback_policy,
    terminating_episodes,
)
from tests.support.panel_helpers import wait_until

N_EPISODES = 400
EPISODE_LENGTH = 20
N_STEPS = N_EPISODES * EPISODE_LENGTH
LOG = worlds.drifting(N_EPISODES, EPISODE_LENGTH, size=2, gain=0.5, noise=0.6)
TRUE_RETURN = worlds.drifting_return(gain=1.0, noise=0.3, gamma=0.9)


def evaluate_log(log=LOG, policy=None, horizon=None, **options):
    task = lk.logged_task(log, policy or feedback_policy(), 0.9, horizon)
    return lk.evaluate(task, **options)


def has_warning(report, text):
    return any(text in warning for warning in report.warnings)


@pytest.fixture(scope="module")
def default_report():
    with pytest.MonkeyPatch.context() as patch:
        set_training_steps(patch, BRIEF_STEPS)
        return evaluate_log()


@pytest.mark.parametrize(("name", "noise"), [("InvertedPendulum", 0.3), ("Pendulum", 0.2)])
def test_where_fixed_features_fail_the_default_agrees_with_rollouts(name, noise):
    problem = control.TUNED[name]
    task = lk.logged_task(problem.log(seed=2), problem.policy(noise), control.GAMMA)
    true_return = control.true_return(name, noise)
    learned = lk.evaluate(task)
    assert learned.expected_return == pytest.approx(true_return, rel=0.15)
    low, high = learned.interval
    assert low <= true_return <= high

    linear = lk.evaluate(task, features="linear")
    learned_error = abs(learned.expected_return - true_return)
    assert abs(linear.expected_return - true_return) > 2 * learned_error
    assert has_warning(linear, "Nothing has checked")


def test_every_estimate_is_reported_and_near_a_known_return(default_report):
    estimates = default_report.estimates
    estimators = {name.split(",")[0] for name in estimates}
    assert estimators == {"closed form", "fitted Q", "doubly robust", "dynamics model"}
    assert list(estimates.values()) == pytest.approx([TRUE_RETURN] * 17, rel=0.15)
    low, high = default_report.interval
    assert low < TRUE_RETURN < high
    assert not default_report.warnings


def test_a_seed_fixes_the_report_and_the_level_sets_its_width(default_report, brief_fitting):
    torch_rng_state = torch.get_rng_state()
    with torch.no_grad():
        narrow = evaluate_log(level=0.5)
    assert narrow.estimates == default_report.estimates
    assert evaluate_log(seed=1).estimates != default_report.estimates
    relative_width = np.ptp(narrow.interval) / np.ptp(default_report.interval)
    assert relative_width == pytest.approx(0.674 / 1.96, rel=0.1)  # the normal's quantiles
    assert "50% interval" in repr(narrow)
    assert torch.equal(torch_rng_state, torch.get_rng_state())


def test_units_a_constant_column_and_order_change_nothing(default_report, brief_fitting):
    rows_by_episode = np.arange(N_STEPS).reshape(N_EPISODES, EPISODE_LENGTH)
    reversed_episodes = rows_by_episode[::-1].ravel()
    log = {name: column[reversed_episodes] for name, column in LOG.items()}
    for name in ("observations", "next_observations"):
        rescaled = 1e4 + 1e-3 * log[name].astype(float)
        log[name] = np.column_stack([rescaled, np.full(N_STEPS, 7.0)])
    log["actions"] = 500 * log["actions"].astype(float) - 1e5
    policy = feedback_policy()

    def policy_in_new_units(observations):
        in_old_units = (observations[:, :2] - 1e4) / 1e-3
        return 500 * policy(in_old_units) - 1e5

    report = evaluate_log(log, policy_in_new_units)
    change = abs(report.expected_return - default_report.expected_return)
    assert change < np.ptp(default_report.interval) / 8


@pytest.mark.parametrize(("horizon", "effective_horizon"), [(None, 10), (20, (1 - 0.9**20) / 0.1)])
def test_a_constant_in_the_rewards_only_shifts_the_return(
    horizon, effective_horizon, brief_fitting
):
    rewards = LOG["rewards"].astype(float)
    original = evaluate_log(LOG | {"rewards": rewards}, horizon=horizon)
    shifted = evaluate_log(LOG | {"rewards": rewards + 100}, horizon=horizon)
    shifted_back = np.array([shifted.expected_return, *shifted.interval]) - 100 * effective_horizon
    assert shifted_back == pytest.approx([original.expected_return, *original.interval], abs=1e-4)

    # The report shows enough digits to tell the interval's ends apart.
    interval_line = repr(shifted).splitlines()[2]
    low_text, high_text = interval_line.split()[2::2]
    assert low_text != high_text


def report_from_estimates(monkeypatch, returns):
    """Return the report that `evaluate` makes when its only family gives these returns."""

    def estimator(transitions, policy):
        influence = np.full(N_EPISODES, 1e-4)
        return {str(i): lk.Estimate(each, influence=influence) for i, each in enumerate(returns)}

    monkeypatch.setattr(conclusions, "FAMILIES", [Family("planted", estimator)])
    set_training_steps(monkeypatch, 1)
    return evaluate_log()


def test_disagreement_widens_the_interval_and_one_failure_does_not(monkeypatch):
    one_failure = report_from_estimates(monkeypatch, [*np.linspace(-2.01, -1.99, 12), -50])
    assert np.ptp(one_failure.interval) < 0.1
    assert not has_warning(one_failure, "disagree")

    disagreeing = report_from_estimates(monkeypatch, np.linspace(-3, -1, 13))
    low, high = disagreeing.interval
    assert low < -3 < -1 < high
    assert has_warning(disagreeing, "disagree badly: they range from -3.0 to -1.0")


def test_nothing_lies_outside_what_the_rewards_allow(monkeypatch):
    report = report_from_estimates(monkeypatch, [0.4, 0.5, 0.6])  # but no reward is positive
    largest_figure = max(*report.estimates.values(), *report.interval)
    assert largest_figure == pytest.approx(10 * LOG["rewards"].max())
    # The estimates are equal once they are clipped, but that must not count as agreement.
    assert report.interval[0] < -0.5
    assert report.warnings


def test_a_task_that_pays_only_at_its_end_stays_within_that_payment():
    episodes = terminating_episodes(30)
    for episode in episodes:  # only an episode's end pays, so no return can pass 1
        episode["rewards"] = episode["terminations"].astype(float)
    report = evaluate_log(episodes, feedback_policy(gain=-2, noise=0.1), features="linear")
    low, high = report.interval
    assert 0 <= low < high <= 1
    with_horizon = lk.logged_task(episodes, feedback_policy(), gamma=1, horizon=12)
    assert 12 * possible_values(with_horizon) == pytest.approx([0, 1])


def test_a_clipped_estimate_from_fixed_features_does_not_look_certain():
    log = LOG | {"rewards": LOG["actions"].clip(-1, 1)}
    rng = np.random.default_rng(0)

    def large_actions(observations):
        return rng.normal(1.5, 0.3, (len(observations), 1))

    report = evaluate_log(log, large_actions, features=lambda s, a: a)
    assert report.expected_return == pytest.approx(10)
    assert report.interval[0] < 9.9


def test_a_users_features_on_a_table_are_unchecked_too():
    episodes = WORLD.log(BEHAVIOUR, 300, 40, 0)
    task = lk.logged_task(episodes, TARGET, 0.9)
    report = lk.evaluate(task, features=lambda s, a: np.column_stack([s, a]))
    assert "Nothing has checked" in report.warnings[0]


def test_a_log_whose_rewards_are_all_equal_says_so():
    report = evaluate_log(LOG | {"rewards": -np.ones(N_STEPS)}, features="linear")
    assert report.interval == pytest.approx((-10, -10))
    assert has_warning(report, "pays the same")


def test_a_horizon_past_the_logged_episodes_is_refused():
    with pytest.raises(ValueError, match=r"horizon = 60 is longer .* cut after 20 steps"):
        evaluate_log(horizon=60)
    # At γ = 0.5 the steps after the 20th add almost nothing.
    assert lk.logged_task(LOG, feedback_policy(), gamma=0.5, horizon=60).horizon == 60


@pytest.mark.quick
def test_a_users_features_that_span_the_action_values_are_enough():
    def quadratic_features(observations, actions, steps):
        s = observations[:, :1]
        return np.column_stack([s**2, s * actions, actions * actions, steps])

    report = evaluate_log(features=quadratic_features)
    low, high = report.interval
    assert low < TRUE_RETURN < high
    assert "your 4" in report.features
    ratio = report.ratio_at(LOG["observations"], LOG["actions"])  # with no horizon, steps are 0
    assert ratio == pytest.approx(report.weights, abs=1e-3)


def test_ratio_at_gives_the_weights_on_the_logs_own_pairs(default_report):
    ratio = default_report.ratio_at(LOG["observations"], LOG["actions"])
    assert np.sort(ratio) == pytest.approx(np.sort(default_report.weights), abs=1e-3)


def test_ratio_at_on_a_table_follows_the_policies_and_is_nan_on_an_unlogged_pair():
    report = lk.evaluate(lk.logged_task(WORLD.log(BEHAVIOUR, 3000, 40, 0), TARGET, 0.9))
    ratio = report.ratio_at(observations=[0, 0, 0, 99], actions=[0, 1, 2, 0])
    policy_ratio = TARGET[0] / BEHAVIOUR[0]  # within one state, τ is in proportion to this
    assert ratio[:3] / ratio[0] == pytest.approx(policy_ratio / policy_ratio[0], rel=0.15)
    assert np.isnan(ratio[3])


def test_a_report_is_saved_whole(default_report, tmp_path):
    default_report.save(tmp_path / "report")
    loaded = lk.load(tmp_path / "report")
    assert loaded._repr_html_() == default_report._repr_html_()
    assert loaded.estimates == default_report.estimates
    assert loaded.interval == default_report.interval
    assert np.array_equal(loaded.weights, default_report.weights)
    with pytest.raises(ValueError, match="not saved"):
        loaded.ratio_at(LOG["observations"], LOG["actions"])


def test_an_interrupt_stops_the_fit(monkeypatch):
    interrupted = []
    train_until = QEnsemble.train_until

    def interrupt_after_200_steps(ensemble, step, stop):
        if step > 200 and not interrupted:
            interrupted.append(ensemble)
            _thread.interrupt_main()
            time.sleep(0.3)
        train_until(ensemble, step, stop)

    monkeypatch.setattr(QEnsemble, "train_until", interrupt_after_200_steps)
    # A background job ignores interrupts, so set the usual handler.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        evaluate_log()
    signal.signal(signal.SIGINT, previous_handler)
    wait_until(lambda: not labkit_threads())  # one that was just starting ends by itself
    assert interrupted[0].step <= 300


def test_without_torch_there_is_no_default_estimate():
    code = """
import sys; sys.modules["torch"] = None
import labkit as lk
from benchmarks import worlds
log = worlds.drifting(50, 10, size=1, gain=0.5, noise=0.6)
task = lk.logged_task(log, lambda s: -s, 0.9)
try:
    lk.evaluate(task)
except ImportError as error:
    print(error)
print(lk.evaluate(task, features="linear"))
"""
    error, report = run_python(code).split("\n", 1)
    assert "pip install torch" in error and 'features="linear"' in error
    assert "Nothing has checked" in report


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level must be in"),
        ({"seed": -1}, "seed"),
        ({"features": "deep"}, "'learned', 'linear'"),
        ({"features": np.ones((3, 3))}, "a function from observations"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        evaluate_log(**options)
