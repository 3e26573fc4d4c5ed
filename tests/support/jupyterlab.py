"""A real JupyterLab on localhost, driven in Chromium. The benchmarks use it too."""

import base64
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import quote

import nbformat
from playwright.sync_api import sync_playwright

LAPTOP_SCREEN = {"width": 1366, "height": 768}
SERVER_TIMEOUT = 120  # seconds
PAGE_TIMEOUT = 180_000  # milliseconds; long enough to compile the solvers on a busy machine
CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome")
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

# JavaScript that is run in the page.
IMAGE_AS_BASE64 = """async image => {
    const bytes = new Uint8Array(await (await fetch(image.src)).arrayBuffer());
    return btoa(Array.from(bytes, b => String.fromCharCode(b)).join(""));
}"""
EVALUATE_IN_KERNEL = """async value => {
    const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
    const request = kernel.requestExecute({code: "", silent: true, user_expressions: {value}});
    return (await request.done).content.user_expressions.value;
}"""
RUN_COMMAND = "async ([name, args]) => { await jupyterapp.commands.execute(name, args); }"
START_COMMAND = "([name, args]) => { jupyterapp.commands.execute(name, args); }"
KERNEL_IS_CONNECTED = """window.jupyterapp?.shell.currentWidget?.sessionContext
    ?.session?.kernel?.connectionStatus === 'connected'"""


def write_notebook(path, *sources):
    """Write a notebook with a code cell for each source."""
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    notebook = nbformat.v4.new_notebook(cells=cells)
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, path)


class Lab:
    """A browser page that shows JupyterLab, and the folder that JupyterLab serves."""

    def __init__(self, folder, page, url, token):
        self.folder = folder
        self.page = page
        self.url = url
        self.token = token

    def open(self, name):
        """Open a notebook, and wait until its kernel is idle."""
        self.page.goto(f"{self.url}lab/tree/{quote(name)}?token={self.token}&reset")
        self.page.locator(".jp-Notebook .jp-Cell").first.wait_for()
        self.page.wait_for_function(KERNEL_IS_CONNECTED)
        self.page.get_by_text("| Idle").first.wait_for()

    def command(self, name, **arguments):
        """Run one of JupyterLab's commands, such as "docmanager:save"."""
        self.page.evaluate(RUN_COMMAND, [name, arguments])

    def run(self, name, *sources, wait=True):
        """Write a notebook of these code cells, open it and run it."""
        write_notebook(self.folder / name, *sources)
        self.open(name)
        self.page.evaluate(RUN_COMMAND if wait else START_COMMAND, ["notebook:run-all-cells", {}])

    def evaluate(self, expression):
        """Return the repr of a Python expression, evaluated in the open notebook's kernel."""
        reply = self.page.evaluate(EVALUATE_IN_KERNEL, expression)
        assert reply["status"] == "ok", reply
        return reply["data"]["text/plain"]

    def shut_down_kernels(self):
        """Shut down the kernel of every notebook."""
        self.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")

    def slider(self, label):
        """Return the handle of the first slider whose label contains this text."""
        slider = self.page.locator(".widget-slider", has_text=label).first
        return slider.locator(".noUi-handle")

    def readout(self, label):
        """Return the text box of the first slider whose label contains this text."""
        return self.page.locator(".lk-slider", has_text=label).first.locator("input")

    def picture(self):
        """Return the PNG that the first panel shows."""
        image = self.page.locator(".lk-panel img").first
        return base64.b64decode(image.evaluate(IMAGE_AS_BASE64))


def _write_settings(settings_folder, theme):
    """Choose the theme, and keep JupyterLab from looking for news and updates."""
    settings_by_plugin = {
        "apputils-extension/themes": {"theme": theme},
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    }
    for plugin, settings in settings_by_plugin.items():
        path = settings_folder / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))


@contextmanager
def running_server(command, folder):
    """Run a Jupyter server's command in the folder, and yield its URL and its token."""
    home = folder / ".jupyter"
    home.mkdir(exist_ok=True)
    token = secrets.token_hex(16)
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
    }
    environment.pop("LABKIT_UNATTENDED", None)  # panels must behave as they do for a person
    command = [*command, "--no-browser", "--ip=127.0.0.1", "--allow-root"]
    log = home / "server.log"
    with log.open("w") as log_file:
        process = subprocess.Popen(command, cwd=folder, env=environment, stderr=log_file)
    try:
        deadline = time.monotonic() + SERVER_TIMEOUT
        while "is running at" not in log.read_text():
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        server_info = next((home / "runtime").glob("*server-*.json"))
        yield json.loads(server_info.read_text())["url"], token
    finally:
        process.terminate()
        process.wait()


def server(folder, theme="JupyterLab Light"):
    """Return a `running_server` of JupyterLab."""
    _write_settings(folder / ".jupyter" / "settings", theme)
    command = [sys.executable, "-m", "jupyterlab"]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    return running_server(command, folder)


def _find_chromium():
    for name in CHROMIUM_NAMES:
        path = shutil.which(name)
        if path is not None:
            return path
    raise RuntimeError("the browser tests need `chromium` on PATH")


@contextmanager
def chromium_page():
    """Run a browser, and yield its page."""
    chromium = _find_chromium()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)
        page = browser.new_page(viewport=LAPTOP_SCREEN)
        page.set_default_timeout(PAGE_TIMEOUT)
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        browser.close()


@contextmanager
def jupyterlab(folder, theme="JupyterLab Light"):
    """Run a server in the folder and a browser, and yield the `Lab` that drives them."""
    with server(folder, theme) as (url, token), chromium_page() as page:
        yield Lab(folder, page, url, token)
