"""Every panel follows its controls, and its code and saved files match its picture."""

import csv

import ipywidgets as widgets
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import labkit as lk
from labkit.defaults import LEARN
from labkit.plots.charts import figure, legend_of
from labkit.tasks.boyan import boyan_chain
from labkit.ui import controls, rendering
from labkit.ui.values import describe_values
from tests.support.log_builders import BEHAVIOUR, TARGET, WORLD
from tests.support.panel_helpers import background_threads, picture, pixels, press, wait_until
from tests.support.reference import random_mdp

TASKS = {  # for `lk.ui.panel`, which takes any task
    "finite": random_mdp(0, 0.8),
    "logged": lk.logged_task(WORLD.log(BEHAVIOUR, 200, 9, 0), TARGET, 0.8),
}
PANELS = [name for name in dir(lk.ui) if name.endswith("_panel")] + list(TASKS)
FILE_SIGNATURES = {"svg": b"<?xml", "pdf": b"%PDF", "csv": b"\xef\xbb\xbfchart,"}


def open_panel(name):
    if name in TASKS:
        return lk.ui.panel(TASKS[name])
    return getattr(lk.ui, name)()


def extreme_values(control):
    """Return the two ends of a slider, or every option of a menu."""
    if isinstance(control, controls.Player):
        return extreme_values(control.children[0].children[0])
    if isinstance(control, controls.MethodCheckboxes):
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


def results_in_status(name, runs, status):
    """Return the figures of these runs that the panel's status text should contain."""
    if name == "logged":
        return [run.format_mean(run.value[:, -1]) for run in runs if run.is_near_limit]
    criterion = "final"
    if name == "map_panel":
        criterion = "auc"
        runs = [runs.best(criterion)]
    results = []
    for run in runs:
        unit = run.truth.naive_error if "÷" in status else 1
        results.append(run.format_mean(run.scores(criterion) / unit, 2))
    return results


@pytest.fixture
def short_training(monkeypatch):
    for name, row in LEARN.items():
        if name.startswith("networks"):
            monkeypatch.setitem(LEARN, name, row._replace(steps=4, batch_size=8))


@pytest.mark.parametrize("name", PANELS)
def test_every_control_at_both_ends(name, short_training):
    panel = open_panel(name)
    first_picture = pixels(panel.picture.value)
    for argument, control in panel.controls.items():
        initial_value = control.value
        pictures = set()
        for value in extreme_values(control):
            control.value = value
            pictures.add(picture(panel))
            assert "lk-error" not in panel.status.value, (argument, value)
        assert len(pictures) > 1, argument
        control.value = initial_value
    panel.reset()
    assert picture(panel) == first_picture


@pytest.mark.parametrize("name", PANELS)
def test_the_code_rebuilds_the_picture_and_the_exports_hold_it(name, short_training, tmp_path):
    panel = open_panel(name)
    first_control = next(iter(panel.controls.values()))
    first_control.value = extreme_values(first_control)[-1]
    if name == "learning_panel":  # its code gives the whole run, so compare their ends
        panel.controls["step"].value = 30_000

    *calls, panel_call = panel.wait().code.splitlines()
    scope = {"task": TASKS.get(name)}
    exec("\n".join(calls), scope)
    rebuilt = eval(panel_call, scope)
    assert picture(rebuilt) == picture(panel)
    for result in results_in_status(name, scope.get("runs", ()), panel.status.value):
        assert result in panel.status.value

    for ending, signature in FILE_SIGNATURES.items():
        path = tmp_path / f"figure.{ending}"
        panel.save(path)
        assert path.read_bytes().startswith(signature)
        assert path.stat().st_size > 1000

    bundle, metadata = panel._repr_mimebundle_()
    assert set(bundle) == {"application/vnd.jupyter.widget-view+json", "image/png", "text/plain"}
    assert "\n" not in bundle["text/plain"]
    assert len(metadata["image/png"]["alt"]) > 60


@pytest.mark.quick
def test_the_save_button_writes_the_numbers_of_learn_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    panel = lk.ui.boyan_panel(gamma=0.3, lr=0.013, critic_speed=2)
    press(panel, "Save CSV")
    press(panel, "Save CSV")
    assert len(list(tmp_path.iterdir())) == 2

    saved_errors = []
    with open("boyan_panel-2.csv", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            if row["series"] == "GenDICE" and row["x_axis"] == "steps":
                saved_errors.append(float(row["y"]))
    run = lk.learn(lk.boyan_chain(0.3), "gendice", lr=0.013, critic_lr=0.026)
    assert saved_errors == pytest.approx(run.ratio_error.mean(axis=0))


@pytest.mark.parametrize("name", ["boyan_panel", "reacher_panel", "neural_panel", "finite"])
def test_the_main_sliders_are_labelled_and_open_clear_of_their_lower_end(name, short_training):
    all_controls = open_panel(name).controls.values()
    sliders = [control for control in all_controls if hasattr(control, "continuous_update")]
    for label in ("γ", "λ", "learning rate"):
        (slider,) = [slider for slider in sliders if label in slider.description]
        position = slider.value
        if label == "learning rate":
            position = np.log(slider.value) / np.log(slider.base)
        assert slider.continuous_update
        assert position >= slider.min + 2 * slider.step


def test_the_chain_panel_explains_its_special_cases():
    status = lk.ui.boyan_panel(gamma=1, lam=0, lr=1).status.value
    for phrase in ("continuing", "DualDICE has no λ", "30 of 30 diverged", "no unique limit"):
        assert phrase in status


@pytest.mark.quick
def test_rapid_changes_end_on_the_last_setting_and_nothing_queues(monkeypatch):
    computed_gammas = []

    def recording_chain(gamma):
        computed_gammas.append(gamma)
        return boyan_chain(gamma)

    panel = lk.ui.boyan_panel()
    monkeypatch.setattr(lk, "boyan_chain", recording_chain)
    for step in range(1, 81):
        panel.controls["gamma"].value = step / 100
    assert picture(panel) == picture(lk.ui.boyan_panel(gamma=0.8))
    assert len(computed_gammas) < 40
    wait_until(lambda: not background_threads())


@pytest.mark.quick
def test_an_error_appears_in_the_panel_as_text_and_the_next_change_clears_it(monkeypatch):
    def broken_chain(_gamma):
        raise RuntimeError("<b>boom")

    panel = lk.ui.boyan_panel()
    with monkeypatch.context() as patch:
        patch.setattr(lk, "boyan_chain", broken_chain)
        panel.controls["gamma"].value = 0.6
        assert "boom&quot;)`: &lt;b&gt;boom" in panel.wait().status.value
    panel.controls["gamma"].value = 0.7
    assert repr(panel.wait()).startswith("γ = 0.7.")


@pytest.mark.quick
def test_pinned_curves_stay_and_are_in_the_code_until_reset():
    panel = lk.ui.boyan_panel(methods=["gendice"])
    first_picture = picture(panel)
    first_curve = panel.frame.charts[0].marks[0]

    press(panel, "Pin curves")
    panel.controls["gamma"].value = 0.9
    pinned_curve, _legend_entry, current_curve, *_ = panel.wait().frame.charts[0].marks
    assert np.array_equal(pinned_curve.y, first_curve.y)
    assert not np.array_equal(current_curve.y, first_curve.y)
    assert "Pin 1" in panel.status.value

    rebuilt = eval(panel.code.splitlines()[-1])
    assert picture(rebuilt) == picture(panel)

    press(panel, "Reset")
    assert picture(panel) == first_picture
    assert "Pin 1" not in panel.status.value
    assert panel.values["gamma"] == 0.5


@pytest.mark.quick
def test_settings_are_described_in_words():
    values = {"gamma": 0.5, "best_rates": False, "methods": ("gendice", "dualdice")}
    expected = "γ = 0.5, best rate for each = off, methods = GenDICE + DualDICE"
    assert describe_values(values) == expected


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gamma": 2}, "gamma"),
        ({"rate": 1}, "no control 'rate'"),
        ({"methods": ["x"]}, "unknown method"),
    ],
)
def test_bad_initial_values(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lk.ui.boyan_panel(**arguments)


def test_training_streams_restarts_stops_and_leaves_no_thread(monkeypatch):
    monkeypatch.delenv("LABKIT_UNATTENDED")
    panel = lk.ui.neural_panel()
    wait_until(lambda: 0 < panel.frame.progress < 1)
    panel.controls["gamma"].value = 0.5
    wait_until(lambda: "γ = 0.5" in repr(panel) and panel.frame.progress > 0)

    second_panel = lk.ui.neural_panel()  # opening it stops the first
    press(second_panel, "Stop")
    assert "stopped at step" in repr(panel)
    assert "stopped at step" in repr(second_panel)
    wait_until(lambda: not background_threads())


@pytest.mark.parametrize("name", ["boyan_panel", "reacher_panel"])
def test_a_picture_does_not_depend_on_what_was_drawn_before(name, monkeypatch):
    panel = getattr(lk.ui, name)(lr=0.25)
    for lr in (1 / 64, 1 / 128, 1 / 4096, 0.25):  # Reacher's legend shows the rates
        panel.controls["lr"].value = lr
        picture_with_cache = picture(panel)
        with monkeypatch.context() as patch:
            patch.setattr(rendering, "_backgrounds", {})
            assert pixels(rendering.render(panel.frame.charts)) == picture_with_cache


@pytest.mark.parametrize("features", ["tailored", "linear"])
def test_a_legend_with_long_rates_fits_in_the_figure(features):
    charts = lk.ui.reacher_panel(lr=2**-13, features=features).frame.charts
    assert any("critic's rate 1/" in label for label, _ in legend_of(charts))
    drawn = figure(charts, description="")
    FigureCanvasAgg(drawn).draw()
    legend_box = drawn.legends[0].get_window_extent()
    assert legend_box.x0 >= 0
    assert legend_box.x1 <= drawn.bbox.width


@pytest.mark.parametrize(("ridge", "shown"), [(0, "0"), (0.003, "0.003")])
def test_the_ridge_readout_shows_its_initial_value(ridge, shown):
    ridge_slider = lk.ui.boyan_panel(ridge=ridge).controls["ridge"]
    assert ridge_slider.readout_box.value == shown
