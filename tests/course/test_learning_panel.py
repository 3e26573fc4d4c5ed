"""The learning panel, and the drawings of an MDP that it shares with other panels."""

import gymnasium
import numpy as np
import pytest
from pytest import approx

import labkit as lk
from labkit.course import drawing
from labkit.course.nb02_boyans_chain.learning_panel import TARGET_LABEL
from tests.solvers.test_parameters import mine
from tests.support.panel_helpers import picture
from tests.support.reference import random_mdp
from tests.support.statements import figures, series

RATIO, CRITIC = 3, 4  # the indices of these charts
DRAWING_PANELS = [lk.ui.learning_panel, lk.ui.mdp_panel, lk.ui.coverage_panel]


def toy_text(name, gamma=0.5):
    (newest, *_) = sorted(
        (id for id in gymnasium.registry if id.startswith(f"{name}-v")), reverse=True
    )
    env = gymnasium.make(newest)
    uniform = np.ones((env.observation_space.n, env.action_space.n)) / env.action_space.n
    return lk.from_gymnasium(env, uniform, gamma)


@pytest.mark.parametrize("step", [0, 7, 500, 30_000])
def test_each_step_shows_the_run_of_learn_and_the_critics_target(step):
    task = lk.boyan_chain(0.7)
    panel = lk.ui.learning_panel(gamma=0.7, lam=2, lr=1 / 16, step=step)
    run = lk.learn(task, "gradientdice", lam=2, lr=1 / 16, steps=step or 1, seeds=1, history=True)
    ratio = run.history.ratio[0, -1 if step else 0]
    assert series(panel, RATIO, "GradientDICE") == approx(ratio)
    assert series(panel, CRITIC, "GradientDICE") == approx(run.history.critic[0, -1 if step else 0])

    occupancy = task.sampling * ratio.reshape(13, 2)
    arriving = 0.3 * task.start + 0.7 * np.einsum("sa,sat->t", occupancy, task.transitions)
    residual = arriving[:, None] * task.policy - occupancy
    assert series(panel, CRITIC, TARGET_LABEL) == approx((residual / task.sampling).ravel())


@pytest.mark.parametrize(("method", "parameters"), [("gradientdice", {}), (mine, {"cost": 3.0})])
def test_the_written_slopes_are_the_changes_of_that_step(method, parameters):
    label = lk.plots.label_of(method)
    panel = lk.ui.learning_panel(method=method, lr=1 / 4, step=0, **parameters)
    triples = lk.samples(lk.boyan_chain(0.5), 20).triples
    for step, triple in enumerate(triples, start=1):
        before = [series(panel, chart, label) for chart in (RATIO, CRITIC)]
        panel.controls["step"].value = step
        charts = panel.wait().frame.charts
        for chart, pairs, sign in ((RATIO, triple[:1], -1), (CRITIC, triple, 1)):
            texts = [mark.text for mark in charts[chart].marks if hasattr(mark, "text")]
            slopes = [figures(text.replace("−", "-"))[0] for text in texts]
            change = series(panel, chart, label) - before[chart - RATIO]
            expected = sign / 4 * np.bincount(pairs, slopes, minlength=26)
            assert change == approx(expected, rel=0.05, abs=0.01)  # a slope has two digits


def test_scrubbing_trains_nothing_and_a_new_rate_does(monkeypatch):
    panel = lk.ui.learning_panel(gamma=0.37)
    pictures = {picture(panel)}
    monkeypatch.setattr(lk, "learn", None)
    for step in (2, 20, 1000, 30_000):
        panel.controls["step"].value = step
        pictures.add(picture(panel))
        assert f"at step {step:,}:" in repr(panel)
    assert len(pictures) == 5
    panel.controls["lr"].value = 1 / 64
    assert "could not be drawn" in repr(panel.wait())


def test_a_run_that_diverges_is_drawn_and_says_so():
    panel = lk.ui.learning_panel(method="gendice", lr=1, step=30_000)
    assert "it has diverged" in repr(panel)


@pytest.mark.parametrize("opener", DRAWING_PANELS)
@pytest.mark.parametrize("kind", ["FrozenLake", "CliffWalking", "random", "one state"])
def test_a_small_task_is_drawn_as_its_grid_or_as_a_row(opener, kind):
    if kind == "one state":
        task = lk.finite_task([[[1]]], [[1]], [[1]], [1], 0.5)
    else:
        task = random_mdp(0, 0.5) if kind == "random" else toy_text(kind)
    assert isinstance(drawing.layout_of(task), drawing.Grid) == kind[0].isupper()
    assert picture(opener(task))


def test_a_grids_squares_lie_on_the_side_to_which_their_actions_lead():
    lake = drawing.layout_of(toy_text("FrozenLake"))  # its ice is slippery
    cliff = drawing.layout_of(toy_text("CliffWalking"))
    for grid, sides in ((lake, "left down right up"), (cliff, "up right down left")):
        assert [grid.describe(pair) for pair in range(4)] == [
            f"state 0, {side}" for side in sides.split()
        ]
    assert (cliff.n_rows, cliff.n_columns) == (4, 12)


@pytest.mark.parametrize("opener", DRAWING_PANELS)
def test_a_task_that_cannot_be_drawn_is_refused_with_a_panel_that_works(opener):
    with pytest.raises(ValueError, match=r"too large to draw: 50\d states.*lk.ui.panel"):
        opener(toy_text("Taxi"))
    with pytest.raises(TypeError, match=r"finite task.*lk.ui.panel"):
        opener(lk.reacher())


@pytest.mark.parametrize("method", ["dualdice", "projected"])
def test_on_a_users_task_every_step_is_of_the_default_run(method):
    task = random_mdp(0, 0.5)
    settings = lk.settings_of(task, method, seeds=1)
    for step in (10, 10_000, settings["steps"]):  # from three of the panel's stages
        panel = lk.ui.learning_panel(task, method=method, step=step)
        run = lk.learn(task, **settings | {"steps": panel.values["step"]})
        assert series(panel, CRITIC, run.label) == approx(run.critic[0])


@pytest.mark.filterwarnings("ignore:The data lacks")
def test_a_datasets_own_coverage_is_drawn():
    dataset = lk.boyan_chain().dataset(30)
    shares = series(lk.ui.coverage_panel(dataset), 1, "the log")
    assert shares == approx(dataset.counts.pairs.ravel() / 30)
