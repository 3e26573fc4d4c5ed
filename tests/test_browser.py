"""Panels as a student uses them: in JupyterLab, in Chromium."""

import base64
import shutil

import nbformat
import pytest
from playwright.sync_api import expect

import labkit as lk
from labkit._util import files
from tests.jupyterlab import LAPTOP_SCREEN, jupyterlab
from tests.panel_helpers import pixels, wait_until

MAX_PANEL_HEIGHT = 560  # pixels; what JupyterLab's bars leave of a laptop's screen
COUNT_CLIPPED = "elements => elements.filter(each => each.scrollWidth > each.clientWidth).length"
NOTEBOOK_AS_TEXT = "JSON.stringify(jupyterapp.shell.currentWidget.model.toJSON())"

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    shutil.copytree(files.bundled("notebooks"), folder, dirs_exist_ok=True)
    with jupyterlab(folder) as running:
        yield running


@pytest.fixture(autouse=True)
def _shut_down_kernels_afterwards(lab):
    yield
    lab.shut_down_kernels()


def test_a_stored_notebook_shows_pictures_before_anything_is_run(lab):
    lab.open("00_start_here.ipynb")
    expect(lab.page.locator(".jp-RenderedImage img").first).to_be_attached()
    expect(lab.page.get_by_text("Error displaying widget")).to_have_count(0)


@pytest.mark.parametrize(("name", "last_gamma"), [("boyan_panel", 0.62), ("reacher_panel", 0.92)])
def test_rapid_key_presses_end_on_the_picture_of_the_last(lab, name, last_gamma):
    lab.run(f"{name}.ipynb", f"import labkit as lk\nlk.ui.{name}()")
    status = lab.page.locator(".lk-panel [role=status]").first
    expect(status).to_contain_text("Final ratio error")
    first_picture = lab.picture()
    slider = lab.slider("γ")
    for key in ["ArrowLeft"] * 3 + ["ArrowRight"] * 15:
        slider.press(key)
    expect(status).to_contain_text(f"γ = {last_gamma}. Final")
    last_picture = lab.picture()
    expected_picture = getattr(lk.ui, name)(gamma=last_gamma).picture.value
    assert pixels(last_picture) != pixels(first_picture)
    assert pixels(last_picture) == pixels(expected_picture)
    assert lab.page.locator(".lk-panel").bounding_box()["height"] < MAX_PANEL_HEIGHT


def test_the_picture_follows_a_drag_before_the_mouse_is_released(lab):
    lab.run("drag.ipynb", "import labkit as lk\nlk.ui.boyan_panel()")
    lab.slider("γ").hover()
    box = lab.slider("γ").bounding_box()
    lab.page.mouse.down()
    lab.page.mouse.move(box["x"] + 200, box["y"], steps=10)
    expect(lab.page.locator(".lk-panel")).to_contain_text("γ = 1. Final")
    lab.page.mouse.up()


def test_training_stops_for_a_button_an_interrupt_and_a_cleared_output(lab):
    lab.run("neural.ipynb", "import labkit as lk\npanel = lk.ui.neural_panel()\npanel", "6 * 7007")
    panel = lab.page.locator(".lk-panel")
    expect(lab.page.get_by_text("42042")).to_be_attached()  # the kernel answers meanwhile
    expect(panel).to_contain_text("training, at step")
    lab.slider("γ").press("ArrowRight")
    expect(panel).to_contain_text("γ = 0.91: training")

    def check_that_it_stopped_and_resume():
        expect(panel).to_contain_text("γ = 0.91: stopped at step")
        panel.get_by_role("button", name="Resume").click()
        expect(panel).to_contain_text("γ = 0.91: training")

    panel.get_by_role("button", name="Stop").click()
    check_that_it_stopped_and_resume()
    lab.command("notebook:interrupt-kernel")
    check_that_it_stopped_and_resume()
    lab.command("notebook:clear-all-cell-outputs")
    assert "stopped at step" in lab.evaluate("repr(panel.wait())")


def test_a_saved_notebook_holds_the_last_picture_and_needs_no_kernel(lab):
    lab.run("saved.ipynb", "import labkit as lk\npanel = lk.ui.boyan_panel()\npanel")
    panel = lab.page.locator(".lk-panel")
    lab.slider("γ").press("ArrowRight")
    expect(panel).to_contain_text("γ = 0.51. Final")
    # The snapshot arrives a moment after the picture.
    lab.page.wait_for_function(f"{NOTEBOOK_AS_TEXT}.includes('γ = 0.51')")
    shown_picture = lab.picture()
    lab.command("docmanager:save")
    saved = nbformat.read(lab.folder / "saved.ipynb", 4)
    nbformat.validate(saved)
    picture, caption = [output.data for output in saved.cells[0].outputs]
    assert set(picture) == {"image/png", "text/plain"}
    assert base64.b64decode(picture["image/png"]) == shown_picture
    assert "γ = 0.51, λ = 1" in caption["text/plain"]

    lab.evaluate("panel._viewer.show_state('working')")
    lab.shut_down_kernels()
    expect(panel.get_by_text("computing…")).to_be_hidden()
    lab.open("saved.ipynb")
    for text in ("γ = 0.51. Final", "Run the cell to use the controls"):
        expect(lab.page.get_by_text(text)).to_be_visible()
    expect(lab.page.locator(".jp-RenderedImage img")).to_be_visible()
    expect(lab.page.locator(".jp-Notebook")).not_to_contain_text("widget")


def test_what_a_control_shows_is_what_was_computed(lab):
    lab.run(
        "typed.ipynb",
        "import labkit as lk\npanel = lk.ui.boyan_panel(lr=1 / 8)\npanel",
        "lk.ui.ridge_panel(1e-6)",
        "arm = lk.ui.arm_panel(step=3)\narm",
    )
    lab.page.set_viewport_size({"width": 1024, "height": 2400})
    panels = lab.page.locator(".lk-panel")
    chain = panels.nth(0)
    ridge = panels.nth(1)
    arm = panels.nth(2)
    expect(arm).to_contain_text("step 3:")
    expect(chain.locator(".widget-readout").nth(2)).to_have_text("0.125")
    expect(ridge.locator(".widget-readout").first).to_have_text("0.000001")
    texts = lab.page.locator(".lk-buttons, .lk-buttons *, .widget-readout, .widget-label")
    assert texts.evaluate_all(COUNT_CLIPPED) == 0

    status = chain.locator("[role=status]")
    first_status = status.inner_text()
    ridge_readout = chain.locator(".lk-selection input")
    ridge_readout.fill("0.03")
    ridge_readout.press("Enter")
    expect(status).not_to_have_text(first_status)
    assert lab.evaluate("panel.wait().values['ridge']") == "0.03"
    chain.get_by_role("button", name="Reset").click()
    expect(ridge_readout).to_have_value("0")

    arm.locator(".widget-play button").first.click()
    expect(arm).not_to_contain_text("step 3:")
    arm.get_by_role("button", name="Reset").click()
    expect(arm).to_contain_text("step 3:")
    lab.page.wait_for_timeout(600)  # long enough for five steps, if it were still playing
    assert lab.evaluate("arm.values['step']") == "3"
    lab.page.set_viewport_size(LAPTOP_SCREEN)


OWN_PANEL_CELL = """
import matplotlib.pyplot as plt
from matplotlib.figure import Figure
import labkit as lk

@lk.ui.live(height=(0.0, 2.0, 0.1))
def my_panel(height=1.0):
    figure = {new_figure}
    figure.gca().plot([0, height], label="line")
    return figure

my_panel()
"""


@pytest.mark.parametrize("new_figure", ["Figure()", "plt.figure()"])
def test_a_users_own_panel_follows_its_slider_and_is_saved_as_it_stands(lab, new_figure):
    name = f"own_{len(new_figure)}.ipynb"
    lab.run(name, OWN_PANEL_CELL.format(new_figure=new_figure))
    for _ in range(8):
        lab.slider("height").press("ArrowRight")
    expect(lab.page.locator(".lk-panel:visible")).to_contain_text("line ends at 1.8")
    assert lab.page.locator(".jp-OutputArea img:visible").count() == 1

    def is_saved():
        lab.command("docmanager:save")
        return "height = 1.8" in (lab.folder / name).read_text(encoding="utf-8")

    wait_until(is_saved)


CELL_THAT_RUNS_SHOWN_CODE = """
from io import BytesIO
from PIL import Image
import labkit as lk

task = runs = "mine"
machine = lk.boyan_chain(0.3)
panels = [lk.ui.panel(machine), lk.ui.panel(lk.boyan_chain(0.6)), lk.ui.map_panel()]
for panel in panels:
    *calls, panel_call = panel.code.splitlines()
    exec("\\n".join(calls))
    rebuilt = eval(panel_call)
    assert Image.open(BytesIO(rebuilt.picture.value)) == Image.open(BytesIO(panel.picture.value))
assert task == runs == "mine"
panels[0]
"""


def test_shown_code_uses_the_notebooks_names_and_overwrites_none(lab):
    lab.run("code.ipynb", CELL_THAT_RUNS_SHOWN_CODE)
    expect(lab.page.locator(".lk-panel, .jp-RenderedText").first).to_contain_text("Final")
    lab.page.get_by_role("button", name="Show code").click()
    expect(lab.page.locator(".lk-panel pre")).to_contain_text("lk.learn(machine.at(0.3),")
