"""Learning the ratio and the critic as two networks, for several seeds at once.

torch runs the networks. The method's slopes are computed in NumPy, by the same lines that the
linear solvers use. On arrays this small, NumPy is also the quicker of the two.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numba import njit
from numba.extending import is_jitted

from labkit._util import memory
from labkit._util.arrays import chunks
from labkit._util.devices import serial_torch
from labkit._util.threads import StopSignal, cores, split_evenly
from labkit.defaults import ADAM, NETWORK_WIDTH, RECIPES, Recipe
from labkit.methods import NONLINEARITIES, Sample, Slopes
from labkit.results import Curves, RatioFunction
from labkit.solvers import sampling
from labkit.solvers.neural.ensemble import RELU, Ensemble, InitialParameters, Networks, Parameters
from labkit.solvers.settings import Settings, rate_decay
from labkit.tasks.base import Task

MAX_SEEDS_TOGETHER = 5  # more do not fit in the processor's cache, and are no quicker
# A seed takes at most this many rows, and input numbers, at a time, whatever the batch size is.
MAX_ROWS_AT_ONCE = 1024
MAX_NUMBERS_AT_ONCE = 2**16
AVERAGE_POWER = 2  # step t has a weight of about t² in the running average, so the start fades
PAPER_OUTPUT_GAIN = 1e-3  # on the output layer's initial weights, as in the authors' code


def _orthogonal(n_rows: int, n_columns: int, rng: np.random.Generator) -> np.ndarray:
    """Return a random matrix whose rows or columns, whichever are fewer, are orthonormal."""
    q, r = np.linalg.qr(rng.standard_normal((max(n_rows, n_columns), min(n_rows, n_columns))))
    q *= np.sign(np.diag(r))
    return q if n_rows >= n_columns else q.T


def initial_parameters(
    recipe: Recipe, n_inputs: int, naive_output: float, rng: np.random.Generator
) -> InitialParameters:
    """Return one network's start. With a naive start, its output is the constant `naive_output`."""
    weights = [_orthogonal(n_inputs, NETWORK_WIDTH, rng)]
    for _ in range(recipe.hidden_layers - 1):
        weights.append(_orthogonal(NETWORK_WIDTH, NETWORK_WIDTH, rng))
    weights.append(_orthogonal(1, NETWORK_WIDTH, rng))
    hidden_biases = [np.zeros((1, NETWORK_WIDTH))] * recipe.hidden_layers
    if not recipe.naive_start:
        weights[-1] *= PAPER_OUTPUT_GAIN
        return InitialParameters(weights, hidden_biases, output_bias=0.0)
    weights[0] *= math.sqrt(max(1, NETWORK_WIDTH / n_inputs))  # gives the hidden units unit scale
    weights[-1] *= 0.0
    return InitialParameters(weights, hidden_biases, naive_output)


def _network_outputs(parameters: np.ndarray, hidden_layers: int, x: np.ndarray) -> np.ndarray:
    """Return one network's output for each row of x. `parameters` is a row of `by_network`."""
    rows = parameters.reshape(-1, NETWORK_WIDTH)
    sizes = [x.shape[1], *[NETWORK_WIDTH] * (hidden_layers - 1), 1]
    *hidden_weights, output_weights, biases = np.split(rows, np.cumsum(sizes))
    for weights, bias in zip(hidden_weights, biases[:-1], strict=True):
        x = np.maximum(x @ weights + bias, 0)
    return x @ output_weights[0] + biases[-1, 0]


@cache
def _vectorised(slopes_of: Any) -> Callable[..., Any]:
    """Return the method as a function of arrays. A user's own was compiled for floats."""
    if not is_jitted(slopes_of):
        return slopes_of

    @njit(nogil=True)
    def on_each_row(rows: np.ndarray, parameters: tuple[float, ...]) -> np.ndarray:
        result = np.empty((5, len(rows)))
        for i, (ratio, f, f_next, f_first, eta, gamma, lam, mass, reward) in enumerate(rows):
            sample = Sample(ratio, f, f_next, f_first, eta, gamma, lam, mass, reward)
            slopes = slopes_of(sample, *parameters)
            result[0, i], result[1, i], result[2, i], result[3, i], result[4, i] = slopes
        return result

    def on_arrays(sample: Sample, *parameters: float) -> Slopes:
        fields = np.stack(np.broadcast_arrays(*sample), axis=-1, dtype=np.float64)
        result = on_each_row(fields.reshape(-1, len(sample)), tuple(map(float, parameters)))
        return Slopes(*result.reshape(-1, *fields.shape[:-1]))

    return on_arrays


class NeuralSolver:
    """Makes runs with networks on one task. Each of its groups has one setting."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.truth = task.truth  # made once, and not by each thread

    def __reduce__(self) -> tuple[Any, ...]:
        return NeuralSolver, (self.task,)

    @cached_property
    def sampler(self) -> sampling.Sampler:
        return sampling.make_sampler(self.task.mrp, self.task.gamma)

    def inputs(self, settings: Settings) -> np.ndarray:
        """Return the networks' input for every row."""
        return self.task.network_inputs(RECIPES[str(settings.recipe)].raw_inputs)

    def seed_groups(self, settings: Settings) -> list[tuple[int, ...]]:
        """Return the seeds in groups that train together, and that keep every core busy."""
        self.inputs(settings)  # refuses a task that is too large, before any job starts
        groups_per_core = math.ceil(len(settings.seeds) / MAX_SEEDS_TOGETHER / cores())
        return split_evenly(settings.seeds, groups_per_core * cores())

    def _check_memory_for_all_seeds(self, settings: Settings) -> None:
        """Refuse settings whose seeds could not all be in training at once."""
        n_parameters = NETWORK_WIDTH * (self.inputs(settings).shape[1] + NETWORK_WIDTH + 4)
        n_results = settings.points + 2 * len(self.task.evaluation_rows)
        # There are two networks, each with a gradient and two moments, and one running average.
        bytes_per_seed = 9 * 4 * n_parameters + 32 * n_results + 2 * len(self.task.mrp.start)
        n_bytes = len(settings.seeds) * bytes_per_seed
        memory.check("training every seed at once", n_bytes, "Ask for fewer seeds.")

    def start(self, group: Sequence[Settings], seeds: Sequence[int]) -> "RatioEnsemble":
        """Return these seeds at step 0. The run's other seeds will be in memory beside them."""
        (settings,) = group
        self._check_memory_for_all_seeds(settings)
        return RatioEnsemble(self, settings, seeds)

    def run(
        self, group: Sequence[Settings], seeds: Sequence[int], stop: StopSignal
    ) -> list[Curves]:
        """Return the setting's curves over these seeds."""
        (settings,) = group
        return RatioEnsemble(self, settings, seeds).curves_until(settings.points, stop)

    def ratio_function(self, settings: Settings, weights: np.ndarray) -> RatioFunction:
        """Return the ratio that each seed's network gives."""
        recipe = RECIPES[str(settings.recipe)]
        inputs_at = self.task.network_inputs_function(recipe.raw_inputs)

        def ratio_at(*pairs: Any) -> np.ndarray:
            x = inputs_at(*pairs)
            outputs = [_network_outputs(each, recipe.hidden_layers, x) for each in weights]
            ratios, _ = NONLINEARITIES[settings.nonlinearity].apply(np.array(outputs))
            return ratios

        return RatioFunction(ratio_at)

    def limit(self, settings: Settings) -> None:
        """Networks have no known limit."""


class RatioEnsemble(Ensemble):
    """A ratio network, a critic network and an η for each of some seeds of one run."""

    def __init__(self, solver: NeuralSolver, settings: Settings, seeds: Sequence[int]) -> None:
        self.task = task = solver.task
        self.settings = settings
        self.recipe = recipe = RECIPES[str(settings.recipe)]
        self._sampler = solver.sampler
        self._mass = task.mrp.mass(task.gamma)
        self._nonlinearity = NONLINEARITIES[settings.nonlinearity]
        self._slopes_of = _vectorised(settings.method.slopes)
        self._checkpoints_measured = 0
        self._curves: Curves | None = None

        rngs = [sampling.make_rng(seed) for seed in seeds]
        self._rng_states = [sampling.state_of(rng) for rng in rngs]
        # The weights have generators of their own, so that the samples depend on the seed alone.
        weight_rngs = [rng.spawn(1)[0] for rng in rngs]
        inputs = solver.inputs(settings)
        n_inputs = inputs.shape[1]
        self._rows_at_once = min(MAX_ROWS_AT_ONCE, max(1, MAX_NUMBERS_AT_ONCE // n_inputs))

        adam = (recipe.adam or ADAM) if settings.optimizer == "adam" else None

        def networks(output: float) -> Networks:
            initial = [initial_parameters(recipe, n_inputs, output, rng) for rng in weight_rngs]
            return Networks(initial, RELU, adam, settings.device)

        self.eta = np.zeros((len(seeds), 1))
        with serial_torch():
            self._inputs = torch.from_numpy(inputs).to(settings.device)
            self.ratio = networks(self._nonlinearity.inverse(task.mrp.naive_ratio(task.gamma)))
            self.critic = networks(0.0)
            # τ is read from these parameters: a running average, or else the current ones.
            self._reported = self.ratio.flat.clone() if recipe.averaged else self.ratio.flat

    def _inputs_of(self, rows: np.ndarray) -> torch.Tensor:
        index = torch.from_numpy(rows.ravel()).to(self._inputs.device)
        return self._inputs.index_select(0, index).view(*rows.shape, -1)

    def _add_gradients(self, count: int) -> np.ndarray:
        """Add the gradients of `count` new samples to the networks', and return that of η."""
        n_seeds = len(self._rng_states)
        drawn = [self._sampler.draw(rng_state, count).T for rng_state in self._rng_states]
        rows = np.array(drawn, dtype=np.int64)  # [seeds, (data, successor, first), count]
        data_rows = rows[:, 0]
        continues = rows[:, 1] < len(self._mass)
        rows[:, 1] *= continues  # any row will do after a termination

        x = self._inputs_of(rows.reshape(n_seeds, -1))
        z, ratio_activations = self.ratio.forward(x[:, :count].contiguous())
        critic_outputs, critic_activations = self.critic.forward(x)
        ratio, ratio_derivative = self._nonlinearity.apply(z.cpu().numpy())
        f, f_next, f_first = critic_outputs.cpu().numpy().reshape(rows.shape).swapaxes(0, 1)
        sample = Sample(
            ratio=ratio,
            f=f,
            f_next=f_next * continues,
            f_first=f_first,
            eta=self.eta,
            gamma=self.task.gamma,
            lam=self.settings.lam,
            mass=self._mass[data_rows],
            reward=self.task.mrp.rewards[data_rows],
        )
        slopes = self._slopes_of(sample, *self.settings.parameters.values())

        # The objective's derivative by each output. They go to the device as one array.
        derivatives = np.empty((n_seeds, 5, count), dtype=np.float32)
        derivatives[:, 0] = slopes.ratio * ratio_derivative
        derivatives[:, 1] = slopes.f
        derivatives[:, 2] = slopes.f_next * continues
        derivatives[:, 3] = slopes.f_first
        derivatives[:, 4] = slopes.eta
        derivatives /= self.settings.batch_size
        on_device = torch.from_numpy(derivatives).to(x.device)
        self.ratio.backward(on_device[:, 0].contiguous(), ratio_activations)
        self.critic.backward(on_device[:, 1:4].flatten(1).contiguous(), critic_activations)
        return derivatives[:, 4].sum(axis=1, keepdims=True)

    def update(self, stop: StopSignal) -> None:
        settings = self.settings
        recipe = self.recipe
        grad_eta = np.zeros_like(self.eta)
        for begin in range(0, settings.batch_size, self._rows_at_once):
            stop.check()
            grad_eta += self._add_gradients(min(self._rows_at_once, settings.batch_size - begin))
        if settings.ridge:
            self.ratio.add_ridge(settings.ridge)
            self.critic.add_ridge(-recipe.critic_ridge_multiplier * settings.ridge)  # it ascends

        decay = rate_decay(self.step, settings.decay)
        if recipe.annealed:
            decay *= 1 - self.step / settings.steps
        self.ratio.step(-decay * settings.lr)
        self.critic.step(decay * settings.critic_lr)
        self.eta += decay * recipe.eta_multiplier * settings.critic_lr * grad_eta
        if recipe.averaged:
            weight = (AVERAGE_POWER + 1) / (AVERAGE_POWER + 1 + self.step)
            self._reported.lerp_(self.ratio.flat, weight)

    def _outputs(
        self, networks: Networks, parameters: Parameters, rows: np.ndarray, stop: StopSignal
    ) -> np.ndarray:
        """Return the networks' outputs on these rows, as [seeds, rows]."""
        n_seeds = len(self.eta)
        outputs = np.empty((n_seeds, len(rows)))
        if not parameters.weights[-1].any():  # at a naive start, no pass over the data is needed
            outputs[:] = parameters.biases[-1][:, 0, :1].cpu().numpy()
            return outputs
        for part in chunks(np.arange(len(rows)), self._rows_at_once):
            stop.check()
            x = self._inputs_of(rows[part]).expand(n_seeds, -1, -1).contiguous()
            z, _ = networks.forward(x, parameters)
            outputs[:, part] = z.cpu().numpy()
        return outputs

    def _ratios(self, rows: np.ndarray, stop: StopSignal) -> np.ndarray:
        """Return τ on these rows, as [seeds, rows]."""
        outputs = self._outputs(self.ratio, self.ratio.unflatten(self._reported), rows, stop)
        ratios, _ = self._nonlinearity.apply(outputs)
        return ratios

    def _measure(self, stop: StopSignal) -> Curves:
        """Return curves that have one checkpoint, the present one."""
        task = self.task
        weighted_rewards = task.mrp.sampling * task.mrp.rewards
        rewarded = np.flatnonzero(weighted_rewards)
        values = (self._ratios(rewarded, stop) * weighted_rewards[rewarded]).sum(axis=1)
        ratios = self._ratios(task.evaluation_rows, stop)
        errors = np.array(list(map(task.score, ratios, values)))
        critic = self._outputs(self.critic, self.critic.parameters, task.evaluation_rows, stop)
        weights = self.ratio.by_network(self._reported)
        one_checkpoint = [each[:, None] for each in (ratios, errors, values, critic)]
        ratios, errors, values, critic = one_checkpoint
        history = self.settings.history
        return Curves.measured(ratios, errors, values, critic, self.eta, weights, history)

    def advance_to(self, n_checkpoints: int, stop: StopSignal) -> None:
        """Train until the first n checkpoints have been passed, and measure each on the way."""
        for step in self.settings.checkpoints()[self._checkpoints_measured : n_checkpoints]:
            self.train_until(step, stop)
            with serial_torch(), np.errstate(all="ignore"):
                latest = self._measure(stop)
            self._curves = latest if self._curves is None else self._curves.followed_by(latest)
            self._checkpoints_measured += 1

    def curves_until(self, n_checkpoints: int, stop: StopSignal) -> list[Curves]:
        """Return the curves over the first n checkpoints."""
        self.advance_to(n_checkpoints, stop)
        assert self._curves is not None
        return [self._curves]
