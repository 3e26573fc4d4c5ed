"""An interrupt in a real kernel leaves nothing half done."""

import time

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support.panel_helpers import TIMEOUT
from tests.support.statements import cells


@pytest.fixture
def run(tmp_path):
    """A function that runs a cell in a new kernel. It returns the name of any error, or "ok"."""
    manager, client = start_new_kernel(cwd=str(tmp_path))

    def run_cell(source, interrupt_when=None):
        client.execute(source, stop_on_error=False)
        if interrupt_when is not None:
            deadline = time.monotonic() + TIMEOUT
            while not (tmp_path / interrupt_when).exists():
                assert time.monotonic() < deadline
                time.sleep(0.01)
            manager.interrupt_kernel()
        return client.get_shell_msg(timeout=TIMEOUT)["content"].get("ename", "ok")

    yield run_cell
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_importing_the_lab_leaves_signals_and_profilers_alone(run):
    run(
        "import signal, sys\n"
        "def hooks():\n"
        "    when_idle = get_ipython().kernel.saved_sigint_handler\n"
        "    return signal.getsignal(signal.SIGINT), when_idle, sys.getprofile()\n"
        "before = hooks()"
    )
    assert run("import labkit as lk\nlk.ui.boyan_panel, lk.learn, lk.evaluate;") == "ok"
    assert run("assert hooks() == before") == "ok"


def test_an_interrupt_does_not_wait_for_an_import(run, tmp_path):
    (tmp_path / "slow.py").write_text("import time\nopen('importing', 'w').close()\ntime.sleep(20)")
    assert run("import sys, labkit as lk\nlk.ui.flow_panel();") == "ok"
    assert run("import slow", interrupt_when="importing") == "KeyboardInterrupt"
    assert run("assert 'slow' not in sys.modules") == "ok"


def test_notebook_07_imports_nothing_of_torch_after_its_first_cell(run):
    """An interrupt in the middle of such an import would leave torch broken until a restart."""
    imports, data, optimisers = [cell.source for cell in cells(7) if cell.cell_type == "code"][:3]
    assert [run(source) for source in (imports, "import sys; before = set(sys.modules)")] == [
        "ok"
    ] * 2
    assert [run(source) for source in (data, optimisers)] == ["ok"] * 2
    late = "[name for name in set(sys.modules) - before if name.startswith(('torch', 'sympy'))]"
    assert run(f"assert not {late}") == "ok"


def test_interrupting_a_cell_stops_a_panel_too(run):
    run("import os, labkit as lk; del os.environ['LABKIT_UNATTENDED']")
    run("panel = lk.ui.neural_panel()")
    assert run("import signal; signal.raise_signal(signal.SIGINT)") == "KeyboardInterrupt"
    assert run("assert 'stopped' in repr(panel.wait()).lower()") == "ok"


def test_the_scoreboard_works_after_its_protocol_was_interrupted(run):
    start = "import pathlib, threading\nimport labkit as lk\nlk.ui\nlk.ui.boyan_panel();"
    assert run(start) == "ok"
    source = "threading.Timer(0.3, pathlib.Path('running').touch).start()\nlk.ui.scoreboard_panel()"
    assert run(source, interrupt_when="running") == "KeyboardInterrupt"
    assert run("assert '9 rows' in repr(lk.ui.scoreboard_panel())") == "ok"
    run("from labkit.course.nb05_reproducing.paper import cached_protocol")
    assert run("assert len(cached_protocol(0.0)) == 324") == "ok"
