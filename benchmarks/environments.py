"""Environments that are truly random. Gymnasium's control problems are all deterministic."""

from typing import Any

import gymnasium
import numpy as np

CART_POLE = "CartPoleInGusts-v0"
PENDULUM = "PendulumInGusts-v0"
RESERVOIR = "Reservoir-v0"
GUST_SIZE = 0.25  # a standard deviation, in radians per second


class Gusts(gymnasium.Wrapper):
    """A pole whose angular speed, the last number of its state, gets a random push at each step."""

    def __init__(self, name: str) -> None:
        super().__init__(gymnasium.make(name).unwrapped)

    def step(self, action: Any) -> Any:
        env: Any = self.env
        env.state = np.array(env.state, dtype=float)
        env.state[-1] += GUST_SIZE * env.np_random.normal()
        return env.step(action)


class Reservoir(gymnasium.Env):
    """Released water earns money. The inflow has rare storms, and a flood ends the episode."""

    CAPACITY = 10
    MAX_RELEASE = 3
    STORM_PROBABILITY = 0.05
    FLOOD_COST = 30
    observation_space = gymnasium.spaces.Box(0, np.inf, (2,), np.float64)  # the level and inflow
    action_space = gymnasium.spaces.Box(0, MAX_RELEASE, (1,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._level = self.np_random.uniform(3, 7)
        self._inflow = 1.0
        return np.array([self._level, self._inflow]), {}

    def step(self, action: Any) -> Any:
        rng = self.np_random
        release = np.clip(action[0], 0, min(self.MAX_RELEASE, self._level))
        self._level += self._inflow - release
        storm = rng.exponential(2) * (rng.random() < self.STORM_PROBABILITY)
        self._inflow = 0.6 * self._inflow + rng.exponential(0.3) + storm
        floods = bool(self._level > self.CAPACITY)
        reward = np.sqrt(release) - self.FLOOD_COST * floods
        return np.array([self._level, self._inflow]), reward, floods, False, {}


gymnasium.register(CART_POLE, lambda: Gusts("CartPole-v1"))
gymnasium.register(PENDULUM, lambda: Gusts("Pendulum-v1"))
gymnasium.register(RESERVOIR, Reservoir)
