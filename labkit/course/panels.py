"""Every notebook's panels. Users find them in `lk.ui`, if their names end in "panel"."""

from labkit.course.nb01_density_ratios.baird import baird_panel
from labkit.course.nb01_density_ratios.horizon_panel import horizon_panel
from labkit.course.nb01_density_ratios.panels import flow_panel, mdp_panel, reweighting_panel
from labkit.course.nb02_boyans_chain.critic_panels import double_sampling_panel, saddle_panel
from labkit.course.nb02_boyans_chain.features_panel import features_panel
from labkit.course.nb02_boyans_chain.learning_panel import learning_panel
from labkit.course.nb02_boyans_chain.panels import boyan_panel
from labkit.course.nb03_gendice_fails.panels import (
    convexity_panel,
    divergence_panel,
    dualdice_panel,
    escape_panel,
    nonlinearity_panel,
    one_state_panel,
)
from labkit.course.nb04_convergence.guarantee_panels import gap_panel, ridge_panel, solutions_panel
from labkit.course.nb04_convergence.stability_panels import mean_path_panel, stability_panel
from labkit.course.nb05_reproducing.panels import map_panel, scoreboard_panel
from labkit.course.nb06_reacher.learning_panel import reacher_panel
from labkit.course.nb06_reacher.ratio_panels import anatomy_panel, arm_panel
from labkit.course.nb07_networks.panels import neural_panel
from labkit.course.nb08_own_problem.coverage_panel import coverage_panel
from labkit.course.nb08_own_problem.panels import panel
from labkit.course.nb10_own_experiment.panels import data_panel

__all__ = [
    "anatomy_panel",
    "arm_panel",
    "baird_panel",
    "boyan_panel",
    "convexity_panel",
    "coverage_panel",
    "data_panel",
    "divergence_panel",
    "double_sampling_panel",
    "dualdice_panel",
    "escape_panel",
    "features_panel",
    "flow_panel",
    "gap_panel",
    "horizon_panel",
    "learning_panel",
    "map_panel",
    "mdp_panel",
    "mean_path_panel",
    "neural_panel",
    "nonlinearity_panel",
    "one_state_panel",
    "panel",
    "reacher_panel",
    "reweighting_panel",
    "ridge_panel",
    "saddle_panel",
    "scoreboard_panel",
    "solutions_panel",
    "stability_panel",
]
