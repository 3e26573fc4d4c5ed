"""Synchronous panels, which Google Colab needs. test_colab.py tries them in a browser."""

import sys
import threading
import types

import ipywidgets
import pytest

import labkit as lk
from labkit._util.threads import current_stop
from labkit.ui import controls, live
from labkit.ui.frames import Frame
from tests.course.test_panels import PANELS, extreme_values, open_panel, short_training  # noqa: F401
from tests.support.panel_helpers import picture, pixels, press
from tests.ui.test_scheduling import EMPTY_CHARTS


@pytest.fixture
def synchronous(monkeypatch):
    monkeypatch.setenv("LABKIT_SYNCHRONOUS", "1")
    monkeypatch.delenv("LABKIT_UNATTENDED")


@pytest.fixture
def sending_threads(monkeypatch):
    """The threads from which any widget has sent an update."""
    threads = set()
    monkeypatch.setattr(
        ipywidgets.Widget, "_send", lambda *_, **__: threads.add(threading.current_thread())
    )
    return threads


def move_the_first_control(panel):
    control = next(iter(panel.controls.values()))
    control.value = next(value for value in extreme_values(control) if value != control.value)
    return panel


@pytest.mark.usefixtures("short_training")
@pytest.mark.parametrize("name", PANELS)
def test_every_panel_has_the_right_picture_at_once(name, request, sending_threads):
    expected = picture(move_the_first_control(open_panel(name)))
    request.getfixturevalue("synchronous")
    sending_threads.clear()
    panel = move_the_first_control(open_panel(name))
    assert pixels(panel.picture.value) == expected
    assert sending_threads == {threading.current_thread()}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("on_colab", "setting", "is_synchronous"),
    [(True, "", True), (True, "0", False), (False, "", False), (False, "1", True)],
)
def test_the_mode_is_chosen_on_colab_or_by_the_setting(
    on_colab, setting, is_synchronous, monkeypatch, sending_threads
):
    if on_colab:
        monkeypatch.setitem(sys.modules, "google.colab", types.ModuleType("google.colab"))
    monkeypatch.setenv("LABKIT_SYNCHRONOUS", setting)
    move_the_first_control(lk.ui.flow_panel()).wait()
    assert (sending_threads == {threading.current_thread()}) == is_synchronous


def test_an_unclear_setting_is_refused(monkeypatch):
    monkeypatch.setenv("LABKIT_SYNCHRONOUS", "maybe")
    with pytest.raises(ValueError, match="LABKIT_SYNCHRONOUS must be 0 or 1"):
        lk.ui.flow_panel()


@pytest.mark.quick
def test_presets_and_a_reset_each_compute_once(synchronous):
    computed = []

    @live(
        presets=lambda values: {"lam": 2 * values["gamma"]},
        gamma=controls.GAMMA,
        lam=controls.LAMBDA,
    )
    def linked(gamma=0.5, lam=None):
        computed.append((gamma, lam))
        return Frame(EMPTY_CHARTS, "")

    panel = linked()
    panel.controls["gamma"].value = 1
    panel.reset()
    assert computed == [(0.5, 1), (1, 2), (0.5, 1)]
    assert current_stop.get() is None


@pytest.mark.quick
def test_an_interrupt_stops_the_work_and_resume_finishes_it(synchronous):
    interrupts = []

    @live(gamma=controls.GAMMA)
    def two_steps(gamma=0.5):
        yield Frame(EMPTY_CHARTS, "half", progress=0.5, stopped="stopped")
        if interrupts:
            raise interrupts.pop()
        yield Frame(EMPTY_CHARTS, f"done at {gamma}")

    panel = two_steps()
    assert repr(panel) == "done at 0.5"
    assert not panel.controls["gamma"].continuous_update

    interrupts.append(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        panel.controls["gamma"].value = 0.6
    assert repr(panel) == "stopped"
    press(panel, "Resume")
    assert repr(panel) == "done at 0.6"
