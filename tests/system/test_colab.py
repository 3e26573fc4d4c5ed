"""The lab on Google Colab's package versions, in Notebook 6 and Chromium. Not on Colab itself."""

import base64
import secrets
import shutil

import nbformat
import pytest
from playwright.sync_api import expect

from labkit._util import files
from tests.support.installing import ROOT, run
from tests.support.jupyterlab import chromium_page, running_server, write_notebook
from tests.support.panel_helpers import pixels, wait_until

PYTHON = ROOT / ".venv" / "colab" / "bin" / "python"
# The module's name is all that the lab sees of Colab. Like Colab, this kernel drops every widget
# update that another thread sends.
LIKE_COLAB = """import sys, threading, types
import ipywidgets
sys.modules["google.colab"] = types.ModuleType("google.colab")
send = ipywidgets.Widget._send
def send_or_drop(*arguments, **options):
    if threading.current_thread() is threading.main_thread():
        send(*arguments, **options)
ipywidgets.Widget._send = send_or_drop
import labkit as lk"""
STREAMING_PANEL = """import time
from dataclasses import replace
frame = lk.ui.flow_panel().frame
@lk.ui.live
def slow(gamma=0.5):
    for step in range(40):
        yield replace(frame, headline=f"{gamma} training", progress=step / 40, stopped="halted")
        time.sleep(0.1)
    yield replace(frame, headline=f"{gamma} trained")
slow()"""
SECOND_WAY = "fallback to fetching individual model state"  # as Notebook 6 logs it

pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="`make system` builds this environment")
expect.set_options(timeout=120_000)


def test_installing_the_lab_replaces_none_of_colabs_packages():
    installed = run(PYTHON, "-m", "pip", "freeze").lower().replace("-", "_").split()
    _comment, *versions = (
        (ROOT / "tests" / "system" / "colab-versions.txt").read_text().splitlines()
    )
    assert set(versions) <= set(installed)
    run(PYTHON, "-m", "pip", "check")


@pytest.mark.parametrize("number", [*range(7), 10])  # 08 is below. The others need PyTorch
def test_a_notebook_runs_alone_in_an_empty_folder(number, tmp_path):
    (notebook,) = files.bundled("notebooks").glob(f"{number:02}_*.ipynb")
    shutil.copy(notebook, tmp_path)
    run(PYTHON.with_name("jupyter-execute"), notebook.name, cwd=tmp_path)


def test_notebook_08_says_that_nothing_checks_it_without_pytorch(tmp_path):
    shutil.copy(files.bundled("notebooks") / "08_your_own_problem.ipynb", tmp_path / "08.ipynb")
    run(PYTHON.with_name("jupyter-execute"), "--inplace", "08.ipynb", cwd=tmp_path)
    cells = nbformat.read(tmp_path / "08.ipynb", 4).cells
    (cell,) = [cell for cell in cells if "lk.evaluate(pendulum_task" in cell.source]
    assert "linear" in cell.outputs[0].text
    assert "Nothing has checked this estimate" in cell.outputs[-1].data["text/plain"]


@pytest.fixture(scope="module")
def open_panel(tmp_path_factory):
    """A function that runs a cell in a new notebook, and returns the panel that it shows."""
    folder = tmp_path_factory.mktemp("colab")
    command = [PYTHON, "-m", "notebook"]
    with running_server(command, folder) as (url, token), chromium_page() as page:

        def run_cell(source):
            name = f"{secrets.token_hex(4)}.ipynb"
            write_notebook(folder / name, LIKE_COLAB, source)
            # Notebook 6 first asks the kernel for its widgets, in two ways. It then draws every
            # output again, which can remove a widget that has only just appeared.
            with page.expect_console_message(lambda message: SECOND_WAY in message.text):
                page.goto(f"{url}notebooks/{name}?token={token}")
            page.evaluate("new Promise(done => Jupyter.notebook.kernel.kernel_info(() => done()))")
            page.evaluate("Jupyter.notebook.execute_all_cells()")
            return page.locator(".lk-panel")

        yield run_cell


def slider(panel, label):
    return panel.locator(".widget-slider", has_text=label).locator(".ui-slider-handle")


def shown_pixels(panel):
    _, png = panel.locator("img").get_attribute("src").split("base64,")
    return pixels(base64.b64decode(png))


def test_rapid_key_presses_end_on_the_picture_of_the_last(open_panel):
    panel = open_panel("lk.ui.reacher_panel()")
    expect(panel).to_contain_text("γ = 0.8. Final")
    first_picture = shown_pixels(panel)
    for _ in range(12):
        slider(panel, "γ").press("ArrowRight")
    expect(panel).to_contain_text("γ = 0.92. Final")
    assert shown_pixels(panel) != first_picture
    assert panel.locator("img").evaluate("image => image.naturalWidth") > 0

    panel.get_by_role("button", name="Reset").click()
    expect(panel).to_contain_text("γ = 0.8. Final")
    wait_until(lambda: shown_pixels(panel) == first_picture)


def test_an_episode_plays_to_its_end(open_panel):
    panel = open_panel("lk.ui.arm_panel(step=40)")
    panel.locator(".widget-play button").first.click()
    expect(panel.locator(".widget-slider", has_text="step t")).to_contain_text("49")


def test_an_interrupted_cell_does_not_start_its_panels_long_work(open_panel):
    source = STREAMING_PANEL.removesuffix("slow()") + "display(slow())\ntime.sleep(600)"
    panel = open_panel(source)
    expect(panel).to_contain_text("0.5 training")
    panel.page.evaluate("Jupyter.notebook.kernel.interrupt()")
    expect(panel).to_contain_text("halted")


def test_long_work_is_seen_as_it_runs_and_an_interrupt_stops_it(open_panel):
    panel = open_panel(STREAMING_PANEL)
    expect(panel).to_contain_text("0.5 training")
    expect(panel).to_contain_text("0.5 trained")
    slider(panel, "γ").press("ArrowRight")
    expect(panel).to_contain_text("0.51 training")
    panel.page.evaluate("Jupyter.notebook.kernel.interrupt()")
    expect(panel).to_contain_text("halted")
    panel.get_by_role("button", name="Resume").click()
    expect(panel).to_contain_text("0.51 trained")
