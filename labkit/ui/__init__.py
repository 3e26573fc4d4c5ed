"""Live panels. A panel's keyword arguments set its controls' first values."""

from labkit.ui.arm import arm_panel
from labkit.ui.boyan import boyan_panel
from labkit.ui.convergence import mean_path_panel, stability_panel
from labkit.ui.failures import dualdice_panel, nonlinearity_panel
from labkit.ui.guarantees import gap_panel, ridge_panel, solutions_panel
from labkit.ui.networks import neural_panel
from labkit.ui.objectives import convexity_panel, divergence_panel, escape_panel, one_state_panel
from labkit.ui.own import panel
from labkit.ui.ratios import flow_panel, horizon_panel, reweighting_panel
from labkit.ui.reacher import reacher_panel
from labkit.ui.reproduction import map_panel, scoreboard_panel

__all__ = [
    "arm_panel",
    "boyan_panel",
    "convexity_panel",
    "divergence_panel",
    "dualdice_panel",
    "escape_panel",
    "flow_panel",
    "gap_panel",
    "horizon_panel",
    "map_panel",
    "mean_path_panel",
    "neural_panel",
    "nonlinearity_panel",
    "one_state_panel",
    "panel",
    "reacher_panel",
    "reweighting_panel",
    "ridge_panel",
    "scoreboard_panel",
    "solutions_panel",
    "stability_panel",
]
