"""Results are values: no edit, no other thread and no earlier call changes a later result."""

import random
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch

import labkit as lk
from benchmarks import worlds
from labkit.ope.logs.policy import global_generators
from tests.support.helpers import set_training_steps
from tests.support.log_builders import BEHAVIOUR, TARGET, WORLD, feedback_policy

DRIFTING_LOG = worlds.drifting(100, 20, size=1, gain=0.5, noise=0.8)
TASKS = {
    "chain": lambda: lk.boyan_chain(0.9),
    "chain with sampling": lambda: lk.boyan_chain(0.9, sampling=np.full((2, 13), 1 / 26).T),
    "dataset": lambda: lk.boyan_chain(0.9).dataset(3000),
    "Reacher": lambda: lk.reacher(0.9),
    "discrete log": lambda: lk.logged_task(WORLD.log(BEHAVIOUR, 100, 40, 0), TARGET, 0.9),
    "continuous log": lambda: lk.logged_task(DRIFTING_LOG, feedback_policy(), 0.9),
}
TASK_ATTRIBUTES = [
    "evaluation_rows",
    "evaluation_weights",
    "true_ratio",
    "transitions",
    "rewards",
    "policy",
    "start",
    "sampling",
    "occupancy",
    "counts",
    "warnings",
    "reading",
    "episodes",
    "defaults",
]


def spoil(value):
    """Overwrite every array and empty every container that can be reached, unless it refuses."""
    if isinstance(value, np.ndarray):
        with suppress(ValueError):  # it is read-only
            value[...] = 7
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            spoil(item)
        getattr(value, "clear", list)()
    elif hasattr(value, "__dataclass_fields__") and not hasattr(value, "feature_rows"):
        for item in vars(value).values():
            spoil(item)


def results_of(task):
    results = [lk.solve(task), lk.learn(task, "gradientdice", steps=20, seeds=1)]
    results += [lk.samples(task, 5), task.feature_rows()[:50], lk.theory.expected_update(task)]
    if hasattr(task, "reading"):
        results.append(lk.evaluate(task, features="linear"))
    return results


def fingerprint(task):
    limit, run, samples, rows, (G, _), *reports = results_of(task)
    arrays = [limit.ratio, limit.ratio_error, run.ratio, run.ratio_error, samples.triples, rows, G]
    if task.true_ratio is not None:
        arrays += [task.true_ratio, run.truth.ratio]
    if hasattr(task, "episodes"):
        arrays.append(task.policy.mean(np.ones(10)))
    return [np.asarray(each).tobytes() for each in arrays] + list(map(repr, [task, *reports]))


@pytest.mark.parametrize("name", TASKS)
def test_editing_what_a_task_or_a_result_hands_out_changes_no_later_result(name):
    task = TASKS[name]()
    before = fingerprint(task)
    spoil([getattr(task, attribute, None) for attribute in TASK_ATTRIBUTES])
    spoil([task.feature_rows(), task.feature_rows("neural"), results_of(task)])
    assert fingerprint(task) == before
    assert fingerprint(TASKS[name]()) == before


def test_editing_a_report_or_the_stored_sweep_changes_no_later_one():
    task = TASKS["discrete log"]()
    report = lk.evaluate(task)
    report.warnings.append("my own remark")
    assert "my own remark" not in lk.ui.panel(task).status.value

    table = repr(lk.reproduce.comparison())
    spoil(lk.reproduce.stored())
    assert repr(lk.reproduce.comparison()) == table


GLOBAL_NOISE = {
    "numpy": lambda n: np.random.standard_normal(n),  # noqa: NPY002
    "torch": lambda n: torch.randn(n).numpy(),
    "random": lambda n: np.array([random.gauss() for _ in range(n)]),
}


@pytest.mark.parametrize("generator", GLOBAL_NOISE)
def test_a_sampling_policy_gives_the_same_report_whatever_runs_beside_it(generator, monkeypatch):
    set_training_steps(monkeypatch, 20)
    noise = GLOBAL_NOISE[generator]

    def policy(observations):
        return -0.5 * observations + 0.3 * noise(len(observations))[:, None]

    def noisy_estimator(transitions, policy):
        return float(noise(1)[0]), 1.0

    def estimates(task=None):
        task = task or lk.logged_task(DRIFTING_LOG, policy, 0.9)
        features = "learned" if generator == "numpy" else "linear"
        return lk.evaluate(task, features=features, estimators=[noisy_estimator]).estimates

    def global_states():
        numpy_state = np.random.get_state()[1].tolist()  # noqa: NPY002
        return random.getstate(), numpy_state, torch.get_rng_state().tolist()

    users_states = global_states()
    alone = estimates()
    shared_task = lk.logged_task(DRIFTING_LOG, policy, 0.9)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(estimates, [None, None, shared_task, shared_task])) == [alone] * 4
    assert global_states() == users_states


def test_an_estimator_may_wait_for_threads_that_call_the_lab(monkeypatch):
    monkeypatch.setattr(global_generators, "MAX_WAIT_SECONDS", 0.2)

    def new_task(_number=0):
        return lk.logged_task(DRIFTING_LOG, feedback_policy(), 0.9)

    def with_threads(transitions, policy):
        with ThreadPoolExecutor(2) as pool:
            return len(list(pool.map(new_task, range(3)))), 1.0

    with pytest.warns(UserWarning, match="may not be repeatable"):
        report = lk.evaluate(new_task(), features="linear", estimators=[with_threads])
    assert "with_threads" in report.families


def test_ratio_at_repeats_itself_even_if_the_policy_has_its_own_generator():
    report = lk.evaluate(lk.logged_task(DRIFTING_LOG, feedback_policy(), 0.9), features="linear")
    observations, actions = np.random.default_rng(0).normal(size=(2, 30, 1))
    first = report.ratio_at(observations, actions)
    report.ratio_at(observations[:10], actions[:10])
    assert np.array_equal(report.ratio_at(observations, actions), first)
    assert report.ratio_at(observations[::-1], actions[::-1]) == pytest.approx(
        first[::-1], abs=1e-5
    )

    on_the_log = report.ratio_at(DRIFTING_LOG["observations"][:20], DRIFTING_LOG["actions"][:20])
    assert on_the_log == pytest.approx(report.weights[:20], abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "attribute"),
    [
        ("Reacher", "true_ratio"),
        ("Reacher", "evaluation_rows"),
        ("Reacher", "evaluation_weights"),
        ("dataset", "evaluation_rows"),
        ("dataset", "evaluation_weights"),
        ("continuous log", "evaluation_rows"),
    ],
)
def test_a_tasks_arrays_are_read_only(kind, attribute):
    task = TASKS[kind]()
    with pytest.raises(AttributeError, match="cannot be changed"):
        task.naive_error = 1
    array = getattr(task, attribute)
    with pytest.raises(AttributeError):
        setattr(task, attribute, array[:3])
    assert not (array.flags.writeable and np.shares_memory(array, getattr(task, attribute)))
