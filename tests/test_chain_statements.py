"""What notebooks 01 to 05 say. tests/statements.py explains how.

Those that take `seeds` run on the seeds shown, and on two other sets.
"""

from functools import partial

import numpy as np
from pytest import approx

import labkit as lk
from labkit.lessons import chain_grid, scoreboard
from labkit.ui.panels.protocol import cached_protocol
from tests.statements import NOTCH, cells, ends, figures, quoting, seeded, series

ui = lk.ui


def test_shifted_seeds_are_other_seeds():
    def ratio(seed):
        return lk.learn(lk.boyan_chain(), "gradientdice", steps=10, seeds=[seed]).ratio

    with seeded(7):
        shifted = ratio(0)
    assert np.array_equal(shifted, ratio(7)) and not np.array_equal(shifted, ratio(0))


def test_01_density_ratios():
    says, chain = quoting(1), lk.boyan_chain(0.9)
    says('`"falls"`', chain.true_ratio[25] < chain.at(0.5).true_ratio[25])
    says("0.2 for a short step and 1.8", chain.at(0).true_ratio == approx([0.2, 1.8] * 13))
    says("Most of the time is spent resting", chain.occupancy[0].sum() > 0.5)
    says("a ratio near 17", round(chain.true_ratio[1]) == 17)
    says(
        "is −0.82, where the data's own mean says −2.69",
        figures(ui.reweighting_panel(0.9))[1:] == [-2.69, -0.82],
    )
    says("still the ratio is far from 1", lk.boyan_chain(0.9, 0.5).naive_error > 3)
    ten, forty, mild = (figures(ui.horizon_panel(*each))[1:] for each in ([10], [40], [40, 0.4]))
    says("from 140 to about 400 million", [ten[0], forty[0]] == approx([140, 4e8], rel=0.05))
    says("stays below 1", series(ui.horizon_panel(), 1, "density ratio").max() < 1)
    says("about 90 times", mild[0] / mild[1] == approx(90, rel=0.06))
    says("right to five decimals", figures(ui.flow_panel(0.1, 6))[-1] < 5e-6)
    says("still off by more than 0.03", figures(ui.flow_panel(0.9, 6))[-1] > 0.03)


def test_02_boyans_chain(seeds):
    says, usual = quoting(2), ends(ui.boyan_panel())
    scope = {}
    for cell in cells(2):
        if cell.cell_type == "code" and "lk.ui" not in cell.source:
            exec(cell.source, scope)
    mine = lk.learn(scope["task"], scope["by_hand"])
    says("the very same runs", np.array_equal(mine.ratio, scope["run"].ratio))
    says("At γ = 0.1, with all else", ends(ui.boyan_panel(gamma=0.1)).argmin() == 2)
    jitter, calm = (ends(ui.boyan_panel(lr=NOTCH, decay=decay))[0] for decay in (0, 0.75))
    says("at an error near 0.2", round(jitter, 1) == 0.2)
    says("more than ten times lower", calm < jitter / 10)
    *errors, naive = ends(ui.boyan_panel(gamma=1, lam=0))
    says("all three end worse than naive", min(errors) > naive)
    error, limit = ends(ui.boyan_panel(features="linear"), ["GradientDICE", "GradientDICE's limit"])
    says("stops near 0.2, close to its limit", round(error, 1) == 0.2 and error < 1.15 * limit)
    fair = ends(ui.boyan_panel(best_rates=True))
    says("a method can end higher than before", (fair > usual).any())
    says("GenDICE gains most", (usual - fair).argmax() == 1 and fair.argmin() == 0)
    race = partial(ui.boyan_panel, methods=["gradientdice", scope["bold_critic"]])
    hard, easy = (ends(race(g), ["GradientDICE", "bold_critic (yours)"]) for g in (0.9, 0.1))
    says("less than a third of", hard[1] < hard[0] / 3)
    says("the bold critic ends higher", easy[1] > easy[0])


def test_03_where_gendice_fails(seeds):
    says, scaled = quoting(3), ui.divergence_panel(0.35)
    says("KL is −0.349", "KL = -0.349" in repr(scaled))
    says(
        "cannot quite get there",
        min(figures(ui.divergence_panel(s))[1] for s in (0.3, 0.35, 0.4)) > -0.35,
    )
    says("χ² stays above zero", series(ui.divergence_panel(0.05), 1, "χ²").min() > 0)
    bent = "GenDICE is not convex on the left and not convex on the right. GradientDICE is convex"
    says("Neither is convex", all(bent in repr(ui.convexity_panel(h)) for h in ("exp", "softplus")))
    bowl, dome = ("GenDICE is convex" in repr(ui.convexity_panel(eta=eta)) for eta in (0.5, -0.5))
    says("bowl turns into a dome", bowl and not dome)
    says("Convexity is back", "not" not in repr(ui.convexity_panel("none")))
    panels = [ui.nonlinearity_panel(h) for h in ("none", "softplus", "square")]
    says("All 30 seeds show a negative", panels[0].frame.notes[0].startswith("30 of 30"))
    *others, square = (ends(panel, ["GenDICE"])[0] for panel in panels)
    says("both end well below the square", max(others) < square / 3)
    says("both methods reach", figures(ui.one_state_panel()) == [1, 1, 1, 1])
    says("second ratio end", figures(ui.one_state_panel(0.5, 0))[1] == 0)
    says("GenDICE never moves", figures(ui.one_state_panel(0, 0)) == [0, 0, 1, 1])
    says(
        "Noise does not help", figures(ui.one_state_panel(0, 0, gradients="sampled"))[:2] == [0, 0]
    )
    waits = [figures(ui.escape_panel(start))[1:] for start in (1e-4, 1e-8, 1e-12)]
    says(
        "148, 300 and 452 steps. GradientDICE needs 18", waits == [[148, 18], [300, 18], [452, 18]]
    )
    slow, gone = (series(ui.dualdice_panel(gamma), 1, "DualDICE")[-1] for gamma in (0.9, 1))
    says("the mean ratio is below 0.1", 0.03 < slow < 0.1)
    says("The push is gone", abs(gone) < 0.01)


def test_04_why_gradientdice_converges(seeds):
    says = quoting(4)
    says(
        "Every multiple has zero loss",
        series(ui.solutions_panel(lam=0), 1, "whole loss").max() < 1e-20,
    )
    loss = series(ui.solutions_panel(0.5, 0), 1, "whole loss")
    says("its minimum at $c = 1$", np.linspace(-0.5, 2.5, 31)[loss.argmin()] == approx(1))
    says("2.08, yet at 0.5 every", figures(ui.stability_panel())[1:] == [2.08, 0.5])
    says("both thresholds fall", np.less(figures(ui.stability_panel(lam=4))[1:], [2.08, 0.5]).all())
    panel = ui.stability_panel(1)
    says("Assumption 2 fails, and yet", "2 fails" in panel.status.value and figures(panel)[0] < 0)
    says("Two eigenvalues are zero", "2 eigenvalues are" in ui.stability_panel(1, 0).status.value)
    says(
        "A ridge removes the second",
        "1 eigenvalue is" in ui.stability_panel(1, 0, 0.01).status.value,
    )
    status = ui.stability_panel(features="repeated").status.value
    says("Assumption 1 fails", "1 fails" in status and "eigenvalues are 0" in status)
    says('`"zero"`', lk.solve(lk.boyan_chain(1), lam=0, ridge=0.01).ratio == approx(0))
    constant, decaying = (figures(ui.mean_path_panel(decay=decay)) for decay in (0, 0.75))
    says("the mean reaches the limit, and the runs keep", constant[1] == 0 and constant[0] > 1)
    says("squared distance from the limit ends more than ten times", decaying[0] < constant[0] / 10)
    says("All 30 runs diverge, while", figures(ui.mean_path_panel(lr=1)) == [30, 30, 0])
    path = [figures(ui.ridge_panel(ridge))[0] for ridge in (0.01, 1e-5)]
    says("from 0.665 to 0.000005", path == [0.665, approx(5e-6, abs=5e-7)])
    says(
        "0.179, and the best projection's is 0.099",
        figures(ui.ridge_panel(1e-7, 1, "linear")) == [0.179, 0.099],
    )
    panel = ui.ridge_panel(1e-7, 1, "augmented")
    says(
        "though the second condition fails",
        figures(panel)[0] < 1e-6 and "no." in panel.frame.notes[1],
    )
    says("the slope is about −0.6", round(figures(ui.gap_panel())[0], 1) == -0.6)
    says("between −0.35 and −0.5", -0.5 < figures(ui.gap_panel(0.9))[0] < -0.35)
    cramped = ui.gap_panel(room=0.5)
    gap, error = (series(cramped, chart, "Projected GradientDICE") for chart in (0, 1))
    says("still closes, but on a wrong ratio", gap[-1] < gap[0] / 30 and error[-1] > 0.4)


def test_05_reproducing_the_paper(seeds):
    says, usual = quoting(5), ui.map_panel()
    says(
        "from a rate of 1/16 to 1/64",
        "1/16 " in repr(usual) and "1/64 " in repr(ui.map_panel(by="final")),
    )
    lost = [figures(panel)[-2] / 96 for panel in (ui.map_panel(method="gendice"), usual)]
    says("About a third of its settings", 0.3 < lost[0] < 0.37 and lost[1] < 0.1)
    shaded, _, starred = (dual := ui.map_panel(method="dualdice")).frame.charts[0].marks
    says("all vertical stripes", (shaded.z == shaded.z[0]).all())
    says("a whole column is starred", len(starred.y) == 8 and "λ" not in repr(dual))
    best = chain_grid.winners(cached_protocol(0.0), "auc", 0.0)
    table, linear = (
        np.array(
            [
                [best[m, features, g, 1].scores("final").mean() for m in chain_grid.PAPER_METHODS]
                for g in chain_grid.GAMMAS
            ]
        )
        for features in chain_grid.FEATURES
    )
    says("ends lowest at four of the six", table.argmin(axis=1).tolist() == [0, 2, 0, 0, 1, 0])
    says(
        "GenDICE goes below it", (linear[3:5, 1] < [0.8645, 4.0786]).all()
    )  # the least error of the hats
    verdicts = {
        (by, decay): [v.verdict for v in scoreboard.verdicts(cached_protocol(decay), by, decay)]
        for by in ("auc", "final")
        for decay in (0.0, 0.75)
    }
    opening = verdicts["auc", 0]
    says("the two claims of steadiness hold", opening[1] == opening[4] == "holds")
    says("In all seven claims of a win", "fails" not in opening[:7])
    if seeds:
        says(
            'on most others, "λ matters little" fails for one method or both',
            "fails" in opening[7:],
        )
    else:
        says("On ours the other seven rows all hold partly", opening.count("partly") == 7)
    says('"Faster than both" now holds', verdicts["final", 0.75][0] == "holds")
    says("holds only partly, with either kind", opening[0] == verdicts["auc", 0.75][0] == "partly")
    says(
        "fails for at least one", all("fails" in verdicts[by, 0.75][-2:] for by in ("auc", "final"))
    )
