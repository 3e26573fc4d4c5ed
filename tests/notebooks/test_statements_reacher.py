"""What notebooks 06 and 07 say about their results. support/statements.py explains how."""

import numpy as np
import pytest
from pytest import approx

import labkit as lk
from labkit.course.nb06_reacher.ratio_panels import ERROR_LABEL
from labkit.course.nb07_networks import baselines
from labkit.tasks.reacher import reference
from tests.support.statements import ends, figures, quoting, series, suggested, variables_of

says_06 = quoting(6)
says_07 = quoting(7)
button_06 = suggested(6)
button_07 = suggested(7)

METHODS = ["GradientDICE", "GenDICE", "DualDICE"]
# A curve has reached its limit if it ends within this share of the naive error above it.
AT_THE_LIMIT = 0.05


@pytest.fixture(scope="module")
def notebook_06():
    return variables_of(6)


@pytest.fixture(scope="module")
def notebook_07():
    return variables_of(7)


def early_share(gamma):
    """Return the percentage of the weight on steps 0 to 9, from the arm panel's headline."""
    return figures(lk.ui.arm_panel(gamma))[-1]


def episode_ratios(episode):
    """Return the ratios that the arm panel shows for an episode at γ = 1."""
    return lk.ui.arm_panel(1, episode).frame.charts[1].marks[-1].z


def test_06_the_weights_of_an_episode():
    says_06('`"two thirds"`', 60 < early_share(0.9) < 70)
    says_06("get about a fifth", early_share(1) == approx(20, abs=2))
    share = figures(button_06("γ = 0.5"))[-1]
    says_06("take all the weight", share == approx(100, abs=3))
    says_06("a little above 100%", share > 100)
    says_06("Some ratios on the right are a little below zero", episode_ratios(0).min() < 0)
    ratios = episode_ratios(button_06("Another episode").values["episode"])
    says_06("a low ratio at almost every step", np.quantile(ratios, 0.8) < 0.5)


def relative_error(limit):
    return limit.ratio_error / limit.truth.naive_error


def the_map(panel):
    """Return the cells of the anatomy panel's map, as [corrections, pairs of steps]."""
    return panel.frame.charts[2].marks[0].z


def test_06_what_the_ratio_looks_like():
    panel = lk.ui.anatomy_panel(shown="reference")
    beyond_4_sigma = series(panel, 0, "reference")[8:]  # there is a point for each half σ
    says_06("Almost no weight is left at a residual of 4σ", abs(beyond_4_sigma).max() < 0.05)

    row_share, learned_share, reference_share = figures(panel.frame.notes[0])[-3:]
    says_06("about a quarter of the log", 22 < row_share < 28)
    says_06("over 80% of the weight", min(learned_share, reference_share) > 80)

    by_step = series(panel, 1, "reference")
    fall_in_ten_steps = by_step[10:15].sum() / by_step[:5].sum()
    says_06("falls with the step, as", fall_in_ten_steps == approx(0.9**10, rel=0.2))

    panel = button_06("γ = 1")
    says_06(
        "grey curve in the middle is flat", series(panel, 1, "reference") == approx(1, abs=0.15)
    )
    says_06("the colour of the map still varies", the_map(panel)[0, -8:].min() > 2)
    task = lk.reacher(1)
    pairs = task.dataset.pairs(task.evaluation_rows)
    late_weights = task.evaluation_weights * task.true_ratio * (pairs.steps >= 34)
    small_share = np.average(np.linalg.norm(pairs.means, axis=1) < 0.08, weights=late_weights)
    says_06("small correction get nearly all the weight", small_share > 0.9)


def test_06_the_limit(notebook_06):
    task = notebook_06.task
    limit = notebook_06.limit
    naive_value_error = abs(task.naive_value / task.true_value - 1)
    says_06("Its error is more than 20%", naive_value_error > 0.2)
    says_06("| 21 |", len(limit.weights) == 21)
    says_06("| 26 |", len(lk.solve(task, "tailored").weights) == 26)
    says_06("| 145 |", len(lk.solve(task, "linear").weights) == 145)
    says_06("within 1% of the true value", limit.value == approx(task.true_value, rel=0.01))
    says_06("about a fifth of the naive one", relative_error(limit) == approx(0.2, abs=0.03))
    says_06("on 25,000 *held-out* steps", len(task.evaluation_rows) == 25_000)
    says_06("each held-out step counts", notebook_06.ratio_error == approx(limit.ratio_error))
    weighted_rewards = notebook_06.logged_ratios * task.dataset.logged_rewards
    says_06(
        "the first rows are the log's", weighted_rewards.mean() == approx(limit.value, rel=1e-4)
    )

    with_peak = lk.solve(task, features=notebook_06.peak)
    peak_value_error = abs(with_peak.value / task.true_value - 1)
    says_06("almost as large as the naive one", 0.85 < relative_error(with_peak) < 1)
    says_06("its value is worse than the naive value", peak_value_error > naive_value_error)
    by_step = series(lk.ui.anatomy_panel(features=notebook_06.peak), 1, "learned")
    says_06("the blue curve stays flat", by_step == approx(1, abs=0.3))


def test_06_the_floor():
    floors = []
    for task in (lk.reacher(0.9), lk.reacher(1)):
        dataset = task.dataset
        pairs = dataset.pairs(task.evaluation_rows)
        logits = dataset.arrays["held_out_second_logits"]
        second = reference.ratio(logits, pairs, dataset.noises, task.gamma)
        floors.append(task.error(second) / task.naive_error)
    says_06("about 0.02 at γ = 0.9, and 0.04 at γ = 1", floors == approx([0.02, 0.04], abs=0.008))


def test_06_where_the_ratio_is_wrong():
    tailored = lk.ui.anatomy_panel(features="tailored")
    error = the_map(tailored).sum()
    limit = lk.solve(lk.reacher(), "tailored")
    says_06("the cells add up to the number", error == approx(relative_error(limit)))
    says_06("the error is more than half the naive one", error > 0.5)
    for chart, bins in ((0, slice(6)), (1, slice(1, 20))):  # where the mean ratio is not tiny
        learned, true, typical_error = (
            series(tailored, chart, label)[bins] for label in ("learned", "reference", ERROR_LABEL)
        )
        says_06("blue curves are close to the grey", abs(learned - true).sum() < 0.25 * true.sum())
        says_06("the typical error is larger than the mean ratio", all(typical_error > true))

    cells = the_map(button_06("The inverse model"))
    says_06("less than a third of what it was", cells.sum() < error / 3)
    says_06("still in the first ten steps", cells[:, :5].sum() > cells.sum() / 2)
    cells = the_map(button_06("The inverse model at γ = 1"))
    says_06("moves to late steps with a small correction", cells[:2, 10:].sum() > cells.sum() / 2)


def test_06_the_simulator_agrees(notebook_06):
    gap = abs(notebook_06.values.mean() - notebook_06.task.true_value)
    says_06("agree within two standard errors", gap < 2 * notebook_06.standard_error)
    scores = [notebook_06.score(ratio_at) for ratio_at in notebook_06.ratios.values()]
    says_06("in the same order as the ratio errors", scores == sorted(scores))
    says_06("wrong by about 20%", scores[0] == approx(-notebook_06.task.naive_error, rel=0.2))
    says_06("The naive ratio scores 0", notebook_06.score(lambda s, a, t: t * 0 + 1) == approx(0))


def test_06_a_ridge_shrinks_the_value():
    task = lk.reacher(0.8)
    value = lk.solve(task, ridge=button_06("Ridge 0.1").values["ridge"]).value
    says_06("towards zero by more than a quarter", value / task.true_value < 0.75)


def final_errors(panel):
    """Return the final ratio error ÷ naive of each method, and that of the limit, by name."""
    errors = ends(panel, [*METHODS, "GradientDICE's limit"])
    return dict(zip([*METHODS, "limit"], errors, strict=True))


def optimisation_error(errors):
    return errors["GradientDICE"] - errors["limit"]


def test_06_comparing_the_three_methods(seeds):
    task = lk.reacher(0.8)
    panel = lk.ui.reacher_panel()
    default = final_errors(panel)
    says_06("ends with the lowest error", min(METHODS, key=default.get) == "GradientDICE")
    says_06("a little above its limit", 0 < optimisation_error(default) < 0.1)
    value_gap = abs(series(panel, 2, "GradientDICE") - task.true_value).mean()
    naive_gap = abs(task.naive_value - task.true_value)
    says_06("much nearer to the true value", value_gap < naive_gap / 2)

    says_06("DualDICE also learns", default["DualDICE"] < 0.35)
    for rate in 4.0 ** -np.arange(2, 7):
        run = lk.learn(task, "dualdice", lr=rate, critic_lr=rate, seeds=2)
        error = run.scores("final").mean() / task.naive_error
        says_06("but only because its critic's rate", error > 0.7)

    tailored = final_errors(button_06("Tailored features"))
    says_06("reaches its limit, but", optimisation_error(tailored) < AT_THE_LIMIT)
    says_06("the limit is far higher", tailored["limit"] > 3 * default["limit"])
    extra_optimisation = optimisation_error(tailored) - optimisation_error(default)
    says_06("All the extra error is approximation error", extra_optimisation < 0.01)

    fourier = final_errors(button_06("Random Fourier features"))
    says_06(
        "about as high as with the tail", fourier["limit"] == approx(tailored["limit"], abs=0.06)
    )
    says_06("GradientDICE stops above it", optimisation_error(fourier) > AT_THE_LIMIT)

    slowest = ends(button_06("Smallest rate"), METHODS)
    says_06("all three methods learn little", slowest.min() > 0.6)
    fastest = ends(button_06("Largest rate"), METHODS)
    says_06("all three diverge", np.isinf(fastest).all())

    undiscounted = final_errors(button_06("Average reward"))
    says_06("reaches its limit, and", optimisation_error(undiscounted) < AT_THE_LIMIT)
    says_06("DualDICE ends worse than the naive estimate", undiscounted["DualDICE"] > 1)
    says_06("GenDICE learns slowly", 0.7 < undiscounted["GenDICE"] < 1)
    run = lk.learn(lk.reacher(0.5), "gendice", lr=2**-8, points=2)
    says_06("it would diverge at γ = 0.5", run.diverged.any())


def test_06_changing_the_experiment():
    def limit_error(label):
        return final_errors(button_06(label))["limit"]

    usual = relative_error(lk.solve(lk.reacher(0.8)))
    says_06("more than three times as large", limit_error("50 episodes") > 3 * usual)
    says_06("now worse than the naive estimate", limit_error("20 episodes, tailored") > 1)
    says_06("falls to less than half", limit_error("Target's noise 0.1") < usual / 2)
    noisier = relative_error(lk.solve(lk.reacher(0.8, behaviour_noise=0.2)))
    says_06("0.2 alone, the ratio is far harder", noisier > 1.5 * usual)
    notes = button_06("50 episodes").frame.notes
    says_06("the inverse model has seen the whole log", any("whole log" in note for note in notes))


def test_06_the_effect_of_gamma(notebook_06):
    for method in ("gradientdice", "gendice", "dualdice"):
        runs = sorted(notebook_06.tuned.select(method=method), key=lambda run: run.truth.gamma)
        errors = [run.scores("final").mean() / run.truth.naive_error for run in runs]
        says_06("A larger γ is harder for all three methods", errors == sorted(errors))
    says_06("of three seeds", len(runs[0].ratio) == 3)
    says_06("about 80 at γ = 0.5", lk.reacher(0.5).naive_error == approx(80, rel=0.1))
    says_06("about 15 at γ = 1", lk.reacher(1).naive_error == approx(15, rel=0.1))


def test_07_the_training_loop(notebook_07):
    task = notebook_07.task
    error = task.error(notebook_07.learned_ratio)
    says_07("below two thirds of the naive one", error < 2 / 3 * task.naive_error)


def test_07_the_default_recipe():
    (error,) = ends(lk.ui.neural_panel(), ["GradientDICE"])
    says_07("default settings,** the ratio error falls below half the naive one", error < 0.5)


def test_07_the_authors_recipe():
    panel = button_07("The authors' recipe")
    says_07('`"about naive"`', ends(panel, ["GradientDICE"]) == approx(1, abs=0.03))
    spread = series(panel, 2, "GradientDICE").std()
    says_07("a horizontal band", spread < 0.3 * lk.reacher().true_ratio.std())


def test_07_dualdice_at_gamma_one():
    ratios = series(button_07("DualDICE at γ = 1"), 2, "DualDICE")
    says_07("falls to almost zero", abs(ratios.mean()) < 0.05)


def test_07_the_stored_runs_of_the_default_recipe():
    runs = lk.reproduce.stored().select(recipe="default")
    for run in runs.select(gamma=0.9):
        value_error = run.value_error[:, -1].mean()
        error = run.scores("final").mean() / run.truth.naive_error
        if run.method == "dualdice":
            naive_value_error = abs(run.truth.naive_value / run.truth.value - 1)
            says_07("DualDICE stops at about half", error == approx(0.5, abs=0.05))
            says_07("no better than the naive one", value_error > naive_value_error)
        else:
            says_07("the value error falls below 10%", value_error < 0.1)
            says_07("the ratio error falls below a third", error < 1 / 3)

    for run in runs:
        closed_form = lk.solve(lk.reacher(run.truth.gamma))
        lead = (closed_form.ratio_error - np.median(run.scores("final"))) / run.truth.naive_error
        says_07("better than the closed form by more than 0.01", lead <= 0.01)


def first_figure(entry):
    return np.nan if entry == "–" else figures(entry)[0]


def test_07_the_table_of_estimators():
    rows = []
    for _, *entries in lk.reproduce.comparison().rows:
        rows.append([first_figure(entry) for entry in entries])
    # Each has a row for each estimator, and columns for γ = 0.9 and γ = 1.
    value_errors = np.array(rows)[:, 0::2]  # per cent
    ratio_errors = np.array(rows)[:, 1::2]  # ÷ naive

    naive, per_decision, weighted, least_squares, closed_form = range(5)
    paper_recipe = [5, 6, 7]  # GradientDICE, GenDICE, DualDICE
    default_recipe = [8, 9, 10, 11]  # the same, and BestDICE
    gradientdice, gendice, _, bestdice = default_recipe

    says_07("within 10% of the true value", value_errors[paper_recipe[0], 0] < 10)
    says_07("No method's ratio is better", ratio_errors[paper_recipe].min() >= 0.99)
    says_07(
        "stays about as bad as the naive one",
        value_errors[paper_recipe, 1].min() > 0.85 * value_errors[naive, 1],
    )
    says_07(
        "about as bad as the naive average",
        value_errors[per_decision] == approx(value_errors[naive], rel=0.15),
    )
    says_07(
        "Weighted importance sampling is much better",
        (value_errors[weighted] < value_errors[naive] / 5).all(),
    )
    best_network = value_errors[default_recipe].min(axis=0)
    linear = value_errors[[least_squares, closed_form]]
    says_07("have the best values", (linear <= best_network).all())
    gaps = ratio_errors[[gendice, bestdice]] - ratio_errors[closed_form]
    says_07("get within 0.02 of the closed form's", gaps.round(2).max() <= 0.02)
    for errors in (ratio_errors, value_errors):
        says_07("worse than GenDICE's", errors[gradientdice, 0] > errors[gendice, 0])


def test_07_least_squares_q_is_the_closed_form():
    task = lk.reacher(0.9)
    least_squares = baselines.least_squares_q(task, "inverse_model")
    closed_form = lk.solve(task, ridge=0).value
    says_07("they give the same number", least_squares == approx(closed_form, rel=1e-4))
