"""Work that would not fit in memory is refused in words. Each case runs under a real cap."""

import sys

import pytest

from tests.support.helpers import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")

SCRIPT = """
import resource
import numpy as np, psutil
import labkit as lk

def log(n):
    rng = np.random.default_rng(0)
    columns = rng.integers(2, size=(3, n), dtype=np.int8)
    terminals = np.append(rng.random(n - 1) < 0.01, True)
    return dict(zip(["observations", "actions", "rewards"], columns), terminals=terminals)

policy = np.full((2, 2), 0.5)
lk.evaluate(lk.logged_task(log(1000), policy, 0.9))  # loads the libraries
{setup}
cap = psutil.Process().memory_info().vms + {spare_megabytes} * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    {call}
except ValueError as error:
    print(error)
"""
LARGE_TABLE = (
    "transitions = np.eye(50)[np.random.default_rng(0).integers(50, size=(50, {n}))]\n"
    "uniform = np.full((50, {n}), 1 / {n})\n"
    "task = lk.finite_task(transitions, uniform, uniform, np.full(50, 1 / 50), 0.9)"
)
CASES = {
    "a log": ("big = log(10**7)", "lk.logged_task(big, policy, 0.9)", "10,000,000 steps would"),
    "evaluate": (
        "task = lk.logged_task(log(4 * 10**6), policy, 0.9)",
        "lk.evaluate(task)",
        "evaluating on 4,000,000 steps would",
    ),
    "compare on a long log": ("big = log(10**7)", "lk.compare(big, {1: policy}, 0.9)", "would"),
    "compare with many policies": (
        "policies = dict.fromkeys(range(1000), policy)",
        "lk.compare(log(10**5), policies, 0.9)",
        "1,000 policies on 100,000 steps would",
    ),
    "a table past the limit": (
        LARGE_TABLE.format(n=200),
        "lk.theory.expected_update(task)",
        "the limit is 2 GiB",
    ),
    "a table past the cap": (LARGE_TABLE.format(n=80), "lk.theory.expected_update(task)", "free"),
    "a policy that no estimate foresees": (
        "",
        "lk.logged_task(log(1000), lambda states: np.ones(10**9), 0.9)",
        "needs more memory than is free",
    ),
}


@pytest.mark.parametrize(("setup", "call", "message"), CASES.values(), ids=CASES)
def test_too_much_is_refused(setup, call, message):
    printed = run_python(SCRIPT.format(setup=setup, call=call, spare_megabytes=300))
    assert printed.startswith("too large: ")
    assert message in printed


def test_what_fits_under_the_same_cap_is_not_refused():
    call = "print(lk.compare(log(200_000), {1: policy, 2: policy}, 0.9).order)"
    assert run_python(SCRIPT.format(setup="", call=call, spare_megabytes=300)) == "[1, 2]\n"
