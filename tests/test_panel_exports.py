"""What leaves a panel is its data, and not where that was drawn."""

import io

import matplotlib.style
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import labkit as lk
from labkit.plots import figures


@pytest.fixture
def table(tmp_path):
    def read(panel):
        panel.save(tmp_path / "panel.csv")
        return pd.read_csv(tmp_path / "panel.csv", encoding="utf-8-sig")

    return read


def own(name):
    return lk.method(lambda s: lk.Slopes(-s.f, -s.f - s.ratio, 0.0, 1.0, 0.0), name=name)


def test_pairs_go_by_state_and_action_with_the_settings(table):
    rows = table(lk.ui.boyan_panel(gamma=0.7, ridge=0.01))
    truth = rows[rows.series == "truth"].sort_values(["x", "action"], ascending=[True, False])
    assert list(truth.x) == list(np.repeat(range(13), 2)) and set(truth.x_axis) == {"state"}
    assert list(truth.y) == pytest.approx(lk.boyan_chain(0.7).true_ratio)
    assert set(rows.gamma) == {0.7} and set(rows.ridge) == {0.01}
    assert rows[rows.series == "naive: τ = 1"].x.isna().all()  # a level has no steps


def test_a_diverged_seed_has_no_finite_error_and_a_pin_has_its_own_settings(table):
    panel = lk.ui.boyan_panel(lr=1 / 8, methods=["gendice"])
    panel.pin()
    panel.controls["lr"].value = 1 / 32
    rows = table(panel)
    lost = rows[rows.series == "GenDICE diverged"]
    assert list(lost.seed) == list(range(30)) and np.isinf(lost.y).all()
    assert set(lost.pin) == {1} and set(lost.lr) == {1 / 8}
    assert set(rows[rows.pin.isna()].lr) == {1 / 32}
    assert "30 of 30 diverged" in panel.status.value


def test_tuned_rates_are_exported_in_place_of_the_sliders(table):
    panel = lk.ui.boyan_panel(best_rates=True, lr=1, methods=["gendice"])
    rows = table(panel)
    (rate,) = set(rows[rows.series == "GenDICE"].lr)
    assert rate < 1 and f"lr={rate}," in panel.code and "area under the curve" in panel.status.value


def test_the_map_and_the_spectrum_are_not_in_logarithms(table):
    rows = table(lk.ui.map_panel()).dropna(subset="z").set_index(["x", "y"])
    run = lk.learn(lk.boyan_chain(0.5), "gradientdice", lr=1 / 64, lam=2, seeds=10)
    assert rows.z[1 / 64, 2] == pytest.approx(run.scores().mean())
    rows = table(lk.ui.stability_panel())
    G, _ = lk.theory.expected_update(lk.boyan_chain(0.9))
    assert rows[rows.series == "eigenvalue"].x.sum() == pytest.approx(np.trace(G))


def test_the_scoreboard_has_its_discounts_and_verdicts(table, protocol):
    rows = table(lk.ui.scoreboard_panel(protocol))
    assert sorted(set(rows.x)) == [0.1, 0.3, 0.5, 0.7, 0.9, 1]
    said = {row[0]: row[-1] for row in lk.paper.scoreboard(protocol).rows}
    assert dict(zip(rows.series, rows.verdict, strict=True)) == said


def test_the_scoreboard_runs_the_decay_that_a_loaded_grid_lacks(protocol, tmp_path):
    protocol.save(tmp_path / "grid.npz")
    panel = lk.ui.scoreboard_panel(lk.load(tmp_path / "grid.npz"))
    panel.controls["rates"].value = "decaying"
    assert repr(panel.wait()) == repr(lk.ui.scoreboard_panel(rates="decaying"))


@pytest.mark.parametrize("given", [{"gamma": 0.1, "by": "final"}, {"gamma": 0.9}])
def test_the_maps_colours_reach_its_scores_or_say_that_they_do_not(given):
    (chart,) = lk.ui.map_panel(**given).frame.charts
    scores, shades = chart.marks[0].z[np.isfinite(chart.marks[0].z)], chart.shades
    assert shades.low <= scores.min() and np.median(scores) < shades.high
    assert shades.open_ended == (scores.max() > shades.high)


def test_a_methods_name_stays_text_in_a_spreadsheet_and_a_variable_in_code(table):
    panel = lk.ui.boyan_panel(methods=[method := own("=1+1")])
    words = table(panel).select_dtypes(exclude="number").stack().dropna()
    assert "'=1+1 (yours)" in set(words) and not words.str.startswith("=").any()
    exec(panel.code, scope := {"method": method})
    assert scope["runs"][0].label == "=1+1 (yours)"


def test_each_method_of_your_own_has_a_look_of_its_own():
    first, second = (figures.style_of(f"{name} (yours)") for name in "ab")
    assert first.color != second.color and first.linestyle != second.linestyle
    assert figures.style_of("a (yours)") == first


@pytest.mark.parametrize("name", ["boyan_panel", "map_panel"])
def test_a_dark_matplotlib_style_changes_no_figure(name, tmp_path):
    panel = getattr(lk.ui, name)(gamma=0.95)

    def pixels():
        panel.save(tmp_path / "figure.png")
        return np.asarray(Image.open(io.BytesIO((tmp_path / "figure.png").read_bytes())))

    with matplotlib.style.context(["dark_background", {"figure.frameon": False}]):
        dark = pixels()
    assert np.array_equal(dark, pixels())
