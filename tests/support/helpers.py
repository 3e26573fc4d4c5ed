"""Helpers that the tests of the solvers and of the estimators share."""

import os
import subprocess
import sys
import threading

import numpy as np

from labkit import defaults
from labkit.ope.estimators import rollouts

CURVE_NAMES = ("ratio_error", "value", "ratio", "critic", "eta")
BRIEF_STEPS = 600  # a sixth of the Q networks' usual steps, and enough for the tests' small systems
SHORT_RUN_CODE = (
    "import labkit as lk; print(lk.learn(lk.boyan_chain(), 'gendice', steps=50, seeds=2))"
)


def same_curves(run, other):
    """Return whether two runs have exactly the same numbers."""
    return all(
        np.array_equal(getattr(run, name), getattr(other, name), equal_nan=True)
        for name in CURVE_NAMES
    )


def set_training_steps(monkeypatch, steps):
    """Make `evaluate` train its Q networks for this many steps, and its model for half as many."""
    monkeypatch.setattr(defaults, "Q_NETWORKS", defaults.Q_NETWORKS._replace(steps=steps))
    model = defaults.DYNAMICS_MODEL._replace(max_steps=steps // 2 + 1)
    monkeypatch.setattr(defaults, "DYNAMICS_MODEL", model)
    if steps < BRIEF_STEPS:  # so rough a model is not worth many paths
        monkeypatch.setattr(rollouts, "MIN_PATHS", 50)
        monkeypatch.setattr(rollouts, "MAX_ROUNDS", 1)


def run_python(code, **environment):
    """Run the code in a new process with these environment variables, and return what it prints."""
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"} | environment
    process = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert process.returncode == 0, process.stderr.decode(errors="replace")
    return process.stdout.decode(environment["PYTHONIOENCODING"])


def labkit_threads():
    """Return the package's worker threads that are still alive."""
    return [thread for thread in threading.enumerate() if thread.name.startswith("labkit")]
