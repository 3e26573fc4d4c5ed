"""GradientDICE's limit with a table and no ridge, where it solves the flow equation exactly."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import gmres, spsolve

from labkit.tasks.finite import closed_classes
from labkit.tasks.mrp import Design
from labkit.tasks.state_flow import StateFlow

SMALL, ITERATIONS = 500, 100  # unknowns that are factorised at once; and GMRES's between restarts


class NoUniqueLimit(ValueError):
    """The system that defines GradientDICE's limit is singular."""


class TableFit(NamedTuple):
    weights: np.ndarray  # τ of each pair
    worth: np.ndarray  # each pair's action value, less the mean over first pairs
    inflow: float  # the share of the occupancy that comes from fresh starts


def solved(system: sparse.sparray, target: np.ndarray) -> np.ndarray:
    """A chain that mixes quickly would fill its factors, and there GMRES needs few iterations."""
    inner = sparse.csr_array(system)[:-1, :-1]
    layered = not (sparse.triu(inner, 1).nnz and sparse.tril(inner, -1).nnz)  # as with a horizon
    if len(target) > SMALL and not layered:
        solution, failed = gmres(system, target, rtol=1e-12, restart=ITERATIONS, maxiter=3)
        if not failed:
            return solution
    light = np.r_[np.ones(len(target) - 1), 1e-6]  # keeps a full last row from being a pivot
    system = sparse.csc_array(sparse.diags_array(light) @ system)
    return spsolve(system, light * target, "NATURAL" if layered else "COLAMD")


def fit_table(design: Design, gamma: float) -> TableFit:
    """One system in the states' occupancy and the inflow, which stays regular up to γ = 1."""
    flow, X = design.mrp, design.matrix
    assert isinstance(flow, StateFlow)
    share = flow.sampling @ X
    per_share = np.divide(1, share, out=np.zeros_like(share), where=share > 0)
    means = sparse.csr_array(
        sparse.diags_array(per_share) @ X.T @ sparse.diags_array(flow.sampling)
    )
    arrivals, acts = means @ flow.arrivals, flow.acts @ X
    mass, reward = means @ flow.restart_and_mass(gamma)[1], means @ flow.rewards
    onward = acts @ arrivals
    onward.eliminate_zeros()
    hops = csgraph.dijkstra(
        onward, indices=np.flatnonzero(flow.begin), min_only=True, unweighted=True
    )
    reached = np.flatnonzero(np.isfinite(hops))
    arrivals, acts, onward = arrivals[:, reached], acts[reached], onward[reached][:, reached]
    if gamma == 1:
        group, closed = closed_classes(onward)
        if len(np.setdiff1d(closed, group[acts @ (means @ flow.ending) > 0])) > 1:
            raise NoUniqueLimit(
                "gamma = 1 needs a unique stationary distribution, but in this data the policy can "
                "be caught in separate loops or absorbing states for ever. Use gamma < 1, a "
                "horizon, or more episodes."
            )
    balance, unit = sparse.eye_array(len(reached)) - gamma * onward.T, (acts @ mass).max()
    system = sparse.block_array(
        [[balance, -flow.begin[reached, None]], [(acts @ mass)[None] / unit, None]], format="csr"
    )
    occupancy = solved(system, np.r_[0 * reached, 1.0]) / unit
    *worth, value = solved(system.T, np.r_[acts @ reward, 0])
    return TableFit(
        weights=np.maximum(occupancy[:-1], 0) @ acts * per_share,
        worth=reward - value / unit * mass + gamma * (arrivals @ np.array(worth)),
        inflow=float(occupancy[-1]),
    )
