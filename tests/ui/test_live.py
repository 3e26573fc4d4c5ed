"""A user's own panel, made with `lk.ui.live`. test_browser.py tries one in JupyterLab."""

import pickle
import pydoc
import threading

import ipywidgets as widgets
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import labkit as lk
from labkit.plots import Axis, Chart, Curve, Style
from labkit.solvers import jobs
from tests.solvers.test_parameters import mine
from tests.support.panel_helpers import picture, pixels, press


@lk.ui.live(cost=(0.1, 2.0))
def runs_panel(gamma=0.9, cost=1.0):
    chain = lk.boyan_chain(gamma)
    return [lk.learn(chain, mine, cost=each, steps=3000) for each in (cost, 3)] + [lk.solve(chain)]


@lk.ui.live(cost=(0.1, 2.0))
def sweep_panel(gamma=0.3, cost=1.0):
    return lk.sweep(lk.boyan_chain(gamma), mine, cost=cost, lr=[0.01, 0.02, 9], steps=3000)


@lk.ui.live(cost=(0.1, 2.0))
def figure_panel(gamma=0.9, cost=1.0):
    figure = Figure((5, 3))
    left, right = figure.subplots(1, 2)
    left.plot([0, 1], [gamma, cost], label="line")
    left.axhline(0)
    right.plot([cost, 3], "o", label="dots")
    return figure


PANELS = [runs_panel, sweep_panel, figure_panel]


def read_csv(panel, folder):
    panel.save(folder / "panel.csv")
    return pd.read_csv(folder / "panel.csv", encoding="utf-8-sig")


@pytest.mark.parametrize("opener", PANELS)
def test_it_has_pins_reset_exports_and_code_that_works(opener, tmp_path):
    panel = opener()
    first_picture = picture(panel)
    first_headline = repr(panel)
    press(panel, "Pin curves")
    for cost in (0.9, 0.7, 0.5):
        panel.controls["cost"].value = cost
    assert repr(panel.wait()) == repr(opener(cost=0.5)) != first_headline
    assert picture(panel) != picture(opener(cost=0.5))
    assert "Pin 1 (cost = 1)" in panel.status.value

    *calls, panel_call = panel.code.splitlines()
    scope = {opener.__name__: opener}
    exec("\n".join(calls), scope)
    assert type(scope["runs"]) is type(opener.function())
    assert picture(eval(panel_call, scope)) == picture(panel)

    assert set(read_csv(panel, tmp_path).pin.dropna()) == {1}
    panel.save(tmp_path / "panel.pdf")
    pdf = (tmp_path / "panel.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf

    press(panel, "Reset")
    assert picture(panel) == first_picture


def test_runs_of_one_method_get_their_own_labels_and_styles():
    panel = runs_panel()
    first, second = panel.frame.charts[0].marks[:2]
    assert (first.label, second.label) == ("mine, cost = 1", "mine, cost = 3")
    assert first.style.color != second.style.color
    run = lk.learn(lk.boyan_chain(0.9), mine, cost=3, steps=3000)
    assert second.y == pytest.approx(run.ratio_error.mean(axis=0))


def test_runs_on_different_tasks_are_not_drawn_against_one_truth():
    panel = lk.ui.live(lambda: [lk.learn(lk.boyan_chain(g), "gendice") for g in (0.1, 0.5)])()
    (chart,) = panel.frame.charts
    assert [mark.label for mark in chart.marks] == ["GenDICE, γ = 0.1", "GenDICE, γ = 0.5"]
    assert "naive" not in repr(panel)

    tasks = [lk.boyan_chain(0.1), lk.boyan_chain(0.5)]
    assert "on several tasks" in repr(lk.ui.live(lambda: lk.sweep(tasks, "gendice"))())
    with pytest.raises(ValueError, match="different true ratios"):
        lk.ui.live(lambda: [lk.learn(tasks[0], "gendice"), lk.solve(tasks[1])])()


def test_a_figures_data_is_in_its_headline_and_its_csv(tmp_path):
    panel = figure_panel(cost=0.5)
    assert repr(panel) == "line ends at 0.5; dots ends at 3."
    rows = read_csv(panel, tmp_path)
    assert list(rows.y) == [0.9, 0.5, 0.5, 3]
    assert int(panel.picture.layout.width.removesuffix("px")) < 550


@pytest.mark.parametrize(
    "draw",
    [
        lambda axes: axes.fill_between([0, 1], [0, 0], [1, 2]),
        lambda axes: axes.errorbar([0, 1], [1, 2], yerr=0.5),
        lambda axes: axes.axhline(2, label="truth"),
        lambda axes: axes.bar([0, 1], [1, 2]),
        lambda axes: axes.scatter([0, 1], [1, 2], c=[3, 4]),
        lambda axes: axes.imshow(np.eye(2), extent=(0, 5, 0, 5)),
        lambda axes: axes.set_xticks([0, 1], ["one name", "another"]),
        lambda axes: axes.figure.add_subplot().plot(["a", "b"], [1, 2]),
        lambda axes: axes.figure.add_subplot(projection="polar").plot([0, 1], [1, 2]),
    ],
)
def test_a_figure_with_more_than_lines_is_a_picture_and_gives_no_data(draw, tmp_path):
    @lk.ui.live
    def panel_function(gamma=0.5):
        axes = Figure().subplots()
        axes.plot([0, gamma])
        draw(axes)
        return axes

    panel = panel_function()
    panel.save(tmp_path / "picture.svg")
    saved_as_csv = lambda: panel.save(tmp_path / "data.csv")  # noqa: E731
    for refused in (saved_as_csv, panel.pin, lambda: panel_function(pinned=[{"gamma": 0.1}])):
        with pytest.raises(ValueError, match="Frame of charts"):
            refused()
    assert [path.name for path in tmp_path.iterdir()] == ["picture.svg"]


def test_a_frame_of_charts_exports_its_bands_and_names_and_shows_the_labs_warnings(tmp_path):
    @lk.ui.live(n=lk.ui.controls.selection_slider("transitions", [20, 5000]))
    def panel_function(n=5000):
        error = lk.solve(lk.boyan_chain().dataset(n)).ratio_error
        band = ([0, 1], [2, 3])
        curve = Curve("error", [0, 1], [error, 2], Style("red"), band, data={"who": ["a", "b"]})
        return lk.ui.Frame([Chart("", Axis("x", 0, 1), Axis("y", 0, 3), [curve])], f"n = {n}")

    panel = panel_function()
    rows = read_csv(panel, tmp_path)
    assert (list(rows.low), list(rows.high), list(rows.who)) == ([0, 1], [2, 3], ["a", "b"])
    panel.controls["n"].value = 20
    assert "<b>Warning.</b> The data lacks" in panel.wait().status.value


def test_pins_are_never_left_out_in_silence():
    @lk.ui.live(with_band=False)
    def panel_function(with_band):
        axes = Figure().subplots()
        axes.plot([0, 1])
        if with_band:
            axes.fill_between([0, 1], [1, 2])
        return axes

    panel = panel_function()
    panel.pin()
    panel.controls["with_band"].value = True
    assert "cannot be drawn with pins" in repr(panel.wait())


def test_a_panel_is_opened_by_an_ordinary_function():
    class Lesson:
        @lk.ui.live
        def panel(self, gamma=0.25):
            return lk.solve(lk.boyan_chain(gamma))

    assert repr(Lesson().panel()).startswith("γ = 0.25.")
    assert "rounds: int = 2" in pydoc.render_doc(lk.ui.flow_panel)
    assert pickle.loads(pickle.dumps(lk.ui.flow_panel)) is lk.ui.flow_panel
    assert {"live", "panel", "flow_panel"} <= set(lk.ui.__all__)


def test_an_argument_may_have_the_name_of_an_option():
    panel = lk.ui.live(pins=(1, 5))(lambda pins=2: lk.solve(lk.boyan_chain(1 / pins)))()
    assert panel.controls["pins"].max == 5
    press(panel, "Pin curves")


def test_an_interrupted_sweep_is_not_drawn_as_if_it_were_whole(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(jobs.Job, "__call__", interrupt)
    with pytest.raises(KeyboardInterrupt):
        lk.ui.boyan_panel()


def test_pyplot_is_kept_on_one_thread_and_leaves_no_figure_open():
    threads = set()

    @lk.ui.live
    def panel_function(gamma=0.5):
        threads.add(threading.current_thread())
        plt.plot([0, gamma])
        return plt.gcf()

    panel = panel_function()
    panel.controls["gamma"].value = 0.7
    assert repr(panel) == "line 1 ends at 0.7."
    assert threads == {threading.current_thread()}
    assert not plt.get_fignums()


def test_an_error_or_a_warning_appears_in_the_panel():
    @lk.ui.live(n=[1000, 20, -1])
    def panel_function(n):
        return lk.solve(lk.boyan_chain().dataset(n))

    panel = panel_function()
    panel.controls["n"].value = 20
    assert "<b>Warning.</b> The data lacks" in panel.wait().status.value
    panel.controls["n"].value = -1
    assert "dataset(n))`: n must be a whole number" in repr(panel.wait())
    panel.controls["n"].value = 1000
    assert "ratio error" in repr(panel.wait())


def test_a_generator_shows_each_result_in_turn():
    @lk.ui.live
    def growing(gamma=0.5):
        for steps in (10, 100):
            yield lk.learn(lk.boyan_chain(gamma), "gradientdice", steps=steps)

    panel = growing()
    pictures = []
    panel.picture.observe(lambda change: pictures.append(pixels(change.new)), "value")
    panel.controls["gamma"].value = 0.6
    assert panel.wait().frame.progress == 1
    assert len(set(pictures)) == 2
    scope = {"growing": growing}
    exec(panel.code, scope)
    assert len(scope["runs"]) == 2


def test_each_kind_of_range_gets_its_control(tmp_path):
    matrices = {"identity": np.eye(26), "constant": np.ones((26, 1))}

    @lk.ui.live(
        seed=(0, 9), x=(0, 1, 0.25), tiny=(1e-6, 1), method=["gendice", mine], X=matrices, on=True
    )
    def panel_function(
        seed, x, tiny, method, X, task, on=False, lam=1, lr=1 / 32, ridge=0, other=0.3, note="a"
    ):
        return lk.learn(task, method, X, seeds=[seed], steps=10)

    panel = panel_function(task=lk.boyan_chain())
    kinds = {
        widgets.IntSlider: ["seed"],
        widgets.FloatSlider: ["x", "lam"],
        widgets.FloatLogSlider: ["tiny", "lr", "other"],
        widgets.Dropdown: ["method", "X"],
    }
    for kind, names in kinds.items():
        assert all(isinstance(panel.controls[name], kind) for name in names)
    assert "task" not in panel.controls and "note" not in panel.controls
    assert panel.controls["lr"].description == "learning rate"
    assert panel.controls["x"].readout_box.value == "0.5"
    assert (panel.values["seed"], panel.values["x"], panel.values["on"]) == (4, 0.5, True)

    panel.pin()
    panel.controls["X"].index = 1
    panel.controls["method"].index = 1
    assert "mine" in repr(panel.wait())
    assert set(read_csv(panel, tmp_path).x_setting) == {0.5}
    panel.reset()
    assert panel.wait().values["X"] is matrices["identity"]


def test_a_count_over_a_wide_range_gets_whole_numbers_on_a_log_scale():
    panel = lk.ui.live(n=(100, 1e4))(lambda n=3000: lk.solve(lk.boyan_chain().dataset(n)))()
    values = [value for _, value in panel.controls["n"].options]
    assert values == [100, 200, 500, 1000, 2000, 3000, 5000, 10_000]


def test_settings_that_fail_cannot_be_pinned():
    panel = lk.ui.live(n=[1000, -1])(lambda n: lk.solve(lk.boyan_chain().dataset(n)))()
    panel.controls["n"].value = -1
    press(panel, "Pin curves")
    panel.controls["n"].value = 1000
    assert "ratio error" in repr(panel.wait())


def anything(cost=1.0):
    return None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lk.ui.live(cots=(0, 1))(anything), "anything has no argument 'cots'"),
        (lambda: lk.ui.live(cost=(2, 1))(anything), "cost=.* low < high"),
        (lambda: lk.ui.live(cost=(0, np.inf))(anything), "each of cost must be a finite"),
        (lambda: lk.ui.live(cost=(0, 1, 1e-9))(anything), "steps of the slider cost"),
        (lambda: lk.ui.live(cost=("a", "b"))(anything), "For a menu, give a list"),
        (lambda: lk.ui.live(cost=[])(anything), "cost is an empty list"),
        (lambda: lk.ui.live(cost="high")(anything), "cost must be a range"),
        (lambda: lk.ui.live(cost=(2.0, 3.0))(anything)(), r"cost must be in \[2, 3\]"),
        (lambda: lk.ui.live(cost=[2, 3])(anything)(), "cost must be one of 2, 3"),
        (lambda: lk.ui.live((0, 1)), "live takes a function"),
        (lambda: lk.ui.live(lambda **settings: None), "only named arguments"),
        (lambda: lk.ui.live(anything)(), "anything must return a run, .* not None"),
        (lambda: runs_panel(cots=1), "no control 'cots'"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
