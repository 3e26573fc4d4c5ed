"""Figures for a paper: results on a user's own axes, and the fonts in exported files."""

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

import labkit as lk
from tests.solvers.test_parameters import mine

CHAIN = lk.boyan_chain(0.5)
RUN = lk.learn(CHAIN, "gradientdice", steps=600)
GRID = lk.sweep(CHAIN, ["gendice", mine], cost=[0.5, 2], lr=[0.02, 0.01, 5], steps=600)


@pytest.mark.parametrize("result", [RUN, GRID], ids=["run", "sweep"])
def test_the_users_style_and_labels_are_kept(result):
    style = {"font.size": 7, "axes.labelsize": 6, "lines.linewidth": 0.6, "axes.facecolor": "ivory"}
    with matplotlib.rc_context(style):
        figure = Figure()
        ax = figure.subplots()
        ax.set_ylabel("mine")
        assert result.plot(ax=ax) is ax
    assert figure.axes == [ax]
    assert ax.get_ylabel() == "mine"
    assert ax.xaxis.label.get_size() == 6
    assert {text.get_size() for text in ax.get_legend().get_texts()} == {7}
    assert {line.get_linewidth() for line in ax.lines} == {0.6}
    assert ax.get_facecolor() == matplotlib.colors.to_rgba("ivory")


def test_runs_share_axes_and_divergence_is_not_hidden():
    ax = Figure().subplots()
    RUN.plot(ax=ax)
    RUN.plot(ax=ax)
    lk.learn(CHAIN, "gendice", lr=5, seeds=2).plot(ax=ax, label="fast", c="red")
    first, second, fast, crosses = ax.lines
    assert first.get_ydata() == pytest.approx(RUN.ratio_error.mean(axis=0))
    assert first.get_color() != second.get_color()
    assert (fast.get_label(), fast.get_color()) == ("fast (2 of 2 diverged)", "red")
    assert len(crosses.get_xdata()) == 2


def test_a_sweep_has_a_curve_for_each_other_setting():
    ax = GRID.plot(by="value", ax=Figure().subplots())
    curves = {line.get_label(): line for line in ax.lines}
    assert list(curves) == ["GenDICE", "mine, cost = 0.5", "mine, cost = 2", "some seeds diverged"]
    (run,) = GRID.select(cost=2, lr=0.01)
    assert curves["mine, cost = 2"].get_xydata()[0] == pytest.approx(
        [0.01, run.value_error[:, -1].mean()]
    )

    by_cost = GRID.select(lr=0.01).plot(x="cost", ax=Figure().subplots())
    assert by_cost.get_xlabel() == "cost"
    assert np.ptp(by_cost.lines[0].get_ydata()) == 0  # GenDICE has no cost


def test_two_sweeps_on_one_axes_differ_and_datasets_are_drawn_by_their_size():
    ax = Figure().subplots()
    for seed in (0, 1):
        datasets = [CHAIN.dataset(n, seed) for n in (500, 5000)]
        lk.sweep(datasets, "gendice", steps=10).plot(ax=ax, label=f"seed {seed}")
    first, second = ax.lines
    assert (ax.get_xlabel(), list(first.get_xdata())) == ("n", [500, 5000])
    assert (first.get_label(), second.get_label()) == ("seed 0", "seed 1")
    assert first.get_color() != second.get_color()


def test_exported_pdfs_have_truetype_fonts_and_the_users_setting_stays(tmp_path):
    path = tmp_path / "figure.pdf"
    for save in (RUN.plot().savefig, GRID.plot().savefig, lk.ui.flow_panel().save):
        save(path)
        assert b"/FontFile2" in path.read_bytes()
        assert b"/Type3" not in path.read_bytes()
    assert matplotlib.rcParams["pdf.fonttype"] == 3


def test_a_page_of_the_users_pdf_is_written_for_the_fonts_that_it_will_get(tmp_path):
    def page(save):
        with PdfPages(tmp_path / "pages.pdf", metadata={"CreationDate": None}) as pages:
            save(RUN.plot(), pages)
        return (tmp_path / "pages.pdf").read_bytes()

    plain_matplotlib = page(lambda picture, pages: Figure.savefig(picture, pages, format="pdf"))
    assert page(lambda picture, pages: pages.savefig(picture)) == plain_matplotlib


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RUN.plot(ax=Figure().subplots(1, 2)), "ax must be one matplotlib Axes"),
        (lambda: GRID.plot(ax=Figure()), "ax must be one matplotlib Axes"),
        (lambda: RUN.plot(label="mine"), "pass ax= too"),
        (lambda: GRID.plot(x="cots"), "unknown x 'cots'"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
