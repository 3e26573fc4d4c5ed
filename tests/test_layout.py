"""Imports point one way, as docs/contributing.md draws them."""

import ast
import graphlib
from pathlib import Path

import labkit

ROOT = Path(labkit.__file__).parent
LAYERS = [  # each may import those after it
    ["__main__", "__init__"],
    ["ui", "exercises", "paper", "reproduce"],
    ["lessons"],
    ["plots", "estimators", "theory"],
    ["solvers"],
    ["results"],
    ["tasks"],
    ["ope"],
    ["logs"],
    ["features", "methods", "storage"],
    ["_util"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imported(node):
    """The package's modules that a file imports, at the top or inside a function."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level
        inner = [f"{node.module}.{alias.name}" for alias in node.names]
        yield from (name if name in MODULES else node.module for name in inner)
    for child in ast.iter_child_nodes(node):
        yield from imported(child)


def part(module):
    return [*module.split("."), "__init__"][1]


def graph():
    """A result's `plot()` is the one import upward."""
    return {
        module: {
            other
            for other in imported(ast.parse(path.read_bytes()))
            if other in MODULES and (part(module), part(other)) != ("results", "plots")
        }
        for module, path in MODULES.items()
    }


def test_no_module_imports_a_layer_above_its_own():
    assert {part(module) for module in MODULES} == set(DEPTH)
    upward = [
        (module, other)
        for module, others in graph().items()
        for other in others
        if DEPTH[part(other)] < DEPTH[part(module)]
    ]
    assert not upward


def test_there_is_no_circle():
    assert len(list(graphlib.TopologicalSorter(graph()).static_order())) == len(MODULES)
