"""Interrupts in a real kernel, consoles without Unicode, and saving through a link."""

import stat

import pytest
from jupyter_client.manager import start_new_kernel

import labkit as lk
from tests.helpers import SHORT_RUN_CODE, run_python

# Interrupts the process itself, in the middle of a library's import.
INTERRUPT_AT_IMPORT = """
import signal, sys

class Interrupter:
    def find_spec(self, name, *_):
        if name == {module!r}:
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)

sys.meta_path.insert(0, Interrupter())
"""


@pytest.fixture(scope="module")
def run():
    """Return a function that runs code in a real kernel, and returns the kernel's reply."""
    manager, client = start_new_kernel()

    def execute(code):
        return client.execute_interactive(code, stop_on_error=False, timeout=300)["content"]

    yield execute
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_the_kernel_still_works_after_an_interrupt_during_an_import(run):
    code_that_imports = {
        "numpy._core.numerictypes": SHORT_RUN_CODE,
        "matplotlib.axes": "lk.solve(lk.boyan_chain()).plot()",
        "torch.nn": "lk.learn(lk.boyan_chain(), 'gendice', 'neural', steps=2, seeds=1)",
    }
    for module, code in code_that_imports.items():
        run(INTERRUPT_AT_IMPORT.format(module=module))
        assert run(code)["ename"] == "KeyboardInterrupt"
        assert run(code)["status"] == "ok", module


def test_interrupting_a_cell_stops_a_panel_too(run):
    run("import os, labkit as lk; del os.environ['LABKIT_UNATTENDED']")
    run("panel = lk.ui.neural_panel()")
    interrupted = run("import signal; signal.raise_signal(signal.SIGINT)")
    assert interrupted["ename"] == "KeyboardInterrupt"
    checked = run("assert 'stopped' in repr(panel.wait()).lower()")
    assert checked["status"] == "ok"


def test_a_result_prints_on_a_console_without_unicode():
    code = f"""
{SHORT_RUN_CODE}
print(lk.evaluate(lk.boyan_chain()), lk.exercises.check("1a", "rises"))
"""
    text = run_python(code, PYTHONIOENCODING="cp1252")
    assert "gamma = 0.9" in text
    assert "lambda, ridge" in text
    assert "x Not yet" in text


def test_saving_follows_a_link_and_keeps_the_mode(tmp_path):
    target = tmp_path / "kept.npz"
    target.touch()
    target.chmod(0o640)
    link = tmp_path / "latest.npz"
    link.symlink_to(target.name)
    lk.learn(lk.boyan_chain(), "gendice", steps=5).save(link)
    assert link.is_symlink()
    assert lk.load(target).method == "gendice"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
