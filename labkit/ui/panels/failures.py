"""Panels in which GenDICE and DualDICE go wrong on Boyan's Chain."""

import numpy as np

from labkit import theory
from labkit.methods import NONLINEARITIES
from labkit.plots import figures
from labkit.plots.charts import Axis, Chart, Curve
from labkit.results import Run, flag_divergence
from labkit.solvers.settings import make_settings
from labkit.tasks.boyan import boyan_chain
from labkit.tasks.finite import FiniteTask
from labkit.ui import controls
from labkit.ui.frames import Frame
from labkit.ui.mechanism import panel_of
from labkit.ui.panels import comparison


def watched(task: FiniteTask, method: str, **given: object) -> tuple[Run, np.ndarray]:
    """A tabular run, and its whole ratio at every mark: [seeds, marks, pairs]."""
    settings = make_settings(task, method, given)
    outputs = theory.sampled_paths(task, settings)[..., task.policy.size : -1]
    with np.errstate(all="ignore"):
        ratios = NONLINEARITIES[settings.nonlinearity].apply(outputs)[0]
        values = ratios @ (task.sampling * task.rewards).ravel()
        curves = flag_divergence(ratios, task.error(ratios), values)
    ratios = np.where(np.isinf(curves.ratio_error)[..., None], np.nan, ratios)
    return Run(task.truth, settings.arguments(), settings.checkpoints(), *curves), ratios


@panel_of(nonlinearity=controls.NONLINEARITY, gamma=controls.GAMMA, lr=controls.LEARNING_RATE)
def nonlinearity_panel(
    nonlinearity: str = "square", gamma: float = 0.5, lr: float = 1 / 64
) -> Frame:
    """Left: GenDICE's ratio error against steps with the chosen nonlinearity, beside
    GradientDICE's. Right: the smallest of GenDICE's ratios, one line for each seed.
    """
    task = boyan_chain(gamma)
    run, ratios = watched(task, "gendice", nonlinearity=nonlinearity, lr=lr)
    runs, smallest = [watched(task, "gradientdice", lr=lr)[0], run], ratios.min(axis=-1)
    x = figures.steps_axis(run.steps[-1])
    marks = [
        figures.horizontal_line("zero", x, 0, figures.GUIDE, in_legend=False),
        figures.thin_lines(
            "GenDICE", run.steps, smallest, figures.style_of("gendice")._replace(linestyle="-")
        ),
    ]
    charts = [
        figures.error_chart(task.truth, runs, run.steps[-1]),
        Chart("GenDICE's smallest ratio", x, Axis("ratio τ", -1, 1), marks),
    ]
    negative = int((smallest[:, 1:] < 0).any(axis=1).sum())
    note = f"{negative} of {len(smallest)} seeds were seen with a negative τ after the start."
    return Frame(charts, comparison.final_errors(task, runs), [note])


@panel_of(gamma=controls.GAMMA, lr=controls.LEARNING_RATE)
def dualdice_panel(gamma: float = 0.5, lr: float = 1 / 16) -> Frame:
    """Left: DualDICE's and GradientDICE's ratio error against steps. Right: the mean of each one's
    ratio, which should be 1; DualDICE's sinks towards 0 as γ nears 1.
    """
    task = boyan_chain(gamma)
    runs, ratios = zip(
        *(watched(task, m, lr=lr) for m in ("gradientdice", "dualdice")), strict=True
    )
    x = figures.steps_axis(runs[0].steps[-1])
    means: list[Curve] = [
        figures.seed_curve(r, t.mean(axis=-1)) for r, t in zip(runs, ratios, strict=True)
    ]
    charts = [
        figures.error_chart(task.truth, runs, runs[0].steps[-1]),
        Chart(
            "Mean of the ratio",
            x,
            Axis("mean of τ", -0.2, 1.4),
            [figures.horizontal_line("truth", x, 1, figures.TRUTH), *means],
        ),
    ]
    note = f"DualDICE's final mean ratio: {runs[1].format_mean(ratios[1][:, -1].mean(axis=-1), 2)}."
    return Frame(charts, comparison.final_errors(task, runs), [note])
