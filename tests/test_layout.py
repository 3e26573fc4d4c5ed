"""The lessons use only what the manual shows. import-linter checks the layers, in `make lint`."""

import ast
import importlib
import re
import subprocess
import sys

import pytest

from tests.support.installing import ROOT

MANUAL = "".join(
    page.read_text(encoding="utf-8")
    for page in (ROOT / "docs").glob("*.md")
    if page.name != "contributing.md"
)
IN_CODE_FONT = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", MANUAL))))
PUBLIC_MODULES = [
    "labkit",
    *(
        f"labkit.{name}"
        for name in ("exercises", "methods", "plots", "theory", "ui", "ui.controls")
    ),
]


def private_names(source):
    """Return the lab's names that this code imports or reaches through a module, if not public."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {"lk": "labkit"}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("labkit"):
            imported |= {each.name: f"{node.module}.{each.name}" for each in node.names}
    used = set(imported.values()) - {"labkit"}
    for node in nodes:
        first, _, rest = (
            ast.unparse(node).partition(".") if isinstance(node, ast.Attribute) else ("", "", "")
        )
        full_name = f"{imported.get(first)}.{rest}"
        if full_name.rpartition(".")[0] in PUBLIC_MODULES:
            used.add(full_name)

    def is_public(full_name):
        module, _, name = full_name.rpartition(".")
        return module in PUBLIC_MODULES and name in importlib.import_module(module).__all__

    return [name for name in used if not (name.startswith("labkit.course") or is_public(name))]


def test_the_lessons_use_only_public_names():
    assert private_names("import labkit as lk\nlk.plots.figures") == ["labkit.plots.figures"]
    for path in (ROOT / "labkit" / "course").rglob("*.py"):
        assert not private_names(path.read_bytes()), path


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_the_manual_shows_every_public_name(module):
    public = importlib.import_module(module)
    assert all(hasattr(public, name) for name in public.__all__)
    assert not set(public.__all__) - IN_CODE_FONT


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
