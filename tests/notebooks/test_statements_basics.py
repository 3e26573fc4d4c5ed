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
from labkit.course.nb01_density_ratios import baird, horizon_panel
from labkit.course.nb02_boyans_chain import critic_panels, learning_history
from labkit.course.nb02_boyans_chain.learning_panel import TARGET_LABEL
from labkit.course.nb03_gendice_fails import pitfalls
from tests.support.statements import ends, figures, quoting, run_notebook, seeded, series, suggested

PAPER_LABELS = ("GradientDICE", "GenDICE", "DualDICE")
LIMIT_LABEL = "GradientDICE's limit"


@pytest.fixture(autouse=True)
def _forget_the_runs_of_other_seeds():
    yield
    learning_history.record.cache_clear()
    critic_panels._both_paths.cache_clear()


def final_errors(panel, labels=PAPER_LABELS):
    """Return the last point of each of these curves in the panel's first chart, by label."""
    return dict(zip(labels, ends(panel, labels), strict=True))


def final_error(panel, label):
    return final_errors(panel, [label])[label]


def key_of_min(values):
    return min(values, key=values.get)


def notes(panel):
    return " ".join(panel.frame.notes)


def pair_values(panel, label, chart):
    """Return a mark's number for each pair of the chain, as [state, action]. Action 1 is long."""
    return series(panel, chart, label).reshape(13, 2)


def ratios_and_critic(panel, label="GradientDICE"):
    """Return the learning panel's dots, or with `TARGET_LABEL` its bars."""
    return pair_values(panel, label, chart=3), pair_values(panel, label, chart=4)


def test_shifted_seeds_are_other_seeds():
    def ratio(seed):
        return lk.learn(lk.boyan_chain(), "gradientdice", steps=10, seeds=[seed]).ratio

    with seeded(7):
        shifted = ratio(0)
    assert np.array_equal(shifted, ratio(7))
    assert not np.array_equal(shifted, ratio(0))


def test_00_one_run(seeds):
    says = quoting(0)
    button = suggested(0)
    true_ratio = lk.boyan_chain(0.5).true_ratio.reshape(13, 2)
    says("The ratios are small", abs(ratios_and_critic(button("Step 0"))[0]).max() < 0.3)

    ratio, _ = ratios_and_critic(button("Step 5,000"))
    says("Most dots have reached their bars", np.mean(abs(ratio - true_ratio) < 0.4) > 0.6)
    says("The long step in state 0 has the largest ratio", true_ratio[0, 1] == true_ratio.max())
    says("and it is still too low", ratio[0, 1] < 0.9 * true_ratio[0, 1])

    ratio, _ = ratios_and_critic(button("The end"))
    says("The dots are near their bars", abs(ratio - true_ratio).mean() < 0.25)


def test_00_boyans_chain(seeds):
    says = quoting(0)
    button = suggested(0)
    panel = ui.boyan_panel()
    task = lk.boyan_chain(panel.values["gamma"])
    says("the limit is the true ratio", lk.solve(task).ratio == approx(task.true_ratio))
    says("All three fall below the dotted", max(final_errors(panel).values()) < task.naive_error)

    diverged = re.findall(r"(\w+) (\d+) of", repr(button("Learning rate 0.125")))
    says("All 30 of GenDICE's runs *diverge*", diverged == [("GenDICE", "30")])

    errors = final_errors(button("γ = 1"))
    naive_error = lk.boyan_chain(1).naive_error
    says("DualDICE ends with a larger error than the naive", errors["DualDICE"] > naive_error)
    says("while GradientDICE still learns", errors["GradientDICE"] < naive_error / 10)

    errors = final_errors(button("γ = 0.9"))
    says("Now GenDICE ends with the lowest error", key_of_min(errors) == "GenDICE")


def test_00_reacher(seeds):
    says = quoting(0)
    button = suggested(0)
    panel = ui.reacher_panel()
    discounted = lk.reacher(panel.values["gamma"])
    undiscounted = lk.reacher(button("Reacher at γ = 1").values["gamma"])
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
    short_log = button("50 episodes")
    for method in ("GradientDICE", "GenDICE", "DualDICE"):
        says("all three methods rise", final_error(short_log, method) > final_error(panel, method))


def test_01_the_chain():
    says = quoting(1)
    button = suggested(1)
    rewards = lk.boyan_chain().rewards
    says("A step has the reward −3, except in two states", (rewards[2:] == -3).all())
    says("State 1 pays −2", notes(button("State 1")).count("It pays -2,") == 2)
    says("State 0 pays 0", notes(button("State 0")).count("pays 0, and leads to state 0.") == 2)


def test_01_the_density_ratio():
    says = quoting(1)
    button = suggested(1)
    chain = lk.boyan_chain(0.9)
    ratios = chain.true_ratio.reshape(13, 2)  # [state, action], where action 1 is the long step
    ratios_at_half = chain.at(0.5).true_ratio.reshape(13, 2)
    says('`"falls"`', ratios[12, 1] < ratios_at_half[12, 1])
    first_step_only = series(button("γ = 0"), 1, "target policy")
    says("0.2 for a short step and 1.8", first_step_only == approx([0.2, 1.8] * 13))
    says("spends most of its time in state 0", chain.occupancy[0].sum() > 0.5)
    says("The long step there has a ratio near 17", round(ratios[0, 1]) == 17)

    _, naive_value, true_value = figures(button("γ = 0.9"))
    says("The value is −0.82", true_value == -0.82)
    says("the data's mean reward is −2.69", naive_value == -2.69)
    same_policy = series(button("π(short step) = 0.5"), 1, "target policy")
    says("the ratio is still far from 1", np.mean((same_policy - 1) ** 2) > 3)


def test_01_the_curse_of_horizon():
    says = quoting(1)
    button = suggested(1)
    panel = button("Horizon 40")
    # The episodes are drawn as one line, with a gap after each episode's 60 points.
    products = series(panel, 0, "product of importance ratios").reshape(40, 61)
    says("A typical product is very small", np.median(products[:, 39]) < 1e-6)

    _, variance_at_10, _ = figures(ui.horizon_panel(horizon=10))
    _, variance_at_40, _ = figures(panel)
    says("variance grows from 140", variance_at_10 == approx(140, rel=0.05))
    says("to about 400 million", variance_at_40 == approx(4e8, rel=0.05))
    says("variance stays below 1", series(panel, 1, "density ratio").max() < 1)

    product_error = series(panel, 2, horizon_panel.PRODUCT_LABEL)[39]
    says("typically about 70% wrong", product_error == approx(70, abs=5))
    says("its error is under 3%", series(panel, 2, horizon_panel.RATIO_LABEL)[39] < 3)

    _, product_variance, ratio_variance = figures(button("π(short step) = 0.4"))
    says("about 90 times", product_variance / ratio_variance == approx(90, rel=0.06))


def test_01_the_flow_equation():
    says = quoting(1)
    for gamma in (0.1, 0.9):
        errors = series(ui.flow_panel(gamma), 1, "estimate")
        rounding = 1e-14
        says("at most γ times the error", (errors[1:] <= gamma * errors[:-1] + rounding).all())
    button = suggested(1)
    says("correct to five decimal places", figures(button("γ = 0.1 and 6 iterations"))[-1] < 5e-6)
    says("The error is still above 0.03", figures(button("γ = 0.9 and 6 iterations"))[-1] > 0.03)

    panel = button("30 iterations")
    estimate, restart = (pair_values(panel, label, 0) for label in ("estimate", "restart"))
    is_there = estimate == approx(pair_values(panel, "true occupancy", 0), abs=1e-5)
    says("Every estimate has reached its grey bar", is_there)
    inflow = (estimate - restart).sum(axis=1)
    says("State 12 has no inflow", inflow[12] == approx(0))
    says("state 0 has the most", inflow.argmax() == 0)


def test_01_bairds_star(seeds):
    says = quoting(1)
    button = suggested(1)

    def errors(panel):
        """Return TD's errors with the per-step ratio, the true ratio and the learned ratio."""
        return [np.nan_to_num(series(panel, 1, label), nan=np.inf) for label in baird.STYLES]

    task = baird.star(0.99)
    says("the data has all seven states equally often", task.sampling.sum(axis=1) == approx(1 / 7))
    says("the target policy is almost always there", task.occupancy[6].sum() > 0.99)
    per_step, true, learned = errors(ui.baird_panel())
    says("With the per-step ratio, TD diverges", per_step[-1] > 1e6)
    says("With the density ratio, TD converges", true[-1] < 1e-3)
    says("That works too", learned[-1] < true[0] / 100)

    slower, _, _ = errors(button("A small learning rate"))
    says("diverges later", np.argmax(slower > 1e3) > np.argmax(per_step > 1e3))
    says("but it still diverges", slower[-1] > 1e6)
    says("Now all three converge", max(each[-1] for each in errors(button("γ = 0.5"))) < 1e-3)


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
    notebook = run_notebook(2)
    built_in = lk.learn(notebook.task, "gradientdice")
    says("These five lines define GradientDICE", np.array_equal(built_in.ratio, notebook.run.ratio))
    says("The results agree", notebook.largest_difference < 1e-12)


def test_02_watch_it_learn(seeds):
    says = quoting(2)
    button = suggested(2)
    ratio, critic = ratios_and_critic(ui.learning_panel(step=1000))
    share_positive = np.mean(critic[:, 1] > 0)
    says("At step 1,000, the critic is positive for most long steps", share_positive > 0.7)
    later_ratio, _ = ratios_and_critic(ui.learning_panel(step=1500))
    says("their ratios are rising", np.mean(later_ratio[:, 1] > ratio[:, 1]) > 0.7)

    panel = button("Step 0")
    _, critic = ratios_and_critic(panel)
    _, target = ratios_and_critic(panel, TARGET_LABEL)
    first_size = target[:, 1].mean()
    says("That is large for the long steps", first_size > 0.7)
    says("The critic does not know this yet", abs(critic[:, 1].mean()) < 0.15)

    panel = button("The end")
    true_ratio, target = ratios_and_critic(panel, TARGET_LABEL)
    ratio, critic = ratios_and_critic(panel)
    says("The ratios are near the true ones", abs(ratio - true_ratio).mean() < 0.25)
    for each in (target[:, 1], critic[:, 1]):
        says("the residuals and the critic are much smaller", abs(each).mean() < first_size / 2)
        says("and lie on both sides of 0", each.min() < 0 < each.max())

    panel = button("γ = 0.9, at the end")
    true_ratio, _ = ratios_and_critic(panel, TARGET_LABEL)
    says("needs a ratio near 17", round(true_ratio[0, 1]) == 17)
    says("it has not arrived yet", ratios_and_critic(panel)[0][0, 1] < 0.75 * true_ratio[0, 1])


def test_02_double_sampling(seeds):
    says = quoting(2)
    button = suggested(2)
    task = lk.boyan_chain(0.5)
    labels = ("GradientDICE", critic_panels.NO_CRITIC_LABEL)
    panel = ui.double_sampling_panel()
    with_critic, without = (series(panel, 0, label) for label in labels)
    says("the ratio collapses to almost zero", without.mean() < 0.1)
    says("its error is larger than the naive one", task.error(without) > task.naive_error)
    says("which should stay at 1", with_critic.mean() == approx(1, abs=0.1))

    for label in labels:
        first_ratio = series(button("At the start"), 0, label)
        says("both methods have the true ratio", first_ratio == approx(task.true_ratio))
    says("The mean ratio is still below 0.2", figures(button("λ = 4"))[-1] < 0.2)


def test_02_one_step_is_one_sample():
    says = quoting(2)
    button = suggested(2, run_notebook(2))
    panel = button("Step 4")
    data_state, next_state, _ = map(int, figures(notes(panel))[:3])
    data_action = int("long" in panel.frame.notes[0])
    follows = lk.boyan_chain().transitions[data_state, data_action, next_state] == 1
    says("The next pair always begins where the data pair's arrow ends", follows)

    def slopes_written(panel):
        marks = [mark for chart in panel.frame.charts for mark in chart.marks]
        return [mark.text for mark in marks if "slope" in getattr(mark, "text", "")]

    for step in range(1, 21):
        panel.controls["step"].value = step
        says("its critic always rises", "f₀ ↑  slope 0.5" in slopes_written(panel.wait()))
    says("is still negative", slopes_written(button("Step 20"))[0].startswith("η ↓  slope −"))


def test_02_the_saddle():
    says = quoting(2)
    button = suggested(2)

    def ratio(panel, label="GradientDICE"):
        return series(panel, 1, label)

    def turns(tau):
        return np.count_nonzero(np.diff(tau > 1))

    panel = ui.saddle_panel()
    swings = abs(ratio(panel, critic_panels.UNDAMPED_LABEL) - 1)
    says("the path spirals slowly outwards", swings[-150:].max() > swings[:150].max())
    spiral = ratio(panel)
    says("the path spirals inwards", turns(spiral) > 2)
    says("to the saddle point", spiral[-1] == approx(1, abs=0.05))

    says("the rotation almost disappears", ratio(button("A faster critic")).max() < 1.05)
    hurried = ratio(button("A faster ratio"))
    says("It turns faster", turns(hurried) > turns(spiral))
    says("and goes further past 1", hurried.max() > spiral.max())
    says('`"smaller"`', ratio(ui.saddle_panel(lr=1 / 32)).max() < spiral.max())
    says("reaches 1 sooner", np.argmax(ratio(button("λ = 2")) > 1) < np.argmax(spiral > 1))


def test_02_what_the_features_allow():
    says = quoting(2)
    button = suggested(2)
    says("the limit's error is below 0.01", figures(button("A small γ"))[1] < 0.01)
    panel = button("A large γ")
    true_ratio = pair_values(panel, "truth", 0)
    says("a sharp peak at state 0", true_ratio[0, 1] > 10 * true_ratio[1, 1])
    says("even negative at some states", series(panel, 0, "the limit, long step").min() < 0)


def test_02_the_three_methods(seeds):
    says = quoting(2)
    button = suggested(2)
    errors = final_errors(ui.boyan_panel(gamma=0.1))
    says("At γ = 0.1, with the other controls unchanged", key_of_min(errors) == "DualDICE")

    without_decay = final_error(button("Learning rate 0.125"), "GradientDICE")
    with_decay = final_error(button("Also decay 0.75"), "GradientDICE")
    says("its error stays near 0.2", round(without_decay, 1) == 0.2)
    says("more than ten times smaller", with_decay < without_decay / 10)

    naive_error = lk.boyan_chain(1).naive_error
    says("GradientDICE learns", final_error(button("γ = 1"), "GradientDICE") < naive_error / 10)
    errors = final_errors(button("Also λ = 0"))
    says("all three methods end with a larger error", min(errors.values()) > naive_error)

    panel = button("Linear features")
    error = final_error(panel, "GradientDICE")
    says("stops falling near 0.2", round(error, 1) == 0.2)
    says("close to the error of its limit", error < 1.15 * final_error(panel, LIMIT_LABEL))
    n_weights = lk.boyan_chain().feature_rows("linear").shape[1]
    says("the 26 pairs share 8 weights", n_weights == 8)


def test_02_the_best_rate_for_each_method(seeds):
    says = quoting(2)
    shared = final_errors(ui.boyan_panel())
    tuned = final_errors(suggested(2)("Tuned rates"))
    changes = {label: tuned[label] - shared[label] for label in PAPER_LABELS}
    says("GenDICE improves most", key_of_min(changes) == "GenDICE")
    says("GradientDICE still ends with the lowest error", key_of_min(tuned) == "GradientDICE")
    says("final error can be larger than before", max(changes.values()) > 0)


def test_02_a_method_of_your_own(seeds):
    says = quoting(2)
    notebook = run_notebook(2)
    compared = ["gradientdice", notebook.larger_critic]
    labels = ["GradientDICE", "larger_critic"]

    gradientdice, larger_critic = ends(ui.boyan_panel(gamma=0.9, methods=compared), labels)
    says("less than a third of GradientDICE's error", larger_critic < gradientdice / 3)

    gradientdice, larger_critic = ends(suggested(2, notebook)("γ = 0.1"), labels)
    says("the larger critic ends with the larger error", larger_critic > gradientdice)


def test_03_divergences():
    says = quoting(3)
    says("KL is −0.349", "KL = -0.349" in repr(suggested(3)("Scale 0.35")))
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


def is_convex(label, side, panel):
    """Return whether the convexity panel's headline calls this method convex in this chart."""
    pattern = rf"{label}'s objective is (?P<left>.+?), and its loss is (?P<right>.+?)\."
    sentence = re.search(pattern, repr(panel))
    return sentence[side] == "convex"


def test_03_convexity():
    says = quoting(3)
    button = suggested(3)
    panel = ui.convexity_panel(eta=0.5)
    says("GenDICE's curve in the left chart is convex", is_convex("GenDICE", "left", panel))
    says("changes from convex to concave", not is_convex("GenDICE", "left", button("η = −0.5")))

    for side, panel in itertools.product(("left", "right"), (button("Exp"), button("Softplus"))):
        says("Neither is convex", not is_convex("GenDICE", side, panel))
        says("Its curves are always convex", is_convex("GradientDICE", side, panel))

    panel = button("No nonlinearity")
    for side in ("left", "right"):
        says("Its curves are convex, and equal", is_convex("GenDICE", side, panel))
    gendice_loss = series(panel, 1, "GenDICE")
    negative_z = slice(len(gendice_loss) // 2)
    says("its loss is infinite for a negative ratio", np.isinf(gendice_loss[negative_z]).all())


def test_03_gendice_without_a_nonlinearity(seeds):
    says = quoting(3)
    button = suggested(3)
    panel = button("Nonlinearity none")
    says("All 30 seeds have a negative ratio", panel.frame.notes[0].startswith("30 of 30"))

    none = final_error(panel, "GenDICE")
    softplus = final_error(button("Nonlinearity softplus"), "GenDICE")
    square = final_error(ui.nonlinearity_panel("square"), "GenDICE")
    says("less than a third of the error of *square*", max(none, softplus) < square / 3)


def test_03_the_spurious_stationary_point(seeds):
    says = quoting(3)
    button = suggested(3)
    # The headline gives GenDICE's two final ratios, and then GradientDICE's.
    says("Both methods reach", figures(ui.one_state_panel()) == [1, 1, 1, 1])
    says("second ratio end", figures(ui.one_state_panel(z1=0.5, z2=0))[1] == 0)
    says("GenDICE never moves", figures(button("Initial z = (0, 0)")) == [0, 0, 1, 1])
    sampled = button("Sampled gradients")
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
    button = suggested(3)
    for panel in (ui.escape_panel(), button("1e-8"), button("1e-12")):
        _, gendice_time, gradientdice_time = figures(panel)
        gendice_times.append(gendice_time)
        gradientdice_times.append(gradientdice_time)
    says("GenDICE needs 148, 300 and 452 steps", gendice_times == [148, 300, 452])
    says("adds only about 150 steps", np.diff(gendice_times) == approx(150, abs=5))
    says("GradientDICE needs 18 each time", gradientdice_times == [18, 18, 18])


def test_03_dualdice_as_gamma_approaches_one(seeds):
    says = quoting(3)

    def final_mean_ratio(label):
        return series(suggested(3)(label), 1, "DualDICE")[-1]

    says("its mean ratio is still below 0.1", 0.03 < final_mean_ratio("γ = 0.9") < 0.1)
    says(r"DualDICE's solution is now $\tau = 0$", abs(final_mean_ratio("γ = 1")) < 0.01)
