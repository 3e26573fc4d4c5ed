"""A picture shows what its text points to, and all of its own words."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import labkit as lk
from benchmarks import worlds
from labkit._util.display import warning_html
from labkit.course.nb05_reproducing.claims import Comparison
from labkit.plots import figures
from labkit.plots.charts import figure
from tests.support.log_builders import LAKE

LONG_PIN = {"gamma": 0.9, "lam": 2, "lr": 0.01, "decay": 0.5, "ridge": 0.001, "features": "linear"}


def drawn(charts):
    picture = figure(charts, description="")
    picture.savefig(io.BytesIO(), format="png", dpi=picture.dpi)
    return picture


def test_four_long_pins_are_whole_in_the_legend_and_do_not_squeeze_the_charts():
    plain = drawn(lk.ui.boyan_panel().frame.charts)
    pins = [LONG_PIN | {"critic_speed": speed} for speed in (0.25, 0.5, 2, 4)]
    pinned = drawn(lk.ui.boyan_panel(pinned=pins).frame.charts)
    (legend,) = pinned.legends
    box = legend.get_window_extent()
    assert 0 <= box.x0 < box.x1 <= pinned.bbox.width and box.y0 >= 0
    labels = [" ".join(text.get_text().split()) for text in legend.get_texts()]
    assert sum(label.endswith("features = linear") for label in labels) == 4
    assert pinned.axes[0].bbox.height > 0.85 * plain.axes[0].bbox.height


def test_an_exported_picture_says_its_settings(tmp_path):
    @lk.ui.live
    def own_figure(gamma=0.9999):
        return Figure().add_subplot()

    panels = {
        "γ = 0.37": lk.ui.boyan_panel(gamma=0.37),
        "task = Boyan": lk.ui.panel(lk.boyan_chain()),
        "γ = 0.9999": own_figure(),
    }
    for text, panel in panels.items():
        panel.save(tmp_path / "figure.svg")
        assert f"Settings: {text}" in (tmp_path / "figure.svg").read_text(encoding="utf-8")


def test_the_ridge_panel_shows_the_gap_to_the_best_projection():
    chart = lk.ui.ridge_panel(ridge=1e-7, features="linear").frame.charts[0]
    limit, projection, _ = chart.marks
    assert chart.y.low < projection.y[0] and limit.y.max() < chart.y.high
    assert np.log(limit.y[0] / projection.y[0]) > 0.1 * np.log(chart.y.high / chart.y.low)


def test_the_map_gives_twice_the_best_score_another_colour():
    (chart,) = lk.ui.map_panel(by="final").frame.charts
    position = chart.colour_scale.mapping()["norm"]
    best = chart.marks[0].z.min()
    assert position(2 * best) - position(best) > 0.2


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [(0.9, 0.9996, "0.90–0.9996"), (1.001, 1.999, "1.001–1.999"), (0.503, 1, "0.503–1.00")],
)
def test_an_interval_is_never_rounded_onto_a_threshold(low, high, text):
    assert Comparison(low, low, high).format_interval() == text


@pytest.mark.parametrize("largest", [1.3, 4, 25, 700])
def test_the_weights_fill_their_chart(largest):
    axis = figures.weights_chart([("τ", np.linspace(0, largest, 10**4), figures.GUIDE)]).y
    assert -1 < axis.low < 0
    assert axis.high / 3.5 < largest <= axis.high


def test_a_return_of_zero_has_distinct_ticks_and_its_warning_stands_out():
    log = LAKE.log(worlds.lake_policy(0.5), 300, 100, 0)
    task = lk.logged_task(log, worlds.lake_policy(0.2), gamma=0)
    panel = lk.ui.panel(task)
    axes = drawn(panel.frame.charts).axes[0]
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert len(set(labels)) == len(labels) > 2
    (warning,) = lk.evaluate(task).warnings
    assert f"</b>{warning_html(warning)}" in panel.status.value  # straight after the headline
