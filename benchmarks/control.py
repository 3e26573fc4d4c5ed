"""Control problems: noisy controllers, their logs, and their returns from rollouts.

The defaults of `evaluate` were tuned on TUNED, RANDOM and the problems of locomotion.py. UNSEEN
and HELD_BACK had no part in that, with the exceptions that docs/performance.md gives.
`python -m benchmarks.control` rolls out the policies that returns.json lacks, and adds them.
"""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from scipy import stats

from benchmarks import environments

GAMMA = 0.99
RETURNS_FILE = Path(__file__).with_name("returns.json")
LOGGED_STEPS = 200  # the time limit of a logged episode
PARALLEL_EPISODES = 50  # these advance together, so that the policy is called once a step
RESET_SEEDS_PER_LOG = 100_000  # more than any log's episodes, so that no two logs share a start

ROLLOUT_STEPS = 700  # these hold 99.9% of the discounted weight
ROLLOUTS_PER_BATCH = 200
ROLLOUT_SEEDS = range(9000, 9015)  # one for each batch, and far from the logs' seeds
RELATIVE_STANDARD_ERROR = 0.01  # rollouts stop here, well below the errors that they measure

Policy = Callable[[np.ndarray], np.ndarray]
Episode = dict[str, np.ndarray]


def _roll_out(envs: list[gymnasium.Env], policy: Policy, first_seed: int) -> list[Episode]:
    """Return one episode from each environment."""
    episodes: list[dict[str, list[Any]]] = []
    for i, env in enumerate(envs):
        observation, _ = env.reset(seed=first_seed + i)
        episodes.append(defaultdict(list, observations=[observation]))

    running = list(range(len(envs)))
    while running:
        observations = np.array([episodes[i]["observations"][-1] for i in running])
        still_running = []
        for i, action in zip(running, policy(observations), strict=True):
            observation, reward, terminated, truncated, _ = envs[i].step(action)
            episodes[i]["observations"].append(observation)
            episodes[i]["actions"].append(action)
            episodes[i]["rewards"].append(reward)
            episodes[i]["terminations"].append(terminated)
            episodes[i]["truncations"].append(truncated)
            if not (terminated or truncated):
                still_running.append(i)
        running = still_running
    return [_as_arrays(episode) for episode in episodes]


def _as_arrays(episode: dict[str, list[Any]]) -> Episode:
    return {name: np.array(column) for name, column in episode.items()}


class Problem(NamedTuple):
    """An environment and a controller. Every policy is the controller with some noise.

    The noise is ε on discrete actions, and a standard deviation on continuous ones.
    """

    environment: str
    controller: Policy
    behaviour_noise: float
    noises: tuple[float, ...]  # of the target policies

    def policy(self, noise: float, seed: Any = 0) -> Policy:
        """Return the controller with this much noise."""
        rng = np.random.default_rng(seed)
        action_space = gymnasium.make(self.environment).action_space
        n_actions = getattr(action_space, "n", None)

        def act(observations: np.ndarray) -> np.ndarray:
            actions = self.controller(np.asarray(observations, dtype=float))
            if n_actions is None:
                return actions + noise * rng.standard_normal(actions.shape)
            explores = rng.random(len(actions)) < noise
            random_actions = rng.integers(n_actions, size=len(actions))
            return np.where(explores, random_actions, actions)

        return act

    def episodes(self, noise: float, count: int, steps: int, seed: int) -> list[Episode]:
        """Return `count` episodes of the policy with this noise, each of at most `steps` steps."""
        envs = [
            gymnasium.make(self.environment, max_episode_steps=steps)
            for _ in range(PARALLEL_EPISODES)
        ]
        policy = self.policy(noise, seed=[seed, 1])
        episodes: list[Episode] = []
        while len(episodes) < count:
            n_missing = count - len(episodes)
            first_seed = RESET_SEEDS_PER_LOG * seed + len(episodes)
            episodes += _roll_out(envs[:n_missing], policy, first_seed)
        return episodes

    def log(self, seed: int, count: int = 200) -> list[Episode]:
        """Return `count` episodes of the behaviour policy."""
        return self.episodes(self.behaviour_noise, count, LOGGED_STEPS, seed)

    def truth(self, noise: float) -> tuple[float, float]:
        """Return a policy's mean return and its standard error, from 200 to 3,000 rollouts."""
        returns = []
        for seed in ROLLOUT_SEEDS:
            for episode in self.episodes(noise, ROLLOUTS_PER_BATCH, ROLLOUT_STEPS, seed):
                rewards = episode["rewards"]
                discounts = GAMMA ** np.arange(len(rewards))
                returns.append(rewards @ discounts)
            if stats.sem(returns) < RELATIVE_STANDARD_ERROR * abs(np.mean(returns)):
                break
        return float(np.mean(returns)), float(stats.sem(returns))


def true_return(name: str, noise: Any) -> float:
    """Return the stored mean return of the named problem's policy with this noise."""
    stored = json.loads(RETURNS_FILE.read_text())
    mean, _ = stored[f"{name} {noise}"]
    return float(mean)


def cart_pole_controller(observations: np.ndarray) -> np.ndarray:
    """Push the cart to the side where the pole is falling."""
    push_right = observations @ [0.03, 0.1, 1, 0.3] > 0
    return np.where(push_right, 1, 0)


def pendulum_controller(observations: np.ndarray) -> np.ndarray:
    """Add energy until the pendulum swings up, and balance it near the top."""
    cos, sin, velocity = observations.T
    missing_energy = 15 * (1 - cos) - velocity**2 / 2
    direction = np.sign(velocity + 1e-9)  # never 0, so that a pendulum at rest starts to move
    swing_torque = 2 * direction * np.tanh(missing_energy)
    balance_torque = -10 * np.arctan2(sin, cos) - 2 * velocity
    near_top = cos > 0.85
    torque = np.where(near_top, balance_torque, swing_torque)
    return np.clip(torque, -2, 2)[:, None]


def mountain_car_controller(observations: np.ndarray) -> np.ndarray:
    """Accelerate in the direction in which the car is moving."""
    velocity = observations[:, 1]
    return np.where(velocity > 0, 2, 0)


def inverted_pendulum_controller(observations: np.ndarray) -> np.ndarray:
    """Balance the pole with linear feedback."""
    gains = np.array([[0.3], [5], [0.5], [0.7]])
    return np.clip(observations @ gains, -3, 3)


def acrobot_controller(observations: np.ndarray) -> np.ndarray:
    """Apply torque in the direction in which the second joint is turning."""
    velocity = observations[:, 5]
    return np.where(velocity > 0, 2, 0)


def reacher_controller(observations: np.ndarray) -> np.ndarray:
    """Pull the fingertip to the goal through the transposed Jacobian, with damping."""
    shoulder = np.arctan2(observations[:, 2], observations[:, 0])
    elbow = np.arctan2(observations[:, 3], observations[:, 1])
    link_angles = np.column_stack([shoulder, shoulder + elbow])
    velocities = observations[:, 6:8]
    error_x = observations[:, 8:9]
    error_y = observations[:, 9:10]
    link_moments = np.cos(link_angles) * error_y - np.sin(link_angles) * error_x
    links_to_joints = np.array([[1, 0], [1, 1]])  # the shoulder turns both links
    torques = -1.5 * link_moments @ links_to_joints - 0.03 * velocities
    return np.clip(torques, -1, 1)


def walker_controller(observations: np.ndarray) -> np.ndarray:
    """Hold Walker2d's six joints straight."""
    angles = observations[:, 2:8]
    velocities = observations[:, 11:17]
    return np.clip(-angles - 0.03 * velocities, -1, 1)


def continuous_car_controller(observations: np.ndarray) -> np.ndarray:
    """Push the car in the direction in which it is moving."""
    return np.where(observations[:, 1:] > 0, 0.7, -0.7)


def swimmer_controller(observations: np.ndarray) -> np.ndarray:
    """Make each joint follow the other's angle, so that a wave travels along the body."""
    front, rear = observations[:, 1:3].T
    return np.tanh(np.column_stack([-3 * rear - front, 3 * front - rear]))


def reservoir_controller(observations: np.ndarray) -> np.ndarray:
    """Release more water when the level is high, or when much is flowing in."""
    level, inflow = observations.T
    return np.clip(0.3 * (level - 5) + inflow, 0, 3)[:, None]


TUNED = {
    "CartPole": Problem(
        "CartPole-v1", cart_pole_controller, behaviour_noise=0.7, noises=(0.2, 0.6, 0.8)
    ),
    "Pendulum": Problem(
        "Pendulum-v1", pendulum_controller, behaviour_noise=1.0, noises=(0.2, 0.6, 1.3)
    ),
    "MountainCar": Problem(
        "MountainCar-v0", mountain_car_controller, behaviour_noise=0.3, noises=(0.05, 0.2, 0.5)
    ),
    "InvertedPendulum": Problem(
        "InvertedPendulum-v5",
        inverted_pendulum_controller,
        behaviour_noise=1.0,
        noises=(0.3, 0.8, 1.2),
    ),
}
UNSEEN = {
    "Acrobot": Problem(
        "Acrobot-v1", acrobot_controller, behaviour_noise=0.4, noises=(0.1, 0.3, 0.6)
    ),
    "Reacher": Problem(
        "Reacher-v5", reacher_controller, behaviour_noise=0.2, noises=(0.05, 0.15, 0.3)
    ),
    "Walker2d": Problem(
        "Walker2d-v5", walker_controller, behaviour_noise=0.3, noises=(0.15, 0.25, 0.45)
    ),
}
RANDOM = {
    "CartPole in gusts": Problem(
        environments.CART_POLE, cart_pole_controller, behaviour_noise=0.5, noises=(0.1, 0.4, 0.7)
    ),
    "Pendulum in gusts": Problem(
        environments.PENDULUM, pendulum_controller, behaviour_noise=1.0, noises=(0.2, 0.6, 1.3)
    ),
}
HELD_BACK = {
    "Swimmer": Problem(
        "Swimmer-v5", swimmer_controller, behaviour_noise=0.6, noises=(0.1, 0.4, 0.9)
    ),
    "MountainCarContinuous": Problem(
        "MountainCarContinuous-v0",
        continuous_car_controller,
        behaviour_noise=0.6,
        noises=(0.1, 0.4, 0.8),
    ),
    "Reservoir": Problem(
        environments.RESERVOIR, reservoir_controller, behaviour_noise=0.8, noises=(0.1, 0.5, 1.1)
    ),
}


def write_returns() -> None:
    """Roll out each target policy that has no stored return, and store it with its error."""
    returns = json.loads(RETURNS_FILE.read_text())
    for name, problem in (TUNED | UNSEEN | RANDOM | HELD_BACK).items():
        for noise in problem.noises:
            if f"{name} {noise}" not in returns:
                returns[f"{name} {noise}"] = np.round(problem.truth(noise), 3).tolist()
    RETURNS_FILE.write_text(json.dumps(returns, indent=1) + "\n")


if __name__ == "__main__":
    write_returns()
