"""Panels as a student uses them: in JupyterLab, in Chromium."""

import base64
import re
import shutil

import nbformat
import pytest
from playwright.sync_api import expect

import labkit as lk
from labkit._util import files
from tests.support.jupyterlab import LAPTOP_SCREEN, jupyterlab
from tests.support.panel_helpers import pixels, wait_until

MAX_PANEL_HEIGHT = 560  # pixels; what JupyterLab's bars leave of a laptop's screen
MIN_PICTURE_WIDTH = 780  # pixels; a label is then about 12 pixels high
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
    first_cell = "import time\nimport labkit as lk\npanel = lk.ui.neural_panel()\npanel"
    busy_cell = "print(6 * 7007)\ntime.sleep(600)"
    lab.run("neural.ipynb", first_cell, busy_cell, wait=False)
    panel = lab.page.locator(".lk-panel")
    expect(lab.page.get_by_text("42042")).to_be_attached()  # the kernel answers meanwhile
    expect(panel).to_contain_text(re.compile("training, at step [1-9]"))
    lab.slider("γ").press("ArrowRight")
    lab.command("notebook:interrupt-kernel")  # it ends the cell, and the move is then answered
    setting = "γ = 0.91, λ = 1, learning rate = 0.002, critic's rate = 0.00631"
    expect(panel).to_contain_text(f"{setting}: training")

    def check_that_it_stopped_and_resume():
        expect(panel).to_contain_text(f"{setting}: stopped at step")
        expect(panel.get_by_role("button", name="Stop")).to_be_hidden()
        panel.get_by_role("button", name="Resume").click()
        expect(panel).to_contain_text(f"{setting}: training")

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
    for text in ("γ = 0.51. Final", "choose Run ▸ Run All Cells"):
        expect(lab.page.get_by_text(text)).to_be_visible()
    expect(lab.page.locator(".jp-RenderedImage img")).to_be_visible()
    expect(lab.page.locator(".jp-Notebook")).not_to_contain_text("widget")
    lab.command("notebook:run-all-cells")  # as it advises
    expect(panel).to_contain_text("γ = 0.5. Final")


def test_stop_is_gone_when_the_work_has_ended(lab):
    lab.run("ended.ipynb", 'import labkit as lk\nlk.ui.neural_panel(recipe="paper")')
    expect(lab.page.locator(".lk-panel")).to_contain_text("after 1,000 steps")
    expect(lab.page.get_by_role("button", name="Stop")).to_be_hidden()


CELLS_THAT_HOLD_A_PANEL = {
    "pasted": ["panel"],
    "cut and pasted": ["panel"],
    "in a box": ["widgets.Tab([widgets.VBox([widgets.Label('mine'), panel])])"],
    "in an Output": [
        "out = widgets.Output()\nwith out:\n    print('mine')\n    display(panel)\nout"
    ],
    "captured": ["%%capture captured\ndisplay(panel)", "captured.show()"],
}


@pytest.mark.parametrize("place", CELLS_THAT_HOLD_A_PANEL)
def test_a_panel_is_saved_as_it_stands_wherever_it_is(lab, place):
    name = f"{place}.ipynb"
    first_cell = "import ipywidgets as widgets\nimport labkit as lk\npanel = lk.ui.boyan_panel()"
    lab.run(name, first_cell, *CELLS_THAT_HOLD_A_PANEL[place])
    panels = lab.page.locator(".lk-panel")
    expect(panels).to_contain_text("γ = 0.5. Final")
    if "pasted" in place:
        lab.page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 1")
        lab.command("notebook:cut-cell" if "cut" in place else "notebook:copy-cell")
        lab.command("notebook:paste-cell-below")
    n_views = 2 if place == "pasted" else 1
    expect(panels).to_have_count(n_views)
    lab.slider("γ").press("ArrowRight")
    expect(panels.first).to_contain_text("γ = 0.51. Final")
    shown_picture = lab.picture()

    def is_saved():
        lab.command("docmanager:save")
        saved = nbformat.read(lab.folder / name, 4)
        nbformat.validate(saved)
        outputs = [output.get("data", {}) for cell in saved.cells for output in cell.outputs]
        pictures = [base64.b64decode(each["image/png"]) for each in outputs if "image/png" in each]
        n_texts = n_views + place.startswith("in a")  # each panel's, and the user's own "mine"
        return pictures == [shown_picture] * n_views and len(outputs) == n_views + n_texts

    wait_until(is_saved)
    if place == "in an Output":  # a picture that is no longer shown must not come back
        lab.evaluate("out.clear_output()")
        expect(panels).to_have_count(0)
        wait_until(lambda: not is_saved())
        assert "image/png" not in (lab.folder / name).read_text(encoding="utf-8")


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
    expect(lab.readout("learning rate")).to_have_value("0.125")
    expect(ridge.locator(".lk-readout input").first).to_have_value("1e-6")
    texts = lab.page.locator(".lk-buttons, .lk-buttons *, .lk-readout input, .widget-label")
    assert texts.evaluate_all(COUNT_CLIPPED) == 0

    for picture in lab.page.locator(".lk-panel img").all():
        assert picture.bounding_box()["width"] >= MIN_PICTURE_WIDTH

    ways_to_finish = {
        "Enter": lambda box: box.press("Enter"),
        "Tab": lambda box: box.press("Tab"),
        "click": lambda box: chain.locator("[role=status]").click(),
    }
    for label, name, typed, finish, value, shown in [
        ("ridge", "ridge", "0.03", "Enter", 0.03, "0.03"),
        ("learning rate", "lr", "1/16", "Tab", 1 / 16, "0.0625"),
        ("learning rate", "lr", "5e-2", "click", 0.05, "0.05"),  # between two steps
        ("γ", "gamma", "0,999", "Tab", 0.999, "0.999"),
        ("γ", "gamma", "half", "Tab", 0.999, "0.999"),
        ("λ", "lam", "100", "Enter", 4.0, "4"),
    ]:
        lab.readout(label).fill(typed)
        ways_to_finish[finish](lab.readout(label))
        expect(lab.readout(label)).to_have_value(shown)
        lab.page.wait_for_timeout(400)  # the browser must not answer with its handle's step
        assert lab.evaluate(f"panel.wait()._current.values[{name!r}]") == repr(value)
    lab.slider("learning rate").press("ArrowLeft")
    expect(lab.readout("learning rate")).to_have_value("0.03125")
    chain.get_by_role("button", name="Reset").click()
    expect(lab.readout("ridge")).to_have_value("0")

    arm.locator(".widget-play button").first.click()
    expect(arm).not_to_contain_text("step 3:")
    arm.get_by_role("button", name="Reset").click()
    expect(arm).to_contain_text("step 3:")
    lab.page.wait_for_timeout(600)  # long enough for five steps, if it were still playing
    assert lab.evaluate("arm.values['step']") == "3"
    lab.page.set_viewport_size(LAPTOP_SCREEN)


def test_a_readout_is_replaced_by_typing_says_what_it_rejects_and_lets_the_notebook_save(lab):
    lab.run("readout.ipynb", "import labkit as lk\npanel = lk.ui.boyan_panel()\npanel")
    expect(lab.page.locator(".lk-panel")).to_contain_text("γ = 0.5. Final")
    readout = lab.readout("learning rate")
    readout.click()
    lab.page.keyboard.type("1/16\n")
    expect(readout).to_have_value("0.0625")
    assert lab.evaluate("panel.wait().values['lr']") == "0.0625"

    readout.click()
    lab.page.keyboard.type("fast\n")
    expect(lab.page.get_by_role("alert")).to_contain_text("fast")
    expect(readout).to_have_value("0.0625")

    readout.click()
    lab.page.keyboard.press("Control+s")
    wait_until(lambda: "image/png" in (lab.folder / "readout.ipynb").read_text(encoding="utf-8"))


def test_the_learning_panel_steps_plays_and_follows_a_suggestion(lab):
    suggestions = {"Late": {"gamma": 0.9, "step": 30_000}}
    lab.run(
        "learning.ipynb", f"import labkit as lk\nlk.ui.learning_panel(suggestions={suggestions})"
    )
    panel = lab.page.locator(".lk-panel")
    expect(panel).to_contain_text("at step 1:")
    assert panel.bounding_box()["height"] < MAX_PANEL_HEIGHT
    panel.get_by_role("button", name="+1").click()
    expect(panel).to_contain_text("at step 2:")
    panel.locator(".widget-play button").first.click()
    expect(panel).to_contain_text(re.compile(r"at step \d\d"))
    panel.get_by_role("button", name="Late").click()
    expect(panel).to_contain_text("γ = 0.9. GradientDICE at step 30,000:")
    expect(lab.readout("γ")).to_have_value("0.9")


# A menu never scrolls, so this compares its width with what its longest option needs.
COUNT_NARROW_MENUS = """menus => menus.filter(menu => {
    const free = menu.cloneNode(true);
    free.style.cssText = "position: absolute; width: max-content; min-width: 0; max-width: none";
    menu.after(free);
    return free.offsetWidth > menu.offsetWidth + 1;
}).length"""


def test_no_menu_clips_its_text(lab):
    names = ("stability_panel", "ridge_panel", "map_panel", "anatomy_panel", "learning_panel")
    lab.page.set_viewport_size({"width": 1366, "height": 3000})
    lab.run("menus.ipynb", "import labkit as lk", *(f"lk.ui.{name}()" for name in names))
    expect(lab.page.locator(".lk-panel img")).to_have_count(len(names))
    assert lab.page.locator(".lk-panel select").evaluate_all(COUNT_NARROW_MENUS) == 0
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
