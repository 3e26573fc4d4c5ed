"""The time from a key press to a new picture in JupyterLab, against `ipywidgets.interact`."""

import itertools
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measure import print_row
from tests.support.jupyterlab import Lab, jupyterlab

ROUNDS = 3  # the panels and the baseline take turns, because a machine's speed drifts
PRESSES = 15
KEYS = ["ArrowLeft"] * 4 + ["ArrowRight"] * 3
IDLE_SECONDS = 0.6  # Playwright asks nothing for this long after a press, as it would take a core
SECONDS_BETWEEN_PRESSES = 0.2


class Target(NamedTuple):
    """A limit on the time until one of the pictures that follow a key press."""

    name: str
    picture: int  # 0 for the first, and -1 for the last
    at_most: float  # as a share of the baseline's time


# By the panel's call, and a part of the slider's label.
TARGETS = {
    ("boyan_panel()", "γ"): [Target("chain panel, final picture", picture=0, at_most=0.2)],
    ("reacher_panel()", "γ"): [
        Target("Reacher panel, first picture", picture=0, at_most=0.3),
        Target("Reacher panel, final picture", picture=-1, at_most=0.5),
    ],
    ("reacher_panel()", "rate"): [
        Target("Reacher panel, learning rate slider, first picture", picture=0, at_most=0.3),
        Target("Reacher panel, learning rate slider, final picture", picture=-1, at_most=0.5),
    ],
    ("learning_panel(step=10)", "step"): [
        Target("learning panel, one sample on", picture=0, at_most=0.15)
    ],
    ("learning_panel(step=10_000)", "step"): [
        Target("learning panel, a later step", picture=0, at_most=0.15)
    ],
    ("learning_panel(step=10_000)", "γ"): [
        Target("learning panel, a new γ", picture=0, at_most=0.5)
    ],
    ("map_panel()", "γ"): [
        Target("map panel, 12 × 8 settings with 10 seeds", picture=0, at_most=1)
    ],
    ("neural_panel()", "γ"): [Target("neural panel, first picture", picture=0, at_most=1)],
}

OWN_METHOD = """
import labkit as lk

@lk.method
def mine(s, cost=1.0):
    return lk.Slopes(
        ratio=s.gamma * s.f_next - s.f + s.lam * s.eta,
        f=-s.ratio - cost * s.f,
        f_next=s.gamma * s.ratio,
        f_first=1 - s.gamma,
        eta=s.lam * (s.ratio - 1 - s.eta),
    )

@lk.ui.live(cost=(0.1, 2.0))
def own_panel(gamma=0.5, cost=1.0, rivals=()):
    chain = lk.boyan_chain(gamma)
    return [lk.learn(chain, mine, cost=cost), *(lk.learn(chain, rival) for rival in rivals)]
"""
# A user's panels, by name: the call that opens each, and a part of the slider's label.
OWN_PANELS = {
    "your own panel and method": ("own_panel()", "γ"),
    "the same, with the parameter's slider": ("own_panel()", "cost"),
    "the same, beside GradientDICE": ("own_panel(rivals=['gradientdice'])", "γ"),
}
OWN_PANEL_AT_MOST = 1.25  # times as long as the chain panel

BASELINE_CELL = """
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

# This uses the page's own clock, so that Playwright's round trips are not counted.
RECORD_LOAD_TIMES = """() => {
    addEventListener("keydown", () => {
        window.pressTime = performance.now();
        window.loadTimes = [];
    }, true);
    document.addEventListener("load", event => {
        if (event.target.tagName === "IMG") {
            window.loadTimes?.push(performance.now() - window.pressTime);
        }
    }, true);
}"""
HAS_FINISHED = 'loadTimes.length > 0 && !document.body.innerText.includes("Learning…")'


def latencies(lab: Lab, name: str, cell: str, slider: str) -> list[list[float]]:
    """Return the milliseconds from each key press on the slider to each picture that follows."""
    lab.run(f"{name}.ipynb", cell)
    lab.page.locator(".jp-OutputArea img").first.wait_for()
    lab.page.evaluate(RECORD_LOAD_TIMES)
    lab.slider(slider).focus()
    times = []
    for key in itertools.islice(itertools.cycle(KEYS), PRESSES + 1):
        lab.page.keyboard.press(key)
        time.sleep(IDLE_SECONDS)
        lab.page.wait_for_function(HAS_FINISHED, polling=100)
        time.sleep(SECONDS_BETWEEN_PRESSES)  # a picture loads a little after its text is shown
        times.append(lab.page.evaluate("loadTimes"))
    lab.shut_down_kernels()
    return times[1:]  # the first press is a warm-up


def print_target(target: Target, times: list[list[float]], baseline: float) -> None:
    """Print the median time to the target's picture, as a share of the baseline's."""
    picture_times = [press[target.picture] for press in times]
    low, median, high = np.quantile(picture_times, [0.25, 0.5, 0.75])
    print_row(
        f"{target.name}: time ÷ time of `interact`",
        median / baseline,
        at_most=target.at_most,
        details=f"median {median:.0f} ms; half of the key presses took {low:.0f} to {high:.0f} ms",
    )


def main() -> None:
    baseline_times = []
    panel_times = defaultdict(list)
    own_times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, jupyterlab(Path(folder)) as lab:
        for turn in range(ROUNDS):
            name = f"interact_{turn}"
            baseline_times += latencies(lab, name, BASELINE_CELL, slider="γ")
            for number, (panel, slider) in enumerate(TARGETS):
                name = f"panel_{number}_{turn}"
                cell = f"import labkit as lk\nlk.ui.{panel}"
                panel_times[panel, slider] += latencies(lab, name, cell, slider)
            for number, (title, (call, slider)) in enumerate(OWN_PANELS.items()):
                cell = OWN_METHOD + call
                own_times[title] += latencies(lab, f"own_{number}_{turn}", cell, slider)

    baseline = float(np.median(baseline_times))
    print_row(
        "time of `interact` to draw a plain figure",
        baseline,
        " ms",
        details="the baseline: two plots, with nothing to compute",
    )
    for panel_and_slider, targets in TARGETS.items():
        for target in targets:
            print_target(target, panel_times[panel_and_slider], baseline)

    chain_time = np.median([press[0] for press in panel_times["boyan_panel()", "γ"]])
    for title, times in own_times.items():
        median = np.median([press[0] for press in times])
        print_row(
            f"{title}: time ÷ time of the chain panel",
            median / chain_time,
            at_most=OWN_PANEL_AT_MOST,
            details=f"median {median:.0f} ms",
        )
