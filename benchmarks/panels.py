"""Key press to new picture, in JupyterLab and Chromium, against `ipywidgets.interact`."""

import itertools
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.measure import row
from labkit.ui.panels.comparison import STAGES
from tests.jupyterlab import Lab, jupyterlab

ROUNDS, PRESSES = 3, 15  # the panels and the baseline take turns, as a machine's pace drifts
KEYS = ["ArrowLeft"] * 4 + ["ArrowRight"] * 3
QUIET = 0.6  # seconds after a press in which Playwright asks nothing, as it would take a core
TARGETS = {  # by panel and slider: what, which picture, and the most that it may take
    ("boyan_panel", "γ"): [("chain panel, final picture", 0, 0.2)],
    ("reacher_panel", "γ"): [
        ("Reacher panel, first result", 0, 0.3),
        ("Reacher panel, final picture", STAGES, 1),
    ],
    ("reacher_panel", "rate"): [
        ("Reacher panel on its rate slider, first result", 0, 0.3),
        ("Reacher panel on its rate slider, final picture", STAGES, 1),
    ],
    ("map_panel", "γ"): [("12 × 8 map at 10 seeds", 0, 1)],
    ("neural_panel", "γ"): [("neural panel, the new run's first picture", 0, 1)],
}

INTERACT = """
import matplotlib.pyplot as plt, numpy as np
from ipywidgets import FloatSlider, interact

@interact(gamma=FloatSlider(0.5, max=1, step=0.01, description="γ"))
def draw(gamma):
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), dpi=100)
    steps = np.linspace(0, 30_000, 61)
    for i, name in enumerate(["GradientDICE", "GenDICE", "DualDICE"]):
        error = 0.03 * (i + 1) + np.exp(-gamma * steps / 2000)
        left.semilogy(steps, error, label=name)
        left.fill_between(steps, 0.8 * error, 1.2 * error, alpha=0.2)
        right.plot(gamma + np.arange(26) / (9 + i), "o")
    right.bar(np.arange(26), np.arange(26) / 9, color="grey")
    left.set(title="Error while learning", xlabel="steps", ylabel="ratio error")
    right.set(title="Ratio of each pair", xlabel="pair", ylabel="ratio")
    left.legend()
    plt.show()
"""

# The page's own clock, so that Playwright's round trips are not counted.
WATCH = """() => {
    addEventListener("keydown", () => { pressed = performance.now(); loads = []; }, true);
    document.addEventListener("load", event => {
        if (event.target.tagName === "IMG") window.loads?.push(performance.now() - pressed);
    }, true);
}"""


def latencies(lab: Lab, name: str, cell: str, slider: str, pictures: int) -> np.ndarray:
    """The milliseconds from each press on the slider to each picture that follows it."""
    lab.run(f"{name}.ipynb", cell)
    lab.page.locator(".jp-OutputArea img").first.wait_for()
    lab.page.evaluate(WATCH)
    lab.slider(slider).focus()
    found = []
    for key in itertools.islice(itertools.cycle(KEYS), PRESSES + 1):
        lab.page.keyboard.press(key)
        time.sleep(QUIET)
        lab.page.wait_for_function(f"loads.length >= {pictures}", polling=100)
        found.append(lab.page.evaluate("loads")[:pictures])
        time.sleep(0.2)
    lab.shut_down_kernels()
    return np.array(found[1:])


def main() -> None:
    times: dict[object, list[np.ndarray]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, jupyterlab(Path(folder)) as lab:
        for turn in range(ROUNDS):
            times["interact"].extend(latencies(lab, f"interact_{turn}", INTERACT, "γ", 1))
            for (panel, slider), targets in TARGETS.items():
                cell = f"import labkit as lk\nlk.ui.{panel}()"
                name, pictures = f"{panel}_{slider}_{turn}", targets[-1][1] + 1
                times[panel, slider].extend(latencies(lab, name, cell, slider, pictures))
    baseline = float(np.median(times["interact"]))
    row("`interact` drawing a plain two-axes figure, with nothing to compute", baseline, " ms")
    for panel, targets in TARGETS.items():
        for what, picture, most in targets:
            low, middle, high = np.quantile(times[panel], [0.25, 0.5, 0.75], axis=0)[:, picture]
            behind = f"{middle:.0f} ms; half the presses took {low:.0f} to {high:.0f}"
            row(what, middle / baseline, most=most, behind=behind)
