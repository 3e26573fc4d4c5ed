"""GradientDICE's limit with a table and no ridge, where it solves the flow equation exactly."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from labkit.tasks.finite import closed_classes
from labkit.tasks.flow import Design


class NoUniqueLimit(ValueError):
    """The system that defines GradientDICE's limit is singular."""


class TableFit(NamedTuple):
    weights: np.ndarray  # τ of each pair
    worth: np.ndarray  # each pair's action value, less the mean over first pairs
    inflow: float  # the share of the occupancy that comes from fresh starts


def fit_table(design: Design, gamma: float) -> TableFit:
    """One sparse system in the occupancy and the inflow, which stays regular up to γ = 1."""
    flow, X = design.flow, design.matrix
    weighted = sparse.diags_array(flow.sampling) @ X
    onward, first = sparse.csr_array(weighted.T @ (flow.successors @ X)), flow.start @ X
    onward.eliminate_zeros()
    hops = csgraph.dijkstra(onward, indices=np.flatnonzero(first), min_only=True, unweighted=True)
    reached = np.flatnonzero(np.isfinite(hops))
    weighted, onward, first = weighted[:, reached], onward[reached][:, reached], first[reached]
    if gamma == 1:
        group, closed = closed_classes(onward)
        if len(np.setdiff1d(closed, group[flow.ending @ weighted > 0])) > 1:
            raise NoUniqueLimit(
                "gamma = 1 needs a unique stationary distribution, but in this data the policy can "
                "be caught in separate loops for ever. Use gamma < 1, or more episodes."
            )
    share = weighted.sum(axis=0)
    mass, reward = (v @ weighted / share for v in (flow.restart_and_mass(gamma)[1], flow.rewards))
    balance = sparse.eye_array(len(share)) - gamma * onward.T @ sparse.diags_array(1 / share)
    light = 1e-6 / mass.max()  # keeps the one full row from being a pivot, and filling the factors
    system = sparse.block_array(
        [[balance, -first[:, None]], [light * mass[None], None]], format="csc"
    )
    layered = sparse.triu(balance, 1).nnz == 0  # as with a horizon: any other order adds fill
    factors = splu(system, permc_spec="NATURAL" if layered else "COLAMD")
    occupancy = factors.solve(np.r_[0 * share, light])
    weights, worth = np.zeros((2, design.size))
    weights[reached] = np.maximum(occupancy[:-1], 0) / share
    worth[reached] = factors.solve(np.r_[reward, 0], "T")[:-1]
    return TableFit(weights, worth, float(occupancy[-1]))
