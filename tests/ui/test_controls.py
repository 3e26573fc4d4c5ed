"""What a control shows is what is computed, however its value arrives."""

import pytest

import labkit as lk
from labkit.ui import controls
from tests.support.panel_helpers import picture

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("control", "first", "typed", "value", "shown"),
    [
        (controls.LEARNING_RATE, 0.5, "1/16", 1 / 16, "0.0625"),
        (controls.LEARNING_RATE, 0.5, " 1 / 4096", 2**-12, "0.000244"),
        (controls.LEARNING_RATE, 0.5, "0", 2**-12, "0.000244"),
        (controls.LEARNING_RATE, 0.5, "1/0", 0.5, "0.5"),
        (controls.GAMMA, 0.5, "0.9999", 0.9999, "0.9999"),
        (controls.GAMMA, 0.5, "0.123456789", 0.123457, "0.123457"),
        (controls.GAMMA, 0.5, "nan", 0.5, "0.5"),
        (controls.GAMMA, 0.5, "", 0.5, "0.5"),
        (controls.slider("x", -1, 1, 0.1), 0.5, "−0,25", -0.25, "-0.25"),
        (controls.slider("x", 1, 10**4, 1), 5, "2,500", 2500, "2500"),
        (controls.GAMMA, 0.5, "0,500", 0.5, "0.5"),
        (controls.GAMMA, 0.5, "9999/10001", 9999 / 10001, "0.999800019998"),
        (controls.RIDGE, 0.1, "3e-6", 3e-6, "3e-6"),
        (controls.RIDGE, 0.1, "7", 1, "1"),
        (controls.int_slider("x", 0, 18, step=5), 5, "99", 15, "15"),
        (controls.int_slider("x", 0, 18, step=5), 5, "-3", 0, "0"),
        (controls.whole_log_slider("x", 1, 10**8), 10, "12,345,678", 12_345_678, "12,345,678"),
    ],
)
def test_a_typed_number(control, first, typed, value, shown):
    slider = control("x", first)
    slider.readout_box.value = typed
    assert (slider.value, slider.readout_box.value) == (value, shown)


def test_the_handle_of_a_value_near_an_end_can_still_be_moved_to_that_end():
    assert controls.GAMMA("gamma", 0.999).get_state()["value"] == 0.99
    assert controls.RIDGE("ridge", 1e-9).index == 1


@pytest.mark.parametrize("end", [0.3, 7.0, 1e-3])
def test_a_value_at_a_sliders_end_can_open_the_slider_again(end):
    for control in (
        controls.log_range("x", end, 1000 * end),
        controls.log_range("x", end / 99, end),
    ):
        slider = control("x", end)
        for beyond in (1e-9, 1e9):
            slider.value = beyond
            assert control("x", slider.value).value == slider.value


def test_a_panels_values_can_be_pinned_with_the_parameter_of_an_unselected_method():
    values = lk.ui.boyan_panel(gamma=0.2).values | {"cost": 1.0}
    assert "Pin 1 (γ = 0.2" in lk.ui.boyan_panel(pinned=[values]).status.value


def test_an_unlisted_ridge_is_one_change_from_code_or_typed():
    ridge = lk.ui.boyan_panel(ridge=0.1).controls["ridge"]
    changes = []
    ridge.observe(lambda change: changes.append(change.new), "value")
    ridge.value = 0.03
    ridge.readout_box.value = "0.0007"
    ridge.index += 1  # as an arrow key does
    assert changes == [0.03, 0.0007, 0.002]


@pytest.mark.parametrize(
    ("pinned", "message"),
    [
        ({"lr": 50}, r"pinned lr must be in \[0.000244141, 1\]"),
        ([{"lam": 0.5}, {"lam": 9}], r"pinned lam must be in \[0, 4\]"),
        ({"features": "neural"}, "unknown pinned features"),
        ({"best_rates": "no"}, "must be True or False"),
        ({"gama": 0.5}, "gama"),
        (0.5, "list of dicts"),
        (["gamma"], "list of dicts"),
    ],
)
def test_a_pin_gets_the_checks_of_the_controls(pinned, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lk.ui.boyan_panel(pinned=pinned)


def test_a_pin_is_read_as_the_controls_read_it():
    loose = lk.ui.boyan_panel(pinned={"features": "Linear", "methods": "GenDICE"})
    exact = lk.ui.boyan_panel(pinned=[{"features": "linear", "methods": ("gendice",)}])
    assert picture(loose) == picture(exact)
    with pytest.warns(UserWarning, match="at most 4 pins"):
        panel = lk.ui.boyan_panel(pinned=[{"gamma": n / 10} for n in range(5)])
    assert "Pin 1 (γ = 0.1)" in panel.status.value


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [("<b>", "“&lt;b&gt;” is not a number. Kept 0.5."), ("0.031/16125", "Used 0.000244.")],
)
def test_a_rejected_entry_is_pointed_out_until_the_next_change(typed, complaint):
    slider = controls.LEARNING_RATE("lr", 0.5)
    slider.readout_box.value = typed
    assert complaint in slider.complaint.value
    slider.readout_box.value = "1/16"
    assert not slider.complaint.value
