"""Helpers for tests that use a panel without a browser."""

import io
import threading
import time

from PIL import Image

TIMEOUT = 120  # seconds; long enough to compile the solvers on a busy machine


def press(panel, label):
    """Click the panel's button with this label."""
    button_row = panel.children[1]
    (button,) = [child for child in button_row.children if child.description == label]
    button.click()


def toolbar_text(panel):
    """Return the HTML below the buttons: the last button's message, and any code that is shown."""
    return panel.children[2].value


def pixels(png):
    """Return a PNG's pixels. Compare these: ISA-L does not always compress them to equal bytes."""
    return Image.open(io.BytesIO(png)).tobytes()


def picture(panel):
    """Return the pixels of the panel's picture, once it matches the controls."""
    return pixels(panel.wait().picture.value)


def background_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("labkit")]


def wait_until(condition):
    """Return once `condition()` is true, and fail if that takes too long."""
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
