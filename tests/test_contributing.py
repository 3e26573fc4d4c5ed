"""The examples of adding a method, a task, a panel and an estimator work as the manual says."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import labkit as lk
from labkit import methods

DOCS = Path(__file__).parents[1] / "docs"


def example(heading, page="contributing.md"):
    """Run the first code block under this heading, and return the names that it defines."""
    text = (DOCS / page).read_text(encoding="utf-8")
    match = re.search(rf"## {heading}\n.*?```python\n(.*?)```", text, flags=re.DOTALL)
    namespace = {"__name__": "example"}
    exec(match[1], namespace)
    return namespace


def test_the_method_has_the_right_derivatives_and_learns(monkeypatch):
    method = example("Add a method")["DAMPED"]
    point = torch.tensor([1.3, 0.4, 0.7, 0.2, 0.1], requires_grad=True)
    (derivatives,) = torch.autograd.grad(method.objective(methods.Sample(*point, 0.9, 2.0)), point)
    slopes = method.slopes(methods.Sample(*point.tolist(), 0.9, 2.0))
    assert slopes == pytest.approx(derivatives.tolist(), rel=1e-5)

    monkeypatch.setitem(methods.METHODS, method.name, method)
    task = lk.boyan_chain(0.5)
    assert lk.learn(task, "damped").scores("final").mean() < task.naive_error / 10


def test_the_task_has_a_uniform_stationary_distribution():
    ring = example("Add a task")["ring"]
    assert ring(gamma=1).true_value == pytest.approx(1 / 5)
    assert ring(gamma=0).true_value == pytest.approx(1)


def test_the_panel_follows_its_slider():
    panel = example("Add a panel")["occupancy_panel"]()
    panel.controls["gamma"].value = 0
    assert repr(panel.wait()) == f"γ = 0. State 0 has {1 / 13:.0%} of the time."


def test_the_estimator_appears_in_the_report():
    estimator = example("Your own estimator", "estimates.md")["direct_method"]
    rng = np.random.default_rng(0)
    log = {"state": rng.normal(size=(500, 1)), "action": rng.normal(size=(500, 1))}
    log["reward"] = log["state"][:, 0] + 2 * log["action"][:, 0]
    task = lk.logged_task(log, lambda states: rng.normal(np.ones_like(states), 0.3), 1, horizon=1)
    family = lk.evaluate(task, features="linear", estimators=[estimator]).families["direct_method"]
    assert family.expected_return == pytest.approx(2, abs=0.3)
