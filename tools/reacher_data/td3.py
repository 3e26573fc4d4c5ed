"""TD3 (Fujimoto et al., 2018) on Reacher. Its actor gives the target policy's mean action."""

import copy

import gymnasium
import numpy as np
import torch
from torch import nn
from tqdm import trange

from labkit.tasks.reacher.arm import ACTION_SIZE, STATE_SIZE
from labkit.tasks.reacher.networks import Layers
from tools.reacher_data.networks import make_mlp, numpy_layers
from tools.reacher_data.rollouts import ENVIRONMENT

WIDTHS = (128, 128)
BATCH_SIZE = 256
LEARNING_RATE = 1e-3
DISCOUNT = 0.98
TARGET_UPDATE_RATE = 0.005  # how far the target networks move towards the online ones
POLICY_DELAY = 2  # critic updates for each actor update
WARM_UP_STEPS = 1000  # with random actions and no updates
EXPLORATION_STD = 0.1
SMOOTHING_STD = 0.2  # of the noise on the next action, in target policy smoothing
SMOOTHING_CLIP = 0.5

PAIR_SIZE = STATE_SIZE + ACTION_SIZE
# A row of the replay buffer holds a state-action pair, its reward and the next state.
ROW_SIZES = [PAIR_SIZE, 1, STATE_SIZE]


class TD3:
    """An actor and two critics, with their target networks and optimisers."""

    def __init__(self) -> None:
        self.actor = make_mlp(STATE_SIZE, WIDTHS, ACTION_SIZE, nn.ReLU).append(nn.Tanh())
        self.critics = nn.ModuleList(make_mlp(PAIR_SIZE, WIDTHS, 1, nn.ReLU) for _ in range(2))
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.actor_optimiser = torch.optim.Adam(self.actor.parameters(), LEARNING_RATE, fused=True)
        self.critic_optimiser = torch.optim.Adam(
            self.critics.parameters(), LEARNING_RATE, fused=True
        )

    def explore(self, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the actor's action, with exploration noise."""
        mean = self.actor(torch.tensor(state, dtype=torch.float32)).detach().numpy()
        noise = rng.normal(0, EXPLORATION_STD, ACTION_SIZE)
        return np.clip(mean + noise, -1, 1)

    def update_critics(self, batch: torch.Tensor) -> None:
        pairs, rewards, next_states = batch.split(ROW_SIZES, dim=1)
        noise = SMOOTHING_STD * torch.randn(BATCH_SIZE, ACTION_SIZE)
        noise = noise.clamp(-SMOOTHING_CLIP, SMOOTHING_CLIP)
        next_actions = (self.target_actor(next_states) + noise).clamp(-1, 1)
        next_pairs = torch.cat([next_states, next_actions], dim=1)
        next_q_values = [critic(next_pairs) for critic in self.target_critics]
        # Reacher never terminates, so every row bootstraps.
        td_target = rewards + DISCOUNT * torch.minimum(*next_q_values)
        losses = [(critic(pairs) - td_target).square().mean() for critic in self.critics]
        self.critic_optimiser.zero_grad()
        torch.stack(losses).sum().backward()
        self.critic_optimiser.step()

    def update_actor(self, batch: torch.Tensor) -> None:
        states = batch[:, :STATE_SIZE]
        pairs = torch.cat([states, self.actor(states)], dim=1)
        loss = -self.critics[0](pairs).mean()
        self.actor_optimiser.zero_grad()
        loss.backward()
        self.actor_optimiser.step()

    def update_targets(self) -> None:
        targets = [*self.target_actor.parameters(), *self.target_critics.parameters()]
        onlines = [*self.actor.parameters(), *self.critics.parameters()]
        for target, online in zip(targets, onlines, strict=True):
            target.lerp_(online.detach(), TARGET_UPDATE_RATE)


def train_actor(steps: int, rng: np.random.Generator) -> Layers:
    """Train for this many steps of the environment, and return the actor's layers."""
    torch.manual_seed(int(rng.integers(2**31)))
    agent = TD3()
    replay_buffer = np.zeros((steps, sum(ROW_SIZES)), dtype=np.float32)
    with gymnasium.make(ENVIRONMENT) as env:
        state, _ = env.reset(seed=int(rng.integers(2**31)))
        for step in trange(steps, desc="training TD3"):
            warming_up = step < WARM_UP_STEPS
            action = rng.uniform(-1, 1, ACTION_SIZE) if warming_up else agent.explore(state, rng)
            next_state, reward, _, truncated, _ = env.step(action)
            replay_buffer[step] = np.concatenate([state, action, [float(reward)], next_state])
            state = next_state
            if truncated:
                state, _ = env.reset()
            if warming_up:
                continue

            rows = rng.integers(step + 1, size=BATCH_SIZE)
            batch = torch.from_numpy(replay_buffer[rows])
            agent.update_critics(batch)
            if step % POLICY_DELAY == 0:
                agent.update_actor(batch)
                agent.update_targets()
    return numpy_layers(agent.actor)
