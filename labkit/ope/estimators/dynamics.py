"""A model of the world, fitted to a continuous log. It knows nothing of the target policy or of γ.

docs/estimates.md describes the recipe, under "The dynamics model". This module needs torch.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from labkit import defaults
from labkit.ope.estimators.dynamics_network import DynamicsNetwork, Examples, predict
from labkit.ope.estimators.dynamics_noise import Residuals, nearest
from labkit.ope.estimators.interface import LoggedTransitions
from labkit.ope.estimators.training import train_all
from labkit.ope.logs.arrays import flatten_rows, is_whole
from labkit.tasks.features.scales import encode_actions, mean_and_std

N_NETWORKS = 2  # the fewest that can disagree
MAX_TRAINING_NUMBERS = 10_000_000  # of the states; a larger log is sampled, which limits the memory
HELD_OUT_SHARE = 0.1
MAX_HELD_OUT_ROWS = 5000
MAX_RESIDUALS = 20_000
MAX_FALLBACK_STATES = 5000
# On deterministic systems, the residuals' variance is up to about this many times the variance
# between the networks. On random ones it is hundreds of times that.
ERROR_PER_DISAGREEMENT = 3


class Standardiser:
    """Turns columns into standard scores, and back. A constant column becomes zeros."""

    def __init__(self, columns: np.ndarray) -> None:
        self._mean, self._std = mean_and_std(columns)
        self._scale = np.where(np.isfinite(self._std), self._std, 0)

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        return ((columns - self._mean) / self._std).astype(np.float32)

    def undo(self, scores: np.ndarray) -> np.ndarray:
        return self._mean + self._scale * scores


class Step(NamedTuple):
    """One step of n paths in the model."""

    next_states: np.ndarray  # [n, state size], if the path goes on
    rewards: np.ndarray  # [n], expected
    termination: np.ndarray  # [n], a probability
    is_clipped: np.ndarray  # [n]: whether the state had to be moved back into the logged range


def _describe_states(transitions: LoggedTransitions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each entry's lowest and highest logged value, and whether it is always whole."""
    lows, highs, are_whole = [], [], []
    for name in ("observations", "next_observations", "first_observations"):
        states = flatten_rows(getattr(transitions, name))
        lows.append(states.min(axis=0))
        highs.append(states.max(axis=0))
        are_whole.append([is_whole(column) for column in states.T])
    return np.min(lows, axis=0), np.max(highs, axis=0), np.all(are_whole, axis=0)


class DynamicsModel:
    """Networks from (s, a) to the change of state, the reward and the chance of termination."""

    def __init__(self, transitions: LoggedTransitions) -> None:
        self._action_ids = transitions.action_ids
        self._horizon = transitions.horizon
        self._lowest, self._highest, self._is_whole = _describe_states(transitions)

        rng = np.random.default_rng([transitions.seed, 1])  # the Q networks use the plain seed
        n_rows = MAX_TRAINING_NUMBERS // len(self._lowest)
        examples = self._examples(transitions, rng.permutation(len(transitions.step))[:n_rows])
        n_held_out = min(round(HELD_OUT_SHARE * len(examples.rewards)), MAX_HELD_OUT_ROWS)
        held_out = examples.take(slice(n_held_out))
        training = examples.take(slice(n_held_out, None))

        recipe = defaults.DYNAMICS_MODEL
        n_steps = recipe.epochs * len(training.rewards) // recipe.batch_size
        n_steps = min(max(n_steps, recipe.min_steps), recipe.max_steps)
        networks = [
            DynamicsNetwork(training, held_out, n_steps, each) for each in rng.spawn(N_NETWORKS)
        ]
        train_all(networks, n_steps, "fitting a dynamics model", transitions.progress)
        self._networks = [network.best_layers for network in networks]
        self.random_share = self._random_share(held_out.take(held_out.continues > 0))
        sample = examples.take(np.flatnonzero(examples.continues)[:MAX_RESIDUALS])
        self._residuals = Residuals(sample.inputs, self._errors(sample).mean(axis=0))

    def _raw_inputs(self, states: np.ndarray, t: np.ndarray, actions: np.ndarray) -> np.ndarray:
        steps = [t] if self._horizon else []
        return np.column_stack([states, *steps, encode_actions(actions, self._action_ids)])

    def _examples(self, transitions: LoggedTransitions, rows: np.ndarray) -> Examples:
        """Measure the scales on these rows, and return them standardised."""
        states = flatten_rows(transitions.observations[rows]).astype(float)
        t = transitions.step[rows]
        continues = ~transitions.terminals[rows]
        terminates = ~continues & (t + 1 != transitions.horizon)
        inputs = self._raw_inputs(states, t, transitions.action_rows[rows])
        changes = flatten_rows(transitions.next_observations[rows]) - states

        # A network would underestimate a rare reward at the end, so that is paid separately.
        rewards = transitions.rewards[rows]
        self._can_terminate = bool(terminates.any())
        self._final_bonus = 0.0
        if self._can_terminate:
            self._final_bonus = rewards[terminates].mean() - rewards[continues].mean()
        ordinary_rewards = (rewards - self._final_bonus * terminates)[:, None]

        self._reward_range = (ordinary_rewards.min(), ordinary_rewards.max())
        self._fallback_states = states[:MAX_FALLBACK_STATES].copy()
        self._state_scale = Standardiser(states)
        self._fallback_scores = self._state_scale(self._fallback_states)
        self._input_scale = Standardiser(inputs)
        self._change_scale = Standardiser(changes[continues])
        self._reward_scale = Standardiser(ordinary_rewards)
        self._typical_change = np.sqrt(np.mean(changes[continues] ** 2, axis=0))
        return Examples(
            inputs=self._input_scale(inputs),
            changes=self._change_scale(changes) * continues[:, None],
            rewards=self._reward_scale(ordinary_rewards)[:, 0],
            continues=continues.astype(np.float32),
            terminates=terminates.astype(np.float32),
        )

    def _errors(self, examples: Examples) -> np.ndarray:
        """Return each network's errors in s′ − s, in units of the predicted standard deviation."""
        changes, log_stds, _, _ = predict(self._networks, examples.inputs)
        return (examples.changes - changes) / np.exp(log_stds).mean(axis=0)

    def _random_share(self, held_out: Examples) -> np.ndarray:
        """Return how much of the residuals' variance is randomness, for each entry of the state.

        A residual is the world's randomness plus the model's error. The networks share the first,
        and differ by about the second.
        """
        errors = self._errors(held_out)
        model_variance = ERROR_PER_DISAGREEMENT * errors.var(axis=0, ddof=1).mean(axis=0)
        variance = np.maximum(errors.mean(axis=0).var(axis=0), np.finfo(np.float32).tiny)
        return 1 - np.minimum(model_variance, variance) / variance

    def _nearest_logged(self, states: np.ndarray) -> np.ndarray:
        return self._fallback_states[nearest(self._state_scale(states), self._fallback_scores)]

    def step(
        self,
        states: np.ndarray,
        t: int,
        actions: np.ndarray,
        mixtures: np.ndarray,
        noise_shares: np.ndarray,
        rng: np.random.Generator,
    ) -> Step:
        """Move n paths one step.

        mixtures: each network's weight in each path's prediction, [networks, n].
        noise_shares: how much of the residuals' variance each path gets, [n, state size].
        """
        inputs = self._input_scale(self._raw_inputs(states, np.full(len(states), t), actions))
        changes, log_stds, rewards, logits = predict(self._networks, inputs)

        def mix(predictions: np.ndarray) -> np.ndarray:
            return np.einsum("kn,kn...->n...", mixtures, predictions)

        residuals = self._residuals.draw(inputs, rng)
        noise = np.sqrt(noise_shares) * mix(np.exp(log_stds)) * residuals
        unclipped = states + self._change_scale.undo(mix(changes) + noise)
        unclipped[:, self._is_whole] = unclipped[:, self._is_whole].round()
        next_states = np.clip(unclipped, self._lowest, self._highest)
        is_clipped = (abs(unclipped - next_states) > self._typical_change / 2).any(axis=1)
        # Outside the log a network may predict anything, and a path could run away for ever.
        if is_clipped.any():
            next_states[is_clipped] = self._nearest_logged(next_states[is_clipped])

        # At the horizon the log shows no terminations, so any final reward was learned as a reward.
        can_terminate = self._can_terminate and t + 1 != self._horizon
        termination = special.expit(mix(logits).astype(float)) * can_terminate
        ordinary_rewards = np.clip(self._reward_scale.undo(mix(rewards)), *self._reward_range)
        expected_rewards = ordinary_rewards + self._final_bonus * termination
        return Step(next_states, expected_rewards, termination, is_clipped)
