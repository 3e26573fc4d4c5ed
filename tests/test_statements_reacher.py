"""What notebooks 06 and 07 say about their results. tests/statements.py explains how."""

import numpy as np
import pytest
from pytest import approx

import labkit as lk
from labkit.lessons import baselines
from tests.statements import ends, figures, quoting, run_notebook, series

says_06 = quoting(6)
says_07 = quoting(7)

METHODS = ["GradientDICE", "GenDICE", "DualDICE"]
# A curve has reached its limit if it ends within this share of the naive error above it.
AT_THE_LIMIT = 0.05


@pytest.fixture(scope="module")
def notebook_06():
    return run_notebook(6)


def early_share(gamma):
    """Return the percentage of the weight on steps 0 to 9, from the arm panel's headline."""
    return figures(lk.ui.arm_panel(gamma))[-1]


def episode_ratios(episode):
    """Return the ratios that the arm panel shows for an episode at γ = 1."""
    return lk.ui.arm_panel(1, episode).frame.charts[1].marks[-1].z


def test_06_the_weights_of_an_episode():
    says_06('`"two thirds"`', 60 < early_share(0.9) < 70)
    says_06("get a fifth", early_share(1) == approx(20, abs=2))
    share = early_share(0.5)
    says_06("take all the weight", share == approx(100, abs=3))
    says_06("a little above 100%", share > 100)
    says_06("Some ratios on the right are below zero", episode_ratios(0).min() < 0)
    ratios = [episode_ratios(episode) for episode in range(6)]
    says_06("a low ratio at almost every step", np.quantile(ratios, 0.8, axis=1).min() < 0.5)


def test_06_what_the_ratio_looks_like():
    panel = lk.ui.anatomy_panel()
    beyond_4_sigma = series(panel, 0, "learned")[8:]  # there is a point for each half σ
    says_06("Almost no weight is left at a residual of 4σ", abs(beyond_4_sigma).max() < 0.05)

    row_share, learned_share, reference_share = figures(panel)[-3:]
    says_06("about a quarter of the log", 22 < row_share < 28)
    says_06("over 80% of the weight", min(learned_share, reference_share) > 80)

    by_step = series(panel, 1, "learned")
    fall_in_ten_steps = by_step[10:15].sum() / by_step[:5].sum()
    says_06("falls with the step, as", fall_in_ten_steps == approx(0.9**10, rel=0.2))

    ratio_map = lk.ui.anatomy_panel(1).frame.charts[2].marks[0].z  # [corrections, steps]
    late = ratio_map[:, -8:]
    says_06("only late steps with a small correction", late[0].min() > 1)
    says_06("only late steps with a small correction", np.nanmax(late[4:]) < 0.3)


def test_06_the_limit(notebook_06):
    task = notebook_06.task
    limit = notebook_06.limit
    naive_value_error = abs(task.naive_value / task.true_value - 1)
    says_06("Its error is more than 20%", naive_value_error > 0.2)
    says_06("| 26 |", len(limit.weights) == 26)
    says_06("| 145 |", len(lk.solve(task, "linear").weights) == 145)
    says_06("within 1% of the true value", limit.value == approx(task.true_value, rel=0.01))
    says_06("less than half the naive one", limit.ratio_error < task.naive_error / 2)

    with_peak = lk.solve(task, features=notebook_06.peak)
    peak_value_error = abs(with_peak.value / task.true_value - 1)
    says_06("much larger than with the tailored", with_peak.ratio_error > 1.5 * limit.ratio_error)
    says_06("its value is worse than the naive value", peak_value_error > naive_value_error)


def test_06_a_ridge_shrinks_the_value():
    task = lk.reacher(0.8)
    value = lk.solve(task, ridge=0.1).value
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
    tailored = final_errors(panel)
    says_06("GradientDICE reaches its limit. Its", optimisation_error(tailored) < AT_THE_LIMIT)
    value_gap = abs(series(panel, 2, "GradientDICE") - task.true_value).mean()
    naive_gap = abs(task.naive_value - task.true_value)
    says_06("much nearer to the true value", value_gap < naive_gap / 2)

    says_06("DualDICE does almost as well", tailored["DualDICE"] < 0.45)
    for rate in 4.0 ** -np.arange(3, 7):
        run = lk.learn(task, "dualdice", lr=rate, critic_lr=rate, seeds=2)
        error = run.scores("final").mean() / task.naive_error
        says_06("but only because its critic's rate", error > 0.7)

    fourier = final_errors(lk.ui.reacher_panel(features="linear"))
    extra_approximation = fourier["limit"] - tailored["limit"]
    extra_optimisation = optimisation_error(fourier) - optimisation_error(tailored)
    says_06("Most of the extra error is optim", 0 < 2 * extra_approximation < extra_optimisation)

    slowest = ends(lk.ui.reacher_panel(lr=2**-13), METHODS)
    says_06("all three methods learn little", slowest.min() > 0.6)
    fastest = ends(lk.ui.reacher_panel(lr=2**-2), METHODS)
    says_06("all three diverge", np.isinf(fastest).all())

    undiscounted = final_errors(lk.ui.reacher_panel(gamma=1))
    says_06("reaches its limit, and", optimisation_error(undiscounted) < AT_THE_LIMIT)
    says_06("DualDICE ends worse than the naive estimate", undiscounted["DualDICE"] > 1)


def test_07_the_training_loop():
    notebook = run_notebook(7)
    task = notebook.task
    error = np.mean((notebook.learned_ratio - task.true_ratio) ** 2)
    says_07("below two thirds of the naive one", error < 2 / 3 * task.naive_error)


def test_07_the_default_recipe():
    (error,) = ends(lk.ui.neural_panel(), ["GradientDICE"])
    says_07("default settings,** the ratio error falls below half the naive one", error < 0.5)


def test_07_the_authors_recipe():
    panel = lk.ui.neural_panel(recipe="paper")
    says_07('`"about naive"`', ends(panel, ["GradientDICE"]) == approx(1, abs=0.03))
    spread = series(panel, 2, "GradientDICE").std()
    says_07("a horizontal band", spread < 0.3 * lk.reacher().true_ratio.std())


def test_07_the_stored_runs_of_the_default_recipe():
    runs = lk.reproduce.stored().select(recipe="default")
    (dualdice,) = runs.select(method="dualdice", gamma=1)
    says_07("falls to almost zero", abs(dualdice.ratio.mean()) < 0.05)

    for run in runs.select(gamma=0.9):
        says_07("the value error falls below 10%", np.median(run.value_error[:, -1]) < 0.1)
        error = np.median(run.scores("final")) / run.truth.naive_error
        says_07("10%, and the ratio error falls below half", error < 0.5)

    for run in runs:
        closed_form = lk.solve(lk.reacher(run.truth.gamma))
        lead = (closed_form.ratio_error - np.median(run.scores("final"))) / run.truth.naive_error
        says_07("None is better than the closed form by more than 0.01", lead <= 0.01)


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
    default_without_dualdice = [8, 9, 11]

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
    gaps = ratio_errors[default_without_dualdice] - ratio_errors[closed_form]
    says_07("all get within 0.02 of the closed form's", gaps.round(2).max() <= 0.02)


def test_07_least_squares_q_is_the_closed_form():
    task = lk.reacher(0.9)
    least_squares = baselines.least_squares_q(task, "tailored")
    closed_form = lk.solve(task, ridge=0).value
    says_07("they give the same number", least_squares == approx(closed_form, rel=1e-4))
