"""What a user's method reads from outside itself, and how a few of its steps can be watched."""

import types
import warnings
from collections import namedtuple

import numba
import numpy as np
import pytest
from jupyter_client.manager import run_kernel
from numba.extending import register_jitable

import labkit as lk
from labkit.methods import Sample
from tests.support.helpers import same_curves

CHAIN = lk.boyan_chain(0.9)
SHORT = {"steps": 100, "seeds": 1}


def in_a_notebook(expression, **global_names):
    """Return a function whose ratio slope is this expression, among these global variables."""
    namespace = {"lk": lk, **global_names}
    exec(f"def mine(s):\n    return lk.Slopes({expression}, -s.ratio, 0.0, 1.0, 0.0)", namespace)
    return namespace["mine"]


SYMBOLS = {"tau": "ratio", "τ": "ratio", "GAMMA": "gamma", "lambda_": "lam", "f0": "f_first"}


@pytest.mark.parametrize(
    ("name", "field"), [*zip(*[Sample._fields] * 2, strict=True), *SYMBOLS.items()]
)
def test_an_outside_name_for_a_field_of_the_sample_is_refused(name, field):
    with pytest.raises(ValueError, match=rf"Write s\.{field}\."):
        lk.method(in_a_notebook(name))
    with pytest.raises(ValueError, match=rf"reads {name} from outside.*Write s\.{field}\."):
        lk.method(in_a_notebook(name, **{name: 0.5}))


gamma = 0.5


@numba.njit
def discounted(f):
    return gamma * f


@register_jitable
def also_discounted(f):
    return gamma * f


@numba.njit
def noisy(f):
    print(f)
    return f


def in_a_closure(gamma):
    return lambda s: lk.Slopes(gamma * s.f, 0.0, 0.0, 0.0, 0.0)


CONFIG = types.ModuleType("config")
CONFIG.gamma = 0.5


@pytest.mark.parametrize(
    "slopes",
    [
        in_a_closure(0.5),
        in_a_notebook("discounted(s.f)", discounted=discounted),
        in_a_notebook("(lambda f: gamma * f)(s.f)", gamma=0.5),
        in_a_notebook("helper(s.f)", helper=also_discounted),
        in_a_notebook("config.gamma", config=CONFIG),
        in_a_notebook("config.gamma", config=namedtuple("Config", "gamma")(0.5)),
    ],
)
def test_it_is_found_wherever_it_is_read(slopes):
    with pytest.raises(ValueError, match=r"s\.gamma"):
        lk.method(slopes)
    with pytest.raises(ValueError, match=r"s\.gamma"):
        lk.learn(CHAIN, slopes, solver="plain", **SHORT)


def test_other_outside_numbers_are_shown_and_the_samples_own_are_not():
    slopes = in_a_notebook("cost * s.gamma * np.pi", cost=np.float64(0.3), gamma=0.5, np=np)
    with warnings.catch_warnings(action="error"):
        mine = lk.method(slopes)
        run = lk.learn(CHAIN, mine, **SHORT)
    assert mine.outside == {"cost": "0.3"}
    assert "cost = 0.3" in repr(mine) and "cost = 0.3" in repr(run)


def test_a_print_is_skipped_when_compiled_and_works_when_watched(capfd):
    def printing(s):
        print("γ is", s.gamma)
        return lk.Slopes(-s.f, -s.ratio, 0.0, 1.0, 0.0)

    with pytest.warns(UserWarning, match=r'learn\(task, printing, solver="plain", steps=3'):
        mine = lk.method(printing)
    silent = lk.method(in_a_notebook("-s.f"))
    assert same_curves(lk.learn(CHAIN, mine, **SHORT), lk.learn(CHAIN, silent, **SHORT))
    lk.sweep(CHAIN, mine, lr=[0.01, 0.1], **SHORT)
    assert capfd.readouterr().out == ""
    lk.learn(CHAIN, mine, solver="plain", steps=3, seeds=1)
    assert capfd.readouterr().out == "γ is 0.9\n" * 3


def test_a_print_in_a_compiled_helper_is_pointed_out():
    with pytest.warns(UserWarning, match='noisy prints at every step of mine.*solver="plain"'):
        lk.method(in_a_notebook("noisy(s.f)", noisy=noisy))


CELL_WITH_A_BREAKPOINT = """
import labkit as lk
cost = 0.3

@lk.method
def costly(s):
    return lk.Slopes(-cost * s.f, -s.ratio, 0.0, 1.0, 0.0)

@lk.method
def mine(s):
    breakpoint()
    return lk.Slopes(-s.f, -s.ratio, 0.0, 1.0, 0.0)

lk.learn(lk.boyan_chain(0.7), mine, solver="plain", steps=1, seeds=1)
"""


def test_in_a_kernel_a_breakpoint_stops_and_outside_numbers_are_stated():
    commands = ["p 1000 * s.gamma", "continue"]
    outputs = []
    with run_kernel() as kernel:
        reply = kernel.execute_interactive(
            CELL_WITH_A_BREAKPOINT,
            allow_stdin=True,
            stdin_hook=lambda _request: kernel.input(commands.pop(0)),
            output_hook=lambda message: outputs.append(message["content"].get("text", "")),
            timeout=120,
        )
    assert reply["content"]["status"] == "ok"
    assert not commands
    for text in ("700.0", "as they are now: cost = 0.3", 'solver="plain", steps=3'):
        assert text in "".join(outputs)
