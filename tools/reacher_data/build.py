"""Build the Reacher file and its data card."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from labkit._util import files
from labkit.tasks.features.maps import Pairs
from labkit.tasks.reacher import HORIZON, GaussianActor
from labkit.tasks.reacher.dataset import FILE_KIND, FILE_NAME, FORMAT_VERSION
from labkit.tasks.reacher.networks import NOISES, Layers, pack, state_logits, unpack
from labkit.tasks.reacher.reference import BEHAVIOUR_NOISES, Noises, ratio
from tools.reacher_data.held_out import GAMMAS, choose_rows
from tools.reacher_data.inverse_model import fit_inverse_model
from tools.reacher_data.reference import fit_classifier, roll_out_each, score
from tools.reacher_data.rollouts import ENVIRONMENT, Rollouts, join, pairs_of, roll_out, take
from tools.reacher_data.td3 import train_actor

CARD_TEMPLATE = Path(__file__).with_name("card.md")
SHARES = (1 / 4, 1 / 2, 1)  # of the classifier's data and training, to show that it has converged


@dataclass(frozen=True)
class Plan:
    """How much to train and collect, and how good the result must be."""

    td3_steps: int = 30_000
    logged: int = 1000  # episodes of each behaviour policy
    inverse_model_batches: int = 8000
    classifier_episodes: int = 100_000  # of each of the three policies
    classifier_batches: int = 32_000
    test_episodes: int = 50_000  # of each of the three policies
    held_out_rows: int = 25_000
    least_return: float = -5.5  # a mean return below this means that TD3 did not learn the task
    worst_score: float = -12.0  # at γ = 1. A reference above this is too blurred to measure against


def new_log(plan: Plan, rng: np.random.Generator) -> tuple[Layers, Rollouts]:
    """Return a newly trained actor, and episodes of the behaviour policies in random order."""
    actor = train_actor(plan.td3_steps, rng)
    policies = [GaussianActor(actor, noise) for noise in BEHAVIOUR_NOISES]
    logged = join([roll_out(policy, plan.logged, rng) for policy in policies])
    order = rng.permutation(len(logged.rewards))
    return actor, Rollouts(*(array[order] for array in logged))


def stored_log(folder: Path) -> tuple[Layers, Rollouts]:
    """Return the actor and the logged episodes of the file in this folder."""
    arrays = files.read(folder / FILE_NAME, FILE_KIND, FORMAT_VERSION)
    return unpack("actor", arrays), Rollouts(*(arrays[name] for name in Rollouts._fields))


def _noise_of_each_episode(logged: Pairs) -> np.ndarray:
    """Return which behaviour policy made each episode. A hundred residuals leave no doubt."""
    residuals = (logged.actions - logged.means).reshape(len(logged.steps) // HORIZON, -1)
    gaps = np.log(residuals.std(axis=1, keepdims=True) / BEHAVIOUR_NOISES)
    return np.array(BEHAVIOUR_NOISES)[abs(gaps).argmin(axis=1)]


def _fit_classifiers(policy: GaussianActor, plan: Plan, rng: np.random.Generator) -> list[Layers]:
    """Return a classifier for each of `SHARES`, and then a full one from episodes of its own."""
    classifiers = []
    for shares in (SHARES, [1]):
        examples = pairs_of(roll_out_each(policy, plan.classifier_episodes, rng), policy)
        for share in shares:
            batches = round(share * plan.classifier_batches)
            classifiers.append(fit_classifier(examples, share, batches, rng))
    return classifiers


def _ratios(logits: np.ndarray, test: Pairs, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the usual task's reference on the behaviour policies' steps, and on the target's."""
    on_target, *on_behaviours = np.split(ratio(logits, test, Noises(), gamma), len(NOISES))
    return np.concatenate(on_behaviours), on_target


def _scores(logits: np.ndarray, test: Pairs) -> list[float]:
    return [score(*_ratios(logits, test, gamma), gamma) for gamma in GAMMAS]


def _distances(logits: np.ndarray, other_logits: np.ndarray, test: Pairs) -> list[float]:
    """Return, at each γ, the other classifier's ratio error ÷ naive against the first."""
    distances = []
    for gamma in GAMMAS:
        first, _ = _ratios(logits, test, gamma)
        other, _ = _ratios(other_logits, test, gamma)
        distances.append(np.mean((other - first) ** 2) / np.mean((1 - first) ** 2))
    return distances


def _held_out_arrays(
    test: Pairs,
    per_step: Mapping[str, np.ndarray],
    n_rows: int,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return the chosen rows of the test episodes. `per_step` has more arrays of one row a step."""
    steps_per_policy = len(test.steps) // len(NOISES)
    noise = np.repeat(NOISES, steps_per_policy)
    candidates = np.flatnonzero(np.isin(noise, BEHAVIOUR_NOISES))
    chosen, weights = choose_rows(
        take(test, candidates), noise[candidates], per_step["logits"][candidates], n_rows, rng
    )
    columns = {"observations": test.observations, "actions": test.actions, "steps": test.steps}
    columns |= {"noise": noise, **per_step}
    arrays = {f"held_out_{name}": column[candidates[chosen]] for name, column in columns.items()}
    return arrays | {"held_out_weights": weights.astype(np.float32)}


def _table_row(label: str, figures: list[float], digits: int) -> str:
    cells = [f"{figure:.{digits}f}".replace("-", "−") for figure in figures]
    return f"| {' | '.join([label, *cells])} |"


def _score_table(plan: Plan, scores: list[list[float]], distances: list[float]) -> str:
    labels = [
        f"{share * plan.classifier_episodes:,.0f} episodes, "
        f"{share * plan.classifier_batches:,.0f} batches"
        for share in SHARES
    ]
    labels[-1] += ": **the reference**"
    labels.append("the same again, from other episodes and another seed")
    rows = [
        _table_row(f"score after {label}", row, 1)
        for label, row in zip(labels, scores, strict=True)
    ]
    floor = _table_row("**the floor**: the second fit's ratio error ÷ naive", distances, 3)
    return "\n".join([*rows, floor])


def build(folder: Path, seed: int, plan: Plan, keep_log: bool = True) -> None:
    """Replace the data file and its card in `folder`.

    If the policy or the reference ratio is not good enough, raise RuntimeError and change nothing.
    """
    torch.set_num_threads(1)  # faster for networks this small, and the same on any number of cores
    log_rng, inverse_model_rng, rng = np.random.default_rng(seed).spawn(3)
    actor, logged = stored_log(folder) if keep_log else new_log(plan, log_rng)
    policy = GaussianActor(actor, NOISES[0])
    logged_pairs = pairs_of(logged, policy)
    inverse_model = fit_inverse_model(logged_pairs, plan.inverse_model_batches, inverse_model_rng)

    test_episodes = roll_out_each(policy, plan.test_episodes, rng)
    rewards = test_episodes.rewards.reshape(len(NOISES), -1, HORIZON)
    on_policy_rewards = rewards.mean(axis=1, dtype=float)
    mean_return = on_policy_rewards[0].sum()
    if not mean_return > plan.least_return:  # written so that NaN fails too
        raise RuntimeError(f"the policy returns {mean_return:.2f}, not above {plan.least_return}")

    classifiers = _fit_classifiers(policy, plan, rng)
    test = pairs_of(test_episodes, policy)
    all_logits = [state_logits(classifier, test) for classifier in classifiers]
    scores = [_scores(logits, test) for logits in all_logits]
    *_, logits, second_logits = all_logits
    undiscounted_score = scores[-2][-1]
    if not undiscounted_score <= plan.worst_score:
        raise RuntimeError(
            f"the reference scores {undiscounted_score:.2f}, not {plan.worst_score} or lower"
        )

    per_step = {"rewards": rewards.ravel(), "logits": logits, "second_logits": second_logits}
    arrays = {
        **pack("actor", actor),
        **pack("inverse_model", inverse_model),
        **pack("classifier", classifiers[-2]),
        **logged._asdict(),
        "noise": _noise_of_each_episode(logged_pairs),
        "on_policy_rewards": on_policy_rewards,
        **_held_out_arrays(test, per_step, plan.held_out_rows, rng),
    }
    card = CARD_TEMPLATE.read_text(encoding="utf-8").format(
        seed=seed,
        plan=plan,
        environment=ENVIRONMENT,
        format_version=FORMAT_VERSION,
        versions=", ".join(f"{name} {version(name)}" for name in ("gymnasium", "mujoco", "torch")),
        mean_return=f"{mean_return:.2f}".replace("-", "−"),
        score_table=_score_table(plan, scores, _distances(logits, second_logits, test)),
        episodes=len(logged.rewards),
    )
    folder.mkdir(parents=True, exist_ok=True)
    # The card is replaced only after the data has been written.
    with files.replacing(folder / "README.md") as temporary:
        temporary.write_text(card, encoding="utf-8")
        files.write(folder / FILE_NAME, FILE_KIND, FORMAT_VERSION, arrays)
