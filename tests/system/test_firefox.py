"""One panel in Firefox. Playwright cannot drive a standard Firefox, so this uses WebDriver BiDi."""

import itertools
import json
import shutil
import subprocess
import time
from contextlib import closing, contextmanager

import pytest
import websocket

from tests.support.jupyterlab import KERNEL_IS_CONNECTED, server, write_notebook

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
TIMEOUT = 120  # seconds; long enough to compile the solvers on a busy machine
RIGHT_ARROW = "\ue014"  # WebDriver's code for the key

# JavaScript. `Tab.wait_for` needs each expression to have a true value.
KERNEL_IS_IDLE = f"{KERNEL_IS_CONNECTED} && document.body.innerText.includes('| Idle')"
RUN_ALL_CELLS = "jupyterapp.commands.execute('notebook:run-all-cells') && true"
FOCUS_FIRST_SLIDER = "document.querySelector('.lk-panel .noUi-handle').focus() || true"
PICTURE_URL = "(image => image.naturalWidth && image.src)(document.querySelector('.lk-panel img'))"


def panel_shows(text):
    return f"document.querySelector('.lk-panel').innerText.includes('{text}')"


class Tab:
    """A new browser tab, driven through a WebDriver BiDi socket."""

    def __init__(self, socket):
        self.socket = socket
        self.message_ids = itertools.count()
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        """Send a command, and return its result."""
        message_id = next(self.message_ids)
        self.socket.send(json.dumps({"id": message_id, "method": method, "params": params}))
        reply = {}
        while reply.get("id") != message_id:  # events arrive on the same socket
            reply = json.loads(self.socket.recv())
        assert reply["type"] == "success", reply
        return reply["result"]

    def wait_for(self, expression):
        """Return the value of a JavaScript expression, once it is true."""
        deadline = time.monotonic() + TIMEOUT
        target = {"context": self.context}
        while True:
            reply = self.send(
                "script.evaluate", expression=expression, target=target, awaitPromise=False
            )
            value = reply.get("result", {}).get("value")
            if value:
                return value
            assert time.monotonic() < deadline, (expression, reply)
            time.sleep(0.2)

    def press(self, key):
        """Press and release a key."""
        actions = [{"type": "keyDown", "value": key}, {"type": "keyUp", "value": key}]
        keyboard = {"type": "key", "id": "keyboard", "actions": actions}
        self.send("input.performActions", context=self.context, actions=[keyboard])


@contextmanager
def firefox(profile):
    """Run Firefox with a new profile in this folder, and yield a `Tab`."""
    profile.mkdir()
    # Without DNS, the browser contacts nothing but the test's own server.
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);')
    command = [FIREFOX, "--headless", "--profile", profile, "--remote-debugging-port=0"]
    options = {"suppress_origin": True, "timeout": TIMEOUT, "http_no_proxy": ["127.0.0.1"]}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
        try:
            announcement = next(line for line in browser.stderr if "ws://" in line)
            address = announcement.split()[-1]
            with closing(websocket.create_connection(f"{address}/session", **options)) as socket:
                yield Tab(socket)
        finally:
            browser.terminate()


@pytest.mark.skipif(FIREFOX is None, reason="Firefox is not on PATH")
def test_a_key_press_draws_a_new_picture(tmp_path):
    write_notebook(tmp_path / "chain.ipynb", "import labkit as lk\nlk.ui.boyan_panel()")
    with server(tmp_path) as (url, token), firefox(tmp_path / ".profile") as tab:
        notebook_url = f"{url}lab/tree/chain.ipynb?token={token}"
        tab.send("browsingContext.navigate", context=tab.context, url=notebook_url)
        tab.wait_for(KERNEL_IS_IDLE)
        tab.wait_for(RUN_ALL_CELLS)
        tab.wait_for(panel_shows("γ = 0.5. Final"))
        first_picture = tab.wait_for(PICTURE_URL)

        tab.wait_for(FOCUS_FIRST_SLIDER)
        tab.press(RIGHT_ARROW)
        tab.wait_for(panel_shows("γ = 0.51. Final"))
        assert tab.wait_for(PICTURE_URL) != first_picture
