"""What a solver measures while it runs, and when a seed counts as diverged."""

from typing import Any, NamedTuple

import numpy as np

DIVERGED_PAST = 1e6  # far above any true ratio that a run could learn


def _is_in_range(ratios: np.ndarray, axis: int | None) -> Any:
    return (ratios.max(axis) <= DIVERGED_PAST) & (ratios.min(axis) >= -DIVERGED_PAST)


class Curves(NamedTuple):
    """Some seeds of one run. Once a seed has diverged, its error is inf and the rest is NaN."""

    ratio_error: np.ndarray  # [seeds, checkpoints]
    value: np.ndarray  # [seeds, checkpoints]
    ratio: np.ndarray  # [seeds, evaluation rows], at the last checkpoint
    critic: np.ndarray  # the same
    eta: np.ndarray  # [seeds], at the last checkpoint
    weights: np.ndarray  # [seeds, number]: those of the ratio's model, at the last checkpoint

    @classmethod
    def measured(
        cls,
        ratios: np.ndarray,  # [seeds, checkpoints, evaluation rows]
        errors: np.ndarray,
        values: np.ndarray,
        critic: np.ndarray,
        eta: np.ndarray,
        weights: np.ndarray,
    ) -> "Curves":
        """Return the curves of these measurements, marked from where each seed first diverges."""
        final = [np.array(each, np.float64) for each in (ratios[:, -1], critic, eta)]
        curves = cls(errors, values, *final, weights.copy())  # a view would keep every checkpoint
        if _is_in_range(ratios, axis=None):  # usually so, and far quicker to see
            return curves
        return curves.diverging_at(~_is_in_range(ratios, axis=-1))

    def measurements(self) -> dict[str, Any]:
        """Return the arrays that a `Run` holds, by name."""
        return {name: array for name, array in self._asdict().items() if name != "weights"}

    def followed_by(self, later: "Curves") -> "Curves":
        """Return these curves with those of the same seeds' next checkpoints."""
        errors = np.hstack([self.ratio_error, later.ratio_error])
        values = np.hstack([self.value, later.value])
        return later._replace(ratio_error=errors, value=values).diverging_at(np.isinf(errors))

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
        )
