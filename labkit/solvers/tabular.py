"""GradientDICE's limit with tabular features and no ridge, by sparse linear algebra.

If no pair is missing, it solves the Bellman flow equation in the model that the data gives.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import gmres, spsolve

from labkit.tasks.feature_matrix import FeatureMatrix
from labkit.tasks.mrp import MarkovRewardProcess, TabularMRP, closed_classes, reachable

MAX_DIRECT_SIZE = 500  # unknowns; a system this small is factorised quickly, however it fills in
GMRES_OPTIONS = {"rtol": 1e-12, "restart": 100, "maxiter": 3}  # if it is slower, LU takes over
LAST_ROW_SCALE = 1e-6  # keeps a dense last row from being a pivot, which would fill the factors
LOST_FLOW = 1e-9  # a row of probabilities that lacks less than this is whole but for rounding


class NoUniqueLimit(ValueError):
    """The linear system that defines GradientDICE's limit is singular."""


class TableSolution(NamedTuple):
    ratio: np.ndarray  # τ of each pair
    q_values: np.ndarray  # each pair's action value, minus the mean over first pairs
    start_share: float  # the share of the occupancy that comes from new episodes' starts


def solve_sparse(system: sparse.sparray, right_side: np.ndarray) -> np.ndarray:
    """Return the solution of a flow equation, whose last row and column may be dense.

    A chain that mixes quickly would fill its LU factors, but there GMRES needs few iterations.
    """
    inner = sparse.csr_array(system)[:-1, :-1]
    # With a horizon, states only lead to later ones.
    is_triangular = sparse.triu(inner, 1).nnz == 0 or sparse.tril(inner, -1).nnz == 0
    if len(right_side) > MAX_DIRECT_SIZE and not is_triangular:
        solution, failed = gmres(system, right_side, **GMRES_OPTIONS)
        if not failed:
            return solution
    row_scales = np.ones(len(right_side))
    row_scales[-1] = LAST_ROW_SCALE
    scaled = sparse.csc_array(sparse.diags_array(row_scales) @ system)
    return spsolve(scaled, row_scales * right_side, "NATURAL" if is_triangular else "COLAMD")


def _check_unique_stationary(chain: sparse.csr_array, can_terminate: np.ndarray) -> None:
    class_of, closed = closed_classes(chain)
    endless = np.setdiff1d(closed, class_of[can_terminate])
    if len(endless) > 1:
        raise NoUniqueLimit(
            "gamma = 1 needs a unique stationary distribution, but in this data the policy can "
            "be caught in separate loops or absorbing states for ever. Use gamma < 1, a "
            "horizon, or more episodes."
        )


def solve_table(matrix: FeatureMatrix, gamma: float) -> TableSolution:
    """Return the ratio and the action values of every pair."""
    mrp = matrix.mrp
    assert isinstance(mrp, TabularMRP)

    # The model: each pair's outcomes, averaged over the rows that have that pair.
    pair_sampling = mrp.sampling @ matrix.X
    inverse_sampling = np.zeros_like(pair_sampling)
    np.divide(1, pair_sampling, out=inverse_sampling, where=pair_sampling > 0)
    pair_mean = sparse.csr_array(
        sparse.diags_array(inverse_sampling) @ matrix.X.T @ sparse.diags_array(mrp.sampling)
    )
    next_states = pair_mean @ mrp.next_states
    rewards = pair_mean @ mrp.rewards
    mass = pair_mean @ mrp.mass(gamma)
    policy = mrp.policy @ matrix.X

    # The Markov chain over the states that the policy reaches.
    chain = policy @ next_states
    chain.eliminate_zeros()
    reached = np.flatnonzero(reachable(chain, mrp.first_states))
    next_states = next_states[:, reached]
    policy = policy[reached]
    chain = chain[reached][:, reached]
    if gamma == 1:
        _check_unique_stationary(chain, policy @ (pair_mean @ mrp.termination) > 0)

    # The unknowns are the states' occupancy and the share from new starts. The last equation is
    # E[τ] = 1, scaled to the size of the others. This system stays non-singular at γ = 1.
    state_mass = policy @ mass
    max_mass = state_mass.max()
    flow = sparse.eye_array(len(reached)) - gamma * chain.T
    system = sparse.block_array(
        [[flow, -mrp.first_states[reached, None]], [state_mass[None] / max_mass, None]],
        format="csr",
    )
    solution = solve_sparse(system, np.append(np.zeros(len(reached)), 1)) / max_mass
    occupancy = np.maximum(solution[:-1], 0)

    # The transposed system is the Bellman equation for the states' values.
    dual_solution = solve_sparse(system.T, np.append(policy @ rewards, 0))
    state_values = dual_solution[:-1]
    reward_per_step = dual_solution[-1] / max_mass
    return TableSolution(
        ratio=occupancy @ policy * inverse_sampling,
        q_values=rewards - reward_per_step * mass + gamma * (next_states @ state_values),
        start_share=float(solution[-1]),
    )


def solve_partial_table(mrp: MarkovRewardProcess, gamma: float, lam: float) -> np.ndarray:
    """Return the limit's ratio on a finite task whose data lacks some pairs.

    The flow into those pairs is lost, so the flow equation and the penalty on E[τ] disagree.
    docs/methods.md derives their compromise, under "Fixed datasets".
    """
    has_data = np.flatnonzero(mrp.sampling)
    d = mrp.sampling[has_data]
    first = (1 - gamma) * mrp.start[has_data]
    P = mrp.successors[has_data][:, has_data]
    if gamma == 1:
        _check_unique_stationary(P, can_terminate=P.sum(axis=1) < 1 - LOST_FLOW)

    # This is I − γPᵀ + d1ᵀ, with the total occupancy as a last unknown, which keeps it sparse.
    flow = sparse.eye_array(len(d)) - gamma * P.T
    total_row = [np.ones((1, len(d))), -np.ones((1, 1))]
    system = sparse.block_array([[flow, d[:, None]], total_row], format="csr")
    u = solve_sparse(system.T, np.append(np.ones(len(d)), 0))[:-1]

    # For a given total s, the least flow term is (a s − c)² ÷ 2n.
    a = 1 - u @ d
    c = u @ first
    n = u @ (d * u)
    total = (a * c + lam * n) / (a * a + lam * n)
    residual = d * u * (a * total - c) / n
    occupancy = solve_sparse(system, np.append(first + total * d + residual, 0))[:-1]
    ratio = np.zeros(len(mrp.sampling))
    ratio[has_data] = occupancy / d
    return ratio
