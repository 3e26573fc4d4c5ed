"""What a solver measures while it runs, and when a seed counts as diverged."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

DIVERGED_PAST = 1e6  # far above any true ratio that a run could learn


def _is_in_range(ratios: np.ndarray, axis: int | None) -> Any:
    return (ratios.max(axis) <= DIVERGED_PAST) & (ratios.min(axis) >= -DIVERGED_PAST)


@dataclass(frozen=True, eq=False)
class History:
    """What a run had learned at each checkpoint. It is NaN once a seed has diverged."""

    ratio: np.ndarray  # τ, [seeds, T, pairs]
    critic: np.ndarray  # f, [seeds, T, pairs]
    eta: np.ndarray  # η, [seeds, T]

    def __repr__(self) -> str:
        return "<τ, f and η of {} seeds, at {} steps and {} pairs>".format(*self.ratio.shape)


class Curves(NamedTuple):
    """Some seeds of one run. Once a seed has diverged, its error is inf and the rest is NaN."""

    ratio_error: np.ndarray  # [seeds, checkpoints]
    value: np.ndarray  # [seeds, checkpoints]
    ratio: np.ndarray  # [seeds, evaluation rows], at the last checkpoint
    critic: np.ndarray  # the same
    eta: np.ndarray  # [seeds], at the last checkpoint
    weights: np.ndarray  # [seeds, number]: those of the ratio's model, at the last checkpoint
    history: np.ndarray  # [seeds, checkpoints, each row's τ, their f, and η]. Empty if not kept

    @classmethod
    def measured(
        cls,
        ratios: np.ndarray,  # [seeds, checkpoints, evaluation rows]
        errors: np.ndarray,
        values: np.ndarray,
        critics: np.ndarray,  # like `ratios`, but without a history only the last checkpoint's
        etas: np.ndarray,  # [seeds, checkpoints]
        weights: np.ndarray,
        keeps_history: bool,
    ) -> "Curves":
        """Return the curves of these measurements, marked from where each seed first diverges."""
        history = np.empty((*errors.shape, 0))
        if keeps_history:
            history = np.concatenate([ratios, critics, etas[..., None]], axis=-1)
        # These are copies, as a view would keep every checkpoint in memory.
        final = [each[:, -1].astype(np.float64) for each in (ratios, critics, etas)]
        ratio, critic, eta = final
        curves = cls(errors, values, ratio, critic, eta, weights.copy(), history)
        if _is_in_range(ratios, axis=None):  # usually so, and far quicker to see
            return curves
        return curves.diverging_at(~_is_in_range(ratios, axis=-1))

    def measurements(self) -> dict[str, Any]:
        """Return what a `Run` holds of these, by name."""
        measurements = self._asdict() | {"history": None}
        del measurements["weights"]
        if self.history.size:
            ratio, critic = np.split(self.history[..., :-1], 2, axis=-1)
            measurements["history"] = History(ratio, critic, eta=self.history[..., -1])
        return measurements

    def followed_by(self, later: "Curves") -> "Curves":
        """Return these curves with those of the same seeds' next checkpoints."""
        joined = later._replace(
            ratio_error=np.hstack([self.ratio_error, later.ratio_error]),
            value=np.hstack([self.value, later.value]),
            history=np.hstack([self.history, later.history]),
        )
        return joined.diverging_at(np.isinf(joined.ratio_error))

    def diverging_at(self, is_out_of_range: np.ndarray) -> "Curves":
        """Return the curves, marking each seed from its first checkpoint that is out of range."""
        has_diverged = np.logical_or.accumulate(is_out_of_range, axis=1)
        ends_diverged = has_diverged[:, -1]
        return Curves(
            ratio_error=np.where(has_diverged, np.inf, self.ratio_error),
            value=np.where(has_diverged, np.nan, self.value),
            ratio=np.where(ends_diverged[:, None], np.nan, self.ratio),
            critic=np.where(ends_diverged[:, None], np.nan, self.critic),
            eta=np.where(ends_diverged, np.nan, self.eta),
            weights=np.where(ends_diverged[:, None], np.nan, self.weights),
            history=np.where(has_diverged[..., None], np.nan, self.history),
        )
