"""Reacher's reference ratio and true value hold on new episodes, for each choice of policies."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import labkit as lk
from labkit.course.nb07_networks import baselines
from labkit.tasks.reacher import HORIZON, dataset
from labkit.tasks.reacher.networks import NOISES
from tools.reacher_data import rollouts
from tools.reacher_data.reference import score

EPISODES = 3000  # of each policy. A score's standard error is then up to 7%
# By γ. These lie about 15% short of a sharp reference's score, to allow for that error.
WORST_SCORES = {0.5: -70, 0.8: -33, 0.9: -19, 1: -12}
CHOICES = [(target, behaviour) for target in (0.05, 0.1) for behaviour in (0.1, 0.2, (0.1, 0.2))]


@pytest.fixture(scope="module")
def new_episodes():
    """New episodes of each policy, by its noise. test_reacher_data.py checks their simulator."""
    policy = lk.reacher().policy
    rng = np.random.default_rng(2024)
    return {noise: rollouts.roll_out(replace(policy, std=noise), EPISODES, rng) for noise in NOISES}


def ratios_on(episodes, ratio_at):
    """Return the ratio at each step of the episodes, as [episodes, steps]."""
    observations = episodes.observations[:, :-1].reshape(-1, 10)
    steps = np.tile(np.arange(HORIZON), len(episodes.actions))
    return ratio_at(observations, episodes.actions.reshape(-1, 2), steps).reshape(-1, HORIZON)


def score_on(new_episodes, ratio_at, gamma):
    on_target, *on_behaviours = (ratios_on(each, ratio_at) for each in new_episodes.values())
    return score(np.array(on_behaviours), on_target, gamma)


@pytest.mark.parametrize("gamma", WORST_SCORES)
def test_the_reference_is_sharp(new_episodes, gamma):
    task = lk.reacher(gamma)
    reference_score = score_on(new_episodes, task.reference_ratio, gamma)
    assert reference_score <= WORST_SCORES[gamma]

    # A learner's error against a sharp reference is the error that the two scores imply.
    for features in ("inverse_model", "tailored"):
        limit = lk.solve(task, features)
        implied_error = 1 - score_on(new_episodes, limit.ratio_at, gamma) / reference_score
        assert limit.ratio_error / task.naive_error == approx(implied_error, abs=0.06), features


def test_a_blurred_reference_would_fail(new_episodes):
    arrays = dict(dataset.load_arrays())
    for name in ("classifier_weight_4", "classifier_bias_4"):
        arrays[name] = arrays[name] / 2
    blurred = type(lk.reacher())(dataset.ReacherDataset(arrays, 2, dataset.USUAL_NOISES), 1)
    assert score_on(new_episodes, blurred.reference_ratio, 1) > WORST_SCORES[1]


@pytest.mark.parametrize(("target", "behaviour"), CHOICES)
def test_the_truth_follows_the_choice_of_policies(new_episodes, target, behaviour):
    task = lk.reacher(0.9, target_noise=target, behaviour_noise=behaviour)
    assert task.policy.std == target
    shares = 0.9 ** np.arange(HORIZON) / task.effective_horizon
    values = new_episodes[target].rewards @ shares
    assert task.true_value == approx(values.mean(), abs=4 * stats.sem(values))

    behaviour_episodes = rollouts.join([new_episodes[each] for each in np.atleast_1d(behaviour)])
    assert task.naive_value == approx(behaviour_episodes.rewards.mean(), rel=0.05)
    ratios = ratios_on(behaviour_episodes, task.reference_ratio)
    for weighted, expected in [(ratios, 1), (ratios * behaviour_episodes.rewards, task.true_value)]:
        by_episode = weighted.mean(axis=1)
        assert by_episode.mean() == approx(expected, rel=1e-9, abs=4 * stats.sem(by_episode))


@pytest.mark.quick
@pytest.mark.parametrize("gamma", [0, 0.5, 0.9, 1])
@pytest.mark.parametrize(("target", "behaviour"), CHOICES)
def test_the_reference_reweights_the_held_out_rewards_to_the_true_value(gamma, target, behaviour):
    task = lk.reacher(gamma, 10, target, behaviour)
    weights = task.evaluation_weights * task.true_ratio
    value = np.average(task.dataset.arrays["held_out_rewards"], weights=weights)
    assert value == approx(task.true_value, rel=0.06)


def test_the_ratio_is_1_when_the_policies_are_the_same_and_nothing_is_discounted():
    assert lk.reacher(1, target_noise=0.1, behaviour_noise=0.1).true_ratio == approx(1)


@pytest.mark.parametrize("gamma", WORST_SCORES)
def test_no_few_held_out_rows_decide_the_error(gamma):
    task = lk.reacher(gamma)
    weights = task.evaluation_weights
    naive_terms = weights * (task.true_ratio - 1) ** 2
    assert np.sort(naive_terms)[-10:].sum() < 0.01 * task.naive_error

    for features in task.feature_names:
        limit = lk.solve(task, features)
        terms = weights * (limit.ratio - task.true_ratio) ** 2
        # The standard error of a quotient of two sums. It ignores that the rows are stratified.
        deviations = terms - limit.ratio_error / task.naive_error * naive_terms
        assert np.linalg.norm(deviations) / task.naive_error < 0.015, features


def test_reference_ratio_gives_the_true_ratio_on_the_held_out_rows():
    task = lk.reacher(0.8, target_noise=0.1, behaviour_noise=0.2)
    observations, actions, steps, *_ = task.dataset.pairs(task.evaluation_rows)
    ratio = task.reference_ratio(observations, actions, steps)
    assert ratio == approx(task.true_ratio, rel=2e-3, abs=1e-6)
    with pytest.raises(ValueError, match="below 50"):
        task.reference_ratio(observations, actions, 50)

    # It is a function of the physical state, and stays finite far from the data.
    far = task.reference_ratio(observations[:5], actions[:5] + 100, 3)
    assert far.tolist() == [0] * 5


def test_a_part_of_the_log_has_equal_shares_of_the_policies_and_the_same_truth():
    whole = lk.reacher()
    part = lk.reacher(n_episodes=200)
    assert len(part.episodes) == 200
    residual_sizes = [
        np.std(episode["actions"] - part.policy.mean(episode["observations"][:-1]))
        for episode in part.episodes
    ]
    assert np.sum(np.array(residual_sizes) < 0.14) == 100
    assert part.true_ratio == approx(whole.true_ratio, rel=1e-4, abs=1e-6)
    assert part.true_value == whole.true_value
    assert lk.solve(part).ratio_error > lk.solve(whole).ratio_error
    assert len(lk.reacher(behaviour_noise=0.2).episodes) == 1000


def test_the_choices_stay_with_the_task():
    task = lk.reacher(0.5, 100, target_noise=0.1, behaviour_noise=[0.2])
    assert task.name == "Reacher, n_episodes = 100, target_noise = 0.1, behaviour_noise = 0.2"
    assert lk.reacher(0.5, 2000, np.float32(0.05), [0.2, 0.1]).name == "Reacher"
    for same in (pickle.loads(pickle.dumps(task)), task.at(1).at(0.5)):
        assert same.name == task.name
        assert lk.solve(same).ratio_error == lk.solve(task).ratio_error

    observations, actions, rewards = (
        np.array([episode[name] for episode in task.episodes])
        for name in ("observations", "actions", "rewards")
    )
    residuals = actions - task.policy.mean(observations[:, :-1])
    weights = baselines.history_weights(residuals, 0.1, (0.2,))
    _, weighted = baselines.importance_sampling(weights, rewards, task.gamma)
    assert weighted == approx(task.true_value, rel=0.2)


@pytest.mark.usefixtures("brief_fitting")
def test_evaluate_uses_the_chosen_log_and_policy():
    task = lk.reacher(0.9, 300, target_noise=0.1, behaviour_noise=0.1)
    report = lk.evaluate(task, progress=False)
    assert len(report.weights) == 300 * HORIZON
    assert report.true_return == task.true_return
    for name, estimate in report.estimates.items():
        assert estimate == approx(task.true_return, rel=0.08), name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target_noise": 0.2}, "target_noise must be 0.05 or 0.1, not 0.2"),
        ({"target_noise": None}, "0.05 or 0.1"),
        *[
            ({"behaviour_noise": bad}, r"must be 0.1, 0.2 or \(0.1, 0.2\)")
            for bad in (0.05, (), (0.1, 0.1), (0.1, 0.3), "0.1", np.nan)
        ],
        ({"n_episodes": 2001}, "n_episodes must be a whole number from 2 to 2,000"),
        ({"n_episodes": 1.5}, "from 2 to 2,000"),
        ({"n_episodes": 1001, "behaviour_noise": 0.1}, "from 2 to 1,000"),
    ],
)
def test_another_choice_gets_a_list_of_the_possible_ones(arguments, message):
    with pytest.raises(ValueError, match=message):
        lk.reacher(**arguments)


def test_asking_a_log_for_a_dataset_says_what_to_do():
    task = lk.reacher(n_episodes=2)
    with pytest.raises(TypeError, match="n_episodes"):
        task.dataset(100)
    logged = lk.logged_task(task.episodes, task.policy, 0.9, horizon=HORIZON)
    with pytest.raises(TypeError, match="fewer episodes"):
        logged.dataset(100)


@pytest.mark.parametrize("features", ["inverse_model", "tailored"])
@pytest.mark.parametrize(("target", "behaviour"), CHOICES)
def test_no_method_diverges_at_its_defaults(target, behaviour, features):
    task = lk.reacher(0.5, target_noise=target, behaviour_noise=behaviour)
    for method in ("gradientdice", "gendice", "dualdice", "bestdice"):
        run = lk.learn(task, method, features, points=2)
        assert run.scores("final").max() < task.naive_error, method
