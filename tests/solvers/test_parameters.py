"""A user's method with parameters, in every place where a built-in method goes."""

import copy
import pickle

import numpy as np
import pytest

import labkit as lk
from labkit.solvers.compiled import kernel
from tests.support.helpers import same_curves
from tests.support.installing import ROOT
from tests.support.panel_helpers import picture
from tests.support.reference import triangular_features

CHAIN = lk.boyan_chain(0.5)
SHORT = {"steps": 300, "seeds": 2}


def slopes(s, cost=1.0, *, shift=0):
    return lk.Slopes(
        ratio=s.gamma * s.f_next - s.f + s.lam * s.eta,
        f=-s.ratio - cost * s.f,
        f_next=s.gamma * s.ratio,
        f_first=1 - s.gamma,
        eta=s.lam * (s.ratio - 1 - s.eta + shift),
    )


mine = lk.method(slopes, name="mine")


@lk.method
def written_out(s):
    return lk.Slopes(
        ratio=s.gamma * s.f_next - s.f + s.lam * s.eta,
        f=-s.ratio - 0.3 * s.f,
        f_next=s.gamma * s.ratio,
        f_first=1 - s.gamma,
        eta=s.lam * (s.ratio - 1 - s.eta - 0.5),
    )


@pytest.mark.parametrize(
    "settings",
    [{}, {"solver": "plain"}, {"optimizer": "adam"}, {"features": "neural", "steps": 10}],
    ids=str,
)
def test_a_parameter_acts_as_the_number_written_out(settings):
    run = lk.learn(CHAIN, mine, cost=0.3, shift=-0.5, **SHORT | settings)
    assert run.ratio == pytest.approx(lk.learn(CHAIN, written_out, **SHORT | settings).ratio)
    assert run.parameters == {"cost": 0.3, "shift": -0.5}


def test_a_sweep_has_learns_numbers_and_a_new_value_compiles_nothing(monkeypatch):
    assert mine.supports_simd
    grid = lk.sweep(CHAIN, ["gradientdice", mine], cost=[0.25, 1], lr=[0.01, 0.02], **SHORT)
    assert len(grid) == 2 + 4  # GradientDICE has no cost, so it is not repeated
    for run in grid:
        assert same_curves(lk.learn(CHAIN, **run.settings), run)
    assert grid.table()["cost"][::2] == [None, None, 0.25, 0.25, 1, 1]

    def fail(*_):
        pytest.fail("it compiled again")

    monkeypatch.setattr("numba.core.dispatcher.Dispatcher.compile", fail)
    n_kernels = kernel.make_kernel.cache_info().currsize
    lk.learn(CHAIN, mine, cost=7, shift=True, **SHORT)
    lk.sweep(CHAIN, mine, cost=np.array([0.1, 0.2, 0.3]), **SHORT)
    assert kernel.make_kernel.cache_info().currsize == n_kernels


def test_a_runs_settings_can_be_copied_and_are_plain_for_a_built_in_method():
    run = lk.learn(CHAIN, mine, shift=np.inf, **SHORT)
    assert same_curves(lk.learn(CHAIN, **copy.deepcopy(run.settings)), run)
    assert type(lk.learn(CHAIN, "gendice", **SHORT).settings["method"]) is str


def test_a_boolean_parameter_can_choose_a_branch():
    @lk.method
    def switched(s, frozen=False):
        return lk.Slopes(0.0 if frozen else -1.0, 0.0, 0.0, 0.0, 0.0)

    moving, frozen = lk.sweep(CHAIN, switched, frozen=[False, True], **SHORT)
    assert np.ptp(frozen.ratio_error, axis=1).max() == 0 < np.ptp(moving.ratio_error, axis=1).min()


def test_a_plain_function_is_swept_on_the_calling_thread(capsys):
    def talkative(s, cost=1.0):
        print(cost)
        return slopes(s, cost)

    grid = lk.sweep(CHAIN, talkative, cost=[2, 3], solver="plain", steps=1, seeds=1)
    assert capsys.readouterr().out.split() == ["2", "3"]
    assert len(grid.select(method=talkative)) == 2


def test_a_method_is_selected_by_its_name_even_in_an_old_file():
    new = lk.sweep(CHAIN, ["gradientdice", mine], **SHORT)
    old = lk.load(ROOT / "tests" / "support" / "sweep_version_2.npz")
    assert new.runs[1].label == "mine"
    for grid in (new, old, pickle.loads(pickle.dumps(new))):
        for key in ("mine", mine):
            assert grid.select(method=key).runs == grid.runs[1:]


def test_a_method_with_a_built_in_name_is_told_from_the_built_in_one():
    twin = lk.method(slopes, name="GradientDICE")
    grid = lk.sweep(CHAIN, ["gradientdice", twin], **SHORT)
    assert [run.label for run in grid] == ["GradientDICE", "GradientDICE (yours)"]
    assert grid.select(method=twin).runs == grid.runs[1:]
    assert grid.select(method="gradientdice").runs == grid.runs[:1]


def test_the_best_by_value_has_the_least_value_error():
    grid = lk.sweep(lk.boyan_chain(0.9), mine, cost=[0.1, 0.25, 1], lr=[1 / 32, 1 / 8], seeds=5)
    gaps = [np.nan_to_num(abs(r.value[:, -1] - r.truth.value), nan=np.inf).mean() for r in grid]
    assert grid.best(by="value") is grid.runs[np.argmin(gaps)]


def test_the_best_by_value_needs_no_division_by_a_true_value_of_zero():
    task = lk.finite_task(np.ones((1, 2, 1)), [[1, -1]], [[0.5, 0.5]], [1], 0.5)
    best = lk.sweep(task, "gradientdice", lr=[0, 0.01], steps=5000).best(by="value")
    assert best.settings["lr"] == 0.01


def test_the_protocol_its_figure_and_its_scoreboard_take_it(tmp_path):
    grid = lk.paper.protocol(methods=["gradientdice", mine])
    legend = lk.paper.figure(grid, "linear").legends[0]
    assert "mine" in [text.get_text() for text in legend.get_texts()]
    rows = lk.paper.scoreboard(grid).rows
    assert rows[-2][0] == "tabular: mine beats GradientDICE"
    assert [row[2] for row in rows[-2:]] == ["tie 6", "tie 6"]  # at its defaults they are the same
    assert lk.paper.scoreboard(grid.select(method=mine)).rows == rows[-2:]
    assert "3 rows" in repr(lk.ui.scoreboard_panel(grid, rates="decaying"))

    grid.save(tmp_path / "grid")
    loaded = lk.load(tmp_path / "grid")
    with pytest.raises(ValueError, match="does not hold the code of mine"):
        lk.paper.scoreboard(loaded)
    assert lk.paper.scoreboard(loaded, methods=["gradientdice", mine]).rows == rows


@pytest.mark.parametrize("name", ["boyan_panel", "data_panel", "panel"])
def test_a_panel_gives_each_parameter_a_slider(name):
    arguments = {"task": CHAIN, "features": triangular_features()} if name == "panel" else {}
    panel = getattr(lk.ui, name)(methods=["gradientdice", mine], cost=0.5, **arguments)
    panel.controls["cost"].value = 0.3
    scope = {"task": CHAIN, "mine": mine}
    *calls, panel_call = panel.code.splitlines()
    exec("\n".join(calls), scope)
    run = scope["runs"][1]
    assert run.settings["cost"] == 0.3
    unit = CHAIN.naive_error if name == "panel" else 1
    assert f"mine {run.format_mean(run.scores('final') / unit, 2)}" in repr(panel)
    assert picture(eval(panel_call, scope)) == picture(panel)

    panel.controls["methods"].value = ("gradientdice",)
    exec(panel.code, scope)  # it must not pass the parameter of a method that is not selected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lk.learn(CHAIN, mine, cots=1), "unknown setting 'cots': choose from cost, shift"),
        (lambda: lk.learn(CHAIN, "gendice", cost=1), "unknown setting 'cost'"),
        (lambda: lk.sweep(CHAIN, [mine, "gendice"], cots=[1]), "unknown setting 'cots'"),
        (lambda: lk.learn(CHAIN, mine, cost="high"), "cost must be a finite number"),
        (lambda: lk.learn(CHAIN, mine, cost=np.nan), "cost must be a finite number"),
        (lambda: lk.learn(CHAIN, mine, optimizer="rmsprop"), "unknown optimizer"),
        (lambda: lk.method(lambda s, scale: slopes(s)), "such as scale=1.0"),
        (lambda: lk.method(lambda s, kind="big": slopes(s)), "such as kind=1.0"),
        (lambda: lk.method(lambda s, gamma=0.9: slopes(s)), r"read s\.gamma"),
        (lambda: lk.method(lambda s, lr=0.1: slopes(s)), "labkit uses that name"),
        (lambda: lk.paper.protocol(methods=[mine], lam=2), "'lam' is not a parameter"),
        (lambda: lk.ui.data_panel(methods=lk.method(lambda s, n=2: slopes(s))), "has its own n"),
        (lambda: lk.ui.boyan_panel(cost=1), "has no control 'cost'"),
        (lambda: lk.ui.panel(CHAIN, methods=[mine], cost="x"), "cost must be"),
        (lambda: lk.ui.panel(CHAIN, features="neural"), "unknown features"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_panel_names_a_parameter_that_is_not_a_number():
    with pytest.raises(ValueError, match="cost must be a finite number, not NaN"):
        lk.ui.boyan_panel(methods=[mine], cost=np.nan)
