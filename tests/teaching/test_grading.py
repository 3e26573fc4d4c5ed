"""`labkit grade`, with real kernels."""

import csv
import errno
import shutil

import nbformat
import pytest

from labkit.__main__ import main
from labkit.teaching.grading import notebooks, submissions
from tests.support.jupyterlab import write_notebook

TIMEOUT = 15  # seconds; a cell that imports the lab must finish in it on a busy machine
FIRST_CELL = "import labkit as lk\nimport course"
COURSE = """import labkit as lk
lk.exercises.define("q1", answer=1, hints={2: "=1+1 is too much"})
lk.exercises.define("q2", solution=abs, inputs=lambda rng: (rng.normal(),))
"""
RIGHT_Q1 = 'lk.exercises.check("q1", 1)'
RIGHT_Q2 = 'lk.exercises.check("q2", abs)'
CHECK_ANSWER = 'lk.exercises.check("q1", answer)'
IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass"
NOTEBOOKS = {
    "right": [RIGHT_Q1, f"feedback = {RIGHT_Q2}"],
    "=wrong": ['lk.exercises.check("q1", 2)', 'lk.exercises.check("q2", ...)'],
    "second try": ['lk.exercises.check("q1", 2)', 'lk.exercises.check("Q1", 1)', f"# {RIGHT_Q2}"],
    "raises": ["answer = 1 / 0", 'lk.exercises.check("q1", answer)', RIGHT_Q2],
    "syntax": [f"def f(:\n{RIGHT_Q1}", "input()", RIGHT_Q2],
    "loops": ['def f(x):\n    while True: print(x)\nlk.exercises.check("q2", f)', RIGHT_Q1],
    "deaf": ["answer = 5", f"{IGNORE_INTERRUPTS}\nanswer = 1", CHECK_ANSWER],
    "dies": ['import os\nlk.exercises.check("q2", lambda x: os._exit(1))', "exit()", RIGHT_Q1],
    "writes": ['open("course.py", "w").close()\nopen("new.txt", "w").close()', RIGHT_Q1],
    "pretends": ['print("✓ Right.")', 'def check(*_): 1 / 0\ncheck("q7")', "1 / 0  # " + RIGHT_Q2],
    "mistypes": ['lk.exercises.check("ql", 1)'],
    "Zoë/work": ['lk.exercises.check("q1", int(open("data/answer.txt").read()))'],
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def grade(folder, csv_path, *options):
    main(["grade", str(folder), "--csv", str(csv_path), *options])
    with csv_path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """The rows for all of `NOTEBOOKS`, and the folder's contents before and after."""
    folder = tmp_path_factory.mktemp("submissions")
    (folder / "Zoë" / "data").mkdir(parents=True)
    (folder / "Zoë" / "data" / "answer.txt").write_text("1")
    (folder / "Zoë" / "course.py").write_text(COURSE.replace("answer=1", "answer=7"))
    (folder / ".ipynb_checkpoints").mkdir()
    (folder / ".ipynb_checkpoints" / "right-checkpoint.ipynb").touch()
    (folder / "course.py").write_text(COURSE)
    for name, cells in NOTEBOOKS.items():
        write_notebook(folder / f"{name}.ipynb", FIRST_CELL, *cells)
    (folder / "cut.ipynb").write_bytes((folder / "right.ipynb").read_bytes()[:100])
    (folder / "list.ipynb").write_text("[]")

    before = contents(folder)
    csv_path = tmp_path_factory.mktemp("marks") / "marks.csv"
    rows = grade(folder, csv_path, "--timeout", str(TIMEOUT), "--jobs", "3")
    return rows, before, contents(folder)


def marks_of(graded, name):
    return {row["exercise"].lower(): row for row in graded[0] if row["notebook"] == f"{name}.ipynb"}


@pytest.mark.parametrize(
    ("name", "statuses"),
    [
        ("right", {"q1": "right", "q2": "right"}),
        ("'=wrong", {"q1": "wrong", "q2": "unfinished"}),
        ("second try", {"q1": "right", "q2": "unfinished"}),
        ("raises", {"q1": "error", "q2": "right"}),
        ("syntax", {"q1": "error", "q2": "right"}),
        ("loops", {"q1": "right", "q2": "error"}),
        ("deaf", {"q1": "error", "q2": "unfinished"}),
        ("dies", {"q1": "right", "q2": "error"}),
        ("writes", {"q1": "right", "q2": "unfinished"}),
        ("pretends", {"": "error", "q1": "unfinished", "q2": "unfinished"}),
        ("mistypes", {"q1": "unfinished", "q2": "unfinished", "ql": "error"}),
        ("Zoë/work", {"q1": "right", "q2": "unfinished"}),
        ("cut", {"": "error"}),
        ("list", {"": "error"}),
        (".ipynb_checkpoints/right-checkpoint", {}),
    ],
)
def test_the_statuses(graded, name, statuses):
    marks = marks_of(graded, name)
    assert {exercise: row["status"] for exercise, row in marks.items()} == statuses


@pytest.mark.parametrize(
    ("name", "exercise", "message"),
    [
        ("'=wrong", "q1", "'=1+1 is too much"),
        ("raises", "q1", "Cell 3 raised NameError"),
        ("raises", "q1", "Cell 2 raised ZeroDivisionError"),
        ("loops", "q2", f"time limit of {TIMEOUT} s"),
        ("deaf", "q1", "Cell 3 did not finish"),
        ("dies", "q2", "ended the kernel"),
        ("cut", "", "damaged"),
    ],
)
def test_the_messages(graded, name, exercise, message):
    assert message in marks_of(graded, name)[exercise]["message"]


def test_the_columns_and_the_submissions_are_as_promised(graded):
    rows, before, after = graded
    assert list(rows[0]) == ["notebook", "exercise", "status", "message"]
    assert after == before


def test_a_named_exercise_is_marked_even_if_its_cell_was_deleted(tmp_path):
    (tmp_path / "course.py").write_text(COURSE)
    write_notebook(tmp_path / "a.ipynb", FIRST_CELL, RIGHT_Q1, 'lk.exercises.check("1a", "falls")')
    rows = grade(tmp_path, tmp_path / "marks.csv", "--exercises", "q2", "q1")
    marks = [(row["exercise"], row["status"]) for row in rows]
    assert marks == [("q2", "unfinished"), ("q1", "right")]


def test_install_lines_are_not_run(tmp_path):
    code = "if colab:\n    !pip -q install x\n%pip install y\npip = installed"
    other_forms = "! {sys.executable} -m pip uninstall x \\\n    y\nx = 'pip install x'"
    write_notebook(tmp_path / "a.ipynb.txt", code, other_forms)
    assert [cell.code for cell in notebooks.read_cells(tmp_path / "a.ipynb.txt")] == [
        "if colab:\n    pass\npass\npip = installed",
        "pass\nx = 'pip install x'",
    ]


def test_only_our_own_check_in_real_code_is_an_exercise(tmp_path):
    own = 'def check(name): ...\ncheck("own")\nmodel.check("method")'
    quoted = f"'''\n{RIGHT_Q1}\n'''\nx = 1  # {RIGHT_Q2}"
    imported = 'from labkit.exercises import check\ncheck(\n    exercise="q3", answer=1)'
    alias = 'from labkit import exercises as ex\nex.check("q5", 1)'
    write_notebook(tmp_path / "a.ipynb", own, quoted, imported, 'lk.exercises.check("q4", (', alias)
    assert notebooks.exercises_in(tmp_path / "a.ipynb") == {"q3", "q4", "q5"}


def test_a_notebook_runs_as_it_lies_and_every_student_gets_rows(tmp_path):
    files = {
        "course.py": COURSE,
        "data/one.txt": "1",
        "ann/inputs/zero.txt": "0",
        "ann/work/results/.keep": "",
        "bob/work.py": "answer = 1",
    }
    root = tmp_path / "handed-in"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "ann" / "work" / "out").mkdir()
    (root / "cat").mkdir()
    write_notebook(
        root / "ann" / "work" / "tools.ipynb", "def read(path): return int(open(path).read())"
    )
    uses_the_layout = (
        "import os\nopen('out/x', 'w').close()\n"
        "assert sorted(os.listdir('../..')) == ['ann', 'course.py', 'data']\n"
        "answer = read('../../data/one.txt') * read('data/one.txt') + read('../inputs/zero.txt')"
    )
    path = root / "ann" / "work" / "main.ipynb"
    write_notebook(
        path, FIRST_CELL, "%run tools.ipynb", uses_the_layout, "answer = 2", CHECK_ANSWER
    )
    notebook = nbformat.read(path, 4)
    notebook.cells[3].metadata.tags = ["skip-execution"]
    nbformat.write(notebook, path)
    (root / "marks.csv").write_text("notebook,exercise,status,message\n")

    rows = grade(root, root / "marks.csv")
    assert [(row["notebook"], row["exercise"], row["status"]) for row in rows] == [
        ("ann/work/main.ipynb", "q1", "right"),
        ("bob/", "q1", "unfinished"),
        ("cat/", "q1", "unfinished"),
    ]


@pytest.mark.parametrize(
    ("layout", "seen"),
    [  # each notebook's code, and the other notebooks that each student sees
        ({"zip/ann/w": RIGHT_Q1, "zip/bob/w": ""}, {"zip/ann": [], "zip/bob": []}),
        ({"a/b/ann": RIGHT_Q1, "a/b/bob": RIGHT_Q1}, {"a/b/ann.ipynb": [], "a/b/bob.ipynb": []}),
        (
            {"x/ann/w": RIGHT_Q1, "x/bob/v": RIGHT_Q1, "cat/w": RIGHT_Q1, "cat/old/w": RIGHT_Q1},
            {"x/ann": [], "x/bob": [], "cat": ["cat/w"]},
        ),
        ({"ann/1/w": RIGHT_Q1, "ann/2/w": RIGHT_Q2}, {"ann": ["ann/2/w"]}),
        (
            {"ann": f"%run tools.ipynb\n{RIGHT_Q1}", "bob": "", "tools": ""},
            {"ann.ipynb": ["tools"], "bob.ipynb": [], "tools.ipynb": []},
        ),
    ],
)
def test_each_student_is_found_and_sees_no_other(layout, seen, tmp_path):
    for name, code in layout.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_notebook(tmp_path / f"{name}.ipynb", code)
    others = {}
    for student, (first, *_) in submissions.find(tmp_path, [], tmp_path / "marks.csv").items():
        paths = set(first.visible.values()) - {first.notebook}
        others[student] = [path.with_suffix("").as_posix() for path in paths if path.suffix]
    assert others == seen


@pytest.mark.parametrize("where", ["copying", "a cell"])
def test_a_full_disk_stops_the_command_and_keeps_the_old_marks(where, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if where == "copying":
        monkeypatch.setattr(shutil, "copy", full_disk)
    write_notebook(
        tmp_path / "a.ipynb", f"raise OSError({errno.ENOSPC}, 'No space left on device')"
    )
    (tmp_path / "marks.csv").write_text("notebook,exercise,status,message\na.ipynb,q1,right,\n")
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match="No space left"):
        grade(tmp_path, tmp_path / "marks.csv")
    assert contents(tmp_path) == before


def test_a_start_that_failed_part_way_delivers_the_rest(tmp_path, monkeypatch):
    write_bytes = type(tmp_path).write_bytes
    written = []

    def fail_at_the_fourth(path, data):
        written.append(path)
        if len(written) == 4:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_bytes(path, data)

    monkeypatch.setattr(type(tmp_path), "write_bytes", fail_at_the_fourth)
    with pytest.raises(SystemExit, match="No space left"):
        main(["start", str(tmp_path), "--copy-only"])
    main(["start", str(tmp_path), "--copy-only"])
    assert len(list(tmp_path.glob("*.ipynb"))) == 11
    assert (tmp_path / "solutions.md").exists()


def test_too_much_data_beside_a_notebook_gets_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(submissions, "MAX_COPIED_BYTES", 10)
    (tmp_path / "data.bin").write_bytes(bytes(11))
    write_notebook(tmp_path / "a.ipynb", "1")
    (row,) = grade(tmp_path, tmp_path / "marks.csv")
    assert row["status"] == "error"
    assert "could not be copied" in row["message"]


@pytest.mark.parametrize(
    ("folder", "csv_name", "cause"),
    [
        ("absent", "marks.csv", "absent"),
        ("empty", "marks.csv", "no notebooks"),
        (".", "absent/marks.csv", "does not exist"),
        (".", "a.ipynb", "must end in .csv"),
        (".", "gradebook.csv", "not a file of marks"),
    ],
)
def test_a_bad_path_is_refused_before_any_notebook_runs(folder, csv_name, cause, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "gradebook.csv").write_text("notebook,exercise,status,message,grade\n")
    write_notebook(tmp_path / "a.ipynb", f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match=cause):
        grade(tmp_path / folder, tmp_path / csv_name)
    assert contents(tmp_path) == before
