"""What a first day on someone else's computer can bring."""

import os
import stat
import subprocess
import sys

import pytest
from jupyter_client.manager import start_new_kernel

import labkit as lk

LEARN = "import labkit as lk; print(lk.learn(lk.boyan_chain(), 'gendice', steps=50, seeds=2))"
# Interrupts the process itself, in the middle of a library's import.
SABOTAGE = """
import signal, sys

class Interrupter:
    def find_spec(self, name, *_):
        if name == {module!r}:
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)

sys.meta_path.insert(0, Interrupter())
"""


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


@pytest.fixture(scope="module")
def run():
    """Runs code in a real kernel."""
    manager, client = start_new_kernel()
    yield lambda code: client.execute_interactive(code, stop_on_error=False, timeout=300)["content"]
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_an_interrupt_during_an_import_leaves_the_kernel_sound(run):
    for module, code in {
        "numpy._core.numerictypes": LEARN,
        "matplotlib.axes": "lk.solve(lk.boyan_chain()).plot()",
        "torch.nn": "lk.learn(lk.boyan_chain(), 'gendice', 'neural', steps=2, seeds=1)",
    }.items():
        run(SABOTAGE.format(module=module))
        assert run(code)["ename"] == "KeyboardInterrupt"
        assert run(code)["status"] == "ok", module


def test_interrupting_a_cell_stops_a_panel_too(run):
    run("import os, labkit as lk; del os.environ['LABKIT_UNATTENDED']")
    run("panel = lk.ui.neural_panel()")
    interrupted = run("import signal; signal.raise_signal(signal.SIGINT)")
    assert interrupted["ename"] == "KeyboardInterrupt"
    checked = run("assert 'stopped' in repr(panel.wait()).lower()")
    assert checked["status"] == "ok"


def test_a_result_prints_on_a_narrow_console():
    shown = f"{LEARN}; print(lk.evaluate(lk.boyan_chain()), lk.exercises.check('1a', 'rises'))"
    text = python(shown, PYTHONIOENCODING="cp1252").decode("cp1252")
    assert "gamma = 0.9" in text and "learning rate, lambda" in text and "x Not yet" in text


def test_saving_follows_a_link_and_keeps_the_mode(tmp_path):
    target, link = tmp_path / "kept.npz", tmp_path / "latest.npz"
    target.touch()
    target.chmod(0o640)
    link.symlink_to(target.name)
    lk.learn(lk.boyan_chain(), "gendice", steps=5).save(link)
    assert link.is_symlink() and lk.load(target).method == "gendice"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
