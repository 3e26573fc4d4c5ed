"""`evaluate` against d3rlpy's fitted Q evaluation (FQE), on the same logs.

d3rlpy needs another version of Gymnasium, so it has an environment of its own, with MuJoCo too.
PEER_PYTHON names that environment's Python, which runs this file as a script. Neither environment
has the other's packages, so they are imported inside the functions.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from benchmarks import control

LOG_SEED = 11
FQE_STEPS = 10_000
# d3rlpy's defaults, a rate of 10⁻⁴ and a new target every 100 steps, are for far longer runs.
FQE_SETTINGS = {"learning_rate": 1e-3, "batch_size": 256, "target_update_interval": 20}
FIRST_ACTION_DRAWS = 8  # at each first state, to average over the policy's noise


class Result(NamedTuple):
    """One estimate's error, in per cent of the true return, and its processor time."""

    error: float
    seconds: float


def print_fqe_estimate(path: str, name: str, noise: str) -> None:
    """Print d3rlpy's estimate and its processor time, given a file of `flat_arrays`."""
    import d3rlpy
    import torch

    torch.set_num_threads(1)
    d3rlpy.seed(0)
    arrays = dict(np.load(path))
    first_observations = arrays.pop("first_observations")
    policy = control.TUNED[name].policy(float(noise))
    is_discrete = arrays["actions"].ndim == 1
    action_type = torch.int64 if is_discrete else torch.float32
    fqe_class = d3rlpy.ope.DiscreteFQE if is_discrete else d3rlpy.ope.FQE

    start = time.process_time()
    scaler = d3rlpy.preprocessing.StandardObservationScaler()

    def act(scaled_observations: torch.Tensor) -> torch.Tensor:
        observations = scaler.reverse_transform(scaled_observations).numpy()
        return torch.as_tensor(policy(observations), dtype=action_type)

    # FQE expects one of d3rlpy's own algorithms, but calls only this method of it.
    algorithm = SimpleNamespace(impl=SimpleNamespace(predict_best_action=act))
    config = d3rlpy.ope.FQEConfig(gamma=control.GAMMA, observation_scaler=scaler, **FQE_SETTINGS)
    fqe = fqe_class(algorithm, config, device="cpu:0")
    fqe.fit(
        d3rlpy.dataset.MDPDataset(**arrays),
        n_steps=FQE_STEPS,
        n_steps_per_epoch=FQE_STEPS,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
    )
    observations = first_observations.repeat(FIRST_ACTION_DRAWS, axis=0)
    estimate = fqe.predict_value(observations, policy(observations)).mean()
    print(estimate, time.process_time() - start)


def flat_arrays(log: list[control.Episode]) -> dict[str, np.ndarray]:
    """Return the log as the arguments of d3rlpy's `MDPDataset`, and its first observations."""

    def column(name: str) -> np.ndarray:
        return np.concatenate([episode[name] for episode in log])

    observations = [episode["observations"][:-1] for episode in log]
    return {
        "observations": np.vstack(observations, dtype=np.float32),
        "actions": column("actions"),
        "rewards": column("rewards"),
        "terminals": column("terminations"),
        "timeouts": column("truncations") & ~column("terminations"),
        "first_observations": np.array([episode["observations"][0] for episode in log]),
    }


def percent_error(estimate: float, name: str, noise: float) -> float:
    """Return an estimate's error, in per cent of the true return."""
    return 100 * abs(estimate / control.true_return(name, noise) - 1)


def run_d3rlpy(python: str, log: list[control.Episode], name: str, noise: float) -> Result:
    """Return d3rlpy's result, from a process of this Python."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.npz")
        np.savez(path, **flat_arrays(log))
        command = [python, "-m", __name__, str(path), name, str(noise)]
        output = subprocess.check_output(command, text=True)
    estimate, seconds = output.split()[-2:]  # d3rlpy's own messages come first
    return Result(percent_error(float(estimate), name, noise), float(seconds))


def run_labkit(log: list[control.Episode], name: str, noise: float) -> Result:
    """Return the result of `evaluate`."""
    import labkit as lk

    start = time.process_time()
    task = lk.logged_task(log, control.TUNED[name].policy(noise), control.GAMMA)
    report = lk.evaluate(task, progress=False)
    seconds = time.process_time() - start
    return Result(percent_error(report.expected_return, name, noise), seconds)


def main() -> None:
    from benchmarks.measure import print_cells, print_row

    python = os.environ.get("PEER_PYTHON")
    if not python:
        remedy = "set PEER_PYTHON to the Python of an environment with d3rlpy"
        print_cells("comparison with d3rlpy", "not measured", "", remedy)
        return

    ours = []
    theirs = []
    for name, problem in control.TUNED.items():
        log = problem.log(LOG_SEED)
        noise = problem.noises[0]  # the least noisy policy, which is furthest from the log
        theirs.append(run_d3rlpy(python, log, name, noise))
        ours.append(run_labkit(log, name, noise))
        print(f"{name} {noise}: evaluate {ours[-1]}, d3rlpy {theirs[-1]}", file=sys.stderr)

    our_error, our_seconds = np.mean(ours, axis=0)
    their_error, their_seconds = np.mean(theirs, axis=0)
    our_largest_error = max(result.error for result in ours)
    their_largest_error = max(result.error for result in theirs)
    print_row(
        "mean error of `evaluate` ÷ mean error of d3rlpy",
        our_error / their_error,
        details=(
            f"`evaluate`: mean {our_error:.1f}%, largest {our_largest_error:.0f}%; "
            f"d3rlpy: mean {their_error:.1f}%, largest {their_largest_error:.0f}%"
        ),
    )
    print_row(
        "processor time of `evaluate` ÷ processor time of d3rlpy",
        our_seconds / their_seconds,
        details=f"for one policy: `evaluate` {our_seconds:.0f} s, d3rlpy {their_seconds:.0f} s",
    )


if __name__ == "__main__":
    print_fqe_estimate(*sys.argv[1:])
