"""What notebooks 08 and 09 say about their results. support/statements.py explains how.

Each notebook's own cells run once, and the tests look at the variables that they set.
"""

import itertools

import numpy as np
import pytest
from pytest import approx

import labkit as lk
from tests.support.statements import ends, figures, quoting, suggested, variables_of

says_08 = quoting(8)
says_09 = quoting(9)


@pytest.fixture(scope="module")
def notebook_08():
    return variables_of(8)


@pytest.fixture(scope="module")
def notebook_09():
    return variables_of(9)


def test_08_the_machine(notebook_08):
    machine = notebook_08.machine
    says_08("Pair 0 has the largest ratio", machine.true_ratio.argmax() == 0)
    says_08("ratio, near 5", round(machine.true_ratio[0]) == 5)
    says_08("about 2.3 a day", round(machine.true_value, 1) == 2.3)
    says_08("the mean reward in the data is negative", machine.naive_value < 0)


def test_08_a_log_of_frozen_lake(notebook_08):
    low, high = lk.evaluate(notebook_08.lake_task).interval
    exact = notebook_08.exact_return(notebook_08.target)
    says_08("The interval contains the exact answer", low < exact < high)


def test_08_ranking_policies(notebook_08):
    policies = notebook_08.policies
    ranking = lk.compare(notebook_08.episodes, policies, gamma=0.9)
    exact = {name: notebook_08.exact_return(policy) for name, policy in policies.items()}
    exact_order = sorted(exact, key=exact.get, reverse=True)
    says_08("the whole order is right", ranking.order == exact_order)

    better = ranking.reports["ε = 0.2"]
    worse = ranking.reports["ε = 0.25"]
    says_08("will overlap", better.interval[0] < worse.interval[1])
    _, smallest_lead, _ = ranking.difference("ε = 0.2", "ε = 0.25")
    says_08("ε = 0.25 is *clear*", smallest_lead > 0)
    says_08("ε = 0.25 is *clear*", not better.warnings and not worse.warnings)


def test_08_poor_coverage(notebook_08):
    report = lk.evaluate(notebook_08.poor_task)
    exact = notebook_08.exact_return(notebook_08.target)
    says_08("about half the true return or less", report.expected_return < 0.6 * exact)
    says_08("The warning says that pairs are missing", "The policy goes where" in repr(report))
    low, high = report.interval
    says_08("almost everything from 0 to 1", low < 0.01 and high > 0.95)


def test_08_where_the_log_lacks_data(notebook_08):
    def crosses(panel):
        """Return the state and action of each cross."""
        data = panel.frame.charts[1].marks[-1].data
        return set(zip(data["x"], data["y"], strict=True))

    whole = lk.ui.coverage_panel(notebook_08.lake_model, notebook_08.poor_log)
    says_08("The log never goes left or up", {action for _, action in crosses(whole)} == {0, 3})
    says_08("in more than 80% of its steps", figures(whole)[-1] > 80)
    more = crosses(suggested(8, notebook_08)("Only 100 steps")) - crosses(whole)
    says_08("More crosses appear, in cells far from the start", min(more)[0] > 1)


def test_08_the_pendulums_estimate(notebook_08):
    report = notebook_08.pendulum_report
    episodes = notebook_08.calm_episodes
    truth = np.mean([notebook_08.discounted_return(episode, 0.95) for episode in episodes])
    error = abs(report.expected_return - truth)
    naive_error = abs(report.naive_return - truth)
    says_08("much nearer to this result than the behaviour return", error < naive_error / 3)


def test_08_the_three_methods_on_the_pendulum(notebook_08):
    report = notebook_08.pendulum_report
    panel = lk.ui.panel(notebook_08.pendulum_task)
    says_08("the panel reports no return for them", repr(panel).count("has not converged") == 3)
    final_returns = ends(panel, ["GradientDICE", "GenDICE", "DualDICE"])
    gaps = abs(np.array(final_returns) - report.expected_return)
    naive_gap = abs(report.naive_return - report.expected_return)
    says_08("further from it than the behaviour return is", (gaps > naive_gap).all())


def test_08_learn_on_a_continuous_log_is_unchecked(notebook_08):
    task = notebook_08.pendulum_task
    run = lk.learn(task, "gradientdice", steps=10)
    says_08("and its summary says so", "lk.evaluate" in repr(run))
    says_08("gap to the closed-form value", "gap to the closed-form value" in repr(run))
    gap = abs(run.value - lk.solve(task).value)
    says_08("the value that `lk.solve` gives", run.ratio_error == approx(gap))


def test_08_a_csv_file(notebook_08):
    report = lk.evaluate(notebook_08.factory_task)
    exact = notebook_08.machine.true_return
    says_08("within 2% of the exact return", report.expected_return == approx(exact, rel=0.02))
    says_08("nothing terminates, and each episode is cut", "0 ended, 200 cut" in report.reading)
    says_08("200 rows were dropped", "200 rows dropped" in report.reading)
    with pytest.raises(ValueError) as error:
        lk.logged_task(notebook_08.table, notebook_08.careful_policy, gamma=0.9)
    says_08("lists the columns that it found", "unit, day, condition" in str(error.value))
    says_08("line that you can paste", "columns={" in str(error.value))


def test_08_a_large_error_is_printed_in_full(notebook_08, capsys):
    notebook_08.print_mean_return([{"rewards": [0]}, {"rewards": [170]}], 0.9, decimals=0)
    assert capsys.readouterr().out.endswith("85 ± 120\n")


def test_09_a_large_error_is_printed_in_full(notebook_09):
    assert notebook_09.describe(np.array([0, 170])).endswith("85 ± 120")


def test_09_the_quick_estimate_misses(notebook_09):
    low, high = notebook_09.quick_report.interval
    truth = notebook_09.pendulum_returns.mean()
    says_09("The true return is far outside the interval", low - truth > (high - low) / 2)


def test_09_the_checked_interval_contains_the_true_return(notebook_09):
    report = notebook_09.checked_report
    low, high = report.interval
    truth = notebook_09.pendulum_returns.mean()
    says_09("and the interval contains the true return", low < truth < high)
    says_09("the three families agree", len(report.families) == 3 and not report.warnings)
    says_09("it is outside this interval", notebook_09.quick_report.expected_return > high)


def test_09_the_model_exposes_an_error_that_the_others_share(notebook_09):
    report = notebook_09.wild_report
    truth = notebook_09.pendulum_returns.mean()
    errors = {name: each.expected_return / truth - 1 for name, each in report.families.items()}
    smaller_error = min(errors["GradientDICE"], errors["fitted Q"])  # the returns are negative
    says_09("are both far too low", smaller_error > 0.3)
    says_09("The dynamics model is much nearer", abs(errors["dynamics model"]) < smaller_error / 2)
    says_09("a warning that names each figure", "families of estimators disagree" in repr(report))
    says_09("have little weight", report.families["dynamics model"].weight > 0.75)

    def share_upright(log):
        return np.mean([np.array(episode["observations"])[:, 0] > 0.85 for episode in log])

    calm = notebook_09.run_episodes("Pendulum-v1", notebook_09.pendulum_policy(0.2), 20, 200)
    says_09("for less than half of the time", share_upright(notebook_09.wild_log) < 0.5)
    says_09("stays there for most of the time", share_upright(calm) > 0.5)


def test_09_agreement_is_not_proof(notebook_09):
    report = notebook_09.car_report
    left_valley = [episode["terminations"][-1] for episode in notebook_09.car_log]
    says_09("it never leaves the valley in this log", not any(left_valley))
    estimates = np.array([*report.estimates.values(), *report.interval])
    says_09("three families agree exactly", len(report.families) == 3 and estimates == approx(-100))
    says_09("they are all wrong", notebook_09.car_returns.mean() > -80)
    says_09("A method can only warn you", "Every logged step" in repr(report))


def test_09_choosing_a_policy(notebook_09):
    ranking = notebook_09.ranking
    returns = notebook_09.pole_returns
    almost_the_same = {"ε = 0.6", "ε = 0.602"}
    ties = [set(pair) for pair in ranking.ties]
    says_09("For ε = 0.6 and ε = 0.602, the ranking cannot show", ties == [almost_the_same])

    for better, worse in itertools.pairwise(ranking.order):
        lead = returns[better].mean() - returns[worse].mean()
        standard_error = returns[better].std() / np.sqrt(len(returns[better]))
        if {better, worse} == almost_the_same:
            says_09("400 rollouts cannot show it either", abs(lead) < 3 * standard_error)
        else:
            says_09("The rollouts confirm each lead", lead > 3 * standard_error)
