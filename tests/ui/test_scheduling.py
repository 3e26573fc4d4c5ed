"""Stopping, resuming and failing, and what a panel keeps from one setting to the next."""

import gc
import threading
import tracemalloc

import pytest

import labkit as lk
from labkit._util.threads import current_stop
from labkit.plots.charts import Axis, Chart
from labkit.ui import controls, live
from labkit.ui.frames import Frame
from labkit.ui.scheduler import Scheduler
from tests.support.panel_helpers import background_threads, press, toolbar_text, wait_until
from tests.support.statements import series

EMPTY_CHARTS = [Chart("", Axis("", 0, 1), Axis("", 0, 1), marks=[])]
MAX_BYTES_PER_PANEL = 600_000  # a figure's pixels alone would take several times this


@pytest.fixture
def stepped_panel():
    """A panel of three steps, a semaphore that it needs for each, and a list of the steps taken."""
    permits = threading.Semaphore(3)  # enough for the panel to open
    steps_taken = []

    @live(gamma=controls.GAMMA)
    def three_steps(gamma=0.5):
        for step in (1, 2, 3):
            while not permits.acquire(timeout=0.01):
                current_stop.get().check()
            steps_taken.append(step)
            headline = f"{gamma} at {step}"
            yield Frame(EMPTY_CHARTS, headline, progress=step / 3, stopped=f"stopped at {step}")

    panel = three_steps()
    steps_taken.clear()
    return panel, permits, steps_taken


@pytest.mark.quick
def test_resuming_continues_from_the_step_that_was_reached(stepped_panel):
    panel, permits, steps_taken = stepped_panel
    panel.controls["gamma"].value = 0.6
    panel.request_stop()
    permits.release(3)
    assert repr(panel.wait()) == "stopped at 1"
    saved_picture = panel.static_outputs()[0]
    assert saved_picture["data"]["text/plain"] == "stopped at 1"

    press(panel, "Resume")
    assert repr(panel.wait()) == "0.6 at 3"
    assert steps_taken == [1, 2, 3]


@pytest.mark.quick
def test_a_stop_never_leaves_the_old_picture_under_new_controls(stepped_panel):
    panel, permits, _ = stepped_panel
    panel.controls["gamma"].value = 0.6
    press(panel, "Stop")
    assert panel.picture.layout.visibility == "hidden"
    assert "Resume" in repr(panel)
    with pytest.raises(ValueError, match="no picture"):
        panel.save("never.csv")

    permits.release(3)
    press(panel, "Resume")
    assert repr(panel.wait()) == "0.6 at 3"
    assert panel.picture.layout.visibility is None


@pytest.mark.quick
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_the_scheduler_survives_any_exception():
    errors = [KeyError(), SystemExit()]
    events = []

    def work():
        if errors:
            raise errors.pop(0)
        events.append("worked")
        yield

    def on_error(error):
        events.append(type(error))
        raise RuntimeError("even the error handler fails")

    scheduler = Scheduler(work, on_state=lambda _state: None, on_error=on_error)
    for _ in range(3):
        scheduler.restart()
        scheduler.wait()
    assert events == [KeyError, SystemExit, "worked"]
    wait_until(lambda: not background_threads())  # their errors belong to this test


@pytest.mark.quick
def test_a_fifth_pin_drops_the_oldest_and_each_pin_has_its_own_marker():
    panel = lk.ui.boyan_panel(methods=["gendice"])
    for gamma in (0.1, 0.2, 0.3, 0.4, 0.6):
        panel.controls["gamma"].value = gamma
        press(panel, "Pin curves")
    wait_until(lambda: "the oldest was dropped" in toolbar_text(panel))

    legend = dict(panel.wait().frame.charts[0].legend())
    labels = ["pin 1: γ = 0.2", "pin 2: γ = 0.3", "pin 3: γ = 0.4"]
    assert len({legend[label].marker for label in labels}) == 3
    assert "Pin 1 (γ = 0.2): Final" in panel.status.value


def test_samples_that_are_kept_between_settings_give_the_numbers_of_learn():
    panel = lk.ui.boyan_panel(methods=["dualdice", "gradientdice"])
    for gamma in (0.3, 1, 0.8):
        panel.controls["gamma"].value = gamma
        run = lk.learn(lk.boyan_chain(gamma), "gradientdice")
        shown_errors = series(panel.wait(), 0, "GradientDICE")
        assert list(shown_errors) == list(run.ratio_error.mean(axis=0))


def test_another_copy_of_a_panel_holds_no_figure_of_its_own():
    panels = [lk.ui.divergence_panel()]
    tracemalloc.start()
    panels += [lk.ui.divergence_panel() for _ in range(3)]
    gc.collect()
    n_bytes, _peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert n_bytes / 3 < MAX_BYTES_PER_PANEL
