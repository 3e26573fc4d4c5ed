"""What notebooks 04 and 05 say is true. support/statements.py explains how they are quoted.

A test that takes `seeds` runs on the seeds that the notebook uses, and on two other sets.
"""

from collections import defaultdict

import numpy as np
from pytest import approx

import labkit as lk
from labkit.course.nb04_convergence.guarantee_panels import MULTIPLES
from labkit.course.nb05_reproducing import paper
from labkit.course.nb05_reproducing.paper import cached_protocol
from labkit.method_registry import PAPER_METHODS
from tests.support import reference
from tests.support.statements import cells, figures, quoting, series, suggested

ui = lk.ui
button_04 = suggested(4)
button_05 = suggested(5)


def notes(panel):
    """Return the notes below a panel's headline, as one text."""
    return " ".join(panel.frame.notes)


def test_04_the_loss_has_one_minimum():
    says = quoting(4)

    continuing = button_04("γ = 1")
    says(
        "the flow term is zero for every multiple", series(continuing, 1, "flow term").max() < 1e-20
    )

    no_penalty = button_04("γ = 1 and λ = 0")
    says("Every multiple has zero loss", series(no_penalty, 1, "total loss").max() < 1e-20)

    loss = series(button_04("γ = 0.5 and λ = 0"), 1, "total loss")
    says("its minimum at $c = 1$", MULTIPLES[loss.argmin()] == approx(1))


def test_04_the_stability_of_the_mean_and_of_sampled_runs(seeds):
    says = quoting(4)

    default = ui.stability_panel()
    max_real_part, mean_threshold, last_stable, sampled_threshold = figures(default)
    says("stable up to a learning rate of 2.08", mean_threshold == 2.08)
    diverged_fractions = series(default, 1, "sampled runs")
    first_fraction = diverged_fractions[diverged_fractions > 0][0]
    says("none does at a rate of 0.35", last_stable == 0.35)
    says("and all do at 0.5", sampled_threshold == 0.5 and first_fraction == 1)

    max_real_part_at_half = figures(ui.stability_panel(gamma=0.5))[0]
    says("much closer to zero than at γ = 0.5", max_real_part_at_half < 5 * max_real_part < 0)

    _, lower_mean, _, lower_sampled = figures(button_04("λ = 4"))
    says("Both thresholds fall", lower_mean < mean_threshold and lower_sampled < sampled_threshold)


def test_04_what_happens_when_an_assumption_fails(seeds):
    says = quoting(4)

    continuing = button_04("Average reward")
    says("Assumption 2 fails", "(A is invertible, or ξ > 0) fails" in notes(continuing))
    says("every real part is still negative", figures(continuing)[0] < 0)

    no_penalty = button_04("Also λ = 0")
    says("Two eigenvalues are zero", "2 eigenvalues are 0" in notes(no_penalty))

    with_ridge = ui.stability_panel(gamma=1, lam=0, ridge=0.01)
    says("A ridge removes the second zero", "1 eigenvalue is 0" in notes(with_ridge))
    says('`"zero"`', lk.solve(lk.boyan_chain(1), lam=0, ridge=0.01).ratio == approx(0))

    repeated = button_04("A repeated feature")
    says("Assumption 1 fails", "(the features are independent) fails" in notes(repeated))
    says("some eigenvalues are zero", "eigenvalues are 0" in notes(repeated))


def test_04_sampled_runs_and_their_mean(seeds):
    says = quoting(4)

    sampled_distance, mean_distance = figures(ui.mean_path_panel(decay=0))
    says("the exact mean reaches the limit", mean_distance == 0)
    says("the sampled runs keep moving randomly", sampled_distance > 1)

    distance_with_decay = figures(button_04("Decay 0.75"))[0]
    says("more than ten times smaller", distance_with_decay < sampled_distance / 10)

    n_diverged, n_runs, mean_distance = figures(button_04("Learning rate 1"))
    says("All 30 runs diverge", n_diverged == n_runs == 30)
    says("the exact mean converges to the limit", mean_distance == 0)


def test_04_two_ways_to_compute_the_limit():
    says = quoting(4)
    (cell,) = (cell for cell in cells(4) if "np.linalg.solve(G, -g)" in cell.source)
    variables = {"lk": lk, "np": np}
    exec(cell.source, variables)
    says("Both give the same weights", variables["w"] == approx(variables["solution"].weights))


def test_04_the_bias_from_the_ridge():
    says = quoting(4)

    default_error, projection_error = figures(ui.ridge_panel())
    says("which is 0 for tabular features", projection_error == 0)
    small_ridge_error = figures(button_04("ξ = 0.00001"))[0]
    says("from 0.665", default_error == 0.665)
    says("to 0.000005", small_ridge_error == approx(5e-6, abs=5e-7))

    limit_error, projection_error = figures(button_04("Linear features"))
    says("The limit has error 0.179", limit_error == 0.179)
    says("the best projection has error 0.099", projection_error == 0.099)

    augmented = button_04("With the true ratio as a feature")
    says("The error is almost zero", figures(augmented)[0] < 1e-6)
    says("although the second condition fails", augmented.frame.notes[1].endswith("no."))


def test_04_the_speed_of_convergence(seeds):
    says = quoting(4)

    slope = figures(ui.gap_panel())[0]
    says("The fitted slope is about −0.6", round(slope, 1) == -0.6)

    slope = figures(button_04("γ = 0.9"))[0]
    says("between −0.35 and −0.5", -0.5 < slope < -0.35)

    small_balls = button_04("Relative radius 0.5")
    gaps = series(small_balls, 0, "Projected GradientDICE")
    errors = series(small_balls, 1, "Projected GradientDICE")
    says("The gap still becomes small", gaps[-1] < gaps[0] / 30)
    says("the ratio error stays large", errors[-1] > 0.4)


def diverged_fraction(map_panel):
    """Return the fraction of the heat map's settings at which some seeds diverge."""
    n_diverged, n_settings = figures(map_panel)[-2:]
    return n_diverged / n_settings


def test_05_the_grid_search(seeds):
    says = quoting(5)

    by_auc = ui.map_panel()
    by_final_error = button_05("Choose by final error")
    says("Each of these 96 settings", figures(by_auc)[-1] == 96)
    says("moves from 1/16 to 1/64", "1/16 " in repr(by_auc) and "1/64 " in repr(by_final_error))

    gendice = button_05("GenDICE")
    says("About a third of its settings diverge", 0.3 < diverged_fraction(gendice) < 0.37)
    says("fewer than a tenth do", diverged_fraction(by_auc) < 0.1)

    dualdice = button_05("DualDICE")
    scores, _, stars = dualdice.frame.charts[0].marks
    says("all the rows are the same", (scores.z == scores.z[0]).all())
    says("a whole column has stars", len(stars.y) == 8 and "λ" not in repr(dualdice))


def test_05_the_effect_of_gamma(seeds):
    says = quoting(5)
    (cell,) = (cell for cell in cells(5) if "by_gamma = " in cell.source)
    variables = {"lk": lk, "np": np, "task": lk.boyan_chain()}
    exec(cell.source, variables)
    errors = defaultdict(dict)
    for run in variables["tuned"]:
        errors[run.truth.gamma][run.method] = run.scores().mean() / run.truth.naive_error
    best = {gamma: min(by_method, key=by_method.get) for gamma, by_method in errors.items()}
    says("DualDICE is the best method at γ = 0.1", best[0.1] == "dualdice")
    says("worse than the naive estimate at γ = 1", errors[1]["dualdice"] > 1)
    largest = max(by_method["gradientdice"] for by_method in errors.values())
    says("GradientDICE stays below a third of the naive error", largest < 1 / 3)
    says("GenDICE is the best at γ = 0.9", best[0.9] == "gendice")


def final_errors(features, gamma):
    """Return each method's mean final error in one chart of `paper.figure`."""
    best = paper.best_runs(cached_protocol(0.0), "auc", 0.0)
    errors = {}
    for method in PAPER_METHODS:
        run = best[paper.Condition(method, features, gamma)]
        errors[method] = run.scores("final").mean()
    return errors


def best_projection_error(gamma):
    """Return the least ratio error of the linear features. The chain's data is uniform."""
    X = reference.triangular_features()
    true_ratio = lk.boyan_chain(gamma).true_ratio
    weights = np.linalg.lstsq(X, true_ratio)[0]
    return np.mean((X @ weights - true_ratio) ** 2)


def check_the_figures(says):
    winners = {}
    for gamma in paper.GAMMAS:
        errors = final_errors("tabular", gamma)
        winners[gamma] = min(errors, key=errors.get)
    n_wins = list(winners.values()).count("gradientdice")
    says("GradientDICE has the lowest final error at four of the six", n_wins == 4)
    says("At γ = 0.9 GenDICE has the lowest", winners[0.9] == "gendice")
    says("at γ = 0.3 DualDICE does", winners[0.3] == "dualdice")

    for gamma in paper.GAMMAS:
        errors = final_errors("linear", gamma)
        least_error = best_projection_error(gamma)
        lower_of_the_two = min(errors["gradientdice"], errors["dualdice"])
        says("cannot go below the error of the best projection", lower_of_the_two > least_error)
        if gamma in (0.7, 0.9):
            says("At γ = 0.7 and 0.9, GenDICE does go below it", errors["gendice"] < least_error)


def scoreboard(by, decay):
    """Return the scoreboard's rows, keyed by their claims."""
    rows = paper.scoreboard_rows(cached_protocol(decay), by, decay)
    return {row.claim: row for row in rows}


def verdicts(rows, phrase):
    """Return the verdicts on the claims that contain this phrase."""
    return [row.verdict for claim, row in rows.items() if phrase in claim]


def check_the_default_scoreboard(says, has_notebook_seeds):
    rows = scoreboard("auc", 0.0)
    says('both "less variable" claims hold', verdicts(rows, "less variable") == ["holds", "holds"])

    others = [row for claim, row in rows.items() if "faster" in claim or "ends lower" in claim]
    says("The other five claims about rivals", len(others) == 5)
    for row in others:
        wins = row.outcomes.count("win")
        losses = row.outcomes.count("loss")
        says("GradientDICE wins more often than it loses", wins > losses)
        if has_notebook_seeds:
            says("hold only partly", row.verdict == "partly")
            says("it loses at least once", losses >= 1)

    on_lambda = verdicts(rows, "λ matters little")
    if has_notebook_seeds:
        says("With the seeds used here, both rows on λ hold partly", on_lambda == ["partly"] * 2)
    else:
        says('other sets of seeds, "λ matters little" fails for one', "fails" in on_lambda)


def check_the_other_scoreboards(says):
    faster = "tabular: faster than both rivals"
    by = button_05("Final error, with decaying rates").values["by"]
    says(
        '"Faster than both rivals" now holds',
        scoreboard(by, paper.DECAY)[faster].verdict == "holds",
    )
    says("fails for at least one method", figures(button_05("Decaying rates"))[-1] >= 1)
    for decay in (0.0, paper.DECAY):
        verdict = scoreboard("auc", decay)[faster].verdict
        says("it holds only partly, with either rate schedule", verdict == "partly")
    for by in ("auc", "final"):
        on_lambda = verdicts(scoreboard(by, paper.DECAY), "λ matters little")
        says("fails for at least one method", "fails" in on_lambda)


def test_05_the_figures_and_the_scoreboard(seeds):
    """These are one test because each test with other seeds must run the whole protocol again."""
    says = quoting(5)
    check_the_figures(says)
    check_the_default_scoreboard(says, has_notebook_seeds=seeds == 0)
    check_the_other_scoreboards(says)
