"""Build the Reacher file and its data card from a seed."""

from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import mujoco
import numpy as np
import torch

from labkit._util import files
from labkit.lessons.baselines import BEHAVIOUR_STDS
from labkit.tasks.reacher import FILE_KIND, FILE_NAME, FORMAT_VERSION, HORIZON, GaussianActor, pack
from tools.reacher_data import reference
from tools.reacher_data.rollouts import ENVIRONMENT, Rollouts, join, roll_out
from tools.reacher_data.td3 import train_actor

TARGET_STD = 0.05
HELD_OUT_STRIDE = 10  # a few steps from many episodes give less sampling error than whole episodes
CARD_TEMPLATE = Path(__file__).with_name("card.md")


@dataclass(frozen=True)
class Plan:
    """How much to train and collect, and how good the result must be."""

    td3_steps: int = 30_000
    logged: int = 1000  # episodes of each behaviour policy
    held_out: int = 2500  # episodes of each behaviour policy
    classifier_episodes: int = 2000  # of each of the three policies
    classifier_batches: int = 6000
    on_policy: int = 5000  # episodes of the target policy
    least_return: float = -5.5  # a mean return below this means that TD3 did not learn the task
    worst_score: float = -5.0  # a reference that scores above this is too poor to measure against


def _held_out_arrays(held_out: Rollouts, ratio: np.ndarray) -> dict[str, np.ndarray]:
    """Return every tenth step of each episode, with an offset that rotates between episodes."""
    episodes = np.arange(len(ratio))[:, None]
    steps = np.broadcast_to(np.arange(HORIZON), ratio.shape)
    is_kept = (episodes + steps) % HELD_OUT_STRIDE == 0
    return {
        "held_out_observations": held_out.observations[:, :HORIZON][is_kept],
        "held_out_actions": held_out.actions[is_kept],
        "held_out_rewards": held_out.rewards[is_kept],
        "held_out_steps": steps[is_kept].astype(np.uint8),
        "held_out_ratio": ratio[is_kept].astype(np.float32),
    }


def _library_versions() -> str:
    return (
        f"Gymnasium {version('gymnasium')}, MuJoCo {mujoco.__version__}, torch {version('torch')}"
    )


def build(folder: Path, seed: int, plan: Plan) -> None:
    """Replace the data file and its card in `folder`.

    If the policy or the reference ratio is not good enough, raise RuntimeError and change nothing.
    """
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)  # faster for networks this small, and the same on any number of cores
    rng = np.random.default_rng(seed)
    target = GaussianActor(train_actor(plan.td3_steps, rng), TARGET_STD)
    behaviours = [replace(target, std=std) for std in BEHAVIOUR_STDS]

    on_policy = roll_out(target, plan.on_policy, rng)
    mean_return = float(on_policy.rewards.sum(axis=1).mean())
    if not mean_return > plan.least_return:  # written so that NaN fails too
        raise RuntimeError(f"the policy returns {mean_return:.2f}, not above {plan.least_return}")

    logged = join([roll_out(policy, plan.logged, rng) for policy in behaviours])
    examples = [roll_out(policy, plan.classifier_episodes, rng) for policy in (target, *behaviours)]
    classifier = reference.fit_classifier(examples, plan.classifier_batches, rng)
    held_out = join([roll_out(policy, plan.held_out, rng) for policy in behaviours])
    held_out_ratio = reference.reference_ratio(classifier, target, held_out)
    on_policy_ratio = reference.reference_ratio(classifier, target, on_policy)
    score = reference.score(held_out_ratio, on_policy_ratio)
    if not score <= plan.worst_score:
        raise RuntimeError(f"the reference scores {score:.2f}, not {plan.worst_score} or lower")

    order = rng.permutation(len(logged.rewards))  # so that the order does not reveal the policy
    held_out_arrays = _held_out_arrays(held_out, held_out_ratio)
    arrays = {
        **pack("actor", target.layers),
        **pack("classifier", classifier),
        "policy_std": TARGET_STD,
        "observations": logged.observations[order],
        "actions": logged.actions[order],
        "rewards": logged.rewards[order],
        "on_policy_rewards": on_policy.rewards.mean(axis=0, dtype=np.float64),
        **held_out_arrays,
    }
    stored_ratio = held_out_arrays["held_out_ratio"]
    card = CARD_TEMPLATE.read_text(encoding="utf-8").format(
        seed=seed,
        plan=plan,
        environment=ENVIRONMENT,
        format_version=FORMAT_VERSION,
        versions=_library_versions(),
        mean_return=mean_return,
        score=score,
        mean_ratio=stored_ratio.mean(dtype=np.float64),
        episodes=len(order),
        rows=len(stored_ratio),
    )
    # The card is replaced only after the data has been written.
    with files.replacing(folder / "README.md") as temporary:
        temporary.write_text(card, encoding="utf-8")
        files.write(folder / FILE_NAME, FILE_KIND, FORMAT_VERSION, arrays)
