"""Stochastic updates of two networks, the ratio and the critic, for several seeds at once.

torch runs the networks. The method's slopes are taken in NumPy, from the lines that the linear
solver compiles, and on arrays this small NumPy is also the quicker of the two.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from numba import njit
from numba.extending import is_jitted

from labkit._util import checks
from labkit._util.devices import serial_torch
from labkit._util.threads import StopSignal, cores, run_all
from labkit.methods import NONLINEARITIES, Sample
from labkit.results import Curves, Run, flag_divergence
from labkit.solvers import sampling
from labkit.solvers.linear import step_sizes
from labkit.solvers.neural.batched import WIDTH, Networks, initial
from labkit.solvers.neural.recipes import RECIPES
from labkit.solvers.settings import Settings
from labkit.tasks.base import Task

LARGEST_TEAM = 5  # seeds in one product; more leave the cache and are no quicker
SLICE_WORK = 2**16  # rows × inputs that one seed takes at a time, so memory ignores the batch size
AVERAGE_POWER = 2  # step t weighs about t² in the average, which thus forgets the start


class NeuralSolver:
    """Runs with networks on one task."""

    def __init__(self, task: Task) -> None:
        self.task, self.truth = task, task.truth  # made now, and not in every job

    def __reduce__(self) -> tuple[Any, ...]:
        return NeuralSolver, (self.task,)

    @cached_property
    def sampler(self) -> sampling.Sampler:
        return sampling.make_sampler(self.task.mrp, self.task.gamma)

    def inputs(self, settings: Settings) -> np.ndarray:
        return self.task.network_inputs(RECIPES[str(settings.recipe)].raw_inputs)

    def teams(self, settings: Settings) -> list[tuple[int, ...]]:
        """The seeds in groups that train together, and that keep every core busy."""
        self.inputs(settings)  # refuses a task that is too large, before any job starts
        seeds = settings.seeds
        rounds = math.ceil(len(seeds) / LARGEST_TEAM / cores())
        count = min(len(seeds), rounds * cores())
        return [
            seeds[len(seeds) * i // count : len(seeds) * (i + 1) // count] for i in range(count)
        ]

    def run(
        self, lanes: Sequence[Settings], seeds: Sequence[int], stop: StopSignal
    ) -> list[Curves]:
        """Each lane's curves over these seeds."""
        curves = []
        for settings in lanes:
            team = Team(self, settings, seeds)
            for mark in settings.checkpoints():
                team.reach(int(mark), stop)
            curves.append(team.curves())
        return curves


class Team:
    """Some seeds of one run, part of the way through it."""

    def __init__(self, solver: NeuralSolver, settings: Settings, seeds: Sequence[int]) -> None:
        task, recipe = solver.task, RECIPES[str(settings.recipe)]
        self.task, self.settings, self.recipe, self.sampler = task, settings, recipe, solver.sampler
        self.output = NONLINEARITIES[settings.nonlinearity]
        self.mass = task.mrp.restart_and_mass(task.gamma)[1]
        self.step, self.eta = 0, np.zeros((len(seeds), 1))
        self.errors: list[np.ndarray] = []
        self.values: list[np.ndarray] = []
        self.final = np.zeros((len(seeds), 1))
        self.slopes = _on_arrays(settings.method.slopes)

        streams = [sampling.stream(seed) for seed in seeds]
        self.words = [sampling.state_of(rng) for rng in streams]
        # The weights have a stream of their own, so that the samples depend on the seed alone.
        streams = [rng.spawn(1)[0] for rng in streams]
        inputs = solver.inputs(settings)
        size = inputs.shape[1]
        self.rows_at_once = min(1024, max(1, SLICE_WORK // size))
        first = math.sqrt(max(1, WIDTH / size)) if recipe.normalised_start else 1.0
        naive = self.output.inverse(task.mrp.naive_ratio(task.gamma))
        last, unit = (0.0, naive) if recipe.normalised_start else (1e-3, 0.0)
        with serial_torch():
            self.inputs = torch.from_numpy(inputs).to(settings.device)
            self.ratio, self.critic = (
                Networks(
                    [initial(size, rng, first, last, output) for rng in streams],
                    settings.device,
                )
                for output in (unit, 0.0)
            )
            self.shown = self.ratio.weights.clone() if recipe.averaged else self.ratio.weights

    def reach(self, mark: int, stop: StopSignal) -> None:
        """Train until step `mark`, and measure there."""
        with serial_torch(), np.errstate(all="ignore"):  # divergence is a result
            while self.step < mark:
                self._update(stop)
            self._measure(stop)

    def curves(self) -> Curves:
        return Curves(np.hstack(self.errors), np.hstack(self.values), self.final)

    def _look_up(self, rows: np.ndarray) -> torch.Tensor:
        index = torch.from_numpy(rows.ravel()).to(self.inputs.device)
        return self.inputs.index_select(0, index).view(*rows.shape, -1)

    def _accumulate(self, count: int) -> np.ndarray:
        """Add `count` new samples' shares to both gradients, and return their share of η's."""
        settings, flow, gamma = self.settings, self.task.mrp, self.task.gamma
        drawn = [sampling.draw(*self.sampler, words, count).T for words in self.words]
        rows = np.array(drawn, dtype=np.int64)  # [seeds, (data, successor, first), count]
        here, goes_on = rows[:, 0], rows[:, 1] < len(self.mass)
        rows[:, 1] *= goes_on
        x = self._look_up(rows.reshape(len(rows), -1))
        z, ratio_trace = self.ratio.forward(x[:, :count].contiguous())
        critic, critic_trace = self.critic.forward(x)

        ratio, gain = self.output.apply(z.cpu().numpy())
        f, f_next, f_first = critic.cpu().numpy().reshape(rows.shape).swapaxes(0, 1)
        mass, reward = self.mass[here], flow.rewards[here]
        d_ratio, d_f, d_next, d_first, d_eta = self.slopes(
            Sample(ratio, f, f_next * goes_on, f_first, self.eta, gamma, settings.lam, mass, reward)
        )
        d = np.empty((len(rows), 5, count), dtype=np.float32)
        for place, slope in enumerate((d_ratio * gain, d_f, d_next * goes_on, d_first, d_eta)):
            d[:, place] = slope
        d /= settings.batch_size
        slopes = torch.from_numpy(d).to(x.device)
        self.ratio.backward(slopes[:, 0].contiguous(), ratio_trace)
        self.critic.backward(slopes[:, 1:4].flatten(1).contiguous(), critic_trace)
        return d[:, 4].sum(axis=1, keepdims=True)

    def _update(self, stop: StopSignal) -> None:
        settings, d_eta = self.settings, np.zeros_like(self.eta)
        for begin in range(0, settings.batch_size, self.rows_at_once):
            stop.check()
            d_eta += self._accumulate(min(self.rows_at_once, settings.batch_size - begin))
        if settings.ridge:
            self.ratio.add_ridge(settings.ridge)
            self.critic.add_ridge(-self.recipe.critic_ridge * settings.ridge)  # it ascends
        scale = float(step_sizes(self.step, self.step + 1, settings.decay)[0])
        if self.recipe.annealed:
            scale *= 1 - self.step / settings.steps
        self.step += 1
        adam_step = self.step if self.recipe.adam else None
        self.ratio.move(-scale * settings.lr, adam_step)
        self.critic.move(scale * settings.critic_lr, adam_step)
        self.eta += scale * self.recipe.eta_pace * settings.critic_lr * d_eta
        if self.recipe.averaged:
            self.shown.lerp_(self.ratio.weights, (AVERAGE_POWER + 1) / (AVERAGE_POWER + self.step))

    def _ratios(self, rows: np.ndarray, stop: StopSignal) -> np.ndarray:
        """τ on these rows, as [seeds, rows]."""
        layers = self.ratio.split(self.shown)
        outputs = np.empty((len(self.eta), len(rows)))
        if not layers.last.any():  # a constant, as at a normalised start: spare the wait
            outputs[:] = layers.last_bias[:, 0, :1].cpu().numpy()
            return self.output.apply(outputs)[0]
        for begin in range(0, len(rows), self.rows_at_once):
            stop.check()
            part = slice(begin, begin + self.rows_at_once)
            x = self._look_up(rows[part]).expand(len(outputs), -1, -1).contiguous()
            outputs[:, part] = self.ratio.forward(x, layers)[0].cpu().numpy()
        return self.output.apply(outputs)[0]

    def _measure(self, stop: StopSignal) -> None:
        task = self.task
        weights = task.mrp.sampling * task.mrp.rewards
        rewarded = np.flatnonzero(weights)
        values = (self._ratios(rewarded, stop) * weights[rewarded]).sum(axis=1, keepdims=True)
        ratios = self._ratios(task.evaluation_rows, stop)
        ratios[np.isnan(self.final[:, 0])] = np.nan  # a seed that has diverged stays so
        errors = np.array([[task.score(*each)] for each in zip(ratios, values[:, 0], strict=True)])
        errors, values, self.final = flag_divergence(ratios[:, None], errors, values)
        self.errors.append(errors)
        self.values.append(values)


@cache
def _on_arrays(slopes: Any) -> Callable[[Sample], Any]:
    """A built-in method's slopes take arrays as they are. A reader's were compiled for floats."""
    if not is_jitted(slopes):
        return slopes

    @njit(nogil=True)
    def each(fields: np.ndarray) -> np.ndarray:
        found = np.empty((5, len(fields)))
        for i, (ratio, f, f_next, f_first, eta, gamma, lam, mass, reward) in enumerate(fields):
            sample = Sample(ratio, f, f_next, f_first, eta, gamma, lam, mass, reward)
            found[0, i], found[1, i], found[2, i], found[3, i], found[4, i] = slopes(sample)
        return found

    def apply(sample: Sample) -> np.ndarray:
        fields = np.stack(np.broadcast_arrays(*sample), axis=-1, dtype=np.float64)
        return each(fields.reshape(-1, len(sample))).reshape(5, *fields.shape[:-1])

    return apply


def stream(task: Task, settings: Settings) -> Iterator[Run]:
    """The run so far, at each mark from step 0. The last one is what `learn` returns.

    Nothing runs between two yields. `threads.current_stop` abandons the work.
    """
    solver, marks = NeuralSolver(task), settings.checkpoints()
    weights = WIDTH * (solver.inputs(settings).shape[1] + WIDTH + 4)
    each = 28 * weights + 32 * (len(marks) + len(task.evaluation_rows)) + 2 * len(task.mrp.start)
    checks.memory("training every seed at once", len(settings.seeds) * each, "Ask for fewer seeds.")
    teams = run_all(
        [lambda _, seeds=seeds: Team(solver, settings, seeds) for seeds in solver.teams(settings)]
    )
    for mark in marks:
        run_all([partial(team.reach, int(mark)) for team in teams])
        yield settings.joined(task.truth, (team.curves() for team in teams))
