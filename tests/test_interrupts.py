"""An interrupt in a real kernel leaves nothing half done."""

import time

import pytest
from jupyter_client.manager import start_new_kernel

from tests.panel_helpers import TIMEOUT
from tests.statements import cells


@pytest.fixture
def run(tmp_path):
    """A function that runs a cell in a new kernel. It returns the name of any error, or "ok"."""
    manager, client = start_new_kernel(cwd=str(tmp_path))

    def run_cell(source, interrupt_when=None):
        client.execute(source)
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


# This leaves a file when the import of torch._dynamo, which Adam begins, has reached sympy's core.
SIGNAL_IN_MID_IMPORT = """
import pathlib, sys, time

def signal_in_mid_import(event, arguments):
    if event == "import" and arguments[0] == "sympy.polys":
        pathlib.Path("importing").touch()
        time.sleep(1)

sys.addaudithook(signal_in_mid_import)
"""


def test_notebook_07_runs_again_after_an_interrupt_in_the_imports_of_its_optimiser(run):
    sources = [cell.source for cell in cells(7) if cell.cell_type == "code"]
    imports, data, optimisers = sources[:3]
    assert [run(source) for source in (imports, data, SIGNAL_IN_MID_IMPORT)] == ["ok"] * 3
    assert run(optimisers, interrupt_when="importing") == "KeyboardInterrupt"
    assert run("assert 'sympy' in sys.modules and sys.getprofile() is None") == "ok"
    assert [run(source) for source in (imports, data, optimisers)] == ["ok"] * 3
    assert run("assert torch.get_num_threads() == 1") == "ok"


def test_an_interrupt_stops_its_own_cell_as_soon_as_the_import_ends(run, tmp_path):
    (tmp_path / "slow.py").write_text("import time\nopen('importing', 'w').close()\ntime.sleep(1)")
    assert run("import sys, labkit") == "ok"
    assert run("import slow\nwent_on = True", interrupt_when="importing") == "KeyboardInterrupt"
    assert run("assert 'slow' in sys.modules and 'went_on' not in dir()") == "ok"


def test_the_scoreboard_works_after_its_protocol_was_interrupted(run):
    start = "import pathlib, threading\nimport labkit as lk\nlk.ui\nlk.ui.boyan_panel();"
    assert run(start) == "ok"
    source = "threading.Timer(0.3, pathlib.Path('running').touch).start()\nlk.ui.scoreboard_panel()"
    assert run(source, interrupt_when="running") == "KeyboardInterrupt"
    assert run("assert '9 rows' in repr(lk.ui.scoreboard_panel())") == "ok"
    assert run("assert len(lk.paper.cached_protocol(0.0)) == 324") == "ok"
