"""A panel's CSV holds the real quantities, not their positions on the page."""

import re

import matplotlib
import matplotlib.style
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import labkit as lk
from labkit.plots import legends
from tests.solvers.test_parameters import mine
from tests.support.reference import random_mdp


@pytest.fixture
def exported(tmp_path):
    """A function that saves a panel as CSV, and returns the file as a data frame."""

    def save_and_read(panel):
        panel.save(tmp_path / "panel.csv")
        return pd.read_csv(tmp_path / "panel.csv", encoding="utf-8-sig")

    return save_and_read


@pytest.mark.quick
def test_pairs_are_exported_by_state_and_action_with_the_settings(exported):
    rows = exported(lk.ui.boyan_panel(gamma=0.7, ridge=0.01))
    truth = rows[rows.series == "truth"].sort_values(["x", "action"], ascending=[True, False])
    assert set(truth.x_axis) == {"state"}
    assert list(truth.x) == list(np.repeat(range(13), 2))
    assert list(truth.y) == pytest.approx(lk.boyan_chain(0.7).true_ratio)
    assert set(rows.gamma) == {0.7}
    assert set(rows.ridge) == {0.01}
    naive = rows[rows.series == "naive: no reweighting"]
    assert len(naive) == 1
    assert naive.x.isna().all()  # a horizontal line belongs to no step


@pytest.mark.quick
def test_a_diverged_seed_has_no_finite_error_and_a_pin_has_its_own_settings(exported):
    panel = lk.ui.boyan_panel(lr=1 / 8, methods=["gendice"])
    panel.pin()
    panel.controls["lr"].value = 1 / 32
    rows = exported(panel)
    diverged = rows[rows.series == "GenDICE diverged"]
    assert list(diverged.seed) == list(range(30))
    assert np.isinf(diverged.y).all()
    assert set(diverged.pin) == {1}
    assert set(diverged.lr) == {1 / 8}
    assert set(rows[rows.pin.isna()].lr) == {1 / 32}
    assert "30 of 30 diverged" in panel.status.value


def test_a_tuned_rate_is_exported_in_place_of_the_sliders_rate(exported):
    panel = lk.ui.boyan_panel(best_rates=True, lr=1, methods=["gendice"])
    rows = exported(panel)
    (rate,) = set(rows[rows.series == "GenDICE"].lr)
    assert rate < 1
    assert f"lr={rate}," in panel.code
    assert "area under the curve" in panel.status.value


def test_the_map_is_not_exported_as_logarithms(exported):
    rows = exported(lk.ui.map_panel()).dropna(subset="z").set_index(["x", "y"])
    run = lk.learn(lk.boyan_chain(0.5), "gradientdice", lr=1 / 64, lam=2, seeds=10)
    assert rows.z[1 / 64, 2] == pytest.approx(run.scores().mean())


def test_the_eigenvalues_are_not_exported_as_logarithms(exported):
    rows = exported(lk.ui.stability_panel())
    G, _ = lk.theory.expected_update(lk.boyan_chain(0.9))
    assert rows[rows.series == "eigenvalue"].x.sum() == pytest.approx(np.trace(G))


def test_the_scoreboard_has_its_discounts_and_verdicts(exported, protocol):
    rows = exported(lk.ui.scoreboard_panel(protocol))
    assert sorted(set(rows.x)) == [0.1, 0.3, 0.5, 0.7, 0.9, 1]
    verdicts = {row[0]: row[-1] for row in lk.paper.scoreboard(protocol).rows}
    assert dict(zip(rows.series, rows.verdict, strict=True)) == verdicts


def test_the_scoreboard_runs_the_decay_that_a_loaded_grid_lacks(protocol, tmp_path):
    protocol.save(tmp_path / "grid.npz")
    panel = lk.ui.scoreboard_panel(lk.load(tmp_path / "grid.npz"))
    panel.controls["rates"].value = "decaying"
    assert repr(panel.wait()) == repr(lk.ui.scoreboard_panel(rates="decaying"))


@pytest.mark.parametrize("arguments", [{"gamma": 0.1, "by": "final"}, {"gamma": 0.9}])
def test_the_maps_colour_scale_covers_its_scores_or_shows_that_it_does_not(arguments):
    (chart,) = lk.ui.map_panel(**arguments).frame.charts
    scores = chart.marks[0].z
    scores = scores[np.isfinite(scores)]
    assert chart.colour_scale.low <= scores.min()
    assert np.median(scores) < chart.colour_scale.high
    assert chart.colour_scale.open_ended == (scores.max() > chart.colour_scale.high)


def test_a_methods_name_stays_text_in_a_spreadsheet_and_a_variable_in_code(exported):
    method = lk.method(lambda s: lk.Slopes(-s.f, -s.f - s.ratio, 0.0, 1.0, 0.0), name="=1+1")
    panel = lk.ui.boyan_panel(methods=[method])
    text_cells = exported(panel).select_dtypes(exclude="number").stack().dropna()
    assert "'=1+1" in set(text_cells)
    assert not text_cells.str.startswith("=").any()

    scope = {"method": method}
    exec(panel.code, scope)
    assert scope["runs"][0].label == "=1+1"


def test_each_of_a_users_methods_keeps_a_style_of_its_own():
    first = legends.style_of("a")
    second = legends.style_of("b")
    assert first.color != second.color
    assert first.linestyle != second.linestyle
    assert legends.style_of("a") == first


@pytest.mark.parametrize("name", ["boyan_panel", "map_panel"])
def test_a_dark_matplotlib_style_changes_no_figure(name, tmp_path):
    panel = getattr(lk.ui, name)(gamma=0.95)

    def saved_pixels():
        panel.save(tmp_path / "figure.png")
        with Image.open(tmp_path / "figure.png") as image:
            return np.asarray(image)

    with matplotlib.style.context(["dark_background", {"figure.frameon": False}]):
        dark_pixels = saved_pixels()
    assert np.array_equal(dark_pixels, saved_pixels())


def exported_text(panel, path):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        panel.save(path)
    return " ".join(re.findall(r">([^<>]+)</text>", path.read_text(encoding="utf-8")))


def test_a_caption_gives_only_rates_that_its_curves_used(tmp_path):
    panel = lk.ui.boyan_panel(lr=0.77, best_rates=True)
    text = exported_text(panel, tmp_path / "figure.svg")
    assert "0.77" not in text
    assert (
        f"GenDICE: learning rate = {panel.frame.settings_by_series['GenDICE']['lr']:.4f}"[:-1]
        in text
    )
    panel.save(tmp_path / "data.csv")
    assert "0.77," not in (tmp_path / "data.csv").read_text(encoding="utf-8")


def test_exports_keep_the_panels_warnings(tmp_path):
    panel = lk.ui.data_panel(n=30)
    assert "Warning: The data lacks" in exported_text(panel, tmp_path / "figure.svg")
    panel.save(tmp_path / "data.csv")
    assert "The data lacks" in (tmp_path / "data.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize("task", [lk.reacher(0.8), random_mdp(0, 0.8)], ids=["Reacher", "finite"])
def test_the_map_takes_any_task_and_its_best_setting_is_that_of_its_code(task):
    panel = lk.ui.map_panel(task=task)
    scope = {"task": task}
    exec("\n".join(panel.code.splitlines()[:-1]), scope)
    best = scope["runs"].best()
    assert best.truth.gamma == 0.8
    assert f"λ = {lk.plots.tick_label(best.settings['lam'])}" in repr(panel)
    assert best.scores().mean() < task.naive_error / 2


def test_the_map_takes_a_users_method_with_its_parameter():
    panel = lk.ui.map_panel(method=mine, cost=2.0)
    assert "cost=2" in panel.code.splitlines()[-2]


def test_a_log_that_a_panel_shows_is_not_copied_into_the_notebook():
    episodes = [{"observations": [12, 11], "actions": [0], "patient": "Smith"}] * 50
    _, metadata = lk.ui.coverage_panel(lk.boyan_chain(), episodes)._repr_mimebundle_()
    assert "Smith" not in str(metadata)
