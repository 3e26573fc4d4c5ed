import csv
import threading
import time
from dataclasses import replace

import ipywidgets as widgets
import numpy as np
import pytest

import labkit as lk
from labkit.solvers.neural import recipes
from labkit.ui import canvas, controls
from labkit.ui.panels import boyan
from tests.reference import random_mdp
from tests.test_evaluate import BEHAVIOUR, TARGET, WORLD

TASKS = {
    "finite": random_mdp(0, 0.8),
    "logged": lk.logged_task(WORLD.log(BEHAVIOUR, 200, 9, 0), TARGET, 0.8),
}
PANELS = [*(name for name in lk.ui.__all__ if name != "panel"), *TASKS]


def make(name):
    return lk.ui.panel(TASKS[name]) if name in TASKS else getattr(lk.ui, name)()


def press(panel, label):
    next(each for each in panel.children[1].children if each.description == label).click()


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("labkit")]


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def short_training(monkeypatch):
    for name, recipe in recipes.RECIPES.items():
        brief = replace(recipe, defaults={**recipe.defaults, "steps": 4, "batch_size": 8})
        monkeypatch.setitem(recipes.RECIPES, name, brief)


def ends(control):
    if isinstance(control, controls.Player):
        return ends(control.children[0])
    if isinstance(control, controls.MethodBoxes):
        return [(), control.value]
    if isinstance(control, widgets.ToggleButton):
        return [True, False]
    if isinstance(control, widgets.FloatLogSlider):
        return [control.base**control.min, control.base**control.max]
    if isinstance(control, widgets.SelectionSlider):
        return [control.options[0][1], control.options[-1][1]]
    if isinstance(control, widgets.Dropdown):
        return [value for _, value in control.options]
    return [control.min, control.max]


@pytest.mark.parametrize("name", PANELS)
def test_every_control_at_both_ends(name, short_training):
    panel = make(name)
    opening = bytes(panel.picture.value)
    for label, control in panel.controls.items():
        first, pictures = control.value, set()
        for value in ends(control):
            control.value = value
            assert "lk-error" not in panel.wait().status.value, (label, value)
            pictures.add(bytes(panel.picture.value))
        assert len(pictures) > 1, label
        control.value = first
    panel.reset()
    assert bytes(panel.wait().picture.value) == opening


@pytest.mark.parametrize("name", PANELS)
def test_the_code_rebuilds_the_picture_and_the_exports_hold_it(name, short_training, tmp_path):
    panel = make(name)
    control = next(iter(panel.controls.values()))
    control.value = ends(control)[-1]
    *calls, last = panel.wait().code.splitlines()
    exec("\n".join([*calls, f"again = {last}"]), scope := {"task": TASKS.get(name)})
    assert scope["again"].picture.value == panel.picture.value
    runs = scope.get("runs", ())
    for run in [runs.best("auc")] if name == "map_panel" else runs:
        by = "auc" if name == "map_panel" else "final"
        unit = run.truth.naive_error if "÷" in panel.status.value else 1
        shown = (
            run.format_mean(run.value[:, -1])
            if name == "logged"
            else run.format_mean(run.scores(by) / unit, 2)
        )
        assert shown in panel.status.value
    for ending, start in (("svg", b"<?xml"), ("pdf", b"%PDF"), ("csv", b"\xef\xbb\xbfchart,")):
        panel.save(tmp_path / f"figure.{ending}")
        content = (tmp_path / f"figure.{ending}").read_bytes()
        assert content.startswith(start) and len(content) > 1000
    bundle, metadata = panel._repr_mimebundle_()
    assert set(bundle) == {"application/vnd.jupyter.widget-view+json", "image/png", "text/plain"}
    assert "\n" not in bundle["text/plain"] and len(metadata["image/png"]["alt"]) > 60


def test_the_save_button_writes_learns_numbers_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    panel = lk.ui.boyan_panel(gamma=0.3, lr=0.013, critic_speed=2)
    for _ in range(2):
        press(panel, "Save CSV")
    assert len(list(tmp_path.iterdir())) == 2
    with open("boyan_panel-2.csv", encoding="utf-8-sig") as file:
        rows = [
            r for r in csv.DictReader(file) if (r["series"], r["x_axis"]) == ("GenDICE", "steps")
        ]
    run = lk.learn(lk.boyan_chain(0.3), "gendice", lr=0.013, critic_lr=0.026)
    assert [float(row["y"]) for row in rows] == pytest.approx(run.ratio_error.mean(axis=0))


@pytest.mark.parametrize("name", ["boyan_panel", "reacher_panel", "neural_panel", "finite"])
def test_the_main_sliders_are_labelled_and_open_clear_of_their_lower_end(name, short_training):
    sliders = [c for c in make(name).controls.values() if hasattr(c, "continuous_update")]
    for words in ("γ", "λ", "learning rate"):
        (slider,) = (each for each in sliders if words in each.description)
        value = slider.value
        position = np.log(value) / np.log(slider.base) if words == "learning rate" else value
        assert slider.continuous_update and position >= slider.min + 2 * slider.step


def test_the_chain_panel_says_what_is_going_on():
    status = lk.ui.boyan_panel(gamma=1, lam=0, lr=1).status.value
    for words in ("continuing", "DualDICE has no λ", "30 of 30 diverged", "no unique limit"):
        assert words in status


def test_a_burst_ends_on_the_last_setting_and_nothing_queues(monkeypatch):
    panel, begun = lk.ui.boyan_panel(), []
    monkeypatch.setattr(boyan, "boyan_chain", lambda g: begun.append(g) or lk.boyan_chain(g))
    for step in range(1, 81):
        panel.controls["gamma"].value = step / 100
    assert panel.wait().picture.value == lk.ui.boyan_panel(gamma=0.8).picture.value
    assert len(begun) < 40
    until(lambda: not workers())


def test_an_error_appears_in_the_panel_as_text_and_the_next_move_clears_it(monkeypatch):
    def broken(_):
        raise RuntimeError("<b>boom")

    panel = lk.ui.boyan_panel()
    with monkeypatch.context() as patch:
        patch.setattr(boyan, "boyan_chain", broken)
        panel.controls["gamma"].value = 0.6
        assert "boom&quot;)`: &lt;b&gt;boom" in panel.wait().status.value
    panel.controls["gamma"].value = 0.7
    assert repr(panel.wait()).startswith("γ = 0.7.")


def test_pinned_curves_stay_until_reset():
    panel = lk.ui.boyan_panel(methods=["gendice"])
    before = panel.frame.charts[0].marks[0]
    press(panel, "Pin curves")
    panel.controls["gamma"].value = 0.9
    ghost, _, present, *_ = panel.wait().frame.charts[0].marks
    assert np.array_equal(ghost.y, before.y) and not np.array_equal(present.y, before.y)
    assert eval(panel.code.splitlines()[-1]).picture.value == panel.picture.value
    press(panel, "Reset")
    assert "pinned" not in panel.wait().status.value and panel.values["gamma"] == 0.5


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"gamma": 2}, "gamma"),
        ({"rate": 1}, "no control 'rate'"),
        ({"methods": ["x"]}, "unknown method"),
    ],
)
def test_bad_first_values(given, words):
    with pytest.raises((ValueError, TypeError), match=words):
        lk.ui.boyan_panel(**given)


def test_training_streams_restarts_stops_and_leaves_no_thread(monkeypatch):
    monkeypatch.delenv("LABKIT_UNATTENDED")
    panel = lk.ui.neural_panel()
    until(lambda: 0 < panel.frame.progress < 1)
    panel.controls["gamma"].value = 0.5
    until(lambda: "γ = 0.5" in repr(panel) and panel.frame.progress > 0)
    again = lk.ui.neural_panel()
    press(again, "Stop")
    assert "stopped at step" in repr(panel) and "stopped at step" in repr(again)
    until(lambda: not workers())


@pytest.mark.parametrize("name", ["boyan_panel", "reacher_panel"])
def test_a_picture_does_not_depend_on_what_was_drawn_before(name):
    panel = getattr(lk.ui, name)(lr=0.25)
    for lr in (1 / 64, 1 / 128, 1 / 4096, 0.25):  # Reacher's legend names the rates
        panel.controls["lr"].value = lr
        after_others = bytes(panel.wait().picture.value)
        with pytest.MonkeyPatch.context() as patched:
            patched.setattr(canvas, "_backgrounds", {})
            assert canvas.render(panel.frame.charts) == after_others


@pytest.mark.parametrize(("ridge", "shown"), [(0, "0"), (0.003, "0.003")])
def test_the_ridges_readout_shows_its_first_value(ridge, shown):
    assert lk.ui.boyan_panel(ridge=ridge).controls["ridge"].readout_box.value == shown
