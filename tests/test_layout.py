"""Imports point one way, as docs/contributing.md describes, and the lab never loads `ope`."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import labkit

ROOT = Path(labkit.__file__).parent
LAYERS = [  # each may import from its own layer, and from those after it
    ["__init__", "__main__"],
    ["ope", "grading"],
    ["ui", "exercises", "paper", "reproduce"],
    ["lessons"],
    ["plots", "theory"],
    ["solvers"],
    ["results"],
    ["tasks"],
    ["features", "methods", "storage", "defaults"],
    ["_util"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}

# A result's `plot()` and `lk.load` import upward, inside these functions.
LAZY_UPWARD = {"plot": ("labkit.plots", "labkit.ope.plots"), "_build_result": ("labkit.",)}


def module_name(path):
    parts = path.relative_to(ROOT.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in ROOT.rglob("*.py")}


class Import(NamedTuple):
    module: str
    function: str | None  # the function in which the import stands


def imports_in(node, function=None):
    """Yield the modules that a syntax tree imports, at the top or inside a function."""
    if isinstance(node, ast.FunctionDef):
        function = node.name
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield Import(alias.name, function)
    if isinstance(node, ast.ImportFrom):
        assert node.level == 0, "relative imports would pass unseen"
        for alias in node.names:
            submodule = f"{node.module}.{alias.name}"
            yield Import(submodule if submodule in MODULES else node.module, function)
    for child in ast.iter_child_nodes(node):
        yield from imports_in(child, function)


def dependencies(path):
    """Return the package's modules that a file imports, except the permitted lazy imports."""
    return {
        module
        for module, function in imports_in(ast.parse(path.read_bytes()))
        if module in MODULES and not module.startswith(LAZY_UPWARD.get(function, ()))
    }


GRAPH = {module: dependencies(path) for module, path in MODULES.items()}


def top_level_name(module):
    parts = module.split(".")
    return parts[1] if len(parts) > 1 else "__init__"


@pytest.mark.quick
def test_no_module_imports_from_a_layer_above_its_own():
    assert {top_level_name(module) for module in MODULES} == set(DEPTH)
    upward = [
        (module, imported)
        for module in GRAPH
        for imported in GRAPH[module]
        if DEPTH[top_level_name(imported)] < DEPTH[top_level_name(module)]
    ]
    assert not upward


@pytest.mark.quick
def test_imports_form_no_cycle():
    order = list(graphlib.TopologicalSorter(GRAPH).static_order())
    assert len(order) == len(MODULES)


def test_using_the_whole_lab_never_loads_the_log_evaluator(tmp_path):
    code = """
import sys
import labkit as lk

for task in (lk.boyan_chain(), lk.reacher()):
    lk.solve(task).plot()
    lk.learn(task, "gradientdice", steps=10).save("run")
    lk.load("run").plot()
    lk.ui.panel(task).wait()
for panel in (lk.ui.boyan_panel, lk.ui.reacher_panel, lk.ui.arm_panel, lk.ui.anatomy_panel):
    panel().wait()
lk.exercises, lk.paper, lk.reproduce.stored(), lk.theory
print(*[name for name in sys.modules if name.startswith(("labkit.ope", "torch"))])

lk.evaluate
print("labkit.ope" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path)
    assert output.splitlines() == ["", "True"]
