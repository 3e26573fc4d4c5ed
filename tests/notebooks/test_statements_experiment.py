"""What notebook 10 says about its results. support/statements.py explains how."""

import contextlib

import numpy as np
import pytest
from scipy import stats

import labkit as lk
from tests.support.statements import ends, figures, quoting, run_notebook, seeded, series, suggested

says = quoting(10)
METHODS = ("GradientDICE", "cheap_critic")


@pytest.fixture(scope="module", params=[0, 10_000, 20_000])
def notebook(request, tmp_path_factory):
    """The notebook's variables, with the seeds that it shows and with two other sets."""
    with seeded(request.param), contextlib.chdir(tmp_path_factory.mktemp("experiment")):
        yield run_notebook(10)


def interval(baseline_scores, variant_scores):
    return stats.ttest_rel(variant_scores, baseline_scores).confidence_interval()


def test_a_cost_of_one_is_gradientdice(notebook):
    variant = lk.learn(notebook.chain, notebook.cheap_critic, cost=1)
    same = np.allclose(variant.critic, lk.learn(notebook.chain, "gradientdice").critic)
    says("it must give GradientDICE's ratios and critic", same)


def test_the_panels_winner_depends_on_the_rate(notebook):
    button = suggested(10, notebook)
    baseline, variant = ends(notebook.cost_panel(), METHODS)
    says("less than a third of GradientDICE's error", variant < baseline / 3)
    fast_baseline, fast_variant = ends(button("Learning rate 0.125"), METHODS)
    says("Now GradientDICE ends with the smaller error", fast_baseline < fast_variant)
    says("This rate is too large for the variant", fast_variant > 2 * variant)
    _, costly = ends(button("Cost 2"), METHODS)
    says("A larger cost makes learning slower", costly > baseline)


def test_the_tuned_variant_loses_twice_and_is_close_once(notebook):
    scores = {gamma: [run.scores() for run in runs] for gamma, runs in notebook.runs.items()}
    says("The variant loses at γ = 0.1", interval(*scores[0.1]).low > 0)
    says("and at γ = 0.5", interval(*scores[0.5]).low > 0)
    baseline, variant = np.mean(scores[0.9], axis=1)
    says("less than 10% apart", variant == pytest.approx(baseline, rel=0.1))
    tuned_rate = notebook.runs[0.9][0].settings["lr"]
    says("learning rate was too small for GradientDICE", tuned_rate > 2 / 32)
    assert lk.exercises.check("10a", 0)


def test_fixed_data_gives_the_same_result(notebook):
    scores = notebook.data_scores
    loses = interval(*scores[0.1]).low > 0 and interval(*scores[0.5]).low > 0
    says("Again the variant loses at the two smaller discounts", loses)
    baseline, variant = np.mean(scores[0.9], axis=1)
    says("is close to GradientDICE at γ = 0.9", variant == pytest.approx(baseline, rel=0.1))


def test_the_exported_pdf_has_truetype_fonts(notebook):
    with open("experiment.pdf", "rb") as file:
        pdf = file.read()
    says("chooses TrueType fonts", b"/FontFile2" in pdf and b"/Type3" not in pdf)


@pytest.mark.parametrize("notebook", [0], indirect=True)
def test_the_last_tables_calls_run(notebook):
    variables = vars(notebook) | {"task": notebook.chain}
    variables["grid"] = lk.sweep(notebook.chain, "gradientdice", steps=10)
    calls = [
        "lk.sweep(task, cheap_critic, cost=[0.25, 1, 4], lr=RATES).plot()",
        'grid.best(by="value")',
        'lk.learn(task, cheap_critic, optimizer="adam", lr=1 / 256)',
        "lk.paper.scoreboard(lk.paper.protocol(methods=METHODS))",
        "lk.ui.panel(lk.reacher(), methods=METHODS)",
    ]
    for call in calls:
        says(call, repr(eval(call, variables)))


def error_sources(panel):
    _, data, learning = figures(panel.frame.notes[0])
    return data, learning


def test_the_data_panel(seeds):
    button = suggested(10)
    panel = lk.ui.data_panel()
    data, learning = error_sources(panel)
    says("most of the error comes from the data", data > 2 * learning)
    errors = series(panel, 0, "GradientDICE")
    says("The run is best early, and then gets worse", errors[:30].min() < errors[-1] / 2)
    (band,) = [mark.band for mark in panel.frame.charts[1].marks if mark.band is not None]
    medians = series(panel, 1, "the limit, median of 11 datasets")
    says("This dataset is worse than most", data > medians[1] and data > band[1][1] / 2)
    slope = np.polyfit(np.arange(4), np.log10(medians[1:]), 1)[0]
    says("gives about a tenth of the error", slope == pytest.approx(-1, abs=0.15))

    data, learning = error_sources(button("n = 100,000"))
    says("the limit is almost exact", data < 0.005)
    says("most of the error comes from the learning", learning > 2 * data)

    _, _, skewed, _, skewed_naive = figures(repr(button("n = 3,000, and skew 64")).replace(",", ""))
    _, _, even, _, naive = figures(repr(lk.ui.data_panel(n=3000)).replace(",", ""))
    says("even as a fraction of the naive error", skewed / skewed_naive > 10 * even / naive)
    state_occupancy = lk.boyan_chain(0.5).occupancy.sum(axis=1)
    says("spends the most time in state 0", state_occupancy.argmax() == 0)
    says("and the panel says so", "The data lacks" in button("n = 30").status.value)
