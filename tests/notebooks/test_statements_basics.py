"""What notebooks 00 to 03 say is true. support/statements.py explains how the prose is quoted.

A test that takes `seeds` runs on the seeds that the notebook shows, and on two other sets.
"""

import itertools
import re

import numpy as np
import pytest
from pytest import approx
from scipy import optimize

import labkit as lk
from labkit import methods, ui
from labkit.course.nb03_gendice_fails import pitfalls
from tests.support.statements import cells, ends, figures, quoting, seeded, series

PAPER_LABELS = ("GradientDICE", "GenDICE", "DualDICE")
LIMIT_LABEL = "GradientDICE's limit"


def final_errors(panel, labels=PAPER_LABELS):
    """Return the last point of each of these curves in the panel's first chart, by label."""
    return dict(zip(labels, ends(panel, labels), strict=True))


def final_error(panel, label):
    return final_errors(panel, [label])[label]


def key_of_min(values):
    return min(values, key=values.get)


def run_notebook_02():
    """Run the code cells of notebook 02 that open no panel, and return their variables."""
    variables = {}
    for cell in cells(2):
        if cell.cell_type == "code" and "lk.ui" not in cell.source:
            exec(cell.source, variables)
    return variables


def test_shifted_seeds_are_other_seeds():
    def ratio(seed):
        return lk.learn(lk.boyan_chain(), "gradientdice", steps=10, seeds=[seed]).ratio

    with seeded(7):
        shifted = ratio(0)
    assert np.array_equal(shifted, ratio(7))
    assert not np.array_equal(shifted, ratio(0))


def test_00_boyans_chain(seeds):
    says = quoting(0)
    panel = ui.boyan_panel()
    task = lk.boyan_chain(panel.values["gamma"])
    says("the limit is the true ratio", lk.solve(task).ratio == approx(task.true_ratio))
    says("All three fall below the dotted", max(final_errors(panel).values()) < task.naive_error)

    diverged = re.findall(r"(\w+) (\d+) of", repr(ui.boyan_panel(lr=0.125)))
    says("All 30 of GenDICE's runs *diverge*", diverged == [("GenDICE", "30")])

    errors = final_errors(ui.boyan_panel(gamma=1))
    naive_error = lk.boyan_chain(1).naive_error
    says("DualDICE ends with a larger error than the naive", errors["DualDICE"] > naive_error)
    says("while GradientDICE still learns", errors["GradientDICE"] < naive_error / 10)

    errors = final_errors(ui.boyan_panel(gamma=0.9))
    says("Now GenDICE ends with the lowest error", key_of_min(errors) == "GenDICE")


def test_00_reacher(seeds):
    says = quoting(0)
    panel = ui.reacher_panel()
    discounted = lk.reacher(panel.values["gamma"])
    undiscounted = lk.reacher(1)
    says("At γ = 0.8 it is too high", discounted.gamma == 0.8)
    says("The naive value is too high", discounted.naive_value > discounted.true_value)
    says("the naive value is too low", undiscounted.naive_value < undiscounted.true_value)
    for task in (discounted, undiscounted):
        is_close = lk.solve(task).value == approx(task.true_value, rel=0.07)
        says("limit gives a value close to the true one", is_close)

    limit_error = final_error(panel, LIMIT_LABEL)
    says("falls towards the error of its", final_error(panel, "GradientDICE") < limit_error + 0.1)
    says("That error is above 0", limit_error > 0.1)
    says("21 numbers", len(lk.solve(discounted).weights) == 21)
    short_log = ui.reacher_panel(n_episodes=50)
    for method in ("GradientDICE", "GenDICE", "DualDICE"):
        says("all three methods rise", final_error(short_log, method) > final_error(panel, method))


def test_01_the_density_ratio():
    says = quoting(1)
    chain = lk.boyan_chain(0.9)
    ratios = chain.true_ratio.reshape(13, 2)  # [state, action], where action 1 is the long step
    ratios_at_half = chain.at(0.5).true_ratio.reshape(13, 2)
    says('`"falls"`', ratios[12, 1] < ratios_at_half[12, 1])
    says("0.2 for a short step and 1.8", chain.at(0).true_ratio == approx([0.2, 1.8] * 13))
    says("spends most of its time in state 0", chain.occupancy[0].sum() > 0.5)
    says("The long step there has a ratio near 17", round(ratios[0, 1]) == 17)

    _, naive_value, true_value = figures(ui.reweighting_panel(gamma=0.9))
    says("The value is −0.82", true_value == -0.82)
    says("the data's mean reward is −2.69", naive_value == -2.69)
    says("the ratio is still far from 1", lk.boyan_chain(0.9, p_short=0.5).naive_error > 3)


def test_01_the_curse_of_horizon():
    says = quoting(1)
    panel = ui.horizon_panel(horizon=40)
    # The episodes are drawn as one line, with a gap after each episode's 40 points.
    products = series(panel, 0, "product of importance ratios").reshape(40, 41)
    says("A typical product is very small", np.median(products[:, 39]) < 1e-6)

    _, variance_at_10, _ = figures(ui.horizon_panel(horizon=10))
    _, variance_at_40, _ = figures(panel)
    says("variance grows from 140", variance_at_10 == approx(140, rel=0.05))
    says("to about 400 million", variance_at_40 == approx(4e8, rel=0.05))
    says("variance stays below 1", series(panel, 1, "density ratio").max() < 1)

    _, product_variance, ratio_variance = figures(ui.horizon_panel(horizon=40, p_short=0.4))
    says("about 90 times", product_variance / ratio_variance == approx(90, rel=0.06))


def test_01_the_flow_equation():
    says = quoting(1)
    for gamma in (0.1, 0.9):
        errors = series(ui.flow_panel(gamma), 1, "estimate")
        rounding = 1e-14
        says("at most γ times the error", (errors[1:] <= gamma * errors[:-1] + rounding).all())
    says("correct to five decimal places", figures(ui.flow_panel(0.1, rounds=6))[-1] < 5e-6)
    says("The error is still above 0.03", figures(ui.flow_panel(0.9, rounds=6))[-1] > 0.03)


def test_01_the_problems_that_the_exercises_are_checked_on():
    says = quoting(1)
    data_distributions = []
    sizes = set()

    def reweighted_value(d, ratio, rewards):
        data_distributions.append(d)
        return np.sum(d * ratio * rewards)

    def occupancy(P, start, gamma):
        sizes.add(len(P))
        return np.linalg.solve(np.eye(len(P)) - gamma * P.T, (1 - gamma) * start)

    assert lk.exercises.check("1b", reweighted_value).status == "right"
    assert lk.exercises.check("1c", occupancy).status == "right"
    says("in which `d` is not uniform", np.ptp(data_distributions[0]) > 0)
    says("random problems with 5 pairs", sizes == {5})


def test_02_the_maximum_of_the_objective_is_the_loss():
    says = quoting(2)
    rng = np.random.default_rng(0)
    gamma = 0.7
    lam = 1.5
    d = rng.dirichlet(np.ones(4))
    start = rng.dirichlet(np.ones(4))
    P = rng.dirichlet(np.ones(4), size=4)
    ratio = rng.normal(size=4)

    def negated_mean_objective(duals):
        """Return minus the mean of J. The next and first pairs enter J linearly, as means."""
        critic = duals[:-1]
        samples = methods.Sample(
            ratio=ratio,
            f=critic,
            f_next=P @ critic,
            f_first=start @ critic,
            eta=duals[-1],
            gamma=gamma,
            lam=lam,
        )
        return -d @ methods.gradientdice_objective(samples)

    best = optimize.minimize(negated_mean_objective, np.zeros(5), tol=1e-9)
    residual = (1 - gamma) * start + gamma * P.T @ (d * ratio) - d * ratio
    loss = np.sum(residual**2 / d) / 2 + lam / 2 * (d @ ratio - 1) ** 2
    says("is exactly the loss", -best.fun == approx(loss))
    says(r"learns to estimate $\delta / d$", best.x[:-1] == approx(residual / d, abs=1e-4))
    says(r"the mean of $\tau$ minus 1", best.x[-1] == approx(d @ ratio - 1, abs=1e-4))


def test_02_the_algorithm(seeds):
    says = quoting(2)
    notebook = run_notebook_02()
    task = notebook["task"]
    run = notebook["run"]
    mean_errors = run.ratio_error.mean(axis=0)
    says("starts above the naive error", mean_errors[0] > task.naive_error)
    says("falls below 0.05", mean_errors[-1] < 0.05)

    by_hand = lk.learn(task, notebook["by_hand"])
    says("exactly the same runs", np.array_equal(by_hand.ratio, run.ratio))
    says("The results agree", notebook["largest_difference"] < 1e-12)


def test_02_the_three_methods(seeds):
    says = quoting(2)
    errors = final_errors(ui.boyan_panel(gamma=0.1))
    says("At γ = 0.1, with the other controls unchanged", key_of_min(errors) == "DualDICE")

    without_decay = final_error(ui.boyan_panel(lr=0.125), "GradientDICE")
    with_decay = final_error(ui.boyan_panel(lr=0.125, decay=0.75), "GradientDICE")
    says("its error stays near 0.2", round(without_decay, 1) == 0.2)
    says("more than ten times smaller", with_decay < without_decay / 10)

    errors = final_errors(ui.boyan_panel(gamma=1, lam=0))
    naive_error = lk.boyan_chain(1).naive_error
    says("all three methods end with a larger error", min(errors.values()) > naive_error)

    panel = ui.boyan_panel(features="linear")
    error = final_error(panel, "GradientDICE")
    says("stops falling near 0.2", round(error, 1) == 0.2)
    says("close to the error of its limit", error < 1.15 * final_error(panel, LIMIT_LABEL))
    n_weights = lk.boyan_chain().feature_rows("linear").shape[1]
    says("the 26 pairs share 8 weights", n_weights == 8)


def test_02_the_best_rate_for_each_method(seeds):
    says = quoting(2)
    shared = final_errors(ui.boyan_panel())
    tuned = final_errors(ui.boyan_panel(best_rates=True))
    changes = {label: tuned[label] - shared[label] for label in PAPER_LABELS}
    says("GenDICE improves most", key_of_min(changes) == "GenDICE")
    says("GradientDICE still ends with the lowest error", key_of_min(tuned) == "GradientDICE")
    says("final error can be larger than before", max(changes.values()) > 0)


def test_02_a_method_of_your_own(seeds):
    says = quoting(2)
    compared = ["gradientdice", run_notebook_02()["larger_critic"]]
    labels = ["GradientDICE", "larger_critic"]

    gradientdice, larger_critic = ends(ui.boyan_panel(gamma=0.9, methods=compared), labels)
    says("less than a third of GradientDICE's error", larger_critic < gradientdice / 3)

    gradientdice, larger_critic = ends(ui.boyan_panel(gamma=0.1, methods=compared), labels)
    says("the larger critic ends with the larger error", larger_critic > gradientdice)


def test_03_divergences():
    says = quoting(3)
    says("KL is −0.349", "KL = -0.349" in repr(ui.divergence_panel(scale=0.35)))
    says("χ² stays above zero", series(ui.divergence_panel(scale=0.05), 1, "χ²").min() > 0)

    # KL is convex in the scale, so a setting that is lower than its neighbours is the lowest.
    below, lowest, above = [figures(ui.divergence_panel(scale))[1] for scale in (0.3, 0.35, 0.4)]
    says("No setting of the slider gives a KL that low", -0.35 < lowest < min(below, above))


def test_03_gendice_minimises_a_chi_square_divergence():
    says = quoting(3)
    ratio = np.array([0.4, 1.6])  # its mean is 1, so the normalisation penalty is 0
    q = ratio / 2
    p = np.full(2, q.sum() / 2)  # in the one-state example, half of the flow goes to each action
    is_chi_square = pitfalls.loss("gendice", ratio) == approx(pitfalls.chi_square(p, q))
    says("In GenDICE, $q$ is the estimated occupancy", is_chi_square)


def is_convex(label, side, nonlinearity="square", eta=-0.5):
    """Return whether the convexity panel's headline calls this method convex in this chart."""
    headline = repr(ui.convexity_panel(nonlinearity, eta))
    pattern = rf"{label}'s objective is (?P<left>.+?), and its loss is (?P<right>.+?)\."
    sentence = re.search(pattern, headline)
    return sentence[side] == "convex"


def test_03_convexity():
    says = quoting(3)
    says("GenDICE's curve in the left chart is convex", is_convex("GenDICE", "left", eta=0.5))
    says("changes from convex to concave", not is_convex("GenDICE", "left", eta=-0.5))

    for side, nonlinearity in itertools.product(("left", "right"), ("exp", "softplus")):
        says("Neither is convex", not is_convex("GenDICE", side, nonlinearity))
        says("Its curves are always convex", is_convex("GradientDICE", side, nonlinearity))

    for side in ("left", "right"):
        says("Its curves are convex, and equal", is_convex("GenDICE", side, "none"))
    panel = ui.convexity_panel("none")
    gendice_loss = series(panel, 1, "GenDICE")
    negative_z = slice(len(gendice_loss) // 2)
    says("its loss is infinite for a negative ratio", np.isinf(gendice_loss[negative_z]).all())


def test_03_gendice_without_a_nonlinearity(seeds):
    says = quoting(3)
    panel = ui.nonlinearity_panel("none")
    says("All 30 seeds have a negative ratio", panel.frame.notes[0].startswith("30 of 30"))

    none = final_error(panel, "GenDICE")
    softplus = final_error(ui.nonlinearity_panel("softplus"), "GenDICE")
    square = final_error(ui.nonlinearity_panel("square"), "GenDICE")
    says("less than a third of the error of *square*", max(none, softplus) < square / 3)


def test_03_the_spurious_stationary_point(seeds):
    says = quoting(3)
    # The headline gives GenDICE's two final ratios, and then GradientDICE's.
    says("Both methods reach", figures(ui.one_state_panel()) == [1, 1, 1, 1])
    says("second ratio end", figures(ui.one_state_panel(z1=0.5, z2=0))[1] == 0)
    says("GenDICE never moves", figures(ui.one_state_panel(z1=0, z2=0)) == [0, 0, 1, 1])
    sampled = ui.one_state_panel(z1=0, z2=0, gradients="sampled")
    says("Noise does not help", figures(sampled)[:2] == [0, 0])


@pytest.mark.parametrize("z1", [0.1, 1e-4, -1e-8])
def test_03_gendice_escapes_unless_an_output_is_exactly_zero(z1):
    says = quoting(3)
    z, _ = pitfalls.trajectory("gendice", (z1, 0), lr=1 / 16, steps=2000)
    says("An output that is exactly 0 stays at 0", not z[:, 1].any())

    for z2 in (0.1, -1e-4, 1e-8):
        _, ratios = pitfalls.trajectory("gendice", (z1, z2), lr=1 / 16, steps=2000)
        says("neither is exactly 0, GenDICE moves away", pitfalls.escape_time(ratios) < np.inf)


def test_03_escape_times():
    says = quoting(3)
    gendice_times = []
    gradientdice_times = []
    for initial_z in (1e-4, 1e-8, 1e-12):
        _, gendice_time, gradientdice_time = figures(ui.escape_panel(initial_z))
        gendice_times.append(gendice_time)
        gradientdice_times.append(gradientdice_time)
    says("GenDICE needs 148, 300 and 452 steps", gendice_times == [148, 300, 452])
    says("adds only about 150 steps", np.diff(gendice_times) == approx(150, abs=5))
    says("GradientDICE needs 18 each time", gradientdice_times == [18, 18, 18])


def test_03_dualdice_as_gamma_approaches_one(seeds):
    says = quoting(3)

    def final_mean_ratio(gamma):
        return series(ui.dualdice_panel(gamma), 1, "DualDICE")[-1]

    says("its mean ratio is still below 0.1", 0.03 < final_mean_ratio(0.9) < 0.1)
    says(r"DualDICE's solution is now $\tau = 0$", abs(final_mean_ratio(1)) < 0.01)
