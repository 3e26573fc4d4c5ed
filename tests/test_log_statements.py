"""What notebook 00, and those from 06 on, say. tests/statements.py explains how."""

import itertools
import re

import numpy as np
from pytest import approx

import labkit as lk
from labkit.lessons import baselines
from tests.statements import NOTCH, cells, ends, figures, output, quoting, series

ui = lk.ui


def test_00_start_here(seeds):
    says, fast = quoting(0), ui.boyan_panel(lr=NOTCH)
    says(
        "All 30 of GenDICE's runs blow up",
        re.findall(r"(\w+) (\d+) of", repr(fast)) == [("GenDICE", "30")],
    )
    gradient, _, dual, naive = ends(ui.boyan_panel(gamma=1))
    says("DualDICE ends worse than the naive estimate, while", 10 * gradient < naive < dual)
    says("Now GenDICE ends lowest", ends(ui.boyan_panel(gamma=0.9)).argmin() == 1)
    early, late = lk.reacher(ui.reacher_panel().values["gamma"]), lk.reacher(1)
    says("the naive value is too high", early.naive_value > early.true_value)
    says("the naive value is too low", late.naive_value < late.true_value)
    close = [lk.solve(task).value == approx(task.true_value, rel=0.07) for task in (early, late)]
    says("limit gets close both times", all(close))
    curve, limit = ends(ui.reacher_panel(), ["GradientDICE", "GradientDICE's limit"])
    says("gets all the way down to its limit", curve < limit + 0.05)


def test_06_reachers_ratio():
    says, task = quoting(6), lk.reacher(0.9)
    says("more than a fifth off", abs(task.naive_value / task.true_value - 1) > 0.2)
    shares = [figures(ui.arm_panel(gamma))[-1] for gamma in (0.9, 1, 0.5)]
    says('`"two thirds"`', 60 < shares[0] < 70)
    says("get a fifth", shares[1] == approx(20, abs=2))
    says("take all the weight", shares[2] == approx(100, abs=3))
    ratios = [ui.arm_panel(1, episode).frame.charts[1].marks[-1].z for episode in range(6)]
    says("Some are dim almost throughout", min(np.quantile(ratios, 0.8, axis=1)) < 0.5)
    panel = ui.anatomy_panel()
    says("next to no weight left at 4σ", abs(series(panel, 0, "learned")[8:]).max() < 0.05)
    rows, learned, reference = figures(panel)[-3:]
    says("about a quarter of the log", 22 < rows < 28 and min(learned, reference) > 80)
    by_step = series(panel, 1, "learned")
    says(
        "falls with the step, as", by_step[10:15].sum() / by_step[:5].sum() == approx(0.9**10, 0.2)
    )
    late = ui.anatomy_panel(1).frame.charts[2].marks[0].z[:, -8:]
    says("only steps with a small correction", late[0].min() > 1 and np.nanmax(late[4:]) < 0.3)
    limit = lk.solve(task)
    says("| 26 |", len(limit.weights) == 26)
    says("| 145 |", len(lk.solve(task, "linear").weights) == 145)
    says("within 1% of the truth", limit.value == approx(task.true_value, rel=0.01))
    says("less than half the naive one", limit.ratio_error < task.naive_error / 2)
    says(
        "far above the tailored", figures(output(6, "features=peak)"))[1] > 1.5 * limit.ratio_error
    )
    shrunk = lk.solve(task.at(0.8), ridge=0.1).value / task.at(0.8).true_value
    says("by more than a quarter", shrunk < 0.75)


def test_06_reachers_race(seeds):
    says, labels = quoting(6), ["GradientDICE", "GenDICE", "DualDICE", "GradientDICE's limit"]
    settings = {}, {"features": "linear"}, {"lr": 2**-13}, {"lr": 2**-2}, {"gamma": 1}
    panels, task = [ui.reacher_panel(**each) for each in settings], lk.reacher(0.8)
    usual, generic, slow, fast, late = (ends(panel, labels) for panel in panels)
    off = abs(series(panels[0], 2, "GradientDICE") - task.true_value).mean()
    says("gets down to its limit", usual[0] < usual[3] + 0.05)
    says("far nearer the truth", off < abs(task.naive_value - task.true_value) / 2)
    even = [lk.learn(task, "dualdice", lr=r, critic_lr=r, seeds=2) for r in 4.0 ** -np.arange(3, 7)]
    best = min(run.scores("final").mean() for run in even) / task.naive_error
    says("DualDICE keeps up only because", usual[2] < 0.45 < 0.7 < best)
    floor, gap = generic[3] - usual[3], generic[0] - generic[3] - (usual[0] - usual[3])
    says("Most of the extra error is unfinished", 0 < 2 * floor < gap)
    says("nobody gets far", slow[:3].min() > 0.6)
    says("all three diverge", np.isinf(fast[:3]).all())
    says("reaches its limit, and DualDICE ends worse", late[0] < late[3] + 0.05 and late[2] > 1)


def test_07_reacher_with_networks():
    says, panel = quoting(7), ui.neural_panel(recipe="paper")
    says("falls below half the naive one", "less than half" in output(7, "neural_panel()"))
    says('`"about naive"`', ends(panel, ["GradientDICE"]) == approx(1, abs=0.03))
    says(
        "a flat band", series(panel, 2, "GradientDICE").std() < 0.3 * lk.reacher().true_ratio.std()
    )
    (dual,) = lk.reproduce.stored().select(method="dualdice", gamma=1, recipe="default")
    says("collapses towards zero", abs(dual.ratio.mean()) < 0.05)
    rows = [
        [figures(c)[0] if c != "–" else np.nan for c in row[1:]]
        for row in lk.reproduce.comparison().rows
    ]
    naive, per_decision, weighted, *_ = rows = np.array(rows)
    linear, authors, ours, values = rows[3:5], rows[5:8], rows[8:], np.s_[..., ::2]
    says("within 10% of the true value", authors[0, 0] < 10)
    says("No method's ratio is any better", authors[:, 1::2].min() >= 0.99)
    says("stays about as bad as the naive one", authors[:, 2].min() > 0.85 * naive[2])
    says(
        "about as bad as the naive average", per_decision[values] == approx(naive[values], rel=0.15)
    )
    says("weighted form is far better", (weighted[values] < naive[values] / 5).all())
    says("have the best values", (linear[values] <= ours.min(axis=0)[values]).all())
    task = lk.reacher(0.9)
    same = baselines.least_squares_q(task, "tailored") == approx(
        lk.solve(task, ridge=0).value, 1e-4
    )
    says("with no ridge, they give the same number", same)
    behind = (ours[[0, 1, 3]] - linear[1])[:, 1::2].round(2)
    says("all get within 0.02 of the closed form's", behind.max() <= 0.02)
    stored = lk.reproduce.stored().select(recipe="default")
    leads = [
        (lk.solve(lk.reacher(run.truth.gamma)).ratio_error - np.median(run.scores("final")))
        / run.truth.naive_error
        for run in stored
    ]
    says("None beats it by more than 0.01", max(leads) <= 0.01)
    says("That is all there is to it", output(7, '{share < 2 / 3}")').strip().endswith("True"))


def test_08_your_own_problem():
    says, scope = quoting(8), {"lk": lk}
    exec(next(cell.source for cell in cells(8) if cell.source.startswith("machine =")), scope)
    machine = scope["machine"]
    says("Pair 0, with a ratio near 5", round(machine.true_ratio[0]) == 5)
    says("about 2.3 a day", round(machine.true_value, 1) == 2.3 and machine.naive_value < 0)
    lines = [line for line in output(8, "policies, gamma=0.9)").splitlines() if line[0] == "ε"]
    epsilons, exact = np.reshape(figures(output(8, '.true_return:.4f}")')), (5, 2)).T
    order = [figures(line)[0] for line in lines] == epsilons[np.argsort(-exact)].tolist()
    says("It can, and the whole order is right", order and lines[1].endswith(": clear"))
    says("their intervals will overlap", figures(lines[1])[2] < figures(lines[2])[3])
    poor = output(8, "greedy(0.2), gamma=0.9))")
    _, estimate, _, low, high, *_ = figures(poor)
    says("about half the truth or less", estimate < 0.6 * exact[1] and "Warning" in poor)
    says("from 0 to 1", low < 0.01 and high > 0.95)
    _, estimate, _, _, _, naive, *_ = figures(output(8, "gamma=0.95)\nlk.evaluate(task)"))
    truth = figures(output(8, "range(300)], 0.95))"))[0]
    runs = np.array(figures(output(8, "lk.ui.panel(task)"))[1:])
    says("further than the log's own return", (abs(runs - estimate) > abs(naive - estimate)).all())
    says("much nearer than the naive one", abs(estimate - truth) < abs(naive - truth) / 3)


def test_09_can_you_trust_it():
    says = quoting(9)
    _, quick, _, low, high, *_ = figures(output(9, "\nquick"))
    rollouts = output(9, "quick.interval[1])")
    says(
        "It misses by a long way",
        low - figures(rollouts)[0] > (high - low) / 2 and "False" in rollouts,
    )
    verdicts = output(9, "< highest)").split("\n")
    says("Now the interval holds the truth", verdicts[0].endswith("True"))
    says("it lies outside all thirteen", verdicts[1].endswith("False") and quick > low)
    stuck = output(9, "rocking(0.05), gamma=0.99))")
    truth = figures(output(9, "rocking(0.05))"))[0]
    says("never once gets out", " 0 ended" in stuck and "pays the same" in stuck)
    says(
        "They agree perfectly, and they are all wrong",
        figures(stuck)[3:5] == [-100, -100] and truth > -80,
    )
    lines = [line for line in output(9, "\nranking").splitlines() if line[0] == "ε"]
    found = {
        e: (mean, noise) for e, mean, noise in np.reshape(figures(output(9, "policy)")), (4, 3))
    }
    for line, after in itertools.pairwise(lines):
        (mean, noise), (other, _) = (found[figures(each)[0]] for each in (line, after))
        twins = abs(figures(line)[0] - figures(after)[0]) < 0.01
        says("For the two twins the ranking says", ("cannot be told" in line) == twins)
        says("The rollouts confirm each lead", (mean - other > 1.5 * noise) != twins)
