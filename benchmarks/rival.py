"""Reacher's stored networks against a larger set of linear features, given the same samples."""

from dataclasses import replace
from typing import Any

import numpy as np
from labkit.features.arm import CORRECTION_WIDTHS, FLOOR
from labkit.tasks.designs import WHITENED

import labkit as lk
from benchmarks.measure import row
from labkit.features import basis
from labkit.features.maps import Family, Pairs, whitened

PEAKS, RESIDUAL_WIDTHS = (0, 1, 2, 4, 8, 14, 24, 49), np.array([1, 1.4, 3])


def products(pairs: Pairs) -> np.ndarray:
    """Every product of a hat over the step, a bump in the policy's mean and one in the residual."""
    when = np.column_stack([np.interp(pairs.steps, PEAKS, hat) for hat in np.eye(len(PEAKS))])
    calm = basis.bumps(pairs.means, CORRECTION_WIDTHS) * (pairs.steps > 0)[:, None]
    near = basis.bumps((pairs.actions - pairs.means) / lk.reacher().policy.std, RESIDUAL_WIDTHS)
    near[pairs.drawn] = RESIDUAL_WIDTHS**2 / (RESIDUAL_WIDTHS**2 + 1)
    return basis.crossed(basis.crossed(when, np.c_[np.ones(len(calm)), calm]), near)


def figures(run: Any) -> tuple[float, float]:
    ratio, value = np.median([run.scores("final"), run.value_error[:, -1]], axis=1)
    return ratio / run.truth.naive_error, 100 * value


def main() -> None:
    designs = lk.reacher().designs
    features = whitened(products, designs.rows.sample, "linear", FLOOR)
    designs = replace(designs, families={"linear": Family(lambda: features, WHITENED)}, _kept={})
    for gamma in (0.9, 1):
        task = lk.reacher(gamma)
        task.designs = designs
        (networks,) = lk.reproduce.stored().select(
            gamma=gamma, method="gradientdice", recipe="default"
        )
        same = {name: networks.settings[name] for name in ("steps", "batch_size", "seeds")}
        rates = [2.0**-power for power in range(4, 9)]
        sampled = lk.sweep(
            task, "gradientdice", "linear", lr=rates, points=2, progress=False, **same
        )
        limit = lk.solve(task, "linear")
        at_limit = (
            limit.ratio_error / task.naive_error,
            100 * abs(limit.value / task.true_value - 1),
        )
        columns = figures(networks), figures(sampled.best("final")), at_limit
        names = (("ratio error ÷ naive", ""), ("value error", "%"))
        for (what, unit), ours, learned, solved in zip(names, *columns, strict=True):
            behind = (
                f"{features.words}: learned {learned:.3g}{unit}, closed form {solved:.3g}{unit}"
            )
            row(f"γ = {gamma}: the networks' {what}", ours, unit, most=learned, behind=behind)
