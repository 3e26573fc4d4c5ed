"""The dynamics model, on systems whose returns are known."""

import copy
import pickle

import numpy as np
import pytest
import torch
from pytest import approx

import labkit as lk
from benchmarks import control, worlds
from labkit.ope.estimators import dynamics, rollouts
from labkit.ope.estimators.soap import Soap
from tests.support.helpers import set_training_steps
from tests.support.log_builders import feedback_policy

pytestmark = pytest.mark.usefixtures("brief_fitting")
LOG = worlds.drifting(400, 20, size=1, gain=0.5, noise=0.6)


def by_model(task):
    return lk.evaluate(task).families["dynamics model"].expected_return


def has_warning(report, text):
    return any(text in warning for warning in report.warnings)


def walk(noise, ending=0.0, final_reward=0.0, drift=0.0):
    """Return a log of s′ = 0.8 s + 0.2 a + noise and r = s², where a is −1 or 1 at random.

    Each step terminates with the probability `ending`. `drift` is added to the state, undamped.
    """
    rng = np.random.default_rng(0)
    episodes = []
    for _ in range(500):
        length = rng.geometric(ending) if ending else np.inf
        actions = rng.integers(2, size=int(min(length, 20)))
        states = [0.1 * rng.normal()]
        for action in actions:
            states.append(0.8 * states[-1] + 0.2 * (2 * action - 1) + noise * rng.normal())
        ends = np.arange(1, len(actions) + 1) == length
        rewards = np.square(states[:-1]) + final_reward * ends
        observations = np.array(states) + drift * np.arange(len(states))
        episodes.append({"obs": observations, "act": actions, "rew": rewards, "terminated": ends})
    return episodes


def walk_rewards(noise, n_steps):
    """Return the expected s² at each step, when a is 1 with probability ¾."""
    t = np.arange(n_steps)
    means = 0.5 * (1 - 0.8**t)
    stationary_variance = (0.2**2 * 0.75 + noise**2) / (1 - 0.8**2)
    return means**2 + stationary_variance + (0.1**2 - stationary_variance) * 0.8 ** (2 * t)


def mostly_right(observations):
    return np.tile([0.25, 0.75], (len(observations), 1))


@pytest.mark.parametrize("noise", [0, 0.5])
def test_the_model_tells_the_worlds_randomness_from_its_own_error(noise):
    # With noise, a rollout that left it out would find a quarter of the return.
    task = lk.logged_task(walk(noise), mostly_right, 0.9)
    assert by_model(task) == approx(walk_rewards(noise, 300) @ 0.9 ** np.arange(300), rel=0.1)
    (model,) = task.dataset.source.log_cache.values()
    assert (model.random_share[0] > 0.9) == (noise > 0)


@pytest.mark.parametrize(("gamma", "horizon"), [(1, 12), (1, None), (0.9999, None), (0, None)])
def test_horizons_and_discounts(gamma, horizon):
    log = [{key: each[key][: 12 + (key == "obs")] for key in each} for each in walk(0.2)]
    task = lk.logged_task(log, mostly_right, gamma, horizon)
    rewards = walk_rewards(0.2, horizon or 200_000)
    discounts = float(gamma) ** np.arange(len(rewards))
    expected = rewards[-1] if task.is_average_reward else rewards @ discounts
    assert by_model(task) == approx(expected, rel=0.1, abs=0.005)


def slowly_filling(rate):
    """Return a task whose reward x rises to 1, by `rate` of what is left at each action 1."""
    rng = np.random.default_rng(0)
    x = rng.random((4000, 1))
    actions = rng.integers(2, size=4000)
    after = x + 0.05 * actions[:, None] * (1 - x)
    log = {"s": x, "a": actions, "r": x[:, 0], "sp": after}
    policy = np.array([1 - rate / 0.05, rate / 0.05])
    return lk.logged_task(log, lambda s: np.tile(policy, (len(s), 1)), 1, starts=[[0.0]])


def test_the_long_run_is_simulated_until_the_reward_settles(monkeypatch):
    monkeypatch.setattr(rollouts, "MIN_PATHS", 40)  # these paths hardly differ
    monkeypatch.setattr(rollouts, "MAX_ROUNDS", 1)
    task = slowly_filling(rate=0.0015)  # after 1,000 steps x is only 0.78
    assert by_model(task) == approx(1, abs=0.06)

    monkeypatch.setattr(rollouts, "MAX_STEPS", 1000)
    report = lk.evaluate(slowly_filling(rate=0.0015))
    assert "dynamics model" not in report.families
    assert has_warning(report, "had not settled after 1,000 steps")


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_a_rare_final_reward_counts_in_full(gamma):
    task = lk.logged_task(walk(0.2, ending=0.1, final_reward=20), mostly_right, gamma)
    weights = (0.9 * gamma) ** np.arange(300)
    expected = (walk_rewards(0.2, 300) + 0.1 * 20) @ weights
    assert by_model(task) == approx(expected / (weights.sum() if gamma == 1 else 1), rel=0.12)


def test_a_final_reward_at_the_horizon_is_paid_once():
    episodes = walk(0.2, ending=0.3, final_reward=5)
    log = [{key: each[key][: 2 + (key == "obs")] for key in each} for each in episodes]
    task = lk.logged_task(log, mostly_right, gamma=1, horizon=2)
    assert by_model(task) == approx((walk_rewards(0.2, 2) + 0.3 * 5) @ [1, 0.7], rel=0.12)


def test_a_change_in_exact_probabilities_is_noticed(monkeypatch):
    set_training_steps(monkeypatch, 20)
    probabilities = np.array([0.25, 0.75])
    task = lk.logged_task(walk(0.2), lambda states: np.tile(probabilities, (len(states), 1)), 0.9)
    probabilities[:] = [0.26, 0.74]
    assert has_warning(lk.evaluate(task), "no longer acts as it did")


def test_a_policy_that_leaves_the_logged_states_is_warned_of(monkeypatch):
    set_training_steps(monkeypatch, 200)
    log = walk(0.05, drift=1)  # the state grows for ever, and the log sees only 20 steps of that
    assert has_warning(lk.evaluate(lk.logged_task(log, mostly_right, 0.99)), "leaves the logged")
    assert not has_warning(lk.evaluate(lk.logged_task(log, mostly_right, 0.7)), "leaves the logged")


def test_a_path_that_leaves_the_logged_range_is_put_on_a_logged_state(monkeypatch):
    set_training_steps(monkeypatch, 100)
    task = lk.logged_task(LOG, feedback_policy(), 0.9)
    lk.evaluate(task)
    (model,) = task.dataset.source.log_cache.values()
    far_away = np.array([[1e3], [-1e3]])
    mixtures = np.full((2, 2), 0.5)
    step = model.step(far_away, 0, far_away, mixtures, np.ones((2, 1)), np.random.default_rng(0))
    assert step.is_clipped.all()
    assert np.isin(step.next_states, LOG["observations"]).all()
    assert (LOG["rewards"].min() <= step.rewards).all() and (step.rewards <= 0).all()


def test_the_model_is_fitted_once_for_all_policies_and_discounts(monkeypatch):
    set_training_steps(monkeypatch, 20)
    fits = []
    train_all = dynamics.train_all
    monkeypatch.setattr(dynamics, "train_all", lambda *args: fits.append(train_all(*args)))
    lk.compare(LOG, {gain: feedback_policy(gain) for gain in (0, 0.5, 1)}, 0.9)
    assert len(fits) == 1
    task = lk.logged_task(LOG, feedback_policy(), 0.9)
    first = lk.evaluate(task)
    lk.evaluate(task.at(0.5))
    assert len(fits) == 2
    assert lk.evaluate(copy.deepcopy(task)).estimates == first.estimates
    assert lk.evaluate(task).estimates == first.estimates  # although the policy has its own draws


def test_a_policy_that_cannot_be_simulated_still_gets_a_report(monkeypatch):
    set_training_steps(monkeypatch, 20)
    known = {*LOG["observations"].ravel(), *LOG["next_observations"].ravel()}
    actions = {state: -state for state in known}
    task = lk.logged_task(LOG, lambda batch: [actions[state] for state in batch.ravel()], 0.9)
    for each, reason in [(task, "KeyError"), (pickle.loads(pickle.dumps(task)), "pickled")]:
        report = lk.evaluate(each)
        assert list(report.families) == ["GradientDICE", "fitted Q"]
        assert has_warning(report, reason)
        assert "No dynamics model was used" in report.note


@pytest.mark.parametrize("change", [{"gain": 0.7}, {"noise": 0.4}])
def test_a_policy_that_has_changed_since_is_not_simulated(change, monkeypatch):
    set_training_steps(monkeypatch, 20)
    settings = {"gain": 1, "noise": 0.3}
    rng = np.random.default_rng(0)
    task = lk.logged_task(LOG, lambda s: rng.normal(-settings["gain"] * s, settings["noise"]), 0.9)
    settings.update(change)
    report = lk.evaluate(task)
    assert "dynamics model" not in report.families
    assert has_warning(report, "no longer acts as it did")


def test_the_model_agrees_with_rollouts_on_a_cart_pole_in_gusts(monkeypatch):
    monkeypatch.undo()  # this one needs the full training
    problem = control.RANDOM["CartPole in gusts"]
    task = lk.logged_task(problem.log(seed=2), problem.policy(0.4), control.GAMMA)
    assert by_model(task) == approx(control.true_return("CartPole in gusts", 0.4), rel=0.15)


def test_soap_solves_a_badly_conditioned_problem_that_adam_does_not():
    generator = torch.Generator().manual_seed(0)
    rotation, _ = torch.linalg.qr(torch.randn(20, 20, generator=generator))
    inputs = torch.logspace(0, -2, 20)[:, None] * rotation
    target = torch.randn(20, 5, generator=generator)

    def gradient(weights):
        return inputs.T @ inputs @ (weights - target)

    by_soap = torch.zeros(20, 5)
    by_adam = torch.zeros(20, 5)
    soap = Soap(by_soap)
    adam = torch.optim.Adam([by_adam])
    for rate in np.linspace(0.1, 0, 300):
        soap.step(gradient(by_soap), rate)
        by_adam.grad = gradient(by_adam)
        adam.param_groups[0]["lr"] = rate
        adam.step()
    assert (by_soap - target).norm() < (by_adam - target).norm() / 3
