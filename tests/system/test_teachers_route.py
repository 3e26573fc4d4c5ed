"""A teacher's whole route, as docs/teaching.md describes it, from an installed wheel."""

import csv
import os
import re
import shutil
import subprocess

import nbformat
import pytest
from nbclient import NotebookClient

from labkit.teaching.saving import with_snapshots
from tests.support.installing import ROOT, as_wheel, copy_of_the_repository, install, run
from tests.support.jupyterlab import write_notebook

MANUAL = (ROOT / "docs" / "teaching.md").read_text(encoding="utf-8")
# A teacher's shell has none of the variables that this test run has set.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LABKIT")}


def from_the_manual(first_line):
    """Return the manual's Python example that begins with this line."""
    (code,) = re.findall(rf"```python\n({re.escape(first_line)}.*?)```", MANUAL, re.DOTALL)
    return code


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The `bin` folder of a new environment that has the wheel."""
    folder = tmp_path_factory.mktemp("teacher")
    checkout = copy_of_the_repository(folder)
    install(as_wheel(checkout), folder / "env")
    shutil.rmtree(checkout)
    return folder / "env" / "bin"


@pytest.fixture
def course(programs, tmp_path):
    folder = tmp_path / "my course"
    run(programs / "labkit", "start", folder, "--copy-only", "--no-solutions", env=ENVIRONMENT)
    (folder / "my_exercises.py").write_text(from_the_manual("# my_exercises.py"), encoding="utf-8")
    return folder


def nbval(programs, folder, *notebooks):
    command = [programs / "python", "-m", "pytest", "--nbval", *notebooks]
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)


def run_all(path):
    """Return the notebook as a person's Run All leaves it."""
    notebook = nbformat.read(path, 4)
    return NotebookClient(notebook).execute(cwd=path.parent, env=ENVIRONMENT)


def save_with_our_hook(notebook, path):
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = nbformat.from_dict(with_snapshots(cell.outputs))
    nbformat.write(notebook, path)


def edit(path, old, new, to):
    notebook = nbformat.read(path, 4)
    (cell,) = [cell for cell in notebook.cells if cell.cell_type == "code" and old in cell.source]
    cell.source = cell.source.replace(old, new)
    nbformat.write(notebook, to)


def test_a_teacher_adds_an_exercise_marks_two_students_and_passes_nbval(programs, course, tmp_path):
    week_1 = course / "week_1.ipynb"
    _, *cells = re.split(r"# Cell \d\n", from_the_manual("# Cell 1"))
    write_notebook(week_1, *cells)
    save_with_our_hook(run_all(week_1), week_1)

    handed_in = tmp_path / "handed-in"
    handed_in.mkdir()
    shutil.copy(course / "my_exercises.py", handed_in)
    edit(week_1, '"q1", ...', '"q1", "falls"', to=handed_in / "first.ipynb")
    edit(week_1, '"q1", ...', '"q1", "rises"', to=handed_in / "second.ipynb")
    edit(
        handed_in / "second.ipynb", "return ...", "return w / w.mean()", handed_in / "second.ipynb"
    )
    run(
        programs / "labkit", "grade", handed_in, "--csv", "marks.csv", cwd=tmp_path, env=ENVIRONMENT
    )
    with (tmp_path / "marks.csv").open(encoding="utf-8-sig") as file:
        _header, *rows = csv.reader(file)
    assert [row[:3] for row in rows] == [
        ["first.ipynb", "q1", "right"],
        ["first.ipynb", "q3", "unfinished"],
        ["second.ipynb", "q1", "wrong"],
        ["second.ipynb", "q3", "right"],
    ]

    result = nbval(programs, course, week_1, "00_start_here.ipynb", "03_where_gendice_fails.ipynb")
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("save", [save_with_our_hook, nbformat.write])
def test_nbval_passes_after_run_all_and_fails_after_a_change(save, programs, course):
    saved = course / "saved.ipynb"
    write_notebook(
        saved,
        "import labkit as lk\nlr = 1 / 32",
        "lk.ui.boyan_panel(methods=['dualdice'], lam=1)",
        "lk.sweep(lk.boyan_chain(), 'gendice', lr=[0.001 * k for k in range(1, 99)]).best()",
        "lk.learn(lk.boyan_chain(), 'gendice', lr=lr).plot()",
        "lk.learn(lk.boyan_chain(), 'gendice', lr=lr)",
    )
    save(run_all(saved), saved)
    # DualDICE has no λ, so the first edit changes a setting and no result.
    edit(saved, "lam=1", "lam=2", to=course / "setting.ipynb")
    edit(saved, "1 / 32", "1 / 64", to=course / "result.ipynb")
    result = nbval(programs, course, saved, "setting.ipynb", "result.ipynb")
    failed = re.findall(r"^FAILED (\w+)\.ipynb::Cell (\d)", result.stdout, re.M)
    assert ("setting", "1") in failed, result.stdout
    assert ("result", "4") in failed
    assert "saved" not in dict(failed), result.stdout
