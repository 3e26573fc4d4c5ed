"""Live panels. A panel's keyword arguments set its controls' first values."""

from labkit.ui.live_panels import live
from labkit.ui.panels.boyan import boyan_panel
from labkit.ui.panels.convergence import mean_path_panel, stability_panel
from labkit.ui.panels.finite_data import data_panel
from labkit.ui.panels.guarantees import gap_panel, ridge_panel, solutions_panel
from labkit.ui.panels.own import panel
from labkit.ui.panels.pitfalls import (
    convexity_panel,
    divergence_panel,
    dualdice_panel,
    escape_panel,
    nonlinearity_panel,
    one_state_panel,
)
from labkit.ui.panels.protocol import map_panel, scoreboard_panel
from labkit.ui.panels.ratios import flow_panel, horizon_panel, reweighting_panel
from labkit.ui.panels.reacher import neural_panel, reacher_panel
from labkit.ui.panels.reacher_ratio import anatomy_panel, arm_panel

__all__ = [
    "anatomy_panel",
    "arm_panel",
    "boyan_panel",
    "convexity_panel",
    "data_panel",
    "divergence_panel",
    "dualdice_panel",
    "escape_panel",
    "flow_panel",
    "gap_panel",
    "horizon_panel",
    "live",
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
