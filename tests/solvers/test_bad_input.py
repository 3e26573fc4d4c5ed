"""Bad arguments get a clear message, before anything is compiled."""

import numpy as np
import pytest

import labkit as lk
from labkit._util import files
from labkit.solvers.compiled import kernel
from labkit.tasks.reacher import dataset

CHAIN = lk.boyan_chain()
VALID_MODEL = {
    "transitions": np.full((2, 2, 2), 0.5),
    "rewards": np.zeros((2, 2)),
    "policy": np.full((2, 2), 0.5),
    "start": [1, 0],
    "gamma": 0.9,
}


@pytest.fixture(autouse=True)
def nothing_is_compiled(monkeypatch):
    def fail(*_):
        pytest.fail("compiled code was reached")

    monkeypatch.setattr(kernel, "make_kernel", fail)


@pytest.mark.parametrize("make_task", [lk.boyan_chain, lk.reacher])
@pytest.mark.parametrize("gamma", [-0.1, 1.01, np.nan, np.inf, "0.9", None])
def test_gamma(make_task, gamma):
    with pytest.raises((ValueError, TypeError), match=r"gamma \(γ\) must be in \[0, 1\]"):
        make_task(gamma)


@pytest.mark.parametrize("call", [lk.learn, lk.sweep])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lr": -1}, "lr .* not -1"),
        ({"lr": np.nan}, "lr .* not NaN"),
        ({"critic_lr": -1}, "critic_lr"),
        ({"lam": -1}, "lam"),
        ({"ridge": -1}, "ridge"),
        ({"decay": -1}, "decay"),
        ({"steps": 0}, "steps"),
        ({"steps": 1.5}, "steps must be a whole number"),
        ({"batch_size": 0}, "batch_size"),
        ({"seeds": []}, "seeds"),
        ({"seeds": [-1]}, "seeds"),
        ({"seeds": 10**9}, "too large"),
        ({"steps": 10**12, "points": 10**10}, "too large"),
        ({"radius": 0}, "radius"),
        ({"method": "dice"}, "'gradientdice', 'gendice', 'dualdice'"),
        ({"features": "hats"}, "'tabular', 'linear', 'neural'"),
        ({"features": np.ones((25, 3))}, r"S\*A = 26, not \(25, 3\)"),
        ({"features": np.full((26, 2), np.nan)}, r"features\[0, 0\] is NaN"),
        ({"nonlinearity": "relu"}, "'square'"),
        ({"recipe": "paper"}, 'only to features="neural"'),
        ({"features": "neural", "recipe": "mine"}, "'default', 'paper'"),
        ({"features": "neural", "device": "cuda:99"}, "device 'cuda:99' is not available"),
        ({"features": "neural", "method": "projected"}, "cannot take"),
        ({"task": "boyan"}, "task must be a task"),
        ({"rate": 0.1}, "rate"),
    ],
)
def test_settings(call, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(**{"task": CHAIN, "method": "gradientdice", **arguments})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transitions": np.ones((2, 2))}, r"transitions must have shape \[S, A, S\]"),
        ({"transitions": np.full((2, 2, 2), 0.4)}, r"transitions\[0, 0\] sums to 0.8"),
        ({"rewards": np.zeros((2, 3))}, r"rewards must have shape .*A = 2"),
        ({"rewards": [[0, 0], [0, np.nan]]}, r"rewards\[1, 1\] is NaN"),
        ({"rewards": [[0, 0], [0]]}, "rewards must be numbers in rows of equal length"),
        ({"policy": [[1.5, -0.5], [1, 0]]}, r"policy\[0, 1\] is -0.5"),
        ({"policy": np.log(VALID_MODEL["policy"])}, "log-probabilities"),
        ({"start": [1, 1]}, "start sums to 2"),
        ({"sampling": [[0.5, 0], [0.25, 0.25]]}, "visits state 0, action 1, but the data never"),
        (
            {"transitions": np.eye(2)[[[0, 0], [1, 1]]], "start": [0.5, 0.5], "gamma": 1},
            "unique stationary",
        ),
    ],
)
def test_finite_tasks(arguments, message):
    with pytest.raises(ValueError, match=message):
        lk.finite_task(**VALID_MODEL | arguments)


def test_a_sweep_too_large_to_hold_is_refused_at_once():
    with pytest.raises(ValueError, match="the limit is 2 GiB"):
        lk.sweep(CHAIN, "gradientdice", lr=np.linspace(0.01, 0.1, 1000), seeds=100_000)


def test_singular_systems():
    with pytest.raises(ValueError, match=r"singular.*raise lam"):
        lk.solve(lk.boyan_chain(1), lam=0)
    with pytest.raises(ValueError, match=r"singular.*linearly dependent"):
        lk.solve(CHAIN, np.ones((26, 2)))


@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "flipped", "pickled"])
def test_a_damaged_data_file_says_how_to_restore_it(damage, tmp_path, monkeypatch):
    contents = bytearray((files.bundled("data") / "reacher.npz").read_bytes())
    path = tmp_path / "reacher.npz"
    if damage == "empty":
        path.touch()
    elif damage == "cut":
        path.write_bytes(contents[:-1000])
    elif damage == "flipped":
        contents[99_999] ^= 0xFF
        path.write_bytes(contents)
    elif damage == "pickled":
        np.savez(path, kind=np.array([{}]), format_version=1)

    monkeypatch.setattr(files, "bundled", lambda _: tmp_path)
    monkeypatch.setattr(dataset, "load_arrays", dataset.load_arrays.__wrapped__)
    with pytest.raises((ValueError, FileNotFoundError), match="git checkout -- data"):
        lk.reacher()
