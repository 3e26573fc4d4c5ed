"""Right answers pass, and wrong answers get the hint that fits them."""

import re

import nbformat
import numpy as np
import pytest

import labkit as lk
from labkit._util import files
from labkit.exercises import check
from labkit.teaching.exercises.definitions import EXERCISES
from labkit.teaching.exercises.kinds import Judged

NOTEBOOKS = files.bundled("notebooks")
WITH_LISTED_MISTAKES = [
    name for name, exercise in EXERCISES.items() if not isinstance(exercise, Judged)
]


@pytest.fixture(autouse=True)
def in_the_notebooks_folder(monkeypatch):
    monkeypatch.chdir(NOTEBOOKS)


def imports_of(name):
    """Return the variables that the first code cell of the exercise's notebook gives."""
    (path,) = NOTEBOOKS.glob(f"{int(name[:-1]):02}_*.ipynb")
    variables = {}
    exec(nbformat.read(path, 4).cells[1].source, variables)
    return variables


def worked_answer(name, old="", new=""):
    """Return the answer that solutions.md defines, after replacing `old` by `new` in its code."""
    text = repr(lk.exercises.solution(name))
    code = re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]
    assert old in code
    variables = imports_of(name)
    exec(code.replace(old, new), variables)
    last_defined = list(variables.values())[-1]
    return last_defined


@pytest.mark.parametrize("name", EXERCISES)
def test_each_solution_passes(name):
    assert check(name, worked_answer(name)).status == "right"


@pytest.mark.parametrize("number", range(1, 11))
def test_each_notebook_has_its_exercises_in_order_and_unfinished(number):
    (path,) = NOTEBOOKS.glob(f"{number:02}_*.ipynb")
    cells = nbformat.read(path, 4).cells
    sources = [cell.source for cell in cells if "lk.exercises.check(" in cell.source]
    names = [re.search(r'check\("(\w+)"', source)[1] for source in sources]
    assert names == [name for name in EXERCISES if name[:-1] == str(number)]
    assert len(names) >= 2
    for source in sources:
        variables = imports_of(names[0])
        assert variables["np"] is np  # a student will reach for it
        exec(source.replace("lk.exercises.check(", "feedback = lk.exercises.check("), variables)
        assert variables["feedback"].status == "unfinished"


@pytest.mark.parametrize("name", WITH_LISTED_MISTAKES)
def test_each_listed_mistake_gets_its_own_hint(name):
    exercise = EXERCISES[name]
    for mistake, hint in exercise.hints.items():
        feedback = check(name, mistake)
        assert feedback.status == "wrong"
        assert feedback.message == hint


@pytest.mark.parametrize(
    ("name", "old", "new", "hint"),
    [
        ("1b", "np.sum(d * ratio * rewards)", "np.average(rewards, weights=ratio)", "Use d too"),
        ("1b", "np.sum", "np.mean", "averaged twice"),
        ("1b", "np.sum", "", "expected 1 number"),
        ("1b", "rewards)\n", "reward)\n", "NameError"),
        ("1c", "P.T", "P", "flows in, or out"),
        ("1c", "(1 - gamma) * start", "start", "does not sum to 1"),
        ("1c", "np.eye(len(P))", "1", "identity matrix"),
        ("2b", "tau[i] -=", "tau[i] +=", "tau[i] moves the wrong way"),
        ("2b", "lr * (1 - gamma)", "lr", "f[first] lacks a factor 1 − γ"),
        ("2b", "lr * (1 - gamma)", "1 - gamma", "f[first] lacks a factor lr"),
        ("2b", "lr * (1 - gamma)", "0", "f[first] does not move"),
        ("2b", "gamma * tau_i", "gamma * tau[i]", "f[j] uses a τ that has already moved"),
        ("2b", "gamma * tau_i", "gamma * f_j", "f[j] moves by the wrong amount"),
        ("2b", "f[j] +=", "f[j] =", "f[j] is replaced by its step"),
        ("2b", "f[j] += lr", "f[j] = f_j + lr", "may be the same pair"),
        ("2b", "eta += lr", "eta -= lr", "eta moves the wrong way"),
        ("2b", "eta += lr", "eta += eta + lr", "eta is added to itself"),
        ("2b", "lr * lam * (", "lr * (", "eta lacks a factor λ"),
        ("2b", "1 - eta)", "1)", "eta moves by the wrong amount"),
        ("2b", "return tau, f, eta", "return tau, f", "Return all three"),
        ("3c", "/ 4", "/ 2", "twice too large"),
        ("3c", " + lam * eta", "", "λ term"),
        ("3c", "2 * z * ", "", "That is the derivative with respect to τ"),
        ("4c", "np.outer(v, v)", "v @ v.T", "single number"),
        ("4c", " + lam * v\n", "\n", "Where does the − 1 go"),
        ("4c", "A.T", "A", "should be symmetric"),
        ("5b", "axis=1", "axis=0", "one number for each seed"),
        ("5b", "theirs[picks].mean(axis=1)", "theirs.mean()", "uncertain too"),
        ("6c", "w.sum() ** 2", "1", "sum to 1"),
        ("7b", "1 + ", "", "mean is not 1"),
        ("7b", "var()", "std()", "is not the given value"),
        ("7c", ", axis=1", "", "into the next"),
        ("7c", "cumprod", "prod", "whole episode"),
        ("1c", "len(P)", "26", "P is an array of shape (5, 5); start is an array of shape (5,)"),
        ("6c", "w.sum() ** 2 / np.sum(w**2)", "round(w.sum() ** 2 / (w @ w))", "is rounded"),
        ("6c", "w.sum() ** 2 / np.sum(w**2)", "int(w.sum() ** 2 / (w @ w))", "is rounded"),
        ("6c", "w.sum() ** 2 / np.sum(w**2)", "round(w.sum() ** 2 / (w @ w), 2)", "is rounded"),
        ("6d", "[np.exp(", "[lambda steps: np.exp(", "cannot be a function"),
        ("8b", "(terminations, 0", "(terminations | truncations, 0", "would have gone on"),
        ("8c", '"scrapped"', '"study_ended"', "no more rewards can follow"),
        ("8c", '"step"', '"time"', "'time' is not one of this table's roles"),
        ("9b", " / (1 - gamma)", "", "amount per step"),
    ],
)
def test_mistakes_as_students_type_them(name, old, new, hint):
    feedback = check(name, worked_answer(name, old, new))
    assert feedback.status == "wrong"
    assert hint in feedback.message


@pytest.mark.parametrize(
    ("name", "answer", "hint"),
    [
        ("1a", "<b>", "Answer with one of"),
        ("1b", lambda *_: None, "`return` missing"),
        ("1c", np.ones(5), "Pass the function"),
        ("2c", {"gamma": 0.5, "lr": 1}, "GradientDICE also diverges"),
        ("2c", {"gamma": 0.5, "lr": 0.01}, "GenDICE diverges on 0"),
        ("2c", {"gamma": 2, "lr": 0.01}, "gamma"),
        ("2c", (0.9, 0.5), "in the form"),
        ("3a", [0.25] * 4, "sums to 1 or more"),
        ("3a", [0.01] * 4, "its own minimum"),
        ("4b", 3, "mean is unstable"),
        ("4b", 0.1, "30 of 30 sampled runs do not diverge"),
        ("4b", [0.1, 0.2], "one number"),
        ("6b", 1e-4, "still nearer"),
    ],
)
def test_other_wrong_answers(name, answer, hint):
    feedback = check(name, answer)
    assert not feedback
    assert hint in feedback.message


def value_by_a_loop(d, ratio, rewards):
    return sum(d[pair] * ratio[pair] * rewards[pair] for pair in range(len(d)))


def occupancy_by_the_inverse(P, start, gamma):
    return (1 - gamma) * start @ np.linalg.inv(np.eye(len(P)) - gamma * P)


def occupancy_by_a_series(P, start, gamma):
    terms = [start @ np.linalg.matrix_power(gamma * P, t) for t in range(500)]
    return (1 - gamma) * sum(terms)


def slope_multiplied_out(z, f, f_next, eta, gamma, lam):
    return z * (2 * gamma * f_next - 2 * f - f * f / 2 + 2 * lam * eta)


def resampled_ratios_by_a_loop(ours, theirs, picks):
    return [sum(ours[seeds]) / sum(theirs[seeds]) for seeds in picks]


def weights_by_least_squares(rewards, value):
    count = len(rewards)
    weights, *_ = np.linalg.lstsq([np.ones(count), rewards], [count, count * value])
    return weights


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("1a", " Falls"),
        ("1b", lambda d, ratio, rewards: np.average(rewards, weights=d * ratio)),
        ("1b", value_by_a_loop),
        ("1c", occupancy_by_the_inverse),
        ("1c", occupancy_by_a_series),
        ("2a", "DualDICE"),
        ("2c", {"lr": 0.177, "gamma": 0.5}),
        ("3a", (0.15, 0.11, 0.07, 0.04)),
        ("3b", 0.0),
        ("3c", slope_multiplied_out),
        ("4b", np.float32(0.354)),
        ("5b", resampled_ratios_by_a_loop),
        ("6c", lambda w: 1 / np.sum((w / w.sum()) ** 2)),
        ("6c", lambda w: len(w) / (1 + w.var() / w.mean() ** 2)),
        ("7b", weights_by_least_squares),
        ("7c", lambda target, behaviour: np.exp(np.log(target / behaviour).cumsum(axis=1))),
    ],
)
def test_other_right_answers(name, answer):
    assert check(name, answer).status == "right"


@pytest.mark.parametrize("lr", [2**-3.5, 2**-3, 2**-2.5])
def test_a_rounded_rate_from_the_slider_is_checked_as_the_panel_ran_it(lr):
    panel = lk.ui.boyan_panel(lr=lr, features="linear")
    diverged = re.search(r"GenDICE (\d+) of 30", repr(panel))
    half_diverged = diverged is not None and int(diverged[1]) >= 15
    displayed_rate = float(panel.controls["lr"].readout_box.value)
    feedback = check("2c", {"gamma": 0.5, "lr": displayed_rate})
    assert bool(feedback) == half_diverged


def test_a_blank_inside_a_call_is_unfinished():
    feedback = check("1c", lambda P, start, gamma: np.linalg.solve(..., start))
    assert feedback.status == "unfinished"


def test_a_students_error_message_is_escaped_in_html():
    def answer(*_):
        raise ValueError("<script>")

    assert "<script>" not in check("1b", answer)._repr_html_()


def test_a_folder_without_solutions_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "left out" in repr(lk.exercises.solution("1a"))
