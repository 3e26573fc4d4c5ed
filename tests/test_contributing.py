"""The examples of adding a method, a task, a lesson and an estimator work as the manual says."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import labkit as lk
from labkit import method_registry, methods
from tests.support.helpers import run_python
from tests.test_layout import private_names

DOCS = Path(__file__).parents[1] / "docs"


def code_blocks(heading, page="contributing.md"):
    """Return the Python code in the section with this heading."""
    text = (DOCS / page).read_text(encoding="utf-8")
    section = text.split(f"## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```python\n(.*?)```", section, flags=re.DOTALL)


def example(heading, page="contributing.md"):
    """Run the first code block under this heading, and return the names that it defines."""
    namespace = {"__name__": "example"}
    exec(code_blocks(heading, page)[0], namespace)
    return namespace


def test_the_method_has_the_right_derivatives_and_learns(monkeypatch):
    method = example("Add a method")["DAMPED"]
    point = torch.tensor([1.3, 0.4, 0.7, 0.2, 0.1], requires_grad=True)
    (derivatives,) = torch.autograd.grad(method.objective(methods.Sample(*point, 0.9, 2.0)), point)
    slopes = method.slopes(methods.Sample(*point.tolist(), 0.9, 2.0))
    assert slopes == pytest.approx(derivatives.tolist(), rel=1e-5)

    monkeypatch.setitem(method_registry.METHODS, method.name, method)
    task = lk.boyan_chain(0.5)
    assert lk.learn(task, "damped").scores("final").mean() < task.naive_error / 10


def test_the_task_has_a_uniform_stationary_distribution():
    ring = example("Add a task")["ring"]
    assert ring(gamma=1).true_value == pytest.approx(1 / 5)
    assert ring(gamma=0).true_value == pytest.approx(1)


def test_the_lesson_has_a_panel_and_an_exercise_and_uses_no_private_name(tmp_path):
    course = shutil.copytree(DOCS.parent / "labkit", tmp_path / "labkit") / "course"
    (course / "nb11_occupancy").mkdir()
    (course / "nb11_occupancy" / "__init__.py").touch()
    for block in code_blocks("Add a lesson"):
        assert not private_names(block)
        path = re.match(r"# .*?(labkit/\S+)", block)[1]
        with (tmp_path / path).open("a", encoding="utf-8") as file:
            file.write(block)
    code = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
import labkit as lk
panel = lk.ui.occupancy_panel()
panel.controls["gamma"].value = 0
print(panel.wait(), panel.code.splitlines()[-1], sep="\\n")
print(lk.exercises.check("11a", "rises").status, lk.exercises.check("11a", "falls").status)
"""
    assert run_python(code).splitlines() == [
        f"γ = 0. State 0 has {1 / 13:.0%} of the time.",
        "lk.ui.occupancy_panel(gamma=0.0)",
        "right wrong",
    ]


def test_the_panel_of_charts_follows_its_slider():
    panel = example("A panel of charts", "panels.md")["error_panel"]()
    first_headline = repr(panel)
    panel.controls["gamma"].value = 0.2
    assert first_headline != repr(panel.wait())
    assert repr(panel).startswith("γ = 0.2. ")


def test_the_estimator_appears_in_the_report():
    estimator = example("Your own estimator", "estimates.md")["direct_method"]
    rng = np.random.default_rng(0)
    log = {"state": rng.normal(size=(500, 1)), "action": rng.normal(size=(500, 1))}
    log["reward"] = log["state"][:, 0] + 2 * log["action"][:, 0]
    task = lk.logged_task(log, lambda states: rng.normal(np.ones_like(states), 0.3), 1, horizon=1)
    family = lk.evaluate(task, features="linear", estimators=[estimator]).families["direct_method"]
    assert family.expected_return == pytest.approx(2, abs=0.3)
